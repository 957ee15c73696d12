"""Counts and classes, whose scatter follows from their mean."""

import math
from dataclasses import dataclass

import numpy as np

from ...data.tables import Table
from ...engine import noise as kernels
from .normal import Likelihood, NoiseSize

# The chance that counts which scatter as Poisson's do are taken to scatter more.
_FALSE_EXCESS = 0.05


@dataclass(frozen=True)
class Poisson(Likelihood):
    """Counts, whose mean is the formula. The error is the mean deviance."""

    name = "poisson"
    kind = kernels.POISSON
    is_normal = False
    needs_positive_predictions = True

    def in_words(self, scale: float, floor: float, has_sigma: bool) -> str:
        return f"Poisson counts, scattering {scale:.3g} times as much as expected"

    def noise_size(self, residuals: np.ndarray, table: Table, left: float) -> NoiseSize:
        from scipy.special import chdtri

        squares = float(table.frequencies @ residuals**2)
        if not (left and squares > chdtri(left, _FALSE_EXCESS)):
            return NoiseSize(1.0, 1.0, math.inf)
        scale = math.sqrt(squares / left)
        warning = f"The counts scatter more than Poisson's, so the errors are {scale:.2f} times as large (quasi-Poisson)."
        return NoiseSize(scale, scale, left, warning)

    def first_level(self, table: Table, targets: np.ndarray, floor: float) -> float:
        return 1.0

    def calibrated(self, table: Table, predictions: np.ndarray) -> Likelihood:
        return self

    def for_table(self, table: Table) -> Likelihood:
        table.refuse_sigma("loss='poisson'", "a count's deviation is the root of its mean")
        row = int(table.y.argmin())
        if table.y[row] < 0:
            raise ValueError(
                f"The target is {table.y[row]:g} in row {table.label(row)}, "
                "but loss='poisson' is for counts, which cannot be negative."
            )
        return self

    def units(self, table: Table) -> tuple[float, float]:
        return 0.0, table.mean(table.y) or 1.0

    def stretch(self, table: Table, unit: float) -> float:
        from scipy.special import gammaln, xlogy

        # With this, a mean deviance of 1 or less gives Poisson's own log-likelihood.
        saturated = table.mean(table.y - xlogy(table.y, table.y) + gammaln(table.y + 1))
        return 0.5 * math.log(unit) + saturated + 0.5 - self.entropy

    def known_error(self, table: Table, unit: float) -> float:
        return 1 / unit

    def loss(self, error: float, unit: float) -> float:
        return error * unit

    def shape(self, predictions: np.ndarray) -> np.ndarray:
        return np.sqrt(np.maximum(predictions, 1e-300))

    def residuals(self, y: np.ndarray, predictions: np.ndarray) -> np.ndarray:
        return (y - predictions) / self.shape(predictions)

    def row_weights(self, table: Table, predictions: np.ndarray | None) -> np.ndarray:
        means = np.zeros(len(table.y)) if predictions is None else predictions
        return table.shares / np.maximum(means / self.units(table)[1], 0.1)

    def displaced(self, predictions: np.ndarray, residuals: np.ndarray) -> np.ndarray:
        return np.maximum(predictions + residuals * self.shape(predictions), 0.0)

    def band(
        self,
        centre: np.ndarray,
        errors: np.ndarray,
        noise: np.ndarray | float,
        level: float,
        freedom: tuple[float, float],
    ) -> tuple[np.ndarray, np.ndarray]:
        from scipy.special import gammaincinv
        from scipy.stats import nbinom

        if not np.any(noise):
            # On the scale of the logarithm, as for a Poisson regression, a small mean's bounds stay positive.
            width = self.quantile((1 + level) / 2, freedom[0]) * errors / np.maximum(centre, 1e-100)
            return centre * np.exp(-width), centre * np.exp(np.minimum(width, 700))
        # Counts with an uncertain mean, or with more scatter than Poisson's, are negative binomial.
        mean = np.maximum(centre, 1e-100)
        excess = np.maximum(np.square(noise) - 1 + errors**2 / mean, 1e-9)
        # SciPy's search for a large count may never end, and there the gamma distribution is as good.
        is_small = mean + excess < 1e4
        counts = nbinom(np.where(is_small, mean / excess, 1.0), np.where(is_small, 1 / (1 + excess), 0.5))
        lower, upper = (
            np.where(is_small, counts.ppf(share), gammaincinv(mean / (1 + excess), share) * (1 + excess))
            for share in ((1 - level) / 2, (1 + level) / 2)
        )
        return lower, upper


def probability_of(log_odds: np.ndarray) -> np.ndarray:
    from scipy.special import expit

    return expit(log_odds)


@dataclass(frozen=True)
class Bernoulli(Likelihood):
    """Yes or no, with the formula as the log-odds of yes. The error is twice the log loss."""

    name = "log_loss"
    kind = kernels.BERNOULLI
    entropy = 0.5
    may_exceed = False
    is_normal = False
    is_sum_of_squares = False

    def in_words(self, scale: float, floor: float, has_sigma: bool) -> str:
        return "outcomes of 0 or 1, whose log-odds are the formula"

    def noise_size(self, residuals: np.ndarray, table: Table, left: float) -> NoiseSize:
        return NoiseSize(1.0, 1.0, math.inf)

    def calibrated(self, table: Table, predictions: np.ndarray) -> Likelihood:
        return self

    def displaced(self, predictions: np.ndarray, residuals: np.ndarray) -> np.ndarray:
        return predictions + residuals * self.shape(predictions)

    def for_table(self, table: Table) -> Likelihood:
        table.refuse_sigma("loss='log_loss'", "a class has no deviation")
        if table.y.min() < 0 or table.y.max() > 1:
            raise ValueError(
                "loss='log_loss' needs targets from 0 to 1. SymbolicClassifier takes any classes."
            )
        return self

    def units(self, table: Table) -> tuple[float, float]:
        return 0.0, 1.0

    def known_error(self, table: Table, unit: float) -> float:
        return 1.0

    def loss(self, error: float, unit: float) -> float:
        return error / 2

    def mean_of(self, predictions: np.ndarray) -> np.ndarray:
        return probability_of(predictions)

    def _variances(self, predictions: np.ndarray) -> np.ndarray:
        # The floor keeps a row that is confidently wrong from deciding a fit by least squares.
        return np.maximum(probability_of(predictions) * probability_of(-predictions), 0.01)

    def shape(self, predictions: np.ndarray) -> np.ndarray:
        return np.maximum(probability_of(predictions) * probability_of(-predictions), 1e-300) ** -0.5

    def residuals(self, y: np.ndarray, predictions: np.ndarray) -> np.ndarray:
        return (y - probability_of(predictions)) * self.shape(predictions)

    def row_weights(self, table: Table, predictions: np.ndarray | None) -> np.ndarray:
        return table.shares * (0.25 if predictions is None else self._variances(predictions))

    def working_targets(self, y: np.ndarray, predictions: np.ndarray | None) -> np.ndarray:
        odds = np.zeros(len(y)) if predictions is None else np.clip(predictions, -6, 6)
        return odds + (y - probability_of(odds)) / self._variances(odds)

    def band(
        self,
        centre: np.ndarray,
        errors: np.ndarray,
        noise: np.ndarray | float,
        level: float,
        freedom: tuple[float, float],
    ) -> tuple[np.ndarray, np.ndarray]:
        if np.any(noise):
            raise ValueError(
                "A new outcome is 0 or 1, so under log_loss it has no interval. "
                "confidence_interval gives that of the log-odds."
            )
        return super().band(centre, errors, noise, level, freedom)
