"""Which likelihood suits the data best, given the best formulas so far."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ..data.tables import Table
from ..fitting.likelihoods import (
    LIKELIHOODS,
    Absolute,
    Likelihood,
    Loss,
    Relative,
    Robust,
    cost_of_a_setting,
    gaps_of,
)
from ..fitting.task import Candidate, Task
from ..trees.nodes import Nodes, Variable
from ..trees.structural_numbers import holding

_GOLDEN_SECTION = (math.sqrt(5) - 1) / 2
# Over this range of sizes, a fit that is exact under squared error has six digits right in every row.
_RANGE_SEEN_BY_SQUARES = 1e6
# Neighbouring rows' residuals that correlate more than this are the formula's error, and no noise.
_SYSTEMATIC = 0.2
_DISCRETE = 0.2  # the share of the rows
_FEWEST_TIES = 5
_LEAST_SHARE_OF_EVIDENCE = 0.25  # that the weights leave of the rows
# Least squares gives all rows a say while the large targets are at most this many times the small ones.
_RANGE_STEERED_BY_SQUARES = 300.0


def automatic_noises(table: Table) -> list[Likelihood]:
    """The first is the plainest, and holds until another is shown to be better."""
    if table.sigma_x:
        return [Likelihood()]
    rows = table.measurements(100_000)
    measured = table.y[rows if table.censored is None else rows[table.censored[rows] == 0]]
    commonest = int(np.unique(measured, return_counts=True)[1].max(initial=0))
    # Where many rows share one target, as with yes and no, the other likelihoods would fit that value alone.
    if commonest >= max(_FEWEST_TIES, _DISCRETE * len(measured)):
        return [Likelihood()]
    # They would do the same with the few rows that have most of the weight.
    if table.evidence < _LEAST_SHARE_OF_EVIDENCE * table.count:
        return [Likelihood()]
    noises = [Likelihood(), Robust()] if table.sigma is not None else [Likelihood(), Robust(), Relative()]
    return [noise for noise in noises if noise.is_normal or (table.times is None and table.censored is None)]


def noises_for(loss: Loss, table: Table) -> list[Likelihood]:
    """The noises to choose from. A named one is listed if it has settings to fit: a floor, or the scatter of rows with gaps."""
    if loss == "auto":
        return automatic_noises(table)
    has_settings = loss == Relative.name or (
        loss in (Likelihood.name, Robust.name, Absolute.name) and bool(gaps_of(table))
    )
    return [LIKELIHOODS[str(loss)]] if has_settings else []


def _with_ties_spread(table: Table) -> Table:
    """Equal targets, spread evenly over the span that holds as many other rows.

    A density can grow without limit on a value that many rows share, such as 0 or a whole number.
    That would say nothing about the noise, and would make outliers of all the other rows.
    """
    ordered = np.sort(table.y)
    first, last = np.searchsorted(ordered, table.y, "left"), np.searchsorted(ordered, table.y, "right") - 1
    reach = (last - first + 1) // 2
    widths = ordered[np.minimum(last + reach, len(ordered) - 1)] - ordered[np.maximum(first - reach, 0)]
    # Two or three equal targets come from a symmetric law on a grid as often as from rounding.
    widths = np.where((reach > 1) & (True if table.censored is None else table.censored == 0), widths, 0.0)
    return replace(table, y=table.y + widths * (np.arange(len(ordered)) * _GOLDEN_SECTION % 1 - 0.5))


def _best_under(task: Task, trees: Sequence[Nodes], iterations: int) -> Candidate:
    fitted = task.fit([holding(tree) for tree in trees], iterations)
    return min((task.scored(tree) for tree, _ in fitted), key=lambda candidate: candidate.score)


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
        if noise == Likelihood()
        or (is_wide and isinstance(noise, Relative))
        or type(noise) is type(task.likelihood)
    ]


def cost_of_noise(noise: Likelihood, noises: Sequence[Likelihood], task: Task) -> float:
    """Any but the plainest noise is one more thing to state, and costs what a fitted number does."""
    return cost_of_a_setting(task.table) * ((noise.name != noises[0].name) + len(noise.gap_ratios))


def likeliest_noise(
    task: Task, noises: Sequence[Likelihood], trees: Sequence[Nodes], steering: bool = False
) -> tuple[Likelihood, list[Nodes]]:
    """The noise under which some tree scores best, and the best tree under each. The first tree leads now."""
    if steering and len(noises) > 1:
        noises = _noises_that_may_steer(task, noises, trees[0])
        if noises == [Likelihood()] and not gaps_of(task.table):
            return noises[0], []
    spread = replace(task, table=_with_ties_spread(task.table.unmerged(max(len(task.table.y), 4000))))
    results = []
    for noise in noises:
        likelihood = noise.calibrated(spread.table, spread.predict(trees[0]))
        best = _best_under(task.under(likelihood), trees, 10)
        if (again := noise.calibrated(spread.table, spread.predict(best.tree))) != likelihood:
            likelihood, best = again, _best_under(task.under(again), [best.tree], 6)
        score = spread.under(likelihood).scored(best.tree).score + cost_of_noise(noise, noises, task)
        results.append((score, likelihood, best))
    _, winner, best = min(results, key=lambda result: result[0])
    sizes, least_squares = np.abs(task.table.y), results[0][2]
    is_narrow = sizes.max() <= _RANGE_SEEN_BY_SQUARES * sizes.min(initial=math.inf, where=sizes > 0)
    if is_narrow and task.is_exact(least_squares.tree, least_squares.misfit):
        winner = results[0][1]  # there is no noise to have a kind
    return winner, [result[2].tree for result in results]
