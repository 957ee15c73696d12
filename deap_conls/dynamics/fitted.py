"""The result of a system's fit, and its simulation with bands."""

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, NoReturn

import numpy as np
from numpy.typing import ArrayLike

from ..data.derived import level_label
from ..data.levels import spelling
from ..data.tables import TableLike
from ..fitting.covariance import covariance_of
from ..results.fit import Fit, Solution
from ..results.model import Model
from ..results.rounding import Text
from ..runtime.checks import check_choice, check_range
from ..trees.building import variable_of
from ..trees.nodes import Constant, Node, Variable
from ..trees.text import quote
from .equations import Course, Layout
from .shooting import Shooting
from .starts import has_pattern, with_swaps
from .system import GivenInputs, System, derivative_in_latex, integrator_for, table_of

if TYPE_CHECKING:
    import pandas as pd


def with_values(tree: Sequence[Node], values: Mapping[str, float], layout: Layout) -> list[Node]:
    """With numbers for the parameters, and the variables at their places in the layout."""

    def leaf(name: str) -> Node:
        return (
            variable_of(layout.columns, layout.columns.index(name)).tree[0]
            if name in layout.columns
            else Constant(values[name])
        )

    return [leaf(node.column.name) if isinstance(node, Variable) else node for node in tree]


def _names_of_unknowns(shooting: Shooting) -> list[str]:
    equations, names = shooting.equations, dict[int, str]()
    for run, places in zip(shooting.runs, shooting.places.tolist(), strict=True):
        own = f"[{run.label}]" if len(shooting.runs) > 1 else ""
        starts = [f"{state}({run.start_time:.12g}){own}" for state in equations.layout.states]
        constants = [name + own * (name in shooting.by_run) for name in equations.parameters]
        names.update(zip(places, [*starts, *constants], strict=True))
    return [names[place] for place in sorted(names) if place >= 0]


class DynamicsFit(Fit[Model]):
    """The result of `fit_dynamics`: the parameters with their errors, and the fitted system.

    It has the tables and intervals of any `Fit`, such as `to_frame` and `derived`. It makes its predictions
    with `simulate`.

    Attributes
    ----------
    parameters : dict of float
        The fitted values by name. A fitted starting state is among them, named with its time and any run, as in
        `x(0)` or `x(0)[run]`.
    standard_errors : dict of float
        The standard error of each parameter. It is infinite if the data cannot determine that parameter.
    system : System
        The equations with the fitted numbers. A parameter that differs by run has its median there, and doses that
        differ by run are left out.
    initial : DataFrame
        The starting states, both known and fitted, with a row for each run.
    formulas : dict of str
        The equations and the observed formulas as text, with the parameters' names.
    noise : dict of Noise
        The scatter of each measured column around the simulation.
    rss : float
        The weighted sum of the squared residuals.
    degrees_of_freedom : int
        The number of measured values, less the number of independent parameters.
    at_bounds : tuple of str
        The parameters that ended on one of their bounds.
    converged : bool
        It is False if the solver is stuck, or if the simulation leaves more than half of the variance unexplained,
        with a clear pattern in the residuals.
    """

    def __init__(self, shooting: Shooting, solution: Solution) -> None:
        import pandas as pd

        unknowns = solution.values
        equations, runs, layout = shooting.equations, shooting.runs, shooting.equations.layout
        noises = [
            equations.quantities[own[0]] if len(own) == 1 else "all states" for own in shooting.noise_groups
        ]
        shown = {**equations.trees, **equations.observed}
        super().__init__(solution, _names_of_unknowns(shooting), {}, shown, dict.fromkeys(noises))
        self._shooting, self._layout, self._runs = shooting, layout, runs
        self.initial = pd.DataFrame(
            shooting.starts(unknowns), [run.label for run in runs], list(layout.states)
        )
        simulated = shooting.simulated(unknowns)[:, :, 0]
        others = np.vstack([np.column_stack([run.inputs, run.times]) for run in runs])
        rows = np.column_stack([simulated[:, : len(layout.states)], others])
        self._ranges = {
            name: (float(x.min()), float(x.max())) for name, x in zip(layout.columns, rows.T, strict=True)
        }
        self._has_common_doses = all(run.doses == runs[0].doses for run in runs)
        self.system = self._system(np.median(shooting.values(unknowns), axis=0), 0, self._has_common_doses)
        residuals = (np.vstack([run.states for run in runs]) - simulated).T
        self._drifting = [
            name
            for name, errors, values in zip(equations.quantities, residuals, simulated.T, strict=True)
            if np.nansum(errors**2) > 1e-10 * np.ptp(values) ** 2 * len(errors)
            and has_pattern(errors[~np.isnan(errors)])
        ]

    def _system(self, values: np.ndarray, place: int, has_doses: bool = True) -> System:
        equations, layout, run = self._shooting.equations, self._layout, self._runs[place]
        named = dict(zip(equations.parameters, values.tolist(), strict=True))
        models, observed = (
            {
                name: Model(with_values(t, named, layout), layout.columns, self._ranges)
                for name, t in own.items()
            }
            for own in (equations.trees, equations.observed)
        )
        doses = table_of(run.doses, layout.time) if has_doses else None
        hold = [layout.inputs[k] for k in run.held]
        return System(models, *layout[1:], observed=observed, doses=doses, hold=hold, clock=run.clock)

    @property
    def systems(self) -> dict[str, System]:
        """The `System` of each run, with its own parameters and doses."""
        values = self._shooting.values(self._values)
        return {run.label: self._system(values[place], place) for place, run in enumerate(self._runs)}

    @property
    def group_constants(self) -> "pd.DataFrame":
        """The parameters that differ by run, with a row for each run."""
        import pandas as pd

        shooting = self._shooting
        frame = pd.DataFrame(shooting.values(self._values), self.initial.index, shooting.equations.parameters)
        return frame[list(shooting.by_run)]

    def _likely_solutions(self) -> Iterable[np.ndarray]:
        return with_swaps(self._shooting, self._values)

    def _left_side(self, target: str) -> str:
        return quote(target) + "'" * self._layout.order * (target in self._layout.modelled)

    def _left_side_in_latex(self, target: str) -> str:
        if target in self._layout.modelled:
            return derivative_in_latex(target, self._layout)
        return super()._left_side_in_latex(target)

    def _warnings(self) -> list[str]:
        found = list(dict.fromkeys(super()._warnings()))
        if self._drifting:
            names, ending = ", ".join(self._drifting), ", and the errors are too small."
            if all(name in self._noises and self._noises[name].correlation for name in self._drifting):
                ending = ", or the noise drifts. The errors allow for drift."
            found.append(
                f"The residuals of {names} show a pattern in time: the system misses something{ending}"
            )
        return found

    def summary(self) -> str:
        """Describe the equations, the parameters, the noise, any warnings, and how the time and inputs were read."""
        lines = [super().summary()]
        if clock := self.system.clock:
            lines.append(
                f"The time is in {clock.unit}" + (f" since {clock.origin}." if clock.origin else ".")
            )
        if self.system.hold:
            lines.append(f"Held from each row to the next: {', '.join(self.system.hold)}.")
        return Text("\n".join(lines))

    def predict(self, X: TableLike) -> NoReturn:
        """Always raises a TypeError. A state depends on where it started, so use `simulate`."""
        raise TypeError("A system has no prediction for a row on its own. Use simulate(start, times).")

    def simulate(
        self,
        start: "Mapping[str, float] | ArrayLike | None",
        times: ArrayLike,
        inputs: GivenInputs | None = None,
        *,
        doses: "TableLike | None" = None,
        run: object = None,
        level: float | None = None,
    ) -> "pd.DataFrame":
        """Simulate the fitted system, if asked with confidence bands.

        Parameters
        ----------
        start : dict, array or None
            The states at the first of the times, by name or in the order of the equations. None stands for the fitted
            starting states, at their own time and by default with the inputs of the fitted table.
        times : array
            The times at which the states are wanted, in rising order.
        inputs : dict or DataFrame, optional
            The inputs, as for `System.simulate`.
        doses : DataFrame or dict of columns, optional
            A schedule that replaces the doses of the fit.
        run : optional
            The run whose starting states, parameters and doses are used. It is required where those differ.
        level : float, optional
            The level of a confidence band for the true values, such as 0.9. The band comes from the parameters'
            covariance by the delta method, and does not include the noise of a new measurement.

        Returns
        -------
        DataFrame
            A column for each state and observed quantity, with the times as the index. With a `level`, each
            column `x` is joined by `x_lower` and `x_upper`.
        """
        if level is not None:
            check_range("level", level, 0, 1, above_low=True)
        labels, place, system = list(self.initial.index), 0, self.system
        if run is not None:
            check_choice("run", label := run if run in labels else level_label(spelling(run)), labels)
            place = labels.index(label)
            system = self._system(self._shooting.values(self._values)[place], place)
        elif len(labels) > 1 and (
            start is None or self._shooting.by_run or (doses is None and not self._has_common_doses)
        ):
            raise ValueError(
                f"The runs differ in their starts, constants or doses. Name one, as in run={labels[0]!r}."
            )
        own, start_time = self._runs[place], None
        if start is None:
            start, start_time = self.initial.iloc[place], own.start_time
            if inputs is None:
                inputs = {system.time: own.times, **dict(zip(system.inputs, own.inputs.T, strict=True))}
        course = system._course(start, times, inputs, doses, start_time)
        frame = system._simulated(course, times)
        if level is not None:
            with np.errstate(all="ignore"):
                widths = self._errors_along(course, place) * self._profiles._quantile((1 + level) / 2)
            for name, width in zip(list(frame), np.nan_to_num(widths.T, posinf=np.inf), strict=True):
                frame[f"{name}_lower"], frame[f"{name}_upper"] = frame[name] - width, frame[name] + width
        return frame

    def _errors_along(self, course: Course, place: int) -> np.ndarray:
        """By the delta method. A start is exact, unless it is one that was fitted."""
        shooting, n = self._shooting, len(course.start)
        places = shooting.places[place].copy()
        is_fitted = self.initial.to_numpy() == course.start
        for k in range(n):
            places[k] = shooting.places[is_fitted[:, k].argmax(), k] if is_fitted[:, k].any() else -1
        course = course._replace(values=shooting.values(self._values)[place])
        slopes = shooting.equations.slopes_along(course, lambda: integrator_for(course))[:, :, 1:]
        gradients = slopes[:, :, places >= 0] @ np.eye(len(self._values))[places[places >= 0]]
        errors = np.linalg.norm(gradients @ self._factor, axis=2)
        if self.unidentifiable:
            # The data bounds only what is a combination of its own rows.
            jacobian = self._regression.linearized(self._values)[1]
            factor = covariance_of(jacobian, self._regression.accuracy).factor
            unseen = gradients - gradients @ factor @ (jacobian @ factor).T @ jacobian
            missed, whole = (np.linalg.norm(part * self._values, axis=2) for part in (unseen, gradients))
            errors[missed > 1e-3 * whole.max(axis=0)] = np.inf
        return np.where(np.isnan(errors), np.inf, errors)
