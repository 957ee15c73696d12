"""Chooses the terms of a power sum for one transform of the target.

Such a sum is linear in its coefficients, so a thousand changes to one term can be scored by two
matrix products. Terms are added greedily and swapped until none improves. The exponents are then
let loose in CO-NLS and rounded again, which moves all terms at once. Rows are weighted so that a
residual of the transformed target stands for the same residual of y.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from ...data.tables import Table
from ...fitting.selection import Projection
from ...fitting.task import Task
from ...rewriting.algebra import BRACKET, Monomial, Sum
from ...runtime.work import charge
from ...trees.nodes import OPERATORS, Column, Constant, Node, Variable
from .forms import call
from .power_terms import Atoms, Term
from .records import SECONDS_PER_FIT

_LARGEST_EXPONENT = 16
_MOST_CALLS = 2  # in one term
_BEAM = 2
_SHORTLIST = 20  # the steps of greatest gain, which then compete with their costs
# Nominal seconds: for scoring all steps from one term, for each value that this reads, and for fitting exponents.
_SECONDS_PER_SCAN = 3 * SECONDS_PER_FIT
_SECONDS_PER_VALUE = 6e-10
_SECONDS_TO_RELAX = 15 * SECONDS_PER_FIT
# How near a fitted exponent must be to a multiple of 1/2 to become it: in a term, and in the factor before exp.
_SNAP_IN_TERM, _SNAP_IN_FACTOR = 0.015, 0.03
_TINY = 1e-150
# A transformed row is trusted less once its target is under this share of the target's spread.
_SMALLEST_TRUSTED = 0.03
# Under a square, smaller targets than this share of the median would get all the weight.
_SMALLEST_SQUARED = 0.3


class ScoredSum(NamedTuple):
    score: float  # in nats
    terms: tuple[Term, ...]


class Transformed:
    """The rows with y to a `power` as their target, where 0 stands for the logarithm."""

    def __init__(self, atoms: Atoms, table: Table, power: float) -> None:
        self.atoms = atoms
        self.power = power
        self.unit = float(np.copysign(np.abs(table.y).mean(), np.median(table.y)))
        y = table.y / self.unit
        self.fixed = np.empty((0, len(y)))
        if power == 0:
            self.fixed = np.vstack([np.ones(len(y)), np.log(atoms.values[atoms.positive])])
        self.y = y
        if power == 1:
            self.target = y
        elif power == 0:
            self.target = np.log(np.maximum(y, _TINY))
        else:
            self.target = np.maximum(y, _TINY) ** power
        self._weigh(table)

    def _weigh(self, table: Table) -> None:
        y, power, atoms = self.y, self.power, self.atoms
        roots = np.ones(len(y)) if table.weights is None else np.sqrt(table.weights)
        if power != 1:
            # Where noise may be as large as y, the transform says nothing.
            spread = np.sqrt(np.mean((roots * (y - table.mean(y))) ** 2))
            signals = np.maximum(y, _TINY) * roots
            trusted = np.where(y > 0, 1 / (1 + (_SMALLEST_TRUSTED * spread / signals) ** 4), 0.0)
            smallest = _SMALLEST_SQUARED * np.median(signals) if power > 1 else 0.0
            sizes = np.maximum(signals, smallest) / roots
            roots = np.nan_to_num(roots * trusted * sizes ** (1 - power), posinf=0)
        self.roots = roots
        self.weighted = np.nan_to_num(self.target * roots)
        self.floor = 1e-26 * float(self.weighted @ self.weighted) + 1e-300
        self.descents: dict[tuple[Term, ...], ScoredSum] = {}
        X = np.where(atoms.positive[:, None], np.log(np.abs(atoms.values)), atoms.values).T
        usable = np.flatnonzero((roots**2 > 0) & (roots**2 < np.inf) & np.isfinite(self.target))
        self.logarithmic = Task(Table(("",) * X.shape[1], X, self.target, roots**2).take(usable))

    def _design(self, terms: Iterable[Term]) -> np.ndarray:
        design = (
            np.array([*self.fixed, *map(self.atoms.term, terms)]).reshape(-1, len(self.roots)) * self.roots
        )
        return (design if np.isfinite(design).all() else np.nan_to_num(design, posinf=0, neginf=0)).T

    def solve(self, terms: tuple[Term, ...]) -> tuple[np.ndarray, ScoredSum]:
        design = self._design(terms)
        norms = np.abs(design).max(axis=0, initial=1e-300)
        coefficients = np.linalg.lstsq(design / norms, self.weighted, rcond=1e-13)[0] / norms
        misfit = 0.5 * len(design) * np.log(np.sum((self.weighted - design @ coefficients) ** 2) + self.floor)
        return coefficients, ScoredSum(float(misfit) + sum(map(self.atoms.cost, terms)), terms)

    def additions(self, terms: tuple[Term, ...], bases: Iterable[Term], count: int) -> list[ScoredSum]:
        """The best states that have one more term, a step away from one of `bases`."""
        atoms = self.atoms
        fit = Projection(self._design(terms).T, self.weighted)
        found = {}
        for base in dict.fromkeys(bases):
            charge(_SECONDS_PER_SCAN + _SECONDS_PER_VALUE * atoms.step_values.size)
            factor = atoms.term(base) * self.roots
            gains = fit.gains(atoms.step_values, atoms.step_squares @ (factor * factor), factor)
            top = np.argsort(-gains, kind="stable")[:_SHORTLIST]
            errors = np.maximum(fit.error - gains[top], 1e-12 * fit.error)
            scores = 0.5 * len(factor) * np.log(errors + self.floor)
            for score, term in zip(
                scores.tolist(), map(tuple, (base + atoms.steps[top]).tolist()), strict=True
            ):
                has_few_calls = sum(term[len(term) - atoms.calls :]) <= _MOST_CALLS
                if has_few_calls and max(map(abs, term)) <= _LARGEST_EXPONENT and term not in terms:
                    found[term] = score + atoms.cost(term)
        return [self.solve((*terms, term))[1] for term in sorted(found, key=found.__getitem__)[:count]]

    def descend(self, state: ScoredSum) -> ScoredSum:
        """Swap terms for their neighbours until none gains."""
        key = tuple(sorted(state.terms))
        if key not in self.descents:
            unchanged = 0
            for _ in range(6 * len(key) + 6):
                if unchanged >= len(state.terms):
                    break
                first, *rest = state.terms
                # Steps cannot take away a factor that may be zero, so bases without one are tried too.
                stripped = [
                    (*first[:a], first[a] - 1, *first[a + 1 :])
                    for a in np.flatnonzero((np.array(first) >= 1) & ~self.atoms.invertible)
                ]
                better = [
                    s
                    for s in self.additions(tuple(rest), [first, *stripped], 1)
                    if s.score < state.score - 1e-6
                ]
                if better:
                    state = better[0]
                    unchanged = 0
                else:
                    state = ScoredSum(state.score, (*rest, first))
                    unchanged += 1
            self.descents[key] = state
        return self.descents[key]

    def relax(self, state: ScoredSum) -> np.ndarray:
        """The terms' exponents after a fit in which those of positive columns are free."""
        charge(_SECONDS_TO_RELAX)
        add, mul, positive = OPERATORS["add"], OPERATORS["mul"], np.flatnonzero(self.atoms.positive).tolist()
        coefficients = self.solve(state.terms)[0].tolist()
        leaf = [Variable(Column(a, "", "")) for a in range(len(self.atoms.atoms))]
        parts: list[list[Node]] = [
            [Constant(c) if k == 0 else leaf[positive[k - 1]].with_number(c)]
            for k, c in enumerate(coefficients[: len(self.fixed)])
        ]
        for term, coefficient in zip(state.terms, coefficients[len(self.fixed) :], strict=True):
            whole = [
                leaf[a]
                for a in np.flatnonzero(np.where(self.atoms.positive, 0, term))
                for _ in range(int(term[a]))
            ]
            logarithm = [add] * (len(positive) - 1) + [leaf[a].with_number(term[a]) for a in positive]
            parts.append(
                [mul] * (len(whole) + 1) + [Constant(coefficient), *whole, OPERATORS["exp"], *logarithm]
            )
        tree = [add] * (len(parts) - 1) + [node for part in parts for node in part]
        tree = self.logarithmic.fit([tree], 40)[0][0] if len(self.logarithmic.table.y) else tree
        weights = [node.weight for node in tree if isinstance(node, Variable) and not node.fixed]
        exponents = np.array(state.terms)
        exponents[:, positive] = np.reshape(weights[-len(positive) * len(exponents) :], (len(exponents), -1))
        return np.clip(exponents, -_LARGEST_EXPONENT if self.atoms.invertible.any() else 0, _LARGEST_EXPONENT)

    def grow(
        self, beam: Iterable[tuple[Term, ...]], fitted_exponents: bool
    ) -> tuple[list[ScoredSum], list[ScoredSum]]:
        """Adds a term to each sum of the beam. Returns the next beam, and the best sum with fitted exponents."""
        constant = (0.0,) * len(self.atoms.atoms)
        states, loose = [], []
        for parent in beam:
            for child in self.additions(parent, [constant, *parent], 2):
                states.append(self.descend(child))
                if not self.atoms.positive.any():
                    continue
                exponents = self.relax(states[-1])
                states.append(self.descend(self._scored(np.round(exponents))))
                if self.atoms.rootable.any():
                    states.append(self.descend(self._scored(np.round(2 * exponents) / 2)))
                if fitted_exponents:
                    loose.append(self._scored(_snapped(exponents, _SNAP_IN_TERM)))
        if states and len(best := min(states).terms) > 1:
            states += [self.solve(best[:k] + best[k + 1 :])[1] for k in range(len(best))]
        ranked = sorted({tuple(sorted(s.terms)): s for s in states if np.isfinite(s.score)}.values())
        return ranked[:_BEAM], sorted(loose)[:1]

    def _scored(self, exponents: np.ndarray) -> ScoredSum:
        """The sum with a term for each distinct row of exponents. Adding zero turns -0.0 into 0.0."""
        return self.solve(tuple(dict.fromkeys(map(tuple, (exponents + 0.0).tolist()))))[1]

    def formula(self, terms: tuple[Term, ...]) -> Sum:
        """The state as a formula for y."""
        coefficients = self.solve(terms)[0].tolist()
        monomials = map(self.atoms.monomial, terms)
        inner = tuple(
            (m, c * factor) for (m, factor), c in zip(monomials, coefficients[len(self.fixed) :], strict=True)
        )
        if self.power == 1:
            return tuple((m, c * self.unit) for m, c in inner)
        if self.power:
            root: Monomial = (((BRACKET, 0, (inner,)), 1 / self.power),)
            return ((root, self.unit),)
        exponents = np.zeros(len(self.atoms.atoms))
        exponents[self.atoms.positive] = coefficients[1 : len(self.fixed)]
        monomial, factor = self.atoms.monomial(tuple(_snapped(exponents, _SNAP_IN_FACTOR)))
        if inner:
            monomial = (*monomial, (call("exp", inner), 1.0))
        return ((monomial, self.unit * factor * float(np.exp(coefficients[0]))),)


def _snapped(exponents: np.ndarray, tolerance: float) -> np.ndarray:
    """With those that are near a multiple of 1/2 rounded to it."""
    halves = np.round(2 * exponents) / 2
    return np.where(np.abs(exponents - halves) < tolerance, halves, exponents)
