"""Strands that open a smaller task as a branch of its own, and lift its formulas to the whole."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from ...fitting.likelihoods import Likelihood
from ...fitting.task import Task
from ...runtime.work import after
from ...trees.building import variable_of
from ...trees.nodes import Nodes
from ..deterministic.restarts import noise_name
from ..local.climbs import climbs_for
from ..pool import PoolState
from ..pool_updates import PoolUpdates, last_pool
from ..power_sum_jobs import PowerSums
from ..problem import SAMPLE_ROWS, Problem, Subtask, TaskKey
from ..schedule.storable import storable
from ..schedule.strands import Branch, Job, ProposalContext, Strand
from ..single_runs import SingleRun
from .decomposition import symmetries, symmetries_of_leader
from .reduction import Reduction
from .unit_groups import dimensionless_groups

_LIFTED = 5
_REMEMBERED_NOISES = 4
_SHARE_FOR_HANDING_IN = 0.3  # of the time left
_FEWEST_ROWS_OF_ONE_GROUP = 6
REDUCTIONS = {find.__name__: find for find in (symmetries, symmetries_of_leader, dimensionless_groups)}


def open_branch(task_key: TaskKey, weight: float = 1.0) -> Branch:
    assert task_key.subtask is not None
    strands = [
        SingleRun(search="exact_ratios"),
        *climbs_for(len(task_key.subtask.table.y)),
        PowerSums(),
        PoolUpdates(),
    ]
    return Branch(PoolState(task_key), strands, weight=weight)


def with_seeds(strands: Sequence[Strand]) -> list[Strand]:
    """Without those that would do the same in every lane."""
    return [strand for strand in strands if not isinstance(strand, SingleRun | PowerSums)]


def leading_trees(branch: Branch) -> list[Nodes]:
    """The best, and then ever shorter ones: a smaller task's rows are seldom exact, so its leader may imitate."""
    best, *others = branch.state.candidates
    trees = [best.tree]
    for candidate in others:
        if len(candidate.tree) < len(trees[-1]):
            trees.append(candidate.tree)
    return [*trees[: 2 * _LIFTED], *(candidate.tree for candidate in others[:2])]


class Reduced(NamedTuple):
    reduction: Reduction
    subtask: Subtask
    noise: Likelihood


@storable
@dataclass
class Reduce(Job):
    find: str
    task_key: TaskKey
    leader: Nodes | None

    def __call__(self, problem: Problem) -> Reduced | None:
        if self.find == "largest_group":
            return _largest_group(problem.task(self.task_key))
        task = problem.sample(self.task_key)
        if not task.likelihood.may_exceed or task.observation.has_limits:
            return None
        reduction = REDUCTIONS[self.find](task, self.leader or tuple(task.constant()))
        found = reduction and reduction.subtask(task)
        return Reduced(reduction, *found) if reduction and found else None


def _largest_group(task: Task) -> Reduced | None:
    """For forms that differ too much by group to show in all rows together."""
    codes = next(category.codes for category in task.table.categories if category.is_group)
    rows = np.flatnonzero(codes == np.bincount(codes).argmax())[:SAMPLE_ROWS]
    if len(rows) < _FEWEST_ROWS_OF_ONE_GROUP:
        return None
    same = Reduction([variable_of(task.table.names, i) for i in range(len(task.table.names))])
    return Reduced(
        same, Subtask.of(task.table.take(rows), task.ranges), replace(task.likelihood, gap_ratios=())
    )


@storable
@dataclass
class Lift(Job):
    reduction: Reduction
    trees: list[Nodes]

    def __call__(self, problem: Problem) -> list[Nodes]:
        return [tuple(self.reduction.lift(tree)) for tree in self.trees]


@storable
@dataclass
class Reducing(Strand):
    """Looks for a smaller task, searches it as a branch, and lifts that branch's formulas to the whole.

    It looks once for each kind of noise. Given a `growth`, it looks whenever the work has grown by that factor.
    """

    find: str = ""
    after: float = 0.0  # the work on the whole before it looks
    growth: float = 0.0
    weight: float = 1.0  # of the shares of the smaller task's strands
    more_strands: list[Strand] = field(
        default_factory=list
    )  # for the first smaller task, beside the usual ones
    is_repeat: bool = False  # whether another lane opens the same smaller task
    done_under: list[str] = field(default_factory=list)
    reduction: Reduction | None = None
    inner: Branch | None = None
    lifted: float = 0.0  # the score of the inner leader when it was last lifted

    def branches(self) -> Sequence[Branch]:
        return [self.inner] if self.inner else []

    def propose(self, context: ProposalContext) -> Job | None:
        branch = context.branch
        inner = self.inner
        if inner and inner.leader and self.reduction and inner.leader.score != self.lifted:
            self.lifted = inner.leader.score
            return Lift(self.reduction, leading_trees(inner))
        noise = "" if self.find == "largest_group" else noise_name(branch)
        if branch.spent < self.after or (noise in self.done_under and not self.growth):
            return None
        self.done_under = [*self.done_under, noise][-_REMEMBERED_NOISES:]
        self.after = self.growth * branch.spent
        return Reduce(self.find, branch.task_key, branch.leader and branch.leader.tree)

    def absorb(self, branch: Branch, job: Reduce | Lift, result: Reduced | list[Nodes] | None) -> None:
        if isinstance(result, list):
            branch.offer(self.find, result)
            branch.is_promising |= bool(self.inner and self.inner.state.is_solved)
            if self.find == "largest_group":
                branch.forms = result[:_LIFTED]
        elif result is not None:
            task_key = TaskKey(branch.task_key.target, result.subtask, result.noise)
            if all(task_key != inner.task_key for strand in branch.strands for inner in strand.branches()):
                self.reduction = result.reduction
                self.inner = open_branch(task_key, self.weight)
                if self.is_repeat:
                    self.inner.strands = with_seeds(self.inner.strands)
                self.inner.strands += self.more_strands
                self.more_strands = []
                if self.find == "dimensionless_groups":
                    self.inner.strands.append(
                        Reducing(find="symmetries", after=0.3, is_repeat=self.is_repeat)
                    )

    def flush(self, problem: Problem, branch: Branch, deadline: float) -> None:
        if self.inner and self.reduction:
            best = last_pool(problem, self.inner, after(_SHARE_FOR_HANDING_IN, deadline)).ranked()[:2]
            branch.offer(f"last {self.find}", [self.reduction.lift(candidate.tree) for candidate in best])
