"""Limits, drift, errors in x and groups together, and through every way of fitting."""

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter

import deap_conls as dc


@pytest.fixture
def clipped_line(rng):
    x = rng.uniform(0, 10, 120)
    y = 2 + 3.3 * x + rng.normal(size=120)
    return {"x": x}, y.clip(12, 28), 1 * (y > 28) - (y < 12)


def test_groups_are_found_under_drift_limits_and_errors_in_x(rng):
    x = rng.uniform(1, 10, 90)
    truth = np.repeat([5, 7, 9], 30) * x / (2 + x)
    y = truth + lfilter([0.07], [1, -0.7], np.append(0, rng.normal(size=89)))
    X = pd.DataFrame({"x": x, "t": np.tile(np.arange(30.0), 3), "g": np.repeat(list("ABC"), 30)})
    regressor = dc.SymbolicRegressor(max_evaluations=3000, group="g", time="t")
    regressor.fit(X, np.maximum(y, 3.3), censored=-1 * (y < 3.3), sigma_x={"x": 0.05})
    assert np.std(regressor.predict(X) - truth) < 0.3


def test_refit_and_simplify_take_limits(clipped_line):
    X, y, sides = clipped_line
    expected = dc.fit_formula("a + b*x", X, y, censored=sides).predict(X)
    model = dc.Model.parse("1.7 + 3.1*x")
    np.testing.assert_allclose(model.refit(X, y, censored=sides).predict(X), expected, rtol=1e-4)
    np.testing.assert_allclose(model.simplify(X, y, censored=sides).predict(X), expected, atol=0.5)


def test_one_of_several_targets_has_limits(clipped_line, tmp_path):
    X, y, sides = clipped_line
    regressor = dc.SymbolicRegressor(max_evaluations=100, checkpoint=tmp_path / "run.json")
    regressor.fit(X, {"y": y, "w": X["x"] ** 2}, censored={"y": sides})
    assert regressor.predict({"x": [10]})[0] == pytest.approx([35, 100], abs=1)


def test_pge_gives_a_complexity_function_a_tree(x):
    regressor = dc.SymbolicRegressor(algorithm="pge", max_evaluations=10, complexity=lambda tree: tree.height)
    assert regressor.fit({"x": x}, x**2 + np.exp(x)).score({"x": x}, x**2 + np.exp(x)) > 0.999
