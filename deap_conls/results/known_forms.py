"""Fits a formula whose form is known, and gives the uncertainty of its parameters."""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from ..runtime.checks import check_count, check_range
from ..fitting.regression import Form, Regression
from ..data.tables import Table, make_table, split_columns
from ..trees.nodes import Column, Constant, Variable
from ..trees.parsing import parse
from ..trees.text import as_written, format_tree, is_whole
from ..fitting.criterion import rounding_floor
from .model import Model, model_on, ranges_of
from ..fitting.refitting import structural_numbers

if TYPE_CHECKING:
    import pandas as pd

_AUTOMATIC_RESTARTS = 30


class Fit:
    """The result of `fit_formula` or `Model.refit`.

    Attributes
    ----------
    model, formula
        The fitted `Model`, and its text with the parameters' names.
    parameters, standard_errors
        By name. A fixed parameter's error is 0, and an unidentifiable one's is infinite.
    unidentifiable
        The parameters that the data cannot tell apart.
    rss, degrees_of_freedom
        The weighted sum of squared residuals, and the rows less the independent parameters.
    converged
        False if the solver ran out of steps.
    """

    def __init__(
        self,
        regression: Regression,
        names: list[str],
        values: np.ndarray,
        fixed: dict[str, float],
        converged: bool,
        model: Model,
        formula: str,
    ) -> None:
        self.model, self.formula, self.converged = model, formula, converged
        self._form, self._values = regression.form, values
        factor, undetermined = regression.spread(values)
        self.rss = regression.cost(values) * regression.unit**2
        self.degrees_of_freedom = len(regression.table.y) - factor.shape[1]
        self._sigma = (self.rss / self.degrees_of_freedom) ** 0.5 if self.degrees_of_freedom else np.inf
        self._factor = factor / regression.unit
        errors = np.where(undetermined, np.inf, self._sigma * np.linalg.norm(self._factor, axis=1))
        self.parameters = dict(zip(names, values.tolist(), strict=True)) | fixed
        self.standard_errors = dict(zip(names, errors.tolist(), strict=True)) | dict.fromkeys(fixed, 0.0)
        self.unidentifiable = tuple(name for name, flag in zip(names, undetermined, strict=True) if flag)

    def _quantile(self, level: float) -> float:
        from scipy.special import stdtrit

        check_range("level", level, 0, 1, above_low=True)
        return float(stdtrit(self.degrees_of_freedom, (1 + level) / 2)) if self.degrees_of_freedom else np.inf

    def parameter_intervals(self, level: float = 0.95) -> dict[str, tuple[float, float]]:
        """Confidence intervals of the parameters, from Student's t and the linearized model."""
        widths = {
            name: error and self._quantile(level) * error for name, error in self.standard_errors.items()
        }
        return {name: (value - widths[name], value + widths[name]) for name, value in self.parameters.items()}

    def confidence_interval(self, X: Any, level: float = 0.95) -> tuple[np.ndarray, np.ndarray]:
        """Lower and upper bounds for the curve's true value at each row."""
        return self._band(X, level, 0.0)

    def prediction_interval(
        self, X: Any, level: float = 0.95, sample_weight: Any = 1.0
    ) -> tuple[np.ndarray, np.ndarray]:
        """Lower and upper bounds for a new measurement, of the given weight, at each row."""
        return self._band(X, level, 1 / np.asarray(sample_weight, dtype=float))

    def _band(self, X: Any, level: float, noise: Any) -> tuple[np.ndarray, np.ndarray]:
        centre = self.model.predict(X)
        gradients = self._form.jacobian(self._values, self.model._table(X, np.zeros(len(centre)), None).X)
        width = (
            self._quantile(level)
            * self._sigma
            * np.sqrt(np.sum((gradients @ self._factor) ** 2, axis=1) + noise)
        )
        return centre - width, centre + width

    def to_frame(self, level: float = 0.95) -> "pd.DataFrame":
        """A row for each parameter: value, standard error and confidence interval."""
        import pandas as pd

        rows = {
            name: (self.parameters[name], self.standard_errors[name], *bounds)
            for name, bounds in self.parameter_intervals(level).items()
        }
        return pd.DataFrame.from_dict(
            rows, orient="index", columns=["value", "standard_error", "lower", "upper"]
        )

    def __repr__(self) -> str:
        lines = [
            self.formula,
            *(
                f"  {name} = {value:.8g} +/- {self.standard_errors[name]:.3g}"
                for name, value in self.parameters.items()
            ),
        ]
        lines.append(f"  RSS {self.rss:.6g} on {self.degrees_of_freedom} degrees of freedom")
        lines += [f"  The data cannot tell apart: {', '.join(self.unidentifiable)}"] * bool(
            self.unidentifiable
        )
        return "\n".join(lines + ["  The solver did not converge."] * (not self.converged))


def _best_fit(
    regression: Regression, start: np.ndarray, guessed: np.ndarray, restarts: int | None, seed: int
) -> tuple[np.ndarray, bool]:
    best, converged = regression.solve(start) if regression.cost(start) < np.inf else (start, False)
    if restarts is None:
        factor, undetermined = regression.spread(best)
        # A parameter may have run off to where it has no effect, as in exp(-100*x).
        idle = (np.linalg.norm(factor, axis=1) > 1e6 * np.maximum(np.abs(best), np.abs(start))).any()
        doubtful = guessed.any() or not converged or undetermined.any() or idle
        restarts = _AUTOMATIC_RESTARTS if doubtful else 0
    check_count("restarts", restarts)
    rng, table = np.random.default_rng(seed), regression.table
    exact = rounding_floor(table) * len(table.y)
    # Parameters without a start are likely to be on the scale of a column, or of its inverse.
    used = [table.X[:, node.column.position] for node in regression.form.tree if isinstance(node, Variable)]
    sizes = np.array([np.median(np.abs(column)) or 1.0 for column in (table.y, *used)])
    scales = np.concatenate([[1.0], sizes, 1 / sizes[1:]])
    for _ in range(restarts if len(start) else 0):
        if regression.cost(best) <= exact:
            break
        shape = (20, len(start))
        centres = np.where(
            guessed | (start == 0), rng.choice(scales, shape) * rng.choice([1, 1, -1], shape), start
        )
        trial = min(centres * np.exp(rng.normal(size=shape)), key=regression.cost)
        if regression.cost(trial) < np.inf:
            trial, trial_converged = regression.solve(trial)
            # An equally good fit, such as one with two peaks swapped, does not displace the first.
            if regression.cost(trial) + exact < regression.cost(best) * (1 - 1e-8):
                best, converged = trial, trial_converged
    if regression.cost(best) == np.inf:
        row = int(np.abs(regression.residuals(best)).argmax())
        raise ValueError(
            f"The formula is not finite in row {row} at any starting point tried; give other start values."
        )
    return best, converged


def fit_formula(
    formula: str,
    X: Any,
    y: Any,
    start: Mapping[str, float] | None = None,
    *,
    fixed: Mapping[str, float] | Iterable[str] = (),
    sample_weight: Any = None,
    restarts: int | None = None,
    seed: int = 0,
) -> Fit:
    """Fit the parameters of a formula by least squares.

    Parameters
    ----------
    formula
        Names that are not columns of X are parameters, and may repeat. An array's columns are
        `x0`, `x1`, ...; a single one may be called `x`.
    start
        Starting values by name. Others start at 1.
    fixed
        Parameters to hold: values by name, or names whose values are in `start`.
    sample_weight
        Relative weights, such as 1/sigma².
    restarts
        Further fits from random starting points, of which the best is kept. By default there
        are 30 if a start is missing or the first fit ends badly, and otherwise none.

    Examples
    --------
    >>> S = np.array([0.5, 1, 2, 4, 8])
    >>> fit = fit_formula("Vmax*S/(K + S)", {"S": S}, 3 * S / (1.5 + S))
    >>> round(fit.parameters["K"], 9)
    1.5
    """
    raw, named = split_columns(X)
    columns = tuple(raw)
    if not named and len(raw) == 1 and "x0" not in parse(formula)[1]:
        columns, raw = ("x",), {"x": raw["x0"]}
    nodes, all_names = parse(formula, columns)
    nodes, names = list(as_written(nodes)), all_names[len(columns) :]
    used = {node.column.name for node in nodes if isinstance(node, Variable)}
    if not used & set(columns) and len(names) > 1:
        raise ValueError(
            f"The formula uses none of the columns {', '.join(columns[:20])}; check their spelling."
        )
    table = make_table(
        {name: raw[name] if name in used else np.zeros(len(raw[name])) for name in columns}, y, sample_weight
    )
    if start is not None and not isinstance(start, Mapping):
        raise TypeError(f"start must be a dict by name; the parameters are {', '.join(names)}.")
    values = {**(start or {}), **(fixed if isinstance(fixed, Mapping) else {})}
    held = [fixed] if isinstance(fixed, str) else list(fixed)
    for name in (*values, *held):
        if name not in names:
            raise ValueError(
                f"{name!r} is not a parameter of the formula; those are {', '.join(names) or 'none'}."
            )
        check_range(f"The value of {name}", values.get(name), -1e308, 1e308)
    free = [name for name in names if name not in held]
    parameter_at = {
        i: node.column.name
        for i, node in enumerate(nodes)
        if isinstance(node, Variable) and node.column.name in names
    }
    tree = [
        Constant(values.get(parameter_at[i], 1.0)) if i in parameter_at else node
        for i, node in enumerate(nodes)
    ]
    regression = Regression(
        Form(tree, {i: free.index(name) for i, name in parameter_at.items() if name in free}), table
    )
    with np.errstate(all="ignore"):
        first = np.array([float(values.get(name, 1.0)) for name in free])
        best, converged = _best_fit(
            regression, first, np.array([name not in values for name in free], bool), restarts, seed
        )
        model = model_on(regression.form.with_values(best), table)
        return Fit(
            regression,
            free,
            best,
            {name: float(values[name]) for name in held},
            converged,
            model,
            format_tree(nodes),
        )


def refit(model: Model, table: Table, restarts: int, seed: int) -> Fit:
    tree, structural = model.nodes, structural_numbers(model.nodes)
    numbers = [i for i, node in enumerate(tree) if type(node) is Constant and i not in structural]

    def regression_for(positions: list[int]) -> tuple[Regression, np.ndarray]:
        return Regression(Form(tree, {i: k for k, i in enumerate(positions)}), table), np.array(
            [tree[i].number for i in positions]
        )

    def rank(positions: list[int]) -> int:
        regression, values = regression_for(positions)
        return regression.spread(values)[0].shape[1]

    with np.errstate(all="ignore"):
        free = [i for i in numbers if not is_whole(tree[i].number)]
        # The 1 of 1/(1 + a*x) belongs to the form, but the 1 of a*x + 1 is a parameter.
        for i in sorted((i for i in numbers if i not in free), key=lambda i: -abs(tree[i].number)):
            if rank([*free, i]) > rank(free):
                free = sorted([*free, i])
        regression, first = regression_for(free)
        best, converged = _best_fit(regression, first, np.zeros(len(free), bool), restarts, seed)
        prefix = "c"
        while any(name.startswith(prefix) and name[len(prefix) :].isdigit() for name in model.columns):
            prefix += "c"
        names = [f"{prefix}{k}" for k in range(len(free))]
        shown = [
            Variable(Column(0, names[free.index(i)], "")) if i in free else node
            for i, node in enumerate(tree)
        ]
        fitted = model._with(regression.form.with_values(best), ranges_of(table))
        return Fit(regression, names, best, {}, converged, fitted, format_tree(shown))
