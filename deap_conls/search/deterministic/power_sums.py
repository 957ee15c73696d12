"""Searches for y, 1/y, y², 1/y² or log y as a short sum of products of powers of the columns.

Each transform has a line of search, which grows by a term at a time.
"""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from ...fitting.selection import most_relevant_columns
from ...fitting.task import Task
from ...runtime.work import charge
from ...trees.nodes import Nodes
from .forms import nodes_by_key, to_tree
from .power_sum_selection import Transformed
from .power_terms import Atoms, Term
from .records import SECONDS_PER_FIT, Records

LONGEST_SUM = 70  # nodes
_MOST_COLUMNS = 10
_MOST_ROWS = 500
_MOST_TERMS = 7
_WRONG_SIGN_SHARE = 0.04
_NEEDED_FUNCTIONS = {1.0: (), 0.0: ("exp", "pow"), -1.0: ("div",), 2.0: ("sqrt",), -2.0: ("sqrt", "div")}


class Line(NamedTuple):
    """Where the search stands for one transform: y to the `power`, where 0 stands for the logarithm."""

    power: float
    has_calls: bool  # of sin, cos and log
    steps_left: int
    beam: tuple[tuple[Term, ...], ...] = ((),)
    stalled: int = 0

    @property
    def is_alive(self) -> bool:
        return self.steps_left > 0 and self.stalled < 2

    def following(self, plain: "Line | None") -> "Line":
        """Calls imitate powers well enough to mislead, so a line with them also goes on from the best without."""
        if not (self.has_calls and plain and plain.beam and plain.beam[0]):
            return self
        return self._replace(beam=(*self.beam[:1], plain.beam[0]))


class PowerSumSearch:
    """What all lines of a task share."""

    def __init__(self, task: Task, functions: Collection[str]) -> None:
        self.task, self.rows, self.functions = task, task.sample(_MOST_ROWS), functions
        relevant = most_relevant_columns(task.table.X, task.table.y, _MOST_COLUMNS)
        self.columns = [v for v in relevant if self.rows.table.X[:, v].any()]
        self.nodes = nodes_by_key(task.table.names)
        self._atoms = dict[bool, Atoms]()

    def atoms(self, has_calls: bool) -> Atoms:
        if has_calls not in self._atoms:
            calls = ("sin", "cos", "log") if has_calls else ()
            self._atoms[has_calls] = Atoms(self.rows.table.X, self.columns, self.functions, calls)
        return self._atoms[has_calls]

    def first_lines(self, leader: Nodes | None, records: Records) -> list[Line]:
        sample = self.rows.linearized(leader)
        if not self.columns or np.ptp(sample.y) == 0 or "mul" not in self.functions:
            return []
        # Rows on the other side of zero must be within the noise, or be outliers.
        roots = 1.0 if sample.weights is None else sample.weights**0.5
        signals = sample.y * np.copysign(1, np.median(sample.y)) * roots
        has_one_sign = np.quantile(signals, _WRONG_SIGN_SHARE) > -0.1 * signals.std()
        powers = [
            power
            for power, needed in _NEEDED_FUNCTIONS.items()
            if (has_one_sign or power == 1) and all(name in self.functions for name in needed)
        ]
        if 0 in powers:
            self._offer(Transformed(self.atoms(False), sample, 0.0), (), records)
        steps = min(_MOST_TERMS, len(sample.y) // 3)
        plain = [Line(power, False, steps) for power in powers]
        return plain + [Line(power, True, steps) for power in powers if power and self.atoms(True).calls]

    def grow(self, line: Line, leader: Nodes | None, records: Records) -> Line:
        """Weights that depend on the formula follow the leader, as in iteratively reweighted least squares."""
        atoms = self.atoms(line.has_calls)
        transformed = Transformed(atoms, self.rows.linearized(leader), line.power)
        parents = [
            tuple(term + (0.0,) * (len(atoms.atoms) - len(term)) for term in terms) for terms in line.beam
        ]
        before = transformed.solve(parents[0])[1].score if parents and parents[0] else np.inf
        beam, loose = transformed.grow(parents, "pow" in self.functions)
        for state in (*beam, *loose):
            self._offer(transformed, state.terms, records)
        stalled = 0 if beam and beam[0].score < before - 1 else line.stalled + 1
        return line._replace(
            steps_left=line.steps_left - 1, beam=tuple(s.terms for s in beam), stalled=stalled
        )

    def _offer(self, transformed: Transformed, terms: tuple[Term, ...], records: Records) -> None:
        tree = to_tree(transformed.formula(terms), self.nodes)
        if len(tree) <= LONGEST_SUM:
            tree, misfit = self.task.fit_from_least_squares(tree, 20)
            records.offer(len(tree), misfit, tree)
            charge(2 * SECONDS_PER_FIT)
