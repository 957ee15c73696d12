"""Laws that a cheaper or luckier formula must not displace."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import deap_conls as dc
from deap_conls.data.tables import Table
from deap_conls.fitting.space import search_space
from deap_conls.fitting.task import Candidate, Task
from deap_conls.knowledge.ranges import ranges_in
from deap_conls.knowledge.template import Filling, Template
from deap_conls.search.deterministic.pge import FUNCTIONS
from deap_conls.search.frame import Frame
from deap_conls.search.pool import Pool, PoolState
from deap_conls.search.problem import Problem, TaskKey
from deap_conls.search.structure.fillings import keep_fillings, simplify_leader
from deap_conls.trees.functions import find_function
from deap_conls.trees.structural_numbers import holding


def task_of(columns, y, loss="squared_error", sigma=None, functions=FUNCTIONS):
    table = Table(tuple(columns), np.column_stack(list(columns.values())), y, sigma=sigma)
    return Task(table, loss, search_space(table, map(find_function, functions), 60))


def fitted(text, task) -> Candidate:
    tree = dc.Model.parse(text, task.table.columns).tree_on(task.table)
    return task.scored(task.fit([holding(tree)], 50)[0][0])


def power_law(seed, unit=1.0):
    rng = np.random.default_rng(seed)
    k, n = rng.uniform(1, 10, (2, 20))
    law = 0.8 * k**0.7 * n**-0.35
    return task_of({"k": unit * k, "n": n}, law * (1 + 0.04 * rng.normal(size=20)), sigma=0.04 * law)


def test_a_power_law_on_few_rows_beats_roots_with_a_false_term():
    imitations = ("0.5*k/sqrt(n) + 0.27", "0.51*k/sqrt(n) + 0.27", "1.1*sqrt(k/sqrt(n)) - 0.3")
    wins = [
        fitted("0.81*k**0.71/n**0.36", task).score < min(fitted(text, task).score for text in imitations)
        for task in map(power_law, range(20))
    ]
    assert sum(wins) >= 15


@given(st.floats(-6, 6))
def test_a_power_law_costs_about_the_same_in_any_unit(decades):
    def score(unit):
        return fitted(f"{0.81 / unit**0.71}*k**0.71/n**0.36", power_law(0, unit)).score

    assert score(10**decades) == pytest.approx(score(1.0), abs=1.0)


def test_a_decay_with_relative_noise_is_an_exponential():
    t = np.repeat([0.5, 1, 2, 4, 8, 12, 24], 3)
    y = 40 * np.exp(-0.2 * t + np.random.default_rng(10).normal(0, 0.15, 21))
    regressor = dc.SymbolicRegressor(max_evaluations=4000, random_state=10).fit({"t": t}, y)
    slopes = np.diff(np.log(regressor.predict({"t": np.arange(40.0)})))
    assert np.ptp(slopes) < 1e-9
    assert slopes[0] == pytest.approx(-0.2, abs=0.02)


@pytest.mark.parametrize(("rows", "wild"), [(10, 100.0), (50, 1000.0)])
def test_a_wild_last_row_is_an_outlier_and_gets_no_term(rows, wild):
    x = np.arange(1.0, rows + 1)
    y = np.append(2 * x[:-1] + 1, wild)
    regressor = dc.SymbolicRegressor(max_evaluations=2000).fit({"x": x}, y)
    assert str(regressor.model_) == "2*x + 1"
    assert list(regressor.noise_.outliers) == [rows - 1]


def test_constraints_that_the_law_keeps_cost_no_accuracy():
    rng = np.random.default_rng(2)
    X = {"m": rng.uniform(5, 7.7, 180), "d": np.exp(rng.uniform(np.log(0.5), np.log(370), 180))}
    law = 0.4 * np.exp(X["m"] / 2) / (X["d"] + 15) ** 1.3
    regressor = dc.SymbolicRegressor(
        max_evaluations=4000, monotonic={"d": -1}, target_bounds=(0, None), domain={"d": (0.5, 740)}
    ).fit(X, law * np.exp(rng.normal(0, 0.5, 180)))
    assert np.std(np.log(regressor.predict(X) / law)) < 0.3


def test_noise_beyond_a_bound_contradicts_nothing(rng, recwarn):
    t = np.linspace(0, 8, 30)
    y = np.exp(-t) + rng.normal(0, 0.02, 30)
    assert y.min() < 0
    dc.SymbolicRegressor(max_evaluations=100, target_bounds=(0, None)).fit({"t": t}, y)
    assert not any("contradicts" in str(warning.message) for warning in recwarn)


def test_a_loss_function_fits_as_well_as_the_built_in_loss(rng):
    x = rng.uniform(0, 3, 100)
    regressor = dc.SymbolicRegressor(
        max_evaluations=2000, functions=("add", "sub", "mul"), loss=lambda y, p: np.mean((y - p) ** 2)
    )
    assert regressor.fit({"x": x}, np.exp(x)).score({"x": x}, np.exp(x)) > 1 - 1e-6


def test_a_multiple_of_the_year_gains_nothing_on_an_intercept():
    year = np.arange(1990.0, 2021)
    y = 50 + 8 * np.sign(year - 2008.5) + np.random.default_rng(2).normal(0, 2, len(year))
    task = task_of({"year": year}, y, functions=("add", "sub", "mul", "div", "sign"))
    frame = Frame.suiting(task)
    step, sloping = (
        frame.leaving(fitted(f"{slope}7.9*sign(year - 8.4) + 49.9", frame.shifted(task)), task)
        for slope in ("", "0.01*year + ")
    )
    assert step.score < sloping.score


def simplified_holes(template, columns, y, holes):
    task = task_of(columns, y)
    pool = Pool(Problem([task], Template(template, task)), PoolState(TaskKey()))
    trees = {name: dc.Model.parse(text, ["u0"]).nodes for name, text in holes.items()}
    with np.errstate(all="ignore"):
        keep_fillings(pool, [Filling(trees, {})], np.inf)
        simplify_leader(pool, np.inf)
    return str(dc.Model(pool.leader.tree, list(columns)))


def test_holes_are_left_without_roots_of_squares(rng):
    u, v = rng.uniform(0.5, 3, (2, 50))
    holes = {"f": "sqrt(u0**2 + 0.01)", "g": "sqrt(u0**2)**2"}
    assert simplified_holes("f(u) + g(v)", {"u": u, "v": v}, u + v**2, holes) == "u + v**2"


@pytest.mark.parametrize(
    "holes",
    [
        {"B": f"{7**0.57}*u0**0.57*(u0 + {5 / 7})**0.57", "E": f"{0.12 / 0.57}*u0"},
        {"B": f"{5**0.36}*(u0 + 1.4*u0**2 - 4e-15)**0.36", "E": "u0/3"},
    ],
)
def test_a_power_moves_from_one_hole_to_the_other(rng, holes):
    x = rng.uniform(1, 10, 100)
    y = (7 * x**2 + 5 * x) ** (0.12 * np.log(x))
    assert simplified_holes("B(x)**E(log(x))", {"x": x}, y, holes) == "(5*x + 7*x**2)**(0.12*log(x))"


@pytest.mark.parametrize(("text", "rises"), [("x - sign(x - 1)", False), ("x + sign(x - 1)", True)])
def test_a_proof_of_a_direction_counts_jumps(text, rises):
    _, (least, _) = ranges_in(dc.Model.parse(text, ["x"]).nodes, np.array([[0.0]]), np.array([[2.0]]), 0)
    assert (least[0] >= 0) == rises
