"""Looks for a place where the law changes, before either side's formula is known.

Along each column, one polynomial is compared with two of half as many terms that meet at a place. The single one
fits a smooth law better, and the pair fits a kink or a jump better.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.polynomial.legendre import legvander

from ...data.derived import is_measured
from ...fitting.places import place_between
from ...fitting.selection import most_relevant_columns
from ...fitting.task import Task
from ...runtime.work import charge
from ...trees.evaluation import evaluate
from ...trees.nodes import Nodes

_ROWS, _MOST_COLUMNS, _MOST_OTHER_COLUMNS = 400, 6, 3
_DEGREE = 3  # on each side
_PLACES = 24  # that are tried at first; the rows around the best come next
_FEWEST_ROWS_ON_A_SIDE = 6
_FEWEST_INDEPENDENT_ROWS = 10  # that residuals with a pattern are worth
_LEAST_SHARE_THAT_GAINS = 0.05
_RIDGE = 1e-10


class Break(NamedTuple):
    evidence: float  # in nats, over the smooth curve
    column: int
    place: float


def _even_axis(x: np.ndarray) -> np.ndarray:
    """The sorted column or its logarithm, whichever the rows fill more evenly."""
    axes = [x, np.log(x)] if x[0] > 0 else [x]
    return max(axes, key=lambda axis: np.corrcoef(axis, np.arange(len(x)))[0, 1])


def _residuals(designs: np.ndarray, target: np.ndarray) -> np.ndarray:
    """What least squares leaves of each target. Both have a row for each case, and zeros for the rows outside it."""
    charge(1e-4 + 4e-9 * designs.size)
    transposed = designs.transpose(0, 2, 1)
    grams = transposed @ designs
    ridges = _RIDGE * np.einsum("kii->k", grams)[:, None, None] * np.eye(grams.shape[1])
    weights = np.linalg.solve(grams + ridges, transposed @ target[..., None])
    return target - (designs @ weights)[..., 0]


class _Column:
    """The rows in the order of one column. Each polynomial is multiplied by each of the `factors`."""

    def __init__(
        self, x: np.ndarray, y: np.ndarray, roots: np.ndarray, factors: np.ndarray, others: np.ndarray
    ) -> None:
        order = np.argsort(x, kind="stable")
        self.x, self.axis, self.target = x[order], _even_axis(x[order]), (y * roots)[order]
        self.factors, self.others = ((part * roots[:, None])[order] for part in (factors, others))

    def residuals(
        self, starts: np.ndarray, ends: np.ndarray, degree: int, other_degree: int = 0
    ) -> np.ndarray:
        """Of a fit to each of these stretches of rows."""
        rows = np.arange(len(self.x))
        inside = (rows >= starts[:, None]) & (rows < ends[:, None])
        low, high = self.axis[starts, None], self.axis[ends - 1, None]
        along = np.where(inside, 2 * (self.axis - low) / np.where(high > low, high - low, 1.0) - 1, 0.0)
        terms = legvander(along, degree) * inside[..., None]
        charge(1e-8 * terms.size)
        parts = [terms * factor[:, None] for factor in self.factors.T]
        parts += [terms[..., : other_degree + 1] * other[:, None] for other in self.others.T]
        return _residuals(np.concatenate(parts, axis=2), self.target * inside)

    def residuals_if_split(self, firsts: np.ndarray, degree: int) -> np.ndarray:
        """With each of these rows as the first above the place."""
        below = self.residuals(np.zeros_like(firsts), firsts, degree)
        return below + self.residuals(firsts, np.full_like(firsts, len(self.x)), degree)

    def best_break(self, count: float) -> tuple[float, float] | None:
        """Its evidence and its place."""
        rows = len(self.x)
        firsts = np.flatnonzero(self.x[1:] > self.x[:-1]) + 1
        degree = min(_DEGREE, len(firsts) // 8)
        fewest = max(_FEWEST_ROWS_ON_A_SIDE, (degree + 1) * self.factors.shape[1] + self.others.shape[1] + 2)
        firsts = firsts[(firsts >= fewest) & (firsts <= rows - fewest)]
        if not len(firsts):
            return None
        step = math.ceil(len(firsts) / _PLACES)
        near = step * int(np.sum(self.residuals_if_split(firsts[::step], degree) ** 2, axis=1).argmin())
        firsts = firsts[max(near - step + 1, 0) : near + step]
        splits = self.residuals_if_split(firsts, degree)
        best = np.sum(splits**2, axis=1).argmin()
        first, split, rounding = firsts[best], splits[best], _RIDGE * float(self.target @ self.target)
        (smooth,) = self.residuals(np.array([0]), np.array([rows]), 2 * degree + 1, 1)
        # Where both miss a wavy law, one is better by chance, however many rows say so (von Neumann's ratio).
        independent = min(float(np.sum(np.diff(split) ** 2)) / (2 * float(split @ split) + rounding), 1.0)
        count = min(max(independent * count, _FEWEST_INDEPENDENT_ROWS), count)
        evidence = count / 2 * math.log((smooth @ smooth + rounding) / (split @ split + rounding))
        # Nor may the gain come from a few rows. Under normal noise, the square of Vuong's statistic is half the evidence.
        gains = smooth**2 - split**2
        if gains.sum() ** 2 < min(evidence / 4, _LEAST_SHARE_THAT_GAINS * rows) * (gains @ gains):
            return None
        return evidence, place_between(float(self.x[first - 1]), float(self.x[first]))


def _standardized(columns: np.ndarray) -> np.ndarray:
    """Those that vary."""
    columns = columns[:, np.isfinite(columns).all(axis=0) & (np.ptp(columns, axis=0) > 0)]
    return (columns - columns.mean(axis=0)) / columns.std(axis=0)


def likeliest_break(task: Task, leader: Nodes) -> Break | None:
    """The other columns act as they do in the leader, by a term or by a factor, and each by a slope too."""
    task = task.sample(_ROWS)
    table, is_relative = task.linearized(leader), task.likelihood.is_logarithmic and task.table.y.min() > 0
    y = np.log(task.table.y) if is_relative else table.y
    roots = np.sqrt(task.table.shares if is_relative else table.shares)
    if not (np.isfinite(y * roots).all() and np.ptp(y)):
        return None
    y, breaks = (y - y.mean()) / np.ptp(y), []
    relevant = most_relevant_columns(table.X, y, _MOST_OTHER_COLUMNS + 1)
    for column in most_relevant_columns(table.X, y, _MOST_COLUMNS):
        if not is_measured(table.names[column]):
            continue
        x, held = table.X[:, column], table.X.copy()
        held[:, column] = np.median(x)
        effect = evaluate(leader, held.T, len(x))
        effect = _standardized((np.log(effect) if is_relative else effect)[:, None])
        others = _standardized(table.X[:, [other for other in relevant if other != column]])
        factors = np.column_stack([np.ones(len(x)), effect])
        if found := _Column(x, y, roots, factors, others).best_break(min(table.count, len(x))):
            breaks.append(Break(found[0], column, found[1]))
    return max(breaks, default=None)
