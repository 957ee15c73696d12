"""A second code for a formula that is a straight line on logarithmic axes.

The logarithm of c * x**a * exp(b*t) is the sum log(c) + a*log(x) + b*t. Power laws and exponentials are as
common among measurements as sums are, so such a product costs what that sum does, and for each column a bit
that says whether its axis is logarithmic. Symbol by symbol it would cost several nats more, and on few rows
any lucky mix of roots would beat it.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..trees.nodes import OPERATORS, Constant, Node, Variable, subtree_end
from ..trees.structural_numbers import is_per_level, summands
from .criterion import formula_cost, rounded_in_turn, shared_scale

_COST_OF_AN_AXIS = math.log(2)
_NAMED_EXPONENTS = {"sqrt": 0.5, "square": 2.0, "cube": 3.0}


class Term(NamedTuple):
    """The logarithm of one factor, up to its sign."""

    slope: float
    variable: Variable
    is_power: bool  # whether the slope goes with the variable's logarithm


class LineOnLogAxes(NamedTuple):
    scale: float
    scale_position: int  # in the product
    terms: list[Term]

    def cost(self, X: np.ndarray, weights: np.ndarray, significance: float, columns: int) -> float:
        """In nats. `weights` are the rows' for the logarithm of the target, and `significance` is the scale's."""
        shares = weights / weights.sum()
        tree: list[Node] = [OPERATORS["add"]] * len(self.terms)
        # Each node's significance, for its whole effect and for its effect less the mean.
        alone, centred = [0.0] * len(tree), [0.0] * len(tree)
        for slope, variable, is_power in self.terms:
            x = X[:, variable.column.position]
            values = slope * (np.log(np.abs(x), out=np.zeros(len(x)), where=x != 0) if is_power else x)
            if slope != 1:
                tree += [OPERATORS["mul"], Constant(slope)]
                alone += [0.0, significance * float(shares @ values**2)]
                centred += [0.0, significance * float(shares @ (values - shares @ values) ** 2)]
            tree.append(variable)
            alone.append(0.0)
            centred.append(0.0)
        tree.append(Constant(self.scale))
        significances = rounded_in_turn(tree, [*alone, significance], [*centred, 0.0])
        saving = shared_scale(tree, columns, significances).saving
        return len(self.terms) * _COST_OF_AN_AXIS + formula_cost(tree, columns, significances) - saving


def _term_of(factor: Sequence[Node]) -> Term | None:
    match [node.name if node.arity else node for node in factor]:
        case [Variable() as x]:
            return Term(1.0, x, True)
        case [str(name), Variable() as x] if name in _NAMED_EXPONENTS:
            return Term(_NAMED_EXPONENTS[name], x, True)
        case ["pow", Variable() as x, Constant() as exponent]:
            return Term(abs(exponent.number), x, True)
        case ["exp", Variable() as x] | ["exp", "neg", Variable() as x]:
            return Term(1.0, x, False)
        case ["exp", "mul", Constant() as rate, Variable() as x]:
            return Term(abs(rate.number), x, False)
    return None


def _factors_of(factor: Sequence[Node]) -> list[Sequence[Node]]:
    """The exponential of a sum is a product of exponentials."""
    if not (factor[0].arity and factor[0].name == "exp"):
        return [factor]
    inner = factor[1:]
    return [[factor[0], *inner[start : subtree_end(inner, start)]] for start in summands(inner)]


def as_line_on_log_axes(tree: Sequence[Node]) -> LineOnLogAxes | None:
    """Of a written tree that is one number times powers and exponentials, each of another column."""
    scales, terms, position = [], [], 0
    while position < len(tree):
        node = tree[position]
        if node.arity and node.name in ("mul", "div"):
            position += 1
            continue
        end = subtree_end(tree, position)
        if type(node) is Constant:
            scales.append(position)
        else:
            for term in map(_term_of, _factors_of(tree[position:end])):
                if term is None or is_per_level(term.variable):
                    return None
                terms.append(term)
        position = end
    if len(scales) != 1 or not terms or len({term.variable.column for term in terms}) < len(terms):
        return None
    return LineOnLogAxes(tree[scales[0]].number, scales[0], terms)
