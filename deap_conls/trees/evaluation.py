"""A tree's value in plain NumPy. This is what `predict` means; the kernels are tested against it."""

from collections.abc import Mapping, Sequence

import numpy as np

from .nodes import Node, Variable, fold

Columns = Mapping[int, np.ndarray] | np.ndarray


def leaf_value(leaf: Node, columns: Columns) -> np.ndarray | float:
    if not isinstance(leaf, Variable):
        return np.float64(leaf.number)
    column = columns[leaf.column.position]
    return column if leaf.fixed else leaf.weight * column


def evaluate(tree: Sequence[Node], columns: Columns, rows: int) -> np.ndarray:
    """`columns[i]` holds the values of the variable at position i."""
    with np.errstate(all="ignore"):
        value = fold(
            tree, lambda leaf: leaf_value(leaf, columns), lambda node, *a: node.function.on_floats(*a)
        )
    return np.array(np.broadcast_to(value, rows), dtype=float)
