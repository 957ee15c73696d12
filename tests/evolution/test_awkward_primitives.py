"""Primitives that are nearly one of our functions, or that treat an array otherwise than its entries."""

import dataclasses
import math
import operator
import random
import warnings
from functools import partial

import numpy as np
import pytest
import sympy
from deap import base, creator, gp
from scipy.optimize import linprog

import deap_conls as dc
from deap_conls.fitting.objectives import WORST

pytestmark = pytest.mark.filterwarnings("ignore:CoNLS calls", "ignore::RuntimeWarning")
for name, weights in {"AwkwardOne": (-1.0,), "AwkwardTwo": (-1.0, -1.0)}.items():
    creator.create(f"{name}Fitness", base.Fitness, weights=weights)
    creator.create(name, gp.PrimitiveTree, fitness=getattr(creator, f"{name}Fitness"))
# Few rows are called one by one from the start, and many as arrays.
few_and_many = pytest.mark.parametrize("rows", [13, 121])


def set_of(**primitives):
    pset = gp.PrimitiveSet("MAIN", 1)
    pset.renameArguments(ARG0="x")
    for name, (function, arity) in (
        {n: (getattr(operator, n), 2) for n in ("add", "sub", "mul")} | primitives
    ).items():
        pset.addPrimitive(function, arity, name=name)
    return pset


def read(text, pset, kind=creator.AwkwardOne):
    return kind(gp.PrimitiveTree.from_string(text, pset))


def error_by_row(tree, pset, x, y):
    try:
        error = np.mean((np.array(list(map(gp.compile(tree, pset), x.tolist())), float) - y) ** 2)
    except (ArithmeticError, ValueError, TypeError):
        return WORST
    return error if np.isfinite(error) else WORST


def guarded(function):
    def primitive(a, b):
        try:
            return function(a, b)
        except (ZeroDivisionError, ValueError, OverflowError):
            return 1

    return primitive, 2


RATIO = guarded(operator.truediv)
SETS = {
    "a guard beside NumPy's floats": {"f": RATIO, "g": (np.sin, 1)},
    "a guard beside Python's floats": {"f": RATIO, "g": (math.sin, 1)},
    "an error that leaves no trace": {"f": guarded(lambda a, b: 1 / (1 / a + 1 / b)), "g": (abs, 1)},
    "the larger of a number and NaN": {"f": (max, 2), "g": (np.sqrt, 1)},
    "whole numbers": {"f": guarded(operator.mod), "g": (round, 1)},
    "truth values": {"f": (operator.lt, 2), "g": (np.cos, 1)},
    "no guard": {"f": (operator.truediv, 2), "g": (math.tanh, 1)},
    "a mean of two numbers": {"f": (lambda a, b: np.mean([a, b]), 2), "g": (math.exp, 1)},
}


@few_and_many
@pytest.mark.parametrize("primitives", SETS.values(), ids=SETS)
def test_the_fitness_is_that_of_a_call_for_each_row_and_no_worse_than_before(primitives, rows):
    random.seed(0)
    pset, x = set_of(**primitives), np.linspace(-3, 3, rows)
    pset.addEphemeralConstant("awkward", partial(random.randint, -2, 2))
    evaluate, y = dc.CoNLS(pset, x, 2.5 * x + 0.3, iterations=3, solver="compiled"), 2.5 * x + 0.3
    chosen = [
        read(text, pset) for text in ("f(g(x), x)", "f(2, g(x))", "f(x, 2)", "g(f(1, x))", "f(g(x), g(x))")
    ]
    for tree in [*chosen, *(creator.AwkwardOne(gp.genFull(pset, 2, 3)) for _ in range(10))]:
        before, (fitness,) = error_by_row(tree, pset, x, y), evaluate(tree)
        assert fitness == pytest.approx(error_by_row(tree, pset, x, y), rel=1e-6, abs=1e-20), str(tree)
        assert fitness <= before * (1 + 1e-9)


@few_and_many
def test_typed_whole_numbers_do_not_overflow(rows):
    pset, x = gp.PrimitiveSetTyped("MAIN", [int], float), np.arange(1, rows + 1) * 10**6
    pset.addPrimitive(operator.mul, [int, int], int, "times")
    pset.addPrimitive(operator.mul, [float, int], float, "scale")
    tree = read("scale(1e-18, times(ARG0, times(ARG0, ARG0)))", pset)
    assert dc.CoNLS(pset, x, 2e-18 * x.astype(float) ** 3)(tree)[0] < 1e-10
    assert tree[1].value * 1e18 == pytest.approx(2)


@pytest.mark.parametrize(
    "primitive",
    [
        np.mean,
        np.max,
        np.gradient,
        lambda a: np.roll(a, 1),
        lambda a: (a - np.mean(a)) / (np.std(a) + 1),
        lambda a: 1 / a if np.all(a != 0) else np.ones_like(a),
        lambda a: np.where(a == 0, 1.0, 1 / a),
    ],
)
def test_a_primitive_that_is_written_for_whole_columns_gets_them(primitive):
    pset, x = set_of(f=(primitive, 1)), np.linspace(0, 2, 20) ** 2
    tree, y = read("add(mul(2, x), f(mul(2, x)))", pset), 1.5 * x + primitive(1.7 * x)
    assert dc.CoNLS(pset, x, y, iterations=30)(tree)[0] < 1e-12
    np.testing.assert_allclose(gp.compile(tree, pset)(x), y, atol=1e-5)


@few_and_many
@pytest.mark.parametrize("solver", ["scipy", "compiled"])
@pytest.mark.parametrize("power", [operator.pow, np.power, guarded(math.pow)[0]])
def test_the_whole_exponent_of_a_negative_base_is_held(power, solver, rows):
    pset, x = set_of(pow=(power, 2)), np.linspace(-3, 3, rows)
    for exponent in ("2", "add(1, 1)"):
        tree = read(f"add(mul(1, pow(x, {exponent})), 1)", pset)
        assert dc.CoNLS(pset, x, 2.7 * x**2 + 0.4, solver=solver)(tree)[0] < 1e-15
        assert f"pow(x, {exponent})" in str(tree)
    assert dc.CoNLS(pset, x + 4, (x + 4) ** 1.7, solver=solver)(read("pow(x, 2)", pset))[0] < 1e-15


@pytest.mark.parametrize(
    ("primitive", "arity"),
    [
        (lambda a: max(-100.0, min(100.0, math.tan(a))), 1),
        (lambda a: math.tan(a) if abs(math.cos(a)) > 1e-9 else 1.0, 1),
        (lambda a: math.exp(a) if a > -700 else 0.0, 1),
        (partial(math.isclose, rel_tol=1e-3), 2),
        (math.isclose, 2),
    ],
)
def test_a_guarded_function_is_not_exported_as_the_plain_one(primitive, arity):
    pset = set_of(f=(primitive, arity))
    with pytest.raises(ValueError, match="cannot hold the primitive 'f'"):
        dc.Model.from_individual(read("f(x)" if arity == 1 else "f(x, 1)", pset), pset)


def sine_with_a_gap(a):
    return 0.0 if 4 < a < 5 else math.sin(a)


@few_and_many
def test_a_guard_that_no_probe_meets_still_counts_in_the_fit(rows):
    pset, x = set_of(f=(sine_with_a_gap, 1)), np.linspace(0, 6, rows)
    assert dc.CoNLS(pset, x, [2.5 * sine_with_a_gap(a) for a in x])(read("mul(1, f(x))", pset))[0] < 1e-20


def test_a_formula_is_refused_on_rows_that_show_such_a_guard():
    pset, x = set_of(f=(sine_with_a_gap, 1)), np.linspace(0, 6, 13)
    with pytest.raises(ValueError, match="'f' was taken for sin"):
        dc.Model.from_individual(read("f(x)", pset), pset, x, x)


def test_a_definition_counts_only_for_a_primitive_with_its_values():
    dc.define_function("awkward_bell", lambda u: sympy.exp(-(u**2)))
    same = set_of(awkward_bell=(lambda a: 1 / math.exp(a * a), 1))
    assert str(dc.Model.from_individual(read("awkward_bell(x)", same), same)) == "exp(-x**2)"

    def wider(a):
        return math.exp(-a * a / 2)

    pset, x = set_of(awkward_bell=(wider, 1)), np.linspace(-2, 2, 20)
    y = 3 * np.exp(-x * x / 2)
    assert dc.CoNLS(pset, x, y)(read("mul(2, awkward_bell(x))", pset))[0] < 1e-20
    with pytest.raises(ValueError, match="cannot hold"):
        dc.Model.from_individual(read("awkward_bell(x)", pset), pset)
    dc.define_function("awkward_wrong", lambda u: 1 / (1 + u**2), implements=wider)
    with pytest.warns(UserWarning, match="not taken for awkward_wrong.*at 0.37 it gives 0.9338"):
        assert dc.CoNLS(pset, x, y)(read("mul(2, awkward_bell(x))", pset))[0] < 1e-20


def test_a_definition_may_round_and_overflow_otherwise_than_its_primitive():
    pset = set_of(f=(partial(np.logaddexp, 0), 1))
    dc.define_function(
        "awkward_softplus", lambda u: sympy.log(1 + sympy.exp(u)), implements=pset.context["f"]
    )
    assert str(dc.Model.from_individual(read("f(x)", pset), pset)) == "log(1 + exp(x))"


def test_a_callable_need_not_be_hashable():
    @dataclasses.dataclass
    class Power:
        exponent: int

        def __call__(self, a):
            return a**self.exponent

    pset, x = set_of(f=(Power(4), 1)), np.linspace(-2, 2, 20)
    assert dc.CoNLS(pset, x, 3 * x**4)(read("mul(2, f(x))", pset))[0] < 1e-20
    dc.define_function("awkward_fourth", lambda u: u**4, implements=pset.context["f"])
    assert str(dc.Model.from_individual(read("f(x)", pset), pset)) == "x**4"


@pytest.mark.parametrize("texts", [("x", "f(x)", "f(1)"), ("f(x)", "x", "x")])
def test_a_primitive_that_always_raises_is_reported_once(texts):
    pset = set_of(f=(lambda a: a.misspelt, 1))
    evaluate = dc.CoNLS(pset, [1, 2, 3], [1, 4, 9])
    with warnings.catch_warnings(record=True) as notes:
        warnings.simplefilter("always")
        for text in texts:
            evaluate(read(text, pset))
    (note,) = notes
    assert "'f' raised AttributeError" in str(note.message)


def test_a_change_to_the_set_after_conls_is_named():
    evaluate = dc.CoNLS(pset := set_of(), [1, 2, 3], [1, 4, 9])
    pset.renameArguments(x="t")
    pset.addTerminal(math.pi, "pi")
    pset.addPrimitive(math.sin, 1)
    for text, name in {"mul(2, t)": "t", "pi": "pi", "sin(1)": "sin"}.items():
        with pytest.raises(ValueError, match=f"no '{name}' when CoNLS was made"):
            evaluate(read(text, pset))


def test_two_weights_are_refused_unless_the_caller_adds_a_value():
    evaluate = dc.CoNLS(pset := set_of(), [1, 2, 3], [1, 2, 6])
    tree = read("x", pset, creator.AwkwardTwo)
    tree.fitness.values = (*evaluate(tree), len(tree))
    assert tree.fitness.values == pytest.approx((3, 1))
    with pytest.raises(AssertionError, match="not the same length than fitness weights"):
        tree.fitness.values = evaluate(tree)
    toolbox = base.Toolbox()
    toolbox.register("evaluate", evaluate)
    with pytest.raises(ValueError, match="MultiObjective"):
        dc.eaNSGA2([tree], toolbox, 1, 0, ngen=1)


def test_a_row_of_weight_zero_keeps_its_place_among_the_errors():
    pset, data, options = (
        set_of(),
        ([1, 2, 3], [2, 9, 6]),
        {"objective": "errors", "sample_weight": [1, 0, 2]},
    )
    toolbox = dc.make_toolbox(*data, pset=pset, **options)
    for evaluate in (dc.CoNLS(pset, *data, **options), toolbox.evaluate):
        assert evaluate(gp.PrimitiveTree.from_string("x", pset)) == (1, 0, 3) and len(evaluate.weights) == 3


@pytest.mark.parametrize("solver", ["scipy", "compiled"])
@pytest.mark.parametrize("share", [0.1, 0.5, 0.9])
def test_a_quantile_line_reaches_the_linear_programs_loss(share, solver):
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 10, 200)
    y, pset = 3 + 2 * x + rng.normal(0, 1, 200), set_of()
    # The dual of quantile regression.
    least = -linprog(-y, A_eq=[np.ones(200), x], b_eq=[0, 0], bounds=(share - 1, share)).fun / 200
    tree = read("add(1, mul(1, x))", pset)
    loss = "absolute_error" if share == 0.5 else ("quantile", share)
    (fitness,) = dc.CoNLS(pset, x, y, loss=loss, solver=solver)(tree)
    errors = y - gp.compile(tree, pset)(x)
    assert np.mean(np.maximum(share * errors, (share - 1) * errors)) == pytest.approx(least, rel=1e-3)
    assert fitness == pytest.approx(least * (2 if loss == "absolute_error" else 1), rel=1e-3)
    assert np.mean(errors < 0) == pytest.approx(share, abs=0.015)
