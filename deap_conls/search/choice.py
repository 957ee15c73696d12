"""What the last choice weighs beside the criterion. `docs/benchmarks.md` has what each part adds.

A search tries so many formulas that some fit a few noisy rows by luck. These costs are a few nats
each, so they decide only where the rows do not.
"""

import math
from collections.abc import Collection
from contextlib import suppress

import numpy as np

from ..data.derived import source_of
from ..fitting.doubt import crossed_rows, doubt_cost, mixed_rows, wildness_cost
from ..fitting.forms.regression import Form, Regression
from ..fitting.task import Candidate, Task
from ..inference.patterns import evidence_of_a_pattern
from ..rewriting.simplifier import Simplifier
from ..runtime.work import charge
from ..trees.nodes import Variable
from ..trees.structural_numbers import count_parameters, is_fitted
from .measured.multi_gene import GenePool, views_of

COST_OF_A_TERM = 10.0  # nats
LAW_LENGTH = 22  # nodes; few laws have more
_ROWS_FOR_DOUBT, _ROWS_FOR_PATTERNS = 4000, 200
# In nats, for a formula that explains nothing: about what a vague number costs.
_COST_OF_LUCK = 2.0
# The sum of all columns gets this many nats on up to so many rows, and beyond them ever fewer.
_CREDIT, _ROWS_FOR_FULL_CREDIT = 8.0, 40
_NODES_OF_A_TERM = 4  # as in + c*x


def sums_of_all_columns(task: Task) -> list[Candidate]:
    """Ridge regression, also of the target's logarithm, where its credit could matter."""
    if len(task.table.names) < 3 or task.table.count > _CREDIT * _ROWS_FOR_FULL_CREDIT:
        return []
    genes, simplifier, sums = GenePool(task, with_curves=False), Simplifier(task), []
    for rows, around in views_of(task, tuple(task.constant())) if genes.columns else ():
        with suppress(ValueError):  # past a formula's limits
            tree = [*around, *genes.all_columns(rows, task.table.count)]
            sums.append(
                min(task.shrunk(simplifier.fold(tree, 0)), simplifier.fold(tree, 10), key=lambda c: c.score)
            )
    return [simplifier.polish(c, 0) for c in sums if c.score < math.inf and task.allows(c.tree)]


def weighed(finalists: list[Candidate], sums: Collection[Candidate], task: Task) -> list[Candidate]:
    """With their final scores. `sums` are those of them that `sums_of_all_columns` gave."""
    rows = task.sample(_ROWS_FOR_DOUBT)
    mixed, crossed, scale = (
        mixed_rows(rows.table),
        crossed_rows(rows.table),
        task.table.count / rows.table.count,
    )
    doubts = np.array([doubt_cost(c, rows, mixed) + wildness_cost(c, rows, crossed) for c in finalists])
    scores = np.array([c.score + luck_cost(c) for c in finalists]) + scale * doubts
    # One that is further behind cannot come first, whatever the others pay.
    is_near = scores < scores.min() + 2 * COST_OF_A_TERM
    scores += [
        pattern_cost(c, task) if near else COST_OF_A_TERM for c, near in zip(finalists, is_near, strict=True)
    ]
    if _columns_in(finalists[scores.argmin()]):  # the rows show that something matters
        scores -= [credit_of_a_sum(c, task) if c in sums else 0.0 for c in finalists]
    return [c._replace(score=score) for c, score in zip(finalists, scores.tolist(), strict=True)]


def _columns_in(candidate: Candidate) -> int:
    return len({source_of(node.column.name) for node in candidate.tree if isinstance(node, Variable)})


def luck_cost(candidate: Candidate) -> float:
    """The more a formula leaves unexplained, the less it is a law, and the likelier two things are chance.

    One is a weight of exactly 1, or no offset. The other is each node beyond a law's length, unless it is in a shrunk sum.
    """
    columns = _columns_in(candidate)
    spared = max(columns + 1 - count_parameters(candidate.tree), 0) if columns else 0
    surplus = max(len(candidate.tree) - _NODES_OF_A_TERM * len(candidate.shared.positions) - LAW_LENGTH, 0)
    return _COST_OF_LUCK * (spared + surplus) * math.sqrt(min(candidate.misfit, 1.0))


def credit_of_a_sum(candidate: Candidate, task: Task) -> float:
    """A shrunk sum stands for the average of all the formulas that pick a few of its columns, and predicts better than one."""
    return (
        _CREDIT
        * min(_ROWS_FOR_FULL_CREDIT / task.table.count, 1.0)
        * min(2 * math.sqrt(candidate.misfit), 1.0)
    )


def pattern_cost(candidate: Candidate, task: Task) -> float:
    """A pattern in the residuals speaks for all the formulas that would follow it, and so against this one.

    Among few rows, each of those may be less likely than a constant, and all together far likelier. The
    evidence counts up to the cost of the term that would follow the pattern.
    """
    if task.table.times is not None or task.is_exact(candidate.tree, candidate.misfit):
        return 0.0
    charge(2e-3)
    rows, numbers = (
        task.sample(_ROWS_FOR_PATTERNS),
        [i for i, node in enumerate(candidate.tree) if is_fitted(node)],
    )
    regression = Regression(
        Form(candidate.tree, {i: slot for slot, i in enumerate(numbers)}), rows.table, rows.loss
    )
    return min(
        evidence_of_a_pattern(regression, np.array([candidate.tree[i].number for i in numbers])),
        COST_OF_A_TERM,
    )
