"""Nonlinear regression to full precision: the one solver, for any curves under any observations.

Several targets have independent noises, so their nats add up. Where the size of a noise is unknown, its
target has n/2 log(RSS/n) at the likeliest size (Box and Draper), and each step weighs it by its present size.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Generic, Self, TypeVar

import numpy as np

from .covariance import ROUNDING_ACCURACY, Covariance, covariance_of, unit_columns
from .curves import Curve
from .descent import Matrix, levenberg_marquardt, minpack, scaled_rows
from .observations.observation import Observation
from .solvers import search_directly

C = TypeVar("C", bound=Curve, covariant=True)
# From the parameters, the norms of their columns and the misfit: penalties on the parameters' squares.
Ridges = Callable[[np.ndarray, np.ndarray, float], np.ndarray]
_HUGE_RESIDUAL = 1e100
_MOST_COSTLY_STEPS = 200  # for many levels, an integration, or errors in x
_CALIBRATION_ROUNDS = 8


@dataclass(frozen=True, eq=False)
class Target(Generic[C]):
    """A measured quantity, with the curve that should explain it."""

    curve: C
    observation: Observation
    # Where the curve's parameters are among those of all targets.
    places: np.ndarray | slice = field(default_factory=lambda: slice(None))
    # With several targets: the positions of its rows in the table that they share.
    rows: np.ndarray | None = None

    def linearized(self, parameters: np.ndarray) -> tuple[float, np.ndarray, Matrix]:
        own = parameters[self.places]
        misfit, residuals, slopes, inputs = self.observation.weigh(self.curve, own)
        return (
            misfit,
            residuals,
            self.observation.whitened(scaled_rows(self.curve.gradients(own, inputs), slopes)),
        )


@dataclass(frozen=True, eq=False)
class Regression(Generic[C]):
    targets: Sequence[Target[C]]
    box: np.ndarray | None = None  # the lowest and the highest value of each parameter

    @property
    def curve(self) -> C:
        (target,) = self.targets
        return target.curve

    @property
    def observation(self) -> Observation:
        (target,) = self.targets
        return target.observation

    @property
    def count(self) -> float:
        """The number of measurements."""
        return sum(target.observation.table.count for target in self.targets)

    @property
    def accuracy(self) -> float:
        return max(target.curve.accuracy for target in self.targets)

    @property
    def _is_sparse(self) -> bool:
        return any(target.curve.is_sparse for target in self.targets)

    def within_bounds(self, parameters: np.ndarray) -> np.ndarray:
        return parameters if self.box is None else np.clip(parameters, *self.box.T)

    def is_at_bound(self, parameters: np.ndarray) -> np.ndarray:
        if self.box is None:
            return np.zeros(len(parameters), bool)
        return (parameters[:, None] == self.box).any(axis=1)

    def stacked(self, jacobians: Sequence[Matrix], size: int) -> Matrix:
        """The targets' Jacobians one below the other, with a column for each of all `size` parameters."""
        from scipy.sparse import csr_array, eye_array, vstack

        if len(self.targets) == 1:
            return jacobians[0]
        pairs = zip(jacobians, self.targets, strict=True)
        if self._is_sparse:
            identity = eye_array(size, format="csr")
            return vstack([csr_array(part) @ identity[target.places] for part, target in pairs], "csr")
        return np.vstack([np.nan_to_num(part) @ np.eye(size)[target.places] for part, target in pairs])

    def misfits(self, parameters: np.ndarray) -> list[float]:
        return [t.observation.weigh(t.curve, parameters[t.places]).misfit for t in self.targets]

    def nats(self, parameters: np.ndarray) -> float:
        """The negative log-likelihood of plain observations. It is infinite where there are no predictions."""
        pairs = zip(self.targets, self.misfits(parameters), strict=True)
        return sum(target.observation.data.nats(misfit, at_its_word=True) for target, misfit in pairs)

    def _misfit(self, parameters: np.ndarray) -> float:
        misfits = self.misfits(parameters)
        if len(misfits) == 1:
            return misfits[0]
        pairs = zip(self.targets, misfits, strict=True)
        mean = sum(target.observation.deviance(misfit)[0] for target, misfit in pairs) / self.count
        # The solver's tolerance is relative, so it needs a positive number that does not overflow.
        return math.exp(mean) if mean < 0 else 1 + mean

    def cost(self, parameters: np.ndarray) -> float:
        """What the fit minimizes: the misfit, or that of the user's own loss."""
        data = self.targets[0].observation.data
        return data.misfit(self.curve.predict(parameters)) if data.own_loss else self._misfit(parameters)

    def in_deviations(self, parameters: np.ndarray) -> tuple[np.ndarray, Matrix]:
        """All residuals, each target's in its present size of noise, and the Jacobian that should explain them."""
        all_residuals, jacobians = [], []
        for target in self.targets:
            misfit, residuals, jacobian = target.linearized(parameters)
            weight = math.sqrt(target.observation.deviance(misfit)[1])
            all_residuals.append(residuals * weight)
            jacobians.append(jacobian * weight)
        return np.concatenate(all_residuals), self.stacked(jacobians, len(parameters))

    def linearized(self, parameters: np.ndarray) -> tuple[np.ndarray, Matrix]:
        """The same, but for a single target on the scale of its misfit."""
        if len(self.targets) > 1:
            return self.in_deviations(parameters)
        return self.targets[0].linearized(parameters)[1:]

    def residuals(self, parameters: np.ndarray) -> np.ndarray:
        """For MINPACK: a single target's predicted less observed, weighted, and huge if the misfit is not finite."""
        misfit, residuals, _, _ = self.observation.weigh(self.curve, parameters)
        return -residuals if misfit < _HUGE_RESIDUAL else np.full(len(residuals), _HUGE_RESIDUAL)

    def jacobian(self, parameters: np.ndarray) -> np.ndarray:
        return self.linearized(parameters)[1]

    def covariance(self, parameters: np.ndarray) -> Covariance:
        """A single target's, at a `precision` of 1."""
        return covariance_of(self.observation.information(self.curve, parameters)[1], self.accuracy)

    def descend(
        self,
        start: np.ndarray,
        iterations: int,
        tolerance: float,
        ridges: Ridges | None = None,
        deadline: float = math.inf,
    ) -> tuple[np.ndarray, bool]:
        """Levenberg-Marquardt, until a step gains less than this share of the misfit, and whether it got there."""
        start = self.within_bounds(start)
        return levenberg_marquardt(
            self._misfit, self.linearized, start, iterations, tolerance, self.box, ridges, deadline=deadline
        )

    def solve(
        self, start: np.ndarray, iterations: int = 2000, deadline: float = math.inf
    ) -> tuple[np.ndarray, bool]:
        """The best parameters nearest downhill, to all the digits that the misfit has, and whether it converged.

        A fit whose steps are costly also stops when the clock of work passes the `deadline`.
        """
        accuracy = max(self.accuracy, *(target.observation.accuracy for target in self.targets))
        tolerance = 1e-3 * accuracy
        if not len(start) or self._is_sparse or accuracy > ROUNDING_ACCURACY:
            return self.descend(start, min(iterations, _MOST_COSTLY_STEPS), tolerance, deadline=deadline)
        parameters = start = self.within_bounds(start)
        # MINPACK gives up on a target far from the start's scale, which a full step reaches at once.
        for _ in range(3):
            before = self.cost(parameters)
            parameters, converged = self._minpack(parameters, iterations) or self.descend(
                parameters, iterations, tolerance
            )
            parameters = self._last_digits(parameters)
            if not self.cost(parameters) < 1e-3 * before:
                break
        if self.targets[0].observation.data.own_loss:
            for _ in range(3):
                better = min(parameters, start, key=self.cost)
                found = search_directly(lambda values: self.cost(self.within_bounds(values)), better, 200)
                parameters = self.within_bounds(found)
        return parameters, converged

    def _minpack(self, start: np.ndarray, evaluations: int) -> tuple[np.ndarray, bool] | None:
        """None if the misfit is no sum of squares, or if its minimum lies outside the bounds."""
        if len(self.targets) > 1 or not self.observation.is_sum_of_squares:
            return None
        parameters, converged = minpack(self.residuals, self.jacobian, start, evaluations)
        return (parameters, converged) if np.array_equal(parameters, self.within_bounds(parameters)) else None

    def _last_digits(self, parameters: np.ndarray) -> np.ndarray:
        """By Gauss-Newton steps, since they change the misfit too little for a solver to see."""
        ceiling = self.cost(parameters) * (1 + ROUNDING_ACCURACY)
        is_free = ~self.is_at_bound(parameters)
        last_length = math.inf
        for _ in range(20):
            residuals, jacobian = self.linearized(parameters)
            if not np.isfinite(residuals).all():
                break
            scaled, norms = unit_columns(jacobian * is_free)
            step = np.linalg.lstsq(scaled, residuals, rcond=ROUNDING_ACCURACY)[0] * is_free
            trial = self.within_bounds(parameters + step / norms)
            length = float(np.linalg.norm(step))
            if not (length < last_length and np.isfinite(trial).all() and self.cost(trial) <= ceiling):
                break
            parameters, last_length = trial, length
        return parameters

    def calibrated(
        self, parameters: np.ndarray, converged: bool, deadline: float = math.inf
    ) -> tuple[Self, np.ndarray, bool]:
        """Fits what the observations leave open, in turn with the parameters, which were fitted already."""
        regression = self
        for _ in range(_CALIBRATION_ROUNDS):
            targets = [
                replace(
                    target, observation=target.observation.calibrated(target.curve, parameters[target.places])
                )
                for target in regression.targets
            ]
            if all(
                new.observation is old.observation
                for new, old in zip(targets, regression.targets, strict=True)
            ):
                break
            regression = replace(regression, targets=targets)
            parameters, converged = regression.solve(parameters, deadline=deadline)
        return regression, parameters, converged
