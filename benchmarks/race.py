"""The race against Operon and the usual models, at equal time on one core. Finished runs are kept, so it resumes.

python benchmarks/race.py --data-dir DIR [--suites feynman numeric ...] [--entrants ours operon forest ...]
"""

import argparse
import json
import re
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import race_entrants
from joblib import Parallel, delayed
from race_knowledge import DIRECTIONS, GROUP_CURVES, TEMPLATES, error_of_curve_by_group, unit_arguments
from race_scoring import read_formula, recovers, size, table_score
from race_tasks import (
    DISCOVERIES,
    FEW_ROWS,
    law_rows,
    laws,
    measured_tables,
    published_medians,
    table_rows,
    whole_table,
)

LAW_SUITES = (
    *("feynman", "feynman-noisy", "feynman-units", "feynman-few", "feynman-few_units"),
    *("textbook", "textbook-noisy", "textbook-outliers", "textbook-one_outlier"),
    *("srsd", "srsd-noisy", "srsd-relative"),
    *("curves", "curves-noisy", "random", "nested", "deep", "wide"),
)
TABLE_SUITES = ("numeric", "numeric-beyond", "mixed", "classes", "counts", "srbench", "friedman")
TABLE_SUITES += tuple(f"{suite}-few" for suite in ("numeric", "mixed", "classes", "counts"))
# A split is a blow-up if its score is this far below the linear baseline's.
BLOW_UP = 0.5
LARGER_TABLE = 300  # training rows
THRESHOLD = re.compile(r"[<>]|\b(?:min|max|abs)\(")
WAVE = re.compile(r"\b(?:sin|cos)\(")
LEAST_CORE_SHARE, ATTEMPTS = 0.9, 20
# An exact fit ends so early that one short pause would exceed the share.
GRACE_SECONDS = 0.2


def enter_on_a_whole_core(entrant, X, y, budget, *arguments, **options):
    """A shared host can take the core away for minutes; a timed run is then repeated, whatever it found."""
    warnings.simplefilter("ignore")
    for _ in range(ATTEMPTS):
        started, used = time.monotonic(), time.process_time()
        entry = race_entrants.enter(entrant, X, y, budget, *arguments, **options)
        seconds = time.monotonic() - started
        had_a_core = time.process_time() - used >= LEAST_CORE_SHARE * seconds - GRACE_SECONDS
        if had_a_core or "max_time" not in budget:
            formulas = [
                read_formula(f) if isinstance(f, str) else f.to_sympy().doit() for f in entry.formulas
            ]
            return entry, {
                "formula": "; ".join(map(str, entry.formulas)),
                "seconds": seconds,
                "processor_seconds": time.process_time() - used,
                "size": sum(map(size, formulas)),
            }
        time.sleep(1)
    raise RuntimeError("the machine is too busy for a race at equal time; run again to resume")


def run_law(entrant, suite, name, seed, options):
    collection, _, variant = suite.partition("-")
    if collection == "templates":
        collection, knowledge = TEMPLATES[name][0], {"template": TEMPLATES[name][1]}
    law = laws(collection, options.data_dir)[name]
    if suite != "templates":
        knowledge = unit_arguments(law) if variant.endswith("units") else {}
    _, result = enter_on_a_whole_core(
        entrant, *law_rows(name, law, variant, seed), race_entrants.budget_of(options), seed, **knowledge
    )
    has_cases = " if " in result["formula"] or re.search("[<>]", result["formula"])
    return result | {"recovered": not has_cases and recovers(read_formula(result["formula"]), law)}


def kind_of(suite):
    return next((kind for kind in ("classes", "counts") if suite.startswith(kind)), "numbers")


def split_for(suite, name, seed, data_dir):
    """Training rows, test rows, and what the entrant is told."""
    knowledge = {"group": "x0"} if suite == "grouped" else {}
    if suite.startswith("directions"):
        X, y = whole_table(name, data_dir)
        column, sign = DIRECTIONS[Path(name).name][seed]
        train, test = np.split(np.argsort(X[column].to_numpy(), kind="stable"), [len(y) * 4 // 5])
        if suite == "directions":
            knowledge = {"monotonic": {column: sign}, "domain": {column: (X[column].min(), X[column].max())}}
        X, y, X_test, y_test = X.iloc[train], y[train], X.iloc[test], y[test]
    else:
        X, y, X_test, y_test = table_rows(name, data_dir, suite.endswith("beyond"), seed)
    if suite.endswith("few"):
        rows = np.random.default_rng(seed).permutation(len(y))[:FEW_ROWS]
        X, y = X.iloc[rows], y[rows]
    # A level that the training rows lack is an error for us, so no entrant is scored on such rows.
    seen = np.ones(len(y_test), bool)
    for column in X.select_dtypes(exclude="number"):
        seen &= X_test[column].isin(X[column]).to_numpy()
    if kind_of(suite) == "classes":
        seen &= np.isin(y_test, y)
    if suite == "grouped":  # only within the range of each group's training rows
        low, high = (
            X.groupby("x0")["x1"].agg(end).reindex(X_test["x0"]).to_numpy() for end in ("min", "max")
        )
        seen &= X_test["x1"].between(low, high).to_numpy()
    return X, y, X_test[seen], y_test[seen], knowledge


def run_table(entrant, suite, name, seed, options):
    kind = kind_of(suite)
    X, y, X_test, y_test, knowledge = split_for(suite, name, seed, options.data_dir)
    budget = race_entrants.budget_of(options)
    entry, result = enter_on_a_whole_core(entrant, X, y, budget, seed, kind, **knowledge)
    predictions = entry.predict(X_test)
    result["score"] = table_score(kind, y_test, predictions, y)
    if suite == "grouped":
        curve = error_of_curve_by_group(GROUP_CURVES[Path(name).name], X, y, X_test, y_test)
        result["ratio"] = float(np.mean((predictions - y_test) ** 2) / curve)
    if suite.startswith("directions"):
        column, sign = DIRECTIONS[Path(name).name][seed]
        grid = np.linspace(X[column].min(), X_test[column].max(), 50)
        curves = np.array([entry.predict(X.iloc[:200].assign(**{column: value})) for value in grid])
        result["breach"] = bool(not (sign * np.diff(curves, axis=0) >= -1e-9 * y.std()).all())
    elif entry.regressor is not None and not options.formula_only:
        lower, upper = entry.regressor.predict_interval(X_test, 0.9)
        result["coverage"] = float(np.mean((lower <= y_test) & (y_test <= upper)))
        result["ensemble"] = table_score(kind, y_test, entry.regressor.ensemble_.predict(X_test), y)
        simplest = entry.regressor.front_.pick("simplest")
        result["simplest"] = table_score(kind, y_test, simplest.predict(X_test), y)
        result["lengths"] = [simplest.length, entry.regressor.model_.length]
        result["rows"] = len(y)
    return result


def run_once(run, entrant, suite, name, seed, options):
    path = Path(options.results) / entrant / f"{suite}.{Path(name).name}.{seed}.json"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.with_suffix(".tmp").write_text(json.dumps(run(entrant, suite, name, seed, options)))
        path.with_suffix(".tmp").replace(path)
    return json.loads(path.read_text()) | {"name": Path(name).name}


def run_all(run, entrant, suite, tasks, options):
    jobs = (delayed(run_once)(run, entrant, suite, *task, options) for task in tasks)
    return pd.DataFrame(Parallel(options.jobs, batch_size=1)(jobs))


def report_laws(suite, options):
    everything = list(TEMPLATES if suite == "templates" else laws(suite.split("-")[0], options.data_dir))
    halves = {"tuning": everything[0::2], "held-out": everything[1::2]}
    names = [name for name in everything if any(name in halves[half] for half in options.halves)]
    for entrant in options.entrants:
        results = run_all(run_law, entrant, suite, [(name, 0) for name in names], options).set_index("name")
        counts = ", ".join(f"{half} half {results.recovered[halves[half]].sum()}" for half in options.halves)
        print(
            f"{suite}, {entrant}: {results.recovered.sum()} of {len(results)} ({counts}), mean {results.seconds.mean():.1f} s, "
            f"{results.formula.str.contains(THRESHOLD).sum()} with a threshold; "
            f"missed {' '.join(results.index[~results.recovered])}",
            flush=True,
        )


def report_tables(suite, options):
    names = measured_tables(
        "numeric" if suite.startswith("directions") else suite.split("-")[0], options.data_dir
    )
    seeds = dict.fromkeys(names, options.splits)
    if suite.startswith("directions"):
        seeds = {name: len(DIRECTIONS.get(Path(name).name, ())) for name in names}
    table, splits = {}, [(name, seed) for name in names for seed in range(seeds[name])]
    linear = run_all(run_table, "linear", suite, splits, options)
    for entrant in options.entrants:
        results = run_all(run_table, entrant, suite, splits, options)
        blow_ups = results["name"][results["score"] < linear["score"] - BLOW_UP]
        waves = results["formula"].str.contains(WAVE).mean()
        for column in ("score", "ensemble", "coverage", "ratio", "breach"):
            if column in results:
                table[entrant if column == "score" else f"{column} ({entrant})"] = (
                    results[column].clip(lower=0).groupby(results["name"]).mean()
                )
        print(
            f"{suite}, {entrant}: median size {results['size'].median():.0f}, longest run {results.seconds.max():.1f} s, "
            f"{waves:.0%} with a wave, {len(blow_ups)} blow-ups in {len(results)} splits {' '.join(blow_ups)}"
        )
        if "simplest" in results and len(large := results[results["rows"] >= LARGER_TABLE]):
            simplest, default = np.array(large["lengths"].tolist()).T
            lost = (large["score"].clip(lower=0) - large["simplest"].clip(lower=0)).mean()
            print(
                f'  pick="simplest" on {large["name"].nunique()} larger tables: {np.mean(simplest / default):.2f} of the '
                f"length ({simplest.sum() / default.sum():.2f} of all nodes), for {lost:.3f} of the score"
            )
    frame = pd.DataFrame(table)
    print(pd.concat([frame, frame.mean().to_frame("mean").T]).round(3).to_string(), flush=True)


def report_against_published(_, options):
    """SRBench's score: each table's median test R² over its splits, and then the median over the tables."""
    published = published_medians(options.data_dir)
    for suite in ("friedman", "srbench"):
        names = measured_tables(suite, options.data_dir)
        splits = [(name, seed) for name in names for seed in range(options.splits)]
        scores = published.loc[[Path(name).name for name in names]].add_suffix(" (published)")
        for entrant in options.entrants:
            scores[entrant] = (
                run_all(run_table, entrant, suite, splits, options).groupby("name").score.median()
            )
        print(scores[[*options.entrants, "Operon (published)"]].round(3).to_string())
        print(f"\n{suite}: the median over {len(names)} tables, with {options.splits} splits of each here")
        print(scores.median().sort_values(ascending=False).round(3).to_string(), end="\n\n", flush=True)


def report_discoveries(_, options):
    for entrant in options.entrants:
        for name in DISCOVERIES:
            _, result = enter_on_a_whole_core(
                entrant, *whole_table(name, options.data_dir), race_entrants.budget_of(options), 0
            )
            print(f"{name}, {entrant}: {read_formula(result['formula']).n(5)}", flush=True)


REPORTS = {
    **dict.fromkeys((*LAW_SUITES, "templates"), report_laws),
    **dict.fromkeys((*TABLE_SUITES, "grouped", "directions", "directions-unsaid"), report_tables),
    "srbench-published": report_against_published,
    "discoveries": report_discoveries,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-dir", required=True)
    parser.add_argument("--results", default="results/race")
    parser.add_argument("--suites", nargs="+", default=list(REPORTS), choices=list(REPORTS))
    parser.add_argument(
        "--entrants",
        nargs="+",
        default=("ours",),
        help="ours, ours-without-PIECE, operon, linear, boosting, forest",
    )
    parser.add_argument("--halves", nargs="+", default=("tuning", "held-out"), choices=("tuning", "held-out"))
    parser.add_argument("--seconds", type=float, default=10)
    parser.add_argument(
        "--evaluations", type=int, help="a budget of work in place of --seconds, for our entrants"
    )
    parser.add_argument("--splits", type=int, default=10, help="of each table")
    parser.add_argument(
        "--formula-only", action="store_true", help="without ensembles and intervals, which take time"
    )
    parser.add_argument("--jobs", type=int, default=1)
    options = parser.parse_args()
    for suite in options.suites:
        REPORTS[suite](suite, options)


if __name__ == "__main__":
    main()
