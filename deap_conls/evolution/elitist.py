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
    """Evolve a population by generational genetic programming, in which the best individuals survive.

    Parameters
    ----------
    population
        The first individuals. The list is changed in place.
    toolbox
        A DEAP toolbox with `evaluate`, `select`, `mate` and `mutate`, such as one from `make_toolbox`.
    cxpb
        The probability that a pair of parents is crossed.
    mutpb
        The probability that a child is mutated.
    ngen
        The number of generations. With None, only a budget, a callback or Ctrl-C ends the run.
    elites
        How many of the best individuals pass into the next generation unchanged.
    **controls
        Any of `stats`, `halloffame`, `verbose`, `max_time`, `max_evaluations`, `progress`, `callbacks`,
        `frequencies`, `checkpoint` and `checkpoint_interval`, as for `Run`.

    Returns
    -------
    population, logbook
        The last population, and the `Logbook`, whose `front` has the best formulas of the whole run.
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
