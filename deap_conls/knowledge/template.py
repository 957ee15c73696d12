"""A known form with constants to fit and holes to search, such as `c*f(T)/(1 + K*p) + g(q)`."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ..data.derived import Derived, Filled
from ..fitting.forms.regression import Form
from ..fitting.task import Task
from ..trees.building import variable_of
from ..trees.nodes import Constant, Node, Variable, subtree_end
from ..trees.parsing import Hole, parse
from ..trees.structural_numbers import holding

MAX_HOLES, MAX_LENGTH = 8, 500


class Call(NamedTuple):
    """One place where a hole stands."""

    hole: str
    position: int
    arguments: list[list[Node]]


class Filling(NamedTuple):
    """A formula for each hole, in its arguments by position, and the template's constants."""

    holes: Mapping[str, Sequence[Node]]
    constants: Mapping[str, float]


class Template:
    def __init__(self, text: str, task: Task) -> None:
        table = task.table
        inputs = {name.column if isinstance(name, Filled) else name: i for i, name in enumerate(table.names)}
        inputs |= {name: i for i, name in enumerate(table.names)}
        try:
            nodes = parse(text, table.columns, holes=True)[0]
        except ValueError as error:
            raise ValueError(f"The template cannot be parsed. {error}") from None
        if len(nodes) > MAX_LENGTH:
            raise ValueError(f"The template has {len(nodes):,} nodes; the limit is {MAX_LENGTH}.")
        names = dict.fromkeys(node.column.name for node in nodes if isinstance(node, Variable))
        for name in names:
            if name not in inputs and (name in table.columns or isinstance(name, Derived)):
                raise ValueError(
                    f'The template uses {name}, which is no input. A category is written as (sex == "F").'
                )
        self.constants = [name for name in names if name not in inputs]
        self.nodes = [
            variable_of(table.names, inputs[node.column.name]).tree[0]
            if isinstance(node, Variable) and node.column.name in inputs
            else node
            for node in nodes
        ]
        self.calls = [
            self._call(position) for position, node in enumerate(self.nodes) if isinstance(node, Hole)
        ]
        self.holes = {call.hole: call for call in reversed(self.calls)}
        for call in self.calls:
            if len(call.arguments) != len(self.holes[call.hole].arguments) or call.hole in names:
                raise ValueError(
                    f"In the template, {call.hole} must be a hole with the same number of arguments each time."
                )
        if len(self.holes) > MAX_HOLES:
            raise ValueError(f"The template has {len(self.holes)} holes; the limit is {MAX_HOLES}.")
        if len(self.constants) == len(names) and not self.calls:
            raise ValueError(
                f"The template uses none of the columns {', '.join(table.columns[:20])}; check their spelling."
            )

    def _call(self, position: int) -> Call:
        hole, start, arguments = self.nodes[position], position + 1, []
        for _ in range(hole.arity):
            arguments.append(argument := self.nodes[start : (start := subtree_end(self.nodes, start))])
            for node in argument:
                if isinstance(node, Hole) or (
                    isinstance(node, Variable) and node.column.name in self.constants
                ):
                    name = node.name if isinstance(node, Hole) else node.column.name
                    raise ValueError(
                        f"In the template, the arguments of {hole.name} may hold only columns and numbers, "
                        f"and {name!r} is neither."
                    )
        return Call(
            hole.name,
            position,
            [[Constant(n.number, True) if type(n) is Constant else n for n in a] for a in arguments],
        )

    def form(self, parts: Sequence[tuple[Sequence[Node], Mapping[int, int]]]) -> Form:
        """With a tree and its slots for each call. The template's constants take the first slots."""
        tree: list[Node] = []
        slots, position, waiting = dict[int, int](), 0, iter(parts)
        while position < len(self.nodes):
            node = self.nodes[position]
            if isinstance(node, Hole):
                part, own_slots = next(waiting)
                slots |= {len(tree) + i: slot for i, slot in own_slots.items()}
                tree, position = [*tree, *part], subtree_end(self.nodes, position)
                continue
            if isinstance(node, Variable) and node.column.name in self.constants:
                slots[len(tree)], node = self.constants.index(node.column.name), Constant(1.0)
            tree, position = [*tree, node], position + 1
        return Form(tree, slots)

    def filled(self, filling: Filling) -> tuple[Form, list[float]]:
        """The whole formula and its parameters. A hole that stands twice has the same numbers in both places."""
        values, slots = [filling.constants[name] for name in self.constants], dict[tuple[str, int], int]()
        for hole, tree in filling.holes.items():
            for i, node in enumerate(holding(tree)):
                if type(node) is Constant and not node.fixed:
                    slots[hole, i] = len(values)
                    values.append(node.number)
        parts = []
        for call in self.calls:
            part, own_slots = list[Node](), {}
            for i, node in enumerate(filling.holes[call.hole]):
                if (call.hole, i) in slots:
                    own_slots[len(part)] = slots[call.hole, i]
                part += call.arguments[node.column.position] if isinstance(node, Variable) else [node]
            parts.append((part, own_slots))
        return self.form(parts), values

    def with_values(self, filling: Filling, values: Sequence[float]) -> Filling:
        """The filling with parameters in the order of `filled`."""
        numbers = iter(values)
        constants = {name: next(numbers) for name in self.constants}
        holes = {
            hole: [
                Constant(next(numbers)) if type(node) is Constant and not node.fixed else node
                for node in holding(tree)
            ]
            for hole, tree in filling.holes.items()
        }
        return Filling(holes, constants)

    def argument_names(self, hole: str) -> list[str]:
        """The columns' names where the first call has plain columns, and otherwise u0, u1, ..."""
        arguments = self.holes[hole].arguments
        names = [
            a[0].column.name if len(a) == 1 and isinstance(a[0], Variable) else f"u{i}"
            for i, a in enumerate(arguments)
        ]
        return names if len(set(names)) == len(names) else [f"u{i}" for i in range(len(names))]
