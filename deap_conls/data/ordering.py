"""Puts a table's rows in an order that does not depend on the one they came in."""

from dataclasses import replace

import numpy as np

from .tables import Table

_LARGEST_SORTED_TABLE = 200_000  # cells


def in_standard_order(table: Table, merge: bool = True) -> Table:
    """Shuffled, so that the first rows are a fair sample.

    A small table is first sorted, and with `merge` its equal rows become one with a weight.
    """
    if table.X.size <= _LARGEST_SORTED_TABLE:
        cells = np.column_stack([_inputs(table), table.y, *([] if table.sigma is None else [table.sigma])])
        _, firsts, groups = np.unique(cells, axis=0, return_index=True, return_inverse=True)
        groups = groups.ravel()
        table = _merged(table, firsts, groups) if merge else table.take(np.argsort(groups, kind="stable"))
    order = np.random.default_rng(0).permutation(len(table.y))
    X = np.empty(table.X.shape, order="F")
    for column in range(len(table.names)):
        X[:, column] = table.X[order, column]
    return replace(replace(table, X=table.X[:, :0]).take(order), X=X)


def _inputs(table: Table) -> np.ndarray:
    return np.column_stack([table.X, *(category.codes for category in table.categories)])


def _merged(table: Table, firsts: np.ndarray, groups: np.ndarray) -> Table:
    """Equal rows count as separate measurements only where measurements were repeated.

    That shows in inputs that occur with different targets. Elsewhere an equal row is a copy, as in a
    bootstrap sample, and adds no evidence. Whole-number weights stand for that many equal rows.
    """
    weights = np.bincount(groups, table.weights).astype(float)
    distinct = table.take(firsts)
    measurements = float(len(firsts))
    if len(np.unique(_inputs(distinct), axis=0)) < len(firsts):
        counted = table.weights is not None and np.ptp(table.weights) > 0 and not (table.weights % 1).any()
        measurements = float(weights.sum()) if counted else len(table.y)
    return replace(
        distinct, weights=None if np.ptp(weights) == 0 else weights, repeats=measurements / len(firsts)
    )
