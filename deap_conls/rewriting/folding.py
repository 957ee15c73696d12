"""Writes a sum of products back as a short tree."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from itertools import product
from math import pi

from ..trees.nodes import OPERATORS, Constant, Node, Nodes, subtree_end
from ..trees.simple_numbers import as_simple
from ..trees.structural_numbers import is_per_level
from ..trees.text import as_written, is_whole
from .algebra import BRACKET, VARIABLE, Algebra, Atom, Monomial, Sum, bracket, collect, common_factor, scaled

_ADD, _SUB, _MUL, _DIV, _NEG = (OPERATORS[name] for name in ("add", "sub", "mul", "div", "neg"))
_NAMED_POWERS = {0.5: "sqrt", 2: "square", 3: "cube"}
_MOST_FACTORED_TERMS = 60
_READ_FOR_FRACTIONS = 100  # nodes; this keeps the time linear


def reading_effort(tree: Sequence[Node]) -> tuple[int, int]:
    """What "shortest" means: the symbols as printed, with a bracket as two and a number that is
    not simple as two. Between equals, fewer brackets win, so x*y + x*z beats x*(y + z)."""
    effort = len(tree)
    brackets = 0
    binding = [False]  # for each argument still to come, whether its operator binds more tightly than a sum
    # A fraction within a divisor is hard to read: S/(2.3 + S) beats 1/(1 + 2.3/S).
    divisors = [subtree_end(tree, i + 1) for i, node in enumerate(tree[:_READ_FOR_FRACTIONS]) if node is _DIV]
    for start in divisors:
        if tree[start].arity and any(node is _DIV for node in tree[start : subtree_end(tree, start)]):
            effort += 2
    for node in tree:
        bound = binding.pop()
        if node.arity:
            if bound and node.name in ("add", "sub"):
                brackets += 1
            binding += [node.name in ("mul", "div", "neg", "square", "cube", "pow")] * node.arity
        elif type(node) is Constant and not is_whole(node.number) and not as_simple(node.number):
            effort += 1
    return effort + 2 * brackets, brackets


def _chain(operator: Node, parts: list[list[Node]]) -> list[Node]:
    return [operator] * (len(parts) - 1) + [node for part in parts for node in part]


class _Writer:
    def __init__(self, algebra: Algebra, factorize: bool) -> None:
        self.nodes = algebra.nodes
        self.factorize = factorize
        self.by_level = {key for key, node in self.nodes.items() if is_per_level(node)}
        self.written: dict[Sum, list[Node]] = {}

    def sum(self, expression: Sum) -> list[Node]:
        if expression not in self.written:
            forms = [expression]
            if self.factorize and len(expression) <= _MOST_FACTORED_TERMS:
                factored = _factored(expression)
                if factored != expression:
                    forms.append(factored)
            trees = list(map(self._terms, [*forms, *_within_cases(expression)]))
            self.written[expression] = min(trees, key=reading_effort) if len(trees) > 1 else trees[0]
        return self.written[expression]

    def _terms(self, expression: Sum) -> list[Node]:
        terms = sorted(map(_prefer_positive, expression), key=lambda term: (not term[0], len(term[0])))
        if not terms:
            return [Constant(0.0)]
        monomial, coefficient = terms.pop(next((i for i, (_, c) in enumerate(terms) if c > 0), 0))
        tree = ([_NEG] if coefficient < 0 else []) + self._term(monomial, abs(coefficient))
        for monomial, coefficient in terms:
            tree += self._term(monomial, abs(coefficient))
        return [_ADD if c > 0 else _SUB for _, c in reversed(terms)] + tree

    def _term(self, monomial: Monomial, size: float) -> list[Node]:
        above: list[list[Node]] = []
        below: list[list[Node]] = []
        simple = as_simple(size)
        if simple and (simple.power_of_pi or simple.denominator % 3 == 0):
            if simple.numerator > 1:
                above.append([Constant(simple.numerator)])
            if simple.denominator > 1:
                below.append([Constant(simple.denominator)])
            if simple.power_of_pi:
                (above if simple.power_of_pi > 0 else below).append([Constant(pi)])
        elif not simple or simple.value != 1:
            above.append([Constant(simple.value if simple else size)])
        # Variables under square roots share one root.
        roots = tuple((atom, 2 * e) for atom, e in monomial if abs(e) == 0.5 and atom[0] == VARIABLE)
        if len(roots) > 1:
            monomial = (
                *(f for f in monomial if (f[0], 2 * f[1]) not in roots),
                ((BRACKET, 0, (((roots, 1.0),),)), 0.5),
            )
        if self.by_level:  # such constants are coefficients, and come first
            monomial = tuple(
                sorted(monomial, key=lambda f: f[0][0] != VARIABLE or f[0][1] not in self.by_level)
            )
        for atom, exponent in monomial:
            (above if exponent > 0 else below).append(self._power(self._atom(atom), abs(exponent)))
        numerator = _chain(_MUL, above or [[Constant(1.0)]])
        return [_DIV, *numerator, *_chain(_MUL, below)] if below else numerator

    def _power(self, base: list[Node], exponent: float) -> list[Node]:
        if exponent == 1:
            return base
        if exponent in _NAMED_POWERS:
            return [OPERATORS[_NAMED_POWERS[exponent]], *base]
        return [OPERATORS["pow"], *base, *self._term((), exponent)]

    def _atom(self, atom: Atom) -> list[Node]:
        kind, key, arguments = atom
        head = [] if kind == BRACKET else [self.nodes[key]]
        return head + [node for argument in arguments for node in self.sum(argument)]


def _prefer_positive(term: tuple[Monomial, float]) -> tuple[Monomial, float]:
    """-(x - 3)*y reads better as (3 - x)*y."""
    monomial, coefficient = term
    for i, (atom, exponent) in enumerate(monomial):
        if coefficient < 0 and atom[0] == BRACKET and exponent % 2 == 1 and any(c < 0 for _, c in atom[2][0]):
            flipped = ((BRACKET, 0, (scaled(atom[2][0], -1.0),)), exponent)
            return (*monomial[:i], flipped, *monomial[i + 1 :]), -coefficient
    return term


def _within_cases(expression: Sum) -> Iterator[Sum]:
    """A conditional with its factor and its offset taken into its cases, if the sum is no more than that."""
    terms = [term for term in expression if term[0]]
    if len(terms) == 1 and len(terms[0][0]) == 1:
        (((kind, name, arguments), exponent),), factor = terms[0]
        offset = tuple(term for term in expression if not term[0])
        if name == "if_else" and exponent == 1 and (offset or factor != 1):
            cases = (collect(scaled(case, factor) + offset) for case in arguments[1:])
            yield (((((kind, name, (arguments[0], *cases)), 1.0),), 1.0),)


def _factored(expression: Sum) -> Sum:
    """Brackets the terms that share the most common factor, then does the same with the rest."""
    counts = Counter((atom, exponent > 0) for monomial, _ in expression for atom, exponent in monomial)
    if not counts or counts.most_common(1)[0][1] < 2:
        return expression
    shared = counts.most_common(1)[0][0]
    sharing = tuple(term for term in expression if any((atom, e > 0) == shared for atom, e in term[0]))
    factor = common_factor(sharing)
    inner, pivot = bracket(sharing, factor)
    term = (collect([*factor, ((BRACKET, 0, (inner,)), 1.0)]), pivot)
    return (term, *_factored(tuple(other for other in expression if other not in sharing)))


def rewrite(
    tree: Sequence[Node],
    positive: Collection[int],
    expand: bool,
    factorize: bool = True,
    shift_phases: bool = True,
) -> Nodes | None:
    """One form of the tree, or None if a number overflows or the form grows past the limits."""
    algebra = Algebra(positive, expand, clear_fractions=False, shift_phases=shift_phases)
    with suppress(ArithmeticError, ValueError, RecursionError):
        return as_written(_Writer(algebra, factorize).sum(algebra.read(tree)))
    return None


def folded_forms(tree: Sequence[Node], positive: Collection[int], shift_phases: bool = True) -> list[Nodes]:
    """Equivalent forms with their constants merged, shortest first."""
    has_fractions = any(node.arity and node.name in ("div", "pow") for node in tree)
    forms: dict[Sum, Nodes] = {}
    for clear_fractions, expand in product((False, True) if has_fractions else (False,), (False, True)):
        algebra = Algebra(positive, expand, clear_fractions, shift_phases)
        with suppress(ArithmeticError, ValueError, RecursionError):
            if (expression := algebra.read(tree)) not in forms:
                forms[expression] = as_written(_Writer(algebra, True).sum(expression))
    return sorted(forms.values(), key=reading_effort)


def folded(tree: Sequence[Node], positive: Collection[int] = ()) -> Nodes:
    """The first of its `folded_forms`, or the tree itself if it has none."""
    return tuple(next(iter(folded_forms(tree, positive)), tree))
