"""Errors in the inputs: to first order, each adds its slope times its deviation to a row's scatter."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ..data.tables import Table

Curve = Callable[[Table], np.ndarray]
_MOST_PROJECTIONS = 30
_STEP = 1e-4  # of an input's error


def _moved(table: Table, shifts: np.ndarray) -> Table:
    """`shifts` has a row for each uncertain input, in units of its error."""
    X = table.X.copy()
    for (name, errors), shift in zip(table.sigma_x.items(), shifts, strict=True):
        X[:, table.names.index(name)] += shift * errors
    return replace(table, X=X)


def effects_of_errors(curve: Curve, table: Table) -> np.ndarray:
    """A row for each uncertain input: how much the curve changes over one error of it."""
    steps = _STEP * np.eye(len(table.sigma_x))[:, :, None]
    changes = [curve(_moved(table, step)) - curve(_moved(table, -step)) for step in steps]
    return np.nan_to_num(np.array(changes) / (2 * _STEP), posinf=0, neginf=0)


def nearest_points(curve: Curve, table: Table, noise: np.ndarray) -> tuple[Table, np.ndarray, np.ndarray]:
    """Each row's nearest point on the curve, in units of the errors (Britt and Luecke's iteration).

    Returns the table at those points, the signed distances, and the rows' effective deviations.
    """

    def squared_distances(shifts: np.ndarray) -> np.ndarray:
        misses = (table.y - curve(_moved(table, shifts))) / noise
        return np.nan_to_num(misses**2, nan=math.inf) + np.sum(shifts**2, axis=0)

    shifts, reach = np.zeros((len(table.sigma_x), len(table.y))), np.ones(len(table.y))
    squares = squared_distances(shifts)
    for _ in range(_MOST_PROJECTIONS):
        feet = _moved(table, shifts)
        effects = effects_of_errors(curve, feet)
        deviations = np.sqrt(noise**2 + np.sum(effects**2, axis=0))
        distances = (table.y - curve(feet) + np.sum(effects * shifts, axis=0)) / deviations
        steps = reach * (effects * distances / deviations - shifts)
        if not np.abs(steps).max() > 1e-7:
            break
        # Where the curve bends within a row's errors, a full step may overshoot.
        is_nearer = (trial := squared_distances(shifts + steps)) <= squares * (1 + 1e-12)
        shifts, squares = np.where(is_nearer, shifts + steps, shifts), np.where(is_nearer, trial, squares)
        reach = np.where(is_nearer, 1.0, reach / 4)
    return feet, distances, deviations


def nats_with_input_errors(curve: Curve, table: Table) -> float:
    """The negative log-likelihood by effective variance, at the likeliest noise of the target, which sigma bounds below."""
    from scipy.optimize import minimize_scalar

    squares, added = (table.y - curve(table)) ** 2, np.sum(effects_of_errors(curve, table) ** 2, axis=0)
    shape = np.ones(len(squares)) if table.sigma is None else table.sigma**2
    highest = math.log(max(table.mean(squares / shape), 1e-300)) + 2

    def nats(log_scale: float) -> float:
        variances = math.exp(log_scale) * shape + added
        return 0.5 * table.count * table.mean(np.log(2 * math.pi * variances) + squares / variances)

    lowest = highest - 16 if table.sigma is None else 0.0
    return float(
        minimize_scalar(nats, bounds=(lowest, max(highest, lowest + 1e-9)), options={"xatol": 0.02}).fun
    )
