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
    """Make a DEAP toolbox with the settings of Kommenda's thesis, any of which you can override.

    Parameters
    ----------
    X, y, sample_weight, sigma
        As for `CoNLS`.
    functions
        As for `primitive_set`. It is ignored if you pass a `pset`.
    max_length
        The most nodes in a tree, up to 5,000. A weighted variable such as `2*x` is one node.
    max_depth
        The most levels in a tree, where a lone leaf has one.
    complexity
        A second objective, or a list of further ones, as for `SymbolicRegressor`. With it the toolbox suits
        `eaNSGA2`. By default accuracy is the only objective.
    decimals
        With `complexity`, as for `MultiObjective`.
    n_jobs
        As for `thread_map`.
    pset
        The primitive set. By default `primitive_set` makes one from the columns of X.
    **conls_options
        Further arguments of `CoNLS`, such as `loss`, `iterations` or `solver`. You can also pass `units`,
        `target_unit`, `monotonic`, `target_bounds`, `domain`, `known_points` and `required`, as for
        `SymbolicRegressor`. A tree that is seen to breach the shape then ranks last, and the logbook's front
        holds only formulas that keep them all.

    Returns
    -------
    Toolbox
        It has the `pset`, `expr` (`genPTC2`), `individual`, `population`, `evaluate` (`CoNLS`), `select`
        (tournaments of 4), `mate` (`cxSubtree`), `mutate` (`mutMixed`), `clone` and `map`. With `complexity`,
        `evaluate` is a `MultiObjective`, `select` is `selCrowdedTournament`, and `survive` is
        `selRelaxedNSGA2`.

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
    # The table has lost its rows of weight 0, and the weights give them back their places among the errors.
    conls = CoNLS(pset, table, None, sample_weight=sample_weight, **conls_options)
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
