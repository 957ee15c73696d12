"""How often 90% intervals hold a threshold, a strongly nonlinear constant and a derived quantity. It resumes.

python benchmarks/profiles.py [--runs 200] [--cases "small jump" ...] [--out profiles.jsonl]

Each cell has the coverage, and in brackets that of the value plus or minus Student's t times its standard error.
"""

import argparse
import json
import warnings
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy import stats

import deap_conls as dc

LEVEL = 0.9


class Case(NamedTuple):
    formula: str
    truth: dict
    quantities: tuple
    deviation: float
    noise: str = "constant"
    rows: int = 80


STEP, HINGE = "a + b*(x > c)", "a + b*max(x - c, 0)"
CASES = {
    "large jump": Case(STEP, {"a": 1, "b": 1, "c": 4}, ("c", "b"), 0.2),
    "small jump": Case(STEP, {"a": 1, "b": 1, "c": 4}, ("c", "b"), 1.0),
    "jump, relative noise": Case(
        "a*x if x < c else b*x", {"a": 1, "b": 1.25, "c": 8}, ("c",), 0.15, "relative"
    ),
    "jump, heavy tails": Case(STEP, {"a": 1, "b": 1, "c": 4}, ("c",), 0.4, "heavy"),
    "kink": Case(HINGE, {"a": 1, "b": 0.5, "c": 4}, ("c", "b"), 0.5),
    "weak kink": Case(HINGE, {"a": 1, "b": 0.5, "c": 4}, ("c",), 1.2),
    "kink, fitted as a jump": Case("a*x if x < c else b", {"a": 1, "b": 4, "c": 4}, ("c",), 0.3),
    "cusp": Case("a*max(1 - x/c, 0)**p", {"a": 3, "c": 7, "p": 0.33}, ("c", "p"), 0.1),
    "saturation": Case("V*x/(K + x)", {"V": 3, "K": 15}, ("K", "V", "V/K"), 0.2, rows=20),
    "decay": Case("a*exp(-k*x)", {"a": 2, "k": 0.15}, ("k", "log(2)/k"), 0.5, rows=12),
    "saturation, relative noise": Case("V*x/(K + x)", {"V": 3, "K": 15}, ("K",), 0.2, "relative", 40),
}


def run(case, seed):
    rng = np.random.default_rng(seed)
    x = rng.uniform(0.1, 10, case.rows)
    columns = {"x": x} | {name: np.full(case.rows, value) for name, value in case.truth.items()}
    mean = dc.Model.parse(case.formula, list(columns)).predict(columns)
    noise = rng.standard_t(3, case.rows) if case.noise == "heavy" else rng.normal(size=case.rows)
    y = mean + case.deviation * noise * (mean if case.noise == "relative" else 1)
    # The scans look at all places, so starting at the truth only saves the restarts.
    fit = dc.fit_formula(case.formula, {"x": x}, y, case.truth, restarts=0)
    quantile, hits = stats.t.ppf((1 + LEVEL) / 2, fit.degrees_of_freedom), {}
    for text in case.quantities:
        truth = dc.Model.parse(text, list(columns)).predict(columns)[0]
        value, error, lower, upper = fit.derived(text, LEVEL).iloc[0]
        hits[text] = [bool(lower <= truth <= upper), bool(abs(value - truth) <= quantile * error)]
    return hits


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=200)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--out", type=Path, default=Path("profiles.jsonl"))
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    options.out.touch()
    done = {(name, seed): hits for name, seed, hits in map(json.loads, options.out.read_text().splitlines())}
    for name in options.cases:
        for seed in range(options.runs):
            if (name, seed) not in done:
                done[name, seed] = run(CASES[name], seed)
                with options.out.open("a") as file:
                    print(json.dumps([name, seed, done[name, seed]]), file=file)
        cells = (
            "{} {:.0%} ({:.0%})".format(
                text, *np.mean([done[name, s][text] for s in range(options.runs)], axis=0)
            )
            for text in CASES[name].quantities
        )
        print(f"{name}: {', '.join(cells)}", flush=True)
