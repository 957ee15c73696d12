"""A written tree as a tree of a primitive set, from which a search can go on."""

import math
from collections.abc import Sequence

from deap import gp

from .conditions import PROTECTED_SQRT, protected_div, protected_log, protected_sqrt
from .functions import Function
from .nodes import OPERATORS, Constant, Node, PrimitiveSet, Variable, fold
from .stock import Translator, with_number
from .structural_numbers import holding
from .text import MAX_NODES

# In a set without powers, those with these exponents are written as products.
_REPEATED_PRODUCTS = range(2, 17)
# These have the same value wherever the plain function has one.
_PROTECTED = {"div": protected_div, "log": protected_log, "sqrt": protected_sqrt}


def tree_for(written: Sequence[Node], pset: PrimitiveSet, columns: Sequence[str] = ()) -> list[Node]:
    """`columns` names a stock set's arguments, by position, where their own names do not match."""
    translator = Translator(pset)
    weighted = translator.ours and pset.leaves.weight_distribution is not None
    # In a typed set, a function of truth values may compute the same as one of numbers, and gives way to it.
    names = sorted(translator.operators, key=lambda name: pset.mapping[name].ret is pset.ret)
    own = {translator.operators[name].function: name for name in names}
    by_name = {column.name: column for column in translator.columns}
    if not translator.ours and len(columns) == len(by_name):
        by_name = dict(zip(columns, translator.columns, strict=True)) | by_name

    def has(name: str) -> bool:
        return OPERATORS[name].function in own

    def leaf(node: Node) -> list[Node]:
        if not isinstance(node, Variable):
            return [node]
        if node.column.name not in by_name:
            raise ValueError(f"The primitive set has no column {node.column.name!r}.")
        return [Variable(by_name[node.column.name], 1.0 if weighted else None)]

    def branch(node: Node, *children: list[Node]) -> list[Node]:
        first, last = children[0], children[-1]
        mul = OPERATORS["mul"]
        if node.name == "neg" and not has("neg"):
            return branch(mul, [Constant(-1.0)], first)
        if all(len(child) == 1 and type(child[0]) is Constant for child in children):
            value = float(node.function(*(child[0].number for child in children)))
            if math.isfinite(value):
                return [Constant(value, all(child[0].fixed for child in children))]
        if node.name == "div" and not has("div") and type(last[0]) is Constant and last[0].number:
            return branch(mul, [Constant(1 / last[0].number)], first)
        if node.name == "sqrt" and first[0] == OPERATORS["abs"] and protected_sqrt in own:
            return [PROTECTED_SQRT, *first[1:]]
        if node.name == "sqrt" and not has("sqrt") and has("pow"):
            return [OPERATORS["pow"], *first, Constant(0.5, fixed=True)]
        exponent = last[0].number if node.name == "pow" and type(last[0]) is Constant else 0
        degree = int(exponent) if exponent in _REPEATED_PRODUCTS else {"square": 2, "cube": 3}.get(node.name)
        if degree and node.function not in own:
            if has("mul") and (len(first) == 1 or not has("pow")) and len(first) * degree <= MAX_NODES:
                return [mul] * (degree - 1) + first * degree
            if has("pow"):
                return [OPERATORS["pow"], *first, Constant(degree, fixed=True)]
        if node.name == "mul" and weighted and type(first[0]) is Constant:
            # A factor goes into the weight of the first variable of the product.
            lead = next(
                i for i, inner in enumerate(last) if not inner.arity or inner.name not in ("mul", "div")
            )
            if not last[lead].arity and not last[lead].fixed:
                return [
                    *last[:lead],
                    last[lead].with_number(first[0].number * last[lead].number),
                    *last[lead + 1 :],
                ]
        if node.name == "sub" and not has("sub") and has("add"):
            return [OPERATORS["add"], *first, *branch(OPERATORS["neg"], last)]
        return [node, *(inner for child in children for inner in child)]

    tree = fold(holding(written, lambda _: False), leaf, branch)
    if translator.ours:
        return [
            pset.mapping[own[node.function]] if node.arity and node.function in own else node for node in tree
        ]
    return [_stock_node(node, pset, own) for node in tree]


def _stock_node(node: Node, pset: PrimitiveSet, own: dict[Function, str]) -> Node:
    if isinstance(node, Variable):
        return pset.mapping[pset.arguments[node.column.position]]
    if node.arity:
        function = node.function if node.function in own else _PROTECTED.get(node.name)
        if function not in own:
            raise ValueError(f"The primitive set has no function that computes {node.name}.")
        return pset.mapping[own[function]]
    for terminal in pset.terminals[pset.ret]:
        if isinstance(terminal, gp.MetaEphemeral):
            return with_number(object.__new__(terminal), node.number)
    return gp.Terminal(node.number, False, pset.ret)
