"""Islands with migration, in this process or on a Dask cluster."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple, Unpack

from ..runtime.checks import check_count
from ..trees.nodes import Tree
from ..trees.randomness import generator, seeded
from .logbook import Logbook
from .nsga2 import eaNSGA2
from .run import Controls, Run
from .variation import best_first


class Epoch(NamedTuple):
    """One island's work between two migrations. The same epoch always has the same outcome."""

    algorithm: Callable[..., tuple[list[Tree], Logbook]]
    population: list[Tree]
    seed: int
    arguments: tuple[float, float, int]
    limits: dict[str, Any]


Outcome = tuple[list[Tree], list[Tree], int]


def run_epoch(toolbox: Any, epoch: Epoch) -> Outcome:
    with seeded(epoch.seed):
        population, log = epoch.algorithm(
            list(map(toolbox.clone, epoch.population)), toolbox, *epoch.arguments, **epoch.limits
        )
    if log.stop_reason == "interrupted":
        raise KeyboardInterrupt
    return population, log._archive, log.evaluations


@contextmanager
def _in_turn(toolbox: Any) -> Iterator[Callable[[list[Epoch]], Iterator[Outcome]]]:
    yield partial(map, partial(run_epoch, toolbox))


def eaIslands(
    population: list[Tree],
    toolbox: Any,
    cxpb: float,
    mutpb: float,
    ngen: int | None = None,
    *,
    algorithm: Callable[..., tuple[list[Tree], Logbook]] = eaNSGA2,
    islands: int = 4,
    interval: int = 5,
    migrants: int = 5,
    client: Any = None,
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
    if client is None:
        executor = _in_turn(toolbox)
    else:
        from .cluster import on_cluster

        executor = on_cluster(client, toolbox)
    with Run(f"eaIslands of {islands}", population, toolbox, ngen, **controls) as run, executor as run_all:
        budget = run._budget
        for _ in run._generations():
            limits: dict[str, Any] = {}
            if budget.max_evaluations < math.inf:
                limits["max_evaluations"] = max(
                    1, int(budget.max_evaluations - budget.evaluations) // islands
                )
            if budget.max_time < math.inf:
                at_once = 1 if client is None else max(1, sum(client.nthreads().values()))
                limits["max_time"] = max(1e-3, budget.max_time - budget.elapsed) / math.ceil(
                    islands / at_once
                )
            epochs = [
                Epoch(
                    algorithm,
                    population[i::islands],
                    generator().getrandbits(64),
                    (cxpb, mutpb, interval),
                    limits,
                )
                for i in range(islands)
            ]
            evolved = []
            for members, archive, evaluations in run_all(epochs):
                evolved.append(best_first(members))
                budget.evaluations += evaluations
                run._offer(archive)
            for i, members in enumerate(evolved):
                arrivals = [toolbox.clone(ind) for ind in evolved[i - 1][: min(migrants, len(members) // 2)]]
                population[i::islands] = members[: len(members) - len(arrivals)] + arrivals
    return population, run.logbook
