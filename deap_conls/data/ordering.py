"""Puts a table's rows and columns in an order that does not depend on the one they came in."""

from dataclasses import replace

import numpy as np

from .copies import equal_rows, without_copies
from .tables import Table

LARGEST_SORTED_TABLE = 200_000  # cells
_ROWS_FOR_ORDER = 50_000


def standard_columns(table: Table) -> list[int]:
    """By how closely they follow the target, which neither a column's place nor its units change."""
    table = table.take(np.arange(min(len(table.y), _ROWS_FOR_ORDER)))
    with np.errstate(all="ignore"):
        columns = np.column_stack([table.X, table.y])
        columns = (columns - table.shares @ columns) / np.ptp(columns, axis=0)
        moments = np.abs((table.shares * columns[:, -1]) @ columns) / np.sqrt(table.shares @ columns**2)
    closeness = np.nan_to_num(moments[:-1]).round(9).tolist()
    return sorted(range(len(table.names)), key=lambda i: (-closeness[i], len(table.names[i]), table.names[i]))


def in_standard_order(table: Table, merge: bool = True) -> Table:
    """Shuffled, so that the first rows are a fair sample.

    A small table is first sorted. With `merge`, its equal rows become one that counts
    for all of them, unless their weights are relative. Copies count only once.
    """
    table = without_copies(table, may_weigh=merge)
    if table.X.size <= LARGEST_SORTED_TABLE:
        firsts, groups = equal_rows(table, standard_columns(table))
        if merge and not table.has_relative_weights:
            table = table.merged(firsts, groups)
        else:
            table = table.take(np.lexsort([table.shares, groups]))
    order = np.random.default_rng(0).permutation(len(table.y))
    X = np.empty(table.X.shape, order="F")
    for column in range(len(table.names)):
        X[:, column] = table.X[order, column]
    return replace(replace(table, X=table.X[:, :0]).take(order), X=X)
