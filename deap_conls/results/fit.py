"""A formula with fitted parameters, and their uncertainty."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Generic, Protocol, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from ..data.tables import Table, TableLike, numeric_column
from ..fitting.likelihoods import Absolute, Robust, shares_of
from ..fitting.regression import Regression
from ..fitting.task import Task
from ..runtime.checks import check_range
from .noise import measure_noise

if TYPE_CHECKING:
    import pandas as pd


class _Formula(Protocol):
    """A `Model`, which cannot be named here because it makes fits itself."""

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
        `sigma`, and for counts, the errors take the noise as known.
    unidentifiable
        The parameters that the data cannot tell apart.
    rss, degrees_of_freedom
        The weighted sum of squared residuals, and the rows less the independent parameters. With
        `sigma`, and for counts, the sum is chi-squared; under relative noise it is of log ratios.
    noise
        The scatter around the formula.
    converged
        False if the solver ran out of steps.
    """

    def __init__(
        self,
        regression: Regression,
        names: Sequence[str],
        values: np.ndarray,
        fixed: dict[str, float],
        converged: bool,
        model: M,
        formula: str,
    ) -> None:
        self.model, self.formula, self.converged = model, formula, converged
        table, likelihood = regression.table, regression.data.likelihood
        self._form, self._values, self._likelihood = regression.form, values, likelihood
        factor, undetermined = regression.spread(values)
        residuals = likelihood.residuals(table.y, regression.predict(values))
        self.rss = float(np.sum((residuals * regression.roots) ** 2))
        self.degrees_of_freedom = len(table.y) - factor.shape[1]
        self.noise = measure_noise(regression.form.with_values(values), Task(table, regression.data.loss), factor.shape[1])
        self._typical_sigma = None if table.sigma is None else table.mean(table.sigma**2) ** 0.5

        self._freedom: float = self.degrees_of_freedom
        if regression.data.known_misfit and not isinstance(likelihood, Absolute | Robust):
            self._scale, precision, self._freedom = 1.0, 1.0, math.inf
        elif self.degrees_of_freedom:
            shares = shares_of(table)
            standardized = residuals if table.sigma is None else residuals / table.sigma
            mean_weight = 1.0 if table.weights is None else float(table.weights.mean())
            correction = math.sqrt(mean_weight * len(table.y) / self.degrees_of_freedom)
            self._scale = likelihood.scale(standardized, shares) * correction
            precision = likelihood.estimation_scale(standardized, shares) * correction
        else:
            self._scale = precision = math.inf
        self._factor = factor * precision
        errors = np.where(undetermined | (precision == math.inf), np.inf, np.hypot.reduce(self._factor, axis=1, initial=0))
        self.parameters = dict(zip(names, values.tolist(), strict=True)) | fixed
        self.standard_errors = dict(zip(names, errors.tolist(), strict=True)) | dict.fromkeys(fixed, 0.0)
        self.unidentifiable = tuple(name for name, flag in zip(names, undetermined, strict=True) if flag)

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
        self, X: TableLike, level: float = 0.95, sample_weight: ArrayLike = 1.0, *, sigma: ArrayLike | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Lower and upper bounds for a new measurement, of the given weight, at each row.

        After a fit with `sigma`, give the new rows' own; the default is the root mean square of the old.
        """
        if sigma is not None and self._typical_sigma is None:
            raise ValueError("This fit was made without sigma, so it cannot use that of new rows.")
        sizes = (self._typical_sigma or 1.0) if sigma is None else numeric_column(np.atleast_1d(sigma), "sigma")
        if np.min(sizes) <= 0:
            raise ValueError("sigma must be positive.")
        return self._band(X, level, self._scale * sizes / np.sqrt(np.asarray(sample_weight, dtype=float)))

    def _band(self, X: TableLike, level: float, noise: np.ndarray | float) -> tuple[np.ndarray, np.ndarray]:
        centre = self.model.predict(X)
        if self._quantile(level) == math.inf:
            return centre - math.inf, centre + math.inf
        gradients = self._form.jacobian(self._values, self.model._table(X, np.zeros(len(centre))).X)
        errors = np.hypot.reduce(gradients @ self._factor, axis=1, initial=0)
        return self._likelihood.band(centre, errors, noise, level, self._freedom)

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
        lines.append(f"  Noise: {self.noise}")
        lines += [f"  The data cannot tell apart: {', '.join(self.unidentifiable)}"] * bool(
            self.unidentifiable
        )
        return "\n".join(lines + ["  The solver did not converge."] * (not self.converged))
