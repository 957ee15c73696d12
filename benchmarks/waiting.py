"""What a user of the estimator waits for: compiling, Python, the time limit, and large tables.

python benchmarks/waiting.py [PART ...]
"""

import os
import re
import subprocess
import sys
import tempfile
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.integrate import odeint

import deap_conls as dc
from deap_conls.data.tables import make_table
from deap_conls.engine.machine.compilation import KERNELS
from deap_conls.fitting.space import search_space
from deap_conls.fitting.task import Task
from deap_conls.search.deterministic.pge import FUNCTIONS
from deap_conls.search.local.climb_job import chances_by_size
from deap_conls.search.local.grammar import Language
from deap_conls.search.local.local_search import LocalSearch
from deap_conls.thesis.generators import GENERATORS
from deap_conls.trees.functions import find_function


def seconds_of(function, *arguments, **options):
    started = time.perf_counter()
    function(*arguments, **options)
    return time.perf_counter() - started


def peak_megabytes():
    """A new process inherits its parent's `ru_maxrss`, but not this."""
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def in_a_new_process(function, *arguments):
    with ProcessPoolExecutor(1, get_context("spawn")) as process:
        return process.submit(function, *arguments).result()


def measured(rows):
    """Friedman's first problem with noise, which no search ends early on."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.uniform(0, 1, (rows, 5)), columns=list("abcde"))
    y = 10 * np.sin(np.pi * X.a * X.b) + 20 * (X.c - 0.5) ** 2 + 10 * X.d + 5 * X.e
    return X, y + rng.normal(size=rows)


def first_fit():
    table = Path(__file__).parents[1] / "data" / "heat_transfer.csv"
    command = [sys.executable, "-m", "deap_conls", "fit", table, "--target", "Nu", "--max-time", "5"]
    cores = sorted(os.sched_getaffinity(0))
    for count in sorted({1, len(cores)}):
        with tempfile.TemporaryDirectory() as cache:
            options = {
                "env": os.environ | {"NUMBA_CACHE_DIR": cache},
                "preexec_fn": partial(os.sched_setaffinity, 0, cores[:count]),
                "check": True,
                "capture_output": True,
            }
            first, second = (seconds_of(subprocess.run, command, **options) for _ in range(2))
        print(
            f"On {count} core(s): first fit {first:.1f} s, second {second:.1f} s, ratio {first / second:.1f}"
        )


def compiled_share():
    spent, originals = {}, [kernel.dispatcher for kernel in KERNELS]

    def timed(name, dispatcher, *arguments):
        started = time.perf_counter()
        result = dispatcher(*arguments)
        spent[name] = spent.get(name, 0) + time.perf_counter() - started
        return result

    for kernel in KERNELS:
        kernel.dispatcher = partial(timed, kernel.symbol.rpartition(".")[2], kernel.dispatcher)
    whole = seconds_of(dc.SymbolicRegressor(max_time=10).fit, *measured(500))
    for kernel, dispatcher in zip(KERNELS, originals, strict=True):
        kernel.dispatcher = dispatcher
    largest = ", ".join(f"{name} {spent[name] / whole:.0%}" for name in sorted(spent, key=spent.get)[:-4:-1])
    print(f"10 s on 500 rows: {sum(spent.values()) / whole:.0%} in our kernels ({largest})")


def local_search():
    """The structures that the kernel fits in a second on 32 rows, while it looks for a nested law."""
    rng = np.random.default_rng(0)
    X = rng.uniform(0.5, 4, (32, 2))
    table = make_table(X, np.cos(0.87 * (X[:, 0] + 8.4) * np.sqrt(0.63 * X[:, 1] + 1) / X[:, 0]))
    pset = search_space(table, map(find_function, FUNCTIONS), 60).pset
    language, chances = Language(pset.primitives[object], pset.leaves.columns, 60), chances_by_size(32, 60)
    local = LocalSearch(
        language, Task(table).data, np.full(len(chances), np.inf), chances, np.zeros(2**18, np.int64), 0
    )
    seconds = seconds_of(local.climb, local.leaves(), 3e8)
    print(f"The local search: {local.fits / seconds:,.0f} structures a second")


def settling():
    rng = np.random.default_rng(0)
    X, regressor = rng.uniform(1, 5, (500, 3)), dc.SymbolicRegressor()
    seconds = seconds_of(regressor.fit, X, 2.3 * X[:, 0] / X[:, 1] ** 2 + rng.normal(0, 0.01, 500))
    print(f"An easy noisy law: {regressor.logbook_.stop_reason} after {seconds:.1f} s, {regressor.model_:.3}")


def overrun():
    print("| Rows | max_time | Plain | 20 groups | 3 classes | Monotonic |")
    for rows in (100, 10_000, 1_000_000):
        X, y = measured(rows)
        groups = np.arange(rows) % 20
        for limit in (1, 5):
            cases = (
                (dc.SymbolicRegressor(max_time=limit), X, y),
                (dc.SymbolicRegressor(max_time=limit, group="g"), X.assign(g=groups), y + groups),
                (dc.SymbolicClassifier(max_time=limit), X, np.digitize(y, (12, 17))),
                (dc.SymbolicRegressor(max_time=limit, monotonic={"d": 1}), X, y),
            )
            cells = (f"{seconds_of(estimator.fit, *table):.1f}" for estimator, *table in cases)
            print(f"| {rows:,} | {limit} | {' | '.join(cells)} |", flush=True)


def _million_rows(loss):
    rng = np.random.default_rng(1)
    X = rng.uniform(-1, 1, (1_000_000, 10))
    mean = 6 + GENERATORS["Poly-10"].target(*X.T)
    y = rng.poisson(mean) if loss == "poisson" else mean + 0.01 * rng.normal(size=len(mean))
    regressor = dc.SymbolicRegressor(loss=loss)
    seconds = seconds_of(regressor.fit, X, y)
    return f"A million rows, {loss}: {seconds:.0f} s, {peak_megabytes():.0f} MB, {regressor.model_:.2}"


def million_rows():
    for loss in ("auto", "absolute_error", "relative_error", "robust", "poisson"):
        print(in_a_new_process(_million_rows, loss), flush=True)


def _job(kind, size):
    """An estimator and what it fits, with `size` rows, columns, groups, targets or times."""
    rng, budget = np.random.default_rng(0), 5000
    if kind == "times":
        t = np.arange(size) / 10
        states = odeint(
            lambda s, _: [1.1 * s[0] - 0.4 * s[0] * s[1], 0.3 * s[0] * s[1] - 0.9 * s[1]], [4, 1], t
        )
        table = pd.DataFrame(states * rng.normal(1, 0.01, states.shape), columns=["u", "v"]).assign(t=t)
        return dc.DynamicsRegressor(time="t", max_evaluations=budget), table
    X, y = measured({"rows": size, "groups": 20 * size}.get(kind, 1000))
    if kind == "columns":
        X = X.join(pd.DataFrame(rng.uniform(0, 1, (len(y), size - 5))).add_prefix("stray"))
    if kind == "groups":
        groups = np.arange(len(y)) % size
        return (
            dc.SymbolicRegressor(max_evaluations=budget, group="g"),
            X.assign(g=groups),
            y + rng.normal(0, 3, size)[groups],
        )
    if kind == "targets":
        Y = pd.DataFrame({f"y{k}": y + k * X.d * X.e for k in range(size)})
        return dc.SymbolicRegressor(max_evaluations=budget * size // 2), X, Y
    return dc.SymbolicRegressor(max_evaluations=budget), X, y


def _time_and_memory(kind, size):
    warnings.simplefilter("ignore")
    dc.SymbolicRegressor(max_evaluations=10).fit(*measured(30))
    estimator, *data = _job(kind, size)
    return seconds_of(estimator.fit, *data), peak_megabytes()


def tenfold():
    for kind, size in {"rows": 1000, "columns": 10, "groups": 50, "targets": 2, "times": 300}.items():
        runs = {n: in_a_new_process(_time_and_memory, kind, n) for n in (size, 10 * size)}
        print("; ".join(f"{n:,} {kind}: {s:.1f} s, {mb:.0f} MB" for n, (s, mb) in runs.items()), flush=True)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    dc.SymbolicRegressor(max_time=1).fit(*measured(100))
    parts = {
        part.__name__: part
        for part in (first_fit, compiled_share, local_search, settling, overrun, million_rows, tenfold)
    }
    for name in sys.argv[1:] or parts:
        parts[name]()
