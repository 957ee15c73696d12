"""Fits the places of jumps and kinks, for any curve under any observation.

The misfit has a step or a corner wherever a threshold passes a row, so a solver stays between the rows where it
started. A scan holds the place in one gap between two rows after another, and refits the other parameters.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from .curves import Curve
from .places import place_between
from .regression import Regression

_FIRST_GAPS = 16
_SPLITS_PER_ROUND = 4
_STEPS = 8
_MOST_ROUNDS = 4
# With more places than this, as with one for each of many groups, a scan does not refit the other parameters.
_MOST_REFITTED_PLACES = 12
# In twice the nats. A jump's profile is a random walk, so a gap this much worse than another may be beside a better one.
_ROUGHNESS, _ROUGHNESS_OF_KINKS = 6.0, 0.5
# A share of a gap that is safely more than the rounding of its edge.
HAIR = 1e-6


class Place(NamedTuple):
    """A parameter that moves a threshold."""

    parameter: int
    is_jump: bool
    has_slope: bool = False  # it also changes the curve between two rows, as a kink's does
    partners: tuple[int, ...] = ()  # other parameters without a slope that move the same jump


class Point(NamedTuple):
    deviance: float
    values: np.ndarray


def point_at(regression: Regression[Curve], values: np.ndarray) -> Point:
    targets = regression.targets
    misfits = [regression.cost(values)] if len(targets) == 1 else regression.misfits(values)
    return Point(sum(t.observation.deviance(m)[0] for t, m in zip(targets, misfits, strict=True)), values)


def _best(points: Sequence[Point]) -> Point:
    """The first that is as good as any."""
    least = min(point.deviance for point in points)
    return next((point for point in points if point.deviance <= least + 1e-4), points[0])


def moved(values: np.ndarray, parameter: int, value: float) -> np.ndarray:
    return np.where(np.arange(len(values)) == parameter, value, values)


def box_of(regression: Regression[Curve], size: int) -> np.ndarray:
    return np.tile([-np.inf, np.inf], (size, 1)) if regression.box is None else regression.box.astype(float)


def _edges(regression: Regression[Curve], values: np.ndarray, parameter: int) -> np.ndarray:
    """The parameter's values, within its bounds, at which a threshold passes a row."""
    found = [np.empty(0)]
    for target in regression.targets:
        for own in np.flatnonzero(np.arange(len(values))[target.places] == parameter).tolist():
            found.append(target.curve.crossings(values[target.places], own))
    edges, (low, high) = np.unique(np.concatenate(found)), box_of(regression, len(values))[parameter]
    edges = edges[(low < edges) & (edges < high)]
    # Two switches at one place may round it differently.
    return edges[np.diff(edges, prepend=-np.inf) > 1e-14 * np.abs(edges)]


def _does_jump(regression: Regression[Curve], values: np.ndarray, parameter: int, edges: np.ndarray) -> bool:
    """Whether the row at the nearest edge changes at once, and not gradually as the place moves on."""
    if not (len(edges) > 1 and edges[0] < values[parameter] < edges[-1]):
        return False
    after = int(np.searchsorted(edges, values[parameter]))
    edge, width = edges[after], edges[after] - edges[after - 1]

    def predictions(value: float) -> np.ndarray:
        trial = moved(values, parameter, value)
        return np.concatenate([t.curve.predict(trial[t.places]) for t in regression.targets])

    sudden, whole = (
        np.abs(predictions(edge + step) - predictions(edge - step)) for step in (HAIR * width, width / 2)
    )
    return bool((sudden > whole / 2)[whole > 0].any())


def places_of(regression: Regression[Curve], values: np.ndarray) -> list[Place]:
    """For each switch: its parameters that have no slope, or else the one that moves it past the most rows."""
    switches = [
        (np.arange(len(values))[target.places][own].tolist(), may_jump)
        for target in regression.targets
        for own, may_jump in target.curve.switches()
    ]
    if not switches:
        return []
    gradients = [target.curve.gradients(values[target.places]) for target in regression.targets]
    has_slope = abs(regression.stacked(gradients, len(values))).sum(axis=0) > 0
    places: dict[int, Place] = {}
    for parameters, may_jump in switches:
        if level := [k for k in parameters if may_jump and not has_slope[k]]:
            for k in level:
                partners = {*level, *places.get(k, Place(k, True)).partners} - {k}
                places[k] = Place(k, True, False, tuple(sorted(partners)))
        elif may_jump or not places.keys() & set(parameters):
            edges = {k: _edges(regression, values, k) for k in reversed(parameters)}
            k = max(edges, key=lambda k: len(edges[k]))
            if len(edges[k]) > 1:
                places[k] = Place(k, may_jump and _does_jump(regression, values, k, edges[k]), True)
    return list(places.values())


def jumps_of(regression: Regression[Curve], values: np.ndarray) -> list[int]:
    return [place.parameter for place in places_of(regression, values) if place.is_jump]


class Scan:
    """The best fits with the place in some of the gaps. Gap i ends at edge i, and the outer two have no end."""

    def __init__(
        self, regression: Regression[Curve], values: np.ndarray, place: Place, refits: bool = True
    ) -> None:
        self._regression, self.place, self._refits = regression, place, refits
        self.edges = _edges(regression, values, place.parameter)
        self.bounds = box_of(regression, len(values))[place.parameter]
        self.points: dict[int, Point] = {}
        present = int(np.searchsorted(self.edges, values[place.parameter]))
        self._visit(present, values)
        gaps = np.unique(np.linspace(0, len(self.edges), _FIRST_GAPS).round().astype(int))
        # Each fit starts from its neighbour's. They go outwards, since a side with few rows may have wild parameters.
        for walk in (gaps[gaps > present], gaps[gaps < present][::-1]):
            for before, gap in pairwise([present, *walk.tolist()]):
                self._visit(gap, self.points[before].values, values)

    def span(self, gap: int) -> tuple[float, float]:
        low = self.edges[gap - 1] if gap else self.bounds[0]
        return float(low), float(self.edges[gap] if gap < len(self.edges) else self.bounds[1])

    def _within(self, start: np.ndarray, low: float, high: float) -> Point:
        box = box_of(self._regression, len(start))
        box[self.place.parameter] = low, high
        regression = replace(self._regression, box=box)
        values = regression.descend(start, _STEPS, 0.01 / regression.count)[0] if self._refits else start
        return point_at(regression, values)

    def held_at(self, value: float, *starts: np.ndarray) -> Point:
        """The fit from the best of these starts."""
        trials = [moved(start, self.place.parameter, value) for start in starts]
        start = min(trials, key=self._regression.cost)
        for partner in self.place.partners:
            start = Scan(self._regression, start, Place(partner, True), refits=False).best().values
        return self._within(start, value, value)

    def _visit(self, gap: int, *starts: np.ndarray) -> None:
        (low, high), value = self.span(gap), starts[0][self.place.parameter]
        if len(self.edges):
            step = np.ptp(self.edges) / len(self.edges) or abs(self.edges[0]) or 1.0
            low = low if gap else max(low, high - step)
            value = place_between(low, high if gap < len(self.edges) else min(high, low + step))
        self.points[gap] = self.held_at(value, *starts)

    def refine(self, ceiling: float | None = None) -> None:
        """Bisects the unvisited stretches beside good gaps: to find the best, or the outermost under a `ceiling`."""
        margin = _ROUGHNESS if self.place.is_jump else _ROUGHNESS_OF_KINKS
        for _ in range(2 * len(self.edges).bit_length()):
            deviances = {gap: self.points[gap].deviance for gap in sorted(self.points)}
            least = min(deviances.values())
            under = [gap for gap in deviances if ceiling is not None and deviances[gap] <= ceiling]
            stretches = sorted(
                (min(deviances[i], deviances[j]), i, j)
                for i, j in pairwise(deviances)
                if j > i + 1 and not (under and under[0] <= i and j <= under[-1])
            )
            for deviance, i, j in stretches[:_SPLITS_PER_ROUND]:
                if deviance <= (least if ceiling is None else ceiling) + margin:
                    self._visit((i + j) // 2, self.points[i].values, self.points[j].values)

    def best(self) -> Point:
        self.refine()
        gaps = sorted(self.points, key=lambda gap: self.points[gap].deviance)[:3]
        trials = [self.points[gap] for gap in gaps]
        if self.place.has_slope:
            for gap in gaps:
                low, high = self.span(gap)
                hair = HAIR * (high - low) if high - low < math.inf else 0.0
                trials.append(self._within(self.points[gap].values, low + hair, high - hair))
        return _best(trials)


def with_places(
    regression: Regression[Curve], values: np.ndarray, converged: bool
) -> tuple[np.ndarray, bool]:
    """A fit with each of its places scanned in turn, until they stay."""
    best = point_at(regression, values)
    for _ in range(_MOST_ROUNDS):
        before, places = best.deviance, places_of(regression, best.values)
        for place in places:
            found = Scan(regression, best.values, place, len(places) <= _MOST_REFITTED_PLACES).best()
            # A solver that meets a jump stops short of the other parameters' best values, so it must leave that alone.
            box = box_of(regression, len(values))
            for k in (other.parameter for other in places if other.is_jump and other.has_slope):
                box[k] = found.values[k]
            solved, is_converged = replace(regression, box=box).solve(found.values)
            trial = point_at(regression, solved)
            if _best([trial, best]) is trial:
                best, converged = trial, is_converged
        if not best.deviance < before - (_ROUGHNESS if len(places) == 1 else 0.1):
            break
    return best.values, converged
