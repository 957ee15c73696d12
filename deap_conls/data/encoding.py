"""Takes a table as it is, with categories, gaps and groups, and makes a table of numbers of it."""

import warnings
from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from .columns import RawColumn, is_gap, is_real, level_codes, numeric_column
from .derived import Derived, Filled, Indicator, Missing
from .tables import Category, Table, TableLike, make_table, pick_columns, split_columns

MAX_LEVELS, MAX_GROUPS = 100, 1000
# The most common levels of a column get an indicator each. All get constants of their own if they need them.
_INDICATORS = 12


def _is_category(values: RawColumn) -> bool:
    """A few words among numbers are a fault in a measurement, and not labels."""
    if getattr(getattr(values, "dtype", None), "name", "") == "category":
        return True
    cells = np.asarray(values, dtype=object if isinstance(values, list | tuple) else None)
    if cells.dtype.kind not in "OUT" or cells.ndim != 1:
        return False
    filled = cells[~is_gap(values)]
    return sum(isinstance(cell, str) for cell in filled) > sum(map(is_real, filled))


def _numbers(name: str, values: RawColumn) -> dict[str, np.ndarray] | str:
    numbers = numeric_column(values, f"Column {name!r}", gaps=True)
    gaps = np.isnan(numbers)
    if not gaps.any():
        return {name: numbers}
    if gaps.all():
        return "it is empty"
    filled = Filled(name, float(np.quantile(numbers[~gaps], 0.5, method="lower")))
    return {filled: filled.read(numbers), Missing(name): gaps.astype(float)}


def _indicators(category: Category) -> dict[str, np.ndarray] | str:
    name, codes, levels = category.column, category.codes, category.levels
    if len(levels) == 1:
        return "it has a single level"
    if len(levels) > max(2, min(MAX_LEVELS, len(codes) // 2)):
        return f"with {len(levels):,} levels in {len(codes):,} rows it looks like an identifier"
    common = np.argsort(-np.bincount(codes), kind="stable")[:_INDICATORS]
    return {
        Missing(name, levels) if (level := levels[code]) is None else Indicator(name, level, levels): (
            codes == code
        )
        * 1.0
        for code in ([1] if len(levels) == 2 else sorted(common))
    }


def _encode(raw: Mapping[str, RawColumn], group: str | None) -> tuple[dict[str, np.ndarray], list[Category]]:
    inputs: dict[str, np.ndarray] = {}
    categories = []
    for name, values in raw.items():
        if name != group and not _is_category(values):
            category, made = None, _numbers(name, values)
        else:
            category = Category(name, *level_codes(values, f"Column {name!r}"), name == group)
            made = {} if name == group else _indicators(category)
        if isinstance(made, str):
            warnings.warn(f"Left out column {name!r}: {made}.", stacklevel=5)
        else:
            inputs |= made
            categories += [category] if category else []
    return inputs, categories


def encode_inputs(X: TableLike) -> dict[str, np.ndarray]:
    """Columns of numbers for the toolbox and the searches, from a table with categories and gaps.

    Their names are their rules, so models that are found on them predict from the original table.

    >>> list(encode_inputs({"age": [20, None, 30, 40], "sex": ["F", "M", "M", "F"]}))
    ['(age if known else 30)', '(age is missing)', '(sex == "M")']
    """
    return _encode(split_columns(X)[0], None)[0]


def _rows_of(values: RawColumn, rows: np.ndarray) -> RawColumn:
    """A Series, whose index still names the rows as the user knows them."""
    import pandas as pd

    if hasattr(values, "iloc"):
        return values.iloc[rows]
    return pd.Series(
        np.asarray(values, dtype=object if isinstance(values, list | tuple) else None)[rows], rows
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
) -> Table:
    """Rows without a target are left out, with a warning."""
    raw, _ = split_columns(X)
    if not raw:
        raise ValueError("The data is empty: X has no columns.")
    group, kept = find_group(raw, group), np.flatnonzero(~is_gap(y))
    if len(kept) < len(y) and all(len(values) == len(y) for values in raw.values()):
        if not len(kept):
            raise ValueError("The target y is missing (NaN) in every row.")
        warnings.warn(f"Left out {len(y) - len(kept)} of {len(y)} rows: they have no target.", stacklevel=4)
        weights, sigma = (
            v if v is None or np.shape(v) != (len(y),) else _rows_of(v, kept) for v in (weights, sigma)
        )
        raw, y = {name: _rows_of(values, kept) for name, values in raw.items()}, _rows_of(y, kept)
    inputs, categories = _encode(raw, group)
    for category in categories:
        if len(category.codes) != len(y):
            raise ValueError(f"Column {category.column!r} has {len(category.codes)} rows but y has {len(y)}.")
        if len(category.levels) > MAX_GROUPS:
            raise ValueError(
                f"Column {group!r} has {len(category.levels):,} groups; the limit is {MAX_GROUPS:,}."
            )
    if not inputs and not categories:
        raise ValueError("No column is left as an input: all are empty, constant or identifiers.")
    # A search needs an input, even if only the groups are left.
    table = make_table(inputs or {Missing(str(group)): np.zeros(len(y))}, y, sigma=sigma)
    index = next(
        (np.asarray(values.index) for values in raw.values() if hasattr(values, "iloc")), table.labels
    )
    return replace(table, labels=index, categories=tuple(categories), all_columns=tuple(raw)).weighted(
        weights
    )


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
