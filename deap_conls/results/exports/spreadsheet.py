"""A formula for Excel, LibreOffice and Google Sheets. It refers to cells, and holds no column's name."""

import re
from collections.abc import Mapping, Sequence

import sympy
from sympy.printing.printer import Printer

from ...data.columns import Level
from ...data.derived import Derived, Filled, Indicator, PerLevel, number_text
from ...rewriting.symbolic import to_sympy
from ...trees.nodes import Node
from .code import Arithmetic, holds_text, inputs_of

# Excel's limits, which are the lowest.
_LONGEST, _DEEPEST, _LAST_COLUMN, _LAST_ROW, _LONGEST_TEXT = 8192, 64, "XFD", 2**20, 255
_FUNCTIONS = {"log": "LN"} | {
    name: name.upper()
    for name in "exp sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh erf erfc gamma Abs sign Min Max".split()
}


class _Printer(Arithmetic, Printer):
    # A spreadsheet reads -A2^2 as (-A2)^2, so powers are function calls.
    square_root, power = "SQRT", "POWER"

    def _print_Symbol(self, symbol: sympy.Symbol) -> str:
        return symbol.name

    def _print_NaN(self, _: sympy.Expr) -> str:
        return "NA()"

    _print_Infinity = _print_NegativeInfinity = _print_NaN

    def _print_Basic(self, e: sympy.Basic) -> str:
        if type(e).__name__ not in _FUNCTIONS:
            raise ValueError(f"Spreadsheets have no function for {type(e).__name__}.")
        return f"{_FUNCTIONS[type(e).__name__]}({', '.join(map(self._print, e.args))})"


def column_letters(index: int) -> str:
    return (column_letters(index // 26 - 1) if index >= 26 else "") + chr(ord("A") + index % 26)


def _checked(cell: str, name: str) -> str:
    if not (match := re.fullmatch(r"\$?([A-Za-z]+)\$?([1-9][0-9]*)", cell)):
        raise ValueError(f"{cell!r} is not a cell reference such as B2.")
    if (len(match[1]), match[1].upper()) > (3, _LAST_COLUMN) or int(match[2]) > _LAST_ROW:
        raise ValueError(
            f"Column {name!r} would be in cell {cell}, but a sheet ends at {_LAST_COLUMN}{_LAST_ROW}."
        )
    return cell.upper()


def _text(level: Level) -> str:
    text = level if isinstance(level, str) else "" if level is None else number_text(level)
    if len(text) > _LONGEST_TEXT:
        raise ValueError(f"A level has {len(text)} characters; a spreadsheet formula takes {_LONGEST_TEXT}.")
    return '"' + text.replace('"', '""') + '"'


def _derived(name: Derived, cell: str) -> str:
    if isinstance(name, Filled):
        known = f"OR(ISNUMBER({cell}),ISLOGICAL({cell}))" if name.number in (0, 1) else f"ISNUMBER({cell})"
        return f"IF({known},{cell},{name.number!r})"
    if isinstance(name, Indicator):
        return f"IF(EXACT({cell},{_text(name.level)}),1,0)"
    if isinstance(name, PerLevel):
        # The division makes an error of an unknown level.
        matches = f"EXACT({cell},{{{','.join(map(_text, name.numbers))}}})"
        return f"(SUMPRODUCT({matches}*{{{','.join(map(repr, name.numbers.values()))}}})/SUMPRODUCT({matches}*1))"
    return f'IF(OR({cell}="",{cell}="NA"),1,0)' if holds_text(name) else f"IF(ISNUMBER({cell}),0,1)"


def _nesting(formula: str) -> int:
    calls, deepest = [0], 0
    for match in re.finditer(r'"(?:[^"]|"")*"|[A-Z]?\(|\)', formula):
        if match[0] == ")":
            calls.pop()
        elif match[0][-1] == "(":
            calls.append(calls[-1] + (match[0] != "("))
            deepest = max(deepest, calls[-1])
    return deepest


def to_spreadsheet(tree: Sequence[Node], columns: Sequence[str], cells: Mapping[str, str] | None) -> str:
    if cells is None:
        cells = {name: f"{column_letters(i)}2" for i, name in enumerate(columns)}
    symbols = {}
    for name in inputs_of(tree):
        column = name.column if isinstance(name, Derived) else name
        if column not in cells:
            raise ValueError(f"cells has no cell for the column {column!r}.")
        cell = _checked(cells[column], column)
        symbols[name] = sympy.Symbol(_derived(name, cell) if isinstance(name, Derived) else cell)
    text = _Printer().doprint(to_sympy(tree, symbols))
    # Levels, in quotes, keep their spaces and their letter case.
    parts = re.split(r'("(?:[^"]|"")*")', text)
    formula = "=" + "".join(part if i % 2 else part.replace(" ", "").upper() for i, part in enumerate(parts))
    if len(formula) > _LONGEST:
        raise ValueError(f"The formula has {len(formula):,} characters; spreadsheets take {_LONGEST:,}.")
    if (depth := _nesting(formula)) > _DEEPEST:
        raise ValueError(f"The formula nests {depth} calls; spreadsheets take {_DEEPEST}.")
    return formula
