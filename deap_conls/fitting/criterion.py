"""The length, in nats, of a two-part code for a model and its errors (Rissanen's principle)."""

import math
from collections.abc import Sequence

import numpy as np

from ..data.tables import Table
from ..trees.nodes import Constant, Node
from .objectives import NMSE_FLOOR
from .simple_numbers import as_simple

# The rarer a symbol is in formulas, the longer its code.
_COSTS = {
    **dict.fromkeys(("add", "sub", "mul", "div", "neg"), 0.7),
    **dict.fromkeys(("square", "cube", "pow"), 2.0),
    **dict.fromkeys(("sqrt", "exp", "log"), 3.0),
}
_OTHER_FUNCTION_COST, _PI_COST = 5.0, 1.0


def rounding_floor(table: Table) -> float:
    """The NMSE below which fits differ only in their rounding errors."""
    mean, deviation = table.target_moments()
    return NMSE_FLOOR + (1e-14 * mean / deviation) ** 2


def fitted_number_cost(rows: int) -> float:
    return 0.5 * math.log(rows) + 0.5


def formula_cost(tree: Sequence[Node], rows: int, columns: int) -> float:
    total, fitted = 0.0, fitted_number_cost(rows)
    for node in tree:
        if node.arity:
            total += _COSTS.get(node.name, _OTHER_FUNCTION_COST)
        elif type(node) is Constant:
            simple = as_simple(node.number)
            if abs(node.number) == math.pi:
                total += _PI_COST
                continue
            total += min(0.5 + simple.cost, fitted - 0.5) if simple else fitted if node.number else 0.5
        else:
            total += math.log(columns + 1)
    return total


def count_parameters(tree: Sequence[Node]) -> int:
    return sum(type(node) is Constant and node.number != 0 and not as_simple(node.number) for node in tree)


def error_cost(nmse: float | np.ndarray, rows: float, floor: float) -> np.ndarray:
    """The noise level is not known, so each model's own error stands in for it."""
    return 0.5 * rows * np.log(nmse + floor)


def description_length(tree: Sequence[Node], nmse: float, rows: int, columns: int, floor: float) -> float:
    """A fitted number can match one row exactly, so it earns that row no credit."""
    return float(error_cost(nmse, max(rows - count_parameters(tree), 1e-3), floor)) + formula_cost(
        tree, rows, columns
    )
