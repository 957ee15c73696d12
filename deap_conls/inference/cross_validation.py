"""Cross-validation of a formula's constants. Its form has seen all rows, and stays."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ..fitting.forms.parameters import regression_of
from ..fitting.observations.drift import Timeline
from ..fitting.task import Task
from ..trees.nodes import Node
from ..trees.structural_numbers import holding, is_per_level

_FOLDS, _MOST_ROWS = 5, 20_000
# The spread of the loss between this many batches of rows gives its standard error.
_BATCHES = 20
# On many rows any small gain is significant, and nothing would be simpler. So the error is that of at most this many.
_MOST_ROWS_FOR_ERROR = 300


def unmerged(task: Task) -> Task:
    """Rows that were merged would otherwise all fall into one fold."""
    return replace(task, table=task.table.unmerged(_MOST_ROWS), hard_rows=task.hard_rows[:0])


def folds_of(task: Task, count: int = _FOLDS) -> list[np.ndarray]:
    """For each fold, which rows are in it."""
    folds = np.arange(len(task.table.y)) % count
    if task.observation.has_drift:  # a neighbour in time would give a row's noise away
        for own in Timeline(task.table).series():
            folds[own] = np.arange(len(own)) * count // len(own)
    return [folds == fold for fold in np.unique(folds)]


def without_rows(task: Task, is_left_out: np.ndarray) -> Task:
    return replace(task.unconstrained(), table=task.table.take(np.flatnonzero(~is_left_out)), box=task.ranges)


def held_out_predictions(tree: Sequence[Node], task: Task) -> np.ndarray:
    """For each row, with constants that were fitted without its fold."""
    predictions, is_by_level = np.zeros(len(task.table.y)), any(map(is_per_level, tree))
    for fold in folds_of(task):
        part = without_rows(task, fold)
        fitted: Sequence[Node]
        if is_by_level:
            regression, start = regression_of(tree, part.table, part.loss)
            fitted = regression.curve.formula(regression.solve(start, 30)[0])
        else:
            fitted = part.shrunk(part.scored(part.fit([holding(tree)], 30)[0][0])).tree
        host, (fitted,) = task.hosting([fitted])
        if task.constraints is not None and not host.keeps_constraints(fitted):
            # A refit knows nothing of the constraints, and would score a formula that the user ruled out.
            mended = None if is_by_level else task.constraints.mended(part, tree)
            host, (fitted,) = task.hosting([mended or tree])
        predictions[fold] = host.predict(fitted)[fold]
    return predictions


def first_within_one_error(trees: Sequence[Sequence[Node]], task: Task) -> int:
    """The one-standard-error rule: the first formula whose loss on unseen rows is that close to the least.

    The last formula is the one to fall back on.
    """
    if len(task.table.y) < _FOLDS:
        return len(trees) - 1
    batches = [(rows, without_rows(task, ~rows).data) for rows in folds_of(task, _BATCHES)]
    widening = math.sqrt(max(len(task.table.y) / _MOST_ROWS_FOR_ERROR, 1.0))

    def loss_and_error(tree: Sequence[Node]) -> tuple[float, float]:
        predictions = held_out_predictions(tree, task)
        losses = [data.reported_loss(predictions[rows]) for rows, data in batches]
        if not np.isfinite(losses).all():
            return math.inf, 0.0
        shares = np.array([task.table.mean(rows) for rows, _ in batches])
        deviations = shares * (losses - shares @ losses)
        error = math.sqrt(deviations @ deviations * len(shares) / (len(shares) - 1))
        return task.data.reported_loss(predictions), error * widening

    results = {len(trees) - 1: loss_and_error(trees[-1])}
    host, hosted = task.hosting(trees)
    for i in reversed(range(len(trees) - 1)):
        # A formula that is too poor on the rows that it has seen needs no refits.
        if task.data.reported_loss(host.predict(hosted[i])) <= sum(min(results.values())):
            results[i] = loss_and_error(trees[i])
    bar = sum(min(results.values()))
    return min((i for i, (loss, _) in results.items() if loss <= bar < math.inf), default=len(trees) - 1)
