"""The formulas that a search may return."""

from collections.abc import Sequence
from dataclasses import dataclass

from ..trees.conversion import tree_for
from ..trees.functions import Function
from ..trees.limits import first_breach
from ..trees.nodes import Constant, Node, depth, subtree_end
from ..trees.primitive_sets import WeightedPrimitiveSet
from ..trees.structural_numbers import is_per_level

MAX_DEPTH = 30


@dataclass(frozen=True)
class Space:
    """Formulas of a primitive set's functions, within its limits and within `max_length`."""

    pset: WeightedPrimitiveSet
    max_length: int

    @property
    def functions(self) -> list[Function]:
        return [operator.function for operator in self.pset.primitives[self.pset.ret]]

    def tree_of(self, written: Sequence[Node]) -> list[Node] | None:
        """The formula as a tree of the search, without its scaling terms; None if it breaks a limit."""
        tree = without_scaling(tree_for(written, self.pset))
        if any(node.name not in self.pset.mapping for node in tree if node.arity):
            return None
        too_large = len(tree) > self.max_length or depth(tree) > MAX_DEPTH
        return None if too_large or first_breach(tree) else tree

    def allows(self, written: Sequence[Node]) -> bool:
        """Whether a formula keeps the limits, both as a tree and as printed."""
        written = [Constant(1.5) if is_per_level(node) else node for node in written]
        printed = [self.pset.mapping.get(node.name, node) if node.arity else node for node in written]
        breach = first_breach(printed)
        return not (breach and breach[1] == "nesting") and self.tree_of(written) is not None


def without_scaling(tree: list[Node]) -> list[Node]:
    while tree[0].arity and tree[0].name in ("add", "sub", "mul", "neg"):
        if tree[0].name == "neg":
            tree = tree[1:]
        elif type(tree[1]) is Constant:
            tree = tree[2:]
        elif type(tree[-1]) is Constant and subtree_end(tree, 1) == len(tree) - 1:
            tree = tree[1:-1]
        else:
            break
    return tree
