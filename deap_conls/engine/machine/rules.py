"""Turns a function's sympy expression, and sympy's derivatives of it, into instructions.

A rule has a forward part, which computes the value, and a backward part, which multiplies the
incoming adjoint by each partial derivative. Its registers are local: the arguments, the adjoint,
then one for each instruction. The kernels know no calculus.
"""

import math
import threading
from collections.abc import Iterable
from functools import reduce
from typing import NamedTuple

import numpy as np
import sympy

from ...trees.functions import ALL_FUNCTIONS, MAX_ARITY, Function, numeric_function
from . import instructions as op
from .externals import CALLBACK, add_external
from .signatures import Floats, IntegerTable

_UNARY = {
    sympy.Abs: op.ABS,
    sympy.sign: op.SIGN,
    sympy.exp: op.EXP,
    sympy.log: op.LOG,
    sympy.sin: op.SIN,
    sympy.cos: op.COS,
    sympy.tan: op.TAN,
    sympy.tanh: op.TANH,
    sympy.atan: op.ATAN,
    sympy.asin: op.ASIN,
}
_ADJOINT, _VALUE = sympy.Dummy("adjoint"), sympy.Dummy("value")
_LONGEST_POWER_BY_MULTIPLYING = 64

# The columns of `Library.rules`. The adjoints of the arguments follow RESULT.
START, BACKWARD, END, RESULT = range(4)


class Library(NamedTuple):
    rules: IntegerTable  # a row for each function's code; END is 0 until its rule is derived
    steps: IntegerTable  # (operation, a, b)
    literals: Floats  # for each LITERAL step, its number
    callback: int


class _Rule:
    def __init__(self, function: Function) -> None:
        self.name = function.name
        self.steps: dict[tuple[int, int, int, float], int] = {}
        self.registers = {symbol: i for i, symbol in enumerate((*function.arguments, _ADJOINT))}
        self.first_register = len(self.registers)
        self.result = self.registers[_VALUE] = self.lower(function.expression)
        self.forward_steps = len(self.steps)
        self.adjoints = [
            self.lower(_ADJOINT * partial.subs(function.expression, _VALUE)) for partial in function.partials
        ]

    def emit(self, operation: int, a: int, b: int | None = None, literal: float = 0.0) -> int:
        step = (operation, a, a if b is None else b, literal)
        return self.steps.setdefault(step, self.first_register + len(self.steps))

    def lower(self, expression: sympy.Expr) -> int:
        if expression not in self.registers:
            self.registers[expression] = self._lower(expression)
        return self.registers[expression]

    def _lower(self, e: sympy.Expr) -> int:
        if e.is_number:
            return self.emit(op.LITERAL, 0, literal=float(e))
        if e.is_Add:
            return reduce(lambda a, b: self.emit(op.ADD, a, b), map(self.lower, e.args))
        if e.is_Mul or (e.is_Pow and e.exp.is_Number and e.exp < 0):
            return self._product(e)
        if e.is_Pow:
            return self._power(e.base, e.exp)
        if isinstance(e, sympy.Min | sympy.Max):
            operation = op.MINIMUM if isinstance(e, sympy.Min) else op.MAXIMUM
            return reduce(lambda a, b: self.emit(operation, a, b), map(self.lower, e.args))
        if isinstance(e, sympy.Heaviside) and e.args[1] == sympy.S.Half:
            return self.lower((1 + sympy.sign(e.args[0], evaluate=False)) / 2)
        if e.func in _UNARY:
            return self.emit(_UNARY[e.func], self.lower(e.args[0]))
        if isinstance(e, sympy.Piecewise):
            return self._pieces(e)
        return self._external(e)

    def _pieces(self, e: sympy.Piecewise) -> int:
        """Each piece is let through where its condition is the first that holds."""
        result = None
        for value, condition in reversed(e.args):
            if condition is sympy.true:
                result = self.lower(value)
                continue
            otherwise = self.emit(op.LITERAL, 0, literal=math.nan) if result is None else result
            holds = self._truth(condition)
            taken = self.emit(op.GATE, holds, self.lower(value))
            result = self.emit(op.ADD, taken, self.emit(op.GATE, self._negation(holds), otherwise))
        assert result is not None
        return result

    def _negation(self, truth: int) -> int:
        return self.emit(op.EQUAL, truth, self.lower(sympy.S.Zero))

    def _truth(self, condition: sympy.Basic) -> int:
        """1 where the condition holds, and otherwise 0."""
        if isinstance(condition, sympy.And | sympy.Or):
            operation = op.MINIMUM if isinstance(condition, sympy.And) else op.MAXIMUM
            return reduce(lambda a, b: self.emit(operation, a, b), map(self._truth, condition.args))
        if not condition.is_Relational:
            return self._truth(condition.to_nnf())
        a, b = self.lower(condition.lhs), self.lower(condition.rhs)
        if condition.rel_op in ("==", "!="):
            equal = self.emit(op.EQUAL, a, b)
            return equal if condition.rel_op == "==" else self._negation(equal)
        less = self.emit(op.LESS, a, b) if "<" in condition.rel_op else self.emit(op.LESS, b, a)
        return self.emit(op.MAXIMUM, less, self.emit(op.EQUAL, a, b)) if "=" in condition.rel_op else less

    def _product(self, e: sympy.Expr) -> int:
        # The adjoint is divided first, so that the partials of a quotient share one division.
        factors = sorted(sympy.Mul.make_args(e), key=lambda factor: factor != _ADJOINT)
        below = [f for f in factors if f.is_Pow and f.exp.is_Number and f.exp < 0]
        first, *above = [f for f in factors if f not in below] or [sympy.S.One]
        result = self.lower(first)
        for factor in below:
            result = self.emit(op.DIVIDE, result, self.lower(factor.base**-factor.exp))
        for factor in above:
            result = self.emit(op.MULTIPLY, result, self.lower(factor))
        return result

    def _power(self, base: sympy.Expr, exponent: sympy.Expr) -> int:
        x = self.lower(base)
        if exponent == sympy.S.Half:
            return self.emit(op.SQRT, x)
        if not (exponent.is_Integer and exponent <= _LONGEST_POWER_BY_MULTIPLYING):
            return self.emit(op.POWER, x, self.lower(exponent))
        result = x
        for bit in bin(int(exponent))[3:]:
            result = self.emit(op.MULTIPLY, result, result)
            if bit == "1":
                result = self.emit(op.MULTIPLY, result, x)
        return result

    def _external(self, e: sympy.Expr) -> int:
        inputs = list(dict.fromkeys(argument for argument in e.args if argument.free_symbols))
        if len(inputs) > 2 or not all(isinstance(argument, sympy.Expr) for argument in inputs):
            inputs = sorted(e.free_symbols, key=str)
        if len(inputs) > 2:
            raise ValueError(
                f"{self.name} uses {e}, which runs through NumPy and so may have two inputs at most."
            )
        names = (sympy.Dummy(real=True), sympy.Dummy(real=True))
        try:
            operation = add_external(
                numeric_function(names, e.xreplace(dict(zip(inputs, names, strict=False))))
            )
        except (NameError, TypeError, NotImplementedError) as error:
            raise ValueError(f"{self.name} needs {e}, which NumPy and SciPy cannot compute.") from error
        return self.emit(operation, self.lower(inputs[0]), self.lower(inputs[-1]))


_rules: dict[int, _Rule] = {}
_lock = threading.Lock()
_library: Library | None = None


def library_for(codes: Iterable[int]) -> Library:
    """The rules of these functions, and of all that were asked for before."""
    global _library
    with _lock:
        missing = {code: _Rule(ALL_FUNCTIONS[code]) for code in codes if code not in _rules}
        if missing or _library is None:
            _rules.update(missing)
            table = np.zeros((len(ALL_FUNCTIONS), RESULT + 1 + MAX_ARITY), np.int64)
            steps: list[tuple[int, int, int, float]] = [(op.LITERAL, 0, 0, 0.0)]
            for code, rule in _rules.items():
                start = len(steps)
                steps += rule.steps
                row = [start, start + rule.forward_steps, len(steps), rule.result, *rule.adjoints]
                table[code, : len(row)] = row
            operations = np.array([step[:3] for step in steps], np.int64)
            _library = Library(table, operations, np.array([step[3] for step in steps]), CALLBACK)
        return _library
