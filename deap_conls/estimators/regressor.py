"""`SymbolicRegressor`."""

import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from copy import copy
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data
from threadpoolctl import threadpool_limits

from ..complexity.lookup import Complexity, find_measures
from ..data.ordering import in_standard_order
from ..data.tables import Table, TableLike, check_sizes, make_table, split_columns
from ..evolution.logbook import Logbook
from ..evolution.run import Callback
from ..fitting.likelihoods import LIKELIHOODS, Loss, Relative, find_likelihood
from ..fitting.task import Task
from ..results.front import CRITERIA, Front
from ..results.model import Model
from ..results.noise import measure_noise
from ..runtime.budget import Budget
from ..runtime.checkpoint_file import CheckpointFile
from ..runtime.checks import check_choice, check_count, check_range
from ..runtime.interrupts import watching
from ..runtime.storage import PathLike
from ..search.deterministic.pge import FUNCTIONS
from ..search.evolution import ALGORITHMS, Evolution, search_space
from ..search.finishing import finish, warn_of_doubts
from ..search.noise_choice import automatic_rivals
from ..search.pool import Pool
from ..search.stages import run_stages
from ..trees.functions import Function, find_function
from ..trees.limits import ArgumentLimits, NestingLimits
from ..trees.randomness import seeded
from .default_search import DEFAULT_EVALUATIONS, DETERMINISTIC, default_stages, run_identity
from .warm_up import seconds_spent_compiling

if TYPE_CHECKING:
    from distributed import Client


class SymbolicRegressor(RegressorMixin, BaseEstimator):
    """Finds a short formula for y.

    Parameters
    ----------
    max_time, max_evaluations
        The budget, in seconds or in fitted formulas; an exact fit ends the search early. With
        neither, it is 150,000 evaluations, about half a minute for 1,000 rows. Without
        `max_time`, the same `random_state` gives the same result.
    algorithm
        "nsga2", "standard" or "offspring_selection", each seeded by least squares, power sums and
        PGE; or "ffx" or "pge" alone.
    functions
        Names, or functions from `define_function`. Exponents of "pow" are constants, unless
        `argument_limits` says otherwise.
    max_length
        The most nodes in a tree. A weighted variable is one node, and scaling terms are none.
    complexity
        A function of a tree, or the name of one in `deap_conls.complexity`.
    loss
        How the targets scatter: "squared_error", "absolute_error", "relative_error", "robust",
        "poisson", or `loss(y_true, y_pred)`. "auto" finds out whether the noise is constant,
        relative or heavy-tailed.
    pick
        How `model_` is chosen from `front_`: "description_length", which is what "auto" means,
        "aic", "bic", "train_nmse", "loss", or a function of the front that returns one of its models.
    starting_formulas
        Text or models to start from.
    nesting_limits, argument_limits
        As for `primitive_set`.
    population_size, n_islands
        The individuals on each island, and the number of islands.
    n_jobs, client
        Threads for evaluation, and a `dask.distributed` client for the islands. Neither changes
        the result.
    random_state
        The seed. The global random states are neither read nor changed.
    warm_start
        Go on from the last fit's models.
    checkpoint
        A file in which the evolution is saved every few seconds, and from which it resumes.
    progress, callbacks
        A progress bar, and functions of the run that stop it by returning True.

    Attributes
    ----------
    model_
        The chosen `Model`: simplified, with its constants polished by SciPy.
    front_
        The `Front` that it was chosen from.
    noise_
        The scatter that was found around `model_`, and any rows that were treated as outliers.
    logbook_
        The evolution's log; empty if a seed already fitted exactly.

    Examples
    --------
    >>> X = np.random.default_rng(0).uniform(1, 5, (50, 2))
    >>> str(SymbolicRegressor(random_state=0).fit(X, 2.5 * X[:, 0] / X[:, 1] ** 2).model_)
    '2.5*x0/x1**2'
    """

    logbook_: Logbook

    def __init__(
        self,
        *,
        max_time: float | None = None,
        max_evaluations: int | None = None,
        algorithm: str = "nsga2",
        functions: Iterable[str | Function] = FUNCTIONS,
        max_length: int = 60,
        complexity: Complexity = "length",
        loss: Loss = "auto",
        pick: str | Callable[[Front], Model] = "auto",
        starting_formulas: Iterable[str | Model] | None = None,
        nesting_limits: NestingLimits | None = None,
        argument_limits: ArgumentLimits | None = None,
        population_size: int = 300,
        n_islands: int = 1,
        n_jobs: int | None = None,
        client: "Client | None" = None,
        random_state: int | np.random.RandomState | None = 0,
        warm_start: bool = False,
        checkpoint: PathLike | None = None,
        progress: bool = False,
        callbacks: Callback | Sequence[Callback] | None = None,
    ) -> None:
        self.max_time = max_time
        self.max_evaluations = max_evaluations
        self.algorithm = algorithm
        self.functions = functions
        self.max_length = max_length
        self.complexity = complexity
        self.loss = loss
        self.pick = pick
        self.starting_formulas = starting_formulas
        self.nesting_limits = nesting_limits
        self.argument_limits = argument_limits
        self.population_size = population_size
        self.n_islands = n_islands
        self.n_jobs = n_jobs
        self.client = client
        self.random_state = random_state
        self.warm_start = warm_start
        self.checkpoint = checkpoint
        self.progress = progress
        self.callbacks = callbacks

    def fit(
        self,
        X: TableLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        sigma: ArrayLike | None = None,
    ) -> "SymbolicRegressor":
        """Search. `sigma` is each row's known deviation. Ctrl-C ends the search early and keeps the best models."""
        started = time.monotonic()
        self._check_arguments()
        table = self._read(X, y, sample_weight, sigma)
        task, starts, seed = self._task(table), self._starting_models(table), self._seed()
        evolution = self._evolution(task, table, starts, seed)
        with watching(raising=False), threadpool_limits(1), np.errstate(all="ignore"):
            started += seconds_spent_compiling()
            evolution.check_checkpoint(task)
            pool = self._pool(task, starts, evolution.checkpoint)
            with seeded(f"{seed} {self.logbook_.evaluations}" if self._is_warm() else seed):
                run_stages(default_stages(evolution), pool, self._search_budget(started, len(table.y)))
            self.front_ = finish(pool, self.complexity, started + (self.max_time or np.inf))
            self.model_ = self.pick(self.front_) if callable(self.pick) else self.front_.pick(self.pick)
            self.noise_ = measure_noise(self.model_.nodes, Task(table, pool.task.loss))
            self.logbook_, self._population = (
                pool.logbook,
                [Model(tree, table.names) for tree in pool.population],
            )
            warn_of_doubts(self.model_, pool)
        return self

    def predict(self, X: TableLike) -> np.ndarray:
        """`model_.predict(X)`. Columns with names are matched by name, in any order."""
        check_is_fitted(self, "model_")
        if not (_has_names(X) and self._named or isinstance(X, Mapping)):
            X = validate_data(self, X, reset=False, dtype=np.float64)
        return self.model_.predict(X)

    def _check_arguments(self) -> None:
        check_choice("algorithm", self.algorithm, (*ALGORITHMS, *DETERMINISTIC))
        if not callable(self.loss):
            check_choice("loss", self.loss, ("auto", *LIKELIHOODS))
        if not callable(self.pick):
            check_choice("pick", self.pick, ("auto", "loss", *CRITERIA[:-1]))
        if self.max_time is not None:
            check_range("max_time", self.max_time, 0, above_low=True)
        if self.max_evaluations is not None:
            check_count("max_evaluations", self.max_evaluations, 1)
        check_count("max_length", self.max_length, 1)
        check_count("population_size", self.population_size, 2)
        check_count("n_islands", self.n_islands, 1)

    def _read(self, X: TableLike, y: ArrayLike, weights: ArrayLike | None, sigma: ArrayLike | None) -> Table:
        self._named = _has_names(X) and split_columns(X)[1]
        if y is not None and np.ndim(y := y if hasattr(y, "iloc") else np.asarray(y)) == 2:
            y = column_or_1d(y, warn=True)
        if _has_names(X) and y is not None:
            table = make_table(X, y, weights, sigma=sigma)
            validate_data(self, _as_frame(X), skip_check_array=True)
        else:
            # scikit-learn checks the shapes, and we the values, so that errors name the row.
            X, y = validate_data(self, X, y, ensure_all_finite=False)
            table = make_table(X, y, weights, sigma=sigma)
        check_sizes(table)
        return table

    def _task(self, table: Table) -> Task:
        names = self.functions.split(",") if isinstance(self.functions, str) else tuple(self.functions)
        if self.algorithm == "ffx" and names == FUNCTIONS:
            names = (*FUNCTIONS, "abs", "min", "max")
        functions = [find_function(name.strip() if isinstance(name, str) else name) for name in names]
        loss = "squared_error" if self.loss == "auto" else self.loss
        find_likelihood(loss, table)
        find_measures(self.complexity, table)
        # A user's function gets the rows as they are, since it may not take weights.
        rows = in_standard_order(table, merge=not callable(loss))
        return Task(
            rows,
            loss,
            search_space(rows, functions, self.max_length, self.nesting_limits, self.argument_limits),
        )

    def _starting_models(self, table: Table) -> list[Model]:
        given = self.starting_formulas
        formulas = [given] if isinstance(given, str | Model) else given or ()
        return [f if isinstance(f, Model) else Model.parse(f, table.names) for f in formulas]

    def _seed(self) -> int | None:
        return (
            None if self.random_state is None else int(check_random_state(self.random_state).randint(2**31))
        )

    def _is_warm(self) -> bool:
        return self.warm_start and hasattr(self, "front_")

    def _evolution(self, task: Task, table: Table, starts: list[Model], seed: int | None) -> Evolution:
        checkpoint = None
        if self.checkpoint and self.algorithm not in DETERMINISTIC:
            parameters = self.get_params(deep=False) | {"starting_formulas": list(map(str, starts))}
            fingerprint = in_standard_order(table).fingerprint()
            checkpoint = CheckpointFile(self.checkpoint, run_identity(task, fingerprint, parameters, seed))
        callbacks = [self.callbacks] if callable(self.callbacks) else list(self.callbacks or ())
        sizes = self.population_size, self.n_islands, self.n_jobs or 1
        return Evolution(
            self.algorithm, self.complexity, *sizes, self.client, callbacks, self.progress, checkpoint
        )

    def _pool(self, task: Task, starts: list[Model], checkpoint: CheckpointFile | None) -> Pool:
        # A run of version 1 knew no noise but the one that it was given.
        is_automatic = self.loss == "auto" and not (checkpoint and "from_version" in checkpoint.recorded)
        rivals = automatic_rivals(task.table) if is_automatic else [Relative()] * (self.loss == Relative.name)
        pool = Pool(task, rivals)
        for model in starts:
            if not task.allows(model._tree_on(task.table)):
                raise ValueError(
                    f"The starting formula {model} uses a function that is not in functions, or breaks a limit."
                )
        pool.add(model._tree_on(task.table) for model in [*starts, *(self.front_ if self._is_warm() else ())])
        if self._is_warm():
            assert task.space is not None
            trees = (task.space.tree_of(model._tree_on(task.table)) for model in self._population)
            pool.population = list(filter(None, trees))
        return pool

    def _search_budget(self, started: float, rows: int) -> Budget:
        if self.max_time is None:
            return Budget(None, self.max_evaluations or DEFAULT_EVALUATIONS)
        # The rest is for finishing, which takes longer on more rows.
        until = started + 0.9 * self.max_time - min(0.25 * self.max_time, 1 + 4e-6 * rows, 2e-4 * rows)
        return Budget(max(1e-3, until - time.monotonic()), self.max_evaluations)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "model_")

    def __sklearn_clone__(self) -> "SymbolicRegressor":
        """A clone shares the client, which cannot be copied."""
        without_client = copy(self)  # by way of __getstate__
        return super(SymbolicRegressor, without_client).__sklearn_clone__().set_params(client=self.client)

    def __getstate__(self) -> dict[str, object]:
        return super().__getstate__() | {"client": None}


def _has_names(X: TableLike) -> bool:
    return hasattr(X, "columns") or isinstance(X, Mapping)


def _as_frame(X: TableLike) -> TableLike:
    """scikit-learn takes the names of a DataFrame, but not those of a dict."""
    import pandas as pd

    return pd.DataFrame(columns=list(split_columns(X)[0])) if _has_names(X) and not hasattr(X, "iloc") else X
