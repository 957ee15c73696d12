"""Separate optima that fit as well as the one that was found: swapped rates, other signs, aliased frequencies."""

import math
from collections.abc import Iterable, Iterator
from itertools import combinations
from typing import NamedTuple, cast

import numpy as np

from ..fitting.curves import Curve
from ..fitting.forms.best_fit import promising_starts
from ..fitting.forms.form import Form, FormCurve
from ..fitting.forms.projection import linear_slots
from ..fitting.regression import Regression
from ..fitting.scans import Point, moved, point_at
from ..trees.nodes import subtree_end
from .profiles import Profiles, Quantity

_LEVEL = 0.95
_RESTARTS = 8
_MOST_PAIRED = 16  # parameters, of which every two are swapped
_TRIED = 4  # of the starts that do not fit well at once, where each step is costly


def _periods(curve: Curve, values: np.ndarray) -> Iterator[tuple[int, float, bool]]:
    """Parameters in a wave, the change of each that the rows may not see, and whether it is a phase, so that no row could."""
    if type(curve) is FormCurve:
        tree, slots = curve.form
        for start in (i + 1 for i, node in enumerate(tree) if node.arity and node.name in ("sin", "cos")):
            span = range(start, subtree_end(tree, start))
            angle = Form(tree[start : span.stop], {i - start: slots[i] for i in span if i in slots})
            slopes = angle.jacobian(values, curve.table.X)
            for k in set(angle.slots.values()):
                steps = np.diff(np.sort(slopes[:, k]))
                steps = steps[steps > 1e-9 * np.abs(slopes[:, k]).max()]
                if step := steps.min() if len(steps) else abs(slopes[0, k]):
                    yield k, 2 * math.pi / step, not len(steps)


def _mirrored(values: np.ndarray) -> Iterator[np.ndarray]:
    yield from (moved(values, k, -values[k]) for k in range(min(len(values), _MOST_PAIRED)))
    for i, j in combinations(range(len(values) if len(values) <= _MOST_PAIRED else 0), 2):
        yield moved(moved(values, i, values[j]), j, values[i])
        yield moved(moved(values, i, -values[i]), j, -values[j])


def _point_at(regression: Regression[Curve], values: np.ndarray) -> Point:
    """All exact fits are equal, however far apart their rounding errors are."""
    exact = sum(t.observation.deviance(t.observation.exact_misfit(t.curve))[0] for t in regression.targets)
    return Point(max(point_at(regression, values).deviance, exact), values)


class Solutions(NamedTuple):
    as_good: list[np.ndarray]  # the best first
    better: np.ndarray | None = None


def other_solutions(
    regression: Regression[Curve], values: np.ndarray, profiles: Profiles, likely: Iterable[np.ndarray] = ()
) -> Solutions:
    """One is as good if it is within the cut-off of a 95% interval, and has a parameter outside its own interval.

    `likely` has further starts, from a caller that knows its curves.
    """
    curve, own = regression.targets[0].curve, _point_at(regression, values)
    is_one_form = len(regression.targets) == 1 and type(curve) is FormCurve
    if not len(values) or all(
        isinstance(t.curve, FormCurve) and set(t.curve.form.slots.values()) == set(linear_slots(t.curve.form))
        for t in regression.targets
    ):
        return Solutions([])
    periods = list(_periods(curve, values)) if is_one_form else []
    aliases = [
        moved(values, k, period + sign * values[k])
        for k, period, is_phase in periods
        if not is_phase
        for sign in (-1, 1)
    ]
    starts = [
        start
        for start in (*likely, *aliases, *_mirrored(values))
        if (start == regression.within_bounds(start)).all()
    ]
    margin = profiles.margin(_LEVEL)
    floor, ceiling = own.deviance - margin, own.deviance + margin
    ranked = sorted((_point_at(regression, start) for start in starts), key=lambda point: point.deviance)
    trials = [point.values for point in ranked if point.deviance <= ceiling]
    rest = [point.values for point in ranked if ceiling < point.deviance < math.inf]
    if is_one_form:
        rest = promising_starts(
            cast("Regression[FormCurve]", regression), values, np.ones(len(values), bool), _RESTARTS, 0, rest
        )
    trials += rest if is_one_form else rest[:_TRIED]

    errors = np.array([profiles.error(Quantity.of_parameter(k)) for k in range(len(values))])
    resolution = np.maximum(errors, 1e-6 * np.abs(values) + 1e-9 * np.abs(values).max())
    # A jump's interval has all of its plausible places already.
    resolution[[place.parameter for place in profiles.places if place.is_jump]] = math.inf
    seen, found, better = [values], list[Point](), list[Point]()

    def is_new(trial: np.ndarray) -> bool:
        return all((np.abs(trial - other) > resolution).any() for other in seen)

    def in_phase(trial: np.ndarray) -> np.ndarray:
        """Whole turns of a phase make no other solution."""
        for k, period, is_phase in _periods(curve, trial) if is_one_form else ():
            turns = np.floor((trial[k] - values[k]) / period + 0.75) * is_phase
            trial = regression.within_bounds(moved(trial, k, trial[k] - turns * period))
        return trial

    def is_beyond_intervals(trial: np.ndarray) -> bool:
        moving = np.flatnonzero(np.abs(trial - values) > resolution).tolist()
        intervals = (profiles.interval(Quantity.of_parameter(k), _LEVEL) for k in moving)
        return any(
            not lower <= trial[k] <= upper for k, (lower, upper, _) in zip(moving, intervals, strict=True)
        )

    for start in filter(is_new, map(in_phase, trials)):
        trial = regression.descend(start, 10, 0.1 / regression.count)[0]
        if is_new(trial) and _point_at(regression, trial).deviance <= ceiling + 1:
            solved, converged = regression.solve(trial, 200)
            point = _point_at(regression, trial := in_phase(solved))
            if point.deviance < floor and is_new(trial):
                better.append(point)
            elif converged and point.deviance <= ceiling and is_new(trial) and is_beyond_intervals(trial):
                found.append(point)
            seen.append(trial)
    found.sort(key=lambda point: round(point.deviance - own.deviance, 2))
    best = min(better, key=lambda point: point.deviance).values if better else None
    return Solutions([point.values for point in found], best)
