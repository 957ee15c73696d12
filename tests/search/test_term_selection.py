from itertools import combinations, islice

import numpy as np
import pytest

from deap_conls.fitting.selection import Projection, backward_elimination, forward_selection


@pytest.fixture
def sums(rng):
    """Correlated terms and a target, all of unit norm, and the squared error of a subset by least squares."""
    rows = rng.normal(size=(8, 40)) + rng.normal(size=40)
    *terms, target = rows / np.linalg.norm(rows, axis=1, keepdims=True)
    terms = np.array(terms)
    return terms, target, lambda subset: np.linalg.lstsq(terms[list(subset)].T, target, rcond=None)[1][0]


def test_a_gain_is_the_fall_in_the_squared_error(sums):
    terms, target, error = sums
    falls = [error([0, 1]) - error([0, 1, term]) for term in range(2, 7)]
    assert Projection(terms[:2], target).gains(terms) == pytest.approx([0, 0, *falls])


def test_a_wide_beam_finds_the_best_subsets(sums):
    terms, target, error = sums
    found = [subsets[0] for subsets in islice(forward_selection(terms, target, 35), 4)]
    assert found == [min(combinations(range(7), size), key=error) for size in range(1, 5)]


def test_elimination_drops_the_term_that_is_missed_least(sums):
    terms, target, error = sums
    subsets = list(backward_elimination(terms @ terms.T, terms @ target, np.arange(7)))
    assert len(subsets) == 7
    for before, after in zip(subsets, subsets[1:], strict=False):
        assert after.error == pytest.approx(min(map(error, combinations(before.terms, len(after.terms)))))
