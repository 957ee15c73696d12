"""The best individual of each complexity that a run has seen."""

from collections.abc import Iterable

import numpy as np

from ..engine.dominance import pareto_ranks
from ..fitting.objectives import WORST
from ..trees.individuals import clone
from ..trees.nodes import Tree
from ..trees.stock import trees_of

_PRUNE_ABOVE = 2000


class Archive:
    """The first objective is accuracy, and the others, or else the length, are complexity."""

    def __init__(self) -> None:
        self._best: dict[tuple[float, ...], Tree] = {}

    def update(self, individuals: Iterable[Tree]) -> None:
        best = self._best
        for individual in individuals:
            values = individual.fitness.wvalues
            key = values[1:] or (-sum(map(len, trees_of(individual))),)
            incumbent = best.get(key)
            if values[0] > (-WORST if incumbent is None else incumbent.fitness.wvalues[0]):
                best[key] = clone(individual)
        if len(best) > _PRUNE_ABOVE:
            self.members()

    def members(self) -> list[Tree]:
        """The non-dominated individuals, most accurate first."""
        if not self._best:
            return []
        points = {(ind.fitness.wvalues[0], *key): ind for key, ind in self._best.items()}
        ordered = sorted(points, reverse=True)
        ranks = pareto_ranks(np.array(ordered, dtype=float), True)
        self._best = {
            point[1:]: points[point] for point, rank in zip(ordered, ranks, strict=True) if rank == 0
        }
        return list(self._best.values())
