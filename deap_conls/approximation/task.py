"""An approximation as a task of the search."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from ..data.tables import Table
from ..fitting.space import search_space
from ..fitting.task import Candidate, Task
from ..search.problem import Problem
from ..trees.functions import find_function
from ..trees.graphs import graph_of, tree_of
from ..trees.nodes import Node, Nodes
from ..trees.thresholds import THRESHOLD_FUNCTIONS
from .goal import Goal, Points
from .intervals import is_finite_throughout
from .programs import Program

APPROXIMATION, USUAL = range(2)  # the two targets of the search
_MOST_USUAL_NODES = 60
# With fewer points for each number, a formula could follow the points and not the function.
_POINTS_PER_NUMBER = 2.5


@dataclass(frozen=True, eq=False)
class ApproximationTask(Task):
    """A candidate's misfit is its error, and its size is its cost."""

    goal: Goal = field(kw_only=True)

    @classmethod
    def of(cls, goal: Goal, points: Points) -> "ApproximationTask":
        table = weighted_table(goal.domain.names, points, goal.scales(points.y))
        # Kinks and jumps have their own strands.
        has_thresholds = "if_else" in goal.functions
        names = sorted(goal.functions - {"neg"} - (THRESHOLD_FUNCTIONS if has_thresholds else set()))
        space = search_space(
            table, map(find_function, names), _MOST_USUAL_NODES, has_thresholds=has_thresholds
        )
        return cls(table, space=space, box=goal.domain.box, goal=goal)

    def plain(self) -> Task:
        """The same points for the usual search, which knows nothing of costs."""
        return Task(self.table, space=self.space, box=self.box)

    @property
    def points(self) -> Points:
        return Points(self.table.X, self.table.y)

    @cached_property
    def _costs(self) -> dict[Nodes, float]:
        return {}

    def size(self, tree: Nodes) -> float:
        if tree not in self._costs:
            self._costs[tree] = self.goal.costs(graph_of(tree))
        return self._costs[tree]

    def allows(self, tree: Sequence[Node]) -> bool:
        return self.goal.allows(graph_of(tree))

    def is_exact(self, tree: Sequence[Node], misfit: float) -> bool:
        """An exact formula may still have a cheaper rival. Only one that costs nothing ends the search."""
        return bool(self.goal.max_error) and self.goal.is_met(0.0, misfit) and not self.size(tuple(tree))

    def has_points_for(self, numbers: int) -> bool:
        return numbers <= max(len(self.table.y) / _POINTS_PER_NUMBER, 1)

    def scored(self, tree: Sequence[Node], to_beat: float = math.inf) -> Candidate:
        """Its error is infinite if it may have a pole, or is not under `to_beat`."""
        goal, graph = self.goal, graph_of(tree)
        error = goal.overall(goal.errors(graph, self.points))
        is_usable = (
            error < to_beat
            and goal.allows(graph)
            and self.has_points_for(len(Program(graph).numbers))
            and is_finite_throughout(graph, goal.domain, goal.dtype)
        )
        error = error if is_usable else math.inf
        return Candidate(tree_of(graph), error, goal.rank(goal.costs(graph), error))


def weighted_table(names: Sequence[str], points: Points, scales: np.ndarray) -> Table:
    """For least squares of the differences times these scales."""
    weights = np.maximum((scales / scales.max()) ** 2, 1e-290) if np.ptp(scales) else None
    return Table(tuple(names), np.asfortranarray(points.X), points.y, weights)


def task_of(problem: Problem) -> ApproximationTask:
    task = problem.tasks[APPROXIMATION]
    assert isinstance(task, ApproximationTask)
    return task
