"""Estimates, errors and intervals against statsmodels, published values and independent fits."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import optimize, stats
from statsmodels.tools.numdiff import approx_hess

import deap_conls as dc

x = np.linspace(0.5, 4, 60)
DESIGN, NEW = sm.add_constant(x), np.array([0.7, 2.0, 5.0])


def assert_equals(fit, other, rtol=1e-5):
    np.testing.assert_allclose(list(fit.parameters.values()), other.params, rtol=rtol)
    np.testing.assert_allclose(list(fit.standard_errors.values()), other.bse, rtol=rtol)


def drifting(rng, rows, correlation=0.8):
    noise = rng.normal(size=rows)
    for i in range(1, rows):
        noise[i] = correlation * noise[i - 1] + np.sqrt(1 - correlation**2) * noise[i]
    return noise


@pytest.mark.parametrize("is_weighted", [False, True])
def test_least_squares(is_weighted, rng):
    weights = rng.uniform(0.2, 3, len(x)) if is_weighted else np.ones(len(x))
    y = 1 + 2 * x + rng.normal(size=len(x)) / np.sqrt(weights)
    fit, other = dc.fit_formula("a + b*x", x, y, sample_weight=weights), sm.WLS(y, DESIGN, weights).fit()
    assert_equals(fit, other)
    np.testing.assert_allclose(list(fit.parameter_intervals().values()), other.conf_int(), rtol=1e-6)
    bands = other.get_prediction(sm.add_constant(NEW), weights=weights.mean())
    np.testing.assert_allclose(np.transpose(fit.confidence_interval(NEW)), bands.conf_int(), rtol=1e-6)
    np.testing.assert_allclose(
        np.transpose(fit.prediction_interval(NEW)), bands.conf_int(obs=True), rtol=1e-6
    )


def test_equal_rows_are_measurements(rng):
    levels = rng.integers(1, 6, 1000).astype(float)
    y = np.round(3.3 + 1.7 * levels + rng.normal(size=1000))
    regressor = dc.SymbolicRegressor(max_evaluations=50).fit({"x": levels}, y)
    assert regressor._outcomes["y"].fit.standard_errors["c0"] == pytest.approx(
        sm.OLS(y, sm.add_constant(levels)).fit().bse[1], rel=1e-3
    )


def test_logistic_regression_and_its_band(rng):
    y = 1.0 * (rng.random(len(x)) < 1 / (1 + np.exp(2 - x)))
    fit, other = (
        dc.fit_formula("a + b*x", x, y, loss="log_loss"),
        sm.GLM(y, DESIGN, sm.families.Binomial()).fit(),
    )
    assert_equals(fit, other, 1e-4)
    band = other.get_prediction(sm.add_constant(NEW), which="linear").conf_int()
    np.testing.assert_allclose(np.transpose(fit.confidence_interval(NEW)), band, rtol=1e-3)
    assert "chance" not in fit.summary() and "log-odds" in fit.summary()
    with pytest.raises(ValueError, match="0 or 1"):
        fit.prediction_interval(NEW)


@pytest.mark.parametrize("scale", [None, "X2"], ids=["poisson", "quasi-poisson"])
def test_counts(scale, rng):
    means = np.exp(1 + 0.6 * x)
    y = rng.negative_binomial(2, 2 / (2 + means)) if scale else rng.poisson(means)
    other = sm.GLM(y, DESIGN, sm.families.Poisson()).fit(scale=scale)
    assert_equals(dc.fit_formula("exp(a + b*x)", x, y, loss="poisson"), other, 1e-4)


def test_relative_noise_is_least_squares_on_the_logarithm(rng):
    y = np.exp(1 + 0.6 * x + 0.1 * rng.normal(size=len(x)))
    assert_equals(
        dc.fit_formula("exp(a + b*x)", x, y, loss="relative_error"), sm.OLS(np.log(y), DESIGN).fit(), 5e-2
    )


def test_the_median(rng):
    y = 1 + 2 * x + rng.laplace(size=len(x))
    fit = dc.fit_formula("a + b*x", x, y, loss="absolute_error")
    np.testing.assert_allclose(list(fit.parameters.values()), sm.QuantReg(y, DESIGN).fit().params, rtol=2e-3)


def test_a_loss_function_gets_sandwich_errors(rng):
    y = np.exp(1 - 0.9 * x + 0.2 * rng.normal(size=len(x)))
    fit = dc.fit_formula("exp(a + b*x)", x, y, loss=lambda y, f: np.mean((np.log(y) - np.log(f)) ** 2))
    assert_equals(fit, sm.OLS(np.log(y), DESIGN).fit(cov_type="HC3"), 0.03)


@pytest.mark.parametrize("loss", ["squared_error", "robust", "absolute_error"])
def test_sigma_is_taken_at_its_word(loss, rng):
    y = 1 + 2 * x + rng.normal(size=len(x))
    small, large = (
        dc.fit_formula("a + b*x", x, y, loss=loss, sigma=sigma).standard_errors["b"] for sigma in (0.3, 3)
    )
    assert large == pytest.approx(10 * small, rel=1e-3)


@pytest.mark.parametrize("sigma", [None, 0.3])
def test_aic_and_bic(sigma, rng):
    y = 1.3 + 2.2 * x + rng.normal(size=len(x))
    model, other = dc.fit_formula("a + b*x", x, y).model, sm.OLS(y, DESIGN).fit()
    row = dc.Front.from_models([model], {"x": x}, y, sigma=sigma).to_frame().iloc[0]
    likelihood, parameters = (
        (stats.norm.logpdf(other.resid, scale=sigma).sum(), 2) if sigma else (other.llf, 3)
    )
    assert row["aic"] == pytest.approx(2 * parameters - 2 * likelihood)
    assert row["bic"] == pytest.approx(np.log(len(x)) * parameters - 2 * likelihood)


def test_correlated_noise_has_the_errors_of_generalized_least_squares(rng):
    t = np.arange(400.0)
    y = 1 + 0.01 * t + drifting(rng, len(t))
    kept = np.sort(rng.choice(len(t), 300, replace=False))
    t, y = t[kept], y[kept]
    fit = dc.fit_formula("a + b*t", {"t": t}, y, time="t")
    assert_equals(fit, sm.GLS(y, sm.add_constant(t), 0.8 ** np.abs(t[:, None] - t)).fit(), 0.25)
    assert "correlate" in str(fit.noise)


@pytest.mark.parametrize("loss", ["squared_error", "relative_error"])
def test_censored_rows_give_a_tobit_fit(loss, rng):
    latent = 1 + 0.6 * x + 0.3 * rng.normal(size=len(x))
    sides, seen = 1 * (latent > 3) - (latent < 1.8), latent.clip(1.8, 3)

    def nats(p):
        distances = (seen - p[0] - p[1] * x) / p[2]
        return -np.where(
            sides, stats.norm.logcdf(-sides * distances), stats.norm.logpdf(distances) - np.log(abs(p[2]))
        ).sum()

    best = optimize.minimize(nats, [1, 0.6, 0.3], method="Nelder-Mead", tol=1e-10).x
    formula, y = ("a + b*x", seen) if loss == "squared_error" else ("exp(a + b*x)", np.exp(seen))
    fit = dc.fit_formula(formula, x, y, censored=sides, loss=loss)
    np.testing.assert_allclose(list(fit.parameters.values()), best[:2], rtol=1e-3)
    errors = np.sqrt(np.diag(np.linalg.inv(approx_hess(best, nats))))
    np.testing.assert_allclose(list(fit.standard_errors.values()), errors[:2], rtol=0.01)


def test_pearsons_line_with_yorks_weights():
    u = np.array([0.0, 0.9, 1.8, 2.6, 3.3, 4.4, 5.2, 6.1, 6.5, 7.4])
    y = np.array([5.9, 5.4, 4.4, 4.6, 3.5, 3.7, 2.8, 2.8, 2.4, 1.5])
    of_x, of_y = (
        np.array([[1000, 1000, 500, 800, 200, 80, 60, 20, 1.8, 1], [1, 1.8, 4, 8, 20, 20, 70, 70, 100, 500]])
        ** -0.5
    )
    fit = dc.fit_formula("a + b*x", {"x": u}, y, sigma=of_y, sigma_x={"x": of_x})
    # York et al. (2004), Am. J. Phys. 72, 367.
    assert fit.parameters == pytest.approx({"a": 5.47991, "b": -0.480533}, rel=1e-5)
    assert fit.standard_errors == pytest.approx({"a": 0.29497, "b": 0.057985}, rel=1e-3)
    found = dc.SymbolicRegressor(max_evaluations=100).fit({"x": u}, y, sigma=of_y, sigma_x={"x": of_x})
    assert np.diff(found.predict({"x": [0, 1]})) == pytest.approx(-0.49, abs=0.015)


def test_errors_in_x_give_orthogonal_distance_regression(rng):
    seen, y = x + 0.1 * rng.normal(size=len(x)), 2 * np.exp(0.7 * x) + 0.3 * rng.normal(size=len(x))

    def distances(p):
        return np.append((y - p[0] * np.exp(p[1] * p[2:])) / 0.3, (seen - p[2:]) / 0.1)

    best = optimize.least_squares(distances, [2, 0.7, *seen], xtol=1e-14, ftol=1e-14)
    fit = dc.fit_formula("A*exp(k*x)", {"x": seen}, y, sigma=0.3, sigma_x={"x": 0.1})
    np.testing.assert_allclose(list(fit.parameters.values()), best.x[:2], rtol=1e-5)
    errors = np.sqrt(np.diag(np.linalg.inv(best.jac.T @ best.jac)))[:2]
    np.testing.assert_allclose(list(fit.standard_errors.values()), errors, rtol=1e-3)


def test_the_inverse_of_a_line_is_fiellers_interval(rng):
    y = 1 + 2 * x + 0.3 * rng.normal(size=len(x))
    row, other = dc.fit_formula("a + b*x", x, y).inverse(6.0, replicates=4).iloc[0], sm.OLS(y, DESIGN).fit()
    (a, b), C, t = other.params, other.cov_params(), stats.t.ppf(0.975, len(x) - 2)
    quadratic = [
        b**2 - t**2 * C[1, 1],
        -2 * (b * (6 - a) + t**2 * C[0, 1]),
        (6 - a) ** 2 - t**2 * (C[0, 0] + other.scale / 4),
    ]
    np.testing.assert_allclose(
        [row["lower"], row["upper"], row["estimate"]], [*sorted(np.roots(quadratic)), (6 - a) / b]
    )


def test_the_inverse_of_times_keeps_their_zone(rng):
    days = pd.date_range("2024-01-01", periods=12, tz="Europe/Paris")
    fit = dc.fit_formula(
        "a + b*day", pd.DataFrame({"day": days}), np.arange(12) + 0.001 * rng.normal(size=12)
    )
    found = fit.inverse(4.0)["estimate"].iloc[0]
    assert str(found.tz) == "Europe/Paris" and abs(found - days[4]) < pd.Timedelta("10min")


def test_the_error_of_a_date_is_a_duration(rng):
    X, y = pd.DataFrame({"day": pd.date_range("2024-01-01", periods=12)}), np.arange(12) + rng.normal(size=12)
    dated = dc.fit_formula("a + b*day", X, y, sigma=0.1, sigma_x={"day": pd.Timedelta("12h")})
    counted = dc.fit_formula("a + b*x", np.arange(12), y, sigma=0.1, sigma_x={"x": 0.5})
    assert dated.rss == pytest.approx(counted.rss)
    with pytest.raises((TypeError, ValueError), match="sigma_x"):
        dc.fit_formula("a + b*day", X, y, sigma_x={"day": 0.5})


def test_a_pattern_is_named_and_a_right_model_is_seldom_accused(rng):
    columns = pd.DataFrame({"x": x, "other": rng.random(len(x))})
    summaries = [
        dc.fit_formula("a + b*x", columns, x + rng.normal(size=len(x)), {"a": 0, "b": 1}).summary()
        for _ in range(100)
    ]
    assert sum("pattern" in summary for summary in summaries) <= 6
    assert "pattern along x" in dc.fit_formula("a + b*x", x, x**1.5 + 0.1 * rng.normal(size=len(x))).summary()


def test_intervals_follow_noise_that_falls_as_the_target_rises(rng):
    u = rng.uniform(1, 10, 3600)
    y = 3 * u + rng.normal(size=len(u)) * 2 / u**0.7
    lower, upper = (
        dc.SymbolicRegressor(max_evaluations=50).fit({"u": u[:600]}, y[:600]).predict_interval({"u": u})
    )
    by_third = pd.Series((lower < y) & (y < upper)).groupby(pd.qcut(u, 3), observed=True).mean()
    assert by_third.between(0.86, 0.94).all()


def test_rows_with_a_gap_have_their_own_scatter(rng):
    u, v = rng.uniform(1, 4, (2, 4400))
    y, has_gap = 2.4 * u / v + 0.05 * rng.normal(size=len(u)), rng.random(len(u)) < 0.1
    X = pd.DataFrame({"u": u, "v": np.where(has_gap, np.nan, v)})
    regressor = dc.SymbolicRegressor(max_evaluations=1500).fit(X[:400], y[:400])
    lower, upper = regressor.predict_interval(X)
    assert pd.Series((lower < y) & (y < upper)).groupby(has_gap).mean().between(0.83, 0.96).all()
    assert not regressor.noise_.outliers and regressor.model_.length <= 9


def test_rows_of_little_weight_do_not_widen_an_interval(rng):
    u, is_good = rng.uniform(1, 4, 200), np.arange(200) < 100
    y = 2.4 * u + rng.normal(size=200) * np.where(is_good, 0.05, 5)
    regressor = dc.SymbolicRegressor(max_evaluations=50).fit({"u": u}, y, np.where(is_good, 1, 1e-6))
    assert np.ptp(regressor.predict_interval({"u": [2]})) / 2 == pytest.approx(0.085, abs=0.02)
    assert "Weights: relative" in regressor.summary()


@pytest.mark.parametrize("kind", ["censored", "sigma_x"])
def test_limits_and_errors_in_x_are_no_pattern_and_hide_none(kind, rng):
    x = np.linspace(0, 3, 300)
    y, seen, arguments = np.exp(1.5 + 0.5 * x) + 0.5 * rng.normal(size=300), x, {"sigma": 0.5}
    if kind == "censored":
        y, arguments["censored"] = np.maximum(y, 6.5), -1 * (y < 6.5)
    else:
        seen, arguments["sigma_x"] = x + 0.1 * rng.normal(size=300), {"x": 0.1}
    right, wrong = (
        dc.fit_formula(form, {"x": seen}, y, {"a": 1.5, "b": 0.5}, restarts=0, **arguments).summary()
        for form in ("exp(a + b*x)", "a + b*x")
    )
    assert "show a pattern" not in right and "show a pattern" in wrong
