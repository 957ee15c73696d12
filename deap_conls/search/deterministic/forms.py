"""Sums of products (see `rewriting.algebra`) as the structures that a search enumerates.

Every coefficient is fitted, as is every exponent that is not a multiple of 1/2.
"""

import marshal
from collections.abc import Iterable, Iterator, Mapping, Sequence
from hashlib import blake2b

from ...rewriting.algebra import BRACKET, CALL, VARIABLE, Atom, Monomial, Sum
from ...trees.functions import Function
from ...trees.nodes import OPERATORS, Constant, Node, Variable, operator_node
from ...trees.primitive_sets import make_columns

Shape = tuple["str | float | Shape", ...]
_ADD, _MUL, _DIV, _POW = (OPERATORS[name] for name in ("add", "mul", "div", "pow"))
_SHORT_POWERS = {0.5: OPERATORS["sqrt"], 2.0: OPERATORS["square"], 3.0: OPERATORS["cube"]}


def variable(position: int) -> Atom:
    return VARIABLE, position, ()


def call(name: str, *arguments: Sum) -> Atom:
    return CALL, name, arguments


def is_fitted(exponent: float) -> bool:
    return exponent % 0.5 != 0


def _in_divisor(factor: tuple[Atom, float]) -> bool:
    return factor[1] < 0 and not is_fitted(factor[1])


def times(monomial: Monomial, atom: Atom, exponent: float) -> Monomial:
    for i, (other, power) in enumerate(monomial):
        if other == atom:
            changed = [(atom, power + exponent)] if power + exponent else []
            return (*monomial[:i], *changed, *monomial[i + 1 :])
    return (*monomial, (atom, exponent))


def monomial_shape(monomial: Monomial) -> Shape:
    return tuple(
        sorted(
            (
                kind,
                key,
                tuple(map(shape, arguments)) if arguments else (),
                0.1 if exponent % 0.5 else float(exponent),
            )
            for (kind, key, arguments), exponent in monomial
        )
    )


def shape(form: Sum) -> Shape:
    """The canonical form: the same for all orders of terms and factors, and for all fitted numbers."""
    return tuple(sorted(monomial_shape(monomial) for monomial, _ in form))


def digest(form: Sum) -> bytes:
    """Stands for the shape in little memory. Python's own hash would not do: hash(-1.0) == hash(-2.0)."""
    return blake2b(marshal.dumps(shape(form), 2), digest_size=16).digest()


def nodes_by_key(columns: Sequence[str], functions: Iterable[Function] = ()) -> dict[str | int, Node]:
    """The variables by position and the functions by name."""
    operators = [*OPERATORS.values(), *(operator_node(function, None) for function in functions)]
    nodes: dict[str | int, Node] = {operator.name: operator for operator in operators}
    return nodes | {column.position: Variable(column) for column in make_columns(columns)}


def to_tree(form: Sum, nodes: Mapping[str | int, Node]) -> list[Node]:
    tree: list[Node] = [_ADD] * (len(form) - 1)
    for monomial, coefficient in form:
        factors = sorted(monomial, key=_in_divisor) if len(monomial) > 1 else monomial
        tree += [_DIV if _in_divisor(factor) else _MUL for factor in reversed(factors)]
        tree.append(Constant(coefficient))
        for (kind, key, arguments), exponent in factors:
            size = abs(exponent)
            if size != 1:
                tree.append(_SHORT_POWERS.get(size, _POW))
            if kind != BRACKET:
                tree.append(nodes[key])
            for argument in arguments:
                tree += to_tree(argument, nodes)
            if size != 1 and size not in _SHORT_POWERS:
                tree.append(Constant(exponent) if is_fitted(exponent) else Constant(size, fixed=True))
    return tree


def with_numbers(form: Sum, numbers: Iterator[float]) -> Sum:
    """The form with the free numbers of its tree, which come in prefix order."""
    terms = []
    for monomial, _ in form:
        coefficient, factors = next(numbers), []
        for (kind, key, arguments), exponent in sorted(monomial, key=_in_divisor):
            atom = (kind, key, tuple([with_numbers(argument, numbers) for argument in arguments]))
            factors.append((atom, next(numbers) if is_fitted(exponent) else exponent))
        terms.append((tuple(factors), coefficient))
    return tuple(terms)
