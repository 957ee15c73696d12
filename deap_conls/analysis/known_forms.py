"""`fit_formula`."""

import math
import warnings
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ..data.columns import RawColumn
from ..data.derived import Derived, PerLevel, source_of
from ..data.encoding import MAX_GROUPS, find_group, read_inputs, time_input
from ..data.gap_codes import warn_of_gap_codes
from ..data.levels import level_codes
from ..data.measurements import Measurements, warn_of_copies
from ..data.names import columns_meant, name_of_a_lone_array
from ..data.tables import Category, Table, TableLike, checked_weights, make_table, split_columns
from ..data.targets import ByTarget, TargetRows, rows_by_target
from ..fitting.forms.best_fit import best_fit, best_fit_by_group
from ..fitting.forms.form import Form, FormCurve
from ..fitting.forms.levels import Effect, LevelCurve
from ..fitting.likelihoods import Loss, reading_weights
from ..fitting.regression import Regression, Target
from ..fitting.scans import with_places
from ..fitting.task import Task
from ..inference.found_noise import with_found_noise
from ..results.fit import LONE, Fit, FittedFormula, Solution
from ..results.model import Model, model_of
from ..runtime.checks import check_range, read_bounds
from ..trees.building import renamed, substituted, variable_of
from ..trees.nodes import Constant, Node, Variable
from ..trees.parsing import parse
from ..trees.text import as_written
from .standard_forms import CONVENTIONS, on_the_input

Bounds = Mapping[str, tuple[float | None, float | None]]


class _Known(NamedTuple):
    """A formula, fitted to its own target alone."""

    shown: list[Node]  # with the parameters' names
    free: list[str]  # the names of the slots
    fixed: dict[str, float]
    box: np.ndarray  # the bounds of each slot
    rows: np.ndarray  # those of the user's that it was fitted to
    regression: Regression[FormCurve]
    values: np.ndarray
    converged: bool


def fit_formula(
    formula: str | Mapping[str, str],
    X: TableLike,
    y: ArrayLike,
    start: Mapping[str, float] | None = None,
    *,
    fixed: Mapping[str, float] | Iterable[str] = (),
    bounds: Bounds | None = None,
    group: str | None = None,
    sample_weight: ArrayLike | None = None,
    loss: Loss | None = None,
    sigma: ByTarget | None = None,
    time: str | None = None,
    censored: ByTarget | None = None,
    sigma_x: Mapping[str, ArrayLike] | None = None,
    restarts: int | None = None,
    seed: int = 0,
) -> Fit[Model]:
    """Fit the parameters of a formula that you write yourself, and give their uncertainties.

    Parameters
    ----------
    formula
        The formula as text, such as `"V*S/(K + S)"` or an entry of `forms`. Every name that is not a column
        of X is a parameter, and may appear several times. A table's only input may be called `x`. To fit
        several targets with shared parameters, pass a dict with a formula for each column of y.
    X
        The inputs, as a DataFrame, a dict of columns, or an array whose columns are then called `x0`, `x1`
        and so on.
    y
        The target. For a dict of formulas it is a table of targets, each of which has its own noise and may
        have missing values.
    start
        Starting values by parameter name. Those that you leave out are derived from the data.
    fixed
        Parameters to hold, as a dict of their values, or as a list of names whose values are in `start`.
    bounds
        The lowest and the highest value by parameter name, with None for no limit, as in `{"k": (0, None)}`.
    group
        The name of a column of X that divides the rows into groups, of which there are at most 1,000. A parameter
        gets a value for each group if the data shows that they differ in it.
    sample_weight, sigma, censored, sigma_x
        As for `SymbolicRegressor.fit`.
    loss
        How the targets scatter. By default the fit is that of least squares, and the errors and intervals
        follow the kind of noise that the residuals show. `"auto"` also fits under that noise, which is more
        precise. To state the noise, pass one of these:

        - `"squared_error"`: normal noise of one size, with the textbook's standard errors.
        - `"relative_error"`: noise that is a share of the value.
        - `"robust"`, `"robust_relative"`: the same two with heavy tails, for rows that are plainly wrong.
        - `"huber"`: squares up to 1.345 standard deviations, and absolute errors beyond.
        - `"absolute_error"`, `("quantile", 0.9)`: the curve of the median, or of another quantile.
        - `"poisson"`: counts, of which the formula is the mean.
        - `"log_loss"`: targets of 0 and 1, of which the formula is the log-odds.
        - A function `loss(y_true, y_pred)`, which is minimized directly and is far slower.
    time
        As for `SymbolicRegressor`. The constants are then those of generalized least squares.
    restarts
        The number of further fits from other starting points, of which the best is kept. By default there are
        30 if a starting value is missing or the first fit ends badly, and otherwise none.
    seed
        The seed from which those starting points are drawn.

    Returns
    -------
    Fit
        The parameters with their errors and intervals, and the fitted `Model`. A fit that has not converged
        warns.

    Examples
    --------
    >>> S = np.array([0.5, 1, 2, 4, 8])
    >>> fit = fit_formula("Vmax*S/(K + S)", {"S": S}, 3 * S / (1.5 + S))
    >>> round(fit.parameters["K"], 9)
    1.5
    """
    if start is not None and not isinstance(start, Mapping):
        raise TypeError(f"start must be a dict by name, such as {{'k': 0.5}}, not {type(start).__name__}.")
    values = {**(start or {}), **(fixed if isinstance(fixed, Mapping) else {})}
    held = [fixed] if isinstance(fixed, str) else list(fixed)
    is_open = loss is None or loss == "auto"
    first_loss = "squared_error" if loss is None or is_open else loss
    raw, has_names = split_columns(X)
    formulas = formula if isinstance(formula, Mapping) else {LONE: formula}
    if not has_names and len(raw) == 1:
        names = [name for text in formulas.values() for name in parse(text)[1]]
        raw = {name_of_a_lone_array(names): raw["x0"]}
    if isinstance(formula, Mapping):
        if callable(loss):
            raise ValueError(
                "A loss function cannot weigh several targets against each other; name a loss instead."
            )
        by_target = rows_by_target(
            list(formula), raw, y, sample_weight, sigma, censored, Measurements(time, None, sigma_x)
        )
    elif isinstance(sigma, Mapping) or isinstance(censored, Mapping):
        raise TypeError("sigma and censored are dicts by target only beside a dict of formulas.")
    else:
        by_target = {
            LONE: TargetRows(raw, y, sample_weight, sigma, Measurements(time, censored, sigma_x), None)
        }
    read = {}
    for name, rows in by_target.items():
        read[name] = _read(on_the_input(formulas[name], raw, (group, time)), rows, group, first_loss)
    names = list(dict.fromkeys(name for _, own, _, _ in read.values() for name in own))
    for name in (*values, *held, *(bounds or ())):
        if name not in names:
            raise ValueError(
                f"{name!r} is not a parameter of the formula; those are {', '.join(names) or 'none'}."
            )
        if name in values or name in held:
            check_range(f"The value of {name}", values.get(name), -1e308, 1e308)
    limits = limits_of(bounds or {}, names, values)
    search = best_fit if group is None else best_fit_by_group

    def fitted_alone(text: str, nodes: list[Node], own: list[str], table: Table, rows: np.ndarray) -> _Known:
        free = [name for name in own if name not in held]
        box = np.array([limits[name] for name in free]).reshape(-1, 2)
        regression = FormCurve(_form(nodes, own, free, values, table), table).regression(first_loss, box)
        first = np.clip([float(values.get(name, 1.0)) for name in free], *box.T)
        guessed = np.array([name not in values for name in free], bool)
        if text in CONVENTIONS and not values and not bounds:
            first = np.array(CONVENTIONS[text](*best_fit(regression, first, guessed, restarts, seed)[1]))
        constants = {name: float(values[name]) for name in held if name in own}
        return _Known(nodes, free, constants, box, rows, *search(regression, first, guessed, restarts, seed))

    for nodes, _, table, _ in read.values():
        used = {node.column.name for node in nodes if isinstance(node, Variable)}
        warn_of_gap_codes(table.with_columns([i for i, name in enumerate(table.names) if name in used]))
        warn_of_copies(table.with_columns([i for i, (low, high) in enumerate(table.box) if low < high]))
    with np.errstate(all="ignore"):
        parts = {name: fitted_alone(formulas[name], *arguments) for name, arguments in read.items()}
        regression, best, converged, labels = _fitted_together(list(parts.values()))
        if is_open:
            regression, best, converged = with_found_noise(regression, best, converged, loss == "auto")
        if loss == "auto":
            best, converged = with_places(regression, best, converged)
        fit = _result(parts, regression, best, converged, labels)
    if not fit.converged:
        warnings.warn(
            "The fit has not converged. Give start values near the expected ones, or more restarts.",
            stacklevel=2,
        )
    return fit


def _form(
    nodes: list[Node], names: list[str], free: list[str], values: Mapping[str, float], table: Table
) -> Form:
    """With the table's inputs, a slot for each free parameter, and numbers for the other names."""
    variables = {i: node.column for i, node in enumerate(nodes) if isinstance(node, Variable)}
    parts = {
        column.position: [Constant(values.get(column.name, 1.0))]
        if column.name in names
        else variable_of(table.names, table.names.index(column.name)).tree
        for column in variables.values()
    }
    slots = {i: free.index(column.name) for i, column in variables.items() if column.name in free}
    return Form(substituted(nodes, parts), slots)


def _fitted_together(parts: Sequence[_Known]) -> tuple[Regression[FormCurve], np.ndarray, bool, list[str]]:
    """With the parameters' names. One differs by group in all formulas if any target alone shows that it does."""
    if len(parts) == 1:
        (part,) = parts
        return part.regression, part.values, part.converged, part.regression.curve.labels(part.free)
    by_slot = [dict(zip(p.free, p.regression.curve.slot_values(p.values), strict=True)) for p in parts]
    groups = {
        name: value.column for own in by_slot for name, value in own.items() if isinstance(value, PerLevel)
    }
    curves: list[FormCurve] = []
    estimates: list[dict[str, float]] = []
    limits: dict[str, np.ndarray] = {}
    for part, own in zip(parts, by_slot, strict=True):
        curve = part.regression.curve
        if groups.keys() & own.keys():
            curve = LevelCurve(
                curve.form, curve.table, [Effect(k, groups.get(name)) for k, name in enumerate(own)]
            )
        labels = curve.labels(part.free)
        shared = np.array([np.nan if isinstance(value, PerLevel) else value for value in own.values()])
        alone = dict(zip(part.regression.curve.labels(part.free), part.values, strict=True))
        estimates.append(dict(zip(labels, curve.for_each_parameter(shared), strict=True)))
        estimates[-1].update((label, alone[label]) for label in labels if label in alone)
        limits.update(zip(labels, curve.for_each_parameter(part.box), strict=True))
        curves.append(curve)
    pooled = {label: value for own in estimates for label, value in own.items()}
    places = {label: place for place, label in enumerate(pooled)}
    targets = [
        Target(curve, part.regression.observation, np.array([places[label] for label in own], int), part.rows)
        for curve, part, own in zip(curves, parts, estimates, strict=True)
    ]
    regression = Regression(targets, np.array([limits[label] for label in pooled]).reshape(-1, 2))
    # Each target's own estimates get a turn at setting the shared parameters.
    trials = [regression.solve(np.array(list((pooled | own).values()))) for own in estimates]
    best = min(trials, key=lambda trial: regression.cost(trial[0]))
    return *regression.calibrated(*with_places(regression, *best)), list(pooled)


def _result(
    parts: Mapping[str, _Known],
    regression: Regression[FormCurve],
    values: np.ndarray,
    converged: bool,
    labels: list[str],
) -> Fit[Model]:
    formulas = {}
    for (name, part), target in zip(parts.items(), regression.targets, strict=True):
        task = Task(target.curve.table, target.observation.data.loss)
        formulas[name] = FittedFormula(model_of(target.curve.formula(values[target.places]), task), part.free)
    fixed = {name: value for part in parts.values() for name, value in part.fixed.items()}
    shown = {name: part.shown for name, part in parts.items()}
    return Fit(Solution(regression, values, converged), labels, fixed, shown, formulas)


def _read(
    formula: str, rows: TargetRows, group: str | None, loss: Loss
) -> tuple[list[Node], list[str], Table, np.ndarray]:
    """The formula, its parameters, its table, and the places of that table's rows among the user's.

    In the table, unused columns that are not plain numbers are zeros.
    """
    raw, time = rows.columns, rows.measurements.time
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
    timed = [dates.get(name, name) for name in raw if name == time] if time or dates else _first_date(raw)
    inputs = read_inputs(raw, [*(name for name in used if name not in names), *timed])
    table = make_table(
        {name: _numbers_or_zeros(values) for name, values in raw.items()} | inputs, rows.y, sigma=rows.sigma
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
    table = replace(table, categories=categories, labels=labels)
    kept = (
        np.arange(len(table.y))
        if rows.weights is None
        else np.flatnonzero(checked_weights(rows.weights, table))
    )
    table = rows.measurements.for_rows(kept, len(table.y)).added_to(table.weighted(rows.weights))
    table = reading_weights(loss, table)
    return nodes, names, table, kept if rows.places is None else rows.places[kept]


def _first_date(raw: Mapping[str, RawColumn]) -> list[str]:
    """A column of dates that the formula leaves out may yet be the order in which its noise drifts."""
    for name, values in raw.items():
        with suppress(ValueError):  # it has gaps
            if elapsed := time_input(name, values):
                return [elapsed]
    return []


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
