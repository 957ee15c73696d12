"""Ablates each cost of the final score on real tables. It resumes.

python benchmarks/costs.py --data-dir DIR [--suites numeric-few ...] [--splits 5]

One search serves all ablations, since the costs only choose among its finalists.
"""

import argparse
import warnings
from unittest.mock import patch

import numpy as np
import pandas as pd
import race_entrants
from race import BLOW_UP, WAVE, kind_of, run_all, run_table, split_for
from race_scoring import table_score
from race_tasks import measured_tables

from deap_conls.inference.score import COSTS
from deap_conls.results.classes import ClassFormulas
from deap_conls.results.model import model_of
from deap_conls.search.finishing import steps


def choice_among(finalists, costs):
    with patch.dict(COSTS, costs, clear=True), np.errstate(all="ignore"):
        best = finalists.with_members(steps.scored(finalists, 0).members[:1])
        best = steps.in_users_frame(best, 0)
    return model_of(best.members[0].tree, best.task)


def run_ablations(entrant, suite, name, seed, options):
    warnings.simplefilter("ignore")
    X, y, X_test, y_test, knowledge = split_for(suite, name, seed, options.data_dir)
    kind = kind_of(suite)
    with patch.object(steps, "scored", wraps=steps.scored) as scored:
        race_entrants.enter(entrant, X, y, {"max_evaluations": options.evaluations}, seed, kind, **knowledge)
    variants = {"all": dict(COSTS), "none": {}}
    variants |= {f"without {left}": {n: cost for n, cost in COSTS.items() if n != left} for left in COSTS}
    scores, waves = {}, {}
    for label, costs in variants.items():
        models = [choice_among(call.args[0], costs) for call in scored.call_args_list]
        predict = (
            ClassFormulas(np.unique(y), models).predict_proba if kind == "classes" else models[0].predict
        )
        scores[label] = table_score(kind, y_test, predict(X_test), y)
        waves[label] = any(WAVE.search(str(model)) for model in models)
    return {"scores": scores, "waves": waves}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-dir", required=True)
    parser.add_argument("--results", default="results/costs")
    parser.add_argument(
        "--suites", nargs="+", default=("numeric-few", "mixed-few", "classes-few", "counts-few", "srbench")
    )
    parser.add_argument("--splits", type=int, default=5)
    parser.add_argument("--evaluations", type=int, default=6000)
    parser.add_argument("--jobs", type=int, default=1)
    options = parser.parse_args()
    scores, waves, linear = [], [], []
    for suite in options.suites:
        names = measured_tables(suite.split("-")[0], options.data_dir)
        tasks = [(name, seed) for name in names for seed in range(options.splits)]
        runs = run_all(run_ablations, "ours", suite, tasks, options)
        scores.extend(runs["scores"])
        waves.extend(runs["waves"])
        linear.extend(run_all(run_table, "linear", suite, tasks, options)["score"])
    scores, linear = pd.DataFrame(scores), pd.Series(linear)
    columns = {
        "mean score": scores.clip(lower=0).mean(),
        "blow-ups": scores.lt(linear - BLOW_UP, axis=0).sum(),
        "share with a wave": pd.DataFrame(waves).mean(),
    }
    print(f"{len(linear)} splits, on which the linear baseline has {linear.clip(lower=0).mean():.3f}")
    print(pd.DataFrame(columns).round(3).to_string())


if __name__ == "__main__":
    main()
