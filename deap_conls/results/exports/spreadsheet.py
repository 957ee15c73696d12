"""A formula for Excel, LibreOffice and Google Sheets. It refers to cells, and holds no names."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import sympy
from sympy.printing.printer import Printer

from ...trees.nodes import Node
from ...rewriting.symbolic import to_sympy
from .code import Arithmetic

_LONGEST = 8192
_FUNCTIONS = {"log": "LN"} | {
    name: name.upper()
    for name in "exp sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh erf erfc gamma Abs sign Min Max".split()
}


class _Printer(Arithmetic, Printer):
    # A spreadsheet reads -A2^2 as (-A2)^2, so powers are function calls.
    square_root, power = "SQRT", "POWER"

    def _print_Symbol(self, symbol: sympy.Symbol) -> str:
        return symbol.name

    def _print_NaN(self, _: Any) -> str:
        return "NA()"

    _print_Infinity = _print_NegativeInfinity = _print_NaN

    def _print_Basic(self, e: Any) -> str:
        if type(e).__name__ not in _FUNCTIONS:
            raise ValueError(f"Spreadsheets have no function for {type(e).__name__}.")
        return f"{_FUNCTIONS[type(e).__name__]}({', '.join(map(self._print, e.args))})"


def _column_letters(index: int) -> str:
    return (_column_letters(index // 26 - 1) if index >= 26 else "") + chr(ord("A") + index % 26)


def to_spreadsheet(tree: Sequence[Node], columns: Sequence[str], cells: Mapping[str, str] | None) -> str:
    if cells is None:
        cells = {name: f"{_column_letters(i)}2" for i, name in enumerate(columns)}
    for cell in cells.values():
        if not re.fullmatch(r"\$?[A-Za-z]{1,3}\$?[1-9][0-9]*", cell):
            raise ValueError(f"{cell!r} is not a cell reference such as B2.")
    try:
        expression = to_sympy(tree, {name: sympy.Symbol(cell) for name, cell in cells.items()})
    except KeyError as error:
        raise ValueError(f"cells has no cell for the column {error}.") from None
    formula = "=" + _Printer().doprint(expression).replace(" ", "").upper()
    if len(formula) > _LONGEST:
        raise ValueError(f"The formula has {len(formula):,} characters; spreadsheets take {_LONGEST:,}.")
    return formula
