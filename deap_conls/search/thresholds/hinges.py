"""Hinges such as `max(x - 27, 0)`, as terms for a climb. A fit moves a knot a little, but seldom finds one from afar."""

from collections.abc import Iterator, Sequence
from itertools import combinations, combinations_with_replacement

import numpy as np

from ...data.derived import is_measured
from ...fitting.selection import most_relevant_columns
from ...fitting.task import Task
from ...runtime.work import charge
from ...trees.building import Expression, call, fixed, variable_of
from ...trees.nodes import Nodes

_ROWS = 400
_MOST_COLUMNS, _MOST_PAIRED_COLUMNS = 8, 3
_KNOTS = np.linspace(0.05, 0.95, 19)  # as quantiles
# Of an axis across two columns that have a deviation of 1.
_SLOPES = (-2.0, -1.0, -0.5, 0.5, 1.0, 2.0)
# A law may set in with an infinite slope, with a finite one, or with none.
_POWERS = (0.5, 1.0, 2.0)


def _best_hinges(
    task: Task, columns: Sequence[int], axes: Sequence[Expression], series: Sequence[Sequence[np.ndarray]]
) -> Iterator[Expression]:
    """For each series, power and direction, that which explains most beside a parabola in these columns."""
    X = task.table.X[:, columns]
    plain = [np.ones(len(X)), *((X - X.mean(axis=0)) / X.std(axis=0)).T]
    parabola = np.column_stack([a * b for a, b in combinations_with_replacement(plain, 2)])
    values = np.column_stack([task.predict(axis.tree) for axis in axes])
    knots = np.quantile(values, _KNOTS, axis=0).T
    distances = (values[:, :, None] - knots).reshape(len(X), -1)
    for residuals, roots in series:
        smooth = np.linalg.qr(parabola * roots[:, None])[0]
        for power in _POWERS:
            for sign in (1.0, -1.0):
                charge(4e-5 + 1e-8 * distances.size)
                bends = np.maximum(sign * distances, 0) ** power * roots[:, None]
                bends -= smooth @ (smooth.T @ bends)
                gains = np.nan_to_num((residuals @ bends) ** 2 / np.sum(bends**2, axis=0))
                axis, knot = divmod(int(gains.argmax()), len(_KNOTS))
                hinge = call("max", sign * (axes[axis] - float(knots[axis, knot])), fixed(0.0))
                yield call("pow", hinge, power) if power < 1 else hinge**power


def hinges_for(task: Task, leader: Nodes | None) -> Iterator[Expression]:
    """Along each column and across pairs of them, for the target and for the leader's residuals."""
    task = task.sample(_ROWS)
    table = task.table
    series = [task.data.weigh(task.predict(tree))[1:] for tree in (task.constant(), leader) if tree]

    def relevant(count: int) -> list[int]:
        columns = most_relevant_columns(table.X, table.y, count)
        return [i for i in columns if is_measured(table.names[i]) and len(np.unique(table.X[:, i])) > 3]

    for column in relevant(_MOST_COLUMNS):
        yield from _best_hinges(task, [column], [variable_of(table.names, column)], series)
    for pair in combinations(relevant(_MOST_PAIRED_COLUMNS), 2):
        first, second = (variable_of(table.names, column) for column in pair)
        ratio = float(table.X[:, pair[0]].std() / table.X[:, pair[1]].std())
        yield from _best_hinges(task, pair, [first + slope * ratio * second for slope in _SLOPES], series)
