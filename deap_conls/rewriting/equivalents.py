"""Shorter forms that compute the same values, from folding and from sympy."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress

import numpy as np
import sympy

from ..data.tables import Table
from ..runtime.work import charge
from ..trees.evaluation import evaluate
from ..trees.functions import BUILT_IN
from ..trees.nodes import Constant, Node, Nodes, Variable, fold
from ..trees.structural_numbers import count_parameters
from ..trees.text import as_written, is_whole
from .folding import folded_forms, reading_effort
from .symbolic import from_sympy

_SympyStep = Callable[[sympy.Expr], sympy.Expr]
# Past these lengths, sympy's searches seldom end in time or gain anything.
_SYMPY_STEPS: tuple[tuple[_SympyStep, int], ...] = (
    (lambda expression: expression, 400),
    (sympy.factor, 60),
    (sympy.simplify, 40),
)
_PROBES = 200
_MOST_COMPARED_ROWS = 20_000
_LARGEST_EXACT_LEAF = 64
_LARGEST_EXACT_NUMBER = 10_000
_FACTORED_LENGTHS = range(13, 71)
# The time to factor grows exponentially with the degree at worst, so the estimate below holds only for low ones.
_HIGHEST_FACTORED_DEGREE = 16
# In nominal seconds, as `runtime.work` counts them.
_FACTORING_SECONDS = 0.01
_FACTORING_SECONDS_PER_TERM_AND_DEGREE = 1e-4


def _agreement_test(
    tree: Nodes, box: Mapping[int, tuple[float, float] | None], table: Table | None
) -> Callable[[Nodes], bool]:
    """Compares on the data, or else in the training ranges, or else near 0 and near the tree's numbers."""
    rng = np.random.default_rng(0)
    numbers = [sign * node.number for node in tree if type(node) is Constant for sign in (1, -1)] or [0.0]
    columns = {}
    rows = 3 * _PROBES if table is None else min(len(table.y), _MOST_COMPARED_ROWS)
    for position, span in box.items():
        if table is not None:
            columns[position] = table.X[:rows, position]
        elif span is not None:
            columns[position] = rng.uniform(*span, rows)
        else:
            # The second group of probes is positive throughout, where roots and logarithms have a value.
            centres = np.concatenate([np.zeros(_PROBES), np.full(_PROBES, 1.6), rng.choice(numbers, _PROBES)])
            columns[position] = centres + rng.uniform(-1.5, 1.5, rows)
    expected = evaluate(tree, columns, rows)
    finite = np.isfinite(expected)
    domain = slice(2 * _PROBES if table is None else None)
    with np.errstate(all="ignore"):
        # Where the last digits of the input move the value, those of the arithmetic may as well.
        nudged = evaluate(
            tree, {p: c * (1 + 1e-12 * rng.uniform(0.5, 1, rows)) for p, c in columns.items()}, rows
        )
        typical = np.median(np.abs(expected[finite])) if finite.any() else 0.0
        slack = np.nan_to_num(1e-11 * (np.abs(expected) + typical) + np.abs(nudged - expected))

    def agrees(candidate: Nodes) -> bool:
        values = evaluate(candidate, columns, rows)
        with np.errstate(all="ignore"):
            close = np.abs(values - expected) <= slack
        return bool(close[finite].all() and not np.isfinite(values[domain][np.isnan(expected[domain])]).any())

    return agrees


def _sympy_form(tree: Nodes, positive: set[int], step: _SympyStep) -> list[Node]:
    # Fitted numbers become symbols, which keeps their digits and keeps sympy's arithmetic small.
    symbols: dict[Node, sympy.Expr] = {}
    opaque = {
        node.name: node.function
        for node in tree
        if node.arity and (node.name not in BUILT_IN or node.name in ("aq", "cbrt", "min", "max"))
    }

    def leaf(node: Node) -> sympy.Expr:
        if type(node) is Constant and is_whole(node.number) and abs(node.number) <= _LARGEST_EXACT_LEAF:
            return sympy.Integer(int(node.number))
        is_positive = node.column.position in positive if isinstance(node, Variable) else node.number > 0
        return symbols.setdefault(
            node, sympy.Symbol(f"s{len(symbols)}", real=True, positive=is_positive or None)
        )

    def branch(node: Node, *arguments: sympy.Expr) -> sympy.Expr:
        if node.name in opaque:
            return sympy.Function(node.name, real=True)(*arguments)
        # sympy works out exact numbers, such as 9**9**9, in single calls that no deadline can end.
        if all(argument.is_number for argument in arguments):
            sizes = [abs(node.function(*map(float, arguments)))]
        else:
            sizes = [max(abs(n.p), n.q) for argument in arguments for n in argument.atoms(sympy.Rational)]
        if not max(sizes, default=0) <= _LARGEST_EXACT_NUMBER:
            raise OverflowError
        return node.function.expression.xreplace(dict(zip(node.function.arguments, arguments, strict=True)))

    result = step(fold(tree, leaf, branch))
    return from_sympy(result, {symbol: node for node, symbol in symbols.items()}, opaque)


def shorter_equivalents(
    tree: Nodes, ranges: Mapping[str, tuple[float, float] | None], table: Table | None
) -> Iterator[tuple[Nodes, bool]]:
    """Each form that is shorter than the best so far, and whether it has the tree's values."""
    box = {node.column.position: ranges.get(node.column.name) for node in tree if isinstance(node, Variable)}
    positive = {position for position, span in box.items() if span and span[0] > 0}
    agrees = _agreement_test(tree, box, table)
    best = tree

    def sources() -> Iterator[Sequence[Node]]:
        """The tree, and then what each step of sympy's makes of the best form at that moment."""
        yield tree
        for step, longest in _SYMPY_STEPS:
            if 3 < len(best) <= longest:
                with suppress(Exception):  # sympy gives up in many ways, and then the other forms stand
                    yield _sympy_form(best, positive, step)

    for source in sources():
        for form in folded_forms(source, positive):
            if reading_effort(form) < reading_effort(best):
                is_same = agrees(form)
                yield form, is_same
                if is_same:
                    best = form


def _expanded_size(e: sympy.Expr) -> tuple[int, int]:
    """Upper bounds on the number of terms and on the degree of the expression, once it is multiplied out."""
    if not e.args:
        return 1, (0 if e.is_number else 1)
    terms, degrees = zip(*map(_expanded_size, e.args), strict=True)
    if e.is_Add:
        return sum(terms), max(degrees)
    if e.is_Mul:
        return math.prod(terms), sum(degrees)
    if e.is_Pow and e.exp.is_Rational:
        power = abs(e.exp.p)
        return math.comb(terms[0] + power - 1, power), degrees[0] * power
    if e.is_Pow or isinstance(e, sympy.exp):
        # sympy takes exp(3*x) for the third power of exp(x).
        power = int(sum(abs(number.p) for number in e.args[-1].atoms(sympy.Rational)))
        return max(terms), max(degrees) * (1 + power) ** max(degrees)
    return max(terms), max(degrees)


def factored(tree: Nodes, positive: set[int], seconds: float) -> Sequence[Node]:
    """sympy's factorization of a small tree whose numbers are simple; otherwise the tree.

    Its work is estimated beforehand from the size of the polynomials, and it is skipped if that exceeds
    `seconds`. So the result does not depend on the speed of the machine.
    """

    def factor(expression: sympy.Expr) -> sympy.Expr:
        terms, degree = _expanded_size(sympy.together(expression))
        work = _FACTORING_SECONDS + _FACTORING_SECONDS_PER_TERM_AND_DEGREE * terms * degree
        if degree > _HIGHEST_FACTORED_DEGREE or work > seconds:
            return expression
        charge(work)
        return sympy.factor(expression)

    if len(tree) in _FACTORED_LENGTHS and count_parameters(tree) <= 1 and seconds > 0:
        with suppress(Exception):  # sympy gives up in many ways
            return as_written(_sympy_form(tree, positive, factor))
    return tree
