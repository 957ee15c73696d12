"""Measures that look only at a tree's shape."""

from collections.abc import Mapping, Sequence

from ..trees.nodes import Leaf, Node, PrimitiveSet, Tree, Variable, levels
from ..trees.stock import Translator


def nodes_of(tree: Tree, pset: "PrimitiveSet | None" = None) -> Sequence[Node]:
    nodes: Sequence[Node] = getattr(tree, "nodes", None) or tree
    return nodes if pset is None else Translator(pset)(nodes)


def is_variable(node: Node) -> bool:
    if isinstance(node, Leaf):
        return isinstance(node, Variable)
    return not node.arity and node.name.startswith("ARG")


def length(tree: Tree) -> int:
    """Count the nodes of a tree.

    Parameters
    ----------
    tree
        An individual or a `Model`. In an individual, a weighted variable such as `2*x` is one node. In a
        `Model` it is three, as it is printed.
    """
    return len(getattr(tree, "nodes", None) or tree)


def cost(tree: Tree, costs: Mapping[str, float]) -> float:
    """The length, in which each function named in `costs` counts as that many nodes."""
    return float(sum(costs.get(node.name, 1.0) if node.arity else 1.0 for node in nodes_of(tree)))


def visitation_length(tree: Tree) -> int:
    """Add up the lengths of all subtrees, which favours shallow trees over deep ones of the same length.

    Parameters
    ----------
    tree
        An individual or a `Model`.
    """
    return sum(levels(nodes_of(tree)))


def variables(tree: Tree, pset: "PrimitiveSet | None" = None) -> int:
    """Count the nodes that are variables, including repeated ones.

    Parameters
    ----------
    tree
        An individual or a `Model`.
    pset
        As for `complexity.recursive`.
    """
    return sum(map(is_variable, nodes_of(tree, pset)))
