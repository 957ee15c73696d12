"""The default choice among finished formulas: description length, guarded for prediction.

- The error is the leave-one-out error of the linearized fit, which exposes a formula that spends
  a constant on one row.
- A formula pays for disagreeing with the other good ones a little outside the training rows;
  with the linear ones, if those are among the good.
- A long formula pays for shooting far past the target's range there, even if all the others do.
- On few rows, which some formula will always fit by chance, every symbol costs more.
- Past a readable length, each node must raise R² by a visible amount.
- A formula that cross-validates clearly worse than least squares is passed over.
- So is one whose lead over a linear formula rests on a few rows.
"""

import math
from typing import NamedTuple

import numpy as np

from ..data.tables import Table
from ..fitting.criterion import description_length, formula_cost, rounding_floor
from ..fitting.refitting import holding
from ..fitting.regression import Form
from ..rewriting.folding import Nodes
from ..trees.evaluation import evaluate
from ..trees.nodes import Constant, Node, fold

_READABLE_LENGTH, _R2_PER_EXTRA_NODE = 28, 1.5e-4
_BEHIND_LEAST_SQUARES, _FREEDOM_PER_NODE = 0.003, 0.5
_STANDARD_ERRORS, _DECISIVE_RATIO = 1.5, 4
_FEW_ROWS = 35
_PROBES, _REACH, _PANEL = 600, 0.35, 15
_OVERSHOOT_PRICE, _CREDIBLE_LENGTH = 1e-3, 12
_LAW_NMSE, _OVERFIT_ROWS = 0.02, 50
_MOST_LINEAR_COLUMNS, _LINEAR_HEAD_START = 100, 80


class _Examined(NamedTuple):
    left_out: float  # the leave-one-out NMSE
    generalized: float  # the same with all rows given the mean leverage
    outside: np.ndarray  # predictions at the probes, in deviations of the target


class Chooser:
    def __init__(self, table: Table) -> None:
        self.table, self.floor = table, rounding_floor(table)
        self.roots = np.ones(len(table.y)) if table.weights is None else np.sqrt(table.weights)
        self.probes = _probes(table.X)
        self.known: dict[Nodes, _Examined] = {}
        self.least_squares = math.inf
        rows, columns = table.X.shape
        if columns <= min(_MOST_LINEAR_COLUMNS, rows // 5):
            basis = self._basis(np.column_stack([np.ones(rows), table.X - table.X.mean(axis=0)]))
            self.least_squares = self._errors(basis @ (basis.T @ (self.roots * table.y)) / self.roots, basis)[
                1
            ]

    def _basis(self, design: np.ndarray) -> np.ndarray:
        weighted = np.nan_to_num(design * self.roots[:, None], posinf=0, neginf=0)
        weighted /= np.abs(weighted).max(axis=0, initial=1e-300)
        squares, directions = np.linalg.eigh(weighted.T @ weighted)
        kept = squares > 1e-13 * squares.max(initial=0)
        return weighted @ (directions[:, kept] / np.sqrt(squares[kept]))

    def _errors(self, predictions: np.ndarray, basis: np.ndarray) -> tuple[float, float]:
        leverage, y = np.minimum(np.sum(basis**2, axis=1), 0.9), self.table.y
        return self.table.nmse(y - (y - predictions) / (1 - leverage)), self.table.nmse(predictions) / (
            1 - leverage.mean()
        ) ** 2

    def _examine(self, tree: Nodes) -> _Examined:
        if tree not in self.known:
            X, (mean, deviation) = self.table.X, self.table.target_moments()
            free = [i for i, node in enumerate(holding(tree)) if type(node) is Constant and not node.fixed]
            jacobian = Form(tree, {i: k for k, i in enumerate(free)}).jacobian(
                np.array([tree[i].number for i in free]), X
            )
            outside = (evaluate(tree, self.probes.T, _PROBES) - mean) / deviation
            errors = self._errors(evaluate(tree, X.T, len(X)), self._basis(jacobian))
            self.known[tree] = _Examined(*errors, np.clip(np.nan_to_num(outside, nan=100.0), -100, 100))
        return self.known[tree]

    def ranked(self, trees: list[Nodes]) -> list[Nodes]:
        rows, columns = self.table.X.shape
        errors, generalized, outside = map(np.array, zip(*map(self._examine, trees), strict=True))
        lowest = errors.min()
        # Where the noise is slight, so are the gains that tell a law from its imitations.
        price = min(_R2_PER_EXTRA_NODE, 25 * lowest**2)
        caution, lengths = min(1.0, lowest / 1e-3), np.array([len(tree) for tree in trees])
        charged = errors + price * np.maximum(0, lengths - _READABLE_LENGTH)
        doubt = _doubt(lengths, errors, rows)
        charged += caution * doubt * _OVERSHOOT_PRICE * self._overshoot(outside)
        scores = np.array(
            [
                description_length(tree, error, rows, columns, self.floor)
                for tree, error in zip(trees, charged, strict=True)
            ]
        )
        scores += _FEW_ROWS / (rows + 10) * np.array([formula_cost(tree, rows, columns) for tree in trees])
        order = np.argsort(scores, kind="stable")
        good = order[errors[order] <= 2 * errors[order[0]] + self.floor]
        close = good[errors[good] <= errors[order[0]] * (1 + _LINEAR_HEAD_START / rows)]
        panel = [i for i in close if is_linear(trees[i])][:3] or list(good[:_PANEL])
        disagreement = np.mean((outside - np.median(outside[panel], axis=0)) ** 2, axis=1)
        scores += (5 + min(rows, 500) / 100) * caution * np.log1p(disagreement / (lowest + 0.01))
        shortfall = self._shortfall(trees, generalized)
        ranking = list(np.lexsort((scores, shortfall)))
        first = ranking[0]
        linear = next((i for i in ranking if shortfall[i] <= shortfall[first] and is_linear(trees[i])), first)
        if errors[linear] < _DECISIVE_RATIO * errors[first] and self._lead_is_slight(
            trees[first], trees[linear]
        ):
            ranking.sort(key=lambda i: i != linear)
        return [trees[i] for i in ranking]

    def _lead_is_slight(self, tree: Nodes, rival: Nodes) -> bool:
        """A paired test on the rows' squared errors."""
        X, y, deviation = self.table.X, self.table.y, self.table.target_moments()[1]
        own, other = ((self.roots * (evaluate(t, X.T, len(y)) - y) / deviation) ** 2 for t in (tree, rival))
        gains = other - own
        return bool(gains.mean() < _STANDARD_ERRORS * gains.std() / math.sqrt(len(y)))

    def _overshoot(self, outside: np.ndarray) -> np.ndarray:
        """The RMS distance of each tree's probes from the target's range, widened by itself each way."""
        mean, deviation = self.table.target_moments()
        low, high = (self.table.y.min() - mean) / deviation, (self.table.y.max() - mean) / deviation
        return np.sqrt(np.mean((outside - np.clip(outside, 2 * low - high, 2 * high - low)) ** 2, axis=1))

    def _shortfall(self, trees: list[Nodes], generalized: np.ndarray) -> np.ndarray:
        """How far each tree is behind least squares, beyond a small margin."""
        if self.least_squares > 0.8:  # it explains next to nothing, and is no yardstick
            return np.zeros(len(trees))
        rows, columns = self.table.X.shape
        # A shape that was picked from many thousands has used up the rows as constants do, and
        # more so with many columns to pick from.
        freedom = _FREEDOM_PER_NODE * max(1.0, math.log(columns + 1) / 2)
        searched = np.array([0 if is_linear(tree) else freedom * len(tree) for tree in trees])
        expected = generalized / np.maximum(1 - searched / rows, 0.1) ** 2
        return np.maximum(0, expected - self.least_squares * (1 + 1 / rows) - _BEHIND_LEAST_SQUARES)


def _doubt(lengths: np.ndarray, errors: np.ndarray, rows: int) -> np.ndarray:
    """From 0 to 1: how far a steep rise, or an end of the domain, counts against each formula.

    Laws have both, as sqrt(1 - v²/c²) does. So short formulas are trusted, and so are readable
    ones that fit precise data about as well as any, and clearly better than all much shorter ones.
    """
    at_noise_floor = errors <= min(_LAW_NMSE, errors.min() * (1 + _OVERFIT_ROWS / rows))
    rivalled = ((lengths <= 0.75 * lengths[:, None]) & (errors < 1.2 * errors[:, None])).any(axis=1)
    trusted = at_noise_floor & ~rivalled & (lengths <= _READABLE_LENGTH)
    return np.where(trusted, 0, np.clip(lengths / _CREDIBLE_LENGTH - 1, 0, 1))


def is_linear(tree: Nodes) -> bool:
    def degree(node: Node, *degrees: int) -> int:
        if node.name in ("add", "sub", "neg"):
            return max(degrees)
        return (
            sum(degrees)
            if node.name == "mul" or (node.name == "div" and not degrees[1])
            else 2 * sum(degrees)
        )

    return fold(tree, lambda leaf: int(type(leaf) is not Constant), degree) <= 1


def _probes(X: np.ndarray) -> np.ndarray:
    """Training rows with a few columns pushed past their range, or taken from another row."""
    rng = np.random.default_rng(0)
    low, high = X.min(axis=0), X.max(axis=0)
    shape = (_PROBES, X.shape[1])
    reach = rng.uniform(0, _REACH, shape)
    # A column of one sign keeps it.
    above = high + reach * np.where(high < 0, np.minimum(high - low, -high), high - low)
    below = low - reach * np.where(low >= 0, np.minimum(high - low, low), high - low)
    rows, others = X[rng.integers(len(X), size=(2, _PROBES))]
    changed = np.choose(rng.integers(3, size=shape), [above, below, others])
    return np.where(rng.random(shape) < min(0.5, max(0.1, 1.5 / X.shape[1])), changed, rows)
