"""Whether the rivals' probabilities are honest, and whether suggested rows find more laws than random ones. It resumes.

python benchmarks/questions.py --data-dir DIR [--evaluations N] [PART ...]
"""

import argparse
import json
import warnings
import zlib
from pathlib import Path

import numpy as np
import pandas as pd
import race_entrants
from race_scoring import recovers
from race_tasks import NOISE, law_rows, laws

import deap_conls as dc

FIRST_ROWS, ROUNDS, ROWS_A_ROUND = 8, 4, 3


def kept(options, name, compute):
    path = Path(options.results) / f"{name}.json"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(compute()))
    return json.loads(path.read_text())


def is_law(model, law):
    return recovers(model.to_sympy().doit(), law)


def rivals_and_truth(name, law, variant, options):
    """Rivals that can all be refitted to the law, such as x**2 and x**2.1, count as one."""
    rivals = (
        dc.SymbolicRegressor(max_evaluations=options.evaluations)
        .fit(*law_rows(name, law, variant, 0))
        .rivals()
    )
    pairs = [(p, is_law(model, law)) for p, model in zip(rivals["probability"], rivals["model"], strict=True)]
    of_law = sum(p for p, is_right in pairs if is_right)
    return [(of_law, True), *(pair for pair in pairs if not pair[1])] if of_law else []


def calibration(options):
    runs = [
        kept(
            options,
            f"rivals.{collection}.{variant}.{name}",
            lambda a=(name, law, variant): rivals_and_truth(*a, options),
        )
        for collection, variant in (
            ("curves", "noisy"),
            ("curves", "few"),
            ("textbook", "few"),
            ("feynman", "few"),
        )
        for name, law in laws(collection, options.data_dir).items()
    ]
    frame = pd.DataFrame([pair for run in runs for pair in run], columns=["said", "right"])
    bins = pd.cut(frame["said"], [0, 0.05, 0.3, 0.7, 0.97, 1.001])
    print(f"The law is among the rivals in {sum(map(bool, runs))} of {len(runs)} runs.")
    print(
        frame.groupby(bins, observed=False)
        .agg(forms=("said", "size"), said=("said", "mean"), right=("right", "mean"))
        .round(2)
    )


def experiment(name, law, is_guided, options):
    rng = np.random.default_rng(zlib.crc32(name.encode()))
    X, y = law.sample(rng)
    y, rows = pd.Series(y + NOISE * y.std() * rng.normal(size=len(y)), X.index), list(X.index[:FIRST_ROWS])
    regressor = dc.SymbolicRegressor(max_evaluations=options.evaluations)
    for _ in range(ROUNDS):
        others = X.drop(index=rows)
        chosen = (
            regressor.fit(X.loc[rows], y[rows]).suggest(others, ROWS_A_ROUND)
            if is_guided
            else others[:ROWS_A_ROUND]
        )
        rows += list(chosen.index)
    return is_law(regressor.fit(X.loc[rows], y[rows]).model_, law)


def suggestions(options):
    curves = laws("curves", options.data_dir)
    for label, entrant in (("suggested", "ours"), ("unspread", "ours-without-spreading"), ("random", "")):
        with race_entrants.variant(entrant):
            hits = [
                kept(options, f"{label}.{name}", lambda a=(name, law, bool(entrant)): experiment(*a, options))
                for name, law in curves.items()
            ]
        print(f"With {label} rows: {sum(hits)} of {len(hits)} laws", flush=True)


def main():
    parts = {part.__name__: part for part in (calibration, suggestions)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--data-dir", required=True)
    parser.add_argument("--results", default="results/questions")
    parser.add_argument("--evaluations", type=int, default=8000)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    for name in options.parts:
        parts[name](options)


if __name__ == "__main__":
    main()
