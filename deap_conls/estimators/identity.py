"""What a checkpoint must agree with: the data and the settings, as the user gave them."""

import hashlib
from collections.abc import Mapping

import numpy as np

from ..complexity.lookup import find_measures
from ..data.columns import RawColumn, cells_of, is_gap, numeric_column
from ..data.tables import TableLike, split_columns
from ..evolution.checkpoints import name_of
from ..fitting.task import Task
from ..runtime.storage import Json

# Up to this many cells, the order of the rows does not count. Stored fingerprints depend on this number.
_MOST_SORTED_CELLS = 200_000
_SETTINGS = (
    "algorithm",
    "max_length",
    "population_size",
    "n_islands",
    "nesting_limits",
    "argument_limits",
    "group",
    "time",
    "template",
)


def fingerprint(X: TableLike, **beside: object) -> str:
    """A hash of the user's cells, which does not depend on how a search reads, weighs or merges them.

    `beside` has the other arguments of `fit`. Each is None, a number, a column or several columns.
    """
    columns = {("X", name): values for name, values in split_columns(X)[0].items()}
    rows = len(next(iter(columns.values())))
    for argument, given in beside.items():
        for place, values in enumerate(_columns_of(given)):
            name = list(given)[place] if isinstance(given, Mapping) else place
            columns[argument, str(name)] = np.full(rows, values) if np.isscalar(values) else values
    digest = hashlib.sha256()
    numbers = []
    for label in sorted(columns):
        levels, codes = _as_numbers(columns[label])
        digest.update(ascii([*label, *levels]).encode())
        numbers.append(np.broadcast_to(codes, rows))
    cells = np.array(numbers, "<f8")
    if cells.size <= _MOST_SORTED_CELLS:
        cells = cells[:, np.lexsort(cells)]
    digest.update(cells.tobytes())
    return digest.hexdigest()


def _columns_of(given: RawColumn) -> list[RawColumn]:
    if given is None:
        return []
    if isinstance(given, Mapping) or np.asarray(given).ndim:
        return list(split_columns(given)[0].values())
    return [float(given)]


def _as_numbers(values: RawColumn) -> tuple[list[str], np.ndarray]:
    """A column's distinct texts and each row's place among them; or no texts, and its numbers."""
    cells = cells_of(values, "A column")
    gaps = is_gap(values)
    try:
        levels = np.empty(0, str)
        numbers = numeric_column(values, "A column", gaps=True)
    except ValueError:
        if cells.dtype.kind in "Mm":  # whose text depends on the unit that pandas chose
            cells = cells.astype(f"{cells.dtype.kind}8[us]")
        levels, numbers = np.unique(np.where(gaps, "", cells.astype(str)), return_inverse=True)
    # NaN has many bit patterns.
    return levels.tolist(), np.where(gaps, np.inf, numbers)


def run_identity(data: Json, task: Task, parameters: Json, seed: int) -> Json:
    """`data` has the fingerprint, and any settings by which the search's rows derive from the user's."""
    assert task.space is not None
    state = parameters["random_state"]
    return {
        "functions": sorted(function.name for function in task.space.functions),
        "loss": name_of(parameters["loss"]),
        "complexity": list(map(name_of, find_measures(parameters["complexity"], task.table))),
        "costs": dict(task.space.costs),
        "random_state": state if state is None or isinstance(state, int) else seed,
        "starting_formulas": parameters["starting_formulas"],
        "knowledge": task.constraints and task.constraints.statement,
        **{name: parameters.get(name) or None for name in _SETTINGS},
        **data,
    }
