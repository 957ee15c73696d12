"""A few short formulas that explain a target together, from the parts of a search's formulas.

The candidates are the formulas' subtrees, their terms added up in groups, and the genes of the columns.
They are chosen by forward selection, and then exchanged one at a time while that gains (Miller, Subset
Selection in Regression, chapter 3).
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from ...fitting.selection import Projection
from ...fitting.space import without_scaling
from ...fitting.task import Task
from ...rewriting.folding import rewrite
from ...trees.nodes import OPERATORS, Constant, Node, Nodes, Variable, subtree_end
from ...trees.structural_numbers import first_factor, signs_of_terms
from ...trees.text import as_written
from .multi_gene import GenePool

# No two features may correlate more than this.
_MOST_ALIKE = 0.95
# At a third of this, products that fit a small table by luck displace its columns.
_NATS_PER_NODE = 1.5
_ROUNDING = 1e-12  # as a share of the target's variance
# A feature must have a value this far beyond the training rows: a share of each column's range, and
# towards zero a factor on a column that keeps its sign.
_MARGIN, _TOWARDS_ZERO = 0.5, 0.1
_EXCHANGE_ROUNDS = 4


def _terms(tree: Sequence[Node]) -> list[list[Node]]:
    """Of the outermost sum, each with its sign, and without the offset."""
    terms = (
        [OPERATORS["neg"]] * (sign < 0) + list(tree[start : subtree_end(tree, start)])
        for start, sign in signs_of_terms(tree).items()
    )
    return [term for term in terms if any(isinstance(node, Variable) for node in term)]


def _groups(terms: Sequence[list[Node]], max_length: int) -> list[list[Node]]:
    """The terms added up in order, in as few sums as the length allows."""
    sums: list[list[Node]] = []
    for term in terms:
        if sums and len(sums[-1]) + len(term) < max_length:
            sums[-1] = [OPERATORS["add"], *sums[-1], *term]
        else:
            sums.append(term)
    return sums


def _parts(tree: Nodes, max_length: int) -> Iterator[Sequence[Node]]:
    expanded = rewrite(tree, (), expand=True, factorize=False, shift_phases=False)
    for form in filter(None, (tree, expanded)):
        for start, node in enumerate(form):
            part = form[start : subtree_end(form, start)]
            yield part
            if node.arity and node.name in ("add", "sub"):
                yield from _groups(_terms(part), max_length)


def _bare(part: Sequence[Node]) -> Nodes:
    """Without the scale and the offset, which the model that takes the feature has of its own."""
    tree = without_scaling(list(part))
    first = first_factor(tree)
    if first and type(tree[first]) is Constant:
        is_factor = tree[first - 1].name == "mul"
        tree[first - 1 : first + 1] = [] if is_factor else [tree[first - 1], Constant(1.0)]
    return as_written(tree)


def _wider(box: np.ndarray) -> np.ndarray:
    low, high = box.T
    lower, higher = low - _MARGIN * (high - low), high + _MARGIN * (high - low)
    lower = np.where(low >= 0, np.maximum(lower, _TOWARDS_ZERO * low), lower)
    return np.column_stack([lower, np.where(high <= 0, np.minimum(higher, _TOWARDS_ZERO * high), higher)])


class _Candidates:
    def __init__(self, task: Task, trees: Sequence[Nodes]) -> None:
        table, roots = task.table, np.sqrt(task.table.shares)

        def standardized(values: np.ndarray) -> np.ndarray | None:
            values = values / (np.abs(values).max() or 1.0)
            centred = (values - table.mean(values)) * roots
            return centred / norm if (norm := np.linalg.norm(centred)) > 1e-9 else None

        wider = replace(task, box=_wider(task.ranges))
        valued = ((tree, standardized(task.predict(tree))) for tree in trees if wider.is_bounded(tree))
        kept = {tree: values for tree, values in valued if values is not None}
        self.trees = list(kept)
        self.values = np.array(list(kept.values())).reshape(len(kept), len(roots))
        self.costs = _NATS_PER_NODE * np.array(list(map(len, kept)), float)
        target = standardized(table.y)
        self.target, self.count = 0 * roots if target is None else target, table.count

    def nats(self, chosen: list[int]) -> float:
        error = Projection(self.values[chosen], self.target).error
        return 0.5 * self.count * math.log(max(error, _ROUNDING)) + float(self.costs[chosen].sum())

    def differ_from(self, chosen: list[int]) -> np.ndarray:
        return np.abs(self.values @ self.values[chosen].T).max(axis=1, initial=0.0) <= _MOST_ALIKE

    def best_beside(self, chosen: list[int]) -> list[int]:
        """The candidate that adds most for its length, or none if all are like the chosen ones."""
        fit = Projection(self.values[chosen], self.target)
        errors = np.maximum(fit.error - fit.gains(self.values), _ROUNDING)
        nats = np.where(self.differ_from(chosen), 0.5 * self.count * np.log(errors) + self.costs, np.inf)
        return [int(nats.argmin())] if np.isfinite(nats).any() else []

    def completed(self, start: Sequence[int], size: int) -> list[int]:
        chosen: list[int] = []
        for index in start:
            if len(chosen) < size and self.differ_from(chosen)[index]:
                chosen.append(index)
        while len(chosen) < size and (best := self.best_beside(chosen)):
            chosen += best
        for _ in range(_EXCHANGE_ROUNDS * len(chosen)):
            chosen = chosen[1:] + (self.best_beside(chosen[1:]) or chosen[:1])
        return chosen


def choose_features(task: Task, formulas: Sequence[Nodes], size: int, max_length: int) -> list[Nodes]:
    """At most `size` formulas, the one that the others can least replace first. The first formula is the best."""
    parts = [part for tree in formulas for part in _parts(tree, max_length)]
    trees = dict.fromkeys(map(_bare, [*parts, *GenePool(task).genes]))
    with np.errstate(all="ignore"):
        candidates = _Candidates(task, [tree for tree in trees if len(tree) <= max_length])
    places = {tree: index for index, tree in enumerate(candidates.trees)}
    terms = _terms(formulas[0])
    starts = [
        [places[tree] for tree in map(_bare, start) if tree in places]
        for start in (terms, _groups(terms, max_length), [])
    ]
    chosen = min((candidates.completed(start, size) for start in starts), key=candidates.nats)

    def error_without(index: int) -> float:
        others = [other for other in chosen if other != index]
        return round(Projection(candidates.values[others], candidates.target).error, 12)

    return [candidates.trees[index] for index in sorted(chosen, key=error_without, reverse=True)]
