"""The strands that search for cheap formulas. The usual search runs beside them, as a second target."""

import math
from dataclasses import dataclass, field, replace

from ..fitting.task import Candidate
from ..runtime.work import clock
from ..search.plan import usual_strands
from ..search.pool import PoolState
from ..search.pool_updates import install
from ..search.problem import Problem
from ..search.schedule.sequence import slice_of
from ..search.schedule.storable import storable
from ..search.schedule.strands import Branch, Job, ProposalContext, Strand
from ..trees.graphs import graph_of
from ..trees.nodes import Nodes
from .climbs import PricedClimbs
from .front import CostFront
from .part_ratios import PartRatios
from .task import USUAL, task_of

_SHARE_OF_REFINING = 30.0  # the usual search's strands have about 25 together


@storable
@dataclass
class Refine(Job):
    state: PoolState
    newcomers: dict[str, Nodes]
    seconds: float

    def __call__(self, problem: Problem) -> tuple[list[Candidate], list[str]]:
        """The new front, and the keys of the formulas that were not reached."""
        return _refined(problem, self.state, self.newcomers, clock() + self.seconds)


def _refined(
    problem: Problem, state: PoolState, newcomers: dict[str, Nodes], deadline: float
) -> tuple[list[Candidate], list[str]]:
    task = task_of(problem)
    front = CostFront(task, state.candidates)
    graphs = {key: graph_of(tree) for key, tree in newcomers.items()}
    hopes = {key: front.hope(graph) for key, graph in graphs.items()}
    waiting = sorted((key for key in hopes if hopes[key] < math.inf), key=hopes.__getitem__)
    while waiting:
        front.refine(graphs[waiting.pop(0)], deadline)
        if clock() >= deadline:
            break
    return front.ranked(), waiting


@storable
@dataclass
class Refining(Strand):
    """Brings the climbs' formulas onto the front, and those of the usual search."""

    heard_of: list[float] = field(default_factory=list)

    def share(self, branch: Branch) -> float:
        return _SHARE_OF_REFINING

    def propose(self, context: ProposalContext) -> Job | None:
        branch, usual = context.branch, context.others[0].state.candidates
        branch.waiting |= {
            f"usual {len(own.tree)}": own.tree for own in usual[::-1] if own.score not in self.heard_of
        }
        self.heard_of = [own.score for own in usual]
        return Refine(branch.state, dict(branch.waiting), 2 * slice_of(branch)) if branch.waiting else None

    def absorb(self, branch: Branch, job: Refine, result: tuple[list[Candidate], list[str]]) -> None:
        branch.waiting = {key: tree for key, tree in branch.waiting.items() if key in result[1]}
        install(branch, replace(branch.state, candidates=result[0]))

    def flush(self, problem: Problem, branch: Branch, deadline: float) -> None:
        candidates, _ = _refined(problem, branch.state, branch.waiting, deadline)
        branch.state, branch.waiting = replace(branch.state, candidates=candidates), {}


def plan(problem: Problem, target: int, is_first_lane: bool) -> list[Strand]:
    if target == USUAL:
        return usual_strands(problem, target, is_first_lane)
    return [
        Refining(),
        PricedClimbs(has_offset=True),
        PricedClimbs(has_offset=False),
        PricedClimbs(has_offset=False, tries_new_parts=True),
        PartRatios(),
    ]
