"""The normal equations, added up block by block so that the Jacobian is never stored."""

import math

import numpy as np

from .blocks import block_addresses
from .machine.compilation import inlined, kernel
from .machine.instructions import BLOCK_BYTES, aligned_empty
from .machine.interpreter import execute, fill
from .machine.simd import (
    LANES,
    VECTOR_BYTES,
    Vector,
    absolute,
    address_of,
    if_less,
    load,
    multiply_add,
    store,
    total,
)
from .machine.tape import CENTRED, RESIDUAL, SEED, ZERO, Tape, register
from .noise import RESIDUALS, ROOTS, Scaling
from .passes import copy_block

# Products are taken 4 x 4 columns at a time: 16 sums stay in registers, at 8 loads a step.
_TILE = 4
_ROW_BYTES = _TILE * VECTOR_BYTES
Four = tuple[Vector, Vector, Vector, Vector]


@inlined
def _load_four(at: int) -> Four:
    return load(at), load(at + VECTOR_BYTES), load(at + 2 * VECTOR_BYTES), load(at + 3 * VECTOR_BYTES)


@inlined
def _store_four(at: int, four: Four) -> None:
    store(at, four[0])
    store(at + VECTOR_BYTES, four[1])
    store(at + 2 * VECTOR_BYTES, four[2])
    store(at + 3 * VECTOR_BYTES, four[3])


@inlined
def _add_products(sums: Four, a: Vector, b: Four) -> Four:
    return (
        multiply_add(a, b[0], sums[0]),
        multiply_add(a, b[1], sums[1]),
        multiply_add(a, b[2], sums[2]),
        multiply_add(a, b[3], sums[3]),
    )


@inlined
def _add_tile(columns: np.ndarray, i: int, j: int, sums: int, height: int) -> None:
    """Callers pass a constant `height`, so that the rows below it compile to nothing."""
    a0, a1, a2, a3 = columns[i], columns[i + 1], columns[i + 2], columns[i + 3]
    b0, b1, b2, b3 = columns[j], columns[j + 1], columns[j + 2], columns[j + 3]
    row0, row1 = _load_four(sums), _load_four(sums + _ROW_BYTES)
    row2, row3 = _load_four(sums + 2 * _ROW_BYTES), _load_four(sums + 3 * _ROW_BYTES)
    for k in range(0, BLOCK_BYTES, VECTOR_BYTES):
        b = load(b0 + k), load(b1 + k), load(b2 + k), load(b3 + k)
        row0 = _add_products(row0, load(a0 + k), b)
        row1 = _add_products(row1, load(a1 + k), b)
        row2 = _add_products(row2, load(a2 + k), b)
        row3 = _add_products(row3, load(a3 + k), b)
    _store_four(sums, row0)
    if height > 1:
        _store_four(sums + _ROW_BYTES, row1)
    if height > 2:
        _store_four(sums + 2 * _ROW_BYTES, row2)
    if height > 3:
        _store_four(sums + 3 * _ROW_BYTES, row3)


@inlined
def _add_diagonal_tile(columns: np.ndarray, i: int, sums: int) -> None:
    """Only the lower triangle is stored, so only its ten products are compiled."""
    a0, a1, a2, a3 = columns[i], columns[i + 1], columns[i + 2], columns[i + 3]
    row0, row1 = _load_four(sums), _load_four(sums + _ROW_BYTES)
    row2, row3 = _load_four(sums + 2 * _ROW_BYTES), _load_four(sums + 3 * _ROW_BYTES)
    for k in range(0, BLOCK_BYTES, VECTOR_BYTES):
        a = load(a0 + k), load(a1 + k), load(a2 + k), load(a3 + k)
        row0, row1 = _add_products(row0, a[0], a), _add_products(row1, a[1], a)
        row2, row3 = _add_products(row2, a[2], a), _add_products(row3, a[3], a)
    store(sums, row0[0])
    store(sums + _ROW_BYTES, row1[0])
    store(sums + _ROW_BYTES + VECTOR_BYTES, row1[1])
    store(sums + 2 * _ROW_BYTES, row2[0])
    store(sums + 2 * _ROW_BYTES + VECTOR_BYTES, row2[1])
    store(sums + 2 * _ROW_BYTES + 2 * VECTOR_BYTES, row2[2])
    _store_four(sums + 3 * _ROW_BYTES, row3)


@kernel
def _add_block(columns: np.ndarray, size: int, sums: int) -> None:
    """`columns` is padded from `size` to whole tiles."""
    for i in range(0, size, _TILE):
        for j in range(0, i, _TILE):
            if size - i > 3:
                _add_tile(columns, i, j, sums, 4)
            elif size - i == 3:
                _add_tile(columns, i, j, sums, 3)
            elif size - i == 2:
                _add_tile(columns, i, j, sums, 2)
            else:
                _add_tile(columns, i, j, sums, 1)
            sums += _TILE * _ROW_BYTES
        _add_diagonal_tile(columns, i, sums)
        sums += _TILE * _ROW_BYTES


@kernel
def gram_matrix(
    tape: Tape, blocks: np.ndarray, work: np.ndarray, scaling: Scaling, scaled: bool
) -> np.ndarray:
    """[J r]ᵀ[J r]. J has a column for each free number and, if `scaled`, for slope and level.

    The rows' weights and residuals are the workspace's, or if that is empty those of squared error.
    Where the model is finite and its derivative is not, as for sqrt(w*x) at x = 0, that
    derivative counts as 0.
    """
    slope, centre, level = scaling
    forward, backward, result, callback = tape.forward, tape.backward, tape.result, tape.library.callback
    seed, centred, residual = register(tape, SEED), register(tape, CENTRED), register(tape, RESIDUAL)
    n_free = len(tape.free)
    size = n_free + (3 if scaled else 1)
    tiles = -(-size // _TILE)
    columns = np.full(tiles * _TILE, register(tape, ZERO))
    for k in range(n_free):
        columns[k] = tape.gradients[k]
    if scaled:
        columns[n_free] = centred
    columns[size - 1] = residual
    sums = aligned_empty(tiles * (tiles + 1) // 2 * _TILE * _TILE * LANES)
    gram = np.empty((size, size))
    fill(tape.fills)

    for mend in (False, True):
        sums[:] = 0.0
        for index in range(len(blocks)):
            inputs, roots, target = block_addresses(blocks, index)
            if work.size:
                roots = address_of(work[ROOTS]) + index * BLOCK_BYTES
            execute(forward, inputs, callback)
            for i in range(0, BLOCK_BYTES, VECTOR_BYTES):
                root = load(roots + i)
                f = (load(result + i) - centre) * root
                store(seed + i, root * slope)
                store(centred + i, f)
                store(residual + i, multiply_add(f, -slope, (load(target + i) - level) * root))
            if work.size:
                copy_block(residual, address_of(work[RESIDUALS]) + index * BLOCK_BYTES)
            execute(backward, inputs, callback)
            if scaled:
                columns[n_free + 1] = roots
            for k in range(n_free if mend else 0):
                for at in range(columns[k], columns[k] + BLOCK_BYTES, VECTOR_BYTES):
                    store(at, if_less(absolute(load(at)), math.inf, load(at), 0.0))
            _add_block(columns, size, address_of(sums))
        trace = 0.0
        for i in range(size):
            for j in range(i + 1):
                tile = (i // _TILE) * (i // _TILE + 1) // 2 + j // _TILE
                entry = (tile * _TILE + i % _TILE) * _TILE + j % _TILE
                gram[i, j] = gram[j, i] = total(load(address_of(sums) + entry * VECTOR_BYTES))
            trace += gram[i, i]
        if math.isfinite(trace):
            break
    return gram
