"""CO-NLS through `scipy.optimize.least_squares(method="lm")`.

Levenberg-Marquardt is unchanged when the rows are rotated. MINPACK therefore gets the tape's
Jacobian in triangular form, with the residuals rotated to (|r|, 0, ...). Its work then does not
grow with the rows, and it never has fewer rows than parameters.

MINPACK's first step is at most 100 times the size of its start. So it fits changes to the numbers,
from 0, and an extra parameter with no effect sets that size: a typical number of the tree under
uniform damping, and otherwise the residuals' norm, so that any scale of the target is in reach.
"""

import math
from abc import ABC, abstractmethod

import numpy as np

from ..engine.batches import CENTRE, LEVEL, MISFIT, SLOPE
from ..engine.cholesky import triangular_problem
from ..engine.gram import gram_matrix
from ..engine.levenberg_marquardt import EXACT, Steps
from ..engine.machine.tape import Tape
from ..engine.noise import Scaling
from ..engine.passes import misfit_of
from .dataset import Batch, Dataset
from .descent import minpack


class _StepsTaken(Exception):
    pass


class MinpackFit(ABC):
    """One fit from the numbers `start`, which have this `error` and `scaling`. The result is `best`."""

    def __init__(
        self, start: np.ndarray, data: Dataset, error: float, scaling: Scaling, steps: Steps
    ) -> None:
        self.data, self.steps = data, steps
        self.best, self.error, self.scaling = start, error, scaling
        self.size = len(start) + 2 * data.scaled + 1
        self.value_passes = self.jacobian_passes = 0
        self.norm, self.origin = 1.0, self.best
        self.matrix: np.ndarray | None = None

    @abstractmethod
    def misfit(self, numbers: np.ndarray) -> tuple[float, Scaling]:
        """With the best scaling, if the data is scaled."""

    @abstractmethod
    def gram(self) -> np.ndarray:
        """[J r]ᵀ[J r] at `best`. J has a column for each number and, if scaled, for slope and level."""

    def residuals(self, parameters: np.ndarray) -> np.ndarray:
        numbers, error = self.origin + parameters[: len(self.best)], self.error
        if numbers.tobytes() != self.best.tobytes():
            error, scaling = self.misfit(numbers)
            self.value_passes += 1
            if error < self.error:
                self.best, self.error, self.scaling, self.matrix = numbers.copy(), error, scaling, None
                if self.jacobian_passes == self.steps.iterations or error <= EXACT:
                    raise _StepsTaken
        rotated = np.zeros(self.size + 1)
        rotated[0] = min(math.sqrt(error) / self.norm, 1e10)
        return rotated

    def jacobian(self, _: np.ndarray) -> np.ndarray:
        # MINPACK asks for it only where it has accepted a step, which is the best point so far.
        if self.matrix is None:
            self.matrix = triangular_problem(self.gram())
            self.jacobian_passes += 1
            if self.steps.uniform and self.data.scaled:
                # Slope and level are solved for exactly, so their units are ours to choose.
                sizes = np.abs(self.matrix).max(axis=0)
                self.matrix[:, -3:-1] *= 10 * sizes[:-3].max() / np.maximum(sizes[-3:-1], 1e-150)
        return self.matrix * (-1 / self.norm)

    def run(self) -> None:
        # MINPACK's tolerances refer to its start, so it starts anew after a vast gain.
        before = math.inf
        while EXACT < self.error < before * 1e-12:
            before, self.norm = self.error, math.sqrt(self.error)
            self.origin, start = self.best, np.zeros(self.size)
            scales = None
            start[-1] = 1.0
            if self.steps.uniform and self.data.scaled:
                scales = np.ones(self.size)
                start[-1] = 0.01 * (float(np.median(np.abs(self.best))) or 1.0)
            try:
                evaluations, tolerance = 20 * self.steps.iterations + 20, max(self.steps.tolerance, 1e-15)
                minpack(self.residuals, self.jacobian, start, evaluations, tolerance, scales, is_padded=True)
            except _StepsTaken:
                return


class _TapeFit(MinpackFit):
    def __init__(self, tape: Tape, data: Dataset, error: float, scaling: Scaling, steps: Steps) -> None:
        super().__init__(tape.numbers[tape.free], data, error, scaling, steps)
        self.tape, self.work = tape, data.workspace()

    def _pass(self, scaled: bool) -> tuple[float, Scaling]:
        return misfit_of(self.tape, self.data.blocks, self.data.observed, self.work, self.scaling, scaled)

    def misfit(self, numbers: np.ndarray) -> tuple[float, Scaling]:
        self.tape.numbers[self.tape.free] = numbers
        return self._pass(self.data.scaled)

    def gram(self) -> np.ndarray:
        self.tape.numbers[self.tape.free] = self.best
        if self.work.size:
            self._pass(scaled=False)
        gram = gram_matrix(self.tape, self.data.blocks, self.work, self.scaling, self.data.scaled)
        if self.work.size:
            # A robust scale that rests on its floor leaves part of the misfit out of the residuals.
            gram[-1, -1] = max(gram[-1, -1], self.error)
        return gram


def fit_with_scipy(
    batch: Batch, chosen: np.ndarray, data: Dataset, scores: np.ndarray, steps: Steps
) -> tuple[int, int]:
    """Fit the chosen trees' numbers in place. Returns the counts of value and Jacobian passes."""
    value_passes = jacobian_passes = 0
    for index, score in zip(chosen, scores.tolist(), strict=True):
        tape = batch.tape(index)
        if len(tape.free) and math.isfinite(score[MISFIT]):
            fit = _TapeFit(tape, data, score[MISFIT], (score[SLOPE], score[CENTRE], score[LEVEL]), steps)
            with np.errstate(all="ignore"):
                fit.run()
            batch.numbers[batch.starts[index] + tape.free] = fit.best
            value_passes += fit.value_passes
            jacobian_passes += fit.jacobian_passes
    return value_passes, jacobian_passes
