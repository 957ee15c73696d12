"""A formula with parameters, and its curve on the rows of a table."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from ...data.derived import PerLevel
from ...data.tables import Table
from ...engine import passes
from ...engine.blocks import pack_blocks
from ...runtime.work import charge
from ...trees.evaluation import evaluate
from ...trees.nodes import OPERATORS, Column, Constant, Node, Variable
from ..criterion import RoundingFloor
from ..curves import Curve
from ..dataset import Dataset, encode
from ..descent import Matrix
from ..likelihoods import Loss
from ..observations.observation import Observation
from ..regression import Regression, Target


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


class FormCurve(Curve):
    """Its parameters are the form's slots."""

    def __init__(self, form: Form, table: Table) -> None:
        self.form, self.table = form, table

    @cached_property
    def _blocks(self) -> np.ndarray:
        return pack_blocks(self.table.X, self.table.y, None)

    def predict(self, parameters: np.ndarray, inputs: np.ndarray | None = None) -> np.ndarray:
        X = self.table.X if inputs is None else inputs
        return evaluate(self.form.with_values(parameters), X.T, len(X))

    def gradients(self, parameters: np.ndarray, inputs: np.ndarray | None = None) -> Matrix:
        if inputs is None:
            return self.form.jacobian(parameters, self.table.X, self._blocks)
        return self.form.jacobian(parameters, inputs)

    def rounding_floor(self, table: Table) -> float:
        return RoundingFloor(table, 0.0)(
            [n for i, n in enumerate(self.form.tree) if i not in self.form.slots]
        )

    def formula(self, parameters: np.ndarray) -> list[Node]:
        return self.form.with_values(parameters)

    def slot_values(self, parameters: np.ndarray) -> list[float | PerLevel]:
        """Each slot's value, or its values by level."""
        return parameters.tolist()

    def labels(self, names: Sequence[str]) -> list[str]:
        """The parameters' names, from the slots'."""
        return list(names)

    def for_each_parameter(self, by_slot: np.ndarray) -> np.ndarray:
        return by_slot

    def regression(self, loss: Loss, box: np.ndarray | None = None) -> Regression[Self]:
        """`box` has the lowest and the highest value of each slot."""
        target = Target(self, Observation(Dataset(self.table, False, loss)))
        return Regression([target], None if box is None else self.for_each_parameter(box))
