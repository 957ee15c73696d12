"""The cost of a formula that runs far off on new rows which resemble the training rows.

A new row is unusual in two ways. It may combine ordinary values in a new manner, and each of its inputs
lies beyond the highest of n training values once in n + 1 times, and as often below the lowest.
"""

import math
from collections.abc import Sequence

import numpy as np

from ..data.derived import is_measured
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
# In ranges of the target, beyond its ends: what is harmless on a row in a tail, and what is wild on any row.
_HARMLESS, _WILD = 0.5, 10.0


def cost_of_risk(candidate: Candidate, task: Task) -> float:
    """That of a pole, in proportion to the error that the formula leaves. So a law pays next to nothing."""
    return POLE_COST_PER_ROW * task.table.count * math.sqrt(min(candidate.misfit, 1.0))


def crossed_rows(table: Table) -> np.ndarray:
    """Each has some measured inputs from any other row: ordinary values, in a combination that may be new."""
    X, rng = table.X, np.random.default_rng(0)
    rows, others = np.split(rng.integers(len(X), size=2 * _CROSSED_ROWS), 2)
    crossed = X[rows]
    is_crossed = rng.random(crossed.shape) < _CROSSED_SHARE
    is_crossed[:, [not is_measured(name) for name in table.names]] = False
    crossed[is_crossed] = X[others][is_crossed]
    return crossed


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
        for rows, moved in ((lowest, below), (highest, _beyond(values[highest]))):
            parts.append(table.X[rng.choice(rows, _ROWS_PER_TAIL)])
            parts[-1][:, column] = moved
    return np.vstack(parts)


def blow_up_costs(candidates: Sequence[Candidate], task: Task) -> list[float]:
    """The whole cost of a risk for a wild value on a crossed row, or else a share of it for errors in the tails.

    That share is the NMSE that those errors are expected to add. Log-odds may be of any size, and pay nothing.
    """
    table = task.sample(_SAMPLED_ROWS).table
    low, high = table.y.min(), table.y.max()
    if not task.likelihood.may_exceed or low == high:
        return [0.0] * len(candidates)
    used = {node.column.position for c in candidates for node in c.tree if isinstance(node, Variable)}
    crossed, in_tails = crossed_rows(table), rows_in_tails(table, sorted(used))

    def ranges_off(candidate: Candidate, rows: np.ndarray) -> np.ndarray:
        values = evaluate(candidate.tree, rows.T, len(rows))
        return np.maximum(low - values, values - high) / (high - low)

    def share(candidate: Candidate) -> float:
        if (ranges_off(candidate, crossed) > _WILD).any():
            return 1.0
        errors = np.clip(np.nan_to_num(ranges_off(candidate, in_tails), nan=math.inf) - _HARMLESS, 0, _WILD)
        squares = np.sum(errors**2) / _ROWS_PER_TAIL / (len(task.table.y) + 1)
        return min(float(squares * ((high - low) / table.target_moments()[1]) ** 2), 1.0)

    return [share(candidate) * cost_of_risk(candidate, task) for candidate in candidates]
