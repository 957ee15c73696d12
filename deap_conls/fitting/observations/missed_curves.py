"""Tells drift from a curve that the formula has missed. Both make neighbouring residuals alike.

Drift is rough at every scale, whereas a curve is smooth and has independent noise on top. So drift has to beat
a third explanation beside the formula: an unknown smooth curve, whose polynomial terms fade with their degree.
"""

import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from ...data.tables import Table
from ..likelihoods import cost_of_a_setting
from .drift import Timeline

_HIGHEST_DEGREE, _MOST_ROWS = 64, 20_000
# A term's variance, in units of the noise's, is a size times exp(-(degree/reach)²). These are tried.
_SIZES, _REACHES = np.geomspace(1, 1e10, 21), np.geomspace(1, 2 * _HIGHEST_DEGREE, 15)
# In nats. Any stretch of drift has some smooth curve that suits it, so the curve must be this much likelier.
_MARGIN = 1.0
# Many formulas describe nearly one curve, and their chances add up. So against drift, a curve pays this
# share less than its best formula does.
_DISCOUNT = 0.2
# What drift leaves must look like noise. Jumps and sharp peaks leave a few large values, whose mean size is
# less than this share of their root mean square (0.8 for normal noise), and fast waves leave correlated ones.
_LEAST_MEAN_SIZE, _LARGEST_CORRELATION = 0.6, 0.5


def first_stretch(table: Table) -> np.ndarray:
    """Enough rows for a `DriftTest`. A random sample of a long series would have no neighbours."""
    return Timeline(table).order[:_MOST_ROWS]


def is_drift(table: Table, residuals: np.ndarray) -> bool:
    """Whether one formula's residuals are better explained by drift than by independent noise or a missed curve."""
    rows = first_stretch(table)
    return bool(DriftTest(table.take(rows)).memory([(0.0, residuals[rows])]))


class DriftTest:
    def __init__(self, table: Table) -> None:
        self._timeline = Timeline(table)
        self._cost = cost_of_a_setting(table)

    @cached_property
    def _bases(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """For each group: its rows, and orthonormal polynomials in their times."""
        bases = []
        for rows in self._timeline.series():
            times = self._timeline.times[rows]
            degree = min(len(np.unique(times)) - 1, _HIGHEST_DEGREE)
            places = 2 * (times - times[0]) / (np.ptp(times) or 1.0) - 1
            bases.append((rows, np.linalg.qr(np.polynomial.legendre.legvander(places, degree))[0]))
        return bases

    def _gain_of_a_curve(self, residuals: np.ndarray) -> float:
        """In nats, over independent noise."""
        squares, terms = np.zeros((2, _HIGHEST_DEGREE + 1))
        for rows, basis in self._bases:
            squares[: basis.shape[1]] += (residuals[rows] @ basis) ** 2 / (residuals @ residuals)
            terms[: basis.shape[1]] += 1
        fading = np.exp(-((np.arange(len(terms)) / _REACHES[:, None]) ** 2))
        variances = 1 + _SIZES[:, None, None] * fading
        shrinkages = (1 / variances) @ squares + max(1 - squares.sum(), 1e-14)
        return -0.5 * float(np.min(len(residuals) * np.log(shrinkages) + np.log(variances) @ terms))

    def _gain_of_drift(self, residuals: np.ndarray) -> tuple[float, float]:
        """Likewise, and its memory."""

        def nats(shrinkage: float) -> float:
            return 0.5 * len(residuals) * math.log(shrinkage)

        found = self._timeline.likeliest(residuals, nats)
        left = self._timeline.innovations(residuals[:, None], found.memory, found.share)[0][:, 0]
        left = left / math.sqrt(np.mean(left**2))
        if np.abs(left).mean() < _LEAST_MEAN_SIZE or np.mean(left[1:] * left[:-1]) > _LARGEST_CORRELATION:
            return 0.0, 0.0
        return -nats(found.shrinkage) - found.nats, found.memory

    def memory(self, formulas: Sequence[tuple[float, np.ndarray]], to_beat: float = math.inf) -> float:
        """The drift's, or 0 if there is none. Each formula comes as its score without drift, and its residuals.

        Each explanation gets the formula that suits it best.
        """
        usable = [
            (score, left) for score, left in formulas if score < math.inf and 0 < left @ left < math.inf
        ]
        if not usable:
            return 0.0
        gains = [self._gain_of_drift(residuals) for _, residuals in usable]
        scores = np.array([score for score, _ in usable])
        drifting, plain = np.argmin(scores - [gain for gain, _ in gains]), np.argmin(scores)
        with_drift, memory = scores[drifting] - gains[drifting][0], gains[drifting][1]
        # What each formula costs by itself, up to a constant.
        costs = scores - [0.5 * len(left) * math.log(left @ left) for _, left in usable]
        discount = _DISCOUNT * max(costs[plain] - costs[drifting], 0.0)
        if with_drift + self._cost >= min(to_beat, scores[plain] - discount):
            return 0.0
        with_curve = min(score - self._gain_of_a_curve(residuals) for score, residuals in usable)
        return memory if with_drift < with_curve + _MARGIN else 0.0
