"""A search is a list of stages. `stage(task, pool, budget)` adds candidates to the pool."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..complexity.lookup import Complexity, find_measures
from ..fitting.likelihoods import Likelihood
from ..fitting.task import Task
from ..runtime.budget import Budget
from ..runtime.interrupts import pressed
from ..trees.nodes import OPERATORS, Nodes, Variable
from ..trees.structural_numbers import count_parameters
from .deterministic.enumeration import Enumeration
from .deterministic.ffx import extract_functions
from .deterministic.pge import enumerate_grammar
from .deterministic.power_sums import enumerate_power_sums
from .noise_choice import is_systematic
from .pool import FEW_ROWS, Pool

Stage = Callable[[Task, Pool, Budget], None]

# Below this misfit the data is precise. Long formulas then imitate a law so well that they crowd
# out the search for it, so for a while the searches keep to lengths that laws have.
_PRECISE = 5e-4
LAW_LENGTH = 22
# A search has settled on a law with a misfit under _EASY if this share of the budget has not gained _PROGRESS nats.
_PATIENCE, _PROGRESS, _EASY = 0.25, 2.0, 0.02
# A law seldom has more fitted numbers than these, beside one for each of its columns.
_SPARE_NUMBERS = 2
# PGE writes every weight as a product, and so needs more nodes for the same formula.
_PGE_LAW_LENGTH, _PGE_LENGTH = 34, 50


def run_stages(
    stages: Sequence[tuple[Stage, float]], pool: Pool, budget: Budget, may_settle: bool = False
) -> None:
    """Each stage gets its share of the budget. With `may_settle`, an easy noisy law ends the search early."""
    best, improved_at, solved_at = pool.leader.score, 0.0, math.inf
    left, spent = sum(share for _, share in stages), 0.0
    for stage, share in stages:
        if budget.share_of_time >= 1 and len(pool.ranked()) > 1:
            pool.logbook.stop_reason = "max_time"
            return
        # What is left is shared anew, so that all later stages gain from one that ended early or did not apply.
        portion, left = min(1.0, share / left), max(left - share, 1e-12)
        stage(
            pool.sample,
            pool,
            own := budget.part(
                portion * (1 - spent), budget.share_of_time + portion * (1 - budget.share_of_time)
            ),
        )
        if own.is_unused:
            continue
        spent += portion * (1 - spent)
        if pressed():
            pool.logbook.stop_reason = "interrupted"
        if pool.logbook.stop_reason in ("interrupted", "callback"):
            return
        pool.review(steering=True)
        if pool.is_solved():
            pool.logbook.stop_reason, solved_at = "exact", min(solved_at, spent)
            is_doubtful = may_imitate(pool.leader.tree) and not pool.is_exact_by_group
            if not is_doubtful or spent > solved_at + _PATIENCE or budget.share_of_time >= 1:
                return
            continue
        if pool.leader.score < best - _PROGRESS:
            best, improved_at = pool.leader.score, spent
        if may_settle and 1 > spent > improved_at + _patience(pool) and _leaves_only_noise(pool):
            pool.logbook.stop_reason = "settled"
            return


def may_imitate(tree: Nodes) -> bool:
    """Enough fitted numbers follow any smooth law to the last digit, as a series does."""
    columns = {node.column.position for node in tree if isinstance(node, Variable)}
    return count_parameters(tree) > len(columns) + _SPARE_NUMBERS


def _patience(pool: Pool) -> float:
    """The longer a formula is, the likelier it only imitates a law. At twice a law's length the search never settles."""
    return _PATIENCE * max(1.0, len(pool.leader.tree) / LAW_LENGTH) ** 2


def _leaves_only_noise(pool: Pool) -> bool:
    return pool.leader.misfit < _EASY and not is_systematic(pool.sample, pool.leader.tree)


def looks_like_a_law(pool: Pool) -> bool:
    return any(candidate.misfit < _PRECISE for candidate in pool.ranked())


def _space(task: Task) -> tuple[set[str], int]:
    assert task.space is not None
    return {function.name for function in task.space.functions}, task.space.max_length


def _collect(run: Enumeration, pool: Pool) -> None:
    pool.add(run.formulas(), run.budget.deadline)
    pool.logbook.stop_reason = run.stop_reason


def least_squares(task: Task, pool: Pool, budget: Budget) -> None:
    """Sparse linear models, from FFX's path."""
    with Enumeration(task, budget, progress=False) as run:
        extract_functions(run, _space(task)[1] // 2, 0, linear_only=True)
    _collect(run, pool)


def explain_residuals(task: Task, pool: Pool, budget: Budget) -> None:
    """The leader plus the columns that explain what it leaves. Outliers that a column explains are none."""
    leader = pool.leader.tree
    with Enumeration(task.residual(leader), budget, progress=False) as run:
        extract_functions(run, 3, 0, linear_only=True)
    pool.add([OPERATORS["add"], *leader, *terms] for terms in run.formulas())


@dataclass
class FunctionExtraction:
    progress: bool

    def __call__(self, task: Task, pool: Pool, budget: Budget) -> None:
        with Enumeration(task, budget, self.progress, pool.leader.tree) as run:
            extract_functions(run, _space(task)[1] // 2, 1000)
        _collect(run, pool)


@dataclass
class PowerSums:
    """It is deterministic, so it does nothing when it comes up again under the same kind of noise."""

    progress: bool
    searched_under: type[Likelihood] | None = None

    def __call__(self, task: Task, pool: Pool, budget: Budget) -> None:
        if type(task.likelihood) is self.searched_under:
            budget.is_unused = True
            return
        self.searched_under = type(task.likelihood)
        # A few rows at or below zero must not keep roots and ratios of a column out of sight.
        below = task.table.X <= 0
        stray = below[:, below.sum(axis=0) <= max(1, FEW_ROWS * len(below))].sum(axis=1) > 0
        if stray.any() and stray.sum() <= len(stray) / 10:
            task = replace(
                task, table=task.table.take(np.flatnonzero(~stray)), telling_rows=task.telling_rows[:0]
            )
        with Enumeration(task, budget, self.progress, pool.leader.tree) as run:
            enumerate_power_sums(run, _space(task)[0])
        _collect(run, pool)


@dataclass
class GrammarEnumeration:
    complexity: Complexity
    progress: bool

    def __call__(self, task: Task, pool: Pool, budget: Budget) -> None:
        assert task.space is not None
        longest = min(task.space.max_length, _PGE_LAW_LENGTH if looks_like_a_law(pool) else _PGE_LENGTH)
        measure = find_measures(self.complexity, task.table)[0]
        # An exact formula has left the search going only if it may be an imitation, and would end this stage.
        starts = [c.tree for c in pool.ranked() if not task.is_exact(c.tree, c.misfit)]
        with Enumeration(task, budget, self.progress) as run:
            enumerate_grammar(run, task.space.functions, measure, longest, starts)
        _collect(run, pool)
