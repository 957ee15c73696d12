"""Operators for multi-gene trees (GPTIPS). The genes of a tree are the terms of its outermost sum."""

from collections.abc import Sequence

from ..runtime.checks import check_count
from ..trees.genes import genes_in, tree_of_genes
from ..trees.nodes import Node, PrimitiveSet, Tree
from ..trees.randomness import generator
from .creation import genPTC2
from .crossover import cxSubtree
from .mutation import mutMixed


def genMultiGene(pset: PrimitiveSet, max_genes: int = 6, max_gene_length: int = 9) -> list[Node]:
    """Make a random multi-gene tree, which is a weighted sum of small trees from `genPTC2`.

    Parameters
    ----------
    pset
        A set from `primitive_set`.
    max_genes
        The most terms, or genes, in the sum.
    max_gene_length
        The most nodes in a gene.

    Returns
    -------
    list
        The nodes in prefix order.
    """
    check_count("max_genes", max_genes, 1)
    return tree_of_genes([genPTC2(pset, max_gene_length) for _ in range(generator().randint(1, max_genes))])


def _set_genes(individual: Tree, genes: Sequence[Sequence[Node]]) -> None:
    list.__setitem__(individual, slice(None), tree_of_genes(genes))


def cxMultiGene(
    ind1: Tree, ind2: Tree, max_genes: int = 6, max_gene_length: int = 9, whole_genes: float = 0.3
) -> tuple[Tree, Tree]:
    """Cross two multi-gene trees, by trading whole genes or parts of one.

    Parameters
    ----------
    ind1, ind2
        The two trees, which are changed in place and returned.
    max_genes, max_gene_length
        As for `genMultiGene`. A child with too many genes keeps a random choice of them.
    whole_genes
        The probability that the trees trade runs of whole genes. Otherwise one gene of each is crossed by
        `cxSubtree`.
    """
    random, one, two = generator(), genes_in(ind1), genes_in(ind2)
    i, j = random.randrange(len(one)), random.randrange(len(two))
    if random.random() < whole_genes:
        here, there = slice(i, random.randint(i + 1, len(one))), slice(j, random.randint(j + 1, len(two)))
        one[here], two[there] = two[there], one[here]
    else:
        cxSubtree(one[i], two[j], max_gene_length)
    for individual, genes in ((ind1, one), (ind2, two)):
        _set_genes(individual, genes if len(genes) <= max_genes else random.sample(genes, max_genes))
    return ind1, ind2


def mutMultiGene(
    individual: Tree, pset: PrimitiveSet, max_genes: int = 6, max_gene_length: int = 9
) -> tuple[Tree]:
    """Mutate a multi-gene tree, by adding a gene, dropping one, or changing one with `mutMixed`.

    Parameters
    ----------
    individual
        The tree, which is changed in place and returned as the only item of a tuple.
    pset, max_genes, max_gene_length
        As for `genMultiGene`.
    """
    random, genes = generator(), genes_in(individual)
    choice, which = random.random(), random.randrange(len(genes))
    if choice < 0.25 and len(genes) < max_genes:
        genes.append(genPTC2(pset, max_gene_length))
    elif choice < 0.4 and len(genes) > 1:
        del genes[which]
    else:
        mutMixed(genes[which], pset, max_gene_length)
    _set_genes(individual, genes[:max_genes])
    return (individual,)
