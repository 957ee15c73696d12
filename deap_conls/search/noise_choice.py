"""Which likelihood suits the data best, given the best formulas so far."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from ..data.tables import Table
from ..fitting.likelihoods import LIKELIHOODS, Likelihood, Loss, gaps_of
from ..fitting.likelihoods.gaps import predictions_if_missing
from ..fitting.task import Candidate, Task
from ..inference.noise_candidates import Comparison, automatic_noises
from ..rewriting.simplifier import Simplifier
from ..trees.evaluation import evaluate
from ..trees.nodes import Nodes, Variable
from ..trees.structural_numbers import holding

# Over this range of sizes, a fit that is exact under squared error has six digits right in every row.
_RANGE_SEEN_BY_SQUARES = 1e6
# Neighbouring rows' residuals that correlate more than this are the formula's error, and no noise.
_SYSTEMATIC = 0.2
# Least squares gives all rows a say while the large targets are at most this many times the small ones.
_RANGE_STEERED_BY_SQUARES = 300.0


def noises_for(loss: Loss, table: Table) -> list[Likelihood]:
    """The noises to choose from. A named one is listed if it has settings to fit: a floor, or the scatter of rows with gaps."""
    if loss == "auto":
        return automatic_noises(table)
    named = LIKELIHOODS.get(loss) if isinstance(loss, str) else None
    return [named] if named is not None and named.has_settings_for(table) else []


def _best_under(task: Task, trees: Sequence[Nodes], iterations: int) -> Candidate:
    candidates = []
    for tree, misfit in task.fit([holding(tree) for tree in trees], iterations):
        candidates.append(task.scored(tree))
        if misfit == math.inf:  # as where least squares has let the mean of counts go below 0
            with suppress(ValueError):  # past a formula's limits
                candidates.append(Simplifier(task).fold(task.with_scaling(tree), iterations))
    return min(candidates, key=lambda candidate: candidate.score)


def is_systematic(task: Task, tree: Nodes) -> bool:
    """Whether a row's residual foretells its nearest neighbour's. The largest residuals count most."""
    from scipy.spatial import KDTree

    rows = task.sample(1000)
    used = sorted({node.column.position for node in tree if isinstance(node, Variable)}) or slice(None)
    ranks = rows.table.X[:, used].argsort(axis=0, kind="stable").argsort(axis=0)
    residuals = np.nan_to_num(rows.data.weigh(rows.predict(tree))[1])
    if len(residuals) < 2:
        return False
    neighbours = KDTree(ranks).query(ranks, 2)[1][:, 1]
    by_chance = 2 / math.sqrt(len(residuals))
    if residuals @ residuals[neighbours] > max(_SYSTEMATIC, by_chance) * (residuals @ residuals):
        return True
    # What a column that the formula lacks would explain is no noise either. There are many, so the bar is higher.
    ordered = residuals[rows.table.X.argsort(axis=0, kind="stable")]
    alike = np.sum(ordered[1:] * ordered[:-1], axis=0).max()
    return bool(alike > max(_SYSTEMATIC, 2 * by_chance) * (residuals @ residuals))


def _noises_that_may_steer(task: Task, noises: Sequence[Likelihood], leader: Nodes) -> list[Likelihood]:
    """What an imperfect formula misses is heavy-tailed too, and a search that took that for outliers
    would ignore the rows that show it the way."""
    sizes = np.abs(task.table.y)
    is_wide = sizes.max() > _RANGE_STEERED_BY_SQUARES * np.quantile(sizes, 0.1)
    least_squares = task.under(Likelihood())
    if not is_systematic(least_squares, tuple(least_squares.fit([holding(leader)], 5)[0][0])):
        return list(noises)
    return [
        noise
        for noise in noises
        if noise == Likelihood() or (is_wide and noise.is_logarithmic) or type(noise) is type(task.likelihood)
    ]


def likeliest_noise(
    task: Task, noises: Sequence[Likelihood], trees: Sequence[Nodes], steering: bool = False
) -> tuple[Likelihood, list[Nodes]]:
    """The noise under which some tree scores best, and the best tree under each. The first tree leads now."""
    if steering and len(noises) > 1:
        noises = _noises_that_may_steer(task, noises, trees[0])
        if noises == [Likelihood()] and not gaps_of(task.table):
            return noises[0], []
    comparison, results = Comparison(task.table, noises), []

    def calibrated(noise: Likelihood, tree: Nodes) -> Likelihood:
        if_missing = predictions_if_missing(task.table, lambda inputs: evaluate(tree, inputs.T, len(inputs)))
        return comparison.calibrated(noise, task.predict(tree), if_missing)

    for noise in noises:
        likelihood = calibrated(noise, trees[0])
        best = _best_under(task.under(likelihood), trees, 10)
        if noise.is_logarithmic and not steering:
            # The leader's errors on small targets pass for a floor, under which the leader would win again.
            best = min(best, _best_under(task.under(noise), trees, 10), key=lambda candidate: candidate.score)
        if (again := calibrated(noise, best.tree)) != likelihood:
            likelihood, best = again, _best_under(task.under(again), [best.tree], 6)
        compared = replace(task, table=comparison.table_for(noise), loss=likelihood)
        there = compared.scored(best.tree)
        results.append((there.score + comparison.cost(compared.data, there.misfit), likelihood, best))
    _, winner, best = min(results, key=lambda result: result[0])
    sizes, least_squares = np.abs(task.table.y), results[0][2]
    is_narrow = sizes.max() <= _RANGE_SEEN_BY_SQUARES * sizes.min(initial=math.inf, where=sizes > 0)
    if is_narrow and task.is_exact(least_squares.tree, least_squares.misfit):
        winner = results[0][1]  # there is no noise to have a kind
    return winner, [result[2].tree for result in results]
