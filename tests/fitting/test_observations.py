"""Kinds of measurement in combination and on every kind of curve, against independent fits and by simulation."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import optimize, stats
from statsmodels.tools.numdiff import approx_hess

import deap_conls as dc
from deap_conls.data.tables import Table
from deap_conls.fitting.likelihoods import LIKELIHOODS, Likelihood
from deap_conls.fitting.observations.drift import Timeline

x = np.linspace(0.5, 4, 60)
DESIGN = sm.add_constant(x)
LINES = {"u": "a + b*x", "v": "c + b*x"}
BOTH = np.block([[DESIGN, np.zeros((60, 1))], [np.zeros((60, 1)), DESIGN[:, ::-1]]])


def assert_equals(fit, values, errors, rtol):
    np.testing.assert_allclose(fit.to_frame()[["value", "standard_error"]].T, [values, errors], rtol=rtol)


def correlations(times, correlation=0.7):
    return correlation ** np.abs(times[:, None] - times)


def slope_coverage(fit_once, truth, runs):
    intervals = [fit_once().parameter_intervals(0.9)["b"] for _ in range(runs)]
    return np.mean([low < truth < high for low, high in intervals])


@dataclass(frozen=True)
class Neyman(Likelihood):
    """Each row's variance is in proportion to its measured value. The kernels' rule for squares serves it."""

    name = "neyman"

    def is_even(self, table):
        return False

    def deviations(self, table):
        return np.sqrt(table.y)

    def in_words(self, scale, floor, has_sigma):
        return "in proportion to the root of the value"


def test_a_new_family_of_noise_is_one_class(rng, monkeypatch, tmp_path):
    monkeypatch.setitem(LIKELIHOODS, "neyman", Neyman())
    y = rng.poisson(20 + 90 * x).astype(float)
    fit, other = dc.fit_formula("a + b*x", x, y, loss="neyman"), sm.WLS(y, DESIGN, 1 / y).fit()
    assert_equals(fit, other.params, other.bse, 1e-6)
    assert "root of the value" in fit.summary()
    fit.model.save(tmp_path / "model.json")
    assert dc.Model.load(tmp_path / "model.json").loss == "neyman"
    found = dc.SymbolicRegressor(loss="neyman", max_evaluations=20).fit({"x": x}, y)
    np.testing.assert_allclose(found.predict({"x": x}), other.fittedvalues, rtol=0.05)
    assert found.noise_.loss == "neyman"


def test_drift_with_a_part_without_memory_equals_its_dense_covariance(rng):
    times, shares, columns = rng.permutation(30) ** 1.1, rng.uniform(0.2, 1, 30), rng.normal(size=(30, 3))
    dense = correlations(times, np.exp(-1 / 4)) * np.sqrt(np.outer(shares, shares)) + np.diag(1 - shares)
    timeline = Timeline(Table(("t",), times[:, None], times, times=times))
    np.testing.assert_allclose(timeline.covariance_along(columns, 4, shares), columns.T @ dense @ columns)
    whitened, half_log_determinant = timeline.innovations(columns, 4, shares)
    np.testing.assert_allclose(whitened.T @ whitened, columns.T @ np.linalg.solve(dense, columns))
    assert 2 * half_log_determinant == pytest.approx(np.linalg.slogdet(dense)[1])


@pytest.mark.parametrize("error_in_x", [0, 0.1])
def test_limits_with_known_errors_give_the_likeliest_line(error_in_x, rng):
    sigma = rng.uniform(0.2, 0.5, 60)
    latent = 1 + 0.6 * x + sigma * rng.normal(size=60)
    sides, y = -1 * (latent < 2), np.maximum(latent, 2)

    def nats(p):
        distances = (y - DESIGN @ p) / np.hypot(sigma, p[1] * error_in_x)
        return -np.where(sides, stats.norm.logcdf(distances), -(distances**2) / 2).sum()

    best = optimize.minimize(nats, [1, 0.6], method="Nelder-Mead", tol=1e-11).x
    fit = dc.fit_formula("a + b*x", x, y, sigma=sigma, censored=sides, sigma_x={"x": error_in_x})
    np.testing.assert_allclose(list(fit.parameters.values()), best, rtol=1e-5)
    assert_equals(fit, best, np.sqrt(np.diag(np.linalg.inv(approx_hess(best, nats)))), 0.03)


@pytest.mark.parametrize("other", ["censored", "sigma_x"])
def test_intervals_cover_under_drift_with(other, rng):
    times = np.arange(150.0)
    true_x, root = times / 50, np.linalg.cholesky(correlations(times))

    def fit_once():
        y, seen = 1 + 2 * true_x + 0.5 * root @ rng.normal(size=150), true_x
        if other == "censored":
            y, options = np.maximum(y, 2.5), {"censored": -1 * (y < 2.5)}
        else:
            seen, options = true_x + 0.15 * rng.normal(size=150), {"sigma_x": {"x": 0.15}}
        return dc.fit_formula("a + b*x", {"x": seen, "t": times}, y, {"a": 1, "b": 2}, time="t", **options)

    # Errors that ignore the drift cover about half of the time.
    assert slope_coverage(fit_once, 2, 40) >= 0.78


def test_several_formulas_with_known_errors_are_weighted_least_squares(rng):
    sigma = {"u": rng.uniform(0.1, 0.4, 60), "v": np.full(60, 0.7)}
    Y = {name: 1 + 2 * x + errors * rng.normal(size=60) for name, errors in sigma.items()}
    other = sm.WLS(np.append(*Y.values()), BOTH, np.append(*sigma.values()) ** -2).fit(cov_type="fixed scale")
    assert_equals(dc.fit_formula(LINES, x, Y, sigma=sigma), other.params, other.bse, 1e-6)


def test_several_formulas_with_weights_are_weighted_least_squares(rng):
    weights = rng.uniform(0.2, 3, 60)
    Y = {
        name: 1 + 2 * x + size * rng.normal(size=60) / weights**0.5 for name, size in [("u", 0.1), ("v", 0.5)]
    }
    fit = dc.fit_formula(LINES, x, Y, sample_weight=weights)
    precisions = np.concatenate([weights / fit.noise[name].scale ** 2 for name in Y])
    other = sm.WLS(np.append(*Y.values()), BOTH, precisions).fit()
    assert_equals(fit, other.params, other.bse, 2e-3)


def test_several_formulas_of_counts_are_one_poisson_regression(rng):
    Y = {"u": rng.poisson(np.exp(1 + 0.5 * x)), "v": rng.poisson(np.exp(0.5 + 0.5 * x))}
    fit = dc.fit_formula({name: f"exp({line})" for name, line in LINES.items()}, x, Y, loss="poisson")
    other = sm.GLM(np.append(*Y.values()), BOTH, sm.families.Poisson()).fit()
    assert_equals(fit, other.params, other.bse, 1e-4)


def test_several_formulas_share_a_parameter_that_differs_by_group(rng):
    X = pd.DataFrame({"x": x, "g": np.tile(["p", "q", "r"], 20)})
    slopes = X["g"].map({"p": 1, "q": 2, "r": 4}).to_numpy()
    Y = {"u": 1 + slopes * x + 0.1 * rng.normal(size=60), "v": 3 + slopes * x + 0.3 * rng.normal(size=60)}
    fit = dc.fit_formula(LINES, X, Y, group="g")
    assert list(fit.parameters) == ["a", "b[p]", "b[q]", "b[r]", "c"]
    by_group = np.tile(pd.get_dummies(X["g"]).to_numpy() * x[:, None], (2, 1))
    precisions = np.repeat([fit.noise[name].scale ** -2 for name in Y], 60)
    other = sm.WLS(
        np.append(*Y.values()), np.column_stack([BOTH[:, 0], by_group, BOTH[:, 2]]), precisions
    ).fit()
    assert_equals(fit, other.params, other.bse, 5e-3)
    np.testing.assert_allclose(fit.group_constants["b"], other.params[1:4], rtol=5e-3)
    np.testing.assert_allclose(fit.predict(X)["v"], other.fittedvalues[60:], rtol=5e-3)


def test_an_error_in_x_moves_all_targets_of_its_row(rng):
    """Two precise copies of a target say no more of a slope than one does."""
    seen = x + 0.2 * rng.normal(size=60)
    Y = {name: 1 + 2 * x + 0.01 * rng.normal(size=60) for name in LINES}
    options = {"sigma": 0.01, "sigma_x": {"x": 0.2}}
    both, one = dc.fit_formula(LINES, seen, Y, **options), dc.fit_formula("a + b*x", seen, Y["u"], **options)
    assert both.standard_errors["b"] == pytest.approx(one.standard_errors["b"], rel=0.01)


def test_limits_of_several_targets_say_whose_they_are(rng):
    Y = {name: 1 + 2 * x + 0.3 * rng.normal(size=60) for name in LINES}
    sides, Y["u"] = -1 * (Y["u"] < 5), np.maximum(Y["u"], 5)
    assert dc.fit_formula(LINES, x, Y, censored={"u": sides}).parameters["b"] == pytest.approx(2, abs=0.1)
    with pytest.raises(ValueError, match="dict by target"):
        dc.fit_formula(LINES, x, Y, censored=sides)


def test_a_trajectory_under_relative_noise_has_the_fit_of_its_closed_form(rng):
    """Over six decades, so a floor of a fixed share of the state would hide most rows."""
    t = np.linspace(0, 14, 50)
    y = 1000 * np.exp(-t + 0.1 * rng.normal(size=50))
    other = (
        dc.fit_formula("first*exp(-k*t)", {"t": t}, y, loss="relative_error").to_frame().loc[["k", "first"]]
    )
    fit = dc.fit_dynamics({"x": "-k*x"}, {"t": t, "x": y}, loss="relative_error")
    assert_equals(fit, other["value"], other["standard_error"], 2e-3)
