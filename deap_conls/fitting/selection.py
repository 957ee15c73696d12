"""Choosing the terms of a sum by least squares.

A term is worth the fall in the squared error that it brings once all other weights are refitted. With
the residual r of the chosen terms, and the part u of a term that they do not explain, that is
(u·r)²/(u·u). Forward selection adds the terms that are worth most, and backward elimination drops the
one that is worth least (Miller, Subset Selection in Regression, chapter 3).

Terms are the rows of an array. They and the target are already multiplied by the roots of any weights.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

# A term with less than this share of its squared norm outside the span of others is their sum, but for rounding.
_COLLINEAR = 1e-11
# Added to a unit diagonal, so that collinear terms leave a matrix invertible.
_JITTER = 1e-10


class Projection:
    """A target's least-squares fit by the chosen terms."""

    def __init__(self, chosen: np.ndarray, target: np.ndarray) -> None:
        self._basis = np.linalg.qr(chosen.T)[0]
        self._residuals = target - self._basis @ (self._basis.T @ target)
        self.error = float(self._residuals @ self._residuals)

    def gains(
        self,
        terms: np.ndarray,
        squared_norms: np.ndarray | float = 1.0,
        factor: np.ndarray | None = None,
        collinear: float = _COLLINEAR,
    ) -> np.ndarray:
        """The fall in the squared error if each term were added alone.

        With a `factor`, the candidates are its products with the terms, which are never formed.
        `squared_norms` are those of the candidates.
        """
        directions = np.column_stack([self._residuals, self._basis])
        if factor is not None:
            directions = directions * factor[:, None]
        overlaps = terms @ directions
        unexplained = squared_norms - np.sum(overlaps[:, 1:] ** 2, axis=1)
        with np.errstate(all="ignore"):
            gains = np.fmin(overlaps[:, 0] ** 2 / unexplained, self.error)
        return np.where(unexplained > collinear * squared_norms, gains, 0.0)


def forward_selection(terms: np.ndarray, target: np.ndarray, width: int) -> Iterator[list[tuple[int, ...]]]:
    """A beam search among terms of unit norm. Yields the best `width` subsets of each size, best first."""
    # These coordinates keep all inner products, in no more numbers than there are terms.
    coordinates = np.linalg.qr(np.vstack([terms, target]).T)[1].T
    terms, target = coordinates[:-1], coordinates[-1]
    beam: list[tuple[int, ...]] = [()]
    while True:
        errors = {}
        for subset in beam:
            fit = Projection(terms[list(subset)], target)
            for term, gain in enumerate(fit.gains(terms).tolist()):
                if gain > 0 and term not in subset:
                    errors[tuple(sorted((*subset, term)))] = fit.error - gain
        if not errors:
            return
        beam = sorted(errors, key=errors.__getitem__)[:width]
        yield beam


class Subset(NamedTuple):
    terms: np.ndarray  # their indices
    weights: np.ndarray
    error: float  # as a share of the target's squared norm


def backward_elimination(gram: np.ndarray, moments: np.ndarray, chosen: np.ndarray) -> Iterator[Subset]:
    """The fit by the chosen terms, and then again and again without the one that is worth least.

    `gram` has the products of terms of unit norm with each other, and `moments` those with a target of unit norm.
    """
    # The inverse of the Gram matrix is root.T @ root. Updating the inverse itself would square the condition
    # number, and with collinear terms, such as a column and its two hinges, leave no digit.
    root = np.linalg.inv(np.linalg.cholesky(gram[np.ix_(chosen, chosen)] + _JITTER * np.eye(len(chosen))))
    explained = root @ moments[chosen]
    while len(chosen):
        weights, variances = explained @ root, np.sum(root**2, axis=0)
        yield Subset(chosen, weights, max(0.0, 1 - float(explained @ explained)))
        weakest = int(np.argmin(weights**2 / variances))
        direction = root[:, weakest] / np.sqrt(variances[weakest])
        root, chosen = np.delete(root, weakest, axis=1), np.delete(chosen, weakest)
        root -= np.outer(direction, direction @ root)
        explained -= direction * (direction @ explained)


def most_relevant_columns(X: np.ndarray, target: np.ndarray, count: int) -> list[int]:
    """The columns that vary, cut to `count` by their correlation with the target or its spread."""
    varying = np.flatnonzero(X.min(axis=0) < X.max(axis=0))
    if len(varying) <= count:
        return varying.tolist()

    def standard(values: np.ndarray) -> np.ndarray:
        centred = values - values.mean(axis=0)
        return np.nan_to_num(centred / centred.std(axis=0))

    x, y = standard(X[:, varying]), standard(target)
    squares = standard(x * x)
    relevance = np.max(np.abs([y @ x, y @ squares, standard(y * y) @ squares]), axis=0)
    return sorted(varying[np.argsort(-relevance, kind="stable")[:count]].tolist())
