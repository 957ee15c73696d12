"""ParetoGP (thesis 4.2, after Smits and Kotanchek)."""

from typing import Unpack

from deap import base

from ..operators.selection import select_by_tournament
from ..trees.nodes import Tree
from ..trees.randomness import generator
from .logbook import Logbook
from .run import Controls, Run
from .variation import breed, check_probabilities


def eaParetoGP(
    population: list[Tree],
    toolbox: base.Toolbox,
    cxpb: float,
    mutpb: float,
    ngen: int | None = None,
    *,
    tournsize: int = 4,
    **controls: Unpack[Controls],
) -> tuple[list[Tree], Logbook]:
    """Each child has one parent from the archive of Pareto-optimal trees, and one from the population.

    The population's parents win tournaments on accuracy alone. The archive trades accuracy against
    the further objectives, or against length if there are none, and is the logbook's `front`.
    The other arguments are those of `eaElitist`.
    """
    check_probabilities(cxpb, mutpb)
    with Run(population, toolbox, ngen, name="eaParetoGP", **controls) as run:
        for _ in run.generations():
            archive = run.archive or population
            pairs = (len(population) + 1) // 2
            mates = select_by_tournament(population, pairs, tournsize)
            parents = [parent for mate in mates for parent in (generator().choice(archive), mate)]
            children = breed(parents, toolbox, cxpb, mutpb)[: len(population)]
            run.evaluate(children)
            population[:] = children
    return population, run.logbook
