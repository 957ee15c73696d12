"""Immutable, hashable, picklable nodes for `gp.PrimitiveTree`.

DEAP shares nodes between clones, so a node is replaced and never edited. Each carries its record
for the kernels in `packed`, which makes encoding a tree one `bytes.join`.
"""

import zlib
from collections.abc import Callable, Sequence
from functools import cache
from operator import attrgetter
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np
from deap import gp

from .encoding import CONSTANT, FIXED_CONSTANT, PLAIN_VARIABLE, RECORD_BYTES, WEIGHTED_VARIABLE, pack_record
from .functions import BUILT_IN, Function

# Trees may hold DEAP's own nodes beside ours.
Node: TypeAlias = gp.Primitive | gp.Terminal
Nodes = tuple[Node, ...]
Tree: TypeAlias = gp.PrimitiveTree
PrimitiveSet: TypeAlias = gp.PrimitiveSetTyped
T = TypeVar("T")


class Column(NamedTuple):
    position: int
    name: str
    identifier: str  # its name in the Python source that `gp.compile` builds


class Limits(NamedTuple):
    """What may stand beneath a function."""

    nesting: tuple[tuple[str, int], ...]
    arguments: tuple[int | str | None, ...]


class Operator(gp.Primitive):
    """A function node. It carries its own limits, because crossover is given no primitive set."""

    __slots__ = ("function", "limits", "packed")
    function: Function
    limits: Limits | None
    packed: bytes

    def __init__(self, function: Function, limits: Limits | None) -> None:
        self.function = function
        self.limits = limits
        super().__init__(function.name, [object] * function.arity, object)
        # The number tells functions apart in a way that is the same in every process.
        salt = zlib.crc32(function.name.encode())
        self.packed = pack_record(function.code, function.arity, limits is not None, 0, salt)

    def __setattr__(self, name: str, value: object) -> None:
        if hasattr(self, "packed"):
            raise AttributeError("Nodes are immutable: replace the node in its tree.")
        super().__setattr__(name, value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Operator) and self.function is other.function

    def __hash__(self) -> int:
        return hash(self.name)

    def __reduce__(self) -> tuple[object, ...]:
        return operator_node, (self.function, self.limits)

    def __repr__(self) -> str:
        return self.name


@cache
def operator_node(function: Function, limits: Limits | None) -> Operator:
    return Operator(function, limits)


OPERATORS = {name: operator_node(function, None) for name, function in BUILT_IN.items()}


def _read_only(slot: str) -> Any:
    """A property that calls no Python function, since a search reads these millions of times."""
    return property(attrgetter(slot))


class Leaf(gp.Terminal):
    """A terminal with one number, which CO-NLS fits unless the leaf is `fixed`."""

    __slots__ = ("_fixed", "_number", "packed")
    _fixed: bool
    _number: float
    packed: bytes
    arity = 0
    ret = object
    number: float = _read_only("_number")
    fixed: bool = _read_only("_fixed")

    @property
    def name(self) -> str:
        return self.format()

    def with_number(self, number: float, fixed: bool = False) -> "Leaf":
        raise NotImplementedError

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Leaf) and self.__reduce__() == other.__reduce__()

    def __hash__(self) -> int:
        return hash(self.__reduce__()[1])

    def __repr__(self) -> str:
        return self.format()


class Constant(Leaf):
    __slots__ = ()

    def __init__(self, number: float, fixed: bool = False) -> None:
        self._number = number = float(number)
        self._fixed = fixed
        self.packed = pack_record(FIXED_CONSTANT if fixed else CONSTANT, 0, 0, 0, number)

    @property
    def value(self) -> float:
        return self._number

    def with_number(self, number: float, fixed: bool = False) -> "Constant":
        return Constant(number, fixed)

    def format(self) -> str:
        return repr(self._number)

    def __reduce__(self) -> tuple[object, ...]:
        return Constant, (self._number, self._fixed)


class Variable(Leaf):
    """`weight * variable` as one node. Without a weight it is the plain variable."""

    __slots__ = ("_column",)
    column: Column = _read_only("_column")
    weight: float = _read_only("_number")

    def __init__(self, column: Column, weight: float | None = None) -> None:
        self._column = column
        self._fixed = weight is None
        self._number = number = 1.0 if weight is None else float(weight)
        code = PLAIN_VARIABLE if weight is None else WEIGHTED_VARIABLE
        self.packed = pack_record(code, 0, 0, column[0], number)

    @property
    def value(self) -> str:
        """The label that `gp.graph` shows."""
        return self._column.name if self._fixed else f"{self._number!r}*{self._column.name}"

    def with_number(self, number: float, fixed: bool = False) -> "Variable":
        return Variable(self._column, number)

    def format(self) -> str:
        identifier = self._column.identifier
        return identifier if self._fixed else f"{self._number!r}*{identifier}"

    def __reduce__(self) -> tuple[object, ...]:
        return Variable, (self._column, None if self._fixed else self._number)


def refitted_leaves(leaves: Sequence[Leaf], records: np.ndarray, numbers: np.ndarray) -> list[Leaf]:
    """`with_number` for many free leaves, given their records, in a third of the time.

    A fit makes a new leaf for each number, and constructors would cost as much as its arithmetic.
    """
    records = records.copy()
    records["number"] = numbers
    packs = records.view(f"V{RECORD_BYTES}").tolist()
    new = object.__new__
    results = []
    for leaf, number, packed in zip(leaves, numbers.tolist(), packs, strict=True):
        if isinstance(leaf, Variable):
            twin: Leaf = new(Variable)
            twin._column = leaf._column  # type: ignore[attr-defined]
        else:
            twin = new(Constant)
        twin._fixed = False
        twin._number = number
        twin.packed = packed
        results.append(twin)
    return results


def fold(tree: Sequence[Node], leaf: Callable[[Node], T], branch: Callable[..., T]) -> T:
    """Reduce a prefix-order tree without recursion: `branch(node, *results of its children)`."""
    stack: list[T] = []
    push, pop = stack.append, stack.pop
    for node in reversed(tree):
        if not (arity := node.arity):
            push(leaf(node))
        elif arity == 2:
            push(branch(node, pop(), pop()))
        elif arity == 1:
            push(branch(node, pop()))
        else:
            push(branch(node, *[pop() for _ in range(arity)]))
    return stack[0]


def subtree_end(tree: Sequence[Node], start: int) -> int:
    missing = 1
    while missing:
        missing += tree[start].arity - 1
        start += 1
    return start


def levels(tree: Sequence[Node]) -> list[int]:
    """The level of each node; the root's is 1."""
    pending = [1]
    result = []
    for node in tree:
        level = pending.pop()
        result.append(level)
        if node.arity:
            pending += [level + 1] * node.arity
    return result


def depth(tree: Sequence[Node]) -> int:
    return max(levels(tree))
