"""What a user of the estimator waits for: compiling, Python, threads, the time limit, and a million rows.

python benchmarks/waiting.py [PART ...]
"""

import hashlib
import os
import resource
import subprocess
import sys
import tempfile
import time
import warnings
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pandas as pd

import deap_conls as dc
from deap_conls.engine.machine.compilation import KERNELS
from deap_conls.thesis.generators import GENERATORS


def seconds_of(function, *arguments, **options):
    started = time.perf_counter()
    function(*arguments, **options)
    return time.perf_counter() - started


def measured(rows):
    """Friedman's first problem with noise, which no search ends early on."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.uniform(0, 1, (rows, 5)), columns=list("abcde"))
    y = 10 * np.sin(np.pi * X.a * X.b) + 20 * (X.c - 0.5) ** 2 + 10 * X.d + 5 * X.e
    return X, y + rng.normal(size=rows)


def first_fit():
    table = Path(__file__).parents[1] / "data" / "heat_transfer.csv"
    for budget in (["--max-time", "5"], []):
        command = [sys.executable, "-m", "deap_conls", "fit", table, "--target", "Nu", *budget]
        with tempfile.TemporaryDirectory() as cache:
            options = {"env": os.environ | {"NUMBA_CACHE_DIR": cache}, "check": True, "capture_output": True}
            first, second = (seconds_of(subprocess.run, command, **options) for _ in range(2))
        print(
            f"fit {' '.join(budget)}: first {first:.1f} s, second {second:.1f} s, ratio {first / second:.1f}"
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


def _hash_for_a_while(_):
    block = bytes(1 << 18)
    return [hashlib.sha256(block).digest() for _ in range(4000)]


def threads():
    X, y = measured(3000)
    one, two = (seconds_of(dc.SymbolicRegressor(n_jobs=n).fit, X, y) for n in (1, 2))
    with ThreadPoolExecutor(2) as executor:
        # Work that shares nothing and frees the GIL shows what this machine's second core gives at best.
        alone, both = (seconds_of(list, executor.map(_hash_for_a_while, range(n))) for n in (1, 2))
    print(f"Two independent threads: ratio {2 * alone / both:.2f}")
    print(
        f"The estimator on 3,000 rows: {one:.1f} s on one thread, {two:.1f} s on two; ratio {one / two:.2f}"
    )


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
    megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    return f"A million rows, {loss}: {seconds:.0f} s, {megabytes:.0f} MB, {regressor.model_:.2}"


def million_rows():
    for loss in ("auto", "absolute_error", "relative_error", "robust", "poisson"):
        with ProcessPoolExecutor(1, get_context("spawn")) as process:
            print(process.submit(_million_rows, loss).result(), flush=True)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    dc.SymbolicRegressor(max_time=1).fit(*measured(100))
    parts = {
        part.__name__: part for part in (first_fit, compiled_share, threads, settling, overrun, million_rows)
    }
    for name in sys.argv[1:] or parts:
        parts[name]()
