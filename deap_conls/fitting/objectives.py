"""Turns the kernels' scores into the user's objective."""

from collections.abc import Callable

import numpy as np

from ..data.tables import Table
from ..engine.batches import ABSOLUTE, CENTRE, LEVEL, SLOPE, SQUARED
from ..runtime.checks import check_choice
from .dataset import Batch, Dataset, best_scaling

# The fitness of a tree that is not finite. NaN would win in DEAP's archives, and infinity would
# spoil crowding distances.
WORST = 1e300
# Fits better than this differ only in their rounding errors.
NMSE_FLOOR = 1e-26

Loss = Callable[[np.ndarray, np.ndarray], float]
NAMES = ("r2", "mse", "nmse", "rmse", "mae", "log_nmse", "log_mae")


def clipping_limits(data: Dataset) -> tuple[float, float]:
    reach = 10 * float(np.ptp(data.table.y))
    return data.mean - reach, data.mean + reach


def clip(predictions: np.ndarray, data: Dataset) -> np.ndarray:
    """HeuristicLab's rule: NaN becomes the target's mean, and the rest stays within 10 ranges of it."""
    return np.clip(np.where(np.isnan(predictions), data.mean, predictions), *clipping_limits(data))


def scaling_on_finite_rows(values: np.ndarray, data: Dataset) -> tuple[float, float]:
    finite = np.flatnonzero(np.isfinite(values))
    if not data.scaled or len(finite) == 0:
        return 1.0, 0.0
    table = data.table
    rows = Table((), table.X[:, :0], table.y, table.weights).take(finite)
    return best_scaling(values[finite], rows)


class Objective:
    """Inside, every objective is a loss: smaller is better, and infinity means not finite."""

    def __init__(self, objective: str | Loss, greater_is_better: bool, clipped: bool, data: Dataset) -> None:
        if not callable(objective):
            check_choice("objective", objective, NAMES)
        self.objective, self.clipped, self.data = objective, clipped, data
        self.maximized = greater_is_better if callable(objective) else objective == "r2"
        self.absolute = objective in ("mae", "log_mae")
        # A squared correlation is never negative, so -1 ranks last and keeps averages readable.
        self.worst = -1.0 if objective == "r2" and data.scaled else -WORST if self.maximized else WORST
        weights = data.table.weights
        least_share = 1 / len(data.table.y) if weights is None else weights.min() / weights.sum()
        # The squares of least-squares predictions and residuals add up to the target's variance. A
        # prediction at the limit, with its residual of 9 ranges or more, may not fit into that.
        reach = (clipping_limits(data)[1] - data.mean) / data.deviation
        self.finite_trees_need_clipping = not data.scaled or least_share * 1.81 * reach**2 < 1

    def losses(self, batch: Batch, chosen: np.ndarray, scores: np.ndarray) -> np.ndarray:
        losses = scores[:, ABSOLUTE if self.absolute else SQUARED].copy()
        finite = np.isfinite(scores[:, SQUARED])
        if self.clipped and (self.finite_trees_need_clipping or callable(self.objective)):
            by_row = np.ones(len(chosen), bool)
        elif self.clipped:
            by_row = ~finite
        elif callable(self.objective):
            by_row = finite
        else:
            return losses
        with np.errstate(all="ignore"):
            for row in np.flatnonzero(by_row):
                losses[row] = self._from_predictions(self.data.values(batch.tape(chosen[row])), scores[row])
        return np.where(np.isnan(losses), np.inf, losses)

    def _from_predictions(self, values: np.ndarray, score: np.ndarray) -> float:
        data, table = self.data, self.data.table
        if data.scaled and np.isfinite(score[SQUARED]):
            values = data.mean + data.deviation * (score[SLOPE] * (values - score[CENTRE]) + score[LEVEL])
        elif data.scaled:
            scale, offset = scaling_on_finite_rows(values, data)
            values = scale * values + offset
        if self.clipped:
            values = clip(values, data)
        if callable(self.objective):
            extra = {} if table.weights is None else {"sample_weight": table.weights}
            return float(self.objective(table.y, values, **extra)) * (-1 if self.maximized else 1)
        if self.objective == "r2" and data.scaled:
            scale, offset = best_scaling(values, table)
            values = scale * values + offset
        residuals = (table.y - values) / data.deviation
        return table.mean(np.abs(residuals) if self.absolute else residuals**2)

    def fitness(self, losses: np.ndarray) -> np.ndarray:
        """The objective's values, with the worst finite one for trees that are not finite."""
        deviation, name = self.data.deviation, self.objective
        with np.errstate(all="ignore"):
            if callable(name):
                values = -losses if self.maximized else losses
            elif name == "r2":
                values = 1 - (np.minimum(losses, 1) if self.data.scaled else losses)
            elif name == "mse":
                values = losses * deviation * deviation
            elif name == "rmse":
                values = np.sqrt(losses) * deviation
            elif name == "mae":
                values = losses * deviation
            elif name == "nmse":
                values = losses
            else:
                values = np.log10(np.maximum(losses**2 if self.absolute else losses, NMSE_FLOOR))
        return np.where(losses < np.inf, np.clip(values, -WORST / 10, WORST / 10), self.worst)
