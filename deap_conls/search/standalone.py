"""Searches as functions of a table, for use beside the toolbox."""

import sys
from collections.abc import Iterable, Mapping, Sequence

from numpy.typing import ArrayLike

from ..complexity.lookup import Complexity, find_measures
from ..data.ordering import in_standard_order
from ..data.tables import Table, TableLike, make_table
from ..fitting.likelihoods import Loss, reading_weights
from ..fitting.space import search_space
from ..fitting.task import Task
from ..knowledge.template import Template
from ..results.front import Front, front_of
from ..results.model import Model, model_of
from ..rewriting.simplifier import without_rounding_offset
from ..runtime.budget import Budget
from ..runtime.checks import check_count
from ..trees.functions import Function, find_function
from ..trees.nodes import Node, Nodes
from .deterministic.ffx import FFX
from .deterministic.pge import FUNCTIONS, pge_strands
from .deterministic.power_sums import LONGEST_SUM
from .local.climbs import climbs_for
from .plan import root_branch
from .pool_updates import PoolUpdates
from .power_sum_jobs import PowerSums
from .problem import Problem
from .schedule.checkpoints import SearchState
from .schedule.running import Runner, RunOptions
from .schedule.sequence import Schedule
from .schedule.strands import Strand
from .searching import search, searching
from .structure.branches import Reducing
from .structure.holes import Holes

_DEFAULT_EVALUATIONS = 50_000
_PGE_EVALUATIONS = 100_000
_MAX_LENGTH = 60


def _task(
    table: Table, functions: Iterable[str | Function], loss: Loss, max_length: int = _MAX_LENGTH
) -> Task:
    table = reading_weights(loss, table)
    table = in_standard_order(table, merge=not callable(loss))
    return Task(table, loss, search_space(table, map(find_function, functions), max_length))


def _run_options(
    started: float,
    max_time: float | None,
    max_evaluations: int | None,
    progress: bool,
    default: int = _DEFAULT_EVALUATIONS,
) -> RunOptions:
    """The `default` number of evaluations holds where there is no other limit."""
    budget = Budget(max_time, max_evaluations)
    evaluations = max_evaluations if budget.bounded else default
    return RunOptions(started, started + budget.max_time, evaluations, progress=progress)


def _front(
    problem: Problem,
    strands: list[Strand],
    max_time: float | None,
    max_evaluations: int | None,
    start: Iterable[Model] = (),
    progress: bool = False,
) -> Front:
    root = root_branch(
        0, strands, starts=[problem.entering(model.tree_on(problem.given[0].table)) for model in start]
    )
    with searching() as started:
        options = _run_options(started, max_time, max_evaluations, progress)
        return search(problem, [root], 0, options)[0][0].front


def _local_strands(task: Task) -> list[Strand]:
    return [*climbs_for(len(task.table.y)), PoolUpdates()]


def searchLocal(
    X: TableLike,
    y: ArrayLike,
    functions: Iterable[str | Function] = FUNCTIONS,
    *,
    complexity: Complexity = "length",
    max_length: int = 50,
    start: Iterable[Model] = (),
    sample_weight: ArrayLike | None = None,
    loss: Loss = "squared_error",
    sigma: ArrayLike | None = None,
    max_evaluations: int | None = None,
    max_time: float | None = None,
    progress: bool = False,
) -> Front:
    """Explore the best formulas of each size by all their one-step edits, each fitted on a few rows.

    The arguments are those of `searchPGE`; the default budget is 50,000 evaluations. The result is the
    same every time, unless `max_time` cuts the search short.

    >>> import numpy as np
    >>> x = np.linspace(0.5, 4, 50)
    >>> print(f"{searchLocal({'x': x}, np.log(1.5 + np.exp(-2.5 * x))).pick():.6}")
    log(exp(-2.5*x) + 1.5)
    """
    check_count("max_length", max_length, 1)
    task = _task(make_table(X, y, sample_weight, sigma=sigma), functions, loss, max_length)
    find_measures(complexity, task.table)
    return _front(
        Problem([task], complexity=complexity),
        _local_strands(task),
        max_time,
        max_evaluations,
        start,
        progress,
    )


def searchPGE(
    X: TableLike,
    y: ArrayLike,
    functions: Iterable[str | Function] = FUNCTIONS,
    *,
    complexity: Complexity = "length",
    max_length: int = 50,
    start: Iterable[Model] = (),
    sample_weight: ArrayLike | None = None,
    loss: Loss = "squared_error",
    sigma: ArrayLike | None = None,
    max_evaluations: int | None = None,
    max_time: float | None = None,
    progress: bool = False,
) -> Front:
    """Grow formulas step by step, always from the front of error and complexity, fitting each once.

    The result is the same every time, unless `max_time` cuts the search short. It ends early when
    a short formula fits exactly.

    Parameters
    ----------
    functions
        Sums and weights are always used, and these besides. Exponents are constants.
    complexity
        A function of a tree, or the name of one in `deap_conls.complexity`.
    start
        Models to expand first.
    loss, sigma
        As for `CoNLS`.
    max_evaluations, max_time
        With neither, 100,000 evaluations: about 10 s on 500 rows.

    Examples
    --------
    >>> import numpy as np
    >>> a = np.linspace(0.4, 30, 20)
    >>> str(searchPGE({"a": a}, 365.25 * a**1.5).pick())
    '365.25*a**1.5'
    """
    check_count("max_length", max_length, 3)
    table = make_table(X, y, sample_weight, sigma=sigma)
    task = _task(table, dict.fromkeys(map(find_function, [*functions, "add"])), loss, max_length)
    find_measures(complexity, task.table)
    if max_evaluations is None and max_time is None:
        max_evaluations = _PGE_EVALUATIONS
    strands = [*pge_strands(max_length), PoolUpdates()]
    return _front(Problem([task], complexity=complexity), strands, max_time, max_evaluations, start, progress)


def searchPowerSums(
    X: TableLike,
    y: ArrayLike,
    functions: Iterable[str | Function] = FUNCTIONS,
    *,
    complexity: Complexity = "length",
    sample_weight: ArrayLike | None = None,
    loss: Loss = "squared_error",
    sigma: ArrayLike | None = None,
    max_evaluations: int | None = None,
    max_time: float | None = None,
    progress: bool = False,
) -> Front:
    """Find y, 1/y, y², 1/y² or log y as a sum of up to seven products of powers, and solve for y.

    It is deterministic, takes a second or two, and looks at the ten most relevant columns. Its
    models make good seeds for other searches. The arguments are those of `searchPGE`.

    >>> import numpy as np
    >>> rng = np.random.default_rng(0)
    >>> m, v, c = rng.uniform(1, 2, 50), rng.uniform(1, 2, 50), rng.uniform(3, 9, 50)
    >>> front = searchPowerSums({"m": m, "v": v, "c": c}, m / np.sqrt(1 - v**2 / c**2))
    >>> front.pick().nmse({"m": [3], "v": [4], "c": [5]}, [5]) < 1e-20
    True
    """
    task = _task(make_table(X, y, sample_weight, sigma=sigma), functions, loss, LONGEST_SUM)
    find_measures(complexity, task.table)
    problem = Problem([task], complexity=complexity)
    return _front(problem, [PowerSums(), PoolUpdates()], max_time, max_evaluations, progress=progress)


def searchFFX(
    X: TableLike,
    y: ArrayLike,
    *,
    max_bases: int = 50,
    max_products: int = 1000,
    sample_weight: ArrayLike | None = None,
    loss: Loss = "squared_error",
    sigma: ArrayLike | None = None,
    max_evaluations: int | None = None,
    max_time: float | None = None,
    progress: bool = False,
) -> Front:
    """Sparse sums, and ratios of sums, of fixed basis functions, chosen by the elastic net.

    The result is the same every time, unless `max_time` cuts the search short. Its table has the
    number of `bases` as complexity, and `pick` goes by BIC. Without a budget, it follows all its paths.

    Parameters
    ----------
    max_bases
        The most bases in a model.
    max_products
        The most products of two bases that a path may choose from.
    loss, sigma
        As for `CoNLS`. The bases are chosen by weighted least squares, and then fitted under the loss.

    Examples
    --------
    >>> import numpy as np
    >>> x = np.linspace(1, 5, 40)
    >>> print(f"{searchFFX({'x': x}, 3 * np.log(x) + 2).pick():.6}")
    3*log(x) + 2
    """
    check_count("max_bases", max_bases, 1)
    check_count("max_products", max_products)
    table = make_table(X, y, sample_weight, sigma=sigma)
    # With sums among its functions, a problem would shift columns to other origins, and so change the bases.
    problem = Problem([_task(table, ["mul"], loss)])
    strand = FFX(max_bases=max_bases, max_products=max_products)
    with searching() as started:
        options = _run_options(started, max_time, max_evaluations, progress, default=sys.maxsize)
        # No strand scores, since folding and pruning would change the number of bases.
        Runner(problem, SearchState(Schedule([root_branch(0, [strand])], 0)), options).run()
        trees = {size: problem.leaving(model.tree) for size, model in strand.models.items()}
        return _front_by_bases(trees, Task(table, loss))


def _front_by_bases(trees: Mapping[int, Nodes], task: Task) -> Front:
    # Where two numbers of bases give one model, the smaller counts.
    counts = {
        model_of(without_rounding_offset(trees[size], task), task): size
        for size in sorted(trees, reverse=True)
    }
    counts[model_of(task.constant(), task)] = 0
    by_nodes = {model.nodes: size for model, size in counts.items()}

    def bases(tree: Sequence[Node]) -> float:
        return by_nodes[tuple(tree)]

    return front_of([task.scored(model.tree_on(task.table)) for model in counts], task, bases)


def searchSymmetries(
    X: TableLike,
    y: ArrayLike,
    functions: Iterable[str | Function] = FUNCTIONS,
    *,
    loss: Loss = "squared_error",
    sigma: ArrayLike | None = None,
    max_evaluations: int | None = None,
    max_time: float | None = None,
) -> Front:
    """Find inputs that act only as a factor or only together, and search the smaller problem beside the whole.

    Symmetries need 60 rows and at most ten columns. The arguments are those of `searchPGE`.
    """
    task = _task(make_table(X, y, sigma=sigma), functions, loss)
    strands = [Reducing(find="symmetries", weight=3.0), *_local_strands(task)]
    return _front(Problem([task]), strands, max_time, max_evaluations)


def searchTemplate(
    template: str,
    X: TableLike,
    y: ArrayLike,
    functions: Iterable[str | Function] = FUNCTIONS,
    *,
    loss: Loss = "squared_error",
    sigma: ArrayLike | None = None,
    max_evaluations: int | None = None,
    max_time: float | None = None,
) -> Front:
    """Fill the holes of a template, which is written as for `SymbolicRegressor`, without evolution."""
    task = _task(make_table(X, y, sigma=sigma), functions, loss)
    return _front(Problem([task], Template(template, task)), [Holes()], max_time, max_evaluations)
