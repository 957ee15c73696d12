"""Dates and durations as files have them. A column has one format, in which pandas reads all its cells."""

import datetime
import re
from contextlib import suppress
from itertools import product
from typing import NamedTuple

import numpy as np
import pandas as pd

from .levels import spelling

_TIME_OF_DAY = r"(?:(?:T|,? +)[0-9]{1,2}:[0-9]{2}(?::[0-9]{2}(?:\.[0-9]+)?)?(?i: ?[AP]M)?(?: ?[A-Z]{0,4}(?:[-+][0-9:]+)?))?"
_MONTH = r"(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[A-Za-z]{0,6}\.?"
_DAYS = (
    r"[0-9]{4}([-/.])[0-9]{1,2}\1[0-9]{1,2}",
    r"[0-9]{1,2}([-/.])[0-9]{1,2}\2(?:[0-9]{4}|[0-9]{2})",
    rf"[0-9]{{1,2}}[-/. ]+{_MONTH}[-/, ]+[0-9]{{2,4}}",
    rf"{_MONTH} [0-9]{{1,2}},? [0-9]{{2,4}}",
)
# Without a day and a year around it, only the exact name tells a month from a word such as "Marker".
_MONTH_NAME = (
    "(?i:jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?|sep(?:t|tember)?|"
    "oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)"
)
_PARTS_OF_DATES = (
    r"[0-9]{4}-[01][0-9]",
    r"(?:0?[1-9]|1[0-2])[-/.](?:19|20)[0-9]{2}",
    rf"{_MONTH_NAME}[- ](?:[0-9]{{2}}){{1,2}}",
    rf"[0-9]{{1,2}}-{_MONTH_NAME}",
)
_DATE = re.compile(rf"(?:{'|'.join(_DAYS)}){_TIME_OF_DAY}|{'|'.join(_PARTS_OF_DATES)}")
_DURATION = re.compile(
    r"(?:-?[0-9]+ days?,? )?[0-9]+:[0-5][0-9](?::[0-5][0-9])?(?:\.[0-9]+)?"
    r"|(?:0?[1-9]|1[0-2])(?::[0-5][0-9]){1,2} ?[AaPp][Mm]"
    r"|PT[0-9]+H[0-9]+M[0-9.]+S"  # as an ODS file holds 24 hours or more
)
_ZONE = re.compile(r":[0-9.]+ ?(?:Z|[-+][0-9:]+)$")

ISO, DURATION = "ISO8601", "duration"
_FORMATS_BY_ORDER = {
    "day-first": ("%d/%m/%Y", "%d-%m-%Y", "%d.%m.%Y"),
    "month-first": ("%m/%d/%Y", "%m-%d-%Y", "%m.%d.%Y"),
    "year-first": ("%Y/%m/%d", "%Y-%m-%d", "%Y.%m.%d"),
}
_NAMED_MONTHS = (
    "%d %b %Y",
    "%d-%b-%Y",
    "%d/%b/%Y",
    "%d. %b %Y",
    "%d %b, %Y",
    "%b %d, %Y",
    "%b %d %Y",
    "%b. %d, %Y",
)
_WHOLE_MONTHS = ("%m.%Y", "%m/%Y", "%m-%Y", "%b %Y", "%b-%Y", "%B %Y", "%B-%Y")
_CLOCKS = ("%H:%M", "%H:%M:%S", "%H:%M:%S.%f", "%I:%M %p", "%I:%M:%S %p", "%I:%M%p", "%I:%M:%S%p")
_ZONES = ("", "%z", " %z", " UTC", " GMT")
_TIMES = ("", *map("".join, product((" ", ", ", "T"), _CLOCKS, _ZONES)))
# Spreadsheets take these years of two digits for 1930 to 1968, and C and Python for 2030 to 2068.
_YEARS_OF_EITHER_CENTURY = range(30, 69)
_DAY = pd.Timedelta(days=1)
_SAMPLE_CELLS = 50
# Steps in time that are so many times as long count as clearly longer.
_CLEARLY_LONGER = 1.1


class DateOptions(NamedTuple):
    """What the user has said about the dates in a file."""

    format: str | None = None  # as for strptime, or DURATION
    order: str | None = None  # "day-first", "month-first" or "year-first"
    first_year: int | None = None  # of the hundred in which years of two digits lie


def looks_like_time(cell: object) -> bool:
    return isinstance(cell, str) and bool(_DATE.fullmatch(cell) or _DURATION.fullmatch(cell))


def holds_times(column: pd.Series, options: DateOptions) -> bool:
    """Whether most cells are dates or durations. A few others are faults, which `read_times` names."""
    cells = column.dropna().iloc[:_SAMPLE_CELLS]
    is_time = np.array(
        [looks_like_time(c) or isinstance(c, datetime.date | datetime.timedelta) for c in cells]
    )
    if len(cells) and options.format not in (None, DURATION):
        is_time |= _parsed(_texts(cells), options.format).notna().to_numpy()
    return 2 * int(is_time.sum()) > len(cells)


def read_times(column: pd.Series, options: DateOptions) -> pd.Series:
    """Gaps stay. Dates with a time zone come back in UTC."""
    if column.dtype.kind in "Mm" or column.isna().all():
        return column
    cells = _texts(column.dropna())
    is_clock_format = "%" in (options.format or "") and not re.search("%[YymbBdjcx]", options.format or "")
    if is_clock_format and (moments := _parsed(cells, options.format)).notna().any():
        _refuse_first(cells, moments.isna(), f"which does not have the format {options.format}.")
        times = moments - moments.dt.normalize()
    elif 2 * cells.str.fullmatch(_DURATION).sum() > len(cells):
        times = _read_durations(cells)
    else:
        times = _read_dates(cells, options)
    if times.dtype.kind == "m" and options.format != DURATION:
        _refuse_clock_past_midnight(cells, times)
    return times.reindex(column.index)


def _texts(column: pd.Series) -> pd.Series:
    """A date such as 20240301 has been read as a number."""
    return column.map(lambda cell: " ".join(cell.split()) if isinstance(cell, str) else spelling(cell))


def _refuse_first(cells: pd.Series, is_bad: pd.Series, reason: str) -> None:
    if is_bad.any():
        line = is_bad.idxmax()
        raise ValueError(f"Column {cells.name!r} holds {cells[line][:60]!r} in row {line}, {reason}")


def _read_durations(cells: pd.Series) -> pd.Series:
    """A time such as 1:30 is hours and minutes, unless the column has fractions of a second, as in 1:30.5."""
    _refuse_first(cells, ~cells.str.fullmatch(_DURATION), "which is no duration such as 1:30:00.")
    _refuse_first(
        cells,
        cells.eq("00:00:00") & (len(cells) > 2 and cells.nunique() == 1),
        "and in all others. An xls or xlsb file gives this for dates before 1900: save it as xlsx.",
    )
    is_on_a_clock = cells.str.contains("[AaPp][Mm]$")
    clock = pd.to_datetime(cells[is_on_a_clock], format="mixed").dt.strftime("%H:%M:%S")
    cells = cells.mask(is_on_a_clock, clock).str.replace(r"PT(\d+)H(\d+)M([\d.]+)S", r"\1:\2:\3", regex=True)
    is_short = cells.str.count(":") == 1
    has_minutes_first = cells[is_short].str.contains(".", regex=False).any()
    return pd.to_timedelta(cells.mask(is_short, "0:" + cells if has_minutes_first else cells + ":00"))


def _refuse_clock_past_midnight(cells: pd.Series, times: pd.Series) -> None:
    """On a clock, 0:10 comes just after 23:50. As a duration it would come nearly a day before it."""
    hours = (times / pd.Timedelta(hours=1)).to_numpy()
    if len(hours) < 3 or times.max() >= _DAY:
        return
    steps = np.diff(hours)
    steps_on_a_clock = (steps + 12) % 24 - 12
    runs_one_way = (steps_on_a_clock >= 0).all() or (steps_on_a_clock <= 0).all()
    # Rows in any order show it too: they leave half of the day empty, and lie close on both sides of midnight.
    *gaps, widest = np.sort(np.diff(np.sort(hours)))
    surrounds_midnight = widest > 12 and 24 - np.ptp(hours) <= 2 * max(gaps)
    if runs_one_way or surrounds_midnight:
        _refuse_first(
            cells,
            times.diff().abs() > _DAY / 2,
            "which looks like a clock time past midnight. Write the date with each time, or count on as in "
            f"24:10. If these are durations, pass --date-format {DURATION}.",
        )


def _parsed(cells: pd.Series, form: str | None) -> pd.Series:
    """NaT for each cell of another format."""
    times = pd.to_datetime(cells, format=form, errors="coerce", utc=True)
    if form == ISO:
        # pandas also takes a bare year for ISO, and takes times with and without a zone together.
        zoned = cells.str.contains(_ZONE)
        times = times.where(cells.str.fullmatch(_DATE) & (zoned == zoned.iloc[0]))
        has_zone = zoned.iloc[0]
    else:
        has_zone = re.search("%[zZ]|UTC$|GMT$", form or "")
    return times if has_zone else times.dt.tz_localize(None)


def _formats_of(cell: str, order: str | None) -> list[str]:
    """The usual formats, other than ISO 8601, in which this cell is a date."""
    days = [day for name, forms in _FORMATS_BY_ORDER.items() if order in (None, name) for day in forms]
    days += [*_NAMED_MONTHS, *(day.replace("%b", "%B") for day in _NAMED_MONTHS)]
    days += [day.replace("%Y", "%y") for day in days]
    days += [*_FORMATS_BY_ORDER["year-first"], *_WHOLE_MONTHS]
    day_alone = re.sub(_TIME_OF_DAY + "$", "", cell)
    forms = [day + time for day in dict.fromkeys(days) if _has_format(day_alone, day) for time in _TIMES]
    return [form for form in forms if _has_format(cell, form)]


def _has_format(cell: str, form: str) -> bool:
    with suppress(ValueError):
        return bool(datetime.datetime.strptime(cell, form))
    return False


def _path(times: pd.Series) -> float:
    """The days from each row to the next, added up."""
    return float((times.diff().abs() / _DAY).sum())


def _read_dates(cells: pd.Series, options: DateOptions) -> pd.Series:
    # A workbook's date cells are in ISO 8601, whatever format the user has named for its text.
    is_given = options.format not in (None, DURATION)
    forms = [options.format] if is_given else _formats_of(cells.iloc[0], options.order)
    readings = {str(form): _parsed(cells, form) for form in (*forms, ISO)}
    complete = [form for form, times in readings.items() if times.notna().all()]
    if not complete:
        closest = max(readings, key=lambda form: readings[form].notna().sum())
        if is_given or readings[closest].notna().any():
            problem = f"which is no date in the column's format, {closest}. Write all its dates in one format"
        else:
            problem = "which is no date in a format that is known. Correct it"
        _refuse_first(cells, readings[closest].isna(), f"{problem}, or name the format with --date-format.")
    form, *others = complete
    if others and not is_given:
        for other in others:
            # With points the year is seldom first, so that order counts only if the dates lie as close together in it.
            if other.startswith("%y.") and _path(readings[other]) > _CLEARLY_LONGER * _path(readings[form]):
                continue
            _refuse_first(
                cells,
                readings[form] != readings[other],
                f"which can be read in two ways: as {form} or as {other}. Name the format with --date-format, "
                "or the order with --dates day-first, month-first or year-first.",
            )
    return _in_their_century(cells, readings[form], options.first_year) if "%y" in form else readings[form]


def _in_their_century(cells: pd.Series, times: pd.Series, first_year: int | None) -> pd.Series:
    if first_year is None:
        _refuse_first(
            cells,
            (times.dt.year % 100).isin(_YEARS_OF_EITHER_CENTURY),
            "whose year could lie in either century, in any --date-format. "
            "Name the earliest year that the dates may have, as in --first-year 1950.",
        )
        return times
    shifts = first_year + (times.dt.year - first_year) % 100 - times.dt.year
    parts = [part + pd.DateOffset(years=int(shift)) for shift, part in times.groupby(shifts)]
    return pd.concat(parts).reindex(times.index)
