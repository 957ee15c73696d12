import numpy as np
import pytest
import statsmodels.api as sm
from statsmodels.robust.scale import HuberScale

import deap_conls as dc

RNG = np.random.default_rng(0)
x = RNG.uniform(0, 4, 400)
y = 1 + 2 * x + RNG.standard_t(3, len(x))
DESIGN = sm.add_constant(x)


def pinball(residuals, share):
    return np.mean(residuals * (share - (residuals < 0)))


def test_huber_agrees_with_statsmodels():
    fit = dc.fit_formula("a + b*x", {"x": x}, y, loss="huber")
    reference = sm.RLM(y, DESIGN).fit(scale_est=HuberScale(1.345))
    np.testing.assert_allclose(list(fit.parameters.values()), reference.params, rtol=1e-3)
    np.testing.assert_allclose(list(fit.standard_errors.values()), reference.bse, rtol=0.1)


def test_huber_is_not_moved_by_how_far_an_outlier_lies():
    fits = [dc.fit_formula("a + b*x", {"x": x}, y + far * (x > 3.9), loss="huber") for far in (1e2, 1e7)]
    assert fits[0].parameters == pytest.approx(fits[1].parameters, rel=1e-3)


@pytest.mark.parametrize("share", [0.1, 0.5, 0.9])
def test_a_quantile_agrees_with_statsmodels(share, tmp_path):
    fit = dc.fit_formula("a + b*x", {"x": x}, y, loss=("quantile", share))
    reference = sm.QuantReg(y, DESIGN).fit(share)
    assert pinball(y - fit.model.predict({"x": x}), share) <= pinball(reference.resid, share) * (1 + 1e-5)
    np.testing.assert_allclose(list(fit.standard_errors.values()), reference.bse, rtol=0.35)
    fit.model.save(tmp_path / "m.json")
    assert dc.Model.load(tmp_path / "m.json").loss == ("quantile", share)
    lower, upper = fit.model.predict_interval({"x": x})
    assert np.mean((lower < y) & (y < upper)) == pytest.approx(0.9, abs=0.04)


@pytest.mark.parametrize("loss", ["huber", ("quantile", 0.5)])
def test_errors_follow_noise_that_grows(loss):
    """The intercept is known from the quiet rows, far better than even noise would allow."""
    growing = 1 + 2 * x + (0.05 + 0.5 * x) * np.random.default_rng(1).normal(size=len(x))
    fit = dc.fit_formula("a + b*x", {"x": x}, growing, loss=loss)
    assert fit.standard_errors["a"] < 0.7 * sm.QuantReg(growing, DESIGN).fit(0.5, vcov="iid").bse[0]


@pytest.mark.parametrize("solver", ["scipy", "compiled"])
@pytest.mark.parametrize("loss", ["huber", ("quantile", 0.9)])
def test_the_toolbox_fits_what_fit_formula_does(loss, solver):
    pset = dc.primitive_set(["x"])
    tree = dc.Model.parse("0.3*x + 0.3").to_individual(pset)
    dc.CoNLS(pset, x, y, loss=loss, solver=solver, iterations=100, linear_scaling=False)(tree)
    expected = dc.fit_formula("a + b*x", {"x": x}, y, loss=loss).model.predict({"x": x})
    np.testing.assert_allclose(dc.Model.from_individual(tree, pset).predict(x), expected, atol=0.03)


def test_the_search_finds_a_quantile_that_is_not_parallel_to_the_mean():
    spreading = 2 * x + x * np.random.default_rng(1).normal(size=len(x))
    regressor = dc.SymbolicRegressor(loss=("quantile", 0.9), max_evaluations=1000).fit({"x": x}, spreading)
    assert np.mean(spreading < regressor.predict({"x": x})) == pytest.approx(0.9, abs=0.015)
    slope = sm.QuantReg(spreading, x).fit(0.9).params[0]
    np.testing.assert_allclose(regressor.predict({"x": [1, 3]}), [slope, 3 * slope], rtol=0.01)


@pytest.mark.parametrize("loss", [("quantile", 90), ("quantile", "0.9"), ("quantile",), ("huber", 1.0)])
def test_a_wrong_setting_is_refused(loss):
    with pytest.raises(ValueError, match="quantile"):
        dc.fit_formula("a*x", {"x": x}, y, loss=loss)
