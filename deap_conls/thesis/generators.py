"""The synthetic problems (thesis Tables 3.2, 3.6, 4.3 and 4.7)."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy import cos, exp, log, pi, sin

Sampler = Callable[[np.random.Generator], np.ndarray]


class Generator(NamedTuple):
    target: Callable[..., np.ndarray | float]
    train: Sampler
    test: Sampler
    noise: float = 0.0


def uniform(rows: int, columns: int, low: float, high: float) -> Sampler:
    return lambda rng: rng.uniform(low, high, (rows, columns))


def _grid(points: int, columns: int, low: float, high: float) -> Sampler:
    axes = [np.linspace(low, high, points)] * columns
    return lambda _: np.column_stack([axis.ravel() for axis in np.meshgrid(*axes, indexing="ij")])


def _breiman(rows: int) -> Sampler:
    return lambda rng: np.column_stack(
        [rng.choice([-1.0, 1.0], rows), rng.choice([-1.0, 0.0, 1.0], (rows, 9))]
    )


def _keijzer(target: Callable[..., np.ndarray | float]) -> Generator:
    return Generator(target, uniform(20, 2, -3, 3), _grid(61, 2, -3, 3))


def _table_4_3(columns: int, target: Callable[..., np.ndarray | float]) -> Generator:
    return Generator(target, uniform(100, columns, -5, 5), uniform(400, columns, -5, 5))


GENERATORS = {
    "Keijzer-6": Generator(lambda x: np.cumsum(1 / x), _grid(50, 1, 1, 50), _grid(120, 1, 1, 120)),
    "Keijzer-11": _keijzer(lambda x, y: x * y + sin((x - 1) * (y - 1))),
    "Keijzer-12": _keijzer(lambda x, y: x**4 - x**3 + y**2 / 2 - y),
    "Keijzer-13": _keijzer(lambda x, y: 6 * sin(x) * cos(y)),
    "Keijzer-14": _keijzer(lambda x, y: 8 / (2 + x**2 + y**2)),
    "Keijzer-15": _keijzer(lambda x, y: x**3 / 5 + y**3 / 2 - y - x),
    "Nguyen-7": Generator(lambda x: log(x + 1) + log(x**2 + 1), uniform(20, 1, 0, 2), uniform(500, 1, 0, 2)),
    "Vladislavleva-4": Generator(
        lambda *x: 10 / (5 + sum((xi - 3) ** 2 for xi in x)),
        uniform(1024, 5, 0.05, 6.05),
        uniform(5000, 5, -0.25, 6.35),
    ),
    "Pagie-1": Generator(
        lambda x, y: 1 / (1 + x**-4) + 1 / (1 + y**-4), _grid(26, 2, -5, 5), uniform(1000, 2, -5, 5)
    ),
    "Poly-10": Generator(
        lambda *x: x[0] * x[1] + x[2] * x[3] + x[4] * x[5] + x[0] * x[6] * x[8] + x[2] * x[5] * x[9],
        uniform(250, 10, -1, 1),
        uniform(250, 10, -1, 1),
    ),
    "Friedman-1": Generator(
        lambda *x: 0.1 * exp(4 * x[0]) + 4 / (1 + exp(-20 * (x[1] - 0.5))) + 3 * x[2] + 2 * x[3] + x[4],
        uniform(5000, 10, 0, 1),
        uniform(5000, 10, 0, 1),
        noise=1.0,
    ),
    "Friedman-2": Generator(
        lambda *x: 10 * sin(pi * x[0] * x[1]) + 20 * (x[2] - 0.5) ** 2 + 10 * x[3] + 5 * x[4],
        uniform(500, 10, 0, 1),
        uniform(5000, 10, 0, 1),
        noise=1.0,
    ),
    "Breiman": Generator(
        lambda *x: np.where(x[0] == 1, 3 + 3 * x[1] + 2 * x[2] + x[3], -3 + 3 * x[4] + 2 * x[5] + x[6]),
        _breiman(5001),
        _breiman(5000),
        noise=2**0.5,
    ),
    "F1": _table_4_3(5, lambda a, b, c, d, e: a + b + (c - 2) ** 2 + d * e),
    "F2": _table_4_3(5, lambda a, b, c, d, e: 10 * sin(a) + b + c * d + d * e),
    "F3": _table_4_3(5, lambda a, b, c, d, e: exp(0.7 * a) + (0.5 * b + 2) ** 2 + c**2 + d * e),
    "F4": _table_4_3(4, lambda a, b, c, d: log((a + b) ** 2)),
    "F5": _table_4_3(4, lambda a, b, c, d: (a + b) ** 2 * (c + d)),
}
