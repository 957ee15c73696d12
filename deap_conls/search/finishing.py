"""From the pool to a front of tidy formulas, judged on all rows."""

import math
from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..complexity.lookup import Complexity, find_measures
from ..fitting.forms.calibration import calibrated
from ..fitting.forms.parameters import regression_of
from ..fitting.likelihoods import Likelihood, Loss
from ..fitting.task import Candidate, Task
from ..results.front import Front, front_of
from ..results.model import Model, model_of
from ..results.rivals import probabilities_of
from ..rewriting.familiar import familiar, other_forms, with_factors_in_levels
from ..rewriting.simplifier import Simplifier
from ..runtime.work import after, charge, clock
from ..trees.nodes import Node, Nodes
from ..trees.structural_numbers import holding, is_per_level
from .choice import COST_OF_A_TERM, sums_of_all_columns, weighed
from .finishing_templates import TemplateParts, filled_templates
from .frame import Frame
from .judging import last_pool
from .least_squares_front import by_least_squares
from .measured.groups import best_sharings, forms_to_vary
from .noise_choice import likeliest_noise, premium
from .pool import Pool
from .problem import LARGER_SAMPLE_ROWS, Problem
from .rivals import contenders, in_the_running
from .schedule.strands import Branch

# Pruning moves a formula by some nats, which can change the order of this many leaders.
_TIDIED = 6
# In rows times nodes: what may be spent on judging a large table's front, and on refitting it.
_JUDGING_WORK = 2e8
_REFITTING_WORK = 3e7
# Set aside for those passes over all rows.
_SECONDS_PER_ROW = 1.5e-6
# In times that it takes to judge a formula on all rows: to refit it, and to put it on the front.
_REFITTING_TIME, _LISTING_TIME = 15, 3
# Of the time for finishing, if the table has categories.
_SHARE_FOR_LEVELS = 0.7
_DIGITS_BY_LEVEL = 8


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
    pool = last_pool(problem, branch, after(0.25, end))
    if not pool.ranked():
        raise ValueError(
            "No formula was found that has a value on every row and meets the template and the constraints. "
            "Check them against the data, loosen them, or give the search a larger budget."
        )
    if pool.has_template:
        return _finish_template(pool, end)
    end_on_sample = max(after(0.3, end), end - _SECONDS_PER_ROW * len(pool.task.table.y))
    has_levels, unreviewed = bool(pool.task.table.categories), replace(pool.standing)
    finalists, rivals = _tidy_finalists(pool, after(1 - _SHARE_FOR_LEVELS * has_levels, end_on_sample))
    task, varied = _with_constants_by_level(pool, end_on_sample) if has_levels else (pool.task, [])
    if pool.sample is not task:
        finalists = _on_all_rows([*finalists[:3], *rivals[:3], *finalists[3:]], task, end)
        rivals, varied = finalists[:3], varied[:1] if clock() > end else varied
    host, hosted = task.hosting(varied)
    host, hosted = task.hosting(
        [with_factors_in_levels(Simplifier(host).fold(tree, 0).tree) for tree in hosted]
    )
    rivals += [host.judge(tree) for tree in hosted if host.allows(tree)]
    sums = sums_of_all_columns(task)
    judged, noise = _as_measured([*finalists, *rivals, *sums], host, end)
    plain = by_least_squares(problem, unreviewed, host, after(0.5, end))
    scored = weighed([*judged.values(), *plain], sums, host)
    judged, plain = dict(zip(judged, scored, strict=False)), scored[len(judged) :]
    ranked = sorted(judged.values(), key=lambda candidate: (candidate.score, len(candidate.tree)))
    rivals = in_the_running([ranked[0], *(judged[rival] for rival in rivals)], host)
    given = problem.given[branch.view.target].under(noise)
    shown, leaders = _as_given(problem.frame, ranked, given, {*ranked[:_TIDIED], *rivals}, end)
    shifted = problem.frame.shifted(given)
    others, partial = (
        [problem.frame.unshifted(problem.frame.in_given_order(tree, shifted)) for tree in trees]
        for trees in (
            [c.tree for c in (ranked if varied else [ranked[0], *pool.ranked()])[:12]],
            pool.standing.partial,
        )
    )
    # Their numbers are not the likeliest, so they must not be the choice.
    plain = [candidate for candidate in plain if candidate.score > ranked[0].score]
    plain = list(_as_given(problem.frame, plain, given, (), end)[1].values())
    front = _front(list(leaders.values()), shown, problem.complexity, plain)
    return Finished(
        front, given, others, _with_probabilities([leaders[c] for c in rivals], shown), partial, {}
    )


def _with_probabilities(rivals: list[Candidate], task: Task) -> dict[Model, float]:
    scores = {model_of(c.tree, task): c.score for c in sorted(rivals, key=lambda c: -c.score)}
    return dict(
        sorted(
            zip(scores, probabilities_of(list(scores.values())).tolist(), strict=True),
            key=lambda entry: -entry[1],
        )
    )


def _as_given(
    frame: Frame, ranked: list[Candidate], given: Task, in_view: Collection[Candidate], end: float
) -> tuple[Task, dict[Candidate, Candidate]]:
    """Each candidate on the user's task, and those `in_view` as people write them. Equal forms keep one score."""
    shifted, results = frame.shifted(given), {}
    shifted, trees = shifted.hosting([frame.in_given_order(candidate.tree, shifted) for candidate in ranked])
    given = given.hosting(trees)[0]
    for candidate, tree in zip(ranked, trees, strict=True):
        moved = candidate._replace(tree=tuple(tree))
        if candidate in in_view and len(given.table.y) <= LARGER_SAMPLE_ROWS:
            results[candidate] = frame.leaving(
                moved._replace(tree=familiar(moved, shifted).tree), given, end + 0.2
            )
        else:
            results[candidate] = moved._replace(tree=frame.unshifted(tree))
    return given, {
        key: c for key, c in results.items() if key in in_view or c.tree == key.tree or given.allows(c.tree)
    }


def _as_measured(
    finalists: list[Candidate], task: Task, end: float
) -> tuple[dict[Candidate, Candidate], Loss]:
    """Refits by generalized least squares or by orthogonal distances, where the search has only steered by them.

    Returns what becomes of each finalist, and the noise of the best.
    """
    results, noises = {candidate: candidate for candidate in finalists}, dict[Candidate, Loss]()
    is_due = task.table.times is not None or bool(task.table.sigma_x)
    for place, candidate in enumerate(sorted(finalists, key=lambda c: c.score) if is_due else ()):
        if candidate.score < math.inf and (place < 2 or clock() < end):
            regression, values = regression_of(candidate.tree, task.table, task.loss)
            regression, values, _ = calibrated(regression, *regression.solve(values))
            charge(0.01)
            # Constants by level would need another host.
            if not any(map(is_per_level, candidate.tree)) and np.isfinite(values).all():
                rounded = [float(f"{value:.12g}") for value in values]
                refitted = task.judge(regression.formula(np.array(rounded)))
                is_kept = task.allows(refitted.tree) and refitted.score < candidate.score + COST_OF_A_TERM
                results[candidate] = refitted if is_kept else candidate
            noises[candidate] = regression.data.loss
    return results, noises[min(noises, key=lambda c: results[c].score)] if noises else task.loss


def _tidy_finalists(pool: Pool, deadline: float) -> tuple[list[Candidate], list[Candidate]]:
    """Those for the front, and the leader's rivals."""
    pool.use(pool.standing.view, more_rows=True)
    noise = pool.task.likelihood.name
    pool.tidy(_TIDIED, after(0.6, deadline))
    pool.review()
    if pool.task.likelihood.name != noise:
        pool.tidy(_TIDIED // 2, after(0.6, deadline))
    simplifier = Simplifier(pool.sample)
    pool.keep([simplifier.factor(pool.leader, min(2.0, deadline + 0.2 - clock()))])
    _try_other_forms(pool, deadline + 0.1)
    finalists = [
        simplifier.polish(candidate, 100 if place == 0 or clock() < deadline else 0)
        for place, candidate in enumerate(_finalists(pool))
    ]
    return finalists, contenders(pool, deadline + 0.1)


def _try_other_forms(pool: Pool, deadline: float) -> None:
    task, simplifier = pool.sample, Simplifier(pool.sample)
    for candidate in pool.ranked()[:_TIDIED]:
        for form in other_forms(candidate.tree, task) if clock() < deadline else ():
            with suppress(ValueError):  # past a formula's limits
                ((fitted, _),) = task.fit([holding(form)], 30)
                best = min(simplifier.fold(form), task.judge(fitted), key=lambda c: c.score)
                # A form that is behind by less than one term may yet lose that term.
                if best.score < pool.leader.score + COST_OF_A_TERM:
                    best = simplifier.tidy(best, deadline)
                pool.keep([best] * task.allows(best.tree))


def _finish_template(pool: Pool, deadline: float) -> Finished:
    filled = filled_templates(pool, _finalists(pool), deadline)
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


def _with_constants_by_level(pool: Pool, deadline: float) -> tuple[Task, list[list[Node]]]:
    """The measured rows under the noise that such constants leave, and the formulas that gain by them."""
    task, now = pool.as_measured(), clock()
    sample = task.sample(pool.rows_for_levels)
    sharings = best_sharings(sample, forms_to_vary(pool), now + 0.7 * (deadline - now))
    if sharings and pool.standing.rivals:
        host, (tree,) = sample.hosting([sharings[0].formula()])
        forms = [tuple(sharing.typical_formula()) for sharing in sharings[:4]]
        verdicts = [
            (
                sharings[0].score + premium(task.likelihood, pool.standing.rivals, sample),
                task.likelihood,
                sharings,
            )
        ]
        # Constants by level that were fitted under one noise favour it, so the plainest is fitted anew too.
        likeliest = likeliest_noise(host.unconstrained(), pool.standing.rivals, [tuple(tree)])[0]
        for noise in dict.fromkeys([likeliest] + [Likelihood()] * (pool.standing.rivals[0] == Likelihood())):
            is_due = len(verdicts) == 1 or clock() < deadline
            if (
                noise != task.likelihood
                and is_due
                and (others := best_sharings(sample.under(noise), forms, deadline))
            ):
                verdicts.append(
                    (others[0].score + premium(noise, pool.standing.rivals, sample), noise, others)
                )
        _, noise, sharings = min(verdicts, key=lambda verdict: verdict[0])
        task = task if noise == task.likelihood else task.under(noise)
    affordable = max(1, int(_JUDGING_WORK / 50 / len(task.table.y)))
    return task, [
        sharing.formula(_DIGITS_BY_LEVEL if sharing.misfit() > 1e-10 else 15)
        for sharing in sharings[:affordable]
    ]


def _beats(one: Candidate, other: Candidate, sizes: dict[Candidate, list[float]]) -> bool:
    return one.misfit <= other.misfit and all(map(float.__le__, sizes[one], sizes[other])) and one != other


def _sizes(candidates: list[Candidate], task: Task, complexity: Complexity) -> dict[Candidate, list[float]]:
    measures = find_measures(complexity, task.table)
    return {c: [float(measure(c.tree)) for measure in measures] for c in candidates}


def _finalists(pool: Pool) -> list[Candidate]:
    """The leaders, and all that no better-ranked one beats in both complexity and misfit; best first."""
    ranked = pool.ranked()
    sizes = _sizes(ranked, pool.sample, pool.problem.complexity)
    return [
        c for i, c in enumerate(ranked) if i < 3 or not any(_beats(other, c, sizes) for other in ranked[:i])
    ]


def _on_all_rows(finalists: list[Candidate], task: Task, end: float) -> list[Candidate]:
    """Only so many can be judged on a large table: the best, and others evenly spaced while there is time."""
    rows, simplifier = len(task.table.y), Simplifier(task)
    step = int(rows * sum(len(candidate.tree) for candidate in finalists) / _JUDGING_WORK) + 1
    judged = [task.judge(task.constant())] * task.allows(task.constant())
    seconds = 0.0  # that judging has taken

    def has_time(more: float) -> bool:
        return rows <= LARGER_SAMPLE_ROWS or clock() + _LISTING_TIME * seconds + more < end

    for place, candidate in enumerate((*finalists[:3], *finalists[3::step])):
        # A finalist may have no value on some row, and then the next is needed however late it is.
        if (
            place == 0
            or judged[-1].score == math.inf
            or has_time(_REFITTING_TIME * seconds / place * (place > 2))
        ):
            started = clock()
            judged.append(task.judge(candidate.tree))
            seconds += clock() - started
    judged.sort(key=lambda candidate: candidate.score)
    work = 0
    for place, candidate in enumerate(judged):
        if (
            candidate.score < math.inf
            and work < _REFITTING_WORK
            and has_time(_REFITTING_TIME * seconds / len(judged))
        ):
            judged[place], work = simplifier.polish(candidate, 5), work + rows * len(candidate.tree)
    return judged


def _front(
    candidates: list[Candidate], task: Task, complexity: Complexity, plain: Collection[Candidate] = ()
) -> Front:
    """The criterion's choice belongs on the front, even beside as short a formula of costlier symbols."""
    floored = [c._replace(misfit=max(c.misfit, task.floor(c.tree))) for c in candidates]
    best, sizes = min(floored, key=lambda c: (c.score, len(c.tree))), _sizes(floored, task, complexity)
    return front_of([c for c in floored if not _beats(c, best, sizes)], task, complexity, plain)
