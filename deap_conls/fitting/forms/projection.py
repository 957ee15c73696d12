"""Variable projection (Golub and Pereyra, with Kaufman's Jacobian).

The parameters in which a formula is linear are solved for exactly at every step, so only the others
need a start, and the fit has fewer ways to go wrong.
"""

import math

import numpy as np

from ...trees.nodes import Constant, Node, fold
from ..covariance import unit_columns
from ..descent import minpack
from ..likelihoods import Likelihood
from .form import Form, FormCurve

_NOT_FINITE = 1e100


def linear_slots(form: Form) -> list[int]:
    """Parameters in which the formula is linear all at once. Of a*b*x, that is one of the two."""
    marked = [_Slot(form.slots[i]) if i in form.slots else node for i, node in enumerate(form.tree)]
    chosen: set[int] = set()

    def branch(node: Node, *degrees: float) -> float:
        if node.name in ("add", "sub", "neg"):
            return max(degrees)
        if node.name == "if_else" and not degrees[0]:
            return max(degrees)
        if node.name == "mul" or (node.name == "div" and not degrees[1]):
            return sum(degrees)
        return math.inf if any(degrees) else 0

    def leaf(node: Node) -> float:
        return float(type(node) is _Slot and node.number in chosen)

    for slot in sorted(set(form.slots.values())):
        chosen.add(slot)
        if fold(marked, leaf, branch) > 1:
            chosen.remove(slot)
    return sorted(chosen)


class _Slot(Constant):
    __slots__ = ()


class Projection:
    """Least squares, with the weights by which that mimics the likelihood."""

    def __init__(self, curve: FormCurve, likelihood: Likelihood) -> None:
        self.curve, self.linear = curve, linear_slots(curve.form)
        self.nonlinear = sorted(set(curve.form.slots.values()) - set(self.linear))
        self._roots = np.sqrt(likelihood.row_weights(curve.table, None))
        self._latest: tuple[bytes, np.ndarray, np.ndarray, np.ndarray] | None = None

    def project(self, parameters: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The parameters with the best linear ones, the residuals, and the linear ones' columns."""
        if self._latest is None or self._latest[0] != parameters[self.nonlinear].tobytes():
            solved = parameters.copy()
            solved[self.linear] = 0.0
            residuals = (self.curve.table.y - self.curve.predict(solved)) * self._roots
            columns, norms = unit_columns(self.curve.gradients(solved)[:, self.linear] * self._roots[:, None])
            if not np.isfinite(residuals).all():
                residuals = np.full(len(residuals), _NOT_FINITE)
            elif self.linear:
                weights = np.linalg.lstsq(columns, residuals, rcond=1e-12)[0]
                solved[self.linear], residuals = np.nan_to_num(weights / norms), residuals - columns @ weights
            self._latest = parameters[self.nonlinear].tobytes(), solved, residuals, columns
        return self._latest[1:]

    def cost(self, parameters: np.ndarray) -> float:
        return float(np.hypot.reduce(self.project(parameters)[1]))

    def solve(self, start: np.ndarray, evaluations: int) -> np.ndarray:
        def whole(nonlinear: np.ndarray) -> np.ndarray:
            parameters = start.copy()
            parameters[self.nonlinear] = nonlinear
            return parameters

        def jacobian(nonlinear: np.ndarray) -> np.ndarray:
            parameters, _, columns = self.project(whole(nonlinear))
            slopes = np.nan_to_num(self.curve.gradients(parameters)[:, self.nonlinear] * self._roots[:, None])
            return (
                columns @ np.linalg.lstsq(columns, slopes, rcond=1e-12)[0] if self.linear else 0.0
            ) - slopes

        best = start[self.nonlinear]
        if 0 < len(best) <= len(self._roots) and self.cost(start) < _NOT_FINITE:
            best = minpack(
                lambda nonlinear: self.project(whole(nonlinear))[1], jacobian, best, evaluations, 1e-8
            )[0]
        return self.project(whole(best))[0]
