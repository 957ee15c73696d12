"""What the user says about a formula: checked, stored, and turned into a task's constraints."""

import math
import warnings
from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import asdict, dataclass, field, fields, replace
from itertools import permutations
from typing import Any, Self

import numpy as np

from ..data.derived import is_measured, source_of
from ..data.tables import Table
from ..fitting.task import Task
from ..runtime.checks import check_range, read_bounds
from ..runtime.storage import Json
from .constraints import Constraints
from .shape import Shape
from .units import Units

Span = tuple[float | None, float | None]
# Data contradicts a direction if its trend the other way is this many standard errors.
_CLEAR_TREND = 4.0
_ROWS_FOR_TREND = 5000
# It contradicts a bound or a known point if it is off by this share of the target's deviation. Less may be noise.
_CLEAR_MISS = 0.5


def _plain(value: object) -> Any:
    """Without NumPy's and pandas's containers and numbers, which JSON lacks."""
    if isinstance(value, Mapping) or hasattr(value, "iloc"):
        return {_plain(key): _plain(item) for key, item in value.items()}  # type: ignore[attr-defined]
    if isinstance(value, Set):
        return sorted(map(_plain, value), key=str)
    if isinstance(value, list | tuple):
        return type(value)(map(_plain, value))
    return _plain(value.tolist()) if hasattr(value, "tolist") else value


@dataclass(frozen=True)
class Knowledge:
    """The arguments of these names, as the user gave them."""

    units: Mapping[str, str] = field(default_factory=dict)
    target_unit: str | None = None
    monotonic: Mapping[str, int] = field(default_factory=dict)
    target_bounds: Span | None = None
    domain: Mapping[str, Span] = field(default_factory=dict)
    known_points: Sequence[tuple[Mapping[str, float], float]] = ()
    required: Sequence[str] = ()

    @classmethod
    def from_arguments(cls, arguments: Json) -> Self:
        given = {f.name: _plain(arguments[f.name]) for f in fields(cls) if arguments.get(f.name) is not None}
        for name in ("units", "monotonic", "domain"):
            if not isinstance(given.get(name, {}), Mapping):
                raise TypeError(f"{name} must be a dict by column name, not {given[name]!r}.")
        required = arguments.get("required")
        if isinstance(required, str):
            given["required"] = [required]
        elif hasattr(required, "iloc"):
            given["required"] = list(given["required"].values())
        for point in given.get("known_points", ()):
            if not (
                isinstance(point, tuple | list)
                and len(point) == 2
                and isinstance(point[0], Mapping)
                and point[0]
            ):
                raise ValueError(
                    f"Each of known_points must look like ({{'t': 0}}, 1.5), and not like {point!r}."
                )
        return cls(**given)

    def to_json(self) -> Json:
        return {name: value for name, value in asdict(self).items() if value}

    def applied_to(self, task: Task, quietly: bool = False) -> Task:
        """Raises ValueError for an unknown column or unit, and for constraints that contradict each other."""
        if not self.to_json():
            return task
        table = task.table
        named = {
            "units": self.units,
            "monotonic": self.monotonic,
            "domain": self.domain,
            "required": self.required,
        }
        named["known_points"] = [name for where, _ in self.known_points for name in where]
        for argument, names in named.items():
            for name in names:
                if name not in table.columns:
                    raise ValueError(
                        f"{argument} names {name!r}, but the columns are {', '.join(map(repr, table.columns[:20]))}."
                    )
                if argument != "units" and name not in map(source_of, table.names):
                    raise ValueError(
                        f"{argument} names {name!r}, which is not an input: it is the group, or was left out."
                    )
        shape = self._shape(task)
        if shape is not None and not quietly:
            self._refuse_open_domain()
            for contradiction in _contradictions(shape, task):
                warnings.warn(
                    f"The data contradicts what you said: {contradiction}. The formula follows you.",
                    stacklevel=5,
                )
        units = Units(self.units, self.target_unit) if self.units or self.target_unit is not None else None
        box = self._box(task)
        box = np.column_stack(
            [np.minimum(box[:, 0], task.ranges[:, 0]), np.maximum(box[:, 1], task.ranges[:, 1])]
        )
        return replace(task, constraints=Constraints(self.to_json(), shape, units), box=box)

    def _refuse_open_domain(self) -> None:
        for name, span in self.domain.items():
            if not all(map(math.isfinite, read_bounds(f"The limits in domain[{name!r}]", span))):
                raise ValueError(
                    f"domain[{name!r}] has no end on one side, but the constraints can be proved only on a finite range. "
                    "Give the furthest value at which the formula will be used."
                )

    def _box(self, task: Task) -> np.ndarray:
        box = task.ranges.copy()
        for name, span in self.domain.items():
            label = f"The limits in domain[{name!r}]"
            column = _input_of(task.table, name)
            ends = read_bounds(label, span)
            box[column] = read_bounds(label, np.where(np.isfinite(ends), ends, box[column]).tolist())
        return box

    def _shape(self, task: Task) -> Shape | None:
        table = task.table
        points = []
        bounds = read_bounds(
            "target_bounds", (None, None) if self.target_bounds is None else self.target_bounds
        )
        for name, sign in self.monotonic.items():
            if sign not in (1, -1, 0):
                raise ValueError(
                    f"monotonic[{name!r}] must be 1 for rising or -1 for falling, and not {sign!r}."
                )
        for where, value in self.known_points:
            for name, number in (*where.items(), ("the value", value)):
                check_range(f"In known_points, {name}", number, -1e300, 1e300)
            if not bounds[0] <= value <= bounds[1]:
                raise ValueError(
                    f"The constraints contradict each other: the known value {value:g} is outside target_bounds."
                )
            points.append(
                ({_input_of(table, name): float(number) for name, number in where.items()}, float(value))
            )
        directions = {_input_of(table, name): int(sign) for name, sign in self.monotonic.items() if sign}
        for (here, low), (there, high) in permutations(points, 2):
            shared = here.keys() & there.keys()
            if low < high and all(
                here[c] == there[c] or directions.get(c, 0) * (there[c] - here[c]) < 0 for c in shared
            ):
                raise ValueError(
                    f"The constraints contradict each other: "
                    f"no formula with these directions has both known values {low:g} and {high:g}."
                )
        if not (directions or points or math.isfinite(min(-bounds[0], bounds[1]))):
            return None
        scale = table.target_moments()[1] if task.likelihood.may_exceed else 1.0
        return Shape(self._box(task), directions, bounds, points, scale)


def _input_of(table: Table, column: str) -> int:
    # A model's table has a column for gaps filled after the unused plain one.
    for position, name in reversed(list(enumerate(table.names))):
        if source_of(name) == column and is_measured(name):
            return position
    raise ValueError(f"Column {column!r} is a category, and has no direction, range or known point.")


def _contradictions(shape: Shape, task: Task) -> Iterator[str]:
    table = task.sample(_ROWS_FOR_TREND).table
    margin = _CLEAR_MISS * shape.scale
    outside = (task.table.y < shape.bounds[0] - margin) | (task.table.y > shape.bounds[1] + margin)
    if outside.any() and task.likelihood.may_exceed:
        yield f"{outside.sum()} row(s) lie far outside target_bounds, such as row {task.table.label(int(outside.argmax()))}"
    design = np.column_stack([table.X - table.X.mean(axis=0), np.ones(len(table.y))])
    design /= np.maximum(np.abs(design).max(axis=0), 1e-300)
    inverse = np.linalg.pinv(design)
    slopes = inverse @ table.y
    standard_errors = np.std(table.y - design @ slopes) * np.linalg.norm(inverse, axis=1)
    has_enough_rows = len(table.y) > design.shape[1] + 2
    for column, sign in shape.directions.items():
        if has_enough_rows and -sign * slopes[column] > _CLEAR_TREND * standard_errors[column]:
            yield f"the target {'falls' if sign > 0 else 'rises'} with {source_of(table.names[column])!r}"
    for where, value in shape.points:
        rows = (table.X[:, list(where)] == list(where.values())).all(axis=1)
        if rows.any() and task.likelihood.may_exceed and abs(table.y[rows].mean() - value) > margin:
            yield f"at the known point with the value {value:g}, the target is {table.y[rows].mean():.4g}"
