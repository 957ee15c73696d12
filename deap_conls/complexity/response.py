"""Measures that look at a tree's values on data."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.polynomial import chebyshev

from ..data.tables import TableLike, by_position, pick_columns, split_columns
from ..trees.evaluation import evaluate, leaf_value
from ..trees.nodes import Node, PrimitiveSet, Tree, Variable, fold
from .semantic import LARGEST
from .structure import nodes_of

MAX_DEGREE = 100
_POINTS = chebyshev.chebpts1(2 * MAX_DEGREE)
_TO_COEFFICIENTS = chebyshev.chebvander(_POINTS, len(_POINTS) - 1).T * (2 / len(_POINTS))


def _columns(nodes: Sequence[Node], X: TableLike) -> tuple[list[np.ndarray], dict[int, np.ndarray]]:
    """All columns of X, and those of the tree's variables by position."""
    raw, named = split_columns(X)
    used = {node.column.position: node.column.name for node in nodes if isinstance(node, Variable)}
    if named and not all(name.startswith("ARG") for name in used.values()):
        return pick_columns(raw, list(raw)), dict(
            zip(used, pick_columns(raw, list(used.values())), strict=True)
        )
    if max(used, default=0) >= len(raw):
        by_position(raw, [used.get(i, "?") for i in range(max(used) + 1)])
    everything = pick_columns(raw, list(raw))
    return everything, {position: everything[position] for position in used}


def _chebyshev_degree(
    function: Callable[[np.ndarray], np.ndarray], values: np.ndarray, precision: float
) -> int:
    """The lowest degree that approximates the function over the range of `values`."""
    low, high = np.min(values), np.max(values)
    samples = function(low + (high - low) * (_POINTS + 1) / 2)
    if not np.isfinite(samples).all():
        return MAX_DEGREE
    tails = np.cumsum(np.abs(_TO_COEFFICIENTS @ samples)[::-1])[::-1]
    return min(int(np.sum(tails[1:] > precision * np.abs(samples).max())), MAX_DEGREE)


def order_of_nonlinearity(
    tree: Tree, X: TableLike, precision: float = 1e-6, pset: "PrimitiveSet | None" = None
) -> float:
    """Estimate the degree of a polynomial that could stand in for a tree, after Vladislavleva et al.

    A constant has the order 0, and a variable has 1. A sum takes the largest order of its terms, and a
    product adds them. Any other function multiplies its argument's order by the degree, at most 100, of the
    Chebyshev polynomial that matches the function over that argument's range.

    Parameters
    ----------
    tree
        An individual or a `Model`.
    X
        The inputs, which give the ranges.
    precision
        How closely each polynomial must match, as a share of the function's largest absolute value.
    pset
        As for `complexity.recursive`.
    """
    nodes = nodes_of(tree, pset)
    columns = _columns(nodes, X)[1]

    def branch(node: Node, *children: tuple[np.ndarray, float]) -> tuple[np.ndarray, float]:
        values, orders = zip(*children, strict=True)
        if node.name in ("add", "sub"):
            return node.function(*values), max(orders)
        total = 0.0
        for k, order in enumerate(orders):
            if order and (node.name == "mul" or (node.name == "div" and k == 0)):
                total += order
            elif order:
                others = [np.max(np.abs(v)) if o else v for v, o in children]

                def along(u: np.ndarray, k: int = k, others: list[np.ndarray] = others) -> np.ndarray:
                    return node.function(*others[:k], u, *others[k + 1 :])

                total += order * _chebyshev_degree(along, values[k], precision)
        return node.function(*values), min(total, LARGEST)

    with np.errstate(all="ignore"):
        return fold(
            nodes, lambda leaf: (leaf_value(leaf, columns), float(isinstance(leaf, Variable))), branch
        )[1]


def functional(tree: Tree, X: TableLike, pset: "PrimitiveSet | None" = None) -> float:
    """Count how often a tree's values change direction along a column, averaged over the columns.

    Rows with equal values in the column count as one, with the mean of the tree's values. A tree that is not
    finite on every row gets 1e299.

    Parameters
    ----------
    tree
        An individual or a `Model`.
    X
        The inputs on which the tree is evaluated. All their columns count, even those that it does not use.
    pset
        As for `complexity.recursive`.
    """
    nodes = nodes_of(tree, pset)
    everything, columns = _columns(nodes, X)
    response = evaluate(nodes, columns, len(everything[0]))
    if not np.isfinite(response).all():
        return LARGEST
    changes = []
    for column in everything:
        groups = np.unique(column, return_inverse=True)[1]
        means = np.bincount(groups, response) / np.bincount(groups)
        steps = np.diff(means)
        directions = np.sign(steps[np.abs(steps) > 1e-14 * np.abs(means[1:])])
        changes.append(np.count_nonzero(np.diff(directions)))
    return float(np.mean(changes))
