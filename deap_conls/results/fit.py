"""A formula with fitted parameters, and their uncertainty."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Generic, Protocol, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from ..data.columns import numeric_column
from ..data.tables import Table, TableLike
from ..fitting.forms.regression import Regression
from ..fitting.likelihoods import Absolute, Robust, shares_of
from ..fitting.task import Task
from ..runtime.checks import check_range
from ..trees.nodes import Column, Variable
from ..trees.text import format_tree
from .exports.latex import constants_table, to_latex
from .noise import measure_noise
from .rounding import Text, with_error

if TYPE_CHECKING:
    import pandas as pd

_LISTED_PARAMETERS = 16


class _Formula(Protocol):
    """A `Model`, which cannot be named here because it makes fits itself."""

    variables: tuple[str, ...]

    def predict(self, X: TableLike) -> np.ndarray: ...
    def _table(self, X: TableLike, y: ArrayLike) -> Table: ...


M = TypeVar("M", bound=_Formula)


class Fit(Generic[M]):
    """The result of `fit_formula` or `Model.refit`.

    Attributes
    ----------
    model, formula
        The fitted `Model`, and its text with the parameters' names.
    parameters, standard_errors
        By name. A fixed parameter's error is 0, and an unidentifiable one's is infinite. With
        `sigma`, and for counts, the errors take the noise as known. A parameter that differs by
        group is there once for each, as in "Vmax[A]".
    covariance, group_constants
        DataFrames: of the fitted parameters, and of those that differ by group, a row for each group.
    unidentifiable, at_bounds
        The parameters that the data cannot tell apart, and those that ended on one of their bounds.
    rss, degrees_of_freedom
        The weighted sum of squared residuals, and the rows less the independent parameters. With
        `sigma`, and for counts, the sum is chi-squared; under relative noise it is of log ratios.
    noise
        The scatter around the formula.
    converged
        False if the solver ran out of steps, or could not move from its start.
    """

    def __init__(
        self,
        regression: Regression,
        names: Sequence[str],
        values: np.ndarray,
        fixed: dict[str, float],
        converged: bool,
        model: M,
    ) -> None:
        """`names` has a name for each slot of the regression's form."""
        self.model, self.converged = model, converged
        self._regression, self._values, self._slot_names = regression, values, list(names)
        form, table, likelihood = regression.form, regression.table, regression.data.likelihood
        self._shown = [
            Variable(Column(0, names[form.slots[i]], "")) if i in form.slots else node
            for i, node in enumerate(form.tree)
        ]
        self.formula = format_tree(self._shown)
        factor, undetermined = regression.spread(values)
        residuals = likelihood.residuals(table.y, regression.predict(values))
        self.rss = float(np.sum((residuals * regression.roots) ** 2))
        self.degrees_of_freedom = len(table.y) - factor.shape[1]
        task, (tree,) = Task(table, regression.data.loss).hosting([regression.formula(values)])
        self.noise = measure_noise(tree, task, factor.shape[1])
        self._typical_sigma = None if table.sigma is None else table.mean(table.sigma**2) ** 0.5
        self._scale, precision, self._freedom = self._scales(residuals)
        self._factor = factor * precision
        errors = np.where(
            undetermined | (precision == math.inf), np.inf, np.hypot.reduce(self._factor, axis=1, initial=0)
        )
        self._names = regression.labels(names)
        self.parameters = dict(zip(self._names, values.tolist(), strict=True)) | fixed
        self.standard_errors = dict(zip(self._names, errors.tolist(), strict=True)) | dict.fromkeys(
            fixed, 0.0
        )
        self.unidentifiable = tuple(
            name for name, flag in zip(self._names, undetermined, strict=True) if flag
        )
        self.at_bounds = tuple(
            name for name, flag in zip(self._names, regression.is_at_bound(values), strict=True) if flag
        )

    def _scales(self, residuals: np.ndarray) -> tuple[float, float, float]:
        """That of the noise, that of the estimates' errors, and the degrees of freedom of both."""
        table, data = self._regression.table, self._regression.data
        if data.known_misfit and not isinstance(data.likelihood, Absolute | Robust):
            return 1.0, 1.0, math.inf
        if not self.degrees_of_freedom:
            return math.inf, math.inf, 0
        standardized, shares = residuals if table.sigma is None else residuals / table.sigma, shares_of(table)
        mean_weight = 1.0 if table.weights is None else float(table.weights.mean())
        correction = math.sqrt(mean_weight * len(table.y) / self.degrees_of_freedom)
        scale, precision = (
            data.likelihood.scale(standardized, shares),
            data.likelihood.estimation_scale(standardized, shares),
        )
        return scale * correction, precision * correction, self.degrees_of_freedom

    def predict(self, X: TableLike) -> np.ndarray:
        """`model.predict(X)`."""
        return self.model.predict(X)

    @property
    def covariance(self) -> "pd.DataFrame":
        import pandas as pd

        matrix = self._factor @ self._factor.T
        np.fill_diagonal(matrix, [np.square(self.standard_errors[name]) for name in self._names])
        return pd.DataFrame(matrix, self._names, self._names)

    @property
    def group_constants(self) -> "pd.DataFrame":
        import pandas as pd

        by_level = self._regression.by_level(self._values)
        frame = pd.DataFrame(
            {self._slot_names[slot]: pd.Series(name.numbers) for slot, name in by_level.items()}
        )
        return frame.rename_axis(next((name.column for name in by_level.values()), None))

    def _quantile(self, level: float) -> float:
        from scipy.special import stdtrit

        check_range("level", level, 0, 1, above_low=True)
        return float(stdtrit(self._freedom, (1 + level) / 2)) if self._freedom else np.inf

    def parameter_intervals(self, level: float = 0.95) -> dict[str, tuple[float, float]]:
        """Confidence intervals of the parameters, from Student's t and the linearized model."""
        widths = {
            name: error and self._quantile(level) * error for name, error in self.standard_errors.items()
        }
        return {name: (value - widths[name], value + widths[name]) for name, value in self.parameters.items()}

    def confidence_interval(self, X: TableLike, level: float = 0.95) -> tuple[np.ndarray, np.ndarray]:
        """Lower and upper bounds for the curve's true value at each row."""
        return self._band(X, level, 0.0)

    def prediction_interval(
        self,
        X: TableLike,
        level: float = 0.95,
        sample_weight: ArrayLike = 1.0,
        *,
        sigma: ArrayLike | None = None,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Lower and upper bounds for a new measurement, of the given weight, at each row.

        After a fit with `sigma`, give the new rows' own; the default is the root mean square of the old.
        """
        return self._band(
            X, level, self._scale * self._sigmas(sigma) / np.sqrt(np.asarray(sample_weight, dtype=float))
        )

    def _sigmas(self, sigma: ArrayLike | None) -> np.ndarray | float:
        if sigma is not None and self._typical_sigma is None:
            raise ValueError("This fit was made without sigma, so it cannot use that of new rows.")
        sizes = (
            (self._typical_sigma or 1.0) if sigma is None else numeric_column(np.atleast_1d(sigma), "sigma")
        )
        if np.min(sizes) <= 0:
            raise ValueError("sigma must be positive.")
        return sizes

    def _curve_errors(self, X: TableLike, rows: int) -> np.ndarray:
        gradients = self._regression.gradients_on(self._values, self.model._table(X, np.zeros(rows)))
        return np.hypot.reduce(gradients @ self._factor, axis=1, initial=0)

    def _band(self, X: TableLike, level: float, noise: np.ndarray | float) -> tuple[np.ndarray, np.ndarray]:
        centre = self.model.predict(X)
        if self._quantile(level) == math.inf:
            return centre - math.inf, centre + math.inf
        return self._regression.data.likelihood.band(
            centre, self._curve_errors(X, len(centre)), noise, level, self._freedom
        )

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

    def to_latex(self, table: bool = False) -> str:
        """The formula with its parameters' names, for math mode; or a `table` of their rounded values and errors."""
        if table:
            return constants_table(
                {
                    name: with_error(value, self.standard_errors[name])
                    for name, value in self.parameters.items()
                }
            )
        return to_latex(self._shown, [*self.model.variables, *self._slot_names], None)

    def _constant_lines(self, most: int = _LISTED_PARAMETERS) -> list[str]:
        width, lines = max(map(len, self.parameters), default=0), []
        for name, value in self.parameters.items():
            remark = " (fixed)" * (name not in self._names) + " (at its bound)" * (name in self.at_bounds)
            rounded, error = with_error(value, self.standard_errors[name])
            lines.append(f"  {name:{width}} = {rounded}" + f" +/- {error}" * bool(error) + remark)
        return (
            lines if len(lines) <= most else [*lines[: most - 1], f"  ... and {len(lines) - most + 1} more"]
        )

    def summary(self) -> str:
        """The formula, the parameters with as many digits as their errors support, the noise and any doubts."""
        lines = [
            self.formula,
            *self._constant_lines(),
            "Rounded to the digits that the standard errors support.",
        ]
        lines += [
            f"Noise: {self.noise}",
            f"RSS {self.rss:.6g} on {self.degrees_of_freedom} degrees of freedom",
        ]
        lines += [f"Warning: The data cannot tell apart: {', '.join(self.unidentifiable[:12])}"] * bool(
            self.unidentifiable
        )
        lines += ["Warning: At a bound, the errors ignore that bound."] * bool(self.at_bounds)
        return Text("\n".join(lines + ["Warning: The solver did not converge."] * (not self.converged)))

    def __repr__(self) -> str:
        return str(self.summary())
