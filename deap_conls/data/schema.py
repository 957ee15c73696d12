"""The columns that a formula was made for, and how its inputs are read from a user's table."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from ..runtime.listing import unused_names
from .columns import RawColumn, is_gap
from .derived import Derived, Missing, PerLevel, as_column, is_measured, source_of
from .encoding import read_inputs
from .levels import level_codes, spelling
from .tables import Category, Table, TableLike, by_position, make_table, split_columns

Ranges = Mapping[str, tuple[float, float]]


@dataclass(frozen=True)
class Schema:
    """An input is a column as it is, or numbers derived from one, such as the indicator of a level."""

    columns: tuple[str, ...]  # in the order of an array's columns
    inputs: Mapping[str, int]  # those that the formula uses, each with its position in `names`
    ranges: Ranges  # the lowest and highest training value of each variable, where known
    is_ordered: bool = True  # whether the order of the columns is known, so that an array can be read
    group: str | None = None

    @property
    def names(self) -> tuple[str, ...]:
        """The columns, and then the derived inputs."""
        return (*self.columns, *(name for name in self.inputs if isinstance(name, Derived)))

    @property
    def variables(self) -> tuple[str, ...]:
        sources = set(map(source_of, self.inputs))
        return tuple(name for name in self.columns if name in sources)

    @property
    def measured(self) -> dict[str, str]:
        """For each variable that is a quantity and not a category, its input."""
        return {source_of(name): name for name in self.inputs if is_measured(name)}

    @property
    def constants_by_level(self) -> dict[PerLevel, str]:
        """Each set of constants that differ by level, with a short name for it."""
        by_level = (name for name in self.inputs if isinstance(name, PerLevel))
        return dict(zip(by_level, unused_names("k", self.columns), strict=False))

    def spans(self) -> dict[str, tuple[float, float] | None]:
        """The range of each input, where known."""
        return {name: getattr(name, "span", None) or self.ranges.get(source_of(name)) for name in self.inputs}

    def raw_columns(self, X: TableLike) -> dict[str, RawColumn]:
        """The table's columns by name. An array's columns get their names by position."""
        raw, is_named = split_columns(X)
        if not raw:
            raise ValueError("The data is empty: X has no columns.")
        if is_named:
            return raw
        if self.is_ordered or len(raw) == len(self.variables) == 1:
            return by_position(raw, self.columns)
        if not all(re.fullmatch(r"x\d+", name) for name in self.variables):
            raise ValueError(
                "An array does not say which column is which: pass a DataFrame or dict, or give parse the columns."
            )
        return raw

    def read(self, X: TableLike) -> tuple[dict[str, np.ndarray], int]:
        """The inputs as numbers, and the number of rows."""
        raw = self.raw_columns(X)
        inputs = read_inputs(raw, self.inputs)
        return inputs, len(next(iter((inputs or raw).values())))

    def table(
        self,
        X: TableLike,
        y: ArrayLike | None,
        sample_weight: ArrayLike | None = None,
        sigma: ArrayLike | None = None,
        flagged: Iterable[str] = (),
    ) -> Table:
        """A table with all `names`, where unused ones are zeros, and a flag for the gaps of each `flagged` column."""
        raw = self.raw_columns(X)
        inputs, rows = self.read(X)
        columns = {name: inputs.get(name, np.zeros(rows)) for name in self.names or ("",)}
        columns |= {Missing(name): is_gap(raw[name]) for name in flagged if name in raw}
        by_level = dict.fromkeys(name.column for name in self.constants_by_level)
        categories = tuple(
            Category(name, *level_codes(raw[name], f"Column {name!r}"), True) for name in by_level
        )
        return replace(make_table(columns, y, sigma=sigma), categories=categories).weighted(sample_weight)

    def outside_ranges(self, X: TableLike) -> dict[str, np.ndarray]:
        """For each variable with a known range, which rows lie beyond it."""
        inputs, _ = self.read(X)
        values = {variable: inputs[name] for variable, name in self.measured.items()}
        return {
            name: (values[name] < low) | (values[name] > high) for name, (low, high) in self.ranges.items()
        }

    def range_in_words(self, variable: str) -> str:
        ends = as_column(self.measured[variable], np.array(self.ranges[variable]))
        if ends.dtype == float:
            size, width = np.abs(ends).max(), np.ptp(ends)
            # Far from 0, as Unix times are, the ends keep their whole parts and two digits of their difference.
            digits = max(np.log10(size / width) + 2, np.log10(size)) + 1 if 0 < width < size / 1000 else 4
            return " to ".join(f"{end:.{int(digits)}g}" for end in ends)
        return " to ".join(spelling(end.astype(f"{end.dtype.kind}8[s]").item()) for end in ends)


def ranges_of(table: Table) -> dict[str, tuple[float, float]]:
    spans = zip(table.names, table.box.tolist(), strict=True)
    return {source_of(name): (low, high) for name, (low, high) in spans if is_measured(name)}
