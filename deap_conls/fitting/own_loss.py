"""A loss function of the user's."""

import inspect
import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ..data.tables import Table
from .descent import Matrix

LossFunction = Callable[..., float]
_MOST_BLOCKS = 200
_STEP = 1e-4  # of a standard error


@dataclass(frozen=True)
class OwnLoss:
    """A user's `loss(y_true, y_pred)`, which may have any offset and any scale.

    What it exceeds its value for perfect predictions by is taken as a mean power of the errors. The
    power is measured, and says how many nats a gain is worth and which likelihood steers the solver.
    """

    function: LossFunction

    def __call__(self, table: Table, predictions: np.ndarray) -> float:
        weighted = {} if table.weights is None else {"sample_weight": table.weights}
        return self.value(table.y, predictions, **weighted)

    def value(self, y: np.ndarray, predictions: np.ndarray, **weighted: np.ndarray) -> float:
        with np.errstate(all="ignore"):
            try:
                value = float(self.function(y, predictions, **weighted))
            except ValueError:  # how scikit-learn's metrics refuse predictions outside their domain
                return math.inf
        return value if math.isfinite(value) else math.inf

    def measure(self, table: Table) -> tuple[float, float]:
        """The loss of perfect predictions, and its degree in the errors."""
        table.refuse_sigma("a loss function", "the function alone weighs the errors")
        mean, deviation = table.target_moments()
        if table.weights is not None:
            try:
                inspect.signature(self.function).bind(table.y, table.y, sample_weight=table.weights)
            except TypeError as error:
                raise ValueError(
                    "With sample_weight, a loss function must take sample_weight= too."
                ) from error
        towards_mean = mean - table.y if np.ptp(table.y) else np.full(len(table.y), deviation)
        # Not quite perfect, because a count of 0 makes 0*log(0).
        perfect, near, far = (self(table, table.y + step * towards_mean) for step in (1e-15, 0.25, 0.5))
        if not perfect < near <= far < math.inf:
            self.function(table.y, table.y + towards_mean)  # an error of its own says more than ours
            raise ValueError(
                "The loss function must be finite, and must grow as predictions move away from the "
                f"targets. It gave {perfect:g} at the targets, and {far:g} halfway to their mean."
            )
        return perfect, min(max(math.log2((far - perfect) / (near - perfect)), 1.0), 8.0)

    def sandwich(
        self, table: Table, predictions: np.ndarray, gradients: Matrix, factor: np.ndarray
    ) -> np.ndarray:
        """F, where F Fᵀ is Huber's sandwich, by differences along the columns of a first such `factor`.

        The curvature is taken over about a standard error, so a loss with a kink has one too. Each block of
        rows is corrected for its leverage, as in HC3.
        """
        blocks = np.arange(len(table.y)) % _MOST_BLOCKS
        in_block = [blocks == block for block in range(blocks.max() + 1)]

        def moved(change: np.ndarray) -> float:
            return self(table, predictions + change)

        def both_ways(change: np.ndarray) -> float:
            return moved(change) + moved(-change)

        for _ in range(3):
            directions = (gradients @ factor).T
            curvature = np.array(
                [[both_ways((a + b) / 2) - both_ways((a - b) / 2) for a in directions] for b in directions]
            )
            if not np.isfinite(curvature).all():  # a step has left the loss's domain
                factor = factor / 10
                continue
            rises = [[moved(step) - moved(-step) for step in _STEP * directions * rows] for rows in in_block]
            scores = np.array(rises) / (2 * _STEP)
            # A row weighs as much as the loss responds to it.
            responses = np.array([both_ways(directions[0] * rows) for rows in in_block]) - 2 * self(
                table, predictions
            )
            weights = np.nan_to_num(
                np.maximum(responses, 0) / np.bincount(blocks, directions[0] ** 2), posinf=0
            )[blocks]
            if np.mean(weights > 1e-9 * weights.max()) <= 0.9:  # a loss with a kink responds to few rows
                weights = np.ones(len(blocks))
            basis = np.linalg.qr((directions * np.sqrt(weights)).T)[0]
            leverages = np.bincount(blocks, np.sum(basis**2, axis=1))
            scores = scores / np.maximum(1 - leverages, 0.1)[:, None] / math.sqrt(table.repeats)
            factor = factor @ np.linalg.pinv(curvature) @ np.transpose(np.linalg.qr(scores, "r"))
        return factor
