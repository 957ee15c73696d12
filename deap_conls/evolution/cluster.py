"""Runs islands' epochs on a Dask cluster. Importing this needs the `dask` extra."""

import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import cloudpickle
from distributed import WorkerPlugin, get_worker

from .islands import Epoch, Outcome, run_epoch


class _Toolbox(WorkerPlugin):
    """The scheduler hands a plugin to each worker once, those that replace dead ones included."""

    def __init__(self, toolbox: Any) -> None:
        self.payload = cloudpickle.dumps(toolbox)

    def setup(self, worker: Any) -> None:
        self.toolbox = cloudpickle.loads(self.payload)


def _run_on_worker(plugin: str, epoch: bytes) -> bytes:
    toolbox = get_worker().plugins[plugin].toolbox  # type: ignore[attr-defined]
    return cloudpickle.dumps(run_epoch(toolbox, cloudpickle.loads(epoch)))


@contextmanager
def on_cluster(client: Any, toolbox: Any) -> Iterator[Callable[[list[Epoch]], Iterator[Outcome]]]:
    plugin = f"deap_conls-{uuid.uuid4().hex}"
    futures: list[Any] = []

    def run_all(epochs: list[Epoch]) -> Iterator[Outcome]:
        # As bytes, because Dask would look into a tree as it does into any list.
        futures[:] = [
            client.submit(_run_on_worker, plugin, cloudpickle.dumps(epoch), pure=False) for epoch in epochs
        ]
        return (cloudpickle.loads(future.result()) for future in futures)

    client.register_plugin(_Toolbox(toolbox), name=plugin)
    try:
        yield run_all
    finally:
        client.cancel(futures)
        client.unregister_worker_plugin(plugin)
