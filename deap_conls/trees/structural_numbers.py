"""Tells the numbers that belong to a formula's form from those that are fitted."""

from collections.abc import Callable, Sequence

import numpy as np

from ..data.derived import PerLevel
from .nodes import Constant, Node, Variable, subtree_end
from .simple_numbers import as_simple

# Of the Celsius, Fahrenheit and Réaumur scales. A search with units counts temperatures from there.
_ABSOLUTE_ZEROS = (273.15, 459.67, 218.52)


def structural_numbers(tree: Sequence[Node]) -> set[int]:
    """Where the numbers are that belong to the form: pi, absolute zero, whole or half exponents, the 0 of a hinge or a case."""
    positions = set()
    for i, node in enumerate(tree):
        if type(node) is Constant and (abs(node.number) == np.pi or node.number in _ABSOLUTE_ZEROS):
            positions.add(i)
        elif node.arity > 1 and node.name in ("pow", "min", "max", "if_else"):
            second = subtree_end(tree, i + 1)
            if node.name != "pow":
                cases = (i + 1, second) if node.arity == 2 else (second, subtree_end(tree, second))
                positions.update(k for k in cases if type(tree[k]) is Constant and tree[k].number == 0)
                continue
            span = range(second, subtree_end(tree, second))
            if all(
                tree[k].arity or (type(tree[k]) is Constant and (2 * tree[k].number).is_integer())
                for k in span
            ):
                positions.update(span)
    return positions


def holding(tree: Sequence[Node], held: Callable[[float], object] = as_simple) -> list[Node]:
    """The tree with its structural numbers fixed, and those for which `held` is true."""
    structural, result = structural_numbers(tree), list(tree)
    for i, node in enumerate(tree):
        if type(node) is Constant and node.fixed != (i in structural or bool(held(node.number))):
            result[i] = Constant(node.number, not node.fixed)
    return result


def count_parameters(tree: Sequence[Node]) -> int:
    """Constants by level that stand twice are fitted once."""
    by_level = {node.column.name for node in tree if is_per_level(node)}
    return sum(map(is_fitted, tree)) + sum(len(name.numbers) for name in by_level)


def is_per_level(node: Node) -> bool:
    return type(node) is Variable and type(node.column.name) is PerLevel


def is_fitted(node: Node) -> bool:
    return type(node) is Constant and node.number != 0 and not as_simple(node.number)


def skeleton(tree: Sequence[Node]) -> tuple[Node | str | None, ...]:
    """Equal for formulas that differ only in their fitted numbers."""
    return tuple(
        node.column.name if isinstance(node, Variable) else None if is_fitted(node) else node for node in tree
    )


def signs_of_terms(tree: Sequence[Node]) -> dict[int, int]:
    """The sign of each term of the outermost sum, by where it starts. A formula that is no sum is its only term."""
    signs = {}
    waiting = [1]
    position = 0
    while waiting:
        sign = waiting.pop()
        if tree[position].arity and tree[position].name in ("add", "sub"):
            waiting += [sign if tree[position].name == "add" else -sign, sign]
            position += 1
        else:
            signs[position] = sign
            position = subtree_end(tree, position)
    return signs


def summands(tree: Sequence[Node]) -> list[int]:
    return list(signs_of_terms(tree))


def first_factor(tree: Sequence[Node], start: int = 0) -> int:
    """Where the leftmost factor is of the product or quotient at `start`. Anything else is its own."""
    while tree[start].arity and tree[start].name in ("mul", "div"):
        start += 1
    return start


def term_weights(tree: Sequence[Node]) -> list[tuple[int, int]]:
    """For each term of the outermost sum that starts with a fitted factor: where it starts, and where that is."""
    firsts = ((start, first_factor(tree, start)) for start in summands(tree))
    return [(start, first) for start, first in firsts if first > start and is_fitted(tree[first])]


def offset_of(tree: Sequence[Node]) -> int | None:
    """Where the fitted number is that is added to all the rest; of several, the largest."""
    offsets = (i for i in summands(tree) if is_fitted(tree[i]))
    return max(offsets, key=lambda i: abs(tree[i].number), default=None)
