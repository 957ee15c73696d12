"""Chooses the columns and rows of a file to fit on, and says what was left out."""

import re
from argparse import Namespace
from collections.abc import Collection, Iterable
from typing import NamedTuple

import numpy as np
import pandas as pd

from ..data.cells import is_number
from ..data.encoding import MAX_LEVELS
from ..data.table_files import TableFile, folded, read_table

_IDENTIFIER = re.compile(
    r"(?i:(.*[ _.-])?(id|index|idx|key|no\.|nr\.?|#|serial|zip)|row|run|sample|"
    r"(row|sample|serial)[ _]?(no|number))|.*[a-z]I[dD]"
)
_TOTAL, _MEAN = re.compile(r"(?i)((grand )?totals?|sum):?"), re.compile(r"(?i)(mean|average):?")
_DATE_NAME = re.compile(r"(?i)(.*[ _.-])?date")
_DATE = re.compile(r"[0-9]{1,4}([-/.])([0-9]{1,2}|[A-Za-z]{3})\1[0-9]{1,4}([ T].*)?|[0-9]{1,2}:[0-9]{2}.*")
# As in "v [km/h]" and "v (km/h)".
UNIT_IN_HEADER = re.compile(r"(.*?)\s*[\[(](.*)[\])]")


class Selection(NamedTuple):
    X: pd.DataFrame
    y: pd.Series
    weights: pd.Series | None
    sigma: pd.Series | None

    def take(self, rows: np.ndarray) -> "Selection":
        weights, sigma = (None if column is None else column[rows] for column in (self.weights, self.sigma))
        return Selection(self.X[rows], self.y[rows], weights, sigma)


def read(options: Namespace, wanted: Collection[str], labels: Collection[str] = ()) -> TableFile:
    flags = {name: getattr(options, name) for name in ("encoding", "separator", "decimal", "sheet")}
    return read_table(options.file, wanted=wanted, labels=labels, **flags)


def find_column(frame: pd.DataFrame, name: str) -> str:
    """By its exact name, or else regardless of case, spacing and a unit, if that leaves no doubt."""
    if name in frame:
        return name
    matches = [column for column in frame if folded(column) == folded(name)]
    matches = matches or [c for c in frame if (parts := UNIT_IN_HEADER.fullmatch(c)) and parts[1] == name]
    if len(matches) != 1:
        advice = " If these are not split as they should be, pass --separator." * any(
            re.search("[;,|\t]", c) for c in frame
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
    return not pd.api.types.is_numeric_dtype(column) and not any(map(is_number, column.dropna()))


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


def _reason_to_skip(name: str, column: pd.Series, is_listed: bool) -> str | None:
    filled = column.dropna()
    if filled.empty:
        return "it is empty"
    if holds_labels(column):
        first, levels = filled.iloc[0], column.nunique(dropna=False)
        if not isinstance(first, str) or (_DATE.fullmatch(first) and not is_listed):
            return f"it holds dates, such as {str(first)[:30]!r}"
        if levels > max(2, min(MAX_LEVELS, len(column) // 2)):
            return f"it holds {levels:,} different texts, such as {first[:30]!r}, which is too many for categories"
        if filled.nunique() == 1:
            return f"it holds only the text {first[:30]!r}"
    if is_listed or not pd.api.types.is_numeric_dtype(column) or (filled.astype(float) % 1).any():
        return None
    if _DATE_NAME.fullmatch(name):
        return "it looks like dates (to use it, list it in --columns)"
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
    close = (cells - values.mean()[cells.index]).abs() <= 0.51 * last_places + 1e-3 * values.std()[
        cells.index
    ]
    return any(map(_MEAN.fullmatch, words.values())) and bool(close.all())


def _without_summaries(frame: pd.DataFrame, notes: list[str]) -> pd.DataFrame:
    def is_labelled(row: int) -> bool:
        return any(
            isinstance(cell, str) and (_TOTAL.fullmatch(cell) or _MEAN.fullmatch(cell))
            for cell in frame.iloc[row]
        )

    start = len(frame)
    while start > max(1, len(frame) - 4) and is_labelled(start - 1):
        start -= 1
    lines: list[int] = []
    for place in range(start, len(frame)):
        if _is_summary(frame.iloc[place], frame.iloc[:place].drop(index=lines)):
            lines.append(frame.index[place])
    notes += [f"Left out row {line}: it is a summary of the rows above." for line in lines]
    return frame.drop(index=lines).infer_objects() if lines else frame


def select(frame: pd.DataFrame, options: Namespace, notes: list[str]) -> Selection:
    """Adds to `notes`."""
    target, frame = find_column(frame, options.target), _without_summaries(frame, notes)
    weights, sigma, group = (
        name and find_column(frame, name) for name in (options.weights, options.sigma, options.group)
    )
    taken = {target, weights, sigma, group, *find_columns(frame, options.exclude)}
    inputs = [
        name
        for name in (find_columns(frame, options.columns) if options.columns else frame)
        if name not in taken
    ]
    for name in list(inputs):
        if reason := _reason_to_skip(name, frame[name], bool(options.columns)):
            if options.columns:
                raise ValueError(f"Column {name!r} cannot be an input: {reason}.")
            notes.append(f"Left out column {name!r}: {reason}.")
            inputs.remove(name)
    if not inputs:
        raise ValueError(" ".join(["No column is left as an input.", *notes]))
    labels = {
        group,
        target if options.classify else None,
        *(name for name in inputs if holds_labels(frame[name])),
    }
    advice = dict.fromkeys(inputs, " Correct it, or leave the column out with --exclude.")
    advice[target] = " If it holds classes, pass --classify." * holds_labels(frame[target])
    needed = [target, *filter(None, (weights, sigma))]
    inputs = (
        [name for name in frame if name in (*inputs, group)]
        if not options.columns
        else [*inputs, *filter(None, [group])]
    )
    table = pd.DataFrame(
        {
            name: frame[name] if name in labels else numbers(frame, name, advice.get(name, ""))
            for name in (*inputs, *needed)
        }
    )
    for checked, reason in (
        ([target], "they have no target"),
        (list(table) * options.drop_missing, "they have missing values"),
    ):
        if (missing := table[checked].isna().any(axis=1)).any():
            notes.append(
                f"Left out {missing.sum()} of {len(table)} rows, the first in row {missing.idxmax()}: {reason}."
            )
            table = table[~missing]
    for name in needed:
        if table[name].isna().any():
            raise ValueError(
                f"Column {name!r} has a missing value in row {table[name].isna().idxmax()}. "
                "Pass --drop-missing to leave such rows out."
            )
    for name in inputs:
        if (gaps := table[name].isna()).any():
            rule = (
                "they are a level of their own"
                if name in labels
                else "a formula that uses it fills them with the median"
            )
            notes.append(
                f"Column {name!r} has {gaps.sum()} gap(s), the first in row {gaps.idxmax()}: {rule}."
            )
    if len(table) < 2:
        raise ValueError(f"The table has {len(table)} usable row(s); a fit needs at least 2.")
    return Selection(table[inputs], table[target], table.get(weights), table.get(sigma))
