"""A flexible polynomial through the rows, which stands in for a function whose form is not known yet."""

import math
from functools import cache, cached_property
from itertools import combinations_with_replacement

import numpy as np

from ...runtime.work import charge

_HIGHEST_DEGREE = 20


@cache
def exponents_by_degree(dimensions: int, most_terms: int) -> np.ndarray:
    """Whole degrees, lowest first, as far as they fit into `most_terms`."""
    rows = [np.zeros(dimensions, int)]
    for degree in range(1, _HIGHEST_DEGREE + 1 if dimensions else 0):
        if degree > 1 and math.comb(dimensions + degree, degree) > most_terms:
            break
        rows += [
            np.bincount(c, minlength=dimensions)
            for c in combinations_with_replacement(range(dimensions), degree)
        ]
    return np.array(rows)


class Basis:
    """Products of Chebyshev polynomials, in the logarithms of the inputs that are positive."""

    def __init__(self, X: np.ndarray, most_terms: int, logarithms: bool = True) -> None:
        self._logarithmic = (X.min(axis=0, initial=math.inf) > 0) & logarithms
        stretched = self._stretched(X)
        self._low, self._span = stretched.min(axis=0), np.maximum(np.ptp(stretched, axis=0), 1e-300)
        self.exponents = exponents_by_degree(X.shape[1], most_terms)

    def _stretched(self, X: np.ndarray) -> np.ndarray:
        return np.where(self._logarithmic, np.log(np.abs(X)), X)

    def __call__(self, X: np.ndarray) -> np.ndarray:
        """A column for each term."""
        values = np.ones((len(self.exponents), len(X)))
        for column, exponents in zip(
            (2 * (self._stretched(X) - self._low) / self._span - 1).T, self.exponents.T, strict=True
        ):
            values *= np.polynomial.chebyshev.chebvander(column, exponents.max()).T[exponents]
        return values.T


class Surrogate:
    """The degree is the one that best predicts each row from the others, and `error` is by how much it misses."""

    def __init__(
        self,
        X: np.ndarray,
        target: np.ndarray,
        roots: np.ndarray,
        most_terms: int,
        logarithms: bool,
    ) -> None:
        self.X = X
        self.basis = Basis(X, most_terms, logarithms)
        charge(1e-3 + 2e-10 * len(X) * len(self.basis.exponents) ** 2)
        q, r = np.linalg.qr(self.basis(X) * roots[:, None])
        rotated = q.T @ (target * roots)
        degrees = self.basis.exponents.sum(axis=1)
        errors = {}
        for terms in np.cumsum(np.bincount(degrees)).tolist():
            leverages = np.minimum(np.sum(q[:, :terms] ** 2, axis=1), 1 - 1e-9)
            errors[terms] = float(
                np.mean(np.abs(target * roots - q[:, :terms] @ rotated[:terms]) / (1 - leverages))
            )
        terms = min(errors, key=errors.__getitem__)
        self.error = errors[terms]
        self._triangle = r[:terms, :terms]
        self._rotated = rotated[:terms]

    @cached_property
    def _weights(self) -> np.ndarray:
        return np.linalg.lstsq(self._triangle, self._rotated, rcond=1e-12)[0]

    def slopes(self) -> np.ndarray:
        """A row for each input."""

        def values(X: np.ndarray) -> np.ndarray:
            return self.basis(X)[:, : len(self._weights)] @ self._weights

        here = values(self.X)
        slopes = []
        for k, column in enumerate(self.X.T):
            moved = self.X.copy()
            moved[:, k] += (steps := 1e-6 * (column if column.min() > 0 else np.ptp(column) or 1.0))
            slopes.append((values(moved) - here) / steps)
        return np.array(slopes)
