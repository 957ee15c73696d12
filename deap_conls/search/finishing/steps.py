"""Finishing: a list of steps from finalists to finalists, which turns a branch's pool into the result."""

import math
from collections.abc import Sized
from dataclasses import replace
from typing import NamedTuple

from ...fitting.task import Task
from ...inference.score import with_final_scores
from ...results.front import Dominance, Front, front_of_scored
from ...results.model import Model, model_of
from ...runtime.work import after, clock
from ...trees.nodes import Nodes
from ..pool import Pool
from ..pool_updates import last_pool
from ..problem import Problem
from ..schedule.strands import Branch
from .all_rows import SECONDS_PER_ROW, on_all_rows
from .drift import with_drift_if_found
from .finalists import Finalists, Step, TemplateParts
from .least_squares import with_least_squares_fits
from .levels import with_constants_by_level
from .measurements import refitted_as_measured
from .ridge import with_ridge_regression
from .rivals import probabilities_of_rivals, with_distinct_rivals
from .simplifying import simplified
from .taming import with_tame_formulas
from .templates import filled_templates
from .users_frame import in_users_frame

# The most of the time that goes to formulas which the search has found but not yet scored.
_SHARE_FOR_WAITING_FORMULAS = 0.25
# However many rows there are to score, the work on the sample keeps the rest of the time.
_MOST_SHARE_FOR_ALL_ROWS = 0.7


class Finished(NamedTuple):
    """In the user's frame."""

    front: Front
    task: Task  # under the noise that was found
    finalists: list[Nodes]  # best first
    rivals: dict[Model, float]  # with their probabilities
    partial: list[Nodes]  # good formulas without a value on a few rows
    template_parts: dict[Model, TemplateParts]


def scored(finalists: Finalists, _: float) -> Finalists:
    """With their final scores, so that the choice comes first."""
    members = finalists.members
    candidates = with_final_scores([member.candidate for member in members], finalists.task)
    members = [member.becoming(candidate) for member, candidate in zip(members, candidates, strict=True)]
    members.sort(key=lambda member: (member.score, len(member.tree)))
    # The numbers of a fit by least squares are not the likeliest, so it must not be the choice.
    best = next(member.score for member in members if not member.is_least_squares)
    return finalists.with_members(
        member
        for member in members
        if member.score < math.inf and (member.score > best or not member.is_least_squares)
    )


def steps_for(pool: Pool, seconds: float) -> list[tuple[Step, float]]:
    """Each step, with the most that it may take of the time that is then left."""
    table = pool.task.table
    on_sample = 1 - min(SECONDS_PER_ROW * len(table.y) / max(seconds, 1e-9), _MOST_SHARE_FOR_ALL_ROWS)
    # Most steps are quick if they have nothing to do, but this one follows those that would use up the time.
    before_least_squares = 0.75 if pool.state.has_found_other_noise else 1.0
    share = on_sample * before_least_squares
    steps: list[tuple[Step, float]]
    if pool.has_template:
        steps = [(filled_templates, share), (with_drift_if_found, 1.0)]
    elif table.categories:
        steps = [(simplified, 0.3 * share), (with_constants_by_level, share)]
    else:
        steps = [(simplified, share)]
    if not pool.has_template:
        steps += [
            (on_all_rows, before_least_squares),
            (with_ridge_regression, 1.0),
            (with_tame_formulas, before_least_squares),
            (with_drift_if_found, 1.0),
            (refitted_as_measured, 1.0),
            (with_least_squares_fits, 0.8),
        ]
    return [*steps, (scored, 1.0), (with_distinct_rivals, 1.0), (in_users_frame, 1.0)]


def finish(problem: Problem, branch: Branch, end: float) -> Finished:
    """`end` is on the `clock`. The branch stays as it is, so that its search can go on."""
    pool = last_pool(problem, branch, after(_SHARE_FOR_WAITING_FORMULAS, end))
    finalists = Finalists(pool, replace(pool.state), pool.task, pool.task.loss, branch.spent)
    _refuse_if_empty(pool.ranked())
    for step, share in steps_for(pool, end - clock()):
        finalists = step(finalists, after(share, end))
        _refuse_if_empty(finalists.members)
    return _result(finalists)


def _refuse_if_empty(formulas: Sized) -> None:
    if not len(formulas):
        raise ValueError(
            "No formula was found that has a value on every row and meets the template and the constraints. "
            "Check them against the data, loosen them, or give the search a larger budget."
        )


def _result(finalists: Finalists) -> Finished:
    task, problem, members = finalists.task, finalists.pool.problem, finalists.members
    likeliest = [member.candidate for member in members if not member.is_least_squares]
    least_squares = [member.candidate for member in members if member.is_least_squares]
    # The choice belongs on the front, even beside as short a formula of costlier symbols.
    dominates = Dominance(task, problem.complexity)
    listed = [candidate for candidate in likeliest if not dominates(candidate, likeliest[0])]

    given = problem.given[finalists.searched.task_key.target].under(finalists.noise)
    shifted, frame = problem.frame.shifted(given), problem.frame
    return Finished(
        front_of_scored(listed, task, problem.complexity, least_squares),
        given,
        [candidate.tree for candidate in likeliest],
        probabilities_of_rivals(finalists),
        [frame.unshifted(frame.in_given_order(tree, shifted)) for tree in finalists.pool.state.partial],
        {model_of(member.tree, task): member.parts for member in members if member.parts is not None},
    )
