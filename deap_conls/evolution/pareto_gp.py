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
    """Evolve a population by ParetoGP, in which one parent of each child comes from an archive of the best trees.

    The archive holds the trees so far that no other beats in both accuracy and the further objectives, or in
    both accuracy and length if there is only one objective.

    Parameters
    ----------
    population, toolbox, cxpb, mutpb, ngen
        As for `eaElitist`, but the toolbox needs no `select`.
    tournsize
        The size of the tournaments on accuracy that choose the other parent from the population.
    **controls
        As for `eaElitist`.

    Returns
    -------
    population, logbook
        As for `eaElitist`.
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
