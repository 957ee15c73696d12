"""The local search, against NumPy's values and SciPy's fits."""

import math
import random

import numpy as np
import pytest
import sympy
from deap import algorithms
from helpers import noisy_rows, random_tree, seeds, tree
from hypothesis import assume, given

import deap_conls as dc
from deap_conls.data.tables import make_table
from deap_conls.fitting.likelihoods import LIKELIHOODS
from deap_conls.fitting.task import Task
from deap_conls.search.deterministic.pge import FUNCTIONS
from deap_conls.search.local.grammar import Language
from deap_conls.search.local.local_search import LocalSearch
from deap_conls.trees.limits import first_breach

RNG = np.random.default_rng(0)
ROWS = {name: RNG.uniform(0.5, 2, 40) for name in "ab"}


def search_for(pset, y, loss="squared_error", rows=ROWS):
    task = Task(make_table(rows, y), loss)
    language = Language(pset.primitives[object], pset.leaves.columns, 40)
    local = LocalSearch(language, task.data, np.full(30, math.inf), np.ones(30), np.zeros(4096, np.int64), 0)
    return task, language, local


@given(seeds)
def test_packing_keeps_a_formula_up_to_scale_and_offset(seed):
    individual, pset = random_tree(seed)
    task, language, local = search_for(pset, ROWS["a"])
    values, packed = task.predict(individual), language.pack(individual)
    assume(packed and np.isfinite(values).all() and 1e-6 * np.abs(values).max() < np.ptp(values) < 1e6)
    assert abs(np.corrcoef(values, task.predict(language.unpack(packed)))[0, 1]) == pytest.approx(1, abs=1e-6)


@pytest.mark.parametrize("loss", LIKELIHOODS)
def test_every_shelved_misfit_is_the_likelihoods_own(loss):
    pset = dc.primitive_set(list(ROWS), (*FUNCTIONS, "tanh", "max", "erf"))
    mean = 3 * np.exp(ROWS["a"]) / ROWS["b"]
    y = RNG.poisson(mean) + 1.0 if loss != "log_loss" else (RNG.poisson(mean) > 8) * 1.0
    task, language, local = search_for(pset, y, loss)
    with np.errstate(all="ignore"):
        local.climb(local.leaves(), 1e6)
        best = local.best()
        formulas = [task.with_scaling(language.unpack(formula.packed)) for formula in best]
        ratios = [
            task.data.misfit(task.predict(f)) / found.misfit for f, found in zip(formulas, best, strict=True)
        ]
    assert len(best) > 8 and np.median(ratios) == pytest.approx(1, abs=0.02)
    assert min(formula.misfit for formula in best) < 0.7


def test_a_fit_reaches_scipys_optimum():
    pset = dc.primitive_set(list(ROWS), FUNCTIONS)
    y = 2 * np.exp(-1.3 * ROWS["a"]) + np.log(ROWS["b"] + 0.4) + 0.01 * RNG.normal(size=40)
    _, language, local = search_for(pset, y)
    local.climb([language.pack(tree("exp(-a) + 0.6*log(b + 1)", pset))], 0.0, most_parents=0)
    reference = dc.fit_formula("p*exp(-k*a) + q*log(b + c) + d", ROWS, y).model.nmse(ROWS, y)
    assert local.best()[0].misfit == pytest.approx(reference, rel=2e-3)


def test_the_hash_ignores_numbers_and_the_order_and_nesting_of_sums_and_products():
    from deap_conls.engine.local import structure
    from deap_conls.engine.machine.compilation import _njit

    @_njit
    def hashed(records, grammar):
        layout = np.zeros((structure.PARAMETER + 1, len(records) + 1), np.int64)
        structure.measure(records, len(records), layout, grammar)
        return structure.structure_hash(records, len(records), layout, grammar.traits)

    pset = dc.primitive_set(list(ROWS), FUNCTIONS)
    _, language, local = search_for(pset, ROWS["a"])
    texts = (
        "(a + 2*b*a) + exp(a)/b",
        "3*(1/b)*exp(-a) + (a*b + a)",
        "a + b*a + exp(b)/a",
        "a + b/a + exp(a)/b",
    )
    records = (np.frombuffer(language.pack(tree(text, pset)), local.variables.dtype).copy() for text in texts)
    first, *others = (hashed(formula, language.grammar) for formula in records)
    assert [first == other for other in others] == [True, False, False]


def test_nothing_that_is_shelved_breaks_a_limit():
    limits = {"nesting_limits": {"sin": {"sin": 0, "exp": 0}}, "argument_limits": {"exp": 1}}
    pset = dc.primitive_set(list(ROWS), ("add", "mul", "sin", "exp"), **limits)
    _, language, local = search_for(pset, np.sin(3 * np.sin(ROWS["a"] * ROWS["b"])) * np.exp(ROWS["a"] ** 2))
    local.climb(local.leaves(), 2e6)
    models = [dc.Model(language.unpack(formula.packed), list(ROWS)) for formula in local.unexplored()]
    assert len(models) > 200 and not any(first_breach(model.to_individual(pset)) for model in models)


@pytest.mark.parametrize("law", ["3.4*sin(0.7*b + 0.6/(1.9*a + 1))", "a*sqrt(b**2 + 0.3) - exp(-2*a)"])
def test_nested_laws_are_found(law, rng):
    X, wider = ({name: rng.uniform(0.3, high, 100) for name in "ab"} for high in (4, 8))
    law = dc.Model.parse(law)
    assert dc.searchLocal(X, law.predict(X)).pick().nmse(wider, law.predict(wider)) < 1e-18


def test_a_users_function_gets_edits_too(x):
    dc.define_function("softplus", lambda u: sympy.log(1 + sympy.exp(u)))
    front = dc.searchLocal({"x": x}, x * np.logaddexp(0, 8 * x - 12), ("add", "mul", "softplus"))
    assert f"{front.pick():.6}" == "x*softplus(8*x - 12)"


def test_the_mutation_works_in_deaps_own_loop_and_keeps_the_limits():
    X, y = noisy_rows()
    toolbox = dc.make_toolbox(X, y, ("add", "mul", "sin"), max_length=12, solver="compiled")
    toolbox.register("mutate", dc.mutLocalSearch, conls=toolbox.evaluate, max_length=12)
    random.seed(0)
    population, _ = algorithms.eaSimple(toolbox.population(n=8), toolbox, 0.0, 1.0, 4, verbose=False)
    assert max(ind.fitness.values[0] for ind in population) > 0.98
    assert all(len(ind) <= 12 and ind[0].name in toolbox.pset.mapping for ind in population if len(ind) > 1)
    with pytest.raises(TypeError, match="needs a CoNLS"):
        dc.mutLocalSearch(population[0], len)
