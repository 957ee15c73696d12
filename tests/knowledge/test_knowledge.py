import random

import numpy as np
import pint
import pytest
from helpers import random_tree, seeds
from hypothesis import given

import deap_conls as dc
from deap_conls.data.tables import make_table
from deap_conls.fitting.task import Task
from deap_conls.knowledge.ranges import ranges_in
from deap_conls.knowledge.statement import Knowledge
from deap_conls.knowledge.units import Units

parse = dc.Model.parse


def fit(X, y, evaluations=1500, **options):
    return dc.SymbolicRegressor(max_evaluations=evaluations, population_size=30, **options).fit(X, y)


@given(seeds)
def test_ranges_hold_every_value_and_slope(seed):
    model = dc.Model.from_individual(*random_tree(seed))
    low, high = np.sort(np.random.default_rng(seed).uniform(-2, 2, (2, 2)), axis=0)
    X, step = np.random.default_rng(0).uniform(low, high - [1e-6, 0], (200, 2)), np.array([1e-6, 0])
    value, slope = ranges_in(model.nodes, low[None], high[None], along=0)
    if np.isfinite(value).all():
        values, rounding = model.predict(X), 1e-9 * (1 + np.abs(value).max())
        slopes = (model.predict(X + step) - values) / 1e-6
        assert (value[0] - rounding <= values).all() and (values <= value[1] + rounding).all()
        assert not ((slopes < slope[0] - 1e4 * rounding) | (slopes > slope[1] + 1e4 * rounding)).any()


@pytest.mark.parametrize(
    ("text", "rises"),
    [
        ("x/(1 + x)", True),
        ("sqrt(x)", True),
        ("x**3 - 3*x**2 + 3.2*x", True),
        ("x - 0.001*exp(-1e9*(x - 1.2345)**2)", False),
        ("-1/(x - 1.2345)", False),
    ],
)
def test_a_direction_is_proved_and_not_sampled(text, rises):
    task = Knowledge(monotonic={"x": 1}).applied_to(Task(make_table({"x": [0, 1, 5]}, [0, 1, 2])))
    assert task.keeps_constraints(parse(text).nodes) is rises


def test_every_formula_on_the_front_keeps_the_shape(rng, tmp_path):
    x, grid = rng.uniform(0, 5, 40), np.linspace(0, 50, 5001)
    y = np.abs(3 * (1 - np.exp(-x)) + 0.2 * rng.normal(size=40))
    regressor = fit(
        {"x": x},
        y,
        monotonic={"x": 1},
        target_bounds=(0, 4),
        known_points=[({"x": 0}, 0)],
        domain={"x": (0, 50)},
    )
    regressor.model_.save(tmp_path / "m.json")
    for model in (
        *regressor.front_,
        dc.Model.load(tmp_path / "m.json").simplify({"x": x}, y),
        regressor.ensemble_,
    ):
        values = model.predict({"x": grid})
        assert np.diff(values).min() > -1e-12 and values.max() <= 4 and abs(values[0]) < 1e-8
    assert regressor.score({"x": x}, y) > 0.85


def test_constants_are_fitted_under_the_constraints(x):
    task = Knowledge(target_bounds=(0, None), domain={"x": (0, 2)}).applied_to(
        Task(make_table({"x": x}, 2.1 * x - 0.1))
    )
    mended = dc.Model(task.constraints.mended(task, parse("2.1*x - 0.1").nodes), ["x"])
    assert 0 <= mended.predict([0])[0] < 1e-3 and mended.nmse(x, 2.1 * x - 0.1) < 2e-3


def test_the_toolbox_keeps_a_direction(x):
    random.seed(0)
    toolbox = dc.make_toolbox(
        {"x": x},
        x + np.sin(9 * x) / 3,
        ("add", "mul", "sin"),
        max_length=9,
        solver="compiled",
        monotonic={"x": 1},
    )
    front = dc.eaElitist(toolbox.population(n=40), toolbox, 1, 0.25, 2)[1].front
    assert len(front) and all(np.diff(model.predict(np.linspace(1, 2, 999))).min() >= 0 for model in front)


def test_a_required_variable_changes_the_prediction(x, rng):
    w = rng.uniform(0, 1, 20)
    for model in fit({"x": x, "w": w}, 2 * x + 0.1 * rng.normal(size=20), 300, required=["w"]).front_:
        assert not np.allclose(
            model.predict({"x": x, "w": w}), model.predict({"x": x, "w": w[::-1]}), rtol=0, atol=1e-7
        )


def test_the_formula_is_in_the_users_units(rng):
    X = {"m": rng.uniform(1, 5, 8), "c": rng.uniform(1, 5, 8), "T": rng.uniform(-20, 90, 8)}
    y = X["m"] * X["c"] * (X["T"] + 273.15) / 1000
    model = fit(X, y, units={"m": "g", "c": "J/(g*K)", "T": "°C"}, target_unit="kJ").model_
    assert model.predict({"m": [100], "c": [2], "T": [500]}) == pytest.approx(154.63)


def test_a_hidden_constant_gets_its_unit(x):
    ((number, unit),) = fit({"t": x}, 4.905 * x**2, units={"t": "s"}, target_unit="m").model_.constant_units()
    assert number == 4.905 and pint.Unit(unit) == pint.Unit("m/s**2")


@pytest.mark.parametrize(
    ("text", "dimensional"),
    [("v*t", 0), ("v*t + t", None), ("v*t + 2*t", 1), ("v*t*exp(t)", None), ("2*sin(3*t)", 2)],
)
def test_units_agree_or_cost_a_constant(text, dimensional):
    assignment = Units({"v": "m/s", "t": "s"}, "m").assign(parse(text).nodes)
    assert (assignment and assignment.dimensional) == dimensional


def test_a_template_is_filled_and_read_by_name(rng):
    X = {name: rng.uniform(1, 3, 200) for name in "Tpq"}
    regressor = fit(
        X,
        2 * np.exp(-1.3 / X["T"]) / (1 + 0.7 * X["p"]) + np.sin(X["q"]),
        6000,
        template="c*f(T)/(1 + K*p) + g(q)",
    )
    assert regressor.parameters_["K"] == pytest.approx(0.7) and str(regressor.holes_["g"]) == "sin(q)"


def test_a_hole_may_stand_twice(rng):
    X = {name: rng.uniform(1, 3, 100) for name in "ab"}
    model = dc.searchTemplate(
        "f(a)*b - f(b)", X, X["b"] / (X["a"] + 2) - 1 / (X["b"] + 2), max_evaluations=3000
    ).pick()
    assert model.predict({"a": [8], "b": [-1]}) == pytest.approx(-1.1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"units": {"x": "blorp"}}, "Unknown unit 'blorp'"),
        ({"units": {"x": "m**9**9**9"}}, "Unknown unit"),
        ({"units": {"z": "m"}}, "names 'z'"),
        ({"monotonic": {"x": 2}}, "1 for rising"),
        ({"template": "f(x"}, "cannot be parsed"),
        ({"template": "__import__('os')"}, "cannot be parsed"),
        ({"target_bounds": (1, 0)}, "contradict"),
        ({"target_bounds": (0, 9), "known_points": [({"x": 0}, -1)]}, "contradict"),
        ({"monotonic": {"x": 1}, "known_points": [({"x": 0}, 2), ({"x": 1}, 1)]}, "contradict"),
        ({"template": "2*x", "known_points": [({"x": 0}, 1)]}, "No formula was found"),
    ],
)
def test_what_cannot_be_is_refused(options, message, x):
    with pytest.raises(ValueError, match=message):
        fit({"x": x}, x, 50, **options)


def test_data_that_contradicts_a_constraint_gets_a_warning(x):
    with pytest.warns(UserWarning, match="falls with 'x'"):
        assert (
            np.diff(fit({"x": x}, -x + 0.01 * np.sin(50 * x), 50, monotonic={"x": 1}).predict({"x": x})).min()
            >= 0
        )
