"""The cells of a text file, row by row. Libraries tell the encoding and the separator."""

import codecs
import csv
import io
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from bs4.dammit import UnicodeDammit
from clevercsv import Detector

from .cells import Cell, looks_numeric
from .date_cells import looks_like_time
from .names import composed

# A row's cells, by the line of the file on which it starts.
Rows = dict[int, list[Cell]]
LOOK_AHEAD = 1000
_ENCODINGS = ("utf-8", "windows-1252")
_SEPARATORS = ("\t", ";", ",", "|", " ")
_SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": " "}
# It stands in no file of a single column, and so splits nothing.
_NO_SEPARATOR = "\t"
_SAMPLE_CHARACTERS = 200_000
_SAMPLE_LINES = 50
# It follows the last line, and is missing from the rows only if an open quote has swallowed it.
_END = "\x1a"


def read_text(path: Path, encoding: str | None, separator: str | None, skipped: range) -> tuple[Rows, str]:
    """The rows that are not in the `skipped` lines, and the separator."""
    content = path.read_bytes()
    if not content.removeprefix(codecs.BOM_UTF8):
        raise ValueError("The file is empty.")
    try:
        text = (
            content.decode(encoding)
            if encoding
            else UnicodeDammit(content, user_encodings=_ENCODINGS).unicode_markup
        )
    except UnicodeError as error:
        raise ValueError(
            f"{path} is not in {encoding}: {error}. Correct --encoding, or leave it out."
        ) from None
    if text is None or "\0" in text:
        raise ValueError(f"{path} is not a text table. If it is one, name its encoding with --encoding.")
    lines = io.StringIO(composed(text).removeprefix("\ufeff").rstrip(_END), newline=None).readlines()
    if lines and (hint := re.fullmatch(r"sep=(.)\n", lines[0])):  # as Excel writes it
        separator = separator or hint[1]
        lines[0] = "\n"
    lines = ["\n" if number in skipped else line for number, line in enumerate(lines, 1)]
    separator = _SEPARATOR_NAMES.get(separator or "", separator) or _find_separator("".join(lines))
    if len(separator) != 1:
        raise ValueError(f"--separator takes one character, 'tab' or 'space', not {separator!r}.")
    return {line: row for line, row in _split(lines, separator) if line not in skipped}, separator


def _find_separator(text: str) -> str:
    """CleverCSV's choice for the lines that hold numbers, and those just above them, such as the header."""
    lines = [
        re.sub(" +", " ", line.strip(" ")) for line in text[:_SAMPLE_CHARACTERS].splitlines() if line.strip()
    ]
    kept = [
        line for line, below in zip(lines, [*lines[1:], ""], strict=False) if re.search("[0-9]", line + below)
    ]
    sample = (kept or lines)[-_SAMPLE_LINES:]
    if _is_single_column(kept):
        return _NO_SEPARATOR
    # Decimal commas, and a header such as "x, m;y, s", split evenly at commas too, but leave "5;2" in a cell.
    if _is_block_of_numbers(list(csv.reader(sample[1:], delimiter=";"))):
        return ";"
    dialect = Detector().detect("\n".join(sample), delimiters=_SEPARATORS)
    if dialect is None:
        raise ValueError("The separator between the cells is unclear. Name it with --separator.")
    return dialect.delimiter or _NO_SEPARATOR


def _is_single_column(lines: Sequence[str]) -> bool:
    """Whether most lines are one value. "1,5" is two if the header has a comma too, but "2024-03-01 12:00" never is."""
    values = [line for line in lines if looks_numeric(line) or looks_like_time(line)]
    if not values or 2 * len(values) < len(lines):
        return False
    header = lines[max(lines.index(values[0]) - 1, 0)]
    shared = set(header) & set(_SEPARATORS)
    return not any(shared & set(line) for line in values if looks_numeric(line))


def _is_block_of_numbers(rows: Sequence[Sequence[str]]) -> bool:
    is_even = len(set(map(len, rows))) == 1 and len(rows[0]) > 1
    return is_even and all(looks_numeric(cell) for row in rows for cell in row)


def _split(lines: list[str], separator: str) -> Iterator[tuple[int, list[Cell]]]:
    reader = csv.reader([*lines, _END], delimiter=separator, skipinitialspace=True)
    line = 1
    try:
        for row in reader:
            if reader.line_num > line and any(_holds_rows(cell, separator, len(row)) for cell in row):
                raise csv.Error("it takes in the lines after it")
            if row != [_END]:
                yield line, list(row)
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
