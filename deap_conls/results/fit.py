"""A formula with fitted parameters, and their uncertainty."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Generic, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from ..data.tables import TableLike
from ..fitting.forms.regression import Regression
from ..fitting.task import Task
from ..inference.estimation import estimate, rough_intervals
from ..inference.noise import measure_noise
from ..inference.patterns import pattern_in
from ..inference.uncertainty import Uncertainty, covariance_from
from ..trees.nodes import Column, Variable
from ..trees.text import format_tree
from .estimates import Estimates
from .exports.latex import to_latex
from .formula import Formula
from .inverse import inverse
from .rounding import Text

if TYPE_CHECKING:
    import pandas as pd


M = TypeVar("M", bound=Formula)


class Fit(Estimates, Generic[M]):
    """The result of `fit_formula` or `Model.refit`.

    Attributes
    ----------
    model, formula
        The fitted `Model`, and its text with the parameters' names.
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
        self.converged = converged
        self._regression, self._values, self._slot_names = regression, values, list(names)
        form, table, data = regression.form, regression.table, regression.data
        self._shown = [
            Variable(Column(0, names[form.slots[i]], "")) if i in form.slots else node
            for i, node in enumerate(form.tree)
        ]
        self.formula = format_tree(self._shown)
        self._factor, undetermined, self._rank, self._freedom, self.rss, scatter, self._remarks = estimate(
            regression, values
        )
        self.rss *= 1.0 if data.known_misfit else scatter.typical_weight
        self.degrees_of_freedom = max(round(table.count) - self._rank, 0)
        task, (tree,) = Task(table, data.loss).hosting([regression.formula(values)])
        self.noise = measure_noise(tree, task, self._rank)
        if self.noise.scale and (table.censored is not None or table.sigma_x or data.likelihood.memory):
            self.noise = replace(
                self.noise, scale=scatter.scale / (scatter.typical_sigma or 1.0), is_excessive=False
            )
        slots = regression.slot_values(values)
        covariance = covariance_from(np.nan_to_num(self._factor), slots)
        self._uncertainty = Uncertainty(form, slots, covariance, self._freedom, data.likelihood, scatter)
        self.model = model.with_training(estimate=self._uncertainty)
        self._keep(regression.labels(names), values, fixed, undetermined, regression.is_at_bound(values))

    def predict(self, X: TableLike) -> np.ndarray:
        """`model.predict(X)`."""
        return self.model.predict(X)

    @property
    def group_constants(self) -> "pd.DataFrame":
        import pandas as pd

        by_level = self._regression.by_level(self._values)
        frame = pd.DataFrame(
            {self._slot_names[slot]: pd.Series(name.numbers) for slot, name in by_level.items()}
        )
        return frame.rename_axis(next((name.column for name in by_level.values()), None))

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
        """Lower and upper bounds for a new measurement at each row, by default one of the rows' mean weight.

        After a fit with `sigma`, give the new rows' own; the default is the root mean square of the old.
        """
        centre = self.model.predict(X)
        noise = self._uncertainty.multiples(len(centre), sample_weight, sigma)
        return self._uncertainty.band(self.model.schema.raw_columns(X), centre, level, noise)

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

    def to_latex(self, table: bool = False) -> str:
        """The formula with its parameters' names, for math mode; or a `table` of their rounded values and errors."""
        if table:
            return self._latex_table()
        return to_latex(self._shown, [*self.model.variables, *self._slot_names], None)

    def _doubts(self) -> list[str]:
        """About the errors and the intervals."""
        doubts = [*self._remarks, *self._doubts_about_errors()]
        if self.noise.scale:
            if rough := rough_intervals(self._regression, self._rank):
                doubts.append(rough)
            with np.errstate(all="ignore"):
                doubts += filter(
                    None, [pattern_in(self._regression, self._values, self._uncertainty.scatter.trend)]
                )
        return doubts

    def summary(self) -> str:
        """The formula, the parameters with as many digits as their errors support, the noise and any doubts."""
        weights = self._regression.table.weights_in_words()
        lines = [
            self.formula,
            *self._constant_lines(),
            "Rounded to the digits that the standard errors support.",
            f"Noise: {self.noise}",
            *([f"Weights: {weights}"] if weights else []),
            f"RSS {self.rss:.6g} on {self.degrees_of_freedom} degrees of freedom",
        ]
        return Text("\n".join([*lines, *(f"Warning: {doubt}" for doubt in self._doubts())]))

    def __repr__(self) -> str:
        return str(self.summary())
