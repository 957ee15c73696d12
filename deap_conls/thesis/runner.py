"""Runs an experiment's trials in parallel, and stores each as it ends."""

import hashlib
import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from joblib import Parallel, delayed
from tqdm import tqdm

from ..runtime.checks import check_choice, check_count
from ..runtime.storage import Json, PathLike, damaged, read_document, write_document
from .catalog import canonical_name, load
from .settings import EXPERIMENTS, Setting
from .trial import run_trial

if TYPE_CHECKING:
    from distributed import Client

FORMAT, VERSION = "trial", 1
Results = dict[tuple[str, str], list[Json]]


class Trial(NamedTuple):
    variant: str
    setting: Setting
    problem: str
    seed: int

    def path(self, folder: Path) -> Path:
        """Named after the setting, so that tables with the same runs share them."""
        digest = hashlib.sha256(json.dumps(asdict(self.setting), sort_keys=True).encode()).hexdigest()
        return folder / f"{self.problem}.{self.setting.algorithm}-{digest[:10]}.{self.seed}.json"


def read_trial(path: PathLike) -> Json:
    document = read_document(path, FORMAT, VERSION)
    with damaged(path):
        return dict(document["result"])


class Job(NamedTuple):
    run: Callable[[], Json] | None  # it needs none if its result is kept already
    path: Path | None  # where its result is kept, if anywhere
    labels: Json  # what is stored beside the result


def _numbered(index: int, run: Callable[[], Json]) -> tuple[int, Json]:
    return index, run()


def _in_parallel(
    work: list[tuple[int, Callable[[], Json]]], n_jobs: int, client: "Client | None"
) -> Iterator[tuple[int, Json]]:
    if client is None:
        yield from Parallel(n_jobs, return_as="generator_unordered", batch_size=1)(
            delayed(_numbered)(*item) for item in work
        )
    else:
        from distributed import as_completed

        for future in as_completed([client.submit(_numbered, *item, pure=False) for item in work]):
            yield future.result()


def run_jobs(jobs: Sequence[Job], n_jobs: int, client: "Client | None" = None) -> list[Json]:
    """Each job's result, in their order. A job whose file exists is not run again."""
    results = {
        index: read_trial(job.path) for index, job in enumerate(jobs) if job.path and job.path.exists()
    }
    for folder in {job.path.parent for job in jobs if job.path}:
        folder.mkdir(parents=True, exist_ok=True)
    work = [(index, job.run) for index, job in enumerate(jobs) if job.run and index not in results]
    # A bar is shown only on a terminal.
    for index, result in tqdm(
        _in_parallel(work, n_jobs, client), total=len(work), unit="run", disable=None if work else True
    ):
        results[index] = result
        if path := jobs[index].path:
            write_document(path, FORMAT, VERSION, jobs[index].labels | {"result": result}, indent=1)
    return [results[index] for index in range(len(jobs))]


def _job(trial: Trial, folder: Path, data_dir: PathLike | None) -> Job:
    path = trial.path(folder)
    # The rows are read here, so that a missing file is reported before any work is done.
    run = None
    if not path.exists():
        run = partial(run_trial, trial.setting, load(trial.problem, trial.seed, data_dir), trial.seed)
    return Job(run, path, {"problem": trial.problem, "seed": trial.seed, "setting": asdict(trial.setting)})


def run_experiment(
    table: str,
    folder: PathLike,
    seeds: int,
    problems: Sequence[str] = (),
    variants: Sequence[str] = (),
    data_dir: PathLike | None = None,
    n_jobs: int = 1,
    client: "Client | None" = None,
) -> Results:
    """The results by (problem, variant). Trials that `folder` already holds are not run again."""
    check_choice("table", table, EXPERIMENTS)
    check_count("seeds", seeds, 1)
    experiment, folder = EXPERIMENTS[table], Path(folder)
    chosen = [canonical_name(name) for name in problems] or experiment.problems
    for problem in chosen:
        check_choice(f"problem of table {table}:", problem, experiment.problems)
    for variant in variants:
        check_choice(f"variant of table {table}:", variant, experiment.variants)
    trials = [
        Trial(variant, experiment.variants[variant], problem, seed)
        for problem in dict.fromkeys(chosen)
        for variant in dict.fromkeys(variants or experiment.variants)
        for seed in range(seeds)
    ]
    jobs = [_job(trial, folder, data_dir) for trial in trials]
    results: Results = {}
    for trial, result in zip(trials, run_jobs(jobs, n_jobs, client), strict=True):
        results.setdefault((trial.problem, trial.variant), []).append(result)
    return results
