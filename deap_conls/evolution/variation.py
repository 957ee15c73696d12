"""Breeding, as DEAP's `varAnd` does it."""

import math
from collections.abc import Callable, Sequence

from deap import base

from ..runtime.checks import check_range
from ..trees.nodes import Tree
from ..trees.randomness import generator


def check_probabilities(cxpb: float, mutpb: float) -> None:
    check_range("cxpb", cxpb, 0, 1)
    check_range("mutpb", mutpb, 0, 1)


def breed(
    parents: Sequence[Tree], toolbox: base.Toolbox, cxpb: float, mutpb: float, per_pair: int = 2
) -> list[Tree]:
    """The first `per_pair` children of each pair. A child that is only a copy keeps its fitness."""
    random = generator().random
    clone = toolbox.clone
    children = []
    for first, second in zip(parents[0::2], parents[1::2], strict=False):
        pair = clone(first), clone(second)
        if crossed := random() < cxpb:
            pair = toolbox.mate(*pair)
            if pair[0] is pair[1]:  # DEAP's staticLimit can return one parent twice
                pair = pair[0], clone(pair[0])
        for child in pair[:per_pair]:
            if mutated := random() < mutpb:
                (child,) = toolbox.mutate(child)
            if crossed or mutated:
                child.fitness.wvalues = ()
            children.append(child)
    return children


def make_children(
    population: Sequence[Tree],
    count: int,
    select: Callable[..., list[Tree]],
    toolbox: base.Toolbox,
    cxpb: float,
    mutpb: float,
) -> list[Tree]:
    return breed(select(population, count + count % 2), toolbox, cxpb, mutpb)[:count]


def best_first(individuals: Sequence[Tree]) -> list[Tree]:
    """Sorted by fitness, with NaN last."""
    return sorted(
        individuals,
        key=lambda ind: (not math.isnan(ind.fitness.wvalues[0]), ind.fitness.wvalues),
        reverse=True,
    )
