"""Picks the finalists from the pool, and prunes, factors and polishes them on its sample."""

from ...complexity.lookup import Complexity, find_measures
from ...fitting.task import Candidate, Task
from ...rewriting.familiar import fitted_other_forms
from ...rewriting.simplifier import Simplifier
from ...runtime.work import after, clock
from ..choice import COST_OF_A_TERM
from ..pool import Pool
from .rivals import contenders

# Pruning moves a formula by some nats, which can change the order of this many leaders.
TIDIED = 6
# In seconds. The leader's last steps matter more than the deadline, and may pass it by this much.
GRACE = 0.1
_MOST_FACTORING_SECONDS = 2.0
_SHARE_FOR_PRUNING = 0.6  # of the time left; factoring and polishing come after it


def tidy_finalists(pool: Pool, deadline: float) -> tuple[list[Candidate], list[Candidate]]:
    """Those for the front, and the leader's rivals."""
    pool.use(pool.standing.view, more_rows=True)
    noise = pool.task.likelihood.name
    pool.tidy(TIDIED, after(_SHARE_FOR_PRUNING, deadline))
    pool.review()
    if pool.task.likelihood.name != noise:
        pool.tidy(TIDIED // 2, after(_SHARE_FOR_PRUNING, deadline))
    simplifier = Simplifier(pool.sample)
    pool.keep([simplifier.factor(pool.leader, min(_MOST_FACTORING_SECONDS, deadline + 2 * GRACE - clock()))])
    _try_other_forms(pool, deadline + GRACE)
    finalists = [
        simplifier.polish(candidate, 100 if place == 0 or clock() < deadline else 0)
        for place, candidate in enumerate(finalists_of(pool))
    ]
    return finalists, contenders(pool, deadline + GRACE)


def _try_other_forms(pool: Pool, deadline: float) -> None:
    for candidate in pool.ranked()[:TIDIED]:
        # A form that is behind by less than one term may yet lose that term.
        pool.keep(
            fitted_other_forms(candidate.tree, pool.sample, pool.leader.score + COST_OF_A_TERM, deadline)
        )


def beats(one: Candidate, other: Candidate, sizes: dict[Candidate, list[float]]) -> bool:
    return one.misfit <= other.misfit and all(map(float.__le__, sizes[one], sizes[other])) and one != other


def sizes_of(candidates: list[Candidate], task: Task, complexity: Complexity) -> dict[Candidate, list[float]]:
    measures = find_measures(complexity, task.table)
    return {c: [float(measure(c.tree)) for measure in measures] for c in candidates}


def finalists_of(pool: Pool) -> list[Candidate]:
    """The leaders, and all that no better-ranked one beats in both complexity and misfit; best first."""
    ranked = pool.ranked()
    sizes = sizes_of(ranked, pool.sample, pool.problem.complexity)
    return [
        c for i, c in enumerate(ranked) if i < 3 or not any(beats(other, c, sizes) for other in ranked[:i])
    ]
