"""One search from start to finish, as the estimators and the standalone functions run it."""

import math
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from threadpoolctl import ThreadpoolController

from ..engine.machine.compilation import load_kernels
from ..evolution.logbook import Logbook
from ..runtime.garbage import rare_collections
from ..runtime.interrupts import pressed, watching
from ..runtime.work import clock, metered
from ..runtime.workers.calls import Workers
from ..runtime.workers.choice import workers_for
from .finishing.steps import Finished, finish
from .problem import LARGER_SAMPLE_ROWS, Problem
from .schedule import checkpoints
from .schedule.checkpoints import SearchState
from .schedule.running import DEFAULT_EVALUATIONS, Runner, RunOptions, seconds_for
from .schedule.sequence import Schedule
from .schedule.strands import Branch

_SECONDS_AFTER_INTERRUPT = 0.4
_LEAST_FINISHING_SECONDS = 0.5
# As a share of the budget, and at most in seconds for each target.
_FINISHING, _FINISHING_WITH_LEVELS = (0.08, 2.5), (0.25, 6.0)
_MOST_SHARE_FOR_ROWS = 0.25
# Up to a second goes to scoring on the larger sample, and beyond that the passes over all rows count.
_SECONDS_PER_SAMPLED_ROW, _SECONDS_PER_ROW = 1 / LARGER_SAMPLE_ROWS, 4e-6
_SHARE_OF_A_TURN = 0.7  # that a worker is given, since finishing passes its deadline a little


class _Allowance(NamedTuple):
    """For finishing. Without a limit on time it counts its work, so that its result is the same everywhere."""

    seconds: float
    is_metered: bool


@lru_cache(maxsize=1)
def _thread_pools(modules: int) -> ThreadpoolController:
    """Finding them takes 10 ms, and only an import brings a new one. So the count of `modules` is the cache's key."""
    return ThreadpoolController()


@contextmanager
def searching() -> Iterator[float]:
    """The surroundings of a search. Yields the time at which its budget started."""
    # Compiling, once after installation, is no part of the budget.
    started = time.monotonic() + load_kernels()
    with (
        watching(raising=False),
        _thread_pools(len(sys.modules)).limit(limits=1),
        rare_collections(),
        np.errstate(all="ignore"),
    ):
        yield started


def _finishing_seconds(problem: Problem, budget: float) -> float:
    """Finishing takes longer on more rows, and with constants by level."""
    table, targets = problem.tasks[0].table, len(problem.tasks)
    rows = len(table.y) * targets
    share, most = _FINISHING_WITH_LEVELS if table.categories else _FINISHING
    for_rows = min(
        _MOST_SHARE_FOR_ROWS * budget, 1 + _SECONDS_PER_ROW * rows, _SECONDS_PER_SAMPLED_ROW * rows
    )
    return min(share * budget, most * targets) + for_rows


def search(
    problem: Problem, roots: list[Branch], seed: int, options: RunOptions
) -> tuple[list[Finished], Logbook]:
    """Runs until `options.end` at the latest, with the finishing. Returns a result for each target."""
    end = options.end
    if end < math.inf:
        options.finishing_seconds = _finishing_seconds(problem, end - options.started)
        options.end -= options.finishing_seconds
    fresh = Schedule(roots, seed)
    state = (
        checkpoints.resume(options.checkpoint, problem, fresh) if options.checkpoint else SearchState(fresh)
    )
    with workers_for(problem, options.n_jobs, options.client) as workers:
        logbook = Runner(problem, state, options, workers).run()
        roots = state.schedule.roots
        if end < math.inf:
            allowance = _Allowance(end - time.monotonic(), is_metered=False)
        else:
            work = seconds_for(options.max_evaluations or DEFAULT_EVALUATIONS, problem)
            seconds = _LEAST_FINISHING_SECONDS * len(roots) + _finishing_seconds(problem, work)
            allowance = _Allowance(seconds, is_metered=True)
        if logbook.stop_reason == "interrupted":
            allowance = _Allowance(min(allowance.seconds, _SECONDS_AFTER_INTERRUPT), is_metered=False)
        elif state.lanes and len(roots) > 1 and problem.is_small:
            return _finish_side_by_side(workers, roots, allowance), logbook
        return _finish_in_turn(problem, (roots, allowance)), logbook


def _finish_in_turn(
    problem: Problem, order: tuple[list[Branch], _Allowance], is_abandoned: Callable[[], bool] = bool
) -> list[Finished]:
    roots, allowance = order
    with metered(is_abandoned) if allowance.is_metered else nullcontext():
        end = clock() + allowance.seconds
        return [
            finish(problem, root, clock() + (end - clock()) / (len(roots) - place))
            for place, root in enumerate(roots)
        ]


def _finish_side_by_side(
    workers: Workers[Problem], roots: list[Branch], allowance: _Allowance
) -> list[Finished]:
    """The targets that are left when the time is up, or after Ctrl-C, are finished here and quickly."""
    end = math.inf if allowance.is_metered else time.monotonic() + allowance.seconds
    if allowance.is_metered:
        seconds = allowance.seconds / len(roots)
    elif workers.count() and workers.delay < allowance.seconds / 2:
        turns = math.ceil(len(roots) / workers.places())
        seconds = _SHARE_OF_A_TURN * (allowance.seconds - workers.delay) / turns
    else:
        return _finish_in_turn(workers.shared, (roots, allowance))
    orders = [([root], allowance._replace(seconds=seconds)) for root in roots]
    done = [
        one for (one,) in workers.map(_finish_in_turn, orders, lambda: pressed() or time.monotonic() > end)
    ]
    return done + _finish_in_turn(workers.shared, (roots[len(done) :], allowance._replace(seconds=0.0)))
