"""Translation between DEAP's own nodes and ours, for users who bring their own primitive set."""

import math
import operator
from collections.abc import Sequence
from numbers import Real

import numpy as np
from deap import gp

from .functions import BUILT_IN, DECLARED, USER_DEFINED, Function, on_request
from .nodes import Constant, Leaf, Node, Operator, PrimitiveSet, Variable, operator_node
from .primitive_sets import WeightedPrimitiveSet, make_columns

_KNOWN_CALLABLES: dict[object, Function] = {
    implementation: BUILT_IN[name]
    for name, implementations in {
        "add": (operator.add, np.add),
        "sub": (operator.sub, np.subtract),
        "mul": (operator.mul, np.multiply),
        "div": (operator.truediv, np.divide),
        "neg": (operator.neg, np.negative),
        "square": (np.square,),
        "cbrt": (math.cbrt, np.cbrt),
        "pow": (operator.pow, pow, math.pow, np.power, np.float_power),
        "atan": (math.atan, np.arctan),
        "asin": (math.asin, np.arcsin),
        "abs": (abs, operator.abs, math.fabs, np.abs, np.fabs),
        "min": (min, np.minimum),
        "max": (max, np.maximum),
        **{n: (getattr(math, n), getattr(np, n)) for n in "sqrt exp log sin cos tan tanh".split()},
    }.items()
    for implementation in implementations
}
_KNOWN_ON_REQUEST: dict[object, str] = {
    **{
        getattr(module, name): name
        for module in (math, np)
        for name in ("log10", "log2", "sinh", "cosh", "acos")
    },
    **{np.arccos: "acos", np.sign: "sign", math.erf: "erf"},
}


def _function_of(primitive: Node, pset: PrimitiveSet) -> Function:
    if isinstance(primitive, Operator):
        return primitive.function
    implementation = pset.context.get(primitive.name)
    function = (
        implementation
        if isinstance(implementation, Function)
        else DECLARED.get(implementation)
        or _KNOWN_CALLABLES.get(implementation)
        or USER_DEFINED.get(primitive.name)
    )
    if function is None and implementation in _KNOWN_ON_REQUEST:
        function = on_request(_KNOWN_ON_REQUEST[implementation])
    if function is None or function.arity != primitive.arity:
        arguments = ", ".join("abcdefgh"[: primitive.arity])
        raise ValueError(
            f"Cannot differentiate the primitive {primitive.name!r}. Declare what it computes:\n"
            f"    deap_conls.define_function('my_{primitive.name}', lambda {arguments}: "
            f"<a sympy expression>, implements=pset.context[{primitive.name!r}])"
        )
    return function


class Translator:
    """Reads the trees of one primitive set. Unlike the set, it always pickles."""

    def __init__(self, pset: PrimitiveSet) -> None:
        if not isinstance(pset, gp.PrimitiveSetTyped):
            raise TypeError(f"Expected a DEAP primitive set, not {type(pset).__name__}.")
        self.ours = isinstance(pset, WeightedPrimitiveSet)
        self.columns = pset.leaves.columns if self.ours else make_columns(pset.arguments)
        self.names = tuple(column.name for column in self.columns)
        self.operators: dict[str, Operator] = {
            p.name: p if isinstance(p, Operator) else operator_node(_function_of(p, pset), None)
            for p in pset.primitives[pset.ret]
        }
        # `renameArguments` changes a terminal's value and leaves its name.
        self.symbols: dict[str, Leaf] = {
            name: Constant(float(value), fixed=True)
            for name, value in pset.context.items()
            if isinstance(value, Real)
        } | {name: Variable(column) for name, column in zip(pset.arguments, self.columns, strict=True)}

    def __call__(self, tree: Sequence[Node]) -> list[Node]:
        return [node if isinstance(node, Operator | Leaf) else self._read(node) for node in tree]

    def _read(self, node: Node) -> Node:
        if node.arity and node.name in self.operators:
            return self.operators[node.name]
        if holds_number(node):
            return Constant(node.value)
        if not node.arity and node.value in self.symbols:
            return self.symbols[node.value]
        raise ValueError(f"The node {node.name!r} is not a function, column or number of this set.")


def holds_number(node: Node) -> bool:
    """Whether the node has a number that may be changed."""
    if isinstance(node, Leaf):
        return not node.fixed
    return not node.arity and isinstance(node.value, Real)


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
