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
    """Search for a short formula that predicts a target from the columns of a table.

    The search finds the form, its constants and the kind of noise. It keeps the best formula of each length,
    and chooses the one with the least description length, which weighs the fit against the formula's size.

    Parameters
    ----------
    max_time
        The budget in seconds. It includes the final simplification, but not the one-time compilation after
        installing. With it, the result also depends on the machine's speed and on `n_jobs`.
    max_evaluations
        The budget as an amount of work, where one evaluation is about the work of fitting one formula to all
        rows. If `max_time` is not given either, it is 150,000, and the search may end sooner once only noise
        is left. An exact fit ends any search early.
    algorithm
        The default, `"auto"`, combines several methods of search. Any other value runs one algorithm alone:
        `"standard"` genetic programming, `"offspring_selection"`, `"nsga2"`, `"ffx"` or `"pge"`.
    functions
        The operations that a formula may use: names, symbols such as `"+"` and `"^"`, or functions from
        `define_function`. The exponents of `"pow"` are constants, unless `argument_limits` says otherwise.
        `"threshold"` allows kinks and jumps, which `algorithm="auto"` searches for and `"ffx"` makes hinges
        of. The other algorithms and a template's holes do not use it.
    max_length
        The most nodes in a tree during the search. There a weighted variable such as `2*x` is one node, and
        the overall scale and offset are none. `Model.length` counts the nodes as printed, and so may be up to
        about twice as large.
    complexity
        The measure that `front_` trades against the error. It is `"length"`, `"visitation_length"`,
        `"variables"`, `"recursive"`, `"order_of_nonlinearity"`, `"functional"`, a function of a tree, or a
        list of these. A dict such as `{"exp": 3}` is the length with a function counted as that many nodes,
        which also weighs in the choice of `model_`.
    loss
        How the targets scatter around the formula. The default, `"auto"`, finds out whether the noise is
        constant, relative or that of counts, whether it has heavy tails, and whether it drifts. To state it
        instead, pass any of the losses that `fit_formula` lists, except `"log_loss"`.
    pick
        How `model_` is chosen from `front_`. It is `"auto"`, `"simplest"`, `"description_length"`, `"aic"`,
        `"bic"`, `"train_nmse"` or `"loss"`, as for `Front.pick`, or a function that takes the front and
        returns one of its models.
    group
        The name of a column of X that tells batches, patients or sites apart. One form is found for all
        groups, and a constant gets a value for each group if the data shows that they differ in it. There may
        be up to 1,000 groups.
    time
        The name of a column of X, with numbers or dates, in whose order the noise is correlated within each
        group. By default such drift is looked for along a date, a duration or an input in even steps.
    units
        The units of the inputs by column, such as `{"v": "km/h"}`. The search prefers formulas that need no
        constant with a dimension. A column without a unit agrees with anything, so give a pure number the
        unit `"1"`.
    target_unit
        The unit of the target, such as `"J"`.
    template
        A form that is partly known, such as `"c*f(T)/(1 + K*p)"`. A name that is not a column is a constant
        to fit, and a call of an unknown function is a hole, for which a formula is searched.
    monotonic
        By column, 1 if the formula must never fall along it, or -1 if it must never rise.
    target_bounds
        The lowest and the highest value that the formula may take. Either may be None.
    domain
        The lowest and the highest value by column, such as `{"t": (0, 50)}`, between which `monotonic`,
        `target_bounds` and `known_points` are proved to hold. The search also favours formulas that have a
        value throughout it. By default a column has its range in the training rows.
    known_points
        Points through which the formula must pass, as pairs such as `({"t": 0}, 0)`. A point that names only
        some columns holds for all values of the others.
    required
        The columns on which the prediction must depend.
    starting_formulas
        Guesses, as text or as models, from which the search also starts. They must keep to `functions` and
        the limits, and cannot be combined with a `template`.
    nesting_limits, argument_limits
        As for `primitive_set`.
    population_size
        The number of individuals in each population that is evolved.
    n_islands
        The number of populations that are evolved side by side.
    n_jobs
        The number of processes that search, including your own. None means 1, and -1 means one for each core.
        Without `max_time` it does not change the result, and a small budget cannot use many processes.
    client
        A `dask.distributed.Client`, on whose cluster the search runs in place of `n_jobs` processes.
    random_state
        The seed, a NumPy `RandomState`, or None for a new seed in each fit. Without `max_time`, the same seed
        gives the same result. The global random states are neither read nor changed.
    warm_start
        Whether `fit` goes on from the formulas of the last fit, even on other rows.
    checkpoint
        A file to which the search is saved every 5 seconds. If it exists, the search resumes from it. The
        data and the settings must then be the same, but the budget and the workers may differ.
    progress
        Whether to show a progress bar with the best formula so far.
    callbacks
        A function, or a list of them, that is called with the `Run` after each record of `logbook_`. It stops
        the search by returning True.

    Attributes
    ----------
    model_
        The chosen `Model`, simplified and with its constants refitted. With several targets, this, `front_`
        and `noise_` are dicts by target.
    models_
        The `Model` of each target, by name, even if there is only one.
    front_
        The `Front` of the best formula of each complexity, from which `model_` was chosen.
    noise_
        The `Noise` around `model_`: its kind, its size and any outliers.
    ensemble_
        An `Ensemble` of diverse good formulas, which usually predicts better than any one of them. It needs a
        single target, and is made on first use, in about a second.
    group_constants_
        The constants that differ by group or category, as a DataFrame with a row for each level.
    parameters_
        The constants of a template, by name. One that differs by group is there as its mean, and once for
        each group, as in `"V[A]"`.
    holes_
        The `Model` that fills each hole of a template, by name.
    logbook_
        The `Logbook` of the search. It has a record for each generation of an evolutionary algorithm, and
        otherwise for each update of the best formulas.
    n_features_in_
        The number of columns of X in `fit`.
    feature_names_in_
        Their names, if X had names.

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
        """Search for a formula. Ctrl-C ends the search early and keeps the best formulas so far.

        Parameters
        ----------
        X
            The inputs, as a DataFrame, a dict of columns, or an array whose columns are then called `x0`,
            `x1` and so on. They may hold categories, dates and missing values.
        y
            The target. Rows in which it is missing are left out. If it has several columns, up to 100, each
            gets a formula from the one budget.
        sample_weight
            The relative precision of each row, so that a common factor changes nothing. A row of weight 0 is
            left out. Only for classes, and under `loss="poisson"`, do unequal whole weights count as numbers
            of rows.
        sigma
            The known standard deviation of the target, in its units, as one positive number or one for each
            row. It cannot be combined with relative noise, counts or a loss function. With several targets it
            may have a column for each.
        censored
            For each row, -1 if the true value is below y, 1 if it is above y, and 0 if y was measured. With
            several targets it is a dict by target.
        sigma_x
            The known standard deviations of inputs, by column, each as one number or one for each row. The
            final fit is then an orthogonal distance regression. In cross-validation give a DataFrame, which
            is split with the rows.

        Returns
        -------
        SymbolicRegressor
            This estimator, fitted.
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
        """Predict the target with the chosen formula.

        Parameters
        ----------
        X
            The inputs. Columns with names are matched by name, in any order. A missing value in a column that
            had none in training is filled with the training median, with a warning.

        Returns
        -------
        ndarray
            A value for each row, in a column for each target if there are several. Where the formula has no
            finite value, it is NaN or infinite, with a warning.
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
        """Compute bounds between which new measurements will fall.

        They follow the noise that was found, and widen where the constants are uncertain or the `rivals`
        disagree. At a missing value in a column that had none in training, they allow for all the values that
        it had.

        Parameters
        ----------
        X
            As for `predict`.
        level
            The share of new measurements that the bounds should hold.
        sigma
            After a fit with `sigma`, the standard deviations of the new measurements. By default they are
            like those of the training rows with a similar prediction.

        Returns
        -------
        lower, upper
            Two arrays, each shaped like the result of `predict`.
        """
        rows = self._rows_to_predict(X)
        given = X if self._named or not hasattr(X, "iloc") else np.asarray(X)
        bands = [outcome.band(rows, given, level, sigma) for outcome in self._outcomes.values()]
        return _side_by_side([lower for lower, _ in bands]), _side_by_side([upper for _, upper in bands])

    def score(self, X: TableLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """Return the coefficient of determination, R², or its mean over several targets.

        Parameters
        ----------
        X
            As for `predict`.
        y
            The true targets. Rows in which a target is missing are left out, as in `fit`.
        sample_weight
            The weight of each row in the score.
        """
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
        """List the distinct forms that the search found and that the data cannot rule out.

        Returns
        -------
        DataFrame
            A row for each form, the likeliest first, with its `formula`, its number of `parameters`, its
            `probability` among these, and its `model`. `model_` is always one of them. With several targets,
            the index starts with the target's name.
        """
        import pandas as pd

        check_is_fitted(self, "model_")
        frames = {name: outcome.table_of_rivals() for name, outcome in self._outcomes.items()}
        return pd.concat(frames) if len(frames) > 1 else _one_or_all(frames)

    def suggest(self, candidates: TableLike, n: int = 3) -> "pd.DataFrame":
        """Choose the measurements that would best tell the rivals apart and narrow the constants.

        Each is chosen given those before it. This needs a single target.

        Parameters
        ----------
        candidates
            The inputs of the measurements that you could make, as for `predict`.
        n
            How many of them to choose.

        Returns
        -------
        DataFrame
            The chosen rows of `candidates`, or an array if that is one.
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
        """Find the input at which the chosen formula gives each reading, as for a calibration curve.

        Parameters
        ----------
        y
            The readings of the target.
        level
            The confidence level of the intervals, which allow for the uncertainty of both the curve and the
            reading.
        replicates
            The number of measurements of which each reading is the mean.
        variable
            The input to find, if the formula has several.
        at
            The values of the other inputs, such as `{"T": 25}`.

        Returns
        -------
        DataFrame
            The reading `y`, the `estimate` of the input, its `lower` and `upper` bounds, and a `note`. The
            index is the reading's position, so several solutions share one. A reading that no curve reaches
            has no estimate.
        """
        return inverse(self._only("inverse").model, y, level, replicates, variable, at)

    def summary(self) -> str:
        """Describe the formula, its constants, the noise, a cross-validated score and the rivals, as text."""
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
