"""Runs islands' epochs on a Dask cluster. Importing this needs the `dask` extra."""

import time
import uuid
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import cloudpickle
from deap import base
from distributed import Client, Future, Worker, WorkerPlugin, get_worker

from .epochs import Epoch, EpochRunner, Outcome, run_epoch

# How long a cluster may be without workers. A nanny replaces a dead one in a few seconds.
PATIENCE_SECONDS = 15.0


class _Toolbox(WorkerPlugin):
    """The scheduler hands a plugin to each worker once, those that replace dead ones included."""

    def __init__(self, toolbox: base.Toolbox) -> None:
        self.payload = cloudpickle.dumps(toolbox)

    def setup(self, worker: Worker) -> None:
        self.toolbox = cloudpickle.loads(self.payload)


def _run_on_worker(plugin: str, epoch: bytes) -> bytes:
    toolbox = get_worker().plugins[plugin].toolbox  # type: ignore[attr-defined]
    return cloudpickle.dumps(run_epoch(toolbox, cloudpickle.loads(epoch)))


def _await(future: Future, client: Client) -> bytes | None:
    """The result, or None if the cluster has lost its workers for good."""
    last_seen = time.monotonic()
    while time.monotonic() - last_seen <= PATIENCE_SECONDS:
        with suppress(TimeoutError):
            return future.result(timeout=0.5)
        if client.nthreads():
            last_seen = time.monotonic()
    return None


@contextmanager
def on_cluster(client: Client, toolbox: base.Toolbox) -> Iterator[EpochRunner]:
    plugin = f"deap_conls-{uuid.uuid4().hex}"
    futures: list[Future] = []
    abandoned = False

    def run_all(epochs: list[Epoch]) -> Iterator[Outcome]:
        nonlocal abandoned
        if not abandoned:
            # As bytes, because Dask would look into a tree as it does into any list.
            futures[:] = [
                client.submit(_run_on_worker, plugin, cloudpickle.dumps(e), pure=False) for e in epochs
            ]
        for i, epoch in enumerate(epochs):
            result = None if abandoned else _await(futures[i], client)
            if result is None and not abandoned:
                abandoned = True
                warnings.warn("The Dask cluster has no workers left; the search goes on here.", stacklevel=3)
            yield run_epoch(toolbox, epoch) if result is None else cloudpickle.loads(result)

    client.register_plugin(_Toolbox(toolbox), name=plugin)
    try:
        yield run_all
    finally:
        client.cancel(futures)
        client.unregister_worker_plugin(plugin)
