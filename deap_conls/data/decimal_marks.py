"""Finds a file's decimal mark. The wrong one would make 1,125 a thousand times too large or too small."""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import islice

from .cells import NO_NUMBER, Cell, decimal_marks_of, looks_numeric

_SAMPLE_CELLS = 200
_USUAL_MARK_BY_SEPARATOR: dict[str | None, str] = {",": ".", ";": ","}
# A day 13.05, a month 2021.06, a version 2.1 and a list 1,2 are written like this, under either decimal mark.
_PAIR = re.compile(r"((19|20)?[0-9]{1,2})[.,]((19|20)?[0-9]{1,2})")


def _with_marks(column: Sequence[Cell]) -> Iterator[tuple[str, list[str]]]:
    """Each different text that has a point or a comma, with the decimal marks under which it is a number."""
    for cell in dict.fromkeys(column):
        if type(cell) is str and ("," in cell or "." in cell):
            yield cell, decimal_marks_of(cell)


def _holds_numbers(column: Sequence[Cell]) -> bool:
    filled = list(islice((cell for cell in column if str(cell).lower() not in NO_NUMBER), _SAMPLE_CELLS))
    return 2 * sum(map(looks_numeric, filled)) > len(filled)


def find_decimal(
    columns: Mapping[str, Sequence[Cell]],
    lines: Sequence[int],
    separator: str | None,
    measured: Collection[str],
) -> str:
    """The mark that the measurements show. It refuses a column such as 1,125 that the file does not settle.

    Short pairs of numbers only hint at the mark, unless their column is known to be `measured`.
    """
    shown, hinted = Counter[str](), Counter[str]()
    ambiguous = {}
    for name, column in columns.items():
        if not _holds_numbers(column):
            continue
        single_readings = ((cell, marks[0]) for cell, marks in _with_marks(column) if len(marks) == 1)
        if marks := dict(islice(single_readings, _SAMPLE_CELLS)):
            is_measurement = name in measured or not all(map(_PAIR.fullmatch, marks))
            (shown if is_measurement else hinted).update(marks.values())
        elif cell := next((cell for cell, marks in _with_marks(column) if marks), None):
            ambiguous[name] = cell
    usual = _USUAL_MARK_BY_SEPARATOR.get(separator)
    decimal = max(".,", key=lambda mark: (shown[mark], mark == usual and mark in hinted, hinted[mark]))
    if not shown and ambiguous and usual == ".":
        decimal = usual
    for name, cell in ambiguous.items():
        if decimal in cell:
            is_settled = len(shown) == 1 if shown else decimal == usual
        else:  # it would separate thousands
            is_settled = len(shown) == 1 and usual in (None, decimal)
        if not is_settled:
            raise ValueError(
                f"{cell!r} in line {lines[columns[name].index(cell)]}, column {name!r}, can be read in two ways. "
                "Name the decimal mark: --decimal . or --decimal ,"
            )
    return decimal
