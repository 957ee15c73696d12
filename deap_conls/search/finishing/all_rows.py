"""Judges and refits the finalists on all rows of a large table, as far as the time goes."""

import math

from ...fitting.task import Candidate, Task
from ...rewriting.simplifier import Simplifier
from ...runtime.work import clock
from ..problem import LARGER_SAMPLE_ROWS

# In rows times nodes: what may be spent on judging a large table's front, and on refitting it.
JUDGING_WORK = 2e8
_REFITTING_WORK = 3e7
# Set aside for those passes over all rows.
SECONDS_PER_ROW = 1.5e-6
# In times that it takes to judge a formula on all rows: to refit it, and to put it on the front.
_REFITTING_TIME, _LISTING_TIME = 15, 3
_LEADERS = 3


def on_all_rows(finalists: list[Candidate], task: Task, end: float) -> list[Candidate]:
    """Only so many can be judged on a large table: the best, and others evenly spaced while there is time."""
    rows, simplifier = len(task.table.y), Simplifier(task)
    step = int(rows * sum(len(candidate.tree) for candidate in finalists) / JUDGING_WORK) + 1
    judged = [task.judge(task.constant())] if task.allows(task.constant()) else []
    seconds = 0.0  # that judging has taken

    def has_time(more: float) -> bool:
        return rows <= LARGER_SAMPLE_ROWS or clock() + _LISTING_TIME * seconds + more < end

    for place, candidate in enumerate((*finalists[:_LEADERS], *finalists[_LEADERS::step])):
        for_refitting = _REFITTING_TIME * seconds / place if place >= _LEADERS else 0.0
        # A finalist may have no value on some row, and then the next is needed however late it is.
        if place == 0 or judged[-1].score == math.inf or has_time(for_refitting):
            started = clock()
            judged.append(task.judge(candidate.tree))
            seconds += clock() - started
    judged.sort(key=lambda candidate: candidate.score)
    work, for_refitting = 0, _REFITTING_TIME * seconds / len(judged)
    for place, candidate in enumerate(judged):
        if candidate.score < math.inf and work < _REFITTING_WORK and has_time(for_refitting):
            judged[place], work = simplifier.polish(candidate, 5), work + rows * len(candidate.tree)
    return judged
