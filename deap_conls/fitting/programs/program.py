"""An individual as a list of calls, which gives its values on the rows and its derivatives in its numbers."""

import operator
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
from deap import gp

from ...trees.nodes import OPERATORS, Constant, Node, Operator, PrimitiveSet, Tree, Variable
from ...trees.stock import Translator, holds_number, trees_of, with_number
from .primitives import Primitive, PrimitiveFailed, Value, is_column


class Vocabulary:
    """What the nodes of one primitive set stand for. Unlike the set, it pickles."""

    def __init__(self, pset: PrimitiveSet, translator: Translator, adf_names: Sequence[str]) -> None:
        self.name = pset.name
        self.arguments = {name: place for place, name in enumerate(pset.arguments)}
        self.argument_types = [getattr(pset.mapping.get(name), "ret", object) for name in pset.arguments]
        self.primitives = {
            name: Primitive(
                node, pset.context[name], getattr(translator.operators.get(name), "function", None)
            )
            for name, node in pset.mapping.items()
            if isinstance(node, gp.Primitive) and name not in adf_names
        }
        self.terminals = {
            name: pset.context[name]
            for name, node in pset.mapping.items()
            if isinstance(node, gp.Terminal) and name in pset.context
        }

    def primitive(self, node: Node) -> Primitive:
        if node.name in self.primitives:
            return self.primitives[node.name]
        if isinstance(node, Operator):
            return _our_primitive(node)
        raise ValueError(f"The node {node.name!r} is not a function of the set {self.name}.")


@cache
def _our_primitive(node: Operator) -> Primitive:
    return Primitive(node, operator.mul if node.name == "mul" else node.function, node.function)


class _Call(NamedTuple):
    primitive: Primitive
    arguments: tuple[int, ...]
    result: int


class Program:
    """Each value has a slot. An ADF is expanded at each call, and all its calls share its numbers.

    `numbers` are those that may be fitted, as the trees hold them.
    """

    def __init__(self, individual: Tree, vocabularies: Sequence[Vocabulary], X: np.ndarray) -> None:
        self._trees, self._vocabularies = trees_of(individual, len(vocabularies)), vocabularies
        self._adfs = {vocabulary.name: index for index, vocabulary in enumerate(vocabularies) if index}
        self._X, self._rows = X, len(X)
        self._values: list[Value] = []
        self._calls: list[_Call] = []
        self._column_slots: dict[int, int] = {}
        self._number_slots: dict[tuple[int, int], int] = {}  # by tree and position
        self._expansions: dict[tuple[int, tuple[int, ...]], int] = {}
        self._varying: set[int] = set()  # the slots that depend on the numbers
        self._result = self._expand(0, ())
        self.numbers = [self._values[slot] for slot in self._number_slots.values()]
        self._nodes = [self._trees[index][position] for index, position in self._number_slots]
        self._varying_calls = [call for call in self._calls if call.result in self._varying]
        self._has_run = False

    @property
    def positions(self) -> list[int]:
        """Where the numbers are, for an individual of one tree."""
        return [position for _, position in self._number_slots]

    def _slot(self, value: Value) -> int:
        self._values.append(value)
        return len(self._values) - 1

    def _expand(self, index: int, arguments: tuple[int, ...]) -> int:
        if (index, arguments) not in self._expansions:
            tree, stack = self._trees[index], list[int]()
            for position in reversed(range(len(tree))):
                node = tree[position]
                children = tuple([stack.pop() for _ in range(node.arity)])
                if not children:
                    stack.append(self._leaf(node, index, position, arguments))
                elif node.name in self._adfs:
                    stack.append(self._expand(self._adfs[node.name], children))
                else:
                    stack.append(self._call(self._vocabularies[index].primitive(node), children))
            self._expansions[index, arguments] = stack[0]
        return self._expansions[index, arguments]

    def _call(self, primitive: Primitive, arguments: tuple[int, ...]) -> int:
        result = self._slot(None)
        self._calls.append(_Call(primitive, arguments, result))
        if not self._varying.isdisjoint(arguments):
            self._varying.add(result)
        return result

    def _leaf(self, node: Node, index: int, position: int, arguments: tuple[int, ...]) -> int:
        def argument(place: int) -> int:
            return arguments[place] if index else self._column(place)

        if isinstance(node, Variable):
            column = argument(node.column.position)
            if node.fixed:
                return column
            weight = self._number(index, position, node.weight)
            return self._call(_our_primitive(OPERATORS["mul"]), (weight, column))
        if holds_number(node):
            return self._number(index, position, node.value)
        vocabulary = self._vocabularies[index]
        if isinstance(node, Constant) or node.conv_fct is not str:  # a value, and not a name
            return self._slot(node.value)
        if node.value in vocabulary.arguments:
            return argument(vocabulary.arguments[node.value])
        if node.value in vocabulary.terminals:
            return self._slot(vocabulary.terminals[node.value])
        raise ValueError(f"The node {node.name!r} is not a function, column or number of this set.")

    def _column(self, place: int) -> int:
        if place not in self._column_slots:
            kind = self._vocabularies[0].argument_types[place]
            column = np.ascontiguousarray(self._X[:, place], kind if kind in (bool, int) else float)
            self._column_slots[place] = self._slot(column)
        return self._column_slots[place]

    def _number(self, index: int, position: int, number: float) -> int:
        if (index, position) not in self._number_slots:
            self._number_slots[index, position] = slot = self._slot(number)
            self._varying.add(slot)
        return self._number_slots[index, position]

    def values(self, numbers: Sequence[float]) -> np.ndarray:
        """The finite value of each row with these numbers. Raises `PrimitiveFailed` if there is none."""
        values = self._values
        for slot, number in zip(self._number_slots.values(), numbers, strict=True):
            values[slot] = number
        for primitive, arguments, result in self._varying_calls if self._has_run else self._calls:
            values[result] = primitive([values[slot] for slot in arguments], self._rows)
        self._has_run = True
        if (floats := _finite_floats(values[self._result])) is None:
            failed = (
                call.primitive.name for call in self._calls if _finite_floats(values[call.result]) is None
            )
            raise PrimitiveFailed(next(failed, self._trees[0][0].name), "returned no finite number")
        return floats if floats.ndim else np.full(self._rows, floats)

    def gradients(self) -> np.ndarray:
        """A row for each number, at the latest `values`, by the chain rule from the result down."""
        values, rows = self._values, self._rows
        adjoints: dict[int, Value] = {self._result: 1.0}
        for primitive, arguments, result in reversed(self._varying_calls):
            if result not in adjoints or not _is_continuous(values[result], rows):
                continue
            inputs = [values[slot] for slot in arguments]
            for place, slot in enumerate(arguments):
                if slot in self._varying and _is_continuous(values[slot], rows):
                    slope = primitive.slope(inputs, values[result], place, rows)
                    adjoints[slot] = adjoints.get(slot, 0.0) + adjoints[result] * slope
        gradients = np.empty((len(self.numbers), rows))
        for row, slot in zip(gradients, self._number_slots.values(), strict=True):
            row[:] = adjoints.get(slot, 0.0)
        # As in the kernels, a derivative that is not finite where the value is counts as 0.
        gradients[~np.isfinite(gradients)] = 0.0
        return gradients

    def write(self, numbers: Sequence[float]) -> list[float]:
        """Puts numbers into the individual, and returns them as it holds them: an unchanged integer stays one.

        Nodes are replaced, because DEAP shares them between trees.
        """
        for (index, position), node, old, new in zip(
            self._number_slots, self._nodes, self.numbers, numbers, strict=True
        ):
            list.__setitem__(self._trees[index], position, node if new == old else with_number(node, new))
        return [old if new == old else new for old, new in zip(self.numbers, numbers, strict=True)]


def _finite_floats(value: Value) -> np.ndarray | None:
    try:
        floats = np.asarray(value, float)
    except (TypeError, ValueError, OverflowError):
        return None
    return floats if np.isfinite(floats).all() else None


def _is_continuous(value: Value, rows: int) -> bool:
    """Truth values, whole numbers and other objects pass no derivative on."""
    return value.dtype.kind == "f" if is_column(value, rows) else isinstance(value, float)
