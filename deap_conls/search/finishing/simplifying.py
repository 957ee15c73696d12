"""Picks the finalists from the pool, and prunes, factors and polishes them on its sample."""

from dataclasses import replace

from ...fitting.criterion import COST_OF_A_TERM
from ...fitting.task import Candidate
from ...results.front import Dominance
from ...rewriting.familiar import fitted_other_forms
from ...rewriting.simplifier import Simplifier
from ...runtime.work import after, clock
from ..pool import Pool
from .finalists import GRACE, Finalist, Finalists
from .rivals import contenders

# Pruning moves a formula by some nats, which can change the order of this many leaders.
SIMPLIFIED_LEADERS = 6
_ALWAYS_KEPT = 3  # leaders, even if another formula dominates them
_MOST_FACTORING_SECONDS = 2.0
_SHARE_FOR_PRUNING = 0.6  # of the time left; factoring and polishing come after it
# Looking for rivals takes about twice these nominal seconds. After a shorter search it shrinks in proportion.
_SECONDS_WORTH_ALL_RIVALS = 0.1


def simplified(finalists: Finalists, deadline: float) -> Finalists:
    pool = finalists.pool
    pool.use(pool.state.task_key, more_rows=True)
    noise = pool.task.likelihood.name
    pool.tidy(SIMPLIFIED_LEADERS, after(_SHARE_FOR_PRUNING, deadline))
    pool.review()
    if pool.task.likelihood.name != noise:
        pool.tidy(SIMPLIFIED_LEADERS // 2, after(_SHARE_FOR_PRUNING, deadline))

    simplifier = Simplifier(pool.sample)
    pool.keep([simplifier.factor(pool.leader, min(_MOST_FACTORING_SECONDS, deadline + 2 * GRACE - clock()))])
    for candidate in pool.ranked()[:SIMPLIFIED_LEADERS]:
        # A form that is behind by less than one term may yet lose that term.
        worst_score = pool.leader.score + COST_OF_A_TERM
        pool.keep(fitted_other_forms(candidate.tree, pool.sample, worst_score, deadline + GRACE))

    members = [
        Finalist(simplifier.polish(candidate, 100 if place == 0 or clock() < deadline else 0))
        for place, candidate in enumerate(leaders_and_front(pool))
    ]
    effort = min(finalists.searched_seconds / _SECONDS_WORTH_ALL_RIVALS, 1.0)
    members += [Finalist(rival, may_be_rival=True) for rival in contenders(pool, deadline + GRACE, effort)]
    return replace(
        finalists,
        task=pool.task,
        noise=pool.task.loss,
        members=members,
        is_sampled=pool.sample is not pool.task,
    )


def leaders_and_front(pool: Pool) -> list[Candidate]:
    """The leaders, and all that no better-ranked formula dominates; best first."""
    ranked, dominates = pool.ranked(), Dominance(pool.sample, pool.problem.complexity)
    return [
        candidate
        for place, candidate in enumerate(ranked)
        if place < _ALWAYS_KEPT or not any(dominates(other, candidate) for other in ranked[:place])
    ]
