"""Laws that imitations and bad starts tend to hide."""

import numpy as np
import pandas as pd
import pytest

import deap_conls as dc


def found(X, y, evaluations=20_000, sample_weight=None, **options):
    return dc.SymbolicRegressor(max_evaluations=evaluations, **options).fit(X, y, sample_weight)


def test_a_decay_under_large_relative_noise():
    t = np.repeat(np.arange(0.0, 17, 2), 4)
    y = 100 * np.exp(-0.25 * t + np.random.default_rng(0).normal(0, 0.2, len(t)))
    model = found({"t": t}, y, 5000).model_
    assert "exp(" in str(model) and model.length <= 6


def test_a_narrow_peak_far_from_zero(rng):
    def peak(x):
        return 50 + 900 / (1 + ((x - 1212.3) / 0.15) ** 2)

    x, far = np.linspace(1210, 1214, 81), np.linspace(1190, 1230, 4001)
    np.testing.assert_allclose(
        found({"x": x}, peak(x) + rng.normal(0, 5, 81)).predict({"x": far}), peak(far), atol=15
    )


def test_a_power_law_with_weights_over_five_decades(rng):
    x = np.geomspace(0.01, 1000, 40)
    y = 7 * x**-1.6 * (1 + 0.05 * rng.normal(size=40))
    assert f"{found({'x': x}, y, 5000, y**-2).model_:.2}" in ("7/x**1.6", "6.9/x**1.6", "7.1/x**1.6")


@pytest.mark.parametrize("start", [None, "the polynomial"])
def test_an_exact_polynomial_does_not_hide_a_slow_sine(start):
    x = np.linspace(0.2, 2, 100)
    y = 0.7 * x**2 + 1.9 * np.sin(0.6 * x)
    series = " + ".join(
        f"{c!r}*x**{k}" for k, c in enumerate(np.polynomial.polynomial.polyfit(x, y, 10).tolist())
    )
    model = found({"x": x}, y, 50_000, starting_formulas=start and [series], max_length=100).model_
    assert f"{model:.6}" in ("0.7*x**2 + 1.9*sin(0.6*x)", "1.9*sin(0.6*x) + 0.7*x**2")


def test_holes_that_are_their_arguments(rng):
    X = {"u": rng.uniform(0, 3, 200), "v": rng.uniform(0.5, 2, 200)}
    regressor = found(
        X, 1.8 * np.cos(X["u"]) + X["v"] ** 2 - 0.7, 50_000, template="a*cos(f(u)) + g(v)**2 + b"
    )
    assert {name: str(hole).lstrip("-") for name, hole in regressor.holes_.items()} == {"f": "u", "g": "v"}


def test_holes_in_a_base_and_its_exponent(rng):
    def law(x):
        return (7 * x**2 + 5 * x) ** (0.12 * np.log(x))

    x, wider = rng.uniform(10, 200, 200), np.linspace(2, 1000, 50)
    model = found({"x": x}, law(x), 100_000, template="B(x)**E(log(x))").model_
    np.testing.assert_allclose(model.predict({"x": wider}), law(wider), rtol=1e-7)


def test_many_groups_cost_work_in_proportion_to_the_budget(rng, monkeypatch):
    from deap_conls.fitting.regression import Regression

    solves, solve = [], Regression.descend
    monkeypatch.setattr(Regression, "descend", lambda *a, **k: solves.append(1) or solve(*a, **k))
    X = pd.DataFrame({"g": np.repeat(np.arange(500), 6), "x": rng.uniform(1, 3, 3000)})
    y = rng.uniform(1, 3, 500)[X["g"]] * X["x"] + rng.normal(0, 0.05, 3000)
    assert found(X, y, 200, group="g").score(X, y) > 0.99 and len(solves) < 150


def test_housing_stays_tame_on_the_thesiss_test_rows(data_dir):
    table = pd.read_csv(data_dir / "housing.csv")
    X, y = table.iloc[:, :-1], table.iloc[:, -1]
    assert found(X[:337], y[:337], 30_000).score(X[337:], y[337:]) > 0.76
