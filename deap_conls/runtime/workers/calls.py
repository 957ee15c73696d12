"""Calls of pure functions on one large object, which each worker is given once.

Nothing depends on a worker. A call that fails there, for whatever reason, is run by the caller, where a
true error is then raised in the ordinary way.
"""

import time
import warnings
from collections import deque
from collections.abc import Callable, Generator, Iterable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from typing import Generic, Self, TypeVar

import cloudpickle
import numpy as np

from ..garbage import rare_collections
from ..work import Abandoned

Shared = TypeVar("Shared")
Argument = TypeVar("Argument")
Result = TypeVar("Result")
# Its last argument tells whether nobody waits for the result any more. It never returns None.
Function = Callable[[Shared, Argument, Callable[[], bool]], Result]
_POLLING_SECONDS = 0.05


def run_call(shared: object, call: bytes, is_abandoned: Callable[[], bool]) -> bytes:
    """On a worker. Calls and results travel as bytes, because Dask would look into a tree as into any list."""
    if is_abandoned():
        return b""
    function, argument = cloudpickle.loads(call)
    try:
        with rare_collections(), np.errstate(all="ignore"):
            return cloudpickle.dumps(function(shared, argument, is_abandoned))
    except Abandoned:
        return b""


class Workers(Generic[Shared]):
    """A context, in which workers become ready some time after `start`. This base class has none.

    Attributes
    ----------
    most
        How many workers there may ever be.
    delay
        The seconds that a call and its result spend on the way.
    """

    most: float = 0
    delay = 0.0
    is_remote = False

    def __init__(self, shared: Shared) -> None:
        self.shared = shared
        self._calls: list[Future[bytes]] = []  # under way
        self._serial = 0  # of the latest call
        self._trouble: str | None = None

    def start(self, prepare: Callable[[], object] = bool, most: float = float("inf")) -> None:
        """Returns at once. A worker may call `prepare` before it counts as ready."""

    def count(self) -> int:
        """The workers that are ready now."""
        return 0

    def needs_the_caller(self) -> bool:
        """Whether the caller should work too."""
        return True

    def places(self) -> int:
        return self.count() + self.needs_the_caller()

    def has_room(self, calls_for_each: int = 1) -> bool:
        self._calls = [call for call in self._calls if not call.done()]
        return len(self._calls) < calls_for_each * self.count()

    def submit(self, function: Function[Shared, Argument, Result], argument: Argument) -> Future[bytes]:
        self._serial += 1
        try:
            future = self._send(cloudpickle.dumps((function, argument)))
        except Exception as error:
            future = Future[bytes]()
            future.set_exception(error)
        self._calls.append(future)
        return future

    def _send(self, call: bytes) -> Future[bytes]:
        raise NotImplementedError

    def abandon_calls(self) -> None:
        """Those that were submitted so far end as soon as they can."""

    def has_ended(self, call: Future[bytes]) -> bool:
        return call.done() or not self.count()

    def result(self, call: Future[bytes], _: Function[Shared, Argument, Result]) -> Result | None:
        """Of a call of this function that has ended. None if it failed."""
        if not call.done() or call.cancelled():
            self._trouble = "the workers were lost"
        elif (error := call.exception()) is not None:
            self._note(error)
        else:
            return cloudpickle.loads(call.result())
        return None

    def _note(self, error: BaseException) -> None:
        self._trouble = f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]}"

    def wait(self, calls: Iterable[Future[bytes]]) -> None:
        """Until one has ended, but only briefly, so that the caller can look at the time and at Ctrl-C."""
        if calls := list(calls):
            wait(calls, _POLLING_SECONDS, FIRST_COMPLETED)
        else:
            time.sleep(_POLLING_SECONDS)

    def map(
        self,
        function: Function[Shared, Argument, Result],
        arguments: Sequence[Argument],
        is_over: Callable[[], bool] = bool,
    ) -> Generator[Result, None, None]:
        """The results in order, until `is_over`. Closing the iterator abandons the rest."""
        waiting = deque(range(len(arguments)))
        calls: dict[int, Future[bytes]] = {}
        results: dict[int, Result] = {}
        try:
            for place, argument in enumerate(arguments):
                while place not in results:
                    if place in calls and self.has_ended(calls[place]):
                        result = self.result(calls.pop(place), function)
                        results[place] = function(self.shared, argument, bool) if result is None else result
                        break
                    if is_over():
                        return
                    own = waiting.popleft() if waiting and self.needs_the_caller() else None
                    # A second call keeps a worker busy until the caller looks again.
                    while waiting and self.has_room(2):
                        sent = waiting.popleft()
                        calls[sent] = self.submit(function, arguments[sent])
                    if own is None:
                        self.wait(call for call in calls.values() if not call.done())
                    else:
                        results[own] = function(self.shared, arguments[own], bool)
                yield results.pop(place)
        finally:
            if calls:
                self.abandon_calls()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self._close(is_interrupted=kind is KeyboardInterrupt)
        if self._trouble and kind is None:
            warnings.warn(
                f"Work that was meant for a worker was done here, which cost only time ({self._trouble}).",
                stacklevel=2,
            )

    def _close(self, is_interrupted: bool) -> None:
        """Abandons all calls, and takes the shared object off the workers."""
