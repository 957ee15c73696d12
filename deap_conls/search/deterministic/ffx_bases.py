"""FFX's basis functions: powers, absolute values, logarithms, hinges, and products of two."""

from collections.abc import Iterator
from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np

from ...data.tables import Table
from ...trees.evaluation import evaluate
from ...trees.nodes import OPERATORS, Constant, Node, Variable
from ...trees.primitive_sets import make_columns

LINEAR, CURVED, HINGE = range(3)
_THRESHOLDS = (0.2, 0.35, 0.5, 0.65, 0.8)


class Basis(NamedTuple):
    tree: list[Node]
    values: np.ndarray
    kind: int


def _candidates(x: Variable, column: np.ndarray) -> Iterator[tuple[list[Node], int]]:
    node, low, high = OPERATORS.__getitem__, column.min(), column.max()
    one, zero = Constant(1.0, fixed=True), Constant(0.0, fixed=True)
    yield [x], LINEAR
    yield [node("square"), x], CURVED
    if low >= 0:
        yield [node("sqrt"), x], CURVED
    if low > 0:
        yield [node("log"), x], CURVED
        yield [node("div"), one, node("sqrt"), x], CURVED
    if low * high > 0:
        yield [node("div"), one, x], CURVED
    if low < 0 < high:
        yield from (
            ([node("abs"), x], CURVED),
            ([node("max"), x, zero], CURVED),
            ([node("min"), x, zero], CURVED),
        )
    for threshold in dict.fromkeys(np.quantile(column, _THRESHOLDS).tolist()):
        if low < threshold < high:
            knot = Constant(float(f"{threshold:.6g}"), fixed=True)
            yield [node("max"), zero, node("sub"), x, knot], HINGE
            yield [node("max"), zero, node("sub"), knot, x], HINGE


def _well_behaved(values: np.ndarray) -> bool:
    """Finite, not constant, and not just a mark on a few rows."""
    squares = (values - values.mean()) ** 2
    total = squares.sum()
    return bool(
        1e-20 * (values @ values) < total < np.inf and (len(values) < 20 or squares.max() < 0.5 * total)
    )


def single_bases(table: Table, linear_only: bool = False) -> list[Basis]:
    bases = []
    for column in make_columns(table.names):
        x = table.X[:, column.position]
        if x.min() < x.max():
            bases.append(Basis([Variable(column)], x, LINEAR))
        # On two distinct values, every function is a straight line.
        if not linear_only and len(np.unique(x)) > 2:
            for tree, kind in _candidates(Variable(column), x):
                if kind != LINEAR and _well_behaved(values := evaluate(tree, table.X.T, len(x))):
                    bases.append(Basis(tree, values, kind))
    return bases


def products(influential: list[Basis], cap: int) -> list[Basis]:
    """At most `cap` products, those of the most influential bases first."""
    pairs = sorted(combinations_with_replacement(range(len(influential)), 2), key=lambda pair: pair[1])
    bases = []
    for a, b in ((influential[i], influential[j]) for i, j in pairs[:cap]):
        # The square of a root is a single base already, and twins would share one weight.
        is_twin = a is b and any(node.name == "sqrt" for node in a.tree)
        if not is_twin and _well_behaved(values := a.values * b.values):
            bases.append(Basis([OPERATORS["mul"], *a.tree, *b.tree], values, max(a.kind, b.kind)))
    return bases
