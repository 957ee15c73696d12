"""Noise whose size grows with the value."""

import math
from dataclasses import dataclass, replace

import numpy as np

from ...data.tables import Table
from ...engine import noise as kernels
from .gaps import UNKNOWN_IF_MISSING, IfMissing, gaps_of
from .heavy_tailed import Robust
from .normal import FEWEST_PLAIN_ROWS, Likelihood, mean_of_measured

_LEAST_SCALE = 1e-13


@dataclass(frozen=True)
class Relative(Likelihood):
    """Normal noise on asinh(y / floor), so its size is proportional to hypot(y, floor).

    Far above the floor this is log-normal noise, over any number of decades. Near it the noise stops
    shrinking, so the targets may be zero or change their sign.
    """

    floor: float = 0.0
    name = "relative_error"
    residual_name = "relative residual"
    kind = kernels.RELATIVE
    is_logarithmic = True

    @staticmethod
    def _lowest_floor(y: np.ndarray) -> float:
        sizes = np.abs(y[y != 0]) if y.any() else np.ones(1)
        # Zeros have no size of their own, and the kernels square the ratio of any two sizes.
        return max(float(sizes.min()) * (1e-3 if y.all() else 1), 1e-140 * float(sizes.max()))

    def for_table(self, table: Table) -> Likelihood:
        table.refuse_sigma(f"loss={self.name!r}", "that takes the size of the noise from the value")
        y = table.y
        # Where the targets cross zero, no formula can follow the smallest of them to a percent.
        first = 0.0 if y.min() > 0 or y.max() < 0 else float(np.quantile(np.abs(y), 0.1))
        return replace(self, floor=max(self.floor or first, self._lowest_floor(y)))

    def has_settings_for(self, table: Table) -> bool:
        return True

    def calibrated(
        self, table: Table, predictions: np.ndarray, if_missing: IfMissing = UNKNOWN_IF_MISSING
    ) -> Likelihood:
        # A filled-in or a censored row's residual says nothing of the floor.
        is_plain = ~np.any([*gaps_of(table).values(), np.zeros(len(table.y))], axis=0)
        is_plain &= True if table.censored is None else table.censored == 0
        rows = np.flatnonzero(is_plain) if is_plain.sum() >= FEWEST_PLAIN_ROWS else np.arange(len(table.y))
        floor = self._best_floor(table.take(rows), predictions[rows], self._lowest_floor(table.y))
        return Likelihood.calibrated(replace(self, floor=floor), table, predictions, if_missing)

    def _mean_nats(self, residuals: np.ndarray, table: Table) -> float:
        """At the likeliest scale, up to a constant."""
        return math.log(max(self.scale_in(residuals, table), _LEAST_SCALE))

    def _best_floor(self, table: Table, predictions: np.ndarray, lowest: float) -> float:
        y, highest = table.y, float(np.abs(table.y).max()) or 1.0

        def nats(floor: float) -> float:
            of_residuals = self._mean_nats(Relative(floor).residuals(y, predictions), table)
            return table.count * (of_residuals + mean_of_measured(table, np.log(np.hypot(y, floor))))

        floors = np.maximum(
            lowest, [*table.quantile(np.abs(y), np.linspace(0, 1, 9)), *np.geomspace(lowest, highest, 12)]
        )
        coarse = min(floors.tolist(), key=nats)
        best = min((max(lowest, coarse * factor) for factor in (1, 0.3, 0.55, 1.8)), key=nats)
        # A floor is one more fitted number, and has to earn its cost.
        return best if nats(best) + 0.5 * math.log(table.count) < nats(lowest) else lowest

    def units(self, table: Table) -> tuple[float, float]:
        return 0.0, self.floor**0.5 * max(float(np.abs(table.y).max()), self.floor) ** 0.5

    def pack(self, targets: np.ndarray, origin: float, unit: float) -> tuple[np.ndarray, float]:
        return np.arcsinh(targets / self.floor), self.floor / unit

    def first_level(self, table: Table, targets: np.ndarray, floor: float) -> float:
        return floor * math.sinh(np.clip(table.mean(targets), -700, 700))

    def in_words(self, scale: float, floor: float, has_sigma: bool) -> str:
        text = f"relative, {100 * scale:.3g}% of the value"
        return f"{text} and at least {scale * floor:.3g}" if floor else text

    def stretch(self, table: Table, unit: float) -> float:
        return mean_of_measured(table, np.log(self.shape(table.y) / self.precisions(table)))

    def loss(self, error: float, unit: float) -> float:
        return error

    def shape(self, predictions: np.ndarray) -> np.ndarray:
        return np.hypot(predictions, self.floor)

    def residuals(self, y: np.ndarray, predictions: np.ndarray) -> np.ndarray:
        return np.arcsinh(y / self.floor) - np.arcsinh(predictions / self.floor)

    def row_weights(self, table: Table, predictions: np.ndarray | None) -> np.ndarray:
        return super().row_weights(table, predictions) * (self.units(table)[1] / self.shape(table.y)) ** 2

    def displaced(self, predictions: np.ndarray, residuals: np.ndarray) -> np.ndarray:
        return self.floor * np.sinh(np.arcsinh(predictions / self.floor) + residuals)

    def band(
        self,
        centre: np.ndarray,
        errors: np.ndarray,
        noise: np.ndarray | float,
        level: float,
        freedom: tuple[float, float],
    ) -> tuple[np.ndarray, np.ndarray]:
        if not self.is_around_mean:
            return super().band(centre, errors, noise, level, freedom)
        # Least squares may miss a small value by several times its size, which no ratio would describe.
        of_curve = self.quantile((1 + level) / 2, freedom[0]) * errors
        median = centre * np.exp(-np.square(noise) / 2)
        lower, upper = super().band(median, np.zeros(len(centre)), noise, level, freedom)
        return centre - np.hypot(of_curve, centre - lower), centre + np.hypot(of_curve, upper - centre)


@dataclass(frozen=True)
class RobustRelative(Relative, Robust):
    """Student's t on the scale of relative noise, as where a decimal point has slipped."""

    name = "robust_relative"
    kind = kernels.ROBUST_RELATIVE

    @property
    def settings(self) -> int:
        return super().settings + 1

    def _mean_nats(self, residuals: np.ndarray, table: Table) -> float:
        log_scale, (shares, factors) = super()._mean_nats(residuals, table), self.shares_and_factors(table)
        squares = (residuals * factors / math.exp(log_scale)) ** 2
        return log_scale + (kernels.DEGREES + 1) / 2 * float(shares @ np.log1p(squares / kernels.DEGREES))

    def in_words(self, scale: float, floor: float, has_sigma: bool) -> str:
        return f"heavy-tailed and {super().in_words(scale, floor, has_sigma)}"
