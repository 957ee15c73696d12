"""The best sparse polynomials for a rate. Errors in a weak form are correlated, so chance may keep them off its front."""

from functools import reduce
from itertools import combinations_with_replacement, islice

import numpy as np

from ..fitting.selection import forward_selection
from ..fitting.shrinkage import weighted_sum
from ..fitting.task import Task
from ..trees.building import Expression, variable_of
from ..trees.nodes import Constant, Node

_MOST_TERMS = 5
_KEPT_OF_EACH_SIZE = 3
# Monomials resemble each other, so the best sum often holds no shorter sum that is among the best few.
_BEAM = 300
_MOST_COLUMNS_FOR_CUBICS = 4


def _monomials(names: tuple[str, ...]) -> list[list[Node]]:
    highest_degree = 3 if len(names) <= _MOST_COLUMNS_FOR_CUBICS else 2
    monomials: list[list[Node]] = [[Constant(1.0)]]
    for degree in range(1, highest_degree + 1):
        for factors in combinations_with_replacement(range(len(names)), degree):
            powers = (variable_of(names, i) ** factors.count(i) for i in dict.fromkeys(factors))
            monomials.append(list(reduce(Expression.__mul__, powers).tree))
    return monomials


def sparse_polynomials(task: Task) -> list[list[Node]]:
    """The best few with each number of terms, of degree 3 at most."""
    monomials = _monomials(tuple(task.table.names))
    roots = np.sqrt(task.likelihood.row_weights(task.table, None))
    target = task.table.y * roots
    terms = np.array([task.predict(monomial) for monomial in monomials]) * roots
    norms = np.linalg.norm(terms, axis=1) + 1e-300
    terms /= norms[:, None]
    polynomials = []
    for subsets in islice(forward_selection(terms, target, _BEAM), _MOST_TERMS):
        for subset in map(list, subsets[:_KEPT_OF_EACH_SIZE]):
            weights = np.linalg.lstsq(terms[subset].T, target, rcond=None)[0] / norms[subset]
            polynomials.append(weighted_sum([monomials[i] for i in subset], weights, 0.0))
    return polynomials
