"""`fit_dynamics`."""

import re
import warnings
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NoReturn

import numpy as np
from numpy.typing import ArrayLike

from ..analysis.known_forms import Bounds, limits_of
from ..data.columns import RawColumn, numeric_column
from ..data.derived import Derived
from ..data.levels import spelling
from ..data.tables import TableLike, pick_columns, split_columns
from ..fitting.likelihoods import LIKELIHOODS
from ..inference.found_noise import under_noises, with_found_noise
from ..results.fit import Fit, Solution
from ..results.model import Model
from ..runtime.checks import check_choice, check_range
from ..trees.building import variable_of
from ..trees.nodes import Constant, Node, Variable
from ..trees.parsing import parse
from ..trees.text import as_written, quote
from .equations import Equations, Layout, check_order
from .series import Series, as_names, read_runs
from .shooting import Shooting
from .starts import best_fit
from .system import GivenInputs, System, derivative_in_latex

if TYPE_CHECKING:
    import pandas as pd

LOSSES = ("by_state", "squared_error", "relative_error")
# These go on from the fit by state.
_REFITTED_LOSSES = ("robust", "robust_relative", "poisson")
Initial = Mapping[str, float | str | Mapping[object, float]]
# Neighbouring residuals that correlate more than this show a misfit, and no noise.
_DRIFT = 0.5


class DynamicsFit(Fit[Model]):
    """The result of `fit_dynamics`. A fitted starting state is among the parameters, as "x(0)" or "x(0)[run]".

    Attributes
    ----------
    system
        The fitted `System`.
    initial
        A DataFrame of the starting states, with a row for each run.
    """

    def __init__(self, shooting: Shooting, solution: Solution) -> None:
        import pandas as pd

        unknowns = solution.values
        equations, runs, layout = shooting.equations, shooting.runs, shooting.equations.layout
        starts = [
            f"{layout.states[k]}(0)" + (f"[{runs[i].label}]" if len(runs) > 1 else "")
            for i, k in np.argwhere(np.isnan(shooting.fixed))
        ]
        noises = (
            ["all states"]
            if shooting.loss == "squared_error"
            else [layout.states[k] for k in shooting.measured_states]
        )
        super().__init__(
            solution, [*equations.parameters, *starts], {}, equations.trees, dict.fromkeys(noises)
        )
        self._layout, self._runs = layout, runs
        self.initial = pd.DataFrame(
            shooting.starts(unknowns), [run.label for run in runs], list(layout.states)
        )
        simulated = shooting.simulated(unknowns)[:, :, 0]
        rows = np.column_stack(
            [simulated, np.vstack([np.column_stack([run.inputs, run.times]) for run in runs])]
        )
        ranges = {
            name: (float(x.min()), float(x.max())) for name, x in zip(layout.columns, rows.T, strict=True)
        }
        models = {
            name: Model(with_values(tree, self.parameters, layout), layout.columns, ranges)
            for name, tree in equations.trees.items()
        }
        self.system = System(models, *layout[1:])
        self._drifting = [
            name
            for name, errors in zip(
                layout.states, (np.vstack([run.states for run in runs]) - simulated).T, strict=True
            )
            if np.nansum(errors[1:] * errors[:-1])
            > max(_DRIFT, 2.5 / len(errors) ** 0.5) * np.nansum(errors**2)
            > 1e-10 * np.ptp(ranges[name]) ** 2 * len(errors)
        ]

    def _left_side(self, target: str) -> str:
        return quote(target) + "'" * self._layout.order

    def _left_side_in_latex(self, target: str) -> str:
        return derivative_in_latex(target, self._layout)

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

    def predict(self, X: TableLike) -> NoReturn:
        """A state depends on where it started, so use `simulate`."""
        raise TypeError("A system has no prediction for a row on its own. Use simulate(start, times).")

    def simulate(
        self, start: "Mapping[str, float] | ArrayLike", times: ArrayLike, inputs: GivenInputs | None = None
    ) -> "pd.DataFrame":
        """`system.simulate`."""
        return self.system.simulate(start, times, inputs)


def with_values(tree: Sequence[Node], values: Mapping[str, float], layout: Layout) -> list[Node]:
    """With numbers for the parameters, and the variables at their places in the layout."""

    def leaf(name: str) -> Node:
        return (
            variable_of(layout.columns, layout.columns.index(name)).tree[0]
            if name in layout.columns
            else Constant(values[name])
        )

    return [leaf(node.column.name) if isinstance(node, Variable) else node for node in tree]


def fit_dynamics(
    equations: Mapping[str, str],
    table: TableLike,
    time: str = "t",
    *,
    initial: Initial | None = None,
    run: str | None = None,
    inputs: Sequence[str] = (),
    order: int = 1,
    start: Mapping[str, float] | None = None,
    bounds: Bounds | None = None,
    loss: str | None = None,
) -> DynamicsFit:
    """Fit the parameters of differential equations to measured trajectories, by simulation.

    Parameters
    ----------
    equations
        Each state's derivative, as text. Names that are no state, input or time are parameters.
        A state that is no column of the table is unmeasured.
    time, run, inputs
        The columns of the time, of the run that a row belongs to, and of quantities that drive the system.
    initial
        States at each run's first time: a number, a column, or numbers by run. The others are fitted.
    order
        With 2, the equations are second derivatives, and may use velocities such as `x'`.
    start, bounds
        By parameter, as for `fit_formula`. No start is needed.
    loss
        "by_state" gives each state a noise of its own size, and "relative_error" one in proportion to
        its value. "squared_error" is the plain sum of squares, and "robust", "robust_relative" and "poisson"
        are as for `fit_formula`. "auto" fits each state under its likeliest noise. Without a loss the fit is that of
        "by_state", and its errors follow the likeliest noises.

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
    trees = {str(name): as_written(parse(_with_primes_quoted(text))[0]) for name, text in equations.items()}
    used = dict.fromkeys(
        node.column.name for tree in trees.values() for node in tree if isinstance(node, Variable)
    )
    names = [name for name in used if name not in layout.columns]
    for name in names:
        if name in raw or isinstance(name, Derived) or name.endswith("'"):
            raise ValueError(
                f"The equations use {name}, which has no equation. Give it one, name it in inputs, or pass order=2."
            )
    for name in (*(start or ()), *(bounds or ())):
        check_choice("A name in start or bounds", name, names)
    runs, limits = (
        read_runs(table, time, layout.states, layout.inputs, run, 2),
        limits_of(bounds or {}, names, start or {}),
    )
    box = np.array([limits[name] for name in names]).reshape(-1, 2)
    fixed = _fixed_starts(initial or {}, layout, runs, raw)
    shooting = Shooting(
        Equations(trees, layout, names), runs, fixed, loss if loss in LOSSES else "by_state", box
    )
    if (unknown := len(names) + np.isnan(shooting.fixed).sum()) > (count := round(shooting.regression.count)):
        raise ValueError(
            f"There are too few rows: {count} measured values for {unknown} parameters and starting states."
        )
    with np.errstate(all="ignore"):
        given = np.array([(start or {}).get(name, np.nan) for name in names], float)
        solution = best_fit(shooting, given)
        if loss in _REFITTED_LOSSES:
            noises = [LIKELIHOODS[loss]] * len(solution.regression.targets)
            solution = Solution(*under_noises(solution.regression, noises, solution.values))
        elif loss not in LOSSES:
            solution = Solution(*with_found_noise(*solution, refit=loss == "auto"))
        fit = DynamicsFit(shooting, solution)
    if not fit.converged:
        warnings.warn(
            "The fit has not converged. Give start values near the expected ones, or bounds.", stacklevel=2
        )
    return fit


def _with_primes_quoted(text: str) -> str:
    return re.sub(r"`[^`]*`|([^\W\d]\w*')", lambda match: f"`{match[1]}`" if match[1] else match[0], text)


def _fixed_starts(
    initial: Initial, layout: Layout, runs: Sequence[Series], raw: Mapping[str, RawColumn]
) -> np.ndarray:
    fixed = np.full((len(runs), len(layout.states)), np.nan)
    for name, given in initial.items():
        check_choice("A state in initial", name, layout.states)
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
