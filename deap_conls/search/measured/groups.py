"""For tables with groups, whose differences would otherwise pass for noise."""

import math
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace

import numpy as np

from ...fitting.forms.sharing import Sharing, vary_by_level
from ...fitting.task import Task
from ...rewriting.familiar import other_forms
from ...rewriting.simplifier import Simplifier
from ...runtime.work import clock
from ...trees.nodes import Nodes
from ...trees.structural_numbers import count_parameters, holding, skeleton
from ...trees.thresholds import has_threshold
from ..pool import Pool
from ..problem import evened_targets

_MOST_FORMS = 14
_LEAST_SECONDS_FOR_THE_FIRST = 0.1
_MOST_CONSTANTS_OF_A_GROUPED_FORM = 7


def forms_to_vary(pool: Pool) -> list[Nodes]:
    """The leaders, then one for each number of constants. Pooled groups hide how many a form can afford."""
    ranked = _distinct(candidate.tree for candidate in pool.ranked())
    # Equal forms differ in which of their constants can vary by level.
    rewritten = [Simplifier(pool.sample).fold(form).tree for form in other_forms(ranked[0], pool.sample)]
    if not any(category.is_group for category in pool.task.table.categories):
        return _distinct([min(ranked[:_MOST_FORMS], key=len), *ranked[:3], *pool.state.forms, *rewritten])
    by_count = {count_parameters(tree): tree for tree in reversed(ranked)}
    spread = [by_count[count] for count in sorted(by_count) if count <= _MOST_CONSTANTS_OF_A_GROUPED_FORM]
    # Groups blur a kink that differs between them, so its form ranks low until it may vary.
    kinked = [tree for tree in (*pool.state.forms, *ranked) if has_threshold(tree)]
    first = [ranked[0], *sorted(kinked, key=len)[:1]]
    return _distinct([*first, *pool.state.forms, *rewritten, *ranked[1:3], *spread, *ranked[3:]])[
        :_MOST_FORMS
    ]


def _distinct(trees: Iterable[Nodes]) -> list[Nodes]:
    """The first of those that differ only in their fitted numbers."""
    firsts: dict[Hashable, Nodes] = {}
    for tree in trees:
        firsts.setdefault(skeleton(tree), tree)
    return list(firsts.values())


def best_sharings(task: Task, forms: Sequence[Nodes], deadline: float) -> list[Sharing]:
    """Best first. The first form is tried however late it is."""
    if task.table.sigma_x:
        # As in the kernels, the inputs count as exact. Until the target's own noise is known, their errors would
        # have to explain the groups' differences, and would make the curve far too steep.
        task = replace(task, table=replace(task.table, sigma_x={}))
    sharings = []
    for place, form in enumerate(forms):
        if place == 0 or clock() < deadline:
            ((fitted, misfit),) = task.fit([holding(form)], 10)
            until = deadline if place else max(deadline, clock() + _LEAST_SECONDS_FOR_THE_FIRST)
            sharings.append(vary_by_level(task, fitted, until) if misfit < math.inf else None)
    return sorted(filter(None, sharings), key=lambda sharing: sharing.score)


def even_out_groups(pool: Pool, deadline: float) -> None:
    """From now on the search sees the targets as they would be if every group had the typical constants."""
    measured, state = pool.as_measured(), pool.state
    sharings = best_sharings(measured.sample(pool.rows_for_levels), forms_to_vary(pool), deadline)
    if not sharings:
        return
    state.forms = [tuple(sharing.typical_formula()) for sharing in sharings[:3]]
    evened = tuple(sharings[0].formula()), state.forms[0]
    if np.isfinite(evened_targets(measured, *evened)).all() and measured.likelihood.may_exceed:
        pool.use(replace(state.task_key, evened=evened))
        pool.add(state.forms)
    host, (tree,) = measured.hosting(evened[:1])
    state.is_exact_by_group = host.is_exact(tree, host.data.misfit(host.predict(tree)))
