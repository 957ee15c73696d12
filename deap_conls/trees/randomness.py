"""The random numbers of every operator.

As in DEAP they come from the `random` module, so `random.seed` repeats a run. Inside `seeded`
they come from a generator private to the thread, so that fits can run side by side.
"""

import random
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import cast

_generator: ContextVar[random.Random] = ContextVar(
    "generator",
    default=cast(random.Random, random),  # noqa: B039
)
generator = _generator.get


@contextmanager
def seeded(seed: int | str | None) -> Iterator[None]:
    token = _generator.set(random.Random(seed))
    try:
        yield
    finally:
        _generator.reset(token)
