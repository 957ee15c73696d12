"""The race against Operon at equal time on one core. Finished runs are kept, so it resumes.

python benchmarks/race.py --data-dir DIR [--suites feynman tables ...] [--entrants ours operon]
"""

import argparse
import json
import time
from pathlib import Path

import numpy as np
import pandas as pd
import race_entrants
from joblib import Parallel, delayed
from race_scoring import read_formula, recovers, size
from race_tasks import DISCOVERIES, TABLES, law_rows, laws, measured_tables, table_rows, whole_table

LAW_SUITES = (
    *("feynman", "feynman-noisy"),
    *("textbook", "textbook-noisy", "textbook-outliers"),
    *("srsd", "srsd-noisy", "srsd-relative"),
)
TABLE_SUITES = ("tables", "extrapolation")
SECONDS, THESIS_TABLE_SECONDS, TABLE_SEEDS = 10, 20, 3
LEAST_CORE_SHARE, ATTEMPTS = 0.9, 20
# An exact fit ends so early that one short pause would exceed the share.
GRACE_SECONDS = 0.2


def r_squared(y, predictions):
    return float(1 - np.mean((y - predictions) ** 2) / y.var()) if np.isfinite(predictions).all() else -np.inf


def enter_on_a_whole_core(*arguments):
    """A shared host can take the core away for minutes; such a run is repeated, whatever it found."""
    for _ in range(ATTEMPTS):
        started, used = time.monotonic(), time.process_time()
        formula, predict = race_entrants.enter(*arguments)
        seconds = time.monotonic() - started
        if time.process_time() - used >= LEAST_CORE_SHARE * seconds - GRACE_SECONDS:
            return formula, predict, seconds
    raise RuntimeError("the machine is too busy for a race at equal time; run again to resume")


def run(entrant, suite, name, seed, options):
    path = Path(options.results) / entrant / f"{suite}.{Path(name).name}.{seed}.json"
    result = json.loads(path.read_text()) if path.exists() else {}
    law = laws(suite.split("-")[0], options.data_dir)[name] if suite in LAW_SUITES else None
    if not result:
        if law:
            X, y = law_rows(name, law, suite.partition("-")[2], seed)
        else:
            X, y, X_test, y_test = table_rows(name, options.data_dir, suite == "extrapolation", seed)
        budget = THESIS_TABLE_SECONDS if suite in TABLE_SUITES else SECONDS
        formula, predict, seconds = enter_on_a_whole_core(entrant, X, y, budget, seed)
        result = {"formula": formula, "seconds": seconds}
        result |= {} if law else {"r2": r_squared(y_test, predict(X_test))}
    if "size" not in result:
        expression = read_formula(result["formula"])
        result |= {"size": size(expression)} | ({"recovered": recovers(expression, law)} if law else {})
        path.parent.mkdir(parents=True, exist_ok=True)
        path.with_suffix(".tmp").write_text(json.dumps(result))
        path.with_suffix(".tmp").replace(path)
    return result


def run_all(entrant, suite, tasks, options):
    return Parallel(options.jobs, batch_size=1)(
        delayed(run)(entrant, suite, *task, options) for task in tasks
    )


def report_laws(suite, options):
    everything = list(laws(suite.split("-")[0], options.data_dir))
    halves = {"tuning": everything[0::2], "held-out": everything[1::2]}
    for entrant in options.entrants:
        for half in options.halves:
            results = run_all(entrant, suite, [(name, 0) for name in halves[half]], options)
            missed = [
                name for name, result in zip(halves[half], results, strict=True) if not result["recovered"]
            ]
            print(
                f"{suite}, {entrant}, {half} half: {len(results) - len(missed)} of {len(results)}; missed {' '.join(missed)}",
                flush=True,
            )


def least_squares(name, suite, seed, options):
    X, y, X_test, y_test = table_rows(name, options.data_dir, suite == "extrapolation", seed)
    slopes = np.linalg.lstsq(X - X.mean(), y - y.mean(), rcond=1e-10)[0]
    return r_squared(y_test, y.mean() + (X_test - X.mean()).to_numpy() @ slopes)


def report_tables(suite, options):
    print(
        f"{suite}: median test R² (worst seed), median size\n| Table | Least squares | {' | '.join(options.entrants)} |"
    )
    for name in [table for i, table in enumerate(TABLES) if ("tuning", "held-out")[i % 2] in options.halves]:
        linear = [least_squares(name, suite, seed, options) for seed in range(TABLE_SEEDS)]
        cells = [name, f"{np.median(linear):.3f} ({min(linear):.3f})"]
        for entrant in options.entrants:
            results = run_all(entrant, suite, [(name, seed) for seed in range(TABLE_SEEDS)], options)
            r2 = [result["r2"] for result in results]
            cells.append(
                f"{np.median(r2):.3f} ({min(r2):.3f}), {np.median([r['size'] for r in results]):.0f}"
            )
        print("|", " | ".join(cells), "|", flush=True)


def report_measured(suite, options):
    names = measured_tables(suite, options.data_dir)
    tasks = [(name, seed) for name in names for seed in range(TABLE_SEEDS)]
    scores = pd.DataFrame(index=[Path(name).name for name in names])
    for entrant in options.entrants:
        results = run_all(entrant, suite, tasks, options)
        scores[entrant] = np.reshape([max(0, r["r2"]) for r in results], (-1, TABLE_SEEDS)).mean(axis=1)
        print(f"{suite}, {entrant}: median size {np.median([r['size'] for r in results]):.0f}")
    scores.loc["mean"] = scores.mean()
    print(scores.round(3), flush=True)


def report_discoveries(_, options):
    for entrant in options.entrants:
        for name in DISCOVERIES:
            formula, *_ = enter_on_a_whole_core(entrant, *whole_table(name, options.data_dir), SECONDS, 0)
            print(f"{name}, {entrant}: {read_formula(formula).n(5)}", flush=True)


REPORTS = {
    **dict.fromkeys(LAW_SUITES, report_laws),
    **dict.fromkeys(TABLE_SUITES, report_tables),
    "numeric": report_measured,
    "discoveries": report_discoveries,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-dir", required=True)
    parser.add_argument("--results", default="results/race")
    parser.add_argument("--suites", nargs="+", default=list(REPORTS), choices=list(REPORTS))
    parser.add_argument("--entrants", nargs="+", default=("ours", "operon"), help="also ours-without-PIECE")
    parser.add_argument("--halves", nargs="+", default=("tuning", "held-out"), choices=("tuning", "held-out"))
    parser.add_argument("--jobs", type=int, default=1)
    options = parser.parse_args()
    for suite in options.suites:
        REPORTS[suite](suite, options)


if __name__ == "__main__":
    main()
