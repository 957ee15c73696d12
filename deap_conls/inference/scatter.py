"""How far new measurements fall from the curve."""

import math
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from ..data.derived import source_of
from ..fitting.curves import Curve
from ..fitting.likelihoods import Likelihood, NoiseSize
from ..fitting.observations.observation import Observation

# The levels at which the residuals' own quantiles are kept.
LEVELS = (0.0, 0.25, 0.5, 0.68, 0.8, 0.9, 0.95, 0.975, 0.99, 1.0)
# With this many training rows beyond the bounds, their own quantile counts as much as the likelihood's.
_TRUSTED_TAIL_ROWS = 5
# In nats. Even noise shows a trend with such a gain once in some 300 tables.
_CLEAR_TREND = 5.0
_KNOTS = (0.05, 0.5, 0.95)
_MOST_ROWS = 20_000


class Trend(NamedTuple):
    """The noise's size at some predictions, as multiples. Between them its logarithm is straight, and beyond them level."""

    predictions: tuple[float, ...] = (0.0,)
    multiples: tuple[float, ...] = (1.0,)

    def at(self, predictions: np.ndarray) -> np.ndarray:
        return np.exp(np.interp(predictions, self.predictions, np.log(self.multiples)))


def trend_in(residuals: np.ndarray, predictions: np.ndarray) -> Trend:
    """If the noise clearly changes with the prediction: a gamma regression of the squares (Harvey), with a mean square of 1."""
    # A knot between two doses would have no row to hold it.
    knots = np.unique(np.quantile(predictions, _KNOTS, method="nearest"))
    # One outlier is no trend.
    squares = np.minimum(residuals**2, 4 * np.quantile(residuals**2, 0.95))
    if len(knots) < 2 or len(squares) < 20 or not 0 < squares.mean() < math.inf:
        return Trend()
    squares, logs = squares / squares.mean(), np.zeros(len(knots))
    design = np.column_stack([np.interp(predictions, knots, unit) for unit in np.eye(len(knots))])
    for _ in range(30):
        logs += np.clip(np.linalg.lstsq(design, squares / np.exp(design @ logs) - 1)[0], -2, 2)
    variances = np.exp(design @ logs)
    # Heavy tails make every estimate of a variance less sure.
    gain = -0.5 * np.sum(np.log(variances)) / max(np.var(squares / variances) / 2, 1.0)
    if not gain > _CLEAR_TREND:
        return Trend()
    return Trend(tuple(knots.tolist()), tuple(np.sqrt(np.exp(logs) / variances.mean()).tolist()))


@dataclass(frozen=True)
class Scatter:
    scale: float  # of a typical row's noise, in the likelihood's own terms
    freedom: float
    typical_sigma: float = 0.0  # 0 if the rows had none
    typical_weight: float = 1.0
    trend: Trend = Trend()
    # The sizes of the residuals at LEVELS, and how many there were. No likelihood has the tails quite right.
    quantiles: tuple[float, ...] = ()
    rows: float = 0.0
    input_errors: dict[str, float] = field(default_factory=dict)  # a typical one, by column

    def at(self, predictions: np.ndarray, level: float, likelihood: Likelihood) -> np.ndarray:
        scale = self.scale
        if self.quantiles:
            seen = np.interp(level, LEVELS, self.quantiles) / likelihood.quantile(
                (1 + level) / 2, self.freedom
            )
            trust = 1 - _TRUSTED_TAIL_ROWS / (_TRUSTED_TAIL_ROWS + (1 - level) * self.rows)
            scale = (1 - trust) * scale + trust * float(seen)
        return scale * self.trend.at(predictions)


def even_residuals(
    curve: Curve, observation: Observation, values: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The residual and the prediction of each measurement, as if it had a typical weight."""
    table = observation.table
    residuals = observation.distances(curve, values).values
    if table.has_relative_weights:
        residuals = residuals * np.sqrt(table.frequencies / table.repeats)
    rows = table.measurements(_MOST_ROWS)
    return residuals[rows], curve.predict(values)[rows]


def scatter_of(curve: Curve, observation: Observation, values: np.ndarray, size: NoiseSize) -> Scatter:
    table, (observation, values) = observation.table, observation.as_shown(values)
    sigma = 0.0 if table.sigma is None else table.mean(table.sigma**2) ** 0.5
    errors = {source_of(name): table.mean(column**2) ** 0.5 for name, column in table.sigma_x.items()}
    scatter = Scatter(
        size.scale * (sigma or 1.0), size.freedom, sigma, table.typical_weight, input_errors=errors
    )
    is_known = size.freedom == math.inf or table.sigma is not None
    if is_known or not observation.has_plain_residuals or observation.correlation:
        return scatter
    return replace(scatter, trend=trend_in(*even_residuals(curve, observation, values)))
