"""Loads the kernels before a fit's clock matters."""

import time
from functools import cache

from ..evolution.nsga2 import eaNSGA2
from ..evolution.toolbox import make_toolbox
from ..fitting.warm_up import load_kernels
from ..trees.randomness import seeded

_LONGEST_LOAD = 3.0


@cache
def _run_every_kernel() -> None:
    x, y = [1.0, 2.0, 4.0, 5.0], [3.0, 1.0, 2.0, 7.0]
    load_kernels()
    toolbox = make_toolbox(x, y, max_length=7, complexity="length", solver="compiled", pole_penalty=2)
    with seeded(0):
        eaNSGA2(toolbox.population(n=4), toolbox, 1, 0, 1)


def seconds_spent_compiling() -> float:
    """Numba compiles once after installation, which should not use up the first fit's time."""
    started = time.monotonic()
    _run_every_kernel()
    seconds = time.monotonic() - started
    return seconds if seconds > _LONGEST_LOAD else 0.0
