"""A strand that searches the two sides of a threshold as smaller tasks, and joins their formulas."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from typing import NamedTuple

import numpy as np

from ...fitting.likelihoods import Likelihood
from ...fitting.places import with_best_places
from ...fitting.task import Task
from ...runtime.work import after
from ...trees.building import substituted, variable_of
from ...trees.conditions import IF_ELSE, arguments_of
from ...trees.nodes import Node, Nodes
from ...trees.structural_numbers import holding
from ...trees.thresholds import KINKS, THRESHOLD_FUNCTIONS, by_cases, jumps_in
from ..deterministic.restarts import noise_name
from ..local.climbs import least_misfit
from ..pool import PoolState
from ..pool_updates import last_pool
from ..problem import Problem, Subtask, TaskKey
from ..schedule.storable import storable
from ..schedule.strands import Branch, Job, ProposalContext, Strand
from ..structure.branches import open_branch
from .scan import likeliest_break

_LEAST_EVIDENCE = 8.0  # in nats; noise alone seldom gives that much at the best of all places
# Rows this near the place, as a share of all, may belong to the other side, and neither side gets them.
_MARGIN = 0.01
_GROWTH = 4.0  # of the work, from one look to the next
# In nominal seconds. The sides keep their share for this long, and after that while the leader has their threshold.
_TRIAL = 0.8
_WEIGHT, _WEIGHT_IF_BEHIND = 0.7, 0.02
_JOINED_FROM_A_SIDE, _OFFERED = 3, 2
# A kink must give the same formula as the jump on this share of the rows.
_AGREEMENT = 0.9
# A threshold is that of the sides if the shares of their rows that lie beyond it differ by this much.
_SEPARATION = 0.75
_MISFIT_OF_CLEAN_DATA = 1e-4
_SHARE_FOR_HANDING_IN = 0.15  # of the time left, for each side


@storable
class Split(NamedTuple):
    column: int
    place: float


class Sides(NamedTuple):
    split: Split
    subtasks: list[Subtask]
    noise: Likelihood


def _split_of(tree: Nodes) -> Split | None:
    """Where the formula as a whole has two cases."""
    jump = next(jumps_in(tree), None)
    is_outermost = jump is not None and tree[0] == IF_ELSE and jump.start == 1
    return Split(jump.column, tree[jump.number].number) if jump and is_outermost else None


def has_threshold_at(split: Split, tree: Nodes, task: Task) -> bool:
    """Whether one of the formula's jumps, kinks or absolute values parts the rows about as the split does."""
    is_below = task.table.X[:, split.column] < split.place
    for start, node in enumerate(tree):
        if node.arity in (1, 2) and node.name in THRESHOLD_FUNCTIONS:
            first, *second = map(task.predict, arguments_of(tree[start:]))
            is_beyond = first > (second[0] if second else 0.0)
            if abs(np.mean(is_beyond[is_below]) - np.mean(is_beyond[~is_below])) > _SEPARATION:
                return True
    return False


@storable
@dataclass
class FindSides(Job):
    task_key: TaskKey
    leader: Nodes
    present: Split | None
    may_scan: bool

    def __call__(self, problem: Problem) -> Sides | None:
        """None if there is no threshold, or if it parts the rows as the present one does."""
        task = problem.sample(self.task_key)
        split = _split_of(self.leader)
        if split is None:
            found = likeliest_break(task, self.leader) if self.may_scan else None
            if found is None or not found.evidence > _LEAST_EVIDENCE:
                return None
            split = Split(found.column, found.place)
        x = task.table.X[:, split.column]
        below, margin = int(np.sum(x < split.place)), int(_MARGIN * len(x))
        is_same_column = self.present is not None and self.present.column == split.column
        if self.present and is_same_column and abs(np.sum(x < self.present.place) - below) <= margin:
            return None
        order = np.argsort(x, kind="stable")
        sides = order[: max(below - margin, 0)], order[below + margin :]
        if min(map(len, sides)) < 2:
            return None
        subtasks = [Subtask.of(task.table.take(np.sort(rows))) for rows in sides]
        return Sides(split, subtasks, replace(task.likelihood, gap_ratios=()))


def _with_kinks(task: Task, cases: Sequence[Node], below: list[Node], above: list[Node]) -> list[list[Node]]:
    """Where the two formulas cross at the place, their `min` or `max` is the same curve without a jump."""
    values = task.predict(cases)
    kinks = ([kink, *below, *above] for kink in KINKS)
    return [tree for tree in kinks if np.mean(task.predict(tree) == values) > _AGREEMENT]


def joined(task: Task, split: Split, sides: Sequence[Sequence[Nodes]]) -> list[Nodes]:
    """The best formulas of one from each side, at the place that suits them."""
    inputs = [variable_of(task.table.names, i).tree for i in range(len(task.table.names))]
    trees = []
    for pair in product(*sides):
        below, above = (substituted(tree, inputs) for tree in pair)
        cases = with_best_places(by_cases(below, inputs[split.column][0], split.place, above), task)
        trees += [cases, *_with_kinks(task, cases, below, above)]
    fitted = [pair for pair in task.fit(list(map(holding, trees)), 5) if pair[1] < math.inf]
    fitted.sort(key=lambda pair: task.rough_score(*pair))
    return [tuple(with_best_places(tree, task)) for tree, _ in fitted[:_OFFERED]]


@storable
@dataclass
class Join(Job):
    task_key: TaskKey
    split: Split
    sides: list[list[Nodes]]

    @classmethod
    def of(cls, whole: Branch, split: Split, sides: Iterable[PoolState]) -> "Join":
        leaders = [[candidate.tree for candidate in side.candidates[:_JOINED_FROM_A_SIDE]] for side in sides]
        return cls(whole.task_key, split, leaders)

    def __call__(self, problem: Problem) -> list[Nodes]:
        return joined(problem.sample(self.task_key), self.split, self.sides)


def _imitates(side: Branch) -> bool:
    """On clean data, two imitations beat one. They would lead the pool away from a smooth law, so they wait for the end."""
    state = side.state
    return least_misfit(side) < _MISFIT_OF_CLEAN_DATA and not (state.is_solved or state.leaves_only_noise)


def _handed_in(problem: Problem, side: Branch, deadline: float) -> PoolState:
    pool = last_pool(problem, side, after(_SHARE_FOR_HANDING_IN, deadline))
    pool.tidy(1, after(_SHARE_FOR_HANDING_IN, deadline))
    return pool.state


@storable
@dataclass
class Splitting(Strand):
    """It looks whenever the noise has changed or the work has grown. A side may be split `depth` times more."""

    after: float = 0.0  # the branch's work before the next look
    depth: int = 1
    may_scan: bool = True  # or else it only takes up a jump that the leader has
    view: tuple[str, bool] | None = None  # at the last look: the noise, and whether groups were evened out
    split: Split | None = None
    sides: list[Branch] = field(default_factory=list)
    joined: list[float] = field(default_factory=list)  # the scores of the sides' leaders at that time
    leader_score: float | None = None  # when `is_in_leader` was found out
    is_in_leader: bool = False  # whether the split is

    def branches(self) -> Sequence[Branch]:
        return self.sides

    def propose(self, context: ProposalContext) -> Job | None:
        branch = context.branch
        if branch.leader is None:
            return None
        if self.split and branch.leader.score != self.leader_score:
            self.leader_score, task = branch.leader.score, context.problem.sample(branch.task_key)
            self.is_in_leader = has_threshold_at(self.split, branch.leader.tree, task)
        for side in self.sides:
            is_hopeful = side.spent < _TRIAL / 2 or self.is_in_leader
            side.weight = _WEIGHT if is_hopeful else _WEIGHT_IF_BEHIND
        scores = [side.leader.score for side in self.sides if side.leader]
        if self.split and len(scores) == 2 and scores != self.joined and not any(map(_imitates, self.sides)):
            self.joined = scores
            return Join.of(branch, self.split, (side.state for side in self.sides))
        view = noise_name(branch), branch.task_key.evened is not None
        has_new_view = self.view not in (None, view)
        if branch.spent < self.after and not has_new_view:
            return None
        if has_new_view:
            self.split, self.sides = None, []
        self.after, self.view = _GROWTH * branch.spent, view
        return FindSides(branch.task_key, branch.leader.tree, self.split, self.may_scan)

    def absorb(self, branch: Branch, job: FindSides | Join, result: Sides | list[Nodes] | None) -> None:
        if isinstance(result, list):
            branch.offer("sides", result)
            branch.is_promising |= all(side.state.is_solved for side in self.sides)
        elif result is not None:
            self.split, self.joined, self.leader_score = result.split, [], None
            keys = (TaskKey(branch.task_key.target, subtask, result.noise) for subtask in result.subtasks)
            self.sides = [open_branch(key, _WEIGHT) for key in keys]
            for side in self.sides if self.depth else ():
                side.strands.append(Splitting(after=_TRIAL / 8, depth=self.depth - 1, may_scan=self.may_scan))

    def flush(self, problem: Problem, branch: Branch, deadline: float) -> None:
        if self.split and (self.sides[0].weight == _WEIGHT or any(map(_imitates, self.sides))):
            sides = (_handed_in(problem, side, deadline) for side in self.sides)
            branch.offer("last sides", Join.of(branch, self.split, sides)(problem))
