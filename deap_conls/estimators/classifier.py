"""`SymbolicClassifier`."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted

from ..analysis.summary import Findings
from ..complexity.lookup import Complexity
from ..data.columns import RawColumn, is_gap
from ..data.tables import Table, TableLike
from ..evolution.run import Callback
from ..knowledge.statement import Span
from ..results.classes import ClassFormulas, Label
from ..results.front import Front
from ..results.model import Model
from ..results.rounding import Text
from ..runtime.storage import PathLike
from ..search.measured.calibration import calibrated, smoothed_targets
from ..trees.functions import Function
from ..trees.limits import ArgumentLimits, NestingLimits
from .base import DEFAULT_FUNCTIONS, SymbolicEstimator
from .identity import fingerprint
from .outcome import Outcome

if TYPE_CHECKING:
    from distributed import Client
    from matplotlib.figure import Figure

MAX_CLASSES = 50


class SymbolicClassifier(ClassifierMixin, SymbolicEstimator):
    """Search for a short formula for the log-odds of a class.

    This is logistic regression with a searched formula. With two classes, the formula is log(p/(1 - p)),
    where p is the probability of the second class. With more, up to 50, each class gets a formula from the
    one budget.

    Parameters
    ----------
    max_time, max_evaluations, algorithm, functions, max_length, complexity, pick, group
        As for `SymbolicRegressor`.
    template, monotonic, target_bounds, known_points
        As for `SymbolicRegressor`. They describe the log-odds, and need two classes.
    units, domain, required, starting_formulas, nesting_limits, argument_limits
        As for `SymbolicRegressor`.
    population_size, n_islands, n_jobs, client, random_state, warm_start, checkpoint, progress, callbacks
        As for `SymbolicRegressor`.

    Attributes
    ----------
    classes_
        The labels, sorted.
    formulas_
        The `ClassFormulas` that `predict` and `predict_proba` compute, which can be saved.
    model_
        With two classes, the `Model` of the second one's log-odds. With more, it is `formulas_`.
    front_
        With two classes, the `Front` from which `model_` was chosen. With more, it is a dict with the front
        of each class against the rest.
    parameters_, holes_, logbook_, n_features_in_, feature_names_in_
        As for `SymbolicRegressor`.

    Examples
    --------
    >>> x = np.linspace(-3, 3, 60)
    >>> classifier = SymbolicClassifier(max_evaluations=300).fit({"x": x}, np.where(x > 1, "high", "low"))
    >>> classifier.predict({"x": [0, 2]}).tolist()
    ['low', 'high']
    """

    model_: Model | ClassFormulas
    front_: Front | dict[Label, Front]
    _outcomes: list[Outcome]

    def __init__(
        self,
        *,
        max_time: float | None = None,
        max_evaluations: int | None = None,
        algorithm: str = "auto",
        functions: Iterable[str | Function] = DEFAULT_FUNCTIONS,
        max_length: int = 60,
        complexity: Complexity = "length",
        pick: str | Callable[[Front], Model] = "auto",
        group: str | None = None,
        units: Mapping[str, str] | None = None,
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

    def fit(self, X: TableLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> "SymbolicClassifier":
        """Search for the formulas. Ctrl-C ends the search early and keeps the best ones so far.

        Parameters
        ----------
        X
            As for `SymbolicRegressor.fit`.
        y
            The label of each row. Rows without one are left out.
        sample_weight
            How much each row matters. Unequal whole weights count as numbers of rows.

        Returns
        -------
        SymbolicClassifier
            This estimator, fitted.
        """
        with self._fitting() as started:
            table = self._read_classes(X, self._target_column(y), sample_weight)
            modelled = [1] if len(self.classes_) == 2 else range(len(self.classes_))
            earlier = getattr(self, "_outcomes", []) if self.warm_start else []
            tables = [replace(table, y=smoothed_targets(table, code)) for code in modelled]
            data = partial(fingerprint, X, y=y, sample_weight=sample_weight)
            outcomes, self.logbook_ = self._search(tables, "log_loss", started, earlier, data)
            self._seen = table.take(np.arange(len(table.y))[:: len(table.y) // 5000 + 1])
            self._outcomes = outcomes
            models = [outcome.model for outcome in outcomes]
            self.formulas_ = ClassFormulas(
                self.classes_.tolist(), models if len(models) == 1 else calibrated(models, table)
            )
        fronts = {
            label: outcome.front for label, outcome in zip(self.formulas_.models, outcomes, strict=True)
        }
        self.model_, self.front_ = (
            (models[0], outcomes[0].front) if len(models) == 1 else (self.formulas_, fronts)
        )
        self.parameters_, self.holes_ = outcomes[-1].parts
        return self

    def _read_classes(self, X: TableLike, y: RawColumn, weights: ArrayLike | None) -> Table:
        """The table's target is each row's place in `classes_`."""
        known = ~is_gap(y)
        labels = np.asarray(y)[known]
        labels = (
            np.array(labels.tolist())
            if labels.dtype == object and not any(isinstance(c, str) for c in labels)
            else labels
        )
        if len(labels):
            check_classification_targets(labels)
        self.classes_, codes = np.unique(labels, return_inverse=True)
        numbered = np.full(len(known), np.nan)
        numbered[known] = codes
        table = self._read(X, numbered, weights).as_counts()
        if len(np.unique(table.y)) < 2:
            raise ValueError("The target has only one class, so there is nothing to tell apart.")
        if len(self.classes_) > MAX_CLASSES:
            raise ValueError(f"The target has {len(self.classes_):,} classes; the limit is {MAX_CLASSES}.")
        if len(self.classes_) > 2:
            about_one = ("template", "monotonic", "target_bounds", "known_points")
            self._refuse_for_several(about_one, f"two classes; the target has {len(self.classes_)}")
        return table

    def _models(self) -> Iterable[Model]:
        return self.formulas_.models.values()

    def decision_function(self, X: TableLike) -> np.ndarray:
        """Return the log-odds of the second class, or with more classes each formula's values in a column.

        Parameters
        ----------
        X
            As for `SymbolicRegressor.predict`.
        """
        rows = self._rows_to_predict(X)
        values = self.formulas_.log_odds(rows)
        return values[:, 0] if len(self.classes_) == 2 else values

    def predict_proba(self, X: TableLike) -> np.ndarray:
        """Return the probabilities of each row, with a column for each of `classes_`.

        Parameters
        ----------
        X
            As for `SymbolicRegressor.predict`.
        """
        rows = self._rows_to_predict(X)
        return self.formulas_.predict_proba(rows)

    def predict(self, X: TableLike) -> np.ndarray:
        """Return the likeliest class of each row.

        Parameters
        ----------
        X
            As for `SymbolicRegressor.predict`. A row on which a formula has no value is an error.
        """
        rows = self._rows_to_predict(X)
        return self.classes_[self.formulas_.likeliest(rows)]

    def summary(self) -> str:
        """Describe each formula, its constants, a cross-validated score and the inputs that matter, as text."""
        parts = [findings.text() for findings in self._findings()]
        together = f"Each class against the rest, as above, and scaled to be used together:\n{self.formulas_:.4short}"
        return Text("\n\n".join([*parts, together] if len(parts) > 1 else parts))

    def _findings(self) -> list[Findings]:
        check_is_fitted(self, "model_")
        return [
            outcome.findings(f"log-odds of {label}", None)
            for label, outcome in zip(self.formulas_.models, self._outcomes, strict=True)
        ]

    def _picture(self) -> "Figure":
        from ..plotting import pictures

        figure = pictures.new_figure(for_pyplot=False)
        table = self._seen
        pictures.calibration(
            self, pictures.raw_columns(table), self.classes_[table.y.astype(int)], figure.subplots()
        )
        return figure
