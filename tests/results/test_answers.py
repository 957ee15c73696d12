"""The answers around a formula: comparisons, intervals at gaps, inverse prediction, typical groups and scores."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.metrics import r2_score
from sklearn.model_selection import KFold, cross_validate

import deap_conls as dc
from deap_conls.inference.uncertainty import Rival
from deap_conls.results.inverse import inverse

DOSES = np.repeat([0.1, 0.94, 1.88, 3.75, 7.5, 15, 30], [6, 3, 3, 3, 3, 3, 3])
LOG_LOGISTIC = "c + (d - c)/(1 + (x/e)**b)"


def search(X, y, **arguments):
    return dc.SymbolicRegressor(max_evaluations=50).fit(X, y, **arguments)


@pytest.mark.parametrize(
    "spellings",
    [
        (LOG_LOGISTIC, "a/(k + x**b) + c"),
        ("a*exp(-k*x)", "exp(c - x/tau)", "a*b**x", "a*b*exp(-k*x)"),
        ("a + b*x", dc.Model.parse("7.25 - 0.31*x")),
    ],
)
def test_spellings_of_one_family_are_equally_likely(spellings, rng):
    y = 0.5 + 7.3 / (1 + (DOSES / 3) ** 3) + 0.4 * rng.normal(size=len(DOSES))
    table = dc.compare_formulas({str(form): form for form in spellings}, {"x": DOSES}, y, restarts=6)
    assert table["probability"].tolist() == pytest.approx([1 / len(spellings)] * len(spellings), abs=1e-3)


def test_a_parameter_costs_also_where_the_best_fit_has_no_use_for_it():
    x = np.linspace(0, 5, 20)
    forms = {"two": "a*exp(-k*x) + b*exp(-m*x)", "one": "a*exp(-k*x)"}
    table = dc.compare_formulas(forms, x, 3 * np.exp(-0.7 * x))
    assert table["parameters"].to_dict() == {"one": 2, "two": 4} and table["probability"]["one"] > 0.99


def test_a_found_formula_is_refitted_with_one_value_for_a_number_that_stands_twice(rng):
    x, found = np.linspace(1, 9, 30), dc.Model.parse("2.345678*(x + 1.234567)*exp(-0.4567891*(x + 1.234567))")
    y = found.predict({"x": x}) + 0.01 * rng.normal(size=30)
    assert len(dc.compare_formulas({"found": found}, {"x": x}, y)["fit"]["found"].parameters) == 3


def test_absolute_zero_stays_fixed_in_a_found_formula(rng):
    T, found = np.linspace(0, 100, 30), dc.Model.parse("3.1e12*exp(-1800.5/(T + 273.15))/(T + 273.15)**3.6")
    y = found.predict({"T": T}) * np.exp(0.03 * rng.normal(size=30))
    row = dc.compare_formulas({"found": found}, {"T": T}, y, loss="relative_error").iloc[0]
    assert row["parameters"] == 3 and row["formula"].count("273.15") == 2


def test_a_listed_formula_has_the_digits_that_its_curve_needs():
    peak = dc.Model.parse("120 + 900*exp(-3.0712e18*(x - 6.5628e-7)**2)")
    X = {"x": np.linspace(650e-9, 662e-9, 80)}
    model = peak.refit(X, peak.predict(X)).model
    assert dc.Model.parse(f"{model:.3short}").nmse(X, peak.predict(X)) < 1e-3


def test_a_summary_survives_errors_that_overflow(rng):
    x, start = np.linspace(690, 690.1, 30), {"a": 6e299, "k": 1.0, "n": 0.0}
    y = 6e299 * np.exp(-x) * (1 + 1e-4 * rng.normal(size=30))
    fit = dc.fit_formula("a*exp(-k*x)*x**n", x, y, start, loss="relative_error", restarts=0)
    assert "Noise: relative" in fit.summary()


def test_forms_are_compared_under_the_noise_of_the_best(rng):
    x = rng.uniform(0, 5, 60)
    forms, y = {"decay": "a*exp(-x)", "line": "a + b*x"}, np.exp(-x + 0.1 * rng.normal(size=60))
    table = dc.compare_formulas(forms, x, y, loss="auto")
    assert table.index[0] == "decay" and {fit.model.loss for fit in table["fit"]} == {"relative_error"}


def test_the_band_between_two_doses_is_no_wider_than_at_both():
    doses, start = np.unique(DOSES), {"b": 3.0, "c": 0.5, "d": 7.8, "e": 3.0}
    between = np.linspace(doses[:-1], doses[1:], 9)
    curve = 0.5 + 7.3 / (1 + (DOSES / 3) ** 3)
    for seed in range(12):
        y = curve + np.random.default_rng(seed).normal(size=len(DOSES)) * np.where(DOSES > 5, 0.05, 0.6)
        fit = dc.fit_formula(LOG_LOGISTIC, DOSES, y, start, loss="squared_error", restarts=0)
        widths = np.ptp(fit.prediction_interval(between.ravel()), axis=0).reshape(between.shape)
        assert (widths < 1.3 * np.maximum(widths[0], widths[-1])).all()


def test_intervals_and_the_ensemble_take_a_gap_in_a_column_that_had_none(rng, tmp_path):
    X = pd.DataFrame({"u": rng.uniform(1, 4, 1200), "v": rng.uniform(1, 4, 1200)})
    y = (2.4 * X.u / X.v + 0.02 * rng.normal(size=1200)).to_numpy()
    regressor, new = search(X[:200], y[:200]), X[200:].assign(v=lambda rows: rows.v.where(rows.index < 400))
    regressor.ensemble_.save(tmp_path / "e.json")
    with pytest.warns(UserWarning, match="filled with its median"):
        (lower, upper), centre = regressor.predict_interval(new), regressor.predict(new)
        average = dc.Ensemble.load(tmp_path / "e.json").predict(new)
    assert 0.86 < np.mean(((lower < y[200:]) & (y[200:] < upper))[200:]) < 0.94
    np.testing.assert_array_equal(lower[:200], regressor.predict_interval(X[200:400])[0])
    np.testing.assert_allclose(average, centre, rtol=0.05)


@pytest.mark.parametrize("stated", ["sigma", "sample_weight"])
def test_the_inverse_follows_stated_errors_that_grow(stated, rng, tmp_path):
    x = np.geomspace(1, 100, 60)
    sigma = 0.1 * x
    given = sigma if stated == "sigma" else sigma**-2
    fit = dc.fit_formula("b*x", x, 2 * x + sigma * rng.normal(size=60), **{stated: given})
    found = fit.inverse([4, 160])
    assert ((found["upper"] - found["lower"]) / found["estimate"]).tolist() == pytest.approx(
        [0.2] * 2, rel=0.25
    )
    fit.model.save(tmp_path / "m.json")
    stored = dc.Model.load(tmp_path / "m.json")
    np.testing.assert_allclose(stored.predict_interval({"x": x}), fit.prediction_interval(x, 0.9))


def test_a_reading_that_only_a_rival_reaches_gets_its_estimate(rng):
    x = np.linspace(0.1, 2, 14)
    model = dc.fit_formula("V*x/(K + x)", x, 3 * x / (2 + x) + 0.01 * rng.normal(size=14)).model
    rivals = [Rival(dc.Model.parse(text).nodes, 0.1) for text in ("sqrt(x)", "0.8*x")]
    doubted = model.with_training(estimate=replace(model.training.uncertainty, rivals=rivals))
    row = inverse(doubted, 4.0, 0.95, 1, None, None).iloc[0]
    assert row["estimate"] == pytest.approx(16) and row["lower"] < 5 and "rival" in row["note"]


def test_one_unlikely_wild_rival_does_not_set_the_width_of_an_interval(rng):
    x = np.linspace(1, 2, 14)
    model = dc.fit_formula("a*x", x, 3 * x + 0.1 * rng.normal(size=14)).model

    def width(probability):
        rivals = [Rival(dc.Model.parse("exp(x)").nodes, probability)]
        doubted = model.with_training(estimate=replace(model.training.uncertainty, rivals=rivals))
        return np.ptp(doubted.predict_interval({"x": [10.0]}))

    assert width(0.02) == pytest.approx(width(0.0)) and width(0.3) > 1e4


def test_the_cross_validated_score_keeps_the_constraints():
    x = np.linspace(1, 5, 30)
    regressor = dc.SymbolicRegressor(
        max_evaluations=50, functions="add,mul", known_points=[({"x": 0}, 0)], max_length=3
    )
    summary = regressor.fit({"x": x}, 2 * x + 5).summary()
    score = float(summary.partition("Cross-validated R2: ")[2].partition(",")[0])
    assert score <= regressor.score({"x": x}, 2 * x + 5) < 0.9


def test_a_typical_group_lies_among_groups_that_differ_by_factors(rng, tmp_path):
    rates, t = np.geomspace(0.3, 30, 6), np.tile(np.geomspace(0.01, 5, 12), 6)
    y = np.exp(-rates.repeat(12) * t) + 0.002 * rng.normal(size=72)
    fit = dc.fit_formula("exp(-k*t)", {"t": t, "g": np.arange(6).repeat(12)}, y, group="g")
    fit.model.population().save(tmp_path / "m.json")
    typical = dc.Model.load(tmp_path / "m.json")
    assert np.sum(np.exp(-rates * 0.1) < typical.predict({"t": [0.1]})) == 3
    logs = np.log(rates)
    new_rates = np.exp(stats.t.interval(0.9, 5, logs.mean(), logs.std(ddof=1) * np.sqrt(7 / 6)))
    bounds = np.ravel(typical.predict_interval({"t": [0.01]}))
    assert bounds == pytest.approx(np.exp(-0.01 * new_rates[::-1]), abs=0.03)
    lower, upper = typical.predict_interval({"t": t})
    assert lower.min() > -0.01 and upper.max() < 1.01


def test_the_score_leaves_out_the_gaps_of_each_target(rng):
    X = pd.DataFrame({"a": rng.uniform(1, 3, 30)})
    Y = pd.DataFrame({"u": 2 * X.a, "v": (1 / X.a).mask(X.index % 5 == 0)})
    regressor, noisy = search(X, Y), Y + 0.05 * rng.normal(size=Y.shape)
    expected = r2_score(noisy.u, Y.u), r2_score(noisy.v.dropna(), Y.v.dropna())
    assert regressor.score(X, noisy[["v", "u"]]) == pytest.approx(np.mean(expected))


@pytest.mark.parametrize("container", [dict, pd.DataFrame])
def test_errors_of_x_by_row_go_with_their_rows_in_cross_validation(container, rng):
    X = pd.DataFrame({"x": np.linspace(1, 5, 16)})
    y, errors = 2 * X.x + 0.1 * rng.normal(size=16), container({"x": 0.01 * X.x.to_numpy()})
    folds = cross_validate(
        dc.SymbolicRegressor(max_evaluations=1),
        X,
        y,
        cv=KFold(2, shuffle=True, random_state=0),
        params={"sigma_x": errors},
        return_estimator=True,
    )
    for regressor in folds["estimator"]:
        table = regressor._outcomes["x"].rows.table
        np.testing.assert_allclose(table.sigma_x["x"], 0.01 * table.X[:, 0])


@pytest.mark.parametrize("fixed", [["b"], "b", {"b": 1.5}])
def test_compared_forms_hold_only_the_fixed_parameters_that_they_have(fixed, rng):
    x = np.linspace(1, 3, 20)
    y, candidates = 2 * x + 1 + rng.normal(0, 0.01, 20), {"line": "a*x + b", "power": "a*x**n"}
    table = dc.compare_formulas(candidates, {"x": x}, y, start={"b": 1.5}, fixed=fixed)
    assert table.loc["line", "fit"].parameters["b"] == 1.5
    assert table["parameters"].to_dict() == {"line": 1, "power": 2}


def test_whole_weights_of_counts_are_repeated_rows_in_every_front_and_in_simplify():
    x, weights = np.arange(1.0, 9), np.tile([100, 300], 4)
    y, model = 10 * x + 1, dc.Model.parse("10*x + 1")

    def scores_and_length(X, y, **noise):
        toolbox = dc.make_toolbox(X, y, iterations=0, linear_scaling=False, **noise)
        trees = [dc.Model.parse("10.3*x").to_individual(toolbox)]
        fronts = (
            dc.Front.from_population(trees, toolbox.pset, X, y, linear_scaling=False, **noise),
            dc.eaElitist(trees, toolbox, 0, 0, ngen=0)[1].front,
        )
        return [front.to_frame()["bic"][0] for front in fronts] + [model.simplify(X, y, **noise).length]

    repeated = scores_and_length({"x": x.repeat(weights)}, y.repeat(weights), loss="poisson")
    assert scores_and_length({"x": x}, y, loss="poisson", sample_weight=weights) == pytest.approx(repeated)
    assert repeated[-1] == model.length  # which eight rows alone would not support
    assert model.simplify({"x": x}, y, loss="poisson").length < model.length
