"""From a search's many candidates to a front of tidy formulas, and the one to return."""

import time

import numpy as np

from ..models.folding import Nodes
from ..models.front import Front, front_of_models, mean_model
from ..models.model import Model, model_on
from ..models.pruning import Pruner, Tidied
from ..models.refitting import is_bounded
from ..models.simplification import factored
from .other_losses import best_for_loss
from .plan import Plan

_ROWS = 10_000
_TIDIED = 6
# A formula with a pole among the training rows is kept only if none without comes close.
_POLE_ADVANTAGE = 5.0
# Rows times nodes that the final front may cost, which is about half a second.
_FRONT_WORK = 3e8


class _Finisher:
    def __init__(self, plan: Plan, until: float) -> None:
        self.plan, self.until, self.table = plan, until, plan.sample(_ROWS)
        self.box = np.column_stack([plan.table.X.min(axis=0), plan.table.X.max(axis=0)])
        self.pruner = Pruner(self.table, allowed=plan.allows)
        self.pruner.shift_phases = {"sin", "cos"} <= plan.pset.mapping.keys()

    def is_safe(self, tree: Nodes) -> bool:
        return is_bounded(tree, self.box)

    def keep_as_safe_as(self, tree: Nodes) -> None:
        safe = self.is_safe(tree)
        self.pruner.allowed = lambda other: self.plan.allows(other) and (not safe or self.is_safe(other))

    def settle(self, candidates: list[Model]) -> list[Tidied]:
        """Folded and refitted, best first while time lasts, without those that break a limit."""
        pruner, trees = self.pruner, [model.nodes for model in dict.fromkeys([mean_model(self.table), *candidates])]
        mean, *others = map(pruner.judge, trees, pruner.refitter.fit_batch(trees, 0)[1].tolist())
        settled = [mean]
        for candidate in sorted((c for c in others if c.nmse < np.inf), key=lambda c: c.score):
            self.keep_as_safe_as(candidate.tree)
            in_time = time.monotonic() < self.until or len(settled) < 3
            result = pruner.settle(candidate.tree, 10) if in_time else candidate
            if self.plan.allows(result.tree):
                settled.append(result)
        safe = [self.is_safe(candidate.tree) for candidate in settled]
        lowest = min(c.nmse for c, is_safe in zip(settled, safe, strict=True) if is_safe)
        return [c for c, is_safe in zip(settled, safe, strict=True) if is_safe or c.nmse * _POLE_ADVANTAGE < lowest]

    def tidy(self, candidate: Tidied) -> Tidied:
        self.keep_as_safe_as(candidate.tree)
        return self.pruner.tidy(candidate, True, True, self.until)

    def factor(self, candidate: Tidied) -> Tidied:
        self.keep_as_safe_as(candidate.tree)
        result = self.pruner.settle(factored(candidate.tree, self.pruner.positive, min(2.0, self.until + 0.2 - time.monotonic())))
        return result if result.score < candidate.score and self.pruner.allowed(result.tree) else candidate

    def polish(self, tree: Nodes) -> Model:
        self.keep_as_safe_as(tree)
        table = self.plan.table
        pruner = self.pruner if table is self.table else Pruner(table, allowed=self.pruner.allowed)
        return model_on(pruner.polish(tree, iterations=100 if table is self.table else 5), table)


def _pick(front: Front, pick: object) -> Model:
    return pick(front) if callable(pick) else front.pick(str(pick))


def finish(plan: Plan, candidates: list[Model], until: float) -> tuple[Front, Model]:
    settings, finisher = plan.settings, _Finisher(plan, min(until, time.monotonic() + 0.5) if plan.interrupted else until)
    settled = sorted(finisher.settle(candidates), key=lambda c: c.score)
    settled = sorted([*map(finisher.tidy, settled[:_TIDIED]), *settled], key=lambda c: c.score)
    settled[0] = finisher.factor(settled[0])
    front = front_of_models([model_on(c.tree, finisher.table) for c in settled], finisher.table, settings.complexity)
    chosen = _pick(front, settings.pick)
    if settings.loss != "squared_error" and settings.pick == "description_length":
        trees = list(dict.fromkeys([chosen.nodes, *(model.nodes for model in front[:10]), *(c.tree for c in settled[:5])]))
        model = model_on(best_for_loss(trees, finisher.table, settings.loss, finisher.until), plan.table)
        others = list(front)
    else:
        model, others = finisher.polish(chosen.nodes), [other for other in front if other != chosen]
    # On a large table only so many can be scored on all rows: evenly spaced ones stay.
    step = int(sum(other.length for other in others) * len(plan.table.y) / _FRONT_WORK) + 1
    front = front_of_models([model, *(model_on(other.nodes, plan.table) for other in others[::step])], plan.table, settings.complexity)
    return front, model if model in front or settings.loss != "squared_error" else _pick(front, settings.pick)
