"""Scripts as DEAP's users write them, in which only the evaluator is ours."""

import copy
import math
import multiprocessing
import operator
import pickle
import random
from functools import partial

import numpy as np
import pytest
import sympy
from deap import algorithms, base, creator, gp, tools

import deap_conls as dc
from deap_conls.fitting.objectives import WORST
from deap_conls.trees.stock import Translator

pytestmark = pytest.mark.filterwarnings("ignore:CoNLS calls", "ignore::RuntimeWarning")
X = np.arange(-10, 10) / 10
Y = 2.7 * X**2 - 1.3 * X + 0.4
for name, weights in {"Low": (-1.0,), "High": (1.0,), "Rows": (-1.0,) * len(X)}.items():
    creator.create(f"Own{name}Fitness", base.Fitness, weights=weights)
    creator.create(f"Own{name}", gp.PrimitiveTree, fitness=getattr(creator, f"Own{name}Fitness"))
creator.create("OwnForest", list, fitness=creator.OwnLowFitness)


def safe_ratio(a, b):
    try:
        return a / b
    except ZeroDivisionError:
        return 1


def ratio_or_seven(a, b):
    try:
        return a / b
    except ZeroDivisionError:
        return 7


def ratio_of_arrays(a, b):
    ratio = np.divide(a, b)
    return np.where(np.isfinite(ratio), ratio, 0.5)


def ratio_near_zero(a, b):
    return a / b if abs(b) > 1e-6 else 1.0


def swallowing_log(a, b):
    try:
        return a * math.log(b)
    except Exception:
        return a


def choose(condition, a, b):
    return a if condition else b


def own_set(*primitives, name="MAIN", arity=1):
    pset = gp.PrimitiveSet(name, arity)
    for function in (operator.add, operator.sub, operator.mul, *primitives):
        pset.addPrimitive(function, function.__code__.co_argcount if hasattr(function, "__code__") else 2)
    pset.addPrimitive(math.cos, 1)
    pset.addEphemeralConstant(f"whole_{name}", partial(random.randint, -1, 1))
    pset.renameArguments(ARG0="x")
    return pset


def script(pset, kind=creator.OwnLow, **options):
    toolbox = base.Toolbox()
    toolbox.pset = pset
    toolbox.register("expr", gp.genHalfAndHalf, pset, 1, 3)
    toolbox.register("individual", tools.initIterate, kind, toolbox.expr)
    toolbox.register("population", tools.initRepeat, list, toolbox.individual)
    toolbox.register("evaluate", dc.CoNLS(pset, X, Y, **options))
    toolbox.register("select", tools.selTournament, tournsize=3)
    toolbox.register("mate", gp.cxOnePoint)
    toolbox.register("mutate", gp.mutUniform, expr=partial(gp.genFull, min_=0, max_=2), pset=pset)
    return toolbox


def read(text, pset, kind=creator.OwnLow):
    return kind(gp.PrimitiveTree.from_string(text, pset))


def errors_of(function):
    return np.abs([function(x) for x in X.tolist()] - Y)


def assert_fitness_is_that_of_compile(individuals, compiled):
    for individual in individuals:
        mse = np.mean(errors_of(compiled(individual)) ** 2)
        assert individual.fitness.values[0] == pytest.approx(mse, rel=1e-6, abs=1e-20), str(individual)


@pytest.mark.parametrize(
    "primitive", [safe_ratio, ratio_or_seven, ratio_of_arrays, ratio_near_zero, swallowing_log]
)
def test_any_primitive_is_fitted_and_the_fitness_is_that_of_compile(primitive):
    toolbox, best = script(own_set(primitive)), tools.HallOfFame(2)
    population = algorithms.eaSimple(
        toolbox.population(n=60), toolbox, 0.7, 0.3, 4, halloffame=best, verbose=False
    )[0]
    assert_fitness_is_that_of_compile([*population, *best], partial(gp.compile, pset=toolbox.pset))
    assert best[0].fitness.values[0] < 0.05 * Y.var()


def test_harm_runs():
    toolbox = script(own_set(safe_ratio), solver="compiled")
    population, _ = gp.harm(
        toolbox.population(n=30), toolbox, 0.5, 0.1, 2, 0.05, 10, 0.25, 0.9, 60, verbose=False
    )
    assert_fitness_is_that_of_compile(population, partial(gp.compile, pset=toolbox.pset))


@pytest.mark.parametrize("options", [{}, {"linear_scaling": True}, {"loss": "huber"}, {"rows": 0.6}])
def test_numerical_derivatives_find_the_constants(options):
    pset = own_set(ratio_near_zero)
    tree = read("ratio_near_zero(1, add(x, 3))", pset)
    assert dc.CoNLS(pset, X, 2.5 / (X + 1.7), iterations=40, **options)(tree)[0] < 1e-12
    assert tree[-1].value == pytest.approx(1.7)


def test_one_note_names_the_primitives_that_are_not_known_by_their_values():
    with pytest.warns(UserWarning, match=r"(?s)calls 'ratio_near_zero' as given.*define_function") as notes:
        evaluate = dc.CoNLS(pset := own_set(safe_ratio, ratio_near_zero, choose), X, Y)
        evaluate(read("ratio_near_zero(x, 2)", pset))
    assert len(notes) == 1
    assert Translator(pset).operators["safe_ratio"].function is dc.protected_div
    with pytest.raises(ValueError, match=r"(?s)'ratio_near_zero'.*define_function"):
        dc.Model.from_individual(read("ratio_near_zero(x, 2)", pset), pset)


def test_a_primitive_of_whole_columns_and_one_that_writes_into_its_argument():
    def running_sum(a):
        return np.cumsum(a)

    def floored(a):
        a = np.asarray(a, float)
        a[a < 0] = 0
        return a

    pset = own_set(running_sum, floored)
    tree = read("add(mul(1, running_sum(x)), add(x, floored(x)))", pset)
    assert dc.CoNLS(pset, X, 0.3 * X.cumsum() + X + X.clip(0))(tree)[0] < 1e-20


def test_the_default_objective_follows_the_weights_and_a_stated_one_must_suit_them():
    pset = own_set()
    evaluate = dc.CoNLS(pset, X, Y)
    assert evaluate(read("x", pset)) == pytest.approx([np.mean((X - Y) ** 2)])
    assert evaluate(read("x", pset, creator.OwnHigh)) == pytest.approx([1 - np.mean((X - Y) ** 2) / Y.var()])
    absolute = dc.CoNLS(pset, X, Y, loss="absolute_error")
    assert absolute(read("x", pset)) == pytest.approx([np.mean(abs(X - Y))])
    for objective, kind in (("r2", creator.OwnLow), ("mse", creator.OwnHigh)):
        with pytest.raises(ValueError, match=f"{objective}.*weights"):
            dc.CoNLS(pset, X, Y, objective=objective)(read("x", pset, kind))
    ours = dc.primitive_set(["x"])
    line = creator.OwnLow(dc.Model.parse("x").to_individual(ours))
    assert dc.CoNLS(ours, X, Y)(line) == pytest.approx([np.var(Y - np.polyval(np.polyfit(X, Y, 1), X))])


def test_fitting_a_clone_leaves_shared_nodes_alone():
    pset = own_set()
    pset.addTerminal(1)
    constant = pset.mapping["whole_MAIN"]()
    parent = creator.OwnLow([pset.mapping[n] for n in ("add", "mul", "x", "1", "mul")] + [constant, constant])
    text, child = str(parent), copy.deepcopy(parent)
    dc.CoNLS(pset, X, Y)(child)
    assert str(parent) == text != str(child) and pset.mapping["1"].value == 1


@pytest.mark.parametrize("ours", [False, True])
def test_lexicase_gets_each_rows_error(ours):
    pset = dc.primitive_set(["x"], ["+", "*"]) if ours else own_set(safe_ratio)
    toolbox = script(pset, creator.OwnRows, objective="errors", solver="compiled", linear_scaling=False)
    toolbox.register("select", tools.selAutomaticEpsilonLexicase)
    for individual in algorithms.eaSimple(toolbox.population(n=15), toolbox, 0.7, 0.3, 2, verbose=False)[0]:
        np.testing.assert_allclose(
            individual.fitness.values, errors_of(gp.compile(individual, pset)), atol=1e-9
        )
    with pytest.raises(ValueError, match=r"weights=\(-1.0,\)\*20"):
        toolbox.evaluate(creator.OwnLow(toolbox.expr()))


def typed_set():
    pset = gp.PrimitiveSetTyped("MAIN", [float], float)
    for function in (operator.add, operator.mul):
        pset.addPrimitive(function, [float, float], float)
    pset.addPrimitive(operator.lt, [float, float], bool)
    pset.addPrimitive(operator.and_, [bool, bool], bool)
    pset.addPrimitive(operator.not_, [bool], bool)
    pset.addPrimitive(choose, [bool, float, float], float)
    pset.addEphemeralConstant("real", partial(random.uniform, -1, 1), float)
    pset.addTerminal(True, bool)
    return pset


def test_a_typed_set_with_conditions_runs_resumes_and_gives_formulas(tmp_path):
    toolbox = script(typed_set())
    run = partial(dc.eaElitist, toolbox=toolbox, cxpb=0.7, mutpb=0.3, ngen=2, checkpoint=tmp_path / "c")
    population, log = run(toolbox.population(n=40))
    assert_fitness_is_that_of_compile(population, partial(gp.compile, pset=toolbox.pset))
    assert run(toolbox.population(n=40))[0] == population
    for individual in population:
        model = dc.Model.from_individual(individual, toolbox.pset, X, Y)
        assert model.nmse(X, Y) * Y.var() == pytest.approx(individual.fitness.values[0], 1e-6, 1e-20)
    assert log.front[-1].nmse(X, Y) * Y.var() <= log[-1]["best"] + 1e-12


def test_our_operators_refuse_a_typed_set():
    with pytest.raises(ValueError, match="no types.*'choose'"):
        dc.genPTC2(typed_set(), 10)


def test_truth_values_and_typed_whole_numbers_are_not_fitted():
    pset = typed_set()
    pset.addPrimitive(lambda x, n: math.prod([x] * n), [float, int], float, name="repeated")
    tree = read("choose(and_(True, lt(ARG0, 0.05)), mul(1.0, repeated(ARG0, 2)), 1.0)", pset)
    assert dc.CoNLS(pset, X, np.where(X < 0.05, 3.5 * X**2, -2))(tree)[0] < 1e-20
    assert "and_(True, " in str(tree) and "repeated(ARG0, 2)" in str(tree)


def adf_sets():
    main, helper = own_set(safe_ratio), own_set(safe_ratio, name="HELPER", arity=2)
    main.addADF(helper)
    return main, helper


def test_the_constants_of_all_trees_are_fitted_together():
    psets = adf_sets()
    texts = "add(HELPER(x, 1), HELPER(mul(x, x), -1))", "mul(ARG1, cos(mul(2, x)))"
    forest = creator.OwnForest(map(gp.PrimitiveTree.from_string, texts, psets))
    y = 1.4 * np.cos(2.3 * X) - 0.6 * np.cos(2.3 * X**2)
    assert dc.CoNLS(psets, X, y, iterations=30)(forest)[0] < 1e-20
    assert forest[1][-2].value == pytest.approx(2.3)
    np.testing.assert_allclose([gp.compileADF(forest, psets)(x) for x in X], y, atol=1e-9)
    assert dc.Model.from_individual(forest, psets).nmse(X, y) < 1e-18
    with pytest.raises(ValueError, match="ADF HELPER"):
        dc.CoNLS(adf_sets()[0], X, y)
    with pytest.raises(ValueError, match="1 tree"):
        dc.CoNLS(psets, X, y)(read("x", psets[0]))


@pytest.mark.filterwarnings("ignore:A process pool", "ignore::DeprecationWarning")
def test_under_a_process_pool_the_fitness_is_that_of_the_callers_tree():
    psets = adf_sets()
    forests = [creator.OwnForest(gp.PrimitiveTree(gp.genFull(s, 2, 2)) for s in psets) for _ in range(8)]
    evaluate, totals = dc.CoNLS(psets, X, Y), []
    with multiprocessing.get_context("fork").Pool(1) as pool:
        for map_function in (pool.map, dc.keep_constants(pool.map)):
            for forest, fitness in zip(forests, map_function(evaluate, forests), strict=True):
                forest.fitness.values = fitness
            assert_fitness_is_that_of_compile(forests, partial(gp.compileADF, psets=psets))
            totals.append(sum(forest.fitness.values[0] for forest in forests))
    assert totals[1] < totals[0]


def test_a_fitness_that_leaves_its_tree_behind_says_so(monkeypatch):
    evaluate = dc.CoNLS(pset := own_set(), X, Y)
    monkeypatch.setattr("os.getpid", lambda: -1)
    with pytest.warns(UserWarning, match="keep_constants"):
        pickle.dumps(evaluate(read("add(x, 5)", pset)))


@pytest.mark.parametrize(
    "primitive", [math.log, lambda a: None, lambda a: a**0.5, lambda a: 1 / math.exp(1e4 * a), lambda a: "a"]
)
def test_a_primitive_that_fails_gives_the_worst_fitness_and_is_named_if_all_trees_fail(primitive):
    pset = own_set()
    pset.addPrimitive(primitive, 1, name="fragile")
    evaluate = dc.CoNLS(pset, X, Y)
    assert evaluate(read("fragile(x)", pset)) == (WORST,)
    with pytest.raises(ValueError, match="trees so far have failed.*'fragile'"):
        for _ in range(200):
            evaluate(read("add(x, fragile(x))", pset))
    assert evaluate(read("x", pset))[0] < 10
    assert {evaluate(read("fragile(x)", pset)) for _ in range(5)} == {(WORST,)}
    with pytest.raises(ValueError, match="'fragile'"):
        dc.eaElitist([read("fragile(x)", pset) for _ in range(3)], script(pset), 0.5, 0.5, 1)


def test_declared_functions_are_written_out_and_simplified():
    pset, seven = own_set(), partial(ratio_or_seven)
    pset.addPrimitive(seven, 2, name="seven")
    pieces = lambda a, b: sympy.Piecewise((7, sympy.Eq(b, 0)), (a / b, True))  # noqa: E731
    dc.define_function("declared_ratio", pieces, implements=seven)
    tree = read("seven(x, cos(x))", pset)
    model = dc.Model.from_individual(tree, pset)
    assert str(model) == "7 if cos(x) == 0 else x/cos(x)" and str(model.to_individual(pset)).endswith(
        "(x, cos(x))"
    )
    assert str(dc.Model.from_individual(read("seven(mul(x, 7), x)", pset), pset).simplify()) == "7"
    assert str(dc.Model.parse("declared_ratio(7*x, x)").simplify()) == "7"


def test_arguments_with_the_names_of_other_columns_are_refused(rng):
    pset = gp.PrimitiveSet("MAIN", 2)
    pset.renameArguments(ARG0="x0", ARG1="x1")
    pset.addPrimitive(operator.mul, 2)
    X = {"x1": rng.uniform(1, 3, 20), "x2": rng.uniform(1, 3, 20)}
    with pytest.raises(ValueError, match="'x1' stands in the place of the column 'x2'"):
        dc.CoNLS(pset, X, 3 * X["x2"])
