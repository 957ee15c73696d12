import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.utils import estimator_checks

import deap_conls as dc

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
RNG = np.random.default_rng(0)
X = pd.DataFrame(RNG.uniform(1, 5, (80, 4)), columns=["a", "b", "c", "flow rate"])
QUICK = dc.SymbolicTransformer(2, max_evaluations=1, functions=("add", "mul"))


def test_the_features_are_short_differ_and_predict_together():
    y = 2 * X["a"] * X["b"] + 30 / X["flow rate"]
    transformer = dc.SymbolicTransformer(4, max_feature_length=4, max_evaluations=1000)
    pipeline = make_pipeline(transformer, LinearRegression()).set_output(transform="pandas")
    assert pipeline.fit(X[:60], y[:60]).score(X[60:], y[60:]) > 1 - 1e-9
    features = transformer.transform(X[:60])
    assert features.shape == (60, 4) and max(model.length for model in transformer.features_) <= 4
    assert np.abs(np.triu(features.corr(), 1)).max() <= 0.95
    for name in features:
        np.testing.assert_array_equal(dc.Model.parse(name).predict(X[:60]), features[name])


def test_categories_and_gaps():
    rows = X.assign(kind=np.array(["p", "q", "r"])[np.arange(80) % 3], c=X["c"].where(X["a"] > 1.5))
    y = X["b"] + 4 * (rows["kind"] == "q") + RNG.normal(0, 0.1, 80)
    features = dc.SymbolicTransformer(3, max_evaluations=200).fit(rows, y).transform(rows.assign(a=np.nan))
    assert LinearRegression().fit(features, y).score(features, y) > 0.99


@pytest.mark.parametrize(
    "name",
    [
        "transformer_general",
        "transformer_get_feature_names_out",
        "n_features_in_after_fitting",
        "estimators_pickle",
    ],
)
def test_scikit_learn_checks(name):
    """Those that the regressor's checks do not cover. `benchmarks/features.py --checks` runs all of them."""
    getattr(estimator_checks, f"check_{name}")("SymbolicTransformer", QUICK)
