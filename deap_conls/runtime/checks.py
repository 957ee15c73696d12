"""Checks of arguments, with errors that say what is allowed."""

import math
from collections.abc import Collection
from numbers import Integral, Real


def check_count(name: str, value: object, least: int = 0) -> None:
    if not isinstance(value, Integral) or isinstance(value, bool) or int(value) < least:
        raise ValueError(f"{name} must be a whole number, {least} or more; got {value!r}.")


def check_range(
    name: str, value: object, low: float, high: float = math.inf, above_low: bool = False
) -> None:
    if not isinstance(value, Real) or not low <= float(value) <= high or (above_low and value == low):
        upper = f" and at most {high:g}" if high < math.inf else ""
        raise ValueError(
            f"{name} must be {'above' if above_low else 'at least'} {low:g}{upper}; got {value!r}."
        )


def check_choice(name: str, value: object, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"Unknown {name} {value!r}. Choose from {', '.join(choices)}.")


def read_bounds(name: str, pair: object) -> tuple[float, float]:
    """A pair (lowest, highest), in which None is no limit."""
    if not (
        isinstance(pair, tuple | list)
        and len(pair) == 2
        and all(b is None or isinstance(b, Real) for b in pair)
    ):
        raise ValueError(
            f"{name} must be a pair (lowest, highest), with None for no limit, and not {pair!r}."
        )
    low, high = (
        -math.inf if pair[0] is None else float(pair[0]),
        math.inf if pair[1] is None else float(pair[1]),
    )
    if not low < high:
        raise ValueError(
            f"{name} contradict each other: the lowest, {low:g}, is not below the highest, {high:g}."
        )
    return low, high
