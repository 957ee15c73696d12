"""What the operators need to know of a primitive set, ours or DEAP's own."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import repeat
from typing import NamedTuple
from weakref import WeakKeyDictionary

from deap import gp

from ..trees.nodes import Node, PrimitiveSet, Variable
from ..trees.primitive_sets import WeightedPrimitiveSet
from ..trees.randomness import generator
from ..trees.stock import holds_number


class Symbol(NamedTuple):
    """A function, or a kind of leaf: all constants are one symbol, and so are all variables."""

    name: str
    arity: int
    frequency: float
    make: Callable[[], Node]


def _any_of(options: Sequence[Node]) -> Node:
    option = generator().choice(options) if len(options) > 1 else options[0]
    return option() if type(option) is gp.MetaEphemeral else option


def draw(symbols: Sequence[Symbol]) -> Symbol:
    point = generator().random() * sum([symbol.frequency for symbol in symbols])
    for symbol in symbols:
        point -= symbol.frequency
        if point < 0:
            break
    return symbol


class Grammar:
    def __init__(self, pset: PrimitiveSet) -> None:
        for primitive in pset.primitives[pset.ret]:
            if not all(issubclass(pset.ret, kind) for kind in primitive.args):
                raise ValueError(
                    f"Our operators know no types, and {primitive.name!r} takes another type than it returns. "
                    "Use DEAP's operators with a typed set."
                )
        ours = isinstance(pset, WeightedPrimitiveSet)
        frequencies = pset.frequencies if ours else {}
        self.size = (pset.prims_count, pset.terms_count)
        self.arguments = set(pset.arguments)
        self.functions = [
            Symbol(p.name, p.arity, frequencies.get(p.name, 1.0), repeat(p).__next__)
            for p in pset.primitives[pset.ret]
        ]
        kinds: dict[str, list[Node]] = {}
        for terminal in pset.terminals[pset.ret]:
            is_factory = isinstance(terminal, gp.MetaEphemeral)
            own_name = terminal.name if ours and terminal.name == "variable" else "constant"
            kinds.setdefault(own_name if is_factory else self.name_of(terminal), []).append(terminal)
        self.leaves = [
            Symbol(name, 0, frequencies.get(name, 1.0), partial(_any_of, k)) for name, k in kinds.items()
        ]
        if not self.leaves:
            raise ValueError("The primitive set has no terminals.")
        self.by_name = {symbol.name: symbol for symbol in self.functions + self.leaves}
        self.arities = sorted({symbol.arity for symbol in self.functions})
        self.has_limits = any(getattr(p, "limits", None) for p in pset.primitives[pset.ret])

    def name_of(self, node: Node) -> str:
        if node.arity:
            return node.name
        is_variable = isinstance(node, Variable) or (not holds_number(node) and node.value in self.arguments)
        return "variable" if is_variable else "constant"

    def capacity(self, depth: int, cap: int) -> int:
        """The most nodes in a tree of this depth, or `cap` if that is less."""
        widest = self.arities[-1] if self.arities else 0
        if widest < 2:
            return min(depth if widest else 1, cap)
        return min((widest ** min(depth, 64) - 1) // (widest - 1), cap)


_grammars: WeakKeyDictionary[PrimitiveSet, Grammar] = WeakKeyDictionary()


def grammar_of(pset: PrimitiveSet) -> Grammar:
    grammar = _grammars.get(pset)
    if grammar is None or grammar.size != (pset.prims_count, pset.terms_count):
        grammar = _grammars[pset] = Grammar(pset)
    return grammar
