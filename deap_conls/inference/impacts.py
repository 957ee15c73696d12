"""How much of a model's accuracy each variable and each subtree carries."""

from collections.abc import Sequence

import numpy as np

from ..data.derived import is_measured, source_of
from ..data.tables import Table
from ..fitting.task import Task
from ..trees.evaluation import evaluate
from ..trees.nodes import Constant, Node, subtree_end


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
    after, before = (
        table.nmse(task.likelihood.mean_of(evaluate(tree, X, rows))) for X in (replaced, columns)
    )
    return after - before


def node_impacts(tree: Sequence[Node], table: Table) -> list[tuple[float, float]]:
    """For each node, the impact and the number, its subtree's median or mean, that stands in for it."""
    columns, rows = table.X.T, len(table.y)
    error, impacts = table.nmse(evaluate(tree, columns, rows)), []
    for start, node in enumerate(tree):
        if type(node) is Constant:
            impacts.append((0.0, node.number))
            continue
        end = subtree_end(tree, start)
        values = evaluate(tree[start:end], columns, rows)
        options = [
            (
                table.nmse(evaluate([*tree[:start], Constant(number), *tree[end:]], columns, rows)) - error,
                number,
            )
            for number in (float(np.median(values)), table.mean(values))
        ]
        impacts.append(min(options, key=lambda option: option[0]))
    return impacts
