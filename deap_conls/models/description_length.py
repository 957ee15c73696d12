"""The length, in nats, of a two-part code for a model and its errors (Rissanen's principle)."""

import math
from collections.abc import Sequence

import numpy as np

from ..fitting.objectives import NMSE_FLOOR
from ..fitting.tables import Table
from ..trees.nodes import Constant, Node
from .simple_numbers import as_simple

_ARITHMETIC_COST, _FUNCTION_COST = 0.7, 3.0
_ARITHMETIC = ("add", "sub", "mul", "div", "neg")


def rounding_floor(table: Table) -> float:
    """The NMSE below which fits differ only in their rounding errors."""
    mean, deviation = table.target_moments()
    return NMSE_FLOOR + (1e-14 * mean / deviation) ** 2


def fitted_number_cost(rows: int) -> float:
    return 0.5 * math.log(rows) + 1.5


def formula_cost(tree: Sequence[Node], rows: int, columns: int) -> float:
    total, fitted = 0.0, fitted_number_cost(rows)
    for node in tree:
        if node.arity:
            total += _ARITHMETIC_COST if node.name in _ARITHMETIC else _FUNCTION_COST
        elif type(node) is Constant:
            simple = as_simple(node.number)
            total += min(0.5 + simple.cost, fitted - 0.5) if simple else fitted if node.number else 0.5
        else:
            total += math.log(columns + 1)
    return total


def count_parameters(tree: Sequence[Node]) -> int:
    return sum(type(node) is Constant and node.number != 0 and not as_simple(node.number) for node in tree)


def error_cost(nmse: float | np.ndarray, rows: int, floor: float) -> np.ndarray:
    """The noise level is not known, so each model's own error stands in for it."""
    return 0.5 * rows * np.log(nmse + floor)
