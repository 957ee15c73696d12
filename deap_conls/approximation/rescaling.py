"""Keeps a formula within the range of single precision, as `3.8e26*(5e-31*m)**3.5` is and `3.4e-80*m**3.5` is not."""

import numpy as np

from ..trees.graphs import Graph, power, power_of, replaced, step, steps_of
from ..trees.nodes import Column
from .programs import exported_program
from .savings import scaled

_ORDINARY_SIZES = (1e-2, 1e2)


def is_in_range(graph: Graph, X: np.ndarray, dtype: str) -> bool:
    """Whether none of its numbers and steps is too large for the precision, or too small at all of these points."""
    program, limits = exported_program(graph), np.finfo(dtype)
    sizes = (float(np.fmax.reduce(np.abs(values), axis=None)) for values in program.run(program.numbers, X))
    return not any(size > float(limits.max) or 0 < size < float(limits.tiny) for size in sizes)


def rescaled(graph: Graph, X: np.ndarray) -> Graph:
    """With each input of an extreme size in a unit of its own, and all factors moved outwards as far as they go."""
    sizes = np.abs(X).max(axis=0)
    is_ordinary = (sizes == 0) | ((_ORDINARY_SIZES[0] < sizes) & (sizes < _ORDINARY_SIZES[1]))
    units = np.where(is_ordinary, 1.0, 10.0 ** np.round(np.log10(sizes)))
    apart = dict[Graph, tuple[float, Graph]]()  # each part as a factor and the rest

    def of(part: Graph) -> tuple[float, Graph]:
        if isinstance(part, Column):
            return float(units[part.position]), part
        return (part or 1.0, float(bool(part))) if isinstance(part, float) else apart[part]

    for own in steps_of(graph):
        (k, a), (m, b) = of(own.arguments[0]), of(own.arguments[-1])
        if own.name == "mul":
            apart[own] = k * m, b if a == 1.0 else a if b == 1.0 else step("mul", a, b)
        elif own.name == "div":
            apart[own] = float(np.divide(k, m)), a if b == 1.0 else step("div", a, b)
        elif own.name in ("add", "sub"):
            common = abs(m if scaled(a, 2.0) is not None else k) or 1.0
            apart[own] = common, step(own.function, _times(k / common, a), _times(m / common, b))
        elif raised := power_of(own):
            apart[own] = float(np.abs(k) ** raised[1]), power(_times(float(np.sign(k)), a), raised[1])
        else:
            apart[own] = 1.0, step(own.function, *(_times(*of(part)) for part in own.arguments))
    inputs = {part for own in steps_of(graph) for part in own.arguments if isinstance(part, Column)}
    in_units: dict[Graph, Graph] = {x: _times(float(1 / units[x.position]), x) for x in inputs}
    return replaced(_times(*of(graph)), in_units)


def _times(factor: float, graph: Graph) -> Graph:
    absorbing = scaled(graph, factor)
    return step("mul", factor, graph) if absorbing is None else absorbing
