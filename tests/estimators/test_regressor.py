import pickle
import random
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import sympy
from helpers import ROOT, noisy_rows
from sklearn.model_selection import GridSearchCV
from sklearn.multioutput import MultiOutputRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import deap_conls as dc
from deap_conls.search.evolution import LOOPS

X, Y = noisy_rows()


def quick(**options):
    return dc.SymbolicRegressor(**{"max_evaluations": 1500, "population_size": 40, **options})


@pytest.mark.usefixtures("short_finishing")
@parametrize_with_checks(
    [quick(max_evaluations=1, max_length=12)],
    expected_failed_checks=lambda _: {
        "check_sample_weight_equivalence_on_dense_data": "Weights on a measured target are precisions, not repeats."
    },
)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


def test_in_meta_estimators():
    small = quick(max_evaluations=10, max_length=10)
    search = GridSearchCV(
        make_pipeline(StandardScaler(), small), {"symbolicregressor__max_length": [1, 10]}, cv=2
    )
    assert search.fit(X, X[:, 0] * X[:, 1]).best_params_ == {"symbolicregressor__max_length": 10}
    several = pickle.loads(pickle.dumps(MultiOutputRegressor(small).fit(X, 2 * X[:, :2])))
    np.testing.assert_allclose(several.predict(X), 2 * X[:, :2])


@pytest.mark.parametrize("algorithm", ["auto", "nsga2", "standard", "offspring_selection", "ffx", "pge"])
def test_algorithms_match_columns_by_name_and_leave_global_state(algorithm):
    frame, states = (
        pd.DataFrame(X, columns=["a b", "N", "c"]),
        (random.getstate(), np.random.get_state()[1].tolist()),
    )
    # Evolution from random trees needs a population of the usual size.
    budget = {"population_size": 300, "max_evaluations": 6000} if algorithm in LOOPS else {}
    regressor = quick(algorithm=algorithm, **budget).fit(frame, Y)
    assert states == (random.getstate(), np.random.get_state()[1].tolist())
    assert regressor.score(frame[["c", "N", "a b"]], Y) > 0.85 and regressor.model_ in regressor.front_
    np.testing.assert_array_equal(
        dc.Model.parse(str(regressor.model_)).predict(frame), regressor.predict(frame)
    )


def test_scales_and_constants(x):
    assert str(quick().fit(x[:, None], np.full(20, 7)).model_) == "7"
    assert str(quick().fit(np.c_[x, 0 * x, 0 * x + 5], 2 * x).model_) == "2*x0"
    for k in (1e25, 1e12, 1e-34):
        assert quick().fit(x[:, None], k * x).predict([[3]])[0] == pytest.approx(3 * k, rel=1e-9, abs=0)


def test_noise_gets_a_constant(rng):
    assert (
        quick(max_evaluations=8000).fit(rng.normal(size=(80, 4)), rng.normal(size=80)).model_.variables == ()
    )


def test_a_row_without_a_value_is_named_and_a_wider_domain_mends_it(rng):
    x = rng.uniform(1, 9, 60)
    y, new = 3 * np.log(x) + rng.normal(0, 0.02, 60), {"x": [2.0, 0.0]}
    with pytest.warns(UserWarning, match="at position 1. They go beyond the training range of 'x'"):
        assert np.isfinite(quick().fit({"x": x}, y).predict(new)).tolist() == [True, False]
    assert np.isfinite(quick(domain={"x": (0, 9)}).fit({"x": x}, y).predict(new)).all()


def test_no_pole_between_the_rows(rng):
    x = np.r_[rng.uniform(0, 1, 30), rng.uniform(2, 3, 30)]
    y = x + 0.05 / (x - 1.5) + 0.05 * rng.normal(size=60)
    model = quick(max_evaluations=6000, starting_formulas=["x0 + 0.05/(x0 - 1.5)"]).fit(x[:, None], y).model_
    assert np.abs(model.predict(np.linspace(x.min(), x.max(), 100_001))).max() < 10


def test_what_the_user_knows(x):
    dc.define_function("sigmoid", lambda u: 1 / (1 + sympy.exp(-u)))
    y = 3 / (1 + np.exp(12 - 8 * x))
    regressor = quick(functions=("add", "mul", "sigmoid"), starting_formulas=["sigmoid(7*x0 - 11)"]).fit(
        x[:, None], y
    )
    assert str(regressor.model_) == "3*sigmoid(8*x0 - 12)"
    limited = quick(
        functions=("add", "mul", "sin"), nesting_limits={"sin": {"sin": 0}}, argument_limits={"sin": 1}
    )
    for model in limited.fit(X, np.sin(2 * np.sin(X[:, 0] + X[:, 1]))).front_:
        assert "cos" not in str(model)
        assert all(
            len(call.free_symbols) == 1 and not call.args[0].has(sympy.sin)
            for call in model.to_sympy().atoms(sympy.sin)
        )
    with pytest.raises(ValueError, match="starting formula"):
        limited.set_params(starting_formulas=["sin(sin(x0))"]).fit(X, Y)


@pytest.mark.parametrize("loss", ["absolute_error", lambda a, b: np.mean(np.abs(a - b)) ** 2])
def test_a_robust_loss_ignores_outliers(loss):
    x = np.linspace(0, 5, 60)
    y = 2.5 * x + 1.3 + 40 * np.isin(np.arange(60), [5, 11, 30, 37, 56])
    np.testing.assert_allclose(
        quick(max_evaluations=10, loss=loss).fit(x[:, None], y).predict([[0], [4]]), [1.3, 11.3], atol=0.01
    )


def test_weights_and_warm_start():
    weights = (np.arange(len(Y)) % 2).astype(float)
    assert str(quick().fit(X, np.where(weights, 3 * X[:, 0], 99), weights).model_) == "3*x0"
    regressor = quick(max_evaluations=4000, warm_start=True, pick="train_nmse").fit(X, Y)
    before = regressor.score(X, Y)
    assert regressor.set_params(max_evaluations=5).fit(X, Y).score(X, Y) >= before - 1e-9


@pytest.mark.parametrize("kind", ["template", "groups", "gaps and dates"])
def test_a_warm_start_on_more_rows_keeps_what_was_found(kind, rng):
    a, day, code = rng.uniform(0, 4, 120), np.arange(120), np.arange(120) % 3
    gappy = np.where(day % 40 == 7, np.nan, a)
    table, y, options = {
        "template": ({"a": a}, a * np.exp(-0.7 * a) * np.sin(3 * a), {"template": "a*f(a)*sin(3*a)"}),
        "groups": ({"a": a, "g": code.astype(str)}, (1 + code) * np.log(1.5 + np.sin(2 * a)), {"group": "g"}),
        "gaps and dates": (
            {"a": gappy, "day": pd.Timestamp("2020-10-01") + pd.to_timedelta(9 * day, "D")},
            np.log(1.5 + np.sin(0.02 * day * np.nan_to_num(gappy, nan=2))),
            {},
        ),
    }[kind]
    table, y = pd.DataFrame(table), y + 0.002 * rng.normal(size=120)
    later = table.iloc[45:]
    if kind == "gaps and dates":
        y[np.isnan(gappy)] = np.log(1.5 + np.sin(0.02 * day * np.nanmedian(gappy)))[np.isnan(gappy)]
        options = {
            "starting_formulas": ['log(1.5 + sin(0.0022222*a*((day in days since "2021-01-01") + 92)))']
        }
    regressor = quick(max_evaluations=3000, warm_start=True, **options).fit(later, y[45:])
    assert regressor.score(later, y[45:]) > 0.99
    assert (
        regressor.set_params(max_evaluations=1, starting_formulas=None).fit(table, y).score(table, y) > 0.99
    )


def test_large_tables_finish_on_all_rows(rng):
    big = rng.uniform(1, 2, (30_000, 2))
    y = 1.7 * big[:, 0] / big[:, 1] + 0.05 * rng.normal(size=30_000)
    model = quick(max_evaluations=30).fit(big, y).model_
    assert model.nmse(big, y) == pytest.approx(dc.fit_formula("k*x0/x1", big, y).model.nmse(big, y), rel=1e-8)


def test_a_killed_run_resumes_to_the_same_result(tmp_path):
    code = f"""
import os, deap_conls as dc
from helpers import noisy_rows
kill = lambda run: run.generation == 2 and os.kill(os.getpid(), 9)
dc.SymbolicRegressor(max_evaluations=1500, population_size=40,
                     checkpoint={str(tmp_path / "c")!r}, callbacks=kill).fit(*noisy_rows())
"""
    assert subprocess.run([sys.executable, "-c", code], cwd=ROOT / "tests").returncode == -9
    generations = []
    resumed = quick(checkpoint=tmp_path / "c", callbacks=lambda run: generations.append(run.generation)).fit(
        X, Y
    )
    assert generations[0] > 0 and resumed.front_ == quick().fit(X, Y).front_
    with pytest.raises(ValueError, match="other data"):
        resumed.fit(X, X[:, 0])


def test_errors_name_the_column_and_row():
    with pytest.raises(ValueError, match="'b' holds 'oops' in row 1"):
        quick().fit(pd.DataFrame({"a": [1, 2], "b": [1, "oops"]}), [1, 2])
    with pytest.raises(ValueError, match="Unknown algorithm"):
        quick(algorithm="magic").fit(X, Y)
