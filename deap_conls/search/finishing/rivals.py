"""The distinct formulas that the rows cannot rule out, and their probabilities."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice

import numpy as np

from ...fitting.criterion import probabilities_of
from ...fitting.task import Candidate, Task
from ...inference.score import ridge_costs
from ...results.front import Front
from ...results.model import Model, model_of
from ...rewriting.simplifier import Simplifier
from ...runtime.work import after, clock
from ...trees.structural_numbers import holding
from ..pool import Pool
from .finalists import GRACE, Finalists
from .neighbours import neighbours_of

# Scores are divided by this before they become probabilities. A score rests on a guess of how common each symbol
# is in laws, and on one spelling of the formula, and it is made strict so that the choice does not overfit. So
# it is off by some nats, and a lead says less than it seems to. A small lead also shows that the rows allow
# many forms, of which the search has found only some. `docs/benchmarks.md` has the simulation.
TEMPERATURE = 3.5
# In nats. A formula that is further behind has less than 2% of the leader's probability.
IN_THE_RUNNING = 14.0
_GAIN_BY_SIMPLIFYING = 5.0  # nats, at most, as a rule
_MOST_RIVALS = 24
_POLISHED_RIVALS = 4  # any of these may yet become the choice
_SHARE_FOR_PRUNING = 0.15  # of the time
# On more rows, a climb on a sample of them seldom finds a formula that is in the running.
_MOST_ROWS_FOR_NEIGHBOURS = 1000
# Two formulas are one if their curves are this close, as a share of the noise.
_ALIKE = 0.02
# In nats. A useless number gains half of this on average, and Akaike's criterion keeps one that gains more.
GAIN_OF_A_SHOWN_TERM = 1.0
_SLACK_OF_A_RIGHT_ANGLE = 0.04  # since fits are not linear, and stop early


def contenders(pool: Pool, deadline: float, effort: float = 1.0) -> list[Candidate]:
    """The formulas near the leader: the pool's own, and their neighbours. As far as time goes, they are pruned.

    `effort` is the share of the usual work that this is worth.
    """
    task, leader, known = pool.sample, pool.leader, pool.ranked()
    if task.is_exact(leader.tree, leader.misfit):
        return []
    worst_score = leader.score + IN_THE_RUNNING + _GAIN_BY_SIMPLIFYING
    candidates = [candidate for candidate in known if candidate.score < worst_score]
    # An algorithm that runs alone returns only what it has found itself.
    may_climb = pool.problem.algorithm == "auto" and len(task.table.y) <= _MOST_ROWS_FOR_NEIGHBOURS
    if may_climb and clock() < deadline + GRACE:
        candidates += neighbours_of(pool, worst_score, effort)

    simplifier, found = Simplifier(task), list[Candidate]()
    most = max(round(effort * _MOST_RIVALS), _POLISHED_RIVALS)
    for candidate in islice(distinct(_ranked(candidates), task), most):
        if candidate in known:
            found.append(candidate)
        elif clock() < deadline + GRACE and task.allows((folded := simplifier.fold(candidate.tree, 10)).tree):
            found.append(folded)
    # The form before pruning stays too, and is a rival if the rows show something of its extra part.
    end_of_pruning = after(_SHARE_FOR_PRUNING, deadline)
    found += [simplifier.tidy(c, end_of_pruning) for c in _ranked(found) if clock() < end_of_pruning]
    return [
        simplifier.polish(candidate, 30 if place < _POLISHED_RIVALS else 0)
        for place, candidate in enumerate(islice(distinct(_in_the_running(found), task), most))
    ]


def _ranked(candidates: Iterable[Candidate]) -> list[Candidate]:
    return sorted((c for c in candidates if c.score < math.inf), key=lambda c: (c.score, len(c.tree)))


def _in_the_running(candidates: Iterable[Candidate]) -> list[Candidate]:
    """Best first."""
    ranked = _ranked(candidates)
    return [candidate for candidate in ranked if candidate.score < ranked[0].score + IN_THE_RUNNING]


def distinct(candidates: Iterable[Candidate], task: Task) -> Iterator[Candidate]:
    """Those that are not an earlier one after fitting, nor an earlier one with a part that the rows do not show.

    A form that contains another has residuals at right angles to the difference of their curves, and the
    square of that difference is what it gains.
    """
    rows, kept = task.sample(1000), list[np.ndarray]()
    for candidate in dict.fromkeys(candidates):
        # A number that was snapped to a simple one is fitted too, or it would make another form.
        ((tree, _),) = rows.fit([holding(candidate.tree, lambda _: False)], 10)
        residuals = rows.data.weigh(rows.predict(tree))[1]
        variance = float(residuals @ residuals) / len(residuals)
        differences = np.reshape(kept, (len(kept), len(residuals))) - residuals
        squares = np.sum(differences**2, axis=1)
        is_equal = squares <= _ALIKE**2 * variance + rows.floor(candidate.tree)
        contains = np.abs(differences @ residuals) < _SLACK_OF_A_RIGHT_ANGLE * (squares + variance)
        if not np.any(is_equal | (contains & (squares < 2 * GAIN_OF_A_SHOWN_TERM * variance))):
            kept.append(residuals)
            yield candidate


def _as_evidence(candidates: Sequence[Candidate], task: Task) -> list[Candidate]:
    """Without ridge regression's bonus. That is for predicting well, and does not make it the law."""
    bonuses = ridge_costs(candidates, task)
    return [c._replace(score=c.score - cost) for c, cost in zip(candidates, bonuses, strict=True)]


def with_distinct_rivals(finalists: Finalists, _: float) -> Finalists:
    """Of the finalists, which are best first, only the choice and the distinct forms near it stay rivals."""
    choice, *others = finalists.members
    eligible = [choice.candidate, *(member.candidate for member in others if member.may_be_rival)]
    weighed = _as_evidence(eligible, finalists.task)
    rivals = {c.tree for c in distinct([weighed[0], *_in_the_running(weighed)], finalists.task)}
    members = []
    for member in finalists.members:
        members.append(member._replace(may_be_rival=member.tree in rivals))
        rivals.discard(member.tree)
    return finalists.with_members(members)


def probabilities_of_rivals(finalists: Finalists) -> dict[Model, float]:
    """The likeliest first."""
    candidates = [member.candidate for member in finalists.members if member.may_be_rival]
    scores: dict[Model, float] = {}
    for candidate in _ranked(_as_evidence(candidates, finalists.task)):
        scores.setdefault(model_of(candidate.tree, finalists.task), candidate.score / TEMPERATURE)
    return dict(zip(scores, probabilities_of(list(scores.values())).tolist(), strict=True))


def rivals_including(
    model: Model, rivals: Mapping[Model, float], front: Front, task: Task
) -> dict[Model, float]:
    """With a model that was picked from the front by another rule. It takes the place of a rival that it equals."""
    if model in rivals or model not in front:
        return dict(rivals)
    host, trees = task.hosting([each.tree_on(task.table) for each in (model, *rivals)])
    own, *curves = map(host.predict, trees)
    near = _ALIKE**2 * np.mean((own - task.table.y) ** 2) + host.floor(trees[0]) * task.table.y.var()
    for rival, curve in zip(rivals, curves, strict=True):
        if np.mean((curve - own) ** 2) <= near:
            return {model if each is rival else each: p for each, p in rivals.items()}
    lengths = front.to_frame()["description_length"]
    behind = lengths[front.index(model)] - lengths.min()
    weights = {
        **rivals,
        model: rivals.get(front.pick(), max(rivals.values())) * math.exp(-behind / TEMPERATURE),
    }
    total = sum(weights.values())
    return {each: weights[each] / total for each in sorted(weights, key=lambda each: -weights[each])}
