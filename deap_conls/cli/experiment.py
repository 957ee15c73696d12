"""`deap-conls experiment`."""

from argparse import Namespace
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING

from ..thesis.runner import run_experiment
from ..thesis.summary import summarize

if TYPE_CHECKING:
    from distributed import Client


def _connect(address: str | None) -> "AbstractContextManager[Client | None]":
    if address is None:
        return nullcontext()
    try:
        from distributed import Client
    except ImportError as error:
        raise ValueError("--scheduler needs Dask: pip install 'dask[distributed]'.") from error
    return Client(address)


def run(options: Namespace) -> int:
    with _connect(options.scheduler) as client:
        results = run_experiment(
            options.table,
            options.results,
            options.seeds,
            options.problems,
            options.variants,
            options.data_dir,
            options.jobs,
            client,
        )
    print(summarize(options.table, results))
    return 0
