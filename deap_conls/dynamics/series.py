"""Measured runs of a system: sorted times, states that may have gaps, inputs and doses."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ..data.columns import RawColumn, is_gap, numeric_column
from ..data.date_cells import DateOptions, holds_times, read_times
from ..data.dates import time_kind
from ..data.derived import Elapsed, level_label
from ..data.encoding import rows_of, time_input
from ..data.levels import level_codes
from ..data.tables import TableLike, pick_columns, split_columns
from ..runtime.checks import check_choice
from .drives import Dose, Drive, Logged, is_switched

MAX_STATES, MAX_RUNS = 30, 300


class Series(NamedTuple):
    label: str  # empty if the table is one run
    times: np.ndarray  # replicates repeat one
    states: (
        np.ndarray
    )  # a column for each, and then for each observed quantity, with NaN where it was not measured
    inputs: np.ndarray
    rows: np.ndarray  # in the user's table
    held: tuple[int, ...] = ()  # the inputs that keep their value until the next row
    doses: tuple[Dose, ...] = ()
    initial_time: float | None = None  # if it is not that of the first row
    clock: Elapsed | None = None  # how dates or durations were read

    @property
    def start_time(self) -> float:
        return float(self.times[0]) if self.initial_time is None else self.initial_time

    @property
    def drive(self) -> Drive:
        inputs = [Logged(self.times, column, k in self.held) for k, column in enumerate(self.inputs.T)]
        return Drive(inputs, self.doses).aligned_with(self.times)

    def part(self, rows: slice | np.ndarray) -> "Series":
        """Unless it has the first row, it starts at its own."""
        part = self._replace(
            times=self.times[rows], states=self.states[rows], inputs=self.inputs[rows], rows=self.rows[rows]
        )
        return part if part.rows[0] == self.rows[0] else part._replace(initial_time=None)


def as_names(names: str | Sequence[str]) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(map(str, names))


def _as_times(times: RawColumn, name: str = "time") -> RawColumn:
    """Dates and durations that are still text, such as "1:00:00", are read as those of a file are."""
    import pandas as pd

    if np.asarray(times).dtype.kind not in "OUT" or time_kind(times):
        return times
    if not holds_times(column := pd.Series(np.asarray(times), name=name), DateOptions()):
        return times
    try:
        return read_times(column, DateOptions())
    except ValueError as error:
        # The reader of files goes on to name flags of the command line, which do not exist here.
        fault = re.split(r"\. [A-Z][a-z]+ (?:the|all|it)\b|, in any --", str(error))[0].rstrip(".")
        raise ValueError(
            f"{fault}. Convert the column first, with pandas.to_datetime and its format, or with pandas.to_timedelta."
        ) from None


def as_numbers(times: RawColumn, clock: Elapsed | None, label: str) -> np.ndarray:
    """Times of the kind that the `clock` reads, or numbers in its unit."""
    times = _as_times(times, clock.column) if clock else times
    return clock.read(times) if clock and time_kind(times) else numeric_column(times, label)


def refuse_numbers_for_dates(times: RawColumn, clock: Elapsed | None, label: str) -> None:
    """Before the fit, the user cannot know the unit or the origin that numbers would count in."""
    if clock and clock.origin and np.size(times) and not time_kind(_as_times(times)):
        raise ValueError(f"The time column holds dates, so {label} must be dates too, and not numbers.")


def _labels(raw: Mapping[str, RawColumn], run: str | None, count: int) -> tuple[np.ndarray, list[str]]:
    codes, levels = level_codes(raw[run], f"Column {run!r}") if run else (np.zeros(count, int), [""])
    return codes, list(map(level_label, levels))


def read_runs(
    table: TableLike,
    time: str,
    states: Sequence[str],
    inputs: Sequence[str],
    run: str | None,
    fewest: int,
    hold: Sequence[str] | None = None,
) -> list[Series]:
    """A state that is no column is unmeasured, and a row without a time is left out. Gaps in an input are bridged."""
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
    has_time = ~is_gap(raw[time])
    if any(len(raw[name]) != len(has_time) for name in (*states, *inputs, run) if name in raw):
        raise ValueError("The columns differ in length.")
    if not len(kept := np.flatnonzero(has_time)):
        raise ValueError(f"There are too few rows: none has a value in the time column {time!r}.")
    if not has_time.all():
        raw = {name: rows_of(raw[name], kept) for name in (time, *states, *inputs, run) if name in raw}
    clock = time_input(time, _as_times(raw[time], time))
    times = as_numbers(raw[time], clock, f"The time column {time!r}")
    values = np.column_stack(
        [
            numeric_column(raw[name], f"Column {name!r}", gaps=True) if name in raw else times * np.nan
            for name in (*states, *inputs)
        ]
    )
    codes, labels = _labels(raw, run, len(times))
    if len(labels) > MAX_RUNS:
        raise ValueError(f"There are {len(labels):,} runs; the limit is {MAX_RUNS}.")
    runs = []
    for code, label in enumerate(labels):
        rows = np.flatnonzero(codes == code)
        rows, where = rows[np.argsort(times[rows], kind="stable")], f" in run {label!r}" if run else ""
        if (count := len(np.unique(times[rows]))) < fewest:
            raise ValueError(f"There are too few rows{where}: {count}, where at least {fewest} are needed.")
        measured, driven = np.hsplit(values[rows], [len(states)])
        if np.isnan(measured).all():
            raise ValueError(f"Nothing is measured{where}: all its values are missing.")
        for name, column in zip(inputs, driven.T, strict=True):
            if np.isnan(column).all():
                raise ValueError(f"The input {name!r} has no value{where}.")
        runs.append(Series(label, times[rows], measured, driven, kept[rows], clock=clock))
    return _with_inputs_bridged(runs, inputs, hold)


def _with_inputs_bridged(
    runs: list[Series], inputs: Sequence[str], hold: Sequence[str] | None
) -> list[Series]:
    for name in as_names(hold or ()):
        check_choice("input in hold", name, inputs)
    held = []
    for k, name in enumerate(inputs):
        known = [~np.isnan(run.inputs[:, k]) for run in runs]
        logged = [Logged(run.times[own], run.inputs[own, k]) for run, own in zip(runs, known, strict=True)]
        # Replicates repeat an input without its being at rest.
        distinct = [own.values[np.append(np.diff(own.times) > 0, True)] for own in logged]
        if is_switched(distinct) if hold is None else name in as_names(hold):
            held.append(k)
        for run, own, log in zip(runs, known, logged, strict=True):
            run.inputs[~own, k] = log._replace(is_held=k in held).at(run.times[~own])
    return [run._replace(held=tuple(held)) for run in runs]


def read_doses(
    table: TableLike, time: str, states: Sequence[str], clock: Elapsed | None, run: str | None = None
) -> dict[str | None, tuple[Dose, ...]]:
    """By the label of their run, or under None if the table names no runs."""
    raw = split_columns(table)[0]
    if missing := [name for name in (time, "state", "amount") if name not in raw]:
        raise ValueError(
            f"doses needs the columns {time!r}, 'state' and 'amount', but has no {missing[0]!r}."
        )
    # In a dict, one value may stand for all rows.
    count = (
        max(np.size(column) for column in raw.values() if np.ndim(column))
        if any(map(np.ndim, raw.values()))
        else 1
    )
    raw = {name: column if np.ndim(column) else [column] * count for name, column in raw.items()}
    if any(len(column) != count for column in raw.values()):
        raise ValueError("The columns of doses differ in length.")
    if not count:
        return {}
    for state in (names := list(map(str, raw["state"]))):
        check_choice("state of a dose", state, states)
    times = as_numbers(raw[time], clock, "The time of a dose").tolist()
    doses = list(map(Dose, times, names, numeric_column(raw["amount"], "The amount of a dose").tolist()))
    if run not in raw:
        return {None: tuple(doses)}
    codes, labels = _labels(raw, run, count)
    return {label: tuple(doses[i] for i in np.flatnonzero(codes == k)) for k, label in enumerate(labels)}


def sizes_of(runs: Sequence[Series]) -> np.ndarray:
    """Each quantity's root mean square, or 0 if it is not measured."""
    states = np.vstack([run.states for run in runs])
    return np.sqrt(np.nansum(states**2, axis=0) / np.maximum(np.sum(~np.isnan(states), axis=0), 1))
