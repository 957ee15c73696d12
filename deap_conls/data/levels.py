"""The levels of a category. A level is its text, trimmed and with plain spaces, and a date has one spelling."""

import re
from decimal import Decimal
from numbers import Integral
from typing import TypeAlias

import numpy as np

from .columns import RawColumn, cells_of, is_gap, is_real

# A category's label, or None for a gap. A float stands for its shortest text.
Level: TypeAlias = str | float | None
# A date and time, with what may be left out of it: a time of midnight, and a fraction of zeros.
MOMENT = r"(\d{4}-\d\d-\d\d)(?:[ T](?:00:00(?::00(?:\.0*)?)?|(\d\d:\d\d:\d\d(?:\.\d*[1-9])?)\.?0*))?"
LARGEST_WHOLE_FLOAT = 2**53


def number_text(number: float, digits: int | None = None) -> str:
    if digits:
        return f"{number:.{digits}g}"
    return str(int(number)) if number.is_integer() and abs(number) < 1e15 else repr(number)


def _is_rounded_by_float(cell: object) -> bool:
    return (
        isinstance(cell, Decimal) and cell != cell.to_integral_value() and Decimal(repr(float(cell))) != cell
    )


def spelling(cell: object) -> str:
    if _is_rounded_by_float(cell):
        return str(cell)
    if isinstance(cell, Integral | np.bool_) or (is_real(cell) and float(cell).is_integer()):  # type: ignore[arg-type]
        return str(int(cell))  # type: ignore[call-overload]
    if is_real(cell):
        return str(cell) if isinstance(cell, np.floating) else repr(float(cell))  # type: ignore[arg-type]
    text = " ".join(str(cell).split())
    if moment := re.fullmatch(MOMENT, text):
        return " ".join(filter(None, moment.groups()))
    return text


def level_key(level: Level) -> str | None:
    """The number 4 and the text "4" are one level, since files do not tell them apart."""
    return None if level is None else spelling(level)


def level_codes(values: RawColumn, label: str) -> tuple[np.ndarray, list[Level]]:
    """Each row's place among the sorted levels. These are all numbers or all text, and a gap comes last."""
    import pandas as pd

    cells = cells_of(values, label)
    missing = is_gap(values)
    # NumPy makes floats of pandas's whole numbers with gaps, which rounds the long ones.
    if hasattr(values, "iloc") and cells.dtype.kind == "f" and values.dtypes != cells.dtype:
        cells = np.asarray(values.astype(object)).ravel()
    codes, distinct = pd.factorize(cells[~missing])
    distinct = distinct.astype(cells.dtype) if cells.dtype.kind == "f" else distinct
    found: list[str] | list[float] = list(map(spelling, distinct))
    if all(
        is_real(cell) and abs(cell) < LARGEST_WHOLE_FLOAT and not _is_rounded_by_float(cell)
        for cell in distinct
    ):
        found = list(map(float, found))
    levels: list[Level] = list(np.unique(np.array(found, dtype=object)))
    places = {level: place for place, level in enumerate(levels)}
    result = np.full(len(cells), len(levels))
    result[~missing] = np.array([places[level] for level in found], int)[codes]
    return result, levels + ([None] if missing.any() else [])
