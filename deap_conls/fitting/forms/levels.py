"""A formula whose parameters may differ by the level of a category.

A row's parameter is the sum of its effects: one that all rows share, and one for its level of each
category that it differs by. A row touches few effects, so the normal equations are sparse, and
many groups cost about what their rows cost.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ...data.derived import PerLevel, level_label
from ...data.tables import Category, Table
from ...trees.evaluation import evaluate
from ...trees.nodes import OPERATORS, Column, Constant, Node, Variable
from ..dataset import Dataset
from ..shrinkage import shared_variance
from .form import Form, FormCurve

if TYPE_CHECKING:
    from scipy.sparse import csr_array


class Effect(NamedTuple):
    slot: int
    column: str | None  # None if all rows share it


class LevelCurve(FormCurve):
    """Its parameters are the effects' values, one effect after the other."""

    is_sparse = True

    def __init__(self, form: Form, table: Table, effects: Sequence[Effect]) -> None:
        super().__init__(form, table)
        self.effects = list(effects)
        self.categories = {category.column: category for category in table.categories}
        sizes = [1 if column is None else len(self.categories[column].levels) for _, column in effects]
        self.starts = np.cumsum([0, *sizes])
        self._places = self._places_of_rows()
        self._slots = np.array([effect.slot for effect in effects], int)
        self._count = max(form.slots.values()) + 1
        self._by_row = form.by_row(len(table.names))

    def _places_of_rows(self) -> np.ndarray:
        """For each row and effect, where its value is among the parameters."""
        places = np.tile(self.starts[:-1], (len(self.table.y), 1))
        for k, (_, column) in enumerate(self.effects):
            places[:, k] += 0 if column is None else self.categories[column].codes
        return places

    def _parameters_by_row(self) -> tuple[np.ndarray, np.ndarray]:
        return self._places, self._slots

    def part(self, parameters: np.ndarray, effect: int) -> np.ndarray:
        return parameters[self.starts[effect] : self.starts[effect + 1]]

    def _columns(self, parameters: np.ndarray, inputs: np.ndarray | None) -> np.ndarray:
        values = parameters[self._places] @ (self._slots[:, None] == np.arange(self._count))
        return np.column_stack([self.table.X if inputs is None else inputs, values])

    def predict(self, parameters: np.ndarray, inputs: np.ndarray | None = None) -> np.ndarray:
        return evaluate(self._by_row.tree, self._columns(parameters, inputs).T, len(self.table.y))

    def slot_gradients(self, parameters: np.ndarray, inputs: np.ndarray | None = None) -> np.ndarray:
        return self._by_row.jacobian(np.zeros(self._count), self._columns(parameters, inputs))

    def gradients(self, parameters: np.ndarray, inputs: np.ndarray | None = None) -> "csr_array":
        from scipy.sparse import csr_array

        places, entries = self._places, self.slot_gradients(parameters, inputs)[:, self._slots]
        starts = np.arange(0, places.size + 1, places.shape[1])
        return csr_array((entries.ravel(), places.ravel(), starts), (len(places), self.starts[-1]))

    def for_each_parameter(self, by_slot: np.ndarray) -> np.ndarray:
        return np.repeat(by_slot[self._slots], np.diff(self.starts), axis=0)

    def slot_values(self, parameters: np.ndarray) -> list[float | PerLevel]:
        """It needs every slot to have a single effect, in the order of the slots."""
        by_level = self._by_level(parameters)
        return [by_level.get(slot) or float(self.part(parameters, slot)[0]) for slot in range(self._count)]

    def ridges(self, data: Dataset, parameters: np.ndarray, sizes: np.ndarray, misfit: float) -> np.ndarray:
        """Penalties that draw the levels' effects towards 0, as `shrinkage` has it."""
        ridges = np.zeros(len(parameters))
        information = data.information(max(misfit, 1e-30), len(parameters))
        for k, effect in enumerate(self.effects):
            if effect.column is not None:
                curvature, values = float(np.mean(self.part(sizes, k) ** 2)), self.part(parameters, k)
                # An effect that is yet to be fitted is held back only a little.
                variance = (
                    shared_variance(curvature * information * float(values.var())) if values.any() else 100.0
                )
                self.part(ridges, k)[:] = curvature / max(variance, 0.1)
        return ridges

    def labels(self, names: Sequence[str]) -> list[str]:
        return [
            names[slot] + (f"[{label}]" if column is not None else "")
            for slot, column in self.effects
            for label in ([""] if column is None else map(level_label, self.categories[column].levels))
        ]

    def _by_level(self, parameters: np.ndarray) -> dict[int, PerLevel]:
        return {
            slot: PerLevel(
                column,
                dict(zip(self.categories[column].levels, self.part(parameters, k).tolist(), strict=True)),
            )
            for k, (slot, column) in enumerate(self.effects)
            if column is not None
        }

    def formula(self, parameters: np.ndarray, digits: int = 17) -> list[Node]:
        """The tree, with a leaf for each set of constants by level. The first of a slot takes in the shared value."""
        shared, leaves = np.zeros(self._count), [list[Node]() for _ in range(self._count)]
        for k, (slot, column) in sorted(
            enumerate(self.effects), key=lambda entry: entry[1].column is not None
        ):
            values = self.part(parameters, k) + shared[slot]
            shared[slot] = values[0] if column is None else 0.0
            if column is not None:
                rounded = [float(f"{value:.{digits}g}") for value in values]
                name = PerLevel(column, dict(zip(self.categories[column].levels, rounded, strict=True)))
                leaves[slot].append(Variable(Column(0, name, name)))
        parts = [
            [OPERATORS["add"]] * (len(own) - 1) + own or [Constant(float(f"{s:.{digits}g}"))]
            for own, s in zip(leaves, shared, strict=True)
        ]
        slots = self.form.slots
        nodes = (parts[slots[i]] if i in slots else [node] for i, node in enumerate(self.form.tree))
        return self._with_ties_as_numbers([part for own in nodes for part in own])

    def gains(
        self, data: Dataset, parameters: np.ndarray, slots: Sequence[int], categories: Sequence[Category]
    ) -> dict[Effect, float]:
        """The nats that each further effect would gain for its cost, if nothing else moved (a score test)."""
        misfit, residuals, roots = data.weigh(self.predict(parameters))
        gradients, gains = np.nan_to_num(self.slot_gradients(parameters) * roots[:, None]), {}
        information = data.information(max(misfit, 1e-30), len(parameters))
        for category in categories:
            size, codes = len(category.levels), category.codes
            own = [slot for slot, column in self.effects if column == category.column]
            columns = gradients.copy()
            for slot in (*own, *(slot for slot in slots if slot not in own)):
                column = columns[:, slot]
                squares = np.maximum(np.bincount(codes, column**2, size), 1e-300)
                if slot in own:
                    # What already differs by level can make up for a further effect, level by level.
                    overlaps = np.array([np.bincount(codes, column * other, size) for other in columns.T]).T
                    columns = columns - column[:, None] * (overlaps / squares[:, None])[codes]
                elif squares.sum() > 1e-9 * np.sum(gradients[:, slot] ** 2):
                    mean = information * float(
                        np.mean(np.bincount(codes, column * residuals, size) ** 2 / squares)
                    )
                    gains[Effect(slot, category.column)] = (
                        0.5 * size * (mean - 1 - np.log(mean)) if mean > 1 else 0.0
                    )
        return gains
