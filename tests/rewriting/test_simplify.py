import re
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import sympy
from helpers import random_tree, seeds
from hypothesis import given, settings

import deap_conls as dc
from deap_conls.data.tables import make_table
from deap_conls.fitting.task import Task
from deap_conls.rewriting.equivalents import factored
from deap_conls.rewriting.familiar import familiar
from deap_conls.rewriting.folding import folded_forms
from deap_conls.runtime.work import metered
from deap_conls.trees.evaluation import evaluate
from deap_conls.trees.nodes import Constant

parse = dc.Model.parse
EQUATION_4_8 = "x2 + x3*x4 + x4*x5 + sin(x1)"
EQUATION_4_10 = "x2 + x3*x4 + x4*x5 + sin(x1)*(5.11e-10*x5/x1 + 1)"
EQUATION_4_11 = (
    f"{EQUATION_4_8} + 8.7e-7*cos(cos(sin(0.99*x1) + exp(sin(x1)))) + 8.85e-7*cos(sin(0.79*sin(x1)"
    " + sin(exp(cos(1.61 + exp(sin(x1)))))*cos(cos(sin(cos(tan(sin(0.99*x1)) + cos(sin(0.99*x1))))^2))))"
)


@settings(max_examples=300)
@given(seeds)
def test_every_folded_form_has_the_same_values(seed):
    individual, _ = random_tree(
        seed, ("add", "sub", "mul", "div", "sqrt", "square", "exp", "log", "sin", "cos", "pow", "abs"), 12
    )
    X = np.random.default_rng(seed).uniform([0.5, -2], 2, (20, 2)).T
    expected = evaluate(individual, X, 20)
    steady = np.isclose(evaluate(individual, X * (1 + 1e-12), 20), expected, rtol=1e-9, atol=0) & (
        np.abs(expected) < 1e6
    )
    for form in folded_forms(individual, {0}):
        np.testing.assert_allclose(evaluate(form, X, 20)[steady], expected[steady], rtol=1e-7, atol=1e-9)


@pytest.mark.parametrize(
    ("text", "short"),
    [
        ("3*(2*x*(0.5*y) + 1) - 3", "3*x*y"),
        ("sin(x)^2 + cos(x)^2 + y", "y + 1"),
        ("(x*x - 1)/(x + 1)", "x - 1"),
        ("exp(2*x)*exp(x)", "exp(3*x)"),
        ("x - x", "0"),
    ],
)
def test_shortest_form(text, short):
    assert str(parse(text).simplify()) == short


def test_a_form_with_another_domain_is_refused():
    with pytest.warns(UserWarning, match="same values"):
        assert str(parse("sqrt(x)**2").simplify()) == "sqrt(x)**2"


def test_the_deadline_holds_in_a_thread():
    model, started = parse("sin(a+b)**24 + cos(a-b)**24"), time.monotonic()
    with pytest.warns(UserWarning, match="out of time"), ThreadPoolExecutor(1) as pool:
        result = pool.submit(model.simplify, timeout=0.5).result(timeout=30)
    assert result == model and result.simplification.timed_out
    while any("deadline" in thread.name for thread in threading.enumerate()):
        assert time.monotonic() < started + 30


def test_factoring_counts_work_and_not_time(monkeypatch):
    tree = parse("a*c + a*d + b*c + b*d").nodes
    factor = sympy.factor
    with metered() as meter:
        short = factored(tree, set(), 0.02)
    assert len(short) == 7 and 0 < meter.seconds < 0.02
    monkeypatch.setattr(sympy, "factor", lambda expression: time.sleep(0.05) or factor(expression))
    assert factored(tree, set(), 0.02) == short
    assert len(factored(tree, set(), meter.seconds / 2)) == len(tree)


@pytest.mark.parametrize("text", [EQUATION_4_10, EQUATION_4_11])
def test_equations_4_10_and_4_11_become_4_8(text):
    X, law = dc.problems.load("F2").X_train, parse(EQUATION_4_8)
    assert parse(text).simplify(X, law.predict(X)).to_sympy() == law.to_sympy()


def test_poly_10_comes_out_as_five_products():
    problem = dc.problems.load("Poly-10")
    found = parse(
        "0.5*((1.3*x1)*(1.53846*x2 + 0.9*x7*(1.7094*x9))"
        " + (2.1*x6)*(0.95238*x5 + x10*(0.95238*x3 + 1e-7)) + 4*x3*x4/(2 + 1e-8*x8) - 6) + 3.00001"
    )
    assert (
        found.simplify(problem.X_train, problem.y_train).to_sympy()
        == parse("x1*x2 + x3*x4 + x5*x6 + x1*x7*x9 + x3*x6*x10").to_sympy()
    )


def test_snapping_keeps_what_is_not_simple_and_reports_its_cost(rng):
    X = {"x": rng.uniform(0, 2, 300), "z": rng.uniform(0, 2, 300)}
    y = 1.377 * np.sin(2 * np.pi * X["x"]) + X["z"] / 3 + 1e-3 * rng.normal(size=300)
    model = parse("1.3*sin(6.2*x + 0.01) + 0.3*z + 0.02").simplify(X, y)
    x, z = sympy.symbols("x z")
    assert (model.to_sympy() - z / 3).as_coeff_Mul() == (
        pytest.approx(1.377, abs=1e-3),
        sympy.sin(2 * sympy.pi * x),
    )
    assert model.simplification.nmse_after == pytest.approx(model.nmse(X, y)) and "snapped" in str(
        model.simplification
    )
    assert (
        model.length
        < parse("1.3*sin(6.2*x + 0.01) + 0.3*z + 0.02").simplify(X, y, prune=False, snap=False).length
    )


def test_a_tree_with_an_infinite_number_has_an_infinite_error(x):
    assert Task(make_table(x, x)).fit([[Constant(np.inf)]], 5)[0][1] == np.inf


@pytest.mark.filterwarnings("ignore:simplify ran out", "ignore:the shorter forms")
@pytest.mark.parametrize(
    "text",
    [
        "1/(y + " * 29 + "x" + ")" * 29,
        " + ".join(f"{i}.5*sin({i}*x + y)" for i in range(300)),
        "x/9**9**9**9",
        "(((2*x)**64)**64)**64*0 + y",
    ],
    ids=["nested", "long", "tower", "powers"],
)
def test_no_formula_keeps_simplify_from_returning(text, x):
    X = {"x": x / 4, "y": x[::-1]}
    assert parse(text).simplify(X, x, timeout=0.3).length <= 2 * parse(text).length
    assert parse(text).simplify(timeout=0.3).length <= parse(text).length


def test_a_bell_curve_shows_its_centre(rng):
    x = np.linspace(0, 50, 80)
    task = Task(make_table({"x": x}, 0.001 * np.exp(x - 0.02 * x**2) + rng.normal(0, 20, 80)))
    shown = familiar(task.scored(parse("0.001*exp(x - 0.02*x**2)").nodes), task)
    assert f"{dc.Model(shown.tree, ['x']):.3}" == "268*exp(-(x - 25)**2/50)"


@pytest.mark.parametrize("text", ["0.023*(a**2*b)**0.41", "0.023*a*(b/sqrt(a))**0.41"])
def test_a_product_of_powers_shows_each_exponent(text, rng):
    X = {"a": rng.uniform(1, 9, 50), "b": rng.uniform(1, 9, 50)}
    model = dc.Model.parse(text, X)
    task = Task(make_table(X, model.predict(X) + rng.normal(0, 1e-3, 50)))
    shown = dc.Model(familiar(task.scored(model.nodes), task).tree, list(X))
    assert re.fullmatch(r"0\.023\*a\*\*0\.\d+\*b\*\*0\.41", str(shown))
    np.testing.assert_allclose(shown.predict(X), model.predict(X))
