"""The cells of a text file or a workbook, row by row. Libraries tell the encoding and the separator."""

import csv
import io
import re
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from bs4.dammit import UnicodeDammit

from .cells import Cell, looks_numeric
from .names import composed

# A row's cells, by the line of the file on which it starts.
Rows = dict[int, list[Cell]]
LOOK_AHEAD = 1000
_SEPARATORS = ("\t", ";", ",", "|", " ")
_SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": " "}
_SAMPLE_CHARACTERS, _SAMPLE_LINES = 200_000, 50
# It follows the last line, and is missing from the rows only if an open quote has swallowed it.
_END = "\x1a"


def read_text(path: Path, encoding: str | None, separator: str | None) -> tuple[Rows, str]:
    """The rows, and the separator."""
    text = _decode(path, encoding)
    if hint := re.match(r"sep=(.)\r?\n", text):  # as Excel writes it
        separator, text = separator or hint[1], "\n" + text[hint.end() :]
    separator = _SEPARATOR_NAMES.get(separator or "", separator) or _find_separator(text)
    if len(separator) != 1:
        raise ValueError(f"--separator takes one character, 'tab' or 'space', not {separator!r}.")
    return dict(_split(text, separator)), separator


def _decode(path: Path, encoding: str | None) -> str:
    content = path.read_bytes()
    try:
        usual = ("utf-8", "windows-1252")
        text = (
            content.decode(encoding or "ascii")
            if encoding or not content
            else UnicodeDammit(content, user_encodings=usual).unicode_markup
        )
    except (UnicodeError, LookupError) as error:
        raise ValueError(f"Cannot read {path} as {encoding}: {error}") from error
    if text is None or "\0" in text:
        raise ValueError(f"{path} is not a text table. If it is one, name its encoding with --encoding.")
    return composed(text.removeprefix("\ufeff").rstrip("\x1a"))


def _find_separator(text: str) -> str:
    """CleverCSV's choice for the lines that hold numbers, and those just above them, such as the header."""
    from clevercsv.consistency import ConsistencyDetector
    from clevercsv.dialect import SimpleDialect

    lines = [
        re.sub(" +", " ", line.strip(" ")) for line in text[:_SAMPLE_CHARACTERS].splitlines() if line.strip()
    ]
    kept = [
        line for line, below in zip(lines, [*lines[1:], ""], strict=False) if re.search("[0-9]", line + below)
    ]
    dialects = [SimpleDialect(separator, '"', "") for separator in _SEPARATORS]
    sample = "\n".join((kept or lines)[-_SAMPLE_LINES:] or [" "])
    scores = ConsistencyDetector(skip=False).compute_consistency_scores(sample, dialects)
    best = str(max(dialects, key=lambda dialect: scores[dialect].Q or 0.0).delimiter)
    # Decimal commas, and a header such as "x, m;y, s", split evenly too, but leave "5;2" in a cell.
    rows = list(csv.reader(sample.splitlines()[1:], delimiter=";"))
    is_even = len(set(map(len, rows))) == 1 and len(rows[0]) > 1
    return (
        ";" if best == "," and is_even and all(looks_numeric(cell) for row in rows for cell in row) else best
    )


def _split(text: str, separator: str) -> Iterator[tuple[int, list[Cell]]]:
    lines = io.TextIOWrapper(io.BytesIO(f"{text}\n{_END}".encode()), "utf-8", newline=None)
    reader, line = csv.reader(lines, delimiter=separator, skipinitialspace=True), 1
    try:
        for row in reader:
            if reader.line_num > line and any(_holds_rows(cell, separator, len(row)) for cell in row):
                raise csv.Error("it takes in the lines after it")
            if row != [_END]:
                yield line, row  # type: ignore[misc]
            line = reader.line_num + 1
    except csv.Error as error:
        raise ValueError(
            f"A quotation mark in line {line} is not closed ({error}). Close it or remove it."
        ) from error


def _holds_rows(cell: str, separator: str, width: int) -> bool:
    """A note may run over several lines, but those do not look like the table's own."""
    later = (line.split(separator) for line in cell.split("\n")[1:])
    return cell.endswith(_END) or any(
        len(parts) >= width and any(map(looks_numeric, parts)) for parts in later
    )


def read_workbook(path: Path, sheet: str | None) -> Rows:
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        workbook = CalamineWorkbook.from_path(str(path))
        sheets: dict[str, list[list[Any]]] = {
            name: workbook.get_sheet_by_name(name).to_python(skip_empty_area=False)
            for name in workbook.sheet_names
        }
    except CalamineError as error:
        raise ValueError(f"Cannot read {path} as a spreadsheet: {error}") from error
    if sheet:
        names = [name for name in sheets if name.casefold() == sheet.casefold()]
    else:
        filled = {
            name: sum(any(map(looks_numeric, row)) for row in rows[:LOOK_AHEAD])
            for name, rows in sheets.items()
        }
        names = [name for name in sheets if filled[name] > 1 or len(sheets) == 1]
    if len(names) != 1:
        problem = f"no sheet {sheet!r}" if sheet else f"{len(names)} sheets with numbers"
        raise ValueError(f"{path} has {problem}. Choose with --sheet from: {', '.join(sheets)}.")
    rows = sheets[names[0]]
    for (top, left), (bottom, right) in workbook.get_sheet_by_name(names[0]).merged_cell_ranges or ():
        for row in rows[top + 1 : bottom + 1] if left == right < len(rows[0]) else ():
            row[left] = rows[top][left]
    if path.suffix.lower() in (".xlsx", ".xlsm") and any("" in row for row in rows):
        _restore_errors(rows, path, names[0])
    return {
        line: [composed(cell) if isinstance(cell, str) else cell for cell in row]
        for line, row in enumerate(rows, 1)
    }


def _restore_errors(rows: list[list[Cell]], path: Path, sheet: str) -> None:
    """calamine reads a cell such as #DIV/0! as empty."""
    from openpyxl import load_workbook

    with warnings.catch_warnings(action="ignore"), path.open("rb") as file:  # about styles that it lacks
        for row in load_workbook(file, read_only=True, data_only=True)[sheet].iter_rows():
            for cell in row:
                if cell.data_type == "e" and cell.row <= len(rows) and cell.column <= len(rows[0]):
                    rows[cell.row - 1][cell.column - 1] = cell.value
