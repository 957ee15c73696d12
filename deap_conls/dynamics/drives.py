"""What acts on a system from outside: inputs and doses, and the times at which they change."""

import math
from bisect import bisect_right
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from .integration import integrations_so_far

# Of the time since a stretch began. Absolute times, such as Unix's, have too few digits left for a fast system.
Signal = Callable[[float], float]
# A function is probed at this many times. A simulation takes a thousand times as long as a formula does, so a function
# that runs one, and never rests, gets fewer.
_PROBES, _PROBES_OF_A_SIMULATION = 2**16, 2**11
_BISECTIONS = 60  # which find a jump to the last digit
_HAIR = 1e-15  # of a stretch
_JUMP = 4  # a change between two probes that is this many times a neighbouring one


class Dose(NamedTuple):
    time: float
    state: str
    amount: float


class Logged(NamedTuple):
    """An input with values at sorted times. Before the first and after the last it is level."""

    times: np.ndarray
    values: np.ndarray
    is_held: bool = False  # until the next time, in place of a straight line

    def jumps(self, first: float, last: float) -> np.ndarray:
        return self.times[1:][(np.diff(self.values) != 0) & (self.is_held | (np.diff(self.times) == 0))]

    def kinks(self) -> np.ndarray:
        changes = (np.diff(self.values) != 0) & (not self.is_held)
        return self.times[np.append(changes, False) | np.append(False, changes)]

    def between(self, first: float, last: float) -> Signal:
        """For a stretch without jumps. It is called so often that NumPy would be slower."""
        low = max(int(np.searchsorted(self.times, first, "right")) - 1, 0)
        rows = slice(low, low + 1 if self.is_held else max(int(np.searchsorted(self.times, last)), low) + 1)
        knots, values = (self.times[rows] - first).tolist(), self.values[rows].tolist()

        def at(t: float) -> float:
            k = bisect_right(knots, t)
            if k in (0, len(knots)):
                return values[k and -1]
            return values[k - 1] + (t - knots[k - 1]) / (knots[k] - knots[k - 1]) * (
                values[k] - values[k - 1]
            )

        return at

    def at(self, times: np.ndarray) -> np.ndarray:
        if self.is_held:
            return self.values[np.maximum(np.searchsorted(self.times, times, "right") - 1, 0)]
        return np.interp(times, self.times, self.values)


class Computed(NamedTuple):
    """An input that is the user's function of the time."""

    function: Callable[[float], float]

    def jumps(self, first: float, last: float) -> np.ndarray:
        before = integrations_so_far.get()
        never_rests = np.diff(self.at(np.linspace(first, last, 65))).all()
        probes = _PROBES_OF_A_SIMULATION if never_rests and integrations_so_far.get() > before else _PROBES
        return changes_of(self.at, first, last, probes)

    def kinks(self) -> np.ndarray:
        return np.empty(0)

    def between(self, first: float, last: float) -> Signal:
        clock = clock_within(first, last)
        return lambda t: float(self.function(clock(t)))

    def at(self, times: np.ndarray) -> np.ndarray:
        return np.array([float(self.function(t)) for t in times.tolist()])


class Drive(NamedTuple):
    inputs: Sequence[Logged | Computed] = ()
    doses: Sequence[Dose] = ()

    def aligned_with(self, times: np.ndarray) -> "Drive":
        """A dose that misses one of these times only by rounding, as 3*0.1 misses 0.3, is given at that time."""
        nearest = (float(times[np.abs(times - dose.time).argmin()]) for dose in self.doses)
        doses = [
            dose._replace(time=near) if math.isclose(near, dose.time, rel_tol=1e-14) else dose
            for dose, near in zip(self.doses, nearest, strict=True)
        ]
        return self._replace(doses=doses)


def clock_within(first: float, last: float) -> Signal:
    """The absolute time, kept off the ends of the stretch, where a jump has the value of its other side."""
    hair = _HAIR * (last - first)
    low, high = math.nextafter(first + hair, last), math.nextafter(last - hair, first)
    return lambda t: min(max(first + t, low), high)


def changes_of(
    function: Callable[[np.ndarray], np.ndarray], first: float, last: float, probes: int
) -> np.ndarray:
    """The times of a function's jumps and peaks. An integration that stops at each cannot step over a pulse."""
    times = np.linspace(first, last, probes + 1)
    values = np.nan_to_num(function(times))
    steps = np.diff(values)
    steps[np.abs(steps) < 1e-12 * np.abs(values).max()] = 0.0
    peaks = times[1:-1][np.sign(steps[1:]) * np.sign(steps[:-1]) < 0]
    sizes = np.pad(np.abs(steps), 1, "reflect")
    cells = np.flatnonzero(sizes[1:-1] > _JUMP * np.minimum(sizes[:-2], sizes[2:]))
    low, high, before, after = times[cells], times[cells + 1], values[cells], values[cells + 1]
    for _ in range(_BISECTIONS):
        if not ((low < (middle := (low + high) / 2)) & (middle < high)).any():
            break
        there = function(middle)
        is_early = np.abs(there - before) > np.abs(after - there)
        low, before = np.where(is_early, (low, before), (middle, there))
        high, after = np.where(is_early, (middle, there), (high, after))
        # A smooth change shrinks with its cell.
        is_jump = np.abs(after - before) > np.abs(steps[cells]) / _JUMP
        cells, low, high, before, after = (part[is_jump] for part in (cells, low, high, before, after))
    return np.append(peaks, high)


def is_switched(runs: Sequence[np.ndarray]) -> bool:
    """Whether an input that is logged in these runs is constant between switches, and has no ramps."""
    steps = np.concatenate([np.append(np.sign(np.diff(values)), np.nan) for values in runs])
    rests, changes = np.sum(steps == 0), np.sum(np.abs(steps) == 1)
    if len(np.unique(np.concatenate(runs))) == 2:
        return bool(rests and changes)
    return bool(rests >= changes > 0 and not (steps[1:] * steps[:-1] > 0).any())
