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


@pytest.mark.parametrize("seed", range(5))
def test_elimination_among_collinear_terms_gives_the_errors_of_least_squares(seed):
    rng = np.random.default_rng(seed)
    X = rng.uniform(1, 2, (4, 200))
    hinges = [np.maximum(sign * (X - knot), 0) for knot in (1.3, 1.5, 1.7) for sign in (1, -1)]
    rows = np.vstack(
        [X, X**2, np.sqrt(X), np.log(X), *hinges, np.sin(3 * X).sum(axis=0) + rng.normal(size=200)]
    )
    rows -= rows.mean(axis=1, keepdims=True)
    rows /= np.linalg.norm(rows, axis=1, keepdims=True)
    terms, target = rows[:-1], rows[-1]
    for subset in backward_elimination(terms @ terms.T, terms @ target, np.arange(len(terms))):
        # The extra rows are the small ridge that leaves collinear terms one solution.
        chosen = np.vstack([terms[subset.terms].T, 1e-5 * np.eye(len(subset.terms))])
        padded = np.pad(target, (0, len(subset.terms)))
        (least,) = np.linalg.lstsq(chosen, padded, rcond=None)[1]
        assert subset.error == pytest.approx(least, rel=1e-5)
        assert np.sum((chosen @ subset.weights - padded) ** 2) == pytest.approx(least, rel=1e-5)
