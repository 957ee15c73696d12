"""From the pool to a front of tidy formulas, judged on all rows."""

from collections.abc import Collection
from typing import NamedTuple

from ...analysis.comparison import probabilities_of
from ...complexity.lookup import Complexity
from ...fitting.likelihoods import Loss
from ...fitting.task import Candidate, Task
from ...results.front import Front, front_of
from ...results.model import Model, model_of
from ...rewriting.familiar import familiar
from ...runtime.work import after, clock
from ...trees.nodes import Nodes
from ..choice import sums_of_all_columns, weighed
from ..frame import Frame
from ..judging import last_pool
from ..pool import Pool
from ..problem import LARGER_SAMPLE_ROWS, Problem
from ..schedule.strands import Branch
from .all_rows import SECONDS_PER_ROW, on_all_rows
from .least_squares import by_least_squares, plain_standing
from .levels import hosting_by_level, with_constants_by_level
from .measurements import as_measured
from .rivals import in_the_running
from .templates import TemplateParts, filled_templates
from .tidying import GRACE, TIDIED, beats, finalists_of, sizes_of, tidy_finalists

# Each is the most that a step may take of the time that is then left for finishing.
_SHARE_FOR_TAKING_IN = 0.25
_SHARE_FOR_LEVELS = 0.7  # if the table has categories
# However many rows there are to judge, the work on the sample gets this share.
_LEAST_SHARE_ON_SAMPLE = 0.3
_KEPT_FOR_ENSEMBLES = 12


class Finished(NamedTuple):
    """In the user's frame."""

    front: Front
    task: Task  # under the noise that was found
    finalists: list[Nodes]  # best first
    rivals: dict[Model, float]  # with their probabilities
    partial: list[Nodes]  # good formulas without a value on a few rows
    template_parts: dict[Model, TemplateParts]


def finish(problem: Problem, branch: Branch, end: float) -> Finished:
    """`end` is on the `clock`. The branch stays as it is, so that its search can go on."""
    pool = last_pool(problem, branch, after(_SHARE_FOR_TAKING_IN, end))
    if not pool.ranked():
        raise ValueError(
            "No formula was found that has a value on every row and meets the template and the constraints. "
            "Check them against the data, loosen them, or give the search a larger budget."
        )
    if pool.has_template:
        return _finish_template(pool, end)
    unreviewed = plain_standing(problem, pool.standing, after(_SHARE_FOR_TAKING_IN, end))
    last = _last_candidates(pool, end)
    plain = by_least_squares(problem, unreviewed, last.host, after(0.5, end))
    ranked, rivals, plain = _chosen(last, plain)

    frame, given = problem.frame, problem.given[branch.view.target].under(last.noise)
    shifted = frame.shifted(given)
    shown, leaders = _as_given(frame, ranked, shifted, given, {*ranked[:TIDIED], *rivals}, end)
    plain = list(_as_given(frame, plain, shifted, given, (), end)[1].values())
    front = _front(list(leaders.values()), shown, problem.complexity, plain)
    others = ranked if last.varies_by_level else [ranked[0], *pool.ranked()]
    finalists, partial = (
        [frame.unshifted(frame.in_given_order(tree, shifted)) for tree in trees]
        for trees in ([c.tree for c in others[:_KEPT_FOR_ENSEMBLES]], pool.standing.partial)
    )
    return Finished(
        front, given, finalists, _with_probabilities([leaders[c] for c in rivals], shown), partial, {}
    )


class _Last(NamedTuple):
    """What stands for the last choice, judged on all rows of the `host`."""

    host: Task
    noise: Loss
    candidates: list[Candidate]
    rivals: list[Candidate]  # some of the candidates
    sums: list[Candidate]  # those that are shrunk sums of all columns
    varies_by_level: bool


def _last_candidates(pool: Pool, end: float) -> _Last:
    end_on_sample = max(after(_LEAST_SHARE_ON_SAMPLE, end), end - SECONDS_PER_ROW * len(pool.task.table.y))
    if pool.task.table.categories:
        finalists, rivals = tidy_finalists(pool, after(1 - _SHARE_FOR_LEVELS, end_on_sample))
        task, varied = with_constants_by_level(pool, end_on_sample)
    else:
        finalists, rivals = tidy_finalists(pool, end_on_sample)
        task, varied = pool.task, []
    if pool.sample is not task:
        finalists = on_all_rows([*finalists[:3], *rivals[:3], *finalists[3:]], task, end)
        rivals, varied = finalists[:3], varied[:1] if clock() > end else varied
    host, by_level = hosting_by_level(task, varied, max(after(0.5, end), clock() + GRACE))
    rivals, sums = [*rivals, *by_level], sums_of_all_columns(task)
    host, refitted, noise = as_measured([*finalists, *rivals, *sums], host, end)
    return _Last(host, noise, list(refitted.values()), [refitted[c] for c in rivals], sums, bool(varied))


def _chosen(last: _Last, plain: list[Candidate]) -> tuple[list[Candidate], list[Candidate], list[Candidate]]:
    """The candidates, the rivals and the `plain` ones, with their final scores. The choice comes first."""
    scored = weighed([*last.candidates, *plain], last.sums, last.host)
    final, plain = dict(zip(last.candidates, scored, strict=False)), scored[len(last.candidates) :]
    ranked = sorted(final.values(), key=lambda candidate: (candidate.score, len(candidate.tree)))
    rivals = in_the_running([ranked[0], *(final[rival] for rival in last.rivals)], last.host)
    # The plain ones' numbers are not the likeliest, so they must not be the choice.
    return ranked, rivals, [candidate for candidate in plain if candidate.score > ranked[0].score]


def _with_probabilities(rivals: list[Candidate], task: Task) -> dict[Model, float]:
    scores = {model_of(c.tree, task): c.score for c in sorted(rivals, key=lambda c: -c.score)}
    return dict(
        sorted(
            zip(scores, probabilities_of(list(scores.values())).tolist(), strict=True),
            key=lambda entry: -entry[1],
        )
    )


def _as_given(
    frame: Frame,
    ranked: list[Candidate],
    shifted: Task,
    given: Task,
    in_view: Collection[Candidate],
    end: float,
) -> tuple[Task, dict[Candidate, Candidate]]:
    """Each candidate on the user's task, and those `in_view` as people write them. Equal forms keep one score."""
    results = {}
    shifted, trees = shifted.hosting([frame.in_given_order(candidate.tree, shifted) for candidate in ranked])
    given = given.hosting(trees)[0]
    for candidate, tree in zip(ranked, trees, strict=True):
        moved = candidate._replace(tree=tuple(tree))
        if candidate in in_view and len(given.table.y) <= LARGER_SAMPLE_ROWS:
            results[candidate] = frame.leaving(
                moved._replace(tree=familiar(moved, shifted).tree), given, end + 2 * GRACE
            )
        else:
            results[candidate] = moved._replace(tree=frame.unshifted(tree))
    return given, {
        key: c for key, c in results.items() if key in in_view or c.tree == key.tree or given.allows(c.tree)
    }


def _finish_template(pool: Pool, deadline: float) -> Finished:
    filled = filled_templates(pool, finalists_of(pool), deadline)
    host, trees = pool.task.hosting([tree for tree, _ in filled])
    judged = {
        host.judge(tree): parts
        for tree, (_, parts) in zip(trees, filled, strict=True)
        if host.keeps_constraints(tree)
    }
    ranked = sorted(judged, key=lambda candidate: candidate.score)
    parts = {model_of(candidate.tree, host): own for candidate, own in judged.items()}
    front, rivals = (
        _front(ranked, host, pool.problem.complexity),
        _with_probabilities(in_the_running(ranked, host), host),
    )
    return Finished(front, pool.task, [c.tree for c in ranked], rivals, pool.standing.partial, parts)


def _front(
    candidates: list[Candidate], task: Task, complexity: Complexity, plain: Collection[Candidate] = ()
) -> Front:
    """The criterion's choice belongs on the front, even beside as short a formula of costlier symbols."""
    floored = [c._replace(misfit=max(c.misfit, task.floor(c.tree))) for c in candidates]
    best, sizes = min(floored, key=lambda c: (c.score, len(c.tree))), sizes_of(floored, task, complexity)
    return front_of([c for c in floored if not beats(c, best, sizes)], task, complexity, plain)
