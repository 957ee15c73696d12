"""What the code printers share."""

import json
import re
from collections.abc import Callable, Collection, Mapping, Sequence

import sympy

from ...data.derived import Derived
from ...trees.nodes import Node, Variable

_WORD = r"[A-Za-z]\w*"


def inputs_of(tree: Sequence[Node]) -> list[str]:
    return list(dict.fromkeys(node.column.name for node in tree if isinstance(node, Variable)))


def holds_text(name: str) -> bool:
    """Whether an input is read off a column of text."""
    return isinstance(name, Derived) and any(isinstance(level, str) for level in name.levels)


def derived_identifiers(tree: Sequence[Node], variables: Sequence[str]) -> dict[Derived, str]:
    derived = (name for name in inputs_of(tree) if isinstance(name, Derived))
    return {name: f"arg{i}" for i, name in enumerate(derived, len(variables))}


def identifiers(names: Sequence[str], reserved: Collection[str], pattern: str = _WORD) -> dict[str, str]:
    """A safe identifier for each name: the name itself where possible."""
    safe = re.compile(r"(?!arg\d+$)" + pattern, re.ASCII).fullmatch
    return {name: name if safe(name) and name not in reserved else f"arg{i}" for i, name in enumerate(names)}


def check_function_name(name: str, reserved: Collection[str], pattern: str = _WORD) -> None:
    if re.fullmatch(r"arg\d+", name) or identifiers([name], reserved, pattern)[name] != name:
        raise ValueError(f"{name!r} cannot be the function's name; use a plain word that is not reserved.")


def legend(names: dict[str, str]) -> list[str]:
    """Lines for a comment. Escaping leaves nothing in them that could end it."""
    escaped = {name: json.dumps(name).replace("/", r"\u002f") for name in names}
    return [f"{identifier}: {escaped[name]}" for name, identifier in names.items() if name != identifier]


def _is_divisor(factor: sympy.Expr) -> bool:
    return bool(factor.is_Pow and factor.exp.is_Number and factor.exp.is_negative)


class Arithmetic:
    """Prints sums, products and floats as they stand. sympy's own methods rebuild them, which evaluates."""

    _print: Callable[[sympy.Basic], str]

    def _factor(self, e: sympy.Expr) -> str:
        text = self._print(e)
        return (
            f"({text})"
            if e.is_Add or e.is_Mul or text.startswith("-") or (e.is_Pow and e.exp == -1)
            else text
        )

    def _print_Float(self, number: sympy.Number) -> str:
        return repr(float(number))

    _print_Integer = _print_Zero = _print_Rational = _print_Half = _print_One = _print_NegativeOne = (
        _print_Float
    )
    _print_Pi = _print_Exp1 = _print_NumberSymbol = _print_Float

    def _print_Add(self, e: sympy.Add, order: str | None = None) -> str:
        first, *others = (self._print(term) for term in sorted(e.args, key=lambda term: term.is_Number))
        return first + "".join(f" - {text[1:]}" if text.startswith("-") else f" + {text}" for text in others)

    def _print_Mul(self, e: sympy.Expr) -> str:
        factors = list(sympy.Mul.make_args(e))
        sign = ""
        if factors[0].is_Number and factors[0].is_negative:
            factors[0] = -factors[0]
            sign = "-"
        below = [f for f in factors if _is_divisor(f)]
        above = [self._factor(f) for f in factors if not _is_divisor(f) and f != 1]
        divisors = [self._factor(f.base) if f.exp == -1 else self._raise(f.base, -f.exp) for f in below]
        return sign + "/".join(["*".join(above) or "1.0", *divisors])

    def _print_Pow(self, e: sympy.Pow, rational: bool = False) -> str:
        return self._print_Mul(e) if e.exp == -1 else self._raise(e.base, e.exp)

    def _raise(self, base: sympy.Expr, exponent: sympy.Expr) -> str:
        if exponent is sympy.S.Half:
            return f"{self.square_root}({self._print(base)})"
        return f"{self.power}({self._print(base)}, {self._print(exponent)})"

    def _print_Piecewise(self, e: sympy.Piecewise) -> str:
        text = self._print(sympy.nan)
        for value, condition in reversed(e.args):
            if condition is sympy.true:
                text = self._print(value)
            else:
                text = self.choice.format(self._print(condition), self._print(value), text)
        return text

    def _print_Relational(self, e: sympy.Rel) -> str:
        return f"({self._print(e.lhs)} {self.relations.get(e.rel_op, e.rel_op)} {self._print(e.rhs)})"

    square_root: str
    power: str
    choice: str  # a format for the condition and the two branches
    relations: Mapping[str, str] = {}  # those that are not spelled as in Python
