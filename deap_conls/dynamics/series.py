"""Measured runs of a system: sorted times, states that may have gaps, and inputs."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..data.columns import numeric_column
from ..data.derived import level_label
from ..data.levels import level_codes
from ..data.tables import TableLike, pick_columns, split_columns

MAX_STATES, MAX_RUNS = 30, 300


class Series(NamedTuple):
    label: str  # empty if the table is one run
    times: np.ndarray
    states: np.ndarray  # a column for each, with NaN where it was not measured
    inputs: np.ndarray
    rows: np.ndarray  # in the user's table

    def part(self, rows: slice | np.ndarray) -> "Series":
        return Series(self.label, self.times[rows], self.states[rows], self.inputs[rows], self.rows[rows])


def as_names(names: str | Sequence[str]) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(map(str, names))


def read_runs(
    table: TableLike, time: str, states: Sequence[str], inputs: Sequence[str], run: str | None, fewest: int
) -> list[Series]:
    """A state that is no column is unmeasured. Gaps in an input are bridged by straight lines."""
    raw, has_names = split_columns(table)
    if not has_names:
        raise TypeError("The table needs column names: pass a DataFrame or a dict.")
    pick_columns(dict.fromkeys(raw, ()), [time, *inputs, *filter(None, [run])])
    if len(states) > MAX_STATES:
        raise ValueError(f"There are {len(states)} states; the limit is {MAX_STATES}.")
    if not raw.keys() & set(states):
        raise ValueError(
            f"None of the states {', '.join(states)} is a column. The columns are {', '.join(list(raw)[:20])}."
        )
    times = numeric_column(raw[time], f"The time column {time!r}")
    columns = [
        numeric_column(raw[name], f"Column {name!r}", gaps=True)
        if name in raw
        else np.full(len(times), np.nan)
        for name in (*states, *inputs)
    ]
    if any(len(column) != len(times) for column in columns):
        raise ValueError("The columns differ in length.")
    codes, levels = level_codes(raw[run], f"Column {run!r}") if run else (np.zeros(len(times), int), [""])
    if len(levels) > MAX_RUNS:
        raise ValueError(f"There are {len(levels):,} runs; the limit is {MAX_RUNS}.")
    values, runs = np.column_stack(columns), []
    for code, label in enumerate(map(level_label, levels)):
        rows = np.flatnonzero(codes == code)
        rows, where = rows[np.argsort(times[rows], kind="stable")], f" in run {label!r}" if run else ""
        if len(repeats := np.flatnonzero(np.diff(times[rows]) == 0)):
            advice = (
                "" if run else " If these are several runs, name the column that tells them apart as run."
            )
            raise ValueError(f"The time {times[rows[repeats[0]]]:g} repeats{where}.{advice}")
        if len(rows) < fewest:
            raise ValueError(
                f"There are too few rows{where}: {len(rows)}, where at least {fewest} are needed."
            )
        driven = values[rows, len(states) :]
        for name, column in zip(inputs, driven.T, strict=True):
            if not (known := ~np.isnan(column)).any():
                raise ValueError(f"The input {name!r} has no value{where}.")
            column[:] = np.interp(times[rows], times[rows][known], column[known])
        runs.append(Series(label, times[rows], values[rows, : len(states)], driven, rows))
    return runs


def sizes_of(runs: Sequence[Series]) -> np.ndarray:
    """Each state's typical size. An unmeasured one is taken to be like the others."""
    states = np.vstack([run.states for run in runs])
    counts = np.sum(~np.isnan(states), axis=0)
    sizes = np.sqrt(np.nansum(states**2, axis=0) / np.maximum(counts, 1))
    return np.where(sizes > 0, sizes, sizes.max() or 1.0)
