"""Turns the kernels' scores into the user's objective."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property

import numpy as np

from ..data.tables import Table
from ..engine import noise
from ..engine.batches import MEAN_ABSOLUTE, MISFIT
from ..runtime.checks import check_choice
from .dataset import Batch, Dataset
from .solvers import best_scaling

# The fitness of a tree that is not finite. NaN would win in DEAP's archives, and infinity would
# spoil crowding distances.
WORST = 1e300
# Fits better than this differ only in their rounding errors.
NMSE_FLOOR = 1e-26

ObjectiveFunction = Callable[..., float]
_FOLLOWING_THE_LOSS = ("explained", "loss", "log_misfit", "errors")
NAMES = ("r2", "mse", "nmse", "rmse", "mae", "log_nmse", "log_mae", *_FOLLOWING_THE_LOSS)


def clip(predictions: np.ndarray, table: Table) -> np.ndarray:
    """HeuristicLab's rule: NaN becomes the target's mean, and the rest stays within 10 ranges of it."""
    mean, reach = table.mean(table.y), 10 * float(np.ptp(table.y))
    return np.clip(np.where(np.isnan(predictions), mean, predictions), mean - reach, mean + reach)


def _least_squares_line(values: np.ndarray, table: Table) -> np.ndarray:
    """`values` scaled to the target on the rows where they are finite."""
    finite = np.flatnonzero(np.isfinite(values))
    if len(finite) == 0:
        return values
    rows = replace(table, X=table.X[:, :0]).take(finite)
    size = float(np.abs(values[finite]).max()) or 1.0
    mean, centre = rows.mean(rows.y), rows.mean(values[finite] / size)
    centred = values / size - centre
    variance = rows.mean(centred[finite] ** 2)
    varies = variance > max((noise.SMALLEST_VARIATION * centre) ** 2, 1e-290)
    return mean + centred * (rows.mean(centred[finite] * (rows.y - mean)) / variance if varies else 0.0)


class Objective:
    """Inside, every objective is a loss: smaller is better, and infinity means not finite."""

    def __init__(
        self,
        objective: str | ObjectiveFunction,
        greater_is_better: bool,
        clipped: bool,
        data: Dataset,
        has_weight: np.ndarray | None = None,
    ) -> None:
        if not callable(objective):
            check_choice("objective", objective, NAMES)
        self.objective, self.clipped, self.data = objective, clipped, data
        # For each row that the user gave, whether it is in the table, which drops those of weight 0.
        self.has_weight = np.ones(len(data.table.y), bool) if has_weight is None else has_weight
        self.maximized = greater_is_better if callable(objective) else objective in ("r2", "explained")
        self.sign = 1.0 if self.maximized else -1.0
        self.absolute = objective in ("mae", "log_mae")
        self.deviation = data.table.target_moments()[1]
        # With scaling no tree explains less than nothing, so -1 ranks last and keeps averages readable.
        self.bounded = objective in ("r2", "explained") and data.scaled
        self.worst = -1.0 if self.bounded else -WORST if self.maximized else WORST
        self.follows_loss = objective in _FOLLOWING_THE_LOSS
        least_squares = data.observed.kind == noise.SQUARED and data.table.sigma is None
        is_median = data.observed.kind == noise.ABSOLUTE and not data.observed.tilt
        self.is_own_mae = self.absolute and is_median and data.table.sigma is None
        scored = least_squares or self.follows_loss or self.is_own_mae
        self.in_scores = scored and not (data.own_loss or callable(objective))
        weights = data.table.weights
        least_share = 1 / len(data.table.y) if weights is None else weights.min() / weights.sum()
        # The squares of least-squares predictions and residuals add up to the target's variance. A
        # prediction at the limit, with its residual of 9 ranges or more, may not fit into that.
        reach = 10 * float(np.ptp(data.table.y)) / self.deviation
        self.finite_trees_need_clipping = not data.scaled or least_share * 1.81 * reach**2 < 1

    def on(self, data: Dataset) -> "Objective":
        return Objective(self.objective, self.maximized, self.clipped, data)

    @cached_property
    def minimized_twin(self) -> "Objective":
        """What takes the place of a default objective for a fitness that minimizes."""
        return Objective("loss" if self.follows_loss else "mse", False, self.clipped, self.data)

    def losses(self, batch: Batch, chosen: np.ndarray, scores: np.ndarray) -> np.ndarray:
        losses = scores[:, MEAN_ABSOLUTE if self.absolute else MISFIT].copy()
        if self.is_own_mae:
            losses = np.sqrt(scores[:, MISFIT] * self.data.observed.null)
        finite = np.isfinite(scores[:, MISFIT])
        if self.clipped and (self.finite_trees_need_clipping or not self.in_scores):
            by_row = np.ones(len(chosen), bool)
        elif self.clipped:
            by_row = ~finite
        elif not self.in_scores:
            by_row = finite
        else:
            return losses
        with np.errstate(all="ignore"):
            for row in np.flatnonzero(by_row):
                losses[row] = self.loss_of(self.data.values(batch.tape(chosen[row])), scores[row])
        return np.where(np.isnan(losses), np.inf, losses)

    def _predictions(self, values: np.ndarray, score: np.ndarray) -> np.ndarray:
        data, table = self.data, self.data.table
        if data.scaled and np.isfinite(score[MISFIT]):
            scale, offset = best_scaling(values, data, score)
            values = scale * values + offset
        elif data.scaled:
            values = _least_squares_line(values, table)
        return clip(values, table) if self.clipped else values

    def errors(self, values: np.ndarray | None, score: np.ndarray) -> tuple[float, ...]:
        """Each row's absolute error. A tree that fails on one row has the worst on all.

        A row of weight 0 has no error, and so decides nothing.
        """
        if values is None:
            return (WORST,) * len(self.has_weight)
        with np.errstate(all="ignore"):
            predictions = self.data.likelihood.mean_of(self._predictions(values, score))
            errors = np.zeros(len(self.has_weight))
            errors[self.has_weight] = np.minimum(np.abs(self.data.table.y - predictions), WORST / 10)
        return tuple(errors.tolist())

    def loss_of(self, values: np.ndarray, score: np.ndarray) -> float:
        """For a tree with these values and this row of scores."""
        data, table, values = self.data, self.data.table, self._predictions(values, score)
        if callable(self.objective):
            extra = {} if table.weights is None else {"sample_weight": table.weights}
            return float(self.objective(table.y, values, **extra)) * (-1 if self.maximized else 1)
        if self.follows_loss:
            return data.misfit(values)
        if self.bounded:
            values = _least_squares_line(values, table)
        residuals = (table.y - values) / self.deviation
        return table.mean(np.abs(residuals) if self.absolute else residuals**2)

    def _mean_loss(self, misfit: float) -> float:
        """The loss as its users know it. For a function of the user's, that is its misfit."""
        data = self.data
        return misfit if data.own_loss else data.likelihood.loss(misfit * data.observed.null, data.unit)

    def fitness(self, losses: np.ndarray) -> np.ndarray:
        """The objective's values, with the worst finite one for trees that are not finite."""
        deviation, name = self.deviation, self.objective
        with np.errstate(all="ignore"):
            if callable(name):
                values = -losses if self.maximized else losses
            elif self.maximized:
                values = 1 - (np.minimum(losses, 1) if self.bounded else losses)
            elif name == "mse":
                values = losses * deviation * deviation
            elif name == "rmse":
                values = np.sqrt(losses) * deviation
            elif name == "mae":
                values = losses * deviation
            elif name == "loss":
                values = np.array([self._mean_loss(misfit) for misfit in losses.tolist()])
            elif name in ("nmse", "errors"):
                values = losses
            else:
                values = np.log10(np.maximum(losses**2 if self.absolute else losses, NMSE_FLOOR))
        return np.where(losses < np.inf, np.clip(values, -WORST / 10, WORST / 10), self.worst)
