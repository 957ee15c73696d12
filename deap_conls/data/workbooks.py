"""The cells of a workbook's sheet, row by row, as calamine reads them."""

import datetime
import io
import re
from pathlib import Path
from zipfile import ZipFile

from python_calamine import CalamineError, CalamineWorkbook, CellError, SheetVisibleEnum

from .cells import UNCALCULATED, Cell, looks_numeric
from .names import composed
from .sheets import LOOK_AHEAD, Rows

# Programs such as openpyxl write formulas without calculating them.
_FORMULA_WITHOUT_VALUE = re.compile(rb"</f>(?:<v ?/>|<v></v>)?</c>")


def read_workbook(path: Path, sheet: str | None, skipped: range) -> Rows:
    has_merged_cells = path.suffix.lower() != ".ods"  # calamine does not read those of an ODS file
    try:
        with CalamineWorkbook.from_path(path) as workbook:
            sheets = {
                name: _cells_of_sheet(workbook, name, has_merged_cells) for name in workbook.sheet_names
            }
            visible = [s.name for s in workbook.sheets_metadata if s.visible == SheetVisibleEnum.Visible]
        if sheet:
            names = [name for name in sheets if name.casefold() == sheet.casefold()]
        else:
            names = [name for name in visible if _holds_a_table(sheets[name]) or len(sheets) == 1]
        if len(names) != 1:
            problem = f"no sheet {sheet!r}" if sheet else f"{len(names)} visible sheets with numbers"
            raise ValueError(f"{path} has {problem}. Choose with --sheet from: {', '.join(sheets)}.")
        rows = sheets[names[0]]
        if path.suffix.lower() in (".xlsx", ".xlsm"):
            _restore_lost_cells(rows, path, names[0])
    except CalamineError as error:
        raise ValueError(f"Cannot read {path} as a spreadsheet: {error}") from error
    return {line: row for line, row in enumerate(rows, 1) if line not in skipped}


def _holds_a_table(rows: list[list[Cell]]) -> bool:
    return sum(any(map(looks_numeric, row)) for row in rows[:LOOK_AHEAD]) > 1


def _cells_of_sheet(workbook: CalamineWorkbook, name: str, has_merged_cells: bool) -> list[list[Cell]]:
    """A cell that is merged down a column holds its value in each row."""
    sheet = workbook.get_sheet_by_name(name, load_merged_cells=has_merged_cells)
    rows = [list(map(_plain, row)) for row in sheet.to_python(skip_empty_area=False, preserve_errors=True)]
    if has_merged_cells:
        for (top, left), (bottom, right) in sheet.merged_cell_ranges:
            if rows and left == right < len(rows[0]):
                for row in rows[top + 1 : bottom + 1]:
                    row[left] = rows[top][left]
    return rows


def _plain(cell: Cell) -> Cell:
    """An error is its text, such as #DIV/0!, so that a message can name it."""
    if isinstance(cell, CellError):
        return cell.value
    return composed(cell) if isinstance(cell, str) else cell


def _restore_lost_cells(rows: list[list[Cell]], path: Path, sheet: str) -> None:
    """calamine gives only the time of day of a date before 1900, and an empty cell for a formula without a value.

    Both are numbers in a copy of the workbook that has no styles, and a zero for each such formula.
    """
    has_times = any(type(cell) is datetime.time for row in rows for cell in row)
    if not has_times and not any("" in row for row in rows):
        return
    with ZipFile(path) as archive:
        parts = {name: archive.read(name) for name in archive.namelist() if name.endswith((".xml", ".rels"))}
    if not has_times and not any(map(_FORMULA_WITHOUT_VALUE.search, parts.values())):
        return
    counts_from_1904 = re.search(rb'date1904="(1|true)"', parts.get("xl/workbook.xml", b""))
    epoch = datetime.datetime(1904, 1, 1) if counts_from_1904 else datetime.datetime(1899, 12, 30)
    copy = io.BytesIO()
    with ZipFile(copy, "w") as archive:
        for name, content in parts.items():
            if not name.endswith("/styles.xml"):
                archive.writestr(name, _FORMULA_WITHOUT_VALUE.sub(b"</f><v>0</v></c>", content))
    copy.seek(0)
    with CalamineWorkbook.from_filelike(copy) as workbook:
        plain_rows = _cells_of_sheet(workbook, sheet, True)
    for row, plain_row in zip(rows, plain_rows, strict=False):
        for place, (cell, number) in enumerate(zip(row, plain_row, strict=False)):
            if not isinstance(number, float):
                continue
            if cell == "":
                row[place] = UNCALCULATED
            elif isinstance(cell, datetime.time) and (datetime.datetime.min - epoch).days < number < 0:
                row[place] = epoch + datetime.timedelta(milliseconds=round(number * 86_400_000))
