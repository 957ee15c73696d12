"""A formula as a graph, in which a part that is repeated exists once. Code computes it once, so it costs once."""

import threading
from collections.abc import Callable, Sequence
from typing import TypeAlias
from weakref import WeakValueDictionary

from .functions import BUILT_IN, Function
from .nodes import Column, Constant, Node, Variable, fold, operator_node
from .text import as_written


class Step:
    """One operation. Make it with `step`, so that equal steps are one object."""

    __slots__ = ("__weakref__", "arguments", "function", "name")

    def __init__(self, function: Function, arguments: "tuple[Graph, ...]") -> None:
        self.function, self.name, self.arguments = function, function.name, arguments


Graph: TypeAlias = Step | Column | float
_steps = WeakValueDictionary[tuple[Function, tuple[Graph, ...]], Step]()
_lock = threading.Lock()


def step(function: Function | str, *arguments: Graph) -> Graph:
    """An operation on numbers alone is carried out at once."""
    function = BUILT_IN[function] if isinstance(function, str) else function
    numbers = [argument for argument in arguments if isinstance(argument, float)]
    if len(numbers) == len(arguments):
        return float(function(*numbers))
    with _lock:
        return _steps.setdefault((function, arguments), Step(function, arguments))


def graph_of(tree: Sequence[Node]) -> Graph:
    return fold(
        as_written(tree),
        lambda leaf: leaf.column if isinstance(leaf, Variable) else leaf.number,
        lambda node, *arguments: step(node.function, *arguments),
    )


def tree_of(graph: Graph) -> tuple[Node, ...]:
    """Raises ValueError if a number is not finite."""
    tree, waiting = list[Node](), [graph]
    while waiting:
        part = waiting.pop()
        if isinstance(part, Step):
            tree.append(operator_node(part.function, None))
            waiting += reversed(part.arguments)
        else:
            tree.append(Variable(part) if isinstance(part, Column) else Constant(part))
    return as_written(tree)


def steps_of(graph: Graph) -> list[Step]:
    """Each step once, after those that it reads."""
    done, waiting = dict[Step, None](), [graph] if isinstance(graph, Step) else []
    while waiting:
        missing = [part for part in waiting[-1].arguments if isinstance(part, Step) and part not in done]
        if missing:
            waiting += reversed(missing)
        else:
            done[waiting.pop()] = None
    return list(done)


def rebuilt(graph: Graph, change: Callable[[Step, list[Graph]], Graph]) -> Graph:
    """From the inputs upwards, each step is replaced by `change(step, its new arguments)`."""
    new = dict[Graph, Graph]()
    for old in steps_of(graph):
        new[old] = change(old, [new.get(argument, argument) for argument in old.arguments])
    return new.get(graph, graph)


def replaced(graph: Graph, replacements: dict[Graph, Graph]) -> Graph:
    """With others in the place of these steps or inputs, wherever they occur."""

    def change(old: Step, arguments: list[Graph]) -> Graph:
        if old in replacements:
            return replacements[old]
        pairs = zip(old.arguments, arguments, strict=True)
        return step(old.function, *(replacements.get(before, after) for before, after in pairs))

    return replacements[graph] if graph in replacements else rebuilt(graph, change)


def power_of(graph: Graph) -> tuple[Graph, float] | None:
    """The base and the exponent, if this is a power whose exponent is a number."""
    if not isinstance(graph, Step):
        return None
    exponent = {"square": 2.0, "cube": 3.0, "sqrt": 0.5, "pow": graph.arguments[-1]}.get(graph.name)
    return (graph.arguments[0], exponent) if isinstance(exponent, float) else None


def power(base: Graph, exponent: float) -> Graph:
    name = {2.0: "square", 3.0: "cube", 0.5: "sqrt"}.get(exponent)
    return base if exponent == 1 else step(name, base) if name else step("pow", base, float(exponent))
