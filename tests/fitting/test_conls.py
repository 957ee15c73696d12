import copy

import numpy as np
import pandas as pd
import pytest
from deap import tools
from helpers import noisy_rows, random_tree, seeds, tree
from hypothesis import given

import deap_conls as dc

both_solvers = pytest.mark.parametrize("solver", ["scipy", "compiled"])
PSET = dc.primitive_set(["x"], ("add", "sub", "mul", "div", "exp", "log", "sqrt", "pow", "sin"))


def numbers(individual):
    return [node.number for node in individual if not node.arity]


@both_solvers
@pytest.mark.parametrize("damping", ["uniform", "scaled"])
def test_table_3_1(solver, damping, rng):
    pset, X, target = dc.primitive_set(4), rng.uniform(-5, 5, (60, 4)), [6.8546, 7.1073, 2.5583, 8.3876]
    individual = tree("34.1363*x0 + 9.2578*x1 + 38.3939*x2 + 19.0711*x3 + 0.3228", pset)
    for i, start in ((6, -38.3939), (7, -19.0711)):
        individual[i] = individual[i].with_number(start)
    (mse,) = dc.CoNLS(
        pset,
        X,
        X @ target,
        iterations=5,
        linear_scaling=False,
        objective="mse",
        solver=solver,
        damping=damping,
    )(individual)
    np.testing.assert_allclose(numbers(individual), [*target, 0], atol=1e-12)
    assert mse < 1e-20


@both_solvers
def test_iterations_are_accepted_steps(solver, x):
    errors = []
    for iterations in range(4):
        evaluator = dc.CoNLS(PSET, x, np.exp(3 * x), iterations=iterations, objective="nmse", solver=solver)
        errors += evaluator(tree("exp(0.5*x)", PSET))
        assert evaluator.counts.jacobian_passes == iterations
    assert (np.diff(errors) < 0).all()


@both_solvers
@pytest.mark.parametrize("k", [1e25, 1e12, 1e-34])
@pytest.mark.parametrize("scaling", [True, False])
def test_any_scale_of_target(solver, k, scaling, x):
    individual = tree("x", PSET)
    dc.CoNLS(PSET, x, k * x, solver=solver, linear_scaling=scaling, objective="nmse")(individual)
    model = dc.Model.from_individual(individual, PSET, x, k * x, linear_scaling=scaling)
    np.testing.assert_allclose(model.predict(x), k * x, rtol=1e-9)


@both_solvers
@pytest.mark.parametrize("scale", [1e-8, 1e-3, 1e4, 1e8])
def test_any_scale_of_input(solver, scale, x):
    individual = tree(f"x/(x + {0.3 * scale})", PSET)
    assert (
        dc.CoNLS(PSET, x * scale, x / (x + 2), solver=solver, iterations=50, objective="nmse")(individual)[0]
        < 1e-16
    )


@both_solvers
def test_fewer_rows_than_parameters_and_repeatable_when_redundant(solver, rng):
    results, clutter = set(), []
    for size in range(20):
        clutter.append(rng.normal(size=size * 7 + 1))
        individual = tree("2*(3*(0.5*x))*sin(x + 1) + 1.5*x + 2*x + 1", PSET)
        (r2,) = dc.CoNLS(PSET, [1, 2, 4], [3, 1, 8], solver=solver, iterations=30)(individual)
        results.add(str(individual))
    assert len(results) == 1 and r2 == pytest.approx(1)


@both_solvers
@pytest.mark.parametrize(
    ("text", "law"), [("sqrt(2*x) + x", lambda x: 3 * x**0.5 + x), ("x**1.2", lambda x: x**1.7)]
)
def test_a_row_at_zero_does_not_freeze_the_fit(solver, text, law):
    x = np.linspace(0, 2, 20)
    assert dc.CoNLS(PSET, x, law(x), solver=solver, objective="nmse")(tree(text, PSET))[0] < 1e-15


@pytest.mark.parametrize("objective", ["r2", "mse", "nmse", "rmse", "mae", "worst"])
@given(seeds)
def test_fitness_is_the_models_error_and_fitting_never_hurts(objective, seed):
    individual, pset = random_tree(seed, ("add", "sub", "mul", "tanh"), columns=3)
    X, y = noisy_rows()
    weights = np.random.default_rng(seed).uniform(0.5, 2, len(y))
    chosen = (lambda a, b, sample_weight: np.abs(a - b).max()) if objective == "worst" else objective
    options = {"objective": chosen, "sample_weight": weights, "solver": ("scipy", "compiled")[seed % 2]}
    (before,), (after,) = (
        dc.CoNLS(pset, X, y, iterations=0, **options)(individual),
        dc.CoNLS(pset, X, y, iterations=3, **options)(individual),
    )
    errors = y - dc.Model.from_individual(individual, pset, X, y, sample_weight=weights).predict(X)
    mse, variance = np.average(errors**2, weights=weights), np.cov(y, aweights=weights, ddof=0)
    expected = {
        "r2": 1 - mse / variance,
        "mse": mse,
        "nmse": mse / variance,
        "rmse": mse**0.5,
        "mae": np.average(abs(errors), weights=weights),
        "worst": abs(errors).max(),
    }
    assert after == pytest.approx(expected[objective], rel=1e-4, abs=1e-6)
    assert after >= before if objective == "r2" else after <= before


@pytest.mark.parametrize("objective", ["r2", "mse", "mae"])
def test_trees_that_are_not_finite_rank_last(objective):
    toolbox = dc.make_toolbox({"x": [-1, 0, 1, 2]}, [-1, 0, 1, 2], pset=PSET, objective=objective)
    population = [dc.Model.parse(text).to_individual(toolbox) for text in ("x", "log(x)", "1/x", "3")]
    for individual in population:
        individual.fitness.values = toolbox.evaluate(individual)
    best = tools.HallOfFame(1)
    best.update(population)
    assert best[0] == population[0] and np.isfinite([ind.fitness.values for ind in population]).all()
    assert population[1].fitness == population[2].fitness < population[3].fitness


def test_heuristiclab_clipping():
    x, y = np.array([-1.0, 1, 2, 4]), np.array([5.0, 1, 3, 4])
    predictions = np.r_[y.mean(), np.polyval(np.polyfit(np.log(x[1:]), y[1:], 1), np.log(x[1:]))]
    assert dc.CoNLS(PSET, x, y, clip=True)(tree("log(x)", PSET))[0] == pytest.approx(
        np.corrcoef(predictions, y)[0, 1] ** 2
    )


def test_probability_rows_counts_and_batches():
    X, y = noisy_rows(200)
    trees = [random_tree(seed, ("add", "mul"), columns=3)[0] for seed in range(400)]
    options = {"probability": 0.25, "rows": 0.3, "solver": "compiled"}
    evaluator, twins = dc.CoNLS(dc.primitive_set(3), X, y, **options), copy.deepcopy(trees)
    before = np.array(dc.CoNLS(dc.primitive_set(3), X, y, iterations=0).evaluate_batch(trees))
    after = evaluator.evaluate_batch(trees)
    assert evaluator.counts.evaluations == 400 and 70 < evaluator.counts.fits < 130
    assert (
        evaluator.counts.improvement == pytest.approx(np.sum(after - before))
        and evaluator.counts.improvement > 1
    )
    assert list(map(evaluator, twins)) == after and twins == trees


@pytest.mark.parametrize(
    ("X", "y", "message"),
    [
        (pd.DataFrame({"x": [1, np.nan]}, index=[7, 8]), [1, 2], "'x' has a missing value .* row 8"),
        (pd.DataFrame({"x": [1, "2"]}), [1, 2], "'x' holds '2' in row 1"),
        (pd.DataFrame({"x": pd.to_datetime(["2020-01-01"])}), [1], "'x' holds .* row 0"),
        (pd.DataFrame({"z": [1]}), [1], "no column 'x'"),
        ([1, 2], [1, np.inf], "target.*infinite.*row 1"),
        ([1, 2], [1], "2 rows but y has 1"),
        ([[1, 2]], [1], "2 column"),
        ([], [], "empty"),
    ],
)
def test_bad_data(X, y, message):
    with pytest.raises(ValueError, match=message):
        dc.CoNLS(PSET, X, y)
