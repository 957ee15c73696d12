"""A formula for Excel, LibreOffice and Google Sheets. It refers to cells, and holds no column's name."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress

import numpy as np
import sympy
from sympy.printing.printer import Printer

from ...data.cells import MISSING, convert, marked_values
from ...data.derived import Derived, Elapsed, Filled, Indicator, Missing, PerLevel, source_of
from ...data.levels import MOMENT, Level, level_key
from ...rewriting.symbolic import to_sympy
from ...trees.nodes import Node
from .code import Arithmetic, holds_text, inputs_of

# Excel's limits, which are the lowest.
_LONGEST = 8192
_DEEPEST = 64
_LAST_COLUMN = "XFD"
_LAST_ROW = 2**20
_LONGEST_TEXT = 255
# Excel's DATE adds 1,900 to a year before 1900, and counts a 29 February 1900 that never was.
_FIRST_RELIABLE_DAY = np.datetime64("1900-03-01")
_FUNCTIONS = {"log": "LN"} | {
    name: name.upper()
    for name in "exp sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh erf erfc gamma Abs sign Min Max And Or".split()
}


class _Printer(Arithmetic, Printer):
    # A spreadsheet reads -A2^2 as (-A2)^2, so powers are function calls.
    square_root, power = "SQRT", "POWER"
    choice = "IF({}, {}, {})"
    relations: Mapping[str, str] = {"==": "=", "!=": "<>"}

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


def _text(text: str) -> str:
    if len(text) > _LONGEST_TEXT:
        raise ValueError(f"A level has {len(text)} characters; a spreadsheet formula takes {_LONGEST_TEXT}.")
    return '"' + text.replace('"', '""') + '"'


def _days(moment: np.datetime64) -> float:
    return float((moment - np.datetime64("1899-12-30")) / np.timedelta64(1, "D"))


def _as_number(text: str) -> float | None:
    """What a spreadsheet makes of this text when it opens a file: of 00512, 1e-05, TRUE or a date."""
    if re.fullmatch(MOMENT, text):
        with suppress(ValueError):
            return _days(np.datetime64(text))
    (value,) = convert([text], ".", "number").tolist()
    return value if isinstance(value, float) and math.isfinite(value) else None


def _by_level(cell: str, values: Mapping[Level, float], otherwise: str) -> str:
    """A cell that holds a number is an error if several levels would have become that number."""
    text = f'TRIM(SUBSTITUTE(IFERROR({cell},""),"\u00a0"," "))'
    texts = {key: value for level, value in values.items() if (key := level_key(level)) is not None}
    numbers = [(number, value) for key, value in texts.items() if (number := _as_number(key)) is not None]

    def look_up(matches: str, found: Iterable[float]) -> str:
        one = f"SUMPRODUCT({matches}*{{{_listed(found)}}})/(SUMPRODUCT({matches}*1)=1)"
        return one if otherwise == "NA()" else f"IF(SUMPRODUCT({matches}*1),{one},{otherwise})"

    formula = (
        look_up(f"EXACT({text},{{{','.join(map(_text, texts))}}})", texts.values()) if texts else otherwise
    )
    if None in values:
        gaps = ",".join(map(_text, sorted(MISSING - {key.lower() for key in texts})))
        formula = f"IF(SUMPRODUCT(EXACT(LOWER({text}),{{{gaps}}})*1),{values[None]!r},{formula})"
    if numbers:
        keys, found = zip(*numbers, strict=True)
        formula = f"IF(OR(ISNUMBER({cell}),ISLOGICAL({cell})),{look_up(f'({cell}*1={{{_listed(keys)}}})', found)},{formula})"
    return f"({formula})"


def _listed(numbers: Iterable[float]) -> str:
    return ",".join(map(repr, numbers))


def _unless_marked(cell: str, gap_markers: Sequence[str]) -> str:
    """The cell, or where it holds a marker the error #N/A, which the rules for gaps take as one."""
    tests = [
        f"EXACT({cell},{_text(value)})" if isinstance(value, str) else f"{cell}={value!r}"
        for value in marked_values(gap_markers)
    ]
    return f"IF(OR({','.join(tests)}),NA(),{cell})" if tests else cell


def _derived(name: Derived, cell: str) -> str:
    if isinstance(name, Filled):
        known = f"OR(ISNUMBER({cell}),ISLOGICAL({cell}))" if name.number in (0, 1) else f"ISNUMBER({cell})"
        return f"IF({known},{cell},{name.number!r})"
    if isinstance(name, Elapsed):
        if name.origin is None:
            return f"({cell}*86400/{name.seconds!r})"
        start = np.datetime64(name.origin)
        day = max(start.astype("datetime64[D]"), _FIRST_RELIABLE_DAY)
        later = float((start - day) / np.timedelta64(1, "D"))
        return f"(({cell}-DATE({day.item():%Y,%m,%d}){-later + 0.0:+})*86400/{name.seconds!r})"
    if isinstance(name, PerLevel):
        return _by_level(cell, name.numbers, "NA()")
    if isinstance(name, Indicator):
        key = level_key(name.level) or ""
        # Other levels matter only if they would become the same number.
        number = _as_number(key)
        twins = [
            other
            for other in name.levels
            if number is not None and _as_number(level_key(other) or "") == number
        ]
        return _by_level(cell, dict.fromkeys(twins, 0.0) | {name.level: 1.0}, "0")
    if holds_text(name):
        return _by_level(
            cell, {level: 0.0 for level in name.levels if str(level).lower() in MISSING} | {None: 1.0}, "0"
        )
    return f"IF(OR(ISNUMBER({cell}),ISLOGICAL({cell})),0,1)"


def _nesting(formula: str) -> int:
    calls = [0]
    deepest = 0
    for match in re.finditer(r'"(?:[^"]|"")*"|[A-Z]?\(|\)', formula):
        if match[0] == ")":
            calls.pop()
        elif match[0][-1] == "(":
            is_call = match[0] != "("
            calls.append(calls[-1] + 1 if is_call else calls[-1])
            deepest = max(deepest, calls[-1])
    return deepest


def to_spreadsheet(
    tree: Sequence[Node],
    columns: Sequence[str],
    cells: Mapping[str, str] | None,
    gap_markers: Sequence[str] = (),
) -> str:
    if cells is None:
        cells = {name: f"{column_letters(i)}2" for i, name in enumerate(columns)}
    symbols = {}
    checks = {}
    for name in inputs_of(tree):
        column = source_of(name)
        if column not in cells:
            raise ValueError(f"cells has no cell for the column {column!r}.")
        cell = _unless_marked(_checked(cells[column], column), gap_markers)
        symbols[name] = sympy.Symbol(_derived(name, cell) if isinstance(name, Derived) else cell)
        if isinstance(name, Indicator | Missing) and name.known:
            # This term is 0 at a known level, and an error at any other. One for each column keeps the formula short.
            checks[column] = _by_level(cell, dict.fromkeys(name.known, 0.0), "NA()")
    text = "+".join([_Printer().doprint(to_sympy(tree, symbols)), *checks.values()])
    # Levels, in quotes, keep their spaces and their letter case.
    parts = re.split(r'("(?:[^"]|"")*")', text)
    formula = "=" + "".join(part if i % 2 else part.replace(" ", "").upper() for i, part in enumerate(parts))
    if len(formula) > _LONGEST:
        raise ValueError(f"The formula has {len(formula):,} characters; spreadsheets take {_LONGEST:,}.")
    if (depth := _nesting(formula)) > _DEEPEST:
        raise ValueError(f"The formula nests {depth} calls; spreadsheets take {_DEEPEST}.")
    return formula
