"""Small trees that may each explain a part of a measured target. All stay calm outside the data."""

from collections.abc import Collection, Iterator

import numpy as np

from ...data.derived import is_measured
from ...data.tables import Table
from ...trees.building import Expression, call, variable_of
from ...trees.nodes import Node

_KNOTS = (0.1, 0.3, 0.5, 0.7, 0.9)
# In the column's interquartile ranges.
_WIDTHS = (0.35, 1.0)


def _short(number: float) -> float:
    return float(f"{number:.4g}")


def _curves(x: Expression, values: np.ndarray) -> Iterator[Expression]:
    low, high = values.min(), values.max()
    first, median, third = np.quantile(values, (0.25, 0.5, 0.75))
    spread = float(third - first) or float(values.std())
    # Far from zero, a logarithm or a root is as straight as the column itself.
    if 0 <= low < 0.5 * high:
        yield call("sqrt", x)
        yield call("log", x + _short(np.quantile(values[values > 0], 0.1)))  # a new row may have a 0
        yield 1.0 / (x + _short(median or spread))
    yield call("square", x)
    for knot in dict.fromkeys(np.quantile(values, _KNOTS).tolist()):
        centred = x - float(f"{knot:.6g}")
        if low < knot < high:
            yield from (call(kink, x, float(f"{knot:.6g}")) for kink in ("min", "max"))
        for width in _WIDTHS:
            yield call("exp", _short(-((width * spread) ** -2)) * call("square", centred))
            yield 1.0 / (call("exp", _short(-2.5 / (width * spread)) * centred) + 1.0)


def genes_of(table: Table, columns: Collection[int], functions: Collection[str]) -> Iterator[list[Node]]:
    """Each column as it is, then its roots, logarithms, saturations, squares, kinks, bumps and steps."""
    yield from (variable_of(table.names, column).tree for column in columns)
    for column in columns:
        values = table.X[:, column]
        # On two values, every function is a straight line.
        if is_measured(table.names[column]) and len(np.unique(values)) > 2:
            for curve in _curves(variable_of(table.names, column), values):
                if all(node.name in (*functions, "add", "sub", "mul") for node in curve.tree if node.arity):
                    yield curve.tree
