"""Offspring selection (thesis 3.4.4): a child must beat its parents to enter the population."""

import math
from typing import Unpack

from deap import base

from ..runtime.checks import check_count, check_range
from ..trees.nodes import Tree
from .logbook import Logbook
from .run import Controls, Run
from .variation import best_first, breed, check_probabilities

_BATCH = 100


def eaOffspringSelection(
    population: list[Tree],
    toolbox: base.Toolbox,
    cxpb: float,
    mutpb: float,
    ngen: int | None = None,
    *,
    success_ratio: float = 1.0,
    comparison_factor: float = 1.0,
    max_pressure: float = 100.0,
    elites: int = 1,
    **controls: Unpack[Controls],
) -> tuple[list[Tree], Logbook]:
    """Evolve a population by offspring selection, in which a child must beat its parents to survive.

    Each generation breeds until enough children have succeeded. The number of children that this takes,
    divided by the population's size, is the selection pressure, which is logged as `pressure`.

    Parameters
    ----------
    population, toolbox, cxpb, mutpb, ngen
        As for `eaElitist`. The thesis registers `selGenderSpecific` as `select`.
    success_ratio
        The share of each generation that must be successful children. The other places go to the first
        children that failed.
    comparison_factor
        A child succeeds if its first objective is strictly better than this point between that of its worse
        parent (0) and that of its better parent (1).
    max_pressure
        The selection pressure at which the run ends. It must be at least 1.
    elites
        How many of the best parents replace the worst children.
    **controls
        As for `eaElitist`.

    Returns
    -------
    population, logbook
        As for `eaElitist`.
    """
    check_probabilities(cxpb, mutpb)
    check_range("success_ratio", success_ratio, 0, 1)
    check_range("comparison_factor", comparison_factor, 0, 1)
    check_range("max_pressure", max_pressure, 1)
    check_count("elites", elites)

    def succeeds(child: Tree, mother: Tree, father: Tree) -> bool:
        worse, better = sorted((mother.fitness.wvalues[0], father.fitness.wvalues[0]))
        bar = better if worse == better else comparison_factor * better + (1 - comparison_factor) * worse
        return child.fitness.wvalues[0] > bar

    with Run(population, toolbox, ngen, name="eaOffspringSelection", **controls) as run:
        run.notes["pressure"] = 0.0
        for _ in run.generations():
            size = len(population)
            examined = 0
            lucky_places = math.floor((1 - success_ratio) * size + 1e-9)
            winners: list[Tree] = []
            losers: list[Tree] = []
            missing = size
            while missing and examined < max_pressure * size:
                parents = toolbox.select(population, 2 * min(_BATCH, size))
                children = breed(parents, toolbox, cxpb, mutpb, per_pair=1)
                run.evaluate(children)
                for child, mother, father in zip(children, parents[0::2], parents[1::2], strict=True):
                    examined += 1
                    if succeeds(child, mother, father):
                        winners.append(child)
                    elif len(losers) < size:
                        losers.append(child)
                    missing = size - len(winners) - min(len(losers), lucky_places)
                    if not missing or examined >= max_pressure * size:
                        break
            kept = best_first(population)[:elites]
            population[:] = kept + best_first((winners + losers)[:size])[: size - len(kept)]
            run.notes["pressure"] = examined / size
            if examined >= max_pressure * size:
                run.finished = "max_pressure"
    return population, run.logbook
