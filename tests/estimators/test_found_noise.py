"""With only the data passed: the noise that every kind of fit finds, and what weights and copies mean."""

from argparse import Namespace

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import optimize, stats
from scipy.signal import lfilter

import deap_conls as dc
from deap_conls.cli.holdout import split
from deap_conls.cli.selection import Selection
from deap_conls.data.tables import Table
from deap_conls.fitting.dataset import Dataset
from deap_conls.fitting.likelihoods import Poisson

T = np.linspace(0, 4, 80)
DECAY, START = 20 * np.exp(-0.7 * T), {"A": 20, "k": 0.7}


def searched(X, y, evaluations=300, **options):
    return dc.SymbolicRegressor(max_evaluations=evaluations).fit(X, y, **options)


def drifting(rng, rows, correlation=0.8):
    return lfilter([(1 - correlation**2) ** 0.5], [1, -correlation], rng.normal(size=rows + 100))[100:]


def errors_of(fit):
    return list(fit.standard_errors.values())


@pytest.mark.parametrize("size", [np.inf, 3])
def test_counts_get_count_noise_and_no_bounds_below_zero(size, rng):
    x = rng.uniform(0, 5, 200)
    y = rng.poisson(np.exp(0.9 * x - 1) * (1 if size == np.inf else rng.gamma(size, 1 / size, 200)))
    regressor = searched({"x": x}, y)
    lower, upper = regressor.predict_interval({"x": x})
    assert regressor.noise_.loss == "poisson" and lower.min() == 0
    assert np.mean((lower <= y) & (y <= upper)) == pytest.approx(0.9, abs=0.05)
    assert regressor.noise_.is_excessive == (size < np.inf)


def test_rounded_readings_are_no_counts(rng):
    x = rng.uniform(0, 4, 100)
    y = np.round(50 + 10 * x + 8 * rng.normal(size=100))
    assert dc.fit_formula("a + b*x", x, y, loss="auto").noise.loss == "squared_error"


def test_clumping_counts_have_the_negative_binomial_likelihood(rng):
    y = rng.poisson(DECAY).astype(float)
    data = Dataset(Table(("t",), T[:, None], y), False, Poisson(clumping=0.25))
    assert data.nats(data.misfit(DECAY)) == pytest.approx(-stats.nbinom.logpmf(y, 4, 4 / (4 + DECAY)).sum())


def test_clumping_counts_are_fitted_as_statsmodels_does(rng):
    y = rng.negative_binomial(2, 2 / (2 + DECAY))
    fit = dc.fit_formula("exp(a + b*x)", T, y, loss="auto")
    family = sm.families.NegativeBinomial(alpha=fit.model.training.likelihood.clumping)
    other = sm.GLM(y, sm.add_constant(T), family).fit(scale="X2")
    np.testing.assert_allclose(
        [list(fit.parameters.values()), errors_of(fit)], [other.params, other.bse], 1e-3
    )


@pytest.mark.filterwarnings("ignore:No formula describes")
@pytest.mark.parametrize("times", [pd.date_range("2020-01-01", periods=100), np.arange(1920, 2020)])
def test_drift_against_dates_or_years_is_a_constant(times, rng):
    regressor = searched(pd.DataFrame({"when": times}), 10 + drifting(rng, 100), 500)
    assert not regressor.model_.variables and regressor.noise_.correlation == pytest.approx(0.8, abs=0.15)
    # Folds of single rows would score about 0, as each has the mean of the others.
    assert regressor._findings()[0]._scores[0] < -0.02


@pytest.mark.parametrize("noise", [0, 1])
def test_drift_does_not_swallow_a_peak(noise, rng):
    peak = 6 * np.exp(-4 * (T - 1.6) ** 2)
    regressor = searched({"t": T}, 10 + peak + noise * rng.normal(size=len(T)), 1500)
    assert (
        not regressor.noise_.correlation and np.std(regressor.predict({"t": T}) - peak) < 0.01 + 0.6 * noise
    )


def test_the_command_line_holds_out_blocks_only_under_drift(rng):
    def held_out(y):
        X = pd.DataFrame({"t": np.arange(120.0)})
        options = Namespace(holdout=None, random_state=0, group=None, time=None, classify=False, loss=None)
        return split(Selection(X, pd.Series(y), None, None, None, X[[]]), options)[1].y.index

    rows = held_out(drifting(rng, 120))
    assert len(rows) == 24 and np.sum(np.diff(rows) > 1) == 2
    assert np.sum(np.diff(held_out(3 * np.sin(np.arange(120) / 20) + rng.normal(size=120))) > 1) > 10


def test_errors_allow_for_drift_with_a_part_without_memory(rng):
    t = np.arange(600.0)
    y = 0.01 * t + drifting(rng, 600, 0.95) + 0.5 * rng.normal(size=600)
    covariance = 0.95 ** np.abs(t[:, None] - t) + 0.25 * np.eye(600)
    exact = sm.GLS(y, sm.add_constant(t), covariance).fit(cov_type="fixed scale").bse[1]
    # Pure drift would put the error at half of that.
    for time in (None, "t"):
        assert 0.75 < dc.fit_formula("a + b*t", {"t": t}, y, time=time).standard_errors["b"] / exact < 2


def test_a_known_form_has_scipys_constants_and_errors_that_follow_relative_noise(rng):
    y = DECAY * (1 + 0.1 * rng.normal(size=len(T)))
    values, textbook = optimize.curve_fit(lambda t, A, k: A * np.exp(-k * t), T, y, (20, 0.7))
    fit = dc.fit_formula("A*exp(-k*x)", T, y, START)
    np.testing.assert_allclose(list(fit.parameters.values()), values, rtol=1e-5)
    influence = np.linalg.pinv(np.column_stack([DECAY / 20, -T * DECAY]))
    np.testing.assert_allclose(errors_of(fit), np.linalg.norm(influence * 0.1 * DECAY, axis=1), rtol=0.15)
    assert 'loss="relative_error" would be more precise' in fit.summary()
    lower, upper = fit.prediction_interval([0.5, 3], 0.9)
    np.testing.assert_allclose((upper - lower) / fit.predict([0.5, 3]), 0.33, rtol=0.2)

    stated = dc.fit_formula("A*exp(-k*x)", T, y, START, loss="squared_error")
    np.testing.assert_allclose(errors_of(stated), np.sqrt(np.diag(textbook)), rtol=1e-4)
    system = dc.fit_dynamics({"x": "-k*x"}, {"t": T, "x": y})
    np.testing.assert_allclose(errors_of(system)[::-1], errors_of(fit), rtol=1e-2)


def test_every_fit_takes_auto(rng):
    y = DECAY * np.exp(0.1 * rng.normal(size=len(T)))
    stated = dc.fit_formula("A*exp(-k*x)", T, y, START, loss="relative_error").parameters["k"]
    fits = [
        dc.fit_formula("A*exp(-k*x)", T, y, START, loss="auto"),
        dc.fit_dynamics({"x": "-k*x"}, {"t": T, "x": y}, loss="auto"),
        dc.compare_formulas({"line": "a + b*x", "decay": "A*exp(-k*x)"}, T, y, loss="auto")["fit"].iloc[0],
    ]
    assert [fit.parameters["k"] for fit in fits] == pytest.approx([stated] * 3, rel=1e-4)


def test_each_target_has_its_own_kind_of_noise(rng):
    Y = {
        "u": DECAY * np.exp(0.1 * rng.normal(size=80)),
        "v": DECAY + rng.normal(size=80),
        "n": rng.poisson(DECAY),
    }
    for loss in (None, "auto"):
        fit = dc.fit_formula(dict.fromkeys(Y, "A*exp(-k*x)"), T, Y, START, loss=loss)
        assert [noise.loss for noise in fit.noise.values()] == ["relative_error", "squared_error", "poisson"]


def test_numbers_of_replicates_are_the_weights_of_weighted_least_squares(rng):
    x, replicates = rng.uniform(0, 5, 15), rng.integers(3, 13, 15)
    y = 1.3 + 2.1 * x + 0.5 * rng.normal(size=15) / np.sqrt(replicates)
    other = sm.WLS(y, sm.add_constant(x), replicates).fit()
    np.testing.assert_allclose(
        errors_of(dc.fit_formula("a + b*x", x, y, sample_weight=replicates)), other.bse
    )
    found = searched({"x": x}, y, 50, sample_weight=replicates)._outcomes["y"].fit
    np.testing.assert_allclose(sorted(errors_of(found)), sorted(other.bse), rtol=1e-3)


def test_an_imprecise_row_is_no_outlier(rng):
    x, weights = rng.uniform(0, 5, 300), np.resize([1, 30, 30], 300)
    y = 1.3 + 2.1 * x + rng.normal(size=300) / np.sqrt(weights)
    assert dc.fit_formula("a + b*x", x, y, sample_weight=weights, loss="auto").noise.loss == "squared_error"


def test_pasted_rows_buy_no_terms(rng):
    x = rng.uniform(0, 4, 20)
    y = 2 + 1.3 * x + 0.3 * rng.normal(size=20)
    pasted = searched({"x": np.tile(x, 10)}, np.tile(y, 10))
    assert pasted.model_.length == 5 and np.ptp(pasted.model_.derivative("x").predict({"x": x})) == 0
    np.testing.assert_allclose(
        pasted.predict_interval({"x": x}), searched({"x": x}, y).predict_interval({"x": x})
    )


@pytest.mark.filterwarnings("error")
def test_rounded_replicates_are_all_measurements(rng):
    x = np.repeat(np.arange(1.0, 8), 10)
    y = np.round(2.2 + 3.3 * x + 0.15 * rng.normal(size=70), 1)
    errors = sm.OLS(y, sm.add_constant(x)).fit().bse
    np.testing.assert_allclose(errors_of(dc.fit_formula("a + b*x", x, y)), errors)
    assert searched({"x": x}, y, 50)._outcomes["y"].row_count == pytest.approx(70)
