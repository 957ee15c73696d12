"""Fits outlines, with polynomials for their parts.

If an outline is the law's, next to no misfit is left, however poorly a formula had imitated the parts.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from ...data.tables import Table
from ...runtime.work import charge
from ...trees.evaluation import evaluate
from ...trees.nodes import Constant, Variable
from ..schedule.storable import storable
from .links import Link
from .outlines import Outline, grouped

_MOST_STEPS, _MOST_ATTEMPTS = 30, 7
_FIRST_DAMPING, _LEAST_DAMPING, _DAMPING_FACTOR = 1e-4, 1e-14, 20
# A step that leaves more than this share of the misfit is the last.
_CONVERGED = 0.93
# A fit is given up if its threshold is out of reach for this many steps as good as the last.
_HOPEFUL_STEPS = 6
_RENEWALS, _NEAR_THE_THRESHOLD = 2, 3.0  # as a factor
_ROUNDING = 1e-26
_LEAST_FREE_SHARE = 0.4  # of the rows, beyond those that the fitted numbers use up
_WIDE_RANGE = 30  # as the ratio of its ends
# Nominal seconds.
SECONDS_PER_PRODUCT = 2.5e-11
_SECONDS_PER_NODE, _SECONDS_TO_GROUP_A_NODE, _SECONDS_PER_STEP = 4e-6, 1.2e-5, 5e-5


@storable
class Fitted(NamedTuple):
    outline: Outline
    misfit: float  # the NMSE to expect on other rows


class Slopes(NamedTuple):
    values: list[np.ndarray]  # of each node
    adjoints: list[np.ndarray]  # the weighted prediction's derivative by each node's value
    residuals: np.ndarray  # weighted
    directions: dict[
        int, np.ndarray
    ]  # for each node that is fitted, the changes of its values that are open to it


class OutlineFitter:
    """Fits by weighted least squares, with this many `terms` for each part."""

    def __init__(self, table: Table, terms: int) -> None:
        self.table = table
        self.terms = terms
        shares = table.shares
        self.roots = np.sqrt(shares / (shares @ (table.y - shares @ table.y) ** 2))
        self._bases: dict[int, np.ndarray] = {}

    def basis(self, column: int) -> np.ndarray:
        """Orthonormal polynomials in a column, the lowest degree first.

        Laws are often singular at 0, so a positive column is stretched there by a root or a logarithm.
        """
        if column not in self._bases:
            x = self.table.X[:, column]
            if x.min() > 0:
                x = np.log(x) if x.max() > _WIDE_RANGE * x.min() else np.sqrt(x)
            degree = min(self.terms, len(np.unique(x))) - 1
            terms = np.polynomial.chebyshev.chebvander(2 * (x - x.min()) / (np.ptp(x) or 1.0) - 1, degree)
            self._bases[column] = np.ascontiguousarray(np.linalg.qr(terms)[0].T)
        return self._bases[column]

    def grouped(self, outline: Outline, frees_calls: bool = False) -> Outline:
        charge(_SECONDS_TO_GROUP_A_NODE * len(outline.tree))
        return grouped(outline, self.table.X, self.terms * 2 // 3, frees_calls)

    def _misfit(self, outline: Outline) -> float:
        X, y = self.table.X, self.table.y
        residuals = (y - evaluate(outline.tree, outline.inputs(X), len(y))) * self.roots
        misfit = float(residuals @ residuals)
        return misfit if misfit < math.inf else math.inf

    def slopes(self, outline: Outline, directions: dict[int, np.ndarray] | None = None) -> Slopes:
        """By one pass up the tree and one down. The `directions` of parts and numbers stay the same during a fit."""
        tree, inputs = outline.tree, outline.inputs(self.table.X)
        charge(_SECONDS_PER_NODE * len(tree))
        directions = dict(directions or self._directions(outline))
        values, children, stack = [self.roots] * len(tree), dict[int, list[int]](), list[int]()
        for i, node in reversed(list(enumerate(tree))):
            children[i] = [stack.pop() for _ in range(node.arity)]
            stack.append(i)
            if isinstance(node, Link):
                directions[i] = node.basis(values[i + 1])
                values[i] = node.coefficients @ directions[i]
            elif node.arity:
                values[i] = node.function.on_floats(*(values[k] for k in children[i]))
            else:
                values[i] = (
                    inputs[node.column.position] if isinstance(node, Variable) else np.array(node.number)
                )
        adjoints = [self.roots] * len(tree)
        for i, node in enumerate(tree):
            if isinstance(node, Link):
                adjoints[i + 1] = adjoints[i] * node.slope(values[i + 1], directions[i])
                continue
            for slot, child in enumerate(children[i]):
                adjoints[child] = adjoints[i] * node.function.slopes[slot](*(values[k] for k in children[i]))
        return Slopes(values, adjoints, (self.table.y - values[0]) * self.roots, directions)

    def _directions(self, outline: Outline) -> dict[int, np.ndarray]:
        directions = {}
        for i, node in enumerate(outline.tree):
            if part := outline.part_at(node):
                basis = self.basis(part.column)
                # What no polynomial follows in a part's formula may be right, as a kink can be, or wrong.
                beyond = part.values - (basis @ part.values) @ basis
                is_rounding = beyond @ beyond <= _ROUNDING * (part.values @ part.values)
                directions[i] = basis if is_rounding else np.vstack([basis, beyond])
            elif type(node) is Constant and not node.fixed:
                directions[i] = np.ones((1, 1))
        return directions

    def _jacobian(self, slopes: Slopes) -> tuple[np.ndarray, np.ndarray]:
        """Transposed and with rows of length 1, and the lengths that they had."""
        jacobian = np.vstack([own * slopes.adjoints[i] for i, own in slopes.directions.items()])
        norms = np.sqrt(np.einsum("ij,ij->i", jacobian, jacobian)) + 1e-300
        charge(_SECONDS_PER_STEP + SECONDS_PER_PRODUCT * jacobian.size * (len(jacobian) + 60))
        return jacobian / norms[:, None], norms

    def tangents(self, slopes: Slopes) -> np.ndarray:
        """Orthonormal rows that span the changes which a fit can make to the weighted prediction."""
        jacobian = self._jacobian(slopes)[0]
        charge(2 * SECONDS_PER_PRODUCT * jacobian.size * len(jacobian))
        factor = lapack.dpotrf(jacobian @ jacobian.T + 1e-12 * np.eye(len(jacobian)), lower=1)[0]
        return lapack.dtrtri(factor, lower=1)[0] @ jacobian

    def _moved(self, outline: Outline, directions: dict[int, np.ndarray], step: np.ndarray) -> Outline:
        tree, parts, at = list(outline.tree), dict(outline.parts), 0
        for i, own in directions.items():
            change, node = step[at : at + len(own)], tree[i]
            at += len(own)
            if isinstance(node, Link):
                tree[i] = node.moved(change)
            elif isinstance(node, Variable):
                part = parts[node.column.position]
                parts[node.column.position] = part._replace(values=part.values + change @ own)
            else:
                tree[i] = Constant(node.number + change[0])
        return Outline(tree, parts)

    def fit(self, outline: Outline, threshold: float = math.inf) -> Fitted:
        """A link cannot follow its argument far beyond the range that it was made for, so it is made anew."""
        if not all(np.isfinite(part.values).all() for part in outline.parts.values()):
            return Fitted(outline, math.inf)
        fitted = self._descend(outline, threshold)
        has_links = any(isinstance(node, Link) for node in outline.tree)
        for _ in range(_RENEWALS if has_links else 0):
            if not _ROUNDING < fitted.misfit < _NEAR_THE_THRESHOLD * threshold:
                break
            before, renewed = fitted, self._descend(self.grouped(fitted.outline), threshold)
            fitted = renewed if renewed.misfit < before.misfit else before
            if not fitted.misfit < before.misfit / 2:
                break
        return fitted

    def _descend(self, outline: Outline, threshold: float) -> Fitted:
        """By Levenberg-Marquardt."""
        misfit, damping, directions = self._misfit(outline), _FIRST_DAMPING, self._directions(outline)
        in_links = sum(len(node.coefficients) for node in outline.tree if isinstance(node, Link))
        free_share = 1 - (in_links + sum(map(len, directions.values()))) / len(self.roots)
        if not (_LEAST_FREE_SHARE <= free_share < 1 and misfit < math.inf):
            return Fitted(outline, math.inf)
        for steps in range(_MOST_STEPS):
            slopes = self.slopes(outline, directions)
            jacobian, norms = self._jacobian(slopes)
            products, gradient = jacobian @ jacobian.T, jacobian @ slopes.residuals
            for _ in range(_MOST_ATTEMPTS):
                charge(_SECONDS_PER_STEP + SECONDS_PER_PRODUCT * len(products) ** 3)
                step = lapack.dposv(products + damping * np.eye(len(products)), gradient)[1]
                trial = self._moved(outline, slopes.directions, step / norms)
                if (new := self._misfit(trial)) < misfit:
                    break
                damping *= _DAMPING_FACTOR
            else:
                break
            left, outline, misfit = new / misfit, trial, new
            damping = max(damping / _DAMPING_FACTOR, _LEAST_DAMPING)
            if not misfit or steps > 1 and (left > _CONVERGED or misfit * left**_HOPEFUL_STEPS > threshold):
                break
        return Fitted(outline, misfit / free_share**2)  # as in generalized cross-validation
