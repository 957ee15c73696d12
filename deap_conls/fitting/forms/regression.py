"""Nonlinear regression to full precision, with the whole Jacobian, and its uncertainties."""

from collections.abc import Sequence
from copy import copy
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from ...data.derived import Missing, PerLevel
from ...data.tables import Table
from ...engine import passes
from ...engine.blocks import pack_blocks
from ...engine.noise import BERNOULLI
from ...runtime.work import charge
from ...trees.evaluation import evaluate
from ...trees.nodes import OPERATORS, Column, Constant, Node, Variable
from ..dataset import Dataset, encode
from ..descent import Matrix, levenberg_marquardt, minpack, scaled_rows
from ..input_errors import nearest_points
from ..likelihoods import Likelihood, Loss
from ..memory import Timeline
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

    def by_row(self, columns: int) -> "Form":
        """The form that reads slot k from column `columns + k`, beside a 0 to differentiate by."""
        tree: list[Node] = []
        slots = {}
        for i, node in enumerate(self.tree):
            if i in self.slots:
                tree += [OPERATORS["add"], Variable(Column(columns + self.slots[i], "", ""))]
                slots[len(tree)] = self.slots[i]
            tree.append(Constant(0.0) if i in self.slots else node)
        return Form(tree, slots)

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
        # The likelihood needs no inputs but the flags of gaps.
        flags = [i for i, name in enumerate(table.names) if isinstance(name, Missing)]
        self.data = Dataset(table.with_columns(flags), False, loss)
        self._blocks = pack_blocks(table.X, table.y, None)

    def under(self, likelihood: Likelihood) -> Self:
        twin = copy(self)
        twin.data = Dataset(self.data.table, False, likelihood)
        twin.__dict__.pop("_whitener", None)
        return twin

    def predict(self, parameters: np.ndarray, table: Table | None = None) -> np.ndarray:
        """On the rows, or on the same rows with other inputs."""
        return evaluate(self.form.with_values(parameters), (table or self.table).X.T, len(self.table.y))

    def formula(self, parameters: np.ndarray) -> list[Node]:
        return self.form.with_values(parameters)

    def slot_values(self, parameters: np.ndarray) -> list[float | PerLevel]:
        """Each slot's value, or its values by level."""
        return parameters.tolist()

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

    def gradients(self, parameters: np.ndarray, table: Table | None = None) -> Matrix:
        return self.form.jacobian(parameters, (table or self.table).X, None if table else self._blocks)

    @cached_property
    def _whitener(self) -> Matrix | None:
        memory = self.data.likelihood.memory
        return Timeline(self.table).whitener(memory) if memory and self.table.times is not None else None

    def whitened(self, rows: Matrix) -> Matrix:
        return rows if self._whitener is None else self._whitener @ rows

    def orthogonal(self, parameters: np.ndarray) -> tuple[Table, np.ndarray, np.ndarray]:
        """With errors in the inputs: the nearest points of the curve, the rows' distances, and their deviations."""
        table, own = self.table, self.data.likelihood.own_noise or self.data.unit
        noise = np.full(len(table.y), own) if table.sigma is None else table.sigma
        return nearest_points(lambda rows: self.predict(parameters, rows), table, noise)

    def _weighed(self, parameters: np.ndarray) -> tuple[float, np.ndarray, np.ndarray, Table | None]:
        """The misfit, the residuals, the rows' factors on the gradients, and where those are taken."""
        if self.table.sigma_x:
            (feet, distances, deviations), roots = self.orthogonal(parameters), np.sqrt(self.table.shares)
            return (
                float(np.nan_to_num(self.table.mean(distances**2), nan=np.inf)),
                distances * roots,
                roots / deviations,
                feet,
            )
        misfit, residuals, roots = self.data.weigh(self.predict(parameters))
        if self._whitener is not None and misfit < np.inf:
            residuals = self.whitened(residuals)
            misfit = float(residuals @ residuals)
        return misfit, residuals, np.nan_to_num(roots), None

    def linearized(self, parameters: np.ndarray) -> tuple[np.ndarray, Matrix]:
        """The residuals, and the Jacobian that should explain them."""
        _, residuals, roots, table = self._weighed(parameters)
        return residuals, self.whitened(scaled_rows(self.gradients(parameters, table), roots))

    def residuals(self, parameters: np.ndarray) -> np.ndarray:
        """Predicted less observed, weighted. They are huge if the misfit is not finite."""
        misfit, residuals, _, _ = self._weighed(parameters)
        return -residuals if misfit < _HUGE_RESIDUAL else np.full(len(residuals), _HUGE_RESIDUAL)

    def jacobian(self, parameters: np.ndarray) -> np.ndarray:
        return self.linearized(parameters)[1]

    def cost(self, parameters: np.ndarray) -> float:
        return (
            self.data.misfit(self.predict(parameters)) if self.data.own_loss else self._weighed(parameters)[0]
        )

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
            parameters, converged = self._descend(parameters, evaluations)
            parameters = self._gauss_newton(parameters)
            if not self.cost(parameters) < 1e-3 * before:
                break
        for _ in range(3 if self.data.own_loss else 0):
            parameters = search_directly(self.cost, min(parameters, start, key=self.cost), 200)
        return parameters, converged

    def _descend(self, start: np.ndarray, evaluations: int) -> tuple[np.ndarray, bool]:
        if self.data.observed.kind == BERNOULLI or self.table.censored is not None:  # no sum of squares
            return levenberg_marquardt(self.cost, self.linearized, start, evaluations)
        return minpack(self.residuals, self.jacobian, start, evaluations)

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

    def standardized(self, parameters: np.ndarray) -> tuple[np.ndarray, Matrix]:
        """Residuals and gradients on the scale on which the noise is even and independent, for a row that counts once.

        Where the size of the noise is known or comes with the likelihood, that scale is 1.
        """
        table, likelihood = self.table, self.data.likelihood
        if table.censored is not None:
            misfit, residuals, roots, _ = self._weighed(parameters)
            factors = np.sqrt(self.data.count / table.count / misfit / table.shares)
            return residuals * factors, scaled_rows(self.gradients(parameters), roots * factors)
        if table.sigma_x:
            feet, distances, deviations = self.orthogonal(parameters)
            return distances, scaled_rows(self.gradients(parameters, feet), 1 / deviations)
        predictions, deviations = self.predict(parameters), likelihood.deviations(table)
        gradients = scaled_rows(self.gradients(parameters), 1 / deviations / likelihood.shape(predictions))
        return likelihood.residuals(table.y, predictions) / deviations, gradients

    def information(self, parameters: np.ndarray) -> tuple[np.ndarray, Matrix]:
        """The same with the rows' weights, and without the noise's memory. AᵀA is then Fisher's information."""
        (residuals, gradients), roots = self.standardized(parameters), np.sqrt(self.table.frequencies)
        return self.whitened(residuals * roots), self.whitened(scaled_rows(gradients, roots))

    def spread(self, parameters: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """F, where F Fᵀ is the covariance at a noise of scale 1, and which parameters are undetermined."""
        scaled, norms = unit_columns(self.information(parameters)[1])
        _, singular, directions = np.linalg.svd(scaled, full_matrices=False)
        kept = singular > _RANK_TOLERANCE * singular.max(initial=0)
        undetermined = np.sum(directions[kept] ** 2, axis=0) < 1 - 1e-9
        return directions[kept].T / singular[kept] / norms[:, None], undetermined


def unit_columns(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    matrix = np.nan_to_num(matrix, posinf=0, neginf=0)
    norms = np.abs(matrix).max(axis=0, initial=0.0)
    norms[norms < 1e-300] = 1.0
    return matrix / norms, norms
