"""The compiled Levenberg-Marquardt solver.

Each iteration solves (JᵀJ + damping D²) step = Jᵀr, raising the damping until the step lowers the
error. D holds the largest norm that each column has had, as in MINPACK, so that the units of a
parameter do not matter. With uniform damping, which is the thesis's, all parameters
get the largest of the first norms instead.

The damping follows the ratio of actual to predicted gain (Nielsen's rule).
Slope and level are parameters of the step, and a trial is judged at its best scaling,
which under squared error its pass over the rows yields at no extra cost.
"""

import math
from typing import NamedTuple

import numpy as np

from .cholesky import factorize, padded_matrix
from .gram import gram_matrix
from .machine.compilation import kernel
from .machine.tape import Tape
from .noise import SQUARED, Observations, Scaling
from .passes import misfit_of, workspace

FIRST_DAMPING = 1e-3
_SMALLEST_DAMPING, _LARGEST_DAMPING = 1e-15, 1e12
# The slope's column has the tree's units, and must not freeze a tree with large values.
_MOST_HELD_BACK = 1e3
# Below this, the error of a target with variance 1 is only rounding.
EXACT = 1e-30


class Steps(NamedTuple):
    iterations: int  # the most accepted steps
    tolerance: float  # a step that gains less than this share of the error is the last
    uniform: bool = False  # whether all of the tree's numbers are damped alike
    # If not 0, slope and level are stepped like any parameter, in units of the target whose
    # deviation this is. That is how the thesis does it.
    deviation: float = 0.0


@kernel
def levenberg_marquardt(
    tape: Tape,
    blocks: np.ndarray,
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
    size = len(free) + (2 if scaled else 0)
    system, upper = padded_matrix(size + 1), padded_matrix(size + 1)
    norms, inverse, step, diagonal = np.zeros(size), np.ones(size + 1), np.empty(size), np.empty(size)
    start, shares = np.empty(len(free)), np.empty(size)
    largest = shrink = 1.0
    stepped = scaled and steps.deviation > 0
    work, reweighted = workspace(observed), observed.kind != SQUARED
    if stepped or reweighted:
        # A literal False would make Numba compile the callee a second time.
        error = misfit_of(tape, blocks, observed, work, scaling, stepped and not scaled)[0]
    damping, trials, jacobians = FIRST_DAMPING, 0, 0
    while jacobians < steps.iterations and EXACT < error < math.inf:
        gram = gram_matrix(tape, blocks, work, scaling, scaled)
        jacobians += 1
        for i in range(size):
            usable = 1e-290 < gram[i, i] < math.inf
            if usable:
                norms[i] = max(norms[i], math.sqrt(gram[i, i]))
            inverse[i] = 1 / norms[i] if usable else 0.0
        if jacobians == 1:
            largest = max(norms[: len(free)].max(), 1.0)
            if stepped:
                largest = max(norms[: len(free)].max(), norms[len(free) :].max() / steps.deviation)
            elif scaled:
                largest = min(norms.max(), _MOST_HELD_BACK * largest)
            else:
                largest = norms.max()
        for i in range(size):
            shares[i] = (largest * inverse[i]) ** 2 if steps.uniform and inverse[i] else 1.0
            if stepped and i >= len(free):
                shares[i] *= steps.deviation**2
            for j in range(i, size + 1):
                system[i, j] = gram[i, j] * inverse[i] * inverse[j] if inverse[i] and inverse[j] else 0.0
        for k in range(len(free)):
            start[k] = numbers[free[k]]

        growth, gain = 2.0, 0.0
        while damping < _LARGEST_DAMPING:
            for i in range(size):
                diagonal[i] = min(max(damping * shares[i], _SMALLEST_DAMPING), 1e200)
            if factorize(system, diagonal, upper):
                predicted = 0.0
                for i in range(size - 1, -1, -1):
                    rest = upper[i, size]
                    for j in range(size - 1, i, -1):
                        rest -= upper[i, j] * step[j]
                    step[i] = rest / upper[i, i]
                    predicted += step[i] * (system[i, size] + diagonal[i] * step[i])
                if not predicted > 1e-15 * error:
                    break
                for k in range(len(free)):
                    numbers[free[k]] = start[k] + step[k] * inverse[k]
                slope, centre, level = scaling
                if stepped or (scaled and reweighted):
                    slope, level = slope + step[-2] * inverse[-3], level + step[-1] * inverse[-2]
                trial, trial_scaling = misfit_of(
                    tape, blocks, observed, work, (slope, centre, level), scaled and not stepped
                )
                trials += 1
                if trial < error:
                    gain, error, scaling = error - trial, trial, trial_scaling
                    shrink = max(0.1, 1 - (2 * gain / predicted - 1) ** 3)
                    damping = max(damping * shrink, _SMALLEST_DAMPING / min(shares.max(), 1e200))
                    break
            damping *= 2 * growth
            growth *= 2
        if gain == 0:
            for k in range(len(free)):
                numbers[free[k]] = start[k]
        # A step that did all that was predicted was short only because of the damping.
        if gain == 0 or (gain <= steps.tolerance * error and not (steps.uniform and shrink == 0.1)):
            break
    return trials, jacobians
