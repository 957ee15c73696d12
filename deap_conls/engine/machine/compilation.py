"""The two decorators that compile a function, and the cache that keeps the result."""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import ParamSpec, TypeVar, cast

import numba

P, R = ParamSpec("P"), TypeVar("R")


def _digest_of_engine() -> str:
    package = Path(__file__).parents[2]
    sources = [*sorted((package / "engine").rglob("*.py")), package / "trees" / "encoding.py"]
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources if path.exists())).hexdigest()


_DIGEST = _digest_of_engine()


def kernel(function: Callable[P, R]) -> Callable[P, R]:
    """Compiled on first use, and cached until any of the engine's source changes."""
    dispatcher = numba.njit(nogil=True, error_model="numpy")(function)
    # Without a folder to write to, Numba refuses to cache, and every process compiles anew.
    with suppress(RuntimeError):
        dispatcher.enable_caching()
        # Numba's own stamp is of the function's file alone, and misses a change in what it calls.
        dispatcher._cache._cache_file._source_stamp = _DIGEST
    return cast(Callable[P, R], dispatcher)


def inlined(function: Callable[P, R]) -> Callable[P, R]:
    """For functions that only other kernels call, and that LLVM should merge into them."""
    options = {"forceinline": True, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return cast(Callable[P, R], numba.njit(error_model="numpy", **options)(function))  # type: ignore[call-overload]
