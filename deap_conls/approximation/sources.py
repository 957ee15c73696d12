"""Where an approximation's points come from: a function that can be asked anywhere, or the rows of a table."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..trees.graphs import Graph
from .goal import Goal, Points

# The points to start from, for one input, for two, and for more.
_FIRST_POINTS = (192, 512, 1024)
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


def first_count(goal: Goal) -> int:
    return _FIRST_POINTS[min(len(goal.domain.names), len(_FIRST_POINTS)) - 1]


def peaks(errors: np.ndarray, X: np.ndarray, goal: Goal, count: int, least: float = 0.0) -> list[int]:
    """The rows with the largest errors above `least`, none of them beside another."""
    rows = np.argsort(-errors, kind="stable")[:_MOST_ROWS_FOR_PEAKS]
    rows = rows[errors[rows] > least]
    places = goal.domain.to_arcs(X[rows])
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
    distances = np.abs(units - units[near]).max(axis=1)
    other = int(np.where(np.sign(y) != np.sign(y[near]), distances, np.inf).argmin())
    raise ValueError(
        f"The function changes its sign between {goal.domain.place(X[near])}, where it is {y[near]:.3g}, "
        f"and {goal.domain.place(X[other])}, where it is {y[other]:.3g}. {advice}"
    )


class TableSource(Source):
    """Every fourth row is kept from the fits, so that the last check has rows that they have not seen."""

    def __init__(self, rows: Points, goal: Goal) -> None:
        # The order of the user's rows changes nothing.
        self._rows = rows = rows.take(np.lexsort([rows.y, *rows.X.T[::-1]]))
        self._goal = goal
        check_values(rows, goal)
        is_reserved = np.arange(len(rows.y)) % _EVERY_RESERVED_ROW == 2
        # A fit must know the ends, or it would have to extrapolate to them.
        ends = [*rows.X.argmin(axis=0), *rows.X.argmax(axis=0), rows.y.argmin(), rows.y.argmax(), -1]
        is_reserved[ends] = False
        self.seen, self._reserved = rows.take(~is_reserved), rows.take(is_reserved)

    def first_rows(self, rng: np.random.Generator) -> np.ndarray:
        rows, count = len(self.seen.y), 2 * first_count(self._goal)
        if self.seen.X.shape[1] > 1:
            return np.sort(rng.permutation(rows)[:count])
        return np.unique(np.linspace(0, rows - 1, count).round().astype(int))

    def check(self, graphs: Sequence[Graph], rng: np.random.Generator) -> Check:
        samples = [sample for sample in (self._rows, self._reserved) if len(sample.y)]
        return Check(self._rows, samples, len(self._reserved.y))
