"""The result of every fit: parameters with their errors, intervals and tables, and the fitted models."""

import re
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from itertools import compress
from typing import TYPE_CHECKING, Generic, NamedTuple, TypeVar
from warnings import warn

import numpy as np
from numpy.typing import ArrayLike

from ..data.derived import Elapsed, PerLevel, source_of
from ..data.levels import Level
from ..data.tables import Table, TableLike
from ..fitting.curves import Curve
from ..fitting.forms.form import Form, FormCurve
from ..fitting.regression import Regression
from ..fitting.scans import places_of
from ..inference.estimation import estimate
from ..inference.noise import Noise, noise_of
from ..inference.other_solutions import Solutions, other_solutions
from ..inference.patterns import pattern_in
from ..inference.profiles import Interval, Profiles, Quantity
from ..inference.scatter import scatter_of
from ..inference.uncertainty import Uncertainty, covariance_from, stated_noise_of
from ..runtime.checks import check_range
from ..runtime.listing import first_few
from ..trees.nodes import Constant, Node, Variable
from ..trees.parsing import parse
from ..trees.text import as_written, format_tree, quote
from ..trees.thresholds import SWITCHES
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
_LISTED_PARAMETERS, _LISTED_SOLUTIONS = 16, 3


class Solution(NamedTuple):
    regression: Regression[Curve]
    values: np.ndarray
    converged: bool


class FittedFormula(NamedTuple, Generic[M]):
    model: M
    slot_names: Sequence[str]


def _frame(rows: Mapping[str, tuple[float, ...]]) -> "pd.DataFrame":
    import pandas as pd

    return pd.DataFrame.from_dict(rows, orient="index", columns=["value", "standard_error", "lower", "upper"])


class Fit(Generic[M]):
    """The fitted parameters of a formula, with their errors and intervals.

    `fit_formula` and `Model.refit` return one, and `fit_dynamics` returns a subclass.

    Attributes
    ----------
    model
        The fitted `Model`. A fit of several formulas has `models` instead.
    formula
        The formula as text, with the parameters' names. A fit of several has `formulas` instead.
    models
        After a fit of a dict of formulas, the `Model` of each target. Each has its own intervals.
    formulas
        After a fit of a dict of formulas, the text of each target's formula.
    parameters
        The values by name. A parameter that differs by group is there once for each, as in `"Vmax[A]"`.
    standard_errors
        The standard errors by name. That of a fixed parameter is 0, and that of an unidentifiable one is
        infinite. With `sigma`, and for counts that scatter as Poisson's do, they take the size of the noise
        as known. The place of a jump has the error that its 95% interval implies.
    covariance
        The covariance matrix of the parameters that were fitted, as a DataFrame.
    group_constants
        The parameters that differ by group, as a DataFrame with a row for each group.
    other_solutions
        A list with the parameters of each separate optimum that fits as well, such as one with swapped rates,
        an aliased frequency or other signs. They come from a short search on first use.
    unidentifiable
        The names of the parameters that the data cannot tell apart.
    at_bounds
        The names of the parameters that ended on one of their bounds.
    rss
        The weighted residual sum of squares. With `sigma`, and for counts, it is chi-squared. If the
        parameters were fitted under relative noise, and not by least squares, it is the sum of squared log ratios.
    degrees_of_freedom
        The number of rows less the number of independent parameters.
    noise
        The `Noise` around the formula, or a dict of them by target.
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
        with np.errstate(all="ignore"):
            places = places_of(self._regression, self._values)
        jumps = [place.parameter for place in places if place.is_jump]
        self._estimation = estimation = estimate(self._regression, self._values, jumps)
        self._profiles = Profiles(self._regression, self._values, estimation, places)
        self._intervals: dict[tuple[str, float], Interval] = {}
        self.parameters = dict(zip(names, self._values.tolist(), strict=True)) | dict(fixed)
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
        """Return the fitted formula's values, or for a dict of formulas a DataFrame with a column for each.

        Parameters
        ----------
        X
            As for `Model.predict`.
        """
        import pandas as pd

        if LONE in self.models:
            return self.model.predict(X)
        index = getattr(X, "index", None) if hasattr(X, "iloc") else None
        return pd.DataFrame({name: model.predict(X) for name, model in self.models.items()}, index)

    @cached_property
    def _factor(self) -> np.ndarray:
        """F, where F Fᵀ is the covariance. Each jump adds a column."""
        effects = [self._profiles.effects_of_jumps(Quantity.of_parameter(k)) for k in range(len(self._names))]
        return np.hstack([self._estimation.factor, effects]) if effects else self._estimation.factor

    @cached_property
    def standard_errors(self) -> dict[str, float]:
        errors = np.hypot.reduce(self._factor, axis=1, initial=0)
        errors[self._estimation.undetermined | (not self._estimation.freedom)] = np.inf
        return dict.fromkeys(self.parameters, 0.0) | dict(zip(self._names, errors.tolist(), strict=True))

    @property
    def unidentifiable(self) -> tuple[str, ...]:
        is_open = np.isinf(self._factor[:, self._estimation.factor.shape[1] :]).any(axis=1)
        return tuple(compress(self._names, self._estimation.undetermined | is_open))

    @property
    def covariance(self) -> "pd.DataFrame":
        import pandas as pd

        factor = np.where(np.isinf(self._factor), 0.0, self._factor)
        matrix = factor @ factor.T
        np.fill_diagonal(matrix, [np.square(self.standard_errors[name]) for name in self._names])
        return pd.DataFrame(matrix, self._names, self._names)

    def _interval(self, name: str, level: float) -> Interval:
        check_range("level", level, 0, 1, above_low=True)
        if name not in self._names:
            return Interval(self.parameters[name], self.parameters[name])
        if (name, level) not in self._intervals:
            quantity = Quantity.of_parameter(self._names.index(name))
            self._intervals[name, level] = self._profiles.interval(quantity, level)
        return self._intervals[name, level]

    def parameter_intervals(self, level: float = 0.95) -> dict[str, tuple[float, float]]:
        """Compute a confidence interval for each parameter.

        It comes from Student's t where the fit is nearly linear, and otherwise from the profile likelihood.

        Parameters
        ----------
        level
            The confidence level.

        Returns
        -------
        dict
            The lower and the upper end by name. An end is infinite if the rows set no limit.
        """
        return {name: self._interval(name, level)[:2] for name in self.parameters}

    def to_frame(self, level: float = 0.95) -> "pd.DataFrame":
        """Tabulate the parameters.

        Parameters
        ----------
        level
            The confidence level of the intervals, which are those of `parameter_intervals`.

        Returns
        -------
        DataFrame
            A row for each parameter, with its `value`, its `standard_error`, and its interval from `lower` to
            `upper`.
        """
        return _frame(
            {
                name: (self.parameters[name], self.standard_errors[name], *bounds)
                for name, bounds in self.parameter_intervals(level).items()
            }
        )

    def derived(self, formula: str | Mapping[str, str], level: float = 0.95) -> "pd.DataFrame":
        """Compute functions of the parameters, with their standard errors and confidence intervals.

        Parameters
        ----------
        formula
            A formula in the parameters, such as `"log(2)/k"`, or a dict of them by name. The parameter of one
            group is written as in `V[a]`.
        level
            The confidence level.

        Returns
        -------
        DataFrame
            A row for each formula, with the columns of `to_frame`.
        """
        check_range("level", level, 0, 1, above_low=True)
        rows = {}
        for name, text in formula.items() if isinstance(formula, Mapping) else [(formula, formula)]:
            quantity = self._quantity(text)
            if not np.isfinite(value := quantity.at(self._values)):
                raise ValueError(f"{text} has no finite value at the fitted parameters.")
            rows[name] = value, self._profiles.error(quantity), *self._profiles.interval(quantity, level)[:2]
        return _frame(rows)

    def _quantity(self, text: str) -> Quantity:
        # Names such as V[a] and x(0) need no backticks.
        odd = sorted((name for name in self.parameters if not name.isidentifier()), key=len, reverse=True)
        if odd and isinstance(text, str):
            text = re.sub(
                rf"(?<![\w`])(?:{'|'.join(map(re.escape, odd))})", lambda name: quote(name[0]), text
            )
        tree, slots = list(as_written(parse(text, tuple(self.parameters))[0])), dict[int, int]()
        for i, node in enumerate(tree):
            if isinstance(node, Variable):
                if (name := node.column.name) not in self.parameters:
                    raise ValueError(
                        f"{name!r} is not a parameter; those are {first_few(self.parameters, 20) or 'none'}."
                    )
                tree[i] = Constant(self.parameters[name])
                slots |= {i: self._names.index(name)} if name in self._names else {}
        return Quantity(Form(tree, slots))

    def _likely_solutions(self) -> Iterable[np.ndarray]:
        return ()

    @cached_property
    def _solutions(self) -> Solutions:
        with np.errstate(all="ignore"):
            return other_solutions(self._regression, self._values, self._profiles, self._likely_solutions())

    def _parameters_at(self, values: np.ndarray) -> dict[str, float]:
        return self.parameters | dict(zip(self._names, values.tolist(), strict=True))

    @property
    def other_solutions(self) -> list[dict[str, float]]:
        if warning := self._warning_of_a_better_optimum():
            warn(warning, stacklevel=2)
        return list(map(self._parameters_at, self._solutions.as_good))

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
        """Compute bounds for the true curve, after a fit of a single formula.

        Parameters
        ----------
        X
            As for `Model.predict`.
        level
            The confidence level at each row.

        Returns
        -------
        lower, upper
            Two arrays with a value for each row. Under `loss="log_loss"` they are log-odds.
        """
        return self._uncertainty.band(self.model.schema.raw_columns(X), self.model.predict(X), level, 0.0)

    def prediction_interval(
        self,
        X: TableLike,
        level: float = 0.95,
        sample_weight: ArrayLike | None = None,
        *,
        sigma: ArrayLike | None = None,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Compute bounds between which new measurements will fall, after a fit of a single formula.

        Parameters
        ----------
        X
            As for `Model.predict`.
        level
            The share of new measurements that the bounds should hold.
        sample_weight
            The weights of the new measurements, on the scale of those in the fit.
        sigma
            After a fit with `sigma`, the standard deviations of the new measurements. With neither argument,
            they are as precise as the fitted rows with a similar prediction.

        Returns
        -------
        lower, upper
            Two arrays with a value for each row.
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
        """Find the input at which a single fitted formula gives each reading, as for a calibration curve.

        Parameters
        ----------
        y, level, replicates, variable, at
            As for `SymbolicRegressor.inverse`.

        Returns
        -------
        DataFrame
            The reading `y`, the `estimate` of the input, its `lower` and `upper` bounds, and a `note`, with a
            row for each solution.
        """
        return inverse(self.model, y, level, replicates, variable, at)

    def _left_side(self, target: str) -> str:
        return quote(target)

    def _left_side_in_latex(self, target: str) -> str:
        return symbols_for([target])[target]

    def to_latex(self, table: bool = False) -> str:
        """Return the formulas with their parameters' names, as LaTeX for math mode.

        Parameters
        ----------
        table
            Whether to return a `tabular` of the rounded values and standard errors instead.
        """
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

    def _interval_in_words(self, name: str) -> str:
        """Nothing where the standard error says it all."""
        lower, upper, is_profiled = self._interval(name, 0.95)
        nearer = min(
            (d for d in (self.parameters[name] - lower, upper - self.parameters[name]) if d), default=0
        )
        if not is_profiled or nearer == np.inf:
            return ""
        ends = f"{with_error(lower, nearer)[0]} to {with_error(upper, nearer)[0]}"
        if dates := self._dates_beside(name):
            place, first, last = dates.in_words(
                np.array([self.parameters[name], lower, upper]), upper - lower
            )
            return f" (95%: {ends}), which is {place} ({first} to {last})"
        return f" (95%: {ends})"

    def _dates_beside(self, name: str) -> Elapsed | None:
        """The column of dates that this parameter is compared with, or is taken from."""
        for tree in self._shown.values():
            for node, *pair in zip(tree, tree[1:], tree[2:], strict=False):
                names = [leaf.column.name for leaf in pair if isinstance(leaf, Variable)]
                if node.arity == 2 and node.name in (*SWITCHES, "sub") and name.partition("[")[0] in names:
                    for other in names:
                        if isinstance(other, Elapsed) and other.origin:
                            return other
        return None

    def _constant_lines(self) -> list[str]:
        width, count = max(map(len, self.parameters), default=0), len(self.parameters)
        lines = []
        for name in list(self.parameters)[: _LISTED_PARAMETERS - (count > _LISTED_PARAMETERS)]:
            remark = self._interval_in_words(name) if name in self._names else " (fixed)"
            if name in self.at_bounds:
                remark += " (at its bound)"
            rounded, error = with_error(self.parameters[name], self.standard_errors[name])
            lines.append(f"  {name:{width}} = {rounded}" + (f" +/- {error}" if error else "") + remark)
        return lines if len(lines) == count else [*lines, f"  ... and {count - len(lines)} more"]

    def _is_mirror_image(self, values: np.ndarray) -> bool:
        """Whether it only changes signs and has the same curve, as with a Gaussian's width."""
        mirrored = np.copysign(self._values, values)
        return np.allclose(values, mirrored, 1e-3, 0) and all(
            np.allclose(t.curve.predict(mirrored[t.places]), t.curve.predict(self._values[t.places]), 1e-9, 0)
            for t in self._regression.targets
        )

    def _changes_to(self, values: np.ndarray) -> str:
        changes = (
            f"{name} = {value:.4g}"
            for name, value in self._parameters_at(values).items()
            if f"{value:.4g}" != f"{self.parameters[name]:.4g}"
        )
        return first_few(changes, 8)

    def _warning_of_a_better_optimum(self) -> str | None:
        if (better := self._solutions.better) is None:
            return None
        return f"This fit is only a local optimum. Start again from this clearly better one: {self._changes_to(better)}."

    def _solution_lines(self) -> list[str]:
        solutions = [other for other in self._solutions.as_good if not self._is_mirror_image(other)]
        lines = [
            f"Another solution fits as well: {self._changes_to(other)}"
            for other in solutions[:_LISTED_SOLUTIONS]
        ]
        if left := len(solutions) - len(lines):
            lines.append(f"  ... and {left} more in other_solutions")
        return lines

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
        """Describe the formulas, the parameters with their errors, the noise and any warnings, as text."""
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
            *self._solution_lines(),
        ]
        warnings = filter(None, [self._warning_of_a_better_optimum(), *self._warnings()])
        return Text("\n".join([*lines, *(f"Warning: {warning}" for warning in warnings)]))

    def __repr__(self) -> str:
        return str(self.summary())
