"""A tree's value in plain NumPy. This is what `predict` means; the kernels are tested against it."""

from collections.abc import Mapping, Sequence

import numpy as np

from ..runtime.work import charge
from .nodes import Node, Variable, fold

Columns = Mapping[int, np.ndarray] | np.ndarray


def leaf_value(leaf: Node, columns: Columns) -> np.ndarray | float:
    if not isinstance(leaf, Variable):
        return np.float64(leaf.number)
    column = columns[leaf.column.position]
    return column if leaf.fixed else leaf.weight * column


def evaluate(tree: Sequence[Node], columns: Columns, rows: int) -> np.ndarray:
    """`columns[i]` holds the values of the variable at position i."""
    charge(1e-5 + len(tree) * (1.5e-6 + 2e-9 * rows))
    values = np.empty(rows)
    with np.errstate(all="ignore"):
        values[...] = fold(
            tree, lambda leaf: leaf_value(leaf, columns), lambda node, *a: node.function.on_floats(*a)
        )
    return values
