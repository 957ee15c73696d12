"""Chooses the columns and rows of a file to fit on, and says what was left out."""

import datetime
import re
from argparse import Namespace
from collections.abc import Collection, Iterable
from typing import NamedTuple

import numpy as np
import pandas as pd

from ..data.cells import Role, convert, is_number, looks_numeric, split_limit
from ..data.date_cells import looks_like_time, read_times
from ..data.derived import Elapsed, is_measured, source_of
from ..data.encoding import MAX_LEVELS
from ..data.names import folded, split_unit
from ..data.table_files import TableFile, read_table
from ..results.exports.code import holds_text
from ..runtime.storage import Json

_IDENTIFIER = re.compile(
    r"(?i:(.*[ _.-])?(id|index|idx|key|no\.|nr\.?|#|serial|zip)|row([ _.]?names?)?|run|sample|"
    r"(row|sample|serial)[ _]?(no|number))|.*[a-z]I[dD]"
)
_TOTAL, _MEAN = re.compile(r"(?i)((grand )?totals?|sum):?"), re.compile(r"(?i)(mean|average):?")
_DATE_NAME = re.compile(r"(?i)(.*[ _.-])?date")


class Selection(NamedTuple):
    X: pd.DataFrame
    y: pd.Series
    weights: pd.Series | None
    sigma: pd.Series | None
    censored: pd.Series | None
    sigma_x: pd.DataFrame  # a column for each input that has errors

    def take(self, rows: np.ndarray) -> "Selection":
        return Selection(*(None if part is None else part[rows] for part in self))  # type: ignore[arg-type]

    @property
    def measurements(self) -> Json:
        """As arguments of a regressor's `fit`."""
        return {"sigma": self.sigma, "censored": self.censored, "sigma_x": dict(self.sigma_x.items()) or None}

    def measured(self) -> "Selection":
        """Without the censored rows, which have no error to score."""
        return self if self.censored is None else self.take((self.censored == 0).to_numpy())


def read(options: Namespace, wanted: Collection[str], inputs: Collection[str] = ()) -> TableFile:
    """A model's `inputs` say how their columns are read."""
    flags = {name: getattr(options, name) for name in ("encoding", "separator", "decimal", "sheet")}
    roles: dict[str, Role] = {source_of(name): "number" for name in inputs if not isinstance(name, Elapsed)}
    roles |= {source_of(name): "label" for name in inputs if holds_text(name)}
    roles |= {options.group: "group"} if getattr(options, "group", None) and not inputs else {}
    levels = {level for name in inputs for level in getattr(name, "levels", ()) if isinstance(level, str)}
    return read_table(options.file, wanted=wanted, roles=roles, levels=levels, **flags)


def inputs_for(frame: pd.DataFrame, inputs: Collection[str], options: Namespace) -> pd.DataFrame:
    """The columns that a model's inputs are read off."""
    chosen = frame[[]].copy()
    for name in sorted(inputs, key=is_measured):
        column = find_column(frame, source_of(name))
        if isinstance(name, Elapsed):
            chosen[name.column] = read_times(frame[column], options.dates)
        else:
            chosen[source_of(name)] = numbers(frame, column) if is_measured(name) else frame[column]
    return chosen


def find_column(frame: pd.DataFrame, name: str) -> str:
    """By its exact name, or else regardless of case, spacing and a unit, if that leaves no doubt."""
    if name in frame:
        return name
    matches = [column for column in frame if folded(column) == folded(name)]
    matches = matches or [column for column in frame if split_unit(column)[0] == name]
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


def _holds_times(column: pd.Series) -> bool:
    cells = column.dropna().iloc[:50]
    return 2 * sum(
        looks_like_time(c) or isinstance(c, datetime.date | datetime.timedelta) for c in cells
    ) > len(cells)


def _limits_apart(column: pd.Series, decimal: str) -> tuple[pd.Series, pd.Series | None]:
    """A target with cells such as "<2": its numbers, and on which side of them the true values are."""
    pairs = [
        split_limit(cell) if isinstance(cell, str) and looks_numeric(cell) else (0, cell) for cell in column
    ]
    if not any(side for side, _ in pairs):
        return column, None
    values = convert([rest if rest == rest else "" for _, rest in pairs], decimal, "number")
    return pd.Series(values, column.index), pd.Series([side for side, _ in pairs], column.index)


def _errors_in_inputs(frame: pd.DataFrame, entries: Iterable[str]) -> dict[str, float | str]:
    """For each input, a number or the column that has one for each row."""
    errors: dict[str, float | str] = {}
    for entry in entries:
        name, equals, value = entry.rpartition("=")
        if not equals:
            raise ValueError(f"--sigma-x takes entries such as x=0.8 or x=x_error, and not {entry!r}.")
        try:
            errors[find_column(frame, name)] = float(value)
        except ValueError:
            errors[find_column(frame, name)] = find_column(frame, value)
    return errors


def reason_to_skip(name: str, column: pd.Series, is_listed: bool) -> str | None:
    filled = column.dropna()
    if filled.empty:
        return "it is empty"
    if _holds_times(column):
        return (
            None
            if is_listed
            else f"it holds dates, such as {str(filled.iloc[0])[:30]!r} (to use it, list it in --columns)"
        )
    if holds_labels(column):
        first, levels = str(filled.iloc[0]), column.nunique(dropna=False)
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


def without_summaries(frame: pd.DataFrame, notes: list[str]) -> pd.DataFrame:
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


def select(file: TableFile, options: Namespace, notes: list[str]) -> Selection:
    """Adds to `notes`."""
    if (
        options.target not in file.frame
        and len(parts := options.target.split(",")) > 1
        and set(parts) <= set(file.frame)
    ):
        raise ValueError(
            "--target takes one column. Several targets are fitted together in Python, by SymbolicRegressor."
        )
    target, frame = find_column(file.frame, options.target), without_summaries(file.frame, notes).copy()
    frame[target], censored = (
        (frame[target], None) if options.classify else _limits_apart(frame[target], file.decimal)
    )
    weights, sigma, group, time = (
        name and find_column(frame, name)
        for name in (options.weights, options.sigma, options.group, options.time)
    )
    errors = _errors_in_inputs(frame, options.sigma_x or ())
    needed = [target, *(name for name in (weights, sigma, *errors.values()) if isinstance(name, str))]
    taken = {*needed, group, *find_columns(frame, options.exclude)}
    listed = [*find_columns(frame, options.columns or ()), *filter(None, [time])]
    inputs = [name for name in dict.fromkeys(listed if options.columns else frame) if name not in taken]
    if all(reason_to_skip(name, frame[name], False) for name in inputs):
        listed += [name for name in inputs if _holds_times(frame[name])][:1]
    for name in list(inputs):
        if reason := reason_to_skip(name, frame[name], name in listed):
            if name in listed:
                raise ValueError(f"Column {name!r} cannot be an input: {reason}.")
            notes.append(f"Left out column {name!r}: {reason}.")
            inputs.remove(name)
        elif _holds_times(frame[name]):
            frame[name] = read_times(frame[name], options.dates)
    if not inputs:
        raise ValueError(" ".join(["No column is left as an input.", *notes]))
    labels = {
        group,
        target if options.classify else None,
        *(name for name in inputs if holds_labels(frame[name])),
    }
    advice = dict.fromkeys(inputs, " Correct it, or leave the column out with --exclude.")
    advice[target] = " If it holds classes, pass --classify." if holds_labels(frame[target]) else ""
    dates = [name for name in inputs if frame[name].dtype.kind in "Mm"]
    needed += dates
    inputs = (
        [name for name in frame if name in (*inputs, group)]
        if not options.columns
        else [*inputs, *filter(None, [group])]
    )
    table = pd.DataFrame(
        {
            name: frame[name]
            if name in labels or name in dates
            else numbers(frame, name, advice.get(name, ""))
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
    sigma_x = pd.DataFrame(
        {name: table[v] if isinstance(v, str) else v for name, v in errors.items()}, table.index
    )
    sides = None if censored is None else censored[table.index]
    return Selection(table[inputs], table[target], table.get(weights), table.get(sigma), sides, sigma_x)
