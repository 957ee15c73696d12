"""Finds a target that is a sum or a product of functions of separate inputs, and searches each function alone.

A surrogate's mixed terms propose which inputs belong together. A surrogate without the other mixed
terms tests that, as in `decomposition`, and also gives each part the values to search for.
"""

import math
import operator
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import reduce
from itertools import combinations
from typing import NamedTuple

import numpy as np

from ...fitting.task import Task
from ...runtime.budget import Budget
from ...trees.building import Expression
from ...trees.structural_numbers import holding
from ..pool import Pool
from .decomposition import LARGEST_USEFUL_ERROR, ROWS, View, inputs_for_a_surrogate, scatter_of
from .reduction import Reduction, Stages, solve, task_of_remainder
from .surrogate import Blocks, Surrogate

_TRIED_FORMULAS = 4
_STEPS = 40
# A part's values carry the surrogate's error, so this misfit counts as exact.
_TOLERANCE = 1e-12
_SHARE_FOR_PARTS = 0.9


class _Split(NamedTuple):
    surrogate: Surrogate
    blocks: Blocks
    is_product: bool


def _partitions(surrogate: Surrogate) -> Iterator[Blocks]:
    """From single inputs to two blocks, by joining those that interact most."""
    owners = np.arange(surrogate.X.shape[1])
    for a, b in sorted(combinations(range(len(owners)), 2), key=surrogate.interaction, reverse=True):
        if owners[a] != owners[b]:
            yield [np.flatnonzero(owners == owner).tolist() for owner in np.unique(owners)]
            owners = np.where(owners == owners[b], owners[a], owners)


def _finest_split(rows: Task, inputs: list[Expression]) -> _Split | None:
    views = [View(rows, Reduction(inputs))]
    views += [View(rows, Reduction(inputs), logarithms=False)] if views[0].in_logarithms else []
    scatter, splits = scatter_of(rows), []
    for view in (view for view in views if view.error < LARGEST_USEFUL_ERROR * scatter):
        allowed = view.allowed_error(scatter)
        trials = (_Split(view.fitted(b), b, view.in_logarithms) for b in _partitions(view.surrogate))
        splits.append(next((split for split in trials if split.surrogate.error <= allowed), None))
    return min(filter(None, splits), key=lambda split: split.surrogate.error, default=None)


@dataclass
class Separation:
    stages: Stages

    def __call__(self, task: Task, pool: Pool, budget: Budget) -> None:
        rows, inputs = task.sample(ROWS), inputs_for_a_surrogate(task)
        split = _finest_split(rows, inputs) if inputs and task.likelihood.may_exceed else None
        if split is None:
            budget.is_unused = True
            return
        options, done = [], 0
        for block in sorted(split.blocks, key=len):
            done += len(block)
            own = budget.part(len(block) / len(inputs), _SHARE_FOR_PARTS * done / len(inputs))
            options.append(self._formulas_of(block, split, rows, inputs, own))
        if not all(options):
            return
        # The leaders together, and each runner-up in its leader's place.
        leaders = [formulas[0] for formulas in options]
        choices = [leaders] + [
            [*leaders[:k], other, *leaders[k + 1 :]] for k in range(len(options)) for other in options[k][1:]
        ]
        wholes = [reduce(operator.mul if split.is_product else operator.add, parts) for parts in choices]
        fitted = task.fit([holding(task.with_scaling(whole.tree)) for whole in wholes], _STEPS)
        pool.add((tree for tree, misfit in fitted if misfit < math.inf), budget.deadline)
        pool.tidy(1, budget.deadline)

    def _formulas_of(
        self, block: list[int], split: _Split, rows: Task, inputs: list[Expression], budget: Budget
    ) -> list[Expression]:
        """What the search finds for one part, best first, with the surrogate standing in for the others."""
        others = split.surrogate.without(block)
        factor, offset = (np.exp(others), None) if split.is_product else (np.ones(len(others)), others)
        part = task_of_remainder(rows, split.surrogate.X[:, block], factor, offset)
        if part is None:
            return []
        found = solve(replace(part, tolerance=_TOLERANCE), self.stages, budget).ranked()[:_TRIED_FORMULAS]
        return [Expression(Reduction([inputs[k] for k in block]).lift(c.tree)) for c in found]
