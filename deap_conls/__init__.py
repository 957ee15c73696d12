"""Symbolic regression with fitted constants, as plugins for DEAP.

The public names are in `__init__.pyi`. They are imported on first use, so that `deap-conls --help`
need not load sympy and Numba.
"""

from lazy_loader import attach_stub

__version__ = "0.1.0"
__getattr__, __dir__, __all__ = attach_stub(__name__, __file__)
