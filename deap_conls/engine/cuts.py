"""Chooses crossover points from the shapes of two trees, given as their packed records."""

import numpy as np

from ..trees.encoding import ARITY_OFFSET, LIMITED_OFFSET, RECORD_BYTES
from .machine.compilation import inlined, kernel

_LENGTH, _DEPTH, _LEVEL = range(3)


@inlined
def _shape(records: bytes) -> tuple[np.ndarray, bool]:
    """Each node's subtree length, subtree depth and level, and whether any node has limits."""
    count = len(records) // RECORD_BYTES
    shape = np.ones((count, 3), np.int64)
    limited = False
    for i in range(count - 1, -1, -1):
        limited |= records[i * RECORD_BYTES + LIMITED_OFFSET] > 0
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
    return shape, limited


@kernel
def _pick(shape: np.ndarray, max_length: int, max_depth: int, internal: float, draw: float) -> int:
    """A branch within the limits, an internal one with probability `internal`; -1 if none fits."""
    fitting = np.empty((2, len(shape)), np.int64)
    leaves = branches = 0
    for i in range(len(shape)):
        if shape[i, _LENGTH] <= max_length and shape[i, _DEPTH] <= max_depth:
            if shape[i, _LENGTH] > 1:
                fitting[0, branches] = i
                branches += 1
            else:
                fitting[1, leaves] = i
                leaves += 1
    if leaves == 0:
        return -1
    if branches == 0:
        return fitting[1, int(draw * leaves)]
    if draw < internal:
        return fitting[0, min(int(draw / internal * branches), branches - 1)]
    return fitting[1, min(int((draw - internal) / (1 - internal) * leaves), leaves - 1)]


@inlined
def _graft(
    receiver: np.ndarray,
    donor: np.ndarray,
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
    (one, one_limited), (two, two_limited) = _shape(first), _shape(second)
    return (
        _graft(one, two, max_length, max_depth, internal, a, b),
        _graft(two, one, max_length, max_depth, internal, c, d),
        one_limited or two_limited,
    )
