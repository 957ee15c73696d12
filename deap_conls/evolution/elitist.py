"""The thesis's standard genetic programming (Algorithm 1)."""

from typing import Unpack

from deap import base

from ..runtime.checks import check_count
from ..trees.nodes import Tree
from .logbook import Logbook
from .run import Controls, Run
from .variation import best_first, check_probabilities, make_children


def eaElitist(
    population: list[Tree],
    toolbox: base.Toolbox,
    cxpb: float,
    mutpb: float,
    ngen: int | None = None,
    *,
    elites: int = 1,
    **controls: Unpack[Controls],
) -> tuple[list[Tree], Logbook]:
    """Generational GP in which the best `elites` pass on unchanged.

    The toolbox provides `evaluate`, `select`, `mate` and `mutate`. With `ngen=None` the run ends
    only by `max_time`, `max_evaluations`, a callback or Ctrl-C. Every algorithm also takes
    `stats`, `halloffame`, `verbose`, `progress`, `callbacks`, `frequencies` and `checkpoint`.
    """
    check_probabilities(cxpb, mutpb)
    check_count("elites", elites)
    with Run(population, toolbox, ngen, name="eaElitist", **controls) as run:
        for _ in run.generations():
            kept = best_first(population)[:elites]
            children = make_children(
                population, len(population) - len(kept), toolbox.select, toolbox, cxpb, mutpb
            )
            run.evaluate(children)
            population[:] = kept + children
    return population, run.logbook
