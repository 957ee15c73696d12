"""Proves by interval arithmetic that a formula's code has a finite value throughout a box.

Every result is widened by more than its rounding. So an interval holds the exact value, and also the one that
the code computes. Intervals overestimate where an input occurs twice, so a box that fails is halved.
"""

from functools import lru_cache, reduce
from operator import or_

import numpy as np

from ..runtime.work import charge, metered
from ..trees.graphs import Graph, Step
from ..trees.nodes import Column
from .domain import Domain
from .programs import exported_program

Interval = tuple[np.ndarray, np.ndarray]  # NaN where the value may be missing or infinite
_MOST_BOXES, _MOST_HALVINGS = 8000, 120
_ULPS = 4
_MONOTONE = (
    "neg sqrt cbrt exp log log2 log10 log1p tanh atan asin acos sinh asinh acosh atanh erf erfc".split()
)
# Each of these is monotone in either argument while the other is held, so its extremes are at corners.
_AT_CORNERS = "add sub mul div pow min max lt le gt ge".split()
_EVEN = ("abs", "cosh")
_PEAKS = {"sin": np.pi / 2, "cos": 0.0}
PROVABLE = frozenset([*_MONOTONE, *_AT_CORNERS, *_EVEN, *_PEAKS, "tan", "square", "cube", "if_else"])


def _reaches(interval: Interval, phase: float, period: float) -> np.ndarray:
    low, high = interval
    slack = 1e-14 * (1 + np.abs(low) + np.abs(high))
    return np.ceil((low - slack - phase) / period) * period + phase <= high + slack


def _image(own: Step, arguments: list[Interval]) -> Interval:
    first, last = arguments[0], arguments[-1]
    if own.name == "if_else":
        # The branch that is not taken need have no value.
        is_first, is_last = (first[0] > 0) | (first[1] < 0), (first[0] == 0) & (first[1] == 0)
        hull = np.minimum(arguments[1][0], last[0]) + 0 * first[0], np.maximum(arguments[1][1], last[1])
        low, high = (
            np.where(is_first, a, np.where(is_last, b, c))
            for a, b, c in zip(arguments[1], last, hull, strict=True)
        )
        return low, high
    is_square = own.name == "mul" and own.arguments[0] == own.arguments[1]
    function, has_zero = own.function.on_floats, (first[0] <= 0) & (first[1] >= 0)
    if is_square or len(arguments) == 1:
        ends = [function(*[end] * len(arguments)) for end in first]
    else:
        ends = [function(a, b) for a in first for b in last]
    if is_square or own.name in _EVEN:
        ends.append(np.where(has_zero, function(*[0.0] * len(arguments)), ends[0]))
    elif own.name in _PEAKS:
        for value, phase in ((1.0, _PEAKS[own.name]), (-1.0, _PEAKS[own.name] + np.pi)):
            ends.append(np.where(_reaches(first, phase, 2 * np.pi), value, ends[0]))
    may_fail = np.isnan(first[0] + last[0])
    if own.name == "div":
        may_fail = may_fail | ((last[0] <= 0) & (last[1] >= 0))
    elif own.name == "pow":
        may_fail = may_fail | (first[0] < 0)
    elif own.name == "tan":
        may_fail = may_fail | _reaches(first, np.pi / 2, np.pi)
    return np.where(may_fail, np.nan, np.minimum.reduce(ends)), np.maximum.reduce(ends)


def _widened(interval: Interval, dtype: str) -> Interval:
    """A number too small for the precision may become 0."""
    limits, (low, high) = np.finfo(dtype), interval
    is_finite = (low > -limits.max / 2) & (high < limits.max / 2)
    margin = _ULPS * float(limits.eps)
    low = np.where(np.abs(low) < limits.tiny, np.minimum(low, 0.0), low - margin * np.abs(low))
    high = np.where(np.abs(high) < limits.tiny, np.maximum(high, 0.0), high + margin * np.abs(high))
    return np.where(is_finite, low, np.nan), np.where(is_finite, high, np.nan)


def _with_its_rounding(low: np.ndarray, high: np.ndarray, dtype: str) -> Interval:
    return np.minimum(low, low.astype(dtype)), np.maximum(high, high.astype(dtype))


def _failures(
    steps: list[Step], low: np.ndarray, high: np.ndarray, dtype: str
) -> tuple[np.ndarray, np.ndarray]:
    """For each box, whether the result may have no value, and the inputs of the first step that may have none."""
    charge(len(steps) * (5e-5 + 4e-8 * len(low)))
    intervals, inputs = dict[Graph, Interval](), dict[Graph, np.ndarray]()
    culprits, has_failed = np.zeros(low.shape, bool), np.zeros(len(low), bool)
    for own in steps:
        for part in own.arguments:
            if isinstance(part, Column):
                intervals[part] = low[:, part.position], high[:, part.position]
                inputs[part] = np.arange(low.shape[1]) == part.position
            elif isinstance(part, float):
                intervals[part] = _with_its_rounding(np.array(part), np.array(part), dtype)
        image = _image(own, [intervals[part] for part in own.arguments])
        intervals[own] = image if own.name in ("lt", "le", "gt", "ge") else _widened(image, dtype)
        inputs[own] = reduce(or_, (inputs[part] for part in own.arguments if part in inputs))
        if (is_first := np.isnan(intervals[own][0]) & ~has_failed).any():
            culprits[is_first], has_failed = inputs[own], has_failed | is_first
    return np.isnan(intervals[steps[-1]][0]), culprits


def is_finite_throughout(graph: Graph, domain: Domain, dtype: str) -> bool:
    """False also where there is no proof within a limit on the work."""
    is_finite, seconds = _proof_and_its_work(graph, domain, dtype)
    charge(seconds)  # also if it was known, so that the work is the same in every process
    return is_finite


@lru_cache(maxsize=256)
def _proof_and_its_work(graph: Graph, domain: Domain, dtype: str) -> tuple[bool, float]:
    with metered() as meter:
        return _has_proof(graph, domain, dtype), meter.seconds


def _has_proof(graph: Graph, domain: Domain, dtype: str) -> bool:
    steps, limits = exported_program(graph).steps, np.finfo(dtype)
    numbers = [abs(part) for own in steps for part in own.arguments if isinstance(part, float) and part]
    if not all(float(limits.tiny) <= number <= float(limits.max) for number in numbers):
        return False
    if not steps:
        return (
            not isinstance(graph, float)
            or graph == 0
            or float(limits.tiny) <= abs(graph) <= float(limits.max)
        )
    low, high = _with_its_rounding(domain.box[None, :, 0], domain.box[None, :, 1], dtype)
    is_geometric, boxes = np.array(domain.bends) > 0, 0
    halvings = np.zeros(low.shape)
    for _ in range(_MOST_HALVINGS):
        fails, culprits = _failures(steps, low, high, dtype)
        boxes += len(low)
        if not fails.any() or boxes + 2 * fails.sum() > _MOST_BOXES:
            return not fails.any()
        low, high, halvings = low[fails], high[fails], halvings[fails]
        is_cut = np.eye(low.shape[1], dtype=bool)[np.where(culprits[fails], halvings, np.inf).argmin(axis=1)]
        middle = np.where(is_geometric, np.sqrt(np.abs(low)) * np.sqrt(np.abs(high)), (low + high) / 2)
        middle = np.clip(middle, low, high)
        low = np.vstack([low, np.where(is_cut, middle, low)])
        high = np.vstack([np.where(is_cut, middle, high), high])
        halvings = np.vstack([halvings + is_cut] * 2)
    return False
