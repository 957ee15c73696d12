"""Turns trajectories into a table for the search, by test functions and not by differences of noisy rows.

Against a test function w that vanishes at the ends of a window, x' = f(x) becomes -∫w' x dt = ∫w f(x) dt.
Here w is the kernel of a local polynomial fit, which suits uneven times and gaps. The window and the degree
are those that best predict a row that is left out.

The search evaluates f at one point for each window, and ∫w f(x) dt is f(∫w x dt) only where the rate varies
slowly. Noise calls for wide windows, which blur the rate. So a sparse polynomial is fitted in the true weak
form, and what the windows take from that polynomial is given back to the rates.
"""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ..fitting.criterion import COST_OF_A_TERM
from ..trees.evaluation import evaluate
from .series import Series
from .terms import monomials, sparse_fits

if TYPE_CHECKING:
    from scipy.sparse import sparray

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
_MOST_ROWS, _FEWEST_KEPT_ROWS = 1500, 30
# In deviations of a column: how far it may move from one kept row to the next. A wave then keeps 25 rows a period.
_LONGEST_MOVE = 0.25
# The blur is put right where a polynomial's squared error in the true weak form is at most this share of the usual.
_SHOWN_BLUR = 0.7


class Windows(NamedTuple):
    """For each row of the runs, a state with its first two derivatives, and their errors."""

    values: np.ndarray
    errors: np.ndarray
    left_out: np.ndarray  # the error of predicting each row from the others
    share: float  # of the rows that are as good as independent
    kernel: "sparray"  # takes the rows' measurements to the derivative that the equation gives


def _local_fits(times: np.ndarray, x: np.ndarray, size: int, degree: int) -> tuple[np.ndarray, np.ndarray]:
    """Each row's window, and the weights on those rows that give the value and its two derivatives."""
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
    return rows, kernels


def windows_of(runs: Sequence[Series], state: int, order: int) -> Windows:
    from scipy.sparse import block_diag, csr_array

    x, best = np.concatenate([run.states[:, state] for run in runs]), None
    longest = max(len(run.times) for run in runs)
    for size, degree in (pair for pair in _WINDOWS if order <= pair[1] and pair[0] <= max(longest, 5)):
        fits = [_local_fits(run.times, run.states[:, state], size, degree) for run in runs]
        kernels = [
            block_diag(
                [
                    csr_array(
                        (w[:, d].ravel(), rows.ravel(), np.arange(len(rows) + 1) * rows.shape[1]),
                        (len(rows),) * 2,
                    )
                    for rows, w in fits
                ],
                "csr",
            )
            for d in range(3)
        ]
        values, own = (
            np.column_stack([kernel @ np.nan_to_num(x) for kernel in kernels]),
            kernels[0].diagonal(),
        )
        left_out = (x - values[:, 0]) / np.maximum(1 - own, 1e-9)
        # A derivative needs a wider window than a value does, and the ends of a run must not decide.
        share = float(np.median(own[~np.isnan(x)]))
        score = np.nanmean(np.minimum(np.abs(left_out), np.nanquantile(np.abs(left_out), 0.9))) * (1 + share)
        if best is None or score < best[0]:
            noise = (
                math.sqrt(np.nanmedian(left_out**2 * (1 - own)) / 0.455) + 1e-9 * float(np.nanstd(x)) + 1e-300
            )
            errors = noise * np.vstack([np.linalg.norm(w, axis=2) for _, w in fits])
            best = score, Windows(values, errors, left_out, share * np.mean(~np.isnan(x)), kernels[order])
    assert best is not None
    return best[1]


def sharpened_rates(
    runs: Sequence[Series], columns: np.ndarray, windows: Windows, errors: np.ndarray, order: int
) -> np.ndarray:
    """The rates without the windows' blur. `columns` has the smoothed states and the inputs."""
    from scipy.interpolate import PchipInterpolator

    names, rates = [f"x{i}" for i in range(columns.shape[1])], windows.values[:, order]
    terms = np.transpose([evaluate(term, columns.T, len(columns)) for term in monomials(names)])
    by_run = np.split(terms, np.cumsum([len(run.times) for run in runs])[:-1])
    integrals = [
        PchipInterpolator(run.times, own).antiderivative(order)(run.times)
        for run, own in zip(runs, by_run, strict=True)
    ]
    blurred = windows.kernel @ np.vstack(integrals)
    weak, pointwise = (
        [fits[0] for fits in sparse_fits(each / errors[:, None], rates / errors, 1)]
        for each in (blurred, terms)
    )
    if not (weak and pointwise):
        return rates
    count = windows.share * len(rates)
    subset, weights, error = min(
        weak, key=lambda fit: count / 2 * math.log(fit[2] + 1e-300) + COST_OF_A_TERM / 2 * len(fit[0])
    )
    if error > _SHOWN_BLUR * pointwise[: len(subset)][-1][2]:
        return rates
    return rates + (terms - blurred)[:, subset] @ weights


def is_relative(windows: Sequence[Windows]) -> bool:
    """Whether the noise is likelier to grow with the states than to be constant."""
    gain = 0.0
    for own in windows:
        known = ~np.isnan(own.left_out)
        errors, values = np.abs(own.left_out[known]) + 1e-300, own.values[known, 0]
        sizes = np.hypot(values, 0.01 * np.sqrt(np.mean(values**2))) + 1e-300
        gain += len(errors) * (np.log(errors.mean() / np.mean(errors / sizes)) - np.log(sizes).mean())
    return gain > 3


def _stride(run: Series, rows: int) -> int:
    """The longest step through the rows that leaves this many, and still follows every column."""
    columns = np.column_stack([run.states, run.inputs]).T
    for stride in np.unique(np.geomspace(1, max(len(run.times) // rows, 1), 8).round().astype(int))[:0:-1]:
        for place, column in enumerate(columns):
            known, kept = column[~np.isnan(column)], column[::stride][~np.isnan(column[::stride])]
            if len(known) < 2:
                continue
            # A state's moves from one row to the next are mostly noise, but an input's drive the system.
            noise = np.mean(np.diff(known) ** 2) if place < run.states.shape[1] else 0.0
            if len(kept) < min(len(known), _FEWEST_KEPT_ROWS // 2):
                break
            if np.mean(np.diff(kept) ** 2) > 1.2 * noise + _LONGEST_MOVE**2 * known.var():
                break
        else:
            return int(stride)
    return 1


def sampled(runs: Sequence[Series], rows: int) -> list[Series]:
    """With the mean of replicates, and thinned towards this many rows in all. Of what is left, the first rows."""
    import pandas as pd

    kept = []
    for run in runs:
        means = pd.DataFrame(run.states).groupby(run.times).mean().to_numpy()
        run = run.part(np.unique(run.times, return_index=True)[1])._replace(states=means)
        stride = _stride(run, max(rows // len(runs), _FEWEST_KEPT_ROWS))
        kept.append(run.part(slice(0, stride * max(_MOST_ROWS // len(runs), _FEWEST_KEPT_ROWS), stride)))
    return kept
