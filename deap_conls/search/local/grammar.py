"""The local search's edits, derived from how each function behaves, and its trees to and from ours."""

from collections.abc import Iterator, Sequence
from functools import cache

import numpy as np

from ...engine.local import edits, structure
from ...engine.local.structure import NO_LIMIT, ONLY_A_CONSTANT, PRODUCT, QUOTIENT, SUM
from ...engine.machine.rules import library_for
from ...fitting.criterion import function_cost
from ...trees.encoding import CONSTANT, FIXED_CONSTANT, RECORD, WEIGHTED_VARIABLE
from ...trees.functions import BUILT_IN, MAX_ARITY, Function
from ...trees.nodes import OPERATORS, Column, Constant, Node, Operator, Variable, fold, operator_node

_FIRST = tuple(BUILT_IN[name] for name in ("add", "mul", "div", "square"))
# Signs are in the factors, so these need no nodes.
_SIGNS = (BUILT_IN["sub"], BUILT_IN["neg"])
_IMPLIED = {"sub": ("add",), "pow": ("square", "cube"), "mul": ("square",)}
_PROBES = np.array([0.23, 0.37, 0.61])
_OTHER_ARGUMENT = 1.01
# In radians across an argument's range: part of a slope, about half a period, and more than one.
_ANGLES = (1.0, 3.5, 8.0)
# Factors on an argument of size 1. They give a gentle bend, a bell that falls to 5% at the ends of the range,
# and a step that takes about half of the range.
_GENTLE_GAIN, _BELL_GAIN, _STEP_GAIN = 0.7, -12.0, 4.0
Record = tuple[int, int, int, int, float]


class _Behaviour:
    """What a function does to one argument while the others are constant, read off its values."""

    def __init__(self, function: Function, slot: int) -> None:
        def f(u: np.ndarray, other: float = _OTHER_ARGUMENT) -> np.ndarray:
            return function(*(u if k == slot else np.full(len(u), other) for k in range(function.arity)))

        def is_constant(values: np.ndarray) -> bool:
            return bool(np.ptp(values) <= 1e-9 * np.abs(values).max())

        with np.errstate(all="ignore"):
            here, mirrored, ratios = f(_PROBES), f(-_PROBES), f(7 * _PROBES) / f(_PROBES)
            self.is_power = is_constant(ratios) and ratios[0] > 0
            self.degree = round(float(np.log(ratios[0]) / np.log(7)), 9) if self.is_power else 0.0
            self.is_logarithmic = is_constant(f(7 * _PROBES) - here)
            self.is_exponential = is_constant(f(_PROBES + 1) / here)
            self.is_periodic = bool(np.allclose(f(_PROBES + 2 * np.pi), here, rtol=1e-9, atol=0))
            self.is_symmetric = bool(np.allclose(np.abs(mirrored), np.abs(here)))
            self.crosses_zero = bool(np.isfinite(f(np.array([-0.3, 0.0]))).all())
            self.is_odd = bool(np.allclose(mirrored, -here))
            self.is_linear = self.degree == 1 and self.is_odd

    def starts(self) -> Iterator[tuple[int, float]]:
        """The forms and gains with which a subtree enters."""
        if self.is_periodic:
            yield from ((edits.SPANNING, angle) for angle in _ANGLES)
            if self.is_odd:  # a phase turns it into its even twin
                yield edits.CENTRED, _ANGLES[1]
        elif self.is_power or self.is_logarithmic:
            yield from ((edits.PLAIN, 1.0), (edits.RAISED, 1.0))
            if self.crosses_zero:
                yield edits.CENTRED, 1.0
            elif self.degree < 1:
                yield edits.RAISED_SQUARE, 1.0
        else:
            yield edits.PLAIN, _GENTLE_GAIN
            if not self.is_symmetric:
                yield edits.PLAIN, -1.0
            # An exponential takes no shift, but has a place and a width in the square of one.
            yield (edits.CENTRED_SQUARE, _BELL_GAIN) if self.is_exponential else (edits.CENTRED, _STEP_GAIN)


_behaviour = cache(_Behaviour)


def _traits(function: Function, is_allowed: bool) -> list[float]:
    behaviours = [_behaviour(function, slot) for slot in range(function.arity)]
    fitted = sum(1 << slot for slot, behaviour in enumerate(behaviours) if not behaviour.is_power)
    is_unary, first = function.arity == 1, behaviours[0]
    # Waves and free exponents bend into almost anything, and count as one node more.
    size = 2 if first.is_periodic or function.name == "pow" else 1
    fitted = 0b10 if function.name == "add" else fitted
    return [
        is_allowed,
        function.arity,
        size,
        fitted,
        first.degree if is_unary else 0.0,
        first.is_logarithmic and is_unary,
        function_cost(function.name),
    ]


class Language:
    """A space of formulas as the local search sees it."""

    def __init__(self, operators: Sequence[Operator], columns: Sequence[Column], max_length: int) -> None:
        given = {operator.function: operator.limits for operator in operators}
        names = {function.name for function in given}
        implied = [name for function, others in _IMPLIED.items() if function in names for name in others]
        allowed = [*given, *(BUILT_IN[name] for name in implied)]
        self.functions = [f for f in dict.fromkeys((*_FIRST, *allowed, BUILT_IN["sqrt"])) if f not in _SIGNS]
        self.columns, self.codes = columns, {f: code for code, f in enumerate(self.functions)}
        library = library_for(function.code for function in self.functions)
        self.library = library._replace(rules=library.rules[[function.code for function in self.functions]])

        nesting = np.full((len(self.functions),) * 2, NO_LIMIT)
        arguments = np.full((len(self.functions), MAX_ARITY), NO_LIMIT)
        for code, function in enumerate(self.functions):
            if limits := given.get(function):
                for inner, other in enumerate(self.functions):
                    nesting[code, inner] = dict(limits.nesting).get(other.name, NO_LIMIT)
                for slot, most in enumerate(limits.arguments):
                    arguments[code, slot] = ONLY_A_CONSTANT if most == "constant" else most or NO_LIMIT
        if names.isdisjoint(("square", "pow")):
            # A square will be written as a product, which doubles its argument, so few can be nested.
            nesting[structure.SQUARE, structure.SQUARE] = 1
        wraps = [
            (code, slot, _OTHER_ARGUMENT, form, gain)
            for code, function in enumerate(self.functions)
            for slot in range(function.arity)
            if function in allowed and code != SUM and arguments[code, slot] != ONLY_A_CONSTANT
            if not _behaviour(function, slot).is_linear
            for form, gain in _behaviour(function, slot).starts()
            if form < edits.RAISED or _FIRST[SUM] in allowed
            if form < edits.CENTRED_SQUARE or _FIRST[structure.SQUARE] in allowed
        ]
        self.grammar = structure.Grammar(
            np.array([_traits(function, function in allowed) for function in self.functions], float),
            np.array(wraps, float).reshape(-1, edits.GAIN + 1),
            nesting,
            arguments,
            bool(nesting.min() < NO_LIMIT),
            max_length,
        )

    def pack(self, tree: Sequence[Node]) -> bytes | None:
        """The tree without the offset that is solved for, or None if it is a constant or has a function from outside."""
        if any(n.arity and n.function not in self.codes and n.function not in _SIGNS for n in tree):
            return None
        records = fold(tree, _packed_leaf, self._packed_branch)
        records = _without_offset(records) if self.grammar.has_offset else records
        return None if _is_number(records) else np.array(records, RECORD).tobytes()

    def _packed_branch(self, node: Node, *children: list[Record]) -> list[Record]:
        first, last = children[0], children[-1]
        if all(map(_is_number, children)):
            return [(CONSTANT, 0, 0, 0, float(node.function(*(child[0][-1] for child in children))))]
        if node.name == "neg":
            return _times(first, -1.0)
        if node.name == "mul" and (_is_number(first) or _is_number(last)):
            number, other = (first, last) if _is_number(first) else (last, first)
            return _times(other, number[0][-1])
        if node.name == "div" and _is_number(last) and last[0][-1]:
            return _times(first, 1 / last[0][-1])
        if node.name in ("add", "sub"):
            terms = sorted((first, _times(last, -1.0) if node.name == "sub" else last), key=_is_number)
            return [(SUM, 2, 0, 0, 1.0), *terms[0], *terms[1]]
        return [(self.codes[node.function], node.arity, 0, 0, 1.0), *(r for child in children for r in child)]

    def unpack(self, packed: bytes) -> list[Node]:
        """The formula up to its scale and offset, with a number wherever one is fitted and nowhere else."""
        # Each entry has a factor, the tree that it multiplies, and whether the factor is fitted.
        stack: list[tuple[float, list[Node], bool]] = []
        for code, arity, is_fitted, column, factor in np.frombuffer(packed, RECORD)[::-1].tolist():
            children = [stack.pop() for _ in range(arity)]
            if code < 0:
                leaf = Variable(self.columns[column]) if code == WEIGHTED_VARIABLE else Constant(1.0, True)
                stack.append((factor, [leaf], code != FIXED_CONSTANT and is_fitted))
            else:
                moved_out, tree = self._unpacked_branch(self.functions[code], children)
                stack.append((factor * moved_out, tree, is_fitted))
        return stack[0][1]

    def _unpacked_branch(
        self, function: Function, children: list[tuple[float, list[Node], bool]]
    ) -> tuple[float, list[Node]]:
        """The factor that moves out of a function, and what stays."""
        sizes, code = [1.0] * len(children), self.codes[function]
        varying = sum(type(child[0]) is not Constant for _, child, _ in children)
        if code == SUM:
            sizes = [children[0][0] or 1.0] * 2
        for slot, (factor, child, _) in enumerate(children):
            is_alone = varying == 1 and type(child[0]) is not Constant
            if code in (PRODUCT, QUOTIENT) or (is_alone and _behaviour(function, slot).is_power):
                sizes[slot] = (factor if code in (PRODUCT, QUOTIENT) else abs(factor)) or 1.0
        kept = [factor / size for (factor, _, _), size in zip(children, sizes, strict=True)]
        tree: list[Node] = [operator_node(function, None)]
        for factor, (_, child, is_fitted) in zip(kept, children, strict=True):
            number = Constant(factor, not is_fitted)
            is_plain = factor == 1 and not is_fitted
            tree += (
                [number]
                if type(child[0]) is Constant
                else child
                if is_plain
                else [OPERATORS["mul"], number, *child]
            )
        if code == SUM or all(size == 1 for size in sizes):
            return sizes[0], tree
        inside = [abs(k) if size != 1 else k for k, size in zip(kept, sizes, strict=True)]
        return float(function(*np.multiply(inside, sizes)) / function(*inside)), tree


def _packed_leaf(leaf: Node) -> list[Record]:
    if isinstance(leaf, Variable):
        return [(WEIGHTED_VARIABLE, 0, 0, leaf.column.position, leaf.weight)]
    return [(CONSTANT, 0, 0, 0, leaf.number)]


def _is_number(records: list[Record]) -> bool:
    return records[0][0] == CONSTANT


def _times(records: list[Record], factor: float) -> list[Record]:
    code, arity, is_fitted, column, number = records[0]
    return [(code, arity, is_fitted, column, number * factor), *records[1:]]


def _without_offset(records: list[Record]) -> list[Record]:
    if records[0][0] != SUM:
        return records
    second, missing = 1, 1
    while missing:
        second, missing = second + 1, missing + records[second][1] - 1
    first = _without_offset(records[1:second])
    if _is_number(records[second:]):
        return _times(first, records[0][-1])
    return [records[0], *first, *_without_offset(records[second:])]
