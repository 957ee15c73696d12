"""The formulas of least squared error, where the search has found another kind of noise.

That finding may only reflect what the formulas miss, and people compare fronts by their squared errors.
"""

import math
from dataclasses import replace

from ...fitting.likelihoods import Likelihood
from ...fitting.task import Candidate, Task
from ...results.front import CLEARLY_LESS
from ...rewriting.folding import folded_forms
from ...rewriting.simplifier import Simplifier
from ...runtime.work import clock
from ...trees.nodes import Nodes
from ..judging import take_in
from ..pool import Pool, Standing
from ..problem import LARGER_SAMPLE_ROWS, Problem


def plain_standing(problem: Problem, standing: Standing, deadline: float) -> Standing:
    """The pool as least squares has it. This comes before the last review of the noise, which would refit all."""
    if not standing.has_found_other_noise:
        return replace(standing)
    view = replace(standing.view, noise=None)
    sample = problem.sample(view)
    # A climb spells a formula with spare nodes, and it would lose to a worse one that is already folded.
    folded = (min([tree, *folded_forms(tree, sample.positive_columns)], key=len) for tree in standing.plain)
    trees = [*(candidate.tree for candidate in standing.candidates), *folded]
    # Only those that could join the front are worth fitting anew.
    worthwhile, least = dict[str, Nodes](), math.inf
    for tree, misfit in sorted(sample.fit(trees, 0), key=lambda fit: (len(fit[0]), fit[1])):
        if misfit < CLEARLY_LESS * least:
            worthwhile[str(len(worthwhile))], least = tuple(tree), misfit
    pool = Pool(problem, Standing(view, standing.rivals, has_more_rows=standing.has_more_rows))
    take_in(pool, worthwhile, deadline)
    return pool.standing


def by_least_squares(problem: Problem, plain: Standing, task: Task, deadline: float) -> list[Candidate]:
    """The `plain` standing's formulas, judged on the `task`, if that has a noise that was found."""
    if len(plain.rivals) < 2 or type(task.likelihood) is Likelihood:
        return []
    pool = Pool(problem, plain)
    pool.use(plain.view, more_rows=True)
    pool.trim()
    simplifier, is_quick = Simplifier(pool.sample), len(task.table.y) <= LARGER_SAMPLE_ROWS
    return [task.judge(simplifier.polish(c, 0).tree) for c in pool.ranked() if is_quick or clock() < deadline]
