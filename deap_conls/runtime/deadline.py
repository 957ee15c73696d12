"""A limit on the wall clock for Python code that never looks at the time, such as sympy's."""

import inspect
import sys
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from types import FrameType


class _Expired(BaseException):
    """No `except Exception` in the work catches it."""


def finishes_within(seconds: float, work: Callable[[], None]) -> bool:
    """Runs `work` on a thread of its own, which stops at its next function call once the time is up.

    A signal would reach only the main thread, and the workers of a pool or a cluster may not start a process.
    """
    expired = threading.Event()

    def stop_if_expired(frame: FrameType, event: str, argument: object) -> None:
        # Python discards an exception that is raised while it closes a generator.
        if expired.is_set() and not frame.f_code.co_flags & inspect.CO_GENERATOR:
            raise _Expired

    def traced_work() -> None:
        sys.settrace(stop_if_expired)
        try:
            work()
        finally:
            sys.settrace(None)

    pool = ThreadPoolExecutor(1, "deap_conls-deadline")
    try:
        future = pool.submit(traced_work)
        is_done = bool(wait([future], min(seconds, threading.TIMEOUT_MAX)).done)
    finally:
        expired.set()
        pool.shutdown(wait=False)
    if is_done:
        future.result()  # raises what the work raised
    return is_done
