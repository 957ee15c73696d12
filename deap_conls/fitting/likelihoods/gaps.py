"""The rows of a table in which an input was filled in, and what that does to a formula's predictions."""

from collections.abc import Callable, Mapping
from types import MappingProxyType

import numpy as np

from ...data.derived import Filled, Missing
from ...data.tables import Table

# By column: each row's prediction, had its value there been missing.
IfMissing = Mapping[str, np.ndarray]
UNKNOWN_IF_MISSING: IfMissing = MappingProxyType({})


def gaps_of(table: Table) -> dict[str, np.ndarray]:
    """For each column of numbers with gaps, the rows that have one."""
    flags = ((name, table.X[:, i] > 0) for i, name in enumerate(table.names) if isinstance(name, Missing))
    return {name.column: rows for name, rows in flags if not name.known and rows.any()}


def predictions_if_missing(table: Table, predict: Callable[[np.ndarray], np.ndarray]) -> IfMissing:
    """`predict` takes other values for the table's inputs. A formula's terms for the gaps themselves stay off."""
    gaps, predictions = gaps_of(table), {}
    for position, name in enumerate(table.names):
        if isinstance(name, Filled) and name.column in gaps:
            inputs = table.X.copy()
            inputs[:, position] = inputs[gaps[name.column].argmax(), position]
            predictions[name.column] = predict(inputs)
    return predictions
