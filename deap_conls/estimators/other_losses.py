"""Final constants and choice for a loss other than the squared error."""

import math
import time
from typing import Any

import numpy as np

from ..data.tables import Table
from ..fitting.criterion import formula_cost
from ..fitting.refitting import Refitter, holding
from ..rewriting.folding import Nodes
from ..trees.evaluation import evaluate
from ..trees.nodes import Constant, Node
from ..trees.text import as_written

_REWEIGHTINGS = 30


def _least_absolute(tree: list[Node], table: Table) -> tuple[list[Node], float]:
    """Iteratively reweighted least squares. Returns the tree and the log of its mean absolute error."""
    deviation, given = table.target_moments()[1], 1.0 if table.weights is None else table.weights
    for step in range(_REWEIGHTINGS + 1):
        errors = np.abs(table.y - evaluate(tree, table.X.T, len(table.y))) / deviation
        if step < _REWEIGHTINGS and np.isfinite(errors).all():
            tree = Refitter(Table(table.names, table.X, table.y, given / np.maximum(errors, 1e-10))).fit(
                tree, 3
            )[0]
    return tree, math.log(table.mean(errors) + 1e-9)


def _least_loss(tree: list[Node], table: Table, loss: Any) -> tuple[list[Node], float]:
    """Returns the tree and half the log of its loss, which is taken to be on the scale of a squared error."""
    from scipy.optimize import minimize

    free = [i for i, node in enumerate(tree) if type(node) is Constant and not node.fixed]
    extra = {} if table.weights is None else {"sample_weight": table.weights}

    def with_numbers(numbers: np.ndarray) -> list[Node]:
        changed = dict(zip(free, map(Constant, numbers), strict=True))
        return [changed.get(i, node) for i, node in enumerate(tree)]

    def value(numbers: np.ndarray) -> float:
        predictions = evaluate(with_numbers(numbers), table.X.T, len(table.y))
        return (
            float(np.nan_to_num(loss(table.y, predictions, **extra), nan=1e300))
            if np.isfinite(predictions).all()
            else 1e300
        )

    best = np.array([tree[i].number for i in free])
    if free:
        best = minimize(value, best, method="Nelder-Mead", options={"maxfev": 400, "xatol": 0, "fatol": 0}).x
    return with_numbers(best), 0.5 * math.log(max(value(best), 1e-300))


def best_for_loss(trees: list[Nodes], table: Table, loss: Any, until: float) -> Nodes:
    """Refit each tree under the loss while time lasts, and choose by description length."""
    scored: list[tuple[float, Nodes]] = []
    for tree in trees:
        if scored and time.monotonic() > until:
            break
        held = holding(tree)
        fitted, misfit = _least_loss(held, table, loss) if callable(loss) else _least_absolute(held, table)
        if math.isfinite(misfit):
            scored.append((len(table.y) * misfit + formula_cost(fitted, *table.X.shape), as_written(fitted)))
    return min(scored, key=lambda entry: entry[0], default=(0.0, trees[0]))[1]
