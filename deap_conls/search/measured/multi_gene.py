"""Multi-gene formulas: sums of small trees, whose weights are solved linearly and shrunk.

Genes are added one at a time, the one that gains most for its cost first. A chosen gene offers its
products with the others as further genes.
"""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from ...data.tables import Table
from ...fitting.criterion import formula_cost
from ...fitting.likelihoods import Bernoulli
from ...fitting.selection import Projection, most_relevant_columns
from ...fitting.shrinkage import Standardized, weighted_sum
from ...fitting.task import Task
from ...runtime.work import charge
from ...trees.nodes import OPERATORS, Node, Nodes
from .genes import genes_of

_MOST_COLUMNS = 40
_MOST_GENES = 24
# A choice stops after this many genes that did not pay.
_PATIENCE = 3
_COST_OF_A_PRODUCT = 0.7  # nats
# A gene with less of its variance outside the chosen ones would only take a large weight that cancels theirs.
_COLLINEAR = 1e-4
_ROUNDING = 1e-12  # as a share of the target's variance
_OFFERED = 6  # the longest sums of each kind
# Products of genes rest on few rows sooner than the genes do. No gene may have more of its variance in one row.
_LARGEST_SHARE_OF_A_ROW = 0.3


class GenePool:
    """The genes of a task, with their values on its rows."""

    def __init__(self, task: Task, with_curves: bool = True) -> None:
        assert task.space is not None
        self.task, functions = task, task.space.function_names
        self.columns = most_relevant_columns(task.table.X, task.table.y, _MOST_COLUMNS)
        genes = genes_of(task.table, self.columns, functions if with_curves else ())
        valued = [(gene, task.predict(gene)) for gene in genes]
        valued = [
            (gene, values) for gene, values in valued if len(gene) == 1 or _is_spread_out(values[None])[0]
        ]
        self.genes = [gene for gene, _ in valued]
        self.values = np.array([values for _, values in valued]).reshape(len(valued), len(task.table.y))
        # A gene's numbers come from the column's quantiles, and are not fitted.
        self.costs = np.array([formula_cost(gene, 0, [0.0] * len(gene)) for gene in self.genes])
        self.multiplies = with_curves and "mul" in functions

    def sums(self, rows: Table, count: float, strictness: float = 1.0) -> Iterator[tuple[float, list[Node]]]:
        """Ever longer sums for the rows' target and weights, each with its nats. `strictness` scales the costs."""
        genes = list(self.genes)
        costs = self.costs + math.log(len(self.columns) + 1)
        design = Standardized(self.values, rows.y, rows.weights)
        chosen: list[int] = []
        lowest = 0.0
        stalled = 0
        while len(chosen) < min(_MOST_GENES, len(self.genes), count - 3) and stalled < _PATIENCE:
            charge(6e-4 + 3e-9 * design.terms.size)
            fit = Projection(design.terms[chosen], design.target)
            gains = fit.gains(design.terms, collinear=_COLLINEAR)
            if fit.error < _ROUNDING or not gains.any():
                return
            saved_nats = -0.5 * count * np.log1p(-np.minimum(gains / fit.error, 1 - _ROUNDING))
            best = int(np.where(gains > 0, saved_nats - strictness * costs, -np.inf).argmax())
            chosen.append(best)

            ridge = design.ridge(chosen, count)
            # The order of the genes in a sum need not be stated.
            nats = ridge.nats + strictness * (float(costs[chosen].sum()) - math.lgamma(len(chosen) + 1))
            stalled = 0 if nats < lowest else stalled + 1
            lowest = min(lowest, nats)
            yield nats, weighted_sum([genes[i] for i in chosen], *design.coefficients(chosen, ridge.weights))

            if self.multiplies and best < len(self.genes):
                partners = self._partners(best, chosen)
                genes += [[OPERATORS["mul"], *genes[best], *genes[i]] for i in partners]
                costs = np.append(costs, costs[partners] + costs[best] + _COST_OF_A_PRODUCT)
                design.extend(Standardized(self.values[partners] * self.values[best], rows.y, rows.weights))

    def _partners(self, gene: int, chosen: list[int]) -> np.ndarray:
        """What a gene may be multiplied by: the columns, and the chosen genes that are no products."""
        singles = [i for i in chosen if i < len(self.genes)]
        partners = np.array(list(dict.fromkeys([*range(len(self.columns)), *singles])))
        return partners[_is_spread_out(self.values[partners] * self.values[gene])]

    def all_columns(self, rows: Table, count: float) -> list[Node]:
        """Ridge regression."""
        everyone = list(range(len(self.columns)))
        design = Standardized(self.values[everyone], rows.y, rows.weights)
        return weighted_sum(
            self.genes[: len(everyone)], *design.coefficients(everyone, design.ridge(everyone, count).weights)
        )


def _is_spread_out(values: np.ndarray) -> np.ndarray:
    squares = (values - values.mean(axis=1, keepdims=True)) ** 2
    return squares.max(axis=1) < max(_LARGEST_SHARE_OF_A_ROW, 8 / values.shape[1]) * squares.sum(axis=1)


def views_of(task: Task, pilot: Nodes) -> Iterator[tuple[Table, list[Node]]]:
    """The rows as least squares should see them near the pilot, and the functions that stand around the sum.

    Effects on a positive target may multiply, and then add up in its logarithm.
    """
    assert task.space is not None
    yield (rows := task.linearized(pilot)), []
    y, weights = task.table.y, np.ones(len(rows.y)) if rows.weights is None else rows.weights
    if (
        y.min() >= 0
        and y.any()
        and "exp" in task.space.pset.mapping
        and not isinstance(task.likelihood, Bernoulli)
    ):
        # Halfway to the targets, so that the pilot's own form does not decide.
        means = (np.maximum(np.nan_to_num(task.predict(pilot)), 0.1 * y[y > 0].min()) + y) / 2
        if task.likelihood.name != "relative_error":
            means = np.maximum(means, 0.1 * y.mean())
        logarithms = np.log(means) + y / means - 1
        yield Table(rows.names, rows.X, logarithms, weights * (means / means.max()) ** 2), [OPERATORS["exp"]]


def multi_gene(task: Task, leader: Nodes) -> Sequence[Sequence[Node]]:
    """The best few sums of each kind, with their weights shrunk."""
    plain, curved = GenePool(task, with_curves=False), GenePool(task)
    formulas: list[Sequence[Node]] = []
    if not plain.columns:
        return formulas
    for rows, around in views_of(task, leader):
        formulas.append([*around, *plain.all_columns(rows, task.table.count)])
        for genes, strictness in ((plain, 0.5), (curved, 1.0), (curved, 3.0)):
            sums = ([*around, *tree] for _, tree in genes.sums(rows, task.table.count, strictness))
            formulas += [tree for tree in sums if task.unconstrained().allows(tree)][-_OFFERED:]
    return formulas
