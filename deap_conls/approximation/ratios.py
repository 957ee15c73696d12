"""The classical approximations: polynomials and their ratios with the least largest error."""

import math
from collections import Counter
from collections.abc import Iterator
from functools import partial, reduce
from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np
from numpy.polynomial import polynomial

from ..rewriting.horner import Factor, Term, nested_sum
from ..runtime.work import charge
from ..trees.graphs import Graph, step
from .costs import Costs
from .goal import Goal, Points, root_mean_square
from .programs import values_of

MOST_DEGREES = 24  # of the numerator and the denominator together
# Up to this many degrees, every split between the two is tried for one plain input. Even splits nearly always do best.
_DEGREES_OF_ANY_SPLIT = 14
_MOST_COEFFICIENTS = 70
_REWEIGHTINGS, _LAWSON_STEPS = 6, 30
_NEAR_ENOUGH = 1.05  # to the lower bound


class Basis(NamedTuple):
    """The approximation is `factor` times a ratio of polynomials in the `variables`."""

    variables: tuple[Graph, ...]
    factor: Graph = 1.0

    def cost(self, costs: Costs) -> float:
        """Of the variables and of the product with the factor, which may share parts."""
        sums = (len(self.variables) - 1) * costs.of_function("add")
        return costs(self.times(reduce(partial(step, "add"), self.variables))) - sums

    def times(self, ratio: Graph) -> Graph:
        return ratio if self.factor == 1.0 else step("mul", self.factor, ratio)


def bases_for(goal: Goal) -> list[Basis]:
    """The inputs as they are, from their middles, and by their logarithms. One input may also be even or odd."""
    domain = goal.domain
    varying = [own for own in domain.columns if np.ptp(domain.box[own.position])]
    middles = [float(domain.box[own.position].mean()) for own in varying]
    bases = [
        Basis(tuple(varying)),
        Basis(
            tuple(step("sub", x, middle) if middle else x for x, middle in zip(varying, middles, strict=True))
        ),
    ]
    if "log" in goal.functions:
        bases.append(Basis(tuple(step("log", x) if domain.bends[x.position] else x for x in varying)))
    if len(varying) == 1:
        x, square = varying[0], step("square", varying[0])
        bases += [Basis((x,), x), Basis((square,)), Basis((square,), x)]
    return list(dict.fromkeys(bases)) if varying else []


def splits(degrees: int, is_plain: bool, goal: Goal) -> list[tuple[int, int]]:
    """The degrees of the numerator and the denominator, the most even first.

    With several inputs, a denominator of a high degree often has a zero, and one of degree 2 seldom does.
    """
    has_one_input = len(goal.domain.names) == 1
    imbalance = (
        degrees if is_plain and has_one_input and degrees <= _DEGREES_OF_ANY_SPLIT else 1 + has_one_input
    )
    below = sorted(range(degrees + 1 if "div" in goal.functions else 1), key=lambda n: abs(degrees - 2 * n))
    return [
        (degrees - n, n)
        for n in below
        if n in (0, 0 if has_one_input else 2) or abs(degrees - 2 * n) <= imbalance
    ]


def _monomials(variables: int, degree: int) -> list[tuple[int, ...]]:
    return [own for k in range(degree + 1) for own in combinations_with_replacement(range(variables), k)]


class Ratio:
    """One pair of degrees in one basis."""

    def __init__(self, basis: Basis, degrees: tuple[int, int], goal: Goal, points: Points) -> None:
        self._basis, self._degrees, self._goal, self._points = basis, degrees, goal, points
        count = len(basis.variables)
        self.coefficients = sum(math.comb(count + degree, degree) for degree in degrees) - 1
        self.is_affordable = self.coefficients <= _MOST_COEFFICIENTS
        self._monomials = [_monomials(count, degree if self.is_affordable else 0) for degree in degrees]

    def least_cost(self) -> float:
        """At most that of any of its forms, and quicker to find."""
        costs, (above, below) = self._goal.costs, self._degrees
        add, mul, div = map(costs.of_function, ("add", "mul", "div"))
        cost = (self.coefficients - 1) * (add + mul) + (div - mul if below else 0.0)
        if above and below and len(self._basis.variables) == 1:
            cost = min(
                cost, (above + below) * add + min(above, below) * div + abs(above - below) * min(mul, div)
            )
        return cost + self._basis.cost(costs)

    def rough_error(self) -> float:
        """That of least squares, or infinity if the denominator changes its sign."""
        return self.fitted(math.inf, lawson_steps=0)[1]

    def fitted(self, to_beat: float, lawson_steps: int = _LAWSON_STEPS) -> tuple[list[Graph], float]:
        """Its forms with their error, which is near the least. It stops, with no forms, once `to_beat` is out of reach.

        The residual of p/q is linearized by the last q (Sanathanan and Koerner). Then the points' weights
        grow with their errors, which leads to the least largest error (Lawson).
        """
        X, y = self._points
        variables = np.column_stack([values_of(variable, X) for variable in self._basis.variables])
        units = np.abs(variables).max(axis=0)
        above, below = (
            np.column_stack(
                [np.prod(variables[:, list(own)] / units[list(own)], axis=1) for own in monomials]
            )
            for monomials in self._monomials
        )
        above, scales = above * values_of(self._basis.factor, X)[:, None], self._goal.scales(y)
        weights, denominator, best, least = np.ones(len(y)), np.ones(len(y)), None, math.inf
        first_steps = _REWEIGHTINGS if below.shape[1] > 1 else 1
        for turn in range(first_steps + lawson_steps * (self._goal.norm == "max")):
            solution = _linearized(above, below, y, scales, np.sqrt(weights) / np.abs(denominator))
            if solution is None:
                break
            denominator = below @ solution[1]
            errors = np.abs(above @ solution[0] / denominator - y) * scales
            if not np.isfinite(errors).all():
                break
            if (error := self._goal.overall(errors)) < least and abs(np.sign(denominator).sum()) == len(y):
                best, least = solution, error
            if not error:  # the weights would all become 0
                break
            if turn >= first_steps - 1:
                # The weighted error is a lower bound on the largest.
                if (bound := root_mean_square(errors * np.sqrt(weights / weights.mean()))) >= to_beat:
                    return [], bound
                if least < _NEAR_ENOUGH * bound:
                    break
                weights = np.maximum(weights * errors / (weights * errors).max(), 1e-12)
        if best is None or not lawson_steps:
            return [], least
        sizes = ([np.prod(units[list(own)]) for own in monomials] for monomials in self._monomials)
        return list(self._forms(*(numbers / size for numbers, size in zip(best, sizes, strict=True)))), least

    def _polynomial(self, numbers: np.ndarray, monomials: list[tuple[int, ...]]) -> Graph:
        factors = [Factor(variable) for variable in self._basis.variables]
        terms = [
            Term(n, Counter(factors[k] for k in own))
            for n, own in zip(numbers.tolist(), monomials, strict=False)
        ]
        return nested_sum(terms)

    def _forms(self, above: np.ndarray, below: np.ndarray) -> Iterator[Graph]:
        """A denominator whose last coefficient is 1 saves a product."""
        above, below = above / below[-1], below / below[-1]
        whole = self._polynomial(above, self._monomials[0])
        forms = [whole]
        if len(below) > 1:
            forms = [step("div", whole, self._polynomial(below, self._monomials[1]))]
            if len(self._basis.variables) == 1 and len(above) > 1:
                forms.append(self._continued_fraction(above, below))
        return map(self._basis.times, forms)

    def _continued_fraction(self, above: np.ndarray, below: np.ndarray) -> Graph:
        """By Euclid's algorithm. It has three operations for two coefficients, where Horner's form has four."""
        if len(above) < len(below):
            inner = self._continued_fraction(below, above / above[-1])
            return step("div", float(above[-1]), inner)
        monomials = _monomials(1, len(above))
        if len(below) == 1 or not (np.isfinite(above).all() and np.isfinite(below).all()):
            return self._polynomial(above, monomials)
        quotient, rest = polynomial.polydiv(above, below)
        return step("add", self._polynomial(quotient, monomials), self._continued_fraction(rest, below))


def _linearized(
    above: np.ndarray, below: np.ndarray, y: np.ndarray, scales: np.ndarray, roots: np.ndarray
) -> tuple[np.ndarray, np.ndarray] | None:
    """The coefficients with the least weighted `p - y*q`, among those whose weighted q has a norm of 1."""
    charge(7e-5 + 1e-9 * len(y) * (above.shape[1] + below.shape[1]) ** 2)
    roots = roots / roots.max()
    try:
        span, to_span = np.linalg.qr(above * (roots * scales)[:, None])
        unit, to_unit = np.linalg.qr(below * roots[:, None])
        wanted = unit * (y * scales)[:, None]
        reached = span.T @ wanted
        direction = np.linalg.svd(wanted - span @ reached, full_matrices=False)[2][-1]
        return np.linalg.solve(to_span, reached @ direction), np.linalg.solve(to_unit, direction)
    except np.linalg.LinAlgError:
        return None
