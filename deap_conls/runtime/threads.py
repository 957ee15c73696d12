"""How many threads `n_jobs` means."""

from .checks import check_count


def count_threads(n_jobs: int) -> int:
    """`n_jobs` counts as in joblib: -1 is every core."""
    if isinstance(n_jobs, int) and n_jobs < 0:
        from joblib import cpu_count

        n_jobs = max(1, cpu_count() + 1 + n_jobs)
    check_count("n_jobs", n_jobs, 1)
    return n_jobs
