"""One search from start to finish, as the estimators and the standalone functions run it."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

import numpy as np
from threadpoolctl import threadpool_limits

from ..engine.machine.compilation import load_kernels
from ..evolution.logbook import Logbook
from ..runtime.interrupts import watching
from ..runtime.work import clock, metered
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


@contextmanager
def searching() -> Iterator[float]:
    """The surroundings of a search. Yields the time at which its budget started."""
    # Compiling, once after installation, is no part of the budget.
    started = time.monotonic() + load_kernels()
    with watching(raising=False), threadpool_limits(1), np.errstate(all="ignore"):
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
    end, is_timed = options.end, options.end < math.inf
    options.end -= _finishing_seconds(problem, end - options.started) if is_timed else 0.0
    fresh = Schedule(roots, seed)
    state = (
        checkpoints.resume(options.checkpoint, problem, fresh) if options.checkpoint else SearchState(fresh)
    )
    logbook = Runner(problem, state, options).run()
    roots = state.schedule.roots
    work = seconds_for(options.max_evaluations or DEFAULT_EVALUATIONS, problem)
    # Without a limit on time the finishing counts its work, so that its result is the same everywhere.
    with nullcontext() if is_timed else metered():
        if not is_timed:
            end = clock() + _LEAST_FINISHING_SECONDS * len(roots) + _finishing_seconds(problem, work)
        if logbook.stop_reason == "interrupted":
            end = min(end, clock() + _SECONDS_AFTER_INTERRUPT)
        return [
            finish(problem, root, clock() + (end - clock()) / (len(roots) - place))
            for place, root in enumerate(roots)
        ], logbook
