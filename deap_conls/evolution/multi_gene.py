"""The evaluator and the toolbox for multi-gene trees."""

from collections.abc import Iterable, Sequence

import numpy as np
from deap import base, tools
from numpy.typing import ArrayLike

from ..data.tables import TableLike
from ..fitting.conls import CoNLS
from ..fitting.objectives import Objective
from ..fitting.shrinkage import Standardized
from ..operators.genes import cxMultiGene, genMultiGene, mutMultiGene
from ..trees.functions import Function
from ..trees.genes import genes_in, tree_of_genes
from ..trees.nodes import PrimitiveSet, Tree
from ..trees.primitive_sets import ARITHMETIC
from .toolbox import make_toolbox, new_individual


class MultiGene(CoNLS):
    """A DEAP evaluator that fits the weights of a multi-gene tree by ridge regression.

    The genes of a tree are the terms of its outermost sum. A call writes their weights into the tree, and
    returns the default fitness of `CoNLS`. The ridge penalty is the one of greatest marginal likelihood, so
    weak genes are shrunk and not dropped. The numbers inside the genes are left to mutation.

    Parameters
    ----------
    pset
        A set from `primitive_set`.
    X, y, sample_weight
        As for `CoNLS`.
    """

    def __init__(
        self, pset: PrimitiveSet, X: TableLike, y: ArrayLike | None, *, sample_weight: ArrayLike | None = None
    ) -> None:
        super().__init__(pset, X, y, iterations=0, sample_weight=sample_weight)
        if not self._translate.ours:
            raise ValueError("MultiGene needs a set from primitive_set, whose trees can hold weights.")

    def _evaluate(self, individuals: Sequence[Tree], objective: Objective) -> list[tuple[float, ...]]:
        table = self._data.table
        for individual in individuals:
            batch = self._data.encode(genes := genes_in(individual))
            values = np.array([self._data.values(batch.tape(k)) for k in range(len(genes))])
            if np.abs(values).max() < 1e100:
                design = Standardized(values, table.y, table.weights)
                everyone = list(range(len(genes)))
                weights = design.coefficients(everyone, design.ridge(everyone, table.count).weights)[0]
                list.__setitem__(individual, slice(None), tree_of_genes(genes, weights.tolist()))
        return super()._evaluate(individuals, objective)


def make_multi_gene_toolbox(
    X: TableLike,
    y: ArrayLike,
    functions: Iterable[str | Function] = ARITHMETIC,
    *,
    max_genes: int = 6,
    max_gene_length: int = 9,
    sample_weight: ArrayLike | None = None,
) -> base.Toolbox:
    """Make a DEAP toolbox that evolves weighted sums of small trees, which are called genes.

    Parameters
    ----------
    X, y, functions, sample_weight
        As for `make_toolbox`.
    max_genes, max_gene_length
        As for `genMultiGene`.

    Returns
    -------
    Toolbox
        That of `make_toolbox`, with `genMultiGene`, `cxMultiGene`, `mutMultiGene` and `MultiGene` registered.
    """
    toolbox = make_toolbox(X, y, functions)
    limits = {"max_genes": max_genes, "max_gene_length": max_gene_length}
    toolbox.register("evaluate", MultiGene(toolbox.pset, X, y, sample_weight=sample_weight))
    toolbox.register("expr", genMultiGene, toolbox.pset, **limits)
    toolbox.register("individual", new_individual, toolbox.expr, toolbox.evaluate.weights)
    toolbox.register("population", tools.initRepeat, list, toolbox.individual)
    toolbox.register("mate", cxMultiGene, **limits)
    toolbox.register("mutate", mutMultiGene, pset=toolbox.pset, **limits)
    return toolbox
