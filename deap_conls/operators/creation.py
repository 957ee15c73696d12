"""Luke's probabilistic tree creator, PTC2, in the form that the thesis used."""

import math
from typing import Any

from ..runtime.checks import check_count
from ..trees.limits import first_breach
from ..trees.nodes import Constant, Node, PrimitiveSet, subtree_end
from ..trees.randomness import generator
from .grammar import Grammar, Symbol, draw, grammar_of


def genPTC2(
    primitives: "PrimitiveSet | None" = None,
    /,
    max_length: int = 50,
    max_depth: int = 10,
    type_: type | None = None,
    *,
    pset: "PrimitiveSet | None" = None,
    min_length: int = 1,
) -> list[Node]:
    """Make a random tree by Luke's probabilistic tree creator, PTC2.

    Its length is drawn uniformly from those that the limits and the functions allow.

    Parameters
    ----------
    primitives
        The primitive set.
    max_length
        The most nodes in the tree.
    max_depth
        The most levels in the tree, where a lone leaf has one.
    type_
        It is ignored, and is there because DEAP's `mutUniform` passes it to a registered `expr`.
    pset
        The primitive set as a keyword, which `mutUniform` also passes. It takes the place of `primitives`.
    min_length
        The fewest nodes in the tree, as far as the other limits allow.

    Returns
    -------
    list
        The nodes in prefix order, as from DEAP's `genFull`.
    """
    check_count("max_length", max_length, 1)
    check_count("max_depth", max_depth, 1)
    if pset is None and primitives is None:
        raise TypeError("genPTC2 needs a primitive set.")
    grammar = grammar_of(primitives if pset is None else pset)
    return grow(grammar, random_length(grammar, min_length, max_length, max_depth), max_depth)


def random_length(grammar: Grammar, shortest: int, longest: int, max_depth: int) -> int:
    # With binary functions alone, for example, every length is odd.
    lengths = range(1, grammar.capacity(max_depth, longest) + 1, math.gcd(*grammar.arities) or 1)
    return generator().choice([n for n in lengths if n >= shortest] or lengths[-1:])


def grow(grammar: Grammar, length: int, max_depth: int, root: Symbol | None = None) -> list[Node]:
    """Fill open slots in random order, with symbols that keep `length` within reach."""
    random = generator().random
    capacity = [grammar.capacity(depth, length) for depth in range(min(max_depth, length) + 1)]
    # A slot is [levels left, node, child slots].
    top: list[Any] = [len(capacity) - 1]
    open_slots, committed, reachable = [top], 1, capacity[-1]
    options: dict[tuple[int, int], list[Symbol]] = {}
    widest = max(grammar.arities, default=0)
    while open_slots:
        index = int(random() * len(open_slots))
        slot, open_slots[index] = open_slots[index], open_slots[-1]
        open_slots.pop()
        levels = slot[0]
        reachable += 1 - capacity[levels]
        most = min(length - committed, widest) if levels > 1 else 0
        least = min(max(0, -((reachable - length) // capacity[levels - 1])), most) if most else 0
        if (least, most) not in options:
            symbols = [s for s in grammar.functions + grammar.leaves if least <= s.arity <= most]
            options[least, most] = symbols or grammar.leaves
        symbol = root if root and slot is top else draw(options[least, most])
        children = [[levels - 1] for _ in range(symbol.arity)]
        slot += [symbol.make(), children]
        open_slots += children
        committed += symbol.arity
        reachable += symbol.arity * capacity[levels - 1]
    tree, pending = [], [top]
    while pending:
        _, node, children = pending.pop()
        tree.append(node)
        pending += reversed(children)
    return _within_limits(tree, grammar) if grammar.has_limits else tree


def _within_limits(tree: list[Node], grammar: Grammar) -> list[Node]:
    while breach := first_breach(tree):
        start, kind = breach
        if kind == "constant":
            symbol = grammar.by_name.get("constant")
            replacement = [symbol.make() if symbol else Constant(1.0)]
        else:
            replacement = tree[start + 1 : subtree_end(tree, start + 1)]
        tree[start : subtree_end(tree, start)] = replacement
    return tree
