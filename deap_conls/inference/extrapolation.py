"""The cost of a formula that runs far off on new rows which resemble the training rows.

A new row is unusual in two ways. It may combine ordinary values in a new manner, and each of its inputs
lies beyond the highest of n training values once in n + 1 times, and as often below the lowest.
"""

import math
from collections.abc import Sequence

import numpy as np

from ..data.derived import is_measured, source_of
from ..data.tables import Table
from ..fitting.criterion import POLE_COST_PER_ROW
from ..fitting.task import Candidate, Task
from ..trees.evaluation import evaluate
from ..trees.nodes import Variable

_SAMPLED_ROWS = 4000
# A crossed row has this share of its inputs from another row.
_CROSSED_ROWS, _CROSSED_SHARE = 4096, 0.3
_ROWS_PER_TAIL = 32
_FEWEST_VALUES = 5  # a column with fewer is a design or a rating, which has no tails
_WILD = 10.0  # ranges of the target beyond its ends
# A law may have a pole just beyond the rows, so the cost of the tails has a limit.
_MOST_DOUBLINGS = 4.0
# A precise formula that goes on a little beyond the target's range is probably right to do so.
_HARMLESS_NMSE = 0.01


def cost_of_risk(candidate: Candidate, task: Task) -> float:
    """That of a pole, in proportion to the error that the formula leaves. So a law pays next to nothing."""
    return POLE_COST_PER_ROW * task.table.count * math.sqrt(min(candidate.misfit, 1.0))


def crossed_rows(table: Table) -> np.ndarray:
    """Each has some columns from any other row: ordinary values, in a combination that may be new."""
    X, rng = table.X, np.random.default_rng(0)
    rows, others = np.split(rng.integers(len(X), size=2 * _CROSSED_ROWS), 2)
    # The inputs that are read off one column, such as a category's levels, move together.
    columns, column_of_input = np.unique([str(source_of(name)) for name in table.names], return_inverse=True)
    is_crossed = rng.random((_CROSSED_ROWS, len(columns))) < _CROSSED_SHARE
    return np.where(is_crossed[:, column_of_input], X[others], X[rows])


def _beyond(extremes: np.ndarray) -> np.ndarray:
    """Quantiles of an exponential tail past the first of these values, which are the most extreme in order."""
    mean_excess = np.mean(extremes[:-1] - extremes[-1])
    return extremes[0] - mean_excess * np.log((np.arange(_ROWS_PER_TAIL) + 0.5) / _ROWS_PER_TAIL)


def rows_in_tails(table: Table, columns: Sequence[int]) -> np.ndarray:
    """For both ends of each column, the rows nearest to that end, moved beyond it. A positive column stays so."""
    rng, nearest = np.random.default_rng(0), max(2, round(math.sqrt(len(table.y)))) + 1
    parts = [table.X[:0]]
    for column in columns:
        values = table.X[:, column]
        if not is_measured(table.names[column]) or len(np.unique(values)) < _FEWEST_VALUES:
            continue
        order = np.argsort(values, kind="stable")
        lowest, highest = order[:nearest], order[::-1][:nearest]
        below = np.exp(_beyond(np.log(values[lowest]))) if values.min() > 0 else _beyond(values[lowest])
        if values.min() == 0:  # a time or a dose that starts at 0 goes no lower
            below = np.zeros(_ROWS_PER_TAIL)
        for rows, moved in ((lowest, below), (highest, _beyond(values[highest]))):
            parts.append(table.X[rng.choice(rows, _ROWS_PER_TAIL)])
            parts[-1][:, column] = moved
    return np.vstack(parts)


def blow_up_costs(candidates: Sequence[Candidate], task: Task) -> list[float]:
    """One risk for a wild or impossible value on a crossed row, and one each time that the tails double the error.

    In the tails, whatever lies outside the target's range counts as an error. Log-odds may be of any size, and pay nothing.
    """
    # Equal rows count one by one, since a value that many of them share is the end of a design, and has no tail.
    table = task.sample(_SAMPLED_ROWS).table.unmerged(_SAMPLED_ROWS)
    low, high = table.y.min(), table.y.max()
    if not task.likelihood.may_exceed or low == high:
        return [0.0] * len(candidates)
    used = {node.column.position for c in candidates for node in c.tree if isinstance(node, Variable)}
    crossed, in_tails = crossed_rows(table), rows_in_tails(table, sorted(used))

    def excess(values: np.ndarray) -> np.ndarray:
        return np.maximum(np.maximum(low - values, values - high), 0.0)

    def is_wild(candidate: Candidate) -> bool:
        values = evaluate(candidate.tree, crossed.T, len(crossed))
        if task.likelihood.needs_positive_predictions and (values < 0).any():
            return True
        return bool((excess(values) > _WILD * (high - low)).any())

    def doublings(candidate: Candidate) -> float:
        values = evaluate(candidate.tree, in_tails.T, len(in_tails))
        errors = excess(values) / table.target_moments()[1]
        if (
            task.likelihood.is_logarithmic and low > 0
        ):  # under relative noise, the wrong sign is no small error
            errors = np.maximum(errors, values < 0)
        added_nmse = float(np.sum(errors**2)) / _ROWS_PER_TAIL / (task.table.count + 1)
        if math.isnan(added_nmse):
            return _MOST_DOUBLINGS
        nmse = min(max(candidate.misfit, _HARMLESS_NMSE), 1.0)
        return min(math.log2(1 + added_nmse / nmse), _MOST_DOUBLINGS)

    return [(is_wild(c) + doublings(c)) * cost_of_risk(c, task) for c in candidates]
