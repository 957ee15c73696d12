"""Nonlinear regression to full precision, with the whole Jacobian, and its uncertainties."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ...data.derived import PerLevel
from ...data.tables import Table
from ...engine import passes
from ...engine.blocks import pack_blocks
from ...runtime.work import charge
from ...trees.evaluation import evaluate
from ...trees.nodes import Constant, Node
from ..dataset import Dataset, encode
from ..likelihoods import Loss
from ..solvers import search_directly

# Directions with a smaller singular value, relative to the largest, are not determined by the data.
_RANK_TOLERANCE = 1e-11
_HUGE_RESIDUAL = 1e100


class Form(NamedTuple):
    """A written tree in which the node at each key of `slots` is the parameter at its value."""

    tree: Sequence[Node]
    slots: dict[int, int]

    def with_values(self, parameters: np.ndarray) -> list[Node]:
        return [
            Constant(parameters[self.slots[i]])
            if i in self.slots
            else Constant(node.number, True)
            if type(node) is Constant
            else node
            for i, node in enumerate(self.tree)
        ]

    def jacobian(self, parameters: np.ndarray, X: np.ndarray, blocks: np.ndarray | None = None) -> np.ndarray:
        charge(1.5e-4 + 1e-8 * len(X) * len(self.tree))
        blocks = pack_blocks(X, np.zeros(len(X)), None) if blocks is None else blocks
        tape = encode([self.with_values(parameters)], X.shape[1]).tape(0)
        result = np.zeros((len(parameters), len(X)))
        for position, row in zip(tape.free, passes.jacobian(tape, blocks)[:, : len(X)], strict=True):
            result[self.slots[position]] += np.where(np.isfinite(row), row, 0.0)
        return result.T * len(X) ** 0.5


class Regression:
    def __init__(
        self, form: Form, table: Table, loss: Loss = "squared_error", box: np.ndarray | None = None
    ) -> None:
        """`box` has the lowest and the highest value of each parameter."""
        self.form, self.table = form, table
        self.box = box if box is not None and np.isfinite(box).any() else None
        self.data = Dataset(replace(table, names=(), X=table.X[:, :0]), False, loss)
        self._blocks = pack_blocks(table.X, table.y, None)

    def predict(self, parameters: np.ndarray) -> np.ndarray:
        return evaluate(self.form.with_values(parameters), self.table.X.T, len(self.table.y))

    def formula(self, parameters: np.ndarray) -> list[Node]:
        return self.form.with_values(parameters)

    def labels(self, names: Sequence[str]) -> list[str]:
        """The parameters' names, from the slots'."""
        return list(names)

    def by_level(self, parameters: np.ndarray) -> dict[int, PerLevel]:
        return {}

    def within_bounds(self, parameters: np.ndarray) -> np.ndarray:
        return parameters if self.box is None else np.clip(parameters, *self.box.T)

    def is_at_bound(self, parameters: np.ndarray) -> np.ndarray:
        return (
            np.zeros(len(parameters), bool)
            if self.box is None
            else (parameters[:, None] == self.box).any(axis=1)
        )

    def _inputs_in(self, table: Table) -> np.ndarray:
        """Another table's inputs in the order of this one's. The formula does not use those that it lacks."""
        columns = dict(zip(table.names, table.X.T, strict=True))
        return np.column_stack([columns.get(name, np.zeros(len(table.y))) for name in self.table.names])

    def gradients_on(self, parameters: np.ndarray, table: Table) -> np.ndarray:
        return self.form.jacobian(parameters, self._inputs_in(table))

    def residuals(self, parameters: np.ndarray) -> np.ndarray:
        """Their squares add up to the likelihood's misfit. They are huge if that is not finite."""
        misfit, residuals, _ = self.data.weigh(self.predict(parameters))
        return -residuals if misfit < _HUGE_RESIDUAL else np.full(len(residuals), _HUGE_RESIDUAL)

    def gradients(self, parameters: np.ndarray) -> np.ndarray:
        return self.form.jacobian(parameters, self.table.X, self._blocks)

    def jacobian(self, parameters: np.ndarray) -> np.ndarray:
        return (
            self.gradients(parameters) * np.nan_to_num(self.data.weigh(self.predict(parameters))[2])[:, None]
        )

    def cost(self, parameters: np.ndarray) -> float:
        return self.data.misfit(self.predict(parameters))

    def solve(self, start: np.ndarray, iterations: int = 2000) -> tuple[np.ndarray, bool]:
        """The best parameters nearest downhill, and whether the solver converged."""
        if self.box is None:
            return self._solve_freely(start, iterations)
        # Parameters that leave their bounds are held there, until the slope leads back in.
        parameters, held = self.within_bounds(start), np.zeros(len(start), bool)
        for _ in range(3 * len(start) + 1):
            trial, converged = self._holding(parameters, held)
            low, high = self.box.T
            if (outside := (trial < low) | (trial > high)).any():
                shares = np.where(
                    outside, (self.within_bounds(trial) - parameters) / (trial - parameters), np.inf
                )
                first = int(shares.argmin())
                parameters = self.within_bounds(parameters + shares[first] * (trial - parameters))
                parameters[first], held[first] = self.within_bounds(trial)[first], True
                continue
            parameters, downhill = trial, -self.jacobian(trial).T @ self.residuals(trial)
            inward = held & np.where(parameters == low, downhill > 0, downhill < 0)
            if not inward.any():
                return parameters, converged
            held[inward.argmax()] = False
        return parameters, False

    def _holding(self, parameters: np.ndarray, held: np.ndarray) -> tuple[np.ndarray, bool]:
        free = np.flatnonzero(~held).tolist()
        slots = {i: free.index(slot) for i, slot in self.form.slots.items() if slot in free}
        part = Regression(Form(self.form.with_values(parameters), slots), self.table, self.data.loss)
        result = parameters.copy()
        result[free], converged = part.solve(parameters[free])
        return result, converged

    def _solve_freely(self, start: np.ndarray, evaluations: int) -> tuple[np.ndarray, bool]:
        parameters, converged = start, len(start) == 0
        # MINPACK gives up on a target far from the start's scale, which a full step reaches at once.
        for _ in range(3 if len(start) else 0):
            before = self.cost(parameters)
            parameters, converged = self._minpack(parameters, evaluations)
            parameters = self._gauss_newton(parameters)
            if not self.cost(parameters) < 1e-3 * before:
                break
        for _ in range(3 if self.data.own_loss else 0):
            parameters = search_directly(self.cost, min(parameters, start, key=self.cost), 200)
        return parameters, converged

    def _minpack(self, start: np.ndarray, evaluations: int) -> tuple[np.ndarray, bool]:
        from scipy.optimize import least_squares

        # Rows of zeros make up for too few rows. A column of zeros keeps MINPACK repeatable when
        # parameters are redundant.
        padding = (0, max(1, len(start) + 1 - len(self.roots)))
        result = least_squares(
            lambda p: np.pad(self.residuals(p[:-1]), padding),
            np.append(start, 0.0),
            lambda p: np.pad(self.jacobian(p[:-1]), (padding, (0, 1))),
            method="lm",
            x_scale="jac",
            ftol=1e-15,
            xtol=1e-15,
            gtol=1e-15,
            max_nfev=evaluations,
        )
        return (result.x[:-1], result.status > 0) if np.isfinite(result.x).all() else (start, False)

    def _gauss_newton(self, parameters: np.ndarray) -> np.ndarray:
        """The last digits, which change the sum of squares too little for MINPACK to see."""
        ceiling, last = self.cost(parameters) * (1 + 1e-11), np.inf
        for _ in range(20):
            scaled, norms = unit_columns(self.jacobian(parameters))
            step = np.linalg.lstsq(scaled, -self.residuals(parameters), rcond=_RANK_TOLERANCE)[0]
            trial = parameters + step / norms
            if not (np.linalg.norm(step) < last and np.isfinite(trial).all() and self.cost(trial) <= ceiling):
                break
            parameters, last = trial, float(np.linalg.norm(step))
        return parameters

    def precisions(self, parameters: np.ndarray) -> np.ndarray:
        """For each row, the noise's scale over the size of the noise in that row."""
        sizes = self.data.likelihood.shape(self.predict(parameters))
        return self.roots / sizes

    @property
    def roots(self) -> np.ndarray:
        """What each row's residual is multiplied by for its weight and its sigma."""
        roots = np.ones(len(self.table.y)) if self.table.weights is None else np.sqrt(self.table.weights)
        return roots if self.table.sigma is None else roots / self.table.sigma

    def spread(self, parameters: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """F, where F Fᵀ is the covariance at a noise of scale 1, and which parameters are undetermined."""
        scaled, norms = unit_columns(self.gradients(parameters) * self.precisions(parameters)[:, None])
        _, singular, directions = np.linalg.svd(scaled, full_matrices=False)
        kept = singular > _RANK_TOLERANCE * singular.max(initial=0)
        undetermined = np.sum(directions[kept] ** 2, axis=0) < 1 - 1e-9
        return directions[kept].T / singular[kept] / norms[:, None], undetermined


def unit_columns(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    matrix = np.nan_to_num(matrix, posinf=0, neginf=0)
    norms = np.abs(matrix).max(axis=0, initial=0.0)
    norms[norms < 1e-300] = 1.0
    return matrix / norms, norms
