"""Functions that have no instruction, such as erf: the kernel calls back into NumPy for them."""

import ctypes
from collections.abc import Callable

import numpy as np

from .instructions import EXTERNAL

EXTERNALS: list[Callable[..., np.ndarray]] = []


def add_external(function: Callable[..., np.ndarray]) -> int:
    """The operation that computes `function(a, b)`."""
    # An error could not pass through the kernel later, so it has to show now.
    with np.errstate(all="ignore"):
        np.empty(2)[:] = function(np.ones(2), np.ones(2))
    EXTERNALS.append(function)
    return EXTERNAL + len(EXTERNALS) - 1


@ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 5)
def _compute(operation: int, *arguments: int) -> None:
    *addresses, size = arguments
    register = ctypes.c_double * (size // 8)
    target, a, b = (np.frombuffer(memoryview(register.from_address(address))) for address in addresses)
    with np.errstate(all="ignore"):
        target[:] = EXTERNALS[operation - EXTERNAL](a, b)


CALLBACK = ctypes.cast(_compute, ctypes.c_void_p).value or 0
