"""The covariance of parameters, from a Jacobian whose rows have independent noise of size 1."""

import math
from typing import NamedTuple

import numpy as np

from .descent import Matrix

# What rounding leaves of a formula's Jacobian. Singular values below this share of the largest count as 0.
ROUNDING_ACCURACY = 1e-11
# A sparse Jacobian is decomposed through its square, which has this accuracy.
_SQUARED_ACCURACY = 1e-13
_MOST_PARAMETERS = 5000


class Covariance(NamedTuple):
    factor: np.ndarray  # F, where F Fᵀ is the covariance. It has a column for each determined direction.
    undetermined: np.ndarray  # for each parameter, whether the data leaves it open


def unit_columns(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    matrix = np.nan_to_num(matrix, posinf=0, neginf=0)
    norms = np.abs(matrix).max(axis=0, initial=0.0)
    norms[norms < 1e-300] = 1.0
    return matrix / norms, norms


def covariance_of(jacobian: Matrix, accuracy: float) -> Covariance:
    """The pseudo-inverse of JᵀJ, without the directions that are lost in the Jacobian's own error."""
    if isinstance(jacobian, np.ndarray):
        scaled, norms = unit_columns(jacobian)
        _, singular, directions = np.linalg.svd(scaled, full_matrices=False)
    else:
        if (size := jacobian.shape[1]) > _MOST_PARAMETERS:
            raise ValueError(f"The fit has {size:,} parameters; the limit is {_MOST_PARAMETERS:,}.")
        gram = np.nan_to_num((jacobian.T @ jacobian).toarray(), posinf=0, neginf=0)
        norms = np.sqrt(np.where(np.diag(gram) > 0, np.diag(gram), 1.0))
        spectrum, vectors = np.linalg.eigh(gram / np.outer(norms, norms))
        singular, directions = np.sqrt(np.maximum(spectrum, 0.0)), vectors.T
        accuracy = max(accuracy, math.sqrt(_SQUARED_ACCURACY))
    kept = singular > accuracy * singular.max(initial=0)
    # A determined parameter lies wholly in the span of the kept directions.
    undetermined = np.sum(directions[kept] ** 2, axis=0) < 1 - 100 * accuracy
    return Covariance(directions[kept].T / singular[kept] / norms[:, None], undetermined)
