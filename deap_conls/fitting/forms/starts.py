"""Starting values from the data, by the part that each parameter plays in its formula.

A parameter that is added to something is a location, and starts among that thing's values. One
that scales a function's argument starts where the argument spans a few units, or for a wave at a
peak of the periodogram.
"""

import math
from collections.abc import Sequence

import numpy as np

from ...data.tables import Table
from ...trees.evaluation import evaluate
from ...trees.nodes import Variable, subtree_end
from ...trees.thresholds import INEQUALITIES
from .form import Form
from .periodogram import strongest_waves

_ARITHMETIC = ("add", "sub", "mul", "div", "neg", "square", "cube")
_OFFSETTING = ("add", "sub", "min", "max", *INEQUALITIES)
_EXPONENTS = (-2.0, -1.0, -0.5, 0.5, 1.0, 1.5, 2.0, 3.0)
_PEAKS = 4


class Starts:
    def __init__(self, form: Form, table: Table, rng: np.random.Generator) -> None:
        self.form, self.table, self.rng = form, table, rng
        self.parents: dict[int, int] = {}
        for position, node in enumerate(form.tree):
            child = position + 1
            for _ in range(node.arity):
                self.parents[child], child = position, subtree_end(form.tree, child)
        self._waves: dict[bytes, list[float]] = {}

    def draw(self, values: np.ndarray, slots: Sequence[int]) -> np.ndarray:
        """The values with these slots drawn anew. Scales come last, since they depend on what they scale."""
        values = values.copy()
        places = {slot: position for position, slot in reversed(self.form.slots.items()) if slot in slots}
        values[list(places)] = 1.0
        scales = []
        for slot, position in sorted(places.items(), key=lambda entry: self._role(entry[1])):
            role = self._role(position)
            if role == "exponent":
                values[slot] = self.rng.choice(_EXPONENTS)
            elif role == "location":
                values[slot] = self._location(values, position)
            else:
                scales.append((slot, position))
        for slot, position in scales:
            values[slot] = self._scale(values, slot, position)
        return np.where(np.isfinite(values), values, 1.0)

    def _role(self, position: int) -> str:
        parent = self.parents.get(position, position)
        name = self.form.tree[parent].name
        if name == "pow" and position != parent + 1:
            return "exponent"
        return "location" if name in _OFFSETTING else "scale"

    def _values_at(self, values: np.ndarray, position: int) -> np.ndarray:
        tree = self.form.with_values(values)[position : subtree_end(self.form.tree, position)]
        return evaluate(tree, self.table.X.T, len(self.table.y))

    def _enclosing(self, position: int) -> tuple[int, str]:
        """The argument of the nearest function around a position, or the divisor that it is part of."""
        tree, in_sum = self.form.tree, False
        while (parent := self.parents.get(position)) is not None:
            name = tree[parent].name
            if name == "if_else":
                break
            if name in INEQUALITIES:
                return parent, name
            if name not in _ARITHMETIC and (name != "pow" or position != parent + 1 or in_sum):
                return position, name
            if name == "div" and position != parent + 1 and in_sum:
                return position, name
            position, in_sum = parent, in_sum or name in ("add", "sub")
        return 0, ""

    def _location(self, values: np.ndarray, position: int) -> float:
        parent = self.parents[position]
        sibling = parent + 1 if position != parent + 1 else position + 1
        kind, has_weight = self._enclosing(position)[1], self.form.tree[sibling].arity > 0
        if kind in ("sin", "cos") and has_weight and self.parents[parent] == self._enclosing(position)[0] - 1:
            return float(self.rng.uniform(-math.pi, math.pi))
        others = self._values_at(values, sibling)
        # Peaks and steps lie where the target is unusual more often than elsewhere.
        interest = (
            np.abs(self.table.y - np.median(self.table.y))
            + (self.rng.random() < 0.5) * self.table.y.std()
            + 1e-300
        )
        value = float(self.rng.choice(others, p=interest / interest.sum())) * (1 + 1e-6)
        if self.form.tree[parent].name != "add":
            return value
        return value * float(self.rng.choice([1, 1, 0.1, -1]))

    def _scale(self, values: np.ndarray, slot: int, position: int) -> float:
        argument, kind = self._enclosing(position)
        # The term that the parameter scales: up to the first sum that has other columns or a constant in it.
        term = position
        while term != argument and self.form.tree[self.parents[term]].name not in _OFFSETTING:
            term = self.parents[term]
        end = subtree_end(self.form.tree, term)
        if not any(isinstance(node, Variable) for node in self.form.tree[term:end]) and term != argument:
            parent = self.parents[term]
            wanted = abs(
                float(self.rng.choice(self._values_at(values, parent + 1 if term != parent + 1 else end)))
            )
            return self._rescaled(values, slot, term, wanted)
        present = self._values_at(values, term)
        if kind in ("sin", "cos") and (frequencies := self._frequencies(present)) and self.rng.random() < 0.9:
            factor = float(self.rng.choice(frequencies)) * float(self.rng.choice([1, 1, 1, 0.5]))
            return self._rescaled(values, slot, term, factor * _typical_size(present))
        sign = -1.0 if self.rng.random() < 0.3 else 1.0
        return sign * self._rescaled(values, slot, term, math.exp(self.rng.normal(0.7, 1.8)))

    def _rescaled(self, values: np.ndarray, slot: int, term: int, size: float) -> float:
        """The value at which the term has this size, if that goes with some power of the value."""
        doubled = values.copy()
        doubled[slot] *= 2
        now, then = (_typical_size(self._values_at(v, term)) for v in (values, doubled))
        if not (0 < now < math.inf and 0 < then < math.inf and abs(math.log(then / now)) > 0.01):
            return math.exp(self.rng.normal())
        return float(values[slot] * np.float64(size / now) ** (1 / math.log2(then / now)))

    def _frequencies(self, angle: np.ndarray) -> list[float]:
        key = angle.tobytes()
        if key not in self._waves and np.isfinite(angle).all() and np.ptp(angle) > 0:
            centred = (angle - angle.mean()) / np.ptp(angle)
            detrended = self.table.y - centred * (centred @ self.table.y) / (centred @ centred)
            self._waves[key] = [frequency for frequency, _ in strongest_waves(angle, detrended, _PEAKS)]
        return self._waves.get(key, [])


def _typical_size(values: np.ndarray) -> float:
    return float(np.median(np.abs(values))) or float(np.mean(np.abs(values)))
