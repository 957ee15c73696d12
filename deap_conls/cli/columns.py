"""Reads a command's file, finds its columns by name, and tells which of them are measurements."""

import re
from argparse import Namespace
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress

import numpy as np
import pandas as pd

from ..data.cells import UNCALCULATED, Role, is_number, looks_numeric, split_limit
from ..data.date_cells import DateOptions, holds_times, read_times
from ..data.derived import Elapsed, is_measured, source_of
from ..data.encoding import MAX_LEVELS
from ..data.gap_codes import find_gap_code
from ..data.names import folded, split_unit
from ..data.table_files import TableFile, read_table
from ..results.exports.code import holds_text
from ..results.exports.spreadsheet import column_letters
from ..results.model import Model

_IDENTIFIER = re.compile(
    r"(?i:(.*[ _.-])?(id|index|idx|key|no\.|nr\.?|#|serial|zip)|row([ _.]?names?)?|run|sample|"
    r"(row|sample|serial)[ _]?(no|number))|.*[a-z]I[dD]"
)
_FILE_FLAGS = ("encoding", "separator", "decimal", "sheet", "skip_rows", "missing")
_DATE_NAME = re.compile(r"(?i)(.*[ _.-])?date")
_LOOKS_LIKE_DATES = "it looks like dates (to use it, name their --date-format and list it in --columns)"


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
    roles: dict[str, Role] = {source_of(name): "number" for name in inputs}
    roles |= {source_of(name): "label" for name in inputs if isinstance(name, Elapsed) or holds_text(name)}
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


def names_in(text: str) -> list[str]:
    """The columns that a flag may mean, before the file is read: the text itself, or the variables of a formula."""
    with suppress(ValueError):
        return list(dict.fromkeys([text, *Model.parse(text).variables]))
    return [text]


def formula_in(frame: pd.DataFrame, text: str) -> tuple[Model, dict[str, str]] | None:
    """If the text is no column but a formula of columns, that formula and the column of each of its names."""
    with suppress(ValueError):
        find_column(frame, text)
        return None
    if len(names_in(text)) == 1:
        return None
    formula = Model.parse(text)
    try:
        return formula, {name: find_column(frame, name) for name in formula.variables}
    except ValueError as error:
        raise ValueError(f"{text!r} is neither a column nor a formula of columns. {error}") from None


def computed(
    frame: pd.DataFrame, formula: Model, columns: Mapping[str, str], options: Namespace
) -> pd.Series:
    """The formula in each row, and a gap where one of its columns has one."""
    inputs = pd.DataFrame({name: numbers(frame, column) for name, column in columns.items()})
    refuse_gap_codes(inputs, options)
    complete = inputs.dropna()
    values = pd.Series(formula.predict(complete) if len(complete) else [], complete.index, float)
    if not np.isfinite(values).all():
        row = np.isfinite(values).idxmin()
        cells = ", ".join(f"{name} is {value:g}" for name, value in inputs.loc[row].items())
        raise ValueError(f"{formula} has no finite value in row {row}, where {cells}.")
    return values.reindex(frame.index)


def located(model: Model, file: TableFile, target: str, options: Namespace) -> Model:
    """With what a saved model knows of its file."""
    cells = {name: f"{column_letters(file.places[name])}{file.first_row}" for name in model.variables}
    return model.with_training(target=target, cells=cells, gap_markers=tuple(options.missing))


def holds_labels(column: pd.Series) -> bool:
    """A few words among numbers are a fault in a measurement, and not labels."""
    return column.dtype.kind not in "biufMm" and not any(
        is_number(cell) or str(cell) == UNCALCULATED for cell in column.dropna()
    )


def _has_too_many_levels(column: pd.Series) -> bool:
    return column.nunique(dropna=False) > max(2, min(MAX_LEVELS, len(column) // 2))


def _is_digits(cell: object) -> bool:
    """As is 030, which has been kept as text because it may be a code."""
    return isinstance(cell, str) and cell.isascii() and cell.isdigit()


def holds_padded_numbers(column: pd.Series) -> bool:
    return all(map(_is_digits, column.dropna())) and _has_too_many_levels(column)


def _why_no_number(text: str) -> str:
    if text == UNCALCULATED:
        return "a formula whose value was not saved. Open the workbook in a spreadsheet program, and save it."
    if looks_numeric(text) and not split_limit(text)[0]:
        return "which is not written like the other numbers. Check its percent sign and its decimal mark."
    return "which is not a number. If it marks a gap, name it with --missing."


def numbers(frame: pd.DataFrame, name: str, advice: str = "") -> pd.Series:
    column = frame[name]
    if not pd.api.types.is_numeric_dtype(column) and not all(map(_is_digits, column.dropna())):
        for line, cell in column.dropna().items():
            if not is_number(cell):
                raise ValueError(
                    f"Column {name!r} holds {str(cell)[:60]!r} in row {line}, {_why_no_number(str(cell))}{advice}"
                )
    column = column.astype(float)
    if np.isinf(column).any():
        raise ValueError(f"Column {name!r} is infinite in row {np.isinf(column).idxmax()}.")
    return column


def refuse_gap_codes(frame: pd.DataFrame, options: Namespace, known_values: Collection[float] = ()) -> None:
    """The columns' other values, and the `known_values`, show which numbers are far out."""
    for name, column in frame.select_dtypes("float").items():
        values = column.to_numpy(float)
        if code := find_gap_code(values[~np.isin(values, options.not_missing)], known_values):
            rows = column.index[values == code]
            raise ValueError(
                f"Column {name!r} holds {code:.15g} in {len(rows)} row(s), the first being row {rows[0]}, far outside "
                f"its other values. If it marks a gap, pass --missing={code:.15g}. "
                f"If it was measured, pass --not-missing={code:.15g}."
            )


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
        if holds_padded_numbers(column):
            if _DATE_NAME.fullmatch(name):
                return _LOOKS_LIKE_DATES
            reason = "it holds codes with leading zeros (to use them as numbers, list it in --columns)"
            return None if is_listed else reason
        if _has_too_many_levels(column):
            if all(map(looks_numeric, filled)):
                return f"it holds limits or numbers such as {first[:30]!r}, which --decimal may settle"
            levels = column.nunique(dropna=False)
            return f"it holds {levels:,} different texts, such as {first[:30]!r}, which is too many for categories"
        if filled.nunique() == 1:
            return f"it holds only the text {first[:30]!r}"
    if is_listed or not pd.api.types.is_numeric_dtype(column) or (filled.astype(float) % 1).any():
        return None
    if _DATE_NAME.fullmatch(name):
        return _LOOKS_LIKE_DATES
    if (_IDENTIFIER.fullmatch(name) or re.match(r"(?i)unnamed", name)) and (
        filled.is_unique or name.lower().endswith("id")
    ):
        return "it looks like an identifier (to use it, list it in --columns)"
    return None
