"""One finished search, and what is worked out from it when the user asks."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from ..analysis.design import MOST_RIVALS, best_rows
from ..analysis.summary import Findings
from ..data.columns import is_gap
from ..data.derived import Derived
from ..data.tables import Table, TableLike
from ..fitting.forms.parameters import count_free_parameters
from ..fitting.task import Task
from ..inference.noise import Noise, measure_noise
from ..inference.scatter import LEVELS, even_residuals
from ..inference.uncertainty import Band, Raw, Rival, StatedNoise, Uncertainty, even_draws
from ..results.fit import LONE, Fit
from ..results.front import Front
from ..results.model import Model
from ..results.refit import refit_on
from ..search.finishing.finalists import TemplateParts
from ..search.finishing.rivals import rivals_including
from ..trees.evaluation import evaluate
from ..trees.nodes import Nodes

if TYPE_CHECKING:
    import pandas as pd

# A rival that is less likely than this widens no interval by much.
_LEAST_PROBABILITY = 0.01
_LEAST_WEIGHT = 0.1  # of the mean. A lighter row was meant to be ignored, and new rows will not be like it.
_NODES_PER_FREEDOM = 8  # a searched formula has fitted its form too


@dataclass
class Outcome:
    front: Front
    model: Model
    rows: Task  # a sample of the training rows, under the noise that was found
    row_count: float
    weights: str | None  # how they were read
    finalists: list[Nodes]  # best first
    rivals: dict[Model, float]  # with their probabilities, the likeliest first
    fits: int  # this one, and those that it went on from
    warnings: list[str]
    parts: TemplateParts
    finds_noise: bool = True  # or else the user has stated it

    def __post_init__(self) -> None:
        self.rivals = rivals_including(self.model, self.rivals, self.front, self.rows)

    def fit_of(self, model: Model) -> Fit[Model]:
        """With its numbers as they are."""
        return refit_on(model, self.rows.table, self.rows.loss, move=False, may_drift=self.finds_noise)

    @cached_property
    def fit(self) -> Fit[Model]:
        return self.fit_of(self.model)

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in self.__dict__.items() if name != "fit"}

    def __setstate__(self, state: dict[str, object]) -> None:
        self.__dict__.update(state)
        self.front._rows = self.rows  # a front is pickled without them

    def uncertainty(self) -> Uncertainty:
        """That of a known formula with these numbers, widened by its rivals and by the rows that its form has used up."""
        fit, table = self.fit, self.rows.table
        known, scatter = fit._uncertainty, fit._uncertainty.scatter
        if not self.rows.data.known_misfit and scatter.freedom:
            left = max(
                table.count - fit._estimation.rank - self.model.length / _NODES_PER_FREEDOM,
                (table.count - fit._estimation.rank) / 2,
            )
            scatter = replace(
                scatter, scale=scatter.scale * math.sqrt((table.count - fit._estimation.rank) / left)
            )
            # The residuals of exact rows have no tails to show.
            is_exact = known.scatter.scale <= 2 * known.likelihood.scale_of_rounding(table)
            if self.rows.observation.is_plain and not (fit._noises[LONE].correlation or is_exact):
                with np.errstate(all="ignore"):
                    residuals, predictions = even_residuals(
                        fit._regression.curve, fit._regression.observation, fit._values
                    )
                sizes = np.abs(residuals) / scatter.trend.at(predictions) * math.sqrt(table.count / left)
                scatter = replace(
                    scatter, quantiles=tuple(np.quantile(sizes, LEVELS).tolist()), rows=table.count
                )
        if table.has_precisions and known.stated_noise == StatedNoise():
            # New rows come without weights, and their mean variance is more than that at the mean weight.
            variances = 1 / table.frequencies[table.frequencies > _LEAST_WEIGHT]
            known = replace(
                known, stated_noise=StatedNoise(multiples=(math.sqrt(max(variances.mean(), 1.0)),))
            )
        rivals = [
            Rival(model.nodes, p)
            for model, p in self.rivals.items()
            if model != self.model and p > _LEAST_PROBABILITY
        ]
        return replace(
            known,
            covariance=known.covariance * min(table.count / self.row_count, 1.0),
            scatter=scatter,
            rivals=rivals,
        )

    def band(self, filled: TableLike, given: TableLike, level: float, sigma: ArrayLike | None) -> Band:
        """For new measurements. An input that was `filled` in may have had its value in any training row."""
        schema, table = self.model.schema, self.rows.table
        uncertainty, centre = self.model.training.uncertainty, self.model.predict(filled)
        lower, upper = uncertainty.prediction_band(schema.raw_columns(filled), centre, level, sigma=sigma)
        raw = schema.raw_columns(given)
        gaps = {name: is_gap(raw[name]) for name in schema.inputs if not isinstance(name, Derived)}
        gaps = {name: is_missing for name, is_missing in gaps.items() if is_missing.any()}
        if not gaps:
            return lower, upper
        inputs, incomplete = schema.read(filled)[0], np.flatnonzero(np.any(list(gaps.values()), axis=0))
        seen = {name: table.X[:, table.names.index(name)] for name in gaps}
        order = np.argsort(next(iter(seen.values())), kind="stable")
        # A new value falls into each of the n + 1 spaces around the n old ones equally often.
        ranks = (even_draws(2)[1] * (len(order) + 1) - 0.5).astype(int)
        donors = order[np.minimum(ranks, len(order) - 1)]

        def curves(places: np.ndarray) -> np.ndarray:
            rows, columns = incomplete[places], {}
            for name, position in schema.inputs.items():
                values = np.repeat(inputs[name][rows, None], len(donors), axis=1)
                if name in gaps:
                    values[gaps[name][rows]] = seen[name][donors]
                columns[position] = values.ravel()
            return evaluate(self.model.nodes, columns, len(rows) * len(donors)).reshape(len(rows), -1)

        lower[incomplete], upper[incomplete] = uncertainty.mixed(
            (lower[incomplete], upper[incomplete]), centre[incomplete], level, curves
        )
        return lower, upper

    def noise_on(self, table: Table) -> Noise:
        """On all rows, in the user's order."""
        if not self.rows.observation.is_plain:
            return self.fit._noises[LONE]
        host, (tree,) = Task(table, self.rows.loss).hosting([self.model.tree_on(table)])
        return measure_noise(tree, host)

    def table_of_rivals(self) -> "pd.DataFrame":
        import pandas as pd

        host, trees = self.rows.hosting([model.tree_on(self.rows.table) for model in self.rivals])
        with np.errstate(all="ignore"):
            parameters = [count_free_parameters(tree, host.table) for tree in trees]
        columns = {
            "formula": list(map(str, self.rivals)),
            "parameters": parameters,
            "probability": list(self.rivals.values()),
        }
        return pd.DataFrame(columns | {"model": pd.Series(list(self.rivals), dtype=object)})

    def best_rows(self, raw: Raw, count: int, is_form_open: bool) -> list[int]:
        """Among rivals whose columns the rows have."""
        with np.errstate(all="ignore"):
            usable = [(model, p) for model, p in self.rivals.items() if raw.keys() >= set(model.variables)][
                :MOST_RIVALS
            ]
            return best_rows(
                [(self.fit_of(model), p) for model, p in usable] or [(self.fit, 1.0)],
                raw,
                count,
                is_form_open,
            )

    def findings(self, target: str, noise: Noise | None) -> Findings:
        return Findings(
            self.model,
            self.fit,
            target,
            self.rows,
            noise,
            self.row_count,
            self.warnings,
            self.rivals,
            self.weights,
        )
