"""Puts the finalists back on the user's columns and origins, and writes the leaders as people would."""

from dataclasses import replace

from ...rewriting.familiar import familiar
from ...rewriting.pieces import by_pieces
from ..problem import LARGER_SAMPLE_ROWS
from .finalists import GRACE, Finalists
from .simplifying import SIMPLIFIED_LEADERS


def in_users_frame(finalists: Finalists, deadline: float) -> Finalists:
    """Equal forms keep one score."""
    problem = finalists.pool.problem
    frame, given = problem.frame, problem.given[finalists.searched.task_key.target].under(finalists.noise)
    shifted = frame.shifted(given)
    shifted, trees = shifted.hosting([frame.in_given_order(m.tree, shifted) for m in finalists.members])
    given = given.hosting(trees)[0]

    members = []
    for place, (member, tree) in enumerate(zip(finalists.members, trees, strict=True)):
        candidate = member.candidate._replace(tree=tuple(tree))
        is_shown = member.may_be_rival or (place < SIMPLIFIED_LEADERS and not member.is_least_squares)
        may_rewrite = member.parts is None and not member.is_least_squares
        if may_rewrite and len(given.table.y) <= LARGER_SAMPLE_ROWS:
            candidate = candidate._replace(tree=familiar(candidate, shifted).tree)
        if may_rewrite and is_shown and len(given.table.y) <= LARGER_SAMPLE_ROWS:
            candidate = frame.leaving(candidate, given, deadline + 2 * GRACE)
        else:
            candidate = candidate._replace(tree=frame.unshifted(candidate.tree))
        if may_rewrite:
            candidate = by_pieces(candidate, given.sample(LARGER_SAMPLE_ROWS))
        if is_shown or candidate.tree == member.tree or given.allows(candidate.tree):
            members.append(member.becoming(candidate))
    # A formula may turn out simpler in the user's own origins.
    members.sort(key=lambda member: (member.score, len(member.tree)))
    return replace(finalists, task=given, members=members)
