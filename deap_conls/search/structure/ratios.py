"""Finds y or y² exactly as a ratio of two sparse polynomials, in the columns or in a function of one.

y = P/Q means P - y*Q = 0, which is linear in all coefficients. With the terms in the order of
their degree, one QR factorization shows the first term that depends on those before it. Noise hides
that, so this is for clean data, where it takes milliseconds.
"""

from collections.abc import Iterator, Sequence
from fractions import Fraction
from functools import reduce

import numpy as np
import sympy

from ...data.derived import is_measured
from ...fitting.task import Task
from ...runtime.work import charge
from ...trees.building import Expression, call, fixed, variable_of
from ...trees.nodes import Node, Nodes
from .surrogate import exponents_by_degree

_ROWS = 450
_MOST_COLUMNS = 6
_MOST_MONOMIALS = 130
_HIGHEST_DEGREE = 8
# A term that the earlier ones give to within this share depends on them.
_EXACT = 2e-12
# Dense ratios imitate any smooth curve to the last digit, and so prove nothing.
_MOST_TERMS = 10
# Roots and powers of a column are covered by its monomials.
_CALLS = ("cos", "sin", "log", "exp")
Polynomial = dict[tuple[int, ...], float]  # the coefficients, by the exponents of their terms


def _coordinates(task: Task) -> Iterator[list[Expression]]:
    """The columns, and then the columns with a function of one in its place, or for one or two beside it."""
    assert task.space is not None
    table = task.table
    functions = task.space.pset.mapping
    positions = [i for i, (low, high) in enumerate(table.box) if low < high and is_measured(table.names[i])]
    plain = [variable_of(table.names, i) for i in positions]
    if not 0 < len(plain) <= _MOST_COLUMNS:
        return
    yield plain
    calls = [name for name in _CALLS if name in functions]
    for k, x in enumerate(plain):
        others = [other for name in calls if np.isfinite(task.predict((other := call(name, x)).tree)).all()]
        for other in others:
            yield [*plain[:k], other, *plain[k + 1 :]]
            if len(plain) <= 2:
                yield [*plain, other]


def _relation(columns: np.ndarray) -> np.ndarray | None:
    """The sparse coefficients under which the fewest first columns add up to 0."""
    from scipy.linalg import qr, solve_triangular

    norms = np.linalg.norm(columns, axis=0)
    triangle = qr(columns / norms, mode="r", check_finite=False)[0]
    dependent = np.flatnonzero(np.abs(np.diag(triangle)) < _EXACT)
    if not len(dependent) or not (last := int(dependent[0])):
        return None
    weights = solve_triangular(triangle[:last, :last], triangle[:last, last])
    order = np.argsort(-np.abs(weights), kind="stable")
    for count in range(1, min(last, _MOST_TERMS - 1) + 1):
        kept = order[:count]
        fitted = np.linalg.lstsq(triangle[:, kept], triangle[:, last], rcond=None)[0]
        if np.linalg.norm(triangle[:, kept] @ fitted - triangle[:, last]) < 50 * _EXACT:
            coefficients = np.zeros(len(norms))
            coefficients[kept] = fitted
            coefficients[last] = -1.0
            return coefficients / norms
    return None


def _as_fraction(number: float) -> Fraction | None:
    for fraction in (Fraction(number).limit_denominator(64), Fraction(f"{number:.8g}")):
        if abs(fraction - number) < 1e-9 * abs(number) < 1e-5:
            return fraction
    return None


def _split(terms: Polynomial, count: int) -> list[tuple[Polynomial, int]]:
    """A polynomial in `count` variables splits only if all its coefficients are simple fractions or short decimals."""
    fractions = {powers: fraction for powers, c in terms.items() if (fraction := _as_fraction(c))}
    if len(fractions) < len(terms):
        return [(terms, 1)]
    polynomial = sympy.Poly.from_dict(
        {powers: sympy.Rational(f.numerator, f.denominator) for powers, f in fractions.items()},
        *sympy.symbols(f"u:{count}"),
    )
    return [
        ({powers: float(c) for powers, c in factor.monic().terms()}, power)
        for factor, power in polynomial.factor_list()[1]
    ]


def _factors(
    exponents: np.ndarray, coefficients: np.ndarray, atoms: Sequence[Expression]
) -> list[tuple[Expression, int]]:
    """A polynomial up to its scale, as factors with their powers."""
    terms = {tuple(exponents[i].tolist()): float(coefficients[i]) for i in np.flatnonzero(coefficients)}
    first, last = coefficients[np.flatnonzero(coefficients)[[0, -1]]].tolist()
    # Of a product of short decimals, the coefficients are decimals too, in units of the lowest or the highest.
    splits = (_split({powers: c / unit for powers, c in terms.items()}, len(atoms)) for unit in (first, last))
    parts = max(splits, key=lambda parts: sum(power for _, power in parts))

    def term(powers: tuple[int, ...], coefficient: float) -> Expression:
        return reduce(
            Expression.__mul__,
            (x**p for x, p in zip(atoms, powers, strict=True) if p),
            coefficient * fixed(1.0),
        )

    return [
        (reduce(Expression.__add__, (term(*entry) for entry in part.items())), power) for part, power in parts
    ]


def _formula(
    task: Task, atoms: Sequence[Expression], exponents: np.ndarray, coefficients: np.ndarray, power: int
) -> Expression:
    formula = fixed(1.0)
    under_root = fixed(1.0)
    for side, sign in ((coefficients[0::2], 1), (coefficients[1::2], -1)):
        for factor, times in _factors(exponents, side, atoms):
            whole, half = divmod(times, power)
            formula = formula * factor ** (sign * whole) if whole else formula
            under_root = under_root * factor**sign if half else under_root
    if len(under_root.tree) > 1:
        formula = (
            formula * (fixed(float(np.sign(np.median(task.predict(under_root.tree))))) * under_root) ** 0.5
        )
    ratios = task.table.y / task.predict(formula.tree)
    return float(np.median(ratios[np.isfinite(ratios)])) * formula if np.isfinite(ratios).any() else formula


def exact_ratios(task: Task, leader: Nodes) -> Sequence[Sequence[Node]]:
    formulas = []
    rows = task.sample(_ROWS)
    y = rows.table.y / (np.median(np.abs(rows.table.y)) or 1.0)
    for atoms in _coordinates(rows):
        values = np.array([rows.predict(atom.tree) for atom in atoms])
        sizes = np.maximum(np.median(np.abs(values), axis=1), 1e-300)
        exponents = exponents_by_degree(len(atoms), min(_MOST_MONOMIALS, len(y) // 3))
        exponents = exponents[exponents.sum(axis=1) <= _HIGHEST_DEGREE]
        tables = (values / sizes[:, None])[:, None, :] ** np.arange(_HIGHEST_DEGREE + 1)[:, None]
        monomials = np.prod(
            [table[column] for table, column in zip(tables, exponents.T, strict=True)], axis=0
        )
        if 2 * len(exponents) >= len(y):  # with as many coefficients as rows, any target has a relation
            continue
        for power in (1, 2):
            columns = np.stack([monomials, -(y**power) * monomials], axis=1).reshape(-1, len(y)).T
            # Every row counts alike, however large its values.
            columns = columns / np.abs(columns[:, : 2 * len(atoms) + 2]).max(axis=1, keepdims=True) ** 2
            charge(5e-4 + 1e-10 * columns.size * columns.shape[1])
            found = _relation(columns) if np.isfinite(columns).all() and columns.any(axis=0).all() else None
            if found is not None:
                unscaled = found / np.repeat(np.prod(sizes**exponents, axis=1), 2)
                if np.isfinite(unscaled).all() and unscaled[0::2].any() and unscaled[1::2].any():
                    formulas.append(tree := _formula(rows, atoms, exponents, unscaled, power).tree)
                    if task.fit([tree], 3)[0][1] <= task.floor(tree):
                        return formulas
    return formulas
