"""NSGA-II with the thesis's relaxed dominance (4.2.1)."""

from typing import Unpack

from deap import base, tools

from ..operators.selection import selCrowdedTournament, selRelaxedNSGA2
from ..trees.nodes import Tree
from .logbook import Logbook
from .run import Controls, Run
from .variation import check_probabilities, make_children


def eaNSGA2(
    population: list[Tree],
    toolbox: base.Toolbox,
    cxpb: float,
    mutpb: float,
    ngen: int | None = None,
    **controls: Unpack[Controls],
) -> tuple[list[Tree], Logbook]:
    """Breed as many children as there are parents, and keep the best of both.

    `toolbox.select` picks the parents (by default `selCrowdedTournament`) and `toolbox.survive`
    the next population (by default `selRelaxedNSGA2`). As in DEAP's examples, an NSGA-II
    selection may also be registered as `select`. The logbook's `front` covers the whole run.
    The other arguments are those of `eaElitist`.
    """
    check_probabilities(cxpb, mutpb)
    select = getattr(toolbox, "select", selCrowdedTournament)
    survive = getattr(toolbox, "survive", selRelaxedNSGA2)
    if getattr(select, "func", select) in (selRelaxedNSGA2, tools.selNSGA2):
        select, survive = selCrowdedTournament, select
    with Run(population, toolbox, ngen, name="eaNSGA2", **controls) as run:
        for _ in run.generations():
            if not all(hasattr(ind.fitness, "rank") for ind in population):
                population[:] = survive(population, len(population))
            children = make_children(population, len(population), select, toolbox, cxpb, mutpb)
            run.evaluate(children)
            population[:] = survive(population + children, len(population))
    return population, run.logbook
