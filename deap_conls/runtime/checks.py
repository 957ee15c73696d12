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
