"""From the pool to a front of tidy formulas, judged on all rows."""

import math
import time
import warnings
from dataclasses import replace

import numpy as np

from ..complexity.lookup import Complexity, find_measures
from ..fitting.task import Candidate, Task
from ..results.front import Front, front_of
from ..results.model import Model
from ..rewriting.simplifier import Simplifier
from ..runtime.interrupts import pressed
from .evolution import LARGER_SAMPLE_ROWS
from .pool import Pool

# Pruning moves a formula by some nats, which can change the order of this many leaders.
_TIDIED = 6
_SECONDS_AFTER_INTERRUPT = 0.4
# In rows times nodes: what may be spent on judging a large table's front, and on refitting it.
_JUDGING_WORK = 2e8
_REFITTING_WORK = 3e7


def finish(pool: Pool, complexity: Complexity, deadline: float) -> Front:
    def until() -> float:
        nonlocal deadline
        if pressed() or pool.logbook.stop_reason == "interrupted":
            deadline = min(deadline, time.monotonic() + _SECONDS_AFTER_INTERRUPT)
        return deadline

    def tidy(count: int) -> None:
        simplifier, now = Simplifier(pool.sample), time.monotonic()
        cutoff = now + 0.7 * (until() - now)
        for candidate in pool.ranked()[:count]:
            pool.keep(step.candidate for step in simplifier.steps(candidate, min(cutoff, until())))

    pool.use(pool.task, LARGER_SAMPLE_ROWS)
    noise = pool.task.likelihood.name
    tidy(_TIDIED)
    pool.review()
    if pool.task.likelihood.name != noise:
        tidy(_TIDIED // 2)
    simplifier = Simplifier(pool.sample)
    pool.keep([simplifier.factor(pool.leader, min(2.0, until() + 0.2 - time.monotonic()))])
    finalists = _finalists(pool, complexity)
    finalists = [
        simplifier.polish(candidate, 100 if place == 0 or time.monotonic() < until() else 0)
        for place, candidate in enumerate(finalists)
    ]
    if pool.sample is not pool.task:
        finalists = _on_all_rows(finalists, pool.task)
    return front_of(_unless_beating_the_best(finalists, pool.task, complexity), pool.task, complexity)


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


def _on_all_rows(finalists: list[Candidate], task: Task) -> list[Candidate]:
    """Only so many can be judged on a large table: the best, and others evenly spaced."""
    rows, simplifier = len(task.table.y), Simplifier(task)
    step = int(rows * sum(len(candidate.tree) for candidate in finalists) / _JUDGING_WORK) + 1
    trees = [task.constant(), *(candidate.tree for candidate in (*finalists[:3], *finalists[3::step]))]
    judged, work = sorted(map(task.judge, trees), key=lambda candidate: candidate.score), 0
    for place, candidate in enumerate(judged):
        if candidate.score < math.inf and work < _REFITTING_WORK:
            judged[place], work = simplifier.polish(candidate, 5), work + rows * len(candidate.tree)
    return judged


def _unless_beating_the_best(
    candidates: list[Candidate], task: Task, complexity: Complexity
) -> list[Candidate]:
    """The criterion's choice belongs on the front, even beside as short a formula of costlier symbols."""
    floored = [c._replace(misfit=max(c.misfit, task.floor(c.tree))) for c in candidates]
    best, sizes = min(floored, key=lambda c: (c.score, len(c.tree))), _sizes(floored, task, complexity)
    return [candidate for candidate in floored if not _beats(candidate, best, sizes)]


def warn_of_doubts(model: Model, pool: Pool) -> None:
    """Says what is wrong with a result, and what to try."""
    task, doubts = pool.task, []
    if doubt := _better_formula_on_fewer_rows(model, pool):
        doubts.append(doubt)
    if not task.is_bounded(model.nodes):
        doubts.append(
            "The formula may have a pole, or no value, within the ranges of the training rows. It was kept "
            "because nothing else fits nearly as well; check its predictions between the rows."
        )
    if not model.variables and np.ptp(task.table.y) and pool.logbook.stop_reason != "interrupted":
        doubts.append(
            "No formula describes the target better than a constant does. The inputs may say nothing about "
            "it; otherwise try more rows, a larger budget or other functions, or choose from the front."
        )
    for doubt in doubts:
        warnings.warn(doubt, stacklevel=3)


def _better_formula_on_fewer_rows(model: Model, pool: Pool) -> str | None:
    task, table = replace(pool.sample, charges_poles=False), pool.task.table
    gains = []
    for tree in dict.fromkeys(pool.partial):
        rest = replace(task, table=task.table.take(np.flatnonzero(np.isfinite(task.predict(tree)))))
        candidate = Simplifier(rest).fold(tree, 10)
        gains.append((rest.judge(model.nodes).score - candidate.score, candidate.tree))
    gain, tree = max(gains, key=lambda entry: entry[0], default=(0.0, ()))
    rows = np.flatnonzero(~np.isfinite(pool.task.predict(tree))) if gain > 0 else ()
    if not len(rows):
        return None
    return (
        f"{Model(tree, table.names):.4} would be a better formula, but has no value in row "
        f"{', '.join(str(table.label(row)) for row in rows[:10])}{', ...' * (len(rows) > 10)}. "
        "If those inputs are mistakes, correct or drop them and fit again."
    )
