"""Individuals that need no `creator`, and so pickle into any process."""

from collections.abc import Iterable
from copy import deepcopy
from functools import cache

from deap import base, gp

from .nodes import Node, Tree


class _Fitness(base.Fitness):
    def __reduce__(self) -> tuple[object, ...]:
        return new_fitness, (self.weights,), self.__dict__


@cache
def _fitness_class(weights: tuple[float, ...]) -> type:
    return type("Fitness", (_Fitness,), {"weights": weights})


def new_fitness(weights: tuple[float, ...]) -> base.Fitness:
    return object.__new__(_fitness_class(weights))


class Individual(gp.PrimitiveTree):
    def __init__(self, content: Iterable[Node] = (), weights: tuple[float, ...] = (1.0,)) -> None:
        list.__init__(self, content)
        self.fitness = new_fitness(weights)

    def __deepcopy__(self, memo: dict[int, object]) -> "Individual":
        twin = Individual(self)
        twin.__dict__ = deepcopy(self.__dict__, memo)
        return twin


def clone(individual: Tree) -> Tree:
    """`copy.deepcopy`, with a short cut for a tree that has nothing but a fitness."""
    if len(individual.__dict__) != 1:
        return deepcopy(individual)
    twin: Tree = list.__new__(type(individual))
    twin += individual
    twin.fitness = fitness = object.__new__(type(individual.fitness))
    fitness.wvalues = individual.fitness.wvalues
    return twin
