"""Generic shapes of one argument, each on a grid of starts from that argument's own values."""

from collections.abc import Callable, Collection, Iterator
from typing import NamedTuple

import numpy as np

from ...fitting.forms.periodogram import strongest_waves
from ...trees.building import Expression, call

# In spans of the argument.
_RATES = np.array([-60.0, -20.0, -8.0, -3.0, -1.0, 1.0, 3.0, 8.0])
_WIDTHS = np.array([0.015, 0.04, 0.1, 0.25])
_LOCATIONS = 24
_EXPONENTS = np.array([-4.0, -2.0, -1.0, -0.4, 0.4, 1.6, 3.0, 6.0])
_PEAKS = 3


class Shape(NamedTuple):
    """A row of values for each start, and the tree of a start."""

    values: np.ndarray
    build: Callable[[int], Expression]


def _grid(first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return np.repeat(first, len(second))[:, None], np.tile(second, len(first))[:, None]


def shapes_of(argument: Expression, u: np.ndarray, functions: Collection[str]) -> Iterator[Shape]:
    """A line, a decay, a saturation, a power, two bumps, a step and a kink. Each is centred, so that a shift changes nothing."""
    low, span = float(u.min()), float(np.ptp(u))
    places = np.quantile(u, (np.arange(_LOCATIONS) + 0.5) / _LOCATIONS)
    centres, widths = _grid(places, span * _WIDTHS)
    squares = ((u - centres) / widths) ** 2

    def has(*names: str) -> bool:
        return all(name in functions for name in names)

    def squared_distance(k: int, sign: float) -> Expression:
        return sign * float(widths[k, 0]) ** -2 * (argument - float(centres[k, 0])) ** 2

    yield Shape(u[None], lambda _: argument)
    if has("exp"):
        rates = _RATES / span
        shifted = argument - low if abs(low) > span else argument
        origin = low if abs(low) > span else 0.0
        yield Shape(np.exp(rates[:, None] * (u - origin)), lambda k: call("exp", float(rates[k]) * shifted))
    if has("div"):
        distances = span * np.geomspace(0.003, 1, 6)
        poles = np.concatenate([low - distances, low + span + distances[2:]])
        yield Shape(1 / (u - poles[:, None]), lambda k: 1.0 / (argument - float(poles[k])))
    if has("pow") and low > 0:
        yield Shape(u ** _EXPONENTS[:, None], lambda k: call("pow", argument, float(_EXPONENTS[k])))
    if has("exp", "square"):
        yield Shape(np.exp(-np.minimum(squares, 200)), lambda k: call("exp", squared_distance(k, -1)))
    if has("div", "square"):
        yield Shape(1 / (1 + squares), lambda k: 1.0 / (squared_distance(k, 1) + 1.0))
    if has("div", "exp"):
        middles, reaches = _grid(places[1::2], span * _WIDTHS[:3])
        yield Shape(
            1 / (1 + np.exp((middles - u) / reaches)),
            lambda k: (
                1.0 / (call("exp", float(-1 / reaches[k, 0]) * (argument - float(middles[k, 0]))) + 1.0)
            ),
        )
    if has("abs") or has("sqrt", "square"):
        knots = places[1::2] + 1e-9 * span  # a root has no slope at 0

        def kink(k: int) -> Expression:
            distance = argument - float(knots[k])
            return call("abs", distance) if has("abs") else (distance**2) ** 0.5

        yield Shape(np.abs(u - knots[:, None]), kink)


def waves_of(argument: Expression, u: np.ndarray, residuals: np.ndarray, name: str) -> Iterator[Shape]:
    """The strongest waves in the residuals, as calls of "sin" or "cos"."""
    for frequency, phase in strongest_waves(u, residuals, _PEAKS):
        shift = phase - np.pi / 2 * (name == "cos")
        wave = call(name, frequency * argument + shift)
        yield Shape(np.sin(frequency * u + phase)[None], lambda _, wave=wave: wave)  # type: ignore[misc]
