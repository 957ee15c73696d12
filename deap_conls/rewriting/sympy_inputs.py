"""Derived inputs as sympy expressions in the user's columns."""

import math
from collections.abc import Sequence
from contextlib import suppress

import sympy
from sympy.core.symbol import Str

from ..data.derived import Derived, Elapsed, Filled, Indicator, Missing, PerLevel, source_of, values_by_level
from ..data.levels import Level
from ..trees.building import variable_of
from ..trees.nodes import Node, Variable
from ..trees.parsing import parse
from .symbolic import from_sympy, sympy_number


class Label(sympy.AtomicExpr):
    """A level that is text. Unlike sympy's `Str`, it stays text in the code of `lambdify`."""

    is_commutative = True
    text: str

    def __new__(cls, text: str) -> "Label":
        label = super().__new__(cls)
        label.text = text
        return label

    def __getnewargs__(self) -> tuple[str]:
        return (self.text,)

    def _hashable_content(self) -> tuple[str]:
        return (self.text,)

    def _eval_Eq(self, other: sympy.Basic) -> sympy.Basic | None:
        return (
            sympy.S(self.text == str(getattr(other, "text", other)))
            if isinstance(other, Label | Str)
            else None
        )

    def _sympystr(self, _: object) -> str:
        return repr(self.text)

    _numpycode = _scipycode = _pythoncode = _lambdacode = _mpmathcode = _sympystr

    def _sympyrepr(self, _: object) -> str:
        return f"Str({self.text!r})"


class DiffersFromItself(sympy.Ne):
    """Only NaN does. sympy would decide a plain `Ne(x, x)` whenever it rebuilds it, as in a power, and drop the gap."""

    def __new__(cls, lhs: sympy.Basic, rhs: sympy.Basic, **options: bool) -> sympy.Basic:  # type: ignore[misc]
        if lhs.is_Symbol and lhs == rhs:
            return super().__new__(cls, lhs, rhs, evaluate=False)
        return sympy.Ne(lhs, rhs, **options)

    @property
    def negated(self) -> sympy.Basic:
        return sympy.Eq(*self.args, evaluate=False)


def _is(column: sympy.Symbol, level: Level) -> sympy.Basic:
    if level is None:
        return DiffersFromItself(column, column)
    return sympy.Eq(column, Label(level) if isinstance(level, str) else sympy_number(level), evaluate=False)


def input_as_sympy(name: str) -> sympy.Expr:
    """sympy has no dates, so the time since an origin is one symbol, named as it is printed."""
    if not isinstance(name, Derived) or isinstance(name, Elapsed):
        return sympy.Symbol(str(name))
    column = sympy.Symbol(name.column)
    if isinstance(name, Filled):
        pieces = [(sympy_number(name.number), _is(column, None)), (column, True)]
    else:
        # Where no condition holds, a Piecewise is NaN.
        numbers, otherwise = values_by_level(name)
        pieces = [(sympy_number(number), _is(column, level)) for level, number in numbers.items()]
        if not math.isnan(otherwise):
            pieces.append((sympy_number(otherwise), True))
    return sympy.Piecewise(*pieces, evaluate=False)


def _level_in(condition: sympy.Basic) -> tuple[str, Level]:
    if isinstance(condition, sympy.Eq | sympy.Ne) and condition.lhs.is_Symbol:
        if isinstance(condition, sympy.Ne) and condition.lhs == condition.rhs:
            return condition.lhs.name, None
        if isinstance(condition, sympy.Eq) and isinstance(level := condition.rhs, Label | Str | sympy.Number):
            if isinstance(level, sympy.Number):
                return condition.lhs.name, float(level)
            return condition.lhs.name, level.text if isinstance(level, Label) else str(level)
    raise ValueError(f"A formula has no way to write the condition {condition}.")


def _derived_from(piecewise: sympy.Piecewise) -> Derived:
    """The inverse of `input_as_sympy`."""
    *pieces, (otherwise, last) = piecewise.args
    if last is not sympy.true:
        pieces.append((otherwise, last))
    columns, levels = zip(*(_level_in(condition) for _, condition in pieces), strict=True)
    values = [value for value, _ in pieces]
    if len(set(columns)) == 1 and all(value.is_Number for value in values):
        if last is not sympy.true and sorted(values) == [0] * (len(values) - 1) + [1]:
            level = levels[values.index(1)]
            return Missing(columns[0], levels) if level is None else Indicator(columns[0], level, levels)
        if last is not sympy.true:
            return PerLevel(columns[0], dict(zip(levels, map(float, values), strict=True)))
        if levels == (None,) and otherwise == sympy.Symbol(columns[0]):
            return Filled(columns[0], float(values[0]))
        if (values, otherwise) == ([1], 0):
            return Missing(columns[0]) if levels[0] is None else Indicator(columns[0], levels[0])
    raise ValueError(f"A formula has no way to write {piecewise}.")


def _input_named(text: str) -> str:
    with suppress(ValueError):
        first, *others = parse(text)[0]
        if not others and isinstance(first, Variable) and isinstance(first.column.name, Elapsed):
            return first.column.name
    return text


def read_sympy(
    expression: sympy.Expr, columns: Sequence[str], closed: bool
) -> tuple[list[Node], tuple[str, ...]]:
    """As `parse` does for text."""
    found: dict[sympy.Expr, str] = {}
    for piece in expression.atoms(sympy.Piecewise):
        try:
            found[piece] = _derived_from(piece)
        except ValueError:
            if piece.has(Label, Str):  # without levels, it is a conditional of numbers
                raise
    found |= {symbol: _input_named(symbol.name) for symbol in expression.free_symbols}
    sources = sorted(set(map(source_of, found.values())) - set(columns))
    if closed and sources:
        raise ValueError(f"Unknown column {sources[0]!r}. The columns are {', '.join(columns[:20])}.")
    names = (*columns, *sources, *sorted(name for name in found.values() if isinstance(name, Derived)))
    leaves = {part: variable_of(names, names.index(name)).tree[0] for part, name in found.items()}
    return from_sympy(expression, leaves, {}), names
