"""The ranges of a function's inputs, and points within them."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from numbers import Real

import numpy as np

from ..data.tables import column_names
from ..trees.nodes import Column

MOST_INPUTS = 10
_LARGEST_END = 1e75
# A positive range with a larger ratio than this hides most of its decades from even steps.
_WIDE_RATIO = 100.0
_KNOTS = 2001
_DECADES_NEAR_AN_EDGE = 7

Range = tuple[float, float] | tuple[float, float, str]


@dataclass(frozen=True, eq=False)
class Domain:
    """A box. Points are drawn in *unit coordinates*, which go from 0 to 1 along each input."""

    names: tuple[str, ...]
    box: np.ndarray  # the lowest and the highest value of each input
    # For each input, 0 for even steps, 1 for even ratios, and a half for a blend that has enough of both.
    bends: tuple[float, ...]

    @classmethod
    def of(cls, ranges: Mapping[str, Range], may_blend: bool) -> "Domain":
        check_count_of_inputs(len(ranges))
        names = column_names(ranges)
        box = np.array([_ends(name, own) for name, own in zip(names, ranges.values(), strict=True)])
        bends = (
            1.0 if "log" in list(own[2:]) else 0.5 * (may_blend and is_wide(low, high))
            for own, (low, high) in zip(ranges.values(), box.tolist(), strict=True)
        )
        return cls(names, box, tuple(bends))

    @classmethod
    def around(cls, names: Sequence[str], X: np.ndarray) -> "Domain":
        box = np.column_stack([X.min(axis=0), X.max(axis=0)])
        return cls(tuple(names), box, tuple(0.5 * is_wide(low, high) for low, high in box.tolist()))

    @cached_property
    def columns(self) -> list[Column]:
        return [Column(position, name, name) for position, name in enumerate(self.names)]

    @property
    def ranges(self) -> dict[str, tuple[float, float]]:
        return {name: (low, high) for name, (low, high) in zip(self.names, self.box.tolist(), strict=True)}

    def holds(self, X: np.ndarray) -> np.ndarray:
        return np.logical_and.reduce((self.box[:, 0] <= X) & (self.box[:, 1] >= X), axis=1)

    def _unit_along(self, position: int, x: np.ndarray) -> np.ndarray:
        (low, high), bend = self.box[position], self.bends[position]
        even = (x - low) / (high - low or 1.0)
        return (1 - bend) * even + bend * np.log(x / low) / np.log(high / low) if bend else even

    def to_unit(self, X: np.ndarray) -> np.ndarray:
        return np.column_stack([self._unit_along(position, x) for position, x in enumerate(X.T)])

    def from_unit(self, units: np.ndarray) -> np.ndarray:
        X = np.empty_like(units)
        for position, ((low, high), bend, u) in enumerate(zip(self.box, self.bends, units.T, strict=True)):
            x = low * (high / low) ** u if bend else low + (high - low) * u
            if 0 < bend < 1:
                knots = np.geomspace(low, high, _KNOTS)
                x = np.interp(u, self._unit_along(position, knots), knots)
            X[:, position] = np.where(u < 1, np.clip(x, low, high), high)
        return X

    def even_points(self, count: int, rng: np.random.Generator) -> np.ndarray:
        return self.from_unit(self._sobol(count, rng))

    def points_with_edges(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """The corners, and points that crowd towards the edges, where an approximation is usually at its worst."""
        inputs = len(self.names)
        corners = np.array(list(product([0.0, 1.0], repeat=inputs)))
        corners = rng.permutation(corners)[: max(count // 4, 2)]
        near, rest = count // 8, count - count // 8 - len(corners)
        if inputs == 1:
            # Chebyshev's points, on which least squares comes near to the least largest error.
            spread = (np.arange(rest)[:, None] + rng.uniform(0.3, 0.7)) / max(rest, 1)
        else:
            spread = self._sobol(rest, rng)
            on_faces = spread[: rest // 4]
            on_faces[...] = np.where(rng.random(on_faces.shape) < 0.5, on_faces.round(), on_faces)
        # A function may be singular at an edge, as a root is at 0, and then errors hide at any small distance.
        edges = self._sobol(near, rng)
        distances = 10.0 ** (-1 - _DECADES_NEAR_AN_EDGE * (np.arange(near) + rng.random()) / max(near, 1))
        edges[np.arange(near), rng.integers(inputs, size=near)] = abs(np.arange(near) % 2 - distances)
        units = np.vstack([corners, np.sin(np.pi / 2 * spread) ** 2, edges])
        return self.from_unit(units)[:count]

    def to_arcs(self, X: np.ndarray) -> np.ndarray:
        """Coordinates that stretch the edges, where errors swing faster, as Chebyshev's polynomials do."""
        return np.arcsin(np.sqrt(np.clip(self.to_unit(X), 0, 1)))

    def _sobol(self, count: int, rng: np.random.Generator) -> np.ndarray:
        from scipy.stats.qmc import Sobol

        sequence = Sobol(len(self.names), seed=int(rng.integers(2**32)))
        return sequence.random_base2(max(count - 1, 0).bit_length())[:count]

    def place(self, point: np.ndarray, digits: int = 10) -> str:
        return ", ".join(
            f"{name} = {x:.{digits}g}" for name, x in zip(self.names, point.tolist(), strict=True)
        )


def is_wide(low: float, high: float) -> bool:
    return 0 < _WIDE_RATIO * low < high


def check_count_of_inputs(count: int) -> None:
    if not count:
        raise ValueError('The domain is empty. Give each input a range, as in {"x": (0, 5)}.')
    if count > MOST_INPUTS:
        raise ValueError(f"An approximation takes up to {MOST_INPUTS} inputs, and this one has {count}.")


def is_range(entry: object) -> bool:
    return (
        isinstance(entry, tuple | list | np.ndarray)
        and np.ndim(np.array(entry, object)) == 1
        and (len(entry) == 2 or (len(entry) == 3 and isinstance(entry[2], str)))
    )


def _ends(name: str, entry: Range) -> tuple[float, float]:
    if not (is_range(entry) and all(isinstance(end, Real) for end in entry[:2])):
        raise ValueError(
            f'The range of {name!r} must be (low, high) or (low, high, "log"), and not {entry!r}.'
        )
    low, high = float(entry[0]), float(entry[1])
    if not (math.isfinite(low) and math.isfinite(high)) or max(-low, high) > _LARGEST_END:
        raise ValueError(
            f"The range of {name!r} must be finite, and within ±{_LARGEST_END:g}, but goes from {low:g} to {high:g}."
        )
    if not low < high:
        raise ValueError(
            f"The range of {name!r} is empty: its low end, {low:g}, is not below its high end, {high:g}."
        )
    if tuple(entry[2:]) not in ((), ("log",), ("linear",)):
        raise ValueError(f'The scale of {name!r} must be "log" or "linear", and not {entry[-1]!r}.')
    if "log" in list(entry[2:]) and not low > 1 / _LARGEST_END:
        raise ValueError(f'A "log" range must be positive, but that of {name!r} starts at {low:g}.')
    return low, high
