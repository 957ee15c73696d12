"""What a climb knows between its jobs."""

import math
from dataclasses import dataclass, field

import numpy as np

from ...engine.local.climb import FAVOURITES
from ..schedule.storable import storable
from .climb_job import FEWEST_ROWS, KEPT_FAVOURITES, Climbed, Subsample
from .local_search import Formula, width_for

EXACT = 1e-22  # a misfit that only rounding explains
_CHANCE_TO_EXPLORE_AGAIN = 0.25
# A full queue is explored in this many jobs, up to the small size and above it.
_SMALL_SIZE, _JOBS_FOR_SMALL_QUEUE, _JOBS_FOR_LARGE_QUEUE = 10, 8, 50
# Each structure that was tried sets one bit. With this many bits for each, few new ones pass for old ones.
_FITS_PER_SECOND, _BITS_PER_FIT = 300_000, 12


@storable
@dataclass
class Archive:
    """What one climb knows: for each size the best formulas that are not yet explored, and what has been tried."""

    subsample: Subsample
    queues: list[list[Formula]]
    thresholds: np.ndarray
    tried: np.ndarray
    seconds_left: float
    best: dict[int, Formula] = field(default_factory=dict)  # explored or not
    favourites: list[float] = field(default_factory=list)  # their priced misfits
    # The scores of the pool's candidates that it was given, so that none is fitted twice.
    heard_of: list[float] = field(default_factory=list)

    @classmethod
    def empty(cls, subsample: Subsample, sizes: int, seconds: float) -> "Archive":
        bits = _BITS_PER_FIT * _FITS_PER_SECOND * seconds * FEWEST_ROWS / subsample.rows
        tried = np.zeros(2 ** min(max(int(bits / 64).bit_length(), 10), 18), np.int64)
        return cls(subsample, [[] for _ in range(sizes)], np.full(sizes, math.inf), tried, seconds)

    def __getstate__(self) -> tuple[dict[str, object], np.ndarray, np.ndarray]:
        """Archives are most of a lane's state. Plain tuples are pickled faster, and most bytes of `tried` are 0."""
        queues, tried = [list(map(tuple, queue)) for queue in self.queues], self.tried.view(np.uint8)
        is_set = tried != 0
        return self.__dict__ | {"queues": queues, "tried": None}, np.packbits(is_set), tried.compress(is_set)

    def __setstate__(self, state: tuple[dict[str, object], np.ndarray, np.ndarray]) -> None:
        fields, are_set, set_bytes = state
        self.__dict__.update(fields)
        self.queues = [list(map(Formula._make, queue)) for queue in self.queues]
        self.tried = np.zeros(len(are_set), np.int64)
        self.tried.view(np.uint8)[np.flatnonzero(np.unpackbits(are_set).view(bool))] = set_bytes

    @property
    def records(self) -> np.ndarray:
        return np.array(
            [
                self.best[size].misfit if size in self.best else math.inf
                for size in range(len(self.thresholds))
            ]
        )

    def take_parents(self, seed: int) -> list[Formula]:
        """Takes out the best of each size. Small formulas are quickly explored, so more of them go.

        Every job draws other terms, so the very best are explored again now and then.
        """
        again = np.random.default_rng(seed).random(len(self.thresholds)) < _CHANCE_TO_EXPLORE_AGAIN
        parents = [formula for size, formula in self.best.items() if again[size] and self.thresholds[size]]
        for size, queue in enumerate(self.queues):
            jobs = _JOBS_FOR_SMALL_QUEUE if size <= _SMALL_SIZE else _JOBS_FOR_LARGE_QUEUE
            count = max(width_for(self.subsample.rows) // jobs, 1)
            parents += queue[:count]
            del queue[:count]
        return parents

    def close_above(self, size: int) -> None:
        """No larger formula is queued or explored from now on."""
        self.thresholds = np.where(np.arange(len(self.thresholds)) > size, 0.0, self.thresholds)
        self.queues[size + 1 :] = [[] for _ in self.queues[size + 1 :]]

    def merge(self, climbed: Climbed) -> list[Formula]:
        """Returns the new records."""
        self.tried = self.tried | climbed.tried
        self.thresholds = self.thresholds.copy()
        self.favourites = sorted([*self.favourites, *(priced for priced, _ in climbed.favourites)])[
            :KEPT_FAVOURITES
        ]
        if len(self.favourites) == KEPT_FAVOURITES:
            self.thresholds[FAVOURITES] = self.favourites[-1]
        width = width_for(self.subsample.rows)
        for formula in climbed.unexplored:
            self.queues[formula.size].append(formula)
        records = [formula for formula in climbed.best if formula <= self.best.get(formula.size, formula)]
        for formula in records:
            self.best[formula.size] = formula
            if formula.misfit <= EXACT:
                self.close_above(formula.size)
        for size, queue in enumerate(self.queues):
            queue.sort()
            if not self.thresholds[size]:
                queue.clear()
            elif len(queue) > width:
                del queue[width:]
                self.thresholds[size] = min(self.thresholds[size], queue[-1].misfit)
        return records
