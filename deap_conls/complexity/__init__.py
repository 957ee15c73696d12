"""Complexity measures (thesis 4.1). Each takes an individual or a `Model`."""

from .response import functional, order_of_nonlinearity
from .semantic import recursive
from .structure import length, variables, visitation_length
from .symbols import symbol_analysis, symbol_frequencies, variable_frequencies

__all__ = [
    "functional",
    "length",
    "order_of_nonlinearity",
    "recursive",
    "symbol_analysis",
    "symbol_frequencies",
    "variable_frequencies",
    "variables",
    "visitation_length",
]
