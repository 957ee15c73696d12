"""Takes a table as it is, with categories, gaps and groups, and makes a table of numbers of it."""

import unicodedata
import warnings
from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from .columns import RawColumn, is_gap, is_real, numeric_column
from .dates import as_times, time_kind, unit_and_origin, zone_of
from .derived import Derived, Elapsed, Filled, Indicator, Missing
from .gap_codes import warn_of_gap_codes
from .levels import Level, level_codes, level_key
from .measurements import Measurements
from .tables import Category, Table, TableLike, checked_weights, make_table, pick_columns, split_columns

MAX_LEVELS = 100
MAX_GROUPS = 1000
# The most common levels of a column get an indicator each. All get constants of their own if they need them.
_INDICATORS = 12


def _is_category(values: RawColumn) -> bool:
    """A few words among numbers are a fault in a measurement, and not labels."""
    if getattr(getattr(values, "dtype", None), "name", "") == "category":
        return True
    cells = np.asarray(values, dtype=object if isinstance(values, list | tuple) else None)
    if cells.dtype.kind not in "OUT" or cells.ndim != 1 or time_kind(values):
        return False
    filled = cells[~is_gap(values)]
    return sum(isinstance(cell, str) for cell in filled) > sum(map(is_real, filled))


def time_input(name: str, values: RawColumn) -> Elapsed | None:
    """For a column of dates or durations, how it is read."""
    if (kind := time_kind(values)) is None:
        return None
    unit, origin = unit_and_origin(as_times(values, f"Column {name!r}", kind == "date"))
    return Elapsed(name, unit, origin, zone_of(values))


def _numbers(name: str, values: RawColumn, rows: Table) -> dict[str, np.ndarray] | str:
    if elapsed := time_input(name, values):
        return {elapsed: elapsed.read(values)}
    numbers = numeric_column(values, f"Column {name!r}", gaps=True)
    gaps = np.isnan(numbers)
    if not gaps.any():
        return {name: numbers}
    if gaps.all():
        return "it is empty"
    filled = Filled(name, float(rows.take(np.flatnonzero(~gaps)).quantile(numbers[~gaps], 0.5)))
    return {filled: filled.read(numbers), Missing(name): gaps.astype(float)}


def _indicator(category: Category, level: Level) -> Derived:
    return (
        Missing(category.column, category.levels)
        if level is None
        else Indicator(category.column, level, category.levels)
    )


def _indicators(category: Category, rows: Table) -> dict[str, np.ndarray] | str:
    codes = category.codes
    levels = category.levels
    if len(levels) == 1:
        return "it has a single level"
    if len(levels) > max(2, min(MAX_LEVELS, rows.count // 2)):
        return f"with {len(levels):,} levels in {rows.count:,.0f} rows it looks like an identifier"
    common = np.argsort(-np.bincount(codes, rows.shares).round(12), kind="stable")[:_INDICATORS]
    chosen = [1] if len(levels) == 2 else sorted(common)
    return {_indicator(category, levels[code]): (codes == code).astype(float) for code in chosen}


def _warn_of_lookalikes(category: Category) -> None:
    firsts: dict[str, str] = {}
    for level in (level for level in category.levels if isinstance(level, str) and len(level) > 1):
        first = firsts.setdefault(unicodedata.normalize("NFKC", level).casefold().rstrip("."), level)
        if first != level:
            warnings.warn(
                f"Column {category.column!r} has both {first!r} and {level!r}, which count as two levels. "
                "If they are one, spell them alike.",
                stacklevel=6,
            )
            return


def _encode(
    raw: Mapping[str, RawColumn], group: str | None, rows: Table
) -> tuple[dict[str, np.ndarray], list[Category]]:
    """`rows` has the weights."""
    inputs: dict[str, np.ndarray] = {}
    categories = []
    for name, values in raw.items():
        if name != group and not _is_category(values):
            category = None
            made = _numbers(name, values, rows)
        else:
            category = Category(name, *level_codes(values, f"Column {name!r}"), name == group)
            _warn_of_lookalikes(category)
            made = {} if name == group else _indicators(category, rows)
        if isinstance(made, str):
            warnings.warn(f"Left out column {name!r}: {made}.", stacklevel=5)
        else:
            inputs |= made
            if category:
                categories.append(category)
    return inputs, categories


def _bare_rows(raw: Mapping[str, RawColumn], count: int) -> Table:
    """A table that has nothing but the rows' labels."""
    for name, values in raw.items():
        if len(values) != count:
            raise ValueError(
                f"Column {name!r} has {len(values)} rows but y has {count}; the lengths must match."
            )
    index = next((np.asarray(values.index) for values in raw.values() if hasattr(values, "iloc")), None)
    return Table((), np.empty((count, 0)), np.zeros(count), labels=index)


def encode_inputs(X: TableLike) -> dict[str, np.ndarray]:
    """Turn a table with categories, dates and missing values into columns of numbers.

    The toolbox and the `search...` functions take only numbers. The name of each new column is the rule that
    makes it, so a model that is found on these columns predicts from the original table.

    Parameters
    ----------
    X
        The inputs, as a DataFrame, a dict of columns or an array.

    Returns
    -------
    dict
        The columns by name. A category gives an indicator for each of its 12 most common levels, or one
        indicator if it has two levels. A column with missing values gives a copy that is filled with its
        median, and an indicator of the missing rows. A date becomes the time since a round origin. An empty
        column, and a category that has one level or looks like an identifier, are left out with a warning.

    Examples
    --------
    >>> list(encode_inputs({"age": [20, None, 30, 40], "sex": ["F", "M", "M", "F"]}))
    ['(age if known else 30)', '(age is missing)', '(sex == "M")']
    """
    raw = split_columns(X)[0]
    return _encode(raw, None, _bare_rows(raw, len(next(iter(raw.values()), ()))))[0]


def rows_of(values: RawColumn, rows: np.ndarray) -> RawColumn:
    """A Series, whose index still names the rows as the user knows them."""
    import pandas as pd

    if hasattr(values, "iloc"):
        return values.iloc[rows]
    return pd.Series(
        np.asanyarray(values, dtype=object if isinstance(values, list | tuple) else None)[rows], rows
    )


def find_group(raw: Mapping[str, RawColumn], group: object) -> str | None:
    if group is not None and str(group) not in raw:
        raise ValueError(f"group is {group!r}, but the columns are {', '.join(map(repr, list(raw)[:20]))}.")
    return None if group is None else str(group)


def encoded_table(
    X: TableLike,
    y: RawColumn,
    weights: ArrayLike | None = None,
    sigma: ArrayLike | None = None,
    group: object = None,
    measurements: Measurements | None = None,
) -> Table:
    """Rows without a target are left out, with a warning, and so are rows without weight, before anything is read off them."""
    raw = split_columns(X)[0]
    measurements = measurements or Measurements()
    if not raw:
        raise ValueError("The data is empty: X has no columns.")
    group = find_group(raw, group)
    rows = _bare_rows(raw, len(y))
    has_target = ~is_gap(y)
    if not len(y):
        raise ValueError("The data is empty: it has no rows.")
    if not has_target.any():
        raise ValueError("The target y is missing (NaN) in every row.")
    if not has_target.all():
        warnings.warn(f"Left out {np.sum(~has_target)} of {len(y)} rows: they have no target.", stacklevel=4)
    kept = np.flatnonzero(has_target)
    if weights is not None:
        weights = rows_of(weights, kept) if np.asarray(weights).shape == (len(y),) else weights
        weights = checked_weights(weights, rows.take(kept))
        kept, weights = kept[weights > 0], weights[weights > 0]
    if len(kept) < len(y):
        sigma = rows_of(sigma, kept) if np.shape(sigma) == (len(y),) else sigma  # type: ignore[arg-type]
        measurements = measurements.for_rows(kept, len(y))
        rows = rows.take(kept)
        raw = {name: rows_of(values, kept) for name, values in raw.items()}
        y = rows_of(y, kept)
    inputs, categories = _encode(raw, group, rows.weighted(weights).as_counts())
    for category in categories:
        if len(category.levels) > MAX_GROUPS:
            raise ValueError(
                f"Column {group!r} has {len(category.levels):,} groups; the limit is {MAX_GROUPS:,}."
            )
    if not inputs and not categories:
        raise ValueError("No column is left as an input: all are empty, constant or identifiers.")
    # A search needs an input, even if only the groups are left.
    table = make_table(inputs or {Missing(str(group)): np.zeros(len(y))}, y, sigma=sigma)
    warn_of_gap_codes(table)
    labels = table.labels if rows.labels is None else rows.labels
    table = replace(table, labels=labels, categories=tuple(categories), all_columns=tuple(raw))
    return measurements.added_to(table.weighted(weights))


def with_indicators(table: Table, wanted: Iterable[str]) -> Table:
    """With an input for each of these that tests a level. Others are ignored."""
    categories = {category.column: category for category in table.categories}
    added = {}
    for name in wanted:
        if isinstance(name, Indicator | Missing) and name not in table.names and name.column in categories:
            keys = list(map(level_key, categories[name.column].levels))
            if (key := level_key(getattr(name, "level", None))) in keys:
                known = _indicator(categories[name.column], getattr(name, "level", None))
                added[known] = (categories[name.column].codes == keys.index(key)).astype(float)
    if not added:
        return table
    return replace(table, names=(*table.names, *added), X=np.column_stack([table.X, *added.values()]))


def read_inputs(raw: Mapping[str, RawColumn], names: Iterable[str]) -> dict[str, np.ndarray]:
    """These inputs, derived ones too, from the user's columns."""
    names = list(names)
    plain = [name for name in names if not isinstance(name, Derived) or name in raw]
    columns = dict(zip(plain, pick_columns(raw, plain), strict=True))
    for name in names:
        if isinstance(name, Derived) and name not in raw:
            pick_columns(dict.fromkeys(raw, ()), [name.column])
            columns[name] = name.read(raw[name.column])
    if len(lengths := {len(column) for column in columns.values()}) > 1:
        raise ValueError(
            f"The columns differ in length: they have {' and '.join(map(str, sorted(lengths)))} rows."
        )
    return {name: columns[name] for name in names}
