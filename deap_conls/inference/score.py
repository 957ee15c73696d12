"""The final score, by which every finished formula is ranked: the criterion plus a short list of named costs.

A search tries so many formulas that some fit the rows by chance. The costs look for signs of that, and take
too long for the search itself. All are in nats (see `fitting.criterion`), and `docs/benchmarks.md` has an
ablation of each. A front shows the final score as `description_length`.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np

from ..data.derived import Indicator, PerLevel
from ..fitting.covariance import unit_columns
from ..fitting.criterion import COST_OF_A_TERM
from ..fitting.forms.form import Form, FormCurve
from ..fitting.task import Candidate, Task
from ..runtime.work import charge
from ..trees.nodes import Constant, Nodes, Variable, subtree_end
from ..trees.structural_numbers import is_fitted, is_per_level
from .extrapolation import blow_up_costs, cost_of_risk
from .patterns import evidence_of_a_pattern

# Gives each candidate's cost. They were scored on the task, and have a value on all of its rows.
Cost = Callable[[Sequence[Candidate], Task], list[float]]

_ROWS_FOR_PATTERNS, _ROWS_FOR_WAVES = 200, 2000
# Among the middle 90% of the rows, so that one whole turn of an angle, a day or a year is enough.
_FEWEST_CYCLES = 0.85
# Ridge regression gets this many nats on up to so many rows, and beyond them ever fewer.
_RIDGE_NATS, _ROWS_FOR_ALL_RIDGE_NATS = 12.0, 40
_FEWEST_RIDGE_COLUMNS, _MOST_RIDGE_COLUMNS = 3, 40
_MOST_BITS_FOR_COLUMNS = 6
_FALSE_ALARM = 0.05


def pattern_costs(candidates: Sequence[Candidate], task: Task) -> list[float]:
    """A pattern in the residuals speaks for all the formulas that would follow it, and so against this one.

    Among few rows, each of those may be less likely than a constant, and all together far likelier. The
    evidence counts up to the cost of the term that would follow the pattern.
    """
    rows = task.sample(_ROWS_FOR_PATTERNS)

    def cost(candidate: Candidate) -> float:
        tree = candidate.tree
        if task.observation.has_drift or task.is_exact(tree, candidate.misfit):
            return 0.0
        # A formula that parts two classes without a miss leaves residuals only at the border, which are no pattern.
        if not task.likelihood.may_exceed and ((rows.predict(tree) > 0) == (rows.table.y > 0.5)).all():
            return 0.0
        charge(2e-3)
        numbers = [i for i, node in enumerate(tree) if is_fitted(node)]
        curve = FormCurve(Form(tree, {i: slot for slot, i in enumerate(numbers)}), rows.table)
        evidence = evidence_of_a_pattern(curve, rows.observation, np.array([tree[i].number for i in numbers]))
        return min(evidence, COST_OF_A_TERM)

    return list(map(cost, candidates))


def bends_in(tree: Nodes, task: Task) -> list[int]:
    """Where the waves are whose angle passes through too few cycles for the rows to show a period."""

    def cycles(start: int) -> float:
        angle = task.predict(tree[start + 1 : subtree_end(tree, start)])
        if not np.isfinite(angle).any():  # in a case that no row takes
            return 0.0
        return float(np.ptp(np.quantile(angle[np.isfinite(angle)], [0.05, 0.95]))) / (2 * math.pi)

    waves = (i for i, node in enumerate(tree) if node.arity and node.name in ("sin", "cos"))
    return [start for start in waves if cycles(start) < _FEWEST_CYCLES]


def wave_costs(candidates: Sequence[Candidate], task: Task) -> list[float]:
    """A wave that does not repeat among the rows only serves as a bend, and turns back beyond them."""
    rows = task.sample(_ROWS_FOR_WAVES)
    return [cost_of_risk(c, task) if bends_in(c.tree, rows) else 0.0 for c in candidates]


def _has_few_rows(task: Task) -> bool:
    """So that ridge regression gets a nat at least."""
    return task.table.count <= _RIDGE_NATS * _ROWS_FOR_ALL_RIDGE_NATS


def favours_ridge(task: Task) -> bool:
    """Whether the table has so many columns and so few rows that `ridge_costs` can change the choice."""
    return _has_few_rows(task) and len(task.table.names) >= _FEWEST_RIDGE_COLUMNS


def _input_count(task: Task) -> int:
    """Those that vary, without the columns that hold constants by level."""
    spans = zip(task.table.names, task.table.box, strict=True)
    return sum(low < high and not isinstance(name, PerLevel) for name, (low, high) in spans)


def _is_sum_of_all_columns(candidate: Candidate, task: Task) -> bool:
    """With a weight for each and an offset, or a multiple of the exponential of such a sum without the offset."""
    tree = candidate.tree
    if len(tree) > 3 and tree[0].name == "mul" and type(tree[1]) is Constant and tree[2].name == "exp":
        tree = tree[2:]
    is_exponential = tree[0].name == "exp"
    tree = tree[1:] if is_exponential else tree
    inputs = [node for node in tree if isinstance(node, Variable) and not is_per_level(node)]
    return (
        all(node.name in ("add", "sub", "mul", "neg") for node in tree if node.arity)
        and len(set(inputs)) == len(inputs) >= min(_input_count(task), _MOST_RIDGE_COLUMNS) > 0
        and sum(type(node) is Constant for node in tree) + is_exponential > len(inputs)
    )


def _beats_a_constant(candidate: Candidate, task: Task) -> bool:
    """By the likelihood ratio test of a sum of all columns."""
    from scipy.special import chdtrc

    columns = task.table.X[:, sorted({n.column.position for n in candidate.tree if isinstance(n, Variable)})]
    freedom = np.linalg.matrix_rank(unit_columns(columns - columns.mean(axis=0))[0])
    constant = task.scored(task.constant())
    before, after = (task.data.nats(max(c.misfit, task.floor(c.tree))) for c in (constant, candidate))
    return not task.observation.has_drift and bool(
        chdtrc(freedom, 2 * max(before - after, 0.0)) < _FALSE_ALARM
    )


def ridge_costs(candidates: Sequence[Candidate], task: Task) -> list[float]:
    """Negative, for a weighted sum of all columns on few noisy rows.

    It stands for the average of the many formulas that pick a few weak columns, and predicts better than
    any one of them. It gets nothing unless the columns are shown to matter, alone or together. Against a formula
    that has columns of its own, the levels of categories earn it nothing, as they would only make it long.
    """
    if not favours_ridge(task):
        return [0.0] * len(candidates)
    best = min(candidates, key=lambda candidate: candidate.score)
    some_column_matters = any(isinstance(node, Variable) for node in best.tree)
    nats = _RIDGE_NATS * min(_ROWS_FOR_ALL_RIDGE_NATS / task.table.count, 1.0)
    if some_column_matters:
        nats *= 1 - sum(isinstance(name, Indicator) for name in task.table.names) / len(task.table.names)

    def cost(candidate: Candidate) -> float:
        if _is_sum_of_all_columns(candidate, task) and (
            some_column_matters or _beats_a_constant(candidate, task)
        ):
            return -nats * min(2 * math.sqrt(min(candidate.misfit, best.misfit)), 1.0)
        return 0.0

    return list(map(cost, candidates))


def all_columns_costs(candidates: Sequence[Candidate], task: Task) -> list[float]:
    """On many rows, a sum of all columns pays a bit for each, as a choice among them would.

    The criterion names all columns at once for next to nothing, so idle ones ride along with weak ones. That
    helps the predictions on few rows. On many, a few nats are worth less than knowing which columns matter.
    """
    nats = 0.0 if _has_few_rows(task) else math.log(2) * min(_input_count(task) + 1, _MOST_BITS_FOR_COLUMNS)
    return [nats if c.shared.positions and _is_sum_of_all_columns(c, task) else 0.0 for c in candidates]


COSTS: dict[str, Cost] = {
    "blow_up": blow_up_costs,
    "wave": wave_costs,
    "pattern": pattern_costs,
    "ridge": ridge_costs,
    "all_columns": all_columns_costs,
}


def costs_of_risk(candidates: Sequence[Candidate], task: Task) -> list[float]:
    """The costs that grow with the rows, and so can outweigh any gain in the criterion."""
    return np.add(blow_up_costs(candidates, task), wave_costs(candidates, task)).tolist()


def with_final_scores(candidates: Sequence[Candidate], task: Task) -> list[Candidate]:
    """The candidates, which were scored on this task, in the same order and with the costs added."""
    places = [place for place, candidate in enumerate(candidates) if candidate.score < math.inf]
    results = list(candidates)
    if not places:
        return results
    for costs in COSTS.values():
        for place, cost in zip(places, costs([results[place] for place in places], task), strict=True):
            results[place] = results[place]._replace(score=results[place].score + cost)
    return results
