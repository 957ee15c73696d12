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
    """Compute Kommenda's recursive complexity, which grows quickly when functions are nested.

    A constant counts 1 and a variable counts 2. A function combines the values a and b of its arguments: a
    sum gives a + b, a product (a + 1)(b + 1), a square a², a root a³, and a function such as exp or sin 2 to
    the power of a. The manual's page on the toolbox lists all rules. The values stop at 1e299.

    Parameters
    ----------
    tree
        An individual or a `Model`. In an individual `2*x` is one variable, but in a `Model` it is a product.
    rules
        Rules that replace the usual ones, by function name, as in `{"sin": lambda a: a + 1}`.
    pset
        The primitive set of a tree of DEAP's own nodes, by which its primitives are recognized. It is not
        needed for a `Model`, or for a tree from `primitive_set`.

    Examples
    --------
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
