"""Workers on a Dask cluster. Importing this needs the `dask` extra."""

import math
import threading
import time
import uuid
from collections.abc import Callable
from concurrent.futures import Future

import cloudpickle
from distributed import Client, Worker, WorkerPlugin, get_worker
from threadpoolctl import threadpool_limits

from .calls import Shared, Workers, run_call

_COUNTING_INTERVAL = 1.0  # seconds
# The caller waits this many seconds for the cluster to drop the data. After that it goes on in the background.
_CLOSING_SECONDS = 1.0
_ROUND_TRIPS_PER_CALL = 3


class _Holder(WorkerPlugin):
    """The scheduler hands a plugin to each worker once, also to those that join later."""

    def __init__(self, shared: object) -> None:
        self.payload = cloudpickle.dumps(shared)
        self.last_abandoned: float = 0

    def setup(self, worker: Worker) -> None:
        self.shared = cloudpickle.loads(self.payload)
        self.payload = b""
        # BLAS adds in another order on more threads.
        self.limits = threadpool_limits(1)

    def teardown(self, worker: Worker) -> None:
        self.last_abandoned = math.inf
        if not self.payload:
            self.limits.restore_original_limits()


def _run(name: str, serial: int, call: bytes) -> bytes:
    holder = get_worker().plugins[name]
    assert isinstance(holder, _Holder)
    return run_call(holder.shared, call, lambda: serial <= holder.last_abandoned)


def _abandon(name: str, serial: int, dask_worker: Worker) -> None:
    if isinstance(holder := dask_worker.plugins.get(name), _Holder):
        holder.last_abandoned = serial


class Cluster(Workers[Shared]):
    """Each thread of the cluster is a worker. The caller works only while there is none.

    All that waits for the scheduler is done on a thread of its own, so a slow or lost one holds nothing up.
    """

    most = math.inf
    is_remote = True

    def __init__(self, shared: Shared, client: Client) -> None:
        super().__init__(shared)
        self._client = client
        self._executor = client.get_executor(pure=False)
        self._name = f"deap_conls-{uuid.uuid4().hex}"
        self._thread: threading.Thread | None = None
        self._threads = 0
        self._last_abandoned = 0
        self._is_closing = False
        self._has_news = threading.Event()
        self._is_counted = threading.Event()

    def start(self, prepare: Callable[[], object] = bool, most: float = math.inf) -> None:
        if self._thread is not None:
            return
        holder: _Holder | None = None
        try:
            holder = _Holder(self.shared)
        except Exception as error:  # such as a loss that cannot be pickled
            self._note(error)
        self._thread = threading.Thread(target=self._attend, args=(holder,), name=self._name, daemon=True)
        self._thread.start()

    def wait_until_counted(self) -> None:
        """Until the workers that the cluster has now are ready."""
        self._is_counted.wait()

    def _attend(self, holder: _Holder | None) -> None:
        if holder is None:
            self._is_counted.set()
            return
        client, abandoned, quickest = self._client, 0, math.inf
        self._attempt(lambda: client.register_plugin(holder, name=self._name))
        holder.payload = b""
        while not self._is_closing:
            self._has_news.clear()
            if abandoned < self._last_abandoned:
                abandoned = self._last_abandoned
                self._attempt(lambda: client.run(_abandon, self._name, self._last_abandoned))
            asked = time.monotonic()
            self._attempt(self._count_threads)
            quickest = min(quickest, time.monotonic() - asked)
            self.delay = _ROUND_TRIPS_PER_CALL * quickest
            self._is_counted.set()
            if not self._is_closing:
                self._has_news.wait(_COUNTING_INTERVAL)
        self._attempt(lambda: client.unregister_worker_plugin(self._name))
        self._attempt(lambda: self._executor.shutdown(wait=False))

    def _attempt(self, request: Callable[[], object]) -> None:
        """A request fails in many ways when a worker dies or the cluster closes in the middle of it."""
        try:
            if self._client.status == "running":
                request()
        except Exception as error:
            if not self._is_closing:
                self._note(error)

    def _count_threads(self) -> None:
        self._threads = sum(self._client.nthreads().values())

    def count(self) -> int:
        return self._threads if self._client.status == "running" else 0

    def needs_the_caller(self) -> bool:
        return not self.count()

    def _send(self, call: bytes) -> Future[bytes]:
        return self._executor.submit(_run, self._name, self._serial, call)

    def abandon_calls(self) -> None:
        self._last_abandoned = self._serial
        self._has_news.set()

    def _close(self, is_interrupted: bool) -> None:
        if self._thread is None:
            return
        if self._is_counted.is_set() and not self.count():
            self._trouble = self._trouble or "the Dask cluster has no workers"
        self._is_closing = True
        self._has_news.set()
        self._thread.join(_CLOSING_SECONDS)
