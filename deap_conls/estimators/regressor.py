"""`SymbolicRegressor`."""

import time
from collections.abc import Iterable
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, RegressorMixin, clone
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data
from threadpoolctl import threadpool_limits

from ..complexity.lookup import find_measures
from ..data.tables import Table, make_table, split_columns
from ..evolution.logbook import Logbook
from ..results.front import CRITERIA
from ..results.model import Model
from ..runtime.checks import check_choice, check_count, check_range
from ..runtime.interrupts import pressed, watching
from ..search.deterministic.pge import FUNCTIONS
from ..trees.functions import find_function
from ..trees.randomness import seeded
from . import stages
from .finishing import finish
from .plan import Plan
from .warm_up import seconds_spent_compiling

_LARGEST_MERGED_TABLE = 200_000  # cells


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
        What selection minimizes: "squared_error", "absolute_error" or `loss(y_true, y_pred)`.
    pick
        How `model_` is chosen from `front_`: "description_length", "aic", "bic", "train_nmse",
        or a function of the front that returns one of its models. "auto" is description length
        with guards against overfitting and wild extrapolation.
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
    logbook_
        The evolution's log; empty if a seed already fitted exactly.

    Examples
    --------
    >>> X = np.random.default_rng(0).uniform(1, 5, (50, 2))
    >>> str(SymbolicRegressor(random_state=0).fit(X, 2.5 * X[:, 0] / X[:, 1] ** 2).model_)
    '2.5*x0/x1**2'
    """

    def __init__(
        self,
        *,
        max_time: float | None = None,
        max_evaluations: int | None = None,
        algorithm: str = "nsga2",
        functions: Iterable[Any] = FUNCTIONS,
        max_length: int = 60,
        complexity: Any = "length",
        loss: Any = "squared_error",
        pick: Any = "auto",
        starting_formulas: Iterable[str | Model] | None = None,
        nesting_limits: Any = None,
        argument_limits: Any = None,
        population_size: int = 300,
        n_islands: int = 1,
        n_jobs: int | None = None,
        client: Any = None,
        random_state: Any = 0,
        warm_start: bool = False,
        checkpoint: Any = None,
        progress: bool = False,
        callbacks: Any = None,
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

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> "SymbolicRegressor":
        """Search. Ctrl-C ends the search early and keeps the best models."""
        started = time.monotonic()
        self._check_arguments()
        earlier = [*self.front_, *self._population] if self.warm_start and hasattr(self, "front_") else []
        table = _in_standard_order(self._read(X, y, sample_weight))
        functions = self.functions.split(",") if isinstance(self.functions, str) else tuple(self.functions)
        if self.algorithm == "ffx" and functions == FUNCTIONS:
            functions = (*FUNCTIONS, "abs", "min", "max")
        plan = Plan(
            self, table, [find_function(f.strip() if isinstance(f, str) else f) for f in functions], started
        )
        find_measures(self.complexity, table)
        given = self._starting_models(plan)
        with watching(raising=False):
            plan.started += seconds_spent_compiling()
            plan.interrupted = pressed()
        seed = (
            None if self.random_state is None else int(check_random_state(self.random_state).randint(2**31))
        )
        with (
            seeded(seed if not earlier else f"{seed} {self.logbook_.evaluations}"),
            watching(raising=False),
            threadpool_limits(1),
            np.errstate(all="ignore"),
        ):
            self._search(plan, given, [model._on(table) for model in earlier])
        return self

    def _search(self, plan: Plan, given: list[Model], earlier: list[Model]) -> None:
        # The rest is for finishing, which takes longer on more rows.
        until = plan.time_at(0.91) - min(
            0.25 * (self.max_time or 0), 1 + 4e-6 * len(plan.table.y), 2e-4 * len(plan.table.y)
        )
        shares = {self.algorithm: 1.0} if self.algorithm in stages.DETERMINISTIC else stages.SEED_SHARES
        models, exact = stages.enumerate_models(plan, shares, given, until)
        population: list[Model] = []
        logbook = Logbook()
        logbook.stop_reason = "interrupted" if plan.interrupted else "exact"
        if self.algorithm in stages.EVOLUTION and not (exact or plan.interrupted):
            evolved, population, logbook = stages.evolve(
                plan, given + earlier + models, 1 - sum(shares.values()), until, self.client
            )
            models += evolved
        self.front_, self.model_ = finish(
            plan, given + earlier[: len(getattr(self, "front_", ()))] + models, plan.time_at(1.0)
        )
        if pressed():
            logbook.stop_reason = "interrupted"
        self.logbook_, self._population = logbook, population

    def predict(self, X: Any) -> np.ndarray:
        """`model_.predict(X)`. A DataFrame's columns are matched by name, in any order."""
        check_is_fitted(self, "model_")
        if not (hasattr(X, "columns") and self._named):
            X = validate_data(self, X, reset=False, dtype=np.float64)
        return self.model_.predict(X)

    def _check_arguments(self) -> None:
        check_choice("algorithm", self.algorithm, (*stages.EVOLUTION, *stages.DETERMINISTIC))
        if not callable(self.loss):
            check_choice("loss", self.loss, ("squared_error", "absolute_error"))
        if not callable(self.pick):
            check_choice("pick", self.pick, ("auto", *CRITERIA[:-1]))
        if self.max_time is not None:
            check_range("max_time", self.max_time, 0, above_low=True)
        if self.max_evaluations is not None:
            check_count("max_evaluations", self.max_evaluations, 1)
        check_count("max_length", self.max_length, 1)
        check_count("population_size", self.population_size, 2)
        check_count("n_islands", self.n_islands, 1)

    def _read(self, X: Any, y: Any, sample_weight: Any) -> Table:
        self._named = hasattr(X, "columns") and split_columns(X)[1]
        if y is not None and np.ndim(y := y if hasattr(y, "iloc") else np.asarray(y)) == 2:
            y = column_or_1d(y, warn=True)
        if hasattr(X, "columns") and y is not None:
            table = make_table(X, y, sample_weight)
            validate_data(self, X, skip_check_array=True)
            return table
        # scikit-learn checks the shapes, and we the values, so that errors name the row.
        X, y = validate_data(self, X, y, ensure_all_finite=False)
        return make_table(X, y, sample_weight)

    def _starting_models(self, plan: Plan) -> list[Model]:
        formulas = (
            [self.starting_formulas]
            if isinstance(self.starting_formulas, str | Model)
            else self.starting_formulas
        )
        models = [
            (f if isinstance(f, Model) else Model.parse(f, plan.table.names))._on(plan.table)
            for f in formulas or ()
        ]
        for model in models:
            if not plan.allows(model.nodes):
                raise ValueError(
                    f"The starting formula {model} uses a function that is not in functions, "
                    "or breaks a limit."
                )
        return models

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "model_")

    def __sklearn_clone__(self) -> "SymbolicRegressor":
        """A clone shares the client, which cannot be copied."""
        parameters = self.get_params(deep=False)
        return type(self)(
            **{
                name: value if name == "client" else clone(value, safe=False)
                for name, value in parameters.items()
            }
        )

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"client": None}


def _in_standard_order(table: Table) -> Table:
    """Shuffled. A small table is first sorted, with repeats as weights, so that neither matters."""
    if table.X.size <= _LARGEST_MERGED_TABLE:
        rows, groups = np.unique(np.column_stack([table.X, table.y]), axis=0, return_inverse=True)
        weights = np.bincount(groups.ravel(), table.weights).astype(float)
        table = Table(table.names, rows[:, :-1], rows[:, -1], None if np.ptp(weights) == 0 else weights)
    order = np.random.default_rng(0).permutation(len(table.y))
    X = np.empty(table.X.shape, order="F")
    for column in range(len(table.names)):
        X[:, column] = table.X[order, column]
    return Table(table.names, X, table.y[order], None if table.weights is None else table.weights[order])
