"""Primitive sets with the thesis's leaves: a constant, and a weighted variable."""

import keyword
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from deap import gp

from ..data.tables import column_names
from .functions import BUILT_IN, Function, by_function_name, find_function, listed_functions
from .limits import ArgumentLimits, NestingLimits, limits_for
from .nodes import Column, Constant, Operator, Variable, operator_node
from .randomness import generator

ARITHMETIC = ("add", "sub", "mul", "div")


def make_columns(names: Sequence[str], taken: Iterable[str] = ()) -> tuple[Column, ...]:
    """Columns whose identifier is their name wherever that is safe in Python source."""
    reserved = {*BUILT_IN, *taken, *keyword.kwlist}
    safe = re.compile(r"(?!ARG\d+$)[A-Za-z][A-Za-z0-9_]*").fullmatch
    return tuple(
        Column(i, name, name if safe(name) and name not in reserved else f"ARG{i}")
        for i, name in enumerate(names)
    )


@dataclass(frozen=True)
class Leaves:
    """Draws new leaves."""

    columns: tuple[Column, ...]
    constant_range: tuple[float, float]
    weight_distribution: tuple[float, float] | None
    scales: tuple[float, ...]

    def constant(self) -> Constant:
        return Constant(generator().uniform(*self.constant_range))

    def variable(self) -> Variable:
        return self.weighted(generator().choice(self.columns))

    def weighted(self, column: Column) -> Variable:
        if self.weight_distribution is None:
            return Variable(column)
        return Variable(column, generator().gauss(*self.weight_distribution) / self.scales[column.position])


class WeightedPrimitiveSet(gp.PrimitiveSet):
    """A DEAP set with two terminal symbols, however many columns there are."""

    def __init__(self, operators: Sequence[Operator], leaves: Leaves, frequencies: dict[str, float]) -> None:
        super().__init__("MAIN", 0)
        self.leaves = leaves
        self.frequencies = frequencies
        self.columns = tuple(column.name for column in leaves.columns)
        self.arguments = [column.identifier for column in leaves.columns]
        self.ins = [object] * len(self.columns)
        # A parsed formula may use any built-in function, and must still compile.
        self.context.update(BUILT_IN)
        for operator in operators:
            self._add(operator)
            self.context[operator.name] = operator.function
            self.prims_count += 1
        self._add_leaf_factories()

    def _add_leaf_factories(self) -> None:
        for name, draw in (("constant", self.leaves.constant), ("variable", self.leaves.variable)):
            if self.frequencies.get(name, 1) > 0:
                # DEAP instantiates a terminal only if its type is exactly MetaEphemeral.
                factory = gp.MetaEphemeral(name, draw)
                factory.__new__ = staticmethod(lambda cls: cls.func())
                del gp.MetaEphemeral.cache[id(factory)]
                self._add(factory)
                self.terms_count += 1

    def __getstate__(self) -> dict[str, object]:
        kept = [t for t in self.terminals[object] if t.name not in ("constant", "variable")]
        return self.__dict__ | {
            "terminals": {object: kept},
            "terms_count": len(kept),
            "mapping": {k: v for k, v in self.mapping.items() if k not in ("constant", "variable")},
        }

    def __setstate__(self, state: dict[str, object]) -> None:
        self.__dict__.update(state)
        self._add_leaf_factories()


def primitive_set(
    columns: int | Iterable[object],
    functions: Iterable[str | Function] = ARITHMETIC,
    *,
    frequencies: Mapping[str, float] | None = None,
    weighted: bool = True,
    constant_range: tuple[float, float] = (-20.0, 20.0),
    weight_distribution: tuple[float, float] = (1.0, 1.0),
    scales: Iterable[float] | None = None,
    nesting_limits: NestingLimits | None = None,
    argument_limits: ArgumentLimits | None = None,
) -> WeightedPrimitiveSet:
    """Make a DEAP primitive set whose leaves are constants and weighted variables.

    Parameters
    ----------
    columns
        The names of the columns, which may be any text, or their number, for the names `x0`, `x1` and so on.
    functions
        The functions of the inner nodes: names such as `"exp"`, symbols such as `"+"` and `"^"`, or functions
        from `define_function`.
    frequencies
        How often each symbol is drawn, relative to the others, by function name and for `"constant"` and
        `"variable"`. Each is 1 by default, and 0 turns a symbol off.
    weighted
        Whether each variable has a weight, which is fitted like a constant, so that `2.5*x` is one node.
    constant_range
        The range from which new constants are drawn uniformly.
    weight_distribution
        The mean and the standard deviation of the normal distribution from which new weights are drawn.
    scales
        A typical size for each column, such as `X.abs().mean()`, by which its new weights are divided.
    nesting_limits
        How deeply other functions may be nested inside a function. For example,
        `{"sin": {"sin": 0, "exp": 1}}` allows no sin inside a sin, and there no exp inside another exp.
    argument_limits
        The most nodes in each argument of a function, as in `{"exp": 3}`. A tuple has a limit for each
        argument, where `"constant"` allows only a number and None allows anything, as in
        `{"pow": (None, "constant")}`.

    Returns
    -------
    PrimitiveSet
        The set, whose `columns` has the names. This package's operators keep its limits, but DEAP's do not
        know them.

    Examples
    --------
    >>> primitive_set(["flow rate", "T"], ("add", "mul", "exp")).columns
    ('flow rate', 'T')
    """
    names = column_names(columns)
    if not names:
        raise ValueError("A primitive set needs at least one column.")
    chosen = {f.name: f for f in map(find_function, listed_functions(functions))}
    frequencies = by_function_name(frequencies)
    nesting, arguments = by_function_name(nesting_limits), by_function_name(argument_limits)
    for name in (*frequencies, *nesting, *arguments):
        if name not in (*chosen, "constant", "variable"):
            raise ValueError(f"{name!r} is not among the chosen functions: {', '.join(chosen)}.")
    for name, frequency in frequencies.items():
        if not 0 <= frequency < math.inf:
            raise ValueError(f"The frequency of {name!r} must be 0 or more, not {frequency!r}.")
    if frequencies.get("constant") == 0 and frequencies.get("variable") == 0:
        raise ValueError("Trees need leaves: 'constant' and 'variable' cannot both be turned off.")
    if not all(map(math.isfinite, (*constant_range, *weight_distribution))):
        raise ValueError("constant_range and weight_distribution must be finite.")
    sizes = (1.0,) * len(names) if scales is None else tuple(map(float, scales))
    if len(sizes) != len(names) or not all(1e-300 < size < math.inf for size in sizes):
        raise ValueError(f"scales needs a positive number for each of the {len(names)} columns.")
    operators = [
        operator_node(function, limits_for(function, nesting, arguments))
        for name, function in chosen.items()
        if frequencies.get(name, 1) > 0
    ]
    leaves = Leaves(
        make_columns(names, chosen), constant_range, weight_distribution if weighted else None, sizes
    )
    return WeightedPrimitiveSet(operators, leaves, frequencies)
