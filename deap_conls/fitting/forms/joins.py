"""Keeps pieces joined that meet at their place, so that a kink written by pieces is fitted as a kink.

One number of a piece stops being a parameter, and a *tie* computes it from the others: the form
`a*x + b if x < c else d` becomes `a*x + b if x < c else a*c + b`.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ...data.derived import PerLevel
from ...data.tables import Table
from ...trees.conditions import IF_ELSE
from ...trees.evaluation import evaluate
from ...trees.nodes import OPERATORS, Constant, Node, Variable, fold, subtree_end
from ...trees.structural_numbers import is_per_level
from ...trees.text import NEARBY
from ...trees.thresholds import Jump, jumps_in
from .form import Form

_INVERSES = {"add": "sub", "sub": "add", "mul": "div", "div": "mul"}
_ROWS = 5  # on which the other columns are tried
_ROUNDING = 1e-9


class _Part(NamedTuple):
    """A node that keeps its role when it is copied."""

    node: Node
    slot: int | None = None
    starts_tie: bool = False


_ZERO, _ONE = [_Part(Constant(0.0))], [_Part(Constant(1.0))]


def _nodes(parts: Sequence[_Part]) -> list[Node]:
    return [part.node for part in parts]


def _applied(node: Node, *arguments: list[_Part]) -> list[_Part]:
    """Without the zeros and ones that a reader would leave out."""
    first, last = arguments[0], arguments[-1]
    if (node.name == "sub" and first == last) or (node.name == "mul" and _ZERO in arguments):
        return _ZERO
    neutral = {"add": _ZERO, "sub": _ZERO, "mul": _ONE, "div": _ONE}.get(node.name)
    if last == neutral:
        return first
    if first == neutral and node.name in ("add", "mul"):
        return last
    return [_Part(node), *(part for argument in arguments for part in argument)]


def _piece(tree: Sequence[Node], jump: Jump, is_below: bool) -> range:
    """The branch that is taken beside the place, past further cases of the same column."""
    place, start = tree[jump.number].number, jump.start - 1
    cases = {j.start - 1: j for j in jumps_in(tree) if j.column == jump.column}
    while start in cases and tree[start] == IF_ELSE:
        other = tree[cases[start].number].number
        holds = (is_below if other == place else place < other) == cases[start].holds_below
        start = start + 4 if holds else subtree_end(tree, start + 4)
    return range(start, subtree_end(tree, start))


def _is_column(node: Node, jump: Jump) -> bool:
    return isinstance(node, Variable) and not is_per_level(node) and node.column.position == jump.column


def _gap(tree: Sequence[Node], jump: Jump, table: Table, shift: float = 0.0) -> np.ndarray:
    """Between the two pieces, at this distance from the place, for some values of the other inputs."""
    rows = np.linspace(0, len(table.y) - 1, _ROWS).astype(int)

    def leaf(node: Node) -> np.ndarray:
        if not isinstance(node, Variable):
            return np.full(_ROWS, node.number)
        if isinstance(node.column.name, PerLevel):
            return np.resize(list(node.column.name.numbers.values()), _ROWS)
        if _is_column(node, jump):
            return np.full(_ROWS, tree[jump.number].number + shift)
        return table.X[rows, node.column.position]

    below, above = (
        fold([tree[i] for i in _piece(tree, jump, side)], leaf, lambda node, *parts: node.function(*parts))
        for side in (True, False)
    )
    return below - above


def _meets(tree: Sequence[Node], jump: Jump, table: Table, share: float, slack: float = np.inf) -> bool:
    """Whether the pieces cross within this share of the column's range, with a gap of no more than the slack."""
    gap = _gap(tree, jump, table)
    change = _gap(tree, jump, table, share * np.ptp(table.X[:, jump.column])) - gap
    return bool((np.abs(gap) <= np.minimum(np.abs(change), slack)).all() and change.any())


def _stays_joined(parts: Sequence[_Part], order: int, table: Table) -> bool:
    """Whether the pieces still meet once each parameter has moved by a little of its own."""
    tree = [
        p.node if p.slot is None else Constant(p.node.number * (1 + 1e-4 * np.sqrt(p.slot + 2)))
        for p in parts
    ]
    return _meets(tree, list(jumps_in(tree))[order], table, 1e3 * _ROUNDING)


def _ties(parts: Sequence[_Part], jump: Jump, stand_in: float) -> Iterator[tuple[int, list[_Part]]]:
    """Each number that the pieces' equality can be solved for, with the solution. The outermost come first."""
    tree, uses = _nodes(parts), Counter(part.slot for part in parts)

    def at_place(start: int) -> list[_Part]:
        """The `stand_in` is for other inputs, which cancel where the pieces meet for all of their values."""
        stack: list[list[_Part]] = []
        for part in reversed(parts[start : subtree_end(tree, start)]):
            if part.node.arity:
                stack.append(_applied(part.node, *(stack.pop() for _ in range(part.node.arity))))
            elif isinstance(part.node, Variable):
                stack.append(
                    [parts[jump.number] if _is_column(part.node, jump) else _Part(Constant(stand_in))]
                )
            else:
                stack.append([part._replace(starts_tie=False)])
        return stack[0]

    below, above = (_piece(tree, jump, side).start for side in (True, False))
    waiting = [(above, at_place(below)), (below, at_place(above))]
    for start, value in waiting:
        node, slot, starts_tie = parts[start]
        if type(node) is Constant and slot is not None and uses[slot] == 1:
            yield start, value
        elif node.arity and node.name in _INVERSES and not starts_tie:
            left, right, inverse = start + 1, subtree_end(tree, start + 1), OPERATORS[_INVERSES[node.name]]
            waiting.append((left, _applied(inverse, value, at_place(right))))
            if node.name in ("add", "mul"):
                waiting.append((right, _applied(inverse, value, at_place(left))))
            else:
                waiting.append((right, _applied(node, at_place(left), value)))


def _tied(parts: list[_Part], order: int, table: Table, slack: float) -> list[_Part]:
    tree = _nodes(parts)
    jump = list(jumps_in(tree))[order]
    is_of_cases = jump.start and tree[jump.start - 1] == IF_ELSE
    if not (is_of_cases and _meets(tree, jump, table, NEARBY, slack)) or _stays_joined(parts, order, table):
        return parts
    for stand_in in (1.0, 2.0):
        for position, (root, *rest) in _ties(parts, jump, stand_in):
            trial = [*parts[:position], root._replace(starts_tie=True), *rest, *parts[position + 1 :]]
            value = evaluate(_nodes([root, *rest]), {}, 1)[0]
            if np.isclose(value, tree[position].number, 0.1, 0) and _stays_joined(trial, order, table):
                return trial
    return parts


def joined(form: Form, table: Table, predictions: np.ndarray) -> tuple[Form, list[int], list[int]]:
    """The form with its ties, where those start, and the slots that are left. The form's numbers are its values."""
    parts = [_Part(node, form.slots.get(i)) for i, node in enumerate(form.tree)]
    with np.errstate(all="ignore"):
        # A gap that the rows show is a jump, however small it is.
        is_finite = np.isfinite(predictions)
        slack = np.abs(table.y - predictions)[is_finite].max(initial=0) / 100
        slack += _ROUNDING * np.abs(predictions[is_finite]).max(initial=0)
        for order, _ in enumerate(jumps_in(form.tree)):
            parts = _tied(parts, order, table, slack)
    left = sorted({part.slot for part in parts if part.slot is not None})
    slots = {i: left.index(part.slot) for i, part in enumerate(parts) if part.slot is not None}
    return Form(_nodes(parts), slots), [i for i, part in enumerate(parts) if part.starts_tie], left
