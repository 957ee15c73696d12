"""Finds out whether a primitive of the user's is a function that we know, from its values.

Most scripts define their own `protectedDiv` or `if_then_else`. A primitive is taken for one of our functions
only if the two agree at every probe: at zero, at both signs, from the smallest sizes to the largest, and at and
near the places where our functions have a pole or a jump. So a division that is protected near zero, and not only
at it, stays unknown. Probes prove nothing, so whoever has the actual arguments compares there too.
"""

import math
import operator
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import product
from numbers import Real

import numpy as np
import sympy

from .functions import BUILT_IN, Function, formal_arguments, intern_function, ready_made_functions

ORDINARY_NUMBERS = (0.37, 1.3, 2.9, -0.6, -2.1)
_SIZES = (0.5, 1.5, 2.0, 3.0, 30.0, *(10.0**power for power in (-100, -30, *range(-12, 13), 30, 100)))
_EDGES = (0.0, *_SIZES, *(-size for size in _SIZES))
_FEW_EDGES = (0.0, 1e-30, 1.0, -1.0, 1e30, -1e30)  # for three arguments
_LARGEST_ARITY = 3
_MOST_PROBES = 40
_NEAR = (0.0, *(sign * 10.0**-power for power in (2, 4, 7, 10, 13) for sign in (1, -1)))
# Beside the edges of domains, the poles and zeros of waves, and the limits of `exp`; and arguments that nearly tie.
_CRITICAL: dict[int, list[tuple[float, ...]]] = {
    1: [
        (sign * size * (1 + near),)
        for size in (1, math.pi / 2, math.pi, 708)
        for near in _NEAR
        for sign in (1, -1)
    ],
    2: [(size, sign * size * (1 + near)) for size in (1.0, -1e3) for near in _NEAR for sign in (1, -1)],
}
# At these, two ways to write one function agree, unless one of them overflows.
_MODERATE = (
    0.0,
    *(sign * size for size in (1e-4, 0.01, 1.0, 2.0, 7.0, 30.0, 200.0, 1e4) for sign in (1, -1)),
)

# These need no probing. They go by `id`, because a user's callable need not be hashable.
_STANDARD: dict[int, Function] = {
    id(implementation): BUILT_IN[name]
    for name, implementations in {
        "add": (operator.add, np.add),
        "sub": (operator.sub, np.subtract),
        "mul": (operator.mul, np.multiply),
        "div": (operator.truediv, np.divide),
        "neg": (operator.neg, np.negative),
        "square": (np.square,),
        "cbrt": (math.cbrt, np.cbrt),
        "pow": (operator.pow, pow, math.pow, np.power, np.float_power),
        "atan": (math.atan, np.arctan),
        "asin": (math.asin, np.arcsin),
        "abs": (abs, operator.abs, math.fabs, np.abs, np.fabs),
        "min": (min, np.minimum),
        "max": (max, np.maximum),
        **{n: (getattr(math, n), getattr(np, n)) for n in "sqrt exp log sin cos tan tanh".split()},
    }.items()
    for implementation in implementations
}


def is_standard(implementation: Callable[..., object]) -> bool:
    """Whether it is known for certain, and not only by its values."""
    return isinstance(implementation, Function) or id(implementation) in _STANDARD


def probes_for(types: Sequence[type], numbers: Sequence[float]) -> list[tuple[float, ...]]:
    """All combinations of arguments, each of its own type."""
    choices = {bool: (False, True), int: (0, 1, 2, 7, -1, -3)}
    return list(product(*(choices.get(kind, numbers) for kind in types)))


def sample_of_probes(types: Sequence[type], numbers: Sequence[float]) -> list[tuple[float, ...]]:
    """All combinations if they are few, and otherwise always the same sample of them."""
    choices, draw = [[value for (value,) in probes_for([kind], numbers)] for kind in types], random.Random(0)
    if math.prod(map(len, choices)) <= 2 * _MOST_PROBES:
        return probes_for(types, numbers)
    return [tuple(map(draw.choice, choices)) for _ in range(_MOST_PROBES * len(types))]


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


@dataclass(frozen=True)
class _ByIdentity:
    identity: int
    implementation: Callable[..., object] = field(compare=False)


def recognized(
    implementation: Callable[..., object], types: Sequence[type], claimed: Function | None = None
) -> Function | None:
    """`types` are those of the primitive's arguments. A function that it is `claimed` to compute is tried first."""
    standard = implementation if isinstance(implementation, Function) else _STANDARD.get(id(implementation))
    if standard is not None and standard.arity == len(types):
        return standard
    return _probed(_ByIdentity(id(implementation), implementation), tuple(types), claimed)


@lru_cache(maxsize=1024)
def _probed(key: _ByIdentity, types: tuple[type, ...], claimed: Function | None) -> Function | None:
    if claimed is not None and contradiction(key.implementation, types, claimed) is None:
        return claimed
    if len(types) > _LARGEST_ARITY:
        return None
    candidates = [f for f in (*ready_made_functions(), _negation()) if f.arity == len(types)]
    edges = probes_for(types, _EDGES if len(types) < _LARGEST_ARITY else _FEW_EDGES)
    # Extreme numbers come second, so that only what looks like one of our functions ever gets them.
    for probes in (probes_for(types, ORDINARY_NUMBERS), edges + _critical_probes(types)):
        values = _values_at(key.implementation, probes)
        candidates = [f for f in candidates if agree(f(*np.array(probes, float).T), values)]
        if not candidates:
            return None
    return candidates[0]


def _critical_probes(types: Sequence[type]) -> list[tuple[float, ...]]:
    return [] if {bool, int} & set(types) else _CRITICAL.get(len(types), [])


def _values_at(implementation: Callable[..., object], probes: Sequence[Sequence[float]]) -> np.ndarray:
    with np.errstate(all="ignore"):
        return np.array([number_from(implementation, arguments) for arguments in probes])


def contradiction(
    implementation: Callable[..., object], types: Sequence[type], function: Function
) -> str | None:
    """What shows that a primitive does not compute the function, if anything does.

    The user wrote both, perhaps in different ways. So they may round differently, and far out one may overflow.
    """
    if function.arity != len(types):
        return f"it takes {len(types)} argument(s), and not {function.arity}"
    ordinary = sample_of_probes(types, (0.0, *ORDINARY_NUMBERS))
    probes = [*ordinary, *sample_of_probes(types, _MODERATE), *_critical_probes(types)]
    values = _values_at(implementation, probes)
    expected = np.broadcast_to(function(*np.array(probes, float).T), len(probes))
    counts = np.isfinite(values) & (np.isfinite(expected) | (np.arange(len(probes)) < len(ordinary)))
    typical = np.median(abs(values[counts][: len(ordinary)])) if counts.any() else 0.0
    wrong = np.flatnonzero(counts & ~np.isclose(values, expected, rtol=1e-6, atol=1e-9 * typical))
    if not len(wrong):
        return None
    first = wrong[0]
    return (
        f"at {', '.join(map(str, probes[first]))} it gives {values[first]:.7g}, and not {expected[first]:.7g}"
    )


def agree(values: np.ndarray, others: np.ndarray) -> bool:
    """Whether both are finite in the same places, and equal there but for rounding."""
    is_finite = np.isfinite(values)
    return np.array_equal(is_finite, np.isfinite(others)) and np.allclose(
        values[is_finite], others[is_finite], rtol=1e-12, atol=0
    )
