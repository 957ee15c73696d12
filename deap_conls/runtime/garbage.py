"""Fewer runs of Python's cycle collector during a search.

Fitting makes a new leaf for every number. At the default threshold that starts full collections,
which find no cycles, take a sixth of a run on small tables, and hold up every thread.
"""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

_THRESHOLD = 200_000


@contextmanager
def rare_collections() -> Iterator[None]:
    before = gc.get_threshold()
    # Of searches that overlap, only the first changes the threshold and puts it back.
    if not 0 < before[0] < _THRESHOLD:
        yield
        return
    gc.set_threshold(_THRESHOLD, *before[1:])
    try:
        yield
    finally:
        gc.set_threshold(*before)
