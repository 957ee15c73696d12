"""One column of a user's table, as numbers. Errors name the column and the row."""

from decimal import Decimal
from numbers import Real
from typing import Any, TypeAlias

import numpy as np

# A list, an array, a Series, or a column of another library's table.
RawColumn: TypeAlias = Any


def cells_of(values: RawColumn, label: str) -> np.ndarray:
    array = np.asarray(values, dtype=object if isinstance(values, list | tuple) else None)
    if array.ndim == 2 and array.shape[1] == 1:
        array = array[:, 0]
    if array.ndim != 1:
        raise ValueError(f"{label} must be one column, but has shape {array.shape}.")
    return array


def row_label(values: RawColumn, row: int) -> object:
    return values.index[row] if hasattr(values, "iloc") else row


def is_real(value: object) -> bool:
    return isinstance(value, Real | Decimal | np.bool_) and not isinstance(value, np.timedelta64)


def is_gap(values: RawColumn) -> np.ndarray:
    """None, NaN, pandas's NA, a masked entry or empty text."""
    cells = cells_of(values, "A column")
    if cells.dtype.kind in "fiub":
        gaps = np.isnan(cells)
    else:
        import pandas as pd

        gaps = pd.isna(cells)
        if cells.dtype.kind in "OUT":
            gaps[~gaps] = [isinstance(cell, str) and not cell.strip() for cell in cells[~gaps]]
    return gaps | values.mask.ravel() if np.ma.is_masked(values) else gaps


def numeric_column(values: RawColumn, label: str, gaps: bool = False) -> np.ndarray:
    """Finite floats; with `gaps`, also NaN."""
    array = cells_of(values, label)
    missing = is_gap(values)
    if array.dtype.kind not in "fiub":
        for row in np.flatnonzero(~missing).tolist():
            if not is_real(value := array[row]):
                shown = str(value) if isinstance(value, str) else value
                raise ValueError(
                    f"{label} holds {shown!r} in row {row_label(values, row)}, which is not a real number."
                )
        array = np.where(missing, np.nan, array.astype(object))
    array = array.astype(float, copy=False)
    array = np.where(missing, np.nan, array) if missing.any() else array
    if len(bad := np.flatnonzero(np.isinf(array) if gaps else ~np.isfinite(array))):
        what = "a missing value (NaN)" if np.isnan(array[bad[0]]) else "an infinite value (inf)"
        raise ValueError(
            f"{label} has {what} in row {row_label(values, int(bad[0]))}; {len(bad)} row(s) are not finite."
        )
    return array
