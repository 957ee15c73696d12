"""Scores and fits a program's numbers under any likelihood, through `least_squares(method="lm")`."""

import math

import numpy as np

from ...engine import noise
from ...engine.blocks import padded
from ...engine.levenberg_marquardt import Steps
from ..dataset import Dataset
from ..scipy_solver import MinpackFit
from ..solvers import search_directly
from .primitives import PrimitiveFailed
from .program import Program


def _weighed(values: np.ndarray, data: Dataset, guess: noise.Scaling) -> tuple[float, noise.Scaling]:
    work = np.empty((3, len(data.observed.roots)))
    work[noise.VALUES] = padded(values)
    if data.scaled:
        return noise.rescale(work, guess, data.observed)
    return noise.weigh(work, guess, data.observed), guess


def score_of(values: np.ndarray, data: Dataset) -> np.ndarray:
    """The row of scores that the kernels would give a tree with these values, without the absolute error."""
    misfit, scaling = _weighed(values, data, data.first_scaling)
    return np.array([misfit, math.inf, *scaling])


class _ProgramFit(MinpackFit):
    def __init__(self, program: Program, data: Dataset, steps: Steps) -> None:
        self._program, self._latest = program, (b"", np.empty(0))
        self.data, self.scaling = data, data.first_scaling
        start = np.array(program.numbers, float)
        super().__init__(start, data, *self.misfit(start), steps)

    def values(self, numbers: np.ndarray) -> np.ndarray:
        if self._latest[0] != numbers.tobytes():
            try:
                values = self._program.values(numbers.tolist())
            except PrimitiveFailed:
                values = np.full(len(self.data.table.y), math.nan)
            self._latest = numbers.tobytes(), values
        return self._latest[1]

    def misfit(self, numbers: np.ndarray) -> tuple[float, noise.Scaling]:
        return _weighed(self.values(numbers), self.data, self.scaling)

    def gram(self) -> np.ndarray:
        values, (slope, centre, _) = self.values(self.best), self.scaling
        work = np.empty((3, len(self.data.observed.roots)))
        work[noise.VALUES] = padded(values)
        noise.weigh(work, self.scaling, self.data.observed)
        roots, residuals = work[noise.ROOTS, : len(values)], work[noise.RESIDUALS, : len(values)]
        of_scaling = [(values - centre) * roots, roots] if self.data.scaled else []
        columns = np.vstack([self._program.gradients() * (slope * roots), *of_scaling, residuals])
        gram = columns @ columns.T
        gram[-1, -1] = max(gram[-1, -1], self.error)
        return gram


def fit_program(program: Program, data: Dataset, steps: Steps) -> tuple[np.ndarray, int, int]:
    """The fitted numbers, and the counts of value and Jacobian passes."""
    fit = _ProgramFit(program, data, steps)
    start = fit.best
    fit.run()
    if data.own_loss is None:
        return fit.best, fit.value_passes, fit.jacobian_passes
    # A user's loss function has no residuals, so a direct search goes on from the likelihood's fit.
    terms = data.scaling_terms(score_of(fit.values(fit.best), data)) if data.scaled else ()

    def misfit(numbers: np.ndarray) -> float:
        values = fit.values(numbers[: len(start)])
        return data.misfit(numbers[-2] * values + numbers[-1] if terms else values)

    better = min((np.append(numbers, terms) for numbers in (fit.best, start)), key=misfit)
    return (
        search_directly(misfit, better, steps.iterations)[: len(start)],
        fit.value_passes,
        fit.jacobian_passes,
    )
