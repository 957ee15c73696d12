"""A formula as code should compute it: polynomials in Horner's form, and small powers as products."""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import reduce
from typing import NamedTuple

from ..trees.graphs import Graph, Step, power, power_of, rebuilt, step, steps_of

# Up to this exponent, repeated squaring takes at most seven products, which is less than one call of pow.
_LARGEST_MULTIPLIED_EXPONENT = 16
# Finding the common factors takes quadratic time, and recurses once for each degree.
_MOST_TERMS = 200
_SUMS = ("add", "sub")


class Factor(NamedTuple):
    base: Graph
    is_divisor: bool = False


class Term(NamedTuple):
    coefficient: float
    exponents: Counter[Factor]


def is_multiplied_out(exponent: float) -> bool:
    return (2 * exponent).is_integer() and 0 < abs(exponent) <= _LARGEST_MULTIPLIED_EXPONENT


def _by_products(base: Graph, exponent: float) -> Graph:
    if exponent < 0:
        return step("div", 1.0, _by_products(base, -exponent))
    if exponent in (0.5, 1):
        return power(base, exponent)
    if rest := exponent % 1 or exponent % 2:
        return step("mul", _by_products(base, exponent - rest), power(base, rest))
    half = _by_products(base, exponent / 2)
    return step("mul", half, half)


def with_products(graph: Graph) -> Graph:
    """Whole and half exponents become products, quotients and square roots."""

    def change(old: Step, arguments: list[Graph]) -> Graph:
        new = step(old.function, *arguments)
        raised = power_of(new)
        if raised and is_multiplied_out(raised[1]):
            return _by_products(*raised)
        match new:
            case Step(name="mul", arguments=(factor, Step(name="div", arguments=(1.0, divisor)))):
                return step("div", factor, divisor)
        return new

    return rebuilt(graph, change)


def _summands(graph: Graph) -> Iterator[tuple[float, Graph]]:
    waiting = [(1.0, graph)]
    while waiting:
        sign, part = waiting.pop()
        if isinstance(part, Step) and part.name in _SUMS:
            first, second = part.arguments
            waiting += [(sign if part.name == "add" else -sign, second), (sign, first)]
        else:
            yield sign, part


def _term_of(sign: float, graph: Graph) -> Term:
    coefficient, exponents, waiting = sign, Counter[Factor](), [(graph, False)]
    while waiting:
        part, is_divisor = waiting.pop()
        raised = power_of(part)
        if isinstance(part, float) and not is_divisor:
            coefficient *= part
        elif isinstance(part, Step) and part.name in ("mul", "div", "neg") and not is_divisor:
            coefficient *= -1 if part.name == "neg" else 1
            waiting += [
                *((rest, part.name == "div") for rest in part.arguments[1:]),
                (part.arguments[0], False),
            ]
        elif raised and raised[1].is_integer() and raised[1]:
            exponents[Factor(raised[0], is_divisor != (raised[1] < 0))] += int(abs(raised[1]))
        else:
            exponents[Factor(part, is_divisor)] += 1
    return Term(coefficient, exponents)


def _times(graph: Graph, factor: Factor, exponent: int) -> Graph:
    raised = power(factor.base, exponent)
    if factor.is_divisor:
        return step("div", graph, raised)
    if graph in (1.0, -1.0):
        return raised if graph == 1.0 else step("neg", raised)
    return step("mul", graph, raised) if isinstance(graph, float) else step("mul", raised, graph)


def _plus(first: Graph, second: Graph) -> Graph:
    match second:
        case Step(name="neg", arguments=(negated,)):
            return step("sub", first, negated)
    return step("add", first, second)


def nested_sum(terms: Sequence[Term]) -> Graph:
    """The factor that most terms have is taken out of them, again and again. For one variable that is Horner's rule."""
    commonest = Counter(factor for term in terms for factor in term.exponents).most_common(1)
    if not commonest or (commonest[0][1] == 1 < len(terms)):
        return reduce(_plus, (nested_sum([term]) if term.exponents else term.coefficient for term in terms))
    factor = commonest[0][0]
    if len(terms) == 1:  # divisors come last, so that x/y needs no factor of 1
        factor = max(reversed(terms[0].exponents), key=lambda own: own.is_divisor)
    having = [term for term in terms if factor in term.exponents]
    others = [term for term in terms if factor not in term.exponents]
    exponent = min(term.exponents[factor] for term in having)
    inner = [Term(coefficient, own - Counter({factor: exponent})) for coefficient, own in having]
    nested = _times(nested_sum(inner), factor, exponent)
    return _plus(nested_sum(others), nested) if others else nested


def _operations(graph: Graph) -> int:
    return sum(part.name != "neg" for part in steps_of(with_products(graph)))


def in_horner_form(graph: Graph) -> Graph:
    """A sum is rewritten only where that saves operations."""
    read_by_others = {part for own in steps_of(graph) if own.name not in _SUMS for part in own.arguments}

    def change(old: Step, arguments: list[Graph]) -> Graph:
        new = step(old.function, *arguments)
        if old.name not in _SUMS or not (old is graph or old in read_by_others):
            return new
        terms = [_term_of(sign, part) for sign, part in _summands(new)]
        factors = [factor for term in terms for factor in term.exponents]
        if len(set(factors)) == len(factors) or max(len(terms), len(set(factors))) > _MOST_TERMS:
            return new
        return min(new, nested_sum(terms), key=_operations)

    nested = rebuilt(graph, change)
    return graph if nested is graph else min(graph, nested, key=_operations)


def as_computed(graph: Graph) -> Graph:
    """The operations of the exported C and Fortran."""
    return with_products(in_horner_form(graph))
