"""Start-up, sorting, kernels, other Python libraries, and growth with the size of the problem.

python benchmarks/scale.py [PART ...]
"""

import operator
import random
import subprocess
import sys
import time
from functools import partial

import numpy as np
from speed import ARITHMETIC, poly10

import deap_conls as dc


def best_time(function, repeats=5):
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        function()
        times.append(time.perf_counter() - started)
    return min(times)


def start():
    code = "import deap_conls as dc; t = dc.make_toolbox([1, 2, 4], [1, 2, 3]); t.evaluate(t.individual())"
    for label, arguments in (
        ("import to first evaluation", ["-c", code]),
        ("--help", ["-m", "deap_conls", "--help"]),
    ):
        seconds = best_time(
            partial(subprocess.run, [sys.executable, *arguments], check=True, capture_output=True), 3
        )
        print(f"{label}: {seconds:.2f} s")


def sorting():
    population = dc.make_toolbox([1, 2], [1, 2], complexity="length", max_length=3).population(n=2000)
    for individual in population:
        individual.fitness.values = round(random.random(), 3), random.randrange(100)
    print(f"NSGA-II on 2,000: {1000 * best_time(lambda: dc.selRelaxedNSGA2(population, 1000)):.1f} ms")


def kernels():
    from numba import njit

    from deap_conls.data.tables import make_table
    from deap_conls.engine import gram
    from deap_conls.engine.machine import simd
    from deap_conls.engine.machine.tiles import SHAPE
    from deap_conls.fitting.dataset import Dataset

    @njit(forceinline=True)
    def advanced(sums, x):
        return (
            simd.multiply_add(sums[0], x, x),
            simd.multiply_add(sums[1], x, x),
            simd.multiply_add(sums[2], x, x),
        )

    @njit
    def peak(steps):
        """Nine vectors of eight hide the latency. Where each takes two registers, six do, and more would not fit."""
        x = simd.spread(1 / steps)
        a, b = (x, x * 2.0, x * 3.0), (x * 4.0, x * 5.0, x * 6.0)
        c = x * 7.0, x * 8.0, x * 9.0
        for _ in range(steps):
            a, b, c = advanced(a, x), advanced(b, x), advanced(c, x) if vectors == 9 else c
        return simd.total(a[0] + a[1] + a[2] + b[0] + b[1] + b[2] + c[0] + c[1] + c[2])

    vectors = 9 if SHAPE.lanes == 8 else 6
    most = vectors * 16 * 10**7 / best_time(lambda: peak(10**7)) / 1e9
    random.seed(0)
    data, pset = Dataset(make_table(*poly10(5120)), True), dc.primitive_set(10)
    batch = data.encode([dc.genPTC2(pset, min_length=41) for _ in range(100)])
    tapes, rows = [batch.tape(i) for i in range(100)], (data.blocks, data.workspace(), (1.0, 0.0, 0.0), True)
    # Only the needed products count: the lower triangle, without the padding of the tiles.
    operations = sum(
        len(t.forward) + len(t.backward) + (len(t.directions) + 3) * (len(t.directions) + 4) for t in tapes
    )
    rate = 5120 * operations / best_time(lambda: [gram.direction_products(t, *rows) for t in tapes]) / 1e9
    numbers, directions = (
        np.mean([len(getattr(t, field)) for t in tapes]) for field in ("free", "directions")
    )
    print(f"{SHAPE}: {numbers:.0f} numbers have {directions:.0f} directions")
    print(
        f"Jacobian pass: {rate:.0f} GFLOP/s, {rate / most:.0%} of the {most:.0f} of a loop of multiply-adds in registers"
    )


def libraries():
    from deap import algorithms, gp
    from gplearn.genetic import SymbolicRegressor

    X, y = poly10(1000)
    pset = gp.PrimitiveSet("MAIN", 10)
    for function in (operator.add, operator.sub, operator.mul, np.divide):
        pset.addPrimitive(function, 2)
    toolbox = dc.make_toolbox(X, y, pset=pset)
    toolbox.register("map", map)
    toolbox.register(
        "evaluate", lambda tree: (np.nan_to_num(np.corrcoef(gp.compile(tree, pset)(*X.T), y)[0, 1] ** 2),)
    )
    with np.errstate(all="ignore"):
        seconds = best_time(
            lambda: algorithms.eaSimple(toolbox.population(n=500), toolbox, 1, 0.25, 9, verbose=False), 1
        )
    print(f"eaSimple with gp.compile: {5000 / seconds:,.0f} models a second")
    seconds = best_time(
        lambda: SymbolicRegressor(population_size=500, generations=10, random_state=0).fit(X, y), 1
    )
    print(f"gplearn: {5000 / seconds:,.0f} models a second")
    for iterations in (0, 10):
        print(
            f"ours, {iterations} iterations: {1e6 / microseconds(iterations=iterations):,.0f} models a second"
        )


def microseconds(rows=1000, columns=10, population=500, length=50, iterations=10, generations=9):
    X = np.random.default_rng(0).uniform(-1, 1, (rows, columns))
    y = X[:, 0] * X[:, 1] + np.sin(3 * X[:, 2]) + X[:, 3] ** 3
    random.seed(0)
    toolbox = dc.make_toolbox(
        X,
        y,
        ARITHMETIC,
        max_length=length,
        max_depth=length // 10 + 5,
        solver="compiled",
        iterations=iterations,
    )
    toolbox.evaluate(toolbox.individual())
    seconds = best_time(
        lambda: dc.eaElitist(toolbox.population(n=population), toolbox, 1, 0.25, generations), 1
    )
    return 1e6 * seconds / (population * (generations + 1))


def growth():
    for change in (
        {},
        {"rows": 10_000},
        {"rows": 100_000, "population": 50},
        {"columns": 100},
        {"columns": 1000},
        {"population": 5000},
        {"length": 500, "population": 100},
    ):
        print(f"{change or 'usual'}: {microseconds(**change, generations=2):,.0f} µs a model")


def wide():
    rng = np.random.default_rng(1)
    X = rng.uniform(1, 3, (2000, 1000))
    model = (
        dc.SymbolicRegressor(max_time=10)
        .fit(X, X[:, 17] * X[:, 512] / X[:, 900] + rng.normal(0, 0.01, 2000))
        .model_
    )
    print(f"1,000 columns, 10 s: {model:.4}")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (wide, start, sorting, kernels, libraries, growth)}
    for name in sys.argv[1:] or parts:
        parts[name]()
