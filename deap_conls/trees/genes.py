"""A tree as a weighted sum of genes."""

from collections.abc import Sequence

from deap import gp

from .nodes import OPERATORS, Constant, Node, Tree, subtree_end


def genes_in(tree: Sequence[Node]) -> list[Tree]:
    """The terms of the outermost chain of additions, without the weights that stand before them."""
    count = next(i for i, node in enumerate(tree) if not node.arity or node.name != "add") + 1
    genes = []
    start = count - 1
    for _ in range(count):
        end = subtree_end(tree, start)
        is_weighted = tree[start].arity and tree[start].name == "mul" and type(tree[start + 1]) is Constant
        if is_weighted:
            start += 2  # past the product and the weight
        genes.append(gp.PrimitiveTree(tree[start:end]))
        start = end
    return genes


def tree_of_genes(genes: Sequence[Sequence[Node]], weights: Sequence[float] | None = None) -> list[Node]:
    pairs = zip(genes, [1.0] * len(genes) if weights is None else weights, strict=True)
    terms = (node for gene, weight in pairs for node in (OPERATORS["mul"], Constant(weight), *gene))
    return [*[OPERATORS["add"]] * (len(genes) - 1), *terms]
