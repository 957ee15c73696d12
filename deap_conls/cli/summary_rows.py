"""Finds the rows of totals, means and other statistics at the foot of a table."""

import re

import pandas as pd

from ..data.columns import is_real

_TOTAL = re.compile(r"(?i)((grand )?totals?|sum):?")
_STATISTIC = re.compile(
    rf"{_TOTAL.pattern}|(mean|average|avg|median|min(imum)?|max(imum)?|range|n|count|var(iance)?|"
    r"s\.?[de]\.?m?|std|st(d|andard)?[. ]*(dev(iation)?|err(or)?)|%? ?(cv|rsd) ?\(?%?\)?)\.?:?"
)
_MOST_SUMMARY_ROWS = 12
# Among fewer rows, a value is too often the sum of the others by chance.
_FEWEST_ROWS_WITHOUT_A_KNOWN_LABEL = 5


def _numbers(frame: pd.DataFrame) -> pd.DataFrame:
    return frame.loc[:, [dtype.kind not in "Mm" for dtype in frame.dtypes]].apply(
        pd.to_numeric, errors="coerce"
    )


def _holds_one_of(statistics: list[pd.Series], row: pd.Series, above: pd.DataFrame) -> bool:
    cells = row.dropna()
    if cells.empty:
        return False
    last_places = cells.map(lambda cell: 10.0 ** -len(f"{cell:.12g}".partition(".")[2]))
    # A statistic is rounded to its last place, and may come from rows that had more digits than the file shows.
    tolerances = 0.51 * last_places + 1e-3 * above.std()[cells.index]
    return any(((cells - values[cells.index]).abs() <= tolerances).all() for values in statistics)


def _holds_a_statistic(frame: pd.DataFrame) -> bool:
    """Whether the last row does, of the rows above it."""
    values = _numbers(frame)
    above = values.iloc[:-1]
    statistics = [above.agg(name) for name in ("mean", "median", "min", "max", "count", "std", "var", "sem")]
    return _holds_one_of([*statistics, above.std(ddof=0)], values.iloc[-1], above)


def _ends_in_an_unknown_summary(frame: pd.DataFrame) -> bool:
    """A spreadsheet's AutoSum writes no label, and a label in another language is a word under a column of numbers."""
    if len(frame) <= _FEWEST_ROWS_WITHOUT_A_KNOWN_LABEL:
        return False
    label, first_column = frame.iloc[-1, 0], frame.iloc[:-1, 0]
    is_word = isinstance(label, str) and all(map(is_real, first_column))
    if not (is_word or pd.isna(label)):
        return False
    values = _numbers(frame)
    row, above = values.iloc[-1], values.iloc[:-1]
    if (row > 2 * above.max()).any():
        return _holds_one_of([above.sum()], row, above)
    # A whole number, or a single one, is too often the rounded mean by chance.
    return is_word and (row % 1 > 0).sum() > 1 and _holds_one_of([above.mean()], row, above)


def _first_summary(frame: pd.DataFrame) -> int:
    """Its place, or the number of rows if there is none."""
    labels: dict[int, str] = {}
    for place in reversed(range(1, len(frame))[-_MOST_SUMMARY_ROWS:]):
        words = [
            cell
            for name, cell in frame.iloc[place].items()
            if isinstance(cell, str) and _STATISTIC.fullmatch(cell) and frame[name].eq(cell).sum() == 1
        ]
        if not words:
            break
        labels[place] = words[0]
    # A rating may be "average" and a state "SD", so one such label counts only if the numbers bear it out.
    for place in sorted(labels):
        if _TOTAL.fullmatch(labels[place]) or _holds_a_statistic(frame.iloc[: place + 1]):
            return place
    if len(labels) > 1:
        return min(labels)
    return len(frame) - bool(_ends_in_an_unknown_summary(frame))


def without_summaries(frame: pd.DataFrame, notes: list[str]) -> pd.DataFrame:
    lines = frame.index[_first_summary(frame) :]
    notes += [f"Left out row {line}: it is a summary of the rows above." for line in lines]
    return frame.drop(index=lines).infer_objects() if len(lines) else frame
