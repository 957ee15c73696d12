"""Symbolic regression with fitted constants, as plugins for DEAP.

The public names are in `__init__.pyi`. They are imported on first use, so that `deap-conls --help`
need not load sympy and Numba.
"""

from collections.abc import Mapping

from lazy_loader import attach_stub

__version__ = "0.1.0"
__getattr__, __dir__, __all__ = attach_stub(__name__, __file__)

# A mapping has no docstring of its own, and the reference looks for one here.
forms: Mapping[str, str]
"""The curves that are often cited, as a read-only mapping from a name to a formula in `x`.

Each has its usual parameter names, so `forms["michaelis_menten"]` is `"Vmax*x/(Km + x)"`. Pass one to
`fit_formula`, where `x` stands for the table's only input, or pass the whole mapping to `compare_formulas`.
The manual's page on known forms lists them all.
"""
