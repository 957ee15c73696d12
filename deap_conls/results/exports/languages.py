"""How C and Fortran write numbers, functions and derived inputs."""

import math
import re
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import sympy

from ...data.derived import Derived, Elapsed, Filled, values_by_level
from ...data.levels import Level, level_key
from ...trees.conditions import IF_ELSE
from ...trees.functions import Function
from ...trees.graphs import Step
from ...trees.text import ATOM, INFIX, SUM
from .code import Arithmetic

COMMON_CALLS = {
    name: name
    for name in "exp log sin cos tan asin acos atan atan2 sinh cosh tanh asinh acosh atanh erf erfc".split()
}


class Code(NamedTuple):
    text: str
    level: int = ATOM  # how tightly it binds

    def within(self, level: int) -> str:
        return self.text if self.level >= level else f"({self.text})"


class Language(Arithmetic):
    """How a language writes numbers and functions, in one precision."""

    language: str
    calls: Mapping[str, str]  # the library's name for each of sympy's functions that it has

    def __init__(self, dtype: str) -> None:
        self.is_single = dtype == "float32"

    def literal(self, digits: str) -> str:
        raise NotImplementedError

    def not_finite(self, number: float) -> str:
        raise NotImplementedError

    def number(self, number: float) -> str:
        if not math.isfinite(number):
            return self.not_finite(number)
        limits = np.finfo(np.float32)
        if self.is_single and number and not float(limits.tiny) <= abs(number) <= float(limits.max):
            raise ValueError(f"The formula's number {number:g} is beyond the range of float32. Use float64.")
        return self.literal(str(np.float32(number)) if self.is_single else repr(number))

    def _print(self, e: sympy.Basic) -> str:
        if e.is_Symbol:
            return e.name
        if e.is_number and not isinstance(e, sympy.Rel):
            return self.number(float(e))
        for kind, print_it in (
            (sympy.Add, self._print_Add),
            (sympy.Mul, self._print_Mul),
            (sympy.Pow, self._print_Pow),
            (sympy.Piecewise, self._print_Piecewise),
            (sympy.Rel, self._print_Relational),
        ):
            if isinstance(e, kind):
                return print_it(e)
        return self._call(type(e).__name__, *map(self._print, e.args))

    def _raise(self, base: sympy.Expr, exponent: sympy.Expr) -> str:
        if exponent in (2, 3):
            return f"({'*'.join([self._factor(base)] * int(exponent))})"
        return super()._raise(base, exponent)

    def _call(self, name: str, first: str, *others: str) -> str:
        if name in ("Min", "Max"):
            # The libraries' own drop a NaN, where NumPy passes it on.
            for other in others:
                is_first = f"{first} {'<' if name == 'Min' else '>'} {other} {self.relations['Or']} {self.is_nan(first)}"
                first = self.choice.format(is_first, first, other)
            return first
        if name == "sign":
            zero, one = self.number(0.0), self.number(1.0)
            negative = self.choice.format(f"{first} < {zero}", f"-{one}", first)
            return self.choice.format(f"{first} > {zero}", one, negative)
        if name in ("And", "Or"):
            return f"({f' {self.relations[name]} '.join([first, *others])})"
        if name not in self.calls:
            raise ValueError(f"{self.language}'s math library lacks a function of this model: {name}.")
        return self.call(self.calls[name], first, *others)

    def is_nan(self, text: str) -> str:
        return f"{text} {self.relations.get('!=', '!=')} {text}"

    def call(self, name: str, *arguments: str) -> str:
        return f"{name}({', '.join(arguments)})"

    def whole_power(self, base: Code, exponent: int) -> Code | None:
        """None if it is written like any other power."""
        return None

    def applied(self, function: Function, arguments: list[Code]) -> Code:
        """The function's definition, with these in the place of its formal arguments."""
        definition = self._print(function.expression)
        is_call = bool(re.fullmatch(r"\w+\(u0(, u1)?\)", definition))
        texts = [argument.text if is_call else argument.within(ATOM) for argument in arguments]
        text = re.sub(r"\bu([0-9])\b", lambda match: texts[int(match[1])], definition)
        return Code(text, ATOM if is_call or function.expression.is_Function else SUM)

    def reads(self, own: Step) -> list[int]:
        """How often the step's code names each argument."""
        if own.name in INFIX or own.function is IF_ELSE.function:
            return [1] * len(own.arguments)
        definition = self._print(own.function.expression)
        return [len(re.findall(rf"\b{formal}\b", definition)) for formal in own.function.arguments]

    def has_text(self, argument: str, level: bytes) -> str:
        """A gap is the empty string."""
        raise NotImplementedError

    def _has_level(self, argument: str, level: Level, is_text: bool) -> str:
        if is_text:
            return self.has_text(argument, (level_key(level) or "").encode())
        return self.is_nan(argument) if level is None else f"{argument} == {self.number(float(level))}"

    def derived(self, name: Derived, argument: str, is_text: bool) -> list[tuple[str, str]]:
        """Values with their conditions. The first has none, and holds where no other does."""
        if isinstance(name, Filled):
            return [(argument, ""), (self.number(name.number), self.is_nan(argument))]
        if isinstance(name, Elapsed):
            if self.is_single and name.origin:
                raise ValueError(f"float32 cannot hold the date {name.column!r} to the minute. Use float64.")
            start = name.start.astype(np.int64) / 1e6  # from microseconds
            return [(f"({argument} - ({self.number(float(start))}))/{self.number(float(name.seconds))}", "")]
        numbers, otherwise = values_by_level(name)
        if self.is_single and any(isinstance(own, float) and abs(own) > 2**24 for own in numbers):
            raise ValueError(f"float32 cannot tell the levels of {name.column!r} apart. Use float64.")
        cases = [(self.number(n), self._has_level(argument, level, is_text)) for level, n in numbers.items()]
        return [(self.number(otherwise), ""), *cases]
