"""Whether the rivals' probabilities are honest, and whether suggested rows find more laws than random ones. It resumes.

python benchmarks/questions.py --data-dir DIR [--evaluations N] [--half {tuning,held-out,all}] [PART ...]
"""

import argparse
import json
import warnings
import zlib
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
import race_entrants
from race_scoring import recovers
from race_tasks import NOISE, Law, Variable, law_rows, laws

import deap_conls as dc
from deap_conls.search.finishing.rivals import TEMPERATURE

FIRST_ROWS, ROUNDS, ROWS_A_ROUND = 8, 4, 3
# The rows, and the noise as a share of the law's deviation. Such small tables get a quarter of the evaluations.
SMALL_TABLES = {"scarce": (15, 0.06), "weak": (25, 1.0)}
CASES = (
    ("curves", "noisy"),
    ("curves", "few"),
    ("textbook", "few"),
    ("feynman", "few"),
    ("textbook", "scarce"),
    ("feynman", "scarce"),
    ("random", "scarce"),
    ("weak", "weak"),
)
HALVES = {"tuning": (0,), "held-out": (1,), "all": (0, 1)}
BANDS = (0, 0.05, 0.3, 0.7, 0.97, 1.001)


def kept(options, name, compute):
    path = Path(options.results) / f"{name}.json"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(compute()))
    return json.loads(path.read_text())


def is_law(model, law):
    return recovers(model.to_sympy().doit(), law)


def weak_law(seed):
    """A weighted sum of one, two, three or all of 12 columns."""
    rng, terms = np.random.default_rng([16, seed]), (1, 2, 3, 12)[seed % 4]
    weights = rng.uniform(0.5, 1.5, terms) * rng.choice([-1, 1], terms)
    formula = " + ".join(["5", *(f"{weight:.2f}*v{i}" for i, weight in enumerate(weights))])
    return Law(formula, [Variable(f"v{i}", -2.0, 2.0) for i in range(12)])


def laws_of(collection, options):
    if collection == "weak":
        return {f"w{seed}": weak_law(seed) for seed in range(24)}
    return laws(collection, options.data_dir)


def noisy_rows(name, law, variant):
    if variant not in SMALL_TABLES:
        return law_rows(name, law, variant, 0)
    (count, noise), rng = SMALL_TABLES[variant], np.random.default_rng([zlib.crc32(name.encode()), 1])
    X, y = law.sample(rng)
    return X[:count], y[:count] + noise * y.std() * rng.normal(size=count)


def rivals_and_truth(name, law, variant, options):
    """Rivals that can all be refitted to the law, such as x**2 and x**2.1, count as one."""
    evaluations = options.evaluations // (4 if variant in SMALL_TABLES else 1)
    rivals = dc.SymbolicRegressor(max_evaluations=evaluations).fit(*noisy_rows(name, law, variant)).rivals()
    pairs = [(p, is_law(model, law)) for p, model in zip(rivals["probability"], rivals["model"], strict=True)]
    of_law = [p for p, is_right in pairs if is_right]
    return [*([(sum(of_law), True)] if of_law else []), *(pair for pair in pairs if not pair[1])]


def by_band(runs):
    frame = pd.DataFrame([pair for run in runs for pair in run], columns=["said", "right"])
    bands = frame.groupby(pd.cut(frame["said"], BANDS), observed=False)
    return bands.agg(forms=("said", "size"), said=("said", "mean"), right=("right", "mean")).round(2)


def calibration(options):
    runs = [
        kept(
            options,
            f"rivals.{options.evaluations}.{options.temperature}.{collection}.{variant}.{name}",
            lambda a=(name, law, variant): rivals_and_truth(*a, options),
        )
        for collection, variant in CASES
        for name, law in laws_of(collection, options).items()
        if zlib.crc32(name.encode()) % 2 in HALVES[options.half]
    ]
    with_law = [run for run in runs if any(is_right for _, is_right in run)]
    print(f"In the {len(with_law)} runs that have the law among their rivals:", by_band(with_law), sep="\n")
    print(f"In all {len(runs)} runs:", by_band(runs), sep="\n")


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
    parser.add_argument("--evaluations", type=int, default=4000)
    parser.add_argument("--half", choices=HALVES, default="all")
    parser.add_argument("--temperature", type=float, default=TEMPERATURE, help="divides the rivals' scores")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    with patch("deap_conls.search.finishing.rivals.TEMPERATURE", options.temperature):
        for name in options.parts:
            parts[name](options)


if __name__ == "__main__":
    main()
