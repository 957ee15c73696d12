"""What an evaluator has done, counted in the parent process wherever the work ran."""

import threading
import uuid
import weakref
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple


class Tally(NamedTuple):
    token: str
    evaluations: int
    value_passes: int
    jacobian_passes: int
    improvements: list[float]


_by_token: "weakref.WeakValueDictionary[str, Counts]" = weakref.WeakValueDictionary()
_collected: ContextVar[list[Tally] | None] = ContextVar("collected", default=None)
_lock = threading.Lock()


class Counts:
    """Running totals of one `CoNLS`.

    Attributes
    ----------
    evaluations, fits
        Trees evaluated, and those among them that CO-NLS was applied to.
    value_passes, jacobian_passes
        Passes over the rows.
    improvement
        The total gain in the objective from fitting.
    """

    def __init__(self) -> None:
        self.evaluations = self.fits = self.value_passes = self.jacobian_passes = 0
        self.improvement = 0.0
        self._recent: deque[float] = deque(maxlen=200_000)
        self.token = uuid.uuid4().hex
        _by_token[self.token] = self

    def record(
        self, evaluations: int, value_passes: int, jacobian_passes: int, improvements: list[float]
    ) -> None:
        tally = Tally(self.token, evaluations, value_passes, jacobian_passes, improvements)
        collected = _collected.get()
        if collected is not None:
            collected.append(tally)
            return
        with _lock:
            self.evaluations += evaluations
            self.fits += len(improvements)
            self.value_passes += value_passes
            self.jacobian_passes += jacobian_passes
            self.improvement += sum(improvements)
            self._recent.extend(improvements)

    def take_improvements(self) -> list[float]:
        """The gain of each fit since the last call, in ascending order."""
        with _lock:
            recent = sorted(self._recent)
            self._recent.clear()
        return recent

    def __getstate__(self) -> dict[str, object]:
        return self.__dict__ | {"_recent": deque(maxlen=self._recent.maxlen)}

    def __repr__(self) -> str:
        return f"Counts(evaluations={self.evaluations}, fits={self.fits}, improvement={self.improvement:.6g})"


@contextmanager
def collecting() -> Iterator[list[Tally]]:
    """Hold back what a worker counts, for `deliver` in the parent."""
    collected: list[Tally] = []
    token = _collected.set(collected)
    try:
        yield collected
    finally:
        _collected.reset(token)


def deliver(tallies: list[Tally]) -> None:
    for tally in tallies:
        if (counts := _by_token.get(tally.token)) is not None:
            counts.record(tally.evaluations, tally.value_passes, tally.jacobian_passes, tally.improvements)
