"""Stages of the default search as functions of a table, for use beside the toolbox."""

from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import ArrayLike
from threadpoolctl import threadpool_limits

from ..data.ordering import in_standard_order
from ..data.tables import TableLike, make_table
from ..fitting.likelihoods import Loss
from ..fitting.task import Task
from ..knowledge.template import Template
from ..results.front import Front
from ..runtime.budget import Budget
from ..runtime.interrupts import watching
from ..trees.functions import Function, find_function
from .deterministic.pge import FUNCTIONS
from .evolution import search_space
from .finishing import finish
from .pool import Pool
from .stages import GrammarEnumeration, PowerSums, Stage, run_stages
from .structure.decomposition import symmetries
from .structure.holes import HoleSearch
from .structure.ratios import exact_ratios
from .structure.reduction import Reduced
from .structure.separation import Separation
from .structure.shape_search import shape_moves

_DEFAULT_EVALUATIONS, _MAX_LENGTH = 30_000, 60


def _deterministic() -> list[tuple[Stage, float]]:
    return [
        (exact_ratios, 0.05),
        (PowerSums(False), 0.25),
        (shape_moves, 0.25),
        (GrammarEnumeration("length", False), 0.5),
    ]


def _task(
    X: TableLike, y: ArrayLike, functions: Iterable[str | Function], loss: Loss, sigma: ArrayLike | None
) -> Task:
    table = in_standard_order(make_table(X, y, sigma=sigma), merge=not callable(loss))
    return Task(table, loss, search_space(table, map(find_function, functions), _MAX_LENGTH, None, None))


def _front(
    stages: Sequence[tuple[Stage, float]],
    task: Task,
    max_time: float | None,
    evaluations: int | None,
    template: Template | None = None,
) -> Front:
    budget = Budget(max_time, evaluations or (None if max_time else _DEFAULT_EVALUATIONS))
    with watching(raising=False), threadpool_limits(1), np.errstate(all="ignore"):
        pool = Pool(task, (), template)
        run_stages(stages, pool, budget.rest(0.85))
        return finish(pool, "length", budget.deadline)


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
    """Build curves from decays, saturations, powers, bumps, steps, kinks and waves, with starts from the data.

    The arguments are those of `searchPGE`, and the result is the same every time.

    >>> t = np.linspace(0, 80, 400)
    >>> str(searchShapes({"t": t}, np.sin(4.4 * t)).pick())
    'sin(4.4*t)'
    """
    return _front([(shape_moves, 1.0)], _task(X, y, functions, loss, sigma), max_time, max_evaluations)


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
    """Find inputs that act only as a factor, only together or in separate parts, and search the smaller problems.

    It needs 60 rows and at most ten columns. Where there is no symmetry, the front holds only a
    constant. The arguments are those of `searchPGE`.
    """
    separation = Separation(_deterministic)
    stage = Reduced(symmetries, lambda: [*_deterministic(), (separation, 0.5)], otherwise=separation)
    return _front([(stage, 1.0)], _task(X, y, functions, loss, sigma), max_time, max_evaluations)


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
    """Fill the holes of a template, which is written as for `SymbolicRegressor`, by the deterministic searches."""
    task = _task(X, y, functions, loss, sigma)
    parsed = Template(template, task)
    return _front([(HoleSearch(parsed, _deterministic), 1.0)], task, max_time, max_evaluations, parsed)
