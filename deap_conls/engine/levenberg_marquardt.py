"""The compiled Levenberg-Marquardt solver.

Each iteration solves (JᵀJ + damping D²) step = Jᵀr, raising the damping until the step lowers the
error. D holds the largest norm that each column has had, as in MINPACK, so that the units of a
parameter do not matter. With uniform damping, which is the thesis's, all parameters
get the largest of the first norms instead.

The damping follows the ratio of actual to predicted gain (Nielsen's rule).
Slope and level are parameters of the step, and a trial is judged at its best scaling,
which under squared error its pass over the rows yields at no extra cost.

Parameters whose columns are multiples of one direction enter the system as one unknown. Their
dampings act as springs in series, and the step along the direction is shared out as a stretch
would be. That is the same step as the whole system's, from a smaller one.
"""

import math
from typing import NamedTuple

import numpy as np

from .cholesky import factorize, padded_matrix
from .gram import direction_products, place_parameters
from .machine.compilation import kernel, subroutine
from .machine.instructions import BLOCK, DIVIDE, OPERATION, aligned_empty
from .machine.signatures import Blocks, Floats, FloatTable, Integers
from .machine.simd import address_of, keep_alive
from .machine.tape import Tape
from .noise import SQUARED, Observations, Scaling
from .passes import misfit_of, workspace

FIRST_DAMPING = 1e-3
_SMALLEST_DAMPING, _LARGEST_DAMPING = 1e-15, 1e12
# The slope's column has the tree's units, and must not freeze a tree with large values.
_MOST_HELD_BACK = 1e3
# Below this, the error of a target with variance 1 is only rounding.
EXACT = 1e-30
# Past the last cache, reading a value back is no faster than computing it.
_MOST_REMEMBERED_BYTES = 2**22


class Steps(NamedTuple):
    iterations: int  # the most accepted steps
    tolerance: float  # a step that gains less than this share of the error is the last
    uniform: bool = False  # whether all of the tree's numbers are damped alike
    # If not 0, slope and level are stepped like any parameter, in units of the target whose
    # deviation this is. That is how the thesis does it.
    deviation: float = 0.0


class _System(NamedTuple):
    """The normal equations, in directions of length 1 and parameters in units of their `norms`."""

    places: Integers  # each parameter's direction
    factors: Floats  # its column, as a multiple of that direction
    norms: Floats  # the largest that its column has had
    shares: Floats  # its damping, as a multiple of the common one
    matrix: FloatTable
    upper: FloatTable
    diagonal: Floats
    along: Floats  # for each direction, one over its length and then its step


@subroutine
def _normalize(products: FloatTable, system: _System) -> None:
    """`factors` come in as multiples of the directions at their own lengths. An unusable one becomes 0."""
    places, factors, norms, inverse, count = (
        system.places,
        system.factors,
        system.norms,
        system.along,
        len(products) - 1,
    )
    for d in range(count):
        inverse[d] = 1 / math.sqrt(products[d, d]) if 1e-290 < products[d, d] < math.inf else 0.0
    inverse[count] = 1.0
    for d in range(count):
        for e in range(d, count + 1):
            system.matrix[d, e] = (
                products[d, e] * inverse[d] * inverse[e] if inverse[d] and inverse[e] else 0.0
            )
    for k in range(len(places)):
        length = factors[k] / inverse[places[k]]
        usable = 1e-145 < abs(length) < 1e154
        norms[k] = max(norms[k], abs(length)) if usable else norms[k]
        factors[k] = length / norms[k] if usable else 0.0


@subroutine
def _common_norm(norms: Floats, count: int, deviation: float) -> float:
    """The norm that uniform damping gives every parameter. Slope and level follow the tree's `count` numbers."""
    own = scaling = 0.0
    for k in range(len(norms)):
        own, scaling = (max(own, norms[k]), scaling) if k < count else (own, max(scaling, norms[k]))
    if deviation:
        return max(own, scaling / deviation)
    return min(max(own, scaling), _MOST_HELD_BACK * max(own, 1.0))


@subroutine
def _solve(system: _System, damping: float, step: Floats) -> float:
    """Writes each parameter's step, and returns the predicted gain, or NaN if the damping is too low."""
    places, factors, norms, shares = system.places, system.factors, system.norms, system.shares
    matrix, upper, diagonal, along = system.matrix, system.upper, system.diagonal, system.along
    count = len(diagonal)
    for d in range(count):
        diagonal[d] = 1e-200
    for k in range(len(places)):
        step[k] = factors[k] / min(max(damping * shares[k], _SMALLEST_DAMPING), 1e200)
        diagonal[places[k]] += factors[k] * step[k]
    for d in range(count):
        diagonal[d] = 1 / diagonal[d]
    if not factorize(matrix, diagonal, upper):
        return math.nan
    predicted = 0.0
    for d in range(count - 1, -1, -1):
        rest = upper[d, count]
        for e in range(count - 1, d, -1):
            rest -= upper[d, e] * along[e]
        along[d] = rest / upper[d, d]
        predicted += along[d] * (matrix[d, count] + diagonal[d] * along[d])
    for k in range(len(places)):
        step[k] = step[k] * (diagonal[places[k]] * along[places[k]]) / norms[k] if factors[k] else 0.0
    return predicted


@subroutine
def _room_for_functions(tape: Tape, blocks: int) -> int:
    """The numbers for each block that keep the values of the tape's functions, or 0 if those are too many."""
    room = 0
    for row in range(len(tape.forward)):
        room += BLOCK * (tape.forward[row, OPERATION] > DIVIDE)
    return room if 8 * room * blocks <= _MOST_REMEMBERED_BYTES else 0


@kernel
def levenberg_marquardt(
    tape: Tape,
    blocks: Blocks,
    observed: Observations,
    error: float,
    scaling: Scaling,
    scaled: bool,
    steps: Steps,
) -> tuple[int, int]:
    """Fit the tape's numbers in place, from the `error` and `scaling` that they have now.

    Returns the counts of value passes and of Jacobian passes.
    """
    free, numbers = tape.free, tape.numbers
    size, count = len(free) + 2 * scaled, len(tape.directions) + 2 * scaled
    norms, shares, step, start = np.empty(size), np.empty(size), np.empty(size), np.empty(len(free))
    matrices, vectors = (
        (padded_matrix(count + 1), padded_matrix(count + 1)),
        (np.empty(count), np.empty(count + 1)),
    )
    system = _System(np.empty(size, np.int64), np.empty(size), norms, shares, *matrices, *vectors)
    for k in range(size):
        norms[k] = 0.0
    common = shrink = 1.0
    stepped = scaled and steps.deviation > 0
    work, reweighted = workspace(observed), observed.kind != SQUARED
    if stepped or reweighted:
        error = misfit_of(tape, blocks, observed, work, scaling, False)[0]
    room = _room_for_functions(tape, len(blocks))
    memory = aligned_empty(room * len(blocks))
    damping, trials, jacobians = FIRST_DAMPING, 0, 0
    while jacobians < steps.iterations and EXACT < error < math.inf:
        products = direction_products(tape, blocks, work, scaling, scaled)
        place_parameters(tape, scaling[0], system.places, system.factors)
        _normalize(products, system)
        if jacobians == 0:
            # From here on, a pass for the gradient always follows one for the value at the same numbers.
            tape.memory[0], tape.memory[1] = address_of(memory) if room else 0, 8 * room
            common = _common_norm(norms, len(free), steps.deviation if stepped else 0.0)
        jacobians, largest_share = jacobians + 1, 0.0
        for k in range(size):
            ratio = common / norms[k] if steps.uniform and system.factors[k] else 1.0
            ratio *= steps.deviation if stepped and k >= len(free) else 1.0
            shares[k], largest_share = ratio * ratio, max(largest_share, ratio * ratio)
        for k in range(len(free)):
            start[k] = numbers[free[k]]

        growth, gain = 2.0, 0.0
        while damping < _LARGEST_DAMPING:
            predicted = _solve(system, damping, step)
            if predicted <= 1e-15 * error:
                break
            if not math.isnan(predicted):
                for k in range(len(free)):
                    numbers[free[k]] = start[k] + step[k]
                slope, centre, level = scaling
                if stepped or (scaled and reweighted):
                    slope, level = slope + step[size - 2], level + step[size - 1]
                trial, trial_scaling = misfit_of(
                    tape, blocks, observed, work, (slope, centre, level), scaled and not stepped
                )
                trials += 1
                if trial < error:
                    gain, error, scaling = error - trial, trial, trial_scaling
                    agreement = 2 * gain / predicted - 1
                    shrink = max(0.1, 1 - agreement * agreement * agreement)
                    damping = max(damping * shrink, _SMALLEST_DAMPING / min(largest_share, 1e200))
                    break
            damping *= 2 * growth
            growth *= 2
        if gain == 0:
            for k in range(len(free)):
                numbers[free[k]] = start[k]
        # A step that did all that was predicted was short only because of the damping.
        if gain == 0 or (gain <= steps.tolerance * error and not (steps.uniform and shrink == 0.1)):
            break
    tape.memory[0] = tape.memory[1] = 0
    keep_alive(memory)
    return trials, jacobians
