"""A loop of the user's own, ParetoGP, multi-gene trees and fitness predictors."""

import operator
import random

import numpy as np
import pytest
from deap import algorithms, gp, tools
from helpers import noisy_rows, snapshot, tree
from sklearn.linear_model import BayesianRidge

import deap_conls as dc
from deap_conls.trees.genes import genes_in

X, Y = noisy_rows()


def own_loop(ngen, **controls):
    random.seed(0)
    toolbox = dc.make_toolbox(X, Y, max_length=15, solver="compiled")
    population = toolbox.population(n=20)
    with dc.Run(population, toolbox, ngen, **controls) as run:
        for _ in run.generations():
            children = toolbox.select(population, 20)
            for child in (children := list(map(toolbox.clone, children))):
                toolbox.mutate(child)
                del child.fitness.values
            run.evaluate(children)
            population[:] = children
    return population, run.logbook


def test_an_own_loop_has_budgets_a_front_and_checkpoints(tmp_path):
    log = own_loop(None, max_evaluations=70)[1]
    assert (log.evaluations, log.stop_reason) == (70, "max_evaluations") and log.front.pick().nmse(X, Y) < 1
    own_loop(2, checkpoint=tmp_path / "c")
    assert snapshot(own_loop(4, checkpoint=tmp_path / "c")[0]) == snapshot(own_loop(4)[0])


def test_a_logbook_prints_and_shrinks_as_deaps_does():
    log = own_loop(2)[1]
    del log[0]
    assert log.select("gen") == [1, 2]
    del log[0], log[0]
    assert str(log) == ""


def test_a_hall_of_fame_sees_every_generation_of_the_islands():
    toolbox, fame = dc.make_toolbox(X, Y, max_length=5, iterations=0), tools.HallOfFame(10)
    dc.eaIslands(toolbox.population(n=20), toolbox, 1, 0.25, 1, islands=2, halloffame=fame)
    assert len(fame) == 10 and all(a.fitness >= b.fitness for a, b in zip(fame, fame[1:], strict=False))


def test_a_stock_set_may_hold_log10(x):
    pset = gp.PrimitiveSet("main", 1)
    pset.addPrimitive(operator.add, 2)
    pset.addPrimitive(np.log10, 1)
    assert dc.CoNLS(pset, x, np.log10(x + 2))(gp.PrimitiveTree.from_string("log10(add(ARG0, 1.0))", pset))[
        0
    ] == pytest.approx(1)


def test_pareto_gp_breeds_with_its_archive():
    toolbox, parents = (
        dc.make_toolbox(X, Y, max_length=15, complexity="visitation_length", solver="compiled"),
        [],
    )
    mate, archives = toolbox.mate, []
    toolbox.register("mate", lambda a, b: parents.append(str(a)) or mate(a, b))
    log = dc.eaParetoGP(
        toolbox.population(n=40),
        toolbox,
        1,
        0.25,
        4,
        callbacks=lambda run: archives.extend(map(str, run.archive)),
    )[1]
    assert set(parents) <= set(archives) and log.front.pick().nmse(X, Y) < 0.3


def test_gene_weights_are_those_of_bayesian_ridge(rng):
    rows = rng.normal(size=(60, 4))
    rows, pset = (rows - rows.mean(0)) / rows.std(0), dc.primitive_set(4, weighted=False)
    y, individual = rows @ np.full(4, 0.3) + rng.normal(size=60), tree("x0 + x1 + x2 + x3", pset)
    dc.MultiGene(pset, rows, y)(individual)
    weights = dc.Model.from_individual(individual, pset).predict(np.eye(4))
    np.testing.assert_allclose(weights, BayesianRidge().fit(rows, y).coef_, rtol=0.05)


def test_multi_gene_trees_keep_their_limits_in_deaps_own_loop():
    toolbox = dc.make_multi_gene_toolbox(X, Y, ("mul", "sin"), max_genes=3, max_gene_length=4)
    population, _ = algorithms.eaSimple(toolbox.population(n=50), toolbox, 0.8, 0.4, 8, verbose=False)
    assert all(len(genes_in(ind)) <= 3 and max(map(len, genes_in(ind))) <= 4 for ind in population)
    assert max(ind.fitness.values[0] for ind in population) > 0.85


def test_a_fitness_predictor_ranks_on_few_rows_and_the_front_on_all():
    rows, y = noisy_rows(2000)
    toolbox = dc.make_toolbox(rows, y, max_length=11, solver="compiled")
    predictor = dc.FitnessPredictor(toolbox.evaluate, rows=40, interval=2)
    log = dc.eaElitist(toolbox.population(n=40), toolbox, 1, 0.25, 4, callbacks=predictor)[1]
    best = log.front.pick("train_nmse")
    assert len(predictor.chosen) == 40 and log.front.to_frame()["train_nmse"].min() == pytest.approx(
        best.nmse(rows, y)
    )
    assert best.nmse(rows, y) < 0.35
