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
    """For each group of functions, the summed lengths of the subtrees that they head (Table 4.5)."""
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
    """The share of all nodes that each function, "constant" and "variable" has."""
    return _shares(
        node.name if node.arity else "variable" if is_variable(node) else "constant"
        for tree in population
        for node in nodes_of(tree)
    )


def variable_frequencies(population: Iterable[Tree]) -> dict[str, float]:
    """The share of all variable nodes that each column has."""
    return _shares(
        node.column.name if isinstance(node, Variable) else node.value
        for tree in population
        for node in nodes_of(tree)
        if is_variable(node)
    )
