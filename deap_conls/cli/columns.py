"""Reads a command's file, finds its columns by name, and tells which of them are measurements."""

import re
from argparse import Namespace
from collections.abc import Collection, Iterable

import numpy as np
import pandas as pd

from ..data.cells import Role, is_number
from ..data.date_cells import DateOptions, holds_times, read_times
from ..data.derived import Elapsed, is_measured, source_of
from ..data.encoding import MAX_LEVELS
from ..data.names import folded, split_unit
from ..data.table_files import TableFile, read_table
from ..results.exports.code import holds_text

_IDENTIFIER = re.compile(
    r"(?i:(.*[ _.-])?(id|index|idx|key|no\.|nr\.?|#|serial|zip)|row([ _.]?names?)?|run|sample|"
    r"(row|sample|serial)[ _]?(no|number))|.*[a-z]I[dD]"
)
_TOTAL = re.compile(r"(?i)((grand )?totals?|sum):?")
_MEAN = re.compile(r"(?i)(mean|average):?")
_FILE_FLAGS = ("encoding", "separator", "decimal", "sheet", "skip_rows", "missing")
_MOST_SUMMARY_ROWS = 4
_DATE_NAME = re.compile(r"(?i)(.*[ _.-])?date")


def date_options(options: Namespace) -> DateOptions:
    return DateOptions(options.date_format, options.dates, options.first_year)


def read(
    options: Namespace,
    wanted: Collection[str],
    inputs: Collection[str] = (),
    groups: Iterable[str | None] = (),
) -> TableFile:
    """A model's `inputs` say how their columns are read. The cells of `groups` are levels, even if they are numbers."""
    flags = {name: getattr(options, name) for name in _FILE_FLAGS}
    roles: dict[str, Role] = {source_of(name): "number" for name in inputs if not isinstance(name, Elapsed)}
    roles |= {source_of(name): "label" for name in inputs if holds_text(name)}
    roles |= dict.fromkeys(filter(None, groups), "group")
    levels = {level for name in inputs for level in getattr(name, "levels", ()) if isinstance(level, str)}
    return read_table(options.file, wanted=wanted, roles=roles, levels=levels, **flags)


def inputs_for(frame: pd.DataFrame, inputs: Collection[str], options: Namespace) -> pd.DataFrame:
    """The columns that a model's inputs are read off."""
    chosen = frame[[]].copy()
    for name in sorted(inputs, key=is_measured):
        column = find_column(frame, source_of(name))
        if isinstance(name, Elapsed):
            chosen[name.column] = read_times(frame[column], date_options(options))
        else:
            chosen[source_of(name)] = numbers(frame, column) if is_measured(name) else frame[column]
    return chosen


def find_column(frame: pd.DataFrame, name: str) -> str:
    """By its exact name, or else regardless of case, spacing and a unit, if that leaves no doubt."""
    if name in frame:
        return name
    matches = [column for column in frame if folded(column) == folded(name)]
    matches = matches or [column for column in frame if split_unit(column)[0] == name]
    matches = matches or [column for column in frame if folded(split_unit(column)[0]) == folded(name)]
    if len(matches) != 1:
        advice = (
            " If these are not split as they should be, pass --separator."
            if any(re.search("[;,|\t]", c) for c in frame)
            else ""
        )
        raise ValueError(
            f"There is no column {name!r}. The columns are: {', '.join(map(repr, frame.columns[:40]))}.{advice}"
        )
    return matches[0]


def find_columns(frame: pd.DataFrame, names: Iterable[str]) -> list[str]:
    parts = (part for name in names for part in ([name] if name in frame else name.split(",")))
    return list(dict.fromkeys(find_column(frame, part) for part in parts))


def holds_labels(column: pd.Series) -> bool:
    """A few words among numbers are a fault in a measurement, and not labels."""
    return column.dtype.kind not in "biufMm" and not any(map(is_number, column.dropna()))


def numbers(frame: pd.DataFrame, name: str, advice: str = "") -> pd.Series:
    column = frame[name]
    if not pd.api.types.is_numeric_dtype(column):
        for line, cell in column.dropna().items():
            if not is_number(cell):
                raise ValueError(
                    f"Column {name!r} holds {str(cell)[:60]!r} in row {line}, which is not a number.{advice}"
                )
    column = column.astype(float)
    if np.isinf(column).any():
        raise ValueError(f"Column {name!r} is infinite in row {np.isinf(column).idxmax()}.")
    return column


def reason_to_skip(name: str, column: pd.Series, is_listed: bool, dates: DateOptions) -> str | None:
    filled = column.dropna()
    if filled.empty:
        return "it is empty"
    if holds_times(column, dates):
        return (
            None
            if is_listed
            else f"it holds dates, such as {str(filled.iloc[0])[:30]!r} (to use it, list it in --columns)"
        )
    if holds_labels(column):
        first = str(filled.iloc[0])
        levels = column.nunique(dropna=False)
        if levels > max(2, min(MAX_LEVELS, len(column) // 2)):
            return f"it holds {levels:,} different texts, such as {first[:30]!r}, which is too many for categories"
        if filled.nunique() == 1:
            return f"it holds only the text {first[:30]!r}"
    if is_listed or not pd.api.types.is_numeric_dtype(column) or (filled.astype(float) % 1).any():
        return None
    if _DATE_NAME.fullmatch(name):
        return "it looks like dates (to use it, name their --date-format and list it in --columns)"
    if (_IDENTIFIER.fullmatch(name) or re.match(r"(?i)unnamed", name)) and (
        filled.is_unique or name.lower().endswith("id")
    ):
        return "it looks like an identifier (to use it, list it in --columns)"
    return None


def _is_summary(row: pd.Series, above: pd.DataFrame) -> bool:
    """A rating may be "average" too, so such a row must hold the means of the rows above it."""
    words = {
        name: cell for name, cell in row.items() if isinstance(cell, str) and not above[name].eq(cell).any()
    }
    if any(map(_TOTAL.fullmatch, words.values())):
        return True
    values = above.apply(pd.to_numeric, errors="coerce")
    cells = pd.to_numeric(row, errors="coerce").dropna()
    last_places = cells.map(lambda cell: 10.0 ** -len(f"{cell:.12g}".partition(".")[2]))
    # A mean is rounded to its last place, and may come from rows that had more digits than the file shows.
    tolerances = 0.51 * last_places + 1e-3 * values.std()[cells.index]
    close = (cells - values.mean()[cells.index]).abs() <= tolerances
    return any(map(_MEAN.fullmatch, words.values())) and bool(close.all())


def without_summaries(frame: pd.DataFrame, notes: list[str]) -> pd.DataFrame:
    def is_labelled(row: int) -> bool:
        return any(
            isinstance(cell, str) and (_TOTAL.fullmatch(cell) or _MEAN.fullmatch(cell))
            for cell in frame.iloc[row]
        )

    start = len(frame)
    while start > max(1, len(frame) - _MOST_SUMMARY_ROWS) and is_labelled(start - 1):
        start -= 1
    lines: list[int] = []
    for place in range(start, len(frame)):
        if _is_summary(frame.iloc[place], frame.iloc[:place].drop(index=lines)):
            lines.append(frame.index[place])
    notes += [f"Left out row {line}: it is a summary of the rows above." for line in lines]
    return frame.drop(index=lines).infer_objects() if lines else frame
