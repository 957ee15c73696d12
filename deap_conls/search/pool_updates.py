"""The one strand that changes a branch's pool: it scores what the others have found."""

import math
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np

from ..rewriting.familiar import other_forms
from ..runtime.work import clock
from ..trees.nodes import Nodes
from ..trees.structural_numbers import holding, skeleton
from .local.climbs import rows_needed
from .measured.groups import even_out_groups
from .pool import Pool, PoolState
from .problem import SAMPLE_ROWS, Problem
from .schedule.sequence import slice_of
from .schedule.storable import storable
from .schedule.strands import Branch, Job, ProposalContext, Strand

_SHARE, _SLICES = 2.5, 2
_URGENCY = 100  # the factor on the share while a formula that may be exact is waiting
_SECONDS_TO_TIDY_AN_EXACT_ONE = 0.1
_STEPS = 8
_MOST_LEFT = 30
STARTS = "start"  # the source of the formulas that the user gave
_TINY = 1e-30
_NATS_PER_NODE = 2.0  # about what the criterion charges
# In nats. A leader that has gained less for each row has nothing new to tell of the noise.
_NEWS_PER_ROW = 0.05
_PROGRESS = 2.0
# Groups are evened out whenever the work has grown by this factor, for up to this share of it.
_EVENING_GROWTH, _EVENING_SHARE = 2.5, 0.3


@storable
@dataclass
class UpdatePool(Job):
    state: PoolState
    newcomers: dict[str, Nodes]
    seconds: float
    seconds_for_groups: float = 0.0
    needs_more_rows: bool = False

    def __call__(self, problem: Problem) -> tuple[PoolState, list[str]]:
        """The new state, and the keys of the formulas that were not reached."""
        pool = Pool(problem, self.state)
        if self.needs_more_rows:
            pool.use(pool.state.task_key, more_rows=True)
        before, left = pool.leader, take_in(pool, self.newcomers, clock() + self.seconds)
        if pool.ranked() and pool.leader is not before:
            if pool.sample.is_exact(pool.leader.tree, pool.leader.misfit):
                pool.add(other_forms(pool.leader.tree, pool.sample))
                pool.tidy(1, clock() + _SECONDS_TO_TIDY_AN_EXACT_ONE)
            review_if_due(pool)
        if self.seconds_for_groups and pool.ranked():
            even_out_groups(pool, clock() + self.seconds_for_groups)
        pool.trim()
        pool.state.is_solved = pool.is_solved()
        return pool.state, left


def review_if_due(pool: Pool) -> None:
    if pool.leader.score < pool.state.reviewed_at - _NEWS_PER_ROW * len(pool.sample.table.y):
        pool.review(steering=True)


def take_in(pool: Pool, formulas: dict[str, Nodes], deadline: float) -> list[str]:
    """Fits formulas from other rows or another noise on the pool's own, and adds them. Returns the keys not reached.

    The strands offer more than there is time for. So the turn goes to the formula that, as it stands,
    gains most on the pool's formulas of its length. Every other turn goes to the shortest, which is
    quickly scored, and which may look poor only because it was fitted under another noise. Formulas that
    promise to overtake the leader come before the others that gain.
    """
    sample = pool.problem.sample(pool.state.task_key)
    scored = sample.fit(list(formulas.values()), 0)
    misfits = {key: misfit for key, (_, misfit) in zip(formulas, scored, strict=True)}
    # The user's numbers may be guesses.
    misfits |= {key: 0.0 for key in formulas if key.startswith(STARTS)}
    # Several strands find the same form, and only its best fit is worth scoring.
    best_of_form = dict[object, str]()
    for key in sorted(misfits, key=misfits.__getitem__):
        best_of_form.setdefault(key if key.startswith(STARTS) else skeleton(formulas[key]), key)
    misfits = {key: misfits[key] for key in best_of_form.values()}

    def rough_score(tree: Nodes, misfit: float) -> float:
        return sample.data.nats(max(misfit, sample.floor.least)) + _NATS_PER_NODE * len(tree)

    scores = {key: rough_score(formulas[key], misfit) for key, misfit in misfits.items()}

    def in_turns() -> list[str]:
        least = np.full(1 + max(map(len, formulas.values()), default=0), max(pool.leader.misfit, 1.0))
        for candidate in pool.ranked():
            least[len(candidate.tree) :] = np.minimum(least[len(candidate.tree) :], candidate.misfit)
        ratios = {key: misfit / (least[len(formulas[key])] + _TINY) for key, misfit in misfits.items()}
        # A formula without a value on some row may yet be mended, and counts as a tie.
        promising = sorted(misfits, key=lambda key: ratios[key] if ratios[key] < math.inf else 1.0)
        shortest = sorted(misfits, key=lambda key: len(formulas[key]))
        to_beat = rough_score(pool.leader.tree, pool.leader.misfit)
        overtaking = sorted((key for key in misfits if scores[key] < to_beat), key=scores.__getitem__)
        promising = list(dict.fromkeys([*overtaking, *promising]))
        return list(dict.fromkeys(chain(*zip(promising, shortest, strict=True))))

    while misfits:
        keys = in_turns()[:2]
        trees = [holding(formulas[key], lambda _: False) for key in keys]
        pool.add(tree for tree, _ in pool.sample.fit(trees, _STEPS))
        for key in keys:
            del misfits[key]
        if clock() >= deadline:
            break
    return in_turns()


def last_pool(problem: Problem, branch: Branch, deadline: float) -> Pool:
    """With what the strands had found but not yet offered. The branch stays as it is."""
    state = replace(branch.state, forms=[*branch.state.forms, *branch.forms])
    branch = replace(branch, state=state, waiting=dict(branch.waiting))
    for strand in branch.strands:
        strand.flush(problem, branch, deadline)
    pool = Pool(problem, branch.state)
    take_in(pool, branch.waiting, deadline)
    pool.trim()
    return pool


@storable
@dataclass
class PoolUpdates(Strand):
    evens_out_at: float = math.inf

    def share(self, branch: Branch) -> float:
        return _URGENCY * _SHARE if branch.is_promising else _SHARE

    def propose(self, context: ProposalContext) -> Job | None:
        branch = context.branch
        if not branch.waiting:
            return None
        for_groups = _EVENING_SHARE * branch.spent if branch.spent >= self.evens_out_at else 0.0
        self.evens_out_at = _EVENING_GROWTH * branch.spent if for_groups else self.evens_out_at
        branch.is_promising = False
        state = replace(branch.state, forms=list(dict.fromkeys([*branch.state.forms[:3], *branch.forms])))
        needs_more_rows = rows_needed(branch) > 2 * SAMPLE_ROWS
        return UpdatePool(
            state, dict(branch.waiting), _SLICES * slice_of(branch), for_groups, needs_more_rows
        )

    def absorb(self, branch: Branch, job: UpdatePool, result: tuple[PoolState, list[str]]) -> None:
        # They stayed until now, so that a search that is cut off loses none.
        state, left = result[0], result[1][:_MOST_LEFT]
        branch.waiting = {key: tree for key, tree in branch.waiting.items() if key in left}
        install(branch, state)


def install(branch: Branch, state: PoolState) -> None:
    before, was_solved, branch.state = branch.leader, branch.state.is_solved, state
    has_gained = branch.leader is not None and (
        before is None or branch.leader.score < before.score - _PROGRESS
    )
    if has_gained or state.is_solved > was_solved:
        branch.improved_at = branch.spent
