"""`approximate`: checks its arguments, runs the rounds, and checks the result."""

import hashlib
import math
import warnings
from collections.abc import Iterable, Mapping
from contextlib import closing
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from ..results.accuracy import ERRORS, NORMS, dtype_name
from ..runtime.budget import Budget
from ..runtime.checks import check_choice, check_count, check_range
from ..runtime.progress import Progress
from ..runtime.storage import Json, PathLike
from ..runtime.workers.choice import check_workers
from ..search.searching import searching
from ..trees.functions import THRESHOLD, Function, find_function, is_ready_made, listed_functions
from ..trees.thresholds import THRESHOLD_FUNCTIONS
from .calls import Calls
from .checkpoints import ApproximationFile
from .costs import Costs
from .digits import with_few_digits
from .goal import Goal, Points
from .hunting import FunctionSource
from .inputs import Subject, Where, read
from .intervals import PROVABLE
from .result import Approximation, result_of
from .rounds import Rounds, graphs_of
from .sources import Source, TableSource

if TYPE_CHECKING:
    from distributed import Client

FUNCTIONS = (*"add sub mul div sqrt pow exp log tanh atan sin cos".split(), THRESHOLD)
DEFAULT_EVALUATIONS = 200_000
FEWEST_CALLS = 20
# Without `max_calls` or `max_evaluations`, the calls may take this share of `max_time`, or else these seconds.
_SHARE_FOR_CALLS, _SECONDS_FOR_CALLS = 0.3, 60.0


def approximate(
    function: Subject,
    domain: Where,
    *,
    max_error: float | None = None,
    max_cost: float | None = None,
    error: str = "relative",
    norm: str = "max",
    costs: str | Mapping[str, float] = "time",
    functions: Iterable[str | Function] = FUNCTIONS,
    dtype: str | type = "float64",
    max_calls: int | None = None,
    max_time: float | None = None,
    max_evaluations: int | None = None,
    random_state: int = 0,
    n_jobs: int | None = 1,
    client: "Client | None" = None,
    checkpoint: PathLike | None = None,
    progress: bool = False,
) -> Approximation:
    """Find the cheapest formula that stays within an error of a function, a table or a fitted model.

    The error that it reports is measured on new points, with the edges of the domain and a local search for
    the worst. It includes the most that rounding can add. That the formula has no pole in the domain is proved.

    Parameters
    ----------
    function
        What to approximate. A function gets the inputs by name, as arrays of equal length, or one point at a
        time if it cannot take arrays. It may also be the text of a formula, a fitted model with `predict`,
        a table, or one value for each row of `domain`.
    domain
        The range of each of up to ten inputs, as in `{"x": (0, 5), "Re": (4e3, 1e8, "log")}`. With "log", points
        are spread evenly over the decades. For a table, it is the name of the target column, or ranges for all
        other columns. It may also be a table of inputs, and the error then holds on those rows.
    max_error
        The result is the cheapest formula whose error is at most this. If none is found, it is the most
        accurate, and its `is_met` is False.
    max_cost
        The most that a formula may cost. Without `max_error`, the result is the most accurate of those.
    error
        "relative" divides each difference by the function's value, which must not reach 0. "absolute" does not.
    norm
        "max" for the largest error, or "rms" for its root mean square over the domain.
    costs
        "time" weighs operations by their typical time, where a sum or a product costs 1. "count" counts them. A dict
        such as `{"div": 10, "exp": 40}` replaces some of the typical times. A repeated part counts once.
    functions
        The names of the operations that a formula may have, among them "add" and "mul". "threshold" allows
        `min`, `max`, `abs` and pieces.
    dtype
        "float64" or "float32": the arithmetic in which the formula must keep the error.
    max_calls
        The most points at which the function is called, at least 20, and one more on resuming. None is repeated.
        By default there are some
        150,000, or fewer if that takes over a minute or 30% of `max_time`, unless you give `max_evaluations`.
    max_time, max_evaluations
        The budget, in seconds or as an amount of work. The default is 200,000 evaluations. With `max_calls`,
        the time inside the function comes on top of `max_time`.
    random_state
        The seed. With `max_evaluations`, the same seed gives the same result on any number of workers.
    n_jobs, client
        The number of processes, with -1 for all cores, or a Dask client. Only the caller calls the function.
    checkpoint
        A file that keeps the search and every value of the function. The same call resumes from it.
    progress
        Whether to show a progress bar.

    Returns
    -------
    Approximation
        The formula with its error and cost, and the front of cost against error.
    """
    if max_error is None and max_cost is None:
        raise ValueError(
            "Give max_error for the cheapest formula that keeps it, or max_cost for the most accurate."
        )
    for name, limit in (("max_error", max_error), ("max_cost", max_cost)):
        if limit is not None:
            check_range(name, limit, 0, 1e300, above_low=True)
    check_choice("error", error, ERRORS)
    check_choice("norm", norm, NORMS)
    check_count("random_state", random_state)
    if max_calls is not None:
        check_count("max_calls", max_calls, FEWEST_CALLS)
    check_workers(n_jobs, client)
    budget = Budget(max_time, max_evaluations)
    settings = error, norm, dtype_name(dtype), Costs.of(costs), _function_names(functions)
    bar = Progress(progress, bounded=True)
    with searching() as started, closing(bar):
        given = read(function, domain, may_blend=norm == "max")
        rounds_inputs = given.rows is not None and dtype_name(dtype) == "float32"
        goal = asked = Goal(given.domain, max_error, max_cost, *settings, rounds_inputs)
        if max_error and max_calls and given.function:
            goal = replace(asked, max_error=max_error / asked.margin(max_calls))
        calls = None
        if given.function is not None:
            seconds = (
                math.inf
                if max_evaluations
                else _SHARE_FOR_CALLS * max_time
                if max_time
                else _SECONDS_FOR_CALLS
            )
            calls = Calls(given.function, goal.domain, max_calls, seconds)
            source: Source = FunctionSource(calls, goal)
        else:
            assert given.rows is not None
            source = TableSource(given.rows, goal)
        file = None
        if checkpoint is not None:
            file = ApproximationFile(checkpoint, _identity(asked, given.rows, random_state), goal, calls)
            if calls:
                calls.on_new_values = file.save_values
        evaluations = budget.max_evaluations if budget.bounded else DEFAULT_EVALUATIONS
        rounds = Rounds(
            goal, source, random_state, started, budget.max_time, evaluations, n_jobs or 1, client, file, bar
        )
        try:
            front = rounds.run()
            graphs = [with_few_digits(graph, goal, front.task.points) for graph in graphs_of(front)]
            check = source.check(graphs, rounds.random(-2))
        finally:
            if file:
                file.save_values(is_due=True)
        result = result_of(graphs, asked, check, calls.count if calls else 0, given.target)
        bar.show(
            1.0, lambda: f"cost {result.cost:g}, error {result.max_error:.3g}: {result.model:.4}", now=True
        )
    if not result.is_met:
        warnings.warn(
            f"No formula was found within max_error={max_error:g}. The best has an error of {result.max_error:.3g}, "
            f"and is at its worst {result._worst_place()}.",
            stacklevel=2,
        )
    return result


def _function_names(functions: Iterable[str | Function]) -> frozenset[str]:
    given = listed_functions(functions)
    names = {"neg", *(THRESHOLD_FUNCTIONS if THRESHOLD in given else ())}
    for function in (find_function(name) for name in given if name != THRESHOLD):
        if function.name not in PROVABLE or not is_ready_made(function):
            raise ValueError(
                f"An approximation cannot use {function.name!r}, for which there is no proof that it has no pole. "
                f"Choose from {', '.join(sorted(PROVABLE - THRESHOLD_FUNCTIONS | {'abs', 'min', 'max', THRESHOLD}))}."
            )
        names.add(function.name)
    if not {"add", "mul"} <= names:
        raise ValueError('The functions of an approximation must include "add" and "mul".')
    return frozenset(names | {"sub"})


def _identity(goal: Goal, rows: Points | None, seed: int) -> Json:
    """What a checkpoint must have in common with the call that resumes it."""
    domain = goal.domain
    return {
        "data": None if rows is None else hashlib.sha256(np.column_stack(rows).tobytes()).hexdigest(),
        "domain": [
            [name, *span, bend]
            for (name, span), bend in zip(domain.ranges.items(), domain.bends, strict=True)
        ],
        **{name: getattr(goal, name) for name in ("max_error", "max_cost", "error", "norm", "dtype")},
        "costs": dict(goal.costs.by_name),
        "functions": sorted(goal.functions),
        "random_state": seed,
    }
