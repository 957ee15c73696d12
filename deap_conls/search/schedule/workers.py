"""Where jobs run: in this thread, on several, or on a Dask cluster."""

import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import AbstractContextManager, contextmanager
from typing import TYPE_CHECKING, Any

import numpy as np

from ...runtime.threads import count_threads
from ...runtime.work import Abandoned, metered
from ..problem import Problem
from .strands import Job

if TYPE_CHECKING:
    from distributed import Client

Done = tuple[Any, float]  # a job's result, and the nominal seconds that it took
# Given the pending jobs, it returns the first one's result, or raises Abandoned once the search is over.
Workers = Callable[[Sequence[Job]], Done]
_LEAST_SECONDS = 5e-4
_POLLING_SECONDS = 0.02
# A kernel's thread would otherwise wait 5 ms for the GIL, again and again, beside a job in Python.
_SWITCH_SECONDS = 1e-4


def run_job(problem: Problem, job: Job, is_abandoned: Callable[[], bool] = bool) -> Done:
    with metered(is_abandoned) as meter, np.errstate(all="ignore"):
        return job(problem), meter.seconds + _LEAST_SECONDS


@contextmanager
def _here(problem: Problem, is_over: Callable[[], bool]) -> Iterator[Workers]:
    yield lambda jobs: run_job(problem, jobs[0], is_over)


@contextmanager
def _threads(problem: Problem, is_over: Callable[[], bool], count: int) -> Iterator[Workers]:
    futures: list[Future[Done]] = []
    closing = threading.Event()
    interval = sys.getswitchinterval()

    def first_result(jobs: Sequence[Job]) -> Done:
        futures.extend(pool.submit(run_job, problem, job, closing.is_set) for job in jobs[len(futures) :])
        while not wait(futures[:1], _POLLING_SECONDS).done:
            if is_over():
                raise Abandoned
        return futures.pop(0).result()

    pool = ThreadPoolExecutor(count, "deap_conls")
    sys.setswitchinterval(min(interval, _SWITCH_SECONDS))
    try:
        yield first_result
    finally:
        closing.set()
        pool.shutdown(cancel_futures=True)
        sys.setswitchinterval(interval)


@contextmanager
def _cluster(problem: Problem, is_over: Callable[[], bool], client: "Client") -> Iterator[Workers]:
    from ...evolution.cluster import Cluster

    futures: list[object] = []

    def first_result(jobs: Sequence[Job]) -> Done:
        futures.extend(cluster.submit(run_job, job) for job in jobs[len(futures) :])
        return cluster.result(futures.pop(0), is_over) or run_job(problem, jobs[0], is_over)

    with Cluster(client, problem) as cluster:
        yield first_result


def workers_for(
    problem: Problem, is_over: Callable[[], bool], n_jobs: int, client: "Client | None"
) -> AbstractContextManager[Workers]:
    if client is not None:
        return _cluster(problem, is_over, client)
    count = count_threads(n_jobs)
    return _here(problem, is_over) if count == 1 else _threads(problem, is_over, count)
