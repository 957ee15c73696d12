"""Trees written as arithmetic, for code that builds formulas. A float becomes a constant to be fitted."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from .nodes import OPERATORS, Column, Constant, Node, Variable


@dataclass(eq=False)
class Expression:
    tree: list[Node]

    def __init__(self, tree: Sequence[Node]) -> None:
        self.tree = list(tree)

    def __add__(self, other: "Expression | float") -> "Expression":
        return call("add", self, other)

    def __sub__(self, other: "Expression | float") -> "Expression":
        return call("sub", self, other)

    def __mul__(self, other: "Expression | float") -> "Expression":
        return call("mul", self, other)

    def __rmul__(self, other: float) -> "Expression":
        return call("mul", other, self)

    def __truediv__(self, other: "Expression | float") -> "Expression":
        return call("div", self, other)

    def __rtruediv__(self, other: float) -> "Expression":
        return call("div", other, self)

    def __pow__(self, exponent: float) -> "Expression":
        """With a fixed exponent."""
        if exponent < 0:
            return fixed(1.0) / self**-exponent
        if exponent in (0.5, 1, 2):
            return self if exponent == 1 else call("sqrt" if exponent < 1 else "square", self)
        return call("pow", self, fixed(exponent))


def call(name: str, *arguments: Expression | float) -> Expression:
    trees = (
        argument.tree if isinstance(argument, Expression) else [Constant(argument)] for argument in arguments
    )
    return Expression([OPERATORS[name], *(node for tree in trees for node in tree)])


def fixed(number: float) -> Expression:
    return Expression([Constant(number, fixed=True)])


def variable_of(names: Sequence[str], position: int) -> Expression:
    return Expression([Variable(Column(position, names[position], names[position]))])


def substituted(
    tree: Sequence[Node], inputs: Sequence[Sequence[Node]] | Mapping[int, Sequence[Node]]
) -> list[Node]:
    """A written tree with each variable replaced by the tree at its position."""
    return [
        part
        for node in tree
        for part in (inputs[node.column.position] if isinstance(node, Variable) else [node])
    ]


def renamed(tree: Sequence[Node], names: Mapping[str, str]) -> list[Node]:
    """A written tree with other names for some of its variables."""
    return [
        Variable(node.column._replace(name=names[node.column.name]))
        if isinstance(node, Variable) and node.column.name in names
        else node
        for node in tree
    ]
