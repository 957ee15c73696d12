"""Finds out whether the noise drifts, where the rows have an order and the user has named no time.

The search itself takes the rows as independent, so drift cannot hide a curve from it. Its front has
formulas of every length, among them the one that is left when the chance waves turn out to be drift.
"""

import math
from dataclasses import replace

from ...fitting.likelihoods import Likelihood
from ...fitting.observations.missed_curves import DriftTest, first_stretch
from ...fitting.task import Task
from ...inference.noise_candidates import cost_of_noise
from ...rewriting.simplifier import Simplifier
from ...runtime.work import charge, clock
from ...trees.structural_numbers import holding, is_per_level
from .finalists import GRACE, Finalist, Finalists

_PRUNED_LEADERS = 3


def _scored_on(task: Task, members: list[Finalist], refit: bool) -> list[Finalist]:
    """Best first. A template's formula and one with constants by level keep their numbers."""
    results = []
    for member in members:
        tree = member.tree
        if refit and member.parts is None and not any(map(is_per_level, tree)):
            fitted = tuple(task.fit([holding(tree)], 10)[0][0])
            tree = fitted if task.keeps_constraints(fitted) else tree
        results.append(member.becoming(task.scored(tree)))
    return sorted(results, key=lambda member: member.score)


def with_drift_if_found(finalists: Finalists, deadline: float) -> Finalists:
    task, noises = finalists.task, finalists.searched.noises
    if task.table.order is None or len(noises) < 2 or not task.observation.is_plain:
        return finalists
    best = min(finalists.members, key=lambda member: member.score)
    if task.is_exact(best.tree, best.candidate.misfit):
        return finalists

    found, stretch = task, first_stretch(task.table)
    if len(stretch) < len(task.table.y):
        found = replace(task, table=task.table.take(stretch), box=task.ranges)
    rows, members, to_beat = found, finalists.members, math.inf
    if not task.likelihood.is_normal:
        rows = found.under(Likelihood())
        to_beat = found.scored(best.tree).score
        to_beat += cost_of_noise(task.likelihood, noises, task.table) - cost_of_noise(
            noises[0], noises, task.table
        )
    if rows is not task:
        members = _scored_on(rows, members, refit=True)
    charge(len(members) * (1e-3 + 1e-6 * len(rows.table.y)))
    formulas = [(member.score, rows.data.weigh(rows.predict(member.tree))[1]) for member in members]
    memory = DriftTest(rows.table).memory(formulas, to_beat)
    if not memory:
        return finalists

    noise = replace(rows.likelihood, memory=memory)
    members = _scored_on(rows.under(noise), members, refit=False)
    task = task.under(noise)
    if found is not finalists.task:
        members = [
            member.becoming(task.scored(member.tree))
            for place, member in enumerate(members)
            if place == 0 or clock() < deadline
        ]
    elif best.parts is None:
        # A term may have paid only while it followed the drift.
        simplifier = Simplifier(task)
        for place, member in enumerate(members[:_PRUNED_LEADERS]):
            pruned = simplifier.tidy(member.candidate, max(deadline, clock() + GRACE))
            if pruned.score < member.score or pruned.tree == member.tree:
                members[place] = Finalist(pruned, may_be_rival=True)
    return replace(finalists, task=task, noise=noise, members=members)
