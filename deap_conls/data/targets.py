"""Several targets that share their inputs, each with its own gaps."""

from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from .columns import numeric_column
from .tables import Table, checked_sigma, split_columns

MAX_TARGETS = 100


def several_targets(Y: object) -> dict[str, np.ndarray] | None:
    """By name, with NaN for gaps; None if Y has a single column. Those of an array are y0, y1, ..."""
    is_table = isinstance(Y, Mapping) and not hasattr(Y, "tocsr")
    shape = (0, len(Y)) if is_table else getattr(Y, "shape", None) or np.asarray(Y, dtype=object).shape  # type: ignore[arg-type]
    if len(shape) != 2 or shape[1] < 2:
        return None
    if shape[1] > MAX_TARGETS:
        raise ValueError(f"There are {shape[1]:,} targets; the limit is {MAX_TARGETS}.")
    raw, has_names = split_columns(Y)
    names = list(raw) if has_names else [f"y{i}" for i in range(len(raw))]
    targets = {
        name: numeric_column(values, f"The target {name!r}", gaps=True)
        for name, values in zip(names, raw.values(), strict=True)
    }
    if len({len(values) for values in targets.values()}) > 1:
        raise ValueError("The targets differ in length. Mark a missing value with NaN.")
    for name, values in targets.items():
        if np.isnan(values).all():
            raise ValueError(f"The target {name!r} is missing (NaN) in every row.")
    return targets


def deviations_by_target(
    sigma: ArrayLike | None, targets: Mapping[str, np.ndarray]
) -> dict[str, np.ndarray | None]:
    """`sigma` is one number, one for each row, or has a column or an entry for each target."""
    rows = len(next(iter(targets.values())))
    if isinstance(sigma, Mapping) or hasattr(sigma, "columns"):
        given = split_columns(sigma)[0]
    else:
        given = (
            dict(zip(targets, np.asarray(sigma).T, strict=False))
            if sigma is not None and np.ndim(sigma) == 2
            else dict.fromkeys(targets, sigma)
        )
    if given.keys() != targets.keys():
        raise ValueError(f"sigma must have a column for each of the targets {', '.join(targets)}.")
    for name, values in given.items():
        if np.ndim(values) and len(values) != rows:
            raise ValueError(f"sigma has {len(values)} rows but the target {name!r} has {rows}.")
    return {
        name: None if given[name] is None else np.broadcast_to(np.asarray(given[name]), rows)
        for name in targets
    }


def tables_for(
    targets: Mapping[str, np.ndarray], sigma: ArrayLike | None, read: Callable[[np.ndarray], Table]
) -> dict[str, Table]:
    """`read` makes the table of the inputs, with each row's position as its target."""
    has_any = ~np.isnan(list(targets.values())).all(axis=0)
    shared, tables = read(np.where(has_any, np.arange(has_any.size), np.nan)), {}
    for name, deviations in deviations_by_target(sigma, targets).items():
        table = shared.take(np.flatnonzero(~np.isnan(targets[name][shared.y.astype(int)])))
        rows = table.y.astype(int)
        table = replace(table, y=targets[name][rows])
        tables[name] = (
            table if deviations is None else replace(table, sigma=checked_sigma(deviations[rows], table))
        )
    return tables
