"""Turns trajectories into a table for the search, by test functions and not by differences of noisy rows.

Against a test function w that vanishes at the ends of a window, x' = f(x) becomes -∫w' x dt = ∫w f(x) dt.
Here w is the kernel of a local polynomial fit, which suits uneven times and gaps. Its low moments vanish,
so ∫w f(x) dt is f(∫w x dt) up to a high order, and the search can evaluate f at one point for each window.
The window and the degree are those that best predict a row that is left out.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .series import Series

# Pairs of rows in a window, and degree.
_WINDOWS = (
    (4, 1),
    (5, 2),
    (7, 4),
    (9, 6),
    (12, 8),
    (9, 2),
    (13, 4),
    (17, 6),
    (15, 2),
    (23, 4),
    (31, 6),
    (27, 2),
    (45, 4),
    (61, 6),
    (51, 2),
    (91, 4),
)
_MOST_ROWS = 1500


class Windows(NamedTuple):
    """For each row of the runs, a state with its first two derivatives, and their errors."""

    values: np.ndarray
    errors: np.ndarray
    left_out: np.ndarray  # the error of predicting each row from the others
    share: float  # of the rows that are as good as independent


def _local_fits(
    times: np.ndarray, x: np.ndarray, size: int, degree: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The derivatives, their errors under a noise of 1, and each row's own weight in its value."""
    known = np.flatnonzero(~np.isnan(x))
    size = min(size, len(known))
    first = np.clip(np.searchsorted(times[known], times) - size // 2, 0, len(known) - size)
    rows = known[first[:, None] + np.arange(size)]
    offsets = times[rows] - times[:, None]
    reach = 1.15 * np.abs(offsets).max(axis=1, keepdims=True)
    roots = 1 - (offsets / reach) ** 2
    kernels = (
        np.linalg.pinv(
            np.polynomial.polynomial.polyvander(offsets / reach, min(degree, size - 1)) * roots[..., None]
        )
        * roots[:, None]
    )
    kernels = (
        np.pad(kernels, [(0, 0), (0, 2), (0, 0)])[:, :3] * ([1, 1, 2] / reach ** np.arange(3))[..., None]
    )
    return (
        np.einsum("tdk,tk->td", kernels, x[rows]),
        np.linalg.norm(kernels, axis=2),
        np.sum(kernels[:, 0] * (offsets == 0), axis=1),
    )


def windows_of(runs: Sequence[Series], state: int, order: int) -> Windows:
    x, best, longest = (
        np.concatenate([run.states[:, state] for run in runs]),
        None,
        max(len(run.times) for run in runs),
    )
    for size, degree in (pair for pair in _WINDOWS if order <= pair[1] and pair[0] <= max(longest, 5)):
        parts = [_local_fits(run.times, run.states[:, state], size, degree) for run in runs]
        values, errors, own = map(np.concatenate, zip(*parts, strict=True))
        left_out = (x - values[:, 0]) / np.maximum(1 - own, 1e-9)
        # A derivative needs a wider window than a value does, and the ends of a run must not decide.
        score = np.nanmean(np.minimum(np.abs(left_out), np.nanquantile(np.abs(left_out), 0.9))) * (
            1 + np.median(own)
        )
        if best is None or score < best[0]:
            noise = (
                math.sqrt(np.nanmedian(left_out**2 * (1 - own)) / 0.455) + 1e-9 * float(np.nanstd(x)) + 1e-300
            )
            best = score, Windows(values, noise * errors, left_out, float(np.median(own)))
    assert best is not None
    return best[1]


def is_relative(windows: Sequence[Windows]) -> bool:
    """Whether the noise is likelier to grow with the states than to be constant."""
    gain = 0.0
    for own in windows:
        known = ~np.isnan(own.left_out)
        errors, values = np.abs(own.left_out[known]) + 1e-300, own.values[known, 0]
        sizes = np.hypot(values, 0.01 * np.sqrt(np.mean(values**2))) + 1e-300
        gain += len(errors) * (np.log(errors.mean() / np.mean(errors / sizes)) - np.log(sizes).mean())
    return gain > 3


def rows_for_search(count: int) -> np.ndarray:
    return np.arange(count)[:: count // _MOST_ROWS + 1]
