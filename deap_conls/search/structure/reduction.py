"""A smaller task whose solution gives one of the whole: y = offset + factor * g(inputs)."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ...fitting.likelihoods import Likelihood, Relative, Robust
from ...fitting.task import Task
from ...trees.building import Expression, substituted
from ...trees.nodes import Node
from ..problem import Subtask
from ..schedule.storable import storable

_LEAST_SHARE_OF_ROWS = 0.9  # that must have values in the smaller task


@storable
class Reduction(NamedTuple):
    inputs: Sequence[Expression]
    factor: Expression | None = None
    offset: Expression | None = None

    def lift(self, tree: Sequence[Node]) -> list[Node]:
        formula = Expression(substituted(tree, [part.tree for part in self.inputs]))
        formula = formula if self.factor is None else formula * self.factor
        return (formula if self.offset is None else formula + self.offset).tree

    def factor_on(self, whole: Task) -> np.ndarray:
        return np.ones(len(whole.table.y)) if self.factor is None else whole.predict(self.factor.tree)

    def subtask(self, whole: Task) -> tuple[Subtask, Likelihood] | None:
        """The rows for g, with the weights that they had in the whole, and their noise. None if too few have values."""
        table = whole.table
        likelihood = whole.likelihood
        factor = self.factor_on(whole)
        X = np.column_stack([whole.predict(part.tree) for part in self.inputs] or [np.zeros(len(table.y))])
        y = (table.y - (0.0 if self.offset is None else whole.predict(self.offset.tree))) / factor
        usable = np.flatnonzero(np.isfinite(X).all(axis=1) & np.isfinite(y) & (np.abs(factor) > 0))
        if len(usable) < _LEAST_SHARE_OF_ROWS * len(y):
            return None
        rows = replace(table, names=("",) * X.shape[1], X=X, y=y, sigma=None, sigma_x={}).take(usable)
        if (
            isinstance(likelihood, Relative)
            and self.offset is None
            and likelihood.floor < 0.1 * np.abs(table.y).min()
        ):
            return Subtask.of(rows), type(likelihood)()
        sizes = likelihood.shape(table.y + 1 if likelihood.needs_positive_predictions else table.y)
        sigma = (sizes * likelihood.deviations(table) / np.abs(factor))[usable]
        if np.ptp(sigma):
            # Only the ratios are known, so the scale is set far below any scatter, which then counts as more noise.
            rows = replace(rows, sigma=sigma / np.median(sigma) * 1e-30 * (np.abs(rows.y).max() or 1.0))
        if likelihood.is_logarithmic:  # sigma now holds the sizes
            return Subtask.of(rows), Robust() if likelihood.has_heavy_tails else Likelihood()
        return Subtask.of(rows), type(likelihood)() if likelihood.has_heavy_tails else Likelihood()
