"""Tells rows that were pasted or resampled from readings that are equal by chance."""

from collections.abc import Sequence

import numpy as np

from .tables import Table

_LARGEST_CHECKED_TABLE = 2_000_000  # cells
_LEAST_SHARE_OF_COPIES = 0.1
# With fewer distinct rows, a formula that passes through them all could not be told from an exact law.
_FEWEST_ORIGINALS = 8
# Between neighbouring replicates. With more, chance would hardly make a tenth of them tie.
_MOST_STEPS = 30


def equal_rows(table: Table, columns: Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
    """The first row of each kind, sorted by the inputs in this order, and each row's kind."""
    cells = [
        table.X[:, list(columns)],
        *(category.codes for category in sorted(table.categories, key=lambda category: category.column)),
        table.y,
        *(column for column in (table.sigma, table.censored) if column is not None),
        *table.sigma_x.values(),
    ]
    _, firsts, kinds = np.unique(np.column_stack(cells), axis=0, return_index=True, return_inverse=True)
    return firsts, kinds.ravel()


def _is_coarse(originals: Table) -> bool:
    """Whether readings tie by chance, as counts and rounded replicates do.

    Then different rows share their targets, or replicates differ by whole steps of the instrument.
    """
    values = np.unique(originals.y)
    if len(values) <= len(originals.y) / 2:
        return True
    cells = np.column_stack([originals.X, *(category.codes for category in originals.categories)])
    order = np.lexsort([originals.y, *cells.T])
    is_replicate = (cells[order[1:]] == cells[order[:-1]]).all(axis=1)
    steps = np.diff(originals.y[order])[is_replicate] / (np.diff(values).min() if (values % 1).any() else 1)
    return bool(len(steps) and np.median(steps) < _MOST_STEPS and np.allclose(steps, steps.round(), 0, 1e-3))


def copies_in(table: Table) -> tuple[np.ndarray, np.ndarray] | None:
    """If many rows are copies: the first row of each kind, and how often each is there."""
    most = (1 - _LEAST_SHARE_OF_COPIES) * len(table.y)
    # Classes repeat in any pattern.
    if table.counts_rows or table.X.size > _LARGEST_CHECKED_TABLE or not 2 < len(np.unique(table.y)) <= most:
        return None
    firsts, kinds = equal_rows(table, range(len(table.names)))
    if not _FEWEST_ORIGINALS <= len(firsts) <= most:
        return None
    counts = np.bincount(kinds)
    # Chance does not repeat every row a multiple of one number of times.
    return (firsts, counts) if np.gcd.reduce(counts) > 1 or not _is_coarse(table.take(firsts)) else None


def without_copies(table: Table, may_weigh: bool = True) -> Table:
    """A copy adds to its row's say in a fit, but it is no new evidence for a term."""
    if (copies := copies_in(table)) is None:
        return table
    firsts, counts = copies
    originals = table.take(firsts)
    if may_weigh and np.ptp(counts):
        return originals.reweighted(originals.shares * counts)
    return originals
