"""Holds formulas to the user's knowledge, and mends those that nearly keep it."""

from collections.abc import Sequence
from copy import copy
from functools import lru_cache

import numpy as np

from ..data.derived import source_of
from ..data.tables import Table
from ..fitting.dataset import Dataset
from ..fitting.forms.form import Form
from ..fitting.forms.parameters import free_numbers
from ..fitting.task import Screen, Task
from ..runtime.storage import Json
from ..trees.building import Expression, variable_of
from ..trees.evaluation import evaluate
from ..trees.nodes import Constant, Node, Nodes, Variable, subtree_end
from ..trees.structural_numbers import holding, summands
from ..trees.text import as_written
from .shape import Shape
from .units import Units

# In nats. Naming a constant's dimension takes an exponent for each of some three base units.
DIMENSIONAL_CONSTANT_COST = 5.0
# A required column must move the predictions by at least this share of the target's deviation.
_LEAST_EFFECT = 1e-6
_ROWS_FOR_EFFECT = 100
# An added term and an added offset start at these shares of the target's deviation, so that they disturb little.
_ADDED_TERM = 0.01
_ADDED_OFFSET = 1e-3


class Constraints:
    """The `Task`'s view of the knowledge."""

    def __init__(self, statement: Json, shape: Shape | None, units: Units | None) -> None:
        self.statement = statement
        self.shape = shape
        self.units = units
        self.required = statement.get("required", ())

    def moved(self, names: Sequence[str], order: Sequence[int], origins: Sequence[float]) -> "Constraints":
        """For these inputs in another order, and counted from these origins."""
        units = copy(self.units)
        if units:
            shifts = {source_of(name): origin for name, origin in zip(names, origins, strict=True) if origin}
            units.zeros = {name: zero + shifts.get(name, 0.0) for name, zero in units.zeros.items()}
        return Constraints(self.statement, self.shape and self.shape.moved(order, origins), units)

    def price(self, tree: Nodes) -> float:
        assignment = _assignment(self.units, tree) if self.units else None
        return DIMENSIONAL_CONSTANT_COST * assignment.dimensional if assignment else 0.0

    def hold_for(self, task: Task, tree: Sequence[Node]) -> bool:
        tree = as_written(tree)
        if self._missing(task, tree) or (self.units and _assignment(self.units, tree) is None):
            return False
        return self.shape is None or self.shape.holds(task, tree)

    def _missing(self, task: Task, tree: Sequence[Node]) -> list[str]:
        """The required columns that do not really change the prediction."""
        if not self.required:
            return []
        X = np.tile(task.table.X[:_ROWS_FOR_EFFECT], (3, 1))
        here = evaluate(tree, X.T, len(X))
        missing = []
        for column in self.required:
            # The ends of its range are tried too, since the first rows may all agree in it.
            mixed = [
                np.concatenate([x[: len(X) // 3][::-1], np.repeat(span, len(X) // 3)])
                if source_of(name) == column
                else x
                for name, x, span in zip(task.table.names, X.T, task.ranges, strict=True)
            ]
            change = np.abs(evaluate(tree, np.array(mixed), len(X)) - here)
            if not np.nanmax(change, initial=0.0) > _LEAST_EFFECT * task.table.target_moments()[1]:
                missing.append(column)
        return missing

    def screen(self, table: Table) -> Screen | None:
        """A quick test on some points, which steers evolution. It proves nothing."""
        if self.shape is None:
            return None
        probes = self.shape.probes
        return Screen(Dataset(Table(table.names, probes.X, probes.X[:, 0]), False), probes.are_breached_by)

    def mended(self, task: Task, tree: Sequence[Node]) -> list[Node] | None:
        """The formula with what it lacks: a term for a required column, a constant for its units, other numbers."""
        formula = Expression(tree)
        for column in self._missing(task, tree):
            position = next(i for i, name in enumerate(task.table.names) if source_of(name) == column)
            slope = _ADDED_TERM * task.table.target_moments()[1] / (task.table.X[:, position].std() or 1.0)
            formula = formula + slope * variable_of(task.table.names, position)
        if self.units and _assignment(self.units, as_written(formula.tree)) is None:
            formula = Expression(_with_a_factor_for_every_term(as_written(formula.tree)))
        if self.shape and not any(type(formula.tree[i]) is Constant for i in summands(formula.tree)):
            fitted = self._imposed(task, formula.tree)
            return fitted or self._imposed(task, (formula + _ADDED_OFFSET * self.shape.scale).tree)
        return self._imposed(task, formula.tree)

    def _imposed(self, task: Task, tree: Sequence[Node]) -> list[Node] | None:
        fitted = as_written(task.fit([holding(tree)], 10)[0][0])
        if self.hold_for(task, fitted):
            return list(fitted)
        if self.shape is None or not np.isfinite(task.predict(fitted)).all():
            return None
        free = free_numbers(fitted, task.table)
        form = Form(fitted, {position: slot for slot, position in enumerate(free)})
        values = self.imposed_on(task, form, np.array([fitted[position].number for position in free]))
        return None if values is None else form.with_values(values)

    def imposed_on(self, task: Task, form: Form, values: np.ndarray) -> np.ndarray | None:
        if self.hold_for(task, form.with_values(values)):
            return values
        if self.shape is None:
            return None
        return self.shape.imposed(task, form, values, lambda tree: self.hold_for(task, tree))


_assignment = lru_cache(256)(Units.assign)


def _with_a_factor_for_every_term(tree: Nodes) -> list[Node]:
    result: list[Node] = []
    starts = set(summands(tree))
    for position, node in enumerate(tree):
        if position in starts and any(
            isinstance(n, Variable) for n in tree[position : subtree_end(tree, position)]
        ):
            result += (1.0 * Expression([])).tree
        result.append(node)
    return result
