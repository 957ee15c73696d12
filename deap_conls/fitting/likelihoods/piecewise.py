"""Huber's loss and the quantile loss, which are made of pieces.

Users choose these for what they estimate, and not as a belief about the noise. So each one's error is put
on the scale of normal noise, and the precision of its fit is read off the residuals.
"""

import math
from dataclasses import dataclass
from numbers import Real
from statistics import NormalDist

import numpy as np

from ...data.tables import Table
from ...engine import noise as kernels
from ...engine.blocks import padded
from .heavy_tailed import Absolute
from .normal import NORMAL_ENTROPY, Likelihood, NoiseSize, size_in_words

_NORMAL = NormalDist()
_MATCHED_LEVEL = 0.9


def _scale_of_intervals(likelihood: Likelihood, residuals: np.ndarray, table: Table, left: float) -> float:
    """These losses say little of the noise's tails. At this scale, the 90% interval holds 90% of the rows."""
    distance = float(table.quantile(np.abs(residuals), _MATCHED_LEVEL)) * math.sqrt(table.count / left)
    return distance / likelihood.quantile((1 + _MATCHED_LEVEL) / 2, math.inf)


@dataclass(frozen=True)
class Huber(Absolute):
    """Squares within 1.345 deviations and sizes beyond, with a deviation that is fitted too (his "proposal 2")."""

    name = "huber"
    kind = kernels.HUBER
    entropy = NORMAL_ENTROPY
    inefficiency = math.sqrt(kernels.CLIPPED_VARIANCE) / kernels.WITHIN_CORNER

    def in_words(self, scale: float, floor: float, has_sigma: bool) -> str:
        return f"normal but for far rows (Huber's loss), with deviation {size_in_words(scale, has_sigma)}"

    def scale(self, residuals: np.ndarray, shares: np.ndarray) -> float:
        size = float(np.abs(residuals).max()) or 1.0
        errors = residuals / size
        return size * kernels.huber_scale(padded(errors), padded(shares**0.5, 0.0), float(shares @ errors**2))

    def row_weights(self, table: Table, predictions: np.ndarray | None) -> np.ndarray:
        weights = Likelihood.row_weights(self, table, predictions)
        if predictions is None:
            return weights
        errors = np.abs(table.y - predictions) * self.precisions(table)
        corner = max(kernels.CORNER * self.scale(errors, table.shares), 1e-12 * float(errors.max()), 1e-300)
        return weights * corner / np.maximum(errors, corner)

    def estimation_scale(self, residuals: np.ndarray, table: Table) -> float:
        """The clipped residuals' root mean square, over the share that is not clipped."""
        scale = self.scale(residuals, table.shares)
        within = table.mean(np.abs(residuals) <= kernels.CORNER * scale)
        return scale * math.sqrt(kernels.CLIPPED_VARIANCE) / within if scale else 0.0

    def noise_size(self, residuals: np.ndarray, table: Table, left: float) -> NoiseSize:
        size = Likelihood.noise_size(self, residuals, table, left)
        if table.sigma is not None or not left:
            return size
        return size._replace(scale=_scale_of_intervals(self, residuals, table, left))

    def quantile(self, probability: float, freedom: float) -> float:
        return Likelihood.quantile(self, probability, freedom)


@dataclass(frozen=True)
class Quantile(Absolute):
    """The pinball loss, whose fit has this `probability` of a target below it (Koenker and Bassett).

    Its scale is the mean of twice that loss, which for the median is the mean absolute error.
    """

    probability: float = 0.5
    name = "quantile"
    has_heavy_tails = False  # the rows far from an outer quantile are no outliers

    def __post_init__(self) -> None:
        if not (isinstance(self.probability, Real) and 0 < self.probability < 1):
            raise ValueError(f"A quantile lies between 0 and 1, such as 0.9, and not {self.probability!r}.")

    @property
    def tilt(self) -> float:  # type: ignore[override]
        return 2 * float(self.probability) - 1

    @property
    def _normal_density(self) -> float:
        return _NORMAL.pdf(_NORMAL.inv_cdf(self.probability))

    @property
    def entropy(self) -> float:  # type: ignore[override]
        return NORMAL_ENTROPY - math.log(2 * self._normal_density)

    @property
    def inefficiency(self) -> float:  # type: ignore[override]
        return math.sqrt(self.probability * (1 - self.probability)) / self._normal_density

    @property
    def evidence_per_row(self) -> float:  # type: ignore[override]
        """Few rows decide an outer quantile, so luck gains more there. This is its efficiency beside the median's."""
        return (Absolute.inefficiency / self.inefficiency) ** 2

    def in_words(self, scale: float, floor: float, has_sigma: bool) -> str:
        return f"around a quantile, with a mean pinball loss of {size_in_words(scale / 2, has_sigma)}"

    def scale(self, residuals: np.ndarray, shares: np.ndarray) -> float:
        return float(shares @ (np.abs(residuals) + self.tilt * residuals))

    def loss(self, error: float, unit: float) -> float:
        return super().loss(error, unit) / 2

    def working_targets(self, y: np.ndarray, predictions: np.ndarray | None) -> np.ndarray:
        """Newton's step on the pinball loss, as if the noise were normal with the residuals' mean loss."""
        if predictions is None:
            return y
        residuals = y - predictions
        deviation = self.scale(residuals, np.full(len(y), 1 / len(y))) / (2 * self._normal_density)
        return predictions + (self.probability - (residuals < 0)) * deviation / self._normal_density

    def row_weights(self, table: Table, predictions: np.ndarray | None) -> np.ndarray:
        return Likelihood.row_weights(self, table, predictions)

    def _window(self, count: float) -> tuple[float, float]:
        """The probabilities between which the density at the quantile is measured (Hall and Sheather)."""
        z = _NORMAL.inv_cdf(self.probability)
        reach = (1.96**2 * 1.5 * self._normal_density**2 / (2 * z * z + 1) / count) ** (1 / 3)
        return max(self.probability - reach, 0.0), min(self.probability + reach, 1.0)

    def estimation_scale(self, residuals: np.ndarray, table: Table) -> float:
        low, high = self._window(table.count)
        rows = residuals[table.measurements(100_000)]
        sparsity = float(np.ptp(np.quantile(rows, [low, high]))) / (high - low)
        return math.sqrt(self.probability * (1 - self.probability)) * sparsity

    def noise_size(self, residuals: np.ndarray, table: Table, left: float) -> NoiseSize:
        size = super().noise_size(residuals, table, left)
        if table.sigma is not None or not left:
            return size
        # The density is known only as well as the gaps between the rows in the window show it.
        low, high = self._window(table.count)
        freedom = min(left, max((high - low) * table.count, 2.0))
        return NoiseSize(_scale_of_intervals(self, residuals, table, left), size.precision, freedom)

    def quantile(self, probability: float, freedom: float) -> float:
        """The distance from the curve within which normal noise leaves 2*probability - 1 of the rows."""
        from scipy.special import chndtrix

        distance = math.sqrt(chndtrix(2 * probability - 1, 1, _NORMAL.inv_cdf(self.probability) ** 2))
        return distance / (2 * self._normal_density)


def quantile_loss(argument: tuple[object, ...] | list[object]) -> Quantile:
    """From `("quantile", 0.9)`."""
    if len(argument) != 2 or argument[0] != Quantile.name:
        raise ValueError(f'A loss with a setting must look like ("quantile", 0.9), and not {argument!r}.')
    return Quantile(argument[1])  # type: ignore[arg-type]


def loss_argument(likelihood: Likelihood) -> str | tuple[str, float]:
    """The `loss` that asks for this likelihood."""
    return (likelihood.name, likelihood.probability) if isinstance(likelihood, Quantile) else likelihood.name
