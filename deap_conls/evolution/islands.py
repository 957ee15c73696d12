"""Islands with migration, in this process or on a Dask cluster."""

import math
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import TYPE_CHECKING, Unpack

from deap import base

from ..runtime.checks import check_count
from ..trees.nodes import Tree
from ..trees.randomness import generator
from .epochs import Algorithm, Epoch, EpochRunner, run_epoch
from .logbook import Logbook
from .nsga2 import eaNSGA2
from .run import Controls, Run
from .variation import best_first

if TYPE_CHECKING:
    from distributed import Client


def eaIslands(
    population: list[Tree],
    toolbox: base.Toolbox,
    cxpb: float,
    mutpb: float,
    ngen: int | None = None,
    *,
    algorithm: Algorithm = eaNSGA2,
    islands: int = 4,
    interval: int = 5,
    migrants: int = 5,
    client: "Client | None" = None,
    **controls: Unpack[Controls],
) -> tuple[list[Tree], Logbook]:
    """Evolve several populations side by side, in a ring along which their best individuals migrate.

    The result does not depend on the client, on the number of its workers, or on the loss of one, unless
    `max_time` ends the run.

    Parameters
    ----------
    population
        The first individuals, which are dealt out to the islands. Each island needs at least two.
    toolbox, cxpb, mutpb
        As for the `algorithm`.
    ngen
        The number of migrations, each of which is one record of the logbook.
    algorithm
        What evolves each island: `eaElitist`, `eaOffspringSelection`, `eaNSGA2` or `eaParetoGP`.
    islands
        The number of islands.
    interval
        The number of generations between two migrations.
    migrants
        How many of an island's best individuals replace the worst of the next island. They replace at most
        half of it.
    client
        A `dask.distributed.Client`, whose workers get the toolbox and its data once and then evolve the
        islands. By default the islands take turns in your own process.
    **controls
        As for `eaElitist`.

    Returns
    -------
    population, logbook
        The individuals of all islands, and the `Logbook`.
    """
    for name, value in (("islands", islands), ("interval", interval)):
        check_count(name, value, 1)
    check_count("migrants", migrants)
    if len(population) < 2 * islands:
        raise ValueError(f"{len(population)} individuals are too few for {islands} islands.")
    executor: AbstractContextManager[EpochRunner] = nullcontext(partial(map, partial(run_epoch, toolbox)))
    if client is not None:
        from .cluster import on_cluster

        executor = on_cluster(client, toolbox)
    with (
        Run(population, toolbox, ngen, name=f"eaIslands of {islands}", **controls) as run,
        executor as run_all,
    ):
        for _ in run.generations():
            seconds, evaluations = run.remaining()
            limits: dict[str, float] = {}
            if evaluations < math.inf:
                limits["max_evaluations"] = max(1, int(evaluations) // islands)
            if seconds < math.inf:
                is_open = client is not None and client.status == "running"
                at_once = max(1, sum(client.nthreads().values())) if client and is_open else 1
                limits["max_time"] = max(1e-3, seconds) / math.ceil(islands / at_once)
            settings = (cxpb, mutpb, interval), limits, controls.get("halloffame")
            epochs = [
                Epoch(algorithm, population[i::islands], generator().getrandbits(64), *settings)
                for i in range(islands)
            ]
            evolved = []
            for outcome in run_all(epochs):
                evolved.append(best_first(outcome.population))
                run.adopt(outcome.notable, outcome.evaluations)
            for i, members in enumerate(evolved):
                arrivals = [toolbox.clone(ind) for ind in evolved[i - 1][: min(migrants, len(members) // 2)]]
                population[i::islands] = members[: len(members) - len(arrivals)] + arrivals
    return population, run.logbook
