"""Noise with heavy tails, under which a far row does not decide the fit."""

import math
from dataclasses import dataclass

import numpy as np

from ...data.tables import Table
from ...engine import noise as kernels
from ...engine.blocks import padded
from .normal import DEVIATIONS_PER_MAD, Likelihood, NoiseSize, size_in_words


@dataclass(frozen=True)
class _HeavyTailed(Likelihood):
    is_normal = False
    has_heavy_tails = True

    def units(self, table: Table) -> tuple[float, float]:
        # An outlier may be so large that subtracting the mean would cost the others their digits.
        return float(table.quantile(table.y, 0.5)), table.target_moments()[1]

    def row_weights(self, table: Table, predictions: np.ndarray | None) -> np.ndarray:
        weights = super().row_weights(table, predictions)
        if predictions is None:
            return weights
        errors = np.abs(self.residuals(table.y, predictions)) * self.precisions(table)
        errors = errors * self.shares_and_factors(table)[1]
        scale = max(
            DEVIATIONS_PER_MAD * float(table.quantile(errors, 0.5)), 1e-12 * float(errors.max()), 1e-300
        )
        return weights / (kernels.DEGREES + (errors / scale) ** 2)


@dataclass(frozen=True)
class Absolute(_HeavyTailed):
    """Laplace's distribution, whose fit is the median."""

    name = "absolute_error"
    kind = kernels.ABSOLUTE
    entropy = math.log(2 * math.e)
    degree = 1.0
    inefficiency = math.sqrt(math.pi / 2)

    def in_words(self, scale: float, floor: float, has_sigma: bool) -> str:
        return f"Laplace (absolute error), with mean size {size_in_words(scale, has_sigma)}"

    def pack(self, targets: np.ndarray, origin: float, unit: float) -> tuple[np.ndarray, float]:
        return (targets - origin) / unit, 1e-9

    def scale(self, residuals: np.ndarray, shares: np.ndarray) -> float:
        return float(shares @ np.abs(residuals))

    def estimation_scale(self, residuals: np.ndarray, table: Table) -> float:
        # A median's precision is set by the density at it, whatever the tails. That is read off
        # quantiles which close in at the usual rate of the rows' cube root.
        reach, rows = min(0.3, 0.6 * table.count ** (-1 / 3)), residuals[table.measurements(100_000)]
        return float(np.ptp(np.quantile(rows, [0.5 - reach, 0.5 + reach]))) / (4 * reach)

    def noise_size(self, residuals: np.ndarray, table: Table, left: float) -> NoiseSize:
        if table.sigma is not None or not left:
            return super().noise_size(residuals, table, left)
        # A fit of the median passes through as many rows as it has parameters, which say nothing of the noise.
        passed = round(table.count - left) if table.repeats == 1 else 0
        others = np.argsort(np.abs(residuals), kind="stable")[min(passed, len(residuals) - 1) :]
        spare, residuals = table.take(others), residuals[others]
        return NoiseSize(self.scale(residuals, spare.shares), self.estimation_scale(residuals, spare), left)

    def quantile(self, probability: float, freedom: float) -> float:
        # With the scale itself estimated, the exponential tail becomes Lomax's.
        tail = -math.log(2 - 2 * probability) if probability < 1 else math.inf
        return freedom * math.expm1(tail / freedom) if freedom < math.inf else tail


@dataclass(frozen=True)
class Robust(_HeavyTailed):
    """Student's t, at each formula's likeliest scale. A far row costs only the logarithm of its distance."""

    name = "robust"
    kind = kernels.ROBUST
    entropy = (
        0.5 * math.log(kernels.DEGREES * math.pi)
        + math.lgamma(kernels.DEGREES / 2)
        - math.lgamma((kernels.DEGREES + 1) / 2)
    )
    inefficiency = 1.06

    def in_words(self, scale: float, floor: float, has_sigma: bool) -> str:
        return f"heavy-tailed, with scale {size_in_words(scale, has_sigma)}"

    def shares_and_factors(self, table: Table) -> tuple[np.ndarray, np.ndarray]:
        # A row that is known to be imprecise may lie far off without being an outlier.
        if table.has_precisions:
            return np.full(len(table.y), 1 / len(table.y)), np.sqrt(table.frequencies)
        return super().shares_and_factors(table)

    def pack(self, targets: np.ndarray, origin: float, unit: float) -> tuple[np.ndarray, float]:
        packed = (targets - origin) / unit
        # Rows that agree to within rounding must not make the likelihood infinite.
        typical = float(np.median(np.abs(packed))) or 1.0
        return packed, max(1e-13 * typical + 1e-15 * abs(origin) / unit, 1e-60)

    def scale(self, residuals: np.ndarray, shares: np.ndarray) -> float:
        size = float(np.abs(residuals).max()) or 1.0
        width = kernels.robust_width(padded(residuals / size), padded(shares**0.5, 0.0), 1.0, 1e-200)
        return size * (width / kernels.DEGREES) ** 0.5

    def estimation_scale(self, residuals: np.ndarray, table: Table) -> float:
        return self.scale_in(residuals, table) * ((kernels.DEGREES + 3) / (kernels.DEGREES + 1)) ** 0.5

    def quantile(self, probability: float, freedom: float) -> float:
        # Wider by what the uncertainty of its scale adds to normal noise.
        widening = super().quantile(probability, freedom) / super().quantile(probability, math.inf)
        return super().quantile(probability, kernels.DEGREES) * widening
