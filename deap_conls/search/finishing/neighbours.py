"""Formulas a few edits from the pool's. A search keeps its best, and forgets the many that are nearly as good."""

import math
from contextlib import suppress

import numpy as np

from ...fitting.task import Candidate, Task
from ...runtime.work import charge
from ...trees.nodes import OPERATORS, Node, subtree_end
from ...trees.structural_numbers import holding
from ..local.climb_job import chances_by_size, language_of
from ..local.local_search import LocalSearch
from ..pool import Pool

_ROWS = 128
# The work of the climb, in passes over 32 rows, and the nominal seconds that they take.
_PASSES, _SECONDS = 3_750_000, 0.03
_WORDS_FOR_WHAT_WAS_TRIED = 4096
_FITTING_STEPS = 6


def neighbours_of(pool: Pool, worst_score: float, effort: float) -> list[Candidate]:
    """What a short climb from the pool's formulas likes best, fitted and scored on its sample, but not yet folded."""
    task = pool.sample
    rows = Task(task.sample(_ROWS).table, task.likelihood, task.space)
    language = language_of(pool.problem, pool.state.task_key)
    chances = chances_by_size(len(rows.table.y), language.grammar.max_length)
    thresholds, tried = np.full(len(chances), math.inf), np.zeros(_WORDS_FOR_WHAT_WAS_TRIED, np.int64)
    local = LocalSearch(language, rows.data, thresholds, chances, tried, seed=0)
    starts = filter(None, (language.pack(candidate.tree) for candidate in pool.ranked()))
    local.climb([*local.leaves(), *starts], effort * _PASSES)
    charge(effort * _SECONDS)

    trees = list[list[Node]]()
    liked = list(dict.fromkeys(formula.packed for formula in (*local.favourites(), *local.best())))
    for packed in liked[: math.ceil(effort * len(liked))]:
        trees.append(tree := rows.with_scaling(language.unpack(packed)))
        # A climb gives most formulas an offset, which they may not need.
        if tree[0] is OPERATORS["add"] and subtree_end(tree, 1) == len(tree) - 1:
            trees.append(tree[1:-1])
    found = []
    for tree, misfit in task.fit(list(map(holding, trees)), _FITTING_STEPS):
        if misfit < math.inf:
            with suppress(ValueError):  # past a formula's limits
                found.append(task.scored(tree))
    return [candidate for candidate in found if candidate.score < worst_score]
