"""Whole searches side by side. `test_schedule.py` has them with every kind of search, and with checkpoints."""

import math
import signal
from dataclasses import replace

import numpy as np
import pandas as pd
import psutil
import pytest
import sympy
from helpers import noisy_rows

import deap_conls as dc
from deap_conls.data.tables import make_table
from deap_conls.estimators import base
from deap_conls.fitting.likelihoods import Likelihood, Robust
from deap_conls.fitting.space import search_space
from deap_conls.fitting.task import Task
from deap_conls.runtime.interrupts import pressed
from deap_conls.runtime.workers.calls import Workers
from deap_conls.runtime.workers.processes import Processes
from deap_conls.search import frame
from deap_conls.search.lanes import exchange, marks
from deap_conls.search.lanes.merging import merged
from deap_conls.search.local.climbs import LeastSquaresClimbs, rows_needed
from deap_conls.search.plan import strands_for
from deap_conls.search.pool import Pool, PoolState
from deap_conls.search.power_sum_jobs import PowerSums
from deap_conls.search.problem import Problem, TaskKey
from deap_conls.search.schedule.sequence import Schedule
from deap_conls.search.schedule.strands import Branch, ProposalContext
from deap_conls.trees.functions import BUILT_IN

X, Y = noisy_rows()


def problem_of(X, y):
    table = make_table(X, y)
    return Problem([Task(table, space=search_space(table, BUILT_IN.values(), 30, has_thresholds=True))])


def test_a_budget_of_work_sets_the_lanes_and_one_of_time_leaves_that_to_the_workers():
    assert {marks.most_lanes(150_000, math.inf, workers) for workers in (0, 3, math.inf)} == {2}
    assert marks.most_lanes(20_000, math.inf, 63) == marks.most_lanes(math.inf, 1, 63) == 1
    assert [marks.most_lanes(math.inf, 60, workers) for workers in (0, 199)] == [1, 200]


def test_a_small_budget_and_an_easy_law_start_no_worker(monkeypatch, x):
    monkeypatch.setattr(Processes, "start", lambda *_: pytest.fail("Workers were started."))
    dc.SymbolicRegressor(max_evaluations=200, n_jobs=2).fit(X, Y)
    assert dc.SymbolicRegressor(n_jobs=2).fit({"x": x}, 3 * x**2).logbook_.stop_reason == "exact"


def test_merged_formulas_are_scored_under_the_first_pools_noise():
    problem = problem_of(X, Y)
    table = problem.given[0].table
    pools = [Pool(problem, PoolState(TaskKey(noise=noise))) for noise in (Likelihood(), Robust())]
    for pool, text in zip(pools, ("x0*x1", "x0*x1 + sin(2*x2)"), strict=True):
        pool.add([problem.entering(dc.Model.parse(text, table.names).tree_on(table))])
    both = merged(problem, pools[0].state, pools[1].state)
    assert both.state.task_key == pools[0].state.task_key and both.leader.misfit < 0.01
    assert pools[0].leader in both.ranked()
    assert all(c.score == pytest.approx(pools[0].sample.scored(c.tree).score) for c in both.ranked())
    solved = replace(pools[1].state, is_solved=True)
    assert merged(problem, pools[0].state, solved).state.task_key == solved.task_key


def test_a_lane_goes_on_from_the_work_and_the_least_squares_formulas_of_all():
    problem, noises = problem_of(X, Y), (Likelihood(), Robust())
    table = problem.given[0].table
    pool = Pool(problem, PoolState(TaskKey(noise=Robust()), noises))
    law = problem.entering(dc.Model.parse("x0*x1 + sin(2*x2)", table.names).tree_on(table))
    pool.state.least_squares_leaders = [law]
    whole = Schedule([Branch(pool.state, spent=50.0)], 0)
    lanes = exchange.Exchange(problem, whole, [], Workers(problem), 2, 100.0, math.inf, 0.0, False)
    lanes._give_legs()
    lane, climbs = lanes.lanes[1], LeastSquaresClimbs(rows=128)
    (root,) = lane.live().roots
    root.strands = []
    lane.step(problem, bool)
    assert rows_needed(root) == rows_needed(replace(root, spent=50.0, spent_elsewhere=0.0)) > 128
    first, second = (climbs.propose(ProposalContext(problem, root, 0)).newcomers for _ in range(2))
    assert len(law) in map(len, first) and len(law) not in map(len, second)


@pytest.mark.parametrize("is_first_lane", [True, False])
def test_only_the_first_lane_scans_for_a_threshold_or_sums_powers_on_a_smaller_task(is_first_lane, rng):
    X = rng.uniform(1, 2, (300, 3))
    cases = {
        "Splitting": np.where(X[:, 0] < 1.5, 0, 5) + X[:, 1],
        "Reducing": np.sin(X[:, 0] * X[:, 1]) + X[:, 2],
    }
    inner = {}
    for name, y in cases.items():
        problem = problem_of(X, y)
        strand = next(s for s in strands_for(problem, 0, is_first_lane) if type(s).__name__ == name)
        Schedule([Branch(Pool(problem, PoolState(TaskKey())).state, [strand], spent=1.0)], 0).step(problem)
        inner[name] = strand.branches()
    assert bool(inner["Splitting"]) == is_first_lane
    assert any(isinstance(s, PowerSums) for s in inner["Reducing"][0].strands) == is_first_lane


def test_the_targets_of_a_large_table_share_one_copy_of_its_inputs(monkeypatch, rng):
    X = pd.DataFrame(rng.uniform(1, 2, (50_000, 5)), columns=list("abcde"))
    monkeypatch.setattr(frame, "_MOST_REORDERED_CELLS", X.size - 1)
    held = []

    def noting(problem, *_):
        held.extend(task.table.X for task in (*problem.given, *problem.tasks))
        raise InterruptedError

    monkeypatch.setattr(base, "search", noting)
    regressor = dc.SymbolicRegressor()
    with pytest.raises(InterruptedError):
        regressor.fit(X, pd.DataFrame({"u": X.e + X.d, "v": X.c}))
    assert len(held) == 4 and all(np.shares_memory(cells, held[0]) for cells in held)
    assert np.shares_memory(regressor._read(X, X.e, None).X, X.to_numpy())


def test_a_law_reaches_the_lanes_that_listen_and_ends_them_all(short_lanes, monkeypatch):
    law = dc.Model.parse("x0*x1 + sin(2*x2) + cos(5*x0*x2 + 3*x1)", ["x0", "x1", "x2"])
    heard, merge = {}, exchange.Exchange._merge

    def noting(self, lane):
        heard.setdefault(lane.place, bool(lane.known))
        merge(self, lane)

    def add_the_law(run):
        if len(heard) == 4:
            run.population[0] = law.to_individual(run.toolbox)

    monkeypatch.setattr(exchange.Exchange, "_merge", noting)
    regressor = dc.SymbolicRegressor(population_size=20, callbacks=add_the_law).fit(X, law.predict(X))
    assert heard == {0: True, 1: True, 2: True, 3: False}
    assert regressor.logbook_.stop_reason == "exact" and regressor.logbook_.evaluations < 40_000
    assert regressor.model_.nmse(2 * X, law.predict(2 * X)) < 1e-20


def test_workers_take_the_users_own_function_and_loss(short_lanes):
    bump = dc.define_function("lanes_bump", lambda u: sympy.exp(-(u**2)))
    options = {
        "functions": ["add", "mul", bump],
        "max_evaluations": 200,
        "population_size": 10,
        "max_length": 12,
    }
    fronts = [
        dc.SymbolicRegressor(**options, loss=lambda y, p: np.mean(np.abs(y - p) ** 1.5), n_jobs=n)
        .fit(X, Y)
        .front_
        for n in (1, 2)
    ]
    assert fronts[0] == fronts[1] and "run_leg" in short_lanes


def test_workers_compare_systems_and_change_no_choice(short_lanes):
    t = np.arange(24) / 4
    table = pd.DataFrame({"t": t, "x": 5 / (1 + 9 * np.exp(-t)) + 0.02 * np.sin(t * t * 37)})
    one, two = (dc.DynamicsRegressor(max_evaluations=100, n_jobs=n).fit(table).system_ for n in (1, 2))
    assert one == two and "_trial" in short_lanes


def test_under_max_time_ctrl_c_keeps_the_best_and_leaves_no_worker(short_lanes, capsys):
    def interrupt(run):
        if short_lanes and not pressed():
            signal.raise_signal(signal.SIGINT)

    regressor = dc.SymbolicRegressor(max_time=300, n_jobs=2, callbacks=interrupt, progress=True)
    with pytest.warns(UserWarning, match="interrupted"):
        assert regressor.fit(X, Y).score(X, Y) > 0.95
    assert capsys.readouterr().err.count("\n") == 1
    assert not [child for child in psutil.Process().children() if "popen_loky" in " ".join(child.cmdline())]
