"""Formulas with kinks and jumps in exports, constraints, units, derivatives, rounded text and files."""

import ctypes
import shutil
import warnings

import numpy as np
import pandas as pd
import pytest
import sympy
from helpers import SAMPLES, seeds
from hypothesis import given, settings
from results.test_exports import by_sympy, compiled
from stored_searches import fitted

import deap_conls as dc
from deap_conls.data.tables import make_table
from deap_conls.fitting.task import Task
from deap_conls.knowledge.statement import Knowledge
from deap_conls.knowledge.units import Units


def parse(text):
    return dc.Model.parse(text, ["a", "b"])


# They include each place itself, and rows on which the case that is not taken has no value.
ROWS = np.array([[a, b] for a in (-1.0, 0.0, 1.5, 2.0, 2.5, 7.0) for b in (-2.0, 0.0, 3.0)])
WITH_GAPS = np.where(ROWS == 7, np.nan, ROWS)
FORMULAS = {
    "1.2*a if a < 1.5 else 3.1 if a <= 2.5 else 0.7*log(a - 2.5)": ROWS,
    "(1.1*sqrt(-a) if a <= 0 else 1.3/a) if b > 0 else 2.2*(a >= 2)*b": ROWS,
    "0.4 + (2.1*(a - 1.7)**1.3 if a > 1.7 else 0)*b": ROWS,
    "1.4*sqrt(max(a - 2, 0)) + max(a - b, 0)**1.7 + min(0.6*a, abs(b - 3))": ROWS,
    "1.5*b if (a if known else 2) < 2 else 0.3*log((a if known else 2) - 1.9) + max((a if known else 2), b)": WITH_GAPS,
}


def by_spreadsheet(model, X):
    functions = {"IF": lambda test, a, b: a if test else b, "ISNUMBER": np.isfinite, "LN": np.log}
    functions |= {"POWER": np.power, "SQRT": np.sqrt, "ABS": abs, "MIN": min, "MAX": max}
    with np.errstate(all="ignore"):
        return [eval(model.to_spreadsheet()[1:], functions | {"A2": a, "B2": b}) for a, b in X]


@pytest.mark.parametrize(("text", "X"), FORMULAS.items(), ids=range(len(FORMULAS)))
def test_exports_agree_at_places_at_gaps_and_where_the_other_case_has_no_value(text, X, tmp_path):
    model, namespace = parse(text), {}
    used = X[:, : len(model.variables)]
    exec(model.to_numpy(), namespace)
    with warnings.catch_warnings(action="error"):
        forms = [namespace["model"](*used.T), by_spreadsheet(model, X)]
    with np.errstate(all="ignore"):
        forms += [by_sympy(model, X), dc.Model.from_sympy(model.to_sympy(), model.columns).predict(X)]
    if X is ROWS:
        forms.append([float(model.to_sympy().subs({"a": a, "b": b})) for a, b in X])
    if shutil.which("cc"):
        function = compiled(model, tmp_path, [ctypes.c_double] * len(model.variables))
        forms.append([function(*row) for row in used])
    for values in forms:
        np.testing.assert_allclose(values, model.predict(X), rtol=1e-12, equal_nan=False)


@pytest.mark.parametrize(("text", "X"), FORMULAS.items(), ids=range(len(FORMULAS)))
def test_jax_and_torch_agree_and_have_finite_gradients(text, X):
    jax = pytest.importorskip("jax")
    pytest.importorskip("torch")
    jax.config.update("jax_enable_x64", True)
    model = parse(text)
    (function, constants), module = model.to_jax(), model.to_torch()
    for values in function(constants, X), module(X).detach():
        np.testing.assert_allclose(values, model.predict(X), rtol=1e-12, equal_nan=False)
    assert np.isfinite(jax.grad(lambda c: function(c, X).sum())(constants)).all()
    # Beside the places, the slopes are those of finite differences.
    X = np.nan_to_num(X) + np.array([0.01, 0.03])
    module(X).sum().backward()
    steps = 1e-7 * np.eye(len(constants))
    slopes = [(function(constants + h, X) - function(constants - h, X)).sum() / 2e-7 for h in steps]
    for gradient in module.constants.grad, jax.grad(lambda c: function(c, X).sum())(constants):
        np.testing.assert_allclose(gradient, slopes, rtol=1e-5, atol=1e-6)


def test_a_chain_of_conditions_is_one_piecewise_and_one_brace():
    model, a = parse("2*a if a < 1 else 3 if a <= 4 else b if b > 0 else 5"), sympy.Symbol("a")
    assert [condition for _, condition in model.to_sympy().args][:2] == [a < 1, a <= 4]
    assert model.to_latex() == (
        r"\begin{cases} 2 a & \text{if } a < 1 \\ 3 & \text{if } 1 \le a \le 4 \\ "
        r"b & \text{else if } b > 0 \\ 5 & \text{otherwise} \end{cases}"
    )


def test_rounding_keeps_the_place_of_a_jump_but_not_that_of_a_kink():
    jump = parse("1097.75 if a < 1898.5 else 849.97 + b")
    assert f"{jump:.3}" == "1.1e+03 if a < 1898.5 else 850 + b" and "1898.5" in jump.to_latex(3)
    assert f"{parse('a if a < 1898.5 else b'):.3}" == "a if a < 1898.5 else b"
    assert f"{parse('2*a*b if a < 1.23456 else 2.46912*b'):.3}" == "2*a*b if a < 1.23 else 2.47*b"


def test_a_factor_that_rounds_to_one_is_not_shown():
    model = parse("-1.0002*exp(1.0003*a) - 0.9999*b")
    assert f"{model:.3}" == "-exp(a) - b" and model.to_latex(3) == "-e^{a} - b"
    assert f"{model:.5}" == str(model)


@pytest.mark.parametrize(
    ("text", "slope"),
    [
        ("2*max(a - 3, 0)", "2 if a > 3 else 0"),
        ("min(2*a, 5)", "2 if a < 2.5 else 0"),
        ("sqrt(max(a, 0))", "0.5/sqrt(max(a, 0)) if a > 0 else 0"),
        ("a**2 if a < 1 else b", "2*a if a < 1 else 0"),
        ("exp(max(b, 1))", "0"),
    ],
)
def test_the_derivative_goes_by_cases(text, slope):
    assert str(parse(text).derivative("a")) == slope


def keeps(text, **knowledge):
    task = Task(make_table({"a": [0, 1, 5], "b": [-1, 0, 1]}, [0, 1, 2]))
    return Knowledge(**knowledge).applied_to(task).keeps_constraints(parse(text).nodes)


@pytest.mark.parametrize(
    ("text", "rises"),
    [
        ("a if a < 2 else a + 1", True),
        ("a if a < 2 else a - 1e-6", False),
        ("a - 1e-6*(a > 2)", False),
        ("a + (a <= 2) - (a < 2)", False),
        ("a if a < 5 else 0", False),
        ("a if a < 6 else 0", True),
        ("2*a + exp(b) if a < 1.5 else 3 + exp(b)", True),
        ("0 if a < 2 else sqrt(a - 2)", True),
        ("a if a < 2 else a + b + 1.001", True),
        ("a if a < 2 else a + b + 0.999", False),
        ("a if b < 0 else 2*a - 9", True),
        ("(a if a < 2 else 3) if b < 0 else (a if a < 4 else 3.99)", False),
        ("a - 0.001*(a > b + 3)", False),
        ("max(2*a, a + 3) - 0.5*a", True),
        ("min(2*a, a + 3) - 1.001*a", False),
    ],
)
def test_a_direction_holds_across_jumps(text, rises):
    assert keeps(text, monotonic={"a": 1}) is rises
    assert keeps(f"-({text})", monotonic={"a": -1}) is rises


@settings(max_examples=25)
@given(seeds)
def test_lines_by_pieces_are_proved_to_rise_exactly_if_they_do(seed):
    rng = np.random.default_rng(seed)
    lines = [f"{rng.uniform(-0.1, 1)}*a + {level + rng.normal()}" for level in (0, 2, 4)]
    text = f"{lines[0]} if a < 1.25 else {lines[1]} if 3.5 >= a else {lines[2]}"
    grid = np.array([0, 1.25 - 1e-9, 1.25, 3.5, 3.5 + 1e-9, 5])
    assert keeps(text, monotonic={"a": 1}) == (np.diff(parse(text).predict({"a": grid})) >= 0).all()


@pytest.mark.filterwarnings("ignore:The data contradicts")
def test_bounds_and_known_points_hold_piece_by_piece():
    text = "1/(3 - a) if a < 2 else sqrt(a - 2)"
    assert keeps(text, target_bounds=(0, 1.8)) and not keeps(text, target_bounds=(1e-9, 1.8))
    assert keeps(text, known_points=[({"a": 2}, 0)]) and not keeps(text, known_points=[({"a": 2}, 1)])
    assert keeps("1 if a < b else 2", target_bounds=(1, 2))


@pytest.mark.parametrize(
    ("text", "dimensional"),
    [
        ("a if b < 2 else 3*a", 1),
        ("a if a < 2*b else 0", 1),
        ("a*(2 > b)", 1),
        ("max(a - 2, 0)", 1),
        ("min(a, 2*b)", 1),
        ("a if a < b else 2*a", None),
        ("a if b < 2 else b", None),
        ("a < 2", None),
        ("max(a, b)", None),
    ],
)
def test_compared_sides_and_cases_agree_in_their_units(text, dimensional):
    assignment = Units({"a": "m", "b": "s"}, "m").assign(parse(text).nodes)
    assert (assignment and assignment.dimensional) == dimensional


LAW = "2*b if a < 2.4 else 9 - a"


def test_the_samples_with_conditions_open():
    model = dc.Model.load(SAMPLES / "model-thresholds-v4.json")
    assert str(model) == LAW and dc.Front.load(SAMPLES / "front-thresholds-v4.json").pick() == model
    band = model.predict_interval({"a": [2.0, 3.0], "b": [1.5, 1.5]})
    np.testing.assert_allclose(band, [[2.98, 5.98], [3.02, 6.02]], atol=0.002)


def test_a_search_with_conditions_resumes_without_its_cache_and_then_from_it(tmp_path):
    path = shutil.copy(SAMPLES / "checkpoint-thresholds-v4.json", tmp_path)
    # This budget has long been spent, so nothing is found anew.
    with pytest.warns(UserWarning, match="cache is discarded"):
        assert str(fitted("thresholds", max_evaluations=1, checkpoint=path).model_) == LAW
    with warnings.catch_warnings(action="error"):
        assert str(fitted("thresholds", max_evaluations=3000, checkpoint=path).model_) == LAW
        assert str(fitted("thresholds", max_evaluations=3100, checkpoint=path).model_) == LAW


def test_a_warm_start_keeps_a_jump_on_its_date_when_the_dates_count_from_another_day():
    X = pd.DataFrame({"day": pd.date_range("2021-03-01", periods=90)})
    y = np.where(X["day"] < "2021-05-01", 1.9, 5.1) + 0.1 * np.random.default_rng(0).normal(size=90)
    start = '2.1 if (day in days since "2021-03-01") < 50 else 5.5'
    regressor = dc.SymbolicRegressor(max_evaluations=10, starting_formulas=[start], warm_start=True).fit(X, y)
    regressor.set_params(starting_formulas=None).fit(X[40:], y[40:])
    assert f"{regressor.model_:.2}" == '1.9 if (day in days since "2021-04-01") < 29.5 else 5.1'
    assert np.abs(regressor.ensemble_.predict(X[40:]) - y[40:]).max() < 0.4
