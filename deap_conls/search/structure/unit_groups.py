"""Buckingham's theorem: the target is a product with its unit, times a function of dimensionless groups."""

from collections.abc import Iterator, Sequence
from functools import reduce
from itertools import combinations, islice

import numpy as np

from ...data.derived import is_measured, source_of
from ...fitting.task import Task
from ...knowledge.constraints import Constraints
from ...trees.building import Expression, fixed, variable_of
from ...trees.nodes import Nodes
from .reduction import Reduction

_MOST_SUBSETS = 3000
_MOST_FACTORS = 40
# Among factors that leave the same scatter the shortest wins: this many nodes weigh as much as a scatter of e.
_NODES_PER_SCATTER = 100


def _products(dimensions: np.ndarray, wanted: np.ndarray | None) -> Iterator[np.ndarray]:
    """Exponents for the columns whose product has the `wanted` dimension, or none. Fewest columns first."""
    count = dimensions.shape[1]
    subsets = (list(c) for size in range(count + 1) for c in combinations(range(count), size))
    for subset in islice(subsets, _MOST_SUBSETS):
        if wanted is None and not subset:
            continue
        given, goal = (subset[1:], -dimensions[:, subset[0]]) if wanted is None else (subset, wanted)
        powers, _, rank, _ = np.linalg.lstsq(dimensions[:, given], goal, rcond=None)
        if (
            rank == len(given)
            and np.allclose(dimensions[:, given] @ powers, goal)
            and (np.abs(powers) > 1e-9).all()
        ):
            exponents = np.zeros(count)
            exponents[subset] = np.round(([1.0] if wanted is None else []) + powers.tolist(), 9)
            if wanted is None:  # any power of a dimensionless group is one too, so take whole exponents
                exponents *= next(
                    (k for k in (1, 2, 3, 4, 6) if np.allclose(k * exponents % 1, 0, atol=1e-6)), 1
                )
            yield exponents.round(9)


def _product_of(columns: Sequence[Expression], exponents: np.ndarray, factor: float) -> Expression:
    above = [x ** float(e) for x, e in zip(columns, exponents, strict=True) if e > 0]
    below = [x ** float(-e) for x, e in zip(columns, exponents, strict=True) if e < 0]
    if abs(factor - 1) > 1e-12 or not above:
        above.insert(0, fixed(float(f"{factor:.13g}")))
    numerator = reduce(Expression.__mul__, above)
    return numerator / reduce(Expression.__mul__, below) if below else numerator


def dimensionless_groups(task: Task, leader: Nodes) -> Reduction | None:
    """Every formula of the groups has units that agree. Temperatures count from absolute zero."""
    units = task.constraints.units if isinstance(task.constraints, Constraints) else None
    if units is None:
        return None
    names = task.table.names
    known = [i for i, name in enumerate(names) if is_measured(name) and source_of(name) in units.columns]
    if not known:
        return None
    exponents = np.array([units.columns[source_of(names[i])] for i in known]).reshape(len(known), -1)
    zeros = [units.zeros[source_of(names[i])] for i in known]
    columns = [
        variable_of(names, i) + fixed(zero) if zero else variable_of(names, i)
        for i, zero in zip(known, zeros, strict=True)
    ]
    dimensions = np.array([units.dimensions(unit) for unit in exponents]).T
    is_positive = np.array([task.predict(column.tree).min() > 0 for column in columns])
    groups: list[np.ndarray] = []
    for powers in _products(dimensions, None):
        if np.linalg.matrix_rank(np.array([*groups, powers])) > len(groups):
            groups.append(powers)
    inputs = [_product_of(columns, powers, units.size(tuple(powers @ exponents))) for powers in groups]
    inputs += [variable_of(names, i) for i in range(len(names)) if i not in known]
    if units.target is None:
        return Reduction(inputs) if inputs else None
    usable = [
        p
        for p in _products(dimensions, units.dimensions(units.target))
        if (is_positive | ((p % 1 == 0) & (p >= 0))).all()
    ]
    if not usable:  # a dimensional constant is hidden
        return None
    factors = [
        _product_of(columns, p, units.size(tuple(p @ exponents)) / units.size(units.target))
        for p in usable[:_MOST_FACTORS]
    ]
    # The factor that leaves the least for the groups to explain.
    y = task.table.y + units.target_zero
    factor = min(
        factors,
        key=lambda f: (
            len(f.tree) / _NODES_PER_SCATTER
            + float(np.nan_to_num(np.log(np.abs(y / task.predict(f.tree)) + 1e-300).std(), nan=np.inf))
        ),
    )
    return Reduction(inputs, factor, fixed(-units.target_zero) if units.target_zero else None)
