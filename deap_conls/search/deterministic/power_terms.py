"""The terms of a power sum: products of powers of atoms, and the steps from one term to its neighbours."""

from collections.abc import Collection, Iterator
from functools import cache, lru_cache, partial
from itertools import combinations, islice, product

import numpy as np

from ...rewriting.algebra import Atom, Monomial
from ...trees.nodes import OPERATORS
from .forms import call, variable

_MOST_STEPS = 1500
_SINGLE_POWERS = (1, -1, 2, -2, 3, -3, 4, 0.5, -0.5)
# Over a shorter range in radians a wave is nearly a polynomial, and over a longer one the column is hardly an angle.
_SHORTEST_ANGLE, _LONGEST_ANGLE = 0.5, 50
# Roughly the nats that it takes to write a term, and each of its factors. The others come on top of a factor's.
_TERM_COST = 5
_FACTOR_COST = 2.5
_CALL_COST = 3
_POWER_COST = 2
_ROOT_COST = 2
_FITTED_EXPONENT_COST = 3
Term = tuple[float, ...]  # an exponent for each atom


def _term(atoms: np.ndarray, exponents: Term) -> np.ndarray:
    result = np.ones(atoms.shape[1])
    for values, exponent in zip(atoms, exponents, strict=True):
        if exponent:
            result = result * values**exponent
    return result


def _cost(are_calls: np.ndarray, term: Term) -> float:
    """Roughly the nats that a term takes to write."""
    cost: float = _TERM_COST
    for exponent, is_call in zip(term, are_calls, strict=True):
        if not exponent:
            continue
        cost += _FACTOR_COST
        if is_call:
            cost += _CALL_COST
        if abs(exponent) != 1:
            cost += _POWER_COST
        if exponent % 1:
            cost += _ROOT_COST
        if exponent % 0.5:
            cost += _FITTED_EXPONENT_COST
    return cost


class Atoms:
    """The columns, scaled to a size of about 1, and their sines, cosines and logarithms."""

    def __init__(
        self, X: np.ndarray, columns: list[int], functions: Collection[str], calls: Collection[str]
    ) -> None:
        self.atoms: list[Atom] = [variable(v) for v in columns]
        self.sizes = [float(np.median(np.abs(X[:, v][X[:, v] != 0]))) for v in columns]
        values = [X[:, v] / size for v, size in zip(columns, self.sizes, strict=True)]
        for v, name in product(columns, calls):
            suits = X[:, v].min() > 0 if name == "log" else _SHORTEST_ANGLE < np.ptp(X[:, v]) < _LONGEST_ANGLE
            if name in functions and suits and len(np.unique(X[:, v])) > 3:
                column: Monomial = ((variable(v), 1.0),)
                self.atoms.append(call(name, ((column, 1.0),)))
                values.append(OPERATORS[name].function(X[:, v]))
                self.sizes.append(1.0)
        self.values = np.array(values)
        self.is_call = np.arange(len(values)) >= len(columns)
        self.calls = len(values) - len(columns)
        self.positive = (self.values.min(axis=1) > 0) & ~self.is_call
        self.invertible = self.positive & ("div" in functions)
        self.rootable = self.positive & ("sqrt" in functions and "pow" in functions)
        # A cache of a method would be a cycle, whose megabytes only the rare full collections free.
        self.term = lru_cache(2000)(partial(_term, self.values))
        self.cost = cache(partial(_cost, self.is_call))
        self.steps = np.array(list(islice(self._steps(), _MOST_STEPS)))
        self.step_values = np.array([_term(self.values, step) for step in self.steps.tolist()])
        self.step_squares = self.step_values**2

    def _steps(self) -> Iterator[np.ndarray]:
        """The changes of exponents that lead to a term's neighbours, the simplest first."""
        everyone = range(len(self.atoms))
        columns = range(len(self.atoms) - self.calls)
        yield np.zeros(len(self.atoms))
        yield from self._changes(everyone, 1, _SINGLE_POWERS)
        yield from self._changes(everyone, 2, (1, -1))
        yield from self._changes(columns, 3, (1, -1))
        yield from (step for step in self._changes(columns, 2, (2, -2, 1, -1)) if np.abs(step).max() == 2)

    def _changes(self, among: range, count: int, powers: tuple[float, ...]) -> Iterator[np.ndarray]:
        """Every way to give `count` of these atoms one of the powers each."""
        for atoms in combinations(among, count):
            allowed = [[power for power in powers if self._allows(atom, power)] for atom in atoms]
            for exponents in product(*allowed):
                step = np.zeros(len(self.atoms))
                step[list(atoms)] = exponents
                yield step

    def _allows(self, atom: int, power: float) -> bool:
        if self.is_call[atom]:
            return power in (1, 2)
        return bool((power > 0 or self.invertible[atom]) and (power % 1 == 0 or self.rootable[atom]))

    def monomial(self, term: Term) -> tuple[Monomial, float]:
        """The term in the columns' own units, and the factor that undoes their scaling."""
        factors = tuple((atom, float(power)) for atom, power in zip(self.atoms, term, strict=True) if power)
        return factors, float(np.prod(np.power(self.sizes, -np.array(term))))
