"""Ctrl-C that is never lost.

Python drops a KeyboardInterrupt that is raised inside a callback from C, as when Numba loads a
kernel. So the key press also sets a flag, which every budget looks at.
"""

import signal
import threading


class _State(threading.local):
    pressed = False
    modes: tuple[bool, ...] = ()


_state = _State()


def pressed() -> bool:
    return _state.pressed


def is_raising() -> bool:
    """Whether Ctrl-C would raise in this thread. Within a context that only sets the flag, none does."""
    return all(_state.modes) and threading.current_thread() is threading.main_thread()


def _handle(*_: object) -> None:
    again, _state.pressed = _state.pressed, True
    if again or is_raising():
        raise KeyboardInterrupt


class watching:
    """Within this context, the first Ctrl-C sets the flag, and raises only if `raising`."""

    def __init__(self, raising: bool) -> None:
        self.raising = raising

    def __enter__(self) -> None:
        _state.modes += (self.raising,)
        # A handler that the user installed stays.
        self.installed = (
            threading.current_thread() is threading.main_thread()
            and signal.getsignal(signal.SIGINT) is signal.default_int_handler
        )
        if self.installed:
            signal.signal(signal.SIGINT, _handle)

    def __exit__(self, *_: object) -> None:
        if self.installed:
            signal.signal(signal.SIGINT, signal.default_int_handler)
            _state.pressed = False
        _state.modes = _state.modes[:-1]
