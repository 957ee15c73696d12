"""A formula can hide an outlier, by a part that is nothing on all other rows."""

import math

from ..fitting.criterion import COST_OF_A_TERM
from ..fitting.task import Task
from ..trees.nodes import Nodes
from ..trees.structural_numbers import holding
from .moves import prunings
from .simplifier import Simplifier


def without_part_for_an_outlier(tree: Nodes, robust: Task) -> Nodes:
    """The formula without such a part, if it has one. `robust` is the task under Student's t."""

    def cost_of_outliers(formula: Nodes) -> float:
        outliers = robust.outliers(formula)
        return outliers.cost if outliers else 0.0

    moves = [move.tree for move in prunings(holding(tree), robust.table.X)]
    # The other rows do not miss that part, so it is the one that loses least even without a refit.
    fits = [fit for fit in robust.fit(moves, 0) if fit[1] < math.inf]
    if not fits:
        return tree
    pruned = tuple(min(fits, key=lambda fit: robust.rough_score(*fit))[0])
    if cost_of_outliers(pruned) < cost_of_outliers(tree) + COST_OF_A_TERM / 2:
        return tree
    simplifier = Simplifier(robust)
    shorter = simplifier.fold(pruned)
    return shorter.tree if shorter.score < simplifier.fold(tree).score else tree
