"""Ridge regression on `SymbolicTransformer`'s features and on gplearn's, at equal processor time.

    python benchmarks/features.py DATA_DIR --results features.jsonl

It needs `pip install gplearn`. Ours runs first, on a budget of work. gplearn's transformer then evolves
generation by generation until it has used at least as much time. Finished splits are not repeated.
"""

import argparse
import json
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from gplearn.genetic import SymbolicTransformer
from race_tasks import measured_tables, table_rows
from sklearn.linear_model import RidgeCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import deap_conls as dc

FEATURES = 5


def gplearn_features(X, y, seconds, seed):
    """With the settings of gplearn's own example, but for a population that can evolve in this time."""
    transformer = SymbolicTransformer(
        population_size=300,
        hall_of_fame=100,
        n_components=FEATURES,
        function_set=("add", "sub", "mul", "div", "sqrt", "log", "abs", "neg", "inv", "max", "min"),
        parsimony_coefficient=0.0005,
        max_samples=0.9,
        generations=0,
        warm_start=True,
        random_state=seed,
    )
    end = time.process_time() + seconds
    while time.process_time() < end:
        transformer.set_params(generations=transformer.generations + 1).fit(X, y)
    return transformer


def ridge_score(train, y_train, test, y_test):
    if not np.isfinite(test).all():
        return -np.inf
    ridge = make_pipeline(StandardScaler(), RidgeCV(np.geomspace(1e-3, 1e3, 13)))
    return ridge.fit(train, y_train).score(test, y_test)


def run(name, data_dir, seed, evaluations):
    X, y, X_test, y_test = (np.asarray(part, float) for part in table_rows(name, data_dir, False, seed))
    started = time.process_time()
    ours = dc.SymbolicTransformer(FEATURES, max_evaluations=evaluations, random_state=seed).fit(X, y)
    seconds = time.process_time() - started
    theirs = gplearn_features(X, y, seconds, seed)
    row = {"seconds": seconds, "columns alone": ridge_score(X, y, X_test, y_test)}
    for label, transformer in (("ours", ours), ("gplearn", theirs)):
        train, test = transformer.transform(X), transformer.transform(X_test)
        row[label] = ridge_score(train, y, test, y_test)
        row[f"{label} and columns"] = ridge_score(np.c_[X, train], y, np.c_[X_test, test], y_test)
    row["our length"] = np.mean([model.length for model in ours.features_])
    row["gplearn's length"] = np.mean([program.length_ for program in theirs])
    return row


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_dir", type=Path)
    parser.add_argument("--results", type=Path, required=True)
    parser.add_argument("--evaluations", type=int, default=8000)
    parser.add_argument("--splits", type=int, default=3)
    parser.add_argument("--checks", action="store_true", help="first run all of scikit-learn's checks")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    if options.checks:
        weights = {"check_sample_weight_equivalence_on_dense_data": "Weights are precisions, and no repeats."}
        check_estimator(dc.SymbolicTransformer(2, max_evaluations=1), expected_failed_checks=weights)
    dc.SymbolicTransformer(max_evaluations=100).fit([[1], [2], [3], [4]], [1, 4, 9, 15])  # loads everything
    rows = list(map(json.loads, options.results.read_text().splitlines() if options.results.exists() else []))
    for seed in range(options.splits):
        for name in measured_tables("numeric", options.data_dir):
            key = {"table": name.rpartition("/")[2], "seed": seed, "evaluations": options.evaluations}
            if not any(key.items() <= row.items() for row in rows):
                rows.append(key | run(name, options.data_dir, seed, options.evaluations))
                with options.results.open("a") as file:
                    print(json.dumps(rows[-1]), file=file)
    runs = (
        pd.DataFrame(rows)
        .query(f"evaluations == {options.evaluations}")
        .drop(columns=["seed", "evaluations"])
    )
    scores = runs.set_index("table").clip(lower=0).groupby("table").mean()
    print(pd.concat([scores, scores.mean().to_frame("mean").T]).round(3).to_string())
    print(f"Ours is better on {(scores['ours'] > scores['gplearn']).sum()} of {len(scores)} tables.")
    for label in ("ours", "gplearn"):
        print(f"Blow-ups, {label}: {(runs[label] < runs['columns alone'] - 0.5).sum()} of {len(runs)}")


if __name__ == "__main__":
    main()
