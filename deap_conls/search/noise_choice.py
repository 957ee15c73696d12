"""Which likelihood suits the data best, given the best formulas so far."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ..data.tables import Table
from ..fitting.likelihoods import Likelihood, Relative, Robust
from ..fitting.task import Candidate, Task
from ..trees.nodes import Nodes
from ..trees.structural_numbers import holding

_GOLDEN_SECTION = (math.sqrt(5) - 1) / 2
# Over this range of sizes, a fit that is exact under squared error has six digits right in every row.
_RANGE_SEEN_BY_SQUARES = 1e6


def automatic_rivals(table: Table) -> list[Likelihood]:
    """The first is the plainest, and holds until another is shown to be better."""
    return [Likelihood(), Robust()] + [Relative()] * (table.sigma is None)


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
    widths = np.where(reach > 1, widths, 0.0)
    return replace(table, y=table.y + widths * (np.arange(len(ordered)) * _GOLDEN_SECTION % 1 - 0.5))


def _best_under(task: Task, trees: Sequence[Nodes], iterations: int) -> Candidate:
    fitted = task.fit([holding(tree) for tree in trees], iterations)
    return min((task.judge(tree) for tree, _ in fitted), key=lambda candidate: candidate.score)


def likeliest_noise(
    task: Task, rivals: Sequence[Likelihood], trees: Sequence[Nodes]
) -> tuple[Likelihood, list[Nodes]]:
    """The rival under which some tree scores best, and each rival's best tree. The first tree leads now."""
    spread = replace(task, table=_with_ties_spread(task.table))
    verdicts = []
    for rival in rivals:
        likelihood = rival.calibrated(spread.table, task.predict(trees[0]))
        best = _best_under(task.under(likelihood), trees, 15)
        likelihood = rival.calibrated(spread.table, task.predict(best.tree))
        best = _best_under(task.under(likelihood), [best.tree], 10)
        # Any but the plainest noise is one more thing to state, and costs what a fitted number does.
        premium = 0.0 if rival == rivals[0] else 1 + 0.5 * math.log(task.table.count)
        verdicts.append((spread.under(likelihood).judge(best.tree).score + premium, likelihood, best))
    _, winner, best = min(verdicts, key=lambda verdict: verdict[0])
    sizes, plain = np.abs(task.table.y), verdicts[0][2]
    is_narrow = sizes.max() <= _RANGE_SEEN_BY_SQUARES * sizes.min(initial=math.inf, where=sizes > 0)
    if is_narrow and task.is_exact(plain.tree, plain.misfit):
        winner = verdicts[0][1]  # there is no noise to have a kind
    return winner, [verdict[2].tree for verdict in verdicts]
