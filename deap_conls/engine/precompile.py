"""Fills the kernels' cache, backwards from a share of their list: `python -m deap_conls.engine.precompile 1`."""

import gc
import sys

from . import batches, cuts, dominance, intervals  # noqa: F401 (importing them lists their kernels)
from .local import climb  # noqa: F401
from .machine.compilation import KERNELS

if __name__ == "__main__":
    gc.disable()
    for kernel in reversed(KERNELS[: round(float(sys.argv[1]) * len(KERNELS))]):
        kernel.load()
