import gc
import os
import random
import signal
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, settings

os.environ.setdefault("MPLBACKEND", "Agg")
# A shell's background job ignores Ctrl-C, and the tests that end by it would never end.
signal.signal(signal.SIGINT, signal.default_int_handler)
settings.register_profile(
    "quick",
    max_examples=60,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("quick")


def pytest_collection_modifyitems(items):
    """The manual's tests are the longest. At the end, one of them would keep a core busy while the others wait."""
    items.sort(key=lambda item: item.path.name != "test_manual.py")


def pytest_collection_finish():
    """Each full collection of garbage would look through the million objects that the imports have made."""
    gc.freeze()


@pytest.fixture(autouse=True)
def _seed():
    random.seed(0)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def x():
    return np.linspace(1, 2, 20)


@pytest.fixture
def data_dir():
    folder = Path(os.environ.get("DEAP_CONLS_DATA", Path(__file__).parents[2] / "shared" / "data"))
    if not folder.is_dir():
        pytest.skip("the outside data is absent; set DEAP_CONLS_DATA to its folder")
    return folder


@pytest.fixture
def short_finishing(monkeypatch):
    """After a tiny search, finishing would spend far longer on the runners-up than the search took."""
    from deap_conls.search import searching
    from deap_conls.search.finishing import rivals

    monkeypatch.setattr(searching, "_LEAST_FINISHING_SECONDS", 0.2)
    monkeypatch.setattr(rivals, "_SHARE_FOR_PRUNING", 0.0)


@pytest.fixture
def short_lanes(monkeypatch):
    """Any budget has four lanes with short legs, and the caller waits for its workers. Lists the legs that those ran."""
    from deap_conls.runtime.workers.calls import Workers
    from deap_conls.search.lanes import marks
    from deap_conls.search.schedule.running import Runner

    for name, value in {
        "OPENING": 0.1,
        "WORKERS_START": 0.1,
        "_BUDGETS": (0, 0),
        "_SHORTEST_LEG": 0.03,
    }.items():
        monkeypatch.setattr(marks, name, value)
    results, result, mapped, step = [], Workers.result, Workers.map, Runner._step

    def recording(workers, call, function):
        if (value := result(workers, call, function)) is not None:
            results.append(function.__name__)
        return value

    def wait_for(workers):
        for process in getattr(workers, "_processes", ()):
            process.readiness.exception()
        if getattr(workers, "_thread", None):
            workers.wait_until_counted()

    def patient_step(runner):
        wait_for(runner.workers)
        return step(runner)

    def patient_map(workers, *arguments):
        wait_for(workers)
        return mapped(workers, *arguments)

    monkeypatch.setattr(Workers, "result", recording)
    monkeypatch.setattr(Runner, "_step", patient_step)
    monkeypatch.setattr(Workers, "map", patient_map)
    return results
