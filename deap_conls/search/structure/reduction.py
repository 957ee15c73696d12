"""A smaller task whose solution gives one of the whole: y = offset + factor * g(inputs)."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ...data.derived import is_measured
from ...data.tables import Table
from ...fitting.likelihoods import Absolute, Likelihood, Poisson, Relative, Robust
from ...fitting.task import Task
from ...rewriting.familiar import other_forms
from ...runtime.budget import Budget
from ...trees.building import Expression, call, substituted, variable_of
from ...trees.nodes import Node
from ..evolution import search_space
from ..pool import Pool
from ..stages import Stage, run_stages

Stages = Callable[[], Sequence[tuple[Stage, float]]]
_LIFTED = 6
# With more columns than this, the few that change are lost among the others.
_MOST_COORDINATES = 4


class Reduction(NamedTuple):
    inputs: Sequence[Expression]
    factor: Expression | None = None
    offset: Expression | None = None

    def lift(self, tree: Sequence[Node]) -> list[Node]:
        formula = Expression(substituted(tree, [part.tree for part in self.inputs]))
        formula = formula if self.factor is None else formula * self.factor
        return (formula if self.offset is None else formula + self.offset).tree

    def factor_on(self, whole: Task) -> np.ndarray:
        return np.ones(len(whole.table.y)) if self.factor is None else whole.predict(self.factor.tree)

    def task(self, whole: Task) -> Task | None:
        rows = len(whole.table.y)
        X = np.column_stack([whole.predict(part.tree) for part in self.inputs] or [np.zeros(rows)])
        offset = None if self.offset is None else whole.predict(self.offset.tree)
        return task_of_remainder(whole, X, self.factor_on(whole), offset)


def task_of_remainder(
    whole: Task, X: np.ndarray, factor: np.ndarray, offset: np.ndarray | None
) -> Task | None:
    """The task for g(X). The rows keep the weights that they had in the whole. None if too few rows have values."""
    table, likelihood = whole.table, whole.likelihood
    y = (table.y - (0.0 if offset is None else offset)) / factor
    loss: Likelihood = likelihood if isinstance(likelihood, Absolute | Robust) else Likelihood()
    sigma, weights = None, table.weights
    if isinstance(likelihood, Relative) and offset is None and likelihood.floor < 0.1 * np.abs(table.y).min():
        loss = Relative()
    else:
        sizes = likelihood.shape(table.y + isinstance(likelihood, Poisson)) * (
            1.0 if table.sigma is None else table.sigma
        )
        sigma = sizes / np.abs(factor)
    usable = np.flatnonzero(np.isfinite(X).all(axis=1) & np.isfinite(y) & (np.abs(factor) > 0))
    if len(usable) < 0.9 * len(y):
        return None
    names = tuple(f"u{i}" for i in range(X.shape[1]))
    rows = Table(names, X, y, weights, None, repeats=table.repeats).take(usable)
    if sigma is not None and np.ptp(sigma[usable]):
        # Only the ratios are known, so the scale is set far below any scatter, which then counts as more noise.
        rows = replace(
            rows, sigma=sigma[usable] / np.median(sigma[usable]) * 1e-30 * (np.abs(rows.y).max() or 1.0)
        )
    return task_like(whole, rows, loss)


def task_like(whole: Task, rows: Table, loss: Likelihood) -> Task:
    """A task on other rows and inputs, with the whole one's functions."""
    assert whole.space is not None
    return Task(rows, loss, search_space(rows, whole.space.functions, whole.space.max_length, None, None))


def solve(part: Task, stages: Stages, budget: Budget) -> Pool:
    """The pool of a smaller task, with its leaders pruned."""
    pool = Pool(part)
    run_stages(stages(), pool, budget.rest(0.92))
    pool.tidy(2, budget.deadline)
    pool.add(other_forms(pool.leader.tree, pool.sample))
    return pool


def _key_of(part: Task) -> str:
    """The same for the same smaller task, however it was arrived at."""
    medians = np.median(np.abs(np.column_stack([part.table.X, part.table.y])), axis=0)
    return " ".join([part.likelihood.name, *(f"{median:.6g}" for median in np.sort(medians))])


@dataclass
class Reduced:
    """A stage that searches the smaller task which `reduce` finds, and runs `otherwise` if it finds none."""

    reduce: Callable[[Task, Pool], Reduction | None]
    stages: Stages
    otherwise: Stage | None = None

    @property
    def __name__(self) -> str:
        return self.reduce.__name__

    def __call__(self, task: Task, pool: Pool, budget: Budget) -> None:
        reduction = self.reduce(task, pool) if task.likelihood.may_exceed else None
        part = reduction and reduction.task(task)
        if reduction is not None and part is not None and (key := _key_of(part)) not in pool.searched_parts:
            pool.searched_parts.add(key)
            lifted = [reduction.lift(c.tree) for c in solve(part, self.stages, budget).ranked()]
            # In the whole's inputs the leaders may be too long, unless they fold.
            assert task.space is not None
            short = [tree for tree in lifted[_LIFTED:] if len(tree) <= task.space.max_length]
            pool.add([*lifted[:_LIFTED], *short[:2]], budget.deadline)
        elif self.otherwise is not None:
            self.otherwise(task, pool, budget)
        else:
            budget.is_unused = True


def _natural_coordinate(table: Table, position: int) -> Expression:
    x, (low, high) = variable_of(table.names, position), table.box[position].tolist()
    if is_measured(table.names[position]) and min(abs(low), abs(high)) > 3 * (high - low) > 0:
        return x - (low - 0.1 * (high - low))
    return call("log", x) if is_measured(table.names[position]) and 0 < 1000 * low < high else x


def natural_coordinates(task: Task, pool: Pool) -> Reduction | None:
    """A column far from zero, whose powers all look alike, counts from its start; one of many decades in logarithms."""
    inputs = [_natural_coordinate(task.table, position) for position in range(len(task.table.names))]
    return (
        Reduction(inputs)
        if len(inputs) <= _MOST_COORDINATES and any(len(x.tree) > 1 for x in inputs)
        else None
    )
