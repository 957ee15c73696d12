"""The derivative of a tree as a tree, by the chain rule on sympy's rule for each function."""

from collections.abc import Collection, Sequence

from ..trees.building import substituted
from ..trees.conditions import COMPARISONS, IF_ELSE, arguments_of
from ..trees.nodes import OPERATORS, Column, Constant, Node, Variable, fold
from ..trees.text import MAX_NODES
from ..trees.thresholds import KINKS
from .folding import rewrite
from .symbolic import from_sympy

_Pair = tuple[list[Node], list[Node] | None]  # a subtree, and its derivative unless that is 0
_ZERO: list[Node] = [Constant(0.0)]
_TAKES_FIRST = {"max": COMPARISONS[">"], "min": COMPARISONS["<"]}


def _times(factor: list[Node], slope: list[Node]) -> list[Node]:
    """A case without a slope keeps none, also where the factor is infinite, as that of sqrt(max(x, 0)) is."""
    if slope[0] == IF_ELSE:
        condition, *cases = arguments_of(slope)
        if _ZERO in cases:
            return [IF_ELSE, *condition, *_times(factor, cases[0]), *_times(factor, cases[1])]
    return slope if slope == _ZERO else [OPERATORS["mul"], *factor, *slope]


def differentiate(tree: Sequence[Node], positions: Collection[int]) -> Sequence[Node]:
    def leaf(node: Node) -> _Pair:
        varies = isinstance(node, Variable) and node.column.position in positions
        return [node], [Constant(1.0)] if varies else None

    def branch(node: Node, *children: _Pair) -> _Pair:
        subtree = [node, *(part for child, _ in children for part in child)]
        if node == IF_ELSE or node in KINKS:  # the branch that is not taken need have no derivative
            condition = children[0][0] if node == IF_ELSE else [_TAKES_FIRST[node.name], *subtree[1:]]
            first, second = (inner or _ZERO for _, inner in children[-2:])
            return subtree, None if first == second == _ZERO else [IF_ELSE, *condition, *first, *second]
        function = node.function
        total = None
        slots = {symbol: Variable(Column(i, "", "")) for i, symbol in enumerate(function.arguments)}
        for k, (partial, (_, inner)) in enumerate(zip(function.partials, children, strict=True)):
            if inner is None:
                continue
            if node.name == "pow" and k == 0:
                partial = partial.powsimp()  # b*a**(b - 1) has a value at a = 0, unlike b*a**b/a
            try:
                rule = from_sympy(partial, slots, {})
            except ValueError as error:
                raise ValueError(
                    f"The derivative of {node.name}, {partial}, needs a function that formulas lack."
                ) from error
            term = _times(substituted(rule, [child for child, _ in children]), inner)
            total = term if total is None else [OPERATORS["add"], *total, *term]
            if len(total) > 10 * MAX_NODES:
                raise ValueError(f"The derivative would exceed the limit of {MAX_NODES:,} nodes.")
        return subtree, total

    derivative = fold(tree, leaf, branch)[1] or _ZERO
    return rewrite(derivative, (), expand=False) or derivative
