"""Shapes, symmetries and exact ratios, and the forms that their results are written in."""

import numpy as np
import pytest

import deap_conls as dc
from deap_conls.data.tables import make_table
from deap_conls.fitting.task import Task
from deap_conls.rewriting.aliases import with_slowest_waves
from deap_conls.rewriting.familiar import other_forms, with_factors_in_levels
from deap_conls.search.deterministic.forms import digest, variable
from deap_conls.search.structure.decomposition import symmetries_of_leader
from deap_conls.trees import parsing
from deap_conls.trees.text import format_tree

parse = dc.Model.parse
T = np.linspace(0, 80, 400)


def found(X, y, evaluations=4000):
    return dc.SymbolicRegressor(max_evaluations=evaluations, population_size=40).fit(X, y).model_


@pytest.mark.parametrize("noise", [0, 0.05])
def test_a_wave_of_fifty_periods(noise, rng):
    assert f"{found({'x': T}, np.sin(4.4 * T) + noise * rng.normal(size=400)):.3}" == "sin(4.4*x)"


def test_an_alias_becomes_the_slowest_wave():
    alias = parse(f"sin({4.4 + 10 * np.pi / T[1]}*x)")
    slowest = dc.Model(with_slowest_waves(alias.nodes, make_table({"x": T}, T)), ["x"])
    np.testing.assert_allclose(slowest.predict(T + 0.05), np.sin(4.4 * (T + 0.05)), atol=1e-8)


@pytest.mark.parametrize("centre", [0, 543])
def test_a_peak_is_found_wherever_it_lies(centre, rng):
    x = np.linspace(-43, 57, 101) + centre
    model = found({"x": x}, 40 * np.exp(-((x - centre) ** 2) / 72) + 0.4 * rng.normal(size=101))
    far = np.linspace(-500, 500, 1001) + centre
    np.testing.assert_allclose(model.predict(far), 40 * np.exp(-((far - centre) ** 2) / 72), atol=0.6)


@pytest.mark.parametrize("law", ["40*exp(-(x - 543)**2/72)", "6.1*x/(23.7 + x)"])
def test_laws_are_written_as_people_write_them(law):
    x = T + 500 * ("543" in law) + 1
    assert str(found({"x": x}, parse(law).predict(x))) == law


@pytest.mark.parametrize(
    "text", ["exp(0.4*x - 0.01*x**2)", "3*sin(0.2*x)**2", "2*sin(x) + 3*cos(x)", "sin(x)*cos(x)"]
)
def test_other_forms_have_the_same_values(text):
    model, task = parse(text), Task(make_table({"x": T}, T))
    forms = list(other_forms(model.nodes, task))
    assert forms and all(np.allclose(task.predict(form), model.predict(T)) for form in forms)


def test_the_local_search_builds_a_damped_wave():
    law = parse("2.4*exp(-0.05*x)*sin(1.3*x + 0.4)")
    assert dc.searchLocal({"x": T}, law.predict(T)).pick().nmse(2 * T, law.predict(2 * T)) < 1e-16


def test_symmetries_make_a_law_of_six_variables_small(rng):
    law = parse("a*b/(c*(1 + (d - e)**2*f**2))")
    X, wider = ({name: rng.uniform(1, high, 400) for name in "abcdef"} for high in (2, 5))
    assert dc.searchSymmetries(X, law.predict(X)).pick().nmse(wider, law.predict(wider)) < 1e-16


@pytest.mark.parametrize("text", ["exp(-1.3*a) + sin(2.4*b)", "(2.5 + sin(2.4*b))*(exp(-1.3*a) + 0.4)"])
def test_separate_parts_are_found_alone(text, rng):
    X, wider = ({name: rng.uniform(0.5, high, 300) for name in "ab"} for high in (4, 9))
    front = dc.searchSymmetries(X, parse(text).predict(X), max_evaluations=8000)
    assert front.pick().nmse(wider, parse(text).predict(wider)) < 1e-16


def test_an_imitation_shows_the_symmetries_of_the_law(rng):
    X = {name: rng.uniform(0.5, 3, 200) for name in "abcd"}
    table = make_table(X, parse("a**2*(1 - cos(0.7*b*c))").predict(X))
    imitation = parse("a**2*(2.1 - 2.1*exp(-0.12*b**2*c**2))").tree_on(table)
    reduction = symmetries_of_leader(Task(table), tuple(imitation))
    (argument,) = (dc.Model(part.tree, table.names).to_sympy() for part in reduction.inputs)
    assert (str(argument), str(dc.Model(reduction.factor.tree, table.names))) == ("b*c", "a**2")


def test_an_exact_series_does_not_pass_for_a_slow_decay(rng):
    x = rng.uniform(0.5, 4, 200)
    assert f"{found({'x': x}, 0.58 * np.exp(-0.074 * x)):.6}" == "0.58*exp(-0.074*x)"


def test_a_factor_goes_into_the_constants_by_level():
    tree = with_factors_in_levels(parsing.parse('2*g{"a": 3, "b": 0.5}*x', ("g", "x"))[0])
    assert format_tree(tree) == 'g{"a": 6, "b": 1}*x'


@pytest.mark.parametrize("text", ["(1.7 + a*b**2)/(a**3 + 0.3*b + 2)", "b/sqrt(a**2 + 9 - 3*a*cos(b))"])
def test_exact_ratios_need_hardly_any_budget(text, rng):
    X, wider = ({name: rng.uniform(1, high, 300) for name in "ab"} for high in (4, 9))
    assert found(X, parse(text).predict(X), 50).nmse(wider, parse(text).predict(wider)) < 1e-14


def test_an_exact_ratio_comes_back_in_its_factors(rng):
    X, law = {name: rng.uniform(0.5, 4, 400) for name in "ab"}, parse("a/((b**2 + 0.83)*sqrt(a**2 + 2.57))")
    model = found(X, law.predict(X), 50)
    assert model.length == law.length and model.nmse(X, law.predict(X)) < 1e-20


def test_forms_that_python_hashes_alike_stay_apart():
    assert len({digest(((((variable(0), power),), 1.0),)) for power in (-1.0, -2.0)}) == 2


def test_a_saturation_beside_another_term_is_written_from_zero(rng):
    X = {"S": rng.uniform(0.2, 20, 80), "z": rng.uniform(0, 1, 80)}
    y = 6.1 * X["S"] / (2.3 + X["S"]) + 0.7 * X["z"] + rng.normal(0, 0.02, 80)
    start = "6.1 - 14/(S + 2.3) + 0.7*z"
    model = dc.SymbolicRegressor(max_evaluations=50, starting_formulas=[start]).fit(X, y).model_
    assert "6.1*S/(2.3 + S)" in f"{model:.2}" and len(model.refit(X, y).parameters) == 3


def test_a_rise_from_zero_has_one_height(rng):
    t = rng.uniform(0, 5, 60)
    y = 3.3 * (1 - np.exp(-0.9 * t)) + rng.normal(0, 0.02, 60)
    model = dc.SymbolicRegressor(max_evaluations=500).fit({"t": t}, y).model_
    assert f"{model:.2}" == "3.3*(1 - exp(-0.9*t))"


def test_a_wave_that_the_rows_do_not_resolve_gets_a_warning(rng):
    x = rng.uniform(0, 1, 30)
    with pytest.warns(UserWarning, match="fewer than two rows to a period"):
        dc.SymbolicRegressor(max_evaluations=50, starting_formulas=["sin(700.3*x)"]).fit(
            {"x": x}, np.sin(700.3 * x)
        )
