"""Runs pure functions of one large argument on a Dask cluster. Importing this needs the `dask` extra."""

import time
import uuid
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, Self

import cloudpickle
from deap import base
from distributed import Client, Future, Worker, WorkerPlugin, get_worker
from threadpoolctl import threadpool_limits

from .epochs import Epoch, EpochRunner, Outcome, run_epoch

# How long a cluster may be without workers. A nanny replaces a dead one in a few seconds.
PATIENCE_SECONDS = 15.0


class _Shared(WorkerPlugin):
    """The scheduler hands a plugin to each worker once, those that replace dead ones included."""

    def __init__(self, shared: object) -> None:
        self.payload = cloudpickle.dumps(shared)

    def setup(self, worker: Worker) -> None:
        self.shared = cloudpickle.loads(self.payload)
        # BLAS adds in another order on more threads.
        self.limits = threadpool_limits(1)

    def teardown(self, worker: Worker) -> None:
        self.limits.restore_original_limits()


def _run_on_worker(plugin: str, call: bytes) -> bytes:
    function, argument = cloudpickle.loads(call)
    return cloudpickle.dumps(function(get_worker().plugins[plugin].shared, argument))  # type: ignore[attr-defined]


class Cluster:
    """A context in which every worker holds `shared`, which is sent once."""

    def __init__(self, client: Client, shared: object) -> None:
        self._client = client
        self._name = f"deap_conls-{uuid.uuid4().hex}"
        self._is_lost = False
        self._futures: list[Future] = []
        client.register_plugin(_Shared(shared), name=self._name)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._client.cancel(self._futures)
        self._client.unregister_worker_plugin(self._name)

    def submit(self, function: Callable[..., object], argument: object) -> Future | None:
        """Starts `function(shared, argument)`."""
        if self._is_lost:
            return None
        # As bytes, because Dask would look into a tree as it does into any list.
        call = cloudpickle.dumps((function, argument))
        self._futures.append(self._client.submit(_run_on_worker, self._name, call, pure=False))
        return self._futures[-1]

    def result(self, future: Any, is_over: Callable[[], bool] = bool) -> Any:
        """None if the wait is over, or if the cluster has lost its workers for good."""
        last_seen = time.monotonic()
        while not self._is_lost and not is_over():
            with suppress(TimeoutError):
                result = future.result(timeout=0.2)
                self._futures.remove(future)
                return cloudpickle.loads(result)
            if self._client.nthreads():
                last_seen = time.monotonic()
            elif time.monotonic() - last_seen > PATIENCE_SECONDS:
                self._is_lost = True
                warnings.warn("The Dask cluster has no workers left; the search goes on here.", stacklevel=3)
        return None


@contextmanager
def on_cluster(client: Client, toolbox: base.Toolbox) -> Iterator[EpochRunner]:
    def run_all(epochs: list[Epoch]) -> Iterator[Outcome]:
        futures = [cluster.submit(run_epoch, epoch) for epoch in epochs]
        for future, epoch in zip(futures, epochs, strict=True):
            yield cluster.result(future) or run_epoch(toolbox, epoch)

    with Cluster(client, toolbox) as cluster:
        yield run_all
