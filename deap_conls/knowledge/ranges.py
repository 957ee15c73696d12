"""Interval arithmetic on many boxes at once, for a formula's value and its slope.

An interval may be unbounded, and is NaN where the formula may have no value. The bounds are exact
but for the rounding of their own arithmetic.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import reduce

import numpy as np
import sympy

from ..trees.functions import numeric_function
from ..trees.nodes import Node, Variable, fold
from ..trees.thresholds import KINKS

Interval = tuple[np.ndarray, np.ndarray]
Pair = tuple[Interval, Interval | None]  # a value, and its slope unless that is 0
_RISING: dict[type, Callable[[np.ndarray], np.ndarray]] = {
    sympy.exp: np.exp,
    sympy.log: np.log,
    sympy.tanh: np.tanh,
    sympy.atan: np.arctan,
    sympy.asin: np.arcsin,
    sympy.sinh: np.sinh,
    sympy.sign: np.sign,
    sympy.Heaviside: lambda u: np.heaviside(u, 0.5),
    sympy.erf: numeric_function([_u := sympy.Symbol("u")], sympy.erf(_u)),
}


def _point(number: float) -> Interval:
    return np.array([number]), np.array([number])


def _sum(a: Interval, b: Interval) -> Interval:
    return a[0] + b[0], a[1] + b[1]


def _product(a: Interval, b: Interval) -> Interval:
    # An end at infinity is never reached, so 0 times it is 0.
    ends = [np.where((x == 0) | (y == 0), 0.0, x * y) for x in a for y in b]
    undefined = np.where(np.isnan(a[0]) | np.isnan(a[1]) | np.isnan(b[0]) | np.isnan(b[1]), np.nan, 0.0)
    return reduce(np.minimum, ends) + undefined, reduce(np.maximum, ends) + undefined


def _hull(a: Interval, b: Interval) -> Interval:
    return np.minimum(a[0], b[0]), np.maximum(a[1], b[1])


def _size(a: Interval) -> Interval:
    return np.maximum(np.maximum(a[0], -a[1]), 0.0), np.maximum(-a[0], a[1])


def _power(a: Interval, exponent: float) -> Interval:
    if exponent < 0:
        low, high = _power(a, -exponent)
        across = (low < 0) & (high > 0)
        least = np.where(across | (high == 0), -np.inf, 1 / high)
        most = np.where(across | (low == 0), np.inf, 1 / low)
        return least, most
    low, high = _size(a) if exponent % 2 == 0 else a
    return low**exponent, high**exponent


def _sine(a: Interval) -> Interval:
    def reaches(phase: float) -> np.ndarray:
        return np.ceil((a[0] - phase) / (2 * math.pi)) * 2 * math.pi + phase <= a[1]

    ends = np.sin(a[0]), np.sin(a[1])
    least = np.where(reaches(-math.pi / 2), -1.0, np.minimum(*ends))
    most = np.where(reaches(math.pi / 2), 1.0, np.maximum(*ends))
    return least, most


def _range_of(e: sympy.Expr, arguments: Mapping[sympy.Expr, Interval]) -> Interval:
    if e in arguments:
        return arguments[e]
    if e.is_number:
        return _point(float(e))
    if isinstance(e, sympy.Piecewise) and e.args[-1].cond is sympy.true:
        return reduce(_hull, (_range_of(value, arguments) for value, _ in e.args))
    parts = [_range_of(part, arguments) for part in e.args if isinstance(part, sympy.Expr)]
    if e.is_Add or e.is_Mul:
        return reduce(_sum if e.is_Add else _product, parts)
    if e.is_Pow:
        (low, high), exponent = parts[0], parts[1]
        if exponent[0].size == 1 and exponent[0] == exponent[1]:
            return _power(parts[0], float(exponent[0][0]))
        low, high = _product(exponent, (np.log(low), np.log(high)))
        return np.exp(low), np.exp(high)
    if isinstance(e, sympy.Min | sympy.Max):
        choose = np.minimum if isinstance(e, sympy.Min) else np.maximum
        return reduce(choose, (part[0] for part in parts)), reduce(choose, (part[1] for part in parts))
    if e.func in _RISING:
        return _RISING[e.func](parts[0][0]), _RISING[e.func](parts[0][1])
    if e.func in (sympy.sin, sympy.cos, sympy.tan):
        sine, cosine = _sine(parts[0]), _sine(_sum(parts[0], _point(math.pi / 2)))
        if e.func is sympy.tan:
            return _product(sine, _power(cosine, -1))
        return sine if e.func is sympy.sin else cosine
    if e.func is sympy.Abs:
        return _size(parts[0])
    if e.func is sympy.cosh:
        return np.cosh(_size(parts[0])[0]), np.cosh(_size(parts[0])[1])
    return _point(math.nan)  # nothing is known of this function


def ranges_in(
    tree: Sequence[Node], lows: np.ndarray, highs: np.ndarray, along: int | None = None
) -> tuple[Interval, Interval]:
    """For a written tree and a box in each row: the range of its value, and of its slope `along` an input."""

    def leaf(node: Node) -> Pair:
        if not isinstance(node, Variable):
            return _point(node.number), None
        position = node.column.position
        return (lows[:, position], highs[:, position]), _point(1.0) if position == along else None

    def branch(node: Node, *children: Pair) -> Pair:
        function = node.function
        slope = None
        arguments = {symbol: value for symbol, (value, _) in zip(function.arguments, children, strict=True)}
        value = _range_of(function.expression, arguments)
        if node in KINKS:
            return value, _slope_of_kink(node, *children)
        for k, (_, inner) in enumerate(children):
            if inner is not None:
                partial = (
                    _slope_of_jump(node, value)
                    if function.has_jumps
                    else _range_of(_partial(node, k), arguments)
                )
                term = _product(partial, inner)
                slope = term if slope is None else _sum(slope, term)
        return value, slope

    with np.errstate(all="ignore"):
        value, slope = fold(tree, leaf, branch)
    low, high, least, most = np.broadcast_arrays(*value, *(slope or _point(0.0)), lows[:, 0])[:4]
    return (low, high), (least, most)


def _slope_of_kink(node: Node, first: Pair, second: Pair) -> Interval | None:
    """That of the argument which is taken, or of either."""
    (a, slope_a), (b, slope_b) = first, second
    if slope_a is None and slope_b is None:
        return None
    slopes = slope_a or _point(0.0), slope_b or _point(0.0)
    is_taken = [a[0] > b[1], b[0] > a[1]][:: 1 if node.name == "max" else -1]
    least, most = (np.select(is_taken, [s[end] for s in slopes], _hull(*slopes)[end]) for end in (0, 1))
    return least, most


def _slope_of_jump(node: Node, value: Interval) -> Interval:
    """A derivative leaves out the jumps, each of which is an endless slope."""
    if (
        node.function.expression.func in (sympy.sign, sympy.Heaviside)
        and node.function.expression.args[0].is_Symbol
    ):
        return np.zeros_like(value[0]), np.where(value[0] < value[1], math.inf, 0.0)
    return np.array([-math.inf]), np.array([math.inf])


def _partial(node: Node, argument: int) -> sympy.Expr:
    if node.name == "pow" and argument == 0:
        base, exponent = node.function.arguments
        return exponent * base ** (exponent - 1)  # sympy's own, b*a**b/a, has no value at 0
    return node.function.partials[argument]
