"""Prunes subtrees and snaps numbers, as long as the description gets shorter.

A move replaces a subtree with its mean, lifts an argument over its function, or sets a number to
a simple one nearby. All moves are refitted in one batch, so a node's impact here is the error
that remains after the other numbers have made up for it.
"""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..data.tables import Table
from ..fitting.criterion import description_length, error_cost, formula_cost, rounding_floor
from ..fitting.refitting import Refitter, fitted_tree, holding
from ..fitting.simple_numbers import as_simple, simple_near
from ..trees.evaluation import leaf_value
from ..trees.nodes import Constant, Node, subtree_end
from ..trees.text import as_written, is_whole
from .folding import Nodes, folded_forms, rewrite

_FINALISTS = 4
_SNAP_DISTANCE = 0.2
_WORK_PER_BATCH = 1_000_000


class Move(NamedTuple):
    tree: list[Node]
    saving: float
    snapped: tuple[tuple[float, float], ...] = ()


class Tidied(NamedTuple):
    tree: Nodes
    nmse: float
    score: float
    pruned: int = 0
    snapped: tuple[tuple[float, float], ...] = ()
    timed_out: bool = False


class Pruner:
    """`tolerance` is an NMSE that counts as no error. Only trees that are `allowed` are returned."""

    def __init__(
        self, table: Table, tolerance: float = 0.0, allowed: Callable[[Nodes], bool] = lambda _: True
    ) -> None:
        self.table, self.refitter, self.allowed = table, Refitter(table), allowed
        self.floor = rounding_floor(table) + tolerance
        self.shift_phases = True
        self.rows, self.columns = table.X.shape
        self.positive = set(np.flatnonzero(table.X.min(axis=0) > 0).tolist())

    def judge(self, tree: Sequence[Node], nmse: float) -> Tidied:
        return Tidied(
            as_written(tree), nmse, description_length(tree, nmse, self.rows, self.columns, self.floor)
        )

    def settle(self, tree: Sequence[Node], iterations: int = 30) -> Tidied:
        """The shortest folded form that is allowed and loses nothing, refitted."""
        unfolded = self.judge(tree, self.refitter.fit(tree, 0)[1])
        for form in folded_forms(tree, self.positive, self.shift_phases):
            fitted, nmse = self.refitter.fit(holding(form), iterations)
            if nmse <= unfolded.nmse * 1.001 + self.floor and self.allowed(
                (result := self.judge(fitted, nmse)).tree
            ):
                return result
        return unfolded

    def tidy(self, start: Tidied, prune: bool, snap: bool, deadline: float) -> Tidied:
        current = start
        while math.isfinite(current.nmse):
            forms = [current.tree]
            expanded = rewrite(current.tree, self.positive, expand=True, factorize=False)
            if (
                prune
                and expanded
                and expanded != current.tree
                and len(expanded) <= 2 * len(current.tree) + 10
            ):
                forms.append(expanded)
            moves = [move for form in forms if prune for move in self._prunings(holding(form))]
            moves += self._snaps(holding(current.tree)) if snap else []
            ranked = self._rank(moves, deadline)
            if ranked is None:
                return current._replace(timed_out=True)
            best = None
            for move in ranked:
                result = self.settle(move.tree)
                if result.score < (best or current).score - 1e-6 and self.allowed(result.tree):
                    best = result._replace(
                        pruned=current.pruned + (not move.snapped), snapped=current.snapped + move.snapped
                    )
            if best is None:
                break
            current = best
        return current

    def _rank(self, moves: list[Move], deadline: float) -> list[Move] | None:
        """The most promising moves, refitted; None if the time ran out."""
        scored = []
        size = max(1, min(64, _WORK_PER_BATCH // (self.rows * len(moves[0].tree) // 30 + 1))) if moves else 1
        for first in range(0, len(moves), size):
            if time.monotonic() > deadline:
                return None
            chunk = moves[first : first + size]
            batch, errors = self.refitter.fit_batch([move.tree for move in chunk], 6)
            costs = error_cost(errors, self.rows, self.floor)
            scored += [
                (costs[i] - move.saving, move, batch, i) for i, move in enumerate(chunk) if errors[i] < np.inf
            ]
        scored.sort(key=lambda entry: entry[0])
        fitted = [
            move._replace(tree=fitted_tree(move.tree, batch, i)) for _, move, batch, i in scored[:_FINALISTS]
        ]
        return [
            move for move in fitted if all(node.arity or math.isfinite(node.number) for node in move.tree)
        ]

    def _prunings(self, tree: list[Node]) -> Iterator[Move]:
        stack: list[Any] = []
        for start in reversed(range(len(tree))):
            node, end = tree[start], subtree_end(tree, start)
            arguments = [stack.pop() for _ in range(node.arity)]
            stack.append(node.function(*arguments) if node.arity else leaf_value(node, self.table.X[:1000].T))
            replacements = []
            if np.ndim(stack[-1]) and np.isfinite(stack[-1]).all():
                replacements.append([Constant(float(np.sum(stack[-1] / len(stack[-1]))))])
            child = start + 1
            while child < end:
                replacements.append(tree[child : (child := subtree_end(tree, child))])
            for replacement in replacements:
                yield Move(
                    tree[:start] + replacement + tree[end:],
                    self._cost(tree[start:end]) - self._cost(replacement),
                )

    def _cost(self, tree: Sequence[Node]) -> float:
        return formula_cost(tree, self.rows, self.columns)

    def _snaps(self, tree: list[Node]) -> Iterator[Move]:
        free = [i for i, node in enumerate(tree) if type(node) is Constant and not node.fixed]
        # The less simple a number, the closer a fit must come to it; anything else is numerology.
        changes = [
            {i: simple.value}
            for i in free
            for simple in simple_near(tree[i].number, _SNAP_DISTANCE)
            if abs(abs(tree[i].number) / simple.value - 1)
            < max(3e-3, _SNAP_DISTANCE * math.exp(-1.5 * simple.cost))
        ]
        changes += [{i: 0.0} for i in free]
        for distance in (1e-6, 3e-3):
            changes.append(
                {i: near[0].value for i in free if (near := simple_near(tree[i].number, distance))}
            )
        for change in filter(None, changes):
            snapped = list(tree)
            for i, size in change.items():
                snapped[i] = Constant(math.copysign(size, tree[i].number) + 0.0, fixed=True)
            saving = self._cost([tree[i] for i in change]) - self._cost([snapped[i] for i in change])
            yield Move(snapped, saving, tuple((tree[i].number, snapped[i].number) for i in change))

    def shorten(self, tree: Sequence[Node]) -> Nodes:
        """The tree with no more digits than the fit can tell apart."""
        held = holding(tree)
        rounded = [
            [
                Constant(float(f"{n.number:.{digits}g}")) if type(n) is Constant and not n.fixed else n
                for n in held
            ]
            for digits in (4, 6, 7, 8, 10, 12, 17)
        ]
        errors = self.refitter.fit_batch(rounded, 0)[1]
        for candidate, error in zip(rounded, errors, strict=True):
            # A measured number that happens to round to a whole one would pass for exact.
            whole = any(type(n) is Constant and not n.fixed and is_whole(n.number) for n in candidate)
            if error <= errors[-1] * (1 + 1e-9) + 1e-3 * rounding_floor(self.table) and not (
                whole and error > 100 * self.floor
            ):
                return as_written(candidate)
        return as_written(tree)

    def polish(self, tree: Nodes, iterations: int = 100) -> Nodes:
        """The numbers at their optimum, by SciPy, and shortened."""
        polished = self.shorten(self.refitter.fit(holding(tree), iterations, "scipy")[0])
        if any(
            type(n) is Constant and as_simple(n.number) and n != old
            for n, old in zip(polished, tree, strict=False)
        ):
            polished = self.settle(polished, 0).tree
        return polished if self.allowed(polished) else tree
