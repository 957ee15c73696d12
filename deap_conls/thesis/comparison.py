"""A comparison of the user's own algorithms, over problems and seeds."""

import hashlib
import math
import random
import re
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from ..engine.machine.compilation import load_kernels
from ..fitting.objectives import NMSE_FLOOR, WORST
from ..results.front import Front
from ..results.model import Model
from ..runtime.checks import check_choice, check_count
from ..runtime.interrupts import pressed, watching
from ..runtime.storage import Json, PathLike
from .catalog import Problem, load
from .portable import Portable
from .runner import Job, run_jobs

Algorithm = Callable[[pd.DataFrame, pd.Series], Model | Front]
_FIGURES = ["train_nmse", "test_nmse", "length", "seconds"]


def experiment(
    algorithms: Mapping[str, Algorithm],
    problems: str | Problem | Iterable[str | Problem],
    seeds: int | Iterable[int] = 5,
    n_jobs: int = 1,
    folder: PathLike | None = None,
) -> pd.DataFrame:
    """Run several algorithms on the same problems with the same seeds.

    Parameters
    ----------
    algorithms
        The algorithms by name. Each is a function of the training rows `X, y` that returns a `Model`, or a
        `Front` whose `pick()` is scored. Before each run, the seed goes to `random.seed` and
        `numpy.random.seed`. Give an estimator `random_state=random.randrange(2**31)`, or all its runs on the
        same rows will be alike.
    problems
        One problem or a list of them. Each is a name from `problems.names`, of which every seed draws its own
        rows, or a `problems.Problem`.
    seeds
        The number of seeds, which then count from 0, or the seeds themselves.
    n_jobs
        The number of processes, where -1 means one for each core. It does not change the results.
    folder
        A folder in which each run is stored as it ends, so that a second call makes only the missing runs. A
        run is known by the algorithm's name, the rows and the seed, so rename an algorithm when you change
        it.

    Returns
    -------
    DataFrame
        A row for each run, with its `algorithm`, `problem` and `seed`, the formula's `train_nmse`,
        `test_nmse` and `length`, and the `seconds` of processor time. `compare_algorithms` and
        `plots.experiment` summarize it.
    """
    if not (isinstance(algorithms, Mapping) and algorithms and all(map(callable, algorithms.values()))):
        raise TypeError('Give the algorithms by name, as in {"mine": function}.')
    chosen_seeds = _seeds(seeds)
    samples = [
        (seed, load(problem, seed) if isinstance(problem, str) else problem)
        for problem in ([problems] if isinstance(problems, str | Problem) else problems)
        for seed in chosen_seeds
    ]
    if not samples or len({(seed, problem.name) for seed, problem in samples}) < len(samples):
        raise ValueError("An experiment needs at least one problem and one seed, and each of them only once.")
    labels, jobs = [], []
    for seed, problem in samples:
        rows = _fingerprint(problem)
        for name, algorithm in algorithms.items():
            label = {"algorithm": name, "problem": problem.name, "seed": seed}
            path = None if folder is None else Path(folder) / _file_name(name, problem.name, rows, seed)
            labels.append(label)
            jobs.append(Job(partial(_run, name, Portable(algorithm), problem, seed), path, label))
    results = run_jobs(jobs, n_jobs)
    return pd.DataFrame(labels).join(pd.DataFrame(results)[_FIGURES])


def _seeds(seeds: int | Iterable[int]) -> list[int]:
    if not isinstance(seeds, Iterable):
        check_count("seeds", seeds, 1)
        return list(range(seeds))
    listed = list(seeds)
    for seed in listed:
        check_count("a seed", seed)
    return list(map(int, listed))


def _fingerprint(problem: Problem) -> str:
    parts = ((problem.X_train, problem.y_train), (problem.X_test, problem.y_test))
    hashes = (
        pd.util.hash_pandas_object(pd.DataFrame(table), index=False) for part in parts for table in part
    )
    return hashlib.sha256(b"".join(column.to_numpy().tobytes() for column in hashes)).hexdigest()


def _file_name(algorithm: str, problem: str, rows: str, seed: int) -> str:
    digest = hashlib.sha256(ascii((algorithm, problem, rows)).encode()).hexdigest()
    readable = ".".join(
        re.sub(r"[^\w-]+", "_", str(name), flags=re.ASCII)[:40] for name in (problem, algorithm)
    )
    return f"{readable}-{digest[:10]}.{seed}.json"


@contextmanager
def _global_seed(seed: int) -> Iterator[None]:
    """DEAP and scikit-learn draw from the global generators. The caller gets their states back."""
    states = random.getstate(), np.random.get_state()  # noqa: NPY002
    random.seed(seed)
    np.random.seed(seed)  # noqa: NPY002
    try:
        yield
    finally:
        random.setstate(states[0])
        np.random.set_state(states[1])  # noqa: NPY002


def _run(name: str, algorithm: Algorithm, problem: Problem, seed: int) -> Json:
    load_kernels()  # so that a process's first run is not charged for them
    started = time.process_time()
    with _global_seed(seed), watching(raising=True):
        try:
            result = algorithm(problem.X_train.copy(), problem.y_train.copy())
        except Exception as error:
            error.add_note(f"This was the algorithm {name!r} on {problem.name}, with seed {seed}.")
            raise
        if (
            pressed()
        ):  # our algorithms end quietly at Ctrl-C, and half a run must not be stored as a whole one
            raise KeyboardInterrupt
    seconds = time.process_time() - started
    model = result.pick() if isinstance(result, Front) else result
    if not isinstance(model, Model):
        raise TypeError(
            f"The algorithm {name!r} returned a {type(result).__name__}, and not a Model or a Front."
        )
    return {
        "formula": str(model),
        "train_nmse": model.nmse(problem.X_train, problem.y_train),
        "test_nmse": model.nmse(problem.X_test, problem.y_test),
        "length": model.length,
        "seconds": seconds,
    }


def _are_repeats(runs: pd.DataFrame, by: str) -> bool:
    return len(runs.drop_duplicates(list({"train_nmse", "test_nmse", "length", by}))) == 1


def _p_value(sample: np.ndarray, other: np.ndarray) -> float:
    from scipy.stats import binomtest, mannwhitneyu

    if min(len(sample), len(other)) > 1:
        return float(mannwhitneyu(sample, other).pvalue)
    above, below = int(np.sum(sample > other)), int(np.sum(sample < other))
    return float(binomtest(above, above + below).pvalue) if above + below else 1.0


def compare_algorithms(runs: pd.DataFrame, by: str = "test_nmse") -> pd.DataFrame:
    """Summarize an experiment, and test whether its algorithms differ.

    Each algorithm is compared with the problem's best by the Mann-Whitney rank test. The p-value is
    multiplied by the number of pairs of algorithms (Bonferroni), because the best is known only afterwards.
    Runs that all have the same result count as one observation, with which the other algorithm's runs are
    compared by the sign test. Two such algorithms never differ significantly.

    Parameters
    ----------
    runs
        The table from `experiment`.
    by
        The column to compare: `"test_nmse"`, `"train_nmse"`, `"length"` or `"seconds"`.

    Returns
    -------
    DataFrame
        A row for each problem and algorithm, with the number of `runs` and the medians of those four columns.
        For the column `by` it also has the interquartile range `iqr`, the `rank` of the median, where 1 is
        the least, and the `p_value`, which is NaN for the best algorithm.
    """
    check_choice("column", by, _FIGURES)
    rows = {}
    for problem, own in runs.groupby("problem", sort=False):
        groups = dict(iter(own.groupby("algorithm", sort=False)))
        # Errors that differ only in their rounding must not decide a test.
        floor = NMSE_FLOOR if by.endswith("nmse") else 0.0
        samples = {name: np.maximum(group[by].to_numpy(float), floor) for name, group in groups.items()}
        ranks = pd.Series({name: np.median(sample) for name, sample in samples.items()}).rank(method="min")
        best = ranks.idxmin()
        observations = {
            name: samples[name][:1] if _are_repeats(group, by) else samples[name]
            for name, group in groups.items()
        }
        for name, group in groups.items():
            low, high = np.quantile(np.minimum(samples[name], WORST), [0.25, 0.75])
            p_value = _p_value(observations[name], observations[best]) * math.comb(len(groups), 2)
            rows[problem, name] = {
                "runs": len(group),
                **{figure: np.median(group[figure]) for figure in _FIGURES},
                "iqr": high - low if high < WORST / 10 else math.inf,
                "rank": int(ranks[name]),
                "p_value": math.nan if name == best else float(np.fmin(p_value, 1.0)),
            }
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis(["problem", "algorithm"])
