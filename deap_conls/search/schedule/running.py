"""Runs a search until its budget ends, with callbacks, progress, checkpoints and Ctrl-C."""

import math
import time
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING

from ...evolution.logbook import Logbook
from ...evolution.run import Callback
from ...runtime.checkpoint_file import SAVING_INTERVAL, CheckpointFile
from ...runtime.garbage import rare_collections
from ...runtime.interrupts import pressed
from ...runtime.progress import Progress
from ...runtime.work import Abandoned
from ...runtime.workers.calls import Workers
from ..evolution import LOOPS, Island
from ..lanes import marks
from ..lanes.exchange import Exchange, fork
from ..lanes.lane import prepare
from ..problem import SAMPLE_ROWS, Problem
from . import checkpoints
from .checkpoints import SearchState
from .log import SearchLog, leading_model
from .sequence import Schedule
from .strands import Branch

if TYPE_CHECKING:
    from distributed import Client

DEFAULT_EVALUATIONS = 150_000
LAW_LENGTH = 22  # nodes; few laws have more
_SECONDS_PER_EVALUATION = 6.5e-5
_SECONDS_PER_ROW = 3e-8
# The first jobs come on top of a small budget: up to this many times its size, and at most this many evaluations.
_OPENING_FACTOR = 20
_OPENING = 6000
# A search has settled if this share of the default budget has gained nothing.
_PATIENCE = 0.2
_MOST_MISFIT_TO_SETTLE = 0.02
_SAVING_SHARE = 0.05  # the most of the time that saving may take
_SHOWN_TARGETS = 3


def _seconds_per_evaluation(problem: Problem) -> float:
    """An evaluation is about one fit on all rows of the search, with what surrounds it."""
    return _SECONDS_PER_EVALUATION + _SECONDS_PER_ROW * min(len(problem.tasks[0].table.y), 2 * SAMPLE_ROWS)


def seconds_for(evaluations: float, problem: Problem) -> float:
    """The nominal seconds that a budget of evaluations buys."""
    return (evaluations + min(_OPENING_FACTOR * evaluations, _OPENING)) * _seconds_per_evaluation(problem)


@dataclass
class RunOptions:
    """What the user wants of one call, beside the problem."""

    started: float
    end: float = math.inf  # the time by which the jobs must stop
    max_evaluations: int | None = None  # with no end either, the default, which may settle early
    n_jobs: int = 1
    client: "Client | None" = None
    callbacks: Sequence[Callback] = ()
    progress: bool = False
    checkpoint: CheckpointFile | None = None
    has_lanes: bool = False  # whether the strands are those of the plan, which further lanes can have too
    finishing_seconds: float = 0.0  # that are left after the end
    watch: Callable[[float, list[Branch]], None] | None = (
        None  # gets the share used and the roots, after each step
    )


class Runner:
    """One lane opens the search here. If it goes on for long enough, further lanes join it."""

    def __init__(
        self,
        problem: Problem,
        state: SearchState,
        options: RunOptions,
        workers: Workers[Problem] | None = None,
    ) -> None:
        self.problem = problem
        self.state = state
        self.options = options
        self.workers = workers or Workers(problem)
        self._may_settle = options.end == math.inf and options.max_evaluations is None
        self.evaluations = DEFAULT_EVALUATIONS if self._may_settle else options.max_evaluations or math.inf
        self.work = seconds_for(self.evaluations, problem)
        # The time that earlier calls have used counts too.
        self.started = options.started - state.elapsed
        self.end = options.end - state.elapsed
        self.log = SearchLog(problem, state.records, options.callbacks, self.started)
        # An evolutionary algorithm that runs alone counts its individuals, as it does in the toolbox.
        self._has_generations = problem.algorithm in LOOPS and problem.template is None
        self._next_save = options.started + SAVING_INTERVAL
        seconds = self.end - options.started
        self._most_lanes = (
            marks.most_lanes(self.evaluations, seconds, self.workers.most) if options.has_lanes else 1
        )
        self._exchange: Exchange | None = None

    @property
    def schedule(self) -> Schedule:
        return self.state.schedule

    def run(self) -> Logbook:
        options = self.options
        progress = Progress(options.progress, bounded=True)
        try:
            with rare_collections(), suppress(Abandoned):
                while not self._stop_reason() and self._step():
                    progress.show(self._share_used(), self._describe)
                    if options.watch:
                        options.watch(self._share_used(), self.schedule.roots)
                    self._save(at_end=False)
            reason = self._stop_reason() or "exhausted"
            self._end(reason)
            progress.show(
                self._share_used() if reason in ("interrupted", "callback") else 1.0, self._describe, now=True
            )
        finally:
            progress.close()
        if reason == "interrupted":
            warnings.warn("The search was interrupted; the best models so far are kept.", stacklevel=4)
        return self.log.finished(reason)

    def _step(self) -> bool:
        """False if there is nothing left to do."""
        state = self.state
        if self._most_lanes > 1 and self.schedule.spent >= marks.WORKERS_START:
            self.workers.start(prepare, self._most_lanes - 1)
        if self._most_lanes > 1 and not state.lanes and self._has_opened():
            state.schedule, first = fork(self.schedule)
            state.lanes.append(first)
        if not state.lanes:
            return self._step_alone()
        if self._exchange is None:
            self._exchange = Exchange(
                self.problem,
                self.schedule,
                state.lanes,
                self.workers,
                self._most_lanes,
                self.work,
                self.end,
                self.options.finishing_seconds,
                with_caches=self.options.checkpoint is not None,
            )
        if self._exchange.step(self._is_over):
            for root in self.schedule.roots:
                self._log_pool(root)
        return True

    def _has_opened(self) -> bool:
        """Under max_time, no worker that is ready has to wait."""
        if self.end == math.inf:
            return self.schedule.spent >= marks.opening(self._most_lanes)
        return self.schedule.spent >= marks.OPENING or self.workers.count() > 0

    def _end(self, reason: str) -> None:
        """Without a limit on time, legs that are cut off stay out of the checkpoint, which must resume exactly."""
        is_timed = self.end < math.inf
        if not is_timed:
            self._save(at_end=True)
        if self._exchange is not None and reason in ("max_time", "interrupted"):
            self._exchange.cut_off(is_interrupted=reason == "interrupted")
            for root in self.schedule.roots:
                self._log_pool(root)
        self.workers.abandon_calls()
        if is_timed:
            self._save(at_end=True)

    def _evaluations_spent(self) -> int:
        return round(self.schedule.spent / _seconds_per_evaluation(self.problem))

    def _log_pool(self, root: Branch) -> None:
        if root.leader is not None and not self.log.is_stopped:
            self.log.add_pool(root, self._evaluations_spent())

    def _step_alone(self) -> bool:
        """Runs a job, and logs it if it ends a generation or updates a pool. False if there is none left."""
        pools_before = [root.state for root in self.schedule.roots]
        records = len(self.state.records)
        if (turn := self.schedule.step(self.problem, self._is_over)) is None:
            return False
        strand, root = turn.strand, turn.path[0]
        pool_before = pools_before[root.task_key.target]
        if self._has_generations:
            if isinstance(strand, Island):
                self.log.add_generation(strand, root)
        elif root.state is not pool_before:
            self._log_pool(root)
        if not records and self.state.records:  # the first formulas are worth keeping at once
            self._next_save = 0.0
        return True

    def _is_over(self) -> bool:
        """However short the time, the first job of each target runs, so that there is a result."""
        has_begun = all(root.spent for root in self.schedule.roots)
        return pressed() or (has_begun and time.monotonic() >= self.end)

    def _stop_reason(self) -> str | None:
        roots = self.schedule.roots
        if self._is_over():
            return "interrupted" if pressed() else "max_time"
        if self.log.is_stopped:
            return "callback"
        is_spent = self._share_of_work() >= 1 and all(root.spent for root in roots)
        if all(root.is_done or (is_spent and root.state.is_solved) for root in roots):
            return "exact"
        if any(lane.has_ended for lane in self.state.lanes):
            return "exact" if all(root.state.is_solved for root in roots) else "exhausted"
        if self._may_settle and all(root.is_done or self._has_settled(root) for root in roots):
            return "settled"
        return "max_evaluations" if is_spent else None

    def _has_settled(self, root: Branch) -> bool:
        """The longer a formula is, the likelier it only imitates a law, and the longer the wait."""
        if root.leader is None or not root.state.leaves_only_noise:
            return False
        # Much noise can hide a term from the test for patterns, even among many rows.
        if root.leader.misfit > _MOST_MISFIT_TO_SETTLE:
            return False
        patience = _PATIENCE * max(1.0, len(root.leader.tree) / LAW_LENGTH) ** 2
        return root.spent > root.improved_at + patience * self.work / len(self.schedule.roots)

    def _share_of_work(self) -> float:
        if self._has_generations:
            return self.log.evaluations / self.evaluations
        return self.schedule.spent / self.work

    def _share_used(self) -> float:
        return max(self._share_of_work(), (time.monotonic() - self.started) / (self.end - self.started))

    def _describe(self) -> str:
        models = (leading_model(self.problem, root) for root in self.schedule.roots[:_SHOWN_TARGETS])
        return "; ".join(f"{model:.4}" for model in models if model)

    def _save(self, at_end: bool) -> None:
        now = time.monotonic()
        if self.options.checkpoint is not None and (at_end or now >= self._next_save):
            self.state.elapsed = now - self.started
            checkpoints.save(self.options.checkpoint, self.problem, self.state)
            self._next_save = now + max(SAVING_INTERVAL, (time.monotonic() - now) / _SAVING_SHARE)
