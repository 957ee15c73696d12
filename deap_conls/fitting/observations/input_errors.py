"""Errors in the inputs: to first order, each adds its slope times its deviation to a row's scatter."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ...data.tables import Table
from .limits import row_terms

# Gives each row's residual, on the scale of its noise, with these values for the table's inputs.
Misses = Callable[[np.ndarray], np.ndarray]
_MOST_PROJECTIONS = 30
_STEP = 1e-4  # of an input's error
ACCURACY = 1e-7  # of the nearest points, likewise


class NearestPoints(NamedTuple):
    inputs: np.ndarray
    distances: np.ndarray  # signed, and in deviations
    deviations: np.ndarray  # from the target's noise and the inputs' errors together
    effects: np.ndarray  # as `effects_of_errors` gives them


def _moved(table: Table, shifts: np.ndarray) -> np.ndarray:
    """`shifts` has a row for each uncertain input, in units of its error."""
    X = table.X.copy()
    for (name, errors), shift in zip(table.sigma_x.items(), shifts, strict=True):
        X[:, table.names.index(name)] += shift * errors
    return X


def effects_of_errors(misses: Misses, table: Table, shifts: np.ndarray | float = 0.0) -> np.ndarray:
    """A row for each uncertain input: how much the curve changes over one error of it."""
    steps = _STEP * np.eye(len(table.sigma_x))[:, :, None]
    changes = [misses(_moved(table, shifts - step)) - misses(_moved(table, shifts + step)) for step in steps]
    return np.nan_to_num(np.array(changes) / (2 * _STEP), posinf=0, neginf=0)


def nearest_points(misses: Misses, table: Table, noise: np.ndarray) -> NearestPoints:
    """Each row's nearest point on the curve, in units of the errors (Britt and Luecke's iteration)."""

    def squared_distances(residuals: np.ndarray, shifts: np.ndarray) -> np.ndarray:
        return np.nan_to_num((residuals / noise) ** 2, nan=math.inf) + np.sum(shifts**2, axis=0)

    shifts = np.zeros((len(table.sigma_x), len(table.y)))
    reach = np.ones(len(table.y))
    residuals = misses(table.X)
    for _ in range(_MOST_PROJECTIONS):
        effects = effects_of_errors(misses, table, shifts)
        deviations = np.sqrt(noise**2 + np.sum(effects**2, axis=0))
        distances = (residuals + np.sum(effects * shifts, axis=0)) / deviations
        steps = reach * (effects * distances / deviations - shifts)
        if not np.abs(steps).max() > ACCURACY:
            break
        # Where the curve bends within a row's errors, a full step may overshoot.
        trial = misses(_moved(table, shifts + steps))
        before = squared_distances(residuals, shifts)
        is_nearer = squared_distances(trial, shifts + steps) <= before * (1 + 1e-12)
        shifts = np.where(is_nearer, shifts + steps, shifts)
        residuals = np.where(is_nearer, trial, residuals)
        reach = np.where(is_nearer, 1.0, reach / 4)
    return NearestPoints(_moved(table, shifts), distances, deviations, effects)


def by_effective_variance(misses: Misses, table: Table, shape: np.ndarray) -> tuple[float, np.ndarray]:
    """The rows' nats and their distances in deviations, with the slopes taken at the measured inputs.

    The target's own noise is the likeliest multiple of `shape`, and with sigma at least `shape` itself.
    """
    from scipy.optimize import minimize_scalar

    residuals = misses(table.X)
    of_inputs = np.sum(effects_of_errors(misses, table) ** 2, axis=0)
    is_measured = True if table.censored is None else table.censored == 0

    def variances(log_variance: float) -> np.ndarray:
        return math.exp(log_variance) * shape**2 + of_inputs

    def nats(log_variance: float) -> float:
        total = variances(log_variance)
        deviances = row_terms(residuals / np.sqrt(total), table.censored).deviances
        return (
            0.5 * table.count * table.mean(deviances + np.where(is_measured, np.log(2 * math.pi * total), 0))
        )

    # The bounds are logarithms of variances: from far below the residuals' mean square to well above it.
    highest = math.log(max(table.mean((residuals / shape) ** 2), 1e-300)) + 2
    lowest = highest - 16 if table.sigma is None else 0.0
    best = minimize_scalar(nats, bounds=(lowest, max(highest, lowest + 1e-9)), options={"xatol": 0.02})
    return float(best.fun), residuals / np.sqrt(variances(best.x))
