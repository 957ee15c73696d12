"""What the estimators share: their arguments, the reading of a table, and one search from start to finish."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import copy
from dataclasses import replace
from typing import TYPE_CHECKING, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data

from ..complexity.lookup import Complexity, find_measures, function_costs
from ..data.columns import RawColumn
from ..data.encoding import encoded_table, with_indicators
from ..data.measurements import Measurements, warn_of_equal_inputs
from ..data.new_gaps import with_new_gaps_filled
from ..data.ordering import in_standard_order
from ..data.tables import Table, TableLike, check_sizes, split_columns
from ..evolution.logbook import Logbook
from ..evolution.run import Callback
from ..fitting.likelihoods import Loss, reading_weights
from ..fitting.space import search_space
from ..fitting.task import Task
from ..knowledge.constraints import Constraints
from ..knowledge.statement import Knowledge
from ..knowledge.template import Template, inputs_named_in
from ..results.front import CRITERIA, Front, kept_rows
from ..results.model import Model
from ..runtime.checkpoint_file import CheckpointFile
from ..runtime.checks import check_choice, check_count, check_range
from ..runtime.storage import Json, PathLike
from ..runtime.workers.choice import check_workers
from ..search.algorithms import ALGORITHMS
from ..search.deterministic.pge import FUNCTIONS
from ..search.finishing.finalists import TemplateParts
from ..search.finishing.steps import Finished
from ..search.noise_choice import noises_for
from ..search.plan import root_branch, strands_for
from ..search.problem import Problem
from ..search.result_warnings import warn_of_weaknesses
from ..search.schedule.running import RunOptions
from ..search.searching import search, searching
from ..trees.functions import THRESHOLD, Function, find_function, listed_functions
from ..trees.limits import ArgumentLimits, NestingLimits
from .earlier_checkpoints import Migration
from .identity import run_identity
from .outcome import Outcome
from .warm_start import go_on_from, start_on

if TYPE_CHECKING:
    from distributed import Client

DEFAULT_FUNCTIONS = (*FUNCTIONS, THRESHOLD)
_ROWS_FOR_MEDIANS = 5000


class ClientEstimator(BaseEstimator):
    """An estimator with a Dask `client`, which cannot be copied. A clone shares it, and a pickle is without it."""

    client: "Client | None"

    def __sklearn_clone__(self) -> Self:
        without_client = copy(self)  # by way of __getstate__
        return super(ClientEstimator, without_client).__sklearn_clone__().set_params(client=self.client)

    def __getstate__(self) -> dict[str, object]:
        return super().__getstate__() | {"client": None}


class SymbolicEstimator(ClientEstimator):
    """`SymbolicRegressor` describes the arguments."""

    max_time: float | None
    max_evaluations: int | None
    algorithm: str
    functions: Iterable[str | Function]
    max_length: int
    complexity: Complexity
    pick: str | Callable[[Front], Model]
    group: str | None
    template: str | None
    starting_formulas: Iterable[str | Model] | None
    nesting_limits: NestingLimits | None
    argument_limits: ArgumentLimits | None
    population_size: int
    n_islands: int
    n_jobs: int | None
    random_state: int | np.random.RandomState | None
    warm_start: bool
    checkpoint: PathLike | None
    progress: bool
    callbacks: Callback | Sequence[Callback] | None
    # If `fit` gets rows that were derived from the user's, a checkpoint knows them by these entries.
    _derived_from: Json | None = None

    def _keep_arguments(self, arguments: Mapping[str, object]) -> None:
        for name in self._get_param_names():
            setattr(self, name, arguments[name])

    @contextmanager
    def _fitting(self) -> Iterator[float]:
        """Yields the time at which the budget started. A fit that is refused leaves the estimator as it was."""
        before = self.__dict__.copy()
        try:
            with searching() as started:
                self._check_arguments()
                yield started
        except BaseException:
            self.__dict__ = before
            raise

    def _refuse_for_several(self, names: Iterable[str], need: str) -> None:
        given = Knowledge.from_arguments(self.get_params(deep=False)).to_json() | {"template": self.template}
        for name in names:
            if given.get(name):
                raise ValueError(f"{name} is about one formula, and so needs {need}.")

    def _check_arguments(self) -> None:
        check_choice("algorithm", self.algorithm, ALGORITHMS)
        if not callable(self.pick):
            check_choice("pick", self.pick, ("auto", "simplest", "loss", *CRITERIA[:-1]))
        if self.max_time is not None:
            check_range("max_time", self.max_time, 0, above_low=True)
        if self.max_evaluations is not None:
            check_count("max_evaluations", self.max_evaluations, 1)
        check_workers(self.n_jobs, self.client)
        check_count("max_length", self.max_length, 1)
        check_count("population_size", self.population_size, 2)
        check_count("n_islands", self.n_islands, 1)

    def _target_column(self, y: ArrayLike | None) -> RawColumn:
        if y is None:
            raise ValueError(f"{type(self).__name__} requires y to be passed, but the target y is None.")
        self._target = str(getattr(y, "name", None) or "y")
        column = y if hasattr(y, "iloc") else np.asanyarray(y, dtype=object if _holds_gaps(y) else None)
        return column_or_1d(column, warn=True) if np.ndim(column) != 1 else column

    def _read(
        self,
        X: TableLike,
        y: RawColumn,
        weights: ArrayLike | None,
        sigma: ArrayLike | None = None,
        measurements: Measurements | None = None,
    ) -> Table:
        self._named = _has_names(X) and split_columns(X)[1]
        if _has_names(X):
            validate_data(self, _as_frame(X), skip_check_array=True)
        else:
            X = self._checked_array(X, reset=True)
        # This table is only read, and only during the fit.
        table = encoded_table(X, y, weights, sigma, self.group, measurements).sharing(X)
        check_sizes(table)
        warn_of_equal_inputs(table)
        texts = [self.template, *map(str, self._starting_formulas())]
        table = with_indicators(
            table, [name for text in texts for name in inputs_named_in(text, table.columns)]
        )
        rows = table.take(np.arange(len(table.y))[:: len(table.y) // _ROWS_FOR_MEDIANS + 1])
        self._medians = {
            name: float(rows.quantile(x, 0.5))
            for name, x in zip(rows.names, rows.X.T, strict=True)
            if type(name) is str
        }
        return table

    def _checked_array(self, X: TableLike, reset: bool) -> np.ndarray:
        """scikit-learn checks the shape, and we the values, so that errors name the row."""
        X = np.ma.filled(X.astype(float), np.nan) if isinstance(X, np.ma.MaskedArray) else X
        cells = np.asarray(X, dtype=object) if isinstance(X, list | tuple) else X
        kind = getattr(getattr(cells, "dtype", None), "kind", "O" if hasattr(X, "iloc") else "f")
        has_text = kind in "UT" or (
            kind == "O" and any(isinstance(cell, str) or cell is None for cell in np.asarray(cells).ravel())
        )
        return validate_data(
            self,
            cells if has_text else X,
            reset=reset,
            dtype=None if has_text else "numeric",
            ensure_all_finite=False,
        )

    def _rows_to_predict(self, X: TableLike) -> TableLike:
        """Columns with names are matched by name, in any order."""
        check_is_fitted(self, "model_")
        is_matched = _has_names(X) and (self._named or not hasattr(X, "iloc"))
        rows = X if is_matched else self._checked_array(X, reset=False)
        for model in self._models():
            rows = with_new_gaps_filled(model.schema.raw_columns(rows), model.schema.inputs, self._medians)
        return rows

    def _models(self) -> Iterable[Model]:
        raise NotImplementedError

    def _task(self, table: Table, loss: Loss) -> Task:
        names = tuple(listed_functions(self.functions))
        has_thresholds = THRESHOLD in names and self.algorithm == "auto"
        if THRESHOLD in names and self.algorithm == "ffx":
            names = (*names, "abs", "min", "max")
        elif THRESHOLD in names and not has_thresholds and names != DEFAULT_FUNCTIONS:
            raise ValueError(
                f"algorithm={self.algorithm!r} cannot search for the place of a jump. Give it "
                f'"min" and "max" in place of "{THRESHOLD}", or use algorithm="auto".'
            )
        functions = [find_function(name) for name in dict.fromkeys(names) if name != THRESHOLD]
        table = reading_weights(loss, table)
        find_measures(self.complexity, table)
        # A user's function gets the rows as they are, since it may not take weights.
        rows = in_standard_order(table, merge=not callable(loss))
        limits = self.max_length, self.nesting_limits, self.argument_limits
        space = search_space(rows, functions, *limits, function_costs(self.complexity), has_thresholds)
        return Knowledge.from_arguments(self.get_params(deep=False)).applied_to(Task(rows, loss, space))

    def _search(
        self,
        tables: Sequence[Table],
        loss: Loss,
        started: float,
        earlier: Sequence[Outcome],
        fingerprint: Callable[[], str],
    ) -> tuple[list[Outcome], Logbook]:
        """One schedule for all tables, which share their inputs. `earlier` has outcomes to go on from."""
        tasks = list[Task]()
        for table in tables:
            task = self._task(table, "squared_error" if loss == "auto" else loss)
            tasks.append(replace(task, table=task.table.sharing(tasks[0].table.X)) if tasks else task)
        starts = self._starting_models(tasks[0])
        seed = self._seed()
        template = None if self.template is None else Template(self.template, tasks[0])
        if starts and template:
            raise ValueError(
                "starting_formulas cannot be combined with a template, whose form they need not have."
            )
        if template and isinstance(known := tasks[0].constraints, Constraints):
            template.refuse_contradictions(known.required, known.units)
        problem = Problem(
            tasks, template, self.algorithm, self.complexity, self.population_size, self.n_islands
        )
        checkpoint = None
        if self.checkpoint:
            arguments = {"loss": "log_loss"} | self.get_params(deep=False)
            arguments["starting_formulas"] = list(map(str, starts))
            identity = run_identity(self._derived_from or {"data": fingerprint()}, tasks[0], arguments, seed)
            migration = Migration(identity, tables, problem, self._derived_from is not None)
            checkpoint = CheckpointFile(self.checkpoint, identity, migration)
        roots = []
        for target, task in enumerate(tasks):
            trees = [problem.entering(tree) for model in starts if (tree := start_on(model, task.table))]
            root = root_branch(target, strands_for(problem, target), noises_for(loss, task.table), trees)
            if len(earlier) == len(tasks):
                go_on_from(earlier[target], problem, root)
            roots.append(root)
        callbacks = [self.callbacks] if callable(self.callbacks) else list(self.callbacks or ())
        end = started + (self.max_time or math.inf)
        options = RunOptions(
            started,
            end,
            self.max_evaluations,
            self.n_jobs or 1,
            self.client,
            callbacks,
            self.progress,
            checkpoint,
            has_lanes=self.algorithm == "auto",
        )
        # A warm start must not repeat the jobs of the fits before it.
        fits = earlier[0].fits + 1 if earlier else 1
        results, logbook = search(problem, roots, seed + ((fits - 1) << 32), options)
        return [self._outcome_of(*pair, logbook, fits) for pair in zip(results, tables, strict=True)], logbook

    def _outcome_of(self, result: Finished, table: Table, logbook: Logbook, fits: int) -> Outcome:
        model = self.pick(result.front) if callable(self.pick) else result.front.pick(self.pick)
        rows, finds_noise = kept_rows(result.task), getattr(self, "loss", None) == "auto"
        if finds_noise and rows.likelihood.is_discrete:
            # The search has taken the weights as relative, so they must not come to count rows in the errors.
            rows = replace(rows, table=replace(rows.table, are_precisions=False))
        outcome = Outcome(
            result.front,
            model,
            rows,
            result.task.table.count,
            (table if finds_noise else reading_weights(rows.likelihood, table)).weights_in_words(),
            result.finalists,
            result.rivals,
            fits,
            warn_of_weaknesses(model, result, logbook.stop_reason == "interrupted"),
            result.template_parts.get(model, TemplateParts({}, {})),
            finds_noise,
        )
        outcome.model = model.with_training(estimate=outcome.uncertainty)
        outcome.front = result.front.mapped(lambda entry: outcome.model if entry is model else entry)
        return outcome

    def _starting_formulas(self) -> list[str | Model]:
        given = self.starting_formulas
        return [given] if isinstance(given, str | Model) else list(given or ())

    def _starting_models(self, task: Task) -> list[Model]:
        models = [
            f if isinstance(f, Model) else Model.parse(f, task.table.columns)
            for f in self._starting_formulas()
        ]
        for model in models:
            # If a column is missing, `tree_on` raises the error that names it.
            tree = start_on(model, task.table) or model.tree_on(task.table)
            if task.space and not task.space.allows(tree):
                raise ValueError(
                    f"The starting formula {model} uses a function that is not in functions, or breaks a limit."
                )
        return models

    def _seed(self) -> int:
        # check_random_state(None) would draw from the global state.
        state = (
            np.random.RandomState() if self.random_state is None else check_random_state(self.random_state)
        )
        return int(state.randint(2**31))

    def _repr_mimebundle_(self, **options: object) -> Mapping[str, str]:
        """A notebook shows a fitted estimator as its formula, its picture and its summary."""
        if not hasattr(self, "model_"):
            return super()._repr_mimebundle_(**options)
        from ..plotting.pictures import notebook_page

        return notebook_page(self.summary().partition("\n")[0], self._picture(), self.summary())

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "model_")


def _holds_gaps(y: object) -> bool:
    """NumPy would make the text "nan" of a gap among labels."""
    return isinstance(y, list | tuple) and any(
        cell is None or (isinstance(cell, float) and cell != cell) for cell in y
    )


def _has_names(X: TableLike) -> bool:
    # One of SciPy's sparse formats is a dict.
    return hasattr(X, "columns") or (isinstance(X, Mapping) and not hasattr(X, "tocsr"))


def _as_frame(X: TableLike) -> TableLike:
    """scikit-learn takes the names of a DataFrame, but not those of a dict."""
    import pandas as pd

    return X if hasattr(X, "iloc") else pd.DataFrame(columns=list(split_columns(X)[0]))
