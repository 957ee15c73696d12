"""Merges the pools of two lanes, which may have found different kinds of noise, or look at different rows."""

from collections.abc import Iterable
from dataclasses import replace

from ...trees.nodes import Nodes
from ...trees.structural_numbers import holding
from ..pool import Pool, PoolState
from ..problem import Problem

_MOST_ASIDE = 16  # in each list of formulas that a pool keeps beside its candidates
_REFITTED_LEADERS, _STEPS = 4, 8


def merged(problem: Problem, first: PoolState, second: PoolState) -> Pool:
    """Under the noise and on the rows of the first, unless only the second has an exact formula, or any."""
    if second.is_solved > first.is_solved or (second.candidates and not first.candidates):
        first, second = second, first
    pool = Pool(problem, first)
    state, leader = pool.state, pool.leader
    state.best_by_noise = _both(first.best_by_noise, second.best_by_noise)
    state.partial = _both(first.partial, second.partial)
    state.forms = _both(first.forms, second.forms)
    if (first.task_key, first.has_more_rows) == (second.task_key, second.has_more_rows):
        pool.keep(second.candidates)
    else:
        _score_anew(pool, second)
    pool.trim()
    if pool.has_template:
        fillings = second.fillings | first.fillings
        state.fillings = {candidate.tree: fillings[candidate.tree] for candidate in pool.ranked()}
    elif state.has_found_other_noise:
        plain = [] if second.has_found_other_noise else [candidate.tree for candidate in second.candidates]
        trees = [*first.least_squares_leaders, *second.least_squares_leaders, *plain]
        state.least_squares_leaders = _best_by_least_squares(pool, trees)
    if pool.leader.score < leader.score:
        state.is_solved = pool.is_solved()
    return pool


def _both(first: Iterable[Nodes], second: Iterable[Nodes]) -> list[Nodes]:
    return list(dict.fromkeys([*first, *second]))[:_MOST_ASIDE]


def _score_anew(pool: Pool, other: PoolState) -> None:
    known = {candidate.tree for candidate in pool.ranked()}
    trees = [candidate.tree for candidate in other.candidates if candidate.tree not in known]
    pool.keep(pool.sample.scored(tree)._replace(tree=tree) for tree in trees)
    # Numbers that were fitted under another kind of noise may be far from the best under this one.
    is_same_kind = type(pool.problem.task(other.task_key).likelihood) is type(pool.task.likelihood)
    if not is_same_kind and not pool.has_template:
        leaders = [holding(tree) for tree in trees[:_REFITTED_LEADERS]]
        pool.add(tree for tree, _ in pool.sample.fit(leaders, _STEPS))


def _best_by_least_squares(pool: Pool, trees: list[Nodes]) -> list[Nodes]:
    """One of each length."""
    fits = pool.problem.sample(replace(pool.state.task_key, noise=None)).fit(trees, 0)
    worst_first = sorted(fits, key=lambda fit: -fit[1])
    return list({len(tree): tuple(tree) for tree, _ in worst_first}.values())
