"""Finds out whether a primitive of the user's is a function that we know, from its values.

Most scripts define their own `protectedDiv` or `if_then_else`. A primitive is taken for one of our functions
only if the two agree at every probe: at zero, at both signs, and from the smallest sizes to the largest. So a
division that is protected near zero, and not only at it, stays unknown.
"""

import math
from collections.abc import Callable, Sequence
from functools import lru_cache
from itertools import product
from numbers import Real

import numpy as np
import sympy

from .functions import Function, formal_arguments, intern_function, ready_made_functions

ORDINARY_NUMBERS = (0.37, 1.3, 2.9, -0.6, -2.1)
_SIZES = (0.5, 1.5, 2.0, 3.0, 30.0, *(10.0**power for power in (-100, -30, *range(-12, 13), 30, 100)))
_EDGES = (0.0, *_SIZES, *(-size for size in _SIZES))
_FEW_EDGES = (0.0, 1e-30, 1.0, -1.0, 1e30, -1e30)  # for three arguments
_LARGEST_ARITY = 3


def probes_for(types: Sequence[type], numbers: Sequence[float]) -> list[tuple[float, ...]]:
    """All combinations of arguments, each of its own type."""
    choices = {bool: (False, True), int: (0, 1, 2, 7, -1, -3)}
    return list(product(*(choices.get(kind, numbers) for kind in types)))


def number_from(implementation: Callable[..., object], arguments: Sequence[object]) -> float:
    """NaN if the call raises an error or returns no number."""
    try:
        value = np.asarray(implementation(*arguments))[()]
        return float(value) if isinstance(value, Real | np.bool_) else math.nan
    except Exception:  # it is the user's code, and may fail in any way
        return math.nan


def _negation() -> Function:
    (truth,) = formal_arguments(1)
    return intern_function("logical_not", 1, sympy.Piecewise((1, sympy.Eq(truth, 0)), (0, True)))


@lru_cache(maxsize=1024)
def recognized(implementation: Callable[..., object], types: tuple[type, ...]) -> Function | None:
    """`types` are those of the primitive's arguments."""
    if len(types) > _LARGEST_ARITY:
        return None
    candidates = [f for f in (*ready_made_functions(), _negation()) if f.arity == len(types)]
    # Extreme numbers come second, so that only what looks like one of our functions ever gets them.
    for numbers in (ORDINARY_NUMBERS, _EDGES if len(types) < _LARGEST_ARITY else _FEW_EDGES):
        probes = probes_for(types, numbers)
        with np.errstate(all="ignore"):
            values = np.array([number_from(implementation, arguments) for arguments in probes])
        candidates = [f for f in candidates if agree(f(*np.array(probes, float).T), values)]
        if not candidates:
            return None
    return candidates[0]


def agree(values: np.ndarray, others: np.ndarray) -> bool:
    """Whether both are finite in the same places, and equal there but for rounding."""
    is_finite = np.isfinite(values)
    return np.array_equal(is_finite, np.isfinite(others)) and np.allclose(
        values[is_finite], others[is_finite], rtol=1e-12, atol=0
    )
