import numba
import numpy as np
import pytest
import sympy
from helpers import random_tree, seeds
from hypothesis import assume, given
from hypothesis import strategies as st

import deap_conls as dc
from deap_conls.data.tables import Table
from deap_conls.engine import passes
from deap_conls.engine.gram import gram_matrix
from deap_conls.engine.levenberg_marquardt import FIRST_DAMPING, Steps, levenberg_marquardt
from deap_conls.engine.machine.instructions import BLOCK
from deap_conls.engine.machine.tiles import shape_for, tile_adder
from deap_conls.fitting.dataset import Dataset
from deap_conls.fitting.task import Task
from deap_conls.trees.evaluation import evaluate
from deap_conls.trees.functions import BUILT_IN
from deap_conls.trees.nodes import OPERATORS, Column, Constant, Variable, fold

OWN = [
    dc.define_function("softplus", lambda u: sympy.log(1 + sympy.exp(u))),
    dc.define_function("bessel", lambda u: sympy.besselj(1, 2 * u)),
    dc.define_function("error_function", sympy.erf),
    dc.define_function("blend", lambda a, b, c: a * b**5 - c / (2 + a**2) ** 1.5),
]


def tape_on(nodes, X, y=None):
    data = Dataset(Table(("a", "b")[: X.shape[1]], X, np.zeros(len(X)) if y is None else y), True)
    return data.encode([nodes]).tape(0), data


def is_bounded(nodes, box):
    return Task(Table(("a", "b")[: len(box)], box.T, np.arange(2.0))).is_bounded(nodes)


def sympy_gradient(individual, X):
    """sympy.diff of the whole tree, with a symbol for each leaf's number."""
    inputs, parameters, numbers = sympy.symbols("a b", real=True), [], []

    def leaf(node):
        parameters.append(sympy.Symbol(f"p{len(parameters)}", real=True))
        numbers.append(node.number)
        return parameters[-1] * (inputs[node.column.position] if isinstance(node, Variable) else 1)

    def branch(node, *arguments):
        return node.function.expression.subs(
            dict(zip(node.function.arguments, arguments, strict=True)), simultaneous=True
        )

    whole = fold(individual, leaf, branch)
    slopes = [whole.diff(p).replace(sympy.DiracDelta, lambda *_: 0) for p in reversed(parameters)]
    function = sympy.lambdify([*parameters, *inputs], slopes, ["scipy", "numpy"])
    return np.array([np.broadcast_to(s, len(X)) for s in function(*np.array(numbers), *X.T)], float)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("function", [*BUILT_IN.values(), *OWN], ids=lambda f: f.name)
def test_gradients_match_sympy_on_whole_trees(function, rng):
    X, compared = rng.uniform(0.1, 0.9, (7, 2)), 0
    for seed in range(200):
        individual, _ = random_tree(seed, (function, "add", "mul"), 8)
        values = evaluate(individual, X.T, 7)
        nested = sum(node.name == function.name for node in individual) > 1 and function.name in (
            "abs",
            "cbrt",
            "min",
            "max",
        )
        if function.name not in [node.name for node in individual] or nested or not np.isfinite(values).all():
            continue
        tape, data = tape_on(individual, X)
        np.testing.assert_allclose(data.values(tape), values, rtol=1e-11)
        np.testing.assert_allclose(
            passes.jacobian(tape, data.blocks)[:, :7] * 7**0.5,
            sympy_gradient(individual, X),
            rtol=1e-8,
            atol=1e-12,
        )
        if (compared := compared + 1) == 4:
            return
    pytest.fail("too few finite trees")


SPECIAL = [
    0.0,
    -0.0,
    np.inf,
    -np.inf,
    np.nan,
    5e-324,
    1e-310,
    709.78,
    709.79,
    -745.1,
    1e8,
    1.0000001e8,
    1e22,
    1.7e308,
    1.0,
]


@pytest.mark.parametrize(
    ("name", "ulps"), [("exp", 2), ("log", 2), ("sin", 3), ("cos", 3), ("tan", 6), ("sqrt", 0)]
)
@given(st.lists(st.floats(), max_size=20), seeds)
def test_vector_functions_match_numpy(name, ulps, drawn, seed):
    rng = np.random.default_rng(seed)
    wide = rng.normal(size=500) * 10 ** rng.uniform(-320, 307, 500)
    x = np.concatenate(
        [
            drawn,
            SPECIAL,
            wide,
            rng.uniform(-800, 800, 500),
            rng.integers(0, 10**9, 99) * np.pi / 2,
            1 + rng.normal(size=50) / 1e6,
        ]
    )
    tape, data = tape_on(dc.Model.parse(f"{name}(x)").nodes, x[:, None])
    with np.errstate(all="ignore"):
        got, expected = data.values(tape), getattr(np, name)(x)
    finite = np.isfinite(expected)
    np.testing.assert_array_equal(got[~finite], expected[~finite])
    assert (np.abs(got[finite] - expected[finite]) <= ulps * np.spacing(np.abs(expected[finite]))).all()


@pytest.mark.parametrize(
    ("name", "reach"), [("exp", 1), ("exp", 60), ("exp", 708), ("sin", 4), ("cos", 4), ("cos", 1e8)]
)
def test_blocks_without_far_arguments_are_as_accurate(name, reach, rng):
    """They take a shorter path, and its result must not depend on a row's neighbours."""
    x = np.append(rng.uniform(-reach, reach, 20_000), [reach, -reach, 0])
    with_far = np.where(np.arange(len(x)) % 100 == 99, 1e9, x)
    tapes = (tape_on(dc.Model.parse(f"{name}(x)").nodes, column[:, None]) for column in (x, with_far))
    got, beside_far = (data.values(tape) for tape, data in tapes)
    np.testing.assert_array_max_ulp(got, getattr(np, name)(x), 2)
    np.testing.assert_array_equal(got[x == with_far], beside_far[x == with_far])
    assert got[-1] == getattr(np, name)(0.0)


@pytest.mark.parametrize("text", ["a**b", "min(a, b)", "max(a, b)", "a/b"])
def test_special_values_of_two_arguments(text):
    X = np.array(
        [
            (a, b)
            for a in (0, 1, -1, 2, -2, 0.5, np.inf, -np.inf, np.nan)
            for b in (0, 1, -1, 3, 0.5, np.inf, np.nan)
        ]
    )
    nodes = dc.Model.parse(text).nodes
    tape, data = tape_on(nodes, X)
    np.testing.assert_allclose(data.values(tape), evaluate(nodes, X.T, len(X)), rtol=1e-14)


@given(seeds, st.sampled_from([1, 127, 128, 129, 300]))
def test_gram_matrix_is_that_of_the_whole_jacobian(seed, rows):
    individual, _ = random_tree(seed, ("add", "mul", "sin"), 40)
    X = np.random.default_rng(seed).normal(size=(rows, 2))
    tape, data = tape_on(individual, X, X[:, 0] ** 2)
    root, f = rows**-0.5, data.values(tape) - 0.3
    residuals = (data.table.y - data.origin) / data.unit - 2 * f - 0.1
    whole = np.vstack(
        [2 * passes.jacobian(tape, data.blocks)[:, :rows], root * f, np.full(rows, root), root * residuals]
    )
    expected = whole @ whole.T
    np.testing.assert_allclose(
        gram_matrix(tape, data.blocks, data.workspace(), (2.0, 0.3, 0.1), True),
        expected,
        atol=1e-12 * expected.max(),
    )


@pytest.mark.parametrize("features", ["+avx2,+avx512f", "+avx2,-avx512f", "+neon"])
@pytest.mark.parametrize("diagonal", [False, True])
def test_tiles_of_every_processor_match_numpy(features, diagonal, rng):
    lanes, side = shape = shape_for(features)
    add, columns = tile_adder(shape, diagonal), rng.normal(size=(2 * side, BLOCK))
    addresses, sums = (
        columns.ctypes.data + columns.strides[0] * np.arange(2 * side),
        np.ones((side, side, lanes)),
    )
    first = addresses.ctypes.data
    numba.njit(lambda *at: add(at[0], at[1], at[2]))(
        first, first + 8 * side * (not diagonal), sums.ctypes.data
    )
    expected = np.tril(columns[:side] @ columns[:side].T) if diagonal else columns[:side] @ columns[side:].T
    np.testing.assert_allclose(sums.sum(axis=2) - lanes, expected, atol=1e-12)


def test_numbers_of_one_product_share_a_direction_even_at_zero(rng):
    a, b = Variable(Column(0, "a", "a")), Variable(Column(1, "b", "b"))
    mul, div, X = OPERATORS["mul"], OPERATORS["div"], rng.uniform(1, 2, (9, 2))
    tree = [div, mul, a.with_number(0.0), Constant(3.0), mul, b.with_number(2.0), b.with_number(0.5)]
    tape, data = tape_on(tree, X)
    assert len(tape.directions) == 1
    np.testing.assert_allclose(passes.jacobian(tape, data.blocks)[:, :9] * 3, sympy_gradient(tree, X))


@given(seeds)
def test_the_solvers_first_step_is_that_of_the_whole_system(seed):
    individual, _ = random_tree(seed, ("add", "mul", "sin"), 25)
    X = np.random.default_rng(seed).normal(size=(50, 2))
    data = Dataset(Table(("a", "b"), X, X[:, 0] ** 2), False)
    tape = data.encode([individual]).tape(0)
    gram, start = (
        gram_matrix(tape, data.blocks, data.workspace(), data.first_scaling, False),
        tape.numbers.copy(),
    )
    normal, steps = gram[:-1, :-1], Steps(1, 0.0)
    trials, _ = levenberg_marquardt(
        tape, data.blocks, data.observed, gram[-1, -1], data.first_scaling, False, steps
    )
    assume(trials == 1 and np.diag(normal).min() > 1e-20)
    expected = np.linalg.solve(normal + FIRST_DAMPING * np.diag(np.diag(normal)), gram[:-1, -1])
    np.testing.assert_allclose((tape.numbers - start)[tape.free], expected, rtol=1e-6, atol=1e-9)


def test_remembered_function_values_change_no_step(rng):
    X = rng.uniform(0, 2, (300, 2))
    data = Dataset(Table(("a", "b"), X, np.sin(1.2 * X[:, 0]) * np.exp(-X[:, 1])), False)
    tape = data.encode([dc.Model.parse("sin(0.9*a)*exp(-0.7*b)").nodes]).tape(0)
    levenberg_marquardt(tape, data.blocks, data.observed, 1.0, data.first_scaling, False, Steps(6, 0.0))
    np.testing.assert_allclose(tape.numbers[tape.free], [1.2, -1], rtol=1e-9)
    assert not tape.memory.any()


@pytest.mark.parametrize(
    ("text", "bounded"),
    [
        ("1/x", False),
        ("1/(x + 1.01)", True),
        ("sqrt(x)", False),
        ("sqrt(x**2)", True),
        ("1/(x*x - x + 1)", True),
        ("tan(x)", False),
        ("asin(x/2)", True),
        ("log(cos(x) + 0.5)", True),
        ("log(cos(x) + 0.4)", False),
        ("x**(-2)", False),
        ("1/erf(x)", False),
    ],
)
def test_intervals(text, bounded):
    assert is_bounded(dc.Model.parse(text).nodes, np.array([[-1.0, 2.0]])) is bounded


@given(seeds)
def test_a_bounded_tree_is_finite_in_its_box(seed):
    individual, _ = random_tree(seed)
    X = np.random.default_rng(seed).uniform(-1, 2, (500, 2))
    assert np.isfinite(evaluate(individual, X.T, 500)).all() or not is_bounded(
        individual, np.array([[-1.0, 2.0]] * 2)
    )
