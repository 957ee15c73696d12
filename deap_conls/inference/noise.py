"""What is known about the scatter around a formula."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..fitting.curves import Curve
from ..fitting.likelihoods import DEVIATIONS_PER_MAD, LIKELIHOODS, NORMAL_ENTROPY, Likelihood
from ..fitting.observations.observation import Observation
from ..fitting.regression import Target
from ..fitting.task import Task
from ..runtime.listing import first_few
from ..trees.nodes import Node
from ..trees.structural_numbers import count_parameters

# The chance that a table with normal noise has any row named, or its sigma doubted.
_FALSE_ALARM = 0.01
_LISTED_ROWS = 12


@dataclass(frozen=True)
class Noise:
    """How the measurements scatter around a formula. `str` describes it in words.

    Attributes
    ----------
    loss
        The name of the loss that describes the noise, or `"function"` for a loss of your own.
    scale
        The size of the noise in the target's units. For relative noise it is a share of the value, and with
        `sigma` or for counts it is a multiple of the expected standard deviation. It is 0 for an exact fit.
    floor
        For relative noise, the size of the target below which the noise shrinks no further, or 0 if the rows
        show none.
    outliers
        Under heavy tails, the rows that lie too far off for normal noise, by their index labels or else by
        their positions.
    has_sigma
        Whether the rows' standard deviations were given.
    is_excessive
        Whether the scatter is larger than `sigma`, or counting alone, explains, by a chi-squared test at the
        1% level.
    correlation
        The correlation between the noise of neighbouring rows if it drifts, and otherwise 0.
    gap_ratios
        Pairs of a column and the factor by which the scatter is larger where that column is missing.
    """

    loss: str
    scale: float
    floor: float = 0.0
    outliers: tuple[object, ...] = ()
    has_sigma: bool = False
    is_excessive: bool = False
    correlation: float = 0.0
    gap_ratios: tuple[tuple[str, float], ...] = ()

    def __str__(self) -> str:
        if self.scale == 0:
            text = "none; the fit is exact to within rounding"
        elif self.loss == "function":
            text = f"as your loss function has it, with a root mean square of {self.scale:.3g}"
        else:
            text = LIKELIHOODS.get(self.loss, Likelihood()).in_words(self.scale, self.floor, self.has_sigma)
        if self.correlation:
            text += f"; neighbours in time correlate by {self.correlation:.2g}"
        for column, ratio in self.gap_ratios:
            text += f"; {ratio:g} times as large where {column} has a gap"
        if self.is_excessive and self.has_sigma:
            text += "; that is too much for chance, so the formula misses something or the noise is larger"
        if self.outliers:
            listed = first_few(self.outliers, _LISTED_ROWS)
            text += f"; {len(self.outliers)} row(s) stand out as outliers: {listed}"
        return text


def measure_noise(tree: Sequence[Node], task: Task) -> Noise:
    return noise_around(task.predict(tree), task.observation, count_parameters(tree), task.floor(tree))


def noise_of(target: Target[Curve], parameters: np.ndarray, fitted: float, scale: float) -> Noise:
    """Around a fit that has used up `fitted` rows, and whose `NoiseSize` has this scale."""
    curve, (observation, own) = target.curve, target.observation.as_shown(parameters[target.places])
    noise = noise_around(curve.predict(own), observation, fitted, observation.exact_misfit(curve))
    if noise.scale and (observation.correlation or not observation.has_plain_residuals):
        # The size of such residuals is not that of the noise.
        return replace(noise, scale=scale, is_excessive=False)
    return noise


def _rounding(predictions: np.ndarray, exact: float, likelihood: Likelihood) -> float:
    return exact**0.5 * float(np.median(np.abs(predictions) / likelihood.shape(predictions)))


def outliers_in(predictions: np.ndarray, observation: Observation, fitted: float, exact: float) -> np.ndarray:
    """For each row, whether it is too far off for normal noise. The arguments are as for `noise_around`."""
    from scipy.special import ndtri

    table, likelihood = observation.table, observation.likelihood
    sizes = np.abs(likelihood.residuals(table.y, predictions) / likelihood.deviations(table))
    scale = _scale(sizes, observation, fitted)
    sizes = sizes * likelihood.shares_and_factors(table)[1]
    core = max(
        DEVIATIONS_PER_MAD * float(table.quantile(sizes, 0.5)),
        scale,
        _rounding(predictions, exact, likelihood),
    )
    return sizes > -ndtri(_FALSE_ALARM / table.count / 2) * core


def _scale(residuals: np.ndarray, observation: Observation, fitted: float) -> float:
    table, likelihood = observation.table, observation.likelihood
    scale = likelihood.scale_in(residuals, table) * math.sqrt(table.count / max(table.count - fitted, 1))
    # With sigma, it is a multiple of what sigma lets one expect.
    return scale if table.sigma is None else scale * math.exp(likelihood.entropy - NORMAL_ENTROPY)


def noise_around(predictions: np.ndarray, observation: Observation, fitted: float, exact: float) -> Noise:
    """The predictions have used up `fitted` rows, and a misfit up to `exact` is only rounding."""
    from scipy.special import chdtri

    table, likelihood, data = observation.table, observation.likelihood, observation.data
    if table.nmse(predictions) <= exact and data.misfit(predictions) <= exact:
        return Noise("squared_error", 0.0)
    count = table.count
    freedom = max(count - fitted, 1)
    residuals = likelihood.as_reported().residuals(table.y, predictions) / likelihood.deviations(table)
    if data.own_loss:
        return Noise("function", table.mean(residuals**2) ** 0.5)
    scale = _scale(residuals, observation, fitted)
    outliers: tuple[object, ...] = ()
    if likelihood.has_heavy_tails:
        scale = scale if scale > _rounding(predictions, exact, likelihood) else 0.0
        outliers = tuple(
            map(table.label, np.flatnonzero(outliers_in(predictions, observation, fitted, exact)))
        )
    # With relative weights, the scatter is known only as well as fewer rows would show it.
    sure = freedom * data.count / count
    is_excessive = bool(
        data.known_misfit and likelihood.may_exceed and scale**2 * sure > chdtri(sure, _FALSE_ALARM)
    )
    floor = getattr(likelihood, "floor", 0.0)
    return Noise(
        likelihood.name,
        scale,
        floor if floor > 0.1 * np.abs(table.y).min() else 0.0,
        outliers,
        table.sigma is not None,
        is_excessive,
        observation.correlation,
        likelihood.gap_ratios,
    )
