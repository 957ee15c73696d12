"""Whether the search stays tame: on noise, on drifting noise, on few rows, and on Housing.

python benchmarks/few_rows.py --data-dir DIR [--seconds 10] [--entrant ours-without-PIECE] [PART ...]
"""

import argparse
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from race_entrants import variant

import deap_conls as dc


def found(X, y, options, seed=0, **arguments):
    return dc.SymbolicRegressor(max_time=options.seconds, random_state=seed, **arguments).fit(X, y)


def pure_noise(options):
    draws = [np.random.default_rng(seed).normal(size=(40, 9)) for seed in range(10)]
    constants = sum(not found(rows[:, 1:], rows[:, 0], options).model_.variables for rows in draws)
    print(f"Pure noise, 40 rows by 8 columns: a constant {constants} times in 10")


def drifting_noise(options):
    t, constants = np.arange(150.0), 0
    for seed in range(10):
        noise = np.random.default_rng(seed).normal(size=len(t))
        for i in range(1, len(t)):
            noise[i] = 0.8 * noise[i - 1] + 0.6 * noise[i]
        constants += not found({"t": t}, 10 + noise, options, time="t").model_.variables
    print(f"A constant plus AR(1) noise of 0.8, with time=: a constant {constants} times in 10")


def theophylline(options):
    subjects = pd.read_csv(Path(options.data_dir) / "series" / "theophylline.csv").groupby("subject")
    curves = [
        found(rows[["time"]], rows["conc"], options).predict({"time": np.linspace(0, 24, 99)})
        for _, rows in subjects
    ]
    print(
        f"Theophylline: {sum(0 < curve.argmax() < 98 for curve in curves)} of {len(curves)} subjects rise and fall"
    )


def housing(options):
    frame = pd.read_csv(Path(options.data_dir) / "housing.csv")
    X, y, cut = frame.iloc[:, :-1], frame.iloc[:, -1], 337
    scores = [found(X[:cut], y[:cut], options, seed).score(X[cut:], y[cut:]) for seed in range(10)]
    print("Housing, test R2 by seed:", *np.round(scores, 3))


def main():
    parts = {part.__name__: part for part in (pure_noise, drifting_noise, theophylline, housing)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--data-dir", required=True)
    parser.add_argument("--seconds", type=float, default=10)
    parser.add_argument("--entrant", default="ours")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    with variant(options.entrant):
        for name in options.parts:
            parts[name](options)


if __name__ == "__main__":
    main()
