"""A known form with constants to fit and holes to search, such as `c*f(T)/(1 + K*p) + g(q)`."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ..data.derived import Derived, Measured, source_of
from ..data.names import columns_meant
from ..fitting.forms.form import Form
from ..fitting.task import Task
from ..trees.building import renamed, variable_of
from ..trees.nodes import Constant, Node, Variable, subtree_end
from ..trees.parsing import Hole, parse
from ..trees.structural_numbers import holding
from .units import Units

MAX_HOLES = 8
MAX_LENGTH = 500


class Call(NamedTuple):
    """One place where a hole stands."""

    hole: str
    position: int
    arguments: list[list[Node]]


class Filling(NamedTuple):
    """A formula for each hole, in its arguments by position, and the template's constants."""

    holes: Mapping[str, Sequence[Node]]
    constants: Mapping[str, float]


def _names_in(tree: Sequence[Node]) -> list[str]:
    return list(dict.fromkeys(node.column.name for node in tree if isinstance(node, Variable)))


def inputs_named_in(text: str | None, columns: Sequence[str]) -> list[str]:
    """Nothing for text that is no template or formula; that is reported where it is used."""
    try:
        return _names_in(parse(text, columns, holes=True)[0]) if text else []
    except ValueError:
        return []


class Template:
    def __init__(self, text: str, task: Task) -> None:
        table = task.table
        inputs = {
            name.column if isinstance(name, Measured) else name: i for i, name in enumerate(table.names)
        }
        inputs |= {name: i for i, name in enumerate(table.names)}
        try:
            nodes = parse(text, table.columns, holes=True)[0]
        except ValueError as error:
            raise ValueError(f"The template cannot be parsed. {error}") from None
        if len(nodes) > MAX_LENGTH:
            raise ValueError(f"The template has {len(nodes):,} nodes; the limit is {MAX_LENGTH}.")
        nodes = renamed(nodes, columns_meant(_names_in(nodes), table.columns))
        names = _names_in(nodes)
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

    def refuse_contradictions(self, required: Sequence[str], units: Units | None) -> None:
        used = {source_of(name) for name in _names_in(self.nodes) if name not in self.constants}
        if missing := [name for name in required if name not in used]:
            raise ValueError(f"required names {missing[0]!r}, which the template does not use.")
        # A hole, like a constant, may have any unit.
        if units and units.assign(self.form([([Constant(1.5)], {})] * len(self.calls)).tree) is None:
            raise ValueError(
                "The template contradicts the units: no units of its constants make its terms and the target agree."
            )

    def _call(self, position: int) -> Call:
        hole = self.nodes[position]
        start = position + 1
        arguments = []
        for _ in range(hole.arity):
            argument = self.nodes[start : subtree_end(self.nodes, start)]
            arguments.append(argument)
            start += len(argument)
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
        slots: dict[int, int] = {}
        waiting = iter(parts)
        position = 0
        while position < len(self.nodes):
            node = self.nodes[position]
            if isinstance(node, Hole):
                part, own_slots = next(waiting)
                slots |= {len(tree) + i: slot for i, slot in own_slots.items()}
                tree += part
                position = subtree_end(self.nodes, position)
                continue
            if isinstance(node, Variable) and node.column.name in self.constants:
                slots[len(tree)] = self.constants.index(node.column.name)
                node = Constant(1.0)
            tree.append(node)
            position += 1
        return Form(tree, slots)

    def filled(self, filling: Filling) -> tuple[Form, list[float]]:
        """The whole formula and its parameters. A hole that stands twice has the same numbers in both places."""
        values = [filling.constants[name] for name in self.constants]
        slots: dict[tuple[str, int], int] = {}
        for hole, tree in filling.holes.items():
            for i, node in enumerate(holding(tree)):
                if type(node) is Constant and not node.fixed:
                    slots[hole, i] = len(values)
                    values.append(node.number)
        parts = []
        for call in self.calls:
            part: list[Node] = []
            own_slots = {}
            for i, node in enumerate(filling.holes[call.hole]):
                if (call.hole, i) in slots:
                    own_slots[len(part)] = slots[call.hole, i]
                part += call.arguments[node.column.position] if isinstance(node, Variable) else [node]
            parts.append((part, own_slots))
        return self.form(parts), values

    def with_leaves(
        self, filling: Filling, leaves: Sequence[Node]
    ) -> tuple[dict[str, Node], dict[str, list[Node]]]:
        """The constants and the holes, given a leaf for each parameter in the order of `filled`."""
        waiting = iter(leaves)
        constants = {name: next(waiting) for name in self.constants}
        return constants, {
            hole: [
                next(waiting) if type(node) is Constant and not node.fixed else node for node in holding(tree)
            ]
            for hole, tree in filling.holes.items()
        }

    def with_values(self, filling: Filling, values: Sequence[float]) -> Filling:
        constants, holes = self.with_leaves(filling, [Constant(value) for value in values])
        return Filling(holes, {name: leaf.number for name, leaf in constants.items()})

    def argument_names(self, hole: str) -> list[str]:
        """The columns' names where the first call has plain columns, and otherwise u0, u1, ..."""
        arguments = self.holes[hole].arguments
        names = [
            a[0].column.name if len(a) == 1 and isinstance(a[0], Variable) else f"u{i}"
            for i, a in enumerate(arguments)
        ]
        return names if len(set(names)) == len(names) else [f"u{i}" for i in range(len(names))]
