"""Reads a table from a file as people save it: CSV, TSV, a spreadsheet or Parquet."""

import os
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from itertools import islice
from pathlib import Path

import pandas as pd

from ..runtime.garbage import rare_collections
from ..runtime.listing import first_few
from .cells import Cell, Role, convert, find_decimal, is_empty, looks_numeric, tidy
from .names import folded, split_unit
from .sheets import LOOK_AHEAD, Rows, read_text, read_workbook

MAX_BYTES, MAX_COLUMNS = 2 << 30, 20_000
_WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")


@dataclass
class TableFile:
    frame: pd.DataFrame  # the index holds each row's line in the file
    places: dict[str, int]  # each column's position in the file, from 0
    first_row: int = 2  # the line on which the data starts
    empty_rows: list[int] = field(default_factory=list)  # their lines
    units: dict[str, str] = field(default_factory=dict)  # from a row under the header
    notes: list[str] = field(default_factory=list)  # on rows that were left out
    decimal: str = "."


def read_table(
    path: str | os.PathLike[str],
    *,
    encoding: str | None = None,
    separator: str | None = None,
    decimal: str | None = None,
    sheet: str | None = None,
    wanted: Collection[str] = (),
    roles: Mapping[str, Role] | None = None,
    levels: Collection[str] = (),
) -> TableFile:
    """The header is the row with the `wanted` names. `roles` and `levels` are as for `convert`."""
    path = Path(path)
    if path.stat().st_size > MAX_BYTES:
        raise ValueError(f"{path} is larger than the limit of {MAX_BYTES >> 30} GB.")
    if path.suffix.lower() in (".parquet", ".pq"):
        return _read_parquet(path)
    with rare_collections():
        if path.suffix.lower() in _WORKBOOKS:
            rows, separator = read_workbook(path, sheet), None
        else:
            rows, separator = read_text(path, encoding, separator)
        return _to_table(
            rows,
            separator,
            decimal,
            set(map(folded, wanted)),
            {folded(name): role for name, role in (roles or {}).items()},
            levels,
        )


def _read_parquet(path: Path) -> TableFile:
    try:
        frame = pd.read_parquet(path)
    except ImportError as error:
        raise ValueError("Reading Parquet needs pyarrow: pip install pyarrow.") from error
    except Exception as error:
        raise ValueError(f"Cannot read {path} as Parquet: {error}") from error
    frame = frame.reset_index(drop=frame.index.names == [None])
    frame = frame.set_axis(_names(frame.columns), axis=1).set_axis(range(1, len(frame) + 1))
    for name in frame:
        if isinstance(next(iter(frame[name].dropna()), None), Decimal | bool):
            frame[name] = frame[name].astype(float)
    return TableFile(frame, {name: place for place, name in enumerate(frame)})


def _filled(row: Sequence[Cell]) -> int:
    return len(row) - sum(map(is_empty, row))


def _is_comment(row: Sequence[Cell]) -> bool:
    return isinstance(row[0], str) and (row[0] + " ").startswith("# ")


def _is_commented_out(row: Sequence[Cell]) -> bool:
    return (
        isinstance(row[0], str) and row[0].startswith("#") and looks_numeric((row[0][1:].split() or [""])[0])
    )


def _names(header: Collection[Cell]) -> list[str]:
    if len(header) > MAX_COLUMNS:
        raise ValueError(f"The table has {len(header):,} columns; the limit is {MAX_COLUMNS:,}.")
    names = [" ".join((f"{cell:g}" if isinstance(cell, float) else str(cell)).split()) for cell in header]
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
    numbers = {line: sum(map(looks_numeric, rows[line])) for line in lines}
    data = [line for line in lines if numbers[line]] or lines
    # Settings above a short table may outnumber its rows, so the last rows say what the table is like.
    data = data[-max(3, len(data) // 4) :]
    usual = sorted(numbers[line] for line in data)[len(data) * 3 // 4]
    width = sorted(_filled(rows[line]) for line in data)[len(data) * 3 // 4]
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
        fullness = min(_filled(headers[line]), width + (not _is_comment(rows[line])))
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


def _is_row_of_units(row: Sequence[Cell], below: Sequence[Sequence[Cell]]) -> bool:
    """Words, and no measurement, above columns of numbers. A ratio's unit may be written as 1."""
    numeric = [
        i for i in range(len(row)) if 2 * sum(i < len(r) and looks_numeric(r[i]) for r in below) > len(below)
    ]
    words = [str(row[i]).strip() for i in numeric if not is_empty(row[i]) and row[i] not in ("1", 1)]
    if len(words) < sum(not is_empty(row[i]) for i in numeric) and 2 * len(words) <= len(numeric):
        return False
    gaps = pd.isna(convert(words, ".", "label"))
    return (
        bool(words)
        and not any(map(looks_numeric, words))
        and not gaps.all()
        and (set(words) != {"-"} or len(words) == _filled(row))
    )


def _to_table(
    raw: Rows,
    separator: str | None,
    decimal: str | None,
    wanted: set[str],
    roles: Mapping[str, Role],
    levels: Collection[str],
) -> TableFile:
    rows = {line: row for line, row in raw.items() if not all(map(is_empty, row))}
    if not rows:
        raise ValueError("The file is empty.")
    header_line, header = _find_header(rows, wanted)
    names, body = _names(header), {line: row for line, row in rows.items() if line > header_line}
    repeats = [line for line, row in body.items() if row == rows[header_line]]
    starts_with_numbers = 2 * sum(looks_numeric(row[0]) for row in islice(body.values(), 200)) > min(
        len(body), 200
    )
    comments = [
        line
        for line, row in body.items()
        if (_is_comment(row) and (_filled(row) == 1 or separator == " "))
        or (starts_with_numbers and _is_commented_out(row))
    ]
    for line in (*repeats, *comments):
        body.pop(line, None)
    notes = _left_out(repeats, "they repeat the header") + _left_out(comments, "they are comments")
    top, units, unit_lines = list(islice(body.values(), 20)), {}, []
    if len(top) > 1 and _is_row_of_units(top[0], top[1:]):
        units = {
            name: str(cell).strip() for name, cell in zip(names, top[0], strict=False) if not is_empty(cell)
        }
        notes += _left_out(
            unit_lines := [line := next(iter(body))],
            f"it holds units, such as {next(iter(units.values()))!r}",
        )
        del body[line]
    if not body:
        raise ValueError("The file has a header but no rows.")
    _square_off(body, len(header), header_line)
    lines = list(body)
    # A blank line is no row, unless the table has a single column.
    empty = [line for line, row in raw.items() if line not in rows and (len(row) > 1 or len(header) == 1)]
    columns, places = {}, {}
    for place, (name, column) in enumerate(zip(names, zip(*body.values(), strict=False), strict=False)):
        if name or not all(map(is_empty, column)):
            name = name or f"unnamed column {place + 1}"
            columns[name], places[name] = tidy(column), place
    decimal = decimal or find_decimal(columns, lines, separator == ",")
    frame = pd.DataFrame(
        {
            name: convert(
                cells, decimal, roles.get(folded(name), roles.get(folded(split_unit(name)[0]))), levels
            )
            for name, cells in columns.items()
        },
        lines,
    )
    # Before the first row and after the last, only a row of empty cells counts, and no blank line.
    empty = [
        line
        for line in empty
        if lines[0] < line < lines[-1] or (line > max([header_line, *unit_lines]) and raw[line])
    ]
    return TableFile(frame, places, lines[0], empty, units, notes, decimal)


def _square_off(body: Rows, width: int, header_line: int) -> None:
    for line, row in body.items():
        if len(row) > width and _filled(row[width:]):
            cells = max(i for i, cell in enumerate(row) if not is_empty(cell)) + 1
            raise ValueError(
                f"Line {line} has {cells} cells but the header, in line {header_line}, has {width}. "
                "Check for a separator or a decimal comma inside a cell, or pass --separator."
            )
        row += [""] * (width - len(row))
