"""`SymbolicTransformer`."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from ..complexity.lookup import Complexity
from ..data.new_gaps import with_new_gaps_filled
from ..data.tables import TableLike
from ..data.targets import several_targets
from ..results.model import model_of
from ..runtime.checks import check_count
from ..search.measured.features import choose_features
from ..search.result_warnings import warn_of_rows_without_a_value
from ..trees.functions import Function
from ..trees.text import format_tree, quote
from .base import DEFAULT_FUNCTIONS
from .regressor import SymbolicRegressor


class SymbolicTransformer(TransformerMixin, BaseEstimator):
    """Search for a few short formulas that predict a target together, as features for another model.

    It runs the search of `SymbolicRegressor` by least squares, and takes the parts of its formulas whose
    weighted sum fits best. No two features correlate by more than 0.95, and each has a value well beyond the
    training ranges. A column that keeps its sign is expected to go on doing so, and a feature such as `1/x`
    has no value at 0.

    Parameters
    ----------
    n_features
        How many formulas to give. There are fewer only if no further one differs from them.
    max_feature_length
        The most nodes in each formula, as it is printed.
    max_time, max_evaluations, functions, complexity, n_jobs, random_state, progress
        As for `SymbolicRegressor`.

    Attributes
    ----------
    features_
        A `Model` for each feature, the most important first. Their texts are the features' names.
    regressor_
        The fitted `SymbolicRegressor`.
    n_features_in_, feature_names_in_
        As for `SymbolicRegressor`.

    Examples
    --------
    >>> X = np.random.default_rng(0).uniform(1, 5, (50, 3))
    >>> y = 2 * X[:, 0] * X[:, 1] + 3 * X[:, 2] ** 2
    >>> SymbolicTransformer(2, max_evaluations=2000).fit(X, y).get_feature_names_out().tolist()
    ['x2**2', 'x0*x1']
    """

    def __init__(
        self,
        n_features: int = 5,
        *,
        max_feature_length: int = 20,
        max_time: float | None = None,
        max_evaluations: int | None = None,
        functions: Iterable[str | Function] = DEFAULT_FUNCTIONS,
        complexity: Complexity = "length",
        n_jobs: int | None = None,
        random_state: int | np.random.RandomState | None = 0,
        progress: bool = False,
    ) -> None:
        self.n_features = n_features
        self.max_feature_length = max_feature_length
        self.max_time = max_time
        self.max_evaluations = max_evaluations
        self.functions = functions
        self.complexity = complexity
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.progress = progress

    def fit(
        self, X: TableLike, y: ArrayLike, sample_weight: ArrayLike | None = None
    ) -> "SymbolicTransformer":
        """Search for the features.

        Parameters
        ----------
        X, sample_weight
            As for `SymbolicRegressor.fit`.
        y
            The target, which is one column of numbers.

        Returns
        -------
        SymbolicTransformer
            This transformer, fitted.
        """
        arguments = self.get_params(deep=False)
        check_count("n_features", arguments.pop("n_features"), 1)
        check_count("max_feature_length", arguments.pop("max_feature_length"), 1)
        if several_targets(y) is not None:
            raise ValueError(
                "SymbolicTransformer needs a single target. Fit one for each, in a FeatureUnion."
            )
        regressor = SymbolicRegressor(loss="squared_error", **arguments).fit(X, y, sample_weight)
        best, task = regressor.model_, regressor._only("SymbolicTransformer").rows
        # What is longer than the chosen formula fits the rows by luck, and so may its parts.
        models = [best, *(model for model in regressor.front_ if model.length < best.length)]
        task, trees = task.hosting([model.tree_on(task.table) for model in models])
        features = choose_features(task, list(map(tuple, trees)), self.n_features, self.max_feature_length)
        if not features:
            raise ValueError(
                f"No column of X varies over its {len(task.table.y)} sample(s), so no feature can."
            )
        self.regressor_, self.features_ = regressor, [model_of(tree, task) for tree in features]
        return self

    @property
    def n_features_in_(self) -> int:
        return self.regressor_.n_features_in_

    @property
    def feature_names_in_(self) -> np.ndarray:
        return self.regressor_.feature_names_in_

    def transform(self, X: TableLike) -> np.ndarray:
        """Return the values of the features, with a column for each of `features_`.

        Parameters
        ----------
        X
            As for `SymbolicRegressor.predict`.
        """
        check_is_fitted(self, "features_")
        regressor = self.regressor_
        rows = regressor._rows_to_predict(X)
        columns = []
        for model in self.features_:
            rows = with_new_gaps_filled(
                model.schema.raw_columns(rows), model.schema.inputs, regressor._medians
            )
            columns.append(model.predict(rows))
            warn_of_rows_without_a_value(model, rows, columns[-1], "add such rows to the training data")
        return np.column_stack(columns)

    def get_feature_names_out(self, input_features: Iterable[str] | None = None) -> np.ndarray:
        """Return the features' formulas as an array of text.

        Parameters
        ----------
        input_features
            The names to use for the columns of X. After a fit on columns with names, they must be those
            names.
        """
        check_is_fitted(self, "features_")
        if input_features is None:
            return np.array(list(map(str, self.features_)), dtype=object)
        names = list(map(str, input_features))
        if hasattr(self, "feature_names_in_") and names != list(self.feature_names_in_):
            raise ValueError("input_features is not equal to feature_names_in_.")
        if len(names) != self.n_features_in_:
            raise ValueError(
                f"input_features should have length equal to the number of columns, {self.n_features_in_}, "
                f"and has {len(names)}."
            )
        aliases = dict(zip(self.features_[0].columns, map(quote, names), strict=True))
        return np.array([format_tree(model.nodes, aliases=aliases) for model in self.features_], dtype=object)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.target_tags.required = True
        return tags
