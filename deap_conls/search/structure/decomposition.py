"""Finds inputs that act only as a factor, or only together: through a sum, a difference, a product or a ratio.

The slopes of a surrogate propose such a symmetry, and a surrogate in the fewer inputs tests it: if
the symmetry is true, that predicts unseen rows at least as well (after AI Feynman, by Udrescu and Tegmark).
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from itertools import permutations

import numpy as np

from ...data.derived import is_measured
from ...fitting.task import Task
from ...trees.building import Expression, fixed, variable_of
from ...trees.evaluation import evaluate
from ...trees.nodes import Nodes, Variable
from ..noise_choice import is_systematic
from ..schedule.strands import spare_numbers
from .reduction import Reduction
from .surrogate import Surrogate

ROWS = 500
_FEWEST_ROWS = 60
_MOST_TERMS = 230
_MOST_COLUMNS = 10
_TESTED = 3
# A surrogate's error varies by about this factor when nothing real has changed.
_ALLOWED_LOSS = 1.08
# A surrogate that misses by more than this share of the target's scatter has no slopes to go by.
_LARGEST_USEFUL_ERROR = 0.25
# A formula has a symmetry if it breaks it by less than this share of what it misses anyway.
_ALLOWED_BREACH = 0.5
# Of two ways to write one symmetry, the plainer one wins: a proposal's error grows by these shares.
_PENALTY_FOR_AN_EXPONENT = 0.2
_PENALTY_FOR_A_ROOT = 0.2
_PENALTY_FOR_A_FACTOR = 0.1
_FEW_INPUTS = 4
_EXPONENTS = (1.0, -1.0, 2.0, -2.0, 0.5, -0.5, 3.0, -3.0)


def _root_weights(rows: Task) -> np.ndarray:
    return np.sqrt(rows.likelihood.row_weights(rows.table, None))


class _ReducedRows:
    """The rows under a reduction. A target of one sign is seen in logarithms, where factors add."""

    def __init__(self, task: Task, reduction: Reduction) -> None:
        self.reduction = reduction
        y = task.table.y
        factor = reduction.factor_on(task)
        X = np.array([task.predict(part.tree) for part in reduction.inputs]).reshape(-1, len(y)).T
        roots = _root_weights(task)
        ratios = y / factor
        sign = math.copysign(1.0, float(np.median(ratios)))
        self.in_logarithms = bool(np.quantile(sign * ratios, 0.05) > 0)
        if self.in_logarithms:
            self.target = np.log(np.maximum(sign * ratios, 1e-300))
            # The few rows of the other sign have no logarithm, and so get no weight.
            self.roots = np.where(sign * ratios > 0, roots * np.abs(y), 0.0)
        else:
            self.target = ratios
            self.roots = roots * np.abs(factor)
        self.X = X
        self.ratios = ratios

    @cached_property
    def error(self) -> float:
        is_finite = np.isfinite(self.X).all() and np.isfinite(self.target * self.roots).all()
        return self.surrogate.error if is_finite else math.inf

    def allowed_error(self, scatter: float) -> float:
        """Up to this, a simpler surrogate predicts as well."""
        return _ALLOWED_LOSS * self.error + 1e-11 * scatter

    @cached_property
    def surrogate(self) -> Surrogate:
        """In the inputs' logarithms or, if there are few, also in the inputs themselves."""
        terms = min(_MOST_TERMS, len(self.X) // 2)
        kinds = (True, False) if self.X.shape[1] <= _FEW_INPUTS else (True,)
        trials = (Surrogate(self.X, self.target, self.roots, terms, logs) for logs in kinds)
        return min(trials, key=lambda surrogate: surrogate.error)

    def proposals(self, slopes: np.ndarray) -> Iterator[tuple[float, Reduction]]:
        """Each with the error that it would make, by the slopes."""
        inputs, X = self.reduction.inputs, self.X
        slopes = slopes * self.roots
        levels = (1.0 if self.in_logarithms else self.ratios) * self.roots
        for b, (column, part) in enumerate(zip(X.T, inputs, strict=True)):
            yield float(np.linalg.norm(slopes[b]) * column.std()), self._without(b)
            if column.min() > 0 or column.max() < 0 or not self.in_logarithms:
                power, error = _power_in(slopes[b] * column, levels, column)
                if power:
                    yield error, self._without(b, factor=part**power)
        for a, b in permutations(range(len(inputs)), 2):
            if a < b:
                yield from self._sums(a, b, slopes)
            yield from self._products(a, b, slopes, levels)

    def _sums(self, a: int, b: int, slopes: np.ndarray) -> Iterator[tuple[float, Reduction]]:
        """Two inputs act through their sum if their slopes are equal, and through their difference if opposite."""
        inputs, X = self.reduction.inputs, self.X
        # The larger comes first, so that a difference is positive if it can be.
        first, second = (b, a) if X[:, a].mean() < X[:, b].mean() else (a, b)
        for sign, merged in ((1, inputs[first] + inputs[second]), (-1, inputs[first] - inputs[second])):
            error = float(np.linalg.norm(slopes[b] - sign * slopes[a]) * X[:, b].std())
            yield error, self._without(b, a, merged)

    def _products(
        self, a: int, b: int, slopes: np.ndarray, levels: np.ndarray
    ) -> Iterator[tuple[float, Reduction]]:
        """They act through a*b**exponent if their elasticities have that ratio, up to a factor b**power."""
        inputs, X = self.reduction.inputs, self.X
        exponents = _EXPONENTS if X[:, b].min() > 0 else (1.0,)
        for exponent in exponents:
            power, error = _power_in(slopes[b] * X[:, b] - exponent * slopes[a] * X[:, a], levels, X[:, b])
            merged = inputs[a] * inputs[b] ** exponent if exponent > 0 else inputs[a] / inputs[b] ** -exponent
            penalty = 1.0
            if abs(exponent) != 1:
                penalty += _PENALTY_FOR_AN_EXPONENT
            if exponent % 1:
                penalty += _PENALTY_FOR_A_ROOT
            if power:
                penalty += _PENALTY_FOR_A_FACTOR
            yield error * penalty, self._without(b, a, merged, inputs[b] ** power if power else None)

    def _without(
        self, gone: int, changed: int = -1, to: Expression | None = None, factor: Expression | None = None
    ) -> Reduction:
        inputs = [
            to if k == changed and to else part for k, part in enumerate(self.reduction.inputs) if k != gone
        ]
        old = self.reduction.factor
        return Reduction(inputs, old * factor if old and factor else old or factor)


def _power_in(elasticities: np.ndarray, levels: np.ndarray, column: np.ndarray) -> tuple[float, float]:
    """The power of a column that these slopes amount to, in halves, and the error of taking it for that."""
    power = float(elasticities @ levels / (levels @ levels))
    power = (round(2 * power) / 2 if column.min() > 0 else round(power)) if abs(power) < 20 else 0.0
    return power, float(np.linalg.norm(elasticities - power * levels) * np.log(np.abs(column) + 1e-300).std())


def _inputs_for_a_surrogate(task: Task) -> list[Expression]:
    """The inputs that vary, or none if the table does not suit a surrogate."""
    table = task.table
    varying = [variable_of(table.names, i) for i, (low, high) in enumerate(table.box) if low < high]
    suits = 1 < len(varying) <= _MOST_COLUMNS and len(table.y) >= _FEWEST_ROWS
    return varying if suits and all(map(is_measured, table.names)) else []


def _scatter_of(rows: Task) -> float:
    """The target's, in the units of a surrogate's error."""
    return float(np.mean(np.abs(rows.table.y - np.median(rows.table.y)) * _root_weights(rows)))


def symmetries(task: Task, leader: Nodes) -> Reduction | None:
    if not (inputs := _inputs_for_a_surrogate(task)):
        return None
    rows = task.sample(ROWS)
    first = reduced = _ReducedRows(rows, Reduction(inputs))
    scatter = _scatter_of(rows)
    while reduced.reduction.inputs and reduced.error < math.inf:
        proposals = sorted(
            (p for p in reduced.proposals(reduced.surrogate.slopes()) if p[0] < math.inf),
            key=lambda proposal: proposal[0],
        )
        tested = (_ReducedRows(rows, reduction) for _, reduction in proposals[:_TESTED])
        better = next(
            (smaller for smaller in tested if smaller.error <= reduced.allowed_error(scatter)), None
        )
        if better is None:
            break
        reduced = better
    return (
        reduced.reduction
        if reduced is not first and reduced.error < _LARGEST_USEFUL_ERROR * scatter
        else None
    )


def _slopes_of(tree: Nodes, X: np.ndarray, reduced: _ReducedRows) -> np.ndarray:
    """As a surrogate's, if the reduced target is this formula. Each input is moved by a column that only it has."""
    factor = (reduced.reduction.factor or fixed(1.0)).tree
    in_factor = {node.column.position for node in factor if isinstance(node, Variable)}
    slopes = []
    for part, here in zip(reduced.reduction.inputs, reduced.X.T, strict=True):
        own = (node.column.position for node in part.tree if isinstance(node, Variable))
        moved = X.T.copy()
        moved[next(position for position in own if position not in in_factor)] *= 1 + 1e-6
        change = evaluate(tree, moved, len(X)) / evaluate(factor, moved, len(X)) - reduced.ratios
        slopes.append(change / (evaluate(part.tree, moved, len(X)) - here))
    return np.nan_to_num(
        np.array(slopes) / (reduced.ratios if reduced.in_logarithms else 1.0), posinf=0, neginf=0
    )


def symmetries_of_leader(task: Task, leader: Nodes) -> Reduction | None:
    """A formula that only imitates the law often has its symmetries, also where no polynomial can follow the rows."""
    rows = task.sample(ROWS)
    inputs = _inputs_for_a_surrogate(task)
    if not inputs or not (spare_numbers(leader) > 0 or is_systematic(rows, leader)):
        return None
    predictions = rows.predict(leader)
    missed = np.linalg.norm((rows.table.y - predictions) * _root_weights(rows))
    imitated = replace(rows, table=replace(rows.table, y=predictions))
    first = reduced = _ReducedRows(imitated, Reduction(inputs))
    while len(reduced.reduction.inputs) > 1:
        proposals = (
            p
            for p in reduced.proposals(_slopes_of(leader, rows.table.X, reduced))
            if p[0] < _ALLOWED_BREACH * missed
        )
        if (best := min(proposals, key=lambda proposal: proposal[0], default=None)) is None:
            break
        reduced = _ReducedRows(imitated, best[1])
    return None if reduced is first else reduced.reduction
