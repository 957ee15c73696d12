"""How many threads `n_jobs` means."""

from .checks import check_count


def count_threads(n_jobs: int) -> int:
    """`n_jobs` counts as in joblib: -1 is every core."""
    from joblib import effective_n_jobs, parallel_config

    if not (isinstance(n_jobs, int) and n_jobs < 0):
        check_count("n_jobs", n_jobs, 1)
    with parallel_config(backend="threading"):
        return effective_n_jobs(n_jobs)
