"""The covariance of fitted parameters and the scatter of new rows, for every kind of noise."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..data.derived import source_of
from ..fitting.forms.regression import Regression
from ..fitting.likelihoods import NORMAL_ENTROPY, Absolute, Poisson, Robust
from ..fitting.memory import Timeline
from .scatter import Scatter, trend_in

# The chance that counts which scatter as Poisson's do are taken to scatter more.
_FALSE_EXCESS = 0.05
# Under normal noise, how much less precise than the mean the median is, and a fit of Student's t with 3 degrees.
_INEFFICIENCY: dict[type, float] = {Absolute: math.sqrt(math.pi / 2), Robust: 1.06}
_MOST_BLOCKS = 200
_FEWEST_ROWS_FOR_EACH = 20  # parameter


class Estimation(NamedTuple):
    factor: np.ndarray  # F, where F Fᵀ is the covariance
    undetermined: np.ndarray
    rank: int
    freedom: float  # of the errors
    rss: float  # of the standardized residuals, each counting as often as its row does
    scatter: Scatter
    remarks: list[str]


def estimate(regression: Regression, values: np.ndarray) -> Estimation:
    table, data, likelihood = regression.table, regression.data, regression.data.likelihood
    factor, undetermined = regression.spread(values)
    whitened, rank, remarks = regression.information(values)[0], factor.shape[1], []
    squares, left = float(whitened @ whitened), max(table.count - rank, 0.0)
    scale, precision, freedom = _scales(regression, values, squares, left)
    if data.own_loss and left:
        factor = _sandwich_of_own_loss(regression, values, factor * precision)
    elif table.censored is not None:
        factor, freedom = _with_unknown_noise(regression, values, factor), max(data.count - rank, 1.0)
    else:
        factor = (_sandwich(regression, values, factor) if data.count < table.count else factor) * precision
    if isinstance(likelihood, Poisson) and scale > 1:
        remarks.append(
            f"The counts scatter more than Poisson's, so the errors are {scale:.2f} times as large (quasi-Poisson)."
        )
    if likelihood.memory and table.times is not None and freedom < math.inf:
        # The noise's size and its memory are known only as well as independent rows would show them.
        freedom = min(freedom, max(3.0, table.count * Timeline(table).independent_share(likelihood.memory)))
    return Estimation(
        factor, undetermined, rank, freedom, squares, _scatter(regression, values, scale, freedom), remarks
    )


def _scales(
    regression: Regression, values: np.ndarray, squares: float, left: float
) -> tuple[float, float, float]:
    """That of the noise, that of the estimates' errors, and the degrees of freedom of both."""
    from scipy.special import chdtri

    table, data, likelihood = regression.table, regression.data, regression.data.likelihood
    if isinstance(likelihood, Poisson) and left and squares > chdtri(left, _FALSE_EXCESS):
        return math.sqrt(squares / left), math.sqrt(squares / left), left
    if data.known_misfit:
        return (
            math.exp(NORMAL_ENTROPY - likelihood.entropy)
            if not likelihood.is_normal and table.sigma is not None
            else 1.0,
            _INEFFICIENCY.get(type(likelihood), 1.0),
            math.inf,
        )
    if not left:
        return math.inf, math.inf, 0.0
    if table.sigma_x:
        return likelihood.own_noise, 1.0, left
    if table.censored is not None:
        return (
            _censored_noise(regression, values) * math.sqrt(data.count / max(data.count - len(values), 1)),
            1.0,
            left,
        )
    if likelihood.is_normal:
        return math.sqrt(squares / left), math.sqrt(squares / left), left
    residuals = regression.standardized(values)[0]
    correction = math.sqrt(table.count / left)
    spare = table.reweighted(table.frequencies) if table.has_relative_weights else table
    # A fit of the median passes through as many rows as it has parameters, which say nothing of the noise.
    others = np.argsort(np.abs(residuals), kind="stable")[
        round(table.count - left) if table.repeats == 1 else 0 :
    ]
    if isinstance(likelihood, Absolute):
        spare, residuals, correction = spare.take(others), residuals[others], 1.0
    scale, precision = (
        likelihood.scale(residuals, spare.shares),
        likelihood.estimation_scale(residuals, spare),
    )
    return scale * correction, precision * correction, left


def _censored_noise(regression: Regression, values: np.ndarray) -> float:
    """The likeliest size, read off a measured row's weight."""
    table, likelihood, predictions = regression.table, regression.data.likelihood, regression.predict(values)
    misfit, _, roots = regression.data.weigh(predictions)
    row = int(np.argmax(table.censored == 0))
    per_size = roots[row] * math.sqrt(regression.data.count / table.count / misfit / table.shares[row])
    return float(1 / per_size / likelihood.shape(predictions)[row] / likelihood.deviations(table)[row])


def _with_unknown_noise(regression: Regression, values: np.ndarray, factor: np.ndarray) -> np.ndarray:
    """With censored rows, the estimates are not independent of the noise's size. This is the Schur complement."""
    table, likelihood = regression.table, regression.data.likelihood
    (_, gradients), predictions = regression.information(values), regression.predict(values)
    _, _, roots = regression.data.weigh(predictions)
    misfit = regression.cost(values)
    # Each row's residual, weighted as its gradient is.
    distances = likelihood.residuals(table.y, predictions) * likelihood.shape(predictions)
    sizes = distances * roots * math.sqrt(regression.data.count / misfit)
    along = factor.T @ (gradients.T @ sizes)
    return np.column_stack(
        [factor, factor @ along / math.sqrt(sizes @ sizes + regression.data.count - along @ along)]
    )


def _sandwich(regression: Regression, values: np.ndarray, factor: np.ndarray) -> np.ndarray:
    """Where the noise is known, relative weights only shift the say of the rows, which costs precision."""
    scores = (regression.information(values)[1] * np.sqrt(regression.table.frequencies)[:, None]) @ factor
    return factor @ np.transpose(np.linalg.qr(scores, "r"))


def _sandwich_of_own_loss(regression: Regression, values: np.ndarray, factor: np.ndarray) -> np.ndarray:
    """Huber's sandwich by differences, with each block of rows corrected for its leverage as in HC3.

    The curvature is taken over about a standard error, so a loss with a kink has one too.
    """
    table, loss, predictions = regression.table, regression.data.own_loss, regression.predict(values)
    assert loss is not None
    blocks, gradients = np.arange(len(table.y)) % _MOST_BLOCKS, regression.gradients(values)
    for _ in range(3 if factor.size and np.isfinite(factor).all() and factor.any() else 0):
        directions = (gradients @ factor).T

        def moved(change: np.ndarray) -> float:
            return loss(table, predictions + change)

        curvature = np.array(
            [
                [
                    moved((a + b) / 2) + moved(-(a + b) / 2) - moved((a - b) / 2) - moved((b - a) / 2)
                    for a in directions
                ]
                for b in directions
            ]
        )
        if not np.isfinite(curvature).all():  # a step has left the loss's domain
            factor = factor / 10
            continue
        scores = (
            np.array(
                [
                    [moved(step) - moved(-step) for step in 1e-4 * directions * (blocks == b)]
                    for b in range(blocks.max() + 1)
                ]
            )
            / 2e-4
        )
        # A row weighs as much as the loss responds to it.
        weights = np.array(
            [
                moved(directions[0] * (blocks == b))
                + moved(-directions[0] * (blocks == b))
                - 2 * moved(0 * predictions)
                for b in range(blocks.max() + 1)
            ]
        )
        per_row = np.nan_to_num(np.maximum(weights, 0) / np.bincount(blocks, directions[0] ** 2), posinf=0)[
            blocks
        ]
        per_row = per_row if np.mean(per_row > 1e-9 * per_row.max()) > 0.9 else np.ones(len(blocks))
        leverages = np.bincount(
            blocks, np.sum(np.linalg.qr((directions * np.sqrt(per_row)).T)[0] ** 2, axis=1)
        )
        scores = scores / np.maximum(1 - leverages, 0.1)[:, None] / math.sqrt(table.repeats)
        factor = factor @ np.linalg.pinv(curvature) @ np.transpose(np.linalg.qr(scores, "r"))
    return factor


def _scatter(regression: Regression, values: np.ndarray, scale: float, freedom: float) -> Scatter:
    table, likelihood = regression.table, regression.data.likelihood
    sigma = 0.0 if table.sigma is None else table.mean(table.sigma**2) ** 0.5
    weight = 1.0 if table.weights is None or table.counts_rows else float(table.weights.mean())
    errors = {source_of(name): table.mean(column**2) ** 0.5 for name, column in table.sigma_x.items()}
    scatter = Scatter(scale * (sigma or 1.0), freedom, sigma, weight, input_errors=errors)
    if regression.data.known_misfit or errors or table.censored is not None or likelihood.memory:
        return scatter
    return replace(scatter, trend=trend_in(*even_residuals(regression, values)))


def even_residuals(regression: Regression, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The residual and the prediction of each measurement, as if it had a typical weight."""
    table = regression.table
    residuals = regression.standardized(values)[0] * (
        np.sqrt(table.frequencies / table.repeats) if table.has_relative_weights else 1
    )
    rows = table.measurements(20_000)
    return residuals[rows], regression.predict(values)[rows]


def rough_intervals(regression: Regression, rank: int) -> str | None:
    """Says so where simulation shows that intervals miss their level (docs/benchmarks.md has the table)."""
    table, data = regression.table, regression.data
    is_exact = (
        data.likelihood.is_normal and not data.own_loss and table.censored is None and table.times is None
    )
    independent = data.count
    if table.times is not None:
        independent *= Timeline(table).independent_share(data.likelihood.memory)
    if is_exact or independent >= _FEWEST_ROWS_FOR_EACH * max(rank, 1):
        return None
    return "With so few independent rows under this noise, errors and intervals are rough, and may miss their level."
