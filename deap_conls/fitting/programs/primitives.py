"""Calls a primitive of the user's on all rows at once, with the result that a call for each row would have."""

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
from ...trees.recognition import ORDINARY_NUMBERS, agree, number_from, probes_for

# An array with an entry for each row, or one object for all rows. A typed set may pass any kind of object.
Value: TypeAlias = Any
# The root of a float's precision, at which a forward difference loses as much to rounding as to curvature.
_STEP = 1.5e-8
_MOST_PROBES = 40


class PrimitiveFailed(Exception):
    """A primitive raised an error, or returned no number."""

    def __init__(self, name: str, problem: str) -> None:
        super().__init__(f"the primitive {name!r} {problem}")
        self.name = name


def is_column(value: Value, rows: int) -> bool:
    return type(value) is np.ndarray and value.shape == (rows,)


class Primitive:
    """A callable, with the types that its set gives it and, if we know it, the `function` that it computes."""

    def __init__(self, node: Node, implementation: Callable[..., Value], function: Function | None) -> None:
        self.name, self.implementation, self.function = node.name, implementation, function
        self._takes_truth = [kind is bool for kind in node.args]
        self._gives_numbers = node.ret is object or issubclass(node.ret, Real)
        self._whole_type = node.ret if node.ret in (bool, int) else None
        self._is_numpys = isinstance(implementation, np.ufunc | Function)
        self._may_write = not (self._is_numpys or isinstance(implementation, BuiltinFunctionType))
        with np.errstate(all="ignore"):
            self._probe(node.args)

    def _probe(self, types: Sequence[type]) -> None:
        """A primitive may swallow the error that an array causes, so its result is compared with single calls."""
        probes = probes_for(types[:4], ORDINARY_NUMBERS)
        probes = [
            (*probe, *repeat(1.3, len(types) - 4)) for probe in probes[:: len(probes) // _MOST_PROBES + 1]
        ]
        one_by_one = np.array([number_from(self.implementation, arguments) for arguments in probes])
        columns = [np.array(column) for column in zip(*probes, strict=True)]
        at_once = self._on_arrays(columns, len(probes))
        shortened = self._on_arrays([column[:0:-1] for column in columns], len(probes) - 1)
        self.never_works = at_once is None and not np.isfinite(one_by_one).any()
        if at_once is None or shortened is None:
            self._takes_arrays = self._needs_arrays = False
            return
        # Such as a running sum, in which a row's value depends on the other rows.
        self._needs_arrays = not agree(shortened, at_once[:0:-1])
        both = np.isfinite(one_by_one + at_once)
        self._takes_arrays = self._needs_arrays or agree(at_once[both], one_by_one[both])

    def __call__(self, arguments: Sequence[Value], rows: int) -> Value:
        if not any(is_column(argument, rows) for argument in arguments):
            return self._once(arguments)
        # Python adds truth values as numbers, where NumPy takes their "or".
        arguments = [
            argument.astype(int)
            if is_column(argument, rows) and argument.dtype == bool and not keep
            else argument
            for argument, keep in zip(arguments, self._takes_truth, strict=True)
        ]
        values = self._on_arrays(arguments, rows) if self._takes_arrays else None
        if values is None:
            values = self._by_definition(arguments)
        if values is None:
            return self._row_by_row(arguments, rows, np.arange(rows))
        if self._is_numpys or self._needs_arrays or math.isfinite(values.sum()):
            return values
        # Where NumPy gives infinity, Python raises an error, which is what a protected function waits for.
        is_doubtful = ~np.isfinite(values)
        for argument in arguments:
            is_doubtful &= argument == argument  # a NaN that is merely passed on
        values = values.copy()
        values[is_doubtful] = self._row_by_row(arguments, rows, np.flatnonzero(is_doubtful))
        return values

    def _on_arrays(self, arguments: Sequence[Value], rows: int) -> np.ndarray | None:
        if self._may_write:
            arguments = [argument.copy() if is_column(argument, rows) else argument for argument in arguments]
        try:
            values = self.implementation(*arguments)
        except Exception:  # most likely it takes no arrays; if it is more, single calls show that
            return None
        return values if is_column(values, rows) and values.dtype.kind in "biuf" else None

    def _by_definition(self, arguments: Sequence[Value]) -> np.ndarray | None:
        if self.function is None:
            return None
        try:
            values = self.function.on_floats(*(np.asarray(argument, float) for argument in arguments))
        except (TypeError, ValueError, OverflowError):  # an argument that is no number
            return None
        return values.astype(self._whole_type) if self._whole_type else values

    def _row_by_row(self, arguments: Sequence[Value], rows: int, chosen: np.ndarray) -> np.ndarray:
        cells = (a[chosen].tolist() if is_column(a, rows) else repeat(a, len(chosen)) for a in arguments)
        results = list(map(self._once, zip(*cells, strict=True)))
        is_numeric = all(isinstance(result, Real | np.bool_) for result in results)
        return np.array(results) if is_numeric else np.fromiter(results, object, len(results))

    def _once(self, arguments: Sequence[Value]) -> Value:
        try:
            value = self.implementation(*arguments)
        except Exception as error:
            raise PrimitiveFailed(self.name, f"raised {type(error).__name__}: {error}") from error
        if type(value) is float:
            return value
        value = value[()] if type(value) is np.ndarray else value
        if self._gives_numbers and not isinstance(value, Real | np.bool_):
            raise PrimitiveFailed(self.name, f"returned {value!r:.60}, which is no real number")
        return value

    def slope(self, arguments: Sequence[Value], value: Value, place: int, rows: int) -> Value:
        """The derivative in one argument: sympy's for a known function, and otherwise a forward difference."""
        if self.function is not None:
            return self.function.slopes[place](*(np.asarray(argument, float) for argument in arguments))
        size = abs(arguments[place])
        step = _STEP * (size + (float(np.mean(size)) or 1.0))
        for change in (step, -step):  # the first may leave the primitive's domain
            moved = [*arguments[:place], arguments[place] + change, *arguments[place + 1 :]]
            try:
                return (self(moved, rows) - value) / change
            except PrimitiveFailed:
                continue
        return 0.0

    def __getstate__(self) -> dict[str, object]:
        # In plain DEAP a lambda never has to travel to a worker, so here it must be able to.
        return self.__dict__ | {"implementation": cloudpickle.dumps(self.implementation)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state, implementation=cloudpickle.loads(state["implementation"]))
