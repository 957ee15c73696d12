"""`DynamicsRegressor`."""

import math
import warnings
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted

from ..data.tables import Table, TableLike, split_columns
from ..dynamics.equations import Layout, check_order
from ..dynamics.known_systems import LOSSES
from ..dynamics.polynomials import sparse_polynomials
from ..dynamics.selection import Selection, Trees, finalists_of
from ..dynamics.series import Series, as_names, read_runs
from ..dynamics.system import GivenInputs, System
from ..dynamics.weak_form import Windows, is_relative, rows_for_search, windows_of
from ..fitting.likelihoods import Loss
from ..fitting.task import Task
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
from .regressor import SymbolicRegressor

if TYPE_CHECKING:
    import pandas as pd
    from distributed import Client

_FEWEST_ROWS = 8
# Of max_time: when the search of the rates ends, and when the comparison of systems does.
_SEARCH_ENDS, _SELECTION_ENDS = 0.35, 0.88
_DEFAULT_EVALUATIONS, _EVALUATIONS_PER_SYSTEM = 60_000, 800


class _RateSearch(SymbolicRegressor):
    """Each target has a unit of its own."""

    _target_units: list[str | None]

    def _task(self, table: Table, loss: Loss) -> Task:
        self.target_unit = self._target_units.pop(0)
        return super()._task(table, loss)


class DynamicsRegressor(ClientEstimator):
    """Finds differential equations for the states in a table: all columns but the time, the run and the inputs.

    Parameters
    ----------
    time, run, inputs, order
        As for `fit_dynamics`. The equations do not depend on the time itself; for that, give a copy of it as an input.
    loss
        "by_state", "squared_error" or "relative_error", as for `fit_dynamics`. "auto" finds out whether the noise is
        relative. If it is not, the fit is by state, and its errors follow the likeliest noises.
    max_time, max_evaluations
        The budget, of which a third searches the rates and the rest compares systems. The default is 60,000 evaluations.
    units
        By column. With that of the time, each equation's units agree.
    functions, max_length, nesting_limits, argument_limits, n_jobs, client, random_state, checkpoint, progress
        As for `SymbolicRegressor`. The checkpoint serves the search of the rates.

    Attributes
    ----------
    system_
        The `System` that was chosen.
    fit_
        Its fit to the trajectories, with errors, as `fit_dynamics` gives it.
    """

    def __init__(
        self,
        time: str = "t",
        *,
        run: str | None = None,
        inputs: Sequence[str] = (),
        order: int = 1,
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

    def _read(self, table: TableLike) -> tuple[Layout, list[Series]]:
        check_order(self.order)
        check_choice("loss", self.loss, ("auto", *LOSSES))
        if self.max_time is not None:
            check_range("max_time", self.max_time, 0, above_low=True)
        inputs = as_names(self.inputs)
        states = tuple(name for name in split_columns(table)[0] if name not in (self.time, self.run, *inputs))
        if not states:
            raise ValueError("The table has no state: all its columns are the time, the run or inputs.")
        layout = Layout(states, self.time, inputs, self.order)
        runs = read_runs(table, self.time, layout.states, inputs, self.run, 3)
        for name, counts in zip(
            states, np.transpose([np.sum(~np.isnan(run.states), axis=0) for run in runs]), strict=False
        ):
            if counts.min() < 3 or counts.sum() < _FEWEST_ROWS:
                raise ValueError(
                    f"There are too few rows with {name}: it takes {_FEWEST_ROWS}, and 3 in each run."
                )
        return layout, runs

    def fit(self, table: TableLike) -> "DynamicsRegressor":
        """Search. The rows may be in any order, at uneven times, and have gaps."""
        with searching() as started:
            layout, runs = self._read(table)
            windows = [windows_of(runs, state, self.order) for state in range(len(layout.modelled))]
            loss = (
                self.loss if self.loss != "auto" else "relative_error" if is_relative(windows) else "by_state"
            )
            states = np.column_stack(
                [own.values[:, degree] for degree in range(self.order) for own in windows]
            )
            parts = np.split(states, np.cumsum([len(run.times) for run in runs])[:-1])
            smooth = [run._replace(states=part) for run, part in zip(runs, parts, strict=True)]
            search = self._searched_rates(
                layout,
                np.column_stack([states, np.vstack([run.inputs for run in runs])]),
                windows,
                loss,
                table,
            )
            tasks, finalists, polynomials = {}, {}, {}
            for state, own, outcome in zip(layout.modelled, windows, search._outcomes.values(), strict=True):
                tasks[state] = task = outcome.rows
                found = [model.tree_on(task.table) for model in (*outcome.front, *outcome.rivals)]
                sparse = sparse_polynomials(task)
                finalists[state] = finalists_of([*found, *sparse], task, own.share)
                polynomials[state] = finalists_of(sparse, task, own.share)[:6]
                finalists[state] = list(
                    dict.fromkeys([*finalists[state][:4], *polynomials[state], *finalists[state]])
                )
            firsts: list[Trees] = [
                {state: (kind[state] or finalists[state])[0] for state in tasks}
                for kind in (finalists, polynomials)
            ]
            firsts.append({state: min(trees, key=len) for state, trees in finalists.items()})
            selection = Selection(layout, runs, smooth, tasks, loss)
            self._compare(selection, finalists, firsts, started)
            self.fit_ = selection.final_fit(finds_noise=self.loss == "auto" and loss == "by_state")
        # A factor that has come out as exactly 1 is left out.
        tidy = {
            name: m.with_tree(min([m.nodes, *folded_forms(m.nodes, ())], key=len))
            for name, m in self.fit_.system.items()
        }
        self.system_ = self.fit_.system = System(tidy, *layout[1:])
        self.logbook_ = search.logbook_
        return self

    def _compare(
        self, selection: Selection, finalists: Mapping[str, list[Nodes]], firsts: list[Trees], started: float
    ) -> None:
        most = 10**6 if self._evaluations is None else 12 + self._evaluations // _EVALUATIONS_PER_SYSTEM
        end = started + _SELECTION_ENDS * (self.max_time or math.inf)
        with workers_for(selection, self.n_jobs, self.client) as workers:
            # A budget that is too small for lanes is not worth starting workers for.
            if most_lanes(self._evaluations or math.inf, end - started, workers.most) > 1 and not pressed():
                workers.start(prepare)
            selection.choose(finalists, firsts, workers, end, most)

    @property
    def _evaluations(self) -> int | None:
        return (
            _DEFAULT_EVALUATIONS
            if self.max_time is None and self.max_evaluations is None
            else self.max_evaluations
        )

    def _searched_rates(
        self, layout: Layout, columns: np.ndarray, windows: Sequence[Windows], loss: str, table: TableLike
    ) -> _RateSearch:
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
        search = _RateSearch(
            loss="squared_error",
            max_evaluations=self._evaluations,
            **{name: getattr(self, name) for name in own},
        )
        search.max_time = self.max_time and _SEARCH_ENDS * self.max_time
        search._derived_from = {
            "data": fingerprint(table),
            "time column": self.time,
            "run": self.run,
            "inputs": list(as_names(self.inputs)),
            "order": self.order,
            "loss of the states": self.loss,
        }
        units, rows = dict(self.units or {}), rows_for_search(len(columns))
        per_time = units.pop(self.time, None)

        def unit_of(state: str, degree: int) -> str | None:
            return f"({units[state]})/({per_time})**{degree}" if per_time and state in units else None

        search._target_units = [unit_of(state, self.order) for state in layout.modelled]
        velocities = {
            f"{state}'": unit for state in layout.modelled if self.order == 2 and (unit := unit_of(state, 1))
        }
        search.units = units | velocities or None
        rates, errors = (
            np.column_stack([getattr(w, part)[rows, self.order] for w in windows])
            for part in ("values", "errors")
        )
        if loss == "relative_error":
            sizes = np.column_stack([np.abs(w.values[rows, 0]) for w in windows])
            errors = errors * np.hypot(sizes / (np.median(sizes, axis=0) + 1e-300), 0.3)
        errors = np.maximum(errors, 1e-9 * np.abs(rates).max(axis=0) + 1e-140)
        X = dict(zip(layout.columns, columns[rows].T, strict=False))
        with warnings.catch_warnings():
            # They are about formulas that the simulation has yet to judge.
            warnings.filterwarnings("ignore", "No formula describes|The formula|.* would be a better formula")
            return search.fit(
                X,
                rates.squeeze(1) if len(windows) == 1 else rates,
                sigma=errors.squeeze(1) if len(windows) == 1 else errors,
            )  # type: ignore[return-value]

    def simulate(
        self, start: "Mapping[str, float] | ArrayLike", times: ArrayLike, inputs: GivenInputs | None = None
    ) -> "pd.DataFrame":
        """`system_.simulate`."""
        check_is_fitted(self, "system_")
        return self.system_.simulate(start, times, inputs)

    def summary(self) -> str:
        """The equations, their constants with errors, the noise, and any warnings."""
        check_is_fitted(self, "system_")
        return Text(f"{self.system_:.4}\nWith a name for each constant:\n{self.fit_.summary()}")
