"""Where a formula changes its case. Each comparison, `sign`, `min`, `max` and `abs` does so where some part changes sign."""

from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise

import numpy as np

from ...trees.nodes import Node, subtree_end
from ...trees.thresholds import SWITCHES

# Between these sizes, a product or a ratio of a parameter and a column stays finite.
_TINY, _HUGE = 1e-100, 1e100


def switches_in(tree: Sequence[Node]) -> Iterator[range]:
    """The positions of each, with its arguments."""
    for start, node in enumerate(tree):
        if node.arity and node.name in SWITCHES:
            yield range(start, subtree_end(tree, start))


def sign_changes(function: Callable[[np.ndarray], np.ndarray], present: float, rows: int) -> np.ndarray:
    """The values of a parameter at which a row's function changes sign, given a value for each row.

    Positive floats are in the order of their bits, so bisecting those finds any root in 63 steps.
    """
    found = [np.empty(0)]
    for sign in (1.0, -1.0):
        for ends in pairwise(np.unique([_TINY, np.clip(sign * present, _TINY, _HUGE), _HUGE])):
            low, high = (np.full(rows, end) for end in ends)
            first, last = function(sign * low), function(sign * high)
            changes = np.sign(first) * np.sign(last) < 0
            for _ in range(63 if changes.any() else 0):
                middle = (low.view(int) + (high.view(int) - low.view(int)) // 2).view(float)
                is_before = np.sign(function(sign * middle)) == np.sign(first)
                low, high = np.where(is_before, middle, low), np.where(is_before, high, middle)
            found += [sign * high[changes], np.full(int((first == 0).any()), sign * ends[0])]
    # A row may also change at 0 itself, as one with x = 0 does in x < c.
    found.append(np.zeros(int((function(np.zeros(rows)) == 0).any())))
    values = np.concatenate(found)
    return values[np.abs(values) != _TINY]
