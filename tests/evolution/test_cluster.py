import os
import signal
from contextlib import nullcontext

import pytest
from helpers import noisy_rows

import deap_conls as dc
from deap_conls.thesis.runner import run_experiment

distributed = pytest.importorskip("distributed")


def test_the_same_result_on_a_cluster_that_loses_a_worker(tmp_path):
    X, y = noisy_rows()
    options = {"max_evaluations": 4000, "n_islands": 3, "population_size": 20}
    alone = dc.SymbolicRegressor(**options).fit(X, y)
    settings = {"host": "127.0.0.1", "dashboard_address": None, "worker_dashboard_address": "127.0.0.1:0"}
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, **settings) as cluster,
        distributed.Client(cluster) as client,
    ):
        victims = list(client.run(os.getpid).values())[:1]

        def kill_a_worker(run):
            if run.generation == 1 and victims:
                os.kill(victims.pop(), signal.SIGKILL)

        spread = dc.SymbolicRegressor(**options, client=client, callbacks=kill_a_worker).fit(X, y)
        assert not victims and len(spread.logbook_) > 3 and spread.front_ == alone.front_
        here, there = (
            run_experiment("3.4", tmp_path / str(c is None), 1, ["Keijzer-14"], ["conls-fast"], client=c)
            for c in (None, client)
        )
    assert here["Keijzer-14", "conls-fast"][0]["formula"] == there["Keijzer-14", "conls-fast"][0]["formula"]


def test_a_cluster_without_workers_costs_a_warning_and_changes_no_result(monkeypatch):
    monkeypatch.setattr("deap_conls.evolution.cluster.PATIENCE_SECONDS", 0.2)
    X, y = noisy_rows()
    with (
        distributed.LocalCluster(
            n_workers=0, host="127.0.0.1", dashboard_address=None, processes=False, protocol="tcp://"
        ) as cluster,
        distributed.Client(cluster) as client,
    ):
        for islands in (1, 2):
            options = {"max_evaluations": 400, "n_islands": islands, "population_size": 10}
            with pytest.warns(UserWarning, match="worker") if islands > 1 else nullcontext():
                stranded = dc.SymbolicRegressor(**options, client=client).fit(X, y)
            assert stranded.front_ == dc.SymbolicRegressor(**options).fit(X, y).front_
