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
_EXPONENTS = (1.0, -1.0, 2.0, -2.0, 0.5, -0.5, 3.0, -3.0)


def _roots_of(rows: Task) -> np.ndarray:
    return np.sqrt(rows.likelihood.row_weights(rows.table, None))


class _Reduced:
    """The rows under a reduction. A target of one sign is seen in logarithms, where factors add."""

    def __init__(self, task: Task, reduction: Reduction) -> None:
        self.reduction, y = reduction, task.table.y
        factor = reduction.factor_on(task)
        X = np.array([task.predict(part.tree) for part in reduction.inputs]).reshape(-1, len(y)).T
        roots, ratios = _roots_of(task), y / factor
        sign = math.copysign(1.0, float(np.median(ratios)))
        self.in_logarithms = bool(np.quantile(sign * ratios, 0.05) > 0)
        if self.in_logarithms:
            self.target, self.roots = (
                np.log(np.maximum(sign * ratios, 1e-300)),
                roots * np.abs(y) * (sign * ratios > 0),
            )
        else:
            self.target, self.roots = ratios, roots * np.abs(factor)
        self.X, self.ratios = X, ratios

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
        terms, kinds = min(_MOST_TERMS, len(self.X) // 2), (True, False)[: 1 + (self.X.shape[1] <= 4)]
        trials = (Surrogate(self.X, self.target, self.roots, terms, logs) for logs in kinds)
        return min(trials, key=lambda surrogate: surrogate.error)

    def proposals(self, slopes: np.ndarray) -> Iterator[tuple[float, Reduction]]:
        """Each with the error that it would make, by the slopes."""
        inputs, X = self.reduction.inputs, self.X
        slopes, levels = slopes * self.roots, (1.0 if self.in_logarithms else self.ratios) * self.roots
        for b, (column, part) in enumerate(zip(X.T, inputs, strict=True)):
            yield float(np.linalg.norm(slopes[b]) * column.std()), self._without(b)
            if column.min() > 0 or column.max() < 0 or not self.in_logarithms:
                power, error = _power_in(slopes[b] * column, levels, column)
                if power:
                    yield error, self._without(b, factor=part**power)
        for a, b in permutations(range(len(inputs)), 2):
            for sign in (1, -1) if a < b else ():
                # The larger comes first, so that a difference is positive if it can be.
                first, second = (
                    (inputs[b], inputs[a]) if X[:, a].mean() < X[:, b].mean() else (inputs[a], inputs[b])
                )
                error = float(np.linalg.norm(slopes[b] - sign * slopes[a]) * X[:, b].std())
                yield error, self._without(b, a, first + second if sign > 0 else first - second)
            for exponent in _EXPONENTS if X[:, b].min() > 0 else _EXPONENTS[:1]:
                power, error = _power_in(
                    slopes[b] * X[:, b] - exponent * slopes[a] * X[:, a], levels, X[:, b]
                )
                merged = (
                    inputs[a] * inputs[b] ** exponent if exponent > 0 else inputs[a] / inputs[b] ** -exponent
                )
                # Of two ways to write one symmetry, the plainer one wins.
                error *= 1 + 0.2 * (abs(exponent) != 1) + 0.2 * (exponent % 1 != 0) + 0.1 * bool(power)
                yield error, self._without(b, a, merged, inputs[b] ** power if power else None)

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
    return float(np.mean(np.abs(rows.table.y - np.median(rows.table.y)) * _roots_of(rows)))


def symmetries(task: Task, leader: Nodes) -> Reduction | None:
    if not (inputs := _inputs_for_a_surrogate(task)):
        return None
    rows = task.sample(ROWS)
    first = view = _Reduced(rows, Reduction(inputs))
    scatter = _scatter_of(rows)
    while view.reduction.inputs and view.error < math.inf:
        proposals = sorted(
            (p for p in view.proposals(view.surrogate.slopes()) if p[0] < math.inf),
            key=lambda proposal: proposal[0],
        )
        tested = (_Reduced(rows, reduction) for _, reduction in proposals[:_TESTED])
        better = next((smaller for smaller in tested if smaller.error <= view.allowed_error(scatter)), None)
        if better is None:
            break
        view = better
    return view.reduction if view is not first and view.error < _LARGEST_USEFUL_ERROR * scatter else None


def _slopes_of(tree: Nodes, X: np.ndarray, view: _Reduced) -> np.ndarray:
    """As a surrogate's, if the view's target is this formula. Each input is moved by a column that only it has."""
    factor = (view.reduction.factor or fixed(1.0)).tree
    in_factor, slopes = {node.column.position for node in factor if isinstance(node, Variable)}, []
    for part, here in zip(view.reduction.inputs, view.X.T, strict=True):
        own = (node.column.position for node in part.tree if isinstance(node, Variable))
        moved = X.T.copy()
        moved[next(position for position in own if position not in in_factor)] *= 1 + 1e-6
        change = evaluate(tree, moved, len(X)) / evaluate(factor, moved, len(X)) - view.ratios
        slopes.append(change / (evaluate(part.tree, moved, len(X)) - here))
    return np.nan_to_num(np.array(slopes) / (view.ratios if view.in_logarithms else 1.0), posinf=0, neginf=0)


def symmetries_of_leader(task: Task, leader: Nodes) -> Reduction | None:
    """A formula that only imitates the law often has its symmetries, also where no polynomial can follow the rows."""
    rows, inputs = task.sample(ROWS), _inputs_for_a_surrogate(task)
    if not inputs or not (spare_numbers(leader) > 0 or is_systematic(rows, leader)):
        return None
    predictions = rows.predict(leader)
    missed = np.linalg.norm((rows.table.y - predictions) * _roots_of(rows))
    imitated = replace(rows, table=replace(rows.table, y=predictions))
    first = view = _Reduced(imitated, Reduction(inputs))
    while len(view.reduction.inputs) > 1:
        proposals = (
            p
            for p in view.proposals(_slopes_of(leader, rows.table.X, view))
            if p[0] < _ALLOWED_BREACH * missed
        )
        if (best := min(proposals, key=lambda proposal: proposal[0], default=None)) is None:
            break
        view = _Reduced(imitated, best[1])
    return None if view is first else view.reduction
