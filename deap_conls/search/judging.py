"""The one strand that changes a branch's pool: it judges what the others have found."""

import math
from dataclasses import dataclass, replace

from ..rewriting.familiar import other_forms
from ..runtime.work import clock
from ..trees.nodes import Node, Nodes
from ..trees.structural_numbers import holding
from .measured.groups import even_out_groups
from .pool import Pool, Standing
from .problem import Problem
from .schedule.sequence import slice_of
from .schedule.storable import storable
from .schedule.strands import Branch, Job, Strand, Turn

_SHARE, _SLICES = 2.5, 2
_STEPS = 8
_MOST_LEFT = 60
# In nats. A leader that has gained less for each row has nothing new to tell of the noise.
_NEWS_PER_ROW = 0.05
_PROGRESS = 2.0
# Groups are evened out whenever the work has grown by this factor, for up to this share of it.
_EVENING_GROWTH, _EVENING_SHARE = 2.5, 0.3


@storable
@dataclass
class Judge(Job):
    standing: Standing
    newcomers: dict[str, Nodes]
    seconds: float
    seconds_for_groups: float = 0.0

    def __call__(self, problem: Problem) -> tuple[Standing, list[Nodes]]:
        """The new standing, and the formulas that were not reached."""
        pool = Pool(problem, self.standing)
        before, left = pool.leader, take_in(pool, list(self.newcomers.values()), clock() + self.seconds)
        if pool.ranked() and pool.leader is not before:
            if pool.sample.is_exact(pool.leader.tree, pool.leader.misfit):
                pool.add(other_forms(pool.leader.tree, pool.sample))
                pool.tidy(1, clock() + 0.1)
            if pool.leader.score < pool.standing.reviewed_at - _NEWS_PER_ROW * len(pool.sample.table.y):
                pool.review(steering=True)
        if self.seconds_for_groups and pool.ranked():
            even_out_groups(pool, clock() + self.seconds_for_groups)
        pool.trim()
        pool.standing.is_solved = pool.is_solved()
        return pool.standing, left


def take_in(pool: Pool, formulas: list[Nodes], deadline: float) -> list[Nodes]:
    """Fits formulas from other rows or another noise on the pool's own, and adds them. Returns those not reached."""
    halfway, fitted = (clock() + deadline) / 2, list[list[Node]]()
    while len(fitted) < len(formulas) and (not fitted or clock() < halfway):
        batch = formulas[len(fitted) : len(fitted) + 4]
        fitted += [
            tree for tree, _ in pool.sample.fit([holding(tree, lambda _: False) for tree in batch], _STEPS)
        ]
    return [*pool.add(fitted, deadline), *formulas[len(fitted) :]]


@storable
@dataclass
class Judging(Strand):
    evens_out_at: float = math.inf

    def share(self, branch: Branch) -> float:
        return 100 * _SHARE if branch.is_promising else _SHARE

    def propose(self, turn: Turn) -> Job | None:
        branch = turn.branch
        if self.running or not branch.waiting:
            return None
        for_groups = _EVENING_SHARE * branch.spent if branch.spent >= self.evens_out_at else 0.0
        self.evens_out_at = _EVENING_GROWTH * branch.spent if for_groups else self.evens_out_at
        newcomers, branch.is_promising = branch.newcomers(), False
        forms = list(dict.fromkeys([*branch.standing.forms[:3], *branch.forms]))
        return Judge(replace(branch.standing, forms=forms), newcomers, _SLICES * slice_of(branch), for_groups)

    def absorb(self, branch: Branch, job: Judge, result: tuple[Standing, list[Nodes]]) -> None:
        # They stayed until now, so that a search that is cut off loses none.
        branch.waiting = {key: tree for key, tree in branch.waiting.items() if job.newcomers.get(key) != tree}
        install(branch, result[0])
        branch.offer("left", result[1][:_MOST_LEFT])


def install(branch: Branch, standing: Standing) -> None:
    before, was_solved, branch.standing = branch.leader, branch.standing.is_solved, standing
    has_gained = branch.leader is not None and (
        before is None or branch.leader.score < before.score - _PROGRESS
    )
    if has_gained or standing.is_solved > was_solved:
        branch.improved_at = branch.spent
