"""Tests the residuals for a pattern along the prediction and each input."""

import math

import numpy as np

from ..data.derived import is_measured, source_of
from ..fitting.covariance import covariance_of, unit_columns
from ..fitting.curves import Curve
from ..fitting.descent import Matrix, scaled_rows
from ..fitting.likelihoods import DEVIATIONS_PER_MAD
from ..fitting.observations.missed_curves import is_drift
from ..fitting.observations.observation import Observation
from .scatter import Trend

# For all tests together, by Bonferroni's bound.
_FALSE_ALARM = 0.03
_HIGHEST_DEGREE = 4
_MOST_ROWS, _MOST_PARAMETERS = 5000, 300


def _bend(residuals: np.ndarray, x: np.ndarray, basis: np.ndarray) -> float:
    """The p-value of an F test of polynomials in the ranks, beside all that the parameters could change (as RESET)."""
    from scipy.special import fdtrc

    levels, ranks = np.unique(x, return_inverse=True)
    freedom = len(x) - basis.shape[1]
    degree = min(_HIGHEST_DEGREE, len(levels) - 1, freedom // 3)
    if degree < 1:
        return 1.0
    curves = np.polynomial.legendre.legvander(2 * ranks / (len(levels) - 1) - 1, degree)
    left, singular, _ = np.linalg.svd(curves - basis @ (basis.T @ curves), full_matrices=False)
    count = int(np.sum(singular > 1e-6 * math.sqrt(len(x))))
    explained = float(np.sum((left[:, :count].T @ residuals) ** 2))
    rest = max(float(residuals @ residuals) - explained, 1e-300)
    return (
        float(fdtrc(count, freedom - count, explained / count / rest * (freedom - count))) if count else 1.0
    )


def _runs(residuals: np.ndarray, x: np.ndarray) -> float:
    """The p-value of neighbours being alike, which shows finer patterns. A fit makes them less so, which is safe."""
    from scipy.special import ndtr

    # Rows that tie are taken in a fixed order that has nothing to do with their targets.
    ordered = residuals[np.lexsort([np.random.default_rng(0).random(len(x)), x])]
    return float(ndtr(-(ordered[1:] @ ordered[:-1]) / (ordered @ ordered) * math.sqrt(len(x))))


def _residuals_and_gradients(
    curve: Curve, observation: Observation, values: np.ndarray
) -> tuple[np.ndarray, Matrix]:
    """Censored rows would all lie on one side, so each gets a draw from the noise beyond its limit (Dunn and Smyth)."""
    from scipy.special import log_ndtr, ndtri_exp

    table = observation.table
    if (sides := table.censored) is None:
        return (observation.standardized if table.repeats > 1 else observation.information)(curve, values)
    distances = observation.distances(curve, values)
    log_shares = log_ndtr(-sides * distances.values) - np.random.default_rng(0).exponential(size=len(sides))
    residuals = np.where(sides, -sides * ndtri_exp(log_shares), distances.values)
    roots = 1.0 if table.repeats > 1 else np.sqrt(table.frequencies)
    return residuals * roots, scaled_rows(curve.gradients(values, distances.inputs), distances.slopes * roots)


def _chances(curve: Curve, observation: Observation, values: np.ndarray, trend: Trend) -> dict[str, float]:
    """For each axis, the p-value of a pattern along it, times the number of all tests."""
    table = observation.table
    # A noisy input is correlated with its row's residual, and that of the curve's nearest point is not.
    inputs = observation.distances(curve, values).inputs if table.sigma_x else None
    predictions = curve.predict(values, inputs)
    residuals, gradients = _residuals_and_gradients(curve, observation, values)
    rows = table.measurements(_MOST_ROWS)
    if len(rows) - len(values) < 5 or not np.isfinite(residuals).all():
        return {}
    sizes = trend.at(predictions[rows])
    residuals, gradients = residuals[rows] / sizes, gradients[rows]
    if observation.likelihood.may_exceed and not observation.has_limits:  # an outlier is no pattern
        reach = 3 * DEVIATIONS_PER_MAD * np.median(np.abs(residuals))
        residuals = np.clip(residuals, -reach, reach) if reach else residuals
    basis = np.empty((len(rows), 0))
    if 0 < len(values) <= _MOST_PARAMETERS:
        directions = gradients @ covariance_of(gradients, curve.accuracy).factor / sizes[:, None]
        # An SVD of values that are not finite may never return.
        left, singular, _ = np.linalg.svd(unit_columns(directions)[0], full_matrices=False)
        basis = left[:, singular > 1e-9 * singular.max(initial=0)]
    residuals = residuals - basis @ (basis.T @ residuals)
    axes = {
        source_of(name): x[rows]
        for name, x in zip(table.names, (table.X if inputs is None else inputs).T, strict=True)
        if is_measured(name) and np.ptp(x)
    }
    if len(axes) != 1 and np.ptp(predictions):
        axes["the prediction"] = predictions[rows]
    if not residuals.any():
        return {}
    return {
        name: 2 * len(axes) * min(_bend(residuals, x, basis), _runs(residuals, x)) for name, x in axes.items()
    }


def evidence_of_a_pattern(curve: Curve, observation: Observation, values: np.ndarray) -> float:
    """In nats: the Bayes factor that Sellke, Bayarri and Berger give a p-value, 1/(-e p log p)."""
    chance = max(min([*_chances(curve, observation, values, Trend()).values(), 1 / math.e]), 1e-300)
    return -math.log(-math.e * chance * math.log(chance))


def pattern_in(curve: Curve, observation: Observation, values: np.ndarray, trend: Trend) -> str | None:
    """A plain sentence if there is one."""
    shown, best = observation.as_shown(values)
    if not shown.correlation:
        observation, values = shown, best
    elif not shown.has_plain_residuals or is_drift(shown.table, shown.data.weigh(curve.predict(best))[1]):
        return None  # drift is no fault of the formula
    chances = _chances(curve, observation, values, trend)
    found = [name for name in sorted(chances, key=chances.__getitem__) if chances[name] < _FALSE_ALARM]
    if not found:
        return None
    pattern = f"The residuals show a pattern along {' and '.join(found[:3])}: the formula misses something"
    if shown.correlation:
        return f"{pattern}. The errors allow for that as if it were drift."
    drift = "" if shown.has_drift else ", or the noise drifts"
    return f"{pattern}{drift}. The errors assume that it does not."
