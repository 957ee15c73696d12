"""`SymbolicRegressor`."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import RegressorMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_consistent_length, check_is_fitted

from ..analysis.summary import Findings
from ..complexity.lookup import Complexity
from ..data.columns import numeric_column
from ..data.measurements import Measurements
from ..data.tables import Table, TableLike, split_columns
from ..data.targets import several_targets, tables_for
from ..evolution.run import Callback
from ..fitting.likelihoods import LIKELIHOODS, Loss
from ..knowledge.statement import Span
from ..results.ensemble import Ensemble
from ..results.front import Front
from ..results.inverse import inverse
from ..results.model import Model
from ..results.rounding import Text
from ..runtime.checks import check_choice, check_count
from ..runtime.storage import PathLike
from ..search.measured.ensembles import choose_ensemble
from ..search.result_warnings import warn_of_rows_without_a_value
from ..search.searching import searching
from ..trees.functions import Function
from ..trees.limits import ArgumentLimits, NestingLimits
from ..trees.text import quote
from .base import DEFAULT_FUNCTIONS, SymbolicEstimator
from .identity import fingerprint
from .outcome import Outcome

if TYPE_CHECKING:
    import pandas as pd
    from distributed import Client
    from matplotlib.figure import Figure


class SymbolicRegressor(RegressorMixin, SymbolicEstimator):
    """Finds a short formula for y. X may have categories and gaps; rows without a y are left out.

    Parameters
    ----------
    max_time, max_evaluations
        The budget, in seconds or in work, where an evaluation is about one fit on all rows; an exact
        fit ends the search early. With neither, it is 150,000 evaluations, some 15 seconds. Without
        `max_time`, the same `random_state` gives the same result.
    algorithm
        "auto" is the whole search. Any other value runs that algorithm alone: "standard" genetic
        programming, "offspring_selection", "nsga2", "ffx" or "pge".
    functions
        Names, symbols such as "+" and "^", or functions from `define_function`. Exponents of "pow" are
        constants, unless `argument_limits` says otherwise. "threshold" stands for kinks and jumps, which
        "auto" searches for. "ffx" makes hinges of it, and the other algorithms and a template's holes have none.
    max_length
        The most nodes in a tree. A weighted variable is one node, and scaling terms are none, so
        `Model.length`, which counts the nodes as printed, may be up to about twice as large.
    complexity
        A function of a tree, or the name of one in `deap_conls.complexity`. A mapping such as `{"exp": 3}`
        gives functions a cost in nodes, on the front and in the choice from it.
    loss
        How the targets scatter: "squared_error", "absolute_error", "relative_error", "robust", "robust_relative",
        "huber", `("quantile", 0.9)`, "poisson", or `loss(y_true, y_pred)`. "auto" finds out whether the
        noise is constant, relative or that of counts, whether it has heavy tails, and whether it drifts.
    pick
        How `model_` is chosen from `front_`: "description_length", which is what "auto" means,
        "aic", "bic", "train_nmse", "loss", or a function of the front that returns one of its models.
        "simplest" takes the shortest that is within one standard error of the best, by cross-validation.
    group
        A column of X. One form is found for all its groups, with constants that may differ between them.
    time
        A column of X, of numbers or dates. The noise may be correlated in its order, within each group.
        Without it, drift is looked for along a date, a duration or an input in even steps.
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
        The number of processes, or a `dask.distributed` client, on which searches run side by side.
        Without `max_time`, neither changes the result.
    random_state
        The seed. The global random states are neither read nor changed.
    warm_start
        Go on from the last fit's models.
    checkpoint
        A file in which the whole search is saved every few seconds, and from which it resumes.
    progress, callbacks
        A progress bar, and functions of the run that stop it by returning True.

    Attributes
    ----------
    model_
        The chosen `Model`: simplified, with its constants polished by SciPy.
    models_
        The `Model` of each target, by name. With several, `model_`, `front_` and `noise_` are such dicts too.
    front_
        The `Front` that it was chosen from.
    noise_
        The scatter that was found around `model_`, and any rows that were treated as outliers.
    ensemble_
        An `Ensemble` of diverse good formulas. It is made on first use, in about a second.
    group_constants_
        The constants that differ by group, as a DataFrame.
    parameters_, holes_
        A template's constants and holes, by name. A constant that differs by group is there as its
        mean, and once for each group, as in "V[A]".
    logbook_
        A record for each generation of an evolutionary algorithm, and otherwise for each update of
        the search's best formulas.

    Examples
    --------
    >>> X = np.random.default_rng(0).uniform(1, 5, (50, 2))
    >>> str(SymbolicRegressor(random_state=0).fit(X, 2.5 * X[:, 0] / X[:, 1] ** 2).model_)
    '2.5*x0/x1**2'
    """

    loss: Loss
    time: str | None
    _outcomes: dict[str, Outcome]

    def __init__(
        self,
        *,
        max_time: float | None = None,
        max_evaluations: int | None = None,
        algorithm: str = "auto",
        functions: Iterable[str | Function] = DEFAULT_FUNCTIONS,
        max_length: int = 60,
        complexity: Complexity = "length",
        loss: Loss = "auto",
        pick: str | Callable[[Front], Model] = "auto",
        group: str | None = None,
        time: str | None = None,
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
        *,
        censored: ArrayLike | None = None,
        sigma_x: "Mapping[str, ArrayLike] | pd.DataFrame | None" = None,
    ) -> "SymbolicRegressor":
        """Search. Ctrl-C ends the search early and keeps the best models. Each column of y gets a formula.

        `sigma` is each row's known deviation, and `sigma_x` has those of inputs, by column. `censored`
        is -1, 0 or 1 for a row whose true value is below, at or above y.
        """
        with self._fitting() as started:
            if not (callable(self.loss) or isinstance(self.loss, tuple | list)):
                check_choice(
                    "loss", self.loss, ("auto", *(name for name in LIKELIHOODS if name != "log_loss"))
                )
            sigma_x = _for_these_rows(sigma_x, X)
            tables = self._tables(X, y, sample_weight, sigma, Measurements(self.time, censored, sigma_x))
            earlier = list(getattr(self, "_outcomes", {}).values()) if self.warm_start else []
            data = partial(
                fingerprint,
                X,
                y=y,
                sample_weight=sample_weight,
                sigma=sigma,
                censored=censored,
                sigma_x=sigma_x,
            )
            outcomes, self.logbook_ = self._search(list(tables.values()), self.loss, started, earlier, data)
            self._outcomes = dict(zip(tables, outcomes, strict=True))
            self._ensemble = list[Ensemble]()
            self.models_ = {name: outcome.model for name, outcome in self._outcomes.items()}
            self._noises = {name: self._outcomes[name].noise_on(table) for name, table in tables.items()}
        fronts = {name: outcome.front for name, outcome in self._outcomes.items()}
        self.model_ = _one_or_all(self.models_)
        self.front_ = _one_or_all(fronts)
        self.noise_ = _one_or_all(self._noises)
        self.parameters_, self.holes_ = outcomes[0].parts
        return self

    def _tables(
        self,
        X: TableLike,
        y: ArrayLike,
        weights: ArrayLike | None,
        sigma: ArrayLike | None,
        measurements: Measurements,
    ) -> dict[str, Table]:
        targets = several_targets(y)
        if targets is None:
            table = self._read(X, self._target_column(y), weights, sigma, measurements)
            return {self._target: table}
        self._refuse_for_several(
            ("template", "target_unit", "target_bounds", "known_points", "monotonic"), "a single target"
        )
        shared = measurements._replace(censored=None)
        return tables_for(
            targets, sigma, measurements.censored, lambda places: self._read(X, places, weights, None, shared)
        )

    def _models(self) -> Iterable[Model]:
        return self.models_.values()

    def _only(self, ability: str) -> Outcome:
        check_is_fitted(self, "model_")
        if len(self._outcomes) > 1:
            raise ValueError(
                f"{ability} needs a single target. Fit that one alone, starting from its formula in models_."
            )
        return next(iter(self._outcomes.values()))

    def predict(self, X: TableLike) -> np.ndarray:
        """`model_.predict(X)`, or a column for each target. Columns with names are matched by name, in any order.

        Where a formula has no finite value, that is what it returns, with a warning.
        """
        rows = self._rows_to_predict(X)
        predictions = [model.predict(rows) for model in self._models()]
        for model, values in zip(self._models(), predictions, strict=True):
            warn_of_rows_without_a_value(model, rows, values)
        return _side_by_side(predictions)

    @property
    def ensemble_(self) -> Ensemble:
        if len(getattr(self, "models_", ())) != 1:
            raise AttributeError(
                "This SymbolicRegressor has no ensemble_ yet: call fit first, with a single target."
            )
        if not self._ensemble:
            outcome = self._only("ensemble_")
            with searching():
                self._ensemble.append(choose_ensemble(outcome.rows, outcome.finalists, self.template is None))
            self._ensemble[0].medians = self._medians
        return self._ensemble[0]

    @property
    def group_constants_(self) -> "pd.DataFrame":
        import pandas as pd

        frames = {name: model.constants_by_level() for name, model in self.models_.items()}
        return pd.concat(frames, axis=1) if len(frames) > 1 else _one_or_all(frames)

    def predict_interval(
        self, X: TableLike, level: float = 0.9, *, sigma: ArrayLike | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Lower and upper bounds that hold this share of new measurements, as `model_.predict_interval` gives them.

        They follow the noise that was found, and widen where the constants are unsure or the rivals disagree.
        At a gap in a column that had none, they allow for all the values that it had. After a fit with
        `sigma`, new rows without their own are like the old ones of a similar prediction.
        """
        rows = self._rows_to_predict(X)
        given = X if self._named or not hasattr(X, "iloc") else np.asarray(X)
        bands = [outcome.band(rows, given, level, sigma) for outcome in self._outcomes.values()]
        return _side_by_side([lower for lower, _ in bands]), _side_by_side([upper for _, upper in bands])

    def score(self, X: TableLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """R² on the rows that have a target, as `fit` leaves out the others. Of several targets, the mean."""
        from sklearn.metrics import r2_score

        predictions = self.predict(X)
        targets = several_targets(y) or {"y": numeric_column(np.ravel(y), "y", gaps=True)}
        if len(targets) != len(self.models_):
            raise ValueError(f"y has {len(targets)} target(s), but the fit had {len(self.models_)}.")
        names = self.models_ if targets.keys() == self.models_.keys() else targets
        check_consistent_length(predictions, sample_weight, *targets.values())
        scores = []
        for name, values in zip(names, predictions.reshape(len(predictions), -1).T, strict=True):
            known = ~np.isnan(targets[name])
            weights = None if sample_weight is None else np.asarray(sample_weight)[known]
            if known.sum() > 1:  # R² needs a variance
                scores.append(r2_score(targets[name][known], values[known], sample_weight=weights))
        return float(np.mean(scores)) if scores else np.nan

    def rivals(self) -> "pd.DataFrame":
        """The distinct forms that the data cannot rule out, of those that were found; the likeliest first.

        Each has its `formula`, its number of `parameters`, its `probability` among these, and its
        `model`. `model_` is always one of them. With several targets, the index starts with the target's name.
        """
        import pandas as pd

        check_is_fitted(self, "model_")
        frames = {name: outcome.table_of_rivals() for name, outcome in self._outcomes.items()}
        return pd.concat(frames) if len(frames) > 1 else _one_or_all(frames)

    def suggest(self, candidates: TableLike, n: int = 3) -> "pd.DataFrame":
        """The n rows of `candidates` to measure next: those that best tell the rivals apart, and narrow the constants.

        Each row is chosen given those before it. An array's rows come back as an array.
        """
        import pandas as pd

        outcome = self._only("suggest")
        raw = self.model_.schema.raw_columns(self._rows_to_predict(candidates))
        check_count("n", n, 1)
        if n > (count := len(next(iter(raw.values())))):
            raise ValueError(f"n is {n}, but there are only {count} candidates.")
        rows = outcome.best_rows(raw, n, self.template is None)
        if hasattr(candidates, "iloc"):
            return candidates.iloc[rows]
        return pd.DataFrame(raw).iloc[rows] if split_columns(candidates)[1] else np.asarray(candidates)[rows]

    def inverse(
        self,
        y: ArrayLike,
        level: float = 0.95,
        replicates: int = 1,
        variable: str | None = None,
        at: Mapping[str, object] | None = None,
    ) -> "pd.DataFrame":
        """The input at which `model_` has each value of y, with its interval, as for the result of `fit_formula`."""
        return inverse(self._only("inverse").model, y, level, replicates, variable, at)

    def summary(self) -> str:
        """The formula, its constants with errors, the noise, a cross-validated score, its rivals, and warnings."""
        return Text("\n\n".join(findings.text() for findings in self._findings()))

    def _findings(self) -> list[Findings]:
        check_is_fitted(self, "model_")
        return [outcome.findings(quote(name), self._noises[name]) for name, outcome in self._outcomes.items()]

    def _picture(self) -> "Figure":
        from ..plotting import pictures

        name, outcome = next(iter(self._outcomes.items()))
        return pictures.of_table(
            outcome.model, outcome.rows.table, name, pictures.new_figure(for_pyplot=False)
        )

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags


def _for_these_rows(
    sigma_x: "Mapping[str, ArrayLike] | pd.DataFrame | None", X: TableLike
) -> Mapping[str, ArrayLike] | None:
    """Cross-validation splits a DataFrame of errors with the rows, but passes a dict on whole.

    The index of X then says which rows these are: by label in a Series, and by position in an array.
    """
    import pandas as pd

    if isinstance(sigma_x, pd.DataFrame):
        return {str(name): column.to_numpy() for name, column in sigma_x.items()}
    if not isinstance(sigma_x, Mapping):
        return sigma_x
    rows = len(next(iter(split_columns(X)[0].values()), ()))
    index = X.index if isinstance(X, pd.DataFrame | pd.Series) else pd.Index([None])

    def chosen(name: str, errors: ArrayLike) -> ArrayLike:
        if np.ndim(errors) != 1 or np.size(errors) <= rows:
            return errors
        labelled = pd.Series(errors)
        is_found = index.is_unique and labelled.index.is_unique and index.isin(labelled.index).all()
        # The labels of a shuffled table are no longer its positions.
        if is_found and (isinstance(errors, pd.Series) or index.is_monotonic_increasing):
            return labelled.loc[index].to_numpy()
        raise ValueError(
            f"sigma_x[{name!r}] has {len(labelled)} rows but X has {rows}. In cross-validation, "
            "give sigma_x as a DataFrame, which is split with the rows."
        )

    return {name: chosen(name, errors) for name, errors in sigma_x.items()}


def _one_or_all(by_target: Mapping[str, object]) -> Any:
    return by_target if len(by_target) > 1 else next(iter(by_target.values()))


def _side_by_side(columns: Sequence[np.ndarray]) -> np.ndarray:
    return np.column_stack(columns) if len(columns) > 1 else columns[0]
