"""`SymbolicRegressor`."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import RegressorMixin
from sklearn.utils.validation import check_is_fitted

from ..complexity.lookup import Complexity
from ..data.tables import TableLike
from ..evolution.run import Callback
from ..fitting.likelihoods import LIKELIHOODS, Loss, Relative
from ..fitting.task import Task
from ..knowledge.statement import Span
from ..results.ensemble import Ensemble
from ..results.front import Front
from ..results.intervals import prediction_band
from ..results.model import Model
from ..results.noise import measure_noise
from ..results.summary import Findings
from ..runtime.checks import check_choice, check_range
from ..runtime.storage import PathLike
from ..search.deterministic.pge import FUNCTIONS
from ..search.measured.ensembles import choose_ensemble
from ..search.noise_choice import automatic_rivals
from ..search.searching import searching
from ..trees.functions import Function
from ..trees.limits import ArgumentLimits, NestingLimits
from ..trees.text import quote
from .base import Outcome, SymbolicEstimator

if TYPE_CHECKING:
    import pandas as pd
    from distributed import Client
    from matplotlib.figure import Figure


class SymbolicRegressor(RegressorMixin, SymbolicEstimator):
    """Finds a short formula for y. X may have categories and gaps; rows without a y are left out.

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
    group
        A column of X. One form is found for all its groups, with constants that may differ between them.
    units, target_unit
        Units by column, such as `{"v": "km/h"}`. The formula's units then agree.
    template
        A known form, such as "c*f(T)/(1 + K*p)". Names that are no columns are constants to fit,
        and calls of unknown names are holes to search.
    monotonic, target_bounds, known_points, domain
        1 or -1 by column; the lowest and highest value; and pairs such as `({"t": 0}, 0)`. They
        are proved to hold throughout `domain`, which by default has the training ranges.
    required
        Columns that must change the prediction.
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
    ensemble_
        An `Ensemble` of diverse good formulas. It is made on first use, in about a second.
    group_constants_
        The constants that differ by group, as a DataFrame.
    parameters_, holes_
        A template's constants and holes, by name.
    logbook_
        The evolution's log; empty if a seed already fitted exactly.

    Examples
    --------
    >>> X = np.random.default_rng(0).uniform(1, 5, (50, 2))
    >>> str(SymbolicRegressor(random_state=0).fit(X, 2.5 * X[:, 0] / X[:, 1] ** 2).model_)
    '2.5*x0/x1**2'
    """

    loss: Loss
    _outcome: Outcome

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
        group: str | None = None,
        units: Mapping[str, str] | None = None,
        target_unit: str | None = None,
        template: str | None = None,
        monotonic: Mapping[str, int] | None = None,
        target_bounds: Span | None = None,
        domain: Mapping[str, Span] | None = None,
        known_points: Sequence[tuple[Mapping[str, float], float]] | None = None,
        required: Sequence[str] | None = None,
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
        self._keep_arguments(locals())

    def fit(
        self,
        X: TableLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        sigma: ArrayLike | None = None,
    ) -> "SymbolicRegressor":
        """Search. `sigma` is each row's known deviation. Ctrl-C ends the search early and keeps the best models."""
        with searching(self.n_jobs or 1) as started:
            self._check_arguments()
            if not callable(self.loss):
                check_choice(
                    "loss", self.loss, ("auto", *(name for name in LIKELIHOODS if name != "log_loss"))
                )
            table = self._read(X, self._target_column(y), sample_weight, sigma)
            task = self._task(table, "squared_error" if self.loss == "auto" else self.loss)
            # Relative noise has a floor to be found, so it is its own rival.
            rivals = (
                automatic_rivals(table)
                if self.loss == "auto"
                else [Relative()] * (self.loss == Relative.name)
            )
            earlier = [self._outcome] if self.warm_start and hasattr(self, "_outcome") else []
            (outcome,), self.logbook_ = self._search([task], rivals, started, earlier)
            self._outcome, self.front_, self.model_ = outcome, outcome.front, outcome.model
            self.parameters_, self.holes_ = outcome.parameters, outcome.holes
            host, (tree,) = Task(table, outcome.rows.loss).hosting([self.model_._tree_on(table)])
            self.noise_, self._ensemble = measure_noise(tree, host), list[Ensemble]()
        return self

    def predict(self, X: TableLike) -> np.ndarray:
        """`model_.predict(X)`. Columns with names are matched by name, in any order."""
        rows = self._rows_to_predict(X)
        return self.model_.predict(rows)

    @property
    def ensemble_(self) -> Ensemble:
        if not hasattr(self, "model_"):
            raise AttributeError("This SymbolicRegressor has no ensemble_ yet: call fit first.")
        if not self._ensemble:
            with searching(self.n_jobs or 1):
                self._ensemble.append(
                    choose_ensemble(self._outcome.rows, self._outcome.finalists, self.template is None)
                )
        return self._ensemble[0]

    @property
    def group_constants_(self) -> "pd.DataFrame":
        return self.model_.constants_by_level()

    def predict_interval(
        self, X: TableLike, level: float = 0.9, *, sigma: ArrayLike | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Lower and upper bounds that hold this share of new measurements.

        They follow the noise that was found, and widen where the ensemble's formulas disagree with
        `model_`. After a fit with `sigma`, give the new rows' own; the default is the root mean square of the old.
        """
        rows = self._rows_to_predict(X)
        check_range("level", level, 0, 1, above_low=True)
        with np.errstate(all="ignore"):
            return prediction_band(self.model_, self.ensemble_, self._outcome.rows, rows, level, sigma)

    def summary(self) -> str:
        """The formula, its constants with errors, the noise, a cross-validated score, what matters, and warnings."""
        return self._findings()[0].text()

    def _findings(self) -> list[Findings]:
        check_is_fitted(self, "model_")
        outcome = self._outcome
        return [
            Findings(
                self.model_, quote(self._target), outcome.rows, self.noise_, outcome.row_count, outcome.doubts
            )
        ]

    def _picture(self) -> "Figure":
        import pandas as pd

        from ..results import pictures

        table = self._outcome.rows.table
        rows, y = pictures.raw_columns(table), pd.Series(table.y, name=self._target)
        return pictures.draw_fit(self, rows, y, None, table.sigma, pictures.new_figure(for_pyplot=False))
