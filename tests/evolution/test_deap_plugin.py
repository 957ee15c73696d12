import math
import multiprocessing
import operator
import random
from functools import partial

import numpy as np
import pytest
from deap import algorithms, base, creator, gp, tools
from helpers import noisy_rows, snapshot

import deap_conls as dc

X, Y = noisy_rows()
creator.create("PluginFitness", base.Fitness, weights=(1.0,))
creator.create("PluginIndividual", gp.PrimitiveTree, fitness=creator.PluginFitness)


def stock_set():
    pset = gp.PrimitiveSet("MAIN", 3)
    for function, arity in ((operator.add, 2), (np.multiply, 2), (math.sin, 1), (operator.neg, 1)):
        pset.addPrimitive(function, arity)
    pset.addEphemeralConstant("ephemeral", partial(random.uniform, -1, 1))
    pset.addTerminal(2.0)
    pset.addTerminal(math.pi, "PI")
    pset.renameArguments(ARG0="speed")
    return pset


def stock_toolbox(pset):
    toolbox = base.Toolbox()
    toolbox.pset = pset
    toolbox.register("expr", gp.genHalfAndHalf, pset=pset, min_=1, max_=3)
    toolbox.register("individual", tools.initIterate, creator.PluginIndividual, toolbox.expr)
    toolbox.register("population", tools.initRepeat, list, toolbox.individual)
    toolbox.register("evaluate", dc.CoNLS(pset, X, Y, solver="compiled", iterations=3))
    toolbox.register("select", tools.selTournament, tournsize=3)
    toolbox.register("mate", gp.cxOnePoint)
    toolbox.register("mutate", gp.mutUniform, expr=partial(dc.genPTC2, pset, max_length=5), pset=pset)
    return toolbox


def our_set():
    return dc.primitive_set(3, ("add", "mul", "sin"))


def assert_fitness_is_true(individuals, pset):
    for individual in individuals:
        values = np.array([gp.compile(individual, pset)(*row) for row in X], float)
        if values.std() > 1e-6 * np.abs(values).max():
            is_scaled = hasattr(pset, "leaves")
            r2 = np.corrcoef(values, Y)[0, 1] ** 2 if is_scaled else 1 - np.mean((values - Y) ** 2) / Y.var()
            assert individual.fitness.values[0] == pytest.approx(r2, abs=1e-6)


@pytest.mark.parametrize("make_set", [stock_set, our_set])
@pytest.mark.parametrize(
    "algorithm", [algorithms.eaSimple, partial(algorithms.eaMuPlusLambda, mu=30, lambda_=30), dc.eaElitist]
)
def test_pieces_mix_in_both_directions(make_set, algorithm):
    toolbox, best, stats = (
        stock_toolbox(make_set()),
        tools.HallOfFame(3),
        tools.Statistics(lambda ind: ind.fitness.values),
    )
    stats.register("max", np.max)
    population, log = algorithm(
        toolbox.population(n=30),
        toolbox,
        cxpb=0.7,
        mutpb=0.3,
        ngen=4,
        stats=stats,
        halloffame=best,
        verbose=False,
    )
    assert_fitness_is_true([*population, *best], toolbox.pset)
    assert (
        toolbox.evaluate.counts.evaluations == sum(log.select("nevals"))
        and toolbox.evaluate.counts.improvement > 0
    )
    model = dc.Model.from_individual(best[0], toolbox.pset, X, Y)
    assert 1 - model.nmse(X, Y) == pytest.approx(max(log.select("max")))
    assert gp.compile(model.to_individual(toolbox.pset), toolbox.pset)(*X[0]) == pytest.approx(
        model.predict(X)[0]
    )


def test_our_operators_work_on_a_stock_set_and_resume(tmp_path):
    toolbox = stock_toolbox(stock_set())
    toolbox.register("mate", dc.cxSubtree, max_length=20)
    toolbox.register("mutate", dc.mutMixed, pset=toolbox.pset, max_length=20)
    population, _ = dc.eaElitist(toolbox.population(n=40), toolbox, 1, 1, 5, checkpoint=tmp_path / "c")
    assert_fitness_is_true(population, toolbox.pset)
    assert (
        dc.eaElitist(toolbox.population(n=40), toolbox, 1, 1, 5, checkpoint=tmp_path / "c")[0] == population
    )


def test_an_unknown_primitive_is_named_and_can_be_declared():
    pset = stock_set()
    pset.addPrimitive(lambda a, b: a / (1 + b * b), 2, name="div")
    with pytest.warns(UserWarning, match=r"(?s)'div'.*define_function"):
        dc.CoNLS(pset, X, Y)
    dc.define_function("soft_div", lambda a, b: a / (1 + b * b), implements=pset.context["div"])
    toolbox = stock_toolbox(pset)
    assert_fitness_is_true(dc.eaElitist(toolbox.population(n=30), toolbox, 1, 0.3, 1)[0], pset)


def test_every_map_gives_the_same_run():
    def run(make_toolbox, algorithm, map_function):
        random.seed(1)
        toolbox = make_toolbox()
        toolbox.register("map", map_function)
        population = algorithm(toolbox.population(n=20), toolbox, 0.9, 0.3, 2, verbose=False)[0]
        return snapshot(population), toolbox.evaluate.counts.evaluations

    ready_made = partial(dc.make_toolbox, X, Y, probability=0.5, rows=0.5)
    with multiprocessing.get_context("spawn").Pool(2) as pool:
        for make in (ready_made, lambda: stock_toolbox(stock_set())):
            assert (
                run(make, dc.eaElitist, map)
                == run(make, dc.eaElitist, pool.map)
                == run(make, dc.eaElitist, dc.thread_map(2))
            )
            assert run(make, algorithms.eaSimple, map) == run(
                make, algorithms.eaSimple, dc.keep_constants(pool.map)
            )
