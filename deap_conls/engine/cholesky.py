"""Cholesky factorization of the small matrices of the normal equations."""

import math

import numpy as np

from .machine.compilation import kernel, subroutine
from .machine.instructions import aligned_empty
from .machine.signatures import Floats, FloatTable
from .machine.simd import LANES, address_of, load, multiply_add, store


@kernel
def padded_matrix(size: int) -> FloatTable:
    """Zeros, with rows that are whole vectors."""
    width = -(-size // LANES) * LANES
    memory = aligned_empty(size * width)
    for i in range(len(memory)):
        memory[i] = 0.0
    return memory.reshape((size, width))


@subroutine
def factorize(matrix: FloatTable, diagonal: Floats, upper: FloatTable) -> bool:
    """Write U, where UᵀU = matrix + diag(diagonal), for as many rows as `diagonal` has entries.

    Further columns come out multiplied by U⁻ᵀ, which is the first half of a solve. Entries left
    of the diagonal are meaningless. Returns False if the matrix is not positive definite.
    """
    width = matrix.shape[1]
    source, target = address_of(matrix), address_of(upper)
    for j in range(len(diagonal)):
        first = j - j % LANES
        for column in range(first, width, LANES):
            entries = load(source + 8 * (j * width + column))
            for k in range(j):
                entries = multiply_add(-upper[k, j], load(target + 8 * (k * width + column)), entries)
            store(target + 8 * (j * width + column), entries)
        pivot = upper[j, j] + diagonal[j]
        if not pivot > 0:
            return False
        root = math.sqrt(pivot)
        for column in range(first, width, LANES):
            at = target + 8 * (j * width + column)
            store(at, load(at) * (1 / root))
        upper[j, j] = root
    return True


@kernel
def triangular_problem(gram: FloatTable) -> FloatTable:
    """The Jacobian after a rotation of the rows that takes the residuals to (|r|, 0, 0, ...).

    It has one row more than columns, and the same JᵀJ and Jᵀr as the whole Jacobian. A last row
    and column of zeros are added for MINPACK, whose results otherwise depend on stray memory
    when parameters are redundant.
    """
    size = len(gram)
    matrix, upper = padded_matrix(size), padded_matrix(size)
    norms, ridge = np.empty(size), np.empty(size)
    for i in range(size):
        norm = math.sqrt(gram[i - 1, i - 1])
        norms[i] = norm if 0 < norm < math.inf else 0.0
    for i in range(size):
        for j in range(size):
            if norms[i] and norms[j]:
                matrix[i, j] = gram[i - 1, j - 1] / norms[i] / norms[j]
    result = np.empty((size + 1, size))
    for i in range(size + 1):
        for j in range(size):
            result[i, j] = 0.0
    for amount in (1e-14, 1e-11, 1e-8):
        for i in range(size):
            ridge[i] = amount
        if factorize(matrix, ridge, upper):
            for i in range(size):
                for j in range(max(i, 1), size):
                    result[i, j - 1] = upper[i, j] * norms[j]
            break
    return result
