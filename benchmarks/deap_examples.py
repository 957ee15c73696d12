"""DEAP's own regression examples, with their evaluator and with `CoNLS`, at equal processor time.

    python benchmarks/deap_examples.py DEAP_SOURCE/examples/gp --seconds 2 --results deap.jsonl

The examples come with DEAP's source distribution, and run from there unchanged but for the evaluator. An
example is restarted with further seeds whenever it ends before the time is up, and its best error counts.
With `--as-they-are`, each instead runs once to its end on its own target. Finished runs are not repeated.
"""

import argparse
import contextlib
import io
import json
import math
import random
import runpy
import time
import warnings
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
from deap import gp
from scipy.stats import mannwhitneyu

import deap_conls as dc

EXAMPLES = ("symbreg", "symbreg_numpy", "symbreg_harm", "symbreg_epsilon_lexicase", "adf_symbreg")


class TimeIsUp(Exception):
    pass


def with_real_constants(x):
    return 2.7 * x**3 - 1.3 * x + 0.8 * np.sin(3.1 * x) + 0.45


def quartic(x):
    return x**4 + x**3 + x**2 + x


def plain_error(compiled, x, y):
    """As the examples compute it: on the whole array where there are many rows, and else row by row."""
    try:
        if len(x) > 100:
            return float(np.mean((compiled(x) - y) ** 2))
        return math.fsum((compiled(a) - b) ** 2 for a, b in zip(x.tolist(), y.tolist(), strict=True)) / len(x)
    except (OverflowError, ValueError):
        return 1e300


def run(script, target, fits_constants, seed, seconds):
    toolbox, psets = script["toolbox"], script.get("psets", script["pset"])
    x = script.get("samples", np.arange(-10, 10) / 10)
    y = target(x)
    conls = dc.CoNLS(psets, x, y) if fits_constants else None
    best, count, end = (math.inf, None), 0, time.process_time() + seconds

    def evaluate(individual):
        nonlocal best, count
        if time.process_time() > end:
            raise TimeIsUp
        fitness = conls(individual) if conls else (plain_error(toolbox.compile(individual), x, y),)
        count += 1
        if fitness[0] < best[0]:
            best = fitness[0], toolbox.clone(individual)
        return fitness

    toolbox.register("evaluate", evaluate)
    random.seed(seed)
    # The examples set a seed of their own, which would make all runs alike.
    with mock.patch("random.seed"), contextlib.redirect_stdout(io.StringIO()), contextlib.suppress(TimeIsUp):
        script["main"]()
        while seconds < math.inf:
            script["main"]()
    compile_ = gp.compileADF if "psets" in script else gp.compile
    formula = dc.Model.from_individual(best[1], psets)
    return {
        "mse": plain_error(compile_(best[1], psets), x, y),
        "fitness": best[0],
        "mse_of_model": float(np.mean((formula.predict(x) - y) ** 2)),
        "evaluations": count,
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--results", type=Path, required=True)
    parser.add_argument("--seconds", type=float, default=2.0)
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--examples", nargs="+", default=EXAMPLES, choices=EXAMPLES)
    parser.add_argument("--as-they-are", action="store_true")
    options = parser.parse_args()
    warnings.simplefilter("ignore", RuntimeWarning)
    warm = dc.primitive_set(1)
    dc.CoNLS(warm, [1, 2, 3], [1, 4, 9])(dc.Model.parse("x0/(x0 + 2)").to_individual(warm))
    lines = options.results.read_text().splitlines() if options.results.exists() else []
    rows = list(map(json.loads, lines))
    for example in options.examples:
        script = runpy.run_path(str(options.folder / f"{example}.py"))
        if options.as_they_are:
            print(example, run(script, quartic, True, 0, math.inf), flush=True)
            continue
        for seed in range(options.seeds):
            for conls in (False, True):
                key = {"example": example, "seed": seed, "conls": conls, "seconds": options.seconds}
                if not any(key.items() <= row.items() for row in rows):
                    rows.append(key | run(script, with_real_constants, conls, seed, options.seconds))
                    with options.results.open("a") as file:
                        print(json.dumps(rows[-1]), file=file)
    for (example, seconds), runs in (
        pd.DataFrame(rows).groupby(["example", "seconds"], sort=False) if rows else ()
    ):
        plain, ours = (runs[runs["conls"] == conls].sort_values("seed") for conls in (False, True))
        print(
            f"{example}, {seconds:g} s: median MSE {plain['mse'].median():.2g} without and {ours['mse'].median():.2g} with; "
            f"lower in {np.sum(ours['mse'].to_numpy() < plain['mse'].to_numpy())} of {len(ours)} seeds, "
            f"p = {mannwhitneyu(plain['mse'], ours['mse']).pvalue:.1g}; "
            f"{plain['evaluations'].median():.0f} and {ours['evaluations'].median():.0f} evaluations; "
            f"fitness is compile's in {np.isclose(ours['fitness'], ours['mse'], 1e-6, 1e-20).sum()}, "
            f"and the model's in {np.isclose(ours['mse_of_model'], ours['mse'], 1e-6, 1e-20).sum()}"
        )


if __name__ == "__main__":
    main()
