"""Searches a template's holes, one at a time.

Every hole starts as a flexible polynomial, fitted with the template's constants. Near that fit the
template is linear in a hole's values, which gives the hole a table of its own: the value that each
row asks for, and how much that row cares. The usual stages search this table, and their formulas
are fitted again in the whole.
"""

import math
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from ...data.tables import Table
from ...fitting.forms.best_fit import best_fit
from ...fitting.forms.regression import Form, Regression, unit_columns
from ...fitting.likelihoods import Likelihood
from ...fitting.task import Task
from ...knowledge.template import Filling, Template
from ...runtime.budget import Budget
from ...runtime.interrupts import pressed
from ...trees.evaluation import evaluate
from ...trees.nodes import OPERATORS, Column, Constant, Node, Variable, subtree_end
from ...trees.structural_numbers import summands, term_weights
from ..noise_choice import likeliest_noise
from ..pool import Pool
from .reduction import Stages, solve, task_like
from .surrogate import Basis

_MOST_TERMS = 120
_ROUNDS = 2
_TRIED_FORMULAS = 6
_STEPS = 40
_FITTING_STEPS = 100
_LATE_FITTING_STEPS = 8


class _Flexible:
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


def _plain_filling(template: Template) -> Filling:
    return Filling({hole: [Constant(1.1)] for hole in template.holes}, dict.fromkeys(template.constants, 1.0))


def _variants(tree: Sequence[Node]) -> Iterator[list[Node]]:
    """A hole's formula, and the same without an offset or a scale, which the template may supply."""
    yield list(tree)
    offset = next((i for i in summands(tree) if type(tree[i]) is Constant), None)
    if offset == len(tree) - 1 > 0:
        yield (tree := list(tree[1:-1]))
    if len(summands(tree)) == 1 and term_weights(tree):
        ((_, weight),) = term_weights(tree)
        if tree[weight - 1].name == "mul" and subtree_end(tree, weight) == weight + 1:
            yield [*tree[: weight - 1], *tree[weight + 1 :]]


def _without_a_term(tree: Sequence[Node]) -> Iterator[list[Node]]:
    for i, node in enumerate(tree):
        if node.arity and node.name in ("add", "sub"):
            second, end = subtree_end(tree, i + 1), subtree_end(tree, i)
            yield [*tree[:i], *tree[i + 1 : second], *tree[end:]]
            yield [*tree[:i], *[OPERATORS["neg"]] * (node.name == "sub"), *tree[second:]]


@dataclass
class HoleSearch:
    template: Template
    stages: Stages

    def __call__(self, task: Task, pool: Pool, budget: Budget) -> None:
        template = self.template
        filling = self._first_filling(task)
        turns = sorted(template.holes, key=lambda hole: len(template.holes[hole].arguments)) * _ROUNDS
        options: dict[str, list[Sequence[Node]]] = {hole: [tree] for hole, tree in filling.holes.items()}
        best = self._best_of(pool, [filling], budget) or filling
        for turn, hole in enumerate(turns):
            if pressed() or (turn >= len(template.holes) and (pool.is_solved() or budget.share_of_time >= 1)):
                break
            # In the first round the other holes stay flexible, so that no early guess misleads.
            settled = [name for name in template.holes if name != hole] if turn >= len(template.holes) else []
            if turn == 0 or turn >= len(template.holes):
                flexible = self._flexible(pool, best if settled else filling, settled)
            if len((rows := flexible.table_of(hole)).y):
                found = solve(
                    task_like(task, rows, Likelihood()),
                    self.stages,
                    budget.part(1 / len(turns), (turn + 0.85) / len(turns)),
                )
                options[hole] = [
                    v for candidate in found.ranked()[:_TRIED_FORMULAS] for v in _variants(candidate.tree)
                ]
            origin = Filling(
                best.holes if settled else {name: trees[0] for name, trees in options.items()},
                flexible.constants(),
            )
            if turn >= len(template.holes) - 1:
                for name in [hole] if settled else reversed(turns[: len(template.holes)]):
                    trials = [origin._replace(holes={**origin.holes, name: tree}) for tree in options[name]]
                    origin = self._best_of(pool, trials, budget) or origin
                self._prune(pool, budget)
                best = pool.fillings.get(pool.leader.tree, best)
                self._review_noise(pool, budget)

    def _flexible(self, pool: Pool, filling: Filling, settled: Sequence[str]) -> _Flexible:
        """Constant holes can lead the template's constants astray, so plain ones are a second start."""
        starts = [filling] if settled else [_plain_filling(self.template), filling]
        flexible = (_Flexible(self.template, pool.sample, start, settled) for start in starts)
        return min(flexible, key=lambda trial: max(trial.fit(), pool.sample.floor.least))

    def _first_filling(self, task: Task) -> Filling:
        """Every hole as a constant."""
        filling = _plain_filling(self.template)
        form, values = self.template.filled(filling)
        with suppress(ValueError):
            values = best_fit(
                Regression(form, task.table, task.loss),
                np.array(values),
                np.ones(len(values), bool),
                6 if self.template.holes else None,
                0,
            )[1].tolist()
        return self.template.with_values(filling, values)

    def _best_of(self, pool: Pool, fillings: Sequence[Filling], budget: Budget) -> Filling | None:
        task, scored = pool.sample, []
        for place, filling in enumerate(fillings):
            if (in_time := time.monotonic() < budget.deadline) or place < 3:
                form, values = self.template.filled(filling)
                if (fitted := fitted_form(task, form, np.array(values), in_time)) is not None:
                    with suppress(ValueError):  # past a formula's limits
                        candidate = task.judge(form.with_values(fitted))
                        pool.keep_filled(
                            candidate, filled := self.template.with_values(filling, fitted.tolist())
                        )
                        scored.append((candidate.score, place, filled))
        return min(scored)[2] if scored else None

    def _prune(self, pool: Pool, budget: Budget) -> None:
        """Drops terms that a hole needed only while the other holes were still wrong."""
        pruned = None
        while pool.fillings and (leader := pool.leader.tree) != pruned and time.monotonic() < budget.deadline:
            filling, pruned = pool.fillings[leader], leader
            trials = [
                filling._replace(holes={**filling.holes, hole: shorter})
                for hole, tree in filling.holes.items()
                for shorter in _without_a_term(tree)
            ]
            self._best_of(pool, trials, budget)

    def _review_noise(self, pool: Pool, budget: Budget) -> None:
        if pool.rivals and pool.fillings:
            noise = likeliest_noise(pool.sample.unconstrained(), pool.rivals, [pool.leader.tree])[0]
            if noise != pool.task.likelihood:
                fillings = [pool.fillings[c.tree] for c in pool.ranked() if c.tree in pool.fillings]
                pool.restart(pool.task.under(noise))
                self._best_of(pool, fillings, budget)


def fitted_form(task: Task, form: Form, start: np.ndarray, in_time: bool = True) -> np.ndarray | None:
    regression = Regression(form, task.table, task.loss)
    if not regression.cost(start) < math.inf:
        return None
    # An exact fit has nothing to gain, and numbers that cancel would only drift.
    steps = _FITTING_STEPS if in_time else _LATE_FITTING_STEPS
    values = start if regression.cost(start) <= task.floor(form.tree) else regression.solve(start, steps)[0]
    exact = regression.cost(values) <= task.floor(form.tree)
    for digits in (4, 6, 8, 10, 12):
        rounded = np.array([float(f"{value:.{digits}g}") for value in values])
        if regression.cost(rounded) <= (
            task.floor(form.tree) if exact else regression.cost(values) * (1 + 1e-9)
        ):
            values = rounded
            break
    return values if task.constraints is None else task.constraints.imposed_on(task, form, values)
