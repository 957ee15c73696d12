"""Counts and classes, whose scatter follows from their mean."""

import math
from dataclasses import dataclass, replace

import numpy as np

from ...data.tables import Table
from ...engine import noise as kernels
from .gaps import UNKNOWN_IF_MISSING, IfMissing
from .normal import Likelihood, NoiseSize

# The chance that counts which scatter as Poisson's do are taken to scatter more.
_FALSE_EXCESS = 0.05
_GAIN_OF_AN_EXCESS = 1.35  # in nats, for a likelihood ratio with that chance
# The variances beyond Poisson's that are tried, as multiples of it at the mean count.
_EXCESSES = np.geomspace(0.01, 1e6, 65)
# From this size of a count on, the gamma distribution is as good, and SciPy's search for one may never end.
_LARGE_COUNT = 1e4


def _poisson_nats(counts: np.ndarray, means: np.ndarray) -> np.ndarray:
    from scipy.special import gammaln, xlogy

    return means - xlogy(counts, means) + gammaln(counts + 1)


def _negative_binomial_nats(counts: np.ndarray, means: np.ndarray, size: np.ndarray | float) -> np.ndarray:
    """The variance is mean + mean²/size."""
    from scipy.special import betaln, xlogy

    ways = np.log(counts + size) + betaln(size, counts + 1)
    return ways + size * np.log1p(means / size) - xlogy(counts, means / (means + size))


@dataclass(frozen=True)
class Poisson(Likelihood):
    """Counts, whose mean is the formula. The error is the mean deviance.

    Their variance is a multiple of mean + clumping * mean². With clumping they are negative binomial.
    """

    clumping: float = 0.0
    may_clump: bool = False  # whether `calibrated` fits that
    name = "poisson"
    residual_name = "Pearson residual"
    kind = kernels.POISSON
    is_normal = False
    is_discrete = True
    needs_positive_predictions = True

    @property
    def settings(self) -> int:
        return int(self.clumping > 0)

    def as_reported(self) -> Likelihood:
        return Poisson()

    def in_words(self, scale: float, floor: float, has_sigma: bool) -> str:
        return f"counts, scattering {scale:.3g} times as much as Poisson's"

    def noise_size(self, residuals: np.ndarray, table: Table, left: float) -> NoiseSize:
        from scipy.special import chdtri

        squares = float(table.frequencies @ residuals**2)
        if not (left and (self.clumping or squares > chdtri(left, _FALSE_EXCESS))):
            return NoiseSize(1.0, 1.0, math.inf)
        return NoiseSize(math.sqrt(squares / left), math.sqrt(squares / left), left)

    def first_level(self, table: Table, targets: np.ndarray, floor: float) -> float:
        return 1.0

    def calibrated(
        self, table: Table, predictions: np.ndarray, if_missing: IfMissing = UNKNOWN_IF_MISSING
    ) -> Likelihood:
        """With clumping, if the excess of the variance is clear and does not just grow as the mean does."""
        if not (self.may_clump and np.isfinite(predictions).all()):
            return self
        y, typical = table.y, self.units(table)[1]
        # A fit by least squares may go below 0.
        means = np.where(predictions > 0, predictions, 0.1 * typical)

        excesses = [excess for excess in _EXCESSES.tolist() if excess < 100 * (typical + 1)]

        def likeliest(sizes: np.ndarray | float) -> tuple[float, float]:
            return min(
                (table.evidence * table.mean(_negative_binomial_nats(y, means, sizes / excess)), excess)
                for excess in excesses
            )

        nats, excess = likeliest(typical)
        of_poisson = table.evidence * table.mean(_poisson_nats(y, means))
        has_clumps = nats < of_poisson - _GAIN_OF_AN_EXCESS and nats < likeliest(means)[0] + 1
        return replace(self, clumping=float(f"{excess / typical:.2g}") if has_clumps else 0.0)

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

    def pack(self, targets: np.ndarray, origin: float, unit: float) -> tuple[np.ndarray, float]:
        return targets / unit, self.clumping and 1 / self.clumping / unit

    def stretch(self, table: Table, unit: float) -> float:
        y = table.y
        saturated = _negative_binomial_nats(y, y, 1 / self.clumping) if self.clumping else _poisson_nats(y, y)
        # With this, a mean deviance of 1 or less gives the counts' own log-likelihood.
        return 0.5 * math.log(unit) + table.mean(saturated) + 0.5 - self.entropy

    def known_error(self, table: Table, unit: float) -> float:
        return 1 / unit

    def loss(self, error: float, unit: float) -> float:
        return error * unit

    def shape(self, predictions: np.ndarray) -> np.ndarray:
        means = np.maximum(predictions, 1e-300)
        return np.sqrt(means * (1 + self.clumping * means))

    def residuals(self, y: np.ndarray, predictions: np.ndarray) -> np.ndarray:
        return (y - predictions) / self.shape(predictions)

    def row_weights(self, table: Table, predictions: np.ndarray | None) -> np.ndarray:
        means = np.zeros(len(table.y)) if predictions is None else predictions
        unit = self.units(table)[1]
        return table.shares * unit / self.shape(np.maximum(means, 0.1 * unit)) ** 2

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
        if not np.any(noise) and self.is_around_mean:
            width = self.quantile((1 + level) / 2, freedom[0]) * errors
            return np.minimum(centre, np.maximum(centre - width, 0.0)), centre + width
        if not np.any(noise):
            # On the scale of the logarithm, as for a Poisson regression, a small mean's bounds stay positive.
            width = self.quantile((1 + level) / 2, freedom[0]) * errors / np.maximum(centre, 1e-100)
            return centre * np.exp(-width), centre * np.exp(np.minimum(width, 700))
        # A mean that is near 0 or below it, but unsure, may well be as large as its error.
        mean = np.maximum(np.maximum(centre, errors / 2), 1e-100)
        # Where the size of the noise was fitted, the bounds widen as Student's do.
        doubt = self.quantile((1 + level) / 2, freedom[1]) / self.quantile((1 + level) / 2, math.inf)
        variance = (np.square(noise * self.shape(mean)) + errors**2) * doubt**2
        return _count_bounds(mean, np.maximum(variance / mean - 1, 1e-9), level)


def _count_bounds(mean: np.ndarray, excess: np.ndarray, level: float) -> tuple[np.ndarray, np.ndarray]:
    """Of negative binomial counts with the variance mean * (1 + excess).

    No whole numbers hold just the level, so these come nearest to it. What the lower tail cannot use, as
    where 0 is common, goes to the upper one.
    """
    from scipy.special import gammaincinv
    from scipy.stats import nbinom

    is_small, tail = mean + excess < _LARGE_COUNT, (1 - level) / 2
    counts = nbinom(np.where(is_small, mean / excess, 1.0), np.where(is_small, 1 / (1 + excess), 0.5))

    def nearest(share: np.ndarray | float) -> np.ndarray:
        """The count up to which the probabilities add up most nearly to this."""
        above = counts.ppf(share)
        return above - (counts.cdf(above) - share > share - counts.cdf(above - 1))

    lower = nearest(tail) + 1
    upper = np.maximum(nearest(np.minimum(counts.cdf(lower - 1) + level, 1 - tail / 2)), np.round(mean))
    large = (gammaincinv(mean / (1 + excess), share) * (1 + excess) for share in (tail, 1 - tail))
    return np.where(is_small, np.minimum(lower, upper), next(large)), np.where(is_small, upper, next(large))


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
    is_discrete = True
    is_sum_of_squares = False

    def in_words(self, scale: float, floor: float, has_sigma: bool) -> str:
        return "outcomes of 0 or 1, whose log-odds are the formula"

    def noise_size(self, residuals: np.ndarray, table: Table, left: float) -> NoiseSize:
        return NoiseSize(1.0, 1.0, math.inf)

    def calibrated(
        self, table: Table, predictions: np.ndarray, if_missing: IfMissing = UNKNOWN_IF_MISSING
    ) -> Likelihood:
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
