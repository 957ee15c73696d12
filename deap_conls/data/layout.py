"""Finds the table among the rows of a file: its header, its units and its data, without titles and comments."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from itertools import islice
from typing import NamedTuple

import pandas as pd

from ..runtime.listing import first_few
from .cells import NO_NUMBER, Cell, convert, is_empty, looks_numeric
from .date_cells import looks_like_time
from .names import folded
from .sheets import LOOK_AHEAD, Rows

MAX_COLUMNS = 20_000
# So many rows show what a column holds.
_SAMPLE_ROWS = 200
# A data logger writes a row of units under its header, and another of what it computed, such as Min and Avg.
_MOST_ROWS_UNDER_HEADER = 3
# What laboratories and spreadsheets write in place of a reading, such as ND, <LOD and #DIV/0!.
_NO_READING = re.compile(
    r"(?i)n[./]?d\.?|b\.?d\.?l?\.?|[bl]?lo[dq]|blq|bql|trace|err(or)?|missing|(not|below) .+|[<>].+|#[a-z].+"
)


class Layout(NamedTuple):
    columns: dict[str, Sequence[Cell]]
    places: dict[str, int]  # each column's position in the file, from 0
    lines: list[int]  # of the rows of data
    empty_lines: list[int]  # of the rows whose cells are all empty
    units: dict[str, str]
    notes: list[str]  # on rows that were left out


def _filled(row: Sequence[Cell]) -> int:
    return len(row) - sum(map(is_empty, row))


def _is_comment(row: Sequence[Cell]) -> bool:
    return isinstance(row[0], str) and (row[0] + " ").startswith("# ")


def _is_commented_out(row: Sequence[Cell]) -> bool:
    return (
        isinstance(row[0], str) and row[0].startswith("#") and looks_numeric((row[0][1:].split() or [""])[0])
    )


def header_names(header: Collection[Cell]) -> list[str]:
    if len(header) > MAX_COLUMNS:
        raise ValueError(f"The table has {len(header):,} columns; the limit is {MAX_COLUMNS:,}.")
    names = [" ".join((f"{cell:.15g}" if isinstance(cell, float) else str(cell)).split()) for cell in header]
    for name, count in Counter(filter(None, names)).items():
        if count > 1:
            raise ValueError(f"The header has {count} columns named {name!r}; rename all but one.")
    return names


def _without_comment_mark(row: list[Cell], width: int, wanted: set[str]) -> list[Cell]:
    """NumPy and gnuplot write the header as a comment. A first column may also be called `#`."""
    if str(row[0]).strip() in ("#", "%"):
        return row[1:] if _filled(row) > width else row
    is_name = not isinstance(row[0], str) or row[0].startswith("# of") or folded(row[0]) in wanted
    return row if is_name else [str(row[0]).removeprefix("# "), *row[1:]]


def _find_header(rows: Rows, wanted: set[str]) -> tuple[int, list[Cell]]:
    """The row with the wanted names; else the fullest above the numbers, as titles and notes are shorter."""
    lines = list(islice(rows, LOOK_AHEAD))
    numbers = {
        line: sum(looks_numeric(cell) or looks_like_time(cell) for cell in rows[line]) for line in lines
    }
    data = [line for line in lines if numbers[line]] or lines
    # Settings above a short table may outnumber its rows, so the last rows say what the table is like.
    data = data[-max(3, len(data) // 4) :]
    upper_quartile = len(data) * 3 // 4
    usual = sorted(numbers[line] for line in data)[upper_quartile]
    width = sorted(_filled(rows[line]) for line in data)[upper_quartile]
    headers = {line: _without_comment_mark(rows[line], width, wanted) for line in lines}
    named = {line: len(wanted & {folded(str(cell)) for cell in headers[line]}) for line in lines}
    first_data = next(
        (line for line in lines if 2 * numbers[line] > usual and 2 * _filled(rows[line]) > width), lines[0]
    )
    above = [line for line in lines if named[line] and 2 * _filled(headers[line]) > width]
    above = above or [line for line in lines if line < first_data]
    if not above and (not usual or numbers[first_data] < min(usual, _filled(rows[first_data]))):
        return first_data, headers[first_data]  # no numbers at all, or names such as wavelengths
    if not above or 2 * max(_filled(headers[line]) for line in above) <= width:
        raise ValueError(
            f"Line {first_data} holds numbers, and no header stands above it. Add a row of column names."
        )

    def merit(line: int) -> tuple[float, ...]:
        # Between equals, a title has a number in it or a gap below it more often than a header does.
        # A header may name a column that is mostly empty, but a comment is just as long by chance.
        fullness = min(_filled(headers[line]), width if _is_comment(rows[line]) else width + 1)
        return (
            named[line],
            fullness,
            -numbers[line],
            line + 1 in rows,
            bool(numbers.get(line + 1) and named[line]),
        )

    best = max(above, key=merit)
    best = next(line for line in above if rows[line] == rows[best])
    return best, headers[best]


def _left_out(lines: Sequence[int], reason: str) -> list[str]:
    return [f"Left out {len(lines)} row(s) ({first_few(lines)}): {reason}."] if lines else []


def _is_like_the_data(row: Sequence[Cell], below: Sequence[Sequence[Cell]], missing: Collection[str]) -> bool:
    """Whether a cell is a date, stands for a lost reading, or is also further down in its column."""
    for place, cell in enumerate(row):
        text = str(cell).strip()
        if text.lower() in NO_NUMBER or looks_numeric(cell):
            continue
        is_repeated = any(cell in other[place : place + 1] for other in below)
        if is_repeated or text in missing or looks_like_time(text) or _NO_READING.fullmatch(text):
            return True
    return False


def _is_row_of_units(row: Sequence[Cell], below: Sequence[Sequence[Cell]], missing: Collection[str]) -> bool:
    """Words, and no measurement, above columns of numbers. A ratio's unit may be written as 1."""
    numeric = [
        i for i in range(len(row)) if 2 * sum(i < len(r) and looks_numeric(r[i]) for r in below) > len(below)
    ]
    words = [str(row[i]).strip() for i in numeric if not is_empty(row[i]) and row[i] not in ("1", 1)]
    if len(words) < sum(not is_empty(row[i]) for i in numeric) and 2 * len(words) <= len(numeric):
        return False
    # One word beside a name, as in "Alice, absent", is a row of data. Units leave a column of names blank.
    has_name = any(
        i not in numeric and str(cell).strip()[:1].isalnum() and not looks_like_time(str(below[0][i]))
        for i, cell in enumerate(row[: len(below[0]) if below else 0])
    )
    if _is_like_the_data(row, below, missing) or (has_name and len(set(words)) == 1):
        return False
    gaps = pd.isna(convert(words, ".", "label"))
    return (
        bool(words)
        and not any(map(looks_numeric, words))
        and not gaps.all()
        and (set(words) != {"-"} or len(words) == _filled(row))
    )


def find_layout(raw: Rows, separator: str | None, wanted: set[str], missing: Collection[str] = ()) -> Layout:
    """`wanted` has folded names that the header should have, and `missing` the cells that mark a gap."""
    rows = {line: row for line, row in raw.items() if not all(map(is_empty, row))}
    if not rows:
        raise ValueError("The file is empty.")
    header_line, header = _find_header(rows, wanted)
    names = header_names(header)
    body = {line: row for line, row in rows.items() if line > header_line}
    repeats = [line for line, row in body.items() if row == rows[header_line]]
    comments = _comment_lines(body, separator)
    for line in (*repeats, *comments):
        body.pop(line, None)
    notes = _left_out(repeats, "they repeat the header") + _left_out(comments, "they are comments")
    descriptions = {line: body.pop(line) for line in _lines_of_units(body, missing)}
    units: dict[str, str] = {}
    if descriptions:
        first = next(iter(descriptions.values()))
        units = {
            name: str(cell).strip() for name, cell in zip(names, first, strict=False) if not is_empty(cell)
        }
        notes += _left_out(
            list(descriptions), f"they hold units or other words, such as {next(iter(units.values()))!r}"
        )
    if not body:
        raise ValueError("The file has a header but no rows.")
    _square_off(body, header, header_line, separator)
    columns: dict[str, Sequence[Cell]] = {}
    places = {}
    for place, (name, column) in enumerate(zip(names, zip(*body.values(), strict=False), strict=False)):
        if name or not all(map(is_empty, column)):
            name = name or f"unnamed column {place + 1}"
            columns[name] = column
            places[name] = place
    lines = list(body)
    last_of_header = max([header_line, *descriptions])

    def is_empty_row(line: int) -> bool:
        # A blank line is no row, unless it lies within a table of a single column.
        if line in rows or line < last_of_header or (len(raw[line]) <= 1 and len(header) > 1):
            return False
        return bool(raw[line]) or lines[0] < line < lines[-1]

    return Layout(columns, places, lines, list(filter(is_empty_row, raw)), units, notes)


def _comment_lines(body: Rows, separator: str | None) -> list[int]:
    first_cells = [row[0] for row in islice(body.values(), _SAMPLE_ROWS)]
    starts_with_numbers = 2 * sum(map(looks_numeric, first_cells)) > len(first_cells)
    return [
        line
        for line, row in body.items()
        if (_is_comment(row) and (_filled(row) == 1 or separator == " "))
        or (starts_with_numbers and _is_commented_out(row))
    ]


def _lines_of_units(body: Rows, missing: Collection[str]) -> list[int]:
    """Those of the rows of words between the header and the numbers."""
    top = list(islice(body.values(), _SAMPLE_ROWS))
    count = 0
    while count < min(len(top), _MOST_ROWS_UNDER_HEADER):
        below = [row for row in top[count + 1 :] if any(map(looks_numeric, row))]
        if not _is_row_of_units(top[count], below, missing):
            break
        count += 1
    return list(islice(body, count))


def _width(row: Sequence[Cell]) -> int:
    """Up to its last cell that is not empty."""
    return max((place + 1 for place, cell in enumerate(row) if not is_empty(cell)), default=0)


def _square_off(body: Rows, header: list[Cell], header_line: int, separator: str | None) -> None:
    """Fills up short rows, and refuses those whose cells may stand under the wrong names."""
    width = len(header)
    names = _width(header)
    if (longest := max(map(len, body.values()))) < names:
        raise ValueError(
            f"The header, in line {header_line}, has {names} names, but no row has more than {longest} cells. "
            "Remove the words that name no column, put a name with spaces in quotation marks, or pass --separator."
        )
    for line, row in body.items():
        if len(row) > width and _filled(row[width:]):
            raise ValueError(
                f"Line {line} has {_width(row)} cells but the header, in line {header_line}, has {width}. "
                "Check for a separator or a decimal comma inside a cell, or pass --separator."
            )
        if separator == " " and _width(row) < names and any(map(looks_numeric, row)):
            raise ValueError(
                f"Line {line} has {_width(row)} cells but the header, in line {header_line}, has {names}, "
                "and spaces do not show which is missing. Write NA for a gap."
            )
        row += [""] * (width - len(row))
