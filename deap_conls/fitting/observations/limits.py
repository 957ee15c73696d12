"""Censored rows, of which only a limit is known (Tobin). Such a row has a probability, and no density."""

import math
from typing import NamedTuple

import numpy as np


class RowTerms(NamedTuple):
    """Each row's part in the likelihood, in terms of its distance from the curve in deviations."""

    deviances: np.ndarray  # twice its nats: for a measured row, the squared distance
    pulls: np.ndarray  # the slope of its nats: for a measured row, the distance
    weights: np.ndarray  # their curvature: 1 for a measured row, and near 0 far beyond a limit

    @property
    def residuals(self) -> np.ndarray:
        """With these, and the roots of the weights on the gradients, least squares takes Newton's step."""
        return self.pulls / np.sqrt(self.weights)


def row_terms(distances: np.ndarray, sides: np.ndarray | None) -> RowTerms:
    """`sides` is -1 or 1 where the true value is below or above the target, and otherwise 0."""
    from scipy.special import erfcx, log_ndtr

    if sides is None:
        return RowTerms(distances**2, distances, np.ones(len(distances)))
    beyond = -sides * distances
    hazards = math.sqrt(2 / math.pi) / erfcx(-beyond / math.sqrt(2))
    return RowTerms(
        np.where(sides, -2 * log_ndtr(beyond), distances**2),
        np.where(sides, sides * hazards, distances),
        np.where(sides, np.clip(hazards * (hazards + beyond), 1e-12, 1.0), 1.0),
    )
