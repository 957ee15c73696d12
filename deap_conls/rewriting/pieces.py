"""Writes a formula with kinks by pieces, where that is how a reader would know it.

`271*e/max(e, 1.5)**0.75` is `200*e if e < 1.5 else 271*e**0.25`.
"""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from ..data.derived import is_measured
from ..fitting.task import Candidate, Task
from ..trees.conditions import IF_ELSE, arguments_of
from ..trees.evaluation import evaluate
from ..trees.nodes import OPERATORS, Column, Node, Variable, fold, subtree_end
from ..trees.thresholds import KINKS, by_cases, jumps_in, side_of
from .folding import folded
from .simplifier import Simplifier

_PROBES = 513
# The pieces may be longer by a condition for each kink, and by one factor.
_NODES_OF_A_CONDITION, _NODES_OF_A_FACTOR = 3, 2
_MOST_KINKS, _MOST_NESTED_CASES = 3, 6
_ROUNDING = 1e-9  # as a share of the largest value
_MISFIT_TOLERANCE = 1 + 1e-6


def _crossings(kink: Sequence[Node], column: Column, low: float, high: float) -> tuple[list[float], int]:
    """Where its arguments cross within the range, and which of them it takes at the low end."""
    from scipy.optimize import brentq

    first, second = arguments_of(kink)

    def values(x: np.ndarray) -> np.ndarray:
        return np.array([evaluate(part, {column.position: x}, len(x)) for part in (first, second)])

    # The ends may be crossings that were found before.
    x = (np.geomspace if low > 0 else np.linspace)(low, high, _PROBES)[1:-1]
    a, b = values(x)
    if not np.isfinite([a, b]).all():
        raise ArithmeticError
    differs = np.abs(a - b) > _ROUNDING * np.abs([a, b]).max()
    x, takes_first = x[differs], (a > b)[differs] == (kink[0].name == "max")
    places = [
        brentq(lambda at: np.subtract(*values(np.array([at])))[0], x[i], x[i + 1], xtol=1e-300, disp=False)
        for i in np.flatnonzero(np.diff(takes_first))
    ]
    return places, 0 if takes_first[:1].all() else 1


def _folded(tree: Sequence[Node], box: np.ndarray) -> list[Node]:
    return list(folded(tree, np.flatnonzero(box[:, 0] > 0).tolist()))


def _split(tree: Sequence[Node], box: np.ndarray, depth: int = 0) -> list[Node]:
    """At the lowest threshold first, so that the cases read from left to right."""
    if depth > _MOST_NESTED_CASES:  # as where rounding makes two equal arguments cross again and again
        raise ArithmeticError
    found = []
    for jump in jumps_in(tree):
        place, (low, high) = tree[jump.number].number, box[jump.column]
        if not low < place < high:
            return _split(side_of(tree, jump, is_below=high <= place), box, depth)
        found.append((place, tree[2 * jump.start + 3 - jump.number].column))
    for start in (i for i, node in enumerate(tree) if node.arity and node in KINKS):
        end = subtree_end(tree, start)
        columns = {node.column for node in tree[start:end] if isinstance(node, Variable)}
        if len(columns) == 1 and is_measured((column := columns.pop()).name):
            places, taken = _crossings(tree[start:end], column, *box[column.position])
            if not places:
                return _split([*tree[:start], *arguments_of(tree[start:end])[taken], *tree[end:]], box, depth)
            found.append((places[0], column))
    if not found:
        return _folded(tree, box)
    place, column = min(found)
    below, above = box.copy(), box.copy()
    below[column.position, 1] = above[column.position, 0] = place
    return by_cases(_split(tree, below, depth + 1), Variable(column), place, _split(tree, above, depth + 1))


def with_kink_outside(tree: Sequence[Node], task: Task) -> list[Node]:
    """As the least or the greatest of its two pieces, if it is that: `a - max(a - b, 0)` is `min(a, b)`."""
    starts = [i for i, node in enumerate(tree) if node.arity and node in KINKS]
    if len(starts) != 1:
        return list(tree)
    start, end = starts[0], subtree_end(tree, starts[0])
    pieces = (
        _folded([*tree[:start], *part, *tree[end:]], task.ranges) for part in arguments_of(tree[start:end])
    )
    arguments, values = [node for piece in pieces for node in piece], task.predict(tree)
    forms = ([kink, *arguments] for kink in KINKS)
    return next((form for form in forms if np.allclose(task.predict(form), values, 1e-9, 0)), list(tree))


def _with_abs_as_max(tree: Sequence[Node]) -> Sequence[Node]:
    """So that a formula is not written half by pieces."""

    def branch(node: Node, *children: list[Node]) -> list[Node]:
        if node.name == "abs":
            return [OPERATORS["max"], *children[0], OPERATORS["neg"], *children[0]]
        return [node, *(part for child in children for part in child)]

    return fold(tree, lambda leaf: [leaf], branch)


def by_pieces(candidate: Candidate, task: Task) -> Candidate:
    """With the same score, as it is the same curve."""
    tree = _with_abs_as_max(candidate.tree) if IF_ELSE in candidate.tree else candidate.tree
    kinks = sum(node.arity and node in KINKS for node in tree)
    if not 0 < kinks <= _MOST_KINKS or task.space is None or not task.space.has_thresholds:
        return candidate
    misfit = task.data.misfit(task.predict(tree))
    for rewritten, more_nodes in (
        (lambda: _split(tree, task.ranges), _NODES_OF_A_CONDITION * kinks + _NODES_OF_A_FACTOR),
        (lambda: with_kink_outside(tree, task), 0),
    ):
        with suppress(ArithmeticError, ValueError):  # no value somewhere, or past a formula's limits
            result = task.scored(Simplifier(task).rounded(rewritten()))
            is_new = sum(node.arity and node in KINKS for node in result.tree[1:]) < kinks
            is_same = result.misfit <= max(misfit * _MISFIT_TOLERANCE, task.floor(result.tree))
            is_short = len(result.tree) <= len(tree) + more_nodes
            if is_new and is_same and is_short and task.is_bounded(result.tree) and task.allows(result.tree):
                return candidate._replace(tree=result.tree)
    return candidate
