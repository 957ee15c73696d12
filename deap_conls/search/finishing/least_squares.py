"""The formulas of least squared error, where the search has found another kind of noise.

That finding may only reflect what the formulas miss, and people compare fronts by their squared errors.
"""

from dataclasses import replace

from ...fitting.likelihoods import Likelihood
from ...fitting.task import Candidate, Task
from ...rewriting.simplifier import Simplifier
from ...runtime.work import clock
from ..judging import take_in
from ..pool import Pool, Standing
from ..problem import LARGER_SAMPLE_ROWS, Problem


def by_least_squares(problem: Problem, standing: Standing, task: Task, deadline: float) -> list[Candidate]:
    """Fitted by least squares, and judged on the `task`. `standing` is the pool's before its last review of the noise."""
    if len(standing.rivals) < 2 or type(task.likelihood) is Likelihood:
        return []
    if type(standing.view.noise or Likelihood()) is Likelihood:
        pool = Pool(problem, standing)
    else:
        pool = Pool(
            problem, Standing(replace(standing.view, noise=None), has_more_rows=standing.has_more_rows)
        )
        trees = [*(candidate.tree for candidate in standing.candidates), *standing.plain]
        take_in(pool, {str(place): tree for place, tree in enumerate(trees)}, deadline)
    pool.use(pool.standing.view, more_rows=True)
    pool.trim()
    simplifier, is_quick = Simplifier(pool.sample), len(task.table.y) <= LARGER_SAMPLE_ROWS
    return [task.judge(simplifier.polish(c, 0).tree) for c in pool.ranked() if is_quick or clock() < deadline]
