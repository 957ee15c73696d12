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
    """Split the population into a ring of islands, each evolved by one of our algorithms.

    After every `interval` generations, each island's best `migrants` replace the next one's
    worst. `ngen` and the logbook count these rounds. With a `dask.distributed` client the islands
    run on its workers, which get the toolbox and its data once. The result does not depend on the
    client, on the number of workers, or on a worker's death.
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
