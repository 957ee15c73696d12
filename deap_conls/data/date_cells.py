"""Dates and durations as files have them."""

import re

import pandas as pd

_TIME_OF_DAY = r"(?:[ T,]+[0-9]{1,2}:[0-9]{2}.*)?"
_YEAR_FIRST = re.compile(r"[0-9]{4}(?:([-/.])[0-9]{1,2}\1[0-9]{1,2}" + _TIME_OF_DAY + "|-[01][0-9])")
_YEAR_LAST = re.compile(r"([0-9]{1,2})([-/.])([0-9]{1,2})\2(?:[0-9]{4}|[0-9]{2})" + _TIME_OF_DAY)
_MONTH = "(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[A-Za-z]{0,6}"
_NAMED_MONTH = re.compile(
    rf"(?:[0-9]{{1,2}}[-/. ]+{_MONTH}[-/., ]+|{_MONTH}\.? [0-9]{{1,2}},? )[0-9]{{2,4}}" + _TIME_OF_DAY
)
_DURATION = re.compile(r"(?:[0-9]+ days?,? )?[0-9]+:[0-9]{2}(:[0-9]{2}(?:\.[0-9]+)?)?")


def looks_like_time(cell: object) -> bool:
    return isinstance(cell, str) and any(
        p.fullmatch(cell) for p in (_YEAR_FIRST, _YEAR_LAST, _NAMED_MONTH, _DURATION)
    )


def _is_day_first(column: pd.Series, order: str | None) -> bool:
    parts = {
        line: (int(m[1]), int(m[3]))
        for line, cell in column.items()
        if (m := _YEAR_LAST.fullmatch(str(cell)))
    }
    days_first, days_second = ([line for line, pair in parts.items() if pair[k] > 12] for k in (0, 1))
    is_day_first = order == "day-first" if order else bool(days_first)
    if wrong := days_second if is_day_first else days_first:
        raise ValueError(
            f"Column {column.name!r} holds {column[wrong[0]]!r} in row {wrong[0]}, but "
            f"{'--dates' if order else 'another row'} puts the {'day' if is_day_first else 'month'} first."
        )
    if not (order or days_first or days_second) and (
        line := next((k for k, (a, b) in parts.items() if a != b), None)
    ):
        raise ValueError(
            f"{column[line]!r} in row {line}, column {column.name!r}, can be read in two ways. "
            "Name the order of day and month: --dates day-first or --dates month-first"
        )
    return is_day_first


def read_times(column: pd.Series, order: str | None) -> pd.Series:
    """`order` is "day-first", "month-first" or None. Gaps stay. A time such as 1:30 is hours and minutes."""
    if column.dtype.kind in "Mm":
        return column
    filled = column.dropna().astype(str)
    if len(filled) and _DURATION.fullmatch(filled.iloc[0]):
        times = pd.to_timedelta(filled.where(filled.str.count(":") > 1, filled + ":00"), errors="coerce")
    else:
        is_day_first = _is_day_first(filled, order) and any(map(_YEAR_LAST.fullmatch, filled))
        times = pd.to_datetime(
            filled, errors="coerce", format="mixed", dayfirst=is_day_first, utc=True
        ).dt.tz_localize(None)
    if (is_bad := times.isna() | ~filled.map(looks_like_time).astype(bool)).any():
        line = is_bad.idxmax()
        raise ValueError(
            f"Column {column.name!r} holds {filled[line][:60]!r} in row {line}, which is no date or duration."
        )
    return times.reindex(column.index)
