"""Kept processes, with calls that need none of the search's imports."""

import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import psutil
import pytest

from deap_conls.runtime.interrupts import watching
from deap_conls.runtime.workers.choice import workers_for


def ready(workers):
    workers.start()
    while not workers.count():
        time.sleep(0.01)
    return workers


def on_a_worker(workers, function):
    return workers.result(waited(workers.submit(function, None)), function)


def waited(call):
    call.exception(30)
    return call


def process_id(*_):
    return os.getpid()


def has_ended(pid):
    for _ in range(100):
        if not psutil.pid_exists(pid) or psutil.Process(pid).status() == psutil.STATUS_ZOMBIE:
            return True
        time.sleep(0.05)
    return False


def test_a_process_is_kept_and_maps_a_large_array_from_a_file_that_does_not_stay():
    table = np.asfortranarray(np.arange(2e5).reshape(-1, 4))

    def look(shared, *_):
        address = shared.ctypes.data
        maps = psutil.Process().memory_maps(grouped=False)
        return shared[7, 2], next(m.path for m in maps if int(m.addr.split("-")[0], 16) == address)

    with workers_for(table, 2, None) as workers:
        first = on_a_worker(ready(workers), process_id)
        value, path = on_a_worker(workers, look)
        assert value == 30 and Path(path).stat().st_size == table.nbytes
    with workers_for(None, 2, None) as workers:
        assert on_a_worker(ready(workers), process_id) == first != os.getpid()
    assert not Path(path).parent.exists()


def test_a_process_that_dies_costs_only_time_and_is_replaced():
    caller = os.getpid()

    def square(shared, number, _):
        if number == 1 and os.getpid() != caller:
            os._exit(1)
        return shared * number**2

    with pytest.warns(UserWarning, match="cost only time"), workers_for(10, 2, None) as workers:
        first = on_a_worker(ready(workers), process_id)
        assert list(workers.map(square, range(5))) == [0, 10, 40, 90, 160]
        assert on_a_worker(ready(workers), process_id) not in (first, caller)


def test_an_error_on_a_worker_is_raised_by_the_caller():
    with pytest.raises(ZeroDivisionError), workers_for(1, 2, None) as workers:
        list(ready(workers).map(lambda shared, number, _: shared / number, [1, 0]))


def test_what_cannot_be_pickled_stays_with_the_caller():
    with pytest.warns(UserWarning, match="pickle"), workers_for(threading.Lock(), 2, None) as workers:
        workers.start()
        assert list(workers.map(process_id, [0, 1])) == [os.getpid()] * 2


def test_an_abandoned_call_ends_and_ctrl_c_leaves_no_process():
    def until_abandoned(shared, argument, is_abandoned):
        while not is_abandoned():
            time.sleep(0.01)

    with watching(raising=False), workers_for(None, 2, None) as workers:
        pid = on_a_worker(ready(workers), process_id)
        call = workers.submit(until_abandoned, None)
        time.sleep(0.1)
        assert not call.done()
        workers.abandon_calls()
        assert waited(call).exception() is None
        workers.submit(lambda *_: time.sleep(60), None)
        signal.raise_signal(signal.SIGINT)
    assert not psutil.pid_exists(pid)


SCRIPT = """
import os, time
from deap_conls.runtime.workers.choice import workers_for
print("started")
with workers_for(None, 2, None) as workers:
    workers.start()
    while not workers.count():
        time.sleep(0.01)
    function = lambda *_: os.getpid()
    call = workers.submit(function, None)
    call.exception()
    print(workers.result(call, function), flush=True)
    os.kill(os.getpid(), 9)
"""


def test_a_script_needs_no_guard_and_its_workers_end_when_it_is_killed(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    environment = os.environ | {"TMPDIR": str(tmp_path)}
    result = subprocess.run(
        [sys.executable, tmp_path / "script.py"], capture_output=True, text=True, env=environment, timeout=60
    )
    started, pid = result.stdout.split()
    assert started == "started" and has_ended(int(pid))
    assert not list(tmp_path.glob("deap_conls-*"))


def use_a_worker():
    with workers_for(None, 2, None) as workers:
        ready(workers)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_child_of_multiprocessing_does_not_wait_for_its_kept_workers():
    child = multiprocessing.get_context("fork").Process(target=use_a_worker)
    child.start()
    child.join(30)
    code = child.exitcode
    child.kill()
    assert code == 0
