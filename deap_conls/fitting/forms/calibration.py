"""Fits what the likelihood leaves open, in turn with the parameters: a floor, a memory, or the target's own noise."""

import math
from dataclasses import replace

import numpy as np

from ..likelihoods import Likelihood
from ..memory import Timeline
from .regression import Regression

_ROUNDS = 8


def calibrated(
    regression: Regression, best: np.ndarray, converged: bool
) -> tuple[Regression, np.ndarray, bool]:
    table = regression.table
    for _ in range(
        _ROUNDS if table.times is not None or table.sigma_x else 0 if regression.data.own_loss else 1
    ):
        before = regression.data.likelihood
        after = before.calibrated(regression.data.table, regression.predict(best))
        if table.times is not None:
            after = replace(after, memory=_likeliest_memory(regression, best))
        elif table.sigma_x and table.sigma is None:
            after = replace(after, own_noise=_own_noise(regression, best))
        if _is_alike(before, after):
            break
        regression = regression.under(after)
        best, converged = regression.solve(best)
    return regression, best, converged


def _is_alike(before: Likelihood, after: Likelihood) -> bool:
    sizes = [before.memory, before.own_noise], [after.memory, after.own_noise]
    return replace(after, memory=before.memory, own_noise=before.own_noise) == before and np.allclose(
        *sizes, 1e-3, 0
    )


def _likeliest_memory(regression: Regression, best: np.ndarray) -> float:
    """By restricted likelihood. The plain one finds too little memory, since the fit has used up some of the drift."""
    from scipy.optimize import minimize_scalar

    timeline, roots = Timeline(regression.table), np.sqrt(regression.table.frequencies)
    residuals, gradients = regression.standardized(best)
    directions = (gradients * roots[:, None]) @ regression.spread(best)[0]
    columns, freedom = np.column_stack([directions, residuals * roots]), len(roots) - directions.shape[1]
    if freedom < 3 or not (np.isfinite(columns).all() and regression.cost(best) > 1e-24):
        return 0.0

    def nats(log_memory: float) -> float:
        memory = math.exp(log_memory)
        diagonal = np.abs(np.diag(np.linalg.qr(timeline.whitener(memory) @ columns, "r")))
        of_noise = (
            0.5 * diagonal[-1] ** 2 if regression.data.known_misfit else freedom * math.log(diagonal[-1])
        )
        return float(of_noise + np.log(diagonal[:-1]).sum()) + timeline.half_log_determinant(memory)

    # No memory beyond the length of the series can be told from a trend.
    assert regression.table.times is not None
    low = math.log(0.2 * timeline.typical_gap)
    high = math.log(max(np.ptp(regression.table.times), timeline.typical_gap))
    found = minimize_scalar(nats, bounds=(low, high), options={"xatol": 1e-3})
    return math.exp(found.x) if found.x > low + 0.01 else 0.0


def _own_noise(regression: Regression, best: np.ndarray) -> float:
    """That with which chi-squared equals its degrees of freedom."""
    from scipy.optimize import brentq

    table, unit = regression.table, regression.data.unit
    _, distances, deviations = regression.orthogonal(best)
    squares = (distances * deviations) ** 2
    of_inputs = np.maximum(deviations**2 - (regression.data.likelihood.own_noise or unit) ** 2, 0.0)
    expected = max(table.count - len(best), 1) / table.count

    def excess(log_noise: float) -> float:
        return table.mean(squares / (of_inputs + math.exp(2 * log_noise))) - expected

    low = math.log(1e-3 * math.sqrt(table.mean(of_inputs)) + 1e-14 * unit)
    high = math.log(2 * math.sqrt(table.mean(squares) / expected) + math.exp(low))
    return math.exp(brentq(excess, low, high) if excess(low) > 0 else low)
