"""`fit_dynamics`."""

import re
import warnings
from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike

from ..analysis.known_forms import Bounds, limits_of
from ..data.columns import RawColumn, numeric_column
from ..data.derived import Derived
from ..data.levels import spelling
from ..data.names import columns_meant
from ..data.tables import TableLike, pick_columns, split_columns
from ..fitting.likelihoods import LIKELIHOODS
from ..inference.found_noise import under_noises, with_found_noise
from ..results.fit import Solution
from ..runtime.checks import check_choice, check_range
from ..trees.nodes import Variable
from ..trees.parsing import parse
from ..trees.text import as_written
from .equations import Equations, Layout, Trees, check_order
from .fitted import DynamicsFit
from .series import Series, as_names, as_numbers, read_doses, read_runs, refuse_numbers_for_dates, sizes_of
from .shooting import Shooting
from .starts import best_fit, has_converged

LOSSES = ("by_state", "squared_error", "relative_error")
# These go on from the fit by state.
_REFITTED_LOSSES = ("robust", "robust_relative", "poisson")
Initial = Mapping[str, float | str | Mapping[object, float]]
# By measured quantity: one number, a number for each row, or a column's name.
ByQuantity = Mapping[str, ArrayLike | str]
# A first reading confirms a start if it is within these shares of that start, and of the state's size.
_NEAR_THE_START, _NEAR_ZERO = 0.1, 0.02


def fit_dynamics(
    equations: Mapping[str, str],
    table: TableLike,
    time: str = "t",
    *,
    initial: Initial | None = None,
    initial_time: object = None,
    run: str | None = None,
    by_run: Sequence[str] = (),
    inputs: Sequence[str] = (),
    hold: Sequence[str] | None = None,
    doses: "TableLike | None" = None,
    observed: Mapping[str, str] | None = None,
    order: int = 1,
    start: Mapping[str, float] | None = None,
    bounds: Bounds | None = None,
    loss: str | None = None,
    sigma: ByQuantity | None = None,
    censored: ByQuantity | None = None,
) -> DynamicsFit:
    """Fit the parameters of differential equations to measurements over time.

    The equations are simulated, and their parameters and unknown starting states are adjusted until the
    simulation follows the measurements. No starting values are needed.

    Parameters
    ----------
    equations : dict of str
        The derivative of each state as text, such as `{"x": "-k*x"}`. Every name that is not a state, an input or
        the time is a parameter. A state that is not a column of the table is taken as unmeasured.
    table : DataFrame or dict of columns
        The measurements. The rows may be in any order, and measured columns may have missing values.
    time : str, default="t"
        The column of the time, which holds numbers, dates or durations. Replicates may repeat a time, and a row
        without one is left out.
    initial : dict, optional
        The starting states that are known. Each is a number, the name of a column whose first value in each run
        is used, or a dict of numbers by run. The other starting states are fitted.
    initial_time : float, date or duration, optional
        The time at which the starting states hold. By default it is that of each run's first row or dose. It is
        required if that row comes after 0 and does not confirm the values in `initial`.
    run : str, optional
        The column that tells several runs of the experiment apart. Each run has its own starting states.
    by_run : list of str, optional
        The parameters that have a value for each run. Those values are named as in `k[run]`.
    inputs : list of str, optional
        The columns that drive the system from outside, and have no equation.
    hold : list of str, optional
        The inputs that keep their value until the next row. The others follow straight lines between the rows.
        By default, an input is held if it is constant between switches.
    doses : DataFrame or dict of columns, optional
        Amounts that are added to a state at once. The table has the time's column, `state` and `amount`, and also
        the run's column unless all runs get the same doses. A reading at the time of a dose comes after it.
    observed : dict of str, optional
        For each column that measures a function of the states, its formula, such as `{"c": "A/V"}`. The
        formula may have parameters of its own.
    order : {1, 2}, default=1
        With 2, the equations give second derivatives, and may use velocities such as `x'`.
    start : dict of float, optional
        First guesses for some or all of the parameters.
    bounds : dict of tuple, optional
        The lowest and the highest value of a parameter, such as `{"k": (0, None)}`. None leaves an end open.
    loss : str, optional
        The kind of noise. By default the fit is by least squares with a size of noise for each measured column, and
        the standard errors follow the kind of noise that the residuals show. "by_state" gives the same fit with
        the textbook's errors, and "squared_error" minimizes the plain sum of squares over all columns.
        "relative_error" is for noise in proportion to the value, "robust" and "robust_relative" allow for
        outliers, and "poisson" is for counts. "auto" fits each column under its likeliest noise.
    sigma : dict, optional
        The known standard deviations of a measured column: one number, a number for each row, or the name of a
        column. They cannot be combined with a relative, robust or Poisson loss.
    censored : dict, optional
        For a measured column, a flag for each row or the name of a column of flags. The flag is -1 if the true
        value lies below the number in the table, 1 if it lies above, and 0 for an ordinary reading. It cannot be
        combined with a robust or Poisson loss.

    Returns
    -------
    DynamicsFit
        The parameters with their standard errors, and the fitted system.

    Warns
    -----
    UserWarning
        If the fit has not converged.

    See Also
    --------
    compare_dynamics : Ranks several systems on the same measurements.
    DynamicsRegressor : Searches for equations that are not known.

    Examples
    --------
    >>> t = np.linspace(0, 4, 9)
    >>> round(fit_dynamics({"x": "-k*x"}, {"t": t, "x": 3 * np.exp(-0.7 * t)}).parameters["k"], 6)
    0.7
    """
    if loss is not None:
        check_choice("loss", loss, ("auto", *LOSSES, *_REFITTED_LOSSES))
    check_order(order)
    if not isinstance(equations, Mapping) or not equations:
        raise TypeError('equations must be a dict by state, such as {"x": "-k*x"}.')
    layout, raw = Layout(tuple(map(str, equations)), time, as_names(inputs), order), split_columns(table)[0]
    trees, readings = _parsed(equations), _parsed(observed or {})
    quantities = (*layout.states, *readings)
    raw |= {name: raw[column] for name, column in columns_meant(quantities, raw).items()}
    names = _parameters(trees, readings, layout, raw)
    for name in (*(start or ()), *(bounds or ()), *as_names(by_run)):
        check_choice("name in start, bounds or by_run", name, names)
    if by_run and run is None:
        raise ValueError("by_run needs run, the column that tells the runs apart.")
    runs = read_runs(raw if split_columns(table)[1] else table, time, quantities, layout.inputs, run, 1, hold)
    runs = with_doses_and_start_times(runs, layout, run, doses, initial_time)
    limits, fixed = (
        limits_of(bounds or {}, names, start or {}),
        fixed_starts(initial or {}, layout, runs, raw),
    )
    if initial_time is None:
        check_time_of_starts(runs, fixed, time)
    if (sigma and loss in ("relative_error", *_REFITTED_LOSSES)) or (censored and loss in _REFITTED_LOSSES):
        raise ValueError(f"{'sigma' if sigma else 'censored'} cannot be combined with loss={loss!r}.")
    shooting = Shooting(
        Equations(trees, layout, names, readings),
        runs,
        fixed,
        loss if loss in LOSSES else "by_state",
        np.array([limits[name] for name in names]).reshape(-1, 2),
        by_run=as_names(by_run),
        sigma=_by_quantity("sigma", sigma or {}, quantities, raw, runs, len(raw[time])),
        censored=_by_quantity("censored", censored or {}, quantities, raw, runs, len(raw[time])),
    )
    if (unknown := shooting.places.max() + 1) > (count := round(shooting.regression.count)) or not count:
        raise ValueError(
            f"There are too few rows: {count} measured values for {unknown} parameters and starting states."
        )
    with np.errstate(all="ignore"):
        given = np.array([(start or {}).get(name, np.nan) for name in names], float)
        regression, values, converged = best_fit(shooting, given)
        if loss in _REFITTED_LOSSES:
            noises = [LIKELIHOODS[loss]] * len(regression.targets)
            regression, values, converged = under_noises(regression, noises, values)
        elif loss not in LOSSES:
            regression, values, converged = with_found_noise(regression, values, converged, loss == "auto")
        if loss in ("auto", *_REFITTED_LOSSES):
            converged = has_converged(regression, values, converged)
        fit = DynamicsFit(shooting, Solution(regression, values, converged))
    if not fit.converged:
        warnings.warn(
            "The fit has not converged. Give start values near the expected ones, or bounds.", stacklevel=2
        )
    return fit


def _parsed(formulas: Mapping[str, str]) -> Trees:
    return {str(name): as_written(parse(with_primes_quoted(text))[0]) for name, text in formulas.items()}


def names_in(formulas: Mapping[str, str]) -> list[str]:
    return _names(_parsed(formulas))


def _names(trees: Trees) -> list[str]:
    return list(
        dict.fromkeys(n.column.name for tree in trees.values() for n in tree if isinstance(n, Variable))
    )


def _parameters(trees: Trees, readings: Trees, layout: Layout, raw: Mapping[str, RawColumn]) -> list[str]:
    layout.check_observed(readings)
    for name, tree in readings.items():
        pick_columns(dict.fromkeys(raw, ()), [name])
        if not set(used := _names({name: tree})) & set(layout.states):
            raise ValueError(
                f"The observed formula of {name} has the unknown names {', '.join(used)}, and none of the "
                f"states {', '.join(layout.states)}."
            )
    names = [name for name in _names({**trees, **readings}) if name not in layout.columns]
    for name in names:
        if name in raw or isinstance(name, Derived) or name.endswith("'"):
            raise ValueError(
                f"The equations use {name}, which has no equation. Give it one, name it in inputs, or pass order=2."
            )
    return names


def with_doses_and_start_times(
    runs: list[Series], layout: Layout, run: str | None, doses: "TableLike | None", initial_time: object
) -> list[Series]:
    clock, timed = runs[0].clock, []
    dose_times = () if doses is None else split_columns(doses)[0].get(layout.time, ())
    refuse_numbers_for_dates(dose_times if np.ndim(dose_times) else [dose_times], clock, "the doses' times")
    refuse_numbers_for_dates([] if initial_time is None else [initial_time], clock, "initial_time")
    by_label = {} if doses is None else read_doses(doses, layout.time, layout.states, clock, run)
    for label in by_label.keys() - {None}:
        check_choice("run of a dose", label, [own.label for own in runs])
    for own in runs:
        given = by_label.get(own.label, by_label.get(None, ()))
        first = min([float(own.times[0]), *(dose.time for dose in given)])
        stated = (
            first if initial_time is None else float(as_numbers([initial_time], clock, "initial_time")[0])
        )
        if stated > first:
            raise ValueError(f"initial_time comes after the first row or dose, at {layout.time} = {first:g}.")
        timed.append(own._replace(doses=given, initial_time=stated))
    return timed


def check_time_of_starts(runs: Sequence[Series], fixed: np.ndarray, time: str) -> None:
    """Known starts may be meant for the time 0, or for a later first row."""
    sizes = sizes_of(runs)[: fixed.shape[1]]
    for run, starts in zip(runs, fixed, strict=True):
        is_dosed = any(dose.time == run.start_time for dose in run.doses)
        if run.start_time <= 0 or is_dosed or np.isnan(starts).all():
            continue
        readings = run.states[run.times == run.start_time, : len(starts)]
        misses = np.abs(readings - starts) - _NEAR_THE_START * np.abs(starts) - _NEAR_ZERO * sizes
        if np.isnan(misses).all() or (np.fmin.reduce(misses) > 0).any():
            where = f" of run {run.label!r}" if run.label else ""
            raise ValueError(
                f"The first row{where} is at {time} = {run.start_time:g}, and does not confirm the initial values. "
                f"Say when they hold, as with initial_time=0 or initial_time={run.start_time:.12g}."
            )


def _by_quantity(
    argument: str,
    given: ByQuantity,
    quantities: Sequence[str],
    raw: Mapping[str, RawColumn],
    runs: Sequence[Series],
    count: int,
) -> dict[int, np.ndarray]:
    if not isinstance(given, Mapping):
        raise TypeError(f"{argument} must be a dict by measured column, such as {{'x': ...}}.")
    columns = {}
    for name, values in given.items():
        check_choice(f"name in {argument}", name, [own for own in quantities if own in raw])
        label, k = f"{argument}[{name!r}]", quantities.index(name)
        if isinstance(values, str):
            pick_columns(dict.fromkeys(raw, ()), [values])
            values = raw[values]
        if np.asarray(values).dtype == bool:
            raise ValueError(
                f"{label} needs numbers. Censored rows are -1 (below the value), 0 or 1 (above it)."
            )
        columns[k] = column = numeric_column(
            values if np.ndim(values) else [values] * count, label, gaps=True
        )
        if len(column) != count:
            raise ValueError(f"{label} has {len(column)} rows, but the table has {count}.")
        used = np.concatenate([column[run.rows[~np.isnan(run.states[:, k])]] for run in runs])
        if argument == "sigma" and not (used > 0).all():
            raise ValueError(f"{label} must be positive wherever {name} is measured.")
    return columns


def with_primes_quoted(text: str) -> str:
    return re.sub(r"`[^`]*`|([^\W\d]\w*')", lambda match: f"`{match[1]}`" if match[1] else match[0], text)


def fixed_starts(
    initial: Initial, layout: Layout, runs: Sequence[Series], raw: Mapping[str, RawColumn]
) -> np.ndarray:
    fixed = np.full((len(runs), len(layout.states)), np.nan)
    for name, given in initial.items():
        check_choice("state in initial", name, layout.states)
        for row, run in zip(fixed, runs, strict=True):
            value: object = given
            if isinstance(given, str):
                pick_columns(dict.fromkeys(raw, ()), [given])
                value = float(numeric_column(raw[given], f"Column {given!r}", gaps=True)[run.rows[0]])
            elif isinstance(given, Mapping):
                value = {spelling(label): number for label, number in given.items()}.get(run.label)
            check_range(
                f"The initial value of {name}" + (f" in run {run.label!r}" if run.label else ""),
                value,
                -1e300,
                1e300,
            )
            row[layout.states.index(name)] = value
    return fixed
