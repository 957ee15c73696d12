"""What the estimators share: their arguments, the reading of a table, and one search from start to finish."""

import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import copy
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data
from threadpoolctl import threadpool_limits

from ..complexity.lookup import Complexity, find_measures
from ..data.columns import RawColumn
from ..data.derived import PerLevel
from ..data.encoding import encoded_table
from ..data.ordering import in_standard_order
from ..data.tables import Table, TableLike, check_sizes, split_columns
from ..engine.machine.compilation import load_kernels
from ..evolution.logbook import Logbook
from ..evolution.run import Callback
from ..fitting.likelihoods import Likelihood, Loss, find_likelihood
from ..fitting.task import Task
from ..knowledge.statement import Knowledge
from ..knowledge.template import Template
from ..results.front import CRITERIA, Front
from ..results.model import Model
from ..runtime.budget import Budget
from ..runtime.checkpoint_file import CheckpointFile
from ..runtime.checks import check_choice, check_count, check_range
from ..runtime.interrupts import watching
from ..runtime.storage import PathLike
from ..runtime.threads import sharing_batches
from ..search.deterministic.pge import FUNCTIONS
from ..search.evolution import ALGORITHMS, Evolution, search_space
from ..search.finishing import finish, warn_of_doubts
from ..search.pool import Pool
from ..search.stages import run_stages
from ..trees.functions import Function, find_function
from ..trees.limits import ArgumentLimits, NestingLimits
from ..trees.nodes import Nodes
from ..trees.randomness import seeded
from .default_search import DEFAULT_EVALUATIONS, DETERMINISTIC, default_stages, run_identity

if TYPE_CHECKING:
    from distributed import Client

# A fitted estimator keeps this many rows, for its ensemble, its intervals and its summary.
_KEPT_ROWS = 5000


@dataclass
class Outcome:
    """One finished search."""

    front: Front
    model: Model
    logbook: Logbook
    rows: Task  # a sample of the training rows, under the noise that was found
    row_count: float
    finalists: list[Nodes]  # best first
    population: list[Model]
    doubts: list[str]
    parameters: dict[str, float]  # of a template, as are the holes
    holes: dict[str, Model]


class SymbolicEstimator(BaseEstimator):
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
    client: "Client | None"
    random_state: int | np.random.RandomState | None
    warm_start: bool
    checkpoint: PathLike | None
    progress: bool
    callbacks: Callback | Sequence[Callback] | None

    def _keep_arguments(self, arguments: Mapping[str, object]) -> None:
        for name in self._get_param_names():
            setattr(self, name, arguments[name])

    def _check_arguments(self) -> None:
        check_choice("algorithm", self.algorithm, (*ALGORITHMS, *DETERMINISTIC))
        if not callable(self.pick):
            check_choice("pick", self.pick, ("auto", "loss", *CRITERIA[:-1]))
        if self.max_time is not None:
            check_range("max_time", self.max_time, 0, above_low=True)
        if self.max_evaluations is not None:
            check_count("max_evaluations", self.max_evaluations, 1)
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
        self, X: TableLike, y: RawColumn, weights: ArrayLike | None, sigma: ArrayLike | None = None
    ) -> Table:
        self._named = _has_names(X) and split_columns(X)[1]
        if _has_names(X):
            validate_data(self, _as_frame(X), skip_check_array=True)
        else:
            X = self._checked_array(X, reset=True)
        table = encoded_table(X, y, weights, sigma, self.group)
        check_sizes(table)
        return table

    def _checked_array(self, X: TableLike, reset: bool) -> np.ndarray:
        """scikit-learn checks the shape, and we the values, so that errors name the row."""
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
        return X if is_matched else self._checked_array(X, reset=False)

    def _task(self, table: Table, loss: Loss) -> Task:
        names = self.functions.split(",") if isinstance(self.functions, str) else tuple(self.functions)
        if self.algorithm == "ffx" and names == FUNCTIONS:
            names = (*FUNCTIONS, "abs", "min", "max")
        functions = [find_function(name.strip() if isinstance(name, str) else name) for name in names]
        find_likelihood(loss, table)
        find_measures(self.complexity, table)
        # A user's function gets the rows as they are, since it may not take weights.
        rows = in_standard_order(table, merge=not callable(loss))
        space = search_space(rows, functions, self.max_length, self.nesting_limits, self.argument_limits)
        return Knowledge.from_arguments(self.get_params(deep=False)).applied_to(Task(rows, loss, space))

    @contextmanager
    def _searching(self) -> Iterator[float]:
        """Yields the time at which the budget started."""
        # Compiling, once after installation, is no part of the budget.
        started = time.monotonic() + load_kernels()
        threads = sharing_batches(self.n_jobs or 1)
        with watching(raising=False), threadpool_limits(1), threads, np.errstate(all="ignore"):
            yield started

    def _search(
        self,
        task: Task,
        rivals: Sequence[Likelihood],
        started: float,
        earlier: Outcome | None,
        share: float = 1.0,
        checkpoint: PathLike | None = None,
    ) -> Outcome:
        """Run the stages on a `share` of the budget, finish the pool into a front, and pick."""
        starts, seed = self._starting_models(task), self._seed()
        template = None if self.template is None else Template(self.template, task)
        evolution = self._evolution(task, starts, seed, checkpoint)
        evolution.check_checkpoint(task)
        # A run of version 1 knew no noise but the one that it was given.
        is_of_version_1 = evolution.checkpoint is not None and "from_version" in evolution.checkpoint.recorded
        pool = _first_pool(task, () if is_of_version_1 else rivals, starts, earlier, template)
        end = started + share * (self.max_time or np.inf)
        with seeded(seed if earlier is None else f"{seed} {earlier.logbook.evaluations}"):
            stages, budget = default_stages(evolution, task, template), self._search_budget(task, end, share)
            run_stages(
                stages, pool, budget, may_settle=self.max_time is None and self.max_evaluations is None
            )
        front = finish(pool, self.complexity, end)
        model = self.pick(front) if callable(self.pick) else front.pick(self.pick)
        rows = replace(
            pool.task.sample(max(_KEPT_ROWS, pool.rows_for_levels // 2))
        )  # without its cached blocks
        population = [Model(tree, task.table.names) for tree in pool.population]
        parts = pool.template_parts.get(model, ({}, {}))
        doubts = warn_of_doubts(model, pool)
        return Outcome(
            front, model, pool.logbook, rows, task.table.count, pool.finalists, population, doubts, *parts
        )

    def _starting_models(self, task: Task) -> list[Model]:
        given = self.starting_formulas
        formulas = [given] if isinstance(given, str | Model) else given or ()
        models = [f if isinstance(f, Model) else Model.parse(f, task.table.columns) for f in formulas]
        for model in models:
            if task.space and not task.space.allows(model._tree_on(task.table)):
                raise ValueError(
                    f"The starting formula {model} uses a function that is not in functions, or breaks a limit."
                )
        return models

    def _seed(self) -> int | None:
        return (
            None if self.random_state is None else int(check_random_state(self.random_state).randint(2**31))
        )

    def _evolution(
        self, task: Task, starts: list[Model], seed: int | None, path: PathLike | None
    ) -> Evolution:
        checkpoint = None
        if path and self.algorithm not in DETERMINISTIC:
            parameters = (
                {"loss": "log_loss"}
                | self.get_params(deep=False)
                | {"starting_formulas": list(map(str, starts))}
            )
            fingerprint = (
                in_standard_order(task.table).fingerprint()
                if callable(task.loss)
                else task.table.fingerprint()
            )
            checkpoint = CheckpointFile(path, run_identity(task, fingerprint, parameters, seed))
        callbacks = [self.callbacks] if callable(self.callbacks) else list(self.callbacks or ())
        sizes = self.population_size, self.n_islands, self.n_jobs or 1
        return Evolution(
            self.algorithm, self.complexity, *sizes, self.client, callbacks, self.progress, checkpoint
        )

    def _search_budget(self, task: Task, end: float, share: float) -> Budget:
        evaluations = self.max_evaluations or (DEFAULT_EVALUATIONS if self.max_time is None else None)
        evaluations = evaluations and max(1, int(share * evaluations))
        if self.max_time is None:
            return Budget(None, evaluations)
        # The rest is for finishing, which takes longer on more rows, and with constants by level.
        seconds, rows = share * self.max_time, len(task.table.y)
        finishing = (0.25 if task.table.categories else 0.1) * seconds + min(
            0.25 * seconds, 1 + 4e-6 * rows, 2e-4 * rows
        )
        return Budget(max(1e-3, end - finishing - time.monotonic()), evaluations)

    def _repr_mimebundle_(self, **options: object) -> Mapping[str, str]:
        """A notebook shows a fitted estimator as its formula, its picture and its summary."""
        if not hasattr(self, "model_"):
            return super()._repr_mimebundle_(**options)
        from ..results.pictures import notebook_page

        return notebook_page(self.summary().partition("\n")[0], self._picture(), self.summary())

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "model_")

    def __sklearn_clone__(self) -> Self:
        """A clone shares the client, which cannot be copied."""
        without_client = copy(self)  # by way of __getstate__
        return super(SymbolicEstimator, without_client).__sklearn_clone__().set_params(client=self.client)

    def __getstate__(self) -> dict[str, object]:
        return super().__getstate__() | {"client": None}


def _first_pool(
    task: Task,
    rivals: Sequence[Likelihood],
    starts: list[Model],
    earlier: Outcome | None,
    template: Template | None,
) -> Pool:
    def is_usable(model: Model) -> bool:
        inputs = model._positions.keys()
        return inputs <= set(task.table.names) and not any(isinstance(name, PerLevel) for name in inputs)

    assert task.space is not None
    pool = Pool(task, rivals, template)
    if template is not None:
        if starts:
            raise ValueError(
                "starting_formulas cannot be combined with a template, whose form they need not have."
            )
        return pool
    pool.add(
        model._tree_on(task.table)
        for model in [*starts, *filter(is_usable, earlier.front if earlier else ())]
    )
    trees = (
        task.space.tree_of(model._tree_on(task.table))
        for model in filter(is_usable, earlier.population if earlier else ())
    )
    pool.population = list(filter(None, trees))
    return pool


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
