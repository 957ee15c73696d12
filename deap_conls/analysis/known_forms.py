"""`fit_formula`."""

import math
import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, overload

import numpy as np
from numpy.typing import ArrayLike

from ..data.columns import RawColumn
from ..data.derived import Derived, source_of
from ..data.encoding import MAX_GROUPS, find_group, read_inputs, time_input
from ..data.levels import level_codes
from ..data.measurements import Measurements, warn_of_copies
from ..data.names import columns_meant, name_of_a_lone_array
from ..data.tables import Category, Table, TableLike, checked_weights, make_table, split_columns
from ..fitting.forms.best_fit import best_fit, best_fit_by_group
from ..fitting.forms.regression import Form, Regression
from ..fitting.likelihoods import Loss
from ..fitting.task import Task
from ..results.fit import Fit
from ..results.joint_fit import TargetsFit
from ..results.model import Model, model_of
from ..runtime.checks import check_choice, check_range, read_bounds
from ..runtime.storage import Json
from ..trees.building import renamed, substituted, variable_of
from ..trees.nodes import Constant, Node, Variable
from ..trees.parsing import parse
from ..trees.text import as_written, format_tree
from .several_forms import fit_together

Bounds = Mapping[str, tuple[float | None, float | None]]


@overload
def fit_formula(
    formula: str, X: TableLike, y: ArrayLike, start: Mapping[str, float] | None = None, **options: Any
) -> Fit[Model]: ...
@overload
def fit_formula(
    formula: Mapping[str, str],
    X: TableLike,
    y: ArrayLike,
    start: Mapping[str, float] | None = None,
    **options: Any,
) -> TargetsFit: ...
def fit_formula(  # type: ignore[misc]
    formula: str | Mapping[str, str],
    X: TableLike,
    y: ArrayLike,
    start: Mapping[str, float] | None = None,
    *,
    fixed: Mapping[str, float] | Iterable[str] = (),
    bounds: Bounds | None = None,
    group: str | None = None,
    sample_weight: ArrayLike | None = None,
    loss: Loss = "squared_error",
    sigma: ArrayLike | None = None,
    time: str | None = None,
    censored: ArrayLike | None = None,
    sigma_x: Mapping[str, ArrayLike] | None = None,
    restarts: int | None = None,
    seed: int = 0,
) -> Fit[Model] | TargetsFit:
    """Fit the parameters of a formula, by least squares unless `loss` says otherwise.

    Parameters
    ----------
    formula
        Names that are not columns of X are parameters, and may repeat. An array's columns are
        `x0`, `x1`, ...; a single one may be called `x`. A dict has a formula for each column of y;
        they share their parameters, and each target has its own noise and may have gaps.
    start
        Starting values by name. Others are taken from the data.
    fixed
        Parameters to hold: values by name, or names whose values are in `start`.
    bounds
        The lowest and the highest value by name, such as `{"k": (0, None)}`.
    group
        A column of X. Parameters that the data shows to differ between its groups get a value for each.
    sample_weight
        Unequal whole numbers count rows. Other weights are relative, and a common factor changes nothing.
    loss
        "squared_error", "absolute_error", "relative_error", "robust", "poisson", "log_loss", or
        `loss(y_true, y_pred)`. Standard errors and intervals follow it.
    sigma
        Each row's known standard deviation, which the standard errors then take at its word.
    time, censored, sigma_x
        As for `SymbolicRegressor`: the column in whose order the noise is correlated; -1, 0 or 1 for a
        true value below, at or above y; and the standard deviations of inputs, by column.
    restarts
        Further fits from other starting points, of which the best is kept. By default there
        are 30 if a start is missing or the first fit ends badly, and otherwise none.

    Examples
    --------
    >>> S = np.array([0.5, 1, 2, 4, 8])
    >>> fit = fit_formula("Vmax*S/(K + S)", {"S": S}, 3 * S / (1.5 + S))
    >>> round(fit.parameters["K"], 9)
    1.5
    """
    if isinstance(formula, Mapping):
        others = {
            "group": group,
            "sample_weight": sample_weight,
            "sigma": sigma,
            "time": time,
            "censored": censored,
            "sigma_x": sigma_x,
        }
        if refused := [name for name, value in others.items() if value is not None]:
            raise ValueError(f"{refused[0]} cannot be combined with several targets.")
        check_choice("With several targets, loss", loss, ("squared_error", "relative_error"))
        return _fit_several(
            formula,
            X,
            y,
            start or {},
            fixed,
            bounds or {},
            {"loss": loss, "restarts": restarts, "seed": seed},
        )
    nodes, names, table = _read(formula, X, y, sigma, group, time)
    kept = (
        np.arange(len(table.y))
        if sample_weight is None
        else np.flatnonzero(checked_weights(sample_weight, table))
    )
    table = (
        Measurements(time, censored, sigma_x)
        .for_rows(kept, len(table.y))
        .added_to(table.weighted(sample_weight))
    )
    warn_of_copies(table.with_columns([i for i, (low, high) in enumerate(table.box) if low < high]))
    if start is not None and not isinstance(start, Mapping):
        raise TypeError(f"start must be a dict by name; the parameters are {', '.join(names)}.")
    values = {**(start or {}), **(fixed if isinstance(fixed, Mapping) else {})}
    held = [fixed] if isinstance(fixed, str) else list(fixed)
    for name in (*values, *held, *(bounds or ())):
        if name not in names:
            raise ValueError(
                f"{name!r} is not a parameter of the formula; those are {', '.join(names) or 'none'}."
            )
        if name in values or name in held:
            check_range(f"The value of {name}", values.get(name), -1e308, 1e308)
    free, limits = [name for name in names if name not in held], limits_of(bounds or {}, names, values)
    parts = {
        node.column.position: [Constant(values.get(name, 1.0))]
        if name in names
        else variable_of(table.names, table.names.index(name)).tree
        for node in nodes
        if isinstance(node, Variable) and (name := node.column.name) is not None
    }
    slots = {
        i: free.index(node.column.name)
        for i, node in enumerate(nodes)
        if isinstance(node, Variable) and node.column.name in free
    }
    box = np.array([limits[name] for name in free]).reshape(-1, 2)
    regression = Regression(Form(substituted(nodes, parts), slots), table, loss, box)
    first = np.clip([float(values.get(name, 1.0)) for name in free], *box.T)
    with np.errstate(all="ignore"):
        guessed = np.array([name not in values for name in free], bool)
        regression, best, converged = (best_fit if group is None else best_fit_by_group)(
            regression, first, guessed, restarts, seed
        )
        model = model_of(regression.formula(best), Task(table, regression.data.loss))
        fit = Fit(regression, free, best, {name: float(values[name]) for name in held}, converged, model)
    fit.formula, fit._shown, fit._slot_names = format_tree(nodes), nodes, [*free, *held]
    if not converged:
        warnings.warn(
            "The fit has not converged. Give start values near the expected ones, or more restarts.",
            stacklevel=2,
        )
    return fit


def _fit_several(
    formulas: Mapping[str, str],
    X: TableLike,
    Y: ArrayLike,
    start: Mapping[str, float],
    fixed: Mapping[str, float] | Iterable[str],
    bounds: Bounds,
    options: Json,
) -> TargetsFit:
    held = (
        dict(fixed)
        if isinstance(fixed, Mapping)
        else {name: start.get(name) for name in ([fixed] if isinstance(fixed, str) else fixed)}
    )
    names = list(dict.fromkeys(name for formula in formulas.values() for name in parse(formula)[1]))
    for name in (*start, *held, *bounds):
        check_choice("A name in start, fixed or bounds", name, names)

    def fit_alone(formula: str, rows: TableLike, y: np.ndarray) -> Fit[Model]:
        given: dict[str, Mapping[str, object]] = {"start": start, "fixed": held, "bounds": bounds}
        own: Json = {
            key: {n: v for n, v in values.items() if n in parse(formula)[1]} for key, values in given.items()
        }
        return fit_formula(formula, rows, y, **own, **options)

    raw, has_names = split_columns(X)
    if not has_names and len(raw) == 1:
        raw = {name_of_a_lone_array(names): raw["x0"]}
    return fit_together(formulas, raw, Y, fit_alone, limits_of(bounds, names, start))


def _read(
    formula: str, X: TableLike, y: ArrayLike, sigma: ArrayLike | None, group: str | None, time: str | None
) -> tuple[list[Node], list[str], Table]:
    """The formula, its parameters, and a table in which unused columns that are not plain numbers are zeros."""
    raw, has_names = split_columns(X)
    if not has_names and len(raw) == 1:
        raw = {name_of_a_lone_array(parse(formula)[1]): raw["x0"]}
    nodes = list(as_written(parse(formula, tuple(raw))[0]))
    meant = columns_meant((node.column.name for node in nodes if isinstance(node, Variable)), raw)
    nodes = renamed(nodes, meant)
    named = {node.column.name for node in nodes if isinstance(node, Variable)} | {time}
    dates = {name: elapsed for name in raw if name in named and (elapsed := time_input(name, raw[name]))}
    nodes = renamed(nodes, dates)
    used = list(dict.fromkeys(node.column.name for node in nodes if isinstance(node, Variable)))
    names = [name for name in used if name not in raw and not isinstance(name, Derived)]
    if len(names) == len(used) > 1:
        raise ValueError(
            f"The formula uses none of the columns {', '.join(list(raw)[:20])}; check their spelling."
        )
    timed = [dates.get(name, name) for name in raw if name == time]
    inputs = read_inputs(raw, [*(name for name in used if name not in names), *timed])
    table = make_table(
        {name: _numbers_or_zeros(values) for name, values in raw.items()} | inputs, y, sigma=sigma
    )
    labels = next(
        (np.asarray(values.index) for values in raw.values() if hasattr(values, "iloc")), table.labels
    )
    grouped = [name for name in [find_group(raw, group)] if name is not None]
    grouped += [source_of(name) for name in used if hasattr(name, "numbers")]
    categories = tuple(
        Category(name, *level_codes(raw[name], f"Column {name!r}"), True) for name in dict.fromkeys(grouped)
    )
    if group is not None and len(categories[0].levels) > MAX_GROUPS:
        raise ValueError(
            f"Column {group!r} has {len(categories[0].levels):,} groups; the limit is {MAX_GROUPS:,}."
        )
    return nodes, names, replace(table, categories=categories, labels=labels)


def _numbers_or_zeros(values: RawColumn) -> np.ndarray:
    """A column that the formula leaves out may yet show a pattern in its residuals."""
    cells = np.asarray(values)
    return (
        cells
        if cells.dtype.kind in "fiu" and cells.ndim == 1 and np.isfinite(cells).all()
        else np.zeros(len(values))
    )


def limits_of(
    bounds: Bounds, names: Sequence[str], values: Mapping[str, float]
) -> dict[str, tuple[float, float]]:
    limits = dict.fromkeys(names, (-math.inf, math.inf))
    for name, pair in bounds.items():
        limits[name] = low, high = read_bounds(f"The bounds of {name}", pair)
        if name in values and not low <= values[name] <= high:
            raise ValueError(f"The value of {name}, {values[name]:g}, lies outside its bounds.")
    return limits
