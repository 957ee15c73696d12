"""Search, hunt for the worst errors, add those points, and go on."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from ..runtime.interrupts import pressed
from ..runtime.progress import Progress
from ..runtime.work import metered
from ..runtime.workers.choice import workers_for
from ..search.plan import root_branch
from ..search.pool_updates import last_pool
from ..search.problem import SAMPLE_ROWS, Problem
from ..search.schedule import checkpoints
from ..search.schedule.checkpoints import SearchState
from ..search.schedule.running import Runner, RunOptions
from ..search.schedule.sequence import Schedule
from ..search.schedule.strands import Branch
from ..trees.graphs import Graph, graph_of
from ..trees.nodes import Nodes
from ..trees.text import format_tree
from .checkpoints import ApproximationFile, Stage
from .front import CostFront
from .goal import Goal
from .hunting import FunctionSource
from .pieces import add_pieces
from .programs import Program
from .sources import Source, peaks
from .strands import plan
from .task import APPROXIMATION, USUAL, ApproximationTask

if TYPE_CHECKING:
    from distributed import Client

# The share of the budget that is spent when each round ends. Early rounds are short, since their points may mislead.
_ENDS_OF_ROUNDS = (0.06, 0.25, 1.0)
_FEWEST_EVALUATIONS, _FEWEST_SECONDS = 5000, 0.7  # of a round, but for the last
# Of max_time, for the last hunts and the check, as a share and at most in seconds.
_FINISHING = (0.3, 3.0)
# In the first round the usual search gets half of the work, since it soon finds a function that is a short formula.
_FIRST_WEIGHT = 0.2
_SHARE_FOR_CLASSICAL, _SHORTEST_STEP = 0.4, 0.1  # of the time that is left; in seconds
_NEAR_THE_ANSWER = 0.7  # as a share of its cost
_EXCHANGES, _LAST_EXCHANGES = 2, 6
# A point is added if its error is this many times the largest of the fit.
_MISSED = 1.0005
_HUNTED = 3  # the formulas nearest to the goal
_PEAKS_OF_THE_HUNTED, _PEAKS_OF_OTHERS = 24, 4
_LAST_ITERATIONS = 60
# Beside the leader, a formula is refitted if it has at most this many numbers and its error has grown by this factor.
_MANY_NUMBERS, _LOSS = 25, 1.1
_SECONDS_FOR_WAITING_FORMULAS = 0.1


@dataclass
class Rounds:
    goal: Goal
    source: Source
    seed: int
    started: float
    max_time: float
    max_evaluations: float
    n_jobs: int
    client: "Client | None"
    file: ApproximationFile | None
    progress: Progress

    def run(self) -> CostFront:
        self._stage = stage = self.file.stage if self.file else Stage()
        self.started -= stage.seconds
        if stage.rows:
            front = self._resumed(stage)
        else:
            self._rows = self.source.first_rows(self.random(0)).tolist()
            front = CostFront(self._task())
            front.add_classical(self._deadline(_SHARE_FOR_CLASSICAL))
            add_pieces(front, self.source, self._deadline(_SHARE_FOR_CLASSICAL))
            front = self._end_stage(self._exchanged(front, _EXCHANGES, self.random(1)), 0, 0)
        seconds = self.max_time - min(_FINISHING[0] * self.max_time, _FINISHING[1])
        for share in _ENDS_OF_ROUNDS:
            evaluations = share * self.max_evaluations - self._stage.evaluations
            left = share * seconds - self._elapsed()
            is_over = pressed() or front.cost_of_interest == 0 or min(evaluations, left) <= 0
            if is_over or (share < 1 and (evaluations < _FEWEST_EVALUATIONS or left < _FEWEST_SECONDS)):
                continue
            front = self._searched(front, evaluations, left)
            rounds = self._stage.rounds + 1
            front = self._exchanged(front, _EXCHANGES, self.random(1 + rounds))
            spent = round(share * self.max_evaluations) if self.max_evaluations < math.inf else 0
            front = self._end_stage(front, rounds, spent)
        return self._polished(front)

    def _polished(self, front: CostFront) -> CostFront:
        if front.entries and not pressed():
            with metered():  # a classical leader may have idle terms
                front.refine(graphs_of(front)[0], _SECONDS_FOR_WAITING_FORMULAS)
            # On the points that have come since, another degree may do best.
            least_cost = _NEAR_THE_ANSWER * min(front.cost_of_interest, front.entries[-1][0])
            front.add_classical(self._deadline(_SHARE_FOR_CLASSICAL), least_cost, is_thorough=True)
        return self._exchanged(self._refitted(front), _LAST_EXCHANGES, self.random(-1))

    def random(self, purpose: int) -> np.random.Generator:
        return np.random.default_rng([self.seed, purpose + 2])

    def _elapsed(self) -> float:
        """Calls whose number the user has set come on top of max_time."""
        calls = self.source.calls if isinstance(self.source, FunctionSource) else None
        return time.monotonic() - self.started - (calls.seconds_used if calls and calls.max_calls else 0.0)

    def _deadline(self, share: float) -> float:
        """When this share of the time that is left has passed."""
        return time.monotonic() + max(share * (self.max_time - self._elapsed()), _SHORTEST_STEP)

    def _task(self) -> ApproximationTask:
        return ApproximationTask.of(self.goal, self.source.seen.take(np.array(self._rows)))

    def _resumed(self, stage: Stage) -> CostFront:
        if isinstance(self.source, FunctionSource):
            self.source.resume(self.source.calls.known.take(slice(stage.seen)))
        self._rows = list(stage.rows)
        return self._front_of(stage.formulas)

    def _front_of(self, trees: Sequence[Nodes]) -> CostFront:
        task = self._task()
        return CostFront(task, map(task.scored, trees))

    def _end_stage(self, front: CostFront, rounds: int, evaluations: int) -> CostFront:
        """The front as a resumed run would have it."""
        formulas = [own.tree for own in front.ranked()]
        if not pressed():
            self._stage = Stage(
                rounds, evaluations, self._elapsed(), len(self.source.seen.y), list(self._rows), formulas
            )
            if self.file:
                self.file.save_stage(self._stage)
        return self._front_of(formulas)

    def _searched(self, front: CostFront, evaluations: float, seconds: float) -> CostFront:
        task = front.task
        problem = Problem([task, task.plain()], plan=plan)
        roots = [root_branch(target, plan(problem, target, True)) for target in (APPROXIMATION, USUAL)]
        roots[APPROXIMATION].state.candidates = front.ranked()
        roots[APPROXIMATION].weight = 1.0 if self._stage.rounds else _FIRST_WEIGHT
        fresh = Schedule(roots, (self.seed << 8) + self._stage.rounds)
        state = checkpoints.resume(self.file, problem, fresh) if self.file else SearchState(fresh)
        now, before = time.monotonic(), self._stage.evaluations

        def watch(share: float, roots: list[Branch]) -> None:
            used = (before + share * evaluations) / self.max_evaluations if evaluations < math.inf else 0.0
            self.progress.show(
                max(used, self._elapsed() / self.max_time), lambda: _described(roots[APPROXIMATION], task)
            )

        options = RunOptions(
            now,
            now + seconds,
            math.ceil(evaluations) if evaluations < math.inf else None,
            checkpoint=self.file,
            has_lanes=True,
            finishing_seconds=min(0.05 * seconds, 1.0),
            watch=watch,
        )
        with workers_for(problem, self.n_jobs, self.client) as workers:
            Runner(problem, state, options, workers).run()
        with metered():
            own, usual = state.schedule.roots
            leaders = last_pool(problem, usual, _SECONDS_FOR_WAITING_FORMULAS / 2).ranked()[:_HUNTED]
            waiting = own.waiting | {f"last {place}": leader.tree for place, leader in enumerate(leaders)}
            pool = last_pool(problem, replace(own, waiting=waiting), _SECONDS_FOR_WAITING_FORMULAS)
        return CostFront(task, pool.ranked())

    def _refitted(self, front: CostFront) -> CostFront:
        """On the present points. The formulas nearest to the goal get new numbers, and others if they have lost much."""
        refitted, graphs = CostFront(self._task()), graphs_of(front)
        for _, own in front.entries:
            graph = graph_of(own.tree)
            is_short, place = len(Program(graph).numbers) <= _MANY_NUMBERS, graphs.index(graph)
            has_lost = self.goal.overall(self.goal.errors(graph, refitted.task.points)) > _LOSS * own.misfit
            if not pressed() and (place == 0 or (is_short and (place < _HUNTED or has_lost))):
                refitted.add(
                    graph, _LAST_ITERATIONS if place == 0 else _LAST_ITERATIONS // 3, or_as_it_is=True
                )
            else:
                refitted.add_as_it_is(graph)
        return refitted

    def _exchanged(self, front: CostFront, times: int, rng: np.random.Generator) -> CostFront:
        """Remez's idea: the points at which a formula is at its worst join the fit."""
        for turn in range(times):
            if pressed() or (turn and self._elapsed() > self.max_time):
                break
            graphs, known = graphs_of(front), len(self.source.seen.y)
            self.source.hunt(graphs[:_HUNTED], rng)
            if self.goal.norm == "rms":
                self._rows += range(known, len(self.source.seen.y))
                return self._refitted(front)
            added = self._missed_rows(front, None if turn == 0 else _HUNTED)
            if not added or len(self._rows) + len(added) > 2 * SAMPLE_ROWS:
                break
            self._rows += added
            front = self._refitted(front)
        return front

    def _missed_rows(self, front: CostFront, count: int | None) -> list[int]:
        seen, rows = self.source.seen, list[int]()
        for place, own in enumerate(front.ranked()[:count]):
            errors = self.goal.errors(graph_of(own.tree), seen)
            most = _PEAKS_OF_THE_HUNTED if place < _HUNTED else _PEAKS_OF_OTHERS
            rows += peaks(errors, seen.X, self.goal, most, _MISSED * own.misfit)
        return list(dict.fromkeys(rows))


def graphs_of(front: CostFront) -> list[Graph]:
    """The nearest to the goal first."""
    return [graph_of(own.tree) for own in front.ranked()]


def _described(root: Branch, task: ApproximationTask) -> str:
    if root.leader is None:
        return ""
    tree, error = root.leader.tree, root.leader.misfit
    return f"cost {task.size(tree):g}, error {error:.3g}: {format_tree(tree, 4)}"
