"""From the pool to a front of tidy formulas, judged on all rows."""

import math
import time
import warnings
from contextlib import suppress
from dataclasses import replace

import numpy as np

from ..complexity.lookup import Complexity, find_measures
from ..fitting.forms.sharing import choose_sharing
from ..fitting.likelihoods import Likelihood
from ..fitting.task import Candidate, Task
from ..results.front import Front, front_of
from ..results.model import Model, model_of
from ..rewriting.aliases import has_unresolved_wave
from ..rewriting.familiar import familiar, other_forms, with_factors_in_levels
from ..rewriting.folding import folded_forms
from ..rewriting.simplifier import Simplifier
from ..runtime.interrupts import pressed
from ..trees.nodes import Node
from ..trees.structural_numbers import holding
from .evolution import LARGER_SAMPLE_ROWS
from .measured.groups import best_sharings, forms_to_vary
from .noise_choice import likeliest_noise, premium
from .pool import FEW_ROWS, Pool
from .structure.holes import fitted_form

# Pruning moves a formula by some nats, which can change the order of this many leaders.
_TIDIED = 6
_SECONDS_AFTER_INTERRUPT = 0.4
_GRACE = 0.1  # seconds
_COST_OF_A_TERM = 10.0  # nats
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


def finish(pool: Pool, complexity: Complexity, end: float) -> Front:
    """The pool's task is then the one that the front was judged on, but for constants by level."""
    has_levels = bool(pool.task.table.categories)
    deadline = end_on_sample = end
    if end < math.inf:
        left = max(end - time.monotonic(), 0)
        end_on_sample = end - min(0.7 * left, _SECONDS_PER_ROW * len(pool.task.table.y))
        deadline = end_on_sample - _SHARE_FOR_LEVELS * has_levels * (left - (end - end_on_sample))

    def until() -> float:
        nonlocal deadline
        if pressed() or pool.logbook.stop_reason == "interrupted":
            deadline = min(deadline, time.monotonic() + _SECONDS_AFTER_INTERRUPT)
        return deadline

    def tidy(count: int) -> None:
        now = time.monotonic()
        pool.tidy(count, now + 0.7 * (until() - now))

    if not pool.ranked():
        raise ValueError(
            "No formula was found that has a value on every row and meets the template and the constraints. "
            "Check them against the data, loosen them, or give the search a larger budget."
        )
    if pool.fillings:
        return _finish_template(pool, complexity, end)
    pool.use(pool.task, LARGER_SAMPLE_ROWS)
    noise = pool.task.likelihood.name
    tidy(_TIDIED)
    pool.review()
    if pool.task.likelihood.name != noise:
        tidy(_TIDIED // 2)
    simplifier = Simplifier(pool.sample)
    pool.keep([simplifier.factor(pool.leader, min(2.0, until() + 0.2 - time.monotonic()))])
    _try_other_forms(pool, until() + _GRACE)
    finalists = _finalists(pool, complexity)
    finalists = [
        simplifier.polish(candidate, 100 if place == 0 or time.monotonic() < until() else 0)
        for place, candidate in enumerate(finalists)
    ]
    task, varied = pool.task, list[list[Node]]()
    if has_levels:
        task, varied = _with_constants_by_level(
            pool, until() if pool.logbook.stop_reason == "interrupted" else end_on_sample
        )
    is_sampled = pool.sample is not task
    if is_sampled:
        finalists = _on_all_rows(finalists, task, end)
    pool.task, pool.finalists = task, [candidate.tree for candidate in pool.ranked()]
    is_late = is_sampled and time.monotonic() > end
    host, hosted = task.hosting(varied[:1] if is_late else varied)
    host, hosted = task.hosting(
        [with_factors_in_levels(Simplifier(host).fold(tree, 0).tree) for tree in hosted]
    )
    finalists += [host.judge(tree) for tree in hosted if host.allows(tree)]
    finalists.sort(key=lambda candidate: candidate.score)
    finalists[:_TIDIED] = [
        familiar(c, host) if len(task.table.y) <= LARGER_SAMPLE_ROWS else c for c in finalists[:_TIDIED]
    ]
    if varied:
        pool.finalists = [
            candidate.tree for candidate in sorted(finalists, key=lambda candidate: candidate.score)
        ]
    return front_of(_unless_beating_the_best(finalists, host, complexity), host, complexity)


def _try_other_forms(pool: Pool, deadline: float) -> None:
    task, simplifier = pool.sample, Simplifier(pool.sample)
    for candidate in pool.ranked()[:_TIDIED]:
        for form in other_forms(candidate.tree, task) if time.monotonic() < deadline else ():
            with suppress(ValueError):  # past a formula's limits
                ((fitted, _),) = task.fit([holding(form)], 30)
                best = min(simplifier.fold(form), task.judge(fitted), key=lambda c: c.score)
                # A form that is behind by less than one term may yet lose that term.
                if best.score < pool.leader.score + _COST_OF_A_TERM:
                    best = simplifier.tidy(best, deadline)
                pool.keep([best] * task.allows(best.tree))


def _finish_template(pool: Pool, complexity: Complexity, deadline: float) -> Front:
    """Nothing is folded, so that every formula keeps the template's form. The best may differ by group."""
    assert pool.template is not None
    task, template, finalists = pool.task, pool.template, []
    for place, candidate in enumerate(_finalists(pool, complexity)):
        filling = pool.fillings[candidate.tree]
        form, values = template.filled(filling)
        if (
            place == 0
            and pool.sample is not task
            and (refitted := fitted_form(task, form, np.array(values))) is not None
        ):
            filling, values = template.with_values(filling, refitted.tolist()), refitted.tolist()
        trees = [form.with_values(np.array(values))]
        if any(category.is_group for category in task.table.categories) and values and place < 4:
            groups = replace(
                task,
                table=replace(task.table, categories=tuple(c for c in task.table.categories if c.is_group)),
            )
            trees.append(
                choose_sharing(
                    groups.sample(pool.rows_for_levels), form, np.array(values), deadline + 0.3
                ).formula(12)
            )
        finalists += [(tree, filling) for tree in trees]
    host, trees = task.hosting([tree for tree, _ in finalists])
    judged = [
        (host.judge(tree), filling)
        for tree, (_, filling) in zip(trees, finalists, strict=True)
        if host.keeps_constraints(tree)
    ]
    for candidate, filling in judged:
        holes = {hole: Model(tree, template.argument_names(hole)) for hole, tree in filling.holes.items()}
        pool.template_parts[model_of(candidate.tree, host)] = dict(filling.constants), holes
    pool.finalists = [candidate.tree for candidate, _ in sorted(judged, key=lambda pair: pair[0].score)]
    return front_of(
        _unless_beating_the_best([candidate for candidate, _ in judged], host, complexity), host, complexity
    )


def _with_constants_by_level(pool: Pool, deadline: float) -> tuple[Task, list[list[Node]]]:
    """The measured rows under the noise that such constants leave, and the formulas that gain by them."""
    task, now = pool.as_measured(), time.monotonic()
    sample = task.sample(pool.rows_for_levels)
    sharings = best_sharings(sample, forms_to_vary(pool), now + 0.7 * (deadline - now))
    if sharings and pool.rivals:
        host, (tree,) = sample.hosting([sharings[0].formula()])
        forms = [tuple(sharing.typical_formula()) for sharing in sharings[:4]]
        verdicts = [
            (sharings[0].score + premium(task.likelihood, pool.rivals, sample), task.likelihood, sharings)
        ]
        # Constants by level that were fitted under one noise favour it, so the plainest is fitted anew too.
        likeliest = likeliest_noise(host.unconstrained(), pool.rivals, [tuple(tree)])[0]
        for noise in dict.fromkeys([likeliest] + [Likelihood()] * (pool.rivals[0] == Likelihood())):
            is_due = len(verdicts) == 1 or time.monotonic() < deadline
            if (
                noise != task.likelihood
                and is_due
                and (others := best_sharings(sample.under(noise), forms, deadline))
            ):
                verdicts.append((others[0].score + premium(noise, pool.rivals, sample), noise, others))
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


def _finalists(pool: Pool, complexity: Complexity) -> list[Candidate]:
    """The leaders, and all that no better-ranked one beats in both complexity and misfit; best first."""
    ranked = pool.ranked()
    sizes = _sizes(ranked, pool.sample, complexity)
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
        return rows <= LARGER_SAMPLE_ROWS or time.monotonic() + _LISTING_TIME * seconds + more < end

    for place, candidate in enumerate((*finalists[:3], *finalists[3::step])):
        # A finalist may have no value on some row, and then the next is needed however late it is.
        if (
            place == 0
            or judged[-1].score == math.inf
            or has_time(_REFITTING_TIME * seconds / place * (place > 2))
        ):
            started = time.monotonic()
            judged.append(task.judge(candidate.tree))
            seconds += time.monotonic() - started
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


def _unless_beating_the_best(
    candidates: list[Candidate], task: Task, complexity: Complexity
) -> list[Candidate]:
    """The criterion's choice belongs on the front, even beside as short a formula of costlier symbols."""
    floored = [c._replace(misfit=max(c.misfit, task.floor(c.tree))) for c in candidates]
    best, sizes = min(floored, key=lambda c: (c.score, len(c.tree))), _sizes(floored, task, complexity)
    return [candidate for candidate in floored if not _beats(candidate, best, sizes)]


def warn_of_doubts(model: Model, pool: Pool) -> list[str]:
    """Says what is wrong with a result, and what to try."""
    (task, (tree,)), doubts = pool.task.hosting([model._tree_on(pool.task.table)]), []
    if task is pool.task and (doubt := _better_formula_on_fewer_rows(tree, pool)):
        doubts.append(doubt)
    if not task.is_bounded(tree):
        doubts.append(
            "The formula may have a pole, or no value, within the ranges of the training rows. It was kept "
            "because nothing else fits nearly as well; check its predictions between the rows."
        )
    if has_unresolved_wave(tree, task.table):
        doubts.append(
            "The formula has a wave with fewer than two rows to a period. It may only follow how the inputs were "
            "rounded or digitized; compare the shorter formulas on the front, or leave sin and cos out of functions."
        )
    if not model.variables and np.ptp(task.table.y) and pool.logbook.stop_reason != "interrupted":
        doubts.append(
            "No formula describes the target better than a constant does. The inputs may say nothing about "
            "it; otherwise try more rows, a larger budget or other functions, or choose from the front."
        )
    for doubt in doubts:
        warnings.warn(doubt, stacklevel=4)
    return doubts


def _better_formula_on_fewer_rows(chosen: list[Node], pool: Pool) -> str | None:
    task, table = replace(pool.sample, charges_poles=False, constraints=None), pool.task.table
    gains = []
    # The chosen formula may be longer than it need be, only to have a value on a few negative inputs.
    mostly_positive = np.flatnonzero((table.X < 0).sum(axis=0) <= max(1, FEW_ROWS * len(table.y))).tolist()
    for tree in dict.fromkeys([*pool.partial, *folded_forms(chosen, mostly_positive)[:1]]):
        finite = np.isfinite(task.predict(tree))
        if finite.all() or not finite.any():
            continue
        rest = replace(task, table=task.table.take(np.flatnonzero(finite)), box=None)
        candidate = Simplifier(rest).fold(tree, 10)
        gains.append((rest.judge(chosen).score - candidate.score, candidate.tree))
    gain, tree = max(gains, key=lambda entry: entry[0], default=(0.0, ()))
    rows = np.flatnonzero(~np.isfinite(pool.task.predict(tree))) if gain > 0 else ()
    if not len(rows):
        return None
    return (
        f"{Model(tree, table.names):.4} would be a better formula, but has no value in row "
        f"{', '.join(str(table.label(row)) for row in rows[:10])}{', ...' * (len(rows) > 10)}. "
        "If those inputs are mistakes, correct or drop them and fit again."
    )
