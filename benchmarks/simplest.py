"""What `pick="simplest"` saves and loses on the larger tables, by the rows that its standard error counts. It resumes.

python benchmarks/simplest.py --data-dir DIR [--splits 2] [--evaluations 45000]
"""

import argparse
import math
import warnings
from unittest.mock import patch

from race import LARGER_TABLE, run_all
from race_scoring import table_score
from race_tasks import measured_tables, table_rows

import deap_conls as dc
from deap_conls.inference import cross_validation

LIMITS = (math.inf, 1000, 300)


def run_limits(_entrant, _suite, name, seed, options):
    warnings.simplefilter("ignore")
    X, y, X_test, y_test = table_rows(name, options.data_dir, False, seed)
    regressor = dc.SymbolicRegressor(max_evaluations=options.evaluations, random_state=seed).fit(X, y)

    def score(model):
        return max(table_score("numbers", y_test, model.predict(X_test), y), 0)

    result = {}
    for limit in LIMITS:
        with patch.object(cross_validation, "_MOST_ROWS_FOR_ERROR", limit):
            simplest = regressor.front_.pick("simplest")
        result[f"at most {limit} rows: ratio of lengths"] = simplest.length / regressor.model_.length
        result[f"at most {limit} rows: test R2 lost"] = score(regressor.model_) - score(simplest)
    return result


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-dir", required=True)
    parser.add_argument("--results", default="results/simplest")
    parser.add_argument("--splits", type=int, default=2)
    parser.add_argument("--evaluations", type=int, default=45_000)
    parser.add_argument("--jobs", type=int, default=1)
    options = parser.parse_args()
    tasks = [
        (name, seed)
        for name in measured_tables("numeric", options.data_dir)
        for seed in range(options.splits)
        if len(table_rows(name, options.data_dir, False, seed)[1]) >= LARGER_TABLE
    ]
    results = run_all(run_limits, "ours", "numeric", tasks, options)
    print(f"{len(tasks)} searches", results.drop(columns="name").mean().round(3).to_string(), sep="\n")


if __name__ == "__main__":
    main()
