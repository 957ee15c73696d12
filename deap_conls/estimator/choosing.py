"""The default choice among finished formulas: description length, guarded for prediction.

- The error is the leave-one-out error of the linearized fit, which exposes a formula that spends
  a constant on one row.
- A formula pays for disagreeing with the other good ones a little outside the training rows.
- Past a readable length, each node must raise R² by a visible amount.
- A formula that cross-validates clearly worse than least squares is passed over.
"""

import math

import numpy as np

from ..fitting.regression import Form
from ..fitting.tables import Table
from ..models.description_length import error_cost, formula_cost, rounding_floor
from ..models.folding import Nodes
from ..models.refitting import holding
from ..trees.evaluation import evaluate
from ..trees.nodes import Constant

_READABLE_LENGTH, _R2_PER_EXTRA_NODE = 28, 4e-4
_BEHIND_LEAST_SQUARES = 0.008
_PROBES, _REACH, _PANEL = 600, 0.35, 15
_MOST_LINEAR_COLUMNS = 100


class Chooser:
    def __init__(self, table: Table) -> None:
        self.table, self.floor = table, rounding_floor(table)
        self.roots = np.ones(len(table.y)) if table.weights is None else np.sqrt(table.weights)
        self.probes = _probes(table.X)
        self.known: dict[Nodes, tuple[float, np.ndarray]] = {}
        self.linear_error = math.inf
        rows, columns = table.X.shape
        if columns <= min(_MOST_LINEAR_COLUMNS, rows // 5):
            design = np.column_stack([np.ones(rows), table.X - table.X.mean(axis=0)])
            basis = self._basis(design)
            self.linear_error = self._left_out(basis @ (basis.T @ (self.roots * table.y)) / self.roots, basis)

    def _basis(self, design: np.ndarray) -> np.ndarray:
        weighted = np.nan_to_num(design * self.roots[:, None], posinf=0, neginf=0)
        weighted /= np.abs(weighted).max(axis=0, initial=1e-300)
        squares, directions = np.linalg.eigh(weighted.T @ weighted)
        kept = squares > 1e-13 * squares.max(initial=0)
        return weighted @ (directions[:, kept] / np.sqrt(squares[kept]))

    def _left_out(self, predictions: np.ndarray, basis: np.ndarray) -> float:
        leverage = np.minimum(np.sum(basis**2, axis=1), 0.9)
        return self.table.nmse(self.table.y - (self.table.y - predictions) / (1 - leverage))

    def _examine(self, tree: Nodes) -> tuple[float, np.ndarray]:
        """The leave-one-out NMSE, and the predictions at the probes in deviations of the target."""
        if tree not in self.known:
            X, (mean, deviation) = self.table.X, self.table.target_moments()
            free = [i for i, node in enumerate(holding(tree)) if type(node) is Constant and not node.fixed]
            jacobian = Form(tree, {i: k for k, i in enumerate(free)}).jacobian(
                np.array([tree[i].number for i in free]), X
            )
            outside = (evaluate(tree, self.probes.T, _PROBES) - mean) / deviation
            error = self._left_out(evaluate(tree, X.T, len(X)), self._basis(jacobian))
            self.known[tree] = error, np.clip(np.nan_to_num(outside, nan=100.0), -100, 100)
        return self.known[tree]

    def ranked(self, trees: list[Nodes]) -> list[Nodes]:
        rows, columns = self.table.X.shape
        errors, outside = map(np.array, zip(*map(self._examine, trees), strict=True))
        # Where the noise is slight, so are the gains that tell a law from its imitations.
        price = min(_R2_PER_EXTRA_NODE, 50 * errors.min() ** 2)
        excess = np.array([max(0, len(tree) - _READABLE_LENGTH) for tree in trees])
        scores = error_cost(errors + price * excess, rows, self.floor) + [
            formula_cost(tree, rows, columns) for tree in trees
        ]
        panel = np.argsort(scores, kind="stable")[:_PANEL]
        panel = panel[errors[panel] <= 3 * errors[panel[0]] + self.floor]
        disagreement = np.mean((outside - np.median(outside[panel], axis=0)) ** 2, axis=1)
        weight = (3 + rows / 50) * min(1.0, errors.min() / 1e-3)
        scores += weight * np.log1p(disagreement / (errors.min() + 0.01))
        behind = errors > self.linear_error + _BEHIND_LEAST_SQUARES + (
            4 * self.linear_error / rows if self.linear_error < 0.8 else 1
        )
        return [trees[i] for i in np.lexsort((scores, behind))]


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
