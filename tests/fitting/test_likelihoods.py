import numpy as np
import pytest
from helpers import tree
from scipy import optimize, special, stats

import deap_conls as dc
from deap_conls.data.tables import make_table
from deap_conls.fitting.dataset import Dataset
from deap_conls.fitting.likelihoods import LIKELIHOODS, Poisson

RNG = np.random.default_rng(3)
X = np.linspace(0.2, 3, 150)
MEAN = 4 * np.exp(0.7 * X)
Y = {
    "squared_error": MEAN + RNG.normal(size=150),
    "absolute_error": MEAN + RNG.laplace(size=150),
    "robust": MEAN + RNG.standard_t(2, size=150),
    "relative_error": MEAN * np.exp(0.1 * RNG.normal(size=150)),
    "poisson": RNG.poisson(MEAN).astype(float),
    "robust_relative": MEAN * np.exp(0.1 * np.random.default_rng(4).standard_t(3, size=150)),
}


def log_densities_of_ratios(y, f):
    logs = np.log(y / f)
    return stats.t.logpdf(logs, 3, 0, stats.t.fit(logs, fdf=3, floc=0)[2]) - np.log(y)


def nats(loss, y, f):
    """By scipy.stats, at the likeliest scale."""
    return -{
        "squared_error": lambda: stats.norm.logpdf(y, f, np.sqrt(np.mean((y - f) ** 2))),
        "absolute_error": lambda: stats.laplace.logpdf(y, f, np.mean(np.abs(y - f))),
        "robust": lambda: stats.t.logpdf(y, 3, f, stats.t.fit(y - f, fdf=3, floc=0)[2]),
        "relative_error": lambda: stats.lognorm.logpdf(y, np.sqrt(np.mean(np.log(y / f) ** 2)), scale=f),
        "robust_relative": lambda: log_densities_of_ratios(y, f),
        "poisson": lambda: stats.poisson.logpmf(y, f),
        "log_loss": lambda: stats.bernoulli.logpmf(y, special.expit(f)),
    }[loss]().sum()


@pytest.mark.parametrize("loss", [*Y, "log_loss"])
def test_nats_and_slopes_are_those_of_the_distribution(loss):
    y, f = (Y[loss], MEAN) if loss in Y else ((Y["poisson"] > MEAN) * 1.0, X - 1)
    data = Dataset(make_table(X, y), False, loss)
    misfit, residuals, roots = data.weigh(f)
    # Counts that scatter more than Poisson's cost a little less than its own formula says.
    assert data.nats(misfit) == pytest.approx(nats(loss, y, f), rel=1e-2 if loss == "poisson" else 1e-3)
    step = 1e-6 * np.sin(7 * X)
    change = (data.weigh(f + step)[0] - data.weigh(f - step)[0]) / 2
    assert change == pytest.approx(-2 * np.sum(residuals * roots * step), rel=1e-2)


@pytest.mark.parametrize("clumping", [1e-4, 0.25, 100.0])
@pytest.mark.parametrize("mean", [1e-60, 1e-6, 10.0, 1e12, 1e20, 1e160, 1e250])
def test_the_deviance_of_clumping_counts_is_right_at_any_mean(clumping, mean):
    y, size = Y["poisson"] * (X > 1), 1 / clumping
    deviances = -2 * (
        stats.nbinom.logpmf(y, size, size / (size + mean)) - stats.nbinom.logpmf(y, size, size / (size + y))
    )
    if mean < 1e-3:  # SciPy's chance of a success is then too near 1
        deviances = 2 * (special.xlogy(y, y / mean) - (y + size) * np.log((y + size) / (mean + size)))
    data = Dataset(make_table(X, y), False, Poisson(clumping=clumping))
    assert data.reported_loss(np.full(len(y), mean)) == pytest.approx(deviances.mean(), rel=1e-8)


@pytest.mark.parametrize("likelihood", [*LIKELIHOODS.values(), Poisson(clumping=100.0)], ids=repr)
def test_no_far_constant_fits_better_than_the_best_one(likelihood):
    y = (Y["poisson"] > MEAN) * 1.0 if likelihood.name == "log_loss" else Y["poisson"]
    data = Dataset(make_table(X, y), False, likelihood)
    constants = np.outer([-1, 1], 10.0 ** np.arange(-305, 306, 0.1)).ravel()
    assert np.min([data.misfit(np.full(len(y), constant)) for constant in constants]) > 1 - 1e-6


@pytest.mark.parametrize("loss", Y)
def test_every_fitter_reaches_the_likeliest_constants(loss):
    y, pset = Y[loss], dc.primitive_set(["x"], ("mul", "exp"))
    best = optimize.minimize(
        lambda p: nats(loss, y, p[0] * np.exp(p[1] * X)), [4, 0.7], method="Nelder-Mead", tol=1e-4
    ).fun
    fitted = [dc.fit_formula("a*exp(b*x)", X, y, loss=loss, restarts=2).model]
    for solver in ("scipy", "compiled"):
        individual = tree("3*exp(0.5*x)", pset)
        dc.CoNLS(pset, X, y, loss=loss, solver=solver, iterations=200, linear_scaling=False)(individual)
        fitted.append(dc.Model.from_individual(individual, pset))
    assert [nats(loss, y, model.predict(X)) - best for model in fitted] == pytest.approx([0] * 3, abs=0.05)


def test_known_sigma_gives_the_errors_of_curve_fit():
    sigma = 0.1 + X
    values, covariance = optimize.curve_fit(
        lambda x, a, b: a * np.exp(b * x), X, Y["squared_error"], [4, 0.7], sigma, True
    )
    fit = dc.fit_formula("a*exp(b*x)", X, Y["squared_error"], {"a": 4, "b": 0.7}, sigma=sigma)
    np.testing.assert_allclose(list(fit.parameters.values()), values, rtol=1e-6)
    np.testing.assert_allclose(fit.covariance, covariance, rtol=1e-4)


@pytest.mark.parametrize(
    ("options", "y", "message"),
    [
        ({"loss": "poisson"}, -X, "cannot be negative"),
        ({"sigma": 0}, X, "must be positive"),
        ({"sigma": 1, "loss": "relative_error"}, X, "contradicts"),
        ({"sigma": 1, "loss": "poisson"}, X, "contradicts"),
    ],
)
def test_noise_that_cannot_be_is_refused(options, y, message):
    with pytest.raises(ValueError, match=message):
        dc.make_toolbox(X, y, **options)
    with pytest.raises(ValueError, match=message):
        dc.SymbolicRegressor(loss=options.get("loss", "auto")).fit(X[:, None], y, sigma=options.get("sigma"))
