"""The values that a constant may have in a new group, judged from those of the groups that were seen."""

from collections.abc import Sequence

import numpy as np

# A normal population whose mean is nearer to zero than this many deviations would often change its sign.
_SAFE_DEVIATIONS = 2.5
_FEWEST_GROUPS_FOR_A_SHAPE = 3


def varies_by_factors(values: Sequence[float]) -> bool:
    """Whether they keep one sign though they spread widely, as rates do. Their logarithms are then normal."""
    numbers = np.array(values)
    if len(numbers) < _FEWEST_GROUPS_FOR_A_SHAPE or not (numbers.min() > 0 or numbers.max() < 0):
        return False
    return bool(abs(numbers.mean()) < _SAFE_DEVIATIONS * numbers.std(ddof=1))


def typical_of(values: Sequence[float]) -> float:
    """The mean, or the median of values that vary by factors, whose mean the largest would decide."""
    return float(np.median(values) if varies_by_factors(values) else np.mean(values))


def new_groups(constants: Sequence[Sequence[float]], uniform: np.ndarray) -> np.ndarray:
    """A row of draws for each constant, from the multivariate t that predicts a new member of a normal sample.

    `uniform` has numbers between 0 and 1: a row for each constant, and one more for the unknown spread.
    """
    from scipy.special import chdtri, ndtri

    values, by_factors = np.array(constants), np.array(list(map(varies_by_factors, constants)))
    signs, groups = np.sign(values[by_factors, :1]), values.shape[1]
    values[by_factors] = np.log(np.abs(values[by_factors]))
    deviations = values.std(axis=1, ddof=1, keepdims=True)
    means = values.mean(axis=1, keepdims=True)
    standardized = (values - means) / np.where(deviations > 0, deviations, 1.0)
    # The symmetric root of the correlations, which exists also with more constants than groups.
    axes, sizes, _ = np.linalg.svd(standardized / np.sqrt(groups - 1), full_matrices=False)
    correlated = (axes * sizes) @ axes.T @ ndtri(uniform[:-1])
    spreads = np.sqrt((1 + 1 / groups) * (groups - 1) / chdtri(groups - 1, uniform[-1]))
    draws = means + deviations * correlated * spreads
    draws[by_factors] = signs * np.exp(draws[by_factors])
    return draws
