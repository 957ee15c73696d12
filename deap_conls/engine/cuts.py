"""Chooses crossover points from the shapes of two trees, given as their packed records."""

import numpy as np

from ..trees.encoding import ARITY_OFFSET, FLAG_OFFSET, RECORD_BYTES
from .machine.compilation import kernel, subroutine
from .machine.signatures import IntegerTable

# The columns of a shape, which has a row for each node. The last two are lists that `_pick` makes.
_LENGTH, _DEPTH, _LEVEL, _FITTING_BRANCH, _FITTING_LEAF = range(5)


@subroutine
def _measure(records: bytes, shape: IntegerTable) -> bool:
    """Writes each node's subtree length, subtree depth and level. Returns whether any node has limits."""
    count, has_limits = len(shape), False
    for i in range(count - 1, -1, -1):
        shape[i, _LENGTH] = shape[i, _DEPTH] = shape[i, _LEVEL] = 1
        has_limits |= records[i * RECORD_BYTES + FLAG_OFFSET] > 0
        for _ in range(records[i * RECORD_BYTES + ARITY_OFFSET]):
            child = i + shape[i, _LENGTH]
            if child >= count:
                raise ValueError("The tree is incomplete: a function lacks an argument.")
            shape[i, _LENGTH] += shape[child, _LENGTH]
            shape[i, _DEPTH] = max(shape[i, _DEPTH], shape[child, _DEPTH] + 1)
    for i in range(count):
        child = i + 1
        while child < i + shape[i, _LENGTH]:
            shape[child, _LEVEL] = shape[i, _LEVEL] + 1
            child += shape[child, _LENGTH]
    return has_limits


@subroutine
def _pick(shape: IntegerTable, max_length: int, max_depth: int, internal: float, draw: float) -> int:
    """A branch within the limits, an internal one with probability `internal`; -1 if none fits."""
    leaves = branches = 0
    for i in range(len(shape)):
        if shape[i, _LENGTH] <= max_length and shape[i, _DEPTH] <= max_depth:
            if shape[i, _LENGTH] > 1:
                shape[branches, _FITTING_BRANCH] = i
                branches += 1
            else:
                shape[leaves, _FITTING_LEAF] = i
                leaves += 1
    if leaves == 0:
        return -1
    if branches == 0:
        return shape[int(draw * leaves), _FITTING_LEAF]
    if draw < internal:
        return shape[min(int(draw / internal * branches), branches - 1), _FITTING_BRANCH]
    return shape[min(int((draw - internal) / (1 - internal) * leaves), leaves - 1), _FITTING_LEAF]


@subroutine
def _graft(
    receiver: IntegerTable,
    donor: IntegerTable,
    max_length: int,
    max_depth: int,
    internal: float,
    a: float,
    b: float,
) -> tuple[int, int, int, int]:
    cut = _pick(receiver, len(receiver), len(receiver), internal, a)
    room = max_length - len(receiver) + receiver[cut, _LENGTH]
    branch = _pick(donor, room, max_depth - receiver[cut, _LEVEL] + 1, internal, b)
    if branch < 0:
        return 0, 0, 0, 0
    return cut, cut + receiver[cut, _LENGTH], branch, branch + donor[branch, _LENGTH]


@kernel
def choose_cuts(
    first: bytes,
    second: bytes,
    max_length: int,
    max_depth: int,
    internal: float,
    a: float,
    b: float,
    c: float,
    d: float,
) -> tuple[tuple[int, int, int, int], tuple[int, int, int, int], bool]:
    """For each tree, the span that goes and the other's span that replaces it (empty if none fits).

    `a` to `d` are uniform random numbers. The last result says whether a node has limits.
    """
    if len(first) == 0 or len(second) == 0:
        raise ValueError("Cannot cross an empty tree.")
    one = np.empty((len(first) // RECORD_BYTES, _FITTING_LEAF + 1), np.int64)
    two = np.empty((len(second) // RECORD_BYTES, _FITTING_LEAF + 1), np.int64)
    one_has_limits, two_has_limits = _measure(first, one), _measure(second, two)
    return (
        _graft(one, two, max_length, max_depth, internal, a, b),
        _graft(two, one, max_length, max_depth, internal, c, d),
        one_has_limits or two_has_limits,
    )
