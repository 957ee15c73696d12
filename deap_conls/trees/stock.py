"""Translation between DEAP's own nodes and ours, for users who bring their own primitive set."""

import warnings
from collections.abc import Collection, Sequence
from numbers import Integral, Real
from typing import TypeAlias

from deap import gp

from .building import substituted
from .functions import DECLARED, USER_DEFINED, Function
from .nodes import Constant, Leaf, Node, Operator, PrimitiveSet, Tree, Variable, fold, operator_node
from .primitive_sets import WeightedPrimitiveSet, make_columns
from .recognition import contradiction, recognized
from .text import MAX_NODES

PrimitiveSets: TypeAlias = PrimitiveSet | Sequence[PrimitiveSet]


def _function_of(primitive: Node, pset: PrimitiveSet) -> Function | None:
    if isinstance(primitive, Operator):
        return primitive.function
    if primitive.name not in pset.context:
        raise ValueError(
            f"The set {pset.name} calls the ADF {primitive.name}. Give all the sets in a list, as for gp.compileADF."
        )
    implementation = pset.context[primitive.name]
    declared = next((function for known, function in reversed(DECLARED) if known == implementation), None)
    if declared is None:
        return recognized(implementation, primitive.args, USER_DEFINED.get(primitive.name))
    if problem := contradiction(implementation, primitive.args, declared):
        warnings.warn(
            f"The primitive {primitive.name!r} is not taken for {declared!r}, as was declared: {problem}.",
            stacklevel=2,
        )
        return recognized(implementation, primitive.args)
    return declared


def how_to_declare(name: str, arity: int) -> str:
    arguments = ", ".join(f"u{i}" for i in range(arity))
    return (
        f"declare what {name!r} computes:\n    deap_conls.define_function('my_{name}', "
        f"lambda {arguments}: <a sympy expression>, implements=pset.context[{name!r}])"
    )


def sets_of(psets: PrimitiveSets) -> list[PrimitiveSet]:
    """The main set, and then those of any ADFs."""
    sets = list(psets) if isinstance(psets, Sequence) and psets else [psets]
    for pset in sets:
        if not isinstance(pset, gp.PrimitiveSetTyped):
            raise TypeError(f"Expected a DEAP primitive set, not {type(pset).__name__}.")
    return sets


def has_adfs(individual: Tree) -> bool:
    """Whether it is a list of trees, and not of nodes."""
    return isinstance(individual[0], list)


def trees_of(individual: Tree, count: int | None = None) -> Sequence[Tree]:
    """The main tree, and then any ADFs. `count` is the number of primitive sets, which they must match."""
    trees = individual if has_adfs(individual) else [individual]
    if count not in (None, len(trees)):
        raise ValueError(f"The individual has {len(trees)} tree(s), but there are {count} primitive set(s).")
    return trees


class Translator:
    """Reads the trees of a primitive set, or of one and its ADFs. Unlike a set, it always pickles.

    `unknown` has the arity of each primitive that is none of our functions, by name.
    """

    def __init__(self, psets: PrimitiveSets, adf_names: Collection[str] = ()) -> None:
        pset, *others = sets_of(psets)
        adf_names = [*adf_names, *(other.name for other in others)]
        self.adfs = {other.name: Translator(other, adf_names) for other in others}
        self.ours = isinstance(pset, WeightedPrimitiveSet)
        self.columns = pset.leaves.columns if self.ours else make_columns(pset.arguments)
        self.names = tuple(column.name for column in self.columns)
        self.operators: dict[str, Operator] = {}
        self.unknown: dict[str, int] = {
            name: n for adf in self.adfs.values() for name, n in adf.unknown.items()
        }
        for name, node in pset.mapping.items():
            if isinstance(node, gp.Primitive) and name not in adf_names:
                if function := _function_of(node, pset):
                    self.operators[name] = (
                        node if isinstance(node, Operator) else operator_node(function, None)
                    )
                else:
                    self.unknown[name] = node.arity
        # `renameArguments` changes a terminal's value and leaves its name.
        self.symbols: dict[str, Leaf] = {
            name: Constant(float(value), fixed=True)
            for name, value in pset.context.items()
            if isinstance(value, Real)
        } | {name: Variable(column) for name, column in zip(pset.arguments, self.columns, strict=True)}

    def __call__(self, individual: Sequence[Node]) -> list[Node]:
        """One tree of our nodes, with any ADFs expanded. Raises ValueError for a node that we cannot read."""
        trees = trees_of(individual, 1 + len(self.adfs))
        if not self.adfs:
            return [self._read(node) for node in trees[0]]
        bodies = dict(zip(self.adfs, trees[1:], strict=True))

        def expanded(translator: Translator, tree: Tree) -> list[Node]:
            def branch(node: Node, *children: list[Node]) -> list[Node]:
                if sum(map(len, children)) > MAX_NODES:
                    raise ValueError(f"With its ADFs expanded, the formula has over {MAX_NODES:,} nodes.")
                if node.name in bodies:
                    return substituted(expanded(self.adfs[node.name], bodies[node.name]), children)
                return [translator._read(node), *(part for child in children for part in child)]

            return fold(tree, lambda leaf: [translator._read(leaf)], branch)

        return expanded(self, trees[0])

    def _read(self, node: Node) -> Node:
        if isinstance(node, Operator | Leaf):
            return node
        if node.arity and node.name in self.operators:
            return self.operators[node.name]
        if node.arity and node.name in self.unknown:
            raise ValueError(
                f"A formula cannot hold the primitive {node.name!r} until you {how_to_declare(node.name, node.arity)}"
            )
        if not node.arity and isinstance(node.value, Real):
            return Constant(float(node.value), not holds_number(node))
        if not node.arity and isinstance(node.value, str) and node.value in self.symbols:
            return self.symbols[node.value]
        raise ValueError(f"The node {node.name!r} is not a function, column or number of this set.")


def holds_number(node: Node) -> bool:
    """Whether the node has a number that may be changed. In a typed set, a whole number must stay one."""
    if isinstance(node, Leaf):
        return not node.fixed
    if node.arity or isinstance(node.value, bool) or not isinstance(node.value, Real):
        return False
    return not isinstance(node.value, Integral) or issubclass(float, node.ret) or issubclass(node.ret, float)


def number_of(node: Node) -> float:
    return node.number if isinstance(node, Leaf) else float(node.value)


def with_number(node: Node, number: float) -> Node:
    """A new node of the same kind, so that `mutEphemeral` still knows a fitted ephemeral."""
    if isinstance(node, Leaf):
        return node.with_number(number)
    if isinstance(type(node), gp.MetaEphemeral):
        twin = object.__new__(type(node))
        twin.value = number
        return twin
    return gp.Terminal(number, False, node.ret)
