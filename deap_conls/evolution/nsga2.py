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
    """Evolve a population for several objectives, such as accuracy and complexity, by NSGA-II.

    Each generation breeds as many children as there are parents, and keeps the best of both.

    Parameters
    ----------
    population, cxpb, mutpb, ngen
        As for `eaElitist`.
    toolbox
        A DEAP toolbox with `evaluate`, `mate` and `mutate`. Its `select` chooses the parents, by default with
        `selCrowdedTournament`, and its `survive` chooses the next population, by default with
        `selRelaxedNSGA2`. As in DEAP's examples, an NSGA-II selection may also be registered as `select`, and
        then chooses the survivors.
    **controls
        As for `eaElitist`.

    Returns
    -------
    population, logbook
        As for `eaElitist`.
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
