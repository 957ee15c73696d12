"""The Nguyen, Keijzer, Korns and Vladislavleva problems that the thesis does not use.

The Nguyen problems have no test rows of their own, and get 500 from the training range. The tests compare six
of Vladislavleva's formulas with `deap.benchmarks`. The other formulas, and the ranges, have not been checked against a source.
"""

from collections.abc import Callable

import numpy as np
from numpy import cos, exp, log, pi, sin, sqrt, tan, tanh

from .generators import Generator, Sampler, uniform

Target = Callable[..., np.ndarray | float]


def _steps(*axes: tuple[float, float, float]) -> Sampler:
    """A grid with each column's first value, its upper limit and its step."""
    values = [low + step * np.arange(int((high - low) / step + 1e-9) + 1) for low, high, step in axes]
    return lambda _: np.column_stack([axis.ravel() for axis in np.meshgrid(*values, indexing="ij")])


def _in_box(rows: int, *ranges: tuple[float, float]) -> Sampler:
    low, high = np.transpose(ranges)
    return lambda rng: rng.uniform(low, high, (rows, len(ranges)))


def _nguyen(target: Target, columns: int = 1, low: float = -1, high: float = 1) -> Generator:
    return Generator(
        target, uniform(20 if columns == 1 else 100, columns, low, high), uniform(500, columns, low, high)
    )


def _powers_up_to(degree: int) -> Target:
    return lambda x: sum(x**power for power in range(1, degree + 1))


def _keijzer_wave(reach: float) -> Generator:
    return Generator(
        lambda x: 0.3 * x * sin(2 * pi * x), _steps((-reach, reach, 0.1)), _steps((-reach, reach, 0.001))
    )


def _keijzer_curve(target: Target, low: float) -> Generator:
    return Generator(target, _steps((low, 100, 1)), _steps((low, 100, 0.1)))


def _salustowicz(x: np.ndarray) -> np.ndarray:
    return x**3 * exp(-x) * cos(x) * sin(x) * (sin(x) ** 2 * cos(x) - 1)


def _korns(target: Target) -> Generator:
    """10,000 rows of five columns between -50 and 50, among those where the formula has a real value."""

    def sample(rng: np.random.Generator) -> np.ndarray:
        rows = np.empty((0, 5))
        while len(rows) < 10_000:
            drawn = rng.uniform(-50, 50, (10_000, 5))
            with np.errstate(all="ignore"):
                rows = np.vstack([rows, drawn[np.isfinite(target(*drawn.T))]])
        return rows[:10_000]

    return Generator(target, sample, sample)


STANDARD_GENERATORS = {
    **{f"Nguyen-{number}": _nguyen(_powers_up_to(number + 2)) for number in range(1, 5)},
    "Nguyen-5": _nguyen(lambda x: sin(x**2) * cos(x) - 1),
    "Nguyen-6": _nguyen(lambda x: sin(x) + sin(x + x**2)),
    "Nguyen-8": _nguyen(sqrt, low=0, high=4),
    "Nguyen-9": _nguyen(lambda x, y: sin(x) + sin(y**2), 2),
    "Nguyen-10": _nguyen(lambda x, y: 2 * sin(x) * cos(y), 2),
    "Nguyen-11": _nguyen(lambda x, y: x**y, 2, low=0),
    "Nguyen-12": _nguyen(lambda x, y: x**4 - x**3 + y**2 / 2 - y, 2),
    **{f"Keijzer-{reach}": _keijzer_wave(reach) for reach in (1, 2, 3)},
    "Keijzer-4": Generator(_salustowicz, _steps((0, 10, 0.05)), _steps((0.05, 10.05, 0.05))),
    "Keijzer-5": Generator(
        lambda x, y, z: 30 * x * z / ((x - 10) * y**2),
        _in_box(1000, (-1, 1), (1, 2), (-1, 1)),
        _in_box(10_000, (-1, 1), (1, 2), (-1, 1)),
    ),
    "Keijzer-7": _keijzer_curve(log, 1),
    "Keijzer-8": _keijzer_curve(sqrt, 0),
    "Keijzer-9": _keijzer_curve(np.arcsinh, 0),
    "Keijzer-10": Generator(lambda x, y: x**y, uniform(100, 2, 0, 1), _steps(*[(0, 1, 0.01)] * 2)),
    "Korns-1": _korns(lambda x, y, z, v, w: 1.57 + 24.3 * v),
    "Korns-2": _korns(lambda x, y, z, v, w: 0.23 + 14.2 * (v + y) / (3 * w)),
    "Korns-3": _korns(lambda x, y, z, v, w: -5.41 + 4.9 * (v - x + y / w) / (3 * w)),
    "Korns-4": _korns(lambda x, y, z, v, w: -2.3 + 0.13 * sin(z)),
    "Korns-5": _korns(lambda x, y, z, v, w: 3 + 2.13 * log(w)),
    "Korns-6": _korns(lambda x, y, z, v, w: 1.3 + 0.13 * sqrt(x)),
    "Korns-7": _korns(lambda x, y, z, v, w: 213.80940889 * (1 - exp(-0.54723748542 * x))),
    "Korns-8": _korns(lambda x, y, z, v, w: 6.87 + 11 * sqrt(7.23 * x * v * w)),
    "Korns-9": _korns(lambda x, y, z, v, w: sqrt(x) / log(y) * exp(z) / v**2),
    "Korns-10": _korns(lambda x, y, z, v, w: 0.81 + 24.3 * (2 * y + 3 * z**2) / (4 * v**3 + 5 * w**4)),
    "Korns-11": _korns(lambda x, y, z, v, w: 6.87 + 11 * cos(7.23 * x**3)),
    "Korns-12": _korns(lambda x, y, z, v, w: 2 - 2.1 * cos(9.8 * x) * sin(1.3 * w)),
    "Korns-13": _korns(lambda x, y, z, v, w: 32 - 3 * tan(x) / tan(y) * tan(z) / tan(v)),
    "Korns-14": _korns(lambda x, y, z, v, w: 22 - 4.2 * (cos(x) - tan(y)) * tanh(z) / sin(v)),
    "Korns-15": _korns(lambda x, y, z, v, w: 12 - 6 * tan(x) / exp(y) * (log(z) - tan(v))),
    "Vladislavleva-1": Generator(
        lambda x, y: exp(-((x - 1) ** 2)) / (1.2 + (y - 2.5) ** 2),
        uniform(100, 2, 0.3, 4),
        _steps(*[(-0.2, 4.2, 0.1)] * 2),
    ),
    "Vladislavleva-2": Generator(_salustowicz, _steps((0.05, 10, 0.1)), _steps((-0.5, 10.5, 0.05))),
    "Vladislavleva-3": Generator(
        lambda x, y: _salustowicz(x) * (y - 5),
        _steps((0.05, 10, 0.1), (0.05, 10.05, 2)),
        _steps((-0.5, 10.5, 0.05), (-0.5, 10.5, 0.5)),
    ),
    "Vladislavleva-5": Generator(
        lambda x, y, z: 30 * (x - 1) * (z - 1) / (y**2 * (x - 10)),
        _in_box(300, (0.05, 2), (1, 2), (0.05, 2)),
        _steps((-0.05, 2.1, 0.15), (0.95, 2.05, 0.1), (-0.05, 2.1, 0.15)),
    ),
    "Vladislavleva-6": Generator(
        lambda x, y: 6 * sin(x) * cos(y), uniform(30, 2, 0.1, 5.9), _steps(*[(-0.05, 6.05, 0.02)] * 2)
    ),
    "Vladislavleva-7": Generator(
        lambda x, y: (x - 3) * (y - 3) + 2 * sin((x - 4) * (y - 4)),
        uniform(300, 2, 0.05, 6.05),
        uniform(1000, 2, -0.25, 6.35),
    ),
    "Vladislavleva-8": Generator(
        lambda x, y: ((x - 3) ** 4 + (y - 3) ** 3 - (y - 3)) / ((y - 2) ** 4 + 10),
        uniform(50, 2, 0.05, 6.05),
        _steps(*[(-0.25, 6.35, 0.2)] * 2),
    ),
}
