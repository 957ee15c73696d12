"""Refits by generalized least squares or by orthogonal distances, where the search has only steered by them."""

import math
from dataclasses import replace

import numpy as np

from ...fitting.criterion import COST_OF_A_TERM
from ...fitting.forms.parameters import regression_of
from ...fitting.likelihoods import Loss
from ...runtime.work import charge, clock
from .finalists import Finalists

_ALWAYS_REFITTED = 2  # leaders, however late it is
_LEAST_SECONDS_FOR_A_REFIT = 0.3


def refitted_as_measured(finalists: Finalists, deadline: float) -> Finalists:
    """The noise of the best formula, with its drift, becomes that of the result."""
    task = finalists.task
    if not (task.observation.has_drift or task.observation.is_beyond_kernels):
        return finalists
    members, noises = sorted(finalists.members, key=lambda member: member.score), dict[int, Loss]()
    for place, member in enumerate(members):
        if member.score == math.inf or (place >= _ALWAYS_REFITTED and clock() >= deadline):
            break
        regression, values = regression_of(member.tree, task.table, task.loss)
        until = max(deadline, clock() + _LEAST_SECONDS_FOR_A_REFIT)
        regression, values, _ = regression.calibrated(*regression.solve(values, deadline=until), until)
        charge(0.01)
        noises[place] = regression.observation.data.loss
        if np.isfinite(values).all():
            rounded = [float(f"{value:.12g}") for value in values]
            host, (tree,) = task.hosting([regression.curve.formula(np.array(rounded))])
            refitted = host.scored(tree)
            if host.allows(tree) and refitted.score < member.score + COST_OF_A_TERM:
                task, members[place] = host, member.becoming(refitted)
    noise = noises[min(noises, key=lambda place: members[place].score)] if noises else finalists.noise
    return replace(finalists, task=task, noise=noise, members=members)
