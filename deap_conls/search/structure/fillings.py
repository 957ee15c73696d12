"""Fits a template's fillings as a whole, and simplifies their holes."""

import heapq
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import product

import numpy as np

from ...data.tables import Table
from ...fitting.forms.form import Form, FormCurve
from ...fitting.task import Task
from ...knowledge.template import Filling, Template
from ...rewriting.folding import folded_forms
from ...rewriting.moves import prunings, snaps
from ...runtime.work import clock
from ...trees.building import Expression, call
from ...trees.nodes import Constant, Node, Nodes, subtree_end
from ...trees.structural_numbers import holding
from ..pool import Pool

_FITTING_STEPS = 40
# The other holes may have far to go to make up for a part that one has lost.
_SCREENING_STEPS = 20
_FULLY_FITTED_MOVES = 4
_ROWS_FOR_MOVES = 200
_LEAST_GAIN = 0.01  # in nats


def fitted_form(task: Task, form: Form, start: np.ndarray) -> np.ndarray | None:
    """The fitted parameters, with no more digits than matter. None if the form has no value or breaks a constraint."""
    regression = FormCurve(form, task.table).regression(task.loss)
    if not regression.cost(start) < math.inf:
        return None
    floor = task.floor(form.tree)
    # An exact fit has nothing to gain, and numbers that cancel would only drift.
    values = start if regression.cost(start) <= floor else regression.solve(start, _FITTING_STEPS)[0]
    cost = regression.cost(values)
    allowed_cost = floor if cost <= floor else cost * (1 + 1e-9)
    for digits in (4, 6, 8, 10, 12):
        rounded = np.array([float(f"{value:.{digits}g}") for value in values])
        if regression.cost(rounded) <= allowed_cost:
            values = rounded
            break
    return values if task.constraints is None else task.constraints.imposed_on(task, form, values)


def keep_fillings(pool: Pool, fillings: Sequence[Filling], deadline: float) -> Filling | None:
    """Fits them, keeps them in the pool and returns the best. The first is fitted however late it is."""
    task = pool.sample
    template = pool.problem.template
    scored = []
    assert template is not None
    for place, filling in enumerate(fillings):
        if place and clock() >= deadline:
            break
        form, values = template.filled(filling)
        if (fitted := fitted_form(task, form, np.array(values))) is not None:
            with suppress(ValueError):  # past a formula's limits
                candidate = task.scored(form.with_values(fitted))
                filled = template.with_values(filling, fitted.tolist())
                pool.keep([candidate])
                pool.state.fillings = pool.state.fillings | {candidate.tree: filled}
                scored.append((candidate.score, place, filled))
    return min(scored)[2] if scored else None


def _exponents_in(tree: Sequence[Node]) -> Iterator[float]:
    for position, node in enumerate(tree):
        if node.arity and node.name == "sqrt":
            yield 0.5
        elif node.arity and node.name == "pow":
            exponent = tree[subtree_end(tree, position + 1)]
            if type(exponent) is Constant and exponent.number:
                yield exponent.number


class _Hole:
    """A hole's arguments in all of its calls, and the formulas that it may hold."""

    def __init__(self, template: Template, task: Task, name: str) -> None:
        assert task.space is not None
        arguments = [place.arguments for place in template.calls if place.hole == name]
        self.X = np.vstack([np.column_stack(list(map(task.predict, trees))) for trees in arguments])
        self.positive = np.flatnonzero(self.X.min(axis=0) > 0).tolist()
        names = tuple(f"u{i}" for i in range(self.X.shape[1]))
        self.space = task.space.for_table(Table(names, self.X, self.X[:, 0]))

    def folded(self, tree: Sequence[Node]) -> Nodes:
        return next(filter(self.space.allows, folded_forms(tree, self.positive)), tuple(tree))

    def moves(self, tree: Sequence[Node]) -> Iterator[list[Node]]:
        yield list(tree)
        yield from (move.tree for move in prunings(holding(tree), self.X))
        yield from (move.tree for move in snaps(holding(tree)))

    def root(self, tree: Sequence[Node], exponent: float) -> Nodes:
        """With its numbers rounded, so that equal exponents cancel."""
        root = self.folded(call("pow", Expression(tree), 1 / exponent).tree)
        return self.folded([Constant(float(f"{n.number:.10g}")) if type(n) is Constant else n for n in root])


def _neighbours(filling: Filling, holes: Mapping[str, _Hole]) -> Iterator[Filling]:
    for name, tree in filling.holes.items():
        for moved in holes[name].moves(tree):
            yield filling._replace(holes={**filling.holes, name: moved})
        # A power of this hole may be a factor of another, as in f(x)**g(x) and log(f(x))*g(x).
        for exponent, other in product(dict.fromkeys(_exponents_in(tree)), filling.holes):
            if other != name:
                scaled = holes[other].folded((exponent * Expression(filling.holes[other])).tree)
                root = holes[name].root(tree, exponent)
                yield filling._replace(holes={**filling.holes, name: root, other: scaled})


def _with_free_parameters(template: Template, filling: Filling) -> list[Node]:
    """A parameter that stands twice is free in each place, which is near enough to rank fillings."""
    form, values = template.filled(filling)
    return form.with_values(np.array(values))


def simplify_leader(pool: Pool, deadline: float) -> None:
    """Prunes, snaps and folds the leader's holes while the whole gains. It takes one step however late it is.

    A hole may have needed a part only while the other holes were still wrong, so each move refits them all.
    """
    template, rows = pool.problem.template, pool.sample.sample(_ROWS_FOR_MOVES)
    assert template is not None
    holes = {name: _Hole(template, pool.sample, name) for name in template.holes}
    while pool.ranked():
        trials = list(_neighbours(pool.state.fillings[pool.leader.tree], holes))
        fits = rows.fit([_with_free_parameters(template, trial) for trial in trials], _SCREENING_STEPS)
        scores = [rows.rough_score(*fit) if fit[1] < math.inf else math.inf for fit in fits]
        best = []
        for place in heapq.nsmallest(_FULLY_FITTED_MOVES, range(len(trials)), key=scores.__getitem__):
            form, _ = template.filled(trials[place])
            numbers = {slot: fits[place][0][position].number for position, slot in form.slots.items()}
            trial = template.with_values(trials[place], [numbers[slot] for slot in sorted(numbers)])
            best.append(
                trial._replace(holes={name: holes[name].folded(t) for name, t in trial.holes.items()})
            )
        score = pool.leader.score
        keep_fillings(pool, best, deadline)
        if pool.leader.score > score - _LEAST_GAIN or clock() >= deadline:
            return
