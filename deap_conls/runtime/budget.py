"""Limits on time and evaluations."""

import math
import time

from . import interrupts
from .checks import check_count, check_range
from .work import charge

_SECONDS_PER_BATCH = 0.2


class Stop(Exception):
    """Ends a search, which then returns what it has."""

    def __init__(self, reason: str) -> None:
        self.reason = reason


class Budget:
    def __init__(self, max_time: float | None, max_evaluations: int | None) -> None:
        if max_time is not None:
            check_range("max_time", max_time, 0, above_low=True)
        if max_evaluations is not None:
            check_count("max_evaluations", max_evaluations, 1)
        self.max_time = math.inf if max_time is None else max_time
        self.max_evaluations = math.inf if max_evaluations is None else max_evaluations
        self.bounded = max_time is not None or max_evaluations is not None
        self.evaluations = 0
        self.started = time.monotonic()
        self._batch = 4

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self.started

    @property
    def deadline(self) -> float:
        return self.started + self.max_time

    @property
    def share_used(self) -> float:
        return max(self.elapsed / self.max_time, self.evaluations / self.max_evaluations)

    def check(self) -> None:
        if self.evaluations and interrupts.pressed():
            charge(0.0)  # within a job, this abandons it
            raise KeyboardInterrupt
        if self.evaluations >= self.max_evaluations:
            raise Stop("max_evaluations")
        # However short the time, something is evaluated, so that there is a result.
        if self.evaluations and self.elapsed >= self.max_time:
            raise Stop("max_time")

    def next_batch(self) -> int:
        """How many individuals to evaluate before the next look at the clock."""
        self.check()
        return int(min(self._batch, self.max_evaluations - self.evaluations))

    def spend(self, evaluations: int, seconds: float) -> None:
        self.evaluations += evaluations
        # A pool's overhead must not shrink the batches where no clock is being watched.
        target = _SECONDS_PER_BATCH if self.max_time < math.inf else 5 * _SECONDS_PER_BATCH
        affordable = int(evaluations * target / max(seconds, 1e-6))
        if evaluations >= self._batch or seconds > target:
            self._batch = max(4, min(8 * self._batch, affordable))
