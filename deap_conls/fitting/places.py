"""Fits the place of a jump. The misfit is level between two rows, so it has no gradient, and the sorted rows are scanned."""

import math
from collections.abc import Sequence

import numpy as np

from ..runtime.work import charge
from ..trees.nodes import Constant, Node
from ..trees.thresholds import jumps_in, side_of
from .task import Task

_LARGEST_SQUARE = 1e12  # in the target's variances; it stands for a row without a value


def roundest_within(low: float, high: float) -> float:
    unit = 10.0 ** math.ceil(math.log10(high - low) + 1)
    while not low <= (number := float(f"{round((low + high) / 2 / unit) * unit:.15g}")) <= high and unit:
        unit /= 10
    return number


def place_between(low: float, high: float) -> float:
    """The rows say nothing more of it, so it is a round number near the middle."""
    margin = (high - low) / 4
    return roundest_within(low + margin, high - margin) if low + margin < high - margin else high


def best_place(x: np.ndarray, if_below: np.ndarray, if_above: np.ndarray) -> float | None:
    """The place between two values of x at which the rows' costs add up to the least. None if x has one value."""
    order = np.argsort(x, kind="stable")
    x = x[order]
    gaps = np.flatnonzero(x[1:] > x[:-1])
    if not len(gaps):
        return None
    # Each sum runs towards the place, so that the huge costs beyond it cannot swamp the small ones.
    totals = np.cumsum(if_below[order])[:-1] + np.cumsum(if_above[order][::-1])[::-1][1:]
    best = gaps[totals[gaps].argmin()]
    return place_between(float(x[best]), float(x[best + 1]))


def _squares(task: Task, tree: Sequence[Node], others: np.ndarray) -> np.ndarray:
    """Of the rows' residuals. Where the formula has no possible value, `others` stand in, or no row would have one."""
    predictions = task.predict(tree)
    is_possible = np.isfinite(predictions)
    if task.likelihood.needs_positive_predictions or task.likelihood.is_logarithmic:
        is_possible &= np.sign(predictions) == np.sign(others)
    squares = task.data.weigh(np.where(is_possible, predictions, others))[1] ** 2
    return np.where(is_possible & (squares < _LARGEST_SQUARE), squares, _LARGEST_SQUARE)


def with_best_places(tree: Sequence[Node], task: Task) -> list[Node]:
    """Each jump in turn moved to where the formula, with its other numbers as they are, fits best."""
    tree = list(tree)
    for jump in list(jumps_in(tree)):
        charge(1e-4 + 1e-7 * len(task.table.y))
        present = task.predict(tree)
        present = np.where(np.isfinite(present), present, task.data.best_constant)
        costs = (_squares(task, side_of(tree, jump, is_below), present) for is_below in (True, False))
        if (place := best_place(task.table.X[:, jump.column], *costs)) is not None:
            tree[jump.number] = Constant(place)
    return tree
