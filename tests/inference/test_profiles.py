"""Intervals from the profile likelihood, derived quantities and other solutions, against plain NumPy and SciPy."""

import pickle

import numpy as np
import pytest
from scipy import stats
from scipy.optimize import brentq

import deap_conls as dc

RNG = np.random.default_rng(0)
x, NOISE = np.sort(RNG.uniform(0, 10, 60)), RNG.normal(size=60)
SATURATING = 3 * x / (15 + x) + 0.15 * NOISE


def squares(y, *columns):
    design = np.column_stack(columns).astype(float)
    return np.sum((y - design @ np.linalg.lstsq(design, y)[0]) ** 2)


def roots(fit, profile, name, ends, level=0.95, inflation=1.0):
    freedom, value = fit.degrees_of_freedom, fit.parameters[name]
    ceiling = fit.rss * (1 + inflation * stats.f.ppf(level, 1, freedom) / freedom)
    return [brentq(lambda value: profile(value) - ceiling, end, value) for end in ends]


@pytest.fixture(scope="module")
def saturation():
    return dc.fit_formula("V*x/(K + x)", {"x": x}, SATURATING, {"V": 3, "K": 15}, loss="squared_error")


def test_a_nonlinear_constant_gets_the_interval_of_the_f_test(saturation):
    expected = roots(saturation, lambda K: squares(SATURATING, x / (K + x)), "K", (1, 1e4))
    assert saturation.parameter_intervals()["K"] == pytest.approx(expected, rel=0.01)
    assert f"(95%: {expected[0]:.1f} to" in saturation.summary()
    assert pickle.loads(pickle.dumps(saturation)).to_frame().equals(saturation.to_frame())


def test_the_profile_follows_the_sandwich():
    y = 3 * x / (15 + x) * np.exp(0.2 * NOISE)
    found, plain = (
        dc.fit_formula("V*x/(K + x)", {"x": x}, y, {"V": 3, "K": 15}, loss=loss)
        for loss in (None, "squared_error")
    )
    # Least squares has a t of 2.00, and the found noise a few per cent more.
    inflation = (found.standard_errors["V"] / plain.standard_errors["V"]) ** 2
    ends = roots(plain, lambda K: squares(y, x / (K + x)), "K", (1, 1e4), inflation=inflation)
    assert inflation > 1.3 and found.parameter_intervals()["K"][0] == pytest.approx(ends[0], rel=0.08)


def test_a_constant_that_the_rows_do_not_limit_has_an_open_interval():
    y = 3 * x / (60 + x) + 0.05 * NOISE
    fit = dc.fit_formula("V*x/(K + x)", {"x": x}, y, {"V": 3, "K": 60}, loss="squared_error")
    assert squares(y, x) < fit.rss * (1 + stats.f.ppf(0.95, 1, 58) / 58)
    lower, upper = fit.parameter_intervals()["K"]
    assert lower > 0 and upper == np.inf


@pytest.mark.parametrize("loss", ["squared_error", "absolute_error", "robust"])
def test_a_nearly_linear_fit_keeps_its_symmetric_intervals(loss):
    fit = dc.fit_formula(
        "a*exp(-k*x)", {"x": x}, 2 * np.exp(-0.3 * x) + 0.03 * NOISE, {"a": 2, "k": 0.3}, loss=loss
    )
    table = fit.to_frame()
    np.testing.assert_allclose(table["upper"] - table["value"], table["value"] - table["lower"])


def test_a_kink_gets_the_f_tests_interval_at_a_higher_cut_off():
    y = 0.5 * np.maximum(x - 4, 0) + 0.3 * NOISE
    fit = dc.fit_formula("a + b*max(x - c, 0)", {"x": x}, y, loss="squared_error")
    expected = roots(fit, lambda c: squares(y, x**0, np.maximum(x - c, 0)), "c", (1, 9), inflation=1.1**2)
    assert fit.parameter_intervals()["c"] == pytest.approx(expected, abs=0.01)


def test_a_jump_gets_all_gaps_under_its_own_cut_off():
    y = 1.3 * (x > 4) + NOISE
    fit = dc.fit_formula("a + b*(x > c)", {"x": x}, y, loss="squared_error")
    cutoff = stats.t.ppf(stats.norm.cdf(5.94**0.5), 57) ** 2  # Hansen's table has 5.94 at 90%
    gaps = [i for i in range(59) if squares(y, x**0, x > x[i]) <= fit.rss * (1 + cutoff / 57)]
    assert len(gaps) > 3 and fit.parameter_intervals(0.9)["c"] == (x[gaps[0]], x[gaps[-1] + 1])
    assert np.isfinite(fit.prediction_interval({"x": fit.parameters["c"] + np.array([-1e-9, 0, 1e-9])})).all()
    assert np.isfinite(fit.covariance).all(axis=None) and "inf" not in fit.summary()


def test_a_jump_that_may_not_exist_could_be_anywhere():
    fit = dc.fit_formula("a + b*(x > c)", {"x": x}, np.resize([1.0, -1.0], 60), loss="squared_error")
    assert fit.parameter_intervals()["c"] == (-np.inf, np.inf) and "c" in fit.unidentifiable


def test_the_summary_of_a_search_has_the_interval_of_a_place():
    regressor = dc.SymbolicRegressor(template="a if x < 4.01 else b", max_evaluations=10, random_state=0)
    text = regressor.fit({"x": np.arange(60) // 6}, (np.arange(60) >= 30) + 0.1 * NOISE).summary()
    assert "(95%: 4.00" in text and "inf" not in text


def test_a_derived_ratio_has_fiellers_interval():
    y = 0.3 * x - 2 + NOISE
    fit = dc.fit_formula("a + b*x", {"x": x}, y, loss="squared_error")
    (a, b), covariance, t = fit.parameters.values(), fit.covariance.to_numpy(), stats.t.ppf(0.95, 58)
    quadratic = np.outer([a, b], [a, b]) - t**2 * covariance
    gradient = np.array([-1 / b, a / b**2])
    ends = np.sort(np.roots([quadratic[1, 1], 2 * quadratic[0, 1], quadratic[0, 0]]))
    row = fit.derived({"root": "-a/b"}, level=0.9).loc["root"]
    assert row.tolist() == pytest.approx([-a / b, np.sqrt(gradient @ covariance @ gradient), *ends], rel=2e-3)


def test_a_derived_interval_follows_a_monotone_function(saturation):
    lower, upper = saturation.parameter_intervals()["K"]
    table = saturation.derived("log(2)/K")
    assert list(table) == list(saturation.to_frame())
    assert table.iloc[0, 2:].tolist() == pytest.approx(np.log(2) / [upper, lower], rel=0.02)


def test_a_product_may_be_known_where_its_factors_are_not():
    fit, line = (dc.fit_formula(f, {"x": x}, x + NOISE, loss="squared_error") for f in ("a*b*x", "a*x"))
    np.testing.assert_allclose(fit.derived("a*b"), line.to_frame(), rtol=1e-5)
    assert fit.derived("a + 2*b")["standard_error"].item() == np.inf


def test_derived_takes_constants_by_group_and_fixed_ones():
    X = {"x": x, "g": np.resize(["p", "q"], 60)}
    fit = dc.fit_formula("a*x + b", X, x * np.resize([1, 3], 60) + 0.1 * NOISE, group="g", fixed={"b": 0})
    assert fit.derived("a[q]/`a[p]` + b")["value"].item() == pytest.approx(3, abs=0.03)


@pytest.mark.parametrize(
    "text, cause",
    [("V/k", "'k' is not a parameter"), ("log(-K)", "no finite value"), ("open('f')", "open|'")],
)
def test_derived_names_what_is_wrong_with_its_text(saturation, text, cause):
    with pytest.raises(ValueError, match=cause):
        saturation.derived(text)


def test_swapped_rates_are_another_solution_unless_bounds_forbid_them(saturation):
    formula, y = "a*(exp(-k*x) - exp(-m*x))", 5 * (np.exp(-0.3 * x) - np.exp(-2 * x)) + 0.1 * NOISE
    start = {"a": 5, "k": 0.3, "m": 2}
    fit = dc.fit_formula(formula, {"x": x}, y, start)
    a, k, m = fit.parameters.values()
    assert fit.other_solutions == [pytest.approx({"a": -a, "k": m, "m": k})]
    assert f"Another solution fits as well: a = {-a:.4g}" in fit.summary()
    assert not dc.fit_formula(formula, {"x": x}, y, start, bounds={"a": (0, None)}).other_solutions
    assert not saturation.other_solutions


def test_even_steps_alias_a_frequency():
    t, start, bounds = np.arange(60) / 2, {"a": 2, "w": 0.7, "p": 1}, {"a": (0, None), "w": (0, 14)}
    fit = dc.fit_formula(
        "a*sin(w*t + p)", {"t": t}, 2 * np.sin(0.7 * t + 1) + 0.1 * NOISE, start, bounds=bounds
    )
    w = fit.parameters["w"]
    assert sorted(other["w"] for other in fit.other_solutions) == pytest.approx(
        [4 * np.pi - w, 4 * np.pi + w]
    )
