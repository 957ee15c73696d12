"""Reads a table from a file as people save it: CSV, TSV, a spreadsheet or Parquet."""

import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from pathlib import Path

import pandas as pd

from ..runtime.garbage import rare_collections
from .cells import Role, convert, is_empty, tidy, without_markers
from .decimal_marks import find_decimal
from .layout import find_layout, header_names
from .levels import spelling
from .names import folded, split_unit
from .sheets import read_text
from .workbooks import read_workbook

MAX_BYTES = 2 << 30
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
    skip_rows: range = range(0),
    missing: Sequence[str] = (),
    wanted: Collection[str] = (),
    roles: Mapping[str, Role] | None = None,
    levels: Collection[str] = (),
) -> TableFile:
    """The header is the row with the `wanted` names. `roles` and `levels` are as for `convert`.

    `skip_rows` has the numbers of the lines to leave out, from 1, and `missing` the cells that mark a gap.
    """
    path = Path(path)
    if path.stat().st_size > MAX_BYTES:
        raise ValueError(f"{path} is larger than the limit of {MAX_BYTES >> 30} GB.")
    if path.suffix.lower() in (".parquet", ".pq"):
        return _read_parquet(path, skip_rows, missing, roles or {})
    with rare_collections():
        if path.suffix.lower() in _WORKBOOKS:
            rows = read_workbook(path, sheet, skip_rows)
        else:
            rows, separator = read_text(path, encoding, separator, skip_rows)
        layout = find_layout(rows, separator, set(map(folded, wanted)), missing)
        columns = {name: tidy(cells) for name, cells in layout.columns.items()}
        role_of = _roles_of(columns, roles or {})
        if decimal is None:
            # A marker such as -99.99 is often spelled alike under either decimal mark, so it shows neither.
            unmarked = {name: ["" if c in missing else c for c in cells] for name, cells in columns.items()}
            measured = [name for name in columns if role_of[name] == "number"]
            decimal = find_decimal(unmarked, layout.lines, separator, measured)
        if missing:
            columns = {name: without_markers(cells, missing, decimal) for name, cells in columns.items()}
        values = {name: convert(cells, decimal, role_of[name], levels) for name, cells in columns.items()}
    frame = pd.DataFrame(values, layout.lines)
    return TableFile(
        frame, layout.places, layout.lines[0], layout.empty_lines, layout.units, layout.notes, decimal
    )


def _roles_of(columns: Collection[str], roles: Mapping[str, Role]) -> dict[str, Role]:
    """A name that is no column's stands for one in another letter case, or with a unit."""
    inexact = {folded(name): role for name, role in roles.items() if name not in columns}
    return {
        name: roles.get(name) or inexact.get(folded(name)) or inexact.get(folded(split_unit(name)[0]))
        for name in columns
    }


def _read_parquet(path: Path, skipped: range, missing: Sequence[str], roles: Mapping[str, Role]) -> TableFile:
    try:
        from pyarrow import parquet

        frame = parquet.read_table(path).to_pandas(integer_object_nulls=True)
    except ImportError as error:
        raise ValueError("Reading Parquet needs pyarrow: pip install pyarrow.") from error
    except Exception as error:
        raise ValueError(f"Cannot read {path} as Parquet: {error}") from error
    frame = frame.reset_index(drop=frame.index.names == [None])
    frame = frame.set_axis(header_names(frame.columns), axis=1).set_axis(range(1, len(frame) + 1))
    frame = frame[~frame.index.isin(skipped[: len(frame)])].copy()
    role_of = _roles_of(list(frame), roles)
    for name in frame:
        first = next(iter(frame[name].dropna()), None)
        if isinstance(first, Decimal | int) and role_of[name] in ("label", "group"):
            texts = frame[name].astype(object).map(spelling, na_action="ignore").fillna("")
            frame[name] = convert(list(texts), ".", role_of[name])
        elif isinstance(first, Decimal | bool) or (isinstance(first, int) and frame[name].dtype == object):
            frame[name] = frame[name].astype(float)
        if missing:
            frame[name] = frame[name].mask(
                list(map(is_empty, without_markers(list(frame[name]), missing, ".")))
            )
    return TableFile(frame, {name: place for place, name in enumerate(frame)})
