"""Work, counted in nominal seconds: what it would take on one core of a recent machine.

A job must give the same result on any machine, so inside `metered` the `clock` counts work and not
time. Code with a deadline then stops at the same point everywhere.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass


class Abandoned(BaseException):
    """Ends work whose result nobody waits for any more."""


@dataclass
class Meter:
    is_abandoned: Callable[[], bool]
    seconds: float = 0.0


_meter: ContextVar[Meter | None] = ContextVar("meter", default=None)


def charge(seconds: float) -> None:
    if (meter := _meter.get()) is not None:
        meter.seconds += seconds
        if meter.is_abandoned():
            raise Abandoned


def clock() -> float:
    """The work so far where that is metered, and otherwise the time."""
    meter = _meter.get()
    return time.monotonic() if meter is None else meter.seconds


def after(share: float, end: float) -> float:
    """The moment on the `clock` when this share of what is left has passed."""
    return clock() + share * max(end - clock(), 0.0)


@contextmanager
def metered(is_abandoned: Callable[[], bool] = bool) -> Iterator[Meter]:
    token = _meter.set(meter := Meter(is_abandoned))
    try:
        yield meter
    finally:
        _meter.reset(token)
