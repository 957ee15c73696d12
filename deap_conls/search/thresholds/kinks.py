"""A climb that also has `min` and `max`. The others do without them, since they would slow the search for smooth laws."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from ...data.derived import is_measured
from ...fitting.selection import most_relevant_columns
from ...fitting.task import Task
from ...runtime.work import charge
from ...trees.building import Expression, call, fixed, variable_of
from ...trees.nodes import Nodes
from ...trees.thresholds import KINKS, has_threshold
from ..local.climb_job import Subsample
from ..local.climbs import Climbs
from ..local.grammar import Language
from ..problem import Problem
from ..schedule.storable import storable
from ..schedule.strands import Branch

_SHARE, _SHARE_IF_LEADING = 1.0, 8.0
_MOST_COLUMNS = 8
_KNOTS = np.linspace(0.05, 0.95, 19)  # as quantiles


def _hinges(task: Task, leader: Nodes | None) -> list[Expression]:
    """For each column, both hinges at the knot that explains most of the target, and of the residuals, beside a line."""
    table, hinges = task.table, []
    series = [task.data.weigh(task.predict(tree))[1:] for tree in (task.constant(), leader) if tree]
    for column in most_relevant_columns(table.X, table.y, _MOST_COLUMNS):
        x, variable = table.X[:, column], variable_of(table.names, column)
        knots = np.unique(np.quantile(x, _KNOTS))
        knots = knots[(knots > x.min()) & (knots < x.max())]
        if not is_measured(table.names[column]) or not len(knots):
            continue
        for residuals, roots in series:
            charge(1e-4 + 2e-7 * len(x))
            line = np.linalg.qr(np.column_stack([roots, roots * (x - x.mean())]))[0]
            bends = np.maximum(x[:, None] - knots, 0) * roots[:, None]
            bends -= line @ (line.T @ bends)
            knot = float(knots[np.nan_to_num((residuals @ bends) ** 2 / np.sum(bends**2, axis=0)).argmax()])
            hinges += [call(kink.name, variable - knot, fixed(0.0)) for kink in KINKS]
    return hinges


@storable
@dataclass(frozen=True)
class KinkedSubsample(Subsample):
    def language(self, problem: Problem) -> Language:
        space = problem.task(self.task_key).space
        assert space is not None
        own = space.pset.primitives[object]
        operators = [*own, *(kink for kink in KINKS if kink not in own)]
        return problem.cached(
            (KinkedSubsample, self.task_key.target),
            lambda: Language(operators, space.pset.leaves.columns, space.max_length),
        )

    def terms(self, problem: Problem) -> list[bytes]:
        hinges = _hinges(problem.sample(self.task_key), self.leader)
        return list(filter(None, (self.language(problem).pack(hinge.tree) for hinge in hinges)))


@storable
@dataclass
class KinkClimbs(Climbs):
    subsample_type: ClassVar[type[Subsample]] = KinkedSubsample
    rows: int = 128

    def share(self, branch: Branch) -> float:
        return _SHARE_IF_LEADING if branch.leader and has_threshold(branch.leader.tree) else _SHARE
