"""Chooses an ensemble: the search's good formulas, and multi-gene formulas of resampled rows."""

import math
from collections.abc import Sequence

import numpy as np

from ...fitting.task import Task
from ...results.ensemble import Ensemble
from ...results.model import model_of
from ...trees.nodes import Node, Nodes
from ...trees.structural_numbers import count_parameters
from .multi_gene import GenePool, views_of

_MOST_FOUND = 12
_RESAMPLES = 24
_RESAMPLED_ROWS = 2000
# An average gains more from weak genes than it loses to their noise, so they come cheaper here.
_STRICTNESS = 0.4
# A member with this many times the least expected misfit has 1/e of the weight.
_TOLERATED_MISFIT = 1.2
_LEAST_WEIGHT = 1e-3  # of the largest
_NODES_PER_PARAMETER = 8  # choosing this many nodes fits the rows about as one number does
_DISTINCT_IN_A_RESAMPLE = 0.63  # 1 - 1/e


def _expected_misfit(task: Task, tree: Sequence[Node]) -> float:
    """On new rows, by generalized cross-validation. A searched formula has fitted its form too."""
    used = min((count_parameters(tree) + len(tree) / _NODES_PER_PARAMETER) / task.table.count, 0.95)
    return max(task.data.misfit(task.predict(tree)), task.floor(tree)) / (1 - used) ** 2


def _resampled(task: Task, pilot: Nodes) -> tuple[list[list[Node]], float]:
    """The formulas, and the misfit of their average on the rows that each has not seen."""
    genes, rng, rows = GenePool(task), np.random.default_rng(0), len(task.table.y)
    views, trees = list(views_of(task, pilot)), []
    totals, counts = np.zeros(rows), np.zeros(rows)
    for place in range(_RESAMPLES if genes.columns else 0):
        table, around = views[place % len(views)]
        drawn = rng.multinomial(rows, np.full(rows, 1 / rows))
        weights = (drawn + 1e-9) * (1.0 if table.weights is None else table.weights)
        sums = list(
            genes.sums(table.reweighted(weights), _DISTINCT_IN_A_RESAMPLE * task.table.count, _STRICTNESS)
        )
        tree = [*around, *min(sums, key=lambda entry: entry[0])[1]] if sums else task.constant()
        if task.data.misfit(predictions := task.predict(tree)) < math.inf and task.keeps_constraints(tree):
            trees.append(tree)
            totals, counts = totals + predictions * (drawn == 0), counts + (drawn == 0)
    unseen = np.where(counts > 0, totals / np.maximum(counts, 1), task.data.best_constant)
    return trees, task.data.misfit(unseen) if trees else math.inf


def choose_ensemble(task: Task, found: Sequence[Sequence[Node]], of_any_form: bool) -> Ensemble:
    """`found` has the search's formulas, best first."""
    host, trees = task.hosting(found[:_MOST_FOUND])
    misfits = np.array([_expected_misfit(host, tree) for tree in trees])
    if misfits[0] < 1e-20:
        return Ensemble([model_of(trees[0], host)])
    sample = task.sample(_RESAMPLED_ROWS)
    pilot = next((tuple(tree) for tree in found if task.hosting([tree])[0] is task), tuple(task.constant()))
    resampled, unseen_misfit = _resampled(sample, pilot) if of_any_form else ([], math.inf)
    # The two kinds start with equal weight, and within each so do the members.
    every = np.append(misfits, np.full(len(resampled), unseen_misfit))
    weights = np.exp(-np.log(every / every.min()) / math.log(_TOLERATED_MISFIT))
    weights[: len(trees)] /= weights[: len(trees)].sum() / weights[: len(trees)].max()
    weights[len(trees) :] /= max(len(resampled), 1)
    kept = np.flatnonzero(weights > _LEAST_WEIGHT * weights.max())
    return Ensemble([model_of([*trees, *resampled][i], host) for i in kept], weights[kept].tolist())
