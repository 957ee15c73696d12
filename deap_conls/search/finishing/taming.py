"""Adds tame formulas to the finalists, where the final score will reject the leader.

The search knows nothing of the final score's costs. So its leaders may all share one fault, such as a cosine that
only serves as a bend, and the choice would then fall on a far poorer formula.
"""

import math
from contextlib import suppress

import numpy as np

from ...fitting.criterion import COST_OF_A_TERM
from ...fitting.task import Candidate, Task
from ...inference.score import bends_in, costs_of_risk
from ...rewriting.simplifier import Simplifier
from ...runtime.work import clock
from ...trees.building import Expression, call
from ...trees.nodes import Node, Nodes, subtree_end
from ...trees.structural_numbers import holding, is_per_level
from ..measured.multi_gene import multi_gene
from ..problem import SAMPLE_ROWS
from .finalists import GRACE, Finalist, Finalists

_MENDED_LEADERS, _KEPT_SUMS = 3, 4
_FITTING_STEPS = 15
# cos(u) is within 0.03 of _HEIGHT*(exp(-u**2/_WIDTH) - 1) + 1 for a quarter turn on either side.
_HEIGHT, _WIDTH = 2.4, 4.6


def _with_bells(tree: Nodes, task: Task) -> list[Node]:
    """A bell curve in place of each wave that is only a bend. It is as bounded, and does not turn back."""
    result = list(tree)
    for start in reversed(bends_in(tree, task)):
        end = subtree_end(result, start)
        angle, lag = Expression(result[start + 1 : end]), math.pi / 2 * (tree[start].name == "sin")
        half_turns = round((float(np.nanmedian(task.predict(angle.tree))) - lag) / math.pi)
        bell = call("exp", -1 / _WIDTH * (angle - (lag + half_turns * math.pi)) ** 2)
        sign = (-1.0) ** half_turns
        result[start:end] = (sign * _HEIGHT * bell + sign * (1 - _HEIGHT)).tree
    return result


def tame_formulas(leaders: list[Candidate], task: Task, deadline: float) -> list[Candidate]:
    """The leaders without their false waves, and the best sums of small trees, which stay calm outside the data."""
    sample = task.sample(SAMPLE_ROWS)
    simplifier, found = Simplifier(sample), []
    for leader in leaders:
        if bends_in(leader.tree, sample) and clock() < deadline + GRACE:
            with suppress(ValueError):  # past a formula's limits
                folded = simplifier.fold(_with_bells(leader.tree, sample), 2 * _FITTING_STEPS)
                found.append(simplifier.tidy(folded, deadline))
    if clock() < deadline + GRACE:
        sums = sample.fit([holding(tree) for tree in multi_gene(sample, leaders[0].tree)], 3)
        best = sorted(sums, key=lambda pair: sample.rough_score(*pair))[:_KEPT_SUMS]
        found += [simplifier.fold(tree, _FITTING_STEPS) for tree, misfit in best if misfit < math.inf]
    scored = [task.scored(simplifier.polish(c, 0).tree) for c in found if c.score < math.inf]
    return [candidate for candidate in scored if candidate.score < math.inf and task.allows(candidate.tree)]


def with_tame_formulas(finalists: Finalists, deadline: float) -> Finalists:
    task = finalists.task
    members = sorted(finalists.members, key=lambda member: member.score)
    leaders = list(dict.fromkeys(member.candidate for member in members))[:_MENDED_LEADERS]
    has_levels = any(is_per_level(node) for leader in leaders for node in leader.tree)
    if finalists.pool.problem.algorithm != "auto" or has_levels or leaders[0].score == math.inf:
        return finalists
    if min(costs_of_risk(leaders, task)) < COST_OF_A_TERM:
        return finalists
    tame = (Finalist(candidate, may_be_rival=True) for candidate in tame_formulas(leaders, task, deadline))
    return finalists.with_members([*finalists.members, *tame])
