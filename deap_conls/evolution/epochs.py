"""One island's work between two migrations."""

from collections.abc import Callable, Iterator
from copy import deepcopy
from typing import NamedTuple

from deap import base, tools

from ..trees.nodes import Tree
from ..trees.randomness import seeded
from .logbook import Logbook

Algorithm = Callable[..., tuple[list[Tree], Logbook]]


class Epoch(NamedTuple):
    """The same epoch always has the same outcome, wherever it runs."""

    algorithm: Algorithm
    population: list[Tree]
    seed: int
    arguments: tuple[float, float, int]
    limits: dict[str, float]
    halloffame: tools.HallOfFame | None


class Outcome(NamedTuple):
    population: list[Tree]
    notable: list[Tree]  # the archive and the hall of fame
    evaluations: int


EpochRunner = Callable[[list[Epoch]], Iterator[Outcome]]


def run_epoch(toolbox: base.Toolbox, epoch: Epoch) -> Outcome:
    hall = deepcopy(epoch.halloffame)
    options = epoch.limits if hall is None else epoch.limits | {"halloffame": hall}
    with seeded(epoch.seed):
        population, log = epoch.algorithm(
            list(map(toolbox.clone, epoch.population)), toolbox, *epoch.arguments, **options
        )
    if log.stop_reason == "interrupted":
        raise KeyboardInterrupt
    return Outcome(population, [*log._archive, *(hall or ())], log.evaluations)
