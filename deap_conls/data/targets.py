"""Several targets that share their inputs, each with its own gaps."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from .columns import RawColumn, numeric_column
from .encoding import rows_of
from .measurements import Measurements, checked_sides
from .tables import Table, checked_sigma, split_columns

MAX_TARGETS = 100
ByTarget: TypeAlias = ArrayLike | Mapping[str, ArrayLike]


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


def by_target(
    given: ByTarget | None, argument: str, targets: Mapping[str, np.ndarray]
) -> dict[str, np.ndarray | None]:
    """An argument that is one number, has one for each row, or has a column or an entry for each target."""
    rows = len(next(iter(targets.values())))
    if isinstance(given, Mapping) or hasattr(given, "columns"):
        columns = split_columns(given)[0]
    elif given is not None and np.ndim(given) == 2:
        columns = dict(zip(targets, np.asarray(given).T, strict=False))
    else:
        columns = dict.fromkeys(targets, given)
    if columns.keys() != targets.keys():
        raise ValueError(f"{argument} must have a column for each of the targets {', '.join(targets)}.")
    for name, values in columns.items():
        if np.ndim(values) and len(values) != rows:
            raise ValueError(f"{argument} has {len(values)} rows but the target {name!r} has {rows}.")
    return {
        name: None if columns[name] is None else np.broadcast_to(np.asarray(columns[name]), rows)
        for name in targets
    }


def _limits_by_target(
    censored: ByTarget | None, targets: Mapping[str, np.ndarray]
) -> dict[str, np.ndarray | None]:
    """A dict may leave out the targets that have no limits."""
    if isinstance(censored, Mapping):
        censored = {name: np.zeros(len(y)) for name, y in targets.items()} | dict(censored)
    elif censored is not None and len(targets) > 1 and np.ndim(censored) == 1:
        raise ValueError(
            "With several targets, censored must say whose limits these are: give a dict by target."
        )
    return by_target(censored, "censored", targets)


class TargetRows(NamedTuple):
    """What the user gave for the rows in which one target was measured."""

    columns: Mapping[str, RawColumn]
    y: ArrayLike
    weights: ArrayLike | None
    sigma: ArrayLike | None
    measurements: Measurements
    places: np.ndarray | None  # of these rows among all, if there are several targets


def rows_by_target(
    names: Sequence[str],
    raw: Mapping[str, RawColumn],
    Y: ArrayLike,
    weights: ArrayLike | None,
    sigma: ByTarget | None,
    censored: ByTarget | None,
    measurements: Measurements,
) -> dict[str, TargetRows]:
    """For the targets with these names. Columns of Y without names are taken in that order."""
    columns, has_names = split_columns(Y)
    if not has_names and len(columns) == len(names):
        columns = dict(zip(names, columns.values(), strict=True))
    targets = {}
    for name in names:
        if name not in columns:
            raise ValueError(
                f"There is a formula for {name!r}, but the targets are {', '.join(map(repr, columns))}."
            )
        targets[name] = numeric_column(columns[name], f"The target {name!r}", gaps=True)
        if any(len(values) != len(targets[name]) for values in raw.values()):
            raise ValueError(f"X and the target {name!r} differ in their number of rows.")
    if not targets:
        raise ValueError("The dict of formulas is empty.")
    given = [
        by_target(weights, "sample_weight", targets),
        by_target(sigma, "sigma", targets),
        _limits_by_target(censored, targets),
    ]
    result = {}
    for name, y in targets.items():
        known = np.flatnonzero(~np.isnan(y))
        own_weights, own_sigma, sides = (None if (c := part[name]) is None else c[known] for part in given)
        own = measurements.for_rows(known, len(y))._replace(censored=sides)
        inputs = {column: rows_of(values, known) for column, values in raw.items()}
        result[name] = TargetRows(inputs, y[known], own_weights, own_sigma, own, known)
    return result


def tables_for(
    targets: Mapping[str, np.ndarray],
    sigma: ArrayLike | None,
    censored: ByTarget | None,
    read: Callable[[np.ndarray], Table],
) -> dict[str, Table]:
    """`read` makes the table of the inputs, with each row's position as its target."""
    limits = _limits_by_target(censored, targets)
    has_any = ~np.isnan(list(targets.values())).all(axis=0)
    shared, tables = read(np.where(has_any, np.arange(has_any.size), np.nan)), {}
    for name, deviations in by_target(sigma, "sigma", targets).items():
        table = shared.take(np.flatnonzero(~np.isnan(targets[name][shared.y.astype(int)]))).sharing(shared.X)
        rows = table.y.astype(int)
        table = replace(table, y=targets[name][rows])
        if (sides := limits[name]) is not None:
            table = replace(table, censored=checked_sides(sides[rows], table))
        tables[name] = (
            table if deviations is None else replace(table, sigma=checked_sigma(deviations[rows], table))
        )
    return tables
