"""One sequence of jobs, whatever the budget, the workers and the interruptions."""

import json
import signal
import time

import numpy as np
import pandas as pd
import pytest
from helpers import noisy_rows

import deap_conls as dc
from deap_conls.search.schedule import running, sequence

X, Y = noisy_rows()
FRAME = pd.DataFrame(X, columns=["a", "b", "c"]).assign(g=np.resize(["p", "q", "r"], len(Y)))
SMALL = {"max_evaluations": 1500, "population_size": 30}
SEARCHES = {
    "plain": (dc.SymbolicRegressor, {}, X, Y),
    "groups": (dc.SymbolicRegressor, {"group": "g"}, FRAME, Y + (FRAME["g"] == "p")),
    "template": (dc.SymbolicRegressor, {"template": "k*x0*x1 + f(x2)"}, X, Y),
    "units": (dc.SymbolicRegressor, {"units": {"x0": "m", "x1": "1/m"}, "target_unit": "1"}, X, Y),
    "islands": (dc.SymbolicRegressor, {"algorithm": "nsga2", "n_islands": 2, "max_evaluations": 600}, X, Y),
    "classes": (dc.SymbolicClassifier, {}, X, np.digitize(Y, [-0.5, 0.5])),
}


def front(search, **options):
    estimator, own, rows, y = SEARCHES[search]
    return estimator(**SMALL | own | options).fit(rows, y).front_


@pytest.fixture
def absorbed(monkeypatch):
    """Each job's kind and work, as it is absorbed."""
    jobs, absorb = [], sequence.Schedule.absorb

    def recording(schedule, turn, result, seconds):
        jobs.append((type(turn.job).__name__, seconds))
        absorb(schedule, turn, result, seconds)

    monkeypatch.setattr(sequence.Schedule, "absorb", recording)
    return jobs


def test_a_larger_budget_extends_the_sequence_and_is_spent_in_full(absorbed):
    short_front, short = front("plain"), absorbed.copy()
    absorbed.clear()
    long_front = front("plain", max_evaluations=6000)
    assert len(absorbed) > len(short) > 20 and absorbed[: len(short)] == short
    assert {"Climb", "Grow", "Evolve", "UpdatePool", "RunSearch"} <= {kind for kind, _ in absorbed}
    work = [sum(seconds for _, seconds in jobs) for jobs in (short, absorbed)]
    assert work[1] / work[0] == pytest.approx((6000 + 6000) / (1500 + 6000), rel=0.1)
    scores = [f.to_frame()["description_length"].min() for f in (short_front, long_front)]
    assert scores[1] <= scores[0] + 0.1


@pytest.mark.filterwarnings("ignore:The search was interrupted")
@pytest.mark.parametrize("search", ["plain", "islands"])
def test_interruptions_change_nothing(search, absorbed, tmp_path, monkeypatch):
    unbroken, jobs = front(search), absorbed.copy()
    absorbed.clear()
    save = running.Runner._save

    def interrupting(runner, at_end):
        save(runner, at_end)
        if not at_end and len(absorbed) in (1, len(jobs) // 3, 2 * len(jobs) // 3):
            signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr(running.Runner, "_save", interrupting)
    for _ in range(4):
        resumed = front(search, checkpoint=tmp_path / "c")
    # No job was absorbed twice.
    assert absorbed == jobs and resumed == unbroken


@pytest.mark.filterwarnings("ignore:The search was interrupted")
@pytest.mark.parametrize("search", ["groups", "template", "units", "classes"])
def test_lanes_end_alike_on_any_workers_and_after_interruptions(search, short_lanes, tmp_path, monkeypatch):
    unbroken, save, saves = front(search), running.Runner._save, []

    def interrupting(runner, at_end):
        save(runner, at_end)
        if len(runner.state.lanes) == 4 and runner.schedule.spent > 0.2 and not saves:
            saves.append(signal.raise_signal(signal.SIGINT))

    monkeypatch.setattr(running.Runner, "_save", interrupting)
    # The first is cut off in the middle of a leg, and the second while a worker has one.
    front(search, checkpoint=tmp_path / "c")
    front(search, checkpoint=tmp_path / "c", n_jobs=2, callbacks=lambda run: True)
    assert len(json.loads((tmp_path / "c").read_text())["state"]["lanes"]) == 4
    assert front(search, checkpoint=tmp_path / "c", n_jobs=2) == unbroken and "run_leg" in short_lanes


def test_a_finished_run_goes_on_with_a_larger_budget(tmp_path):
    front("plain", max_evaluations=200, checkpoint=tmp_path / "c")
    assert front("plain", checkpoint=tmp_path / "c") == front("plain")


def test_a_checkpoint_can_name_no_class_but_the_searchs_own():
    from deap_conls.search.schedule.storable import Reader

    with pytest.raises(KeyError):
        Reader((), {})(json.loads('["Popen", "ls"]'))


def test_max_time_cuts_the_sequence_off(absorbed, monkeypatch):
    # Every job takes a second on this clock, and nothing else takes any time.
    monkeypatch.setattr(time, "monotonic", lambda: float(len(absorbed)))
    regressor = dc.SymbolicRegressor(max_time=40).fit(X, Y)
    assert regressor.logbook_.stop_reason == "max_time" and 36 <= len(absorbed) <= 40
    assert regressor.score(X, Y) > 0.8


@pytest.mark.parametrize("algorithm", ["auto", "standard"])
def test_callbacks_see_each_record_and_can_add_individuals(algorithm):
    # The opening jobs are far from finding it.
    law, seen = dc.Model.parse("x0*x1 + sin(2*x2) + 0.9*cos(5*x0*x2 + 3*x1)", ["x0", "x1", "x2"]), []
    y = Y + 0.9 * np.cos(5 * X[:, 0] * X[:, 2] + 3 * X[:, 1])

    def add_the_law(run):
        run.notes["seen"] = run.generation
        seen.append((run.best_model.nmse(X, y), run.best.fitness.valid))
        if run.generation == 0:
            run.population[0] = law.to_individual(run.toolbox)
        return run.generation == 2

    regressor = dc.SymbolicRegressor(algorithm=algorithm, population_size=20, callbacks=add_the_law)
    log = regressor.fit(X, y).logbook_
    assert (log.stop_reason, log.select("gen"), log[-1]["seen"]) == ("callback", [0, 1, 2], 1)
    assert log[0]["best"] > -1 and log[2]["best"] < np.log10(law.nmse(X, y)) + 0.01
    assert log.evaluations == sum(log.select("nevals")) and all(valid for _, valid in seen)
    assert seen[0][0] == pytest.approx(10 ** log[0]["best"], rel=0.5)


def test_the_logbook_follows_a_search_that_ends_before_any_generation(x):
    log = dc.SymbolicRegressor().fit({"x": x}, 3 * x + 1).logbook_
    assert log.stop_reason == "exact" and log[-1]["best"] < -20 and log.evaluations > 0


@pytest.mark.parametrize("algorithm", ["standard", "offspring_selection", "nsga2"])
def test_an_evolutionary_algorithm_runs_alone_on_its_islands(algorithm, absorbed):
    settings = {"population_size": 20, "n_islands": 3, "max_evaluations": 600, "loss": "squared_error"}
    log = dc.SymbolicRegressor(algorithm=algorithm, **settings).fit(X, Y).logbook_
    assert {kind for kind, _ in absorbed} == {"Evolve", "UpdatePool"}
    assert [(record["island"], record["nevals"]) for record in log[:3]] == [(0, 20), (1, 20), (2, 20)]
    assert log[-2]["evaluations"] < 600 <= log.evaluations and log.stop_reason == "max_evaluations"
    assert ("pressure" in log[-1]) == (algorithm == "offspring_selection")


def test_migrants_reach_the_next_island():
    law, best = dc.Model.parse("x0*x1 + sin(2*x2)", ["x0", "x1", "x2"]), {0: [], 1: []}

    def seed_the_first_island(run):
        best[run.logbook[-1]["island"]].append(run.logbook[-1]["best"])
        if run.generation == 0:
            run.population[0] = law.to_individual(run.toolbox)
        return len(best[1]) == 6

    settings = {"population_size": 4, "n_islands": 2, "loss": "squared_error"}
    dc.SymbolicRegressor(algorithm="standard", **settings, callbacks=seed_the_first_island).fit(X, Y)
    assert best[1][4] > -1.5 and best[1][5] < np.log10(law.nmse(X, Y)) + 0.01


def test_a_length_past_the_limit_is_refused_before_the_search(absorbed):
    with pytest.raises(ValueError, match="max_length is 5,001; the limit is 5,000"):
        dc.SymbolicRegressor(max_length=5001, max_evaluations=1).fit(X, Y)
    assert not absorbed


def test_a_template_has_callbacks_and_keeps_its_best_after_ctrl_c():
    def interrupt(run):
        if run.best_model and run.best_model.nmse(X, Y) < 0.05:
            signal.raise_signal(signal.SIGINT)

    regressor = dc.SymbolicRegressor(template="k*x0*x1 + f(x2)", population_size=20, callbacks=interrupt)
    with pytest.warns(UserWarning, match="interrupted"):
        assert regressor.fit(X, Y).score(X, Y) > 0.95


def test_one_progress_bar_shows_the_formula(capsys, x):
    model = dc.SymbolicRegressor(progress=True).fit({"x": x}, 2.5 * np.exp(-1.5 * x)).model_
    shown = capsys.readouterr().err
    assert shown.count("\n") == 1 and shown.rstrip().endswith(f"{model:.4}")
