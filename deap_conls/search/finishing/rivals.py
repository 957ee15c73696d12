"""The distinct formulas that the rows cannot rule out."""

import math
from collections.abc import Iterable

import numpy as np

from ...fitting.task import Candidate, Task
from ...rewriting.simplifier import Simplifier
from ...runtime.work import clock
from ...trees.structural_numbers import holding
from ..pool import Pool
from .finalists import Finalists

# In nats. A formula that is further behind has less than a thousandth of the leader's probability.
_IN_THE_RUNNING = 7.0
# Two formulas are one if their curves are this close, as a share of the noise.
_ALIKE = 0.02


def contenders(pool: Pool, deadline: float) -> list[Candidate]:
    """The pool's formulas near the leader, simplified, so that the leader with a useless term is none of them."""
    simplifier, found = Simplifier(pool.sample), list[Candidate]()
    if pool.sample.is_exact(pool.leader.tree, pool.leader.misfit):
        return found
    # Simplifying gains a few nats.
    for candidate in distinct(
        (c for c in pool.ranked() if c.score < pool.leader.score + 2 * _IN_THE_RUNNING), pool.sample
    ):
        tidied = simplifier.tidy(candidate, deadline)
        if clock() > deadline:
            break
        found.append(tidied)
    return [simplifier.polish(candidate, 30) for candidate in in_the_running(found, pool.sample)]


def with_distinct_rivals(finalists: Finalists, _: float) -> Finalists:
    """Of the finalists, which are best first, only the choice and the distinct forms near it stay rivals."""
    choice, *others = finalists.members
    eligible = [choice.candidate, *(member.candidate for member in others if member.may_be_rival)]
    rivals = in_the_running(eligible, finalists.task)
    return finalists.with_members(m._replace(may_be_rival=m.candidate in rivals) for m in finalists.members)


def in_the_running(candidates: Iterable[Candidate], task: Task) -> list[Candidate]:
    """Best first."""
    ranked = sorted((c for c in candidates if c.score < math.inf), key=lambda c: (c.score, len(c.tree)))
    return distinct((c for c in ranked if c.score < ranked[0].score + _IN_THE_RUNNING), task)


def distinct(candidates: Iterable[Candidate], task: Task) -> list[Candidate]:
    """The first of those that are equal after fitting."""
    rows, kept = task.sample(1000), dict[Candidate, np.ndarray]()
    for candidate in candidates:
        # A number that was snapped to a simple one is fitted too, or it would make another form.
        ((tree, _),) = rows.fit([holding(candidate.tree, lambda _: False)], 10)
        residuals = rows.data.weigh(rows.predict(tree))[1]
        near = _ALIKE**2 * float(residuals @ residuals) / len(residuals) + rows.floor(candidate.tree)
        if all(np.sum((residuals - other) ** 2) > near for other in kept.values()):
            kept[candidate] = residuals
    return list(kept)
