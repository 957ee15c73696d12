"""What the user asks of an approximation, and the points by which it is judged."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..rewriting.horner import with_products
from ..trees.graphs import Graph, steps_of
from .costs import Costs
from .domain import Domain
from .programs import values_and_rounding, values_of

# A formula that misses the goal ranks behind all that meet it.
_MISSED = 1e12
_ROWS_AT_ONCE = 8192
_MISSED_PER_INPUT = 25.0


class Points(NamedTuple):
    X: np.ndarray
    y: np.ndarray

    def take(self, rows: np.ndarray | slice) -> "Points":
        return Points(self.X[rows], self.y[rows])

    def joined(self, *others: "Points") -> "Points":
        return Points(*map(np.concatenate, zip(self, *others, strict=True)))

    def thinned(self, count: int) -> "Points":
        return self if len(self.y) <= count else self.take(np.linspace(0, len(self.y) - 1, count).astype(int))


@dataclass(frozen=True)
class Goal:
    domain: Domain
    max_error: float | None
    max_cost: float | None
    error: str
    norm: str
    dtype: str
    costs: Costs
    functions: frozenset[str]
    rounds_inputs: bool = False  # as a table's rows are, on their way into single precision

    def scales(self, y: np.ndarray) -> np.ndarray:
        """The factors that turn differences into errors."""
        return 1 / np.abs(y) if self.error == "relative" else np.ones(len(y))

    def errors(self, graph: Graph, points: Points) -> np.ndarray:
        """At each point, with the most that rounding can add. It is infinite where the formula has no value."""
        errors = np.empty(len(points.y))
        for start in range(0, len(errors), _ROWS_AT_ONCE):
            rows = slice(start, start + _ROWS_AT_ONCE)
            values, rounding = values_and_rounding(graph, points.X[rows], self.dtype)
            differences = np.abs(values - points.y[rows])
            if self.rounds_inputs:
                values = values_of(graph, points.X[rows].astype(self.dtype).astype(float))
                differences = np.maximum(differences, np.abs(values - points.y[rows]))
            errors[rows] = (differences + rounding) * self.scales(points.y[rows])
        return np.where(np.isnan(errors), math.inf, errors)

    def overall(self, errors: np.ndarray) -> float:
        return float(errors.max()) if self.norm == "max" else root_mean_square(errors)

    def margin(self, calls: float) -> float:
        """A factor on the error, for the larger ones that so few calls may have missed. A table has no calls and no margin.

        It is a rule of thumb and no bound. `benchmarks/approximations.py few_calls` counts how often it holds.
        """
        return 1 + _MISSED_PER_INPUT * (len(self.domain.names) - 0.75) / calls if calls else 1.0

    def allows(self, graph: Graph) -> bool:
        return any(
            all(own.name in self.functions for own in steps_of(form))
            for form in (graph, with_products(graph))
        )

    def is_met(self, cost: float, error: float) -> bool:
        return (
            error <= (self.max_error or math.inf) and cost <= (self.max_cost or math.inf) and error < math.inf
        )

    def rank(self, cost: float, error: float) -> float:
        """The least is the answer: the cheapest that keeps `max_error`, and otherwise the most accurate within `max_cost`."""
        if not error < math.inf:
            return math.inf
        if cost > (self.max_cost or math.inf):
            return _MISSED * (2 + cost) + math.log(error + 1e-300)
        if self.max_error and error <= self.max_error:
            return cost * (1 + 1e-10 * error / self.max_error) - 1.0
        return 1e3 * (1e6 + math.log(error + 1e-300)) + 1e-6 * min(cost, 1e3)


def root_mean_square(errors: np.ndarray) -> float:
    largest = float(np.abs(errors).max())
    return largest * float(np.sqrt(np.mean((errors / largest) ** 2))) if 0 < largest < math.inf else largest
