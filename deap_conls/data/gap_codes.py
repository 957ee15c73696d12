"""Finds numbers such as -9999 and 999.9, which instruments and archives write in place of a missing value."""

import warnings
from collections.abc import Collection

import numpy as np

from .derived import Derived, Filled, source_of
from .tables import Table

# A code lies at least so many times as far from zero as any measurement, or is alone in being negative.
_FAR = 2.0
# So many nines, with a minus counted as one, are a code even in a single row.
_UNMISTAKABLE = 4
# Digits that a 32-bit float keeps.
_DIGITS = 7
_MOST_CODES = 10


class GapCodeWarning(UserWarning):
    """A column holds a number that looks like a code for a missing value."""


def _count_nines(value: float) -> int:
    """0 unless all digits are nines. Positive values under 99, and negative ones above -9, are too common."""
    digits = f"{abs(value):.{_DIGITS - 1}e}".partition("e")[0].replace(".", "").rstrip("0")
    is_code = set(digits) == {"9"} and not -9 < value < 99
    return len(digits) + (value < 0) if is_code else 0


def find_gap_code(values: np.ndarray, real: Collection[float] = ()) -> float | None:
    """A value of all nines that lies far outside the rest, among which are the values known to be `real`."""
    distinct, counts = np.unique(values[np.isfinite(values)], return_counts=True)
    extremes = [*distinct[:_MOST_CODES].tolist(), *distinct[-_MOST_CODES:].tolist()]
    suspects = [value for value in extremes if _count_nines(value)]
    rest = np.append(distinct[~np.isin(distinct, suspects)], list(real))
    if not len(rest):
        return None
    for value in suspects:
        is_far = abs(value) > _FAR * np.abs(rest).max() or value < 0 <= rest.min()
        if is_far and (counts[distinct == value][0] > 1 or _count_nines(value) >= _UNMISTAKABLE):
            return value
    return None


def warn_of_gap_codes(table: Table) -> None:
    """In Python a gap is NaN, and no argument says that a number was measured, so this is no refusal."""
    columns = {
        f"Column {source_of(name)!r}": values
        for name, values in zip(table.names, table.X.T, strict=True)
        if isinstance(name, Filled) or not isinstance(name, Derived)
    }
    for label, values in (*columns.items(), ("The target", table.y)):
        if code := find_gap_code(values):
            warnings.warn(
                f"{label} holds {code:.{_DIGITS}g}, far outside its other values. "
                "It is fitted as a number. If it marks a missing value, replace it by NaN.",
                GapCodeWarning,
                stacklevel=5,
            )
