"""The kinds of noise that a table may have, and the terms on which every fit compares them.

Each candidate gets its own best fit, and is judged by its likelihood plus the cost of stating it.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ..data.tables import Table
from ..fitting.dataset import Dataset
from ..fitting.likelihoods import Likelihood, Poisson, Relative, Robust, RobustRelative, cost_of_a_setting
from ..fitting.likelihoods.gaps import UNKNOWN_IF_MISSING, IfMissing

_GOLDEN_SECTION = (math.sqrt(5) - 1) / 2
_DISCRETE = 0.2  # the share of the rows
_FEWEST_TIES = 5
_WIDE_RATIO = 3.0
_LEAST_SHARE_OF_EVIDENCE = 0.25  # that the weights leave of the rows
_LEAST_COMPARED_MEASUREMENTS = 4000


def _may_be_counts(table: Table) -> bool:
    """Whole numbers from 0 up, but not just yes and no, multiples of ten, or means with their precisions."""
    y = table.y
    are_means = table.has_precisions and not table.holds_counts
    if table.sigma is not None or are_means or y.min() < 0 or not 1 < y.max() < 2**53:
        return False
    return not (y % 1).any() and np.gcd.reduce(y.astype(np.int64)) == 1


def _spans_factors(y: np.ndarray) -> bool:
    """Whether most targets have one sign, and sizes so unlike that heavy tails of one size would not do."""
    small, large = np.quantile(y * np.sign(np.median(y)), [0.1, 0.9])
    return bool(0 < _WIDE_RATIO * small < large)


def automatic_noises(table: Table) -> list[Likelihood]:
    """The first is the plainest, and holds until another is shown to be better."""
    noises = [Likelihood()]
    if table.sigma_x:
        return noises
    rows = table.measurements(100_000)
    measured = table.y[rows if table.censored is None else rows[table.censored[rows] == 0]]
    commonest = int(np.unique(measured, return_counts=True)[1].max(initial=0))
    # Where many rows share one target, or a few have most of the weight, these would fit those rows alone.
    has_many_ties = commonest >= max(_FEWEST_TIES, _DISCRETE * len(measured))
    if not has_many_ties and table.evidence >= _LEAST_SHARE_OF_EVIDENCE * table.count:
        noises += [Robust(), Relative()] if table.sigma is None else [Robust()]
        if table.sigma is None and _spans_factors(measured):
            noises.append(RobustRelative())
    if _may_be_counts(table):
        noises.append(Poisson(may_clump=True))
    return [noise for noise in noises if noise.is_normal or (table.times is None and table.censored is None)]


def cost_of_noise(noise: Likelihood, noises: Sequence[Likelihood], table: Table) -> float:
    """Any but the expected noise is one more thing to state, and costs what a fitted number does.

    Whole numbers that start at 0 are expected to be counts. Others may well be rounded readings.
    """
    settings = (noise.name != noises[0].name) + noise.settings
    if table.holds_counts and any(other.is_discrete for other in noises):
        settings = 0 if noise.is_discrete else 1 + settings
    return cost_of_a_setting(table) * settings


def _is_rounded(values: np.ndarray) -> bool:
    """Whether they are all whole steps apart."""
    steps = np.diff(np.unique(values))
    return np.allclose(steps / steps.min(), np.round(steps / steps.min()), 0, 1e-3)


def _with_ties_spread(table: Table) -> Table:
    """Equal targets, spread evenly over the span that holds as many other rows, or over one step of their rounding.

    A density can grow without limit on a value that many rows share, such as 0 or a whole number.
    That would say nothing about the noise, and would make outliers of all the other rows.
    """
    ordered = np.sort(table.y)
    first, last = np.searchsorted(ordered, table.y, "left"), np.searchsorted(ordered, table.y, "right") - 1
    reach = (last - first + 1) // 2
    widths = ordered[np.minimum(last + reach, len(ordered) - 1)] - ordered[np.maximum(first - reach, 0)]
    if np.ptp(ordered) and (_may_be_counts(table) or (np.mean(reach > 0) > 0.5 and _is_rounded(ordered))):
        widths = np.minimum(widths, np.diff(np.unique(ordered)).min())
    # Two or three equal targets come from a symmetric law on a grid as often as from rounding.
    widths = np.where((reach > 1) & (True if table.censored is None else table.censored == 0), widths, 0.0)
    return replace(table, y=table.y + widths * (np.arange(len(ordered)) * _GOLDEN_SECTION % 1 - 0.5))


class Comparison:
    """A table's measurements, in a form on which densities and probabilities can be compared.

    Attributes
    ----------
    rows
        Each measurement's row in the table.
    """

    def __init__(self, table: Table, noises: Sequence[Likelihood]) -> None:
        most = max(len(table.y), _LEAST_COMPARED_MEASUREMENTS)
        self._table, self._noises = table, noises
        self._measurements = table.unmerged(most)
        self._spread = _with_ties_spread(self._measurements)
        self.rows = np.arange(len(table.y)) if self._measurements is table else table.measurements(most)

    def table_for(self, noise: Likelihood) -> Table:
        return self._measurements if noise.is_discrete else self._spread

    def calibrated(
        self, noise: Likelihood, predictions: np.ndarray, if_missing: IfMissing = UNKNOWN_IF_MISSING
    ) -> Likelihood:
        """The predictions are for the rows of the table."""
        table = self.table_for(noise)
        return noise.calibrated(
            table, predictions[self.rows], {column: own[self.rows] for column, own in if_missing.items()}
        )

    def cost(self, data: Dataset, misfit: float) -> float:
        """What a fit with this misfit on `table_for` its noise pays beside its own nats."""
        cost = cost_of_noise(data.likelihood, self._noises, self._table)
        if data.likelihood.is_discrete and misfit < math.inf:
            # Relative weights leave counts less evidence than they have rows, and a density all of them.
            cost += data.nats(misfit) * (data.table.count / data.count - 1)
        return cost
