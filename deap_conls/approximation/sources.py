"""Where an approximation's points come from: a function that can be asked anywhere, or the rows of a table."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..trees.graphs import Graph, tree_of
from ..trees.thresholds import jumps_in
from .calls import Calls, keys_of
from .goal import Goal, Points
from .programs import values_of

# The points to start from, for one input, for two, and for more.
_FIRST_POINTS = (192, 512, 1024)
_ENDS = 3  # the lowest corner, the highest, and the middle
_SURVEY, _LAST_SURVEY = 8192, 65_536
# As shares of `max_calls`. The rest is for the hunts.
_SHARE_FOR_FIRST_POINTS, _SHARE_FOR_THE_CHECK = 0.45, 0.3
_SHARE_FOR_SUSPECTS = 0.5  # of a local search's calls
_SHARE_FOR_ONE_HUNT = 0.3  # of what is left for them
# The local search for the worst error: its starts for each formula, and their trials in each step.
_STARTS, _TRIALS, _STEPS, _STEPS_PER_INPUT = 12, 8, 4, 4
_FIRST_RADIUS = 0.1  # in unit coordinates
_MOST_ROWS_FOR_PEAKS = 3000
_EVERY_RESERVED_ROW = 4


class Check(NamedTuple):
    everywhere: Points  # all that are known
    samples: list[Points]  # those sets of them that are spread as the domain or the table is
    unseen: int  # the number that no fit and no hunt has used


class Source:
    """Gives the points to fit, those among which to look for larger errors, and those of the last check.

    Attributes
    ----------
    seen
        The points that a fit may use, in the order in which they came.
    """

    seen: Points

    def first_rows(self, rng: np.random.Generator) -> np.ndarray:
        """Those of `seen` that the first fit uses."""
        raise NotImplementedError

    def hunt(self, graphs: Sequence[Graph], rng: np.random.Generator) -> None:
        """Adds points at which these formulas are at their worst."""

    def at(self, X: np.ndarray) -> Points:
        """Those of these points that it can afford, which for a table are none."""
        return self.seen.take(slice(0))

    def check(self, graphs: Sequence[Graph], rng: np.random.Generator) -> Check:
        raise NotImplementedError


def _first_count(goal: Goal) -> int:
    return _FIRST_POINTS[min(len(goal.domain.names), len(_FIRST_POINTS)) - 1]


def peaks(errors: np.ndarray, X: np.ndarray, goal: Goal, count: int, least: float = 0.0) -> list[int]:
    """The rows with the largest errors above `least`, none of them beside another."""
    rows = np.argsort(-errors, kind="stable")[:_MOST_ROWS_FOR_PEAKS]
    rows = rows[errors[rows] > least]
    # Errors swing faster near an edge, as Chebyshev's polynomials do.
    places = np.arcsin(np.sqrt(np.clip(goal.domain.to_unit(X[rows]), 0, 1)))
    radius, found = 0.03 if X.shape[1] == 1 else 0.15, list[int]()
    while len(rows) and len(found) < count:
        found.append(int(rows[0]))
        is_apart = np.abs(places - places[0]).max(axis=1) > radius
        rows, places = rows[is_apart], places[is_apart]
    return found


def check_values(points: Points, goal: Goal) -> None:
    """They must suit the precision. A relative error has no meaning at a zero, which lies between any two signs."""
    (X, y), limits = points, np.finfo(goal.dtype)
    is_too_small = (np.abs(y) < limits.tiny) & (y != 0) & (goal.error == "relative")
    if (is_beyond := is_too_small | (np.abs(y) > limits.max)).any():
        row = int(is_beyond.argmax())
        raise ValueError(
            f"The function is {y[row]:.3g} at {goal.domain.place(X[row])}, which is beyond the range of {goal.dtype}. "
            "Use other units, or a smaller domain."
        )
    if goal.error != "relative" or y.min() > 0 or y.max() < 0:
        return
    advice = 'A relative error has no meaning at a zero. Use error="absolute", or a domain without the zero.'
    if not y.all():
        raise ValueError(f"The function is 0 at {goal.domain.place(X[np.abs(y).argmin()])}. {advice}")
    units = goal.domain.to_unit(X)
    near = int(np.abs(y).argmin())
    other = int(
        np.where(np.sign(y) != np.sign(y[near]), np.abs(units - units[near]).max(axis=1), np.inf).argmin()
    )
    raise ValueError(
        f"The function changes its sign between {goal.domain.place(X[near])}, where it is {y[near]:.3g}, "
        f"and {goal.domain.place(X[other])}, where it is {y[other]:.3g}. {advice}"
    )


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

    def at(self, X: np.ndarray) -> Points:
        return self._ask(
            X[: int(max(min((1 - _SHARE_FOR_THE_CHECK) * self.calls.limit - len(self.seen.y), len(X)), 0))]
        )

    def _spread(self, count: float, rng: np.random.Generator) -> np.ndarray:
        domain = self._goal.domain
        return (domain.points_with_edges if self._goal.norm == "max" else domain.even_points)(int(count), rng)

    def first_rows(self, rng: np.random.Generator) -> np.ndarray:
        # The ends come first: they show how slow the function is, and are where it is likeliest to fail.
        domain = self._goal.domain
        self._ask(domain.from_unit(np.array([[0.0], [1.0], [0.5]]).repeat(len(domain.names), axis=1)))
        ends = len(self.seen.y)
        self._ask(
            self._spread(min(_first_count(self._goal), _SHARE_FOR_FIRST_POINTS * self.calls.limit), rng)
        )
        return np.arange(0 if self._goal.norm == "max" else ends, len(self.seen.y))

    def hunt(self, graphs: Sequence[Graph], rng: np.random.Generator) -> None:
        if self._goal.norm == "rms":
            left = (1 - _SHARE_FOR_THE_CHECK) * self.calls.limit - len(self.seen.y)
            self._ask(
                self._spread(min(max(_SHARE_FOR_ONE_HUNT * left, 0), _first_count(self._goal) / 2), rng)
            )
            return
        calls = _SHARE_FOR_ONE_HUNT * ((1 - _SHARE_FOR_THE_CHECK) * self.calls.limit - len(self.seen.y))
        survey = min(calls / 2, _SURVEY if len(self.seen.y) < _SURVEY else 0)
        if survey >= 4:
            self._ask(self._spread(survey, rng))
        self._climb_to_the_worst(graphs, calls - survey, rng)

    def check(self, graphs: Sequence[Graph], rng: np.random.Generator) -> Check:
        before = len(self.seen.y)
        calls, domain = max(self.calls.limit - before, 0), self._goal.domain
        even = self._ask(
            domain.even_points(
                int(min(calls * (0.8 if self._goal.norm == "rms" else 0.3), _LAST_SURVEY)), rng
            )
        )
        if calls >= 16:
            self._ask(
                domain.points_with_edges(
                    int(min(calls * (0.1 if self._goal.norm == "rms" else 0.3), _LAST_SURVEY / 2)), rng
                )
            )
        self._climb_to_the_worst(graphs, self.calls.limit - len(self.seen.y), rng, thoroughness=3)
        return Check(self.seen, [even if len(even.y) else self.seen], len(self.seen.y) - before)

    def _climb_to_the_worst(
        self, graphs: Sequence[Graph], calls: float, rng: np.random.Generator, thoroughness: int = 1
    ) -> None:
        """From each peak of the error, random steps that grow while they succeed. The first formulas get the calls."""
        goal, end = self._goal, len(self.seen.y) + calls
        inputs = len(goal.domain.names)
        for graph in graphs:
            if (left := end - len(self.seen.y)) < 2:
                return
            self._ask(self._beside_jumps(graph, rng)[: int(min(left / 2, 64))])
            if self.calls.limit < _LAST_SURVEY:
                self._ask(self._suspects(graph, graphs, int(min(left * _SHARE_FOR_SUSPECTS, 64)), rng))
            steps, starts, trials = _STEPS + _STEPS_PER_INPUT * inputs, _STARTS * thoroughness, _TRIALS
            if (affordable := end - len(self.seen.y)) < steps * starts * trials:
                trials = max(min(trials, int(affordable ** (1 / 3))), 1)
                starts = max(min(starts, int((affordable / trials) ** 0.5)), 1)
                steps = int(affordable / trials / starts)
            errors = goal.errors(graph, self.seen)
            rows = peaks(errors, self.seen.X, goal, starts)
            units, worst = goal.domain.to_unit(self.seen.X[rows]), errors[rows]
            radii, everyone = (
                np.full(len(rows), min(_FIRST_RADIUS, 2 * len(errors) ** (-1 / inputs))),
                np.arange(len(rows)),
            )
            for _ in range(steps if rows else 0):
                moves = rng.normal(size=(len(rows), trials, inputs))
                # A peak is often on a face of the box, which a move of all inputs would leave.
                moves *= (rng.random(moves.shape) < 1 / inputs) | (
                    np.abs(moves) == np.abs(moves).max(2, keepdims=True)
                )
                moves *= 4.0 ** rng.uniform(-1, 1, (len(rows), trials, 1))
                tried = np.clip(units[:, None] + radii[:, None, None] * moves, 0, 1)
                points = self._ask(goal.domain.from_unit(tried.reshape(-1, inputs)))
                if len(points.y) < len(rows) * trials:
                    return
                found = goal.errors(graph, points).reshape(len(rows), trials)
                best = found.argmax(axis=1)
                gains = found[everyone, best] > worst
                units[gains], worst[gains] = tried[everyone, best][gains], found[everyone, best][gains]
                radii *= np.where(gains, 1.2, 0.5 ** (1 / inputs))

    def _suspects(
        self, graph: Graph, graphs: Sequence[Graph], count: int, rng: np.random.Generator
    ) -> np.ndarray:
        """The points at which the formula differs most from its rivals, which takes no call to find out."""
        X = self._goal.domain.points_with_edges(_SURVEY // 2, rng)
        values = values_of(graph, X)
        differences = np.nan_to_num([np.abs(values_of(other, X) - values) for other in graphs]).mean(axis=0)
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


class TableSource(Source):
    """Every fourth row is kept from the fits, so that the last check has rows that they have not seen."""

    def __init__(self, rows: Points, goal: Goal) -> None:
        # The order of the user's rows changes nothing.
        self._rows = rows = rows.take(np.lexsort([rows.y, *rows.X.T[::-1]]))
        self._goal = goal
        check_values(rows, goal)
        is_reserved = np.arange(len(rows.y)) % _EVERY_RESERVED_ROW == 2
        # A fit must know the ends, or it would have to extrapolate to them.
        is_reserved[
            [*rows.X.argmin(axis=0), *rows.X.argmax(axis=0), rows.y.argmin(), rows.y.argmax(), -1]
        ] = False
        self.seen, self._reserved = rows.take(~is_reserved), rows.take(is_reserved)

    def first_rows(self, rng: np.random.Generator) -> np.ndarray:
        rows, count = len(self.seen.y), 2 * _first_count(self._goal)
        if self.seen.X.shape[1] > 1:
            return np.sort(rng.permutation(rows)[:count])
        return np.unique(np.linspace(0, rows - 1, count).round().astype(int))

    def check(self, graphs: Sequence[Graph], rng: np.random.Generator) -> Check:
        samples = [sample for sample in (self._rows, self._reserved) if len(sample.y)]
        return Check(self._rows, samples, len(self._reserved.y))
