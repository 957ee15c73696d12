"""The search sees the columns in a standard order, and from origins that suit it, whatever the user's table had."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..data.derived import is_measured, source_of
from ..data.ordering import standard_columns
from ..fitting.places import roundest_within
from ..fitting.task import Candidate, Task
from ..knowledge.constraints import Constraints
from ..rewriting.folding import folded_forms
from ..rewriting.simplifier import Simplifier
from ..trees.building import variable_of
from ..trees.nodes import OPERATORS, Constant, Node, Nodes, Variable
from ..trees.structural_numbers import is_fitted, is_per_level
from ..trees.text import as_written
from ..trees.thresholds import jumps_in

# A column that lies this many of its own ranges from zero gets an origin, since all its powers are nearly one line.
_FAR = 10.0
# Another order takes a copy of the table. In so large a one, the order of the rows counts anyway.
_MOST_REORDERED_CELLS = 2_000_000
_EQUAL_SCORES = 1e-3  # in nats
_ADD, _SUB = OPERATORS["add"], OPERATORS["sub"]


def _origin(task: Task, position: int) -> float:
    """A temperature counts from absolute zero, and a column such as the year from a round value of its own."""
    name = task.table.names[position]
    low, high = task.table.box[position]
    units = task.constraints.units if isinstance(task.constraints, Constraints) else None
    if not is_measured(name):
        return 0.0
    if units and (zero := units.zeros.get(source_of(name))):
        return -zero
    return roundest_within(low, high) if 0 < _FAR * (high - low) < min(abs(low), abs(high)) else 0.0


class Frame(NamedTuple):
    order: tuple[int, ...]  # the user's position of each of the search's inputs
    origins: tuple[float, ...]  # by the user's position

    @classmethod
    def as_given(cls, task: Task) -> "Frame":
        return cls(tuple(range(len(task.table.names))), (0.0,) * len(task.table.names))

    @classmethod
    def suiting(cls, task: Task) -> "Frame":
        assert task.space is not None
        frame = cls.as_given(task)
        x = variable_of(task.table.names, 0)
        # Whatever may hold a column must then be allowed to hold a sum.
        may_shift = not {"add", "sub"}.isdisjoint(task.space.pset.mapping) and all(
            task.space.allows([node, *(x - 2.5).tree, *[Constant(2.0)] * (node.arity - 1)])
            for node in (OPERATORS.get(own.name, own) for own in task.space.pset.primitives[object])
        )
        origins = tuple(_origin(task, position) if may_shift else 0.0 for position in frame.order)
        is_large = task.table.X.size > _MOST_REORDERED_CELLS
        return cls(frame.order if is_large else tuple(standard_columns(task.table)), origins)

    def shifted(self, task: Task) -> Task:
        """The user's task from these origins, with its columns still in the user's order."""
        return _moved(task, range(len(self.order)), self.origins)

    def of(self, task: Task) -> Task:
        """The user's task as the search sees it."""
        return _moved(task, self.order, self.origins)

    def entering(self, tree: Sequence[Node], names: Sequence[str]) -> Nodes:
        """A formula on the user's inputs, which have these names, as the search sees it."""
        shifted = _with_shifts(tree, self.origins)
        return _at(shifted, np.argsort(self.order).tolist(), [names[position] for position in self.order])

    def as_given_inputs(self, tree: Sequence[Node], names: Sequence[str]) -> Nodes:
        """The reverse of `entering`."""
        return self.unshifted(_at(tree, self.order, names))

    def in_given_order(self, tree: Sequence[Node], shifted: Task) -> Nodes:
        """A formula of the search's, on the `shifted` task, with its terms and factors in that task's order."""
        tree = _at(tree, self.order, shifted.table.names)
        forms = folded_forms(tree, shifted.positive_columns) if list(self.order) != sorted(self.order) else ()
        return next(
            (
                form
                for form in forms
                if _symbols(form) == _symbols(tree) and (not shifted.space or shifted.space.allows(form))
            ),
            tree,
        )

    def unshifted(self, tree: Sequence[Node]) -> Nodes:
        return _with_shifts(tree, [-origin for origin in self.origins])

    def leaving(self, candidate: Candidate, given: Task, deadline: float = math.inf) -> Candidate:
        """A candidate of the `shifted` task, on the user's. Its score gains nothing by that.

        Far from its zero a column is nearly constant, so some cheap multiple of it can always pass for an offset.
        """
        tree = self.unshifted(candidate.tree)
        if tree == candidate.tree:
            return candidate
        simplifier = Simplifier(given)
        plain = simplifier.polish(simplifier.tidy(simplifier.fold(tree), deadline), 10)
        # Then the law counts from the user's own zero, as 1/x does.
        is_simpler = len(plain.tree) < len(tree)
        if not given.allows(tree) or (is_simpler and plain.score < candidate.score + _EQUAL_SCORES):
            return plain._replace(score=max(plain.score, candidate.score))
        return candidate._replace(tree=tree)


def _moved(task: Task, order: Sequence[int], origins: Sequence[float]) -> Task:
    if list(order) == sorted(order) and not any(origins):
        return task
    assert task.space is not None
    table = task.table.with_columns(order)
    shifts = np.array(origins)[list(order)]
    table = replace(table, X=np.asfortranarray(table.X - shifts) if shifts.any() else table.X)
    constraints = task.constraints
    if isinstance(constraints, Constraints):
        constraints = constraints.moved(task.table.names, order, origins)
    box = task.ranges[list(order)] - shifts[:, None]
    return replace(task, table=table, space=task.space.for_table(table), constraints=constraints, box=box)


def _symbols(tree: Sequence[Node]) -> Counter[str | float]:
    """Without the signs, which move when terms do."""
    return Counter(
        node.column.name if isinstance(node, Variable) else node.name if node.arity else abs(node.number)
        for node in tree
        if node not in (_ADD, _SUB, OPERATORS["neg"])
    )


def _is_input(node: Node, count: int) -> bool:
    """Constants by level are no inputs of the table."""
    return isinstance(node, Variable) and node.column.position < count and not is_per_level(node)


def _at(tree: Sequence[Node], places: Sequence[int], names: Sequence[str]) -> Nodes:
    return tuple(
        variable_of(names, places[node.column.position]).tree[0] if _is_input(node, len(places)) else node
        for node in as_written(tree)
    )


def _with_shifts(tree: Sequence[Node], shifts: Sequence[float]) -> Nodes:
    """With x + shift for each input x. A fitted number that is added to x already takes the shift in, as does a jump's place."""

    def is_shifted(node: Node) -> bool:
        return _is_input(node, len(shifts)) and bool(shifts[node.column.position])

    result = list[Node]()
    tree = list(as_written(tree))
    jumps = {jump.start: jump for jump in jumps_in(tree)}
    waiting = tree[::-1]
    while waiting:
        if jump := jumps.get(len(tree) - len(waiting)):
            shift = shifts[jump.column] if jump.column < len(shifts) else 0.0
            place = (
                Constant(float(f"{tree[jump.number].number - shift:.15g}")) if shift else tree[jump.number]
            )
            result += [
                place if type(node) is Constant else node for node in (waiting.pop() for _ in range(3))
            ]
            continue
        node = waiting.pop()
        number = 0.0
        if node in (_ADD, _SUB) and is_shifted(waiting[-1]) and is_fitted(waiting[-2]):
            sign = 1 if node is _ADD else -1
            node = waiting.pop()
            number = sign * waiting.pop().number
        elif node is _ADD and is_fitted(waiting[-1]) and is_shifted(waiting[-2]):
            number = waiting.pop().number
            node = waiting.pop()
        shift = float(f"{number + shifts[node.column.position]:.15g}") if is_shifted(node) else 0.0
        result += [_ADD if shift > 0 else _SUB, node, Constant(abs(shift))] if shift else [node]
    return tuple(result)
