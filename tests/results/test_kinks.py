"""Kinks: their intervals, pieces that stay joined, and how their places are shown."""

import warnings

import numpy as np
import pandas as pd
import pytest

import deap_conls as dc
from deap_conls.fitting.forms.parameters import count_free_parameters

x = np.repeat(np.arange(0, 400, 50.0), 4)
y = 3 + 0.03 * np.minimum(x, 170) + np.random.default_rng(0).normal(0, 0.15, len(x))
PLATEAU = "0.03*x + 3 if x < 170 else 8.1"


@pytest.mark.parametrize("seed", range(4))
def test_a_kink_beyond_the_rows_is_bounded_from_below_and_leaves_the_slope_alone(seed):
    x = np.linspace(0, 10, 50)
    fit = dc.fit_formula("a*min(x,c)", {"x": x}, 2 * x + np.random.default_rng(seed).normal(0, 0.2, 50))
    a, c = fit.parameter_intervals().values()
    assert a == pytest.approx((fit.parameters["a"] - 0.01, fit.parameters["a"] + 0.01), abs=0.005)
    assert 9.4 < c[0] < 10 and c[1] == np.inf


def test_pieces_that_meet_are_fitted_as_the_kink_that_they_are(tmp_path):
    model, kink = dc.Model.parse(PLATEAU), dc.fit_formula("a*min(x, c) + b", {"x": x}, y)
    fit = model.refit({"x": x}, y)
    assert fit.formula == "c1*x + c2 if x < c0 else c1*c0 + c2"
    assert fit.to_frame().to_numpy() == pytest.approx(kink.to_frame().loc[["c", "a", "b"]].to_numpy(), 1e-3)
    assert fit.derived("c1*c0 + c2").to_numpy() == pytest.approx(kink.derived("a*c + b").to_numpy(), 1e-3)
    assert fit.degrees_of_freedom == kink.degrees_of_freedom and fit.model.length == model.length
    assert count_free_parameters(model.nodes, model.table_of({"x": x}, y)) == 3
    fit.model.save(tmp_path / "model.json")
    grid = {"x": np.linspace(0, 350, 30)}
    band = dc.Model.load(tmp_path / "model.json").predict_interval(grid)
    assert np.array(band) == pytest.approx(np.array(kink.model.predict_interval(grid)), 1e-4)


@pytest.mark.parametrize(
    ("text", "parameters"),
    [
        ("0 if x < 170 else 0.03*x - 5.1", 2),
        ("0.03*x + 3 if x < 170 else 0", 3),
        ("0.03*x + 3 if x < 170 else 8.2", 4),
        ("0.1*x if x < 144 else 1.2*sqrt(x)", 2),
        ("8.1 if x >= 170 else 0.03*x + 3", 3),
        ("3.5 if x < 100 else 0.03*x + 0.5 if x < 250 else 8", 4),
        ("3.5 if x < 100 else 0.03*x + 0.5 if x < 250 else 12", 5),
        ("3.5 if x < 170 else 3.5 + 0.03*(x - 170)", 3),
        ("0.03*x*z if x < 170 else 5.1*z", 2),
        ('g{"a": 1, "b": 2} + (0.03*x if x < 170 else 5.1)', 4),
    ],
)
def test_a_refit_opens_no_jump_and_closes_none(text, parameters):
    rng, model = np.random.default_rng(1), dc.Model.parse(text)
    X = pd.DataFrame({"x": np.linspace(0, 400, 60), "z": rng.uniform(1, 2, 60), "g": ["a", "b"] * 30})
    fit = model.refit(X, model.predict(X) + rng.normal(0, 0.1, 60))
    assert len(fit.parameters) == parameters and not fit.unidentifiable
    fine = {"x": np.linspace(0, 400, 40_001), "z": np.full(40_001, 1.5), "g": ["a"] * 40_001}
    before, after = (np.sum(np.abs(np.diff(m.predict(fine))) > 2e-3) for m in (model, fit.model))
    assert before == after


def test_a_tiny_jump_that_exact_rows_show_stays_a_jump():
    model, X = dc.Model.parse("0.1*x if x < 1000 else 0.2*x - 99.99"), {"x": np.linspace(0, 5000, 60)}
    assert model.refit(X, model.predict(X)).rss < 1e-15


def test_a_search_gives_a_kink_its_own_error():
    regressor = dc.SymbolicRegressor(max_evaluations=5000).fit(pd.DataFrame({"x": x}), y)
    error = dc.fit_formula("a*min(x, c) + b", {"x": x}, y).standard_errors["c"]
    assert " if x < " in str(regressor.model_) and f"+/- {error:.1f} (95%" in regressor.summary()


def test_rounding_keeps_the_place_of_a_kink_and_warns_of_a_jump():
    typed = dc.Model.parse("0 if year < 1977.0000002 else 0.018973558*year - 37.51072417")
    X = {"year": np.arange(1880.0, 2021)}
    model = typed.refit(X, typed.predict(X) + np.random.default_rng(0).normal(0, 0.1, 141)).model
    assert "year < 1977 " in f"{typed:.3}" and "e+03" not in f"{model:.3}"
    with pytest.warns(UserWarning, match="another curve") as caught:
        assert "10^" not in model.to_latex(3)
    with warnings.catch_warnings(action="error"):
        model.to_latex(int(str(caught[0].message).split()[-1].rstrip(".")))
    assert dc.Model.parse(f"{model:.3short}").predict(X) == pytest.approx(model.predict(X), abs=0.02)


def test_the_place_of_a_step_in_dates_is_shown_as_dates():
    X = pd.DataFrame({"day": pd.date_range("2023-01-01", periods=40, freq="2D")})
    y = 5.0 * (X["day"] >= "2023-02-14") + np.random.default_rng(0).normal(0, 0.1, 40)
    assert "2023-02-13 (2023-02-12 to 2023-02-14)" in dc.fit_formula("a if day < c else b", X, y).summary()
    with pytest.raises(ValueError, match=r'\(day in days since "2023-02-14"\) >= 0'):
        dc.fit_formula('a*(day >= "2023-02-14")', X, y)
    advised = dc.fit_formula('a*((day in days since "2023-02-14") >= 0)', X, y)
    assert advised.parameters["a"] == pytest.approx(5, abs=0.1)


def test_chained_comparisons_get_advice_that_works():
    with pytest.raises(ValueError, match=r"\(0 < x\)\*\(x < 2\)"):
        dc.Model.parse("5 if 0 < x < 2 else 7")
    assert dc.Model.parse("5 if (0 < x)*(x < 2) else 7").predict({"x": [-1, 1, 3]}).tolist() == [7, 5, 7]


def test_a_range_of_unix_times_has_two_different_ends():
    model = dc.fit_formula("a*t", {"t": 1.7e9 + x}, y).model
    assert model.schema.range_in_words("t") == "1700000000 to 1700000350"


def test_the_sign_of_a_width_is_no_news_for_a_summary():
    y = 3 * np.exp(-((x - 170) ** 2) / 2 / 60**2) + np.random.default_rng(0).normal(0, 0.05, len(x))
    fit = dc.fit_formula(dc.forms["gaussian"], {"x": x}, y)
    assert fit.other_solutions and "Another solution" not in fit.summary()


def test_most_alternatives_are_shorter_than_the_pick():
    errors = {1: 0.5, 2: 0.4, 3: 0.1, 8: 0.07, 16: 0.05, 30: 0.03}
    models = [dc.Model.parse(" + ".join(["1.5", *["x"] * terms])) for terms in errors]
    front = dc.Front(models, [{"train_nmse": error} for error in errors.values()])
    assert [model.length > 7 for model in front.alternatives(models[2])] == [False, False, True]


def test_a_call_in_latex_has_one_pair_of_brackets():
    assert dc.Model.parse("asinh(1.3*x)").to_latex().count(r"\left(") == 1
