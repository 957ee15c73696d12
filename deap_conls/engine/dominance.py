"""Non-dominated sorting and crowding distances. Larger values are better in every column."""

import numpy as np

from .machine.compilation import kernel
from .machine.signatures import FloatTable, Integers


@kernel
def _ranks_in_order(values: FloatTable, relaxed: bool) -> Integers:
    # Rows come best first, so a row can be dominated only by earlier ones. Whatever a front
    # dominates, all fronts before it dominate too, which allows a binary search.
    count, objectives = values.shape
    ranks, last, previous = np.empty(count, np.int64), np.empty(count, np.int64), np.empty(count, np.int64)
    fronts = 0
    for i in range(count):
        low, high = 0, fronts
        while low < high:
            middle = (low + high) // 2
            member, dominated = last[middle], False
            while member >= 0 and not dominated:
                no_worse, better = True, relaxed
                for m in range(objectives):
                    no_worse &= values[member, m] >= values[i, m]
                    better |= values[member, m] > values[i, m]
                member, dominated = previous[member], no_worse and better
            low, high = (middle + 1, high) if dominated else (low, middle)
        ranks[i], previous[i], last[low] = low, last[low] if low < fronts else -1, i
        fronts = max(fronts, low + 1)
    return ranks


def pareto_ranks(values: np.ndarray, relaxed: bool) -> np.ndarray:
    """The front of each row, from 0. If `relaxed`, the earlier of two equal rows dominates."""
    order = np.lexsort(-values.T[::-1])
    ranks = np.empty(len(values), np.int64)
    ranks[order] = _ranks_in_order(np.ascontiguousarray(values[order], float), bool(relaxed))
    return ranks


def crowding_distances(values: np.ndarray, ranks: np.ndarray) -> np.ndarray:
    """Within each front, the sum of the gaps around a row; infinite at the ends."""
    distances = np.zeros(len(values))
    for column in values.T:
        order = np.lexsort((column, ranks))
        ordered, front = column[order], ranks[order]
        first, last = np.searchsorted(front, front), np.searchsorted(front, front, "right") - 1
        span = ordered[last] - ordered[first]
        gaps = np.zeros(len(values))
        inner = np.ones(len(values), bool)
        inner[first] = inner[last] = False
        np.divide(np.roll(ordered, -1) - np.roll(ordered, 1), span, out=gaps, where=inner & (span > 0))
        distances[order] += np.where(inner, gaps, np.inf)
    return distances
