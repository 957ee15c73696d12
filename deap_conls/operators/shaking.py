"""Shaking mutations, which change leaves and keep the structure (thesis 3.1.2)."""

import math

from ..trees.nodes import Node, PrimitiveSet, Tree, Variable
from ..trees.primitive_sets import WeightedPrimitiveSet
from ..trees.randomness import generator
from ..trees.stock import holds_number, number_of, with_number
from .grammar import grammar_of

_CONSTANT_SIGMA, _WEIGHT_SIGMA, _FACTOR_SIGMA = 1.0, 0.05, 0.03


def _shake(leaf: Node, pset: PrimitiveSet, strength: float, switch_probability: float) -> Node:
    random = generator()
    if isinstance(leaf, Variable) and isinstance(pset, WeightedPrimitiveSet):
        if (
            random.random() < switch_probability
            and (column := random.choice(pset.leaves.columns)) != leaf.column
        ):
            return pset.leaves.weighted(column)
    elif not holds_number(leaf) and (grammar := grammar_of(pset)).name_of(leaf) == "variable":
        return grammar.by_name["variable"].make() if random.random() < switch_probability else leaf
    if not holds_number(leaf):
        return leaf
    if random.random() < 0.5:
        sigma = _WEIGHT_SIGMA if isinstance(leaf, Variable) else _CONSTANT_SIGMA
        number = number_of(leaf) + strength * random.gauss(0, sigma)
    else:
        number = number_of(leaf) * random.gauss(1, _FACTOR_SIGMA)
    return with_number(leaf, number) if math.isfinite(number) else leaf


def mutOnePointShaker(
    individual: Tree, pset: PrimitiveSet, strength: float = 1.0, switch_probability: float = 0.2
) -> tuple[Tree]:
    """Change the number in one random leaf by a little.

    Half the time, the number is multiplied by a normal factor with mean 1 and standard deviation 0.03.
    Otherwise a normal step is added, whose standard deviation is 1 for a constant and 0.05 for the weight of
    a variable.

    Parameters
    ----------
    individual
        The tree, which is changed in place and returned as the only item of a tuple.
    pset
        The primitive set of the tree.
    strength
        A factor on the steps that are added.
    switch_probability
        The probability that a variable draws its column anew. If that gives another column, it gets a new
        weight too.
    """
    position = generator().choice([i for i, node in enumerate(individual) if not node.arity])
    individual[position] = _shake(individual[position], pset, strength, switch_probability)
    return (individual,)


def mutFullTreeShaker(
    individual: Tree, pset: PrimitiveSet, strength: float = 1.0, switch_probability: float = 0.2
) -> tuple[Tree]:
    """Change the numbers in all leaves, each as `mutOnePointShaker` does.

    Parameters
    ----------
    individual, pset, strength, switch_probability
        As for `mutOnePointShaker`.
    """
    shaken = [node if node.arity else _shake(node, pset, strength, switch_probability) for node in individual]
    list.__setitem__(individual, slice(None), shaken)
    return (individual,)
