"""Which symbols a tree, or a population, is made of."""

from collections import Counter
from collections.abc import Iterable

from ..trees.nodes import PrimitiveSet, Tree, Variable, subtree_end
from .structure import is_variable, nodes_of

GROUPS = {
    "trigonometric": ("sin", "cos", "tan", "asin", "acos", "atan"),
    "exponential": ("exp", "log", "log10", "tanh", "sinh", "cosh"),
    "power": ("square", "sqrt", "cube", "cbrt", "pow"),
}


def symbol_analysis(tree: Tree, pset: "PrimitiveSet | None" = None) -> dict[str, int]:
    """Measure how much of a tree lies inside trigonometric, exponential and power functions.

    Parameters
    ----------
    tree
        An individual or a `Model`.
    pset
        As for `complexity.recursive`.

    Returns
    -------
    dict
        For `"trigonometric"`, `"exponential"` and `"power"`, the summed lengths of the subtrees that have
        such a function at their root. The exponential functions are exp, log, log10, sinh, cosh and tanh.
    """
    nodes = nodes_of(tree, pset)
    return {
        group: sum(
            subtree_end(nodes, i) - i for i, node in enumerate(nodes) if node.arity and node.name in names
        )
        for group, names in GROUPS.items()
    }


def _shares(names: Iterable[str]) -> dict[str, float]:
    counts = Counter(names)
    total = counts.total()
    return {name: counts[name] / total for name in sorted(counts)}


def symbol_frequencies(population: Iterable[Tree]) -> dict[str, float]:
    """Compute each symbol's share of all nodes in a population.

    Parameters
    ----------
    population
        Individuals or models.

    Returns
    -------
    dict
        The shares by function name, with the leaves under `"constant"` and `"variable"`.
    """
    return _shares(
        node.name if node.arity else "variable" if is_variable(node) else "constant"
        for tree in population
        for node in nodes_of(tree)
    )


def variable_frequencies(population: Iterable[Tree]) -> dict[str, float]:
    """Compute each column's share of all variable nodes in a population.

    Parameters
    ----------
    population
        Individuals or models.

    Returns
    -------
    dict
        The shares by column name, for the columns that occur.
    """
    return _shares(
        node.column.name if isinstance(node, Variable) else node.value
        for tree in population
        for node in nodes_of(tree)
        if is_variable(node)
    )
