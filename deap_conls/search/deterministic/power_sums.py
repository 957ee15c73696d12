"""Searches for y, 1/y, y², 1/y² or log y as a short sum of products of powers of the columns.

Such a sum is linear in its coefficients, so a thousand changes to one term can be scored by two
matrix products. Terms are added greedily and swapped until none improves. The exponents are then
let loose in CO-NLS and rounded again, which moves all terms at once. Rows are weighted so that a
residual of the transformed target stands for the same residual of y.
"""

from collections import deque
from collections.abc import Collection, Iterable, Iterator
from functools import cache, lru_cache
from itertools import combinations, product
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ...complexity.lookup import Complexity
from ...data.tables import Table, TableLike, make_table
from ...fitting.likelihoods import Loss
from ...fitting.task import Task
from ...results.front import Front
from ...rewriting.algebra import BRACKET, Atom, Monomial, Sum
from ...runtime.budget import Budget
from ...runtime.work import charge
from ...trees.functions import Function, find_function
from ...trees.nodes import OPERATORS, Column, Constant, Node, Variable
from .enumeration import Enumeration, most_relevant_columns
from .forms import call, nodes_by_key, to_tree, variable
from .pge import FUNCTIONS

_MOST_COLUMNS, _MOST_ROWS, _MOST_TERMS, _MOST_STEPS, _LONGEST_TREE = 10, 500, 7, 1500, 70
_LARGEST_EXPONENT, _MOST_CALLS, _BEAM = 16, 2, 2
# In evaluations, by their time beside a CO-NLS fit's.
_COST_OF_SCAN, _COST_OF_FIT = 3, 15
_WRONG_SIGN_SHARE = 0.04
_TINY = 1e-150
# A transformed row is trusted less once its target is under this share of the target's spread.
_SMALLEST_TRUSTED = 0.03
_NEEDED_FUNCTIONS = {1.0: (), 0.0: ("exp", "pow"), -1.0: ("div",), 2.0: ("sqrt",), -2.0: ("sqrt", "div")}
_TRANSFORMS = ("exp", "sqrt", "pow", "div")
Term = tuple[float, ...]  # an exponent for each atom


class _Atoms:
    """The columns, scaled to a size of about 1, and their sines, cosines and logarithms."""

    def __init__(
        self, X: np.ndarray, columns: list[int], functions: Collection[str], calls: Collection[str]
    ) -> None:
        self.atoms: list[Atom] = [variable(v) for v in columns]
        self.sizes = [float(np.median(np.abs(X[:, v][X[:, v] != 0]))) for v in columns]
        values = [X[:, v] / size for v, size in zip(columns, self.sizes, strict=True)]
        for v, name in product(columns, calls):
            suits = X[:, v].min() > 0 if name == "log" else 0.5 < np.ptp(X[:, v]) < 50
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
        self.term, self.cost = lru_cache(2000)(self._term), cache(self._cost)
        self.steps = np.array(list(self._steps()))
        self.step_values = np.array([self._term(step) for step in self.steps.tolist()])
        self.step_squares = self.step_values**2

    def _steps(self) -> Iterator[np.ndarray]:
        count, made = len(self.atoms), 1
        yield np.zeros(count)
        for size, powers in (
            (1, (1, -1, 2, -2, 3, -3, 4, 0.5, -0.5)),
            (2, (1, -1)),
            (3, (1, -1)),
            (2, (2, -2, 1, -1)),
        ):
            for atoms in combinations(range(count), size):
                if self.is_call[list(atoms)].sum() > (size == 1 or powers == (1, -1) and size == 2) * size:
                    continue
                options = [[p for p in powers if self._allows(a, p)] for a in atoms]
                for exponents in product(*options):
                    if made < _MOST_STEPS and (
                        size == 1 or len(powers) == 2 or max(map(abs, exponents)) == 2
                    ):
                        step, made = np.zeros(count), made + 1
                        step[list(atoms)] = exponents
                        yield step

    def _allows(self, atom: int, power: float) -> bool:
        if self.is_call[atom]:
            return power in (1, 2)
        return bool((power > 0 or self.invertible[atom]) and (power % 1 == 0 or self.rootable[atom]))

    def _term(self, exponents: Term) -> np.ndarray:
        result = np.ones(self.values.shape[1])
        for values, exponent in zip(self.values, exponents, strict=True):
            if exponent:
                result = result * values**exponent
        return result

    def _cost(self, term: Term) -> float:
        """Roughly the nats that a term takes to write."""
        parts = ((e, a >= len(term) - self.calls) for a, e in enumerate(term) if e)
        return 5 + sum(
            2.5 + 3 * is_call + 2 * (abs(e) != 1) + 2 * (e % 1 != 0) + 3 * (e % 0.5 != 0)
            for e, is_call in parts
        )

    def monomial(self, term: Term) -> tuple[Monomial, float]:
        """The term in the columns' own units, and the factor that undoes their scaling."""
        return tuple((a, float(e)) for a, e in zip(self.atoms, term, strict=True) if e), float(
            np.prod(np.power(self.sizes, -np.array(term)))
        )


class _State(NamedTuple):
    score: float
    terms: tuple[Term, ...]


class Line(NamedTuple):
    """Where the search stands for one transform: y to the `power`, where 0 stands for the logarithm."""

    power: float
    has_calls: bool  # of sin, cos and log
    steps_left: int
    beam: tuple[tuple[Term, ...], ...] = ((),)
    stalled: int = 0

    @property
    def is_alive(self) -> bool:
        return self.steps_left > 0 and self.stalled < 2

    def following(self, plain: "Line | None") -> "Line":
        """Calls imitate powers well enough to mislead, so a line with them also goes on from the best without."""
        if not (self.has_calls and plain and plain.beam and plain.beam[0]):
            return self
        return self._replace(beam=(*self.beam[:1], plain.beam[0]))


class _Transformed:
    """The rows under one transform."""

    def __init__(self, atoms: _Atoms, table: Table, power: float, run: Enumeration) -> None:
        self.atoms, self.power, self.run = atoms, power, run
        self.unit = float(np.copysign(np.abs(table.y).mean(), np.median(table.y)))
        y = table.y / self.unit
        self.fixed = np.empty((0, len(y)))
        if power == 0:
            self.fixed = np.vstack([np.ones(len(y)), np.log(atoms.values[atoms.positive])])
        self.y = y
        self.target = (
            y if power == 1 else np.maximum(y, _TINY) ** power if power else np.log(np.maximum(y, _TINY))
        )
        self._weigh(table)

    def _weigh(self, table: Table) -> None:
        y, power, atoms = self.y, self.power, self.atoms
        roots = np.ones(len(y)) if table.weights is None else np.sqrt(table.weights)
        if power != 1:
            # Where noise may be as large as y, the transform says nothing.
            spread = np.sqrt(np.mean((roots * (y - table.mean(y))) ** 2))
            signals = np.maximum(y, _TINY) * roots
            trusted = (y > 0) / (1 + (_SMALLEST_TRUSTED * spread / signals) ** 4)
            sizes = np.maximum(signals, 0.3 * np.median(signals) * (power > 1)) / roots
            roots = np.nan_to_num(roots * trusted * sizes ** (1 - power), posinf=0)
        self.roots, self.weighted = roots, np.nan_to_num(self.target * roots)
        self.floor = 1e-26 * float(self.weighted @ self.weighted) + 1e-300
        self.descents: dict[tuple[Term, ...], _State] = {}
        X = np.where(atoms.positive[:, None], np.log(np.abs(atoms.values)), atoms.values).T
        usable = np.flatnonzero((roots**2 > 0) & (roots**2 < np.inf) & np.isfinite(self.target))
        self.logarithmic = Task(Table(("",) * X.shape[1], X, self.target, roots**2).take(usable))

    def _design(self, terms: Iterable[Term]) -> np.ndarray:
        design = (
            np.array([*self.fixed, *map(self.atoms.term, terms)]).reshape(-1, len(self.roots)) * self.roots
        )
        return (design if np.isfinite(design).all() else np.nan_to_num(design, posinf=0, neginf=0)).T

    def solve(self, terms: tuple[Term, ...]) -> tuple[np.ndarray, _State]:
        design = self._design(terms)
        norms = np.abs(design).max(axis=0, initial=1e-300)
        coefficients = np.linalg.lstsq(design / norms, self.weighted, rcond=1e-13)[0] / norms
        misfit = 0.5 * len(design) * np.log(np.sum((self.weighted - design @ coefficients) ** 2) + self.floor)
        return coefficients, _State(float(misfit) + sum(map(self.atoms.cost, terms)), terms)

    def additions(self, terms: tuple[Term, ...], bases: Iterable[Term], count: int) -> list[_State]:
        """The best states that have one more term, a step away from one of `bases`."""
        atoms, basis = self.atoms, np.linalg.qr(self._design(terms))[0]
        residuals = self.weighted - basis @ (basis.T @ self.weighted)
        total, found = residuals @ residuals, {}
        for base in dict.fromkeys(bases):
            self.run.spend(_COST_OF_SCAN)
            charge(6e-10 * atoms.step_values.size)
            scale = atoms.term(base) * self.roots
            products = atoms.step_values @ (np.column_stack([residuals, basis]) * scale[:, None])
            norms = atoms.step_squares @ (scale * scale)
            free = norms - np.sum(products[:, 1:] ** 2, axis=1)
            gains = np.where(free > 1e-11 * norms, np.fmin(products[:, 0] ** 2 / free, total), 0.0)
            top = np.argsort(-gains, kind="stable")[:20]
            scores = 0.5 * len(scale) * np.log(np.maximum(total - gains[top], 1e-12 * total) + self.floor)
            for score, term in zip(
                scores.tolist(), map(tuple, (base + atoms.steps[top]).tolist()), strict=True
            ):
                plain = sum(term[len(term) - atoms.calls :]) <= _MOST_CALLS
                if plain and max(map(abs, term)) <= _LARGEST_EXPONENT and term not in terms:
                    found[term] = score + atoms.cost(term)
        return [self.solve((*terms, term))[1] for term in sorted(found, key=found.__getitem__)[:count]]

    def descend(self, state: _State) -> _State:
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
                    for a in np.flatnonzero(first * ~self.atoms.invertible >= 1)
                ]
                better = [
                    s
                    for s in self.additions(tuple(rest), [first, *stripped], 1)
                    if s.score < state.score - 1e-6
                ]
                state, unchanged = (
                    (better[0], 0) if better else (_State(state.score, (*rest, first)), unchanged + 1)
                )
            self.descents[key] = state
        return self.descents[key]

    def relax(self, state: _State) -> np.ndarray:
        """The terms' exponents after a fit in which those of positive columns are free."""
        self.run.spend(_COST_OF_FIT)
        add, mul, positive = OPERATORS["add"], OPERATORS["mul"], np.flatnonzero(self.atoms.positive).tolist()
        coefficients = self.solve(state.terms)[0].tolist()
        leaf = [Variable(Column(a, "", "")) for a in range(len(self.atoms.atoms))]
        parts: list[list[Node]] = [
            [Constant(c) if k == 0 else leaf[positive[k - 1]].with_number(c)]
            for k, c in enumerate(coefficients[: len(self.fixed)])
        ]
        for term, coefficient in zip(state.terms, coefficients[len(self.fixed) :], strict=True):
            whole = [
                leaf[a] for a in np.flatnonzero(term * ~self.atoms.positive) for _ in range(int(term[a]))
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
    ) -> tuple[list[_State], list[_State]]:
        """Adds a term to each sum of the beam. Returns the next beam, and the best sum with fitted exponents."""
        constant = (0.0,) * len(self.atoms.atoms)
        states, loose = [], []
        for parent in beam:
            for child in self.additions(parent, [constant, *parent], 2):
                states.append(self.descend(child))
                if self.atoms.positive.any():
                    exponents = self.relax(states[-1])
                    halves = np.round(2 * exponents) / 2
                    for rounded in (np.round(exponents), halves)[: 1 + self.atoms.rootable.any()]:
                        states.append(self.descend(self.solve(_as_terms(rounded))[1]))
                    if fitted_exponents:
                        loose.append(
                            self.solve(
                                _as_terms(np.where(np.abs(exponents - halves) < 0.015, halves, exponents))
                            )[1]
                        )
        for state in sorted(states)[:1]:
            states += [
                self.solve(state.terms[:k] + state.terms[k + 1 :])[1]
                for k in range(len(state.terms))
                if len(state.terms) > 1
            ]
        ranked = sorted({tuple(sorted(s.terms)): s for s in states if np.isfinite(s.score)}.values())
        return ranked[:_BEAM], sorted(loose)[:1]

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
        halves = np.round(2 * exponents) / 2
        monomial, factor = self.atoms.monomial(
            tuple(np.where(np.abs(exponents - halves) < 0.03, halves, exponents))
        )
        if inner:
            monomial = (*monomial, (call("exp", inner), 1.0))
        return ((monomial, self.unit * factor * float(np.exp(coefficients[0]))),)


def _as_terms(exponents: np.ndarray) -> tuple[Term, ...]:
    return tuple(dict.fromkeys(map(tuple, (exponents + 0.0).tolist())))


class PowerSumSearch:
    """What all lines of a task share. Each step offers its formulas to a run."""

    def __init__(self, task: Task, functions: Collection[str]) -> None:
        self.task, self.rows, self.functions = task, task.sample(_MOST_ROWS), functions
        relevant = most_relevant_columns(task.table.X, task.table.y, _MOST_COLUMNS)
        self.columns = [v for v in relevant if self.rows.table.X[:, v].any()]
        self.nodes = nodes_by_key(task.table.names)
        self.atoms = cache(self._atoms)

    def _atoms(self, has_calls: bool) -> _Atoms:
        return _Atoms(
            self.rows.table.X, self.columns, self.functions, ("sin", "cos", "log") if has_calls else ()
        )

    def first_lines(self, run: Enumeration) -> list[Line]:
        sample = run.linearized(self.rows)
        if not self.columns or np.ptp(sample.y) == 0 or "mul" not in self.functions:
            return []
        # Rows on the other side of zero must be within the noise, or be outliers.
        roots = 1.0 if sample.weights is None else sample.weights**0.5
        signals = sample.y * np.copysign(1, np.median(sample.y)) * roots
        has_one_sign = np.quantile(signals, _WRONG_SIGN_SHARE) > -0.1 * signals.std()
        powers = [
            power
            for power, needed in _NEEDED_FUNCTIONS.items()
            if (has_one_sign or power == 1) and all(name in self.functions for name in needed)
        ]
        if 0 in powers:
            self._offer(_Transformed(self.atoms(False), sample, 0.0, run), (), run)
        steps = min(_MOST_TERMS, len(sample.y) // 3)
        plain = [Line(power, False, steps) for power in powers]
        return plain + [Line(power, True, steps) for power in powers if power and self.atoms(True).calls]

    def grow(self, line: Line, run: Enumeration) -> Line:
        """Weights that depend on the formula follow the best so far, as in iteratively reweighted least squares."""
        atoms = self.atoms(line.has_calls)
        transformed = _Transformed(atoms, run.linearized(self.rows), line.power, run)
        parents = [
            tuple(term + (0.0,) * (len(atoms.atoms) - len(term)) for term in terms) for terms in line.beam
        ]
        before = transformed.solve(parents[0])[1].score if parents and parents[0] else np.inf
        beam, loose = transformed.grow(parents, "pow" in self.functions)
        for state in (*beam, *loose):
            self._offer(transformed, state.terms, run)
        stalled = 0 if beam and beam[0].score < before - 1 else line.stalled + 1
        return line._replace(
            steps_left=line.steps_left - 1, beam=tuple(s.terms for s in beam), stalled=stalled
        )

    def _offer(self, transformed: _Transformed, terms: tuple[Term, ...], run: Enumeration) -> None:
        tree = to_tree(transformed.formula(terms), self.nodes)
        if len(tree) <= _LONGEST_TREE:
            tree, misfit = self.task.fit_from_least_squares(tree, 20)
            run.offer(len(tree), misfit, tree)
            run.spend(2)


def _enumerate_power_sums(run: Enumeration, functions: Collection[str]) -> None:
    search = PowerSumSearch(run.task, functions)
    lines, plain = deque(search.first_lines(run)), dict[float, Line]()
    while lines and not run.exact_trees():
        line = lines.popleft()
        line = search.grow(line.following(plain.get(line.power)), run)
        if not line.has_calls:
            plain[line.power] = line
        if line.is_alive:
            lines.append(line)
    # A transform can imitate a plain sum to the last digit, as 1e9*exp(1e-9*x) does.
    if (exact := run.exact_trees()) and any(node.name in _TRANSFORMS for node in min(exact, key=len)):
        search.grow(search.grow(plain.get(1.0, Line(1.0, False, 2)), run), run)


def searchPowerSums(
    X: TableLike,
    y: ArrayLike,
    functions: Iterable[str | Function] = FUNCTIONS,
    *,
    complexity: Complexity = "length",
    sample_weight: ArrayLike | None = None,
    loss: Loss = "squared_error",
    sigma: ArrayLike | None = None,
    max_evaluations: int | None = None,
    max_time: float | None = None,
    progress: bool = False,
) -> Front:
    """Find y, 1/y, y², 1/y² or log y as a sum of up to seven products of powers, and solve for y.

    It is deterministic, takes a second or two, and looks at the ten most relevant columns. Its
    models make good seeds for other searches. The arguments are those of `searchPGE`.

    >>> rng = np.random.default_rng(0)
    >>> m, v, c = rng.uniform(1, 2, 50), rng.uniform(1, 2, 50), rng.uniform(3, 9, 50)
    >>> front = searchPowerSums({"m": m, "v": v, "c": c}, m / np.sqrt(1 - v**2 / c**2))
    >>> front.pick().nmse({"m": [3], "v": [4], "c": [5]}, [5]) < 1e-20
    True
    """
    task = Task(make_table(X, y, sample_weight, sigma=sigma), loss)
    with Enumeration(task, Budget(max_time, max_evaluations), progress) as run:
        _enumerate_power_sums(run, {find_function(f).name for f in functions})
    return run.front(complexity)
