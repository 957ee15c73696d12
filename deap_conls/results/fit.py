"""The result of every fit: parameters with their errors, intervals and tables, and the fitted models."""

from collections.abc import Mapping, Sequence
from itertools import compress
from typing import TYPE_CHECKING, Generic, NamedTuple, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from ..data.derived import PerLevel, source_of
from ..data.levels import Level
from ..data.tables import Table, TableLike
from ..fitting.curves import Curve
from ..fitting.forms.form import FormCurve
from ..fitting.regression import Regression
from ..inference.estimation import estimate
from ..inference.noise import Noise, noise_of
from ..inference.patterns import pattern_in
from ..inference.scatter import scatter_of
from ..inference.uncertainty import Uncertainty, covariance_from, stated_noise_of
from ..runtime.checks import check_range
from ..trees.nodes import Node, Variable
from ..trees.text import format_tree, quote
from .exports.latex import constants_table, to_latex
from .exports.latex_names import symbols_for
from .formula import Formula
from .inverse import inverse
from .rounding import Text, with_error

if TYPE_CHECKING:
    import pandas as pd

M = TypeVar("M", bound=Formula)
# The name of the target of a formula that was not given in a dict.
LONE = ""
_LISTED_PARAMETERS = 16


class Solution(NamedTuple):
    regression: Regression[Curve]
    values: np.ndarray
    converged: bool


class FittedFormula(NamedTuple, Generic[M]):
    model: M
    slot_names: Sequence[str]


class Fit(Generic[M]):
    """The result of `fit_formula`, `Model.refit` or `fit_dynamics`.

    Attributes
    ----------
    model, formula
        The fitted `Model`, and its text with the parameters' names.
    models, formulas
        The same by target, after a fit of a dict of formulas. Each model has its own intervals.
    parameters, standard_errors
        By name. A fixed parameter's error is 0, and an unidentifiable one's is infinite. With
        `sigma`, and for counts that scatter as Poisson's do, the errors take the noise as known. A parameter that differs by
        group is there once for each, as in "Vmax[A]".
    covariance, group_constants
        DataFrames: of the fitted parameters, and of those that differ by group, a row for each group.
    unidentifiable, at_bounds
        The parameters that the data cannot tell apart, and those that ended on one of their bounds.
    rss, degrees_of_freedom
        The weighted sum of squared residuals, and the rows less the independent parameters. With
        `sigma`, and for counts, the sum is chi-squared; under relative noise it is of log ratios.
    noise
        The scatter around the formula, or a dict of them by target.
    converged
        False if the solver ran out of steps, or could not move from its start.
    """

    def __init__(
        self,
        solution: Solution,
        names: Sequence[str],
        fixed: Mapping[str, float],
        shown: Mapping[str, Sequence[Node]],
        targets: Mapping[str, FittedFormula[M] | None],
    ) -> None:
        """`names` are those of the solution's values, and `shown` has the formulas as written with names.

        `targets` names the regression's targets in turn, each with its formula if its curve is one.
        """
        self._regression, self._values, self.converged = solution
        self._names, self._shown, self._targets = list(names), shown, targets
        self._estimation = estimation = estimate(self._regression, self._values)
        errors = np.hypot.reduce(estimation.factor, axis=1, initial=0)
        errors[estimation.undetermined | (not estimation.freedom)] = np.inf
        self.parameters = dict(zip(names, self._values.tolist(), strict=True)) | dict(fixed)
        self.standard_errors = dict(zip(names, errors.tolist(), strict=True)) | dict.fromkeys(fixed, 0.0)
        self.unidentifiable = tuple(compress(names, estimation.undetermined))
        self.at_bounds = tuple(compress(names, self._regression.is_at_bound(self._values)))
        self.degrees_of_freedom = max(round(self._regression.count) - estimation.rank, 0)
        self.formulas = {name: format_tree(tree) for name, tree in shown.items()}
        self.rss = sum(
            squares
            * (1.0 if target.observation.data.known_misfit else target.observation.table.typical_weight)
            for squares, target in zip(estimation.squares, self._regression.targets, strict=True)
        )
        self._noises = {name: self._noise_of(place) for place, name in enumerate(targets)}
        self.noise: Noise | dict[str, Noise] = self._noises.get(LONE, self._noises)
        self.models = {
            name: formula.model.with_training(estimate=self._uncertainty_of(place))
            for place, (name, formula) in enumerate(targets.items())
            if formula is not None
        }

    def _noise_of(self, place: int) -> Noise:
        target, estimation = self._regression.targets[place], self._estimation
        return noise_of(target, self._values, estimation.fitted[place], estimation.sizes[place].scale)

    def _uncertainty_of(self, place: int) -> Uncertainty:
        target, estimation = self._regression.targets[place], self._estimation
        curve, values = target.curve, self._values[target.places]
        assert isinstance(curve, FormCurve)
        slots = curve.slot_values(values)
        covariance = covariance_from(np.nan_to_num(estimation.factor[target.places]), slots)
        scatter = scatter_of(curve, target.observation, values, estimation.sizes[place])
        return Uncertainty(
            curve.form,
            slots,
            covariance,
            estimation.freedom,
            target.observation.likelihood_of_bands,
            scatter,
            stated_noise=stated_noise_of(target.observation.table, curve.predict(values)),
        )

    @property
    def model(self) -> M:
        if LONE not in self.models:
            raise AttributeError(
                "This needs a single formula. A fit of several has `models` and `formulas`, by name."
            )
        return self.models[LONE]

    @property
    def formula(self) -> str:
        if LONE not in self.formulas:
            raise AttributeError("A fit of several formulas has `formulas`, by name.")
        return self.formulas[LONE]

    @property
    def _uncertainty(self) -> Uncertainty:
        return self.model.training.uncertainty

    @property
    def _table(self) -> Table:
        return self._regression.observation.table

    def predict(self, X: TableLike) -> "np.ndarray | pd.DataFrame":
        """`model.predict(X)`, or for a dict of formulas a DataFrame with a column for each."""
        import pandas as pd

        if LONE in self.models:
            return self.model.predict(X)
        index = getattr(X, "index", None) if hasattr(X, "iloc") else None
        return pd.DataFrame({name: model.predict(X) for name, model in self.models.items()}, index)

    @property
    def covariance(self) -> "pd.DataFrame":
        import pandas as pd

        matrix = self._estimation.factor @ self._estimation.factor.T
        np.fill_diagonal(matrix, [np.square(self.standard_errors[name]) for name in self._names])
        return pd.DataFrame(matrix, self._names, self._names)

    def _quantile(self, level: float) -> float:
        from scipy.special import stdtrit

        check_range("level", level, 0, 1, above_low=True)
        return (
            float(stdtrit(self._estimation.freedom, (1 + level) / 2)) if self._estimation.freedom else np.inf
        )

    def parameter_intervals(self, level: float = 0.95) -> dict[str, tuple[float, float]]:
        """Confidence intervals of the parameters, from Student's t and the linearized model."""
        widths = {
            name: error and self._quantile(level) * error for name, error in self.standard_errors.items()
        }
        return {name: (value - widths[name], value + widths[name]) for name, value in self.parameters.items()}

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

    @property
    def group_constants(self) -> "pd.DataFrame":
        import pandas as pd

        columns, group = dict[str, dict[Level, float]](), None
        for target, formula in self._targets.items():
            if formula is not None:
                for name, slot in zip(
                    formula.slot_names, self.models[target].training.uncertainty.slots, strict=True
                ):
                    if isinstance(slot, PerLevel):
                        columns[name] = {**columns.get(name, {}), **slot.numbers}
                        group = group or slot.column
        return pd.DataFrame({name: pd.Series(numbers) for name, numbers in columns.items()}).rename_axis(
            group
        )

    def confidence_interval(self, X: TableLike, level: float = 0.95) -> tuple[np.ndarray, np.ndarray]:
        """Lower and upper bounds for the curve's true value at each row. Under "log_loss" those are log-odds."""
        return self._uncertainty.band(self.model.schema.raw_columns(X), self.model.predict(X), level, 0.0)

    def prediction_interval(
        self,
        X: TableLike,
        level: float = 0.95,
        sample_weight: ArrayLike | None = None,
        *,
        sigma: ArrayLike | None = None,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Lower and upper bounds for a new measurement at each row.

        After a fit with weights or `sigma`, new rows without their own are like the old ones of a similar prediction.
        """
        raw = self.model.schema.raw_columns(X)
        return self._uncertainty.prediction_band(raw, self.model.predict(X), level, sample_weight, sigma)

    def inverse(
        self,
        y: ArrayLike,
        level: float = 0.95,
        replicates: int = 1,
        variable: str | None = None,
        at: Mapping[str, object] | None = None,
    ) -> "pd.DataFrame":
        """The input at which the curve has each value of y: `estimate`, `lower`, `upper` and a `note`.

        Each y is the mean of `replicates` new readings. With several variables, name the one to find,
        and give the others' values in `at`. Several roots get a row each, under the same index.
        """
        return inverse(self.model, y, level, replicates, variable, at)

    def _left_side(self, target: str) -> str:
        return quote(target)

    def _left_side_in_latex(self, target: str) -> str:
        return symbols_for([target])[target]

    def to_latex(self, table: bool = False) -> str:
        """The formulas with their parameters' names, for math mode; or a `table` of the rounded values and errors."""
        if table:
            errors = self.standard_errors
            return constants_table(
                {name: with_error(value, errors[name]) for name, value in self.parameters.items()}
            )
        nodes = [node for tree in self._shown.values() for node in tree]
        names = list(
            dict.fromkeys(source_of(node.column.name) for node in nodes if isinstance(node, Variable))
        )
        if LONE in self._shown:
            return to_latex(self._shown[LONE], names, None)
        lines = (
            f"{self._left_side_in_latex(name)} &= {to_latex(tree, names, None)}"
            for name, tree in self._shown.items()
        )
        return "\\begin{aligned}\n" + " \\\\\n".join(lines) + "\n\\end{aligned}"

    def _constant_lines(self) -> list[str]:
        width = max(map(len, self.parameters), default=0)
        lines = []
        for name, value in self.parameters.items():
            remark = "" if name in self._names else " (fixed)"
            if name in self.at_bounds:
                remark += " (at its bound)"
            rounded, error = with_error(value, self.standard_errors[name])
            lines.append(f"  {name:{width}} = {rounded}" + (f" +/- {error}" if error else "") + remark)
        if len(lines) <= _LISTED_PARAMETERS:
            return lines
        return [*lines[: _LISTED_PARAMETERS - 1], f"  ... and {len(lines) - _LISTED_PARAMETERS + 1} more"]

    def _warnings(self) -> list[str]:
        """About the errors and the intervals."""
        estimation = self._estimation
        warnings = [size.warning for size in estimation.sizes if size.warning]
        if self.unidentifiable:
            listed = ", ".join(self.unidentifiable[:12])
            warnings.append(f"The data cannot tell apart: {listed}. Their errors are infinite.")
        elif not estimation.freedom:
            warnings.append("The errors are infinite, since no row is left to show the noise.")
        if self.at_bounds:
            warnings.append("At a bound, the errors ignore that bound.")
        if not self.converged:
            warnings.append("The solver did not converge.")
        for name, target, fitted in zip(
            self._targets, self._regression.targets, estimation.fitted, strict=True
        ):
            if not self._noises[name].scale:
                continue
            about = "" if name == LONE else f"{name}: "
            if target.observation.has_rough_intervals(fitted):
                warnings.append(
                    f"{about}With so few independent rows under this noise, errors and intervals are rough, "
                    "and may miss their level."
                )
            if name in self.models:
                trend = self.models[name].training.uncertainty.scatter.trend
                with np.errstate(all="ignore"):
                    pattern = pattern_in(target.curve, target.observation, self._values[target.places], trend)
                if pattern:
                    warnings.append(about + pattern)
        return warnings

    def summary(self) -> str:
        """The formulas, the parameters with as many digits as their errors support, the noise and any warnings."""
        weights = self._regression.targets[0].observation.table.weights_in_words()
        lines = [
            *(
                text if name == LONE else f"{self._left_side(name)} = {text}"
                for name, text in self.formulas.items()
            ),
            *self._constant_lines(),
            "Rounded to the digits that the standard errors support.",
            *(
                f"Noise: {noise}" if name == LONE else f"Noise of {name}: {noise}"
                for name, noise in self._noises.items()
            ),
            *([f"Weights: {weights}"] if weights else []),
            f"RSS {self.rss:.6g} on {self.degrees_of_freedom} degrees of freedom",
        ]
        return Text("\n".join([*lines, *(f"Warning: {warning}" for warning in self._warnings())]))

    def __repr__(self) -> str:
        return str(self.summary())
