"""Runs the epochs of islands on a Dask cluster. Importing this needs the `dask` extra."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from deap import base
from distributed import Client

from ..runtime.workers.cluster import Cluster
from .epochs import Epoch, EpochRunner, Outcome, run_epoch


def _run_epoch(toolbox: base.Toolbox, epoch: Epoch, _: Callable[[], bool]) -> Outcome:
    return run_epoch(toolbox, epoch)


@contextmanager
def on_cluster(client: Client, toolbox: base.Toolbox) -> Iterator[EpochRunner]:
    with Cluster(toolbox, client) as cluster:
        cluster.start()
        cluster.wait_until_counted()
        yield partial(cluster.map, _run_epoch)
