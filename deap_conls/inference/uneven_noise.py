"""The covariance of a Huber or quantile fit whose noise changes with the prediction.

Such a fit does not weigh the rows by their noise, so its covariance is a sandwich: the loss's slopes vary
as B, its curvature is A, and the parameters vary as A⁻¹ B A⁻¹ (Huber; Koenker, Quantile Regression, 3.2.3).
"""

import numpy as np

from ..engine.noise import CORNER
from ..fitting.curves import Curve
from ..fitting.descent import Matrix
from ..fitting.likelihoods.piecewise import Huber, Quantile
from ..fitting.observations.observation import Observation
from .scatter import Trend, even_residuals, trend_in


def factor_under_uneven_noise(
    curve: Curve, observation: Observation, values: np.ndarray, factor: np.ndarray, jacobian: Matrix
) -> np.ndarray | None:
    """F, where F Fᵀ is the covariance, from that for even noise of size 1. None if that one holds."""
    likelihood, table = observation.likelihood, observation.table
    if not isinstance(likelihood, Huber | Quantile) or table.sigma is not None:
        return None
    trend = trend_in(*even_residuals(curve, observation, values))
    if trend == Trend():
        return None
    residuals, directions = observation.distances(curve, values).values, jacobian @ factor
    if isinstance(likelihood, Quantile):
        # A quantile's slope has the same variance in every row, and its curvature is the noise's density.
        sizes = trend.at(curve.predict(values))
        curvatures, slopes = (
            1 / sizes,
            np.full(len(sizes), likelihood.estimation_scale(residuals / sizes, table)),
        )
    else:
        corner = CORNER * likelihood.scale(residuals, table.shares)
        leverages = np.sum(directions**2, axis=1) / table.frequencies
        # Beyond the corner the loss has no curvature. A trace of it keeps A invertible.
        curvatures = np.where(np.abs(residuals) <= corner, 1.0, 1e-3)
        slopes = np.clip(residuals, -corner, corner) / np.maximum(1 - leverages, 0.1)
    curvature = directions.T @ (directions * curvatures[:, None])
    root_of_middle = np.transpose(np.linalg.qr(directions * slopes[:, None], "r"))
    return factor @ np.linalg.solve(curvature, root_of_middle)
