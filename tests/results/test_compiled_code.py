import re

import numpy as np
import pytest
import sympy
from compiled import LANGUAGES, compiled
from helpers import random_tree
from hypothesis import given
from hypothesis import strategies as st

import deap_conls as dc
from deap_conls.trees.functions import ready_made_functions

parse = dc.Model.parse
ROWS = np.random.default_rng(0).uniform(-2, 3, (12, 2))


def assert_code_agrees(language, models, dtype="float64", tolerance=1e-8):
    rows = ROWS.astype(dtype).astype(float)
    for model, function in zip(models, compiled(language, models, dtype), strict=True):
        X = dict(zip(model.columns, rows.T, strict=False))
        expected = model.predict(X)
        # Where the input's last digits move the value, so does the order of the arithmetic.
        moved = model.predict({name: x * (1 + 1e-13) for name, x in X.items()})
        steady = np.isclose(moved, expected, rtol=1e-9, atol=0) | np.isnan(expected)
        values = np.broadcast_to(function(X), len(rows))
        np.testing.assert_allclose(
            values[steady], expected[steady], tolerance, tolerance / 1e4, err_msg=str(model)
        )


@pytest.mark.parametrize("language", LANGUAGES)
def test_code_agrees_with_predict(language):
    names = [("a", "b"), ("double", "*/ x \\"), ("pow", "M_PI"), ("T", "t"), ("t1", "Exp"), ("wp", "x" * 70)]
    models = [dc.Model.from_individual(*random_tree(seed, columns=names[seed % 6])) for seed in range(200)]
    assert_code_agrees(language, models)


@pytest.mark.parametrize("language", LANGUAGES)
@pytest.mark.parametrize(("dtype", "tolerance"), [("float64", 1e-12), ("float32", 2e-4)])
def test_every_function_and_form_is_exported(language, dtype, tolerance):
    arguments = ["a/2 - 0.1", "b", "a*b"]
    texts = [f"2 - {f.name}({', '.join(arguments[: f.arity])})" for f in ready_made_functions()]
    texts += [
        "a**-3 + b**1.5 - a**20",
        "(-2*a)**17",
        "a/0",
        "a + log(-2)",
        "min(log(a), b)",
        "-a**2",
        "2**a",
        "-3",
    ]
    texts += ["1/a + 2/a**2 - b/a**3", "-a*b - a*a*b + 1", " + ".join(f"sin({k}*a)" for k in range(1, 300))]
    assert_code_agrees(language, [parse(text, ["a", "b"]) for text in texts], dtype, tolerance * 100)


@pytest.mark.parametrize("language", LANGUAGES)
def test_levels_and_gaps(language):
    text = 'g{"a b": 1, "é\\"!": 2, missing: 3}*(x if known else 2.5) + 10*(n == 6)'
    X = {"g": ["a b", " a\N{NO-BREAK SPACE} b\t", 'é"!', ""], "x": [1.0, np.nan, 3.0, 4.0], "n": [6, 5, 6, 5]}
    first, second = compiled(language, [parse(text)] * 2)
    assert list(first(X)) == list(second(X)) == [11, 2.5, 16, 12]


@pytest.mark.parametrize("language", LANGUAGES)
def test_a_threshold_in_single_precision_keeps_each_float_on_its_side(language):
    texts = [
        f"{a} {relation} {b}" for relation in ("<", "<=", ">", ">=") for a, b in (("x", 0.7), (0.3, "x"))
    ]
    X = {
        "x": np.array(
            [np.nextafter(c, c + side) for c in np.float32([0.3, 0.7]) for side in np.float32([-1, 0, 1])],
            float,
        )
    }
    for text, function in zip(texts, compiled(language, list(map(parse, texts)), "float32"), strict=True):
        assert list(function(X)) == list(parse(text).predict(X)), text


def test_a_repeated_part_is_computed_once():
    model = parse("log(1 + x)*(1 - log(1 + log(1 + x))/(2 + log(1 + x)))")
    assert model.to_c().count("log(") == model.to_fortran().count("log(") == 2


@given(st.lists(st.integers(2, 9), min_size=2, max_size=12))
def test_a_polynomial_takes_one_product_for_each_degree(coefficients):
    model = parse(" + ".join(f"{c}*x**{k}" if k else str(c) for k, c in enumerate(coefficients)))
    expression = re.search(r"return (.*);", code := model.to_c())[1]
    for name, value in reversed(re.findall(r"double (t\d+) = (.*);", code)):
        expression = expression.replace(name, f"({value})")
    assert "pow" not in code and expression.count("*") == len(coefficients) - 1
    assert eval(expression, {"x": 2.0}) == np.polyval(coefficients[::-1], 2.0)


def test_single_precision_has_no_double():
    code = parse("exp(0.1*x)/sqrt(1 + x**2) + aq(x, x)**1.7").to_c(dtype=np.float32)
    assert "double" not in code and not re.search(r"(exp|sqrt|pow)\(|\.\d+\b|, 2\.0", code.partition("\n")[2])


@pytest.mark.parametrize(
    ("text", "arguments", "message"),
    [
        ("6.2e-110*x**41.68", {"dtype": "float32"}, "6.2e-110 is beyond the range of float32"),
        ("x", {"dtype": "float16"}, "Choose from float64, float32"),
        ("x", {"name": "sqrt"}, "cannot be the function's name"),
        ('(d in days since "2020-01-01")', {"dtype": "float32"}, "cannot hold the date"),
    ],
)
def test_what_cannot_be_exported_is_refused(text, arguments, message):
    for export in (parse(text).to_c, parse(text).to_fortran):
        with pytest.raises(ValueError, match=message):
            export(**arguments)


def test_a_function_that_the_library_lacks_is_named():
    dc.define_function("lambert", lambda u: sympy.LambertW(u))
    with pytest.raises(ValueError, match="Fortran's math library lacks a function of this model: LambertW"):
        parse("lambert(x)").to_fortran()
