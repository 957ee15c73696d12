import ctypes
import math
import pickle
import shutil
import subprocess

import numpy as np
import pytest
import sympy
from helpers import random_tree, seeds
from hypothesis import given, settings

import deap_conls as dc
from deap_conls.engine import passes
from deap_conls.results.exports.autodiff import NAMES, TrainableFormula
from deap_conls.trees.evaluation import evaluate

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
parse = dc.Model.parse
FUNCTIONS = "+ - * lt le gt ge eq ne if_else protected_div protected_log protected_sqrt relu".split()
ROWS = np.array([(a, b) for a in (-1.5, 0.0, 0.5, 2.0) for b in (-2.0, 0.0, 0.5)])


def random_model(seed):
    return dc.Model.from_individual(*random_tree(seed, FUNCTIONS, 12))


def by_python(text):
    names = {"log": math.log, "sqrt": math.sqrt, "relu": lambda u: max(u, 0)}
    return [float(eval(text, names | {"a": a, "b": b})) for a, b in ROWS.tolist()]


@given(seeds)
def test_the_text_is_python_that_computes_the_same_and_reads_back(seed):
    model = random_model(seed)
    np.testing.assert_allclose(by_python(str(model)), model.predict(ROWS), rtol=1e-12)
    assert parse(str(model), model.columns) == model


@settings(max_examples=30)
@given(seeds)
def test_exports_agree_with_predict(seed):
    model, namespace = random_model(seed), {}
    exec(model.to_numpy(), namespace)
    cells = {"IF": np.where, "LN": np.log, "SQRT": np.sqrt, "ABS": np.abs, "MAX": np.maximum}
    sheet = model.to_spreadsheet()[1:].replace("=", "==").replace("<==", "<=").replace(">==", ">=")
    arrays = {key: getattr(np, name, None) for key, name in NAMES.items()}
    trainable = TrainableFormula(model.nodes, model.columns)
    for values in (
        namespace["model"](*(ROWS[:, model.columns.index(name)] for name in model.variables)),
        sympy.lambdify(sympy.symbols("a b"), model.to_sympy(), "numpy")(*ROWS.T),
        eval(sheet.replace("<>", "!="), cells | {"A2": ROWS[:, 0], "B2": ROWS[:, 1]}),
        trainable(
            np.array(trainable.numbers),
            ROWS,
            arrays | {"array": np.asarray, "where": np.where, "zeros_like": np.zeros_like},
        ),
    ):
        np.testing.assert_allclose(np.broadcast_to(values, len(ROWS)), model.predict(ROWS), 1e-9, 1e-12)


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
def test_c_agrees_with_predict(tmp_path):
    model = parse("protected_div(a, b) + (log(a) if a > 0 else 2*(b <= 0)) + protected_log(b)", ["a", "b"])
    (tmp_path / "m.c").write_text(model.to_c())
    subprocess.run(["cc", "-shared", "-fPIC", "-o", tmp_path / "m.so", tmp_path / "m.c", "-lm"], check=True)
    function = ctypes.CDLL(str(tmp_path / "m.so")).model
    function.restype = ctypes.c_double
    np.testing.assert_allclose([function(*map(ctypes.c_double, row)) for row in ROWS], model.predict(ROWS))


@settings(max_examples=30)
@given(seeds)
def test_the_kernels_agree_with_numpy_and_with_finite_differences(seed):
    tree, pset = random_tree(seed, FUNCTIONS, 12)
    data = dc.CoNLS(pset, ROWS, ROWS[:, 0])._data
    tape = data.encode([tree]).tape(0)
    values = evaluate(tree, ROWS.T, len(ROWS))
    np.testing.assert_allclose(data.values(tape), values, 1e-9, 1e-12)
    jacobian = passes.jacobian(tape, data.blocks)[:, : len(ROWS)] * len(ROWS) ** 0.5
    for slopes, position in zip(jacobian, tape.free, strict=True):
        moved = list(tree)
        moved[position] = tree[position].with_number(tree[position].number + 1e-8)
        expected = (evaluate(moved, ROWS.T, len(ROWS)) - values) / 1e-8
        is_smooth = np.isfinite(slopes)  # a root of 0 has no slope
        np.testing.assert_allclose(slopes[is_smooth], expected[is_smooth], 1e-3, 1e-3)


def test_protected_functions_print_as_what_they_compute():
    assert str(parse("protected_div(a + 1, b)")) == "1 if b == 0 else (a + 1)/b"
    assert str(parse("2*protected_log(a)")) == "2*(0 if a == 0 else log(abs(a)))"
    assert str(parse("protected_sqrt(a)")) == "sqrt(abs(a))"
    assert (dc.protected_div(3, 0), dc.protected_log(0), dc.protected_sqrt(-4)) == (1, 0, 2)


def test_a_conditional_reaches_sympy_latex_and_storage(tmp_path):
    model, x = parse("2*x if x < 1.5 else protected_div(3, x)"), sympy.Symbol("x")
    assert model.to_sympy().subs(x, 1) == 2 and model.to_sympy().subs(x, 3) == 1
    assert model.to_latex().startswith(r"\begin{cases} 2 x & \text{if } x < 1.5 \\")
    assert dc.Model.from_sympy(model.to_sympy()) == model
    model.save(tmp_path / "m.json")
    assert dc.Model.load(tmp_path / "m.json") == model == pickle.loads(pickle.dumps(model))


def test_an_equality_in_brackets_is_still_a_level():
    assert parse('2*(kind == "b") if x == 0 else 5').predict({"kind": ["b", "b"], "x": [0, 1]}).tolist() == [
        2,
        5,
    ]
    with pytest.raises(ValueError, match="'else'"):
        parse("x if x < 1")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("protected_div(x, x)", "1"),
        ("protected_div(x, x - x) + x", "1 + x"),
        ("protected_div(6*x, 3)", "2*x"),
        ("protected_div(x, 2 + cos(x))", "x/(2 + cos(x))"),
        ("protected_div(sin(x), x)", "1 if x == 0 else sin(x)/x"),
        ("x if 0.001*x < 5 else 0", "x if x < 5000 else 0"),
        ("x*inv(x**2)", "1/x"),
    ],
)
def test_simplify_removes_only_the_conditions_that_decide_nothing(text, expected):
    assert str(parse(text).simplify()) == expected


def test_given_rows_simplify_keeps_a_protection_only_if_a_row_needs_it():
    model = parse("protected_div(sin(x), x)")
    for rows, expected in ((20, "sin(x)/x"), (21, str(model))):
        x = np.linspace(-5, 5, rows)
        assert str(model.simplify({"x": x}, np.sinc(x / np.pi))) == expected


@pytest.mark.filterwarnings("ignore:The formula may have a pole")
def test_the_search_takes_symbols_and_ready_made_functions():
    x = np.linspace(-2, 2, 41)
    for functions, y in (
        (["+", "*", "relu"], 2.5 * np.maximum(x, 0)),
        ("+,*,protected_div", dc.protected_div(1, x)),
    ):
        model = dc.SymbolicRegressor(functions=functions, max_evaluations=100).fit({"x": x}, y).model_
        assert parse(str(model)).nmse({"x": x}, y) < 1e-20
    pset = dc.primitive_set(1, ["+", "-", "*", "/", "^", "inv"], argument_limits={"^": (None, "constant")})
    assert [node.name for node in pset.primitives[object]] == ["add", "sub", "mul", "div", "pow", "inv"]
    assert pset.mapping["pow"].limits.arguments == (None, "constant")
