"""Adds ridge regression to the finalists, since pruning would take it apart."""

import math
from contextlib import suppress

from ...inference.score import favours_ridge
from ...rewriting.simplifier import Simplifier
from ..measured.multi_gene import GenePool, views_of
from .finalists import Finalist, Finalists


def with_ridge_regression(finalists: Finalists, _: float) -> Finalists:
    """Of the target, and of its logarithm."""
    if not favours_ridge(finalists.task):
        return finalists
    task = finalists.pool.as_measured().under(finalists.noise)
    genes, simplifier, members = GenePool(task, with_curves=False), Simplifier(task), list(finalists.members)
    if not genes.columns:
        return finalists
    for rows, around in views_of(task, tuple(task.constant())):
        with suppress(ValueError):  # past a formula's limits
            tree = [*around, *genes.all_columns(rows, task.table.count)]
            best = min(
                task.shrunk(simplifier.fold(tree, 0)), simplifier.fold(tree, 10), key=lambda c: c.score
            )
            if best.score < math.inf and task.allows(best.tree):
                members.append(Finalist(simplifier.polish(best, 0), may_be_rival=True))
    return finalists.with_members(members)
