"""The instruction set. An instruction is (operation, target, a, b) and works on a block of rows."""

import numpy as np

from .compilation import inlined
from .simd import address_of

# Rows in a block: enough to pay for decoding an instruction, few enough to stay in cache.
BLOCK = 128
BLOCK_BYTES = 8 * BLOCK

# FILL spreads the number at address a. The column operations read the data at offset a, and
# multiply by the number at address b, or by register b.
FILL, SCALE_COLUMN, MULTIPLY_COLUMN = range(3)
ADD, SUBTRACT, MULTIPLY, NEGATED_PRODUCT, DIVIDE, POWER, MINIMUM, MAXIMUM = range(3, 11)
NEGATE, SQRT, ABS, SIGN, EXP, LOG, SIN, COS, TAN, TANH, ATAN, ASIN = range(11, 23)
# EXTERNAL + n calls the n-th function that only NumPy or SciPy can compute.
EXTERNAL = 23


@inlined
def aligned_empty(size: int) -> np.ndarray:
    """Memory that starts on a cache line, so that no vector straddles two."""
    memory = np.empty(size + 8)
    skip = (-address_of(memory) % 64) // 8
    return memory[skip : skip + size]
