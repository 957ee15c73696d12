import ctypes
import re
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest
import sympy
from helpers import random_tree, seeds
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib.mathtext import MathTextParser
from sympy.parsing.latex import parse_latex

import deap_conls as dc
from deap_conls.data.derived import Indicator, Missing, PerLevel
from deap_conls.data.levels import spelling
from deap_conls.trees import parsing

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


@pytest.mark.parametrize("name", ["N", "S", "E", "I", "pi", "e", "gamma", "sin", "lambda", "numpy"])
def test_names_that_sympy_knows(name):
    model = parse(f"2*`{name}`")
    assert model.predict({name: [3]}) == by_numpy(model, np.array([[3]])) == 6
    assert model.to_sympy() == 2 * sympy.Symbol(name)


def test_similar_names_stay_distinct():
    frame = pd.DataFrame({"a_b": [2], "a b": [5]})
    assert parse("`a b` - a_b").predict(frame) == 3 and list(frame) == ["a_b", "a b"]
    assert len(set(re.findall(r"\\mathrm\{.*?\}", parse("x1 + x_1").to_latex()))) == 2


def test_names_stay_text():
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
def test_every_form_has_the_exact_value(form, text, at, value):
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


def by_latex(model, X):
    text = model.to_latex().replace("e^{", r"\exp{").replace(r"\left(", "(").replace(r"\right)", ")")
    parse_latex("x")  # its first call imports modules that need evaluation
    with sympy.evaluate(False):
        expression = parse_latex(text, strict=False)
    names = [*sympy.symbols(model.columns), sympy.Symbol("pi")]
    return sympy.lambdify(names, expression, [{"log": lambda u, *_: np.log(u)}, "numpy"])(*X.T, np.pi)


@settings(max_examples=25)
@given(seeds)
def test_latex_parses_back_to_the_same_values(seed):
    functions = ("add", "sub", "mul", "div", "square", "sqrt", "pow", "sin", "log")
    model = dc.Model.from_individual(*random_tree(seed, functions, 8))
    X = np.abs(ROWS)
    finite = np.isfinite(model.predict(X))
    if finite.any():
        assert_agrees(model, by_latex(model, X[finite]), X[finite])


@pytest.mark.parametrize(
    ("text", "latex"),
    [
        ("100*1.05^t", r"100 \cdot 1.05^{t}"),
        ("2.5e-5^x", r"\left(2.5 \cdot 10^{-5}\right)^{x}"),
        ("(-2)^x*(1/x)", r"\left(-2\right)^{x} \cdot \frac{1}{x}"),
        ("(x^2)^y - (x - 1)", r"\left(x^{2}\right)^{y} - \left(x - 1\right)"),
        ("x*(y + 1)*2", r"x \cdot \left(y + 1\right) \cdot 2"),
    ],
)
def test_latex_keeps_numbers_apart(text, latex):
    assert parse(text).to_latex() == latex


def test_what_a_spreadsheet_cannot_hold_is_refused():
    dc.define_function("twice", lambda u: sympy.sin(sympy.cos(u)))
    with pytest.raises(ValueError, match="nests 66"):
        parse("twice(" * 33 + "x" + ")" * 33).to_spreadsheet()
    with pytest.raises(ValueError, match="XFD"):
        parse("x16384", 16385).to_spreadsheet()
    assert parse("x16383", 16385).to_spreadsheet() == "=XFD2"


def test_a_long_sum_becomes_one_flat_sympy_sum():
    assert len(parse(" + ".join(f"{i}.5*x{i}" for i in range(3333))).to_sympy().args) == 3333


LEVELS = st.lists(
    st.text(st.characters(codec="utf-8", exclude_characters="\0"), min_size=1, max_size=6)
    .map(spelling)
    .filter(bool),
    min_size=2,
    max_size=2,
    unique=True,
)


def with_levels(one, other):
    frame = pd.DataFrame({"kind": [one, other, None, one], "age": [1.0, np.nan, 3.0, 4.0], "n": [4, 6, 4, 6]})
    names = Indicator("kind", one, [one, other, None]), PerLevel("kind", {one: 2.5, other: -1.0, None: 7.0})
    text = f"{names[0]}*(age if known else 2.5) + {names[1]} + (age is missing)/4 + 3*(n == 6)"
    return parse(text, frame.columns), frame, [3.5, 2.25, 7.0, 9.5]


@given(LEVELS)
def test_levels_and_gaps_agree_in_every_form(levels):
    model, frame, expected = with_levels(*levels)
    columns, namespace = [frame[name].to_numpy(object if name == "kind" else float) for name in frame], {}
    exec(model.to_numpy(), namespace)
    assert parse(str(model), frame.columns) == model and list(model.predict(frame)) == expected
    assert list(namespace["model"](*columns)) == expected
    columns[0] = np.where(frame["kind"].isna(), np.nan, columns[0])
    assert list(sympy.lambdify(sympy.symbols("kind age n"), model.to_sympy())(*columns)) == expected
    assert list(dc.Model.from_sympy(model.to_sympy()).predict(frame)) == expected


def compiled(model, tmp_path, argument_types):
    (tmp_path / "m.c").write_text(model.to_c())
    subprocess.run(
        ["cc", "-std=c99", "-shared", "-fPIC", "m.c", "-o", "m.so", "-lm"], cwd=tmp_path, check=True
    )
    function = ctypes.CDLL(str(tmp_path / "m.so")).model
    function.restype = ctypes.c_double
    function.argtypes = argument_types
    return function


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
def test_levels_and_gaps_in_c(tmp_path):
    model, frame, expected = with_levels('a"); */ é', "??/\\")
    function = compiled(model, tmp_path, [ctypes.c_char_p, ctypes.c_double, ctypes.c_double])
    rows = frame.itertuples(index=False)
    assert [
        function(kind.encode() if isinstance(kind, str) else None, *rest) for kind, *rest in rows
    ] == expected


def spreadsheet_values(model, frame):
    functions = {
        "IF": lambda condition, then, otherwise: then if condition else otherwise,
        "EXACT": lambda cell, texts: np.array(texts) == cell,
        "ISNUMBER": lambda cell: not isinstance(cell, str),
        "ISLOGICAL": lambda cell: False,
        "IFERROR": lambda cell, _: cell,
        "SUBSTITUTE": lambda cell, old, new: str(cell).replace(old, new),
        "OR": lambda *conditions: any(conditions),
        "TRIM": str.strip,
        "LOWER": str.lower,
        "SUMPRODUCT": np.sum,
    }
    code = model.to_spreadsheet()[1:].replace("{", "np.array([").replace("}", "])").replace("=", "==")
    functions["np"] = np
    rows = frame.astype(object).fillna("").itertuples(index=False)
    return [eval(code, functions | dict(zip(("A2", "B2", "C2"), row, strict=False))) for row in rows]


def test_levels_and_gaps_in_a_spreadsheet():
    model, frame, expected = with_levels("Big one", "big one")
    assert spreadsheet_values(model, frame) == expected


@pytest.mark.parametrize(
    "rule", [Indicator("kind", "b", ["a", "b", None]), Missing("kind", ["a", "b", None])]
)
def test_no_export_has_a_value_at_a_level_that_training_lacked(rule, tmp_path):
    model = dc.Model(*parsing.parse(f"2 + 3*{rule}", ["kind"], levels={"kind": rule.known}))
    kinds = np.array(["a", "b", np.nan, "c"], object)
    expected = [*model.predict({"kind": kinds[:3]}), np.nan]
    namespace = {}
    exec(model.to_numpy(), namespace)
    np.testing.assert_array_equal(namespace["model"](kinds), expected)
    np.testing.assert_array_equal(sympy.lambdify(sympy.Symbol("kind"), model.to_sympy())(kinds), expected)
    np.testing.assert_array_equal(spreadsheet_values(model, pd.DataFrame({"kind": kinds})), expected)
    with pytest.raises(ValueError, match="has not seen"):
        dc.Model.from_sympy(model.to_sympy()).predict({"kind": kinds})
    if shutil.which("cc"):
        function = compiled(model, tmp_path, [ctypes.c_char_p])
        np.testing.assert_array_equal([function(kind) for kind in (b"a", b"b", None, b"c")], expected)


@given(seeds)
def test_sympy_goes_both_ways(seed):
    model = dc.Model.from_individual(
        *random_tree(seed, ("add", "sub", "mul", "div", "square", "exp", "sin", "abs"))
    )
    assert_agrees(model, dc.Model.from_sympy(sympy.sympify(model), model.columns).predict(ROWS))


TRAINABLE = parse("2.5*exp(-0.3*a)/(1 + b**2) + max(abs(a), 1.5)*tanh(b)", "a b".split())


def test_jax_predicts_and_differentiates():
    jax = pytest.importorskip("jax")
    jax.config.update("jax_enable_x64", True)
    function, constants = TRAINABLE.to_jax()
    np.testing.assert_allclose(function(constants, ROWS), TRAINABLE.predict(ROWS), rtol=1e-12)
    slope = jax.grad(lambda c: function(c, ROWS).sum())(constants)[0]
    assert slope == pytest.approx(np.sum(np.exp(-0.3 * ROWS[:, 0]) / (1 + ROWS[:, 1] ** 2)))


def test_torch_is_saved_and_predicts_and_differentiates(tmp_path):
    torch = pytest.importorskip("torch")
    torch.save(TRAINABLE.to_torch(), tmp_path / "formula.pt")
    module = torch.load(tmp_path / "formula.pt", weights_only=False)
    np.testing.assert_allclose(module(ROWS).detach(), TRAINABLE.predict(ROWS), rtol=1e-12)
    module(ROWS).sum().backward()
    assert float(module.constants.grad[0]) == pytest.approx(
        np.sum(np.exp(-0.3 * ROWS[:, 0]) / (1 + ROWS[:, 1] ** 2))
    )


@pytest.mark.parametrize("text", ["5/sqrt({})", "{}**2", "x/{}", "exp(-{})"])
def test_sympy_keeps_a_filled_gap_inside_any_function(text):
    model, X = (
        dc.Model.parse(text.format("(z if known else 2.5)")),
        {"x": np.ones(2), "z": np.array([4, np.nan])},
    )
    function = sympy.lambdify(sympy.symbols("x z"), model.to_sympy())
    np.testing.assert_allclose(function(*X.values()), model.predict(X))
    np.testing.assert_allclose(dc.Model.from_sympy(model.to_sympy()).predict(X), model.predict(X))
