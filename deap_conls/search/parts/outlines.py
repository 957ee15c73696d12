"""A formula's outline: how its parts are put together, where a part is any function of one variable.

The outline of x*exp(-2*w**1.3) + v*sin(v) is x*f(w) + g(v). In its tree, a part stands as a further column
after the table's own. An outline may also have links, which are free functions of subtrees in several variables.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ...trees.building import Expression, substituted
from ...trees.conditions import arguments_of
from ...trees.evaluation import evaluate
from ...trees.nodes import OPERATORS, Column, Constant, Node, Variable, subtree_end
from ..schedule.storable import storable
from .links import Link

# The operator that joins a term or a factor, and the one that joins its inverse.
Chain = tuple[str, str]
SUM, PRODUCT = ("add", "sub"), ("mul", "div")
# A term or a factor, and whether it is subtracted or divided by.
Operand = tuple[bool, list[Node]]
_SIZE_OF_A_PART, _SIZE_OF_A_LINK = 3, 3  # where a variable or a call counts as 1
_LINEAR = ("add", "sub", "mul", "neg")  # with a number
_PEAK_OF_A_POLE = 10  # times the median size


@storable
class Part(NamedTuple):
    column: int
    values: np.ndarray  # on the outline's rows
    formula: list[Node]  # that stood in its place


@storable
@dataclass(frozen=True, eq=False)
class Outline:
    tree: list[Node]
    parts: dict[int, Part]  # by their positions as columns

    def inputs(self, X: np.ndarray) -> dict[int, np.ndarray]:
        return dict(enumerate(X.T)) | {position: part.values for position, part in self.parts.items()}

    def part_at(self, node: Node) -> Part | None:
        return self.parts.get(node.column.position) if isinstance(node, Variable) else None

    def columns_in(self, tree: Sequence[Node]) -> set[int]:
        return {self.parts[p].column if p in self.parts else p for p in _positions(tree)}

    @cached_property
    def size(self) -> int:
        """Numbers, sums and products count as nothing."""
        calls = sum(node.arity > 0 and not chain_of(node) for node in self.tree)
        links = sum(isinstance(node, Link) for node in self.tree)
        free = (_SIZE_OF_A_PART - 1) * len(self.parts) + (_SIZE_OF_A_LINK - 1) * links
        return calls + len(_positions(self.tree)) + free

    @cached_property
    def signature(self) -> str:
        """The same for all numbers, and for any order within sums and products."""

        def text(tree: list[Node]) -> str:
            node = tree[0]
            if isinstance(node, Variable):
                return f"f{part.column}" if (part := self.part_at(node)) else f"x{node.column.position}"
            if not node.arity:
                return "c"
            if not (chain := chain_of(node)):
                return f"{node.name}({' '.join(map(text, arguments_of(tree)))})"
            texts = [(is_inverse, text(operand)) for is_inverse, operand in _operands(tree, chain)]
            kept = [
                "/" * (is_inverse and chain == PRODUCT and own[0] != "f") + own
                for is_inverse, own in texts
                if own != "c" or chain == SUM
            ]
            kept = [own for own in kept if own != "c"] + ["c"] * ("c" in kept)
            return kept[0] if len(kept) == 1 else f"{chain[0]}({' '.join(sorted(kept))})"

        return text(self.tree)

    def subtree(self, start: int) -> Expression:
        return Expression(self.tree[start : subtree_end(self.tree, start)])

    def replaced(self, start: int, subtree: Expression) -> "Outline":
        return replace(
            self, tree=[*self.tree[:start], *subtree.tree, *self.tree[subtree_end(self.tree, start) :]]
        )


def leaf_at(position: int) -> Variable:
    return Variable(Column(position, f"part{position}", f"part{position}"))


def chain_of(node: Node) -> Chain | None:
    return next((chain for chain in (SUM, PRODUCT) if node.arity and node.name in chain), None)


def filled(tree: Sequence[Node], formulas: Mapping[int, Sequence[Node]]) -> list[Node]:
    """The tree with these formulas in place of its parts."""
    leaves = {node.column.position: [node] for node in tree if isinstance(node, Variable)}
    return substituted(tree, {**leaves, **formulas})


def _positions(tree: Sequence[Node]) -> list[int]:
    return [node.column.position for node in tree if isinstance(node, Variable)]


def _core_of(tree: list[Node]) -> tuple[list[Node], list[Node]]:
    """The smallest subtree that has all of the variables, and the operators above it."""
    around = []
    while len(varying := [argument for argument in arguments_of(tree) if _positions(argument)]) == 1:
        around.append(tree[0])
        tree = varying[0]
    return tree, around


def _operands(tree: list[Node], chain: Chain) -> Iterator[Operand]:
    start, waiting = 0, [False]
    while waiting:
        is_inverse = waiting.pop()
        if chain_of(tree[start]) == chain:
            waiting += [is_inverse != (tree[start].name == chain[1]), is_inverse]
            start += 1
        else:
            end = subtree_end(tree, start)
            yield is_inverse, tree[start:end]
            start = end


def _terms(tree: list[Node]) -> Iterator[Operand]:
    """Those of a sum, where a multiple of an inner sum is multiplied out."""
    for is_subtracted, term in _operands(tree, SUM):
        factors = list(_operands(term, PRODUCT))
        varying = [factor for factor in factors if _positions(factor[1])]
        if len(varying) == 1 and not varying[0][0] and chain_of(varying[0][1][0]) == SUM:
            numbers = [factor for factor in factors if factor is not varying[0]]
            for is_inverse, inner in _terms(varying[0][1]):
                yield is_inverse != is_subtracted, _joined([*numbers, (False, inner)], PRODUCT)
        else:
            yield is_subtracted, term


def _joined(operands: Sequence[Operand], chain: Chain) -> list[Node]:
    (is_inverse, tree), *others = sorted(operands, key=lambda operand: operand[0])
    if is_inverse:
        tree = [OPERATORS[chain[1]], Constant(float(chain == PRODUCT)), *tree]
    for is_inverse, other in others:
        tree = [OPERATORS[chain[is_inverse]], *tree, *other]
    return tree


def _peak(values: np.ndarray) -> float:
    sizes = np.abs(values)
    return float(sizes.max() / np.partition(sizes, len(sizes) // 2)[len(sizes) // 2])


class _Grouping:
    """Rewrites an outline from the root down, and collects the new parts."""

    def __init__(self, outline: Outline, X: np.ndarray, terms: int, frees_calls: bool) -> None:
        self.terms = terms
        self.frees_calls = frees_calls
        self.old = outline
        self.X = X
        self.inputs = outline.inputs(X)
        self.parts: dict[int, Part] = {}

    def _is_line(self, tree: list[Node]) -> bool:
        positions = _positions(tree)
        is_linear = all(node.name in _LINEAR for node in tree if node.arity)
        return is_linear and len(positions) == 1 and positions[0] not in self.old.parts

    def _as_leaf(self, tree: list[Node]) -> list[Node]:
        """For a tree in at most one variable."""
        if len(tree) == 1 and not _positions(tree) or self._is_line(tree):
            return tree
        values = evaluate(tree, self.inputs, len(self.X))
        if not (columns := self.old.columns_in(tree)):
            return [Constant(values[0])]
        position = self.X.shape[1] + len(self.parts)
        formula = filled(
            [node for node in tree if not isinstance(node, Link)],
            {p: part.formula for p, part in self.old.parts.items()},
        )
        self.parts[position] = Part(columns.pop(), values, formula)
        return [leaf_at(position)]

    def _as_factor(self, factors: list[Operand]) -> Operand:
        """A polynomial can follow a zero but no pole, so a part with a pole becomes a divisor."""
        upright = _joined(factors, PRODUCT)
        inverse = _joined([(not is_inverse, tree) for is_inverse, tree in factors], PRODUCT)
        divides = self._is_line(inverse)
        if not divides and not self._is_line(upright):
            values = evaluate(upright, self.inputs, len(self.X))
            divides = _peak(values) > max(_peak(1 / values), _PEAK_OF_A_POLE)
        return divides, self._as_leaf(inverse if divides else upright)

    def split(self, tree: list[Node]) -> list[Node]:
        if len(self.old.columns_in(tree)) < 2:
            return self._as_leaf(tree)
        core, around = _core_of(tree)
        is_curved = any(node.arity and node.name not in _LINEAR for node in around)
        if any(isinstance(node, Link) for node in around) or (is_curved and self.frees_calls):
            u, values = (evaluate(own, self.inputs, len(self.X)) for own in (core, tree))
            return [Link.through(u, values, self.terms), *self.split(core)]
        if not (chain := chain_of(tree[0])):
            return [tree[0], *(node for argument in arguments_of(tree) for node in self.split(argument))]
        operands, numbers, by_column = list[Operand](), list[Operand](), dict[int, list[Operand]]()
        for is_inverse, operand in _terms(tree) if chain == SUM else _operands(tree, chain):
            columns = self.old.columns_in(operand)
            if len(columns) > 1:
                operands.append((is_inverse, self.split(operand)))
            else:
                (by_column.setdefault(columns.pop(), []) if columns else numbers).append(
                    (is_inverse, operand)
                )
        for group in by_column.values():
            if not self._is_line(_joined([(False, tree) for _, tree in group], chain)):
                group, numbers = group + numbers, []  # a part has its own offset and scale
            operands.append(
                (False, self._as_leaf(_joined(group, SUM))) if chain == SUM else self._as_factor(group)
            )
        if numbers:
            operands.insert(0, (False, self._as_leaf(_joined(numbers, chain))))
        return _joined(operands, chain)


def grouped(outline: Outline, X: np.ndarray, terms: int, frees_calls: bool = False) -> Outline:
    """With the largest possible parts. A straight line in a variable stays as it is.

    A link takes in the calls and numbers next to it, and gets this many `terms`. With `frees_calls`, every call on
    several variables becomes a link.
    """
    grouping = _Grouping(outline, X, terms, frees_calls)
    return Outline(grouping.split(outline.tree), grouping.parts)
