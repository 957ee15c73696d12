"""Writes users' functions out as what they compute, and removes the conditions that decide nothing."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cache

import numpy as np

from ..data.tables import Table
from ..engine.intervals import bounded_trees
from ..fitting.dataset import encode
from ..trees.building import substituted
from ..trees.conditions import (
    COMPARISONS,
    IF_ELSE,
    arguments_matching,
    arguments_of,
    as_conditional,
    is_comparison,
    with_plain_roots,
)
from ..trees.evaluation import evaluate
from ..trees.functions import Function, is_ready_made
from ..trees.nodes import OPERATORS, Column, Constant, Node, Nodes, Variable, fold, operator_node
from ..trees.text import MAX_NODES, as_written
from .folding import reading_effort, rewrite
from .symbolic import from_sympy

# Without a known range, a variable is taken to stay within this one.
_ANY_VALUE = (-1e30, 1e30)
_BOXES = 200


@cache
def definition_of(function: Function) -> Nodes | None:
    """A tree whose variables are the function's arguments, or None if it needs what formulas lack."""
    slots = {symbol: Variable(Column(i, "", "")) for i, symbol in enumerate(function.arguments)}
    with suppress(ValueError):
        return as_written(from_sympy(function.expression, slots, {}))
    return None


def _joined(node: Node, arguments: Iterable[Sequence[Node]]) -> list[Node]:
    return [node, *(part for argument in arguments for part in argument)]


def _written_out(node: Node, *arguments: list[Node]) -> list[Node]:
    is_an_abbreviation = not is_ready_made(node.function) or node.name in ("inv", "relu")
    definition = definition_of(node.function) if is_an_abbreviation else None
    tree = _joined(node, arguments)
    # A definition that repeats an argument doubles the tree at each level.
    return tree if definition is None or len(tree) > MAX_NODES // 100 else substituted(definition, arguments)


def written_out(tree: Sequence[Node]) -> list[Node]:
    """The tree with each function of the user's replaced by its definition."""
    return fold(tree, lambda leaf: [leaf], _written_out)


def abbreviated(tree: Sequence[Node], functions: Iterable[Function]) -> list[Node]:
    """The inverse of `written_out`, for these functions."""
    own = [function for function in functions if not is_ready_made(function)]
    definitions = {function: definition for function in own if (definition := definition_of(function))}

    def shortened(part: Sequence[Node]) -> list[Node]:
        for function, definition in definitions.items():
            if len(definition) > 1 and (arguments := arguments_matching(definition, part)):
                return _joined(operator_node(function, None), map(shortened, arguments))
        return _joined(part[0], map(shortened, arguments_of(part)))

    return shortened(tree) if definitions else list(tree)


class Plainer:
    """Makes a tree plainer from its leaves up. Its values stay the same within the ranges, or on the table's rows."""

    def __init__(self, ranges: Mapping[str, tuple[float, float] | None], table: Table | None) -> None:
        self._ranges, self._table = ranges, table

    def __call__(self, tree: Sequence[Node]) -> Nodes:
        plain = fold(tree, lambda leaf: [leaf], self._branch)
        # A definition may also cancel with what stands around it.
        return as_written(min(plain, _folded(written_out(plain)), key=reading_effort))

    def _branch(self, node: Node, *arguments: list[Node]) -> list[Node]:
        tree = _joined(node, arguments)
        spelled = _written_out(node, *arguments)
        if spelled == tree:
            return self._decided(node, *arguments)
        # Within the definition, the arguments are plain already.
        plain = _folded(fold(spelled, lambda leaf: [leaf], self._decided))
        return plain if reading_effort(plain) <= reading_effort(tree) else tree

    def _decided(self, node: Node, *arguments: list[Node]) -> list[Node]:
        """A comparison or a conditional, replaced by its outcome if that is the same everywhere."""
        tree = _joined(node, arguments)
        if is_comparison(node):
            truth = self._truth(tree)
            return tree if truth is None else [Constant(truth)]
        conditional = as_conditional(tree)
        if conditional[0] != IF_ELSE:
            return list(with_plain_roots(tree))
        condition, first, second = arguments_of(conditional)
        if _folded(first) == _folded(second):
            return _folded(first)
        if not is_comparison(condition[0]):
            condition = [COMPARISONS["!="], *condition, Constant(0.0)]
        truth = self._truth(condition)
        return tree if truth is None else first if truth else second

    def _truth(self, comparison: list[Node]) -> bool | None:
        relation = comparison[0].function
        difference = _folded(_joined(OPERATORS["sub"], arguments_of(comparison)))
        variables = {
            node.column.position: node.column.name for node in difference if isinstance(node, Variable)
        }
        box = np.zeros((max(variables, default=0) + 1, 2))
        for position, name in variables.items():
            box[position] = self._ranges.get(name) or _ANY_VALUE
        # Where its reciprocal is bounded, the difference is never 0.
        reciprocal = [OPERATORS["div"], Constant(1.0), *difference]
        is_continuous = not any(node.arity and node.function.has_jumps for node in difference)
        if not variables or (
            is_continuous and bounded_trees(*encode([reciprocal], len(box)), box, _BOXES)[0]
        ):
            return bool(relation(evaluate(difference, box[:, :1], 1)[0], 0.0))
        if self._table is not None and comparison[0] in (COMPARISONS["=="], COMPARISONS["!="]):
            # Like any other part that no row needs, an equality that no row meets is pruned.
            truths = evaluate(comparison, self._table.X.T, len(self._table.y))
            return None if np.ptp(truths) else bool(truths[0])
        return None


def _folded(tree: Sequence[Node]) -> list[Node]:
    return list(rewrite(tree, (), expand=False) or tree)
