"""Measures by name."""

from collections.abc import Callable, Sequence
from functools import partial, update_wrapper

from ..data.tables import Table
from ..fitting.multi_objective import Measure
from ..runtime.checks import check_choice
from .response import functional, order_of_nonlinearity
from .semantic import recursive
from .structure import length, variables, visitation_length

MEASURES: dict[str, Callable[..., float]] = {
    measure.__name__: measure
    for measure in (length, visitation_length, variables, recursive, order_of_nonlinearity, functional)
}
Complexity = str | Measure | Sequence[str | Measure]


def find_measures(complexity: Complexity, table: Table) -> list[Measure]:
    """One measure or several, as functions of a tree alone."""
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
