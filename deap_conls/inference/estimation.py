"""The covariance of fitted parameters, for any curves under any observations."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..fitting.covariance import covariance_of
from ..fitting.curves import Curve
from ..fitting.descent import Matrix, scaled_rows
from ..fitting.likelihoods import NoiseSize
from ..fitting.regression import Regression
from .uneven_noise import factor_under_uneven_noise

# Of a target's spread. Beside other targets, an exact one weighs as if it had this much noise.
_LEAST_NOISE = 1e-13


class Estimation(NamedTuple):
    factor: np.ndarray  # F, where F Fᵀ is the covariance
    undetermined: np.ndarray
    rank: int
    freedom: float  # of the errors
    # For each target:
    sizes: list[NoiseSize]
    fitted: list[float]  # the rows that the parameters have used up, which is the sum of their leverages
    squares: list[float]  # of the standardized residuals, each counting as often as its row does


def estimate(regression: Regression[Curve], values: np.ndarray, jumps: Sequence[int] = ()) -> Estimation:
    """The places of `jumps` count as known, since no slope shows how well the rows determine them."""
    targets = regression.targets
    parts = [target.observation.information(target.curve, values[target.places]) for target in targets]
    jacobians = [jacobian for _, jacobian in parts]
    is_smooth = ~np.isin(np.arange(len(values)), jumps)
    if jumps:
        jacobians = [scaled_rows(j.T, is_smooth[t.places]).T for j, t in zip(jacobians, targets, strict=True)]

    def noise_sizes(fitted: Sequence[float]) -> list[NoiseSize]:
        pairs = zip(targets, fitted, strict=True)
        return [t.observation.noise_size(t.curve, values[t.places], used) for t, used in pairs]

    if len(targets) == 1:
        factor, undetermined = covariance_of(jacobians[0], regression.accuracy)
        fitted = [float(factor.shape[1] + len(jumps))]
        sizes = noise_sizes(fitted)
        precisions = [math.hypot(sizes[0].precision, regression.observation.resolution)]
        factor = factor * precisions[0]
    else:
        # The sizes of the noises weigh the targets, and the weights decide whose rows the parameters use up.
        sizes = noise_sizes([0.0] * len(targets))
        for _ in range(2):
            precisions = [
                math.hypot(size.precision, t.observation.resolution, _LEAST_NOISE * t.observation.spread)
                for t, size in zip(targets, sizes, strict=True)
            ]
            weighted = [part / precision for part, precision in zip(jacobians, precisions, strict=True)]
            factor, undetermined = covariance_of(
                regression.stacked(weighted, len(values)), regression.accuracy
            )
            fitted = [
                round(float(np.sum((part @ factor[target.places]) ** 2)), 6)
                for part, target in zip(weighted, targets, strict=True)
            ]
            sizes = noise_sizes(fitted)
    rank = factor.shape[1]
    freedoms = [size.freedom for size in sizes]
    if rank and all(0 < precision < math.inf for precision in precisions):
        freedoms = [
            min(freedom, t.observation.rows_behind_errors(t.curve, jacobian, factor[t.places]))
            for freedom, t, jacobian in zip(freedoms, targets, jacobians, strict=True)
        ]
        factor = _with_sandwich(regression, values, factor, jacobians, precisions)
    squares = [float(residuals @ residuals) for residuals, _ in parts]
    return Estimation(
        factor, undetermined & is_smooth, rank + len(jumps), sum(freedoms), sizes, fitted, squares
    )


def _with_sandwich(
    regression: Regression[Curve],
    values: np.ndarray,
    factor: np.ndarray,
    jacobians: Sequence[Matrix],
    precisions: Sequence[float],
) -> np.ndarray:
    """The factor of F M Fᵀ, where M is the covariance of the likelihood's slopes along the columns of F (Huber)."""
    targets, first = regression.targets, regression.targets[0].observation
    if first.data.own_loss:
        curve = regression.curve
        return first.data.own_loss.sandwich(
            first.table, curve.predict(values), curve.gradients(values), factor
        )
    if len(targets) == 1:
        uneven = factor_under_uneven_noise(
            regression.curve, first, values, factor / precisions[0], jacobians[0]
        )
        if uneven is not None:
            return uneven
    shares_input_errors = len(targets) > 1 and bool(first.table.sigma_x)
    if not (shares_input_errors or any(target.observation.needs_sandwich for target in targets)):
        return factor
    rank = factor.shape[1]
    middle = np.zeros((rank, rank))
    rows = 1 + max((int(target.rows.max()) for target in targets if target.rows is not None), default=0)
    by_input = np.zeros((len(first.table.sigma_x), rows, rank))
    for target, jacobian, precision in zip(targets, jacobians, precisions, strict=True):
        directions = jacobian @ factor[target.places] / precision
        own = values[target.places]
        middle += target.observation.score_covariance(target.curve, own, directions, precision)
        if shares_input_errors:
            # An input's error in a row moves all targets of that row together.
            distances = target.observation.distances(target.curve, own)
            for earlier, effects in zip(by_input, distances.input_effects, strict=False):
                moved = directions * effects[:, None]
                across = earlier[target.rows].T @ moved
                middle += across + across.T
                earlier[target.rows] += moved
    if not np.isfinite(middle).all():
        return factor
    spectrum, vectors = np.linalg.eigh(middle)
    return factor @ vectors * np.sqrt(np.maximum(spectrum, 0.0))
