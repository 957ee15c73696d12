"""A free function of a subtree, as g is in g(x*w + v). Statistics calls it a link."""

from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.polynomial import chebyshev

from ...runtime.work import charge
from ..schedule.storable import storable

_MARGIN = 1.05  # a fit moves the argument a little beyond its old range
_STRETCH = 0.85  # of that which would put the median midway, and a singularity close to one end
_SECONDS_PER_TERM = 2e-6


@cache
def _derivatives(terms: int) -> np.ndarray:
    """The matrix that takes a series' coefficients to those of its derivative."""
    return np.vstack([chebyshev.chebder(np.eye(terms)), np.zeros(terms)])


@storable
@dataclass(frozen=True, eq=False)
class Link:
    """A Chebyshev series in log(1 + skew*(u - median)), which spreads a skewed argument u evenly.

    It stands in an outline's tree as a node of one argument, and is its own function.
    """

    median: float
    skew: float
    centre: float
    radius: float
    coefficients: np.ndarray
    arity = 1
    name = "link"

    @classmethod
    def through(cls, u: np.ndarray, values: np.ndarray, terms: int) -> "Link":
        median = np.partition(u, len(u) // 2)[len(u) // 2]
        below, above = median - u.min(), u.max() - median
        skew = _STRETCH * (above - below) / (above * below) if above * below > 0 else 0.0
        skew = skew or 1e-9 / (above + below)
        low, high = np.log1p(skew * np.array([-below, above]))
        link = cls(median, skew, (low + high) / 2, _MARGIN * (high - low) / 2, np.zeros(terms))
        basis = link.basis(u)
        charge(_SECONDS_PER_TERM * 4 * terms)
        if not np.isfinite(basis).all() or not np.isfinite(values).all():
            return link.moved(np.full(terms, np.nan))
        return link.moved(np.linalg.lstsq(basis.T, values, rcond=1e-12)[0])

    def moved(self, step: np.ndarray) -> "Link":
        return Link(self.median, self.skew, self.centre, self.radius, self.coefficients + step)

    def basis(self, u: np.ndarray) -> np.ndarray:
        """A row for each term."""
        charge(_SECONDS_PER_TERM * len(self.coefficients))
        position = (np.log1p(self.skew * (u - self.median)) - self.centre) / self.radius
        return chebyshev.chebvander(position, len(self.coefficients) - 1).T

    @property
    def function(self) -> "Link":
        return self

    def on_floats(self, u: np.ndarray) -> np.ndarray:
        return self.coefficients @ self.basis(u)

    def slope(self, u: np.ndarray, basis: np.ndarray) -> np.ndarray:
        by_position = _derivatives(len(self.coefficients)) @ self.coefficients @ basis
        return by_position * self.skew / (self.radius * (1 + self.skew * (u - self.median)))
