"""Dates and durations as numbers: the time since a round origin, in a fitting unit."""

import datetime
import re

import numpy as np

from .columns import RawColumn, cells_of, is_gap, is_real, row_label

# In seconds. A year is the Julian one, so that a year's wave has a period of 1 throughout.
TIME_UNITS = {"years": 31_557_600.0, "days": 86_400.0, "hours": 3_600.0, "minutes": 60.0, "seconds": 1.0}
# The origin is the start of the next larger period of the calendar.
_ROUNDED_TO = {"years": "Y", "days": "M", "hours": "D", "minutes": "h", "seconds": "m"}
_LEAST_SPAN = 3.0  # in the unit


def time_kind(values: RawColumn) -> str | None:
    """Either "date", "duration" or None. Text is no date, and neither is a column that is declared to be categories."""
    if getattr(getattr(values, "dtype", None), "name", "") == "category":
        return None
    cells = cells_of(values, "A column")
    first = next(iter(cells[~is_gap(values)]), None) if cells.dtype.kind in "OMm" else None
    if isinstance(first, datetime.date | np.datetime64):
        return "date"
    return "duration" if isinstance(first, datetime.timedelta | np.timedelta64) else None


def zone_of(values: RawColumn) -> str | None:
    """The name of the time zone of a column's first date, such as "Europe/Berlin" or "UTC+01:00"."""
    first = cells_of(values, "A column")[~is_gap(values)][0]
    if getattr(first, "tzinfo", None) is None:
        return None
    # Only a zone of the IANA database has a name that says when its clocks change.
    name = getattr(first.tzinfo, "key", None) or getattr(first.tzinfo, "zone", None)
    return name or str(datetime.timezone(first.utcoffset()))


def _is_plain_number(cell: object) -> bool:
    """pandas would take it for nanoseconds."""
    return is_real(cell) or (
        isinstance(cell, str) and bool(re.fullmatch(r"\s*[-+]?[0-9]*\.?[0-9]+\s*", cell))
    )


def as_times(values: RawColumn, label: str, is_date: bool) -> np.ndarray:
    """To the microsecond. A date with a time zone is taken in UTC, and text must be in the ISO order."""
    import pandas as pd

    cells = cells_of(values, label)
    wanted = "a date such as 2024-01-31" if is_date else 'a duration such as pd.Timedelta("2h")'
    if cells.dtype.kind not in "Mm" and any(map(_is_plain_number, cells[~is_gap(values)])):
        kind = "dates" if is_date else "durations"
        raise ValueError(
            f"{label} must hold {kind}, and not plain numbers, which have no unit. Pass {wanted}."
        )
    if time_kind(values) == ("duration" if is_date else "date"):
        raise ValueError(f"{label} holds {time_kind(values)}s, where it needs {wanted}.")
    times = (
        pd.to_datetime(pd.Series(cells), errors="coerce", utc=True, format="ISO8601").dt.tz_localize(None)
        if is_date
        else pd.to_timedelta(pd.Series(cells), errors="coerce")
    )
    if len(bad := np.flatnonzero(times.isna())):
        what = "a gap" if is_gap(values)[bad[0]] else repr(str(cells[bad[0]])[:40])
        raise ValueError(
            f"{label} has {what} in row {row_label(values, int(bad[0]))}, where it needs {wanted}."
        )
    return times.to_numpy("datetime64[us]" if is_date else "timedelta64[us]")


def unit_and_origin(times: np.ndarray) -> tuple[str, str | None]:
    is_date = times.dtype.kind == "M"
    span = (np.ptp(times) if is_date else np.abs(times).max()) / np.timedelta64(1, "s")
    unit = next((name for name, seconds in TIME_UNITS.items() if span >= _LEAST_SPAN * seconds), "seconds")
    if not is_date:
        return unit, None
    origin = times.min().astype(f"datetime64[{_ROUNDED_TO[unit]}]").astype("datetime64[s]")
    return unit, str(origin).removesuffix("T00:00:00").replace("T", " ")
