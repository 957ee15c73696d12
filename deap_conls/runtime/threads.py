"""Threads that share a batch of trees. Each tree's result is its own, so their number changes nothing."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

from .checks import check_count

T = TypeVar("T")
# In rows times fitted trees. Less is done before another thread has woken.
_LEAST_WORK = 4000
# Trees differ in cost, so each thread takes several parts.
_PARTS_PER_THREAD = 3
# A new thread does not inherit this, so work that is already on a thread is not shared again.
_threads: ContextVar[tuple[ThreadPoolExecutor, int] | None] = ContextVar("threads", default=None)


def count_threads(n_jobs: int) -> int:
    """`n_jobs` counts as in joblib: -1 is every core."""
    if isinstance(n_jobs, int) and n_jobs < 0:
        from joblib import cpu_count

        n_jobs = max(1, cpu_count() + 1 + n_jobs)
    check_count("n_jobs", n_jobs, 1)
    return n_jobs


@contextmanager
def sharing_batches(n_jobs: int) -> Iterator[None]:
    """Within this context, `in_parts` uses threads. None outlives it."""
    count = count_threads(n_jobs)
    with ThreadPoolExecutor(count, "deap_conls") as executor:
        token = _threads.set((executor, count) if count > 1 else None)
        try:
            yield
        finally:
            _threads.reset(token)


def in_parts(work: Callable[[slice], T], trees: int, rows: int) -> list[T]:
    """The results of `work` on consecutive slices of the trees."""
    threads = _threads.get()
    parts = min(trees, trees * rows // _LEAST_WORK, _PARTS_PER_THREAD * threads[1]) if threads else 1
    if threads is None or parts < 2:
        return [work(slice(None))]
    return list(
        threads[0].map(work, (slice(trees * k // parts, trees * (k + 1) // parts) for k in range(parts)))
    )
