"""The one criterion: the length, in nats, of a code for a formula and for the targets given it.

A nat is the unit of information that goes with the natural logarithm: an event of probability p takes
-log(p) nats to state. So a formula that scores 3 nats less is exp(3), or 20, times as likely.

The code has three parts (Rissanen's principle of minimum description length).

- The symbols. The rarer a symbol is in formulas, the longer its code.
- The fitted numbers, each with the digits that the data supports. A number with Fisher information
  I is best rounded to steps of sqrt(12 / I) (Wallace and Freeman), so it costs the logarithm of its
  size in such steps. Numbers that cancel, fast waves and formulas that pass through every row all
  need many digits, and pay for them.
  Numbers of one kind may instead share a scale (see `shrinkage`): the constants of a category's
  levels, and the weaker weights of a sum. The terms of such a sum are named as a set of columns.
- The targets, which cost their negative log-likelihood.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..data.derived import PerLevel
from ..data.tables import Table
from ..trees.nodes import Constant, Node, Variable, subtree_end
from ..trees.simple_numbers import as_simple
from ..trees.structural_numbers import is_fitted, offset_of, summands, term_weights
from .shrinkage import cost_per_shared_number, shared_variance

_SYMBOL_COSTS = {
    **dict.fromkeys(("add", "sub", "mul", "div", "neg", "if_else"), 0.7),
    **dict.fromkeys(("square", "cube", "pow"), 2.0),
    **dict.fromkeys(("sqrt", "exp", "log"), 3.0),
}
# A comparison is one of these. With its number, that pays for naming one of a thousand places for a jump.
_OTHER_FUNCTION_COST = 5.0
# As much as a fitted number that is known to 0.2%. A vaguer one that lies near pi does so by chance.
_PI_COST = 7.0
_SIMPLE_NUMBER_COST = 0.5
# Half a nat is what rounding to the best step loses, and the rest names the sign and the magnitude.
_FITTED_NUMBER_COST = 2.0
# A shared scale has no sign, and need be known only roughly.
_SCALE_COST = 1.0
# For a formula that may have a pole, or no value, between the rows. One bit a row means that it is
# no candidate unless it halves the noise, in which case the rows themselves show the pole.
POLE_COST_PER_ROW = math.log(2)
# About what one more term of a sum costs, with its weight.
COST_OF_A_TERM = 10.0

# Relative to the target's deviation: thousands of last places, which long formulas do lose.
_ARITHMETIC_ROUNDING = 1e-12
# Relative to the size of the target, and of an input: some last places of the numbers as given.
_TARGET_ROUNDING = 1e-14
_INPUT_ROUNDING = 1e-15


class RoundingFloor:
    """The misfit below which fits differ only in their rounding errors.

    A column far from zero, such as a time stamp, has few digits left for its variation, and so has
    any formula that uses it.
    """

    def __init__(self, table: Table, tolerance: float) -> None:
        mean, deviation = table.target_moments()
        self.least = max(tolerance, _ARITHMETIC_ROUNDING**2 + (_TARGET_ROUNDING * mean / deviation) ** 2)
        low, high = table.box.T
        # Rows that fill a range have a deviation of about a quarter of it.
        deviations = np.where(high > low, (high - low) / 4, np.inf)
        self._by_column = ((_INPUT_ROUNDING * np.maximum(-low, high) / deviations) ** 2).tolist()

    def __call__(self, tree: Sequence[Node]) -> float:
        used = (self._by_column[node.column.position] for node in tree if type(node) is Variable)
        return max(self.least, max(used, default=0.0))


def probabilities_of(scores: Sequence[float]) -> np.ndarray:
    """A code of n nats stands for a probability of exp(-n)."""
    from scipy.special import softmax

    return softmax(-np.array(scores))


def rounded_in_turn(tree: Sequence[Node], alone: list[float], centred: list[float]) -> list[float]:
    """Each number's significance, from that of its whole effect and that of its effect less the mean.

    One number is rounded last, and makes up for the shift that rounding the others has caused. It is
    the offset, or else the number that acts most like one. Having to do so makes even an offset of 0
    need digits. Nothing makes up for constants by level, each of which shifts other rows.
    """
    fitted, offset = [i for i, node in enumerate(tree) if is_fitted(node)], offset_of(tree)
    last = max(fitted, key=lambda i: alone[i] / (centred[i] + 1), default=None) if offset is None else offset
    significances = list(alone)
    for i in fitted:
        if i != last:
            significances[i] = centred[i]
            if offset is not None:
                significances[offset] += (alone[i] - centred[i]) / (centred[i] + 1)
    return significances


def function_cost(name: str) -> float:
    return _SYMBOL_COSTS.get(name, _OTHER_FUNCTION_COST)


def _cannot_be_equal_by_chance(number: float, significance: float) -> bool:
    """Whether it has seven digits, or the rows fix that many, as they do for the 2.8 of an exact law."""
    return len(repr(number)) > 8 or significance > 1e14


def formula_cost(tree: Sequence[Node], columns: int, significances: Sequence[float]) -> float:
    """`significances` has, for each node with a fitted number, the square of its size in standard errors."""
    total, stated = 0.0, dict[float, float]()
    for node, significance in zip(tree, significances, strict=True):
        if node.arity:
            total += function_cost(node.name)
        elif type(node) is not Constant:
            total += math.log(columns + 1)
            if isinstance(node.column.name, PerLevel):
                total += _per_level_cost(node.column.name, significance)
        elif abs(node.number) == math.pi:
            total += _PI_COST
        elif (simple := as_simple(node.number)) or node.number == 0:
            total += _SIMPLE_NUMBER_COST + (simple.cost if simple else 0.0)
        else:
            # A number that stands twice, as in d + (a - d)*u, is stated once, with the digits of its
            # most sensitive place, and then pointed to.
            if abs(node.number) in stated and _cannot_be_equal_by_chance(node.number, significance):
                total += math.log(2 * len(stated)) + max(
                    number_cost(significance) - stated[abs(node.number)], 0.0
                )
            else:
                total += number_cost(significance)
            stated[abs(node.number)] = max(stated.get(abs(node.number), 0.0), number_cost(significance))
    return total


def few_rows_cost(tree: Sequence[Node], shared: int, rows: float) -> float:
    """Hurvich and Tsai's correction, k(k + 1)/(n - k - 1), for a size of noise that is itself estimated.

    With few rows to spare, that estimate is often far too small by luck, and a search finds the lucky
    formula. Choosing a function bends the curve less than fitting a number does, and counts as a
    quarter of one; so does choosing a simple number. The `shared` weights are shrunk already, and count as none.
    """
    functions = (
        sum(node.arity > 0 or (type(node) is Constant and not is_fitted(node)) for node in tree) - 2 * shared
    )
    # An offset was fitted before a simple number was chosen for it, and lies near one by chance.
    has_simple_offset = len(tree) > 1 and any(
        type(tree[i]) is Constant and not is_fitted(tree[i]) for i in summands(tree)
    )
    used = sum(map(is_fitted, tree)) + has_simple_offset - shared + max(functions, 0) / 4
    return used * (used + 1) / max(rows - used - 1, 1.0)


def number_cost(significance: float) -> float:
    return _FITTED_NUMBER_COST + 0.5 * math.log1p(significance / 12)


def _per_level_cost(constants: PerLevel, significance: float) -> float:
    """Their mean, their scale, and each one's distance from the mean."""
    numbers = np.array(list(constants.numbers.values()))
    numbers = numbers / (np.abs(numbers).max() or 1.0)
    varying = significance * float(numbers.var() / (np.mean(numbers**2) or 1.0))
    each = cost_per_shared_number(varying / len(numbers))
    return number_cost(significance - varying) + _SCALE_COST + (len(numbers) - 1) * each


class SharedScale(NamedTuple):
    """The weights of a sum that are cheaper to state together, their variance, and the nats saved."""

    positions: tuple[int, ...] = ()
    variance: float = math.inf
    saving: float = 0.0


def shared_scale(tree: Sequence[Node], columns: int, significances: Sequence[float]) -> SharedScale:
    """The weakest two, three or more weights, whichever saves most."""
    weights = sorted(term_weights(tree), key=lambda weight: significances[weight[1]])
    best, named, separately, total = SharedScale(), set[int](), 0.0, 0.0
    for count, (start, position) in enumerate(weights, 1):
        variables = (node for node in tree[start : subtree_end(tree, start)] if isinstance(node, Variable))
        named |= {node.column.position for node, _ in zip(variables, range(1), strict=False)}
        separately += number_cost(significances[position]) + _SYMBOL_COSTS["add"] + _SYMBOL_COSTS["mul"]
        total += significances[position]
        # Half of the code space goes to the set of all columns, and the other half evenly to each size.
        as_set = math.log(2 * (columns * math.comb(columns, len(named)) if len(named) < columns else 1))
        together = _SCALE_COST + count * cost_per_shared_number(total / count) + as_set
        saving = separately + len(named) * math.log(columns + 1) - together
        if count > 1 and saving > best.saving:
            best = SharedScale(tuple(p for _, p in weights[:count]), shared_variance(total / count), saving)
    return best
