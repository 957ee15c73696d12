"""Stages for tables with groups, whose differences would otherwise pass for noise."""

import math
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ...fitting.forms.sharing import Sharing, vary_by_level
from ...fitting.task import Task
from ...rewriting.familiar import other_forms
from ...rewriting.simplifier import Simplifier
from ...runtime.budget import Budget
from ...trees.nodes import Node, Nodes
from ...trees.structural_numbers import count_parameters, holding, is_fitted
from ..pool import Pool
from ..stages import Stage, run_stages

_MOST_FORMS = 14
_MOST_CONSTANTS_OF_A_GROUPED_FORM = 7
_FEWEST_ROWS_OF_ONE_GROUP = 6


def forms_to_vary(pool: Pool) -> list[Nodes]:
    """The leaders, then one for each number of constants. Pooled groups hide how many a form can afford."""
    ranked = _distinct(candidate.tree for candidate in pool.ranked())
    # Equal forms differ in which of their constants can vary by level.
    rewritten = [Simplifier(pool.sample).fold(form).tree for form in other_forms(ranked[0], pool.sample)]
    if not any(category.is_group for category in pool.task.table.categories):
        return _distinct([min(ranked[:_MOST_FORMS], key=len), *ranked[:3], *pool.forms, *rewritten])
    by_count = {count_parameters(tree): tree for tree in reversed(ranked)}
    spread = [by_count[count] for count in sorted(by_count) if count <= _MOST_CONSTANTS_OF_A_GROUPED_FORM]
    return _distinct([ranked[0], *pool.forms, *rewritten, *ranked[1:3], *spread, *ranked[3:]])[:_MOST_FORMS]


def _distinct(trees: Iterable[Nodes]) -> list[Nodes]:
    """The first of those that differ only in their fitted numbers."""
    firsts: dict[tuple[Node | None, ...], Nodes] = {}
    for tree in trees:
        firsts.setdefault(tuple(None if is_fitted(node) else node for node in tree), tree)
    return list(firsts.values())


def best_sharings(task: Task, forms: Sequence[Nodes], deadline: float) -> list[Sharing]:
    """Best first. The first form is tried however late it is."""
    sharings = []
    for place, form in enumerate(forms):
        if place == 0 or time.monotonic() < deadline:
            ((fitted, misfit),) = task.fit([holding(form)], 10)
            until = deadline if place else max(deadline, time.monotonic() + 0.3)
            sharings.append(vary_by_level(task, fitted, until) if misfit < math.inf else None)
    return sorted(filter(None, sharings), key=lambda sharing: sharing.score)


@dataclass
class LargestGroup:
    """Searches the largest group alone, for forms that differ too much by group to show in all rows together."""

    stages: Sequence[tuple[Stage, float]]

    def __call__(self, task: Task, pool: Pool, budget: Budget) -> None:
        codes = next(category.codes for category in pool.task.table.categories if category.is_group)
        rows = np.flatnonzero(codes == np.bincount(codes).argmax())
        if len(rows) >= _FEWEST_ROWS_OF_ONE_GROUP:
            alone = Pool(
                replace(
                    pool.task.unconstrained(),
                    table=pool.task.table.take(rows),
                    telling_rows=rows[:0],
                    box=task.ranges,
                )
            )
            run_stages(self.stages, alone, budget)
            pool.forms += [candidate.tree for candidate in alone.ranked()[:4]]
            pool.add(pool.forms, budget.deadline)


def even_out_groups(task: Task, pool: Pool, budget: Budget) -> None:
    """Later stages see the targets as they would be if every group had the typical constants."""
    measured = pool.as_measured()
    sharings = best_sharings(measured.sample(pool.rows_for_levels), forms_to_vary(pool), budget.deadline)
    if not sharings:
        return
    pool.forms = [tuple(sharing.typical_formula()) for sharing in sharings[:3]]
    host, (tree,) = measured.hosting([sharings[0].formula()])
    likelihood, y = measured.likelihood, measured.table.y
    evened = likelihood.displaced(
        measured.predict(pool.forms[0]), likelihood.residuals(y, predictions := host.predict(tree))
    )
    if np.isfinite(evened).all() and likelihood.may_exceed:
        pool.use(replace(measured, table=replace(measured.table, y=evened)))
        pool.add(pool.forms)
    pool.is_exact_by_group = host.is_exact(tree, host.data.misfit(predictions))
