"""CO-NLS through `scipy.optimize.least_squares(method="lm")`.

Levenberg-Marquardt is unchanged when the rows are rotated. MINPACK therefore gets the tape's
Jacobian in triangular form, with the residuals rotated to (|r|, 0, ...). Its work then does not
grow with the rows, and it never has fewer rows than parameters.

MINPACK sizes its first step by the parameters that it starts from. An extra parameter of 1, on
residuals of norm 1, lets that step be large when the tree's scale is far from the target's.
"""

import math

import numpy as np

from ..engine.batches import CENTRE, LEVEL, SLOPE, SQUARED
from ..engine.cholesky import triangular_problem
from ..engine.gram import gram_matrix
from ..engine.levenberg_marquardt import EXACT
from ..engine.passes import Scaling, errors
from ..engine.tape import Tape
from .dataset import Batch, Dataset


class _StepsTaken(Exception):
    pass


class _Fit:
    def __init__(self, tape: Tape, data: Dataset, error: float, scaling: Scaling, iterations: int) -> None:
        self.tape, self.data, self.iterations = tape, data, iterations
        self.best, self.error, self.scaling = tape.numbers[tape.free], error, scaling
        self.size = len(tape.free) + 2 * data.scaled + 1
        self.value_passes = self.jacobian_passes = 0
        self.norm = 1.0
        self.matrix: np.ndarray | None = None

    def residuals(self, parameters: np.ndarray) -> np.ndarray:
        numbers, error = parameters[: len(self.best)], self.error
        if numbers.tobytes() != self.best.tobytes():
            self.tape.numbers[self.tape.free] = numbers
            error, _, scaling = errors(self.tape, self.data.blocks, self.scaling, self.data.scaled)
            self.value_passes += 1
            if error < self.error:
                self.best, self.error, self.scaling, self.matrix = numbers.copy(), error, scaling, None
                if self.jacobian_passes == self.iterations or error <= EXACT:
                    raise _StepsTaken
        rotated = np.zeros(self.size + 1)
        rotated[0] = min(math.sqrt(error) / self.norm, 1e10)
        return rotated

    def jacobian(self, _: np.ndarray) -> np.ndarray:
        # MINPACK asks for it only where it has accepted a step, which is the best point so far.
        if self.matrix is None:
            self.tape.numbers[self.tape.free] = self.best
            self.matrix = triangular_problem(
                gram_matrix(self.tape, self.data.blocks, self.scaling, self.data.scaled)
            )
            self.jacobian_passes += 1
        return self.matrix * (-1 / self.norm)

    def run(self, tolerance: float) -> None:
        from scipy.optimize import least_squares

        # MINPACK's tolerances refer to its start, so it starts anew after a vast gain.
        before = math.inf
        while EXACT < self.error < before * 1e-12:
            before, self.norm = self.error, math.sqrt(self.error)
            start = np.zeros(self.size)
            start[: len(self.best)], start[-1] = self.best, 1.0
            try:
                least_squares(
                    self.residuals,
                    start,
                    self.jacobian,
                    method="lm",
                    x_scale="jac",
                    ftol=max(tolerance, 1e-15),
                    xtol=1e-15,
                    gtol=1e-15,
                    max_nfev=20 * self.iterations + 20,
                )
            except _StepsTaken:
                return


def fit_with_scipy(
    batch: Batch, chosen: np.ndarray, data: Dataset, scores: np.ndarray, iterations: int, tolerance: float
) -> tuple[int, int]:
    """Fit the chosen trees' numbers in place. Returns the counts of value and Jacobian passes."""
    value_passes = jacobian_passes = 0
    for index, score in zip(chosen, scores.tolist(), strict=True):
        tape = batch.tape(index)
        if len(tape.free) and math.isfinite(score[SQUARED]):
            fit = _Fit(tape, data, score[SQUARED], (score[SLOPE], score[CENTRE], score[LEVEL]), iterations)
            with np.errstate(all="ignore"):
                fit.run(tolerance)
            batch.numbers[batch.starts[index] + tape.free] = fit.best
            value_passes += fit.value_passes
            jacobian_passes += fit.jacobian_passes
    return value_passes, jacobian_passes
