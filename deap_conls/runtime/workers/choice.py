"""The workers that `n_jobs` and `client` ask for."""

from typing import TYPE_CHECKING

from ..threads import count_threads
from .calls import Shared, Workers

if TYPE_CHECKING:
    from distributed import Client


def check_workers(n_jobs: int | None, client: "Client | None") -> None:
    count_threads(n_jobs or 1)
    if client is not None and not hasattr(client, "get_executor"):
        raise ValueError(f"client must be a dask.distributed.Client; got {client!r}.")


def workers_for(shared: Shared, n_jobs: int | None, client: "Client | None") -> Workers[Shared]:
    """The caller is one of the `n_jobs`. Nothing is started or sent yet."""
    if client is not None:
        from .cluster import Cluster

        return Cluster(shared, client)
    if (others := count_threads(n_jobs or 1) - 1) > 0:
        from .processes import Processes

        return Processes(shared, others)
    return Workers(shared)
