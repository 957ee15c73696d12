"""Least squares for several targets that share parameters, each with a noise of its own size.

With those sizes at their likeliest, the negative log-likelihood is the sum of n/2 log(RSS/n) over the
targets (Box and Draper, for independent noise). Each step weighs the targets by their present sizes.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ..descent import levenberg_marquardt
from .regression import unit_columns

# A direction that moves the fit less than this, relative to the others, is not determined.
_RANK_TOLERANCE = 1e-8


@dataclass
class Joint:
    """`residuals` are observed less predicted, and `gradients` are those of the predictions, with a row for each."""

    residuals: Callable[[np.ndarray], np.ndarray]
    linearized: Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]
    owners: np.ndarray  # which noise each residual has
    floors: np.ndarray  # for each noise, the size below which it counts as none
    box: np.ndarray | None = None

    @property
    def counts(self) -> np.ndarray:
        return np.bincount(self.owners, minlength=len(self.floors))

    def variances(self, residuals: np.ndarray) -> np.ndarray:
        return (
            np.bincount(self.owners, residuals**2, len(self.floors)) / np.maximum(self.counts, 1)
            + self.floors**2
        )

    def nats(self, values: np.ndarray) -> float:
        """Up to a constant; infinite where there are no predictions."""
        nats = float(0.5 * self.counts @ np.log(self.variances(self.residuals(values))))
        return nats if math.isfinite(nats) else math.inf

    def weighted(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        residuals, gradients = (np.nan_to_num(part, posinf=0, neginf=0) for part in self.linearized(values))
        weights = self.variances(residuals)[self.owners] ** -0.5
        return residuals * weights, gradients * weights[:, None]

    def solve(
        self, start: np.ndarray, iterations: int = 200, tolerance: float = 1e-11
    ) -> tuple[np.ndarray, bool]:
        def misfit(values: np.ndarray) -> float:
            return float(np.exp(2 * self.nats(values) / len(self.owners)))

        start = start if self.box is None else np.clip(start, *self.box.T)
        return levenberg_marquardt(misfit, self.weighted, start, iterations, tolerance, self.box)

    def nats_to_gain(self, values: np.ndarray) -> float:
        """What a full Gauss-Newton step promises."""
        residuals, gradients = self.weighted(values)
        scaled = unit_columns(gradients)[0]
        explained = scaled @ np.linalg.lstsq(scaled, residuals, rcond=_RANK_TOLERANCE)[0]
        return 0.5 * float(explained @ explained)

    def spread(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """F, where F Fᵀ is the covariance; which parameters are undetermined; and each noise's deviation."""
        residuals, gradients = self.linearized(values)
        variances = self.variances(residuals)
        for _ in range(2):
            scaled, norms = unit_columns(gradients / np.sqrt(variances[self.owners])[:, None])
            left, singular, right = np.linalg.svd(scaled, full_matrices=False)
            kept = singular > _RANK_TOLERANCE * singular.max(initial=0)
            # Each noise has lost the degrees of freedom that its rows' leverages add up to.
            used = np.bincount(self.owners, np.sum(left[:, kept] ** 2, axis=1), len(variances))
            variances = self.variances(residuals) * self.counts / np.maximum(self.counts - used, 1e-3)
        undetermined = np.sum(right[kept] ** 2, axis=0) < 1 - 1e-6
        return right[kept].T / singular[kept] / norms[:, None], undetermined, np.sqrt(variances)
