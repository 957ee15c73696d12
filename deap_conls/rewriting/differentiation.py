"""The derivative of a tree as a tree, by the chain rule on sympy's rule for each function."""

from collections.abc import Collection, Sequence

from ..trees.conditions import IF_ELSE
from ..trees.nodes import OPERATORS, Column, Constant, Node, Variable, fold
from ..trees.text import MAX_NODES
from .folding import rewrite
from .symbolic import from_sympy

_Pair = tuple[list[Node], list[Node] | None]  # a subtree, and its derivative unless that is 0


def differentiate(tree: Sequence[Node], positions: Collection[int]) -> Sequence[Node]:
    def leaf(node: Node) -> _Pair:
        varies = isinstance(node, Variable) and node.column.position in positions
        return [node], [Constant(1.0)] if varies else None

    def branch(node: Node, *children: _Pair) -> _Pair:
        subtree = [node, *(part for child, _ in children for part in child)]
        if node == IF_ELSE:  # the branch that is not taken need have no derivative
            first, second = (inner or [Constant(0.0)] for _, inner in children[1:])
            return subtree, [node, *children[0][0], *first, *second]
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
            term = [OPERATORS["mul"]]
            for part in rule:
                term += children[part.column.position][0] if isinstance(part, Variable) else [part]
            total = term + inner if total is None else [OPERATORS["add"], *total, *term, *inner]
            if len(total) > 10 * MAX_NODES:
                raise ValueError(f"The derivative would exceed the limit of {MAX_NODES:,} nodes.")
        return subtree, total

    derivative = fold(tree, leaf, branch)[1] or [Constant(0.0)]
    return rewrite(derivative, (), expand=False) or derivative
