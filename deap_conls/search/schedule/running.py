"""Runs a schedule until its budget ends, with callbacks, progress, checkpoints and Ctrl-C."""

import math
import time
import warnings
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING

from ...evolution.logbook import Logbook
from ...evolution.run import Callback, Run
from ...results.model import Model, model_of
from ...rewriting.familiar import familiar
from ...runtime.checkpoint_file import CheckpointFile
from ...runtime.garbage import rare_collections
from ...runtime.interrupts import pressed
from ...runtime.progress import Progress
from ...runtime.work import Abandoned
from ..evolution import Evolution, individuals, members_of, toolbox_for
from ..problem import SAMPLE_ROWS, Problem
from . import checkpoints
from .checkpoints import SearchState
from .strands import Branch
from .workers import workers_for

if TYPE_CHECKING:
    from distributed import Client

DEFAULT_EVALUATIONS = 150_000
LAW_LENGTH = 22  # nodes; few laws have more
_SECONDS_PER_EVALUATION, _SECONDS_PER_ROW = 6.5e-5, 3e-8
# The first jobs come on top of a small budget: up to 20 times its size, and at most this many evaluations.
_OPENING = 6000
# A search has settled on a law with a misfit under _EASY if this share of the default budget has gained nothing.
_PATIENCE, _EASY = 0.2, 0.02
# Saving takes at most a twentieth of the time.
_SAVING_INTERVAL, _SAVING_SHARE = 5.0, 0.05


def seconds_for(evaluations: float, problem: Problem) -> float:
    """In nominal seconds. An evaluation is about one fit on all rows of the search, with what surrounds it."""
    rows = min(len(problem.tasks[0].table.y), 2 * SAMPLE_ROWS)
    return (evaluations + min(20 * evaluations, _OPENING)) * (
        _SECONDS_PER_EVALUATION + _SECONDS_PER_ROW * rows
    )


@dataclass
class Session:
    """What the user wants of one call, beside the problem."""

    started: float
    end: float = math.inf  # the time by which the jobs must stop
    max_evaluations: int | None = None  # with no end either, the default, which may settle early
    n_jobs: int = 1
    client: "Client | None" = None
    callbacks: Sequence[Callback] = ()
    progress: bool = False
    checkpoint: CheckpointFile | None = None


class _Generation(Run):
    """What a callback sees after a generation: that island's population, within the whole search."""

    leader: Model | None = None

    @property
    def best_model(self) -> Model | None:
        return self.leader


class Runner:
    def __init__(self, problem: Problem, state: SearchState, session: Session) -> None:
        self.problem, self.state, self.session = problem, state, session
        self.schedule, self.logbook, self._notes = state.schedule, Logbook(), dict[str, object]()
        self._may_settle = session.end == math.inf and session.max_evaluations is None
        evaluations = DEFAULT_EVALUATIONS if self._may_settle else session.max_evaluations or math.inf
        self.work = seconds_for(evaluations, problem)
        # The time that earlier calls have used counts too.
        self.started, self.end = session.started - state.elapsed, session.end - state.elapsed
        self._next_save, self._is_stopped = session.started + _SAVING_INTERVAL, False
        for record in state.records:
            self.logbook.record(**record)

    def run(self) -> Logbook:
        session, schedule = self.session, self.schedule
        progress = Progress(session.progress, bounded=True)
        try:
            with (
                rare_collections(),
                workers_for(self.problem, self._is_over, session.n_jobs, session.client) as run,
            ):
                while not self._stop_reason():
                    schedule.fill(self.problem)
                    if not schedule.pending:
                        break
                    order = schedule.pending[0]
                    with suppress(Abandoned):
                        schedule.absorb(*run([order.job for order in schedule.pending]))
                        if isinstance(order.strand, Evolution):
                            self._end_generation(order.strand, order.path)
                        progress.show(self._share_used(), self._describe)
                        self._save(at_end=False)
            reason = self._stop_reason() or "exhausted"
            self._save(at_end=True)
            progress.show(
                self._share_used() if reason in ("interrupted", "callback") else 1.0, self._describe, now=True
            )
        finally:
            progress.close()
        if reason == "interrupted":
            warnings.warn("The search was interrupted; the best models so far are kept.", stacklevel=4)
        self.logbook.stop_reason = reason
        self.logbook.evaluations = self.state.records[-1]["evaluations"] if self.state.records else 0
        self.logbook.header = ["gen", "nevals", *self._notes, "best", "mean_length"]
        return self.logbook

    def _is_over(self) -> bool:
        """However short the time, the first job of each target runs, so that there is a result."""
        has_begun = all(root.spent for root in self.schedule.roots)
        return pressed() or (has_begun and time.monotonic() >= self.end)

    def _stop_reason(self) -> str | None:
        roots = self.schedule.roots
        if self._is_over():
            return "interrupted" if pressed() else "max_time"
        if self._is_stopped:
            return "callback"
        is_spent = self.schedule.spent >= self.work and all(root.spent for root in roots)
        if all(root.is_done or (is_spent and root.standing.is_solved) for root in roots):
            return "exact"
        if self._may_settle and all(root.is_done or self._has_settled(root) for root in roots):
            return "settled"
        return "max_evaluations" if is_spent else None

    def _has_settled(self, root: Branch) -> bool:
        """The longer a formula is, the likelier it only imitates a law, and the longer the wait."""
        if root.leader is None or not root.standing.leaves_only_noise:
            return False
        # Much noise can hide a pattern among few rows, but hardly among those of the larger sample.
        if root.leader.misfit > _EASY and not root.standing.has_more_rows:
            return False
        patience = _PATIENCE * max(1.0, len(root.leader.tree) / LAW_LENGTH) ** 2
        return root.spent > root.improved_at + patience * self.work / len(self.schedule.roots)

    def _share_used(self) -> float:
        return max(
            self.schedule.spent / self.work, (time.monotonic() - self.started) / (self.end - self.started)
        )

    def _leading_model(self, root: Branch) -> Model | None:
        if root.leader is None:
            return None
        frame, given = self.problem.frame, self.problem.given[root.view.target].sample(SAMPLE_ROWS)
        shifted = frame.shifted(given)
        leader = shifted.judge(frame.in_given_order(root.leader.tree, shifted))
        return model_of(
            frame.unshifted(familiar(leader, shifted).tree), given.under(self.problem.task(root.view).loss)
        )

    def _describe(self) -> str:
        return "; ".join(
            f"{model:.4}" for model in map(self._leading_model, self.schedule.roots[:3]) if model
        )

    def _end_generation(self, island: Evolution, path: tuple[Branch, ...]) -> None:
        assert island.record is not None and island.view is not None
        checkpoints.log(self.state.records, island.record | self._notes)
        self.logbook.record(**self.state.records[-1])
        if len(self.logbook) == 1:  # the opening is over, and worth keeping
            self._next_save = 0.0
        if not self.session.callbacks:
            return
        toolbox = toolbox_for(self.problem, self.problem.sample(island.view))
        run = _Generation(individuals(island.population, toolbox), toolbox)
        run._continue_from(self.logbook, self.state.records, self.started)
        run.notes, run.leader = self._notes, self._leading_model(path[0])
        self._is_stopped = any([callback(run) for callback in self.session.callbacks]) or bool(run.finished)  # noqa: C419 (every callback runs)
        island.population = members_of(run.population)

    def _save(self, at_end: bool) -> None:
        now = time.monotonic()
        if self.session.checkpoint is not None and (at_end or now >= self._next_save):
            self.state.elapsed = now - self.started
            checkpoints.save(self.session.checkpoint, self.problem, self.state)
            self._next_save = now + max(_SAVING_INTERVAL, (time.monotonic() - now) / _SAVING_SHARE)
