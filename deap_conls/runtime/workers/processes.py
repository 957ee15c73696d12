"""Workers that are processes on this machine. They are kept between fits, since each takes seconds to start.

They are loky's, as in joblib, so they need no `__main__` guard, and take functions from a notebook. Each has
an executor of its own, because one death would break all the processes of a common one.
"""

import os
import signal
import sys
import threading
import time
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from multiprocessing.util import Finalize
from pathlib import Path

from joblib.externals.loky import BrokenProcessPool, ProcessPoolExecutor

from ..interrupts import pressed
from .calls import Shared, Workers, run_call
from .shared_files import SharedFolder, counter_in, object_in

_IDLE_SECONDS = 300  # after which a kept process ends
_ORPHAN_SECONDS = 0.25
_BEFORE_QUEUES_CLOSE = 20  # a priority among the finalizers of `multiprocessing`
# BLAS adds in another order on more threads.
_ONE_THREAD = dict.fromkeys(
    ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"), "1"
)
# By the process that they belong to, which a fork of it is not.
_kept = defaultdict[int, list[ProcessPoolExecutor]](list)
_lock = threading.Lock()


@cache
def _end_with(parent: int) -> None:
    """A caller that is killed cannot stop its workers."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(_ORPHAN_SECONDS)
        os._exit(1)

    if os.name == "posix":  # elsewhere an orphan's parent stays the same
        threading.Thread(target=watch, daemon=True).start()


@cache
def _opened(folder: Path) -> tuple[object, memoryview]:
    return object_in(folder), counter_in(folder)


def _forget() -> None:
    _opened.cache_clear()


def _get_ready(parent: int, folder: Path, prepare: Callable[[], object]) -> None:
    _end_with(parent)
    prepare()
    _opened(folder)


def _run(parent: int, folder: Path, serial: int, call: bytes) -> bytes:
    _end_with(parent)  # loky may have replaced the process since it got ready
    shared, last_abandoned = _opened(folder)
    return run_call(shared, call, lambda: serial <= last_abandoned[0])


def _kill(executors: list[ProcessPoolExecutor]) -> None:
    threads = [threading.Thread(target=executor.shutdown, args=(True, True)) for executor in executors]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()


def _take_kept() -> list[ProcessPoolExecutor]:
    with _lock:
        return _kept.pop(os.getpid(), [])


@cache
def _kill_kept_at_exit(owner: int) -> None:
    """Before `atexit` has its turn, loky and a child of `multiprocessing` would both wait for them to end."""

    def kill(wait: bool) -> None:
        for executor in _take_kept():
            executor.shutdown(wait, kill_workers=True)

    threading._register_atexit(kill, False)  # type: ignore[attr-defined]
    Finalize(None, kill, (True,), exitpriority=_BEFORE_QUEUES_CLOSE)


@dataclass
class _Process:
    executor: ProcessPoolExecutor
    readiness: Future[None]
    calls: list[Future[bytes]] = field(default_factory=list)

    @property
    def is_ready(self) -> bool:
        return self.readiness.done() and self.readiness.exception() is None

    @property
    def has_died(self) -> bool:
        return any(call.done() and isinstance(call.exception(), BrokenProcessPool) for call in self.calls)

    @property
    def load(self) -> int:
        return sum(not call.done() for call in self.calls)


class Processes(Workers[Shared]):
    """Up to `most` of them, beside the caller."""

    def __init__(self, shared: Shared, most: int) -> None:
        super().__init__(shared)
        self.most = most
        self._is_started = False
        self._folder: SharedFolder | None = None
        self._processes: list[_Process] = []

    def start(self, prepare: Callable[[], object] = bool, most: float = float("inf")) -> None:
        if self._is_started:
            return
        self._is_started = True
        self._prepare = prepare
        try:
            self._folder = SharedFolder(self.shared)
            for _ in range(int(min(self.most, most))):
                self._processes.append(self._enlisted())
            _kill_kept_at_exit(os.getpid())
        except Exception as error:  # such as a loss that cannot be pickled, or a caller that is a daemon
            self._note(error)

    def _enlisted(self) -> _Process:
        """A kept process, or else a new one."""
        assert self._folder is not None
        call = _get_ready, os.getpid(), self._folder.path, self._prepare
        with _lock:
            while kept := _kept[os.getpid()]:
                executor = kept.pop()
                with suppress(BrokenProcessPool):
                    return _Process(executor, executor.submit(*call))
        # A terminal sends Ctrl-C to the workers too, and only the caller is to act on it.
        executor = ProcessPoolExecutor(
            1,
            timeout=_IDLE_SECONDS,
            initializer=signal.signal,
            initargs=(signal.SIGINT, signal.SIG_IGN),
            env=_ONE_THREAD,
        )
        return _Process(executor, executor.submit(*call))

    def count(self) -> int:
        """A process that has died at work is replaced."""
        for place, process in enumerate(self._processes):
            if process.has_died:
                self._processes[place] = self._enlisted()
            process.calls = [call for call in process.calls if not call.done() or call.exception()]
        return sum(process.is_ready for process in self._processes)

    def _send(self, call: bytes) -> Future[bytes]:
        assert self._folder is not None
        process = min((p for p in self._processes if p.is_ready), key=lambda process: process.load)
        try:
            future = process.executor.submit(_run, os.getpid(), self._folder.path, self._serial, call)
        except BrokenProcessPool as error:  # it died while it was idle
            future = Future[bytes]()
            future.set_exception(error)
        process.calls.append(future)
        return future

    def abandon_calls(self) -> None:
        if self._folder is not None:
            self._folder.counter[0] = self._serial

    def _close(self, is_interrupted: bool) -> None:
        if self._folder is None:
            return
        self._folder.counter[0] = sys.maxsize
        executors = [process.executor for process in self._processes]
        if is_interrupted or pressed():
            _kill([*executors, *_take_kept()])
        else:
            for process in self._processes:
                if process.readiness.done() and (error := process.readiness.exception()):
                    self._note(error)
            for executor in executors:
                with suppress(BrokenProcessPool), _lock:
                    executor.submit(_forget)
                    _kept[os.getpid()].append(executor)
        self._folder.remove()
