"""What a fit needs of a model: predictions and their Jacobian. A new kind of model is one subclass."""

from abc import ABC, abstractmethod

import numpy as np

from ..data.tables import Table
from .covariance import ROUNDING_ACCURACY
from .criterion import RoundingFloor
from .descent import Matrix


class Curve(ABC):
    """Maps parameters to a prediction for each measured row.

    Under errors in x, `inputs` has other values for the table's inputs, row by row.
    """

    # The relative error of the Jacobian. The data cannot determine what changes the curve by less.
    accuracy = ROUNDING_ACCURACY
    is_sparse = False  # whether the Jacobian is a sparse array

    @abstractmethod
    def predict(self, parameters: np.ndarray, inputs: np.ndarray | None = None) -> np.ndarray: ...

    @abstractmethod
    def gradients(self, parameters: np.ndarray, inputs: np.ndarray | None = None) -> Matrix:
        """A row for each prediction, and a column for each parameter."""

    def switches(self) -> list[tuple[np.ndarray, bool]]:
        """For each threshold: the parameters that move it, and whether the curve may jump there."""
        return []

    def crossings(self, parameters: np.ndarray, moving: int) -> np.ndarray:
        """The values of one parameter at which a threshold passes a row."""
        return np.empty(0)

    def rounding_floor(self, table: Table) -> float:
        """The misfit below which a fit counts as exact."""
        return RoundingFloor(table, 0.0).least
