"""Inverse prediction: the input at which a curve has a measured value, with its interval.

The interval holds every input at which that reading lies within the band for new rows (Fieller's method).
A reading that the chosen formula never reaches speaks for the rivals that do, and they then answer.
"""

import math
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ..data.columns import RawColumn, numeric_column
from ..data.derived import Elapsed, as_column, source_of
from ..inference.uncertainty import Band, values_where_known
from ..runtime.checks import check_choice, check_count
from ..trees.nodes import Node
from .formula import Formula

if TYPE_CHECKING:
    import pandas as pd

_INSIDE, _OUTSIDE = 1500, 300
# Beyond the data, the curve is followed for up to this many of their ranges.
_FARTHEST = 1e4
_BISECTIONS = 44


def _input_to_find(model: Formula, variable: str | None, at: Mapping[str, object]) -> str:
    measured = model.schema.measured
    if not measured:
        raise ValueError("The formula has no variable that could be found from y.")
    unknown = [name for name in model.variables if name not in at]
    if variable is None and len(unknown) != 1:
        raise ValueError(
            f"The formula has the variables {', '.join(model.variables)}. Name the one to find as variable, "
            "and give the others' values in at."
        )
    check_choice("variable", variable := variable or unknown[0], measured)
    if missing := [name for name in unknown if name != variable]:
        raise ValueError(f"at needs a value for {', '.join(missing)}.")
    return measured[variable]


def _grid(curve: Callable[[np.ndarray], np.ndarray], low: float, high: float) -> np.ndarray:
    """The range of the data, and beyond it as far as the curve goes on in the same direction."""
    inside = np.linspace(low, high, _INSIDE)
    inside = np.union1d(inside, np.geomspace(low, high, _INSIDE)) if 0 < 20 * low < high else inside
    ends = []
    for edge, sign in ((inside[1::-1], -1), (inside[-2:], 1)):
        beyond = edge[1] + sign * (high - low) * np.geomspace(1e-4, _FARTHEST, _OUTSIDE)
        if sign < 0 < low:  # a logarithm or a power runs its whole course before zero
            beyond = np.union1d(beyond, low * np.geomspace(1e-12, 0.99, _OUTSIDE))[::-1]
        steps = np.diff(curve(np.concatenate([edge, beyond])))
        goes_on = np.isfinite(steps[1:]) & (steps[1:] * np.sign(steps[0]) >= 0)
        ends.append(beyond[: len(beyond) if goes_on.all() else goes_on.argmin()])
    return np.concatenate([ends[0][::-1], inside, ends[1]])


def _boundary(holds: Callable[[np.ndarray], np.ndarray], inner: np.ndarray, outer: np.ndarray) -> np.ndarray:
    for _ in range(_BISECTIONS if len(inner) else 0):
        middle = (inner + outer) / 2
        is_inner = holds(middle)
        inner, outer = np.where(is_inner, middle, inner), np.where(is_inner, outer, middle)
    return inner


class _Answer(NamedTuple):
    estimate: float
    lower: float
    upper: float
    note: str


class _Calibration:
    """One curve along one input, with the others fixed: the model's, or that of one of its rivals."""

    def __init__(
        self,
        model: Formula,
        name: str,
        at: Mapping[str, object],
        level: float,
        replicates: int,
        rival: Sequence[Node] | None = None,
    ) -> None:
        self.model, self.name, self.at, self.rival = model, name, at, rival
        self.level, self.replicates = level, replicates
        self.low, self.high = model.ranges[source_of(name)]
        self.x = _grid(self.curve, self.low, self.high)
        self.values, (self.lower, self.upper) = self.curve(self.x), self.band(self.x)

    @cached_property
    def rivals(self) -> list["_Calibration"]:
        """The likeliest first."""
        return [
            _Calibration(self.model, self.name, self.at, self.level, self.replicates, rival.tree)
            for rival in self.model.training.uncertainty.rivals
        ]

    def rows(self, x: np.ndarray) -> dict[str, RawColumn]:
        fixed = {name: np.full(len(x), value, object) for name, value in self.at.items()}
        return fixed | {source_of(self.name): as_column(self.name, x)}

    def curve(self, x: np.ndarray) -> np.ndarray:
        if self.rival is None:
            return self.model.predict(self.rows(x))
        return values_where_known(self.rival, self.rows(x), len(x))

    def band(self, x: np.ndarray) -> Band:
        """A rival's constants are taken to be as unsure as the model's."""
        uncertainty, centre = self.model.training.uncertainty, self.curve(x)
        if self.rival is not None:
            uncertainty = replace(uncertainty, rivals=())
        noise = uncertainty.stated_noise.at(centre) / math.sqrt(self.replicates)
        return uncertainty.band(self.rows(x), centre, self.level, noise)

    def roots(self, y: float) -> np.ndarray:
        is_above = self.values > y
        before = np.flatnonzero((is_above[:-1] != is_above[1:]) & np.isfinite(np.diff(self.values)))
        roots = _boundary(
            lambda x: (self.curve(x) > y) == is_above[before], self.x[before], self.x[before + 1]
        )
        # The sign changes at a pole too.
        return (
            roots[np.abs(self.curve(roots) - y) <= 1e-3 * np.abs(np.diff(self.values)[before])]
            if len(roots)
            else roots
        )

    def spans(self, y: float, roots: np.ndarray) -> list[tuple[float, float]]:
        """The stretches of the input in which the band holds y."""
        # A band that is narrower than the grid still holds the roots.
        order = np.argsort(x := np.append(self.x, roots), kind="stable")
        x, fits = x[order], np.append((self.lower <= y) & (y <= self.upper), np.ones(len(roots), bool))[order]
        changes = np.flatnonzero(np.diff(fits))

        def holds(points: np.ndarray) -> np.ndarray:
            lower, upper = self.band(points)
            return (lower <= y) & (y <= upper)

        edges = _boundary(holds, x[changes + ~fits[changes]], x[changes + fits[changes]]).tolist()
        edges = [*([-math.inf] if fits[0] else []), *edges, *([math.inf] if fits[-1] else [])]
        return list(zip(edges[::2], edges[1::2], strict=True))

    def own_answers(self, y: float) -> Iterator[_Answer]:
        """One for each root."""
        roots = self.roots(y)
        spans = self.spans(y, roots) if len(roots) else []
        for root in roots.tolist():
            low, high = next(span for span in spans if span[0] <= root <= span[1])
            notes = {
                f"one of {len(roots)} roots": len(roots) > 1,
                "only a rival formula reaches this value": self.rival is not None,
                "beyond the data": not self.low <= root <= self.high,
                "the curve is too flat for a bound": math.isinf(high - low),
            }
            yield _Answer(root, low, high, "; ".join(note for note in notes if notes[note]))

    def answers(self, y: float) -> list[_Answer]:
        if own := list(self.own_answers(y)):
            return own
        spans = self.spans(y, np.empty(0))
        near = [span for span in spans if span[0] <= self.high and span[1] >= self.low]
        if by_rival := [answers for rival in self.rivals if (answers := list(rival.own_answers(y)))]:
            # The likeliest gives the estimates, and each other interval widens that of the nearest estimate.
            answers = by_rival[0]
            others = [(a.estimate, a.lower, a.upper) for own in by_rival[1:] for a in own]
            others += [(np.clip(answers[0].estimate, *span), *span) for span in near]
            for place, low, high in others:
                k = int(np.argmin([abs(answer.estimate - place) for answer in answers]))
                answers[k] = answers[k]._replace(
                    lower=min(answers[k].lower, low), upper=max(answers[k].upper, high)
                )
            return answers
        note = "the curve never reaches this value"
        within_noise = [
            _Answer(math.nan, *span, f"{note}, but comes within the noise of it") for span in near
        ]
        return within_noise or [_Answer(math.nan, math.nan, math.nan, note)]


def inverse(
    model: Formula,
    y: ArrayLike,
    level: float,
    replicates: int,
    variable: str | None,
    at: Mapping[str, object] | None,
) -> "pd.DataFrame":
    import pandas as pd

    check_count("replicates", replicates, 1)
    if not isinstance(at or {}, Mapping):
        raise TypeError(f"at must be a dict by column name, not {type(at).__name__}.")
    readings, name = numeric_column(np.atleast_1d(y), "y"), _input_to_find(model, variable, at or {})
    others = {column: value for column, value in (at or {}).items() if column != source_of(name)}
    with np.errstate(all="ignore"):
        calibration = _Calibration(model, name, others, level, replicates)
        answers = [
            (i, reading, *answer)
            for i, reading in enumerate(readings.tolist())
            for answer in calibration.answers(reading)
        ]
    frame = pd.DataFrame(answers, columns=["reading", "y", "estimate", "lower", "upper", "note"]).set_index(
        "reading"
    )
    if len(unreached := frame["y"][frame["estimate"].isna()].unique()):
        warnings.warn(
            f"The curve never reaches y = {', '.join(f'{y:g}' for y in unreached[:5])}; see the note.",
            stacklevel=3,
        )
    if isinstance(name, Elapsed):
        frame = frame.assign(
            **{
                column: name.zoned_times_of(frame[column].to_numpy())
                for column in ("estimate", "lower", "upper")
            }
        )
    return frame
