"""Local search as strands, in which a formula competes with those of its own cost."""

import math
from dataclasses import dataclass, field

import numpy as np

from ..engine.local.climb import FAVOURITES
from ..search.local.archive import Archive
from ..search.local.climb_job import FEWEST_ROWS, Climbed
from ..search.problem import TaskKey
from ..search.schedule.sequence import slice_of
from ..search.schedule.storable import storable
from ..search.schedule.strands import Branch, Job, ProposalContext, Strand
from ..trees.graphs import Graph, Step, graph_of, steps_of, tree_of
from ..trees.nodes import Nodes
from .climb_job import SIZES, PricedClimb, PricedSubsample, largest_size
from .front import CostFront
from .programs import values_of
from .task import task_of

_SHARE = 18.0  # the usual search's strands have about 25 together
# The nominal seconds of one climb. Each has twice as many as the one before it.
_FIRST_DEPTH, _GREATEST_DEPTH = 0.5, 4.0
_LEADERS, _MOST_PARTS, _NEW_PARTS = 4, 3, 2
_MOST_ROWS = 6 * FEWEST_ROWS


@storable
@dataclass
class PricedClimbs(Strand):
    """One climb after another from the front, up to the cost of the answer so far.

    A formula of a few operations cannot spare one for an offset, but where it has one, solving for it fits better.
    """

    has_offset: bool = True
    tries_new_parts: bool = False  # whether parts that a leader has only once become columns too
    archive: Archive | None = None
    climbs: int = 0
    leader_score: float = math.inf  # when the present climb began
    longest_heard: float = math.inf  # in nodes
    heard_of: list[float] = field(default_factory=list)  # the scores of the formulas that it was given

    def share(self, branch: Branch) -> float:
        return _SHARE

    def propose(self, context: ProposalContext) -> Job | None:
        front = CostFront(task_of(context.problem), context.branch.state.candidates)
        archive = self.archive
        if is_first := archive is None or archive.seconds_left <= 0 or not any(archive.queues):
            seconds = min(_FIRST_DEPTH * 2.0 ** min(self.climbs, 8), _GREATEST_DEPTH)
            self._leave_a_dead_end(context)
            self.archive = archive = Archive.empty(self._next_climb(front, context.seed), SIZES, seconds)
            archive.thresholds[FAVOURITES] = 0.0
            self.climbs, self.heard_of = self.climbs + 1, []
        assert archive is not None and isinstance(archive.subsample, PricedSubsample)
        archive.close_above(largest_size(front.cost_to_beat, front.goal.costs))
        seconds = slice_of(context.branch)
        archive.seconds_left -= seconds
        known = archive.thresholds, archive.records, archive.tried
        parents, newcomers = archive.take_parents(context.seed), self._newcomers(context)
        return PricedClimb(archive.subsample, parents, newcomers, is_first, *known, seconds, context.seed)

    def _leave_a_dead_end(self, context: ProposalContext) -> None:
        """After a climb in which the leader stayed, the next hears only of formulas that are shorter by a random share."""
        if (leader := context.branch.leader) is not None:
            is_stuck, self.leader_score = leader.score == self.leader_score, leader.score
            share = np.random.default_rng(context.seed + 1).random()
            self.longest_heard = share * len(leader.tree) if is_stuck else math.inf

    def _newcomers(self, context: ProposalContext) -> list[Nodes]:
        candidates = [own for root in (context.branch, *context.others) for own in root.state.candidates]
        heard_of, self.heard_of = self.heard_of, [own.score for own in candidates]
        return [
            own.tree
            for own in candidates
            if own.score not in heard_of and len(own.tree) <= self.longest_heard
        ]

    def _next_climb(self, front: CostFront, seed: int) -> PricedSubsample:
        """It takes the parts of one of the leaders."""
        rng, task = np.random.default_rng(seed), front.task
        # A formula with more nodes than a climb has room for cannot lead it.
        leaders = [graph_of(own.tree) for own in front.ranked() if len(own.tree) <= SIZES][:_LEADERS]
        leader = leaders[rng.integers(len(leaders))] if leaders else 0.0
        steps = [own for own in steps_of(leader)[:-1] if own.name != "neg"]
        parts = [own for own in steps if _is_repeated(own, leader)][: _MOST_PARTS - self.tries_new_parts]
        parts += [steps[k] for k in rng.permutation(len(steps))[: _NEW_PARTS * self.tries_new_parts]]
        parts = [own for own in dict.fromkeys(parts) if 0 < np.ptp(values_of(own, task.table.X)) < 1e75]
        return PricedSubsample(
            TaskKey(),
            min(FEWEST_ROWS * len(task.table.names), _MOST_ROWS, len(task.table.y)),
            seed,
            None,
            borrowed=tuple(map(tree_of, leaders)),
            parts=tuple(map(tree_of, parts[:_MOST_PARTS])),
            has_offset=self.has_offset,
            hard_rows=_hard_rows(front),
        )

    def absorb(self, branch: Branch, job: PricedClimb, result: Climbed) -> None:
        assert self.archive is not None
        self.archive.merge(result)
        source = f"{type(self).__name__} {self.has_offset} {self.tries_new_parts}"
        branch.waiting |= {f"{source} {size}": tree for size, tree in result.trees.items()}


def _hard_rows(front: CostFront) -> tuple[int, ...]:
    """Those at which the leaders are at their worst, as beside a singular edge."""
    task, goal = front.task, front.goal
    leaders = front.ranked()[: _LEADERS * (goal.norm == "max")]
    worst = (int(goal.errors(graph_of(own.tree), task.points).argmax()) for own in leaders)
    return tuple(dict.fromkeys(worst))


def _is_repeated(part: Step, graph: Graph) -> bool:
    return sum(own.arguments.count(part) for own in steps_of(graph)) > 1
