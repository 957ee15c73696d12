"""The formulas of least squared error, where the search has found another kind of noise.

That finding may only reflect what the formulas miss, and people compare fronts by their squared errors.
"""

import math
from dataclasses import replace

from ...fitting.likelihoods import Likelihood
from ...results.front import CLEARLY_LESS
from ...rewriting.folding import folded_forms
from ...rewriting.simplifier import Simplifier
from ...runtime.work import clock
from ...trees.nodes import Nodes
from ..pool import Pool, PoolState
from ..pool_updates import take_in
from ..problem import LARGER_SAMPLE_ROWS, Problem
from .finalists import Finalist, Finalists


def least_squares_pool(problem: Problem, searched: PoolState, deadline: float) -> Pool:
    """The search's formulas as least squares fits them."""
    if not searched.has_found_other_noise:
        return Pool(problem, searched)
    task_key = replace(searched.task_key, noise=None)
    sample = problem.sample(task_key)
    # A climb spells a formula with spare nodes, and it would lose to a worse one that is already folded.
    folded = (
        min([tree, *folded_forms(tree, sample.positive_columns)], key=len)
        for tree in searched.least_squares_leaders
    )
    trees = [*(candidate.tree for candidate in searched.candidates), *folded]
    # Only those that could join the front are worth fitting anew.
    worthwhile, least = dict[str, Nodes](), math.inf
    for tree, misfit in sorted(sample.fit(trees, 0), key=lambda fit: (len(fit[0]), fit[1])):
        if misfit < CLEARLY_LESS * least:
            worthwhile[str(len(worthwhile))] = tuple(tree)
            least = misfit
    pool = Pool(problem, PoolState(task_key, searched.noises, has_more_rows=searched.has_more_rows))
    take_in(pool, worthwhile, deadline)
    return pool


def with_least_squares_fits(finalists: Finalists, deadline: float) -> Finalists:
    task, searched = finalists.task, finalists.searched
    if len(searched.noises) < 2 or type(task.likelihood) is Likelihood:
        return finalists
    pool = least_squares_pool(finalists.pool.problem, searched, deadline)
    pool.use(pool.state.task_key, more_rows=True)
    pool.trim()
    simplifier, is_quick = Simplifier(pool.sample), len(task.table.y) <= LARGER_SAMPLE_ROWS
    fits = [
        task.scored(simplifier.polish(c, 0).tree) for c in pool.ranked() if is_quick or clock() < deadline
    ]
    return finalists.with_members([*finalists.members, *(Finalist(c, is_least_squares=True) for c in fits)])
