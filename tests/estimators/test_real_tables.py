"""Categories, gaps, classes, and how far to trust the result."""

import numpy as np
import pandas as pd
import pyarrow
import pytest
import sklearn
from scipy.special import expit, softmax
from sklearn.utils.estimator_checks import parametrize_with_checks

import deap_conls as dc

QUICK = {"max_evaluations": 800, "population_size": 30}


@pytest.fixture(scope="module")
def fitted():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(
        {
            "dose": rng.uniform(1, 5, 2300),
            "sex": rng.choice(["F", "M"], 2300),
            "unused": rng.normal(size=2300),
        }
    )
    y = pd.Series(1.7 * X["dose"] + 2.6 * (X["sex"] == "M") + 0.3 * rng.normal(size=2300), name="effect")
    X.loc[::3, "unused"] = np.nan
    return dc.SymbolicRegressor(**QUICK).fit(X[:300], y[:300]), X[300:], y[300:]


def test_a_category_appears_by_name_and_level(fitted):
    regressor, X, _ = fitted
    assert f"{regressor.model_:.2}" == '1.7*dose + 2.6*(sex == "M")' and regressor.model_.variables == (
        "dose",
        "sex",
    )
    with pytest.raises(ValueError, match="'sex' has the level \"X\" in row 300"):
        regressor.predict(X.assign(sex="X"))


def test_intervals_cover_and_widen_outside_the_data(fitted):
    regressor, X, y = fitted
    lower, upper = regressor.predict_interval(X, 0.9)
    assert np.mean((lower < y) & (y < upper)) == pytest.approx(0.9, abs=0.04)
    assert np.ptp(regressor.predict_interval(X[:1].assign(dose=100))) > 1.5 * np.median(upper - lower)


def test_the_ensemble_predicts_and_is_stored(fitted, tmp_path):
    regressor, X, y = fitted
    regressor.ensemble_.save(tmp_path / "e.json")
    predictions = dc.Ensemble.load(tmp_path / "e.json").predict(X)
    assert np.array_equal(predictions, regressor.ensemble_.predict(X)) and np.std(y - predictions) < 0.32


def test_one_wild_member_does_not_take_the_ensemble_with_it():
    members = [dc.Model.parse(text) for text in (*["2*x"] * 11, "exp(x)")]
    assert dc.Ensemble(members).predict({"x": [40.0]}) == pytest.approx([80])


def test_the_summary_and_the_pictures(fitted):
    regressor, X, y = fitted
    for part in (
        "effect = 1.7",
        "+/-",
        "Noise: constant",
        "for a linear model",
        "dose",
        "no better than a straight line",
    ):
        assert part in regressor.summary()
    assert "<img" in regressor._repr_mimebundle_()["text/html"]
    top, bottom = dc.plots.fit(regressor, X, y, sigma=0.3).axes
    assert (top.get_ylabel(), bottom.get_xlabel(), len(top.containers)) == ("effect", "dose", 2)


def test_gaps_follow_a_printed_rule_and_rows_without_a_target_are_counted(rng):
    x = np.append(rng.uniform(1, 5, 41), [np.nan] * 5)
    y = np.where(np.arange(46) < 2, np.nan, 3 * np.where(np.isnan(x), np.sort(x[2:41])[19], x))
    with pytest.warns(UserWarning, match="Left out 2 of 46 rows"):
        regressor = dc.SymbolicRegressor(**QUICK).fit({"x": x}, y)
    assert str(regressor.model_) == f"3*(x if known else {float(np.sort(x[2:41])[19])!r})"


def test_an_identifier_is_left_out_by_name(x):
    with pytest.warns(UserWarning, match="'name'.*identifier"):
        assert dc.SymbolicRegressor(**QUICK).fit(
            {"name": list(map(str, x)), "x": x}, 2 * x
        ).model_.variables == ("x",)
    with pytest.raises(ValueError, match="'g' has 2,000 groups"):
        dc.SymbolicRegressor(group="g").fit({"g": range(2000), "x": range(2000)}, range(2000))


def test_weak_effects_are_shrunk_and_kept(rng):
    X = rng.normal(size=(80, 10))
    y = X @ np.full(10, 0.25) + rng.normal(size=80)
    model = dc.SymbolicRegressor(**QUICK).fit(X, y).model_
    slopes = model.predict(np.eye(10)) - model.predict(np.zeros((1, 10)))
    assert len(model.variables) == 10 and np.linalg.norm(slopes) < 0.95 * np.linalg.norm(
        np.linalg.lstsq(X - X.mean(0), y)[0]
    )


def test_dicts_and_arrow_tables_are_taken_and_a_clone_keeps_its_requests(x):
    for X in ({"a": x}, pyarrow.table({"a": x})):
        assert dc.SymbolicRegressor(**QUICK).fit(X, 2 * x).predict(X) == pytest.approx(2 * x)
    with sklearn.config_context(enable_metadata_routing=True):
        twin = sklearn.clone(dc.SymbolicRegressor().set_fit_request(sample_weight=True))
        assert twin.get_metadata_routing().fit.requests["sample_weight"] is True


def test_encoded_inputs_bring_categories_to_the_toolbox(x):
    X = {"x": x, "kind": ["a", "b"] * 10}
    y = 2 * x + 3 * (np.arange(20) % 2)
    assert dc.searchFFX(dc.encode_inputs(X), y, max_bases=2).pick().predict(X) == pytest.approx(y)


@pytest.mark.usefixtures("short_finishing")
@parametrize_with_checks(
    [dc.SymbolicClassifier(max_evaluations=1, max_length=12, algorithm="ffx", functions=("add", "mul"))]
)
def test_scikit_learn_checks_of_the_classifier(estimator, check):
    check(estimator)


def test_the_log_odds_are_found_and_calibrated(rng):
    X = rng.uniform(-2, 2, (3000, 2))
    truth = expit(1.5 * X[:, 0] * X[:, 1] - 0.5)
    classifier = dc.SymbolicClassifier(**QUICK).fit(X, np.where(rng.random(3000) < truth, "yes", "no"))
    assert np.abs(classifier.predict_proba(X)[:, 1] - truth).mean() < 0.02
    np.testing.assert_allclose(classifier.predict_proba(X)[:, 1], expit(classifier.model_.predict(X)))


def test_three_classes(rng, tmp_path):
    X = rng.uniform(-2, 2, (1500, 2))
    truth = softmax(np.column_stack([2 * X, np.zeros(1500)]), axis=1)
    y = (rng.random(1500)[:, None] > truth.cumsum(axis=1)).sum(axis=1)
    classifier = dc.SymbolicClassifier(max_evaluations=10).fit(X, y)
    classifier.formulas_.save(tmp_path / "c.json")
    assert np.abs(dc.ClassFormulas.load(tmp_path / "c.json").predict_proba(X) - truth).mean() < 0.05
    assert "score of 2" in classifier.summary() and len(dc.plots.calibration(classifier, X, y).lines) == 4


def test_separable_classes_get_finite_log_odds(x):
    odds = dc.SymbolicClassifier(**QUICK).fit(x[:, None], x > 1.5).decision_function(x[:, None])
    assert ((odds > 0) == (x > 1.5)).all() and np.abs(odds).max() < 20
