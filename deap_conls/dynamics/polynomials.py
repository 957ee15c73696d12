"""The best sparse polynomials for a rate. Errors in a weak form are correlated, so luck may keep them off its front."""

import math
from functools import reduce
from itertools import combinations, combinations_with_replacement

import numpy as np

from ..fitting.shrinkage import weighted_sum
from ..fitting.task import Task
from ..trees.building import Expression, variable_of
from ..trees.nodes import Constant, Node

_MOST_TERMS, _MOST_SUBSETS, _KEPT_OF_EACH_SIZE = 5, 20_000, 3


def sparse_polynomials(task: Task) -> list[list[Node]]:
    """Of degree 3 at most, by trying every subset of terms while there are not too many."""
    table, columns = task.table, range(len(task.table.names))
    products = [
        c
        for degree in range(4 if len(columns) < 5 else 3)
        for c in combinations_with_replacement(columns, degree)
    ]
    terms = [
        reduce(Expression.__mul__, (variable_of(table.names, i) ** c.count(i) for i in dict.fromkeys(c))).tree
        if c
        else [Constant(1.0)]
        for c in products
    ]
    roots = np.sqrt(task.likelihood.row_weights(table, None))
    design = np.array([task.predict(term) for term in terms]) * roots
    norms = np.linalg.norm(design, axis=1) + 1e-300
    gram, moments, found = design @ design.T / np.outer(norms, norms), design @ (table.y * roots) / norms, []
    for size in range(1, min(_MOST_TERMS, len(terms)) + 1):
        if math.comb(len(terms), size) > _MOST_SUBSETS:
            break
        subsets = np.array(list(combinations(range(len(terms)), size)))
        weights = np.linalg.solve(
            gram[subsets[:, :, None], subsets[:, None]] + 1e-14 * np.eye(size), moments[subsets, None]
        )[..., 0]
        for best in np.argsort(-np.sum(weights * moments[subsets], axis=1))[:_KEPT_OF_EACH_SIZE]:
            found.append(
                weighted_sum([terms[i] for i in subsets[best]], weights[best] / norms[subsets[best]], 0.0)
            )
    return found
