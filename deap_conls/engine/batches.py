"""Kernels that take many trees at once, without the GIL.

The trees' records stand end to end; tree t has those from `starts[t]` to `starts[t + 1]`.
"""

import math

import numpy as np

from .levenberg_marquardt import Steps, levenberg_marquardt
from .machine.rules import Library
from .machine.simd import kernel
from .machine.tape import build_tape
from .passes import Scaling, errors

# The columns of a table of scores.
SQUARED, ABSOLUTE, SLOPE, CENTRE, LEVEL = range(5)


@kernel
def score_trees(
    nodes: np.ndarray,
    numbers: np.ndarray,
    starts: np.ndarray,
    chosen: np.ndarray,
    library: Library,
    blocks: np.ndarray,
    first_scaling: Scaling,
    scaled: bool,
    absolute: bool,
) -> np.ndarray:
    """A row of scores for each chosen tree. The absolute error takes a pass of its own."""
    scores = np.empty((len(chosen), 5))
    for row, t in enumerate(chosen):
        tape = build_tape(nodes[starts[t] : starts[t + 1]], numbers[starts[t] : starts[t + 1]], library)
        squared, mean_absolute, scaling = errors(tape, blocks, first_scaling, scaled)
        if absolute and scaled and math.isfinite(squared):
            mean_absolute = errors(tape, blocks, scaling, not scaled)[1]
        scores[row, SQUARED], scores[row, ABSOLUTE] = squared, mean_absolute
        scores[row, SLOPE], scores[row, CENTRE], scores[row, LEVEL] = scaling
    return scores


@kernel
def fit_trees(
    nodes: np.ndarray,
    numbers: np.ndarray,
    starts: np.ndarray,
    chosen: np.ndarray,
    library: Library,
    blocks: np.ndarray,
    scores: np.ndarray,
    scaled: bool,
    steps: Steps,
) -> tuple[int, int]:
    """Fit the chosen trees' numbers in place. Returns the counts of value and Jacobian passes."""
    value_passes = jacobian_passes = 0
    for row, t in enumerate(chosen):
        own = numbers[starts[t] : starts[t + 1]]
        tape = build_tape(nodes[starts[t] : starts[t + 1]], own, library)
        scaling = (scores[row, SLOPE], scores[row, CENTRE], scores[row, LEVEL])
        if len(tape.free) and math.isfinite(scores[row, SQUARED]):
            values, jacobians = levenberg_marquardt(
                tape, blocks, scores[row, SQUARED], scaling, scaled, steps
            )
            value_passes, jacobian_passes = value_passes + values, jacobian_passes + jacobians
            for position in tape.free:
                own[position] = tape.numbers[position]
    return value_passes, jacobian_passes


@kernel
def hash_trees(nodes: np.ndarray, starts: np.ndarray, seed: int) -> np.ndarray:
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
