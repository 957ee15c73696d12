"""The small changes that may shorten a formula's description.

Pruning replaces a subtree with a constant or with one of its arguments. Snapping sets a fitted number to a simple one.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ..trees.building import Expression, call
from ..trees.evaluation import leaf_value
from ..trees.nodes import Constant, Node, fold, subtree_end
from ..trees.simple_numbers import simple_near
from ..trees.thresholds import KINKS

# A number is snapped across at most this share of its size. The share falls exponentially with the cost of the
# simple number, down to the second share, since some fraction or multiple of pi lies near any number by chance.
_FARTHEST_SNAP = 0.2
_NEAREST_SNAP = 3e-3
_FALL_PER_NAT = 1.5
# Numbers this close to simple ones are those of an exact law, and are also tried all together.
_EXACT_SNAP = 1e-6
_ROWS_FOR_MEDIANS = 200


class Move(NamedTuple):
    tree: list[Node]
    snapped: tuple[tuple[float, float], ...] = ()


def _median(values: np.ndarray | float) -> float:
    """NumPy's own takes ten times as long on so few."""
    ordered = np.sort(values)
    half, is_odd = divmod(len(ordered), 2)
    return float(ordered[half] if is_odd else (ordered[half - 1] + ordered[half]) / 2)


def prunings(tree: list[Node], X: np.ndarray) -> Iterator[Move]:
    """Each subtree replaced with its median on the first of these rows, and with each of its arguments."""
    X = X[:_ROWS_FOR_MEDIANS]
    stack: list[np.ndarray | float] = []
    for start in reversed(range(len(tree))):
        node = tree[start]
        end = subtree_end(tree, start)
        arguments = [stack.pop() for _ in range(node.arity)]
        stack.append(node.function(*arguments) if node.arity else leaf_value(node, X.T))
        if np.ndim(stack[-1]) and np.isfinite(stack[-1]).all():
            yield Move([*tree[:start], Constant(_median(stack[-1])), *tree[end:]])
        if node.arity == 1 and tree[start + 1].arity == 1:  # such as the root of a square
            yield Move(tree[:start] + tree[start + 2 :])
        child = start + 1
        while child < end:
            child_end = subtree_end(tree, child)
            yield Move(tree[:start] + tree[child:child_end] + tree[end:])
            child = child_end


def with_hinges(tree: Sequence[Node]) -> list[Node]:
    """max(u, c) as max(u - c, 0) + c. Once that offset has merged with the others, it may prove needless."""

    def branch(node: Node, *arguments: list[Node]) -> list[Node]:
        first, last = arguments[0], arguments[-1]
        if node in KINKS and type(last[0]) is Constant and (bend := last[0].number):
            return (call(node.name, Expression(first) - bend, 0.0) + bend).tree
        return [node, *(part for argument in arguments for part in argument)]

    return fold(tree, lambda leaf: [leaf], branch)


def snaps(tree: list[Node]) -> Iterator[Move]:
    """Each free number set to 0 or to a simple number nearby, and all of them at once."""
    free = [i for i, node in enumerate(tree) if type(node) is Constant and not node.fixed]
    changes = [
        {i: simple.value}
        for i in free
        for simple in simple_near(tree[i].number, _FARTHEST_SNAP)
        if abs(abs(tree[i].number) / simple.value - 1)
        < max(_NEAREST_SNAP, _FARTHEST_SNAP * math.exp(-_FALL_PER_NAT * simple.cost))
    ]
    changes += [{i: 0.0} for i in free]
    for distance in (_EXACT_SNAP, _NEAREST_SNAP):
        changes.append({i: near[0].value for i in free if (near := simple_near(tree[i].number, distance))})
    for change in filter(None, changes):
        snapped = list(tree)
        for i, size in change.items():
            snapped[i] = Constant(math.copysign(size, tree[i].number) + 0.0, fixed=True)
        yield Move(snapped, tuple((tree[i].number, snapped[i].number) for i in change))
