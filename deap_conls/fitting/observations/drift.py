"""Drift, which is noise with a memory: its correlation falls as exp(-gap/memory) within each group.

That is an Ornstein-Uhlenbeck process, so subtracting what each row inherits from the one before makes it independent.
On even times this is AR(1), and the subtraction is Prais and Winsten's. A reading also has noise of its own,
without memory. Then only a share of its variance drifts, and the subtraction leaves a tridiagonal covariance.
Replicates at one time share their drift, and differ by that noise of their own.
"""

import math
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ...data.tables import Table

if TYPE_CHECKING:
    from scipy.sparse import csr_array

# What the criterion tries. The memories are in typical gaps, from a correlation of 0.08 between neighbours
# to one of 0.998. A smaller share of drift would pass for any weak curve in much noise.
_MEMORIES, _DRIFTING_SHARES = np.geomspace(0.4, 500, 16), (1.0, 0.75)
_SHARES_WITH_REPLICATES = (1.0, 0.998, 0.99, 0.96, 0.88, 0.75)  # which show the share far more exactly
_SHORTEST_MEMORY = 0.2  # in typical gaps; neighbours then correlate by less than 0.01
_GAP_OF_A_TIE = 1e-3  # in typical gaps
_MOST_CELLS_AT_ONCE = 1_000_000
# The prior of the errors. The logarithm of the memory is uniform up to this many lengths of the series, and
# the deviation without memory up to this share of the whole.
_LONGEST_MEMORY, _LARGEST_OWN_DEVIATION = 2.0, 0.95
_GRID = (12, 5)
_NEGLIGIBLE_NATS = 7.0


class Remembered(NamedTuple):
    """What the likeliest drift makes of some residuals."""

    memory: float
    share: float  # of the variance that drifts
    shrinkage: float  # of the sum of squares
    nats: float  # half the logarithm of the correlations' determinant


class Drifts(NamedTuple):
    """The drifts that some residuals leave possible. Errors are averaged over them, since few rows leave many."""

    memories: np.ndarray
    shares: np.ndarray  # of the variance that drifts
    variances: np.ndarray  # of the noise under each
    chances: np.ndarray
    gain: float  # in nats, of the likeliest over independent noise


class _Whitening:
    """Makes rows in the order of time independent, under each of several drifts.

    The drifts stand one below the other, as further groups would, so that one call of LAPACK serves them all.
    `shares` has a row for each drift, with the share of each measurement's variance that drifts.
    """

    def __init__(self, gaps: np.ndarray, memories: np.ndarray, shares: np.ndarray) -> None:
        from scipy.linalg import cholesky_banded

        inherited, kept = _inheritance(gaps, memories[:, None])
        self._inherited, self._kept = inherited[..., None], kept[..., None]
        shares = np.broadcast_to(shares, kept.shape)
        self._roots = np.sqrt(shares)[..., None]
        fresh = 1 / shares - 1  # the variance without memory, in units of the drift's
        diagonal = 1 + (fresh + inherited**2 * np.roll(fresh, 1, axis=1)) / kept**2
        below = -np.roll(inherited / kept, -1, axis=1) * fresh / kept
        self._factor = cholesky_banded([diagonal.ravel(), below.ravel()], lower=True, check_finite=False)
        # Half the logarithm of each determinant of the correlations.
        self.nats = np.log(kept * self._factor[0].reshape(kept.shape) * np.sqrt(shares)).sum(axis=1)

    def __call__(self, columns: np.ndarray) -> np.ndarray:
        """By drift, row and column."""
        from scipy.linalg.lapack import dtbtrs

        scaled = columns / self._roots
        new = (scaled - self._inherited * np.roll(scaled, 1, axis=1)) / self._kept
        return dtbtrs(self._factor, new.reshape(-1, columns.shape[1]), uplo="L")[0].reshape(new.shape)


def _inheritance(gaps: np.ndarray, memory: np.ndarray | float) -> tuple[np.ndarray, np.ndarray]:
    """For each row in time: its correlation with the one before, and the deviation of what is new in it."""
    return np.exp(-gaps / memory), np.sqrt(np.maximum(-np.expm1(-2 * gaps / memory), 1e-12))


def _series_of(table: Table, times: np.ndarray) -> np.ndarray:
    """Each row's group. Without groups, a category that tells apart all rows of equal times, such as their site."""
    _, places, ties = np.unique(times, return_inverse=True, return_counts=True)
    if not table.series.any():
        for category in table.categories:
            levels = len(category.levels)
            if 1 < levels <= ties.max() and len(np.unique(places * levels + category.codes)) == len(times):
                return category.codes
    return table.series


class Timeline:
    def __init__(self, table: Table) -> None:
        times = table.order if table.times is None else table.times
        assert times is not None
        series = _series_of(table, times)
        # Replicates take a random order that does not depend on the one they came in.
        ranked = np.lexsort([table.y, times, series])
        ties = np.random.default_rng(0).random(len(ranked))
        self.order = ranked[np.lexsort([ties, times[ranked], series[ranked]])]
        self.times = times
        is_first = np.diff(series[self.order], prepend=-1) != 0
        gaps = np.where(is_first, math.inf, np.diff(times[self.order], prepend=0.0))
        proper = gaps[(gaps > 0) & ~is_first]
        self.typical_gap = float(np.median(proper)) if len(proper) else 1.0
        self.gaps = np.where(gaps > 0, gaps, _GAP_OF_A_TIE * self.typical_gap)
        self._has_replicates = not gaps.all()
        # Pure drift would make replicates equal, so a fit is whitened as if they followed each other.
        self.steps = np.where(gaps > 0, gaps, self.typical_gap)
        self.span = max(float(np.ptp(times)), self.typical_gap)

    def series(self) -> list[np.ndarray]:
        """Each group's rows, in the order of time."""
        return np.split(self.order, np.flatnonzero(self.gaps == math.inf)[1:])

    def correlation(self, memory: float) -> float:
        """Of typical neighbours, if all of the noise drifts."""
        return math.exp(-self.typical_gap / memory) if memory else 0.0

    def independent_share(self, memory: float, share: float = 1.0) -> float:
        """For a slow effect, how many independent rows one row is worth."""
        correlation = self.correlation(memory)
        return 1 / (1 + 2 * share * correlation / (1 - correlation))

    def whitener(self, memory: float) -> "csr_array":
        """The matrix that makes pure drift independent, and keeps its size and the order of the rows."""
        from scipy.sparse import csr_array

        (inherited, kept), order = _inheritance(self.steps, memory), self.order
        places = np.tile(order, 2), np.append(order, np.roll(order, 1))
        return csr_array((np.append(1 / kept, -inherited / kept), places), (len(order),) * 2)

    def innovations(
        self, columns: np.ndarray, memory: float, shares: np.ndarray | float
    ) -> tuple[np.ndarray, float]:
        """The columns made independent, in the order of time, when these shares of their rows' variances drift.

        Also returns half the logarithm of the correlations' determinant.
        """
        in_order = np.broadcast_to(shares, len(self.order))[self.order]
        whitening = _Whitening(self.gaps, np.array([memory]), in_order)
        return whitening(columns[self.order])[0], float(whitening.nats[0])

    def covariance_along(self, columns: np.ndarray, memory: float, shares: np.ndarray) -> np.ndarray:
        """Cᵀ R C, where R has the correlations of rows of whose variances these shares drift."""
        from scipy.linalg.lapack import dtbtrs

        inherited, kept = _inheritance(self.gaps, memory)
        drifting = (columns * np.sqrt(shares)[:, None])[self.order]
        summed = dtbtrs(np.array([-inherited / kept, 1 / kept]), drifting)[0]
        return summed.T @ summed + columns.T @ (columns * (1 - shares)[:, None])

    def _whitenings(
        self,
        memories: np.ndarray,
        shares: np.ndarray,
        by_row: np.ndarray | float,
        columns: int,
        by_steps: bool = False,
    ) -> Iterator[_Whitening]:
        """For these drifts, in batches that fit into memory."""
        size = max(_MOST_CELLS_AT_ONCE // (len(self.gaps) * columns), 1)
        for first in range(0, len(memories), size):
            batch = slice(first, first + size)
            yield _Whitening(
                self.steps if by_steps else self.gaps, memories[batch], shares[batch, None] * by_row
            )

    @cached_property
    def _tried(self) -> tuple[np.ndarray, np.ndarray, list[_Whitening]]:
        """The criterion's memories and shares, and for a table of modest size their whitening."""
        tried = _SHARES_WITH_REPLICATES if self._has_replicates else _DRIFTING_SHARES
        memories, shares = map(np.ravel, np.meshgrid(_MEMORIES * self.typical_gap, tried))
        is_small = len(memories) * len(self.gaps) <= _MOST_CELLS_AT_ONCE
        return memories, shares, list(self._whitenings(memories, shares, 1.0, 1)) if is_small else []

    def likeliest(self, residuals: np.ndarray, nats_of: Callable[[float], float]) -> Remembered:
        """`nats_of` gives the rows' nats if their sum of squares is multiplied by a number."""
        memories, shares, kept = self._tried
        ordered = residuals[self.order, None] / np.linalg.norm(residuals)
        parts = [
            (np.sum(whitening(ordered) ** 2, axis=(1, 2)), whitening.nats)
            for whitening in kept or self._whitenings(memories, shares, 1.0, 1)
        ]
        shrinkages, determinants = np.concatenate(parts, axis=1)
        best = np.argmin(np.array(list(map(nats_of, shrinkages.tolist()))) + determinants)
        return Remembered(*(float(part[best]) for part in (memories, shares, shrinkages, determinants)))


class Residuals(NamedTuple):
    """A fit's residuals, from which its drift is read by restricted likelihood.

    The plain likelihood finds too little drift, since a fit follows some of it.
    """

    timeline: Timeline
    values: np.ndarray
    directions: np.ndarray  # along which the fit could move them
    shares: np.ndarray  # of each one's variance that could drift
    rows: float  # that they are worth
    is_known: bool  # whether they have a deviation of 1

    @property
    def _freedom(self) -> float:
        return self.rows - self.directions.shape[1]

    @property
    def can_show_drift(self) -> bool:
        is_finite = np.isfinite(self.values).all() and np.isfinite(self.directions).all()
        return bool(is_finite and self._freedom >= 3 and self.values.any())

    @property
    def have_alike_neighbours(self) -> bool:
        """A quick look, which spares most independent noise the search for its drift."""
        ordered = self.values[self.timeline.order]
        # A fit makes neighbours less alike, by about one part in the rows for each parameter.
        correlation = ordered[1:] @ ordered[:-1] / (ordered @ ordered) + self.directions.shape[1] / self.rows
        return bool(correlation > self.rows**-0.5)

    def _nats(
        self, memories: np.ndarray, shares: np.ndarray, by_steps: bool = False
    ) -> tuple[np.ndarray, np.ndarray]:
        """Under each of these drifts, with the noise's variance."""
        order = self.timeline.order
        columns = np.column_stack([self.directions, self.values])[order]
        parts = []
        for whitening in self.timeline._whitenings(
            memories, shares, self.shares[order], columns.shape[1], by_steps
        ):
            lengths = np.abs(np.diagonal(np.linalg.qr(whitening(columns), "r"), axis1=1, axis2=2))
            rest = lengths[:, -1]
            of_noise = 0.5 * rest**2 if self.is_known else self._freedom * np.log(rest)
            variances = np.ones(len(rest)) if self.is_known else rest**2 / self._freedom
            parts.append((of_noise + np.log(lengths[:, :-1]).sum(axis=1) + whitening.nats, variances))
        nats, variances = np.concatenate(parts, axis=1)
        return nats, variances

    def likeliest_memory(self) -> float:
        """Of pure drift, which is what a fit is whitened by."""
        from scipy.optimize import minimize_scalar

        def nats(log_memory: float) -> float:
            return float(self._nats(np.exp([log_memory]), np.ones(1), by_steps=True)[0][0])

        # No memory beyond the length of the series can be told from a trend.
        low, high = math.log(_SHORTEST_MEMORY * self.timeline.typical_gap), math.log(self.timeline.span)
        found = minimize_scalar(nats, bounds=(low, high), options={"xatol": 1e-3})
        return math.exp(found.x) if found.x > low + 0.01 else 0.0

    def possible_drifts(self) -> Drifts:
        """The posterior, on a grid that closes in where many rows make it narrow."""
        gap = self.timeline.typical_gap
        low = np.array([math.log(_SHORTEST_MEMORY * gap), 0.0])
        high = np.array([math.log(_LONGEST_MEMORY * self.timeline.span), _LARGEST_OWN_DEVIATION])
        cells = np.array(list(np.ndindex(_GRID))) + 0.5
        for _ in range(4):
            step = (high - low) / _GRID
            points = low + cells * step
            memories, shares = np.exp(points[:, 0]), 1 - points[:, 1] ** 2
            nats, variances = self._nats(memories, shares)
            is_possible = nats < nats.min() + _NEGLIGIBLE_NATS
            low = np.maximum(points[is_possible].min(axis=0) - step, low)
            high = np.minimum(points[is_possible].max(axis=0) + step, high)
            if np.prod((high - low) / step / _GRID) > 0.5:
                break
        chances = np.exp(nats.min() - nats[is_possible])
        independent = self._nats(np.array([1e-6 * gap]), np.ones(1), by_steps=True)[0][0]
        possible = memories[is_possible], shares[is_possible], variances[is_possible]
        return Drifts(*possible, chances / chances.sum(), float(independent - nats.min()))
