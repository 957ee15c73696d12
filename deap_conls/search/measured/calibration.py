"""Keeps probabilities honest: targets that no formula can fit by going to infinity, and scales for several classes."""

from collections.abc import Sequence

import numpy as np

from ...data.tables import Table
from ...fitting.task import Task
from ...results.model import Model, model_of
from ...rewriting.folding import folded
from ...trees.building import Expression
from ...trees.nodes import Constant
from ...trees.text import as_written

# Two numbers for each class are known well enough from this many.
_MOST_ROWS = 30_000


def smoothed_targets(table: Table, code: int) -> np.ndarray:
    """Platt's targets, with Jeffreys's prior: n rows of a class are worth (n + 1/2)/(n + 1), and not 1."""
    weights, inside = table.shares * table.evidence, table.y == code
    return np.where(inside, 1 - 0.5 / (weights[inside].sum() + 1), 0.5 / (weights[~inside].sum() + 1))


def calibrated(models: Sequence[Model], table: Table) -> list[Model]:
    """Each class's log-odds against the rest, with the scale and the offset under which their softmax fits best."""
    from scipy.optimize import minimize
    from scipy.special import log_softmax

    whole, trees = Task(table).hosting([model.tree_on(table) for model in models])
    table = whole.table
    if len(table.y) > _MOST_ROWS:
        table = table.take(np.random.default_rng(0).choice(len(table.y), _MOST_ROWS, replace=False))
    host = Task(table)
    values, classes = np.column_stack([host.predict(tree) for tree in trees]), len(models)
    weights = table.shares * table.evidence
    targets = np.column_stack([smoothed_targets(table, code) for code in range(classes)])
    targets *= (weights / targets.sum(axis=1))[:, None]

    def nats(changes: np.ndarray) -> tuple[float, np.ndarray]:
        # A standard normal prior around no change keeps classes that separate from infinite scales.
        logs = log_softmax(values * (1 + changes[:classes]) + changes[classes:], axis=1)
        slopes = np.exp(logs) * weights[:, None] - targets
        gradient = np.concatenate([np.sum(slopes * values, axis=0), slopes.sum(axis=0)]) + changes
        return float(changes @ changes / 2 - np.sum(targets * logs)), gradient

    changes = minimize(nats, np.zeros(2 * classes), jac=True, method="L-BFGS-B").x.round(6).tolist()
    results = []
    for model, tree, tilt, offset in zip(models, trees, changes[:classes], changes[classes:], strict=True):
        scaled = as_written(((1 + tilt) * Expression(tree) + offset).tree)
        short = folded(scaled, whole.positive_columns)
        rounded = [
            Constant(float(f"{node.number:.10g}")) if type(node) is Constant else node for node in short
        ]
        known = model.training
        results.append(
            model_of(rounded, whole).with_training(likelihood=known.likelihood, knowledge=known.knowledge)
        )
    return results
