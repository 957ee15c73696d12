"""Weights that share a scale: what they cost to state, and how far that shrinks them.

Numbers drawn from one normal distribution need no magnitude each. With that distribution's variance
t, in units of a number's own squared standard error, a number of significance s costs
(log(1 + t) + s/t)/2 nats. Minimizing that together with the misfit is ridge regression, and the t
that does so is the one of greatest evidence (empirical Bayes).
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..trees.nodes import OPERATORS, Constant, Node

# The variances t that are tried.
_VARIANCES = np.geomspace(0.3, 1e9, 40)


def shared_variance(mean_significance: float) -> float:
    return max(
        (mean_significance + math.sqrt(mean_significance) * math.sqrt(mean_significance + 4)) / 2, 1e-9
    )


def cost_per_shared_number(mean_significance: float) -> float:
    variance = shared_variance(min(mean_significance, 1e300))
    return 0.5 * (math.log1p(variance) + min(mean_significance, 1e300) / variance)


class Ridge(NamedTuple):
    weights: np.ndarray
    misfit: float  # as a share of the target's variance
    nats: float  # minus the logarithm of the evidence, up to a constant


def ridge_by_evidence(correlations: np.ndarray, moments: np.ndarray, count: float) -> Ridge:
    """For standardized terms and target, from the terms' correlations with each other and with the target."""
    spectrum, basis = np.linalg.eigh(correlations)
    spectrum, rotated = np.maximum(spectrum, 0.0), basis.T @ moments
    inverses = 1 / (spectrum + 1 / _VARIANCES[:, None])
    penalized = np.maximum(1 - inverses @ rotated**2, 1e-15)
    nats = 0.5 * ((count - 1) * np.log(penalized) + np.log1p(spectrum * _VARIANCES[:, None]).sum(axis=1))
    best = int(nats.argmin())
    weights = inverses[best] * rotated
    misfit = 1 - 2 * weights @ rotated + weights**2 @ spectrum
    return Ridge(basis @ weights, max(float(misfit), 0.0), float(nats[best]))


class Standardized:
    """Terms and a target, centred and scaled under the rows' weights."""

    def __init__(self, terms: np.ndarray, target: np.ndarray, weights: np.ndarray | None) -> None:
        shares = np.full(len(target), 1 / len(target)) if weights is None else weights / weights.sum()
        self.roots, self.centres, self.mean = np.sqrt(shares), terms @ shares, float(target @ shares)
        centred, target = (terms - self.centres[:, None]) * self.roots, (target - self.mean) * self.roots
        self.norms, self.deviation = np.linalg.norm(centred, axis=1), float(np.linalg.norm(target)) or 1.0
        self.norms[~(self.norms > 1e-10 * np.abs(self.centres))] = np.inf  # a constant term gets no weight
        self.terms, self.target = np.nan_to_num(centred / self.norms[:, None]), target / self.deviation

    def extend(self, other: "Standardized") -> None:
        self.terms = np.vstack([self.terms, other.terms])
        self.centres, self.norms = np.append(self.centres, other.centres), np.append(self.norms, other.norms)

    def ridge(self, chosen: Sequence[int], count: float) -> Ridge:
        terms = self.terms[chosen]
        return ridge_by_evidence(terms @ terms.T, terms @ self.target, count)

    def coefficients(self, chosen: Sequence[int], weights: np.ndarray) -> tuple[np.ndarray, float]:
        """The weights in the terms' own units, and the offset."""
        slopes = weights * self.deviation / self.norms[chosen]
        return slopes, self.mean - float(slopes @ self.centres[chosen])


def weighted_sum(terms: Sequence[Sequence[Node]], weights: np.ndarray, offset: float) -> list[Node]:
    parts = [
        [OPERATORS["mul"], Constant(w), *term] for term, w in zip(terms, weights.tolist(), strict=True) if w
    ]
    return [OPERATORS["add"]] * len(parts) + [node for part in parts for node in part] + [Constant(offset)]
