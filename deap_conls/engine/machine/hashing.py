"""Hashes and random numbers that are the same in every process."""

import numpy as np

from .compilation import inlined
from .signatures import Integers


@inlined
def scrambled(integer: int) -> int:
    """SplitMix64's mixing, which leaves no linear relation between its results."""
    bits = np.uint64(integer) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.int64(bits ^ (bits >> np.uint64(31)))  # type: ignore[return-value]


@inlined
def uniform(state: Integers) -> float:
    """The next number on [0, 1) from a generator whose state is one integer."""
    state[0] += 1
    return (scrambled(state[0]) & (2**52 - 1)) * 2.0**-52


@inlined
def below(state: Integers, count: int) -> int:
    return int(uniform(state) * count)
