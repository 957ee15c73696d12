"""Sparse sums of simple terms, which most rate laws are. They join the search's formulas, and mend a system."""

from collections.abc import Iterator, Sequence
from functools import reduce
from itertools import combinations_with_replacement, islice

import numpy as np

from ..fitting.selection import forward_selection
from ..fitting.shrinkage import weighted_sum
from ..fitting.task import Task
from ..trees.building import Expression, call, variable_of
from ..trees.nodes import OPERATORS, Constant, Node, Nodes, subtree_end
from ..trees.structural_numbers import signs_of_terms

_MOST_TERMS = 5
_KEPT_OF_EACH_SIZE = 3
# Monomials resemble each other, so the best sum often holds no shorter sum that is among the best few.
_BEAM = 60
_MOST_COLUMNS_FOR_LONG_TERMS = 4
_FUNCTIONS = ("sin", "cos", "log", "sqrt")
_PARALLEL = 1 - 1e-9  # the cosine between two spellings of one term


def terms_of(tree: Sequence[Node]) -> list[Nodes]:
    """With their signs, so that they add up to the tree."""
    return [
        (*[OPERATORS["neg"]] * (sign < 0), *tree[start : subtree_end(tree, start)])
        for start, sign in signs_of_terms(tree).items()
    ]


def monomials(names: Sequence[str], highest_degree: int = 3) -> list[Nodes]:
    """The lowest degrees first."""
    if len(names) > _MOST_COLUMNS_FOR_LONG_TERMS:
        highest_degree = min(highest_degree, 2)
    found: list[Nodes] = [(Constant(1.0),)]
    for degree in range(1, highest_degree + 1):
        for factors in combinations_with_replacement(range(len(names)), degree):
            powers = (variable_of(names, i) ** factors.count(i) for i in dict.fromkeys(factors))
            found.append(tuple(reduce(Expression.__mul__, powers).tree))
    return found


def _with_functions(task: Task) -> list[Nodes]:
    """The columns, their reciprocals and functions of them, and the products of two of these."""
    columns = [variable_of(task.table.names, i) for i in range(len(task.table.names))]
    factors = [call(name, column) for name in _FUNCTIONS for column in columns]
    factors = [*columns, *(f for f in (*factors, *(x**-1 for x in columns)) if _is_usable(f.tree, task))]
    pairs = combinations_with_replacement(factors if len(columns) <= _MOST_COLUMNS_FOR_LONG_TERMS else (), 2)
    return [tuple(term.tree) for term in (*factors, *(a * b for a, b in pairs))]


def _is_usable(term: Sequence[Node], task: Task) -> bool:
    return task.is_bounded(term) and task.allows(weighted_sum([term], np.array([1.1]), 0.0)[1:-1])


def sparse_fits(
    columns: np.ndarray, target: np.ndarray, kept: int
) -> Iterator[list[tuple[list[int], np.ndarray, float]]]:
    """For each number of terms, the subsets of the columns that fit best, with their weights and squared error."""
    norms = np.linalg.norm(columns, axis=0) + 1e-300
    scaled = columns / norms
    distinct = np.flatnonzero(~np.triu(np.abs(scaled.T @ scaled) > _PARALLEL, 1).any(axis=0))
    for subsets in islice(forward_selection(scaled.T[distinct], target, _BEAM), _MOST_TERMS):
        fits = []
        for subset in (distinct[list(subset)] for subset in subsets[:kept]):
            weights = np.linalg.lstsq(scaled[:, subset], target, rcond=None)[0]
            error = float(np.sum((target - scaled[:, subset] @ weights) ** 2))
            fits.append((subset.tolist(), weights / norms[subset], error))
        yield fits


def sparse_sums(task: Task, with_functions: bool) -> list[list[list[Node]]]:
    """The best few with each number of terms. Errors of rates are correlated, so chance may keep these off a front."""
    terms = monomials(task.table.names) + (_with_functions(task) if with_functions else [])
    roots = np.sqrt(task.likelihood.row_weights(task.table, None))
    columns = np.transpose([task.predict(term) * roots for term in terms])
    by_size = sparse_fits(
        np.nan_to_num(columns, posinf=0, neginf=0), task.table.y * roots, _KEPT_OF_EACH_SIZE
    )
    return [
        [weighted_sum([terms[i] for i in subset], weights, 0.0) for subset, weights, _ in fits]
        for fits in by_size
    ]
