"""Measures by name."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial, update_wrapper

from ..data.tables import Table
from ..fitting.multi_objective import Measure
from ..runtime.checks import check_choice, check_range
from ..trees.functions import find_function
from .response import functional, order_of_nonlinearity
from .semantic import recursive
from .structure import cost, length, variables, visitation_length

MEASURES: dict[str, Callable[..., float]] = {
    measure.__name__: measure
    for measure in (length, visitation_length, variables, recursive, order_of_nonlinearity, functional)
}
# A mapping gives functions a cost: the number of nodes that each counts as.
Complexity = str | Measure | Mapping[str, float] | Sequence[str | Measure]


def function_costs(complexity: Complexity) -> dict[str, float]:
    """By the functions' own names. There are none unless `complexity` is a mapping."""
    costs = complexity if isinstance(complexity, Mapping) else {}
    for name, value in costs.items():
        check_range(f"The cost of {name!r}", value, 0, 1e6)
    return {find_function(name).name: float(value) for name, value in costs.items()}


def find_measures(complexity: Complexity, table: Table) -> list[Measure]:
    """One measure or several, as functions of a tree alone."""
    if isinstance(complexity, Mapping):
        return [update_wrapper(partial(cost, costs=function_costs(complexity)), cost)]
    measures = []
    for measure in [complexity] if isinstance(complexity, str) or callable(complexity) else complexity:
        if not callable(measure):
            check_choice("complexity measure", measure, MEASURES)
        function: Callable[..., float] = MEASURES[measure] if isinstance(measure, str) else measure
        if function in (order_of_nonlinearity, functional):
            columns = dict(zip(table.names, table.X.T, strict=True))
            function = update_wrapper(partial(function, X=columns), function)
        measures.append(length if function is len else function)
    return measures
