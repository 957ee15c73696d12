"""An individual as a list of calls, which gives its values on the rows and its derivatives in its numbers."""

import operator
from collections.abc import Sequence
from contextlib import suppress
from functools import cache, partial
from typing import NamedTuple

import numpy as np
from deap import gp

from ...trees.nodes import OPERATORS, Constant, Node, Operator, PrimitiveSet, Tree, Variable
from ...trees.stock import Translator, holds_number, trees_of, with_number
from .primitives import Call, Primitive, PrimitiveFailed, Rows, RowsNeeded, Value, numbers_in, step_for
from .probing import FloatErrors

# Up to about here, Python's own functions are as fast on each row as on arrays.
_FEW_ROWS = 50
# These have a value next to every argument at which they have one.
_CONTINUOUS = {"add", "sub", "mul", "div", "neg", "sin", "cos", "exp", "log", "protected_div"}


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
        raise self.missing(node.name)

    def missing(self, name: str) -> ValueError:
        return ValueError(
            f"The set {self.name} had no {name!r} when CoNLS was made. Make CoNLS after the last change to the "
            "set, such as renameArguments, addTerminal or addPrimitive, and give it only trees of that set."
        )


@cache
def _our_primitive(node: Operator) -> Primitive:
    return Primitive(node, operator.mul if node.name == "mul" else node.function, node.function)


class _Call(NamedTuple):
    primitive: Primitive
    arguments: tuple[int, ...]
    result: int


class Program:
    """Each value has a slot. An ADF is expanded at each call, and all its calls share its numbers.

    `numbers` are those that may be fitted, as the trees hold them. The values are those of the compiled tree,
    called `on_columns` or else on each row in Python's numbers. For the latter, arrays stand in until a doubt arises.
    """

    def __init__(
        self, individual: Tree, vocabularies: Sequence[Vocabulary], X: np.ndarray, on_columns: bool
    ) -> None:
        self._trees, self._vocabularies = trees_of(individual, len(vocabularies)), vocabularies
        self._adfs = {vocabulary.name: index for index, vocabulary in enumerate(vocabularies) if index}
        self._individual, self._X, self._rows = individual, X, len(X)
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
        self._held: set[int] = set()
        self._on_columns, self._by_row = on_columns, False
        is_quick_by_row = self._rows <= _FEW_ROWS and not any(
            call.primitive.is_numpys for call in self._calls
        )
        if is_quick_by_row and not on_columns:
            self._go_by_row()

    def on(self, X: np.ndarray) -> "Program":
        """The same on other rows."""
        twin = Program(self._individual, self._vocabularies, X, self._on_columns)
        twin._held = self._held
        return twin

    def _go_by_row(self) -> None:
        self._by_row, self._has_run = True, False
        for slot in self._column_slots.values():
            self._values[slot] = Rows(self._values[slot].tolist())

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
        raise vocabulary.missing(node.value)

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
        for slot, number in zip(self._number_slots.values(), numbers, strict=True):
            self._values[slot] = number
        if self._by_row or self._on_columns:
            self._run(self._caller)
        else:
            try:
                with (errors := FloatErrors()).watching():
                    self._run(partial(Primitive.at_once, rows=self._rows, errors=errors))
            except (RowsNeeded, PrimitiveFailed):
                self._go_by_row()
                self._run(self._caller)
        if (result := _finite_numbers(self._values[self._result], self._rows)) is None:
            failed = (
                call.primitive.name
                for call in self._calls
                if _finite_numbers(self._values[call.result], self._rows) is None
            )
            raise PrimitiveFailed(next(failed, self._trees[0][0].name), "returned no finite number")
        return result.astype(float, copy=False) if result.ndim else np.full(self._rows, result, float)

    @property
    def _caller(self) -> Call:
        return Primitive.on_rows if self._by_row else partial(Primitive.on_columns, rows=self._rows)

    def _run(self, call: Call) -> None:
        values, calls = self._values, self._varying_calls if self._has_run else self._calls
        for index, (primitive, arguments, result) in enumerate(calls):
            try:
                values[result] = call(primitive, [values[slot] for slot in arguments])
            except PrimitiveFailed as failure:
                for earlier, _, slot in calls[:index]:
                    if slot in arguments and earlier.gives_numbers and numbers_in(values[slot]) is None:
                        raise PrimitiveFailed(earlier.name, "returned no real number") from failure
                raise
        self._has_run = True

    def misread_primitives(self) -> list[Primitive]:
        """Those whose latest `values` are not those of the function that they were taken for."""
        return [
            primitive
            for primitive, arguments, result in self._calls
            if primitive.departs_from_function(
                [self._values[slot] for slot in arguments], self._values[result]
            )
        ]

    def hold_isolated_numbers(self) -> list[int]:
        """Holds the numbers beneath a whole argument that cannot move, since no step could move them and succeed.

        Such is the exponent of a negative base. It uses the latest `values`, and returns the numbers' `positions`.
        """
        values, held = self._values, self._held
        for primitive, arguments, result in reversed(self._varying_calls):
            if result in held:
                held.update(arguments)
            elif not (primitive.function and primitive.function.name in _CONTINUOUS):
                inputs = [values[slot] for slot in arguments]
                held.update(
                    slot
                    for place, slot in enumerate(arguments)
                    if slot in self._varying and _is_whole(values[slot])
                    if primitive.is_isolated(inputs, place, self._caller)
                )
        return [position for (_, position), slot in self._number_slots.items() if slot in held]

    def gradients(self) -> np.ndarray:
        """A row for each number, at the latest `values`, by the chain rule from the result down."""
        if any(call.primitive.behaviour.needs_columns for call in self._varying_calls):
            return self._differences()
        values, call = self._values, self._caller
        # Truth values, whole numbers and other objects pass no derivative on.
        floats = {
            slot: numbers
            for slot in self._varying - self._held
            if (numbers := numbers_in(values[slot])) is not None and numbers.dtype.kind == "f"
        }
        adjoints: dict[int, Value] = {self._result: 1.0}
        for primitive, arguments, result in reversed(self._varying_calls):
            if result not in adjoints or result not in floats:
                continue
            inputs = [values[slot] for slot in arguments]
            for place, slot in enumerate(arguments):
                if slot in floats:
                    slope = primitive.slope(inputs, floats[result], place, call)
                    adjoints[slot] = adjoints.get(slot, 0.0) + adjoints[result] * slope
        gradients = np.empty((len(self.numbers), self._rows))
        for row, slot in zip(gradients, self._number_slots.values(), strict=True):
            row[:] = adjoints.get(slot, 0.0)
        # As in the kernels, a derivative that is not finite where the value is counts as 0.
        gradients[~np.isfinite(gradients)] = 0.0
        return gradients

    def _differences(self) -> np.ndarray:
        """Where a primitive mixes the rows, the chain rule does not hold row by row."""
        numbers = np.array([self._values[slot] for slot in self._number_slots.values()], float)
        here, gradients = self.values(numbers.tolist()), np.zeros((len(numbers), self._rows))
        steps = np.diag(step_for(numbers))
        for row, slot, step in zip(gradients, self._number_slots.values(), steps, strict=True):
            if slot not in self._held:
                with suppress(PrimitiveFailed):
                    row[:] = (self.values((numbers + step).tolist()) - here) / step.sum()
        self.values(numbers.tolist())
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


def _finite_numbers(value: Value, rows: int) -> np.ndarray | None:
    numbers = numbers_in(value)
    return (
        numbers
        if numbers is not None and numbers.shape in ((), (rows,)) and np.isfinite(numbers).all()
        else None
    )


def _is_whole(value: Value) -> bool:
    """Whether it is a quantity with whole values. A truth value is none."""
    numbers = numbers_in(value)
    return numbers is not None and numbers.dtype != bool and bool((np.rint(numbers) == numbers).all())
