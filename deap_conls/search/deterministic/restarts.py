"""A search without random numbers repeats itself, so it is worth starting anew only on rows that look different."""

from ...fitting.likelihoods import Likelihood
from ..schedule.strands import Branch


def noise_name(branch: Branch) -> str:
    """Changes whenever the rows would look different to a deterministic search."""
    return (branch.task_key.noise or Likelihood()).name + (
        " evened" if branch.task_key.evened is not None else ""
    )
