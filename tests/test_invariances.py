"""What must not change a result: the order of rows and columns, the scale of weights, and a column's units."""

import numpy as np
import pandas as pd
import pytest
from helpers import seeds
from hypothesis import given, settings
from hypothesis import strategies as st

import deap_conls as dc

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
LOSSES = ["squared_error", "relative_error", "robust", "poisson"]
FACTORS = st.sampled_from([1 / 256, 1024.0])


def table(seed, rows=40):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(
        {"u": rng.uniform(1, 4, rows), "v": rng.uniform(1, 4, rows), "kind": rng.choice(["a", "b"], rows)}
    )
    y = 6.3 * X.u + 4.4 * X.v + 5 * (X.kind == "a") + rng.normal(size=rows)
    return X.assign(v=X.v.mask(X.index % 11 == 0)), y, rng


def searched(X, y, **options):
    return dc.SymbolicRegressor(max_evaluations=20).fit(X, y, **options)


def assert_same_search(one, other, X):
    np.testing.assert_allclose(one.predict(X), other.predict(X), rtol=1e-6)
    np.testing.assert_allclose(one.predict_interval(X), other.predict_interval(X), rtol=1e-4)


def fitted(X, y, **options):
    return dc.fit_formula("a + b*u**c", X, y, {"a": 10, "b": 6, "c": 1}, **options)


def assert_same_fit(one, other, X):
    np.testing.assert_allclose(one.to_frame(), other.to_frame(), rtol=2e-3)
    np.testing.assert_allclose(one.prediction_interval(X), other.prediction_interval(X), rtol=2e-3)


@settings(max_examples=4)
@given(seeds)
def test_a_search_ignores_the_order_of_rows_and_columns(seed):
    X, y, rng = table(seed)
    order = rng.permutation(len(y))
    assert_same_search(searched(X, y), searched(X.iloc[order, ::-1], y.iloc[order]), X)


@settings(max_examples=4)
@given(seeds)
def test_a_search_takes_whole_weights_as_precisions_and_weight_0_as_no_row(seed):
    X, y, rng = table(seed)
    weights = rng.integers(0, 3, len(y))
    wild, kept = X.assign(v=X.v.where(weights > 0, 100.0)), weights > 0
    other = searched(X[kept], y[kept], sample_weight=weights[kept] / 8)
    assert_same_search(searched(wild, y, sample_weight=weights), other, X)


@settings(max_examples=4)
@given(seeds, FACTORS)
def test_a_search_ignores_the_scale_of_weights(seed, factor):
    X, y, rng = table(seed)
    weights = rng.uniform(0.5, 2, len(y))
    assert_same_search(
        searched(X, y, sample_weight=weights), searched(X, y, sample_weight=factor * weights), X
    )


@settings(max_examples=4)
@given(seeds, st.sampled_from([2000.0, -5e4, 1.7e9]))
def test_a_column_far_from_zero_gives_the_formula_of_the_centred_one(seed, origin):
    t = np.arange(-20.0, 21)
    y = 7.3 * np.exp(0.083 * t) + np.random.default_rng(seed).normal(0, 0.2, len(t))
    centred, far = searched({"t": t}, y), searched({"t": t + origin}, y)
    np.testing.assert_allclose(far.predict({"t": t + origin}), centred.predict({"t": t}), rtol=1e-5)


@pytest.mark.parametrize("unit", [1e-6, 3.6e3])
def test_a_search_finds_one_law_in_any_unit(unit):
    t = np.linspace(0.2, 5, 40)
    y = 7.3 * np.exp(-0.83 * t) + np.random.default_rng(0).normal(0, 0.02, len(t))
    plain, scaled = (
        dc.SymbolicRegressor(max_evaluations=300).fit({"t": t * factor}, y) for factor in (1, unit)
    )
    np.testing.assert_allclose(scaled.predict({"t": t * unit}), plain.predict({"t": t}), atol=0.02)


@pytest.mark.parametrize("loss", LOSSES)
@settings(max_examples=2)
@given(seeds, FACTORS)
def test_a_fit_ignores_the_scale_of_weights_and_the_order_of_rows(loss, seed, factor):
    X, y, rng = table(seed)
    weights, order = rng.uniform(0.5, 2, len(y)), rng.permutation(len(y))
    other = fitted(X.iloc[order], y.iloc[order], sample_weight=factor * weights[order], loss=loss)
    assert_same_fit(fitted(X, y, sample_weight=weights, loss=loss), other, X)


@settings(max_examples=15)
@given(seeds)
def test_a_fit_of_counts_takes_weight_2_as_a_row_twice(seed):
    X, y, rng = table(seed)
    y, loss = y.round(), "poisson"
    counts = rng.integers(0, 4, len(y))
    rows = X.index.repeat(counts)
    weighted = dc.fit_formula("a + b*u", X, y, sample_weight=counts, loss=loss)
    assert_same_fit(weighted, dc.fit_formula("a + b*u", X.loc[rows], y[rows], loss=loss), X)


@settings(max_examples=15)
@given(seeds, st.sampled_from(LOSSES), st.floats(1e-3, 1e3), st.floats(-1e3, 1e3))
def test_a_line_keeps_its_band_in_other_units_and_from_another_origin(seed, loss, unit, origin):
    X, y, _ = table(seed)
    moved = X.assign(u=unit * (X.u + origin))
    bands = [dc.fit_formula("a + b*u", rows, y, loss=loss).confidence_interval(rows) for rows in (X, moved)]
    np.testing.assert_allclose(*bands, rtol=1e-4)
