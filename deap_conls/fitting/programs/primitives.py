"""Calls a primitive of the user's as a compiled tree would: on each row, or on whole columns."""

import math
from collections.abc import Callable, Sequence
from itertools import repeat
from numbers import Real
from types import BuiltinFunctionType
from typing import Any, TypeAlias

import cloudpickle
import numpy as np

from ...trees.functions import Function
from ...trees.nodes import Node
from ...trees.recognition import is_standard, number_from
from .probing import FloatErrors, behaviour_of

# An array or `Rows` with an entry for each row, or one object for all rows. A typed set may pass any object.
Value: TypeAlias = Any
Call: TypeAlias = Callable[["Primitive", Sequence[Value]], Value]
# The root of a float's precision, at which a forward difference loses as much to rounding as to curvature.
_STEP = 1.5e-8


class Rows(list[Value]):
    """What a call for each row has returned. An array would lose the types, which decide what raises an error."""


class PrimitiveFailed(Exception):
    """A primitive raised an error, or returned no number."""

    def __init__(self, name: str, problem: str) -> None:
        super().__init__(f"the primitive {name!r} {problem}")
        self.name = name


class RowsNeeded(Exception):
    """Arrays might give other values here than a call for each row."""


def is_column(value: Value, rows: int) -> bool:
    return type(value) is np.ndarray and value.shape == (rows,)


def numbers_in(value: Value) -> np.ndarray | None:
    """None unless it holds only real numbers."""
    try:
        array = np.asarray(value)
        if array.dtype == object and all(isinstance(entry, Real) for entry in array.flat):
            array = array.astype(float)  # Python's integers have no largest size
    except (ValueError, OverflowError):
        return None
    return array if array.dtype.kind in "biuf" else None


def _are_close(values: np.ndarray, others: np.ndarray) -> bool:
    return bool((abs(values - others) <= 1e-9 * abs(others)).all())


class Primitive:
    """A callable, with the types that its set gives it and, if we know it, the `function` that it computes."""

    def __init__(self, node: Node, implementation: Callable[..., Value], function: Function | None) -> None:
        self.name, self.implementation, self.function = node.name, implementation, function
        self.gives_numbers = node.ret is object or issubclass(node.ret, Real)
        self.is_numpys = isinstance(implementation, np.ufunc | Function)
        self.behaviour = behaviour_of(implementation, node.args)
        self._kinds = ["b" if kind is bool else "f" for kind in node.args]
        self._is_standard = is_standard(implementation)
        self._is_users_code = not (self.is_numpys or isinstance(implementation, BuiltinFunctionType))

    def on_rows(self, arguments: Sequence[Value]) -> Value:
        """The arguments that differ by row are `Rows`."""
        try:
            if Rows not in map(type, arguments):
                return self.implementation(*arguments)
            return Rows(map(self.implementation, *[a if type(a) is Rows else repeat(a) for a in arguments]))
        except Exception as error:
            raise PrimitiveFailed(self.name, f"raised {type(error).__name__}: {error}") from error

    def on_columns(self, arguments: Sequence[Value], rows: int) -> Value:
        """For a script that passes whole columns. A primitive that refuses them is called on each row."""
        try:
            return self.on_rows(self._copied(arguments, rows))
        except PrimitiveFailed:
            if self.behaviour.needs_columns or not any(is_column(a, rows) for a in arguments):
                raise
        values = self.on_rows([Rows(a.tolist()) if is_column(a, rows) else a for a in arguments])
        return np.fromiter(values, object, rows) if (numbers := numbers_in(values)) is None else numbers

    def at_once(self, arguments: Sequence[Value], rows: int, errors: FloatErrors) -> Value:
        """The values of `on_rows`, from arrays and so far faster. `errors` must be watching."""
        kinds = [a.dtype.kind if is_column(a, rows) else None for a in arguments]
        if not any(kinds):
            return self.on_rows(arguments)
        # NumPy's integers overflow, and it adds truth values as "or".
        if not self.is_numpys and any(a and a != b for a, b in zip(kinds, self._kinds, strict=True)):
            raise RowsNeeded
        errors.clear()
        values = self._from_arrays(arguments, rows)
        if values is None:
            errors.clear()
            # As NumPy's floats, so that `errors` sees where the type of a float would matter.
            values = numbers_in(self.on_rows([Rows(a) if is_column(a, rows) else a for a in arguments]))
        elif not self._holds_at_extremes(arguments, values):
            raise RowsNeeded
        if not is_column(values, rows) or not (self.is_numpys or errors <= self.behaviour.harmless_errors):
            raise RowsNeeded
        return values

    def _from_arrays(self, arguments: Sequence[Value], rows: int) -> np.ndarray | None:
        try:
            if self.behaviour.takes_columns:
                values = self.implementation(*self._copied(arguments, rows))
                return values if is_column(values, rows) and values.dtype.kind in "biuf" else None
            if self._is_standard and self.function:  # such as NumPy's sine for that of `math`
                values = self.function.on_floats(*arguments)
                return values if math.isfinite(values.sum()) else None
        except Exception:  # if that has another cause than the arrays, single calls will show it
            pass
        return None

    def _holds_at_extremes(self, arguments: Sequence[Value], values: np.ndarray) -> bool:
        """The user's code may treat arrays apart. A guard that they miss would show in these rows."""
        for row in {values.argmin(), values.argmax()} if self._is_users_code else ():
            single = [a[row].item() if is_column(a, len(values)) else a for a in arguments]
            value = number_from(self.implementation, single)
            if not (math.isclose(value, values[row]) or (math.isnan(value) and math.isnan(values[row]))):
                return False
        return True

    def _copied(self, arguments: Sequence[Value], rows: int) -> Sequence[Value]:
        """The user's code may write into its arguments."""
        return (
            [a.copy() if is_column(a, rows) else a for a in arguments] if self._is_users_code else arguments
        )

    def departs_from_function(self, arguments: Sequence[Value], value: Value) -> bool:
        """Whether it was taken for a function, and these arguments show that it is another."""
        if self.function is None or self._is_standard or (values := numbers_in(value)) is None:
            return False
        expected, is_finite = self.function(*arguments), np.isfinite(values)
        tolerance = 1e-9 * np.max(abs(values * 1.0), where=is_finite, initial=1.0)
        return bool((is_finite & ~np.isclose(values, expected, rtol=1e-6, atol=tolerance)).any())

    def slope(self, arguments: Sequence[Value], value: np.ndarray, place: int, call: Call) -> Value:
        """The derivative in one argument: sympy's if the function gives this `value`, or else a forward difference."""
        if self.function is not None:
            floats = [np.asarray(argument, float) for argument in arguments]
            if self._is_standard or _are_close(self.function.on_floats(*floats), value):
                return self.function.slopes[place](*floats)
        step = step_for(arguments[place])
        for change in (step, -step):  # the first may leave the primitive's domain
            if (moved := self._moved(arguments, place, change, call)) is not None:
                return (moved - value) / change
        return 0.0

    def is_isolated(self, arguments: Sequence[Value], place: int, call: Call) -> bool:
        """Whether it fails or jumps on both sides of this argument, as a negative number's power does at 2."""
        if (value := self._moved(arguments, place, 0.0, call)) is None:
            return False

        def distance(change: Value) -> float:
            moved = self._moved(arguments, place, change, call)
            return math.nan if moved is None else float(np.max(abs(np.subtract(moved, value, dtype=float))))

        # Where it is continuous, a far shorter step gives a far smaller change.
        step = step_for(arguments[place])
        return not any(distance(change) <= distance(1000 * change) / 2 for change in (step, -step))

    def _moved(self, arguments: Sequence[Value], place: int, change: Value, call: Call) -> np.ndarray | None:
        moved = np.asarray(arguments[place]) + change
        if not isinstance(arguments[place], np.ndarray):
            moved = Rows(moved.tolist()) if moved.ndim else float(moved)
        try:
            return numbers_in(call(self, [*arguments[:place], moved, *arguments[place + 1 :]]))
        except PrimitiveFailed:
            return None

    def __getstate__(self) -> dict[str, object]:
        # In plain DEAP a lambda never has to travel to a worker, so here it must be able to.
        return self.__dict__ | {"implementation": cloudpickle.dumps(self.implementation)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state, implementation=cloudpickle.loads(state["implementation"]))


def step_for(argument: Value) -> Value:
    size = abs(np.asarray(argument, float))
    return _STEP * (size + (float(size.sum()) / size.size or 1.0))
