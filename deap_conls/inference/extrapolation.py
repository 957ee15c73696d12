"""The costs of a formula that is unsafe on new rows which resemble the training rows.

A fitted formula's variance at a point is the noise's times that point's leverage. On the rows, leverages
average p/n whatever the formula. A formula that is wild between the rows, or that hangs on single ones,
shows in far larger leverages on rows mixed from near neighbours, and on each row when it is left out.
"""

import math
from collections.abc import Sequence

import numpy as np

from ..data.derived import is_measured
from ..data.tables import Table
from ..fitting.covariance import unit_columns
from ..fitting.criterion import POLE_COST_PER_ROW
from ..fitting.forms.form import Form
from ..fitting.task import Candidate, Task
from ..trees.evaluation import evaluate
from ..trees.structural_numbers import is_fitted

_SAMPLED_ROWS, _MIXED_ROWS = 4000, 1024
_NEIGHBOURS, _MOST_COLUMNS = 8, 30


# A variance below this share of the target's variance harms no prediction, however small the noise is.
_HARMLESS = 0.01
# A crossed row has this share of its inputs from another row. A value this many of the target's ranges beyond it is wild.
_CROSSED_ROWS, _CROSSED_SHARE, _WILD = 4096, 0.3, 10.0


def mixed_rows(table: Table) -> np.ndarray:
    """Each input is a row's, or a near neighbour's, or for a measured one anything between."""
    from scipy.spatial.distance import cdist

    X, rng = table.X, np.random.default_rng(0)
    ranks = np.column_stack([np.searchsorted(np.sort(column), column) for column in X.T[:_MOST_COLUMNS]])
    sources = np.arange(_MIXED_ROWS) % len(X)
    distances = cdist(ranks[:_MIXED_ROWS], ranks[:_MIXED_ROWS], "sqeuclidean")
    near = np.argpartition(distances, min(_NEIGHBOURS, len(distances) - 1), axis=1)[:, : _NEIGHBOURS + 1]
    partners = near[sources, rng.integers(near.shape[1], size=_MIXED_ROWS)]
    shares = np.clip(rng.uniform(-1, 2, (_MIXED_ROWS, X.shape[1])), 0, 1)
    shares = np.where([is_measured(name) for name in table.names], shares, 0.0)
    return X[sources] + shares * (X[partners] - X[sources])


def crossed_rows(table: Table) -> np.ndarray:
    """Each has some measured inputs from any other row: ordinary values, in a combination that may be new."""
    X, rng = table.X, np.random.default_rng(0)
    rows, others = np.split(rng.integers(len(X), size=2 * _CROSSED_ROWS), 2)
    crossed = X[rows]
    is_crossed = rng.random(crossed.shape) < _CROSSED_SHARE
    is_crossed[:, [not is_measured(name) for name in table.names]] = False
    crossed[is_crossed] = X[others][is_crossed]
    return crossed


def blow_up_costs(candidates: Sequence[Candidate], task: Task) -> list[float]:
    rows = task.sample(_SAMPLED_ROWS)
    crossed, scale = crossed_rows(rows.table), task.table.count / rows.table.count
    return [scale * _blow_up_cost(candidate, rows, crossed) for candidate in candidates]


def leverage_costs(candidates: Sequence[Candidate], task: Task) -> list[float]:
    rows = task.sample(_SAMPLED_ROWS)
    mixed, scale = mixed_rows(rows.table), task.table.count / rows.table.count
    return [scale * _leverage_cost(candidate, rows, mixed) for candidate in candidates]


def _blow_up_cost(candidate: Candidate, task: Task, crossed: np.ndarray) -> float:
    """A formula that runs far off on a crossed row pays as for a pole, in proportion to the error that it leaves.

    A law may well run off where its inputs never go together, but then it leaves little. Log-odds may be of any size.
    """
    if not task.likelihood.may_exceed or not candidate.misfit < math.inf:
        return 0.0
    y, values = task.table.y, evaluate(candidate.tree, crossed.T, len(crossed))
    is_wild = np.ptp(y) > 0 and (np.maximum(y.min() - values, values - y.max()) > _WILD * np.ptp(y)).any()
    return POLE_COST_PER_ROW * task.table.count * math.sqrt(min(candidate.misfit, 1.0)) if is_wild else 0.0


def _leverage_cost(candidate: Candidate, task: Task, mixed: np.ndarray) -> float:
    """The nats that the formula would lose on as many new rows, beyond what its count of numbers lets one expect."""
    tree, table, predictions = candidate.tree, task.table, task.predict(candidate.tree)
    numbers = [i for i, node in enumerate(tree) if is_fitted(node)]
    misfit, _, roots = task.data.weigh(predictions)
    if not numbers or not task.floor(tree) < misfit < math.inf:
        return 0.0
    form, values = (
        Form(tree, {i: k for k, i in enumerate(numbers)}),
        np.array([tree[i].number for i in numbers]),
    )
    on_rows, between = form.jacobian(values, table.X), form.jacobian(values, mixed)
    scaled, norms = unit_columns(on_rows * roots[:, None])
    # Weights that share a scale are held by it, as if by one more row each.
    spreads = np.linalg.norm(scaled - np.outer(roots, roots @ scaled / (roots @ roots)), axis=0)
    holding = np.diag(
        np.isin(numbers, candidate.shared.positions) * spreads / math.sqrt(candidate.shared.variance)
    )
    left, singular, right = np.linalg.svd(np.vstack([scaled, holding]), full_matrices=False)
    kept = singular > 1e-9 * singular[0]
    copies = table.frequencies if table.counts_rows else table.repeats  # of which only one is left out
    leverages = np.minimum(np.sum(left[: len(roots), kept] ** 2, axis=1) / copies, 1 - 1e-6)
    # In units of the target's deviation, or for classes of a typical spread of log-odds.
    unit = table.target_moments()[1] if task.likelihood.may_exceed else 4.0
    factor = right[kept].T / singular[kept] / norms[:, None] * (math.sqrt(misfit / table.count) / unit)
    variances, mixed_variances = (np.sum((slopes @ factor) ** 2, axis=1) for slopes in (on_rows, between))
    excess = table.mean(variances * leverages / (1 - leverages)) + max(
        mixed_variances.mean() - table.mean(variances), 0
    )
    error = table.nmse(task.likelihood.mean_of(predictions)) + _HARMLESS
    return table.count * min(0.5 * math.log1p(np.nan_to_num(excess, nan=1e300) / error), POLE_COST_PER_ROW)
