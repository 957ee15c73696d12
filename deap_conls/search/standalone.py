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
from ..trees.functions import Function, find_function, listed_functions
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
    return Task(table, loss, search_space(table, map(find_function, listed_functions(functions)), max_length))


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
    """Search for a formula by editing the best formulas of each length, one step at a time.

    Every edit is fitted on a few rows. The result is the same every time, unless `max_time` ends the search.

    Parameters
    ----------
    X, y
        The inputs and the target, as for `CoNLS`. They must be numbers without missing values;
        `encode_inputs` makes such columns.
    functions
        The functions that a formula may use, as a list of names or of functions from `define_function`.
        Exponents are constants.
    complexity
        The measure that the front trades against the error, as for `SymbolicRegressor`.
    max_length
        The most nodes in a tree, where a weighted variable such as `2*x` is one node.
    start
        Models to start from, besides those that the search makes itself.
    sample_weight
        As for `SymbolicRegressor.fit`.
    loss, sigma
        As for `CoNLS`.
    max_evaluations
        The budget as an amount of work, where one evaluation is about the work of fitting one formula to all
        rows. If `max_time` is not given either, it is 50,000. An exact fit ends the search early.
    max_time
        The budget in seconds.
    progress
        Whether to show a progress bar.

    Returns
    -------
    Front
        The best formula of each complexity. Its `pick` method chooses one.

    Examples
    --------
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
    """Search for a formula by prioritized grammar enumeration (PGE).

    Formulas grow step by step, always from those with the best trade of error against complexity, and each is
    fitted once. The result is the same every time, unless `max_time` ends the search.

    Parameters
    ----------
    X, y, complexity, sample_weight, loss, sigma, max_time, progress
        As for `searchLocal`.
    functions
        The functions that a formula may use besides sums and weights, which it always may. Exponents are
        constants.
    max_length
        The most nodes in a tree, which must be at least 3.
    start
        Models to expand first.
    max_evaluations
        As for `searchLocal`, but without any budget it is 100,000.

    Returns
    -------
    Front
        The best formula of each complexity.

    Examples
    --------
    >>> import numpy as np
    >>> a = np.linspace(0.4, 30, 20)
    >>> str(searchPGE({"a": a}, 365.25 * a**1.5).pick())
    '365.25*a**1.5'
    """
    check_count("max_length", max_length, 3)
    table = make_table(X, y, sample_weight, sigma=sigma)
    task = _task(
        table, dict.fromkeys(map(find_function, [*listed_functions(functions), "add"])), loss, max_length
    )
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
    """Search for a law in which y, 1/y, y², 1/y² or log y is a sum of products of powers.

    The sum has up to seven terms, in the ten most relevant columns, and is solved for y. The search is
    deterministic and takes a second or two. Its models are good starting points for other searches.

    Parameters
    ----------
    X, y, functions, complexity, sample_weight, loss, sigma, max_evaluations, max_time, progress
        As for `searchLocal`.

    Returns
    -------
    Front
        The best formula of each complexity.

    Examples
    --------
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
    """Search for sparse sums, and ratios of sums, by fast function extraction (FFX).

    The elastic net chooses the terms from fixed basis functions: powers, logarithms and hinges of the inputs,
    and products of two of those. The result is the same every time, unless `max_time` ends the search.

    Parameters
    ----------
    X, y, sample_weight, sigma, max_time, progress
        As for `searchLocal`.
    max_bases
        The most basis functions in a model.
    max_products
        The most products of two basis functions among which the elastic net may choose.
    loss
        As for `CoNLS`. The terms are chosen by weighted least squares, and then fitted under this loss.
    max_evaluations
        As for `searchLocal`, but without any budget the search runs to its end.

    Returns
    -------
    Front
        The best formula for each number of basis functions, which its table has as `bases`.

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
    """Search for a law of many inputs, some of which act only as a factor or only in pairs.

    Each such symmetry leaves a problem with fewer inputs, which is searched beside the whole one by the
    method of `searchLocal`. Symmetries are looked for in tables of at least 60 rows and at most ten columns.

    Parameters
    ----------
    X, y, functions, loss, sigma, max_evaluations, max_time
        As for `searchLocal`.

    Returns
    -------
    Front
        The best formula of each length.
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
    """Search for the unknown parts of a formula whose form is partly known.

    Parameters
    ----------
    template
        The form, such as `"c*f(T)/(1 + K*p)"`. A name that is not a column is a constant to fit, and a call
        of an unknown function is a hole, for which a formula is searched.
    X, y, functions, loss, sigma, max_evaluations, max_time
        As for `searchLocal`.

    Returns
    -------
    Front
        The best formulas, with their holes filled.
    """
    task = _task(make_table(X, y, sigma=sigma), functions, loss)
    return _front(Problem([task], Template(template, task)), [Holes()], max_time, max_evaluations)
