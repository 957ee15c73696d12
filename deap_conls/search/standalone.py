"""Strands of the default search as functions of a table, for use beside the toolbox."""

from collections.abc import Iterable

from numpy.typing import ArrayLike

from ..complexity.lookup import Complexity, find_measures
from ..data.ordering import in_standard_order
from ..data.tables import Table, TableLike, make_table
from ..fitting.likelihoods import Loss
from ..fitting.space import search_space
from ..fitting.task import Task
from ..knowledge.template import Template
from ..results.front import Front
from ..results.model import Model
from ..runtime.budget import Budget
from ..runtime.checks import check_count
from ..trees.functions import Function, find_function
from .deterministic.pge import FUNCTIONS
from .judging import Judging
from .local.climbs import climbs_for
from .plan import root_branch
from .problem import Problem
from .schedule.running import Session
from .schedule.strands import Strand
from .searching import search, searching
from .structure.branches import Reducing
from .structure.holes import Holes

_DEFAULT_EVALUATIONS, _MAX_LENGTH = 50_000, 60


def _task(
    table: Table, functions: Iterable[str | Function], loss: Loss, max_length: int = _MAX_LENGTH
) -> Task:
    table = in_standard_order(table, merge=not callable(loss))
    return Task(table, loss, search_space(table, map(find_function, functions), max_length))


def _front(
    problem: Problem,
    strands: list[Strand],
    max_time: float | None,
    max_evaluations: int | None,
    start: Iterable[Model] = (),
    progress: bool = False,
) -> Front:
    budget = Budget(max_time, max_evaluations)
    evaluations = max_evaluations if budget.bounded else _DEFAULT_EVALUATIONS
    root = root_branch(
        0, strands, starts=[problem.entering(model.tree_on(problem.given[0].table)) for model in start]
    )
    with searching() as started:
        session = Session(started, started + budget.max_time, evaluations, progress=progress)
        return search(problem, [root], 0, session)[0][0].front


def _local_strands(task: Task) -> list[Strand]:
    return [*climbs_for(len(task.table.y)), Judging()]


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


def searchShapes(
    X: TableLike,
    y: ArrayLike,
    functions: Iterable[str | Function] = FUNCTIONS,
    *,
    loss: Loss = "squared_error",
    sigma: ArrayLike | None = None,
    max_evaluations: int | None = None,
    max_time: float | None = None,
) -> Front:
    """An older name for `searchLocal`, whose edits build decays, bumps, steps, kinks and waves.

    >>> import numpy as np
    >>> t = np.linspace(0, 80, 400)
    >>> str(searchShapes({"t": t}, np.sin(4.4 * t)).pick())
    'sin(4.4*t)'
    """
    return searchLocal(
        X, y, functions, loss=loss, sigma=sigma, max_evaluations=max_evaluations, max_time=max_time
    )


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
