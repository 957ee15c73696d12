"""Drift, which is noise with a memory: its correlation falls as exp(-gap/memory) within each group.

That is an Ornstein-Uhlenbeck process, so subtracting what each row inherits from the one before makes it independent.
On even times this is AR(1), and the subtraction is Prais and Winsten's.
Where only a share of a row's variance drifts, that subtraction leaves a tridiagonal covariance.
"""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ...data.tables import Table

if TYPE_CHECKING:
    from scipy.sparse import csr_array

# The memories that are tried, in typical gaps: from a correlation of 0.08 between neighbours to one of 0.998.
_MEMORIES = np.geomspace(0.4, 500, 16)
_SHORTEST_MEMORY = 0.2  # in typical gaps; neighbours then correlate by less than 0.01


class Remembered(NamedTuple):
    """What the likeliest memory makes of some residuals."""

    memory: float = 0.0
    shrinkage: float = 1.0  # of the sum of squares
    nats: float = 0.0  # half the logarithm of the correlations' determinant


class Timeline:
    def __init__(self, table: Table) -> None:
        assert table.times is not None
        self.order = np.lexsort([table.times, table.series])
        is_first = np.diff(table.series[self.order], prepend=-1) != 0
        self.gaps = np.where(is_first, math.inf, np.diff(table.times[self.order], prepend=0.0))
        self.typical_gap = float(np.median(self.gaps[~is_first])) if not is_first.all() else 1.0
        self.span = max(float(np.ptp(table.times)), self.typical_gap)
        self.memories = _MEMORIES * self.typical_gap
        self._inherited, self._kept = self._shares(self.memories[:, None])

    def _shares(self, memory: np.ndarray | float) -> tuple[np.ndarray, np.ndarray]:
        """For each row in time: its correlation with the one before, and the deviation of what is new in it."""
        return np.exp(-self.gaps / memory), np.sqrt(np.maximum(-np.expm1(-2 * self.gaps / memory), 1e-12))

    def correlation(self, memory: float) -> float:
        """Of typical neighbours."""
        return math.exp(-self.typical_gap / memory) if memory else 0.0

    def independent_share(self, memory: float) -> float:
        """For a slow effect, how many independent rows one row is worth."""
        return (1 - self.correlation(memory)) / (1 + self.correlation(memory))

    def whitener(self, memory: float) -> "csr_array":
        """The matrix that makes the noise independent, and keeps its size and the order of the rows."""
        from scipy.sparse import csr_array

        (inherited, kept), order = self._shares(memory), self.order
        places = np.tile(order, 2), np.append(order, np.roll(order, 1))
        return csr_array((np.append(1 / kept, -inherited / kept), places), (len(order),) * 2)

    def _innovations(
        self, columns: np.ndarray, memory: float, shares: np.ndarray
    ) -> tuple[np.ndarray, float]:
        """The columns made independent, in the order of time, when these shares of their rows' variances drift.

        Also returns half the logarithm of the correlations' determinant, up to a constant.
        """
        from scipy.linalg import cholesky_banded, solve_banded

        inherited, kept = self._shares(memory)
        shares = shares[self.order]
        ordered = columns[self.order] / np.sqrt(shares)[:, None]
        new = (ordered - inherited[:, None] * np.roll(ordered, 1, axis=0)) / kept[:, None]
        fresh = 1 / shares - 1  # the variance without memory, in units of the drift's
        diagonal = 1 + (fresh + inherited**2 * np.roll(fresh, 1)) / kept**2
        below = -np.roll(inherited / kept, -1) * fresh / kept
        root = cholesky_banded([diagonal, below], lower=True)
        return solve_banded((1, 0), root, new), float(np.log(kept * root[0]).sum())

    def covariance_along(self, columns: np.ndarray, memory: float, shares: np.ndarray) -> np.ndarray:
        """Cᵀ R C, where R has the correlations of rows of whose variances these shares drift."""
        from scipy.linalg import solve_banded

        inherited, kept = self._shares(memory)
        drifting = (columns * np.sqrt(shares)[:, None])[self.order]
        summed = solve_banded((0, 1), [-inherited / kept, 1 / kept], drifting)
        return summed.T @ summed + columns.T @ (columns * (1 - shares)[:, None])

    def restricted_memory(
        self, residuals: np.ndarray, directions: np.ndarray, shares: np.ndarray, rows: float, is_known: bool
    ) -> float:
        """The likeliest, by restricted likelihood. The plain one finds too little, since a fit follows some of the drift.

        The fit could move the residuals along `directions`. They are worth this many `rows`, and have a
        deviation of 1 if the size of the noise `is_known`.
        """
        from scipy.optimize import minimize_scalar

        columns = np.column_stack([directions, residuals])
        freedom = rows - directions.shape[1]
        if freedom < 3 or not np.isfinite(columns).all():
            return 0.0

        def nats(log_memory: float) -> float:
            whitened, half_log_determinant = self._innovations(columns, math.exp(log_memory), shares)
            *fitted, rest = np.abs(np.diag(np.linalg.qr(whitened, "r")))
            of_noise = 0.5 * rest**2 if is_known else freedom * np.log(rest)
            return float(of_noise + np.log(fitted).sum()) + half_log_determinant

        # No memory beyond the length of the series can be told from a trend.
        low, high = math.log(_SHORTEST_MEMORY * self.typical_gap), math.log(self.span)
        found = minimize_scalar(nats, bounds=(low, high), options={"xatol": 1e-3})
        return math.exp(found.x) if found.x > low + 0.01 else 0.0

    def likeliest(self, residuals: np.ndarray, nats_of: Callable[[float], float]) -> Remembered:
        """`nats_of` gives the rows' nats if their sum of squares is multiplied by a number."""
        ordered = residuals[self.order]
        whitened = (ordered - self._inherited * np.roll(ordered, 1)) / self._kept
        shrinkages, determinants = (
            np.sum(whitened**2, axis=1) / (ordered @ ordered),
            np.log(self._kept).sum(axis=1),
        )
        nats = np.array(list(map(nats_of, shrinkages.tolist()))) + determinants
        best = int(np.clip(nats.argmin(), 1, len(nats) - 2))
        # The lowest point of a parabola through three of them.
        before, here, after = nats[best - 1 : best + 2]
        bend = before - 2 * here + after
        step = (
            float(np.clip((before - after) / (2 * bend), -1, 1))
            if bend > 0
            else math.copysign(1, before - after)
        )
        memory = float(self.memories[best] * (_MEMORIES[1] / _MEMORIES[0]) ** step)
        inherited, kept = self._shares(memory)
        shrinkage = float(
            np.sum(((ordered - inherited * np.roll(ordered, 1)) / kept) ** 2) / (ordered @ ordered)
        )
        return Remembered(memory, shrinkage, float(np.log(kept).sum()))
