"""A template whose holes are polynomials, and the table that this gives each hole.

Near a fit the template is linear in a hole's values. So each row asks for a value of the hole, and
cares about it by a known weight.
"""

from collections.abc import Sequence

import numpy as np

from ...data.tables import Table
from ...fitting.forms.regression import unit_columns
from ...fitting.task import Task
from ...knowledge.template import Filling, Template
from ...runtime.work import charge
from ...trees.evaluation import evaluate
from ...trees.nodes import OPERATORS, Column, Constant, Variable
from .surrogate import Basis

_MOST_TERMS = 120
_STEPS = 40


class Flexible:
    """The template with some holes as polynomials and the others as formulas with fixed numbers."""

    def __init__(self, template: Template, task: Task, filling: Filling, settled: Sequence[str]) -> None:
        self.template, self.task, rows = template, task, len(task.table.y)
        self.inputs = [
            np.column_stack([task.predict(argument) for argument in call.arguments])
            for call in template.calls
        ]
        count, columns = len(template.constants), len(task.table.names)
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
            basis = Basis(
                X,
                max(2, min(_MOST_TERMS, rows // (4 * len(template.holes)))),
                bool((X.max(axis=0) > 30 * X.min(axis=0)).any()),
            )
            span = slice(count, count := count + len(basis.exponents))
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
        """Returns the misfit."""
        self._descend()
        return self._weighed(self.parameters)[0]

    def _descend(self) -> None:
        """Levenberg-Marquardt, whose damping also settles what the holes and the constants share, such as a scale."""
        count, damping = len(self.template.constants), 1e-3
        for _ in range(_STEPS):
            misfit, residuals, roots = self._weighed(self.parameters)
            slopes = self.form.jacobian(*self._at(self.parameters)[::-1]) * roots[:, None]
            jacobian = np.zeros((len(roots), len(self.parameters)))
            jacobian[:, :count] = slopes[:, :count]
            for k, (span, design) in self.designs.items():
                jacobian[:, span] += design * slopes[:, [count + k]]
            jacobian, units = unit_columns(jacobian)
            for own, _ in self.designs.values():
                # One unit for a hole, or a term that cancels, as a scale does in f(a)/f(b), would be blown up.
                largest = (units[own] * np.abs(jacobian[:, own]).max(axis=0)).max() or 1.0
                jacobian[:, own], units[own] = jacobian[:, own] * (units[own] / largest), largest
            charge(3e-4 + 1e-8 * jacobian.size)
            gram, gradient = jacobian.T @ jacobian, jacobian.T @ np.nan_to_num(residuals)
            while damping < 1e6 and len(units):
                trial = (
                    self.parameters
                    + np.linalg.solve(
                        gram + damping * (np.diag(np.diag(gram)) + 1e-9 * np.eye(len(units))), gradient
                    )
                    / units
                )
                if (after := self._weighed(trial)[0]) < misfit:
                    break
                damping *= 10
            else:
                return
            self.parameters, damping = trial, max(damping / 10, 1e-12)
            if after > 0.999 * misfit and damping < 1e-8:
                return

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
