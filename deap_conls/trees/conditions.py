"""Comparisons, the conditional `a if condition else b`, and the protected functions that are made of them.

A comparison is worth 1 or 0. A conditional takes its first branch where its condition is not 0, and the
branch that it does not take need have no value. As in NumPy and C, only `!=` holds for NaN.
"""

from collections.abc import Sequence

from .building import substituted
from .functions import on_request
from .nodes import OPERATORS, Column, Constant, Node, Variable, operator_node, subtree_end

COMPARISONS = {
    symbol: operator_node(on_request(name), None)
    for symbol, name in {"<": "lt", "<=": "le", ">": "gt", ">=": "ge", "==": "eq", "!=": "ne"}.items()
}
RELATIONS = {node.function: symbol for symbol, node in COMPARISONS.items()}
IF_ELSE, PROTECTED_DIV, PROTECTED_LOG, PROTECTED_SQRT = (
    operator_node(on_request(name), None)
    for name in ("if_else", "protected_div", "protected_log", "protected_sqrt")
)
# For a DEAP set of the user's own.
protected_div = PROTECTED_DIV.function
protected_log = PROTECTED_LOG.function
protected_sqrt = PROTECTED_SQRT.function
protected_div.__doc__ = """Koza's protected division, `1 if b == 0 else a/b`, as a primitive for a DEAP set of your own.

Call it as `protected_div(a, b)`, with numbers or arrays.
"""
protected_log.__doc__ = """Koza's protected logarithm, `0 if a == 0 else log(abs(a))`, as a primitive for a DEAP set of your own.

Call it as `protected_log(a)`, with a number or an array.
"""
protected_sqrt.__doc__ = """Koza's protected square root, `sqrt(abs(a))`, as a primitive for a DEAP set of your own.

Call it as `protected_sqrt(a)`, with a number or an array.
"""

_A, _B = (Variable(Column(position, "", "")) for position in range(2))
_ZERO, _ONE = Constant(0.0), Constant(1.0)
# Each stays one node, because a fit must move both copies of the guarded argument together.
GUARDED = {
    protected_div: (IF_ELSE, COMPARISONS["=="], _B, _ZERO, _ONE, OPERATORS["div"], _A, _B),
    protected_log: (IF_ELSE, COMPARISONS["=="], _A, _ZERO, _ZERO, OPERATORS["log"], OPERATORS["abs"], _A),
}
_PLAIN_ROOT = (OPERATORS["sqrt"], OPERATORS["abs"])


def is_comparison(node: Node) -> bool:
    return bool(node.arity) and getattr(node, "function", None) in RELATIONS


def arguments_of(tree: Sequence[Node]) -> list[list[Node]]:
    """The subtrees beneath the root."""
    arguments, start = [], 1
    for _ in range(tree[0].arity):
        end = subtree_end(tree, start)
        arguments.append(list(tree[start:end]))
        start = end
    return arguments


def arguments_matching(pattern: Sequence[Node], tree: Sequence[Node]) -> list[list[Node]] | None:
    """The subtrees that the pattern's variables stand for, in their order, if the tree has that form."""
    found: dict[int, list[Node]] = {}
    position = 0
    for node in pattern:
        if isinstance(node, Variable):
            part = list(tree[position : subtree_end(tree, position)])
            if found.setdefault(node.column.position, part) != part:
                return None
            position += len(part)
        elif node == tree[position]:
            position += 1
        else:
            return None
    return [found[slot] for slot in sorted(found)]


def shortest_conditional(tree: Sequence[Node]) -> list[Node]:
    """The one tree for a conditional's text: a protected function or an equality where it is one, and no `!= 0`."""
    for function, pattern in GUARDED.items():
        if arguments := arguments_matching(pattern, tree):
            return [operator_node(function, None), *(node for part in arguments for node in part)]
    condition, first, second = arguments_of(tree)
    if condition[0] in (COMPARISONS["=="], COMPARISONS["!="]) and (first, second) == ([_ONE], [_ZERO]):
        return condition
    if tested := arguments_matching((COMPARISONS["!="], _A, _ZERO), condition):
        return shortest_conditional([IF_ELSE, *tested[0], *first, *second])
    if not is_comparison(condition[0]) and (first, second) == ([_ONE], [_ZERO]):
        return [COMPARISONS["!="], *condition, _ZERO]
    return list(tree)


def as_conditional(tree: Sequence[Node]) -> list[Node]:
    """The tree, with a protected function at its root written as the conditional that it is."""
    pattern = GUARDED.get(tree[0].function) if tree[0].arity else None
    return list(tree) if pattern is None else substituted(pattern, arguments_of(tree))


def with_plain_roots(tree: Sequence[Node]) -> Sequence[Node]:
    """A protected root needs no condition, and is written as `sqrt(abs(x))`."""
    if not any(node.arity and node == PROTECTED_SQRT for node in tree):
        return tree
    return [part for node in tree for part in (_PLAIN_ROOT if node == PROTECTED_SQRT else (node,))]
