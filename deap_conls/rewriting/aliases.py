"""On evenly spaced rows a wave equals many faster ones. Only the slowest is right between the rows."""

import math
from collections.abc import Sequence

import numpy as np

from ..data.tables import Table
from ..trees.building import Expression
from ..trees.evaluation import evaluate
from ..trees.nodes import Node, Variable, subtree_end

# With more radians between two rows, a float no longer holds the phase.
_LARGEST_STEP = 1e9
_PHASE_TOLERANCE = 1e-5


def with_slowest_waves(tree: Sequence[Node], table: Table) -> list[Node]:
    tree = list(tree)
    for position in reversed(range(len(tree))):
        if tree[position].arity and tree[position].name in ("sin", "cos"):
            end = subtree_end(tree, position + 1)
            tree[position + 1 : end] = _slowest(tree[position + 1 : end], table)
    return tree


def has_unresolved_wave(tree: Sequence[Node], table: Table) -> bool:
    """Whether a wave has fewer than two rows to a period."""
    angles = (
        evaluate(tree[i + 1 : subtree_end(tree, i)], table.X.T, len(table.y))
        for i, node in enumerate(tree)
        if node.arity and node.name in ("sin", "cos")
    )
    return any(np.ptp(angle) > math.pi * len(angle) for angle in angles)


def _slowest(angle: list[Node], table: Table) -> list[Node]:
    variables = {node.column for node in angle if isinstance(node, Variable)}
    if len(variables) != 1:
        return angle
    (column,) = variables
    x = np.unique(table.X[:, column.position])
    if len(x) < 3:
        return angle
    angles = evaluate(angle, {column.position: x}, len(x))
    step = float(np.diff(x).min())
    frequency = float((angles[-1] - angles[0]) / (x[-1] - x[0]))
    if not math.pi < abs(frequency) * step < _LARGEST_STEP:
        return angle
    slowest = math.remainder(frequency, 2 * math.pi / step)
    phase = math.remainder(angles[0] - slowest * x[0], 2 * math.pi)
    # This holds only if the angle is linear and the rows are on a grid.
    if not np.abs(np.sin((slowest * x + phase - angles) / 2)).max() < _PHASE_TOLERANCE:
        return angle
    return (slowest * Expression([Variable(column)]) + phase).tree
