"""Kernels that take many trees at once, without the GIL.

The trees' records stand end to end; tree t has those from `starts[t]` to `starts[t + 1]`.
"""

import math

import numpy as np

from .levenberg_marquardt import Steps, levenberg_marquardt
from .machine.compilation import kernel
from .machine.rules import Library
from .machine.signatures import Blocks, Floats, FloatTable, Hashes, Integers, Records
from .machine.tape import build_tape
from .noise import ABSOLUTE, ROOTS, Observations, Scaling
from .passes import errors, gradient_moments, misfit_of, workspace

# The columns of a table of scores.
MISFIT, MEAN_ABSOLUTE, SLOPE, CENTRE, LEVEL = range(5)


@kernel
def score_trees(
    nodes: Records,
    numbers: Floats,
    starts: Integers,
    chosen: Integers,
    library: Library,
    blocks: Blocks,
    observed: Observations,
    first_scaling: Scaling,
    scaled: bool,
    absolute: bool,
) -> FloatTable:
    """A row of scores for each chosen tree. The absolute error takes a pass of its own."""
    scores, work = np.empty((len(chosen), 5)), workspace(observed)
    for row, t in enumerate(chosen):
        tape = build_tape(
            nodes[starts[t] : starts[t + 1]], numbers[starts[t] : starts[t + 1]], library, False
        )
        misfit, scaling = misfit_of(tape, blocks, observed, work, first_scaling, scaled)
        wanted = absolute and math.isfinite(misfit)
        scores[row, MISFIT] = misfit
        scores[row, MEAN_ABSOLUTE] = errors(tape, blocks, scaling, not wanted)[1] if wanted else math.inf
        scores[row, SLOPE], scores[row, CENTRE], scores[row, LEVEL] = scaling
    return scores


@kernel
def fit_trees(
    nodes: Records,
    numbers: Floats,
    starts: Integers,
    chosen: Integers,
    library: Library,
    blocks: Blocks,
    observed: Observations,
    scores: FloatTable,
    scaled: bool,
    steps: Steps,
) -> tuple[int, int]:
    """Fit the chosen trees' numbers in place. Returns the counts of value and Jacobian passes."""
    value_passes = jacobian_passes = 0
    for row, t in enumerate(chosen):
        own = numbers[starts[t] : starts[t + 1]]
        tape = build_tape(nodes[starts[t] : starts[t + 1]], own, library, True)
        scaling = (scores[row, SLOPE], scores[row, CENTRE], scores[row, LEVEL])
        if len(tape.free) and math.isfinite(scores[row, MISFIT]):
            values, jacobians = levenberg_marquardt(
                tape, blocks, observed, scores[row, MISFIT], scaling, scaled, steps
            )
            value_passes, jacobian_passes = value_passes + values, jacobian_passes + jacobians
            for position in tape.free:
                own[position] = tape.numbers[position]
    return value_passes, jacobian_passes


@kernel
def sensitivities(
    nodes: Records,
    numbers: Floats,
    library: Library,
    blocks: Blocks,
    observed: Observations,
    scaling: Scaling,
    scaled: bool,
) -> tuple[float, FloatTable]:
    """One tree's misfit, and for each node what doubling its number would add to that, to second order.

    The first row is for the number alone, and the second for the number with an offset that follows it.
    """
    tape, work = build_tape(nodes, numbers, library, True), workspace(observed)
    misfit, scaling = misfit_of(tape, blocks, observed, work, scaling, scaled)
    effects = np.empty((2, len(nodes)))
    for i in range(len(nodes)):
        effects[0, i] = effects[1, i] = 0.0
    if observed.kind == ABSOLUTE:
        # The solver's weights are endless where the formula passes through a row; the information is not.
        factor = math.sqrt(1 - observed.tilt**2) / math.sqrt(observed.null)
        for row in range(work.shape[1]):
            work[ROOTS, row] = observed.roots[row] * observed.precisions[row] * factor
    if math.isfinite(misfit):
        gradient_moments(tape, blocks, work, scaling[0], effects)
        for i in range(len(nodes)):
            effects[1, i] = max(effects[0, i] - effects[1, i] * effects[1, i], 0.0)
    return misfit, effects


@kernel
def hash_trees(nodes: Records, starts: Integers, seed: int) -> Hashes:
    """64 well-mixed bits for each tree that are the same in every process (SplitMix64)."""
    hashes = np.empty(len(starts) - 1, np.uint64)
    for t in range(len(hashes)):
        state = np.uint64(seed)
        for i in range(starts[t], starts[t + 1]):
            bits = np.float64(nodes[i].number).view(np.uint64)
            state += bits + np.uint64(nodes[i].column + 1) * np.uint64(0x9E3779B97F4A7C15)
            state = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
            state = (state ^ (state >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
            state ^= state >> np.uint64(31)
        hashes[t] = state
    return hashes
