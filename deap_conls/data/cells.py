"""Tells numbers from labels. A column is read in one way, however long it is."""

import re
import sys
from collections import Counter
from collections.abc import Collection, Sequence
from typing import Literal

import numpy as np

from .levels import LARGEST_WHOLE_FLOAT, spelling

# Text, or from a workbook also a number, a truth value or a date.
Cell = object
# What a column is known to hold.
Role = Literal["label", "group", "number"] | None
MISSING = {"", "na", "n/a", "nan", "null", "#n/a", "?"}
# Among numbers these are gaps too. Among labels they are labels: a treatment may be "none".
NO_NUMBER = {*MISSING, "none", "-"}
# It stands for a workbook's formula whose value was not saved.
UNCALCULATED = "#UNCALCULATED"
_TRUTH = {"true": 1.0, "false": 0.0}
_GROUPING = " '\u2019\u00a0\u202f"
_CODE = re.compile(r"0[0-9]{2,}")
_MONTH_AND_YEAR = re.compile(r"(0?[1-9]|1[0-2])\.((?:19|20)[0-9]{2})")
# So many different values before the point, all from 1 to 12 and before a year, are no coincidence.
_FEWEST_MONTHS = 6


def _number_pattern(decimal: str) -> re.Pattern[str]:
    grouping = f"[{_GROUPING}{',' if decimal == '.' else '.'}]"
    whole = rf"(?:[0-9]+|[1-9][0-9]{{0,2}}(?:{grouping}[0-9]{{3}})+)"
    mantissa = rf"[-+\u2212]?(?:{whole}(?:[{decimal}][0-9]*)?|[{decimal}][0-9]+)"
    exponent = r"[eE][-+\u2212]?[0-9]+|[dD][-+][0-9]{2,3}"  # Fortran writes a D
    return re.compile(rf"{mantissa}(?:{exponent}|[{_GROUPING}]?%)?")


_NUMBER = {decimal: _number_pattern(decimal) for decimal in ".,"}


def is_number(cell: Cell) -> bool:
    return isinstance(cell, int | float | np.number) and not isinstance(cell, bool) and cell == cell


def split_limit(text: str) -> tuple[int, str]:
    """-1 for "<2", 1 for "> 100" and otherwise 0; and the rest of the text."""
    if text[:1] not in ("<", ">", "\u2264", "\u2265"):
        return 0, text
    side = -1 if text[0] in "<\u2264" else 1
    return side, text[1:].removeprefix("=").strip()


def looks_numeric(cell: Cell) -> bool:
    if isinstance(cell, str):
        return any(pattern.fullmatch(split_limit(cell.strip())[1]) for pattern in _NUMBER.values())
    return is_number(cell)


def decimal_marks_of(text: str) -> list[str]:
    """Those under which the text is a number."""
    return [mark for mark, pattern in _NUMBER.items() if pattern.fullmatch(split_limit(text)[1])]


def is_empty(cell: Cell) -> bool:
    return isinstance(cell, str) and not cell.strip()


def tidy(column: Sequence[Cell]) -> list[Cell]:
    """Numbers and stripped text. A date or a truth value is the text that stands for it."""
    return [cell.strip() if type(cell) is str else cell if is_number(cell) else str(cell) for cell in column]


def _with_numbers(column: Sequence[Cell], decimal: str) -> list[Cell]:
    """A float in place of each text that is a number."""
    signs = {decimal: ".", "\u2212": "-", "%": "e-2", "d": "e", "D": "e"}
    translation = str.maketrans({**dict.fromkeys(_GROUPING + ",."), **signs})
    matches = _NUMBER[decimal].fullmatch
    return [
        float(cell.translate(translation)) if type(cell) is str and matches(cell) else cell for cell in column
    ]


def marked_values(markers: Sequence[str]) -> list[Cell]:
    """A marker of gaps that is a number may have either decimal mark."""
    return _with_numbers(_with_numbers(markers, "."), ",")


def without_markers(column: Sequence[Cell], markers: Sequence[str], decimal: str) -> list[Cell]:
    """An empty cell in place of each that marks a gap. A marker that is a number matches it in any spelling."""
    marks = {*markers, *marked_values(markers)}
    values = _with_numbers(column, decimal)
    return [
        "" if cell in marks or value in marks else cell for cell, value in zip(column, values, strict=True)
    ]


def _floats_keep_levels(column: Sequence[Cell], values: Sequence[Cell]) -> bool:
    """They do not keep 1.1 and 1.10 apart, or all digits of a long number."""
    numbers = {cell: value for cell, value in zip(column, values, strict=True) if isinstance(value, float)}
    texts = [cell for cell in numbers if isinstance(cell, str)]
    has_long_number = any(len(re.sub("[^0-9]", "", text).strip("0")) > sys.float_info.dig for text in texts)
    is_exact = all(abs(value) < LARGEST_WHOLE_FLOAT for value in numbers.values())
    return len(set(numbers.values())) == len(numbers) and is_exact and not has_long_number


def _holds_months(column: Sequence[Cell], values: Sequence[Cell]) -> bool:
    """Whether all numbers are written like 06.2021."""
    months, years = set(), set()
    for cell, value in zip(column, values, strict=True):
        if type(cell) is str and (match := _MONTH_AND_YEAR.fullmatch(cell)):
            months.add(match[1])
            years.add(match[2])
        elif is_number(value):
            return False
    return any(month[0] == "0" for month in months) or (len(months) >= _FEWEST_MONTHS and years != {"2000"})


def _in_one_notation(column: Sequence[Cell], values: list[Cell]) -> list[Cell]:
    """Beside 25%, a bare 30 may have lost its sign. Numbers of the rarer notation go back to being text."""
    is_percent = np.array([type(cell) is str and cell[-1:] == "%" for cell in column], bool)
    if not is_percent.any():
        return values
    sizes = np.array([abs(value) if isinstance(value, int | float) else 0.0 for value in values])
    percents, bare = is_percent & (sizes > 0), ~is_percent & (sizes > 0)
    if not (percents.any() and bare.any()):
        return values
    # There is no doubt if the percentages lie among the bare numbers with their sign, and outside them without it.
    low, high = sizes[bare].min(), sizes[bare].max()
    if ((low <= sizes[percents]) & (sizes[percents] <= high) & (100 * sizes[percents] > high)).all():
        return values
    rarer = min(bare, percents, key=np.count_nonzero)
    return [spelling(c) if is_rare else v for c, v, is_rare in zip(column, values, rarer, strict=True)]


def convert(
    column: Sequence[Cell], decimal: str, role: Role = None, levels: Collection[str] = ()
) -> np.ndarray:
    """Floats if every cell is a number, a truth value or a gap; otherwise objects, with NaN for gaps.

    Where most cells are numbers, those are floats and the others text, so that a fault can be named.
    A group's cells are numbers only if all are, and floats keep them. The known `levels` are never gaps.
    """
    values = _in_one_notation(column, _with_numbers(column, decimal))
    texts = Counter(value.lower() for value in values if type(value) is str)
    words = Counter({text: count for text, count in texts.items() if text not in NO_NUMBER})
    numbers = len(values) - texts.total()
    if words and not numbers and words.keys() <= _TRUTH.keys() and role != "label":
        return np.array([_TRUTH.get(str(value).lower(), np.nan) for value in values])
    # Codes such as 00417 and months such as 06.2021 are no quantities.
    is_code = role != "number" and (
        any(type(cell) is str and cell[:1] == "0" and _CODE.fullmatch(cell) for cell in column)
        or _holds_months(column, values)
    )
    is_label = role == "label" or (role == "group" and (words or not _floats_keep_levels(column, values)))
    if is_label or is_code or words.total() > numbers:
        labels = [cell if type(cell) is str else spelling(cell) for cell in column]
        return np.array(
            [np.nan if label.lower() in MISSING and label not in levels else label for label in labels],
            dtype=object,
        )
    if texts:
        values = [np.nan if type(value) is str and value.lower() in NO_NUMBER else value for value in values]
    return np.array(values, dtype=object if words else float)
