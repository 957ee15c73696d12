"""Refits by generalized least squares or by orthogonal distances, where the search has only steered by them."""

import math

import numpy as np

from ...fitting.forms.calibration import calibrated
from ...fitting.forms.parameters import regression_of
from ...fitting.likelihoods import Loss
from ...fitting.task import Candidate, Task
from ...runtime.work import charge, clock
from ..choice import COST_OF_A_TERM


def as_measured(
    finalists: list[Candidate], task: Task, end: float
) -> tuple[Task, dict[Candidate, Candidate], Loss]:
    """The task that hosts the refitted constants by level, what becomes of each finalist, and the noise of the best."""
    results, noises = {candidate: candidate for candidate in finalists}, dict[Candidate, Loss]()
    is_due = task.table.times is not None or bool(task.table.sigma_x)
    for place, candidate in enumerate(sorted(finalists, key=lambda c: c.score) if is_due else ()):
        if candidate.score < math.inf and (place < 2 or clock() < end):
            regression, values = regression_of(candidate.tree, task.table, task.loss)
            regression, values, _ = calibrated(regression, *regression.solve(values))
            charge(0.01)
            if np.isfinite(values).all():
                rounded = [float(f"{value:.12g}") for value in values]
                host, (tree,) = task.hosting([regression.formula(np.array(rounded))])
                refitted = host.judge(tree)
                if host.allows(tree) and refitted.score < candidate.score + COST_OF_A_TERM:
                    task, results[candidate] = host, refitted
            noises[candidate] = regression.data.loss
    return task, results, noises[min(noises, key=lambda c: results[c].score)] if noises else task.loss
