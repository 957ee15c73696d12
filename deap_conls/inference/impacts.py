"""How much of a model's accuracy each variable and each subtree carries."""

from collections.abc import Mapping, Sequence

import numpy as np

from ..data.derived import is_measured, source_of
from ..fitting.task import Task
from ..trees.evaluation import evaluate
from ..trees.nodes import Constant, Node, subtree_end


def _nmse(tree: Sequence[Node], task: Task, columns: Mapping[int, np.ndarray] | np.ndarray) -> float:
    """Of what the tree says of the target, which for classes is a probability and not its log-odds."""
    return task.table.nmse(task.likelihood.mean_of(evaluate(tree, columns, len(task.table.y))))


def variable_impact(tree: Sequence[Node], task: Task, variable: str, replacement: str) -> float:
    """All inputs that are read off the variable change together."""
    table = task.table
    columns, rows = dict(enumerate(table.X.T)), len(table.y)
    order, replaced = np.random.default_rng(0).permutation(rows), dict(columns)
    for position, name in enumerate(table.names):
        if source_of(name) == variable:
            column = columns[position]
            # Levels have no order, and so no median.
            typical = (
                float(table.quantile(column, 0.5))
                if replacement == "median" and is_measured(name)
                else table.mean(column)
            )
            replaced[position] = column[order] if replacement == "shuffle" else np.full(rows, typical)
    return _nmse(tree, task, replaced) - _nmse(tree, task, columns)


def node_impacts(tree: Sequence[Node], task: Task) -> list[tuple[float, float]]:
    """For each node, the impact and the number, its subtree's median or mean, that stands in for it."""
    table, columns = task.table, task.table.X.T
    error, impacts = _nmse(tree, task, columns), []
    for start, node in enumerate(tree):
        if type(node) is Constant:
            impacts.append((0.0, node.number))
            continue
        end = subtree_end(tree, start)
        values = evaluate(tree[start:end], columns, len(table.y))
        options = [
            (_nmse([*tree[:start], Constant(number), *tree[end:]], task, columns) - error, number)
            for number in (float(np.median(values)), table.mean(values))
        ]
        impacts.append(min(options, key=lambda option: option[0]))
    return impacts
