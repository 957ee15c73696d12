"""From a search's many candidates to a front of tidy formulas, and the one to return."""

import time
from typing import Any

import numpy as np

from ..complexity.lookup import find_measures
from ..data.tables import Table
from ..fitting.criterion import rounding_floor
from ..fitting.refitting import is_bounded
from ..results.front import Front, front_of_models, mean_model
from ..results.model import Model, model_on
from ..rewriting.folding import Nodes
from ..rewriting.pruning import Pruner, Tidied
from ..rewriting.simplification import factored
from ..runtime.interrupts import pressed
from .choosing import Chooser, is_linear
from .other_losses import best_for_loss
from .plan import Plan

_ROWS, _CHOOSING_ROWS = 10_000, 4000
_SHORTLIST, _TIDIED = 30, 6
# A formula with a pole among the training rows is kept only if none without comes close.
_POLE_ADVANTAGE = 5.0
# Rows times nodes that the final front may cost, which is about half a second.
_FRONT_WORK = 3e8


class _Finisher:
    def __init__(self, plan: Plan, until: float) -> None:
        self.plan, self._until, self.table = plan, until, plan.sample(_ROWS)
        self.box = np.column_stack([plan.table.X.min(axis=0), plan.table.X.max(axis=0)])
        self.pruner = Pruner(self.table, allowed=plan.allows)
        self.pruner.shift_phases = {"sin", "cos"} <= plan.pset.mapping.keys()

    @property
    def until(self) -> float:
        if self.plan.interrupted or pressed():
            self._until = min(self._until, time.monotonic() + 0.4)
        return self._until

    def is_safe(self, tree: Nodes) -> bool:
        return is_bounded(tree, self.box)

    def keep_as_safe_as(self, tree: Nodes) -> None:
        safe = self.is_safe(tree)
        self.pruner.allowed = lambda other: self.plan.allows(other) and (not safe or self.is_safe(other))

    def settle(self, candidates: list[Model]) -> list[Tidied]:
        """Folded and refitted, best first while time lasts, without those that break a limit."""
        pruner, trees = (
            self.pruner,
            [model.nodes for model in dict.fromkeys([mean_model(self.table), *candidates])],
        )
        mean, *others = map(pruner.judge, trees, pruner.refitter.fit_batch(trees, 0)[1].tolist())
        settled, now = [mean], time.monotonic()
        cutoff = now + 0.35 * (self.until - now)
        for candidate in sorted((c for c in others if c.nmse < np.inf), key=lambda c: c.score):
            self.keep_as_safe_as(candidate.tree)
            in_time = time.monotonic() < min(cutoff, self.until) or len(settled) < 3
            result = pruner.settle(candidate.tree, 10) if in_time else candidate
            if self.plan.allows(result.tree):
                settled.append(result)
        safe = [self.is_safe(candidate.tree) for candidate in settled]
        lowest = min(c.nmse for c, is_safe in zip(settled, safe, strict=True) if is_safe)
        return [
            c
            for c, is_safe in zip(settled, safe, strict=True)
            if is_safe or c.nmse * _POLE_ADVANTAGE < lowest
        ]

    def tidy(self, candidate: Tidied) -> Tidied:
        self.keep_as_safe_as(candidate.tree)
        return self.pruner.tidy(candidate, True, True, self.until)

    def factor(self, candidate: Tidied) -> Tidied:
        self.keep_as_safe_as(candidate.tree)
        result = self.pruner.settle(
            factored(candidate.tree, self.pruner.positive, min(2.0, self.until + 0.2 - time.monotonic()))
        )
        return result if result.score < candidate.score and self.pruner.allowed(result.tree) else candidate

    def polish(self, tree: Nodes) -> Model:
        self.keep_as_safe_as(tree)
        table = self.plan.table
        pruner = self.pruner if table is self.table else Pruner(table, allowed=self.pruner.allowed)
        return model_on(pruner.polish(tree, iterations=100 if table is self.table else 5), table)


def _front_around(model: Model, others: list[Model], table: Table, complexity: Any) -> Front:
    """The front, less any rivals that beat the chosen model on the training rows alone."""
    measures, error = find_measures(complexity, table), table.nmse(model.predict(table.X))
    # On a large table only so many can be scored on all rows: evenly spaced ones stay.
    step = int(sum(other.length for other in others) * len(table.y) / _FRONT_WORK) + 1
    kept = [
        model_on(other.nodes, table)
        for other in others[::step]
        if any(measure(other) > measure(model) for measure in measures)
        or table.nmse(other.predict(table.X)) > max(error * (1 + 1e-6), rounding_floor(table))
    ]
    return front_of_models([model, *kept], table, complexity)


def finish(plan: Plan, candidates: list[Model], until: float) -> tuple[Front, Model]:
    settings = plan.settings
    finisher = _Finisher(plan, until)
    table, chooser = finisher.table, Chooser(plan.sample(_CHOOSING_ROWS))

    def front_of(finished: list[Tidied]) -> Front:
        return front_of_models([model_on(c.tree, table) for c in finished], table, settings.complexity)

    def ranked(finished: list[Tidied]) -> list[Tidied]:
        by_tree = {c.tree: c for c in sorted(finished, key=lambda c: c.score)}
        lowest = {len(c.tree): c.tree for c in sorted(finished, key=lambda c: -c.nmse)}
        return [
            by_tree[tree]
            for tree in chooser.ranked(
                list(
                    dict.fromkeys(
                        [*list(by_tree)[:_SHORTLIST], *lowest.values(), *filter(is_linear, by_tree)]
                    )
                )
            )
        ]

    settled = finisher.settle(candidates)
    settled += [finisher.tidy(candidate) for candidate in ranked(settled)[:_TIDIED]]
    settled.append(finisher.factor(ranked(settled)[0]))
    best, front = ranked(settled), front_of(settled)
    if settings.pick != "auto":
        chosen = (settings.pick(front) if callable(settings.pick) else front.pick(settings.pick)).nodes
    else:
        chosen = best[0].tree
    if settings.loss == "squared_error":
        model = finisher.polish(chosen)
    else:
        rivals = (
            [*(m.nodes for m in front[:10]), *(c.tree for c in best[:5])] if settings.pick == "auto" else []
        )
        model = model_on(best_for_loss([chosen, *rivals], table, settings.loss, finisher.until), plan.table)
    if not np.isfinite(model.predict(plan.table.X)).all():
        model = mean_model(plan.table)
    others = [model_on(finisher.pruner.shorten(m.nodes), table) for m in front if m.nodes != chosen]
    return _front_around(model, others, plan.table, settings.complexity), model
