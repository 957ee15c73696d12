"""Cheaper forms of a graph: those with the same values, and those that may fit as well with other numbers."""

import math
from collections.abc import Callable, Iterator

import numpy as np

from ..rewriting.horner import in_horner_form, is_multiplied_out
from ..trees.graphs import Graph, Step, power, power_of, replaced, step, steps_of
from .goal import Goal, Points
from .programs import Program, values_of

# An exact rewrite moves the values by no more than this share of their size, unless it has left their domain.
_SAME_VALUES = 1e-6
_LIKENESSES = 3


def negated(graph: Graph) -> Graph:
    match graph:
        case Step(name="neg", arguments=(inner,)):
            return inner
        case Step(name="sub", arguments=(first, second)):
            return step("sub", second, first)
    return step("neg", graph)


def _raised(number: float, exponent: float) -> float:
    return float(np.float64(number) ** exponent)


def scaled(graph: Graph, k: float) -> Graph | None:
    """k times the graph, if the numbers that it has can absorb k."""
    if isinstance(graph, float):
        return k * graph
    if not k:
        return None
    absorbing = _absorbing(graph, k) if isinstance(graph, Step) else None
    if absorbing is None and abs(k) == 1:
        return graph if k == 1 else negated(graph)
    return absorbing


def _absorbing(graph: Step, k: float) -> Graph | None:
    first, last = graph.arguments[0], graph.arguments[-1]
    if graph.name in ("add", "sub"):
        a, b = scaled(first, k), scaled(last, k)
        return None if a is None or b is None else step(graph.function, a, b)
    if graph.name in ("mul", "div"):
        if (a := scaled(first, k)) is not None:
            return step(graph.function, a, last)
        b = scaled(last, k if graph.name == "mul" else 1 / k)
        return None if b is None else step(graph.function, first, b)
    if graph.name == "neg":
        return scaled(first, -k)
    inner = None
    if graph.name == "exp":
        inner = shifted(first, math.log(abs(k)))
    elif (raised := power_of(graph)) and raised[1]:
        inner = scaled(first, _raised(abs(k), 1 / raised[1]))
    if inner is None:
        return None
    whole = step(graph.function, inner, *graph.arguments[1:])
    return whole if k > 0 else negated(whole)


def shifted(graph: Graph, c: float) -> Graph | None:
    """The graph plus c, if the numbers that it has can absorb c."""
    match graph:
        case float():
            return graph + c
        case Step(name="add" | "sub" as name, arguments=(first, second)):
            if (a := shifted(first, c)) is not None:
                return step(name, a, second)
            if (b := shifted(second, c if name == "add" else -c)) is not None:
                return step(name, first, b)
        case Step(name="neg", arguments=(inner,)) if (a := shifted(inner, -c)) is not None:
            return negated(a)
        case Step(name="mul", arguments=(float() as k, inner) | (inner, float() as k)) if k:
            if (a := shifted(inner, c / k)) is not None:
                return step("mul", k, a)
        case Step(name="log", arguments=(inner,)) if (a := scaled(inner, float(np.exp(c)))) is not None:
            return step("log", a)
    return None


def factored(graph: Graph) -> Iterator[tuple[float, Graph]]:
    """Each way to write the graph as a number times a graph with one operation less."""
    match graph:
        case Step(name="mul", arguments=(float() as k, rest) | (rest, float() as k)):
            yield k, rest
        case Step(name="div", arguments=(rest, float() as k)) if k:
            yield 1 / k, rest
        case Step(name="div", arguments=(float() as k, Step(name="exp", arguments=(inner,)))):
            yield k, step("exp", negated(inner))
        case Step(name="div", arguments=(float() as k, below)) if raised := power_of(below):
            yield k, power(raised[0], -raised[1])
        case Step(
            name="mul",
            arguments=(a, Step(name="div", arguments=(float() as k, b)))
            | (Step(name="div", arguments=(float() as k, b)), a),
        ):
            yield k, step("div", a, b)
        case Step(name="div", arguments=(a, Step(name="div", arguments=(float() as k, b)))) if k:
            yield 1 / k, step("mul", a, b)
    if isinstance(graph, Step):
        yield from _factored_within(graph)


def _factored_within(graph: Step) -> Iterator[tuple[float, Graph]]:
    first, last, name = graph.arguments[0], graph.arguments[-1], graph.name
    if name in ("add", "sub"):
        yield from (
            (k, step(name, a, b)) for k, a in factored(first) if k and (b := scaled(last, 1 / k)) is not None
        )
        yield from (
            (k, step(name, a, b)) for k, b in factored(last) if k and (a := scaled(first, 1 / k)) is not None
        )
    elif name in ("mul", "div"):
        yield from ((k, step(name, a, last)) for k, a in factored(first))
        yield from ((k if name == "mul" else 1 / k, step(name, first, b)) for k, b in factored(last) if k)
    elif name == "neg":
        yield from ((-k, a) for k, a in factored(first))
    elif name == "exp":
        yield from ((float(np.exp(c)), step("exp", a)) for c, a in with_offset_apart(first))
    elif raised := power_of(graph):
        for k, a in factored(first):
            yield _raised(abs(k), raised[1]), power(a if k > 0 else negated(a), raised[1])


def with_offset_apart(graph: Graph) -> Iterator[tuple[float, Graph]]:
    """Each way to write the graph as a number plus a graph with one operation less."""
    match graph:
        case Step(name="add" | "sub" as name, arguments=(first, second)):
            sign = 1 if name == "add" else -1
            if isinstance(first, float):
                yield first, second if name == "add" else negated(second)
            if isinstance(second, float):
                yield sign * second, first
            yield from ((c, step(name, a, second)) for c, a in with_offset_apart(first))
            yield from ((sign * c, step(name, first, b)) for c, b in with_offset_apart(second))
        case Step(name="neg", arguments=(inner,)):
            yield from ((-c, negated(a)) for c, a in with_offset_apart(inner))
        case Step(name="mul", arguments=(float() as k, inner) | (inner, float() as k)):
            yield from ((k * c, step("mul", k, a)) for c, a in with_offset_apart(inner))
        case Step(name="log", arguments=(inner,)):
            for k, a in factored(inner):
                yield float(np.log(abs(k))), step("log", a if k > 0 else negated(a))


def _identities(own: Step) -> Iterator[Graph | None]:
    """Other ways to compute one step. Some hold only where a base is positive."""
    yield from (scaled(rest, k) for k, rest in factored(own))
    yield from (step("mul", k, rest) for k, rest in factored(own))
    yield from (shifted(rest, c) if c else rest for c, rest in with_offset_apart(own))
    match own:
        case Step(name="neg", arguments=(a,)):
            yield scaled(a, -1.0)
        case Step(name="mul" | "div" as name, arguments=(a, Step(name="neg", arguments=(b,)))):
            yield step(name, negated(a), b)
        case Step(name="add", arguments=(Step(name="neg", arguments=(a,)), b)):
            yield step("sub", b, a)
        case Step(name="square" | "cos" as name, arguments=(Step(name="neg", arguments=(a,)),)):
            yield step(name, a)
        case Step(name="div", arguments=(Step(name="div", arguments=(a, b)), c)):
            yield step("div", a, step("mul", b, c))
        case Step(name="div", arguments=(a, Step(name="div", arguments=(b, c)))):
            yield step("div", step("mul", a, c), b)
        case Step(name="div", arguments=(a, Step(name="exp", arguments=(b,)))):
            yield step("mul", a, step("exp", negated(b)))
        case Step(name="div", arguments=(a, below)) if raised := power_of(below):
            yield step("mul", a, power(raised[0], -raised[1]))
        case Step(name="exp", arguments=(inner,)):
            yield from (step("pow", float(np.exp(k)), rest) for k, rest in factored(inner))
        case Step(name="log", arguments=(inner,)) if raised := power_of(inner):
            yield step("mul", raised[1], step("log", raised[0]))
        case Step(name="pow", arguments=(float() as base, exponent)):
            yield from (step("pow", _raised(base, k), rest) for k, rest in factored(exponent))
            yield step("exp", step("mul", float(np.log(base)), exponent))
        case Step(name="pow", arguments=(base, exponent)):
            yield step("exp", step("mul", exponent, step("log", base)))
    if (outer := power_of(own)) and (inner_power := power_of(outer[0])):
        yield power(inner_power[0], inner_power[1] * outer[1])


def cheapest_form(
    graph: Graph, goal: Goal, X: np.ndarray, is_allowed: Callable[[Graph], bool] = lambda _: True
) -> Graph:
    """With the same values at these points."""

    def size(form: Graph) -> tuple[float, int]:
        """Signs are free, but a formula reads better without them."""
        return goal.costs(form), sum(own.name == "neg" for own in steps_of(form))

    expected, least = values_of(graph, X), size(graph)

    def others() -> Iterator[Graph]:
        for own in reversed(steps_of(graph)):
            yield from (replaced(graph, {own: other}) for other in _identities(own) if other is not None)
        yield in_horner_form(graph)

    def is_better(other: Graph) -> bool:
        return (
            other is not graph
            and size(other) < least
            and goal.allows(other)
            and is_allowed(other)
            and np.allclose(
                values_of(other, X), expected, _SAME_VALUES, _SAME_VALUES * np.median(np.abs(expected))
            )
        )

    while (better := next(filter(is_better, others()), None)) is not None:
        graph, least = better, size(better)
    return graph


def neighbours(graph: Graph, goal: Goal, points: Points) -> list[Graph]:
    """The graph without one factor or term, with another exponent, or with one part in the place of another."""
    changes: list[tuple[Step, Graph]] = []
    for own in steps_of(graph):
        changes += [(own, rest if k > 0 else negated(rest)) for k, rest in factored(own)]
        changes += [(own, rest) for _, rest in with_offset_apart(own)]
        if own.name in ("add", "sub"):
            first, second = own.arguments
            changes += [(own, first), (own, second if own.name == "add" else negated(second))]
        if raised := power_of(own):
            base, exponent = raised
            # An exponent that costs the same either way may as well be fitted.
            others = (
                [exponent + 1e-9]
                if is_multiplied_out(exponent)
                else [round(exponent), round(2 * exponent) / 2]
            )
            changes += [(own, power(base, other)) for other in others if other]
    edited = (replaced(graph, {old: new}) for old, new in [*changes, *_likenesses(graph, goal, points)])
    return [other for other in dict.fromkeys(edited) if other is not graph]


def _likenesses(graph: Graph, goal: Goal, points: Points) -> list[tuple[Step, Graph]]:
    """The steps that are nearest to a multiple of another step, on the points where they matter."""
    program = Program(graph)
    values = program.run(program.numbers, points.X)
    adjoints = program.adjoints(values, goal.scales(points.y))
    columns = np.nan_to_num(np.array(values[: len(program.steps)]))
    found = []
    for place, own in enumerate(program.steps[:-1]):
        weighted = np.nan_to_num(columns * adjoints[place])
        products, squares = weighted @ weighted[place], np.sum(weighted**2, axis=1)
        left = np.nan_to_num(squares[place] - products**2 / squares, nan=math.inf)
        for source, other in enumerate(program.steps):
            # A part cannot stand in for one of its own parts, and a step that only scales it is no other part.
            if source != place and other not in own.arguments and own not in steps_of(other):
                found.append((left[source], place, source, float(products[source] / squares[source])))
    return [
        (program.steps[place], step("mul", factor, program.steps[source]))
        for _, place, source, factor in sorted(found)[:_LIKENESSES]
    ]
