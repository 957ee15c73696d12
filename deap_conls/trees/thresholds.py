"""Thresholds in formulas. A *kink* is a `min` or a `max`, and a *jump* compares a column with a number, its *place*."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from .conditions import COMPARISONS, IF_ELSE, arguments_of
from .nodes import OPERATORS, Constant, Node, Variable, subtree_end

KINKS = (OPERATORS["max"], OPERATORS["min"])
_BELOW, _ABOVE = (COMPARISONS["<"], COMPARISONS["<="]), (COMPARISONS[">"], COMPARISONS[">="])
INEQUALITIES = frozenset(node.name for node in (*_BELOW, *_ABOVE))
# A switch changes its case where its argument, or the difference of its two, changes sign.
JUMPING_SWITCHES = INEQUALITIES | {"sign"}
SWITCHES = JUMPING_SWITCHES | {"min", "max", "abs"}
# What a search for thresholds may write.
THRESHOLD_FUNCTIONS = (SWITCHES - {"sign"}) | {IF_ELSE.name}
# Beyond this many, the remaining jumps stay in the pieces.
_MOST_SPLITTING_JUMPS = 6


class Jump(NamedTuple):
    start: int  # where its three nodes are in the tree
    column: int
    number: int  # where its place is in the tree
    holds_below: bool  # whether the comparison is worth 1 below the place


def has_threshold(tree: Sequence[Node]) -> bool:
    return any(node.arity and node.name in THRESHOLD_FUNCTIONS for node in tree)


def jumps_in(tree: Sequence[Node]) -> Iterator[Jump]:
    """In a tree that is `as_written`."""
    for i, node in enumerate(tree):
        if node.arity == 2 and node.name in INEQUALITIES:
            left, right = tree[i + 1 : i + 3]
            if isinstance(left, Variable) and type(right) is Constant:
                yield Jump(i, left.column.position, i + 2, node in _BELOW)
            elif type(left) is Constant and isinstance(right, Variable):
                yield Jump(i, right.column.position, i + 1, node in _ABOVE)


def by_cases(below: Sequence[Node], column: Node, place: float, above: Sequence[Node]) -> list[Node]:
    """`below if column < place else above`."""
    return [IF_ELSE, COMPARISONS["<"], column, Constant(place), *below, *above]


def side_of(tree: Sequence[Node], jump: Jump, is_below: bool) -> list[Node]:
    """The formula on one side of a jump, without the branch that it never takes there."""
    start, holds = jump.start, is_below == jump.holds_below
    if start and tree[start - 1] == IF_ELSE:
        end = subtree_end(tree, start - 1)
        return [*tree[: start - 1], *arguments_of(tree[start - 1 : end])[1 if holds else 2], *tree[end:]]
    return [*tree[:start], Constant(float(holds), fixed=True), *tree[start + 3 :]]


def pieces_of(
    tree: Sequence[Node], box: np.ndarray, most_jumps: int = _MOST_SPLITTING_JUMPS
) -> Iterator[tuple[Sequence[Node], np.ndarray]]:
    """The formulas between the jumps, each with its part of the box, which has each column's lowest and highest value."""
    jump = next(jumps_in(tree), None) if most_jumps else None
    if jump is None:
        yield tree, box
        return
    place, (low, high) = tree[jump.number].number, box[jump.column]
    # The place itself belongs to the side on which a strict comparison fails.
    ends_at_place = jump.holds_below == (tree[jump.start].name in ("le", "ge"))
    below = low, min(high, place if ends_at_place else np.nextafter(place, -np.inf))
    above = max(low, np.nextafter(place, np.inf) if ends_at_place else place), high
    for is_below, span in ((True, below), (False, above)):
        if span[0] <= span[1]:
            part = box.copy()
            part[jump.column] = span
            yield from pieces_of(side_of(tree, jump, is_below), part, most_jumps - 1)
