"""The noise that the estimator finds, and the choices that follow from it."""

import numpy as np
import pytest

import deap_conls as dc
from deap_conls.data.tables import make_table
from deap_conls.fitting.task import Task


def fit(x, y, evaluations=1500, sigma=None, **options):
    X = x[:, None] if np.ndim(x) == 1 else x
    return dc.SymbolicRegressor(max_evaluations=evaluations, population_size=40, **options).fit(
        X, y, sigma=sigma
    )


def test_constant_noise_is_called_constant(rng):
    x = rng.uniform(1, 5, 200)
    noise = fit(x, 2.3 * x + 0.1 * rng.normal(size=200)).noise_
    assert noise.loss == "squared_error" and noise.scale == pytest.approx(0.1, rel=0.15)


def test_outliers_are_named_and_ignored(rng):
    x = rng.uniform(1, 5, 200)
    y = 2.3 * x**2 + 0.1 * rng.normal(size=200) + 30 * np.isin(np.arange(200), (7, 50, 120))
    regressor = fit(x, y)
    assert regressor.noise_.outliers == (7, 50, 120) and f"{regressor.model_:.2}" == "2.3*x0**2"


@pytest.mark.parametrize("signs", [(1,), (1, -1)])
def test_relative_noise_over_forty_decades(signs, rng):
    x = 10 ** rng.uniform(-7, 7, 200) * rng.choice(signs, 200)
    regressor = fit(x, 2.3 * x**3 * (1 + 0.01 * rng.normal(size=200)))
    assert regressor.noise_.loss == "relative_error" and f"{regressor.model_:.2}" == "2.3*x0**3"
    lower, upper = regressor.predict_interval([[1e-5]])
    assert upper / lower == pytest.approx(1.033, abs=0.01)


def test_a_power_law_under_strong_scatter(rng):
    x = np.exp(rng.uniform(np.log(0.005), np.log(6000), 60))
    predictions = fit(x, 8 * x**0.75 * np.exp(0.7 * rng.normal(size=60))).predict([[0.01], [1], [3000]])
    np.testing.assert_allclose(np.log(predictions), np.log(8 * np.array([0.01, 1, 3000]) ** 0.75), atol=0.5)


def test_equal_rows_keep_their_number(rng):
    x = rng.integers(0, 5, 5000).astype(float)
    np.testing.assert_allclose(
        fit(x, rng.random(5000) < 0.1 + 0.2 * x).predict([[0], [4]]), [0.1, 0.9], atol=0.04
    )


def test_a_row_outside_the_domain_is_named(rng):
    x = rng.uniform(1, 5, 50_000)
    y = 3 * np.sqrt(x) + 0.005 * rng.normal(size=50_000)
    x[4321] = -1
    with pytest.warns(UserWarning, match="row 4321"):
        regressor = fit(x, y)
    assert np.isfinite(regressor.predict(x[:, None])).all() and regressor.score(x[:, None], y) > 0.99


@pytest.mark.parametrize("noise", [0, 0.05])
def test_a_rare_flag_is_found(noise, rng):
    X = np.column_stack([rng.uniform(1, 5, (50_000, 2)), np.arange(50_000) % 10_000 == 77])
    regressor = fit(X, X[:, 0] * X[:, 1] + 500 * X[:, 2] + noise * rng.normal(size=50_000))
    assert regressor.predict([[2, 3, 1]]) == pytest.approx(506, abs=0.3)


def test_a_curve_of_eleven_points_rises_and_falls(rng):
    t = np.array([0, 0.25, 0.5, 1, 2, 3.5, 5, 7, 9, 12, 24])
    y = 10 * (np.exp(-0.08 * t) - np.exp(-2 * t)) + 0.3 * rng.normal(size=11)
    start, peak, end = fit(t, y, 8000).predict([[0], [2], [24]])
    assert start + 5 < peak > end + 5


def test_large_offsets_do_not_mislead(rng):
    x = 1.7e9 + np.linspace(0, 3, 20)
    assert str(fit(x, 120 + 30 * (x - 1.7e9)).model_) == "30*(x0 - 1700000000) + 120"
    X = rng.uniform(1, 5, (50, 2))
    assert str(fit(X, 1e9 + X[:, 0] * X[:, 1]).model_) == "x0*x1 + 1000000000"


@pytest.mark.parametrize("loss", ["poisson", lambda y, f: np.mean(f - y * np.log(f))])
def test_counts(loss, rng):
    x = rng.uniform(0, 3, 300)
    regressor = fit(x, rng.poisson(np.exp(1 + x)), 20, loss=loss)
    np.testing.assert_allclose(regressor.predict([[0.5], [2.5]]), np.exp([1.5, 3.5]), rtol=0.15)


def test_a_loss_function_sees_repeated_rows_and_has_its_own_column(rng):
    def loss(y, f):
        return np.mean(np.abs(y - f))

    x = np.append(np.arange(12.0), 3)
    y = 2.3 * x + np.cos(x * x)
    front = fit(x, y, 5, loss=loss).front_
    np.testing.assert_allclose(front.to_frame()["loss"], [loss(y, model.predict(x)) for model in front])


@pytest.mark.parametrize(("input_scale", "target_scale"), [(1e160, 1), (1e-300, 1), (1, 1e160)])
def test_sizes_past_the_limit_are_refused(input_scale, target_scale, x):
    with pytest.raises(ValueError, match="must lie between"):
        fit(x * input_scale, x * target_scale)


@pytest.mark.parametrize("algorithm", ["ffx", "pge"])
def test_the_reason_for_stopping_is_true(algorithm, rng):
    x = rng.normal(size=(30, 2))
    assert fit(x, rng.normal(size=30), 50, algorithm=algorithm).logbook_.stop_reason == "max_evaluations"


def test_the_choice_is_the_fronts_also_after_saving(rng, tmp_path):
    x = rng.uniform(1, 5, 80)
    regressor = fit(x, np.log(x) + 0.05 * x * rng.normal(size=80), 20, sigma=0.05 * x)
    regressor.front_.save(tmp_path / "f.json")
    assert dc.Front.load(tmp_path / "f.json").pick() == regressor.model_ and regressor.noise_.has_sigma


def test_an_easy_noisy_law_ends_the_default_budget_early(rng):
    x = rng.uniform(1, 5, 100)
    regressor = dc.SymbolicRegressor().fit(x[:, None], 2.3 * x + 0.05 * rng.normal(size=100))
    assert regressor.logbook_.stop_reason == "settled" and f"{regressor.model_:.2}" == "2.3*x0"


def test_much_noise_keeps_the_default_budget_going_also_on_many_rows(rng, monkeypatch):
    monkeypatch.setattr("deap_conls.search.schedule.running.DEFAULT_EVALUATIONS", 12_000)
    x = rng.uniform(1, 5, 12_000)
    regressor = dc.SymbolicRegressor().fit(x[:, None], 2.3 * x + 5 * rng.normal(size=len(x)))
    assert regressor.logbook_.stop_reason == "max_evaluations"


@pytest.mark.parametrize("rows", [20, 2000])
def test_a_chance_slope_does_not_displace_the_constant(rng, rows):
    x, y = rng.normal(size=rows), rng.normal(5.3, 1, rows)
    models = [dc.Model.parse("{}*x0 + {}".format(*np.polyfit(x, y, 1))), dc.Model.parse(str(y.mean()))]
    assert dc.Front.from_models(models, x, y).pick() == models[1]


@pytest.mark.parametrize("size", [1e-70, 1e70])
def test_inputs_near_the_limits_give_the_same_form(size, rng):
    a, b = rng.uniform(1, 2, (2, 60))
    X, y = {"a": a * size, "b": b * size}, a * np.exp(-1.3 * b / a)
    model = dc.SymbolicRegressor(max_evaluations=2000).fit(X, y).model_
    assert model.nmse(X, y) < 1e-20 and model.length < 16


def test_six_planets_give_a_power_law_and_no_lucky_correction():
    distances, days = [0.389, 0.724, 1, 1.524, 5.2, 9.51], [87.77, 224.7, 365.25, 686.95, 4332.62, 10759.2]
    regressor = dc.SymbolicRegressor(max_evaluations=5000).fit({"a": distances}, days)
    assert f"{regressor.model_:.2}" == "3.7e+02*a**1.5"


def test_a_task_far_below_zero_with_tiny_sigma_has_a_constant():
    task = Task(make_table([1, 2, 3], [-1, -2, -1e6], sigma=[1e-30, 1e-30, 1]))
    assert task.constant()[0].number == pytest.approx(-1.5)


def test_under_a_found_noise_the_front_also_has_the_least_squares_fit(rng):
    x = rng.uniform(1, 5, 60)
    y = 2 * x + 1 + rng.normal(0, 0.05, 60) + 12 * (x > np.sort(x)[-7]) * (np.arange(60) % 2)
    regressor = dc.SymbolicRegressor(max_evaluations=300, functions=("add", "mul"), max_length=3).fit(
        {"x": x}, y
    )
    assert regressor.noise_.loss == "robust" and regressor.predict({"x": [5]}) == pytest.approx(11, abs=0.1)
    least = np.var(y - np.polyval(np.polyfit(x, y, 1), x)) / y.var()
    assert regressor.front_.to_frame()["train_nmse"].min() <= 1.001 * least
