"""A toolbox with everything registered."""

import math
from collections.abc import Callable, Iterable
from dataclasses import fields
from typing import Any

from deap import base, tools
from numpy.typing import ArrayLike

from ..complexity.lookup import Complexity, find_measures
from ..data.tables import TableLike, make_table
from ..fitting.conls import CoNLS
from ..fitting.multi_objective import MultiObjective
from ..knowledge.statement import Knowledge
from ..operators.creation import genPTC2
from ..operators.crossover import cxSubtree
from ..operators.mutation import mutMixed
from ..operators.selection import selCrowdedTournament, select_by_tournament, selRelaxedNSGA2
from ..runtime.checks import check_count
from ..trees.functions import Function
from ..trees.individuals import Individual, clone
from ..trees.nodes import Node, PrimitiveSet
from ..trees.primitive_sets import ARITHMETIC, primitive_set
from ..trees.stock import Translator
from .maps import thread_map

MAX_LENGTH = 5000


def check_max_length(max_length: int) -> None:
    check_count("max_length", max_length, 1)
    if max_length > MAX_LENGTH:
        raise ValueError(f"max_length is {max_length:,}; the limit is {MAX_LENGTH:,}.")


def new_individual(expr: Callable[[], list[Node]], weights: tuple[float, ...]) -> Individual:
    return Individual(expr(), weights)


def make_toolbox(
    X: TableLike,
    y: ArrayLike | None,
    functions: Iterable[str | Function] = ARITHMETIC,
    *,
    max_length: int = 50,
    max_depth: int = 10,
    complexity: Complexity | None = None,
    decimals: int | None = None,
    n_jobs: int = 1,
    pset: "PrimitiveSet | None" = None,
    sample_weight: ArrayLike | None = None,
    sigma: ArrayLike | None = None,
    **conls_options: Any,
) -> base.Toolbox:
    """A DEAP toolbox with the thesis's settings, for you to override piece by piece.

    It has `pset`, `expr`, `individual`, `population`, `evaluate`, `select`, `mate`, `mutate`,
    `clone` and `map`. With `complexity` it suits `eaNSGA2`, and has `survive` as well.

    Parameters
    ----------
    functions
        As for `primitive_set`. Ignored if you pass your own `pset`.
    complexity
        A second objective, or a list of further ones: a function of a tree, or the name of one
        in `deap_conls.complexity`. A mapping such as `{"exp": 3}` is the length with a cost for each function.
    decimals
        With `complexity`, the places to which accuracy is rounded.
    n_jobs
        Threads for evaluation.
    **conls_options
        For `CoNLS`: `loss`, `iterations`, `solver`, `objective` and so on. Also `units`, `monotonic` and
        the like, as for `SymbolicRegressor`: a tree that is seen to breach them ranks last, and
        the logbook's front holds only formulas that are proved to keep them.

    Examples
    --------
    >>> import random
    >>> import deap_conls as dc
    >>> random.seed(0)
    >>> toolbox = make_toolbox({"x": [1, 2, 3, 4, 5]}, [3, 5, 7, 9, 11], solver="compiled")
    >>> population, log = dc.eaElitist(toolbox.population(n=50), toolbox, 1.0, 0.25, 3)
    >>> print(f"{log.front.pick():.6}")
    2*x + 1
    """
    check_max_length(max_length)
    check_count("max_depth", max_depth, 1)
    translator = None if pset is None else Translator(pset)
    table = make_table(
        X,
        y,
        sample_weight,
        translator.names if translator else None,
        bool(translator and not translator.ours),
        sigma,
    )
    limits = {"max_length": max_length, "max_depth": max_depth}
    toolbox = base.Toolbox()
    toolbox.pset = pset = primitive_set(table.names, functions) if pset is None else pset
    for name in ("template", "group"):
        if name in conls_options:
            raise ValueError(
                f"A toolbox evolves single trees, and takes no {name}. Use SymbolicRegressor or fit_formula."
            )
    knowledge = Knowledge.from_arguments({f.name: conls_options.pop(f.name, None) for f in fields(Knowledge)})
    conls = CoNLS(pset, table, None, **conls_options)
    conls._constrain(knowledge.applied_to(conls._task), math.inf)
    evaluator: CoNLS | MultiObjective = conls
    if complexity is None:
        toolbox.register("select", select_by_tournament, tournsize=4)
    else:
        evaluator = MultiObjective(conls, *find_measures(complexity, table), decimals=decimals)
        toolbox.register("select", selCrowdedTournament, tournsize=5)
        toolbox.register("survive", selRelaxedNSGA2)
    toolbox.register("evaluate", evaluator)
    toolbox.register("expr", genPTC2, pset, **limits)
    toolbox.register("individual", new_individual, toolbox.expr, evaluator.weights)
    toolbox.register("population", tools.initRepeat, list, toolbox.individual)
    toolbox.register("mate", cxSubtree, **limits)
    toolbox.register("mutate", mutMixed, pset=pset, **limits)
    toolbox.register("clone", clone)
    toolbox.register("map", thread_map(n_jobs))
    return toolbox
