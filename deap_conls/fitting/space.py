"""The formulas that a search may return."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from ..data.tables import Table
from ..trees.conversion import tree_for
from ..trees.functions import Function, by_function_name
from ..trees.limits import ArgumentLimits, NestingLimits, first_breach
from ..trees.nodes import Constant, Node, Variable, depth, subtree_end
from ..trees.primitive_sets import WeightedPrimitiveSet, primitive_set
from ..trees.structural_numbers import is_per_level
from ..trees.thresholds import THRESHOLD_FUNCTIONS
from .criterion import function_cost

MAX_DEPTH = 30
# About what the criterion charges for an average node: a term of four nodes costs 10 nats.
_NATS_PER_NODE = 2.5
# Roughly how often each function occurs in formulas, beside a sum.
_FREQUENCIES = {
    "mul": 2.0,
    "div": 1.5,
    "sub": 0.5,
    "sin": 0.3,
    "cos": 0.3,
    "pow": 0.5,
    "sqrt": 0.4,
    "square": 0.6,
    "log": 0.5,
    "exp": 0.7,
}


@dataclass(frozen=True)
class Space:
    """Formulas of a primitive set's functions, within its limits and within `max_length`."""

    pset: WeightedPrimitiveSet
    max_length: int
    nesting_limits: NestingLimits | None = field(default=None, compare=False)
    argument_limits: ArgumentLimits | None = field(default=None, compare=False)
    # By name, the number of nodes that the user lets a function count as.
    costs: Mapping[str, float] = field(default_factory=dict, compare=False)
    has_thresholds: bool = False  # whether kinks and jumps are allowed beside the set's functions

    def for_table(self, table: Table) -> "Space":
        limits = self.max_length, self.nesting_limits, self.argument_limits
        return search_space(table, self.functions, *limits, self.costs, self.has_thresholds)

    def surcharge(self, tree: Sequence[Node]) -> float:
        """What the user's costs add to the criterion, in nats. No function becomes better than free."""
        if not self.costs:
            return 0.0
        names = (node.name for node in tree if node.arity and node.name in self.costs)
        return sum(max(_NATS_PER_NODE * (self.costs[name] - 1), -function_cost(name)) for name in names)

    @property
    def functions(self) -> list[Function]:
        return [operator.function for operator in self.pset.primitives[self.pset.ret]]

    @property
    def function_names(self) -> set[str]:
        return {function.name for function in self.functions} | (
            THRESHOLD_FUNCTIONS if self.has_thresholds else set()
        )

    def tree_of(self, written: Sequence[Node]) -> list[Node] | None:
        """The formula as a tree of the set, without its scaling terms; None if it breaks a limit."""
        return self._tree_with(written, frozenset())

    def _tree_with(self, written: Sequence[Node], other_functions: frozenset[str]) -> list[Node] | None:
        tree = without_scaling(tree_for(written, self.pset))
        if not {node.name for node in tree if node.arity} <= self.pset.mapping.keys() | other_functions:
            return None
        too_large = len(tree) > self.max_length or depth(tree) > MAX_DEPTH
        return None if too_large or first_breach(tree) else tree

    def allows(self, written: Sequence[Node]) -> bool:
        """Whether a formula keeps the limits, both as a tree and as printed."""
        written = [Constant(1.5) if is_per_level(node) else node for node in written]
        if self._is_plainly_allowed(written):
            return True
        printed = [self.pset.mapping.get(node.name, node) if node.arity else node for node in written]
        breach = first_breach(printed)
        others = THRESHOLD_FUNCTIONS if self.has_thresholds else frozenset()
        return not (breach and breach[1] == "nesting") and self._tree_with(written, others) is not None

    def _is_plainly_allowed(self, written: Sequence[Node]) -> bool:
        """Whether it is short, and made of the set's columns and of its functions that have no limits.

        As a tree it is then no longer, so the search for one can be saved.
        """
        if len(written) > min(self.max_length, MAX_DEPTH):
            return False
        for node in written:
            if node.arity:
                own = self.pset.mapping.get(node.name)
                if own != node or own.limits is not None:
                    return False
            elif type(node) is Variable and node.column.name not in self.pset.columns:
                return False
        return True


def search_space(
    table: Table,
    functions: Iterable[Function],
    max_length: int,
    nesting_limits: NestingLimits | None = None,
    argument_limits: ArgumentLimits | None = None,
    costs: Mapping[str, float] | None = None,
    has_thresholds: bool = False,
) -> Space:
    functions = list(functions)
    names = {function.name for function in functions}
    sizes = np.abs(table.X[:2000]).mean(axis=0)
    exponents = {"pow": (None, "constant")} if "pow" in names else {}
    pset = primitive_set(
        table.names,
        functions,
        frequencies={"variable": 3.0} | {name: f for name, f in _FREQUENCIES.items() if name in names},
        constant_range=(-3.0, 3.0),
        weight_distribution=(0.5, 1.0),
        # Columns of ordinary size keep their units, in which an angle or a ratio means something.
        scales=np.where(((sizes > 0.3) & (sizes < 10)) | (sizes < 1e-290), 1.0, sizes),
        nesting_limits=nesting_limits,
        argument_limits=exponents | by_function_name(argument_limits),
    )
    return Space(pset, max_length, nesting_limits, argument_limits, costs or {}, has_thresholds)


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
