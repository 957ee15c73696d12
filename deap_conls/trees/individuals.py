"""Individuals that need no `creator`, and so pickle into any process."""

from collections.abc import Iterable
from copy import deepcopy
from functools import cache

from deap import base, gp

from .nodes import Node, Tree

Weights = tuple[float, ...]


class _Fitness(base.Fitness):
    stated: Weights | None  # None if nobody chose the weights, which then say nothing of the objective

    def __reduce__(self) -> tuple[object, ...]:
        return new_fitness, (self.stated,), self.__dict__


@cache
def _fitness_class(weights: Weights | None) -> type:
    return type("Fitness", (_Fitness,), {"weights": weights or (1.0,), "stated": weights})


def new_fitness(weights: Weights | None) -> base.Fitness:
    return object.__new__(_fitness_class(weights))


def stated_weights(individual: Tree) -> Weights:
    """The weights that the user gave the individual's fitness, or none."""
    fitness = getattr(individual, "fitness", None)
    return tuple(getattr(fitness, "stated" if isinstance(fitness, _Fitness) else "weights", None) or ())


class Individual(gp.PrimitiveTree):
    def __init__(self, content: Iterable[Node] = (), weights: Weights | None = None) -> None:
        list.__init__(self, content)
        self.fitness = new_fitness(weights)

    def __deepcopy__(self, memo: dict[int, object]) -> "Individual":
        twin = Individual(self)
        twin.__dict__ = deepcopy(self.__dict__, memo)
        return twin


def clone(individual: Tree) -> Tree:
    """`copy.deepcopy`, with a short cut for a tree that has nothing but a fitness."""
    if len(individual.__dict__) != 1 or not isinstance(individual, gp.PrimitiveTree):
        return deepcopy(individual)
    twin: Tree = list.__new__(type(individual))
    twin += individual
    twin.fitness = fitness = object.__new__(type(individual.fitness))
    fitness.wvalues = individual.fitness.wvalues
    return twin
