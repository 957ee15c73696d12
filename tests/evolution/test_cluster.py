import asyncio
import os
import pickle
import signal
import time
from contextlib import contextmanager
from functools import partial

import pytest
from helpers import noisy_rows
from sklearn.base import clone

import deap_conls as dc
from deap_conls.runtime.workers.choice import workers_for
from deap_conls.thesis.runner import run_experiment

distributed = pytest.importorskip("distributed")
X, Y = noisy_rows()
LOOPBACK = {"host": "127.0.0.1", "dashboard_address": None, "worker_dashboard_address": "127.0.0.1:0"}
SMALL = {"max_evaluations": 400, "population_size": 10}


@contextmanager
def in_this_process(workers):
    options = {"threads_per_worker": 1, "processes": False, "protocol": "tcp://"}
    with (
        distributed.LocalCluster(n_workers=workers, **options, **LOOPBACK) as cluster,
        distributed.Client(cluster) as client,
    ):
        yield client


def holds_data(client):
    return any(name.startswith("deap_conls") for name in client.cluster.scheduler.worker_plugins)


def place(*_):
    try:
        return distributed.get_worker().address
    except ValueError:
        return "caller"


def test_the_same_result_on_a_cluster_that_loses_a_worker(short_lanes, tmp_path):
    options = {"max_evaluations": 4000, "n_islands": 3, "population_size": 20}
    alone = dc.SymbolicRegressor(**options).fit(X, Y)
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, **LOOPBACK) as cluster,
        distributed.Client(cluster) as client,
    ):
        victims = list(client.run(os.getpid).values())[:1]

        def kill_a_worker(run):
            if short_lanes and victims:
                os.kill(victims.pop(), signal.SIGKILL)

        spread = dc.SymbolicRegressor(**options, client=client, callbacks=kill_a_worker).fit(X, Y)
        assert not victims and len(short_lanes) > 3 and spread.front_ == alone.front_
        assert list(spread.logbook_) == list(alone.logbook_)
        here, there = (
            run_experiment("3.4", tmp_path / str(c is None), 1, ["Keijzer-14"], ["conls-fast"], client=c)
            for c in (None, client)
        )
    assert here["Keijzer-14", "conls-fast"][0]["formula"] == there["Keijzer-14", "conls-fast"][0]["formula"]


def test_a_cluster_without_workers_or_one_that_closes_changes_no_result(short_lanes):
    alone = dc.SymbolicRegressor(**SMALL).fit(X, Y).front_
    with in_this_process(0) as client:
        with pytest.warns(UserWarning, match="no workers"):
            assert dc.SymbolicRegressor(**SMALL, client=client).fit(X, Y).front_ == alone
        client.cluster.scale(1)
        client.wait_for_workers(1)

        def close(run):
            if short_lanes:
                client.close()

        with pytest.warns(UserWarning, match="cost only time"):
            assert dc.SymbolicRegressor(**SMALL, client=client, callbacks=close).fit(X, Y).front_ == alone


def test_an_approximation_is_the_same_on_a_cluster(short_lanes):
    arguments = {"max_cost": 6, "max_calls": 200, "max_evaluations": 400}
    alone = dc.approximate("tanh(x)", {"x": (0.1, 3)}, **arguments)
    with in_this_process(1) as client:
        assert dc.approximate("tanh(x)", {"x": (0.1, 3)}, **arguments, client=client).front == alone.front
    assert short_lanes


def test_workers_join_as_they_come():
    with in_this_process(0) as client, workers_for(None, 1, client) as workers:
        workers.start()
        assert list(workers.map(place, [0])) == ["caller"]
        client.cluster.scale(1)
        while not workers.count():
            time.sleep(0.02)
        assert list(workers.map(place, [0])) == list(client.nthreads())


def test_a_call_that_the_cluster_gives_up_on_is_run_by_the_caller():
    def fails_on_workers(*_):
        if place() != "caller":
            raise distributed.KilledWorker("task", None, 3)
        return "done"

    with (
        in_this_process(1) as client,
        pytest.warns(UserWarning, match="cost only time"),
        workers_for(None, 1, client) as workers,
    ):
        workers.start()
        workers.wait_until_counted()
        assert list(workers.map(fails_on_workers, [0])) == ["done"]


def test_a_scheduler_that_is_far_away_works(monkeypatch):
    async def late(request, *arguments, **options):
        await asyncio.sleep(0.5)
        return await request(*arguments, **options)

    with in_this_process(1) as client:
        for name in ("gather", "ncores"):
            monkeypatch.setattr(client.scheduler, name, partial(late, getattr(client.scheduler, name)))
        with workers_for(None, 1, client) as workers:
            workers.start()
            assert workers.count() == 0
            workers.wait_until_counted()
            assert workers.delay > 0.5 and "caller" not in list(workers.map(place, [0, 1]))


def test_nothing_stays_on_the_cluster_after_a_fit_that_fails(short_lanes):
    with in_this_process(1) as client:

        def fail(run):
            if holds_data(client):
                raise ValueError("refused")

        with pytest.raises(ValueError, match="refused"):
            dc.SymbolicRegressor(**SMALL, client=client, callbacks=fail).fit(X, Y)
        assert not holds_data(client)


@pytest.mark.parametrize("kind", [dc.SymbolicRegressor, dc.DynamicsRegressor])
def test_a_clone_shares_the_client_and_a_pickle_is_without_it(kind):
    with in_this_process(0) as client:
        estimator = kind(client=client, max_length=9)
        assert clone(estimator).client is client is estimator.client
        assert pickle.loads(pickle.dumps(estimator)).get_params() == kind(max_length=9).get_params()
