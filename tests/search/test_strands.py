"""What the strands of the default plan add. Each test fails if its strand is taken out of `plan.py`."""

import numpy as np

import deap_conls as dc
from deap_conls.search import plan
from deap_conls.search.evolution import Evolution
from deap_conls.search.local.climbs import RelativeClimbs
from deap_conls.search.structure.branches import Reducing

parse = dc.Model.parse
EXACT = 1e-16


def rows(rng, names, count, low, high):
    return {name: rng.uniform(low, high, count) for name in names}


def searched(X, y, evaluations, **options):
    return dc.SymbolicRegressor(max_evaluations=evaluations, **options).fit(X, y)


def error_beyond_the_rows(text, X, evaluations, **options):
    law, further = parse(text), {name: 1.25 * column for name, column in X.items()}
    return searched(X, law.predict(X), evaluations, **options).model_.nmse(further, law.predict(further))


def test_least_squares_picks_ten_of_forty_columns_at_once(rng):
    law = " + ".join(f"{1 + i / 7:.3f}*x{i}" for i in range(0, 40, 4))
    assert error_beyond_the_rows(law, rows(rng, [f"x{i}" for i in range(40)], 100, -1, 1), 20) < EXACT


def test_exact_ratios_find_a_rational_function_at_once(rng):
    assert error_beyond_the_rows("(1.7 + a*b**2)/(a**3 + 0.3*b + 2)", rows(rng, "ab", 300, 1, 3), 50) < EXACT


def test_the_local_search_builds_nested_functions(rng):
    assert error_beyond_the_rows("log(1.5 + exp(-2.5*a*b))", rows(rng, "ab", 300, 0.1, 1), 1000) < EXACT


def test_the_robust_local_search_sees_past_an_outlier_among_few_rows(rng):
    X = rows(rng, "ab", 25, 1, 4)
    truth = X["a"] * np.sin(1.3 * X["b"]) + X["a"]
    y = truth + 0.01 * truth.std() * rng.normal(size=25)
    y[3] += 10 * truth.std()
    assert searched(X, y, 3000).model_.nmse(X, truth) < 1e-3


def test_the_relative_local_search_keeps_a_formula_that_follows_the_small_targets_too(rng, monkeypatch):
    errors, flush = [], RelativeClimbs.flush

    def recording(strand, problem, branch, deadline):
        flush(strand, problem, branch, deadline)
        task = problem.tasks[0]
        errors.extend(np.abs(task.predict(tree) / task.table.y - 1).max() for _, tree in strand.favourites)

    monkeypatch.setattr(RelativeClimbs, "flush", recording)
    X = rows(rng, "ab", 16, 1, 5)
    searched(X, (np.exp(1.5 * X["a"]) + 2 * X["b"]) * (1 + 0.03 * rng.normal(size=16)), 200)
    assert errors and min(errors) < 0.1


def test_the_local_search_by_least_squares_serves_the_front_under_another_noise(rng):
    X = rows(rng, "abc", 150, 1, 4)
    y = X["a"] * X["b"] + 0.02 * rng.normal(size=150)
    # To the robust noise these rows are outliers, while least squares gains by describing them.
    y += np.where(rng.random(150) < 0.25, 4 * np.exp(X["c"]) * np.sin(2 * X["a"]), 0)
    regressor = searched(X, y, 6000)
    assert regressor.noise_.loss == "robust" and min(model.nmse(X, y) for model in regressor.front_) < 0.55


def test_power_sums_find_the_reciprocal_of_two_products(rng):
    law = "1/(2*a**3*b/c + 0.7*d**2*e/f)"
    assert error_beyond_the_rows(law, rows(rng, "abcdefg", 300, 1, 3), 600) < EXACT


def test_evolution_breeds_from_the_pool_and_offers_it_better_formulas(rng, monkeypatch):
    errors, absorb = [], Evolution.absorb

    def recording(strand, branch, job, result):
        absorb(strand, branch, job, result)
        if result.formulas:
            errors.append(10 ** result.record["best"])

    monkeypatch.setattr(Evolution, "absorb", recording)
    X, start = rows(rng, "abcd", 100, 1, 3), "sin(2.3*a*exp(0.4*b))"
    y = parse(f"{start} + 0.3*log(1.2 + cos(1.7*c*d))").predict(X)
    searched(X, y, 1500, starting_formulas=[start], population_size=40)
    assert errors and min(errors) < dc.fit_formula(f"k*{start} + m", X, y).model.nmse(X, y)


def test_multi_gene_sums_find_many_weak_effects_that_multiply(rng):
    X, fresh = ({f"x{i}": rng.normal(size=count) for i in range(10)} for count in (60, 500))
    law = parse("exp(" + " + ".join(f"{0.15 + 0.02 * i:.2f}*x{i}" for i in range(10)) + ")")
    y = law.predict(X) * np.exp(0.2 * rng.normal(size=60))
    assert searched(X, y, 300).model_.nmse(fresh, law.predict(fresh)) < 0.1


def test_symmetries_reduce_six_inputs_to_one(rng):
    assert error_beyond_the_rows("a*b*log(2 + (c + d)/(e + f))", rows(rng, "abcdef", 400, 1, 2), 9000) < EXACT


def test_the_leaders_symmetries_reduce_a_wave_that_no_polynomial_follows(rng, monkeypatch):
    strands = {}

    def sooner(**options):  # which spares the test the wait before it
        return strands.setdefault(options["find"], Reducing(**options | {"after": 0.15, "growth": 0.0}))

    monkeypatch.setattr(plan, "Reducing", sooner)
    X = rows(rng, "abcd", 100, 1, 2)
    y = parse("sin(9*a*b/(c*d))*exp(-a*b/(c*d)) + log(1.5 + a*b/(c*d))").predict(X)
    searched(X, y, 1000, starting_formulas=["sin(9*a*b/(c*d))/(0.7 + 2*a*b/(c*d)) + 0.9*sqrt(a*b/(c*d))"])
    assert strands["symmetries"].reduction is None
    reduction = strands["symmetries_of_leader"].reduction
    assert reduction is not None and len(reduction.inputs) == 1


def test_parts_are_searched_one_by_one_inside_an_outline(rng):
    law = "(a*sin(1.7*a) + exp(-1.3*b**2) + log(c + 0.7))/(3 + sin(2.2*d)*sqrt(e + 1.5))"
    start = "(sin(a**2) + 0.4/b + 0.8*sqrt(c))/(3 + cos(0.6*d**2 + d - 0.9)*e**0.2*1.6)"
    X = rows(rng, "abcde", 300, 0.5, 2)
    assert error_beyond_the_rows(law, X, 20_000, starting_formulas=[start]) < EXACT


def test_units_reduce_six_inputs_to_dimensionless_groups(rng):
    units = {"a": "m", "b": "s", "c": "s", "d": "kg", "e": "kg", "f": "m"}
    X = rows(rng, units, 300, 1, 3)
    assert (
        error_beyond_the_rows("a*d*log(2 + b*e*a/(c*d*f))", X, 300, units=units, target_unit="m*kg") < EXACT
    )


def test_the_largest_group_shows_a_form_that_the_pooled_rows_hide(rng):
    group, x = np.repeat(np.arange(5), 30), rng.uniform(0.1, 6, 150)
    truth = np.array([3, -2, 1, -4, 2])[group] * x * np.exp(-(0.4 + 0.2 * group) * x)
    X = {"x": x, "g": [f"g{code}" for code in group]}
    assert searched(X, truth + 0.005 * rng.normal(size=150), 3000, group="g").model_.nmse(X, truth) < 1e-4
