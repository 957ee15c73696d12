import numpy as np
import pytest

import deap_conls as dc
from deap_conls import complexity
from deap_conls.trees.functions import BUILT_IN

parse = dc.Model.parse


def test_figure_4_2():
    polynomial, nested = parse("7*x^2 + 3*x + 5"), parse("exp(sin(sqrt(x)))")
    measures = (complexity.length, complexity.visitation_length, complexity.variables, complexity.recursive)
    assert [measure(polynomial) for measure in measures] == [10, 32, 2, 17]
    assert [measure(nested) for measure in measures] == [4, 10, 1, 2**256]


def test_recursive_rules():
    assert complexity.recursive(parse("exp(exp(exp(exp(exp(x)))))*x")) == 1e299
    assert complexity.recursive(parse("sin(x)"), {"sin": lambda c: c + 1}) == 3
    assert [complexity.recursive(parse(text)) for text in ("x**4", "x**0.25", "x**x")] == [16, 16, 16]
    for name, function in BUILT_IN.items():
        assert 2 <= complexity.recursive(parse(f"{name}({', '.join('xy'[: function.arity])})")) <= 18


def test_order_of_nonlinearity():
    X = {"x": np.linspace(-1, 1, 50), "y": np.linspace(1, 2, 50)}
    orders = [
        complexity.order_of_nonlinearity(parse(text), X)
        for text in ("3", "x + y/2", "x*y*x", "(x*y)**3", "exp(x)", "1/x")
    ]
    # exp's Chebyshev coefficients on [-1, 1] are 2 I_n(1): 3.2e-6 at n = 7, and 2.0e-7 at n = 8.
    assert orders == [0, 1, 3, 6, 7, 100]


def test_functional():
    x = np.linspace(0, 4 * np.pi, 200)
    assert [complexity.functional(parse(text), {"x": x}) for text in ("2*x", "(x - 3)**2", "sin(x)")] == [
        0,
        1,
        4,
    ]


def test_symbols():
    assert complexity.symbol_analysis(parse("x1 + sin(x2 + 5)")) == {
        "trigonometric": 4,
        "exponential": 0,
        "power": 0,
    }
    assert complexity.symbol_analysis(parse("log((x1 + x2)**2)")) == {
        "trigonometric": 0,
        "exponential": 5,
        "power": 4,
    }
    assert complexity.variable_frequencies([parse("x + x*y")]) == pytest.approx({"x": 2 / 3, "y": 1 / 3})
