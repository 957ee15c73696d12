"""How much of a model's accuracy each variable and each subtree carries."""

from collections.abc import Sequence

import numpy as np

from ..data.tables import Table
from ..trees.evaluation import evaluate
from ..trees.nodes import Constant, Node, subtree_end


def variable_impact(tree: Sequence[Node], table: Table, position: int, replacement: str) -> float:
    column, rows = table.X[:, position], len(table.y)
    if replacement == "shuffle":
        replaced = np.random.default_rng(0).permutation(column)
    else:
        replaced = np.full(rows, np.median(column) if replacement == "median" else table.mean(column))
    columns = dict(enumerate(table.X.T))
    return table.nmse(evaluate(tree, columns | {position: replaced}, rows)) - table.nmse(
        evaluate(tree, columns, rows)
    )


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
