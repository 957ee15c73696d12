"""A time limit for pure-Python work that holds in any thread, and so in notebooks."""

import ctypes
import threading
from collections.abc import Callable
from contextlib import suppress


class _Expired(BaseException):
    pass


def finishes_within(seconds: float, work: Callable[[], None]) -> bool:
    """Run `work` on a helper thread, and end that thread when the time is up.

    Signals reach only the main thread, and a process would spend half a second importing sympy.
    """
    errors: list[Exception] = []
    finished = threading.Event()

    def guarded() -> None:
        with suppress(_Expired):
            try:
                work()
            except Exception as error:
                errors.append(error)
            finished.set()

    helper = threading.Thread(target=guarded, name="deap_conls-deadline", daemon=True)
    helper.start()
    try:
        helper.join(min(max(seconds, 0), threading.TIMEOUT_MAX))
        in_time = finished.is_set()
    finally:
        for _ in range(4):
            if helper.is_alive() and not finished.is_set():
                ctypes.pythonapi.PyThreadState_SetAsyncExc(
                    ctypes.c_ulong(helper.ident or 0), ctypes.py_object(_Expired)
                )
            helper.join(0.05)
    if errors:
        raise errors[0]
    return in_time
