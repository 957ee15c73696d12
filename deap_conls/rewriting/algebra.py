"""A tree as a sum of products, in which redundant constants merge by themselves.

A sum is a sorted tuple of (monomial, coefficient), and a monomial a sorted tuple of (atom,
exponent). An atom is a variable, a function call, or a bracketed sum that is scaled to a leading
coefficient of 1. This takes a fraction of a millisecond, where sympy takes many.
"""

import math
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from operator import itemgetter
from typing import Any, TypeVar

from ..runtime.work import charge
from ..trees.functions import on_request
from ..trees.nodes import OPERATORS, Node, Variable, fold, operator_node

VARIABLE, CALL, BRACKET = range(3)
# Its kind; the position of a variable or the name of a function; and its arguments.
Atom = tuple[int, Any, tuple["Sum", ...]]
Monomial = tuple[tuple[Atom, float], ...]
Sum = tuple[tuple[Monomial, float], ...]
Key = TypeVar("Key", Atom, Monomial)

_MOST_EXPANDED_TERMS = 48
# Clearing nested fractions doubles a form at each level. Its parts are shared, so memory does not
# show it, but one comparison of such tuples cannot be interrupted.
_MOST_ATOMS_PER_NODE = 20
_LONGEST_UNCHECKED_TREE = 30
_POWERS = {"square": 2.0, "cube": 3.0, "sqrt": 0.5}
_ORDERINGS = {"lt": "gt", "le": "ge", "gt": "lt", "ge": "le"}  # each with its mirror image
# exp of a larger constant stays inside the call, where it cannot overflow.
_LARGEST_LOOSE_EXPONENT = 30
# exp(c*log(x)) becomes x**c only for a smaller c, for the same reason.
_LARGEST_POWER_FROM_LOG = 20
# The quarter turns of a larger phase cannot be taken out without losing its digits.
_LARGEST_REDUCED_PHASE = 100
# Two numbers that cancel to within this share of their size leave only rounding, which counts as 0.
_ROUNDING = 4e-16
_SECONDS_PER_NODE = 2e-5  # nominal, as `runtime.work` counts them
_NUMBER = itemgetter(1)


def collect(terms: Iterable[tuple[Key, float]]) -> tuple[tuple[Key, float], ...]:
    """Add up the numbers of equal keys: like terms of a sum, or like factors of a monomial."""
    totals: dict[Key, float] = {}
    for key, number in terms:
        total = totals.get(key, 0.0) + number
        if not math.isfinite(total):
            raise OverflowError
        totals[key] = 0.0 if abs(total) < _ROUNDING * abs(number) else total
    return tuple(sorted(filter(_NUMBER, totals.items())))


def constant(number: float) -> Sum:
    if not math.isfinite(number):
        raise OverflowError
    return (((), float(number)),) if number else ()


def constant_value(expression: Sum) -> float | None:
    value = 0.0
    for monomial, coefficient in expression:
        if monomial:
            return None
        value += coefficient
    return value


def scaled(expression: Sum, factor: float) -> Sum:
    return collect((monomial, c * factor) for monomial, c in expression)


def _divided(expression: Sum, divisor: float) -> Sum:
    """A coefficient that equals the divisor becomes exactly 1."""
    return collect((monomial, c / divisor) for monomial, c in expression)


def _single(atom: Atom) -> Sum:
    return ((((atom, 1.0),), 1.0),)


def _without_constant(expression: Sum) -> tuple[Sum, float]:
    return tuple(term for term in expression if term[0]), dict(expression).get((), 0.0)


def _has_more_atoms(expression: Sum, limit: int) -> bool:
    waiting = [expression]
    while waiting and limit >= 0:
        for monomial, _ in waiting.pop():
            limit -= len(monomial)
            for atom, _ in monomial:
                waiting += atom[2]
    return limit < 0


def common_factor(expression: Sum, clear_fractions: bool = False) -> Monomial:
    powers = [dict(monomial) for monomial, _ in expression]
    factors = []
    for atom in {atom for monomial in powers for atom in monomial}:
        exponents = [monomial.get(atom, 0.0) for monomial in powers]
        if clear_fractions or min(exponents) > 0:
            factors.append((atom, min(exponents)))
        elif max(exponents) < 0:
            factors.append((atom, max(exponents)))
    return collect(factors)


def bracket(expression: Sum, factor: Monomial) -> tuple[Sum, float]:
    """The sum without `factor` and without its most common coefficient, and that coefficient."""
    inverse = [(atom, -exponent) for atom, exponent in factor]
    inner = collect((collect([*monomial, *inverse]), c) for monomial, c in expression)
    coefficients = [c for monomial, c in inner if monomial]
    counts = Counter(map(abs, coefficients))
    pivot = max(coefficients, key=lambda c: counts[abs(c)], default=1.0)
    return tuple((monomial, c / pivot) for monomial, c in inner), pivot


class Algebra:
    """Reads trees. `positive` holds the positions of the variables known to be positive.

    With `shift_phases`, a sine may become a cosine and the reverse.
    """

    def __init__(
        self, positive: Collection[int], expand: bool, clear_fractions: bool, shift_phases: bool = True
    ) -> None:
        self.positive = positive
        self.expand = expand
        self.clear_fractions = clear_fractions
        self.shift_phases = shift_phases
        self.nodes: dict[str | int, Node] = dict(OPERATORS.items())
        self._most_atoms = 0

    def read(self, tree: Sequence[Node]) -> Sum:
        """Raises ArithmeticError if a constant part is not finite, or the form grows vast."""
        charge(_SECONDS_PER_NODE * len(tree))
        self._most_atoms = _MOST_ATOMS_PER_NODE * len(tree) if len(tree) > _LONGEST_UNCHECKED_TREE else 0
        return fold(tree, self._leaf, self._branch)

    def _leaf(self, leaf: Node) -> Sum:
        if not isinstance(leaf, Variable):
            return constant(leaf.number)
        self.nodes[leaf.column.position] = leaf if leaf.fixed else Variable(leaf.column)
        return scaled(_single((VARIABLE, leaf.column.position, ())), leaf.weight)

    def _branch(self, node: Node, *arguments: Sum) -> Sum:
        name = node.name
        first, last = arguments[0], arguments[-1]
        values = [constant_value(argument) for argument in arguments]
        if None not in values:
            return constant(float(node.function(*values)))
        if name in ("add", "sub"):
            return collect(first + (last if name == "add" else scaled(last, -1.0)))
        if name in ("mul", "div"):
            return self._product(first, last if name == "mul" else self._power(last, -1.0))
        if name == "neg":
            return scaled(first, -1.0)
        if name in _POWERS or (name == "pow" and values[1] is not None):
            return self._power(first, _POWERS.get(name) or values[-1] or 0.0)
        if name == "pow" and values[0] is not None and values[0] > 0 and self.expand:
            return self._exp(scaled(last, math.log(values[0])))
        if name == "exp":
            return self._exp(first)
        if name == "log":
            return self._log(first)
        if name in ("sin", "cos") and self.shift_phases:
            return self._wave(first, quarter_turns=1 if name == "cos" else 0)
        if name == "abs" and self._is_positive(first):
            return first
        self.nodes[name] = node
        if name in ("min", "max"):
            return self._kink(name, first, last)
        if name in _ORDERINGS:
            return self._ordering(name, first, last)
        if name == "if_else" and (values[0] is not None or arguments[1] == last):
            return last if values[0] == 0 else arguments[1]
        return _single((CALL, name, arguments))

    def _kink(self, name: str, a: Sum, b: Sum) -> Sum:
        """With the scale and the shift that both arguments share taken out. Expanded, it is a hinge such as max(x - 3, 0)."""
        a, b = sorted((a, b), key=lambda argument: (constant_value(argument) is not None, argument))
        if constant_value(difference := collect(a + scaled(b, -1.0))) is not None:
            return a if (name == "max") == (dict(difference).get((), 0.0) > 0) else b
        if self.expand:
            sign = 1.0 if name == "max" else -1.0
            size = abs(_without_constant(difference)[0][0][1])
            hinge = _single((CALL, "max", (_divided(difference, sign * size), ())))
            return collect(b + scaled(hinge, sign * size))
        moving, shift = _without_constant(a)
        outside = constant(shift if b else 0.0)  # a hinge stays one
        pivot = moving[0][1] if b else abs(moving[0][1])
        name = name if pivot > 0 else {"min": "max", "max": "min"}[name]
        inside = tuple(_divided(collect(argument + scaled(outside, -1.0)), pivot) for argument in (a, b))
        return collect(scaled(_single((CALL, name, inside)), pivot) + outside)

    def _ordering(self, name: str, a: Sum, b: Sum) -> Sum:
        """One term without a factor on the left, and a number on the right, if the comparison has that form."""
        moving, shift = _without_constant(collect(a + scaled(b, -1.0)))
        if len(moving) == 1:
            ((monomial, factor),) = moving
            name = name if factor > 0 else _ORDERINGS[name]
            a, b = ((monomial, 1.0),), constant(-shift / factor)
        self.nodes[name] = operator_node(on_request(name), None)
        return _single((CALL, name, (a, b)))

    def _is_positive(self, expression: Sum) -> bool:
        return all(c > 0 and all(self._has_positive_base(*factor) for factor in m) for m, c in expression)

    def _has_positive_base(self, atom: Atom, exponent: float) -> bool:
        kind, key, arguments = atom
        if kind == BRACKET:
            return not exponent.is_integer() or self._is_positive(arguments[0])
        return key in self.positive or key == "exp" or not exponent.is_integer()

    def _as_term(self, expression: Sum) -> tuple[Monomial, float]:
        if len(expression) == 1:
            return expression[0]
        if self._most_atoms and _has_more_atoms(expression, self._most_atoms):
            raise OverflowError
        factor = common_factor(expression, self.clear_fractions)
        inner, pivot = bracket(expression, factor)
        return collect([*factor, ((BRACKET, 0, (inner,)), 1.0)]), pivot

    def _term(self, factors: Iterable[tuple[Atom, float]], coefficient: float) -> Sum:
        """The product, with its exponentials merged and a needless bracket opened."""
        monomial = collect(factors)
        exponentials = [(atom, e) for atom, e in monomial if atom[1] == "exp"]
        if len(exponentials) > 1 or (exponentials and exponentials[0][1] != 1):
            merged = collect(term for atom, e in exponentials for term in scaled(atom[2][0], e))
            others = tuple(factor for factor in monomial if factor[0][1] != "exp")
            return self._product(((others, coefficient),), self._exp(merged))
        for atom, exponent in monomial:
            if atom[0] == BRACKET and exponent == 1 and (self.expand or len(monomial) == 1):
                others = tuple(factor for factor in monomial if factor[0] != atom)
                return self._distribute(((others, coefficient),), atom[2][0])
        return collect([(monomial, coefficient)])

    def _distribute(self, a: Sum, b: Sum) -> Sum:
        return collect(term for m, c in a for n, d in b for term in self._term(m + n, c * d))

    def _product(self, a: Sum, b: Sum) -> Sum:
        for one, other in ((a, b), (b, a)):
            if (value := constant_value(one)) is not None:
                return scaled(other, value)
        if self.expand:
            if len(a) * len(b) > _MOST_EXPANDED_TERMS:
                raise OverflowError
            return self._distribute(a, b)
        (m, c), (n, d) = self._as_term(a), self._as_term(b)
        return self._term(m + n, c * d)

    def _power(self, base: Sum, exponent: float) -> Sum:
        if not base:
            return constant(0.0**exponent)
        if self.expand and len(base) > 1 and exponent in (2, 3, 4):
            return self._product(base, self._power(base, exponent - 1))
        if exponent == 1:
            return base
        monomial, coefficient = self._as_term(base)
        if exponent.is_integer():
            return self._term([(atom, e * exponent) for atom, e in monomial], coefficient**exponent)
        # A root passes only into factors that are positive; the others, and the sign, stay together.
        factors = [(atom, e * exponent) for atom, e in monomial if self._has_positive_base(atom, e)]
        unsigned = [factor for factor in monomial if not self._has_positive_base(*factor)]
        # (1/u)**p is written 1/u**p.
        sign = -1.0 if unsigned and all(e < 0 for _, e in unsigned) else 1.0
        unsigned = [(atom, sign * e) for atom, e in unsigned]
        if coefficient > 0 and len(unsigned) == 1 and unsigned[0][1] == 1:
            factors.append((unsigned[0][0], sign * exponent))
        elif unsigned or coefficient < 0:
            inner = self._term(unsigned, math.copysign(1, coefficient))
            factors.append(((BRACKET, 0, (inner,)), sign * exponent))
        return self._term(factors, abs(coefficient) ** exponent)

    def _exp(self, argument: Sum) -> Sum:
        result = constant(1.0)
        kept = []
        for monomial, c in argument:
            if not monomial and abs(c) < _LARGEST_LOOSE_EXPONENT:
                result = scaled(result, math.exp(c))
            elif (
                len(monomial) == 1
                and monomial[0][0][1] == "log"
                and monomial[0][1] == 1
                and abs(c) < _LARGEST_POWER_FROM_LOG
            ):
                result = self._product(result, self._power(monomial[0][0][2][0], c))
            else:
                kept.append((monomial, c))
        return self._product(result, _single((CALL, "exp", (tuple(kept),)))) if kept else result

    def _log(self, argument: Sum) -> Sum:
        monomial, coefficient = self._as_term(argument)
        splits = self.expand or len(monomial) == 1
        if not (splits and self._is_positive(((monomial, coefficient),))):
            if not self.expand:
                return _single((CALL, "log", (argument,)))
            inner = scaled(argument, 1 / abs(coefficient))
            return collect(_single((CALL, "log", (inner,))) + constant(math.log(abs(coefficient))))
        if len(argument) > 1 and not self.expand:
            return _single((CALL, "log", (argument,)))
        terms = list(constant(math.log(coefficient)))
        for atom, exponent in monomial:
            inner = atom[2][0] if atom[0] == BRACKET else _single(atom)
            terms += scaled(atom[2][0] if atom[1] == "exp" else _single((CALL, "log", (inner,))), exponent)
        return collect(terms)

    def _wave(self, argument: Sum, quarter_turns: int) -> Sum:
        """sin(argument + quarter_turns*pi/2), with the smallest phase and a rising first term."""
        moving, phase = _without_constant(argument)
        turns = round(phase / (math.pi / 2)) if abs(phase) < _LARGEST_REDUCED_PHASE else 0
        rest = phase - turns * math.pi / 2
        argument = collect(moving + constant(rest if abs(rest) > 1e-15 * abs(phase) else 0.0))
        turns += quarter_turns
        name = "cos" if turns % 2 else "sin"
        sign = -1.0 if turns % 4 > 1 else 1.0
        if moving[0][1] < 0:
            argument = scaled(argument, -1.0)
            if name == "sin":
                sign = -sign
        return scaled(_single((CALL, name, (argument,))), sign)
