"""A formula with parameters, and its curve on the rows of a table."""

from collections.abc import Sequence
from functools import cached_property, partial
from typing import NamedTuple, Self

import numpy as np

from ...data.derived import PerLevel
from ...data.tables import Table
from ...engine import passes
from ...engine.blocks import pack_blocks
from ...runtime.work import charge
from ...trees.evaluation import evaluate
from ...trees.nodes import OPERATORS, Column, Constant, Node, Variable, subtree_end
from ...trees.thresholds import JUMPING_SWITCHES
from ..criterion import RoundingFloor
from ..curves import Curve
from ..dataset import Dataset, encode
from ..descent import Matrix
from ..likelihoods import Loss
from ..observations.observation import Observation
from ..regression import Regression, Target
from .switches import sign_changes, switches_in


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

    ties: Sequence[int] = ()  # where the form computes a number of the formula, to keep two pieces joined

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

    def _parameters_by_row(self) -> tuple[np.ndarray, np.ndarray]:
        """The parameters that each row uses, and the slot that each column of those adds to."""
        slots = np.arange(max(self.form.slots.values(), default=-1) + 1)
        return np.broadcast_to(slots, (len(self.table.y), len(slots))), slots

    def switches(self) -> list[tuple[np.ndarray, bool]]:
        found = []
        for span in switches_in(self.form.tree):
            used, slots = self._parameters_by_row()
            used = used[:, np.isin(slots, [self.form.slots.get(i, -1) for i in span])]
            may_jump = self.form.tree[span.start].name in JUMPING_SWITCHES
            found += [(own, may_jump) for own in np.unique(used, axis=0)] if used.size else []
        return found

    def crossings(self, parameters: np.ndarray, moving: int) -> np.ndarray:
        (used, slots), (tree, places) = self._parameters_by_row(), self.form
        rows, column = np.flatnonzero((used == moving).any(axis=1)), (used == moving).any(axis=0).argmax()
        others = np.where(used[rows] == moving, 0.0, parameters[used[rows]])
        columns = dict(enumerate(self.table.X[rows].T))
        columns |= {-1 - slot: others[:, slots == slot].sum(axis=1) for slot in slots}
        nodes = [Variable(Column(-1 - places[i], "", "")) if i in places else n for i, n in enumerate(tree)]

        def difference(span: range, values: np.ndarray) -> np.ndarray:
            arguments, own = nodes[span.start + 1 : span.stop], -1 - slots[column]
            part = [OPERATORS["sub"], *arguments] if tree[span.start].arity == 2 else arguments
            return evaluate(part, columns | {own: columns[own] + values}, len(rows))

        spans = [span for span in switches_in(tree) if slots[column] in map(places.get, span)]
        found = [sign_changes(partial(difference, span), parameters[moving], len(rows)) for span in spans]
        return np.concatenate([np.empty(0), *found])

    def rounding_floor(self, table: Table) -> float:
        return RoundingFloor(table, 0.0)(
            [n for i, n in enumerate(self.form.tree) if i not in self.form.slots]
        )

    def formula(self, parameters: np.ndarray) -> list[Node]:
        return self._with_ties_as_numbers(self.form.with_values(parameters))

    def _with_ties_as_numbers(self, tree: list[Node]) -> list[Node]:
        for start in reversed(self.ties):
            span = slice(start, subtree_end(tree, start))
            tree[span] = [Constant(float(evaluate(tree[span], {}, 1)[0]))]
        return tree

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
