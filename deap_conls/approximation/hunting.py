"""Chooses the points at which a function is called, and hunts among them for a formula's worst error."""

import math
from collections.abc import Sequence

import numpy as np

from ..trees.graphs import Graph, tree_of
from ..trees.thresholds import jumps_in
from .calls import Calls, keys_of
from .goal import Goal, Points
from .programs import values_of
from .sources import Check, Source, check_values, first_count, peaks

_ENDS = 3  # the lowest corner, the highest, and the middle
_SURVEY, _LAST_SURVEY = 8192, 65_536
# As shares of all calls. The rest is for the hunts, each of which takes the last share of what is left.
_SHARE_FOR_FIRST_POINTS, _SHARE_FOR_THE_CHECK, _SHARE_FOR_ONE_HUNT = 0.45, 0.3, 0.3
# By norm, the check's shares for even points and for those near the edges. The rest is for the local search.
_SHARES_OF_THE_CHECK = {"max": (0.3, 0.3), "rms": (0.8, 0.1)}
_MOST_SUSPECTS = 64
# The local search for the worst error: its starts for each formula, and their trials in each step.
_STARTS, _TRIALS, _STEPS, _STEPS_PER_INPUT = 12, 8, 4, 4
_FIRST_RADIUS, _GROWTH = 0.1, 1.2  # in unit coordinates
# These formulas get more starts in the check. With up to two inputs, its points are dense enough for all others.
_CLOSELY_CHECKED, _STARTS_OF_THE_CHECK = 4, 36


class FunctionSource(Source):
    def __init__(self, calls: Calls, goal: Goal) -> None:
        self.calls, self._goal = calls, goal
        self.seen = Points(np.empty((0, len(goal.domain.names))), np.empty(0))
        self._keys = set[bytes]()

    def resume(self, seen: Points) -> None:
        self.seen, self._keys = seen, set(keys_of(seen.X))

    def _ask(self, X: np.ndarray) -> Points:
        points = self.calls(X)
        new = {key: row for row, key in enumerate(keys_of(points.X)) if key not in self._keys}
        self._keys.update(new)
        self.seen = self.seen.joined(points.take(np.array(list(new.values()), int)))
        if len(self.seen.y) > _ENDS:  # which are too far apart to show where a zero is
            check_values(self.seen, self._goal)
        return points

    @property
    def _left_before_the_check(self) -> float:
        return max((1 - _SHARE_FOR_THE_CHECK) * self.calls.limit - len(self.seen.y), 0)

    def at(self, X: np.ndarray) -> Points:
        return self._ask(X[: int(min(self._left_before_the_check, len(X)))])

    def _survey(self, count: float, rng: np.random.Generator) -> None:
        domain = self._goal.domain
        self._ask(
            (domain.points_with_edges if self._goal.norm == "max" else domain.even_points)(int(count), rng)
        )

    def first_rows(self, rng: np.random.Generator) -> np.ndarray:
        # The ends come first: they show how slow the function is, and are where it is likeliest to fail.
        domain = self._goal.domain
        self._ask(domain.from_unit(np.array([[0.0], [1.0], [0.5]]).repeat(len(domain.names), axis=1)))
        ends = len(self.seen.y)
        self._survey(min(first_count(self._goal), _SHARE_FOR_FIRST_POINTS * self.calls.limit), rng)
        return np.arange(0 if self._goal.norm == "max" else ends, len(self.seen.y))

    def hunt(self, graphs: Sequence[Graph], rng: np.random.Generator) -> None:
        calls = _SHARE_FOR_ONE_HUNT * self._left_before_the_check
        if self._goal.norm == "rms":
            self._survey(min(calls, first_count(self._goal) / 2), rng)
            return
        survey = min(calls / 2, _SURVEY if len(self.seen.y) < _SURVEY else 0)
        if survey > _ENDS:
            self._survey(survey, rng)
        self._search_locally(graphs, graphs, calls - survey, _STARTS, rng)

    def check(self, graphs: Sequence[Graph], rng: np.random.Generator) -> Check:
        before, domain = len(self.seen.y), self._goal.domain
        evenly, near_edges = (
            share * max(self.calls.limit - before, 0) for share in _SHARES_OF_THE_CHECK[self._goal.norm]
        )
        even = self._ask(domain.even_points(int(min(evenly, _LAST_SURVEY)), rng))
        if near_edges > _ENDS:
            self._ask(domain.points_with_edges(int(min(near_edges, _LAST_SURVEY / 2)), rng))
        leaders, others = (
            graphs[:_CLOSELY_CHECKED],
            graphs[_CLOSELY_CHECKED:] if len(domain.names) > 2 else [],
        )
        for group, starts in ((leaders, _STARTS_OF_THE_CHECK), (others, _STARTS // 2)):
            self._search_locally(group, leaders, self.calls.limit - len(self.seen.y), starts, rng)
        return Check(self.seen, [even if len(even.y) else self.seen], len(self.seen.y) - before)

    def _search_locally(
        self,
        graphs: Sequence[Graph],
        rivals: Sequence[Graph],
        calls: float,
        starts: int,
        rng: np.random.Generator,
    ) -> None:
        """For each formula's worst error in turn, until the calls are spent."""
        end = len(self.seen.y) + calls
        for graph in graphs:
            if (left := end - len(self.seen.y)) < 2:
                return
            suspects = int(min(left / 2, _MOST_SUSPECTS))
            self._ask(self._beside_jumps(graph, rng)[:suspects])
            if self.calls.limit < _LAST_SURVEY:
                self._ask(self._suspects(graph, rivals, suspects, rng))
            self._climb(graph, max(end - len(self.seen.y), 0), starts, rng)

    def _climb(self, graph: Graph, calls: float, starts: int, rng: np.random.Generator) -> None:
        """From each peak of the error, random steps that grow while they succeed."""
        goal, inputs = self._goal, len(self._goal.domain.names)
        steps, trials = _STEPS + _STEPS_PER_INPUT * inputs, _TRIALS
        if calls < steps * starts * trials:
            trials = max(min(trials, int(calls ** (1 / 3))), 1)
            starts = max(min(starts, int((calls / trials) ** 0.5)), 1)
            steps = int(calls / trials / starts)
        errors = goal.errors(graph, self.seen)
        rows = peaks(errors, self.seen.X, goal, starts)
        units, worst, everyone = goal.domain.to_unit(self.seen.X[rows]), errors[rows], np.arange(len(rows))
        radii = np.full(len(rows), min(_FIRST_RADIUS, 2 * len(errors) ** (-1 / inputs)))
        for _ in range(steps if rows else 0):
            moves = rng.normal(size=(len(rows), trials, inputs))
            # A peak is often on a face of the box, which a move of all inputs would leave.
            is_longest = np.abs(moves) == np.abs(moves).max(axis=2, keepdims=True)
            moves *= is_longest | (rng.random(moves.shape) < 1 / inputs)
            moves *= 4.0 ** rng.uniform(-1, 1, (len(rows), trials, 1))
            tried = np.clip(units[:, None] + radii[:, None, None] * moves, 0, 1)
            points = self._ask(goal.domain.from_unit(tried.reshape(-1, inputs)))
            if len(points.y) < len(rows) * trials:
                return
            found = goal.errors(graph, points).reshape(len(rows), trials)
            best = found.argmax(axis=1)
            gains = found[everyone, best] > worst
            units[gains], worst[gains] = tried[everyone, best][gains], found[everyone, best][gains]
            radii *= np.where(gains, _GROWTH, 0.5 ** (1 / inputs))

    def _suspects(
        self, graph: Graph, rivals: Sequence[Graph], count: int, rng: np.random.Generator
    ) -> np.ndarray:
        """The points at which the formula differs most from its rivals, which takes no call to find out."""
        X = self._goal.domain.points_with_edges(_SURVEY // 2, rng)
        values = values_of(graph, X)
        differences = np.nan_to_num([np.abs(values_of(other, X) - values) for other in rivals]).mean(axis=0)
        differences[[key in self._keys for key in keys_of(X)]] = 0.0
        return X[peaks(np.nan_to_num(differences * self._goal.scales(values)), X, self._goal, count)]

    def _beside_jumps(self, graph: Graph, rng: np.random.Generator) -> np.ndarray:
        """If a jump is a little out of place, the error is large only on a sliver beside it."""
        domain, tree = self._goal.domain, tree_of(graph)
        found = [self.seen.X[:0]]
        for jump in jumps_in(tree):
            place, X = tree[jump.number].number, domain.even_points(16, rng)
            sides = [np.nextafter(place, -math.inf), np.nextafter(place, math.inf)]
            X[:, jump.column] = np.clip(np.resize(sides, len(X)), *domain.box[jump.column])
            found.append(X)
        return np.vstack(found)
