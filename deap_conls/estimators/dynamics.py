"""`DynamicsRegressor`."""

import math
import warnings
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted

from ..data.names import columns_meant
from ..data.tables import Table, TableLike, split_columns
from ..dynamics.equations import Layout, check_order
from ..dynamics.holes import Outline, Parts, PolynomialHoles, Sketch
from ..dynamics.known_systems import (
    LOSSES,
    Initial,
    check_time_of_starts,
    fixed_starts,
    with_doses_and_start_times,
)
from ..dynamics.rivals import in_one_line, rival_lines, with_probabilities
from ..dynamics.selection import MOST_ROWS, Selection, finalists_of
from ..dynamics.series import Series, as_names, read_runs
from ..dynamics.system import GivenInputs, System
from ..dynamics.terms import sparse_sums
from ..dynamics.weak_form import Windows, is_relative, sampled, sharpened_rates, windows_of
from ..evolution.logbook import Logbook
from ..fitting.likelihoods import Loss
from ..fitting.task import Task
from ..knowledge.units import is_arbitrary, parse_unit
from ..results.rounding import Text
from ..rewriting.folding import folded_forms
from ..runtime.checks import check_choice, check_range
from ..runtime.interrupts import pressed
from ..runtime.storage import PathLike
from ..runtime.workers.choice import workers_for
from ..search.deterministic.pge import FUNCTIONS
from ..search.lanes.lane import prepare
from ..search.lanes.marks import most_lanes
from ..search.searching import searching
from ..trees.functions import Function
from ..trees.limits import ArgumentLimits, NestingLimits
from ..trees.nodes import Nodes
from .base import ClientEstimator
from .identity import fingerprint
from .outcome import Outcome
from .regressor import SymbolicRegressor

if TYPE_CHECKING:
    import pandas as pd
    from distributed import Client

_FEWEST_ROWS = 8
# The last fit has all rows, and takes about these seconds for each value. Up to this share of max_time is kept for it.
_SECONDS_PER_VALUE, _MOST_KEPT = 4e-5, 0.5
# Of the rest of max_time: when the search of the rates ends, and when the comparison of systems does.
_SEARCH_ENDS, _SELECTION_ENDS = 0.35, 0.88
_DEFAULT_EVALUATIONS, _EVALUATIONS_PER_SYSTEM = 60_000, 500


class _RateSearch(SymbolicRegressor):
    """Each target has a unit of its own."""

    _target_units: list[str | None]

    def _task(self, table: Table, loss: Loss) -> Task:
        self.target_unit = self._target_units.pop(0)
        return super()._task(table, loss)


def _finalists(outcome: Outcome, share: float) -> tuple[list[Nodes], list[Nodes]]:
    """A hole's formulas, from the search and from sparse sums; and those with which the comparison begins.

    Equations may fit only together, as a predator's and a prey's do. So each first system has formulas of
    one kind: the best, the best polynomials, those of two and of three terms, or the shortest.
    """
    task = outcome.rows
    found = [model.tree_on(task.table) for model in (*outcome.front, *outcome.rivals)]
    by_size = sparse_sums(task, with_functions=False)
    polynomials, others = chain(*by_size), chain(*sparse_sums(task, with_functions=True))
    best_polynomials = finalists_of(list(polynomials), task, share)[:3]
    best = finalists_of([*found, *best_polynomials, *others], task, share)
    kinds = [
        best_polynomials,
        *(finalists_of(list(chain(*by_size[n - 1 : n]))[:1], task, share) for n in (2, 3)),
    ]
    firsts = [best[0], *((kind or best)[0] for kind in kinds), min(best, key=len)]
    return list(dict.fromkeys([*best[:4], *best_polynomials, *best])), firsts


def _tidy(system: System) -> System:
    """A factor that has come out as exactly 1 is left out."""
    models = {
        name: m.with_tree(min([m.nodes, *folded_forms(m.nodes, ())], key=len)) for name, m in system.items()
    }
    return system._with_models(models)


class DynamicsRegressor(ClientEstimator):
    """Search for differential equations that explain measurements over time.

    Every column of the table is a state, except for the time, the run and the inputs. The search first finds
    formulas for the states' rates of change. It then combines them into systems, and chooses among those by
    simulating them.

    Parameters
    ----------
    time : str, default="t"
        The column of the time, which holds numbers, dates or durations. The search does not use the time itself
        in the equations; to allow that, give a copy of it as an input.
    run : str, optional
        The column that tells several runs of the experiment apart. Each run has its own starting states.
    inputs : list of str, optional
        The columns that drive the system from outside, and get no equation.
    order : {1, 2}, default=1
        With 2, the equations give second derivatives, and may use velocities such as `x'`.
    template : dict of str, optional
        What is known of the equations, by state, such as `{"x": "a*x - f(x)*y"}`. Unknown names are constants to
        fit, and calls of unknown functions are holes to search. A state that is not a column is unmeasured, and a
        column without an entry has its whole equation searched. It cannot be combined with `units` or `checkpoint`.
    initial : dict, optional
        The starting states that are known, as for `fit_dynamics`. An unmeasured state often needs one, to settle
        its scale.
    initial_time : float, date or duration, optional
        The time at which the starting states hold. By default it is that of each run's first row.
    loss : {"auto", "by_state", "squared_error", "relative_error"}, default="auto"
        The kind of noise, as for `fit_dynamics`. "auto" finds out whether the noise is relative. If it is not, each
        state has its own size of noise, and the standard errors follow what the residuals show.
    max_time : float, optional
        The budget in seconds. About a third of it goes to the search for the rates, and the rest compares systems.
    max_evaluations : int, optional
        The budget as an amount of work, which gives the same result on any machine. Without either budget it is
        60,000.
    functions : list of str or Function, optional
        The operators and functions that the equations may use, as for `SymbolicRegressor`.
    max_length : int, default=30
        The largest number of nodes in the formula of one rate or hole.
    units : dict of str, optional
        The physical unit of each column. If the time has one too, the units of each equation agree.
    nesting_limits : dict, optional
        How deeply functions may stand within each other, as for `SymbolicRegressor`.
    argument_limits : dict, optional
        How long the arguments of a function may be, as for `SymbolicRegressor`.
    n_jobs : int, optional
        The number of processes, as for `SymbolicRegressor`. With -1, all cores are used.
    client : distributed.Client, optional
        A Dask client, on whose workers the search then runs.
    random_state : int, RandomState or None, default=0
        The seed of the search.
    checkpoint : str or Path, optional
        A file in which the search for the rates is saved, and from which it resumes.
    progress : bool, default=False
        Whether to show a progress bar.

    Attributes
    ----------
    system_ : System
        The equations that were chosen.
    fit_ : DynamicsFit
        The fit of those equations to all rows, with the standard errors of their constants.
    logbook_ : Logbook or None
        The record of the last search for a formula. It is None if the template left nothing to search.

    See Also
    --------
    fit_dynamics : Fits equations that are known.
    """

    def __init__(
        self,
        time: str = "t",
        *,
        run: str | None = None,
        inputs: Sequence[str] = (),
        order: int = 1,
        template: Mapping[str, str] | None = None,
        initial: Initial | None = None,
        initial_time: object = None,
        loss: str = "auto",
        max_time: float | None = None,
        max_evaluations: int | None = None,
        functions: Iterable[str | Function] = FUNCTIONS,
        max_length: int = 30,
        units: Mapping[str, str] | None = None,
        nesting_limits: NestingLimits | None = None,
        argument_limits: ArgumentLimits | None = None,
        n_jobs: int | None = None,
        client: "Client | None" = None,
        random_state: int | np.random.RandomState | None = 0,
        checkpoint: PathLike | None = None,
        progress: bool = False,
    ) -> None:
        self.time, self.run, self.inputs, self.order, self.loss = time, run, inputs, order, loss
        self.template, self.initial, self.initial_time = template, initial, initial_time
        self.max_time, self.max_evaluations, self.functions, self.max_length = (
            max_time,
            max_evaluations,
            functions,
            max_length,
        )
        self.units, self.nesting_limits, self.argument_limits = units, nesting_limits, argument_limits
        self.n_jobs, self.client, self.random_state, self.checkpoint, self.progress = (
            n_jobs,
            client,
            random_state,
            checkpoint,
            progress,
        )

    def _with_names_of_states(self, table: TableLike) -> TableLike:
        """A template's A is the column `A [mM]`."""
        template = {} if self.template is None else self.template
        if not isinstance(template, Mapping) or not all(isinstance(text, str) for text in template.values()):
            raise TypeError('template must be a dict of texts by state, such as {"x": "a*x - f(x)*y"}.')
        raw = split_columns(table)[0]
        states = {column: state for state, column in columns_meant(template, raw).items()}
        return {states.get(name, name): column for name, column in raw.items()} if states else table

    def _layout(self, table: TableLike) -> Layout:
        check_order(self.order)
        check_choice("loss", self.loss, ("auto", *LOSSES))
        if self.max_time is not None:
            check_range("max_time", self.max_time, 0, above_low=True)
        template = self.template or {}
        for name in ("units", "checkpoint"):
            if template and getattr(self, name):
                raise ValueError(f"{name} cannot be used with a template of differential equations.")
        inputs, columns = as_names(self.inputs), split_columns(table)[0]
        for name in template.keys() & {self.time, self.run, *inputs}:
            raise ValueError(
                f"The template has an equation for {name}, which is the time, the run or an input."
            )
        starts = [name for name in (self.initial or {}).values() if isinstance(name, str)]
        others = (
            self.time,
            self.run,
            *inputs,
            *(name for name in starts if name not in (self.initial or {})),
        )
        states = tuple(dict.fromkeys([*template, *(name for name in columns if name not in others)]))
        if not states:
            raise ValueError("The table has no state: all its columns are the time, the run or inputs.")
        return Layout(states, self.time, inputs, self.order)

    def _windows(self, layout: Layout, runs: Sequence[Series], table: TableLike) -> list[Windows]:
        """Of the states that are measured."""
        measured = [i for i, name in enumerate(layout.modelled) if name in split_columns(table)[0]]
        for state in measured:
            counts = [np.sum(~np.isnan(run.states[:, state])) for run in runs]
            if min(counts) < 3 or sum(counts) < _FEWEST_ROWS:
                raise ValueError(
                    f"There are too few rows with {layout.modelled[state]}: it takes {_FEWEST_ROWS}, and 3 in each run."
                )
        return [windows_of(runs, state, self.order) for state in measured]

    def fit(self, table: TableLike, y: None = None) -> "DynamicsRegressor":
        """Search for the equations.

        Parameters
        ----------
        table : DataFrame or dict of columns
            The measurements. The rows may be in any order and at uneven times, and may have missing values.
        y : None
            It is ignored, and is there so that the estimator can end a `Pipeline`.

        Returns
        -------
        DynamicsRegressor
            The fitted estimator.
        """
        with searching() as started, np.errstate(all="ignore"):
            self.logbook_: Logbook | None = None
            table = self._with_names_of_states(table)
            layout = self._layout(table)
            outline = Outline(self.template or {}, layout)
            all_rows = read_runs(table, self.time, layout.states, layout.inputs, self.run, 3)
            all_rows = with_doses_and_start_times(all_rows, layout, self.run, None, self.initial_time)
            fixed = fixed_starts(self.initial or {}, layout, all_rows, split_columns(table)[0])
            if self.initial_time is None:
                check_time_of_starts(all_rows, fixed, self.time)
            kept = _SECONDS_PER_VALUE * sum(run.states.size for run in all_rows)
            self._seconds = self.max_time and self.max_time - min(kept, _MOST_KEPT * self.max_time)
            runs = sampled(all_rows, MOST_ROWS)
            windows = self._windows(layout, runs, table)
            loss = (
                self.loss if self.loss != "auto" else "relative_error" if is_relative(windows) else "by_state"
            )
            if self.template:
                pilot = PolynomialHoles(outline, runs, fixed)
                smooth, firsts = pilot.states, pilot.fillings
                sketches = [pilot.sketch(hole) for hole in outline.names]
                outcomes = [self._searched_hole(sketch, len(sketches)) for sketch in sketches]
                shares = [sketch.share for sketch in sketches]
            else:
                smooth = np.column_stack(
                    [w.values[:, degree] for degree in range(self.order) for w in windows]
                )
                columns = np.column_stack([smooth, np.vstack([run.inputs for run in runs])])
                outcomes = self._searched_rates(layout, runs, columns, windows, loss, table)
                shares, firsts = [own.share for own in windows], []
            tasks = {hole: outcome.rows for hole, outcome in zip(outline.names, outcomes, strict=True)}
            found = dict(zip(tasks, map(_finalists, outcomes, shares), strict=True))
            constants = firsts[-1] if firsts else {}
            kinds = zip(*(trees for _, trees in found.values()), strict=True)
            firsts = [*({**constants, **dict(zip(found, trees, strict=True))} for trees in kinds), *firsts]
            finalists = {hole: trees for hole, (trees, _) in found.items()}
            noise = min(np.nanmedian(np.abs(w.left_out)) / (np.std(w.values[:, 0]) or 1.0) for w in windows)
            selection = Selection(outline, runs, smooth, fixed, tasks, finalists, loss, noise)
            self._compare(selection, firsts, started)
            contenders = selection.contenders(runs)
            finds_noise = self.loss == "auto" and loss == "by_state"
            self.fit_ = selection.final_fit(contenders[0], all_rows, finds_noise)
            self.system_ = self.fit_.system = _tidy(self.fit_.system)
            choice, *others = (selection.as_rival(trial, self.system_) for trial in contenders)
        self._candidates = [choice._replace(system=self.system_), *others]
        return self

    def _compare(self, selection: Selection, firsts: list[Parts], started: float) -> None:
        most = 10**6 if self._evaluations is None else 16 + self._evaluations // _EVALUATIONS_PER_SYSTEM
        end = started + _SELECTION_ENDS * (self._seconds or math.inf)
        with workers_for(selection, self.n_jobs, self.client) as workers:
            # A budget that is too small for lanes is not worth starting workers for.
            if most_lanes(self._evaluations or math.inf, end - started, workers.most) > 1 and not pressed():
                workers.start(prepare)
            selection.choose(firsts, workers, end, most)

    @property
    def _evaluations(self) -> int | None:
        return (
            _DEFAULT_EVALUATIONS
            if self.max_time is None and self.max_evaluations is None
            else self.max_evaluations
        )

    def _search(self, among: int) -> _RateSearch:
        """One of so many that share the budget."""
        own = (
            "functions",
            "max_length",
            "nesting_limits",
            "argument_limits",
            "n_jobs",
            "client",
            "random_state",
            "checkpoint",
            "progress",
        )
        return _RateSearch(
            loss="squared_error",
            max_time=self._seconds and _SEARCH_ENDS * self._seconds / among,
            max_evaluations=self._evaluations and -(-self._evaluations // among),
            **{name: getattr(self, name) for name in own},
        )

    def _outcomes_of(
        self, search: _RateSearch, X: Mapping[str, np.ndarray], values: np.ndarray, errors: np.ndarray
    ) -> list[Outcome]:
        errors = np.maximum(errors, 1e-9 * np.abs(values).max(axis=0) + 1e-140)
        with warnings.catch_warnings():
            # They are about formulas that the simulation has yet to judge.
            warnings.filterwarnings("ignore", "No formula describes|The formula|.* would be a better formula")
            search.fit(X, values.squeeze(), sigma=errors.squeeze())
        self.logbook_ = search.logbook_
        return list(search._outcomes.values())

    def _searched_hole(self, sketch: Sketch, holes: int) -> Outcome:
        search = self._search(holes)
        search._target_units = [None]
        return self._outcomes_of(search, sketch.columns, sketch.values, sketch.errors)[0]

    def _searched_rates(
        self,
        layout: Layout,
        runs: Sequence[Series],
        columns: np.ndarray,
        windows: Sequence[Windows],
        loss: str,
        table: TableLike,
    ) -> list[Outcome]:
        search = self._search(1)
        search._derived_from = {
            "data": fingerprint(table),
            "time column": self.time,
            "run": self.run,
            "inputs": list(as_names(self.inputs)),
            "order": self.order,
            "loss of the states": self.loss,
        }
        units = dict(self.units or {})
        per_time = units.pop(self.time, None)

        def unit_of(state: str, degree: int) -> str | None:
            if per_time is None or state not in units or is_arbitrary(per_time) or is_arbitrary(units[state]):
                return None
            own, time = parse_unit(units[state], f"column {state!r}"), parse_unit(per_time, "the time")
            return f"({own})/({time})**{degree}"

        search._target_units = [unit_of(state, self.order) for state in layout.modelled]
        velocities = {
            f"{state}'": unit for state in layout.modelled if self.order == 2 and (unit := unit_of(state, 1))
        }
        search.units = units | velocities or None
        errors = np.column_stack([own.errors[:, self.order] for own in windows])
        if loss == "relative_error":
            sizes = np.column_stack([np.abs(w.values[:, 0]) for w in windows])
            errors = errors * np.hypot(sizes / (np.median(sizes, axis=0) + 1e-300), 0.3)
        rates = np.column_stack(
            [sharpened_rates(runs, columns, *own, self.order) for own in zip(windows, errors.T, strict=True)]
        )
        return self._outcomes_of(search, dict(zip(layout.columns, columns.T, strict=False)), rates, errors)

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
        """Simulate the chosen system. A band allows for the errors of its constants, but not for its rivals.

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
            Amounts to add to the states, as for `System`.
        run : optional
            The run whose fitted starting states are used. It is required if `start` is None and there are several.
        level : float, optional
            The level of a confidence band for the true values, such as 0.9. The band comes from the parameters'
            covariance by the delta method, and does not include the noise of a new measurement.

        Returns
        -------
        DataFrame
            A column for each state and observed quantity, with the times as the index. With a `level`, each
            column `x` is joined by `x_lower` and `x_upper`.
        """
        check_is_fitted(self, "system_")
        return self.fit_.simulate(start, times, inputs, doses=doses, run=run, level=level)

    def rivals(self) -> "pd.DataFrame":
        """List the distinct systems that the data cannot rule out, of those that the search has found.

        Returns
        -------
        DataFrame
            A row for each system, with `system_` first. `formula` has its equations as text, and `parameters`
            counts its constants. `probability` is its share among these systems, and `system` is the `System`.
        """
        import pandas as pd

        check_is_fitted(self, "system_")
        rows = [
            (in_one_line(rival.system), rival.parameters, probability, rival.system)
            for rival, probability in with_probabilities(self._candidates)
        ]
        return pd.DataFrame(rows, columns=["formula", "parameters", "probability", "system"])

    def summary(self) -> str:
        """Describe the equations, their constants with errors, the noise, any warnings, and the likeliest rivals."""
        check_is_fitted(self, "system_")
        lines = [f"{self.system_:.4}", "With a name for each constant:", self.fit_.summary()]
        return Text("\n".join([*lines, *rival_lines(with_probabilities(self._candidates))]))
