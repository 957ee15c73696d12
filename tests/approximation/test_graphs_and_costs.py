import numpy as np
import pytest
from helpers import random_tree, seeds
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import approx_fprime

import deap_conls as dc
from deap_conls.approximation.costs import Costs
from deap_conls.approximation.domain import Domain
from deap_conls.approximation.goal import Goal, Points
from deap_conls.approximation.intervals import PROVABLE, is_finite_throughout
from deap_conls.approximation.minimax import least_squares, minimax
from deap_conls.approximation.programs import Program, values_and_rounding, values_of
from deap_conls.approximation.ratios import Basis, Ratio
from deap_conls.approximation.savings import cheapest_form, neighbours
from deap_conls.trees.graphs import graph_of, steps_of

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def graph(text):
    return graph_of(dc.Model.parse(text, ["x", "y"]).nodes)


def goal_on(low, high, costs="count"):
    domain = Domain.of({"x": (low, high), "y": (low, high)}, True)
    return Goal(domain, 1e-3, None, "absolute", "max", "float64", Costs.of(costs), PROVABLE)


@pytest.mark.parametrize(
    ("text", "operations"),
    [
        ("(0.78*log(6.9/x + (y/3.7)**1.11))**(-2)", 7),
        ("log(1 + x)*(1 - log(1 + log(1 + x))/(2 + log(1 + x)))", 8),
        ("16*(x*(pi - x))/(5*pi**2 - 4*(x*(pi - x)))", 6),
        ("-exp(-x**4)", 2),
    ],
)
def test_signs_and_numbers_are_free_and_a_repeated_part_counts_once(text, operations):
    assert Costs.of("count")(graph(text)) == operations


def test_by_time_a_small_power_costs_its_products_and_another_many():
    costs = Costs.of("time")
    assert costs(graph("x**4")) == 2 and costs(graph("x**4.1")) > 10
    assert Costs.of({"/": 7, "add": 2})(graph("1/(x - 1)")) == 9
    assert Costs.of({"mul": 20, "pow": 30})(graph("x**7")) == 80


@pytest.mark.parametrize(
    ("text", "operations"),
    [
        ("2*(1/(3*x + 1))", 2),
        ("2*exp(3*x + 1)", 2),
        ("3*log(2*x + 5) + 1", 4),
        ("2*sqrt(3/x + 1)", 3),
        ("1 + 2*x + 3*x**2 + 4*x**3", 6),
        ("5*(2*x + 3*y)*(4*x + 1)", 5),
    ],
)
def test_factors_and_offsets_are_absorbed(text, operations):
    goal, X = goal_on(0.5, 2), np.random.default_rng(0).uniform(0.5, 2, (20, 2))
    cheap = cheapest_form(graph(text), goal, X[:10])
    assert goal.costs(cheap) <= operations
    np.testing.assert_allclose(values_of(cheap, X), values_of(graph(text), X), 1e-12)


def test_a_neighbour_uses_one_part_twice():
    goal, X = goal_on(0.5, 2), np.random.default_rng(0).uniform(0.5, 2, (50, 2))
    near = graph("log(1.01 + x)/(2 + log(0.99 + x))")
    others = neighbours(near, goal, Points(X, values_of(near, X)))
    assert any([own.name for own in steps_of(other)].count("log") == 1 for other in others)


def test_the_numbers_of_a_repeated_part_move_together():
    program, X = Program(graph("exp(0.3*x)/(2 + exp(0.3*x)*y**1.7)")), np.array([[0.5, 1.2], [2.0, 0.3]])
    expected = approx_fprime(program.numbers, lambda numbers: program.result(program.run(numbers, X)))
    assert expected.shape == (2, 3)
    np.testing.assert_allclose(program.jacobian(program.run(program.numbers, X), np.ones(2)), expected, 1e-5)


def test_minimax_reaches_chebyshevs_bound():
    """The best polynomial of degree 4 misses x**5 on [-1, 1] by 1/16."""
    goal, x = goal_on(-1, 1), np.linspace(-1, 1, 2001)
    points = Points(np.column_stack([x, x]), x**5)
    start, _ = least_squares(graph("0.1 + x*(0.2 + x*(0.3 + x*(0.4 + 0.5*x)))"), goal, points, 20)
    assert goal.errors(start, points).max() > 0.1
    assert goal.errors(minimax(start, goal, points, 30), points).max() == pytest.approx(1 / 16, 1e-3)


@pytest.mark.parametrize(
    ("text", "low", "high", "dtype", "is_finite"),
    [
        ("1/(x*x - x + 0.2501)", 0, 1, "float64", True),
        ("1/(x*x - x + 0.25)", 0, 1, "float64", False),
        ("1/(x - 0.123456789)", 0, 1, "float64", False),
        ("sqrt(x) + sqrt(1 - x) + x**1.7", 0, 1, "float64", True),
        ("log(x)", 0, 1, "float64", False),
        ("tan(x*y)", 0, 1.3, "float64", False),
        ("1/(1.001 + sin(x))", 0, 9, "float64", True),
        ("1/(1 + cos(x))", 0, 9, "float64", False),
        ("log(x - 0.4) if x > 0.5 else x", 0, 1, "float64", True),
        ("1/exp(x)", 0, 100, "float64", True),
        ("1/exp(x)", 0, 100, "float32", False),
        ("1/exp(-x)", 0, 100, "float32", False),
        ("6.2e-110*x**41.68", 1, 2, "float32", False),
    ],
)
def test_intervals_prove_that_there_is_no_pole(text, low, high, dtype, is_finite):
    assert is_finite_throughout(graph(text), goal_on(low, high).domain, dtype) == is_finite


@given(seeds, st.floats(-2, 2))
def test_what_is_proved_finite_is_finite(seed, low):
    drawn, domain = graph_of(dc.Model.from_individual(*random_tree(seed)).nodes), goal_on(low, low + 1).domain
    X = domain.points_with_edges(256, np.random.default_rng(0))
    is_provable = all(own.name in PROVABLE for own in steps_of(drawn))
    assert np.isfinite(values_of(drawn, X)).all() or not (
        is_provable and is_finite_throughout(drawn, domain, "float64")
    )


def test_the_bound_on_rounding_holds_and_is_not_far_off():
    X = np.random.default_rng(0).uniform(1, 2, (20_000, 2)).astype(np.float32)
    x, y = X.T
    single = (np.float32(1000.1) + x * y) - np.exp(np.float32(0.01) * x) * np.float32(999.3)
    exact, bound = values_and_rounding(
        graph("(1000.1 + x*y) - exp(0.01*x)*999.3"), X.astype(float), "float32"
    )
    assert (abs(single - exact) <= bound).all() and bound.max() < 5 * abs(single - exact).max()


def test_a_polynomial_without_any_residual_has_no_error():
    points = Points(np.linspace((-1, -1), (1, 1), 5), np.zeros(5))
    forms, error = Ratio(Basis((graph("x"),)), (1, 0), goal_on(-1, 1), points).fitted(to_beat=1.0)
    assert error == 0 and not np.any(values_of(forms[0], points.X))
