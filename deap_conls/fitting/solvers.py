"""The one way in which the numbers of trees are fitted."""

import math
from collections.abc import Callable

import numpy as np

from ..engine.batches import MISFIT, SLOPE, fit_trees
from ..engine.levenberg_marquardt import Steps
from .dataset import Batch, Dataset
from .scipy_solver import fit_with_scipy

# Nelder-Mead needs about this many calls for each number, where Levenberg-Marquardt takes a step.
_CALLS_PER_STEP = 4
# Each number is moved by this share of itself to see whether it can gain more than the second share of the misfit.
_PROBING_STEP, _NEGLIGIBLE_GAIN = 1e-5, 1e-6


def _fit_compiled(
    batch: Batch, chosen: np.ndarray, data: Dataset, scores: np.ndarray, steps: Steps
) -> tuple[int, int]:
    nodes, numbers, starts, library = batch
    if steps.deviation and data.scaled:
        scores = scores.copy()
        scores[:, SLOPE:] = 1 / data.unit, 0.0, -data.origin / data.unit  # scale 1, offset 0
    return fit_trees(
        nodes, numbers, starts, chosen, library, data.blocks, data.observed, scores, data.scaled, steps
    )


SOLVERS = {"scipy": fit_with_scipy, "compiled": _fit_compiled}


def fit_numbers(
    batch: Batch,
    chosen: np.ndarray,
    data: Dataset,
    scores: np.ndarray,
    steps: Steps,
    solver: str = "compiled",
) -> tuple[int, int]:
    """Fit the chosen trees' numbers in place, from their present `scores`.

    A user's loss function has no residuals, so the solver fits the likelihood that is most like it,
    and a direct search goes on from there. Returns the counts of value and Jacobian passes.
    """
    before = batch.numbers.copy() if data.own_loss else batch.numbers
    passes = SOLVERS[solver](batch, chosen, data, scores, steps)
    if data.own_loss:
        for index in chosen[np.isfinite(scores[:, MISFIT])]:
            _fit_own_loss(batch, index, data, before, steps.iterations)
    return passes


def _fit_own_loss(batch: Batch, index: int, data: Dataset, before: np.ndarray, iterations: int) -> None:
    tape = batch.tape(index)
    free, count = batch.starts[index] + tape.free, len(tape.free)
    terms = data.scaling_terms(data.score(batch, np.array([index]))[0]) if data.scaled else ()

    def misfit(numbers: np.ndarray) -> float:
        tape.numbers[tape.free] = numbers[:count]
        values = data.values(tape)
        return data.misfit(numbers[-2] * values + numbers[-1] if terms else values)

    start = min((np.append(numbers[free], terms) for numbers in (batch.numbers, before)), key=misfit)
    batch.numbers[free] = search_directly(misfit, start, iterations)[:count]


def _is_at_minimum(misfit: Callable[[np.ndarray], float], start: np.ndarray, here: float) -> bool:
    """Whether a parabola along each number promises next to nothing, as where the solver's loss has the same minimum."""
    for step in np.diag(_PROBING_STEP * np.where(start == 0, 1.0, start)):
        above, below = misfit(start + step), misfit(start - step)
        curvature = above + below - 2 * here
        if not (above - below) * (above - below) <= 8 * curvature * _NEGLIGIBLE_GAIN * here < math.inf:
            return False
    return True


def search_directly(misfit: Callable[[np.ndarray], float], start: np.ndarray, iterations: int) -> np.ndarray:
    """Nelder-Mead, for about as much gain as this many steps of a solver bring."""
    from scipy.optimize import minimize

    if not len(start):
        return start
    options = {
        "maxfev": _CALLS_PER_STEP * iterations * min(len(start), 8),
        "xatol": math.inf,
        "adaptive": len(start) > 2,
    }
    with np.errstate(all="ignore"):
        first = misfit(start)
        if not 0 < first < math.inf or _is_at_minimum(misfit, start, first):
            return start
        return minimize(misfit, start, method="Nelder-Mead", options=options | {"fatol": 1e-12 * first}).x


def best_scaling(values: np.ndarray, data: Dataset, score: np.ndarray) -> tuple[float, float]:
    """The scale and the offset of a tree with these values and this row of scores."""
    terms = data.scaling_terms(score)
    if data.own_loss is None:
        return terms
    scale, offset = search_directly(lambda t: data.misfit(t[0] * values + t[1]), np.array(terms), 15)
    return float(scale), float(offset)
