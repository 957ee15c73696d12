"""Laws with a threshold: how many are found from 300 rows with 1% noise. It resumes.

python benchmarks/regimes.py --data-dir DIR [--evaluations N | --seconds 10] [--seeds 1] [--entrants ours ...]

A law is found if the formula states a threshold and has at most 6 more operators, names and numbers than the law.
It must be within one deviation of the noise on 97% of fresh rows, and within five on 90% of rows from wider ranges.
"""

import argparse
import ast
import json
import zlib
from pathlib import Path

import numpy as np
import pandas as pd
import race_entrants
from race import THRESHOLD, enter_on_a_whole_core, run_all

import deap_conls as dc

ROWS, FRESH_ROWS, NOISE, SPARE_SYMBOLS = 300, 5000, 0.01, 6


def symbols_in(text):
    """Operators, names and numbers. A sign is part of its number, and a call is its name."""
    kinds = (ast.BinOp, ast.Compare, ast.IfExp, ast.Name, ast.Constant)
    return sum(isinstance(node, kinds) for node in ast.walk(ast.parse(text, mode="eval")))


def rows_of(law, count, rng, top=1.0):
    columns = {}
    for variable in law["variables"]:
        low, high = variable["low"], top * variable["high"]
        is_logarithmic = variable.get("scale") == "log"
        values = np.exp(rng.uniform(np.log(low), np.log(high), count)) if is_logarithmic else None
        columns[variable["name"]] = rng.uniform(low, high, count) if values is None else values
    X = pd.DataFrame(columns)
    return X, dc.Model.parse(law["formula"]).predict(X)


def laws_in(data_dir):
    return json.loads((Path(data_dir) / "regimes.json").read_text())


def run_law(entrant, _, name, seed, options):
    law, rng = laws_in(options.data_dir)[name], np.random.default_rng([zlib.crc32(name.encode()), seed])
    X, y = rows_of(law, ROWS, rng)

    def deviations(truth):
        return NOISE * (np.abs(truth) if law["noise"] == "relative" else y.std())

    noisy = y + deviations(y) * rng.normal(size=ROWS)
    entry, result = enter_on_a_whole_core(entrant, X, noisy, race_entrants.budget_of(options), seed)

    def share_within(multiple, top):
        fresh, truth = rows_of(law, FRESH_ROWS, rng, top)
        return float(np.mean(np.abs(entry.predict(fresh) - truth) <= multiple * deviations(truth)))

    text, near, beyond = result["formula"], share_within(1, 1.0), share_within(5, 1.25)
    is_short = symbols_in(text) <= symbols_in(law["formula"]) + SPARE_SYMBOLS
    found = bool(THRESHOLD.search(text)) and is_short and near >= 0.97 and beyond >= 0.9
    return result | {"found": found, "near": near, "beyond": beyond, "shown": f"{entry.formulas[0]:.4}"}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-dir", required=True)
    parser.add_argument("--results", default="results/regimes")
    parser.add_argument("--entrants", nargs="+", default=("ours",), help="ours, or ours-without-PIECE")
    parser.add_argument("--laws", nargs="+")
    parser.add_argument("--seconds", type=float, default=10)
    parser.add_argument("--evaluations", type=int, help="a budget of work in place of --seconds")
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--jobs", type=int, default=1)
    options = parser.parse_args()
    tasks = [
        (name, seed) for name in options.laws or laws_in(options.data_dir) for seed in range(options.seeds)
    ]
    for entrant in options.entrants:
        results = run_all(run_law, entrant, "regimes", tasks, options)
        for row in results.itertuples():
            print(
                f"{row.name:18} {'found ' if row.found else 'missed'} {row.near:.2f} {row.beyond:.2f}  {row.shown}"
            )
        print(
            f"{entrant}: {results.found.sum()} of {len(results)}, mean {results.processor_seconds.mean():.1f} s"
        )


if __name__ == "__main__":
    main()
