"""Fits a graph's numbers, by least squares and for the least largest error."""

import math

import numpy as np

from ..fitting.descent import minpack
from ..runtime.work import charge
from ..trees.graphs import Graph
from .goal import Goal, Points, root_mean_square
from .programs import Program, Values

# Stands for a residual that has no value, in units of the starting error. The solvers then take a shorter step.
_FAR_OFF = 1e8
# A unit step of the minimax solver changes no number by more than this share of itself.
_LONGEST_STEP = 0.3
# The solver's time grows with its constraints. It gets the worst points and some others, and more if those mislead it.
_WORST_POINTS, _SPREAD_POINTS, _MOST_EXCHANGES = 100, 100, 5


class Residuals:
    """The signed errors of a graph, as a function of its numbers."""

    def __init__(self, program: Program, goal: Goal, points: Points) -> None:
        self.program, self._points, self._scales = program, points, goal.scales(points.y)
        self._last: tuple[bytes, Values] | None = None

    def _values(self, numbers: np.ndarray) -> Values:
        if self._last is None or self._last[0] != numbers.tobytes():
            self._last = numbers.tobytes(), self.program.run(numbers, self._points.X)
        return self._last[1]

    def __call__(self, numbers: np.ndarray) -> np.ndarray:
        residuals = (self.program.result(self._values(numbers)) - self._points.y) * self._scales
        return np.where(np.isfinite(residuals), residuals, math.inf)

    def jacobian(self, numbers: np.ndarray) -> np.ndarray:
        return self.program.jacobian(self._values(numbers), self._scales)


def promised_error(graph: Graph, goal: Goal, points: Points) -> float:
    """The root mean square error that a fit would reach if the formula were linear in its numbers."""
    program = Program(graph)
    residuals = Residuals(program, goal, points)
    start = residuals(program.numbers)
    if not (len(program.numbers) and np.isfinite(start).all()):
        return root_mean_square(start)
    jacobian = residuals.jacobian(program.numbers)
    jacobian = jacobian / (np.abs(jacobian).max(axis=0) + 1e-300)
    charge(2e-4)
    return root_mean_square(start - jacobian @ np.linalg.lstsq(jacobian, start, rcond=1e-11)[0])


def least_squares(graph: Graph, goal: Goal, points: Points, evaluations: int) -> tuple[Graph, float]:
    """With its root mean square error, below which the largest error cannot go."""
    program = Program(graph)
    residuals = Residuals(program, goal, points)
    unit = root_mean_square(residuals(program.numbers))
    if not (len(program.numbers) and 0 < unit < math.inf):
        return graph, unit

    def scaled(numbers: np.ndarray) -> np.ndarray:
        charge(6e-5 + 2e-9 * len(points.y) * len(numbers) ** 2)
        return np.clip(residuals(numbers) / unit, -_FAR_OFF, _FAR_OFF)

    charge(5e-4)
    numbers, _ = minpack(scaled, lambda n: residuals.jacobian(n) / unit, program.numbers, evaluations, 1e-5)
    return program.with_numbers(numbers), root_mean_square(residuals(numbers))


def minimax(graph: Graph, goal: Goal, points: Points, iterations: int) -> Graph:
    """The nearest numbers with the least largest error. It starts best from those of least squares."""
    program = Program(graph)
    everywhere, best = Residuals(program, goal, points), program.numbers
    errors = np.abs(everywhere(best))
    least, numbers = errors.max(), best
    chosen = np.zeros(len(errors), bool)
    chosen[np.linspace(0, len(errors) - 1, _SPREAD_POINTS).astype(int)] = True
    for _ in range(_MOST_EXCHANGES if len(best) and 0 < least < math.inf else 0):
        chosen[np.argsort(-errors, kind="stable")[:_WORST_POINTS]] = True
        numbers = _least_largest(Residuals(program, goal, points.take(chosen)), best, iterations)
        errors = np.abs(everywhere(numbers))
        if errors.max() < least:
            best, least = numbers, errors.max()
        if errors.max() <= 1.0005 * errors[chosen].max():
            break
    return program.with_numbers(best)


def _least_largest(residuals: Residuals, start: np.ndarray, iterations: int) -> np.ndarray:
    """Minimizes t, subject to -t <= residuals <= t, by SLSQP.

    The numbers can nearly make up for each other. So the solver moves along the Jacobian's singular
    directions, each scaled to change the residuals by about their own size.
    """
    from scipy.optimize import minimize

    first = residuals(start)
    unit, jacobian = float(np.abs(first).max()), residuals.jacobian(start)
    if not 0 < unit < math.inf:
        return start
    reach = math.sqrt(len(first))
    sizes = np.abs(start) + np.minimum(unit / (np.abs(jacobian).max(axis=0) + 1e-300), 1e100)
    relative = np.nan_to_num(jacobian * sizes / unit, posinf=0.0, neginf=0.0)
    _, strengths, directions = np.linalg.svd(relative, full_matrices=False)
    basis = sizes[:, None] * directions.T * (reach / np.maximum(strengths, reach / _LONGEST_STEP))
    best, least = start, 1.0

    def margins(z: np.ndarray) -> np.ndarray:
        nonlocal best, least
        numbers = start + basis @ z[1:]
        scaled = np.clip(residuals(numbers) / unit, -_FAR_OFF, _FAR_OFF)
        if (largest := float(np.abs(scaled).max())) < least:
            best, least = numbers, largest
        return np.concatenate([z[0] - scaled, z[0] + scaled])

    def slopes(z: np.ndarray) -> np.ndarray:
        charge(2e-4 + 1.5e-8 * len(first) * len(z) ** 2)
        along = residuals.jacobian(start + basis @ z[1:]) @ basis / unit
        return np.column_stack([np.ones(2 * len(along)), np.vstack([-along, along])])

    bound = np.eye(1 + basis.shape[1])[0]
    charge(5e-4)
    minimize(
        lambda z: z[0],
        bound,
        jac=lambda _: bound,
        method="SLSQP",
        constraints={"type": "ineq", "fun": margins, "jac": slopes},
        options={"maxiter": iterations, "ftol": 1e-5},
    )
    return best
