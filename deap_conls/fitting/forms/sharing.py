"""Finds out which constants of a formula differ by group or category, and which all levels share."""

import math
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from ...runtime.work import clock
from ...trees.nodes import OPERATORS, Constant, Node
from ...trees.structural_numbers import is_fitted, structural_numbers, summands, term_weights
from ...trees.text import as_written
from ..regression import Regression, Target
from ..scans import Place, Scan
from ..task import Task
from .form import Form
from .levels import Effect, LevelCurve

# The effects that look best before a fit, and get one.
_TRIED = 2
# In nats: an effect that promises less is not tried.
_LEAST_PROMISE = 1.0
_STEPS = 12
_TOLERANCE = 1e-5
_SMALL_FIT = 50_000  # rows times nodes; such a fit is finished even if it is late


class Sharing(NamedTuple):
    score: float
    regression: Regression[LevelCurve]
    parameters: np.ndarray

    @property
    def curve(self) -> LevelCurve:
        return self.regression.curve

    def formula(self, digits: int = 17) -> list[Node]:
        return self.curve.formula(self.parameters, digits)

    def misfit(self) -> float:
        return self.regression.cost(self.parameters)

    def typical_formula(self) -> list[Node]:
        """With the shared values alone."""
        shared = {
            e.slot: self.curve.part(self.parameters, k)[0]
            for k, e in enumerate(self.curve.effects)
            if e.column is None
        }
        return self.curve.form.with_values(np.array([shared[slot] for slot in range(len(shared))]))


def _judged(task: Task, curve: LevelCurve, start: np.ndarray, steps: int = _STEPS) -> Sharing:
    regression = Regression([Target(curve, task.observation)])
    parameters = regression.descend(start, steps, _TOLERANCE, partial(curve.ridges, task.data))[0]
    if not np.isfinite(parameters).all():
        return Sharing(math.inf, regression, start)
    host, (tree,) = task.hosting([curve.formula(parameters)])
    return Sharing(host.scored(tree).score, regression, parameters)


def choose_sharing(
    task: Task, form: Form, values: np.ndarray, deadline: float = math.inf, jumps: Sequence[int] = ()
) -> Sharing:
    """Effects are added while the criterion gains, and dropped again if later ones have replaced them.

    The slots of `jumps` have no slope to promise a gain, so they are always tried, by a scan for each level.
    """
    table, slots = task.table, range(len(values))

    def trial(effects: Sequence[Effect], origin: Sharing) -> Sharing:
        curve = LevelCurve(form, table, effects)
        start = np.zeros(curve.starts[-1])
        for k, effect in enumerate(origin.curve.effects):
            if effect in effects:
                curve.part(start, effects.index(effect))[:] = origin.curve.part(origin.parameters, k)
        regression = Regression([Target(curve, task.observation)])
        for k, effect in enumerate(effects):
            if effect.column is not None and effect.slot in jumps:
                for level in range(*curve.starts[k : k + 2]):
                    start = Scan(regression, start, Place(level, True), refits=False).best().values
        return _judged(task, curve, start)

    best = _judged(task, LevelCurve(form, table, [Effect(slot, None) for slot in slots]), values, 0)
    # However late it is, one effect is tried, or slow fits would take the groups' differences for noise.
    while best.score < math.inf and (clock() < deadline or len(best.curve.effects) == len(values)):
        gains, effects = (
            best.curve.gains(task.data, best.parameters, slots, table.categories),
            best.curve.effects,
        )
        promising = [
            effect
            for effect in sorted(gains, key=gains.__getitem__, reverse=True)
            if gains[effect] > _LEAST_PROMISE
        ]
        places = [Effect(slot, category.column) for slot in jumps for category in table.categories]
        trials = [
            trial([*effects, e], best)
            for k, e in enumerate(
                dict.fromkeys([*promising[:_TRIED], *(e for e in places if e not in effects)])
            )
            if not k or clock() < deadline
        ]
        if not trials or (better := min(trials, key=lambda sharing: sharing.score)).score >= best.score:
            break
        best = better
    for effect in best.curve.effects[len(values) : -1]:
        if clock() < deadline:
            without = trial([other for other in best.curve.effects if other != effect], best)
            best = min(best, without, key=lambda sharing: sharing.score)
    steps = 3 * _STEPS if clock() < deadline else 0
    return min(best, _judged(task, best.curve, best.parameters, steps), key=lambda sharing: sharing.score)


def vary_by_level(task: Task, tree: Sequence[Node], deadline: float) -> Sharing | None:
    """A found formula's numbers may differ by level, and so may a factor or an offset that it does not show."""
    tree = list(as_written(tree))
    structural = structural_numbers(tree)
    has_offset = any(type(tree[start]) is Constant for start in summands(tree))
    has_factor = len(summands(tree)) == 1 + has_offset and bool(term_weights(tree))
    before: list[Node] = [] if has_offset else [OPERATORS["add"], Constant(0.0)]
    if not has_factor and len(tree) > 1:
        before += [OPERATORS["mul"], Constant(1.0)]
    numbers = [i for i, node in enumerate(before) if not node.arity]
    numbers += [
        len(before) + i for i, node in enumerate(tree) if type(node) is Constant and i not in structural
    ]
    form = Form([*before, *tree], {position: slot for slot, position in enumerate(numbers)})
    best = choose_sharing(task, form, np.array([form.tree[i].number for i in numbers]), deadline)
    varying = {slot for slot, column in best.curve.effects if column is not None}
    if not varying or best.score == math.inf:
        return None
    if clock() > deadline and len(task.table.y) * len(tree) > _SMALL_FIT:
        return best
    # What was simple or absent, and does not differ after all, goes back to its old value.
    held = [slot for slot, i in enumerate(numbers) if slot not in varying and not is_fitted(form.tree[i])]
    unneeded = [i for slot in held if numbers[slot] < len(before) for i in (numbers[slot] - 1, numbers[slot])]
    best = (
        min(best, _holding(task, best, held, unneeded), key=lambda sharing: sharing.score) if held else best
    )
    # An offset may have stood in for the groups' differences.
    form, last = best.curve.form, len(best.curve.form.tree) - 1
    for position in (i for i in summands(form.tree) if i in form.slots):
        slot = form.slots[position]
        is_shared = all(column is None for other, column in best.curve.effects if other == slot)
        if is_shared and (position == last or (position == 1 and form.tree[0].name == "add")):
            return min(best, _holding(task, best, [slot], (0, position)), key=lambda sharing: sharing.score)
    return best


def _holding(task: Task, sharing: Sharing, held: Sequence[int], dropped: Sequence[int] = ()) -> Sharing:
    """Fitted anew with the `held` slots at their values in the form, and without the `dropped` nodes."""
    old = sharing.curve
    renumbered = {
        slot: k for k, slot in enumerate(s for s in sorted(set(old.form.slots.values())) if s not in held)
    }
    kept = [k for k, effect in enumerate(old.effects) if effect.slot in renumbered]
    nodes = [i for i in range(len(old.form.tree)) if i not in dropped]
    slots = {
        k: renumbered[slot] for k, i in enumerate(nodes) if (slot := old.form.slots.get(i, -1)) in renumbered
    }
    form = Form([old.form.tree[i] for i in nodes], slots)
    effects = [Effect(renumbered[old.effects[k].slot], old.effects[k].column) for k in kept]
    start = np.concatenate([old.part(sharing.parameters, k) for k in kept])
    return _judged(task, LevelCurve(form, task.table, effects), start, 3 * _STEPS)
