"""Runs an experiment's trials in parallel, and stores each as it ends."""

import hashlib
import json
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from joblib import Parallel, delayed
from tqdm import tqdm

from ..runtime.checks import check_choice, check_count
from ..runtime.storage import Json, PathLike, damaged, read_document, write_document
from .catalog import Problem, canonical_name, load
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


def _run(trial: Trial, problem: Problem) -> tuple[Trial, Json]:
    return trial, run_trial(trial.setting, problem, trial.seed)


def _in_parallel(
    work: list[tuple[Trial, Problem]], n_jobs: int, client: "Client | None"
) -> Iterator[tuple[Trial, Json]]:
    if client is None:
        yield from Parallel(n_jobs, return_as="generator_unordered", batch_size=1)(
            delayed(_run)(*item) for item in work
        )
    else:
        from distributed import as_completed

        for future in as_completed([client.submit(_run, *item, pure=False) for item in work]):
            yield future.result()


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
    work = [
        (trial, load(trial.problem, trial.seed, data_dir))
        for trial in trials
        if not trial.path(folder).exists()
    ]
    folder.mkdir(parents=True, exist_ok=True)
    for trial, result in tqdm(
        _in_parallel(work, n_jobs, client), total=len(work), unit="run", disable=not work
    ):
        content = {
            "problem": trial.problem,
            "seed": trial.seed,
            "setting": asdict(trial.setting),
            "result": result,
        }
        write_document(trial.path(folder), FORMAT, VERSION, content, indent=1)
    results: Results = {}
    for trial in trials:
        results.setdefault((trial.problem, trial.variant), []).append(read_trial(trial.path(folder)))
    return results
