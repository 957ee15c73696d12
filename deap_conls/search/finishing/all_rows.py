"""Scores and refits the finalists on all rows of a large table, as far as the time goes."""

import math
from dataclasses import replace

from ...rewriting.simplifier import Simplifier
from ...runtime.work import clock
from ...trees.structural_numbers import is_per_level
from ..problem import LARGER_SAMPLE_ROWS
from .finalists import Finalist, Finalists

# In rows times nodes: what may be spent on scoring a large table's front, and on refitting it.
JUDGING_WORK = 2e8
_REFITTING_WORK = 3e7
# Set aside for those passes over all rows.
SECONDS_PER_ROW = 1.5e-6
# In times that it takes to score a formula on all rows: to refit it, and to put it on the front.
_REFITTING_TIME, _LISTING_TIME = 15, 3
_LEADERS = 3


def _worth_judging(members: list[Finalist], rows: int) -> list[Finalist]:
    """The leaders and the first rivals, and then the others, evenly thinned to what a large table allows."""
    leaders, others = members[:_LEADERS], members[_LEADERS:]
    rivals = [member for member in others if member.may_be_rival][:_LEADERS]
    step = int(rows * sum(len(member.tree) for member in members) / JUDGING_WORK) + 1
    return [*leaders, *rivals, *[member for member in others if member not in rivals][::step]]


def on_all_rows(finalists: Finalists, deadline: float) -> Finalists:
    if not finalists.is_sampled:
        return finalists
    task = finalists.task
    rows, simplifier = len(task.table.y), Simplifier(task)
    scored = [Finalist(task.scored(task.constant()))] if task.allows(task.constant()) else []
    seconds = 0.0  # that scoring has taken

    def has_time(more: float) -> bool:
        return rows <= LARGER_SAMPLE_ROWS or clock() + _LISTING_TIME * seconds + more < deadline

    for place, member in enumerate(_worth_judging(finalists.members, rows)):
        for_refitting = _REFITTING_TIME * seconds / place if place >= _LEADERS else 0.0
        # A finalist may have no value on some row, and then the next is needed however late it is.
        if place == 0 or scored[-1].score == math.inf or has_time(for_refitting):
            started = clock()
            scored.append(member.becoming(task.scored(member.tree)))
            seconds += clock() - started

    scored.sort(key=lambda member: member.score)
    work, for_refitting = 0, _REFITTING_TIME * seconds / len(scored)
    for place, member in enumerate(scored):
        may_move = not any(map(is_per_level, member.tree))  # those were fitted together with their levels
        if may_move and member.score < math.inf and work < _REFITTING_WORK and has_time(for_refitting):
            scored[place] = member.becoming(simplifier.polish(member.candidate, 5))
            work += rows * len(member.tree)
    return replace(finalists, members=scored, is_sampled=False)
