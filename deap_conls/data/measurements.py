"""What a user says about how the rows were measured, checked and added to a table."""

import warnings
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from .copies import copies_in
from .derived import Elapsed, is_measured, source_of
from .tables import Table, for_each_row

_FEWEST_REPLICATED_STEPS = 20  # fewer are the doses of a design, whose differences drift would swallow
_FEWEST_ROWS_IN_ORDER = 10
# An input is in even steps if this share of them is within this much of the typical one. That allows for
# missing rows, and for months that are written as years with two decimals.
_LEAST_SHARE_OF_EVEN_STEPS, _UNEVENNESS = 0.6, 0.15


class Measurements(NamedTuple):
    """The arguments of these names, as the user gave them."""

    time: str | None = None
    censored: ArrayLike | None = None
    sigma_x: Mapping[str, ArrayLike] | None = None

    def for_rows(self, rows: np.ndarray, count: int) -> "Measurements":
        """For these of `count` rows."""

        def chosen(values: ArrayLike) -> ArrayLike:
            return np.asarray(values)[rows] if np.shape(values) == (count,) else values

        errors = (
            {name: chosen(v) for name, v in self.sigma_x.items()}
            if isinstance(self.sigma_x, Mapping)
            else self.sigma_x
        )
        return self._replace(
            censored=None if self.censored is None else chosen(self.censored), sigma_x=errors
        )

    def added_to(self, table: Table) -> Table:
        if self.censored is not None:
            table = replace(table, censored=checked_sides(self.censored, table))
        if self.sigma_x is not None:
            table = replace(table, sigma_x=_errors_in_inputs(self.sigma_x, table))
        if self.time is not None:
            table = replace(table, times=_times(str(self.time), table))
        elif table.sigma is None and (position := input_in_order(table)) is not None:
            table = replace(table, order=table.X[:, position])
        return table


def _measured_input(name: str, argument: str, table: Table) -> int:
    places = [i for i, other in enumerate(table.names) if source_of(other) == name and is_measured(other)]
    if not places:
        listed = ", ".join(
            dict.fromkeys(repr(source_of(other)) for other in table.names[:20] if is_measured(other))
        )
        raise ValueError(f"{argument} names {name!r}, but the columns of numbers or dates are {listed}.")
    return places[-1]


def checked_sides(censored: ArrayLike, table: Table) -> np.ndarray | None:
    if np.asarray(censored).dtype == bool:
        raise ValueError(
            "censored must be -1 (below y), 0 or 1 (above y); true and false do not say which side."
        )
    sides = for_each_row(censored, "censored", table)
    if len(bad := np.flatnonzero(~np.isin(sides, (-1, 0, 1)))):
        raise ValueError(
            f"censored is {sides[bad[0]]:g} in row {table.label(bad[0])}, but must be -1 (below y), 0 or 1 (above y)."
        )
    if len(np.unique(table.y[sides == 0])) < 2 and sides.any():
        raise ValueError(
            "Nearly every target is censored; a fit needs at least two different measured values."
        )
    return sides if sides.any() else None


def _errors_in_inputs(sigma_x: Mapping[str, ArrayLike], table: Table) -> dict[str, np.ndarray]:
    if not isinstance(sigma_x, Mapping):
        raise TypeError(
            f"sigma_x must be a dict by column name, such as {{'x': 0.8}}, not {type(sigma_x).__name__}."
        )
    errors = {}
    for name, given in sigma_x.items():
        position, label = _measured_input(str(name), "sigma_x", table), f"sigma_x[{name!r}]"
        if isinstance(rule := table.names[position], Elapsed):
            durations = rule.read_durations(given, label)
            given = durations[0] if len(durations) == 1 else durations
        column = for_each_row(np.full(len(table.y), given) if np.ndim(given) == 0 else given, label, table)
        if column.min() < 0:
            row = table.label(column.argmin())
            raise ValueError(
                f"{label} is {column.min():g} in row {row}, but a standard deviation cannot be negative."
            )
        if column.any():
            errors[table.names[position]] = column
    return errors


def _has_even_steps(values: np.ndarray, series: np.ndarray) -> bool:
    if series.any():
        order = np.lexsort([values, series])
        steps = np.diff(values[order])[np.diff(series[order]) == 0]
    else:
        steps = np.diff(np.sort(values))
    if not (len(steps) and steps.all()):
        return False
    is_even = np.abs(steps / np.quantile(steps, 0.5, method="lower") - 1) < _UNEVENNESS
    return bool(is_even.mean() >= _LEAST_SHARE_OF_EVEN_STEPS)


def input_in_order(table: Table) -> int | None:
    """The place of the input that puts the rows in an order: a date or a duration, or else one in even steps."""
    if len(table.y) < _FEWEST_ROWS_IN_ORDER:
        return None
    # Several inputs with repeated values are a grid, and no series. A lone one has replicates.
    is_lone = (
        sum(
            is_measured(name) and low < high for name, (low, high) in zip(table.names, table.box, strict=True)
        )
        == 1
    )
    # By name, so that the order of the columns does not decide.
    for position, name in sorted(enumerate(table.names), key=lambda e: (not isinstance(e[1], Elapsed), e[1])):
        values = table.X[:, position]
        if is_measured(name) and (is_lone or isinstance(name, Elapsed)):
            times = np.unique(values)
            if isinstance(name, Elapsed):
                if len(times) >= _FEWEST_ROWS_IN_ORDER:
                    return position
            elif len(times) >= _FEWEST_REPLICATED_STEPS and _has_even_steps(times, np.zeros(len(times))):
                return position
        if is_measured(name) and _has_even_steps(values, table.series):
            return position
    return None


def _times(name: str, table: Table) -> np.ndarray:
    position = _measured_input(name, "time", table)
    if hasattr(table.names[position], "number"):
        raise ValueError(f"The time column {name!r} has gaps. Leave those rows out.")
    return table.X[:, position]


def warn_of_copies(table: Table) -> None:
    """For a known form, whose errors take every row as a measurement."""
    if (copies := copies_in(table)) is not None:
        warnings.warn(
            f"{len(table.y) - len(copies[0])} of {len(table.y)} rows are exact copies of others. Each counts as "
            "a measurement of its own; if they were pasted or resampled, drop them, or errors will be too small.",
            stacklevel=3,
        )


def warn_of_equal_inputs(table: Table) -> None:
    firsts: dict[bytes, int] = {}
    for position in (
        i for i, name in enumerate(table.names) if is_measured(name) and np.ptp(table.X[:1000, i])
    ):
        first = firsts.setdefault(table.X[:1000, position].tobytes(), position)
        if first != position and np.array_equal(table.X[:, first], table.X[:, position]):
            warnings.warn(
                f"Columns {source_of(table.names[first])!r} and {source_of(table.names[position])!r} are copies of "
                "each other, so a formula may use either. Leave one out.",
                stacklevel=5,
            )
            return
