"""The one simplifier. It folds, prunes, snaps and polishes a formula while the criterion gains.

All moves are refitted in batches, so a node's impact here is the error that remains after the other
numbers have made up for it.
"""

import heapq
import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice
from typing import NamedTuple

from ..fitting.places import with_best_places
from ..fitting.task import Candidate, Task
from ..runtime.work import clock
from ..trees.nodes import Constant, Node, Nodes, subtree_end
from ..trees.simple_numbers import as_simple
from ..trees.structural_numbers import holding, is_fitted
from ..trees.text import is_whole
from ..trees.thresholds import KINKS, jumps_in
from .equivalents import factored
from .folding import folded_forms, rewrite
from .moves import Move, prunings, snaps, with_hinges

# The moves that look best after a short fit, and get a full one.
_FULLY_FITTED_MOVES = 4
# Rows times nodes in one batch of moves, which is some hundredths of a second.
_WORK_PER_BATCH = 10_000_000
_MOST_MOVES_PER_BATCH = 64
_SHORT_FIT_ITERATIONS = 6
# The shortest form is preferred unless another scores better by this many nats.
_WORTH_OF_READING_WELL = 6.0
# Merging numbers changes the rounding, which may raise the misfit by this factor.
_MISFIT_TOLERANCE = 1.001
# Scores that differ by less than these many nats are equal, or nearly so.
_EQUAL_SCORES = 1e-6
_NEARLY_EQUAL_SCORES = 0.01
# Below this misfit a formula may be exact, and then needs all its digits.
_NEARLY_EXACT = 1e-8
_ROUNDING = 1e-12  # as a share of the target's deviation
_DIGITS = (4, 6, 7, 8, 10, 12, 17)


class Step(NamedTuple):
    candidate: Candidate
    snapped: tuple[tuple[float, float], ...]  # empty for a pruning


def without_rounding_offset(tree: Nodes, task: Task) -> Nodes:
    """Least squares leaves an exact law without an offset one such as 9.5e-20."""
    has_offset = tree[0].name in ("add", "sub") and subtree_end(tree, 1) == len(tree) - 1
    if has_offset and type(tree[-1]) is Constant and abs(tree[-1].number) < _ROUNDING * task.data.unit:
        (_, before), (_, after) = task.fit([tree, tree[1:-1]], 0)
        if after <= max(before * _MISFIT_TOLERANCE, task.floor(tree)):
            return tree[1:-1]
    return tree


class Simplifier:
    """Every formula that it makes is one that the task allows."""

    def __init__(self, task: Task) -> None:
        self.task = task
        self._shift_phases = task.space is None or {"sin", "cos"} <= task.space.pset.mapping.keys()

    def fold(self, tree: Sequence[Node], iterations: int = 30) -> Candidate:
        """The shortest form with merged numbers that loses nothing, refitted; else the tree as it is."""
        task = self.task
        unproved = None  # the first form that only the user's constraints rule out
        ((_, misfit),) = task.fit([tree], 0)
        for form in self._forms(tree):
            start = self._with_better_places(form) if iterations else form
            ((fitted, new_misfit),) = task.fit([holding(start)], iterations)
            if new_misfit <= max(misfit * _MISFIT_TOLERANCE, task.floor(form)):
                candidate = task.scored(fitted)
                if task.allows(candidate.tree):
                    return task.shrunk(candidate) if iterations else candidate
                unproved = unproved or form
        if task.constraints is not None and not task.keeps_constraints(tree):
            return self._without_zeros(task.constraints.mended(task, unproved or tree) or tree)
        # A formula that keeps the constraints may not keep them once it is refitted.
        return task.scored(unproved if unproved and task.keeps_constraints(unproved) else tree)

    def _with_better_places(self, tree: Sequence[Node]) -> Sequence[Node]:
        """A fit cannot move a jump. One that parts the rows as well as any stays where it is."""
        if not any(jumps_in(tree)):
            return tree
        return min(self.task.fit([tree, with_best_places(tree, self.task)], 0), key=lambda pair: pair[1])[0]

    def _without_zeros(self, tree: Sequence[Node]) -> Candidate:
        """Without the terms that mending has left with a weight of 0."""
        if any(type(node) is Constant and node.number == 0 for node in tree):
            tree = next(filter(self.task.allows, self._forms(tree)), tree)
        return self.task.scored(tree)

    def _forms(self, tree: Sequence[Node]) -> list[Nodes]:
        """Shortest first, but for those whose terms cancel, as those of (x - 1212)**2 do when it is multiplied out."""
        space = self.task.space
        folded = dict.fromkeys(folded_forms(tree, self.task.positive_columns, self._shift_phases))
        plain = (without_rounding_offset(form, self.task) for form in folded)
        forms = [form for form in plain if space is None or space.allows(form)]
        if len(forms) < 2:
            return forms
        scores = {form: self.task.scored(form).score for form in forms}
        return sorted(forms, key=lambda form: scores[form] > min(scores.values()) + _WORTH_OF_READING_WELL)

    def steps(
        self, current: Candidate, deadline: float, prune: bool = True, snap: bool = True
    ) -> Iterator[Step]:
        """Ever better formulas, until no move gains or the clock reads `deadline`."""
        while math.isfinite(current.score):
            moves = chain(
                self._prunings(current) if prune else (), snaps(holding(current.tree)) if snap else ()
            )
            results: list[Step] = []
            for move in self._most_promising(moves, len(current.tree), deadline):
                if results and clock() > deadline:
                    break
                with suppress(ValueError):  # past a formula's limits
                    # The form that reads best may cost more symbols than the move has saved.
                    folded = self.fold(move.tree)
                    unfolded = (
                        folded.score >= current.score
                        and len(move.tree) < len(current.tree)
                        and not move.snapped
                    )
                    results.append(Step(self.task.scored(move.tree) if unfolded else folded, move.snapped))
            better = [
                step
                for step in results
                if step.candidate.score < current.score - _EQUAL_SCORES
                and self.task.allows(step.candidate.tree)
            ]
            if not better:
                return
            best = min(better, key=lambda step: step.candidate.score)
            yield best
            current = best.candidate

    def tidy(self, start: Candidate, deadline: float, snap: bool = True) -> Candidate:
        return [start, *(step.candidate for step in self.steps(start, deadline, snap=snap))][-1]

    def _prunings(self, candidate: Candidate) -> Iterator[Move]:
        forms = [candidate.tree]
        expanded = rewrite(candidate.tree, self.task.positive_columns, expand=True, factorize=False)
        if expanded and expanded != candidate.tree and len(expanded) <= 2 * len(candidate.tree) + 10:
            forms.append(expanded)
        if any(node.arity and node in KINKS for node in candidate.tree):
            hinged = rewrite(with_hinges(candidate.tree), self.task.positive_columns, expand=False)
            forms += [hinged] if hinged and hinged not in forms else []
        for form in forms:
            yield from prunings(holding(form), self.task.table.X)

    def _most_promising(self, moves: Iterable[Move], length: int, deadline: float) -> list[Move]:
        task = self.task
        waiting = iter(moves)
        best: list[tuple[float, Move]] = []
        size = max(1, min(_MOST_MOVES_PER_BATCH, _WORK_PER_BATCH // (len(task.table.y) * length)))
        while clock() < deadline and (batch := list(islice(waiting, size))):
            for move, (tree, misfit) in zip(
                batch, task.fit([move.tree for move in batch], _SHORT_FIT_ITERATIONS), strict=True
            ):
                if misfit < math.inf:
                    best.append((task.rough_score(tree, misfit), move._replace(tree=tree)))
            best = heapq.nsmallest(_FULLY_FITTED_MOVES, best, key=lambda entry: entry[0])
        return [move for _, move in best]

    def factor(self, candidate: Candidate, seconds: float) -> Candidate:
        """sympy's factorization, if that is better and takes at most these nominal seconds of work."""
        result = self.fold(factored(candidate.tree, self.task.positive_columns, seconds))
        return result if result.score < candidate.score and self.task.allows(result.tree) else candidate

    def polish(self, candidate: Candidate, iterations: int = 100) -> Candidate:
        """The numbers at their optimum, by SciPy, and with no more digits than the fit can tell apart."""
        task = self.task
        if not iterations and candidate.misfit > _NEARLY_EXACT:
            # There is no time to refit, so the numbers are only rounded, if that costs next to nothing.
            quick = task.scored(
                [Constant(float(f"{n.number:.8g}")) if is_fitted(n) else n for n in candidate.tree]
            )
            return (
                quick
                if quick.score < candidate.score + _NEARLY_EQUAL_SCORES and task.constraints is None
                else candidate
            )
        tree = self.rounded(task.fit([holding(candidate.tree)], iterations, "scipy")[0][0])
        became_simple = any(
            type(node) is Constant and as_simple(node.number) and node.number != old.number
            for node, old in zip(tree, candidate.tree, strict=True)
        )
        polished = self.fold(tree, 0) if became_simple else task.scored(tree)
        # The last steps may have pushed a pole in between the rows.
        spoiled = (
            polished.score > candidate.score + 1
            and task.is_bounded(candidate.tree)
            and not task.is_bounded(tree)
        )
        if not task.allows(polished.tree) or spoiled:
            return candidate
        # Least squares undoes shrinkage, and may by that have lost the shared scale.
        polished = task.shrunk(polished)
        return (
            candidate
            if candidate.shared.positions and candidate.score < polished.score - _NEARLY_EQUAL_SCORES
            else polished
        )

    def rounded(self, tree: list[Node]) -> list[Node]:
        def is_free(node: Node) -> bool:
            return type(node) is Constant and not node.fixed

        floor = self.task.floor(tree)
        ((_, misfit),) = self.task.fit([tree], 0)
        for digits in _DIGITS:
            rounded = [Constant(float(f"{n.number:.{digits}g}")) if is_free(n) else n for n in tree]
            ((_, new_misfit),) = self.task.fit([rounded], 0)
            # A measured number that happens to round to a whole one would pass for exact.
            looks_exact = new_misfit > floor and any(is_free(n) and is_whole(n.number) for n in rounded)
            if new_misfit <= misfit * (1 + 1e-9) + 1e-5 * floor and not looks_exact:
                return rounded
        return tree
