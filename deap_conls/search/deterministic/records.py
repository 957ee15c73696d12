"""The most accurate formula of each complexity that a job has found."""

import math
from collections.abc import Sequence
from contextlib import suppress

from ...fitting.task import Task
from ...trees.nodes import Node, Nodes
from ...trees.text import as_written

# Nominal seconds: a fit of one small formula, with the work in Python around it.
SECONDS_PER_FIT = 8e-5
# Rounding never leaves more than this, so a formula with more is spared the test for exactness.
_LARGEST_EXACT_MISFIT = 1e-3


def is_exact(task: Task, tree: Sequence[Node], misfit: float) -> bool:
    return misfit < _LARGEST_EXACT_MISFIT and task.is_exact(tree, misfit)


def usable_leader(task: Task, leader: Nodes | None) -> Nodes | None:
    """A likelihood can be linearized only near a formula that has a value on every row."""
    return leader if leader is not None and task.scored(leader).misfit < math.inf else None


class Records:
    def __init__(self, task: Task) -> None:
        self._task = task
        self._best: dict[float, tuple[float, Nodes]] = {}

    def offer(self, complexity: float, misfit: float, tree: Sequence[Node]) -> None:
        if misfit < self._best.get(complexity, (math.inf,))[0]:
            with suppress(ValueError):  # past a formula's limits
                self._best[complexity] = (misfit, as_written(tree))

    def has_exact_formula(self) -> bool:
        return any(is_exact(self._task, tree, misfit) for misfit, tree in self._best.values())

    def formulas(self) -> list[Nodes]:
        """Those that no simpler one beats, simplest first."""
        formulas = []
        lowest = math.inf
        for complexity in sorted(self._best):
            misfit, tree = self._best[complexity]
            # Among exact formulas the last digits decide nothing, and a longer one may fold into less.
            if misfit < lowest or self._task.is_exact(tree, misfit):
                lowest = misfit
                formulas.append(tree)
        return formulas
