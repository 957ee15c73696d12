"""Which numbers of a written formula are its parameters. Counts, errors and refits all ask here."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ...data.tables import Table
from ...trees.nodes import Constant, Node, Variable
from ...trees.structural_numbers import is_per_level, structural_numbers
from ...trees.text import is_whole
from ...trees.thresholds import jumps_in
from ..covariance import ROUNDING_ACCURACY
from ..likelihoods import Loss
from ..regression import Regression
from .form import Form, FormCurve
from .joins import joined
from .levels import Effect, LevelCurve

# Enough rows and levels to tell which numbers are redundant.
_ROWS, _LEVELS = 300, 12


def _places(tree: Sequence[Node]) -> dict[int, int]:
    """The place of each jump, also where it stands again as in x - c or x/c, with where that jump has it."""
    found = {}
    for jump in jumps_in(tree):
        place = tree[jump.number].number
        for i, node in enumerate(tree):
            if node.arity == 2 and (i == jump.start or node.name in ("sub", "div")):
                for own, other in ((i + 1, tree[i + 2]), (i + 2, tree[i + 1])):
                    is_beside_column = isinstance(other, Variable) and other.column.position == jump.column
                    if is_beside_column and type(tree[own]) is Constant and tree[own].number == place:
                        found[own] = jump.number
    return found


def _curve(tree: Sequence[Node], numbers: Sequence[int], table: Table) -> tuple[FormCurve, np.ndarray]:
    """A measured number that stands twice is one parameter."""
    places = _places(tree)
    keys = [
        places.get(i, i) if is_whole(tree[i].number) or len(repr(tree[i].number)) < 6 else tree[i].number
        for i in numbers
    ]
    distinct = list(dict.fromkeys(zip(map(type, keys), keys, strict=True)))
    slots = {i: distinct.index((type(key), key)) for i, key in zip(numbers, keys, strict=True)}
    values = np.array(list({slot: tree[i].number for i, slot in slots.items()}.values()))
    by_level = list(dict.fromkeys(node.column.name for node in tree if is_per_level(node)))
    if not by_level:
        return FormCurve(Form(tree, slots), table), values
    slots |= {
        i: len(values) + by_level.index(node.column.name) for i, node in enumerate(tree) if is_per_level(node)
    }
    columns = [*[None] * len(values), *(name.column for name in by_level)]
    curve = LevelCurve(Form(tree, slots), table, [Effect(*pair) for pair in enumerate(columns)])
    return curve, np.concatenate(
        [values, *(name.read(curve.categories[name.column].levels) for name in by_level)]
    )


def _few_rows(table: Table) -> Table:
    is_kept = np.all([c.codes < _LEVELS for c in table.categories] or [np.ones(len(table.y), bool)], axis=0)
    rows = np.flatnonzero(is_kept) if is_kept.sum() > _LEVELS else np.arange(len(table.y))
    few = table.take(rows[:: len(rows) // _ROWS + 1])
    return replace(few, weights=None, sigma=None, times=None, censored=None, sigma_x={}, counts_rows=False)


def _rank(tree: Sequence[Node], numbers: Sequence[int], rows: Table) -> int:
    curve, values = _curve(tree, numbers, rows)
    gradients = curve.gradients(values)
    gradients = gradients if isinstance(gradients, np.ndarray) else gradients.toarray()
    gradients = np.nan_to_num(gradients[:, gradients.any(axis=0)], posinf=0, neginf=0)
    return (
        int(np.linalg.matrix_rank(gradients / np.abs(gradients).max(axis=0), rtol=ROUNDING_ACCURACY))
        if gradients.size
        else 0
    )


def free_numbers(tree: Sequence[Node], table: Table) -> list[int]:
    """Where the numbers are that a refit should move."""
    structural, rows = structural_numbers(tree), _few_rows(table)
    places = _places(tree).keys()
    numbers = [i for i, node in enumerate(tree) if type(node) is Constant and i not in structural | places]
    free = [i for i in numbers if not is_whole(tree[i].number)]
    # The 1 of 1/(1 + a*x) belongs to the form, but the 1 of a*x + 1 is a parameter.
    for i in sorted((i for i in numbers if i not in free), key=lambda i: -abs(tree[i].number)):
        if _rank(tree, [*free, i], rows) > _rank(tree, free, rows):
            free = sorted([*free, i])
    return sorted([*free, *places])


def count_free_parameters(tree: Sequence[Node], table: Table) -> int:
    """As many as a refit would have that the rows can tell apart. Each constant by level is one."""
    rows = _few_rows(table)
    places = _places(tree)
    numbers = [i for i in free_numbers(tree, rows) if i not in places]
    by_level = {node.column.name for node in tree if is_per_level(node)}
    shared = (
        _rank(tree, numbers, rows) - _rank(tree, [], rows) if len(rows.y) > len(numbers) else len(numbers)
    )
    ties = len(curve_of(tree, rows)[0].ties) if places else 0
    return shared + len(set(places.values())) - ties + sum(len(name.numbers) for name in by_level)


def curve_of(tree: Sequence[Node], table: Table) -> tuple[FormCurve, np.ndarray]:
    """A found formula with its free numbers, and its constants by level, as parameters; and their values."""
    curve, values = _curve(tree, free_numbers(tree, table), table)
    if not any(jumps_in(tree)):
        return curve, values
    form, ties, slots = joined(curve.form, table, curve.predict(values))
    values = values[curve.for_each_parameter(np.isin(np.arange(len(set(curve.form.slots.values()))), slots))]
    if isinstance(curve, LevelCurve):
        curve = LevelCurve(
            form, table, [Effect(k, curve.effects[slot].column) for k, slot in enumerate(slots)]
        )
    else:
        curve = FormCurve(form, table)
    curve.ties = ties
    return curve, values


def regression_of(tree: Sequence[Node], table: Table, loss: Loss) -> tuple[Regression[FormCurve], np.ndarray]:
    curve, values = curve_of(tree, table)
    return curve.regression(loss), values
