"""Recursive complexity (thesis 4.1.1), which grows fast when functions are nested."""

from collections.abc import Mapping

from ..trees.functions import ComplexityRule
from ..trees.nodes import Constant, Node, PrimitiveSet, Tree, Variable, subtree_end
from ..trees.stock import number_of
from .structure import is_variable, nodes_of

# Values stop here, so that sorting and crowding distances stay finite.
LARGEST = 1e299


def _exponential(*arguments: float) -> float:
    return 2.0 ** sum(arguments)


_RULES: dict[str, ComplexityRule] = {
    **dict.fromkeys(("add", "sub"), lambda a, b: a + b),
    **dict.fromkeys(("mul", "div", "min", "max"), lambda a, b: (a + 1) * (b + 1)),
    **dict.fromkeys(("exp", "log", "sin", "cos", "tan", "tanh", "atan", "asin"), _exponential),
    **dict.fromkeys(("square", "abs"), lambda a: a**2),
    **dict.fromkeys(("sqrt", "cube", "cbrt"), lambda a: a**3),
    "neg": lambda a: a,
    "aq": lambda a, b: (a + 1) * (b**2 + 2),
    "pow": lambda a, b: a ** (2 * b),
}
_POWER_RULE = _RULES["pow"]


def recursive(
    tree: Tree, rules: Mapping[str, ComplexityRule] | None = None, pset: "PrimitiveSet | None" = None
) -> float:
    """A constant counts 1, a variable 2, and each function combines its arguments' values.

    `rules` replaces the rule of any function by name, as in `{"sin": lambda c: c + 1}`. A tree of
    DEAP's own nodes needs its `pset`, unless its primitives have our names.

    >>> from deap_conls import Model
    >>> recursive(Model.parse("7*x**2 + 3*x + 5"))
    17.0
    """
    nodes = nodes_of(tree, pset)
    known = _RULES if rules is None else {**_RULES, **rules}
    stack: list[float] = []
    position = len(nodes)
    for node in reversed(nodes):
        position -= 1
        arity = node.arity
        if not arity:
            kind = type(node)
            stack.append(1.0 if kind is Constant else 2.0 if kind is Variable or is_variable(node) else 1.0)
            continue
        rule = known.get(node.name) or _own_rule(node)
        arguments = [stack.pop(), stack.pop()] if arity == 2 else [stack.pop() for _ in range(arity)]
        try:
            if rule is _POWER_RULE and (degree := _degree(nodes[subtree_end(nodes, position + 1)])):
                value = arguments[0] ** round(degree)
            else:
                value = rule(*arguments)
        except OverflowError:
            value = LARGEST
        stack.append(value if value < LARGEST else LARGEST)
    return float(stack[0])


def _own_rule(node: Node) -> ComplexityRule:
    if not hasattr(node, "function"):
        raise ValueError(f"There is no complexity rule for {node.name!r}; pass its pset, or a rule.")
    return node.function.complexity or _exponential


def _degree(exponent: Node) -> float:
    """For a constant exponent e, the larger of |e| and 1/|e|; otherwise 0."""
    if exponent.arity or is_variable(exponent):
        return 0
    size = abs(number_of(exponent))
    return max(size, 1 / size) if size else 1
