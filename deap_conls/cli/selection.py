"""Chooses the columns and rows of a file to fit on, and says what was left out."""

from argparse import Namespace
from collections.abc import Collection
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pandas as pd

from ..data.cells import convert, looks_numeric, split_limit
from ..data.date_cells import holds_times, read_times
from ..data.table_files import TableFile
from ..runtime.storage import Json
from ..trees.text import quote
from .columns import (
    computed,
    date_options,
    find_column,
    find_columns,
    formula_in,
    holds_labels,
    holds_padded_numbers,
    numbers,
    reason_to_skip,
    refuse_gap_codes,
)
from .summary_rows import without_summaries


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


def _limits_apart(column: pd.Series, decimal: str) -> tuple[pd.Series, pd.Series | None]:
    """A target with cells such as "<2": its numbers, and on which side of them the true values are."""
    pairs = [
        split_limit(cell) if isinstance(cell, str) and looks_numeric(cell) else (0, cell) for cell in column
    ]
    if not any(side for side, _ in pairs):
        return column, None
    sides = pd.Series([side for side, _ in pairs], column.index)
    values = pd.Series(["" if pd.isna(rest) else rest for _, rest in pairs], column.index, object)
    # The other cells are numbers already, unless the limits outnumber them.
    unread = (sides != 0) | column.isna() | holds_labels(column)
    values[unread] = convert(list(values[unread]), decimal, "number")
    return values, sides


def _errors_in_inputs(frame: pd.DataFrame, options: Namespace) -> dict[str, float | pd.Timedelta | str]:
    """For each input, its error, or the name of the column that has one for each row."""
    errors: dict[str, float | pd.Timedelta | str] = {}
    for entry in options.sigma_x or ():
        name, equals, text = entry.rpartition("=")
        if not equals:
            raise ValueError(f"--sigma-x takes entries such as x=0.8 or x=x_error, and not {entry!r}.")
        errors[find_column(frame, name)] = _error_in_input(frame, text)
    return errors


def _error_in_input(frame: pd.DataFrame, text: str) -> float | pd.Timedelta | str:
    with suppress(ValueError):
        return float(text)
    if text not in frame and text[:1].isdigit():
        with suppress(ValueError):
            return pd.Timedelta(text)
    return find_column(frame, text)


def _find_target(frame: pd.DataFrame, name: str) -> str:
    if name not in frame and "," in name and set(name.split(",")) <= set(frame):
        raise ValueError(
            "--target takes one column. Several targets are fitted together in Python, by SymbolicRegressor."
        )
    return find_column(frame, name)


def _add_computed_columns(frame: pd.DataFrame, options: Namespace) -> set[str]:
    """For a target or a sigma that is a formula. Returns the columns that they come from, but those listed as inputs."""
    formulas = {text: formula_in(frame, text) for text in (options.target, options.sigma) if text}
    if options.sigma and formulas[options.target] and not formulas[options.sigma]:
        name = quote(options.sigma)
        raise ValueError(
            f"--sigma {options.sigma} may be the deviation of {options.target} or of a column in it. Give that of the "
            f"target as a formula, such as {name}/p for log(p), or 1*{name} if the column is that already."
        )
    sources: set[str] = set()
    for text, found in formulas.items():
        if found:
            frame[text] = computed(frame, *found, options)
            sources.update(found[1].values())
    return sources - set(find_columns(frame, [*(options.columns or ()), *filter(None, [options.time])]))


def _choose_inputs(
    frame: pd.DataFrame, taken: Collection[str], options: Namespace, notes: list[str]
) -> list[str]:
    """The columns that were listed, or else all that are neither `taken` nor identifiers or dates."""
    dates = date_options(options)
    listed = find_columns(frame, options.columns or ())
    if options.time:
        listed.append(find_column(frame, options.time))
    candidates = [name for name in dict.fromkeys(listed if options.columns else frame) if name not in taken]
    if all(reason_to_skip(name, frame[name], False, dates) for name in candidates):
        listed += [name for name in candidates if holds_times(frame[name], dates)][:1]
    inputs = []
    for name in candidates:
        reason = reason_to_skip(name, frame[name], name in listed, dates)
        if reason is None:
            inputs.append(name)
        elif name in listed:
            raise ValueError(f"Column {name!r} cannot be an input: {reason}.")
        else:
            notes.append(f"Left out column {name!r}: {reason}.")
    if not inputs:
        raise ValueError(" ".join(["No column is left as an input.", *notes]))
    return inputs


def _without_gaps(table: pd.DataFrame, columns: list[str], reason: str, notes: list[str]) -> pd.DataFrame:
    missing = table[columns].isna().any(axis=1)
    if missing.any():
        notes.append(
            f"Left out {missing.sum()} of {len(table)} rows, the first in row {missing.idxmax()}: {reason}."
        )
    return table[~missing]


def _notes_on_gaps(X: pd.DataFrame, group: str | None) -> list[str]:
    notes = []
    for name, column in X.items():
        if (gaps := column.isna()).any():
            is_category = name == group or holds_labels(column)
            rule = (
                "they are a level of their own"
                if is_category
                else "a formula that uses it fills them with the median"
            )
            notes.append(
                f"Column {name!r} has {gaps.sum()} gap(s), the first in row {gaps.idxmax()}: {rule}."
            )
    return notes


def select(file: TableFile, options: Namespace, notes: list[str]) -> Selection:
    """Adds to `notes`."""
    frame = without_summaries(file.frame, notes).copy()
    sources = _add_computed_columns(frame, options)
    target = _find_target(frame, options.target)
    weights, sigma, group = (
        name and find_column(frame, name) for name in (options.weights, options.sigma, options.group)
    )
    errors = _errors_in_inputs(frame, options)
    error_columns = [name for name in errors.values() if isinstance(name, str)]
    scales = list(filter(None, [weights, sigma]))
    taken = {target, group, *sources, *scales, *error_columns, *find_columns(frame, options.exclude)}
    inputs = _choose_inputs(frame, taken, options, notes)

    times = [name for name in (*inputs, *error_columns) if holds_times(frame[name], date_options(options))]
    for name in dict.fromkeys([*inputs, *scales, *error_columns]):
        if name in times:
            frame[name] = read_times(frame[name], date_options(options))
        elif name not in inputs:
            frame[name] = numbers(frame, name)
        elif not holds_labels(frame[name]) or holds_padded_numbers(frame[name]):
            frame[name] = numbers(frame, name, " To leave the column out, pass --exclude.")
    censored = None
    if not options.classify:
        frame[target], censored = _limits_apart(frame[target], file.decimal)
        advice = " If it holds classes, pass --classify." if holds_labels(frame[target]) else ""
        frame[target] = numbers(frame, target, advice)
        refuse_gap_codes(frame.loc[slice(None) if censored is None else censored == 0, [target]], options)
    refuse_gap_codes(frame[list(dict.fromkeys([*inputs, *scales, *error_columns]))], options)

    if group:
        inputs.append(group)
    if not options.columns:
        inputs.sort(key=frame.columns.get_loc)
    if frame[target].isna().all():
        raise ValueError(f"The target, {target!r}, is empty in every row.")
    frame = _without_gaps(frame, [target], "they have no target", notes)
    if options.drop_missing:
        frame = _without_gaps(frame, [*inputs, *scales, *error_columns], "they have missing values", notes)
    for name in (*scales, *error_columns, *times):
        if frame[name].isna().any():
            raise ValueError(
                f"Column {name!r} has a missing value in row {frame[name].isna().idxmax()}. "
                "Pass --drop-missing to leave such rows out."
            )
    notes += _notes_on_gaps(frame[inputs], group)
    if len(frame) < 2:
        raise ValueError(f"The table has {len(frame)} usable row(s); a fit needs at least 2.")
    sigma_x = pd.DataFrame(
        {name: frame[error] if isinstance(error, str) else error for name, error in errors.items()},
        frame.index,
    )
    sides = None if censored is None else censored[frame.index]
    return Selection(frame[inputs], frame[target], frame.get(weights), frame.get(sigma), sides, sigma_x)
