"""What a checkpoint must agree with."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ..complexity.lookup import find_measures
from ..data.derived import Filled
from ..data.ordering import LARGEST_SORTED_TABLE, equal_rows
from ..data.tables import Table
from ..evolution.checkpoints import name_of
from ..fitting.task import Task
from ..runtime.storage import Json
from ..search.evolution import objective_of

_LOOPS = {"nsga2": "eaNSGA2", "standard": "eaElitist", "offspring_selection": "eaOffspringSelection"}


def _fingerprint(table: Table) -> str:
    """Of the rows in the order of version 1, and with equal rows merged as it did."""
    if table.X.size <= LARGEST_SORTED_TABLE:
        firsts, kinds = equal_rows(table, range(len(table.names)))
        weights = np.bincount(kinds, table.weights)
        table = replace(table.take(firsts), weights=weights if np.ptp(weights) else None, counts_rows=False)
    return table.take(np.random.default_rng(0).permutation(len(table.y))).fingerprint()


def unsure_entries(task: Task, table: Table) -> list[str]:
    """Versions 1 and 2 took the fingerprint of rows that they had derived in another way in these cases."""
    has_gaps = any(isinstance(name, Filled) for name in table.names)
    depends_on_weights = table.weights is not None and (has_gaps or task.likelihood.name == "log_loss")
    was_shuffled_twice = callable(task.loss) and table.X.size > LARGEST_SORTED_TABLE
    return ["data"] if depends_on_weights or was_shuffled_twice else []


def run_identity(tasks: Sequence[Task], tables: Sequence[Table], parameters: Json, seed: int) -> Json:
    """The first four entries are those that version 1 recorded."""
    task, state = tasks[0], parameters["random_state"]
    assert task.space is not None
    algorithm, islands, objective = parameters["algorithm"], parameters["n_islands"], objective_of(task)
    measures = find_measures(parameters["complexity"], task.table)
    settings = ("max_length", "population_size", "nesting_limits", "argument_limits", "group", "template")
    return {
        "data": " ".join(map(_fingerprint, tables)),
        "algorithm": f"eaIslands of {islands}" if islands > 1 else _LOOPS[algorithm],
        "objective": [
            "callable" if callable(objective) else objective,
            *[-1.0] * (1 + len(measures) * (algorithm == "nsga2")),
        ],
        "functions": sorted(function.name for function in task.space.functions),
        "algorithm on each island": algorithm if islands > 1 else None,
        "loss": name_of(parameters["loss"]),
        "complexity": list(map(name_of, measures)),
        "random_state": state if state is None or isinstance(state, int) else seed,
        "starting_formulas": parameters["starting_formulas"],
        "knowledge": task.constraints and task.constraints.statement,
        **{name: parameters[name] or None for name in settings},
    }
