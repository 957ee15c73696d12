import gc
import random
import shutil
import signal
import threading
from functools import partial

import numpy as np
import pytest
from deap import tools
from helpers import SAMPLES, noisy_rows, snapshot

import deap_conls as dc

X, Y = noisy_rows()
ISLANDS = partial(dc.eaIslands, islands=2, interval=1)
every_loop = pytest.mark.parametrize("loop", [dc.eaElitist, dc.eaOffspringSelection, dc.eaNSGA2, ISLANDS])


def run(loop, ngen, y=Y, n_jobs=1, **controls):
    random.seed(0)
    complexity = "recursive" if loop in (dc.eaNSGA2, ISLANDS) else None
    toolbox = dc.make_toolbox(
        X, y, max_length=15, solver="compiled", iterations=2, complexity=complexity, n_jobs=n_jobs
    )
    return loop(toolbox.population(n=24), toolbox, 1.0, 0.25, ngen, **controls)


@every_loop
def test_the_best_never_gets_worse_and_is_on_the_front(loop):
    best = tools.HallOfFame(1)
    population, log = run(loop, 5, halloffame=best, frequencies=True)
    assert (
        len(population) == 24
        and (np.diff(log.select("best")) >= 0).all()
        and log[-1]["best"] > log[0]["best"]
    )
    assert 1 - log.front.pick("train_nmse").nmse(X, Y) == pytest.approx(best[0].fitness.values[0])
    np.testing.assert_allclose(log.frequencies().sum(axis=1), 1)


@every_loop
def test_a_resumed_run_equals_an_unbroken_one(loop, tmp_path):
    halls = tools.HallOfFame(3), tools.HallOfFame(3)
    whole, whole_log = run(loop, 4, halloffame=halls[0])
    run(loop, 2, checkpoint=tmp_path / "c", halloffame=tools.HallOfFame(3))
    resumed, log = run(loop, 4, checkpoint=tmp_path / "c", halloffame=halls[1], n_jobs=2)
    assert (
        snapshot(resumed) == snapshot(whole)
        and log.front == whole_log.front
        and snapshot(halls[0]) == snapshot(halls[1])
    )
    assert log.select("evaluations", "best") == whole_log.select("evaluations", "best")
    with pytest.raises(ValueError, match="other data"):
        run(loop, 4, y=Y + 1e-9, checkpoint=tmp_path / "c")


def test_the_version_1_checkpoint_resumes(tmp_path):
    shutil.copy(SAMPLES / "checkpoint-v1.json", tmp_path / "c")
    toolbox = dc.make_toolbox({"x": [1, 2, 3, 4]}, [2, 3, 5, 9], max_length=7, complexity="length")
    population, log = dc.eaNSGA2(toolbox.population(n=99), toolbox, 1, 0.25, 2, checkpoint=tmp_path / "c")
    assert len(population) == 4 and log.select("evaluations") == [4, 8, 12]


def test_a_failed_save_leaves_the_earlier_file(tmp_path):
    run(dc.eaElitist, 1, checkpoint=tmp_path / "c")
    stats, before = tools.Statistics(), (tmp_path / "c").read_bytes()
    stats.register("lock", lambda _: threading.Lock())
    with pytest.raises(TypeError, match="Cannot store a lock"):
        run(dc.eaElitist, 2, checkpoint=tmp_path / "c", stats=stats)
    assert (tmp_path / "c").read_bytes() == before and len(list(tmp_path.iterdir())) == 1


@every_loop
def test_budgets_callbacks_and_progress(loop, capsys):
    assert run(loop, None, max_evaluations=100)[1].evaluations == 100
    log = run(loop, None, callbacks=lambda r: r.generation == 2, progress=True)[1]
    assert (len(log), log.stop_reason) == (3, "callback") and "x" in capsys.readouterr().err.split("best")[-1]


def test_the_clock_is_read_during_initialization(rng):
    big = rng.normal(size=(200_000, 2))
    toolbox = dc.make_toolbox(big, big[:, 0], solver="compiled")
    log = dc.eaElitist(toolbox.population(n=1000), toolbox, 1, 0.25, max_time=1e-3)[1]
    assert log.stop_reason == "max_time" and log.evaluations == 4 and len(log.front) > 0


@every_loop
@pytest.mark.parametrize("n_jobs", [1, 2])
def test_ctrl_c_keeps_the_models_and_leaves_no_threads(loop, n_jobs):
    with pytest.warns(UserWarning, match="interrupted"):
        log = run(
            loop,
            None,
            n_jobs=n_jobs,
            callbacks=lambda r: r.generation == 1 and signal.raise_signal(signal.SIGINT),
        )[1]
    assert log.stop_reason == "interrupted" and log.front.pick("train_nmse").nmse(X, Y) < 1
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("deap_conls_")]


def test_an_exact_seed_stays_on_the_front(x):
    toolbox = dc.make_toolbox({"x": x}, 2 * x)
    log = dc.eaElitist(
        [dc.Model.parse("2*x").to_individual(toolbox) for _ in range(8)], toolbox, 0, 1, 3, elites=0
    )[1]
    assert log.front.pick().nmse(x, 2 * x) < 1e-28


@pytest.mark.parametrize(
    ("options", "pressure"),
    [
        ({}, 3),
        ({"comparison_factor": 0}, 1.5),
        ({"success_ratio": 0.5}, 1.5),
        ({"success_ratio": 0}, 1),
        ({"max_pressure": 2}, 2),
    ],
)
def test_offspring_selection_pressure(options, pressure):
    """Parents score 1 and 3, and children 0, 2, 4, 0, 2, 4, ..."""
    toolbox = dc.make_toolbox(X, Y)
    population, scores = toolbox.population(n=12), iter([0, 2, 4] * 100)
    for i, individual in enumerate(population):
        individual.fitness.values = (1 + 2 * (i % 2),)
    toolbox.register("evaluate", lambda _: (next(scores),))
    toolbox.register("select", lambda individuals, k: individuals[:2] * (k // 2))
    population, log = dc.eaOffspringSelection(population, toolbox, 1, 0, 1, **options)
    assert log[1]["pressure"] == pressure and len(population) == 12 and population[0].fitness.values == (3,)
    assert log.stop_reason == ("max_pressure" if "max_pressure" in options else "ngen")


def test_strict_dominance_collapses_where_relaxed_does_not():
    fronts = []
    for relaxed in (False, True):
        toolbox = dc.make_toolbox(X, Y, iterations=0, complexity=["length", "variables"], decimals=3)
        toolbox.register("survive", dc.selRelaxedNSGA2, relaxed=relaxed)
        population = dc.eaNSGA2(toolbox.population(n=200), toolbox, 1, 0.25, 25)[0]
        assert all(round(ind.fitness.values[0], 3) == ind.fitness.values[0] for ind in population)
        fronts.append([ind.fitness.values for ind in population if ind.fitness.rank == 0])
    assert len(fronts[0]) == 200 > 10 * len(set(fronts[0])) and len(fronts[1]) == len(set(fronts[1]))


def test_restarts_keep_the_front():
    log = run(dc.eaNSGA2, 9, callbacks=dc.restart_when_stalled(2, min_gain=1))[1]
    assert [record["gen"] for record in log if record.get("restart")] == [2, 5, 8]
    assert 1 - log.front.pick("train_nmse").nmse(X, Y) >= max(log.select("best")) - 1e-9


def test_a_fitness_with_the_wrong_direction_is_refused():
    toolbox = dc.make_toolbox(X, Y)
    toolbox.register("evaluate", dc.CoNLS(toolbox.pset, X, Y, objective="mse"))
    with pytest.raises(ValueError, match=r"need \(-1.0,\)"):
        dc.eaElitist(toolbox.population(n=4), toolbox, 1, 0, 1)


def test_a_run_puts_the_collectors_threshold_back_even_after_an_error():
    before, during = gc.get_threshold(), []

    def fail(_):
        during.append(gc.get_threshold())
        raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        run(dc.eaElitist, 1, callbacks=fail)
    assert during[0] > before == gc.get_threshold()
