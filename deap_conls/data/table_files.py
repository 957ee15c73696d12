"""Reads a table from a file as people save it: CSV, TSV, a spreadsheet or Parquet.

A column becomes numbers only if all of it is numbers. The index holds each row's line in the file.
"""

import csv
import io
import os
import re
from collections import Counter
from datetime import date, time
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from bs4.dammit import UnicodeDammit

MAX_BYTES, MAX_COLUMNS = 2 << 30, 20_000
_SPREADSHEETS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_SEPARATORS = ("\t", ";", ",", "|", " ")
_MISSING = {"", "na", "n/a", "nan", "null", "none", "#n/a", "-", "?"}
_ENCODINGS = ("utf-8", "windows-1252")
_LOOK_AHEAD = 200
_GROUPING = " '\u2019\u00a0\u202f"


def _number_pattern(decimal: str) -> re.Pattern[str]:
    grouping = f"[{_GROUPING}{',' if decimal == '.' else '.'}]"
    whole = rf"(?:[0-9]+|[1-9][0-9]{{0,2}}(?:{grouping}[0-9]{{3}})+)"
    return re.compile(rf"[-+\u2212]?(?:{whole}(?:[{decimal}][0-9]*)?|[{decimal}][0-9]+)(?:[eE][-+]?[0-9]+)?")


_NUMBER = {decimal: _number_pattern(decimal) for decimal in ".,"}


def looks_numeric(cell: Any) -> bool:
    if isinstance(cell, str):
        return any(pattern.fullmatch(cell.strip()) for pattern in _NUMBER.values())
    return isinstance(cell, int | float) and not isinstance(cell, bool) and cell == cell


def read_table(
    path: str | os.PathLike[str],
    *,
    encoding: str | None = None,
    separator: str | None = None,
    decimal: str | None = None,
    sheet: str | None = None,
) -> pd.DataFrame:
    path = Path(path)
    if path.stat().st_size > MAX_BYTES:
        raise ValueError(f"{path} is larger than the limit of {MAX_BYTES >> 30} GB.")
    if path.suffix.lower() in (".parquet", ".pq"):
        return _read_parquet(path)
    if path.suffix.lower() in _SPREADSHEETS:
        return _to_frame(_read_sheet(path, sheet), decimal)
    text = _decode(path, encoding)
    if hint := re.match(r"sep=(.)\r?\n", text):
        separator, text = separator or hint[1], "\n" + text[hint.end() :]
    separator = {"tab": "\t", "\\t": "\t", "space": " "}.get(separator or "", separator) or _find_separator(
        text
    )
    if len(separator) != 1:
        raise ValueError(f"--separator takes one character, 'tab' or 'space', not {separator!r}.")
    plain = None if decimal == "," else _read_plain(text, separator)
    return (
        _to_frame(_split(text, separator), decimal, comma_separated=separator == ",")
        if plain is None
        else plain
    )


def _decode(path: Path, encoding: str | None) -> str:
    content = path.read_bytes()
    try:
        text = (
            content.decode(encoding)
            if encoding
            else UnicodeDammit(content, user_encodings=_ENCODINGS).unicode_markup
        )
    except (UnicodeError, LookupError) as error:
        raise ValueError(f"Cannot read {path} as {encoding}: {error}") from error
    if text is None or "\0" in text:
        raise ValueError(f"{path} is not a text table. If it is one, name its encoding with --encoding.")
    return text.removeprefix("\ufeff").rstrip("\x1a")


def _read_parquet(path: Path) -> pd.DataFrame:
    try:
        frame = pd.read_parquet(path)
    except ImportError as error:
        raise ValueError("Reading Parquet needs pyarrow: pip install pyarrow.") from error
    except Exception as error:
        raise ValueError(f"Cannot read {path} as Parquet: {error}") from error
    frame = frame.reset_index(drop=frame.index.names == [None]).rename(columns=lambda name: str(name).strip())
    return frame.set_axis(range(1, len(frame) + 1))


def _read_sheet(path: Path, sheet: str | None) -> dict[int, list[Any]]:
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        workbook = CalamineWorkbook.from_path(str(path))
        sheets = {
            name: workbook.get_sheet_by_name(name).to_python(skip_empty_area=False)
            for name in workbook.sheet_names
        }
    except CalamineError as error:
        raise ValueError(f"Cannot read {path} as a spreadsheet: {error}") from error
    names = [
        name
        for name, rows in sheets.items()
        if (
            name.casefold() == sheet.casefold()
            if sheet
            else sum(any(map(looks_numeric, row)) for row in rows[:_LOOK_AHEAD]) > 1
        )
    ]
    if len(names) != 1:
        problem = f"no sheet {sheet!r}" if sheet else f"{len(names)} sheets with numbers"
        raise ValueError(f"{path} has {problem}. Choose with --sheet from: {', '.join(sheets)}.")
    return dict(enumerate(sheets[names[0]], 1))


def _split(text: str, separator: str, limit: int | None = None) -> dict[int, list[Any]]:
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=separator, skipinitialspace=True)
    rows: dict[int, list[Any]] = {}
    try:
        for row in reader:
            rows[reader.line_num] = row
            if len(rows) == limit:
                break
    except csv.Error as error:
        raise ValueError(
            f"Cannot read line {reader.line_num}: {error}. Is a quotation mark left open?"
        ) from error
    return rows


def _find_separator(text: str) -> str:
    """The one that splits the most lines alike, into the most numbers."""

    def merit(separator: str) -> tuple[float, int]:
        rows = [row for row in _split(text[:2_000_000], separator, _LOOK_AHEAD).values() if len(row) > 1]
        width = Counter(map(len, rows)).most_common(1)[0][0] if rows else 0
        alike = [row for row in rows if len(row) == width]
        # Decimal commas split the data lines too, but not the header.
        has_header = any(not any(map(looks_numeric, row)) for row in alike[:5])
        return has_header and any(any(map(looks_numeric, row)) for row in alike), len(alike)

    best = max(_SEPARATORS, key=merit)
    return best if merit(best)[1] > 1 else "\t"


def _read_plain(text: str, separator: str) -> pd.DataFrame | None:
    """The short way for a large file that is a header and plain decimal numbers."""
    header = _split(text[:2_000_000], separator, 1).get(1, [])
    if (
        len(text) < 1_000_000
        or separator != ","
        or not all(map(str.strip, header))
        or any(map(looks_numeric, header))
    ):
        return None
    try:
        values = np.loadtxt(io.StringIO(text), delimiter=",", skiprows=1, comments=None, ndmin=2)
    except ValueError:
        return None
    if values.shape != (text.rstrip().count("\n"), len(header)):
        return None
    return pd.DataFrame(values, range(2, len(values) + 2), _names(header))


def _filled(row: list[Any]) -> list[int]:
    return [i for i, cell in enumerate(row) if not isinstance(cell, str) or cell.strip()]


def _names(header: list[Any]) -> list[str]:
    if len(header) > MAX_COLUMNS:
        raise ValueError(f"The table has {len(header):,} columns; the limit is {MAX_COLUMNS:,}.")
    names = [" ".join((f"{cell:g}" if isinstance(cell, float) else str(cell)).split()) for cell in header]
    for name, count in Counter(filter(None, names)).items():
        if count > 1:
            raise ValueError(f"The header has {count} columns named {name!r}; rename all but one.")
    return names


def _find_header(rows: dict[int, list[Any]]) -> int:
    """The fullest of the lines above the first that is mostly numbers; titles and notes are shorter."""
    lines = list(rows)[:_LOOK_AHEAD]
    numbers = {line: sum(map(looks_numeric, rows[line])) for line in lines}
    usual = sorted(numbers.values())[len(lines) * 3 // 4]
    if usual == 0:
        return lines[0]
    width = sorted(len(_filled(rows[line])) for line in lines)[len(lines) // 2]
    first_data = next(
        line for line in lines if 2 * numbers[line] > usual and 2 * len(_filled(rows[line])) > width
    )
    above = [line for line in lines if line < first_data]
    if not above and numbers[first_data] < len(_filled(rows[first_data])) and numbers[first_data] < usual:
        return first_data  # names that are mostly numbers, such as wavelengths
    if not above or 2 * max(len(_filled(rows[line])) for line in above) <= width:
        raise ValueError(
            f"Line {first_data} holds numbers, and no header stands above it. Add a row of column names."
        )
    # Between equals, a title has a number in it or a gap below it more often than a header does.
    return max(
        above, key=lambda line: (min(len(_filled(rows[line])), width + 1), -numbers[line], line + 1 in rows)
    )


def _to_frame(raw: dict[int, list[Any]], decimal: str | None, comma_separated: bool = False) -> pd.DataFrame:
    rows = {line: row for line, row in raw.items() if _filled(row)}
    if not rows:
        raise ValueError("The file is empty.")
    header_line = _find_header(rows)
    header = rows[header_line]
    body = {
        line: row
        for line, row in rows.items()
        if line > header_line
        and row != header
        and not (len(_filled(row)) == 1 and str(row[0]).startswith("# "))
    }
    if not body:
        raise ValueError("The file has a header but no rows.")
    for line, row in body.items():
        if len(row) > len(header) and _filled(row)[-1] >= len(header):
            raise ValueError(
                f"Line {line} has {_filled(row)[-1] + 1} cells "
                f"but the header, in line {header_line}, has {len(header)}. "
                "Check for decimal commas in a comma-separated file, or pass --separator."
            )
    cells = {}
    for i, name in enumerate(_names(header)):
        column = [_clean(row[i]) if i < len(row) else None for row in body.values()]
        if name or any(cell is not None for cell in column):
            cells[name or f"unnamed column {i + 1}"] = column
    decimal = decimal or _find_decimal(cells, list(body), comma_separated)
    return pd.DataFrame({name: _convert(column, decimal) for name, column in cells.items()}, list(body))


def _clean(cell: Any) -> Any:
    if isinstance(cell, str):
        return None if cell.strip().lower() in _MISSING else cell.strip()
    return str(cell) if isinstance(cell, date | time | bool) else cell


def _find_decimal(cells: dict[str, list[Any]], lines: list[int], comma_separated: bool) -> str:
    votes, doubtful = Counter[str](), None
    for name, column in cells.items():
        for line, cell in zip(lines[:5000], column, strict=False):
            if isinstance(cell, str) and ("," in cell or "." in cell):
                readings = [decimal for decimal, pattern in _NUMBER.items() if pattern.fullmatch(cell)]
                if len(readings) == 1:
                    votes[readings[0]] += 1
                elif readings and not (comma_separated and "." in cell):
                    doubtful = doubtful or f"{cell!r} in line {line}, column {name!r},"
    if doubtful and len(votes) != 1:
        raise ValueError(
            f"{doubtful} can be read in two ways. Name the decimal mark: --decimal . or --decimal ,"
        )
    return votes.most_common(1)[0][0] if votes else "."


def _convert(column: list[Any], decimal: str) -> np.ndarray:
    """Floats if every cell is a number or empty; otherwise objects, with the text left as it is."""
    translation = str.maketrans({**dict.fromkeys(_GROUPING + ",."), decimal: ".", "\u2212": "-"})
    is_number = _NUMBER[decimal].fullmatch
    # Codes such as 00417 are labels, not quantities.
    is_code = any(
        isinstance(cell, str) and re.fullmatch(r"0[0-9]{2,}", cell) for cell in column[:_LOOK_AHEAD]
    )
    values = [
        np.nan
        if cell is None
        else float(cell.translate(translation))
        if isinstance(cell, str) and is_number(cell) and not is_code
        else cell
        for cell in column
    ]
    return np.array(
        values, dtype=float if all(isinstance(value, int | float) for value in values) else object
    )
