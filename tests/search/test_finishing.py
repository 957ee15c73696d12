"""From the pool to the front."""

import math

import numpy as np
from deap import gp
from helpers import tree

import deap_conls as dc
from deap_conls.data.tables import make_table
from deap_conls.fitting.likelihoods import Likelihood, Robust
from deap_conls.search.finishing.least_squares import least_squares_pool
from deap_conls.search.pool import PoolState
from deap_conls.search.problem import Problem, TaskKey
from deap_conls.search.standalone import _task


def test_a_formula_of_least_squares_competes_at_its_folded_length(rng):
    a, b = rng.uniform(0.5, 2, (2, 60))
    table = make_table({"a": a, "b": b}, 2 * a + 3 / b + 0.3 + rng.normal(0, 0.01, 60))
    problem = Problem([_task(table, ("add", "mul", "div"), "squared_error", 20)])
    task, pset = problem.task(TaskKey()), dc.primitive_set(("a", "b"), ("add", "mul", "div"))
    best, spelt_out = (
        problem.entering(tree(text, pset)) for text in ("2*a + 3/b + 0.3", "2*(1.05*a + 1.6/b)")
    )
    assert len(spelt_out) >= len(best)
    state = PoolState(
        TaskKey(noise=Robust()),
        (Likelihood(), Robust()),
        [task.scored(best)],
        least_squares_leaders=[spelt_out],
    )
    lengths = [len(candidate.tree) for candidate in least_squares_pool(problem, state, math.inf).ranked()]
    assert len(best) in lengths and len(best) - 2 in lengths


def test_a_complexity_function_always_gets_a_tree(x):
    def height(tree):
        assert isinstance(tree, gp.PrimitiveTree)
        return tree.height

    y = np.exp(x) + 0.01 * np.cos(40 * x * x)
    front = dc.SymbolicRegressor(max_evaluations=200, complexity=height).fit({"x": x}, y).front_
    assert front.to_frame()["height"].is_monotonic_increasing and len(front) > 1
    models = [dc.Model.parse(text) for text in ("4.7", "2*x**2")]
    assert dc.Front.from_models(models, {"x": x}, y, complexity=height).to_frame()["height"].tolist() == [
        0,
        2,
    ]
