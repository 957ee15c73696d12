"""Lets the finalists' constants differ between the levels of categories and groups."""

from dataclasses import replace

from ...fitting.forms.sharing import Sharing
from ...fitting.likelihoods import Likelihood
from ...fitting.task import Candidate, Task
from ...inference.noise_candidates import cost_of_noise
from ...rewriting.familiar import with_factors_in_levels
from ...rewriting.simplifier import Simplifier
from ...runtime.work import after, clock
from ...trees.nodes import Node
from ..measured.groups import best_sharings, forms_to_vary
from ..noise_choice import likeliest_noise
from .all_rows import JUDGING_WORK
from .finalists import GRACE, Finalist, Finalists

_DIGITS_BY_LEVEL, _DIGITS_IF_EXACT = 8, 15
_SHARE_FOR_FITTING = 0.9  # of the time; the rest is for pruning
# Of that. The rest is for fitting the best few forms under the other noises.
_SHARE_FOR_PRESENT_NOISE, _FORMS_FOR_OTHER_NOISES = 0.7, 4
_USUAL_NODES = 50


def with_constants_by_level(finalists: Finalists, deadline: float) -> Finalists:
    """Adds the formulas that gain by such constants, and goes on under the noise that they leave."""
    pool = finalists.pool
    task = pool.as_measured()
    sample = task.sample(pool.rows_for_levels)
    end_of_fitting = after(_SHARE_FOR_FITTING, deadline)
    sharings = best_sharings(sample, forms_to_vary(pool), after(_SHARE_FOR_PRESENT_NOISE, end_of_fitting))
    if sharings and pool.state.noises:
        noise, sharings = _under_likeliest_noise(sample, sharings, pool.state.noises, end_of_fitting)
        task = task if noise == task.likelihood else task.under(noise)
    affordable = max(1, int(JUDGING_WORK / _USUAL_NODES / len(task.table.y)))
    formulas = [
        sharing.formula(_DIGITS_BY_LEVEL if sharing.misfit() > 1e-10 else _DIGITS_IF_EXACT)
        for sharing in sharings[:affordable]
    ]
    host, varied = _folded(task, formulas, max(deadline, clock() + GRACE))
    return replace(
        finalists,
        task=host,
        noise=task.loss,
        members=[*(Finalist(c, may_be_rival=True) for c in varied), *finalists.members],
        is_sampled=pool.sample is not task,
    )


def _under_likeliest_noise(
    sample: Task, sharings: list[Sharing], noises: tuple[Likelihood, ...], deadline: float
) -> tuple[Likelihood, list[Sharing]]:
    host, (tree,) = sample.hosting([sharings[0].formula()])
    forms = [tuple(sharing.typical_formula()) for sharing in sharings[:_FORMS_FOR_OTHER_NOISES]]
    contending = [likeliest_noise(host.unconstrained(), noises, [tuple(tree)])[0]]
    # Constants by level that were fitted under one noise favour it, so the plainest is fitted anew too.
    if noises[0] == Likelihood():
        contending.append(Likelihood())
    found = {sample.likelihood: sharings}
    for noise in dict.fromkeys(contending):
        is_due = noise not in found and (len(found) == 1 or clock() < deadline)
        if is_due and (others := best_sharings(sample.under(noise), forms, deadline)):
            found[noise] = others
    best = min(found, key=lambda noise: found[noise][0].score + cost_of_noise(noise, noises, sample.table))
    return best, found[best]


def _folded(task: Task, varied: list[list[Node]], deadline: float) -> tuple[Task, list[Candidate]]:
    """The task with a column for each set of constants by level, and those formulas, folded and scored on it.

    The best is pruned too, since a term may have paid only while it stood in for the levels' differences.
    """
    host, trees = task.hosting(varied)
    simplifier = Simplifier(host)
    folded = [simplifier.fold(tree, 0) for tree in trees]
    if folded and (pruned := simplifier.tidy(folded[0], deadline, snap=False)) is not folded[0]:
        folded.append(pruned)
    host, trees = task.hosting([with_factors_in_levels(candidate.tree) for candidate in folded])
    return host, [host.scored(tree) for tree in trees if host.allows(tree)]
