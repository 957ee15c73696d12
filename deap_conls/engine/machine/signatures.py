"""The types of kernels' arguments, which both mypy and Numba read from the annotations."""

from collections.abc import Callable
from typing import Annotated, get_args, get_origin, get_type_hints

import numba
import numpy as np
from numba.core import types
from numba.core.typing import Signature

from ...trees.encoding import RECORD

Floats = Annotated[np.ndarray, types.float64[::1]]
FloatTable = Annotated[np.ndarray, types.float64[:, ::1]]
Blocks = Annotated[np.ndarray, types.float64[:, :, ::1]]
Integers = Annotated[np.ndarray, types.int64[::1]]
IntegerTable = Annotated[np.ndarray, types.int64[:, ::1]]
Flags = Annotated[np.ndarray, types.boolean[::1]]
Hashes = Annotated[np.ndarray, types.uint64[::1]]
Records = Annotated[np.ndarray, types.Array(numba.from_dtype(RECORD), 1, "C", readonly=True)]
Draft = Annotated[np.ndarray, types.Array(numba.from_dtype(RECORD), 1, "C")]  # records that may be changed
Drafts = Annotated[np.ndarray, types.Array(numba.from_dtype(RECORD), 2, "C")]

_PLAIN = {int: types.int64, float: types.float64, bool: types.boolean, type(None): types.none}
_PLAIN[bytes] = numba.typeof(b"")


def _numba_type(annotation: type) -> types.Type:
    if get_origin(annotation) is Annotated:
        return get_args(annotation)[1]
    if get_origin(annotation) is tuple:
        return types.BaseTuple.from_types([_numba_type(part) for part in get_args(annotation)])
    if annotation in _PLAIN:
        return _PLAIN[annotation]
    fields = get_type_hints(annotation, include_extras=True).values()
    return types.BaseTuple.from_types([_numba_type(field) for field in fields], annotation)


def signature_of(function: Callable[..., object]) -> Signature:
    *arguments, result = map(_numba_type, get_type_hints(function, include_extras=True).values())
    return result(*arguments)
