"""On few rows the noise itself is unsure, and errors and intervals carry that doubt."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import stats
from scipy.signal import lfilter

import deap_conls as dc
from deap_conls.cli.main import main
from deap_conls.fitting.likelihoods import Poisson

T = np.linspace(0, 4, 30)
DECAY, START = 20 * np.exp(-0.7 * T), {"A": 20, "k": 0.7}


def drifting(rng, rows):
    return lfilter([0.6], [1, -0.8], rng.normal(size=rows + 100))[100:]


def multiple_of_error(fit):
    return np.ptp(fit.parameter_intervals(0.9)["A"]) / 2 / fit.standard_errors["A"]


def test_errors_that_rest_on_a_few_noisy_rows_have_fewer_degrees_of_freedom(rng):
    y = DECAY * (1 + 0.1 * rng.normal(size=30))
    assert stats.t.ppf(0.95, 14) < multiple_of_error(dc.fit_formula("A*exp(-k*x)", T, y, START)) < 1.9
    stated = dc.fit_formula("A*exp(-k*x)", T, y, START, loss="relative_error")
    assert multiple_of_error(stated) == pytest.approx(stats.t.ppf(0.95, 28))


def test_bounds_on_counts_widen_as_students_do():
    widths = [
        np.ptp(Poisson().band(np.array([5000.0]), np.zeros(1), 2.0, 0.9, (freedom, freedom)))
        for freedom in (5, np.inf)
    ]
    assert widths[0] / widths[1] == pytest.approx(stats.t.ppf(0.95, 5) / stats.norm.ppf(0.95), rel=0.01)


def test_a_searched_formula_allows_for_what_may_be_drift_as_a_known_form_does(rng):
    t = np.linspace(0, 4, 60)
    y = 3 + 5 * t + 0.4 * np.sin(4 * t) + 0.1 * rng.normal(size=60)
    for loss, of_form in (("auto", None), ("squared_error", "squared_error")):
        regressor = dc.SymbolicRegressor(functions="add,mul", max_length=5, max_evaluations=50, loss=loss)
        known = dc.fit_formula("a + b*x", t, y, loss=of_form)
        np.testing.assert_allclose(
            np.ptp(regressor.fit({"x": t}, y).predict_interval({"x": [2]})),
            np.ptp(known.prediction_interval([2], 0.9)),
            rtol=0.1,
        )


def test_a_found_system_has_errors_that_allow_for_drift(rng):
    t = np.linspace(0, 4, 100)
    table = {"t": t, "x": 20 * np.exp(-0.7 * t) + 0.1 * drifting(rng, 100)}
    fit = dc.DynamicsRegressor(max_evaluations=100, functions="add,mul", max_length=3).fit(table).fit_
    known = dc.fit_dynamics({"x": "-k*x"}, table)
    assert fit.noise["x"].correlation > 0.5
    assert fit.standard_errors["x(0)"] == pytest.approx(known.standard_errors["x(0)"], rel=0.2)


def test_the_command_line_fits_equations_under_the_likeliest_noise(tmp_path, capsys, rng):
    table = pd.DataFrame({"t": T, "x": DECAY * np.exp(0.1 * rng.normal(size=30))})
    table.to_csv(path := tmp_path / "decay.csv", index=False)
    assert main(["dynamics", str(path), "--time", "t", "--equations", "x=-k*x", "--loss", "auto"]) == 0
    assert capsys.readouterr().out.strip() == dc.fit_dynamics({"x": "-k*x"}, table, loss="auto").summary()


@pytest.mark.filterwarnings("ignore:No formula describes")
@pytest.mark.parametrize("times", [pd.date_range("2020-01-01", periods=60), np.arange(1950, 2010)])
def test_replicates_at_each_time_share_their_drift(times, rng):
    X, y = pd.DataFrame({"d": times.repeat(2)}), 50 + drifting(rng, 60).repeat(2) + 0.2 * rng.normal(size=120)
    regressor = dc.SymbolicRegressor(max_evaluations=100).fit(X, y)
    assert not regressor.model_.variables and regressor.noise_.correlation > 0.5
    of_means = dc.fit_formula("a + b*d", X[::2], (y[::2] + y[1::2]) / 2).standard_errors["b"]
    for time in (None, "d"):
        assert 0.6 < dc.fit_formula("a + b*d", X, y, time=time).standard_errors["b"] / of_means < 1.5


def test_sites_on_the_same_dates_drift_each_on_its_own(rng):
    dates = pd.date_range("2020-01-01", periods=80)
    X = pd.DataFrame({"d": dates.append(dates), "site": np.repeat(["A", "B"], 80)})
    y = np.append(50 + drifting(rng, 80), 60 + drifting(rng, 80))
    regressor = dc.SymbolicRegressor(max_evaluations=100).fit(X, y)
    assert list(regressor.model_.variables) == ["site"] and regressor.noise_.correlation > 0.6


def test_whole_weights_count_rows_only_under_a_loss_for_counts():
    x, weights = np.arange(12.0), np.resize([3, 8, 12, 5], 12)
    y = [0, 58, 97, 161, 196, 257, 289, 353, 395, 462, 494, 551]
    errors = sm.WLS(y, sm.add_constant(x), weights).fit().bse
    for loss in (None, "squared_error"):
        fit = dc.fit_formula("a + b*x", x, y, sample_weight=weights, loss=loss)
        np.testing.assert_allclose(list(fit.standard_errors.values()), errors)
    counted = dc.fit_formula("a + b*x", x, y, sample_weight=weights, loss="poisson")
    assert counted.degrees_of_freedom == weights.sum() - 2


@pytest.mark.parametrize("slip", [10, 1e3, 1e-3])
def test_a_slipped_decimal_point_is_an_outlier_under_relative_noise(slip, rng):
    x = np.geomspace(1, 1e4, 80)
    law = 3 * x**0.75
    y = law * np.exp(0.08 * rng.normal(size=80))
    y[44] *= slip
    regressor = dc.SymbolicRegressor(max_evaluations=300).fit({"x": x}, y)
    known = dc.fit_formula("a*x**b", {"x": x}, y, loss="auto")
    for model, noise in ((regressor.model_, regressor.noise_), (known.model, known.noise)):
        assert noise.loss == "robust_relative" and 44 in noise.outliers
        np.testing.assert_allclose(model.predict({"x": x}), law, rtol=0.1)
        lower, upper = model.predict_interval({"x": x}, 0.9)
        np.testing.assert_allclose((upper - lower) / law, 2 * 1.645 * 0.08, rtol=0.35)


def test_least_squares_through_a_code_for_a_gap_is_not_called_robust(rng):
    y = np.where(np.arange(30) == 7, -9999, 1 + 2 * T + 0.1 * rng.normal(size=30))
    with pytest.warns(UserWarning, match="holds -9999"):
        fit = dc.fit_formula("a + b*x", T, y)
    assert fit.noise.outliers == (7,) and "robust" not in str(fit.noise)
    assert 'loss="robust" would be more precise' in fit.summary()


def test_new_rows_without_weights_have_the_mean_variance_of_the_old_ones(rng):
    x, replicates = rng.uniform(0, 5, 600), np.resize([3, 12], 600)
    y = 1.3 + 2.1 * x + rng.normal(size=600) / np.sqrt(replicates)
    regressor = dc.SymbolicRegressor(max_evaluations=50).fit({"x": x}, y, replicates)
    lower, upper = regressor.predict_interval({"x": x}, 0.9)
    assert np.mean((lower <= y) & (y <= upper)) == pytest.approx(0.9, abs=0.03)
