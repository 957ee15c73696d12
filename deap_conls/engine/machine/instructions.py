"""The instruction set. An instruction works on a block of rows.

It is (operation, target, a, b, factor of a, factor of b), all but the first being addresses. An
operand that is not positive is a column of the data, at minus that offset into the block.
"""

import numpy as np

from .compilation import inlined
from .simd import address_of

# Rows in a block: enough to pay for decoding an instruction, few enough to stay in cache.
BLOCK = 128
BLOCK_BYTES = 8 * BLOCK

OPERATION, TARGET, A, B, A_FACTOR, B_FACTOR = range(6)
# Only ADD applies the factors. LITERAL stands for a number in a rule, and never reaches a tape.
ADD, MULTIPLY, DIVIDE, LITERAL, POWER, MINIMUM, MAXIMUM = range(7)
SQRT, ABS, SIGN, EXP, LOG, SIN, COS, TAN, TANH, ATAN, ASIN = range(7, 18)
# LESS and EQUAL give 1 or 0. GATE gives b where a is not 0, and elsewhere 0 even if b is not finite.
LESS, EQUAL, GATE = range(18, 21)
# EXTERNAL + n calls the n-th function that only NumPy or SciPy can compute.
EXTERNAL = 21

# The first registers of every tape. SEED is the adjoint of the root.
SEED, ONES, ZERO, CENTRED, RESIDUAL = range(5)
RESERVED = 5


@inlined
def aligned_empty(size: int) -> np.ndarray:
    """Memory that starts on a cache line, so that no vector straddles two."""
    memory = np.empty(size + 8)
    skip = (-address_of(memory) % 64) // 8
    return memory[skip : skip + size]
