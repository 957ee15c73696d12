import ctypes
import re
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest
import sympy
from helpers import random_tree, seeds
from hypothesis import given
from matplotlib.mathtext import MathTextParser

import deap_conls as dc

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
parse = dc.Model.parse
ROWS = np.random.default_rng(0).uniform(-2, 3, (12, 2))


def by_numpy(model, X):
    namespace = {}
    exec(model.to_numpy(), namespace)
    return namespace["model"](*(X[:, model.columns.index(name)] for name in model.variables))


def by_sympy(model, X):
    return sympy.lambdify([sympy.Symbol(name) for name in model.columns], model.to_sympy(), "numpy")(*X.T)


def by_spreadsheet(model, X):
    functions = {
        "LN": np.log,
        "POWER": np.power,
        "MIN": np.minimum,
        "MAX": np.maximum,
        "ATAN": np.arctan,
        "ASIN": np.arcsin,
        "NA": lambda: np.nan,
    }
    functions |= {
        name.upper(): getattr(np, name)
        for name in ("exp", "sin", "cos", "tan", "tanh", "sqrt", "abs", "sign")
    }
    return eval(model.to_spreadsheet()[1:], functions | {"A2": X[:, 0], "B2": X[:, -1]})


def assert_agrees(model, values, X=ROWS):
    expected = model.predict(X)
    # Where the input's last digits move the value, so does the order of the arithmetic.
    steady = np.isclose(model.predict(X * (1 + 1e-13)), expected, rtol=1e-9, atol=0) | np.isnan(expected)
    np.testing.assert_allclose(
        np.broadcast_to(values, len(X))[steady], expected[steady], rtol=1e-8, atol=1e-12, err_msg=str(model)
    )


@pytest.mark.parametrize("form", [by_numpy, by_sympy, by_spreadsheet])
@given(seeds)
def test_forms_agree_with_predict(form, seed):
    model = dc.Model.from_individual(*random_tree(seed))
    assert_agrees(model, form(model, ROWS))


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
def test_c_agrees_with_predict(tmp_path):
    names = [("a", "b"), ("double", "*/ x \\"), ("pow", "M_PI")]
    models = [dc.Model.from_individual(*random_tree(seed, columns=names[seed % 3])) for seed in range(200)]
    sources = [model.to_c(f"f{i}") for i, model in enumerate(models)]
    helpers = sorted(
        {line for source in sources for line in source.splitlines() if line.startswith("static")}
    )
    (tmp_path / "m.c").write_text(
        "\n".join([*helpers, *(re.sub(r"(?m)^static.*", "", source) for source in sources)])
    )
    subprocess.run(
        ["cc", "-std=c99", "-shared", "-fPIC", "m.c", "-o", "m.so", "-lm"], cwd=tmp_path, check=True
    )
    library = ctypes.CDLL(str(tmp_path / "m.so"))
    for i, model in enumerate(models):
        function = getattr(library, f"f{i}")
        function.restype = ctypes.c_double
        assert_agrees(
            model,
            [
                function(*(ctypes.c_double(row[model.columns.index(v)]) for v in model.variables))
                for row in ROWS
            ],
        )


@pytest.mark.parametrize("name", ["N", "S", "E", "I", "pi", "e", "gamma", "sin", "lambda", "numpy"])
def test_trap_1_names_that_sympy_knows(name):
    model = parse(f"2*`{name}`")
    assert model.predict({name: [3]}) == by_numpy(model, np.array([[3]])) == 6
    assert model.to_sympy() == 2 * sympy.Symbol(name)


def test_trap_2_similar_names_stay_distinct():
    frame = pd.DataFrame({"a_b": [2], "a b": [5]})
    assert parse("`a b` - a_b").predict(frame) == 3 and list(frame) == ["a_b", "a b"]
    assert len(set(re.findall(r"\\mathrm\{.*?\}", parse("x1 + x_1").to_latex()))) == 2


def test_trap_3_names_stay_text():
    model = parse("`load %` + `T-1`*`Δp [Pa]` + `$\\input{x}\n#`")
    assert len(model.to_sympy().free_symbols) == 4
    assert r"load\ \%" in model.to_latex() and r"\input" not in model.to_latex()
    assert MathTextParser("path").parse(f"${model.to_latex()}$").width > 0
    assert by_numpy(model, np.array([[1, 2, 3, 4]])) == 11
    assert model.to_spreadsheet() == "=A2+D2+B2*C2"


@pytest.mark.parametrize("form", [dc.Model.predict, by_numpy, by_sympy, by_spreadsheet])
@pytest.mark.parametrize(
    ("text", "at", "value"),
    [
        ("sqrt(x)", -4, np.nan),
        ("1/x", 0.0005, 2000),
        ("1e-7*x", 1, 1e-7),
        ("x - 1000000.25", 1000001, 0.75),
        ("0.30000000000000004*x", 1, 0.1 + 0.2),
        ("exp(x - 800.5)", 800.5, 1),
        ("exp(0.5*(x - 2000))", 2000, 1),
        ("(x - 1e9)**2", 1e9 + 1, 1),
        ("x/x", 0, np.nan),
        ("x + log(-2)", 1, np.nan),
        ("cbrt(x)", -8, -2),
        ("-x**2", 3, -9),
        ("min(3, max(x - 1, 2 - 1))", 2.5, 1.5),
    ],
)
def test_traps_4_5_and_19_every_form_has_the_exact_value(form, text, at, value):
    np.testing.assert_array_equal(form(parse(text), np.array([[at]], float)), [value])


def test_exports_at_the_nesting_limit():
    model = parse("x + 2/sin(" * 19 + "x" + ")" * 19)
    deepest = parse("sin(" * 60 + "x" + ")" * 60)
    for m in (model, deepest):
        assert_agrees(m, by_numpy(m, ROWS[:, :1]), ROWS[:, :1])
        assert "sin" in m.to_latex() and "sin" in m.to_c() and "sin" in str(m.to_sympy())


def test_own_functions_export():
    dc.define_function("probit", lambda u: (1 + sympy.erf(u / sympy.sqrt(2))) / 2)
    model = parse("probit(x)")
    assert by_numpy(model, np.array([[1.0]])) == pytest.approx(0.841344746) == model.predict([1])[0]
    assert "erf(" in model.to_c() and "ERF(" in model.to_spreadsheet()
