"""A template whose holes are polynomials, and the table that this gives each hole.

Near a fit the template is linear in a hole's values. So each row asks for a value of the hole, and
cares about it by a known weight.
"""

from collections.abc import Sequence

import numpy as np

from ...data.tables import Table
from ...fitting.descent import levenberg_marquardt
from ...fitting.task import Task
from ...knowledge.template import Filling, Template
from ...trees.evaluation import evaluate
from ...trees.nodes import OPERATORS, Column, Constant, Variable
from .surrogate import Basis

_MOST_TERMS = 120
_ROWS_PER_TERM = 4
_WIDE_RANGE = 30  # the ratio of an argument's ends beyond which a polynomial is taken in its logarithm
_STEPS = 40


class PolynomialHoles:
    """The template with some holes as polynomials and the others as formulas with fixed numbers."""

    def __init__(self, template: Template, task: Task, filling: Filling, settled: Sequence[str]) -> None:
        self.template = template
        self.task = task
        rows = len(task.table.y)
        self.inputs = [
            np.column_stack([task.predict(argument) for argument in call.arguments])
            for call in template.calls
        ]
        count = len(template.constants)
        columns = len(task.table.names)
        # Each call is a column after the table's own, beside a 0 to differentiate by.
        calls = range(len(template.calls))
        self.form = template.form(
            [
                ([OPERATORS["add"], Variable(Column(columns + k, "", "")), Constant(0.0)], {2: count + k})
                for k in calls
            ]
        )
        self.fixed = [
            evaluate(filling.holes[call.hole], X.T, rows)
            for call, X in zip(template.calls, self.inputs, strict=True)
        ]
        self.designs: dict[int, tuple[slice, np.ndarray]] = {}
        for hole in (name for name in template.holes if name not in settled):
            own = [k for k in calls if template.calls[k].hole == hole]
            X = np.vstack([self.inputs[k] for k in own])
            terms = max(2, min(_MOST_TERMS, rows // (_ROWS_PER_TERM * len(template.holes))))
            basis = Basis(X, terms, logarithms=bool((X.max(axis=0) > _WIDE_RANGE * X.min(axis=0)).any()))
            span = slice(count, count + len(basis.exponents))
            count = span.stop
            self.designs |= {k: (span, basis(self.inputs[k])) for k in own}
        self.parameters = np.zeros(count)
        self.parameters[: len(template.constants)] = [filling.constants[name] for name in template.constants]

    def _at(self, parameters: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The columns with the holes' values, and the form's slots."""
        holes = [
            v + (self.designs[k][1] @ parameters[self.designs[k][0]] if k in self.designs else 0)
            for k, v in enumerate(self.fixed)
        ]
        return np.column_stack([self.task.table.X, *holes]), np.append(
            parameters[: len(self.template.constants)], np.zeros(len(holes))
        )

    def _weighed(self, parameters: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        X, slots = self._at(parameters)
        return self.task.data.weigh(evaluate(self.form.with_values(slots), X.T, len(X)))

    def fit(self) -> float:
        """Returns the misfit. The damping also settles what the holes and the constants share, such as a scale."""

        def misfit(parameters: np.ndarray) -> float:
            return self._weighed(parameters)[0]

        self.parameters = levenberg_marquardt(
            misfit, self._linearized, self.parameters, _STEPS, 1e-3, units=self._units
        )[0]
        return misfit(self.parameters)

    def _linearized(self, parameters: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        _, residuals, roots = self._weighed(parameters)
        count = len(self.template.constants)
        slopes = self.form.jacobian(*self._at(parameters)[::-1]) * roots[:, None]
        jacobian = np.zeros((len(roots), len(parameters)))
        jacobian[:, :count] = slopes[:, :count]
        for k, (span, design) in self.designs.items():
            jacobian[:, span] += design * slopes[:, [count + k]]
        return np.nan_to_num(residuals), np.nan_to_num(jacobian, posinf=0, neginf=0)

    def _units(self, norms: np.ndarray) -> np.ndarray:
        """A term that cancels, as a scale does in f(a)/f(b), must not be blown up beside the hole's others."""
        units = norms.copy()
        for own, _ in self.designs.values():
            units[own] = np.maximum(norms[own], 1e-3 * norms[own].max())
        return units

    def table_of(self, hole: str) -> Table:
        X, slots = self._at(self.parameters)
        _, residuals, roots = self._weighed(self.parameters)
        own = [k for k, call in enumerate(self.template.calls) if call.hole == hole]
        slopes = (self.form.jacobian(slots, X) * roots[:, None])[
            :, [len(self.template.constants) + k for k in own]
        ].T
        wanted = X[:, [len(self.task.table.names) + k for k in own]].T + residuals * slopes / np.sum(
            slopes**2, axis=0
        )
        weights = (slopes.ravel() / (np.abs(slopes).max() or 1.0)) ** 2
        table = Table(
            tuple(f"u{i}" for i in range(self.inputs[own[0]].shape[1])),
            np.vstack([self.inputs[k] for k in own]),
            wanted.ravel(),
            weights,
        )
        return table.take(np.flatnonzero((weights > 1e-200) & np.isfinite(table.y)))

    def constants(self) -> dict[str, float]:
        return dict(zip(self.template.constants, self.parameters.tolist(), strict=False))
