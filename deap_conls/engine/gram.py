"""The normal equations, added up block by block so that the Jacobian is never stored."""

import math

import numpy as np

from .blocks import block_addresses
from .machine.compilation import kernel, subroutine
from .machine.instructions import BLOCK_BYTES, CENTRED, RESIDUAL, SEED, ZERO, aligned_empty
from .machine.interpreter import compute_factors, copy_block, execute
from .machine.signatures import Blocks, Floats, FloatTable, Integers
from .machine.simd import VECTOR_BYTES, absolute, address_of, if_less, load, multiply_add, store
from .machine.tape import Tape, memory_of, register
from .machine.tiles import SHAPE, tile_adder
from .machine.tracing import FACTOR, VECTOR
from .noise import RESIDUALS, ROOTS, Scaling

_LANES, _SIDE = SHAPE
_TILE_BYTES = _SIDE * _SIDE * SHAPE.sum_bytes
_add_tile, _add_diagonal_tile = tile_adder(SHAPE, False), tile_adder(SHAPE, True)


@subroutine
def _add_block(columns: Integers, sums: int) -> None:
    first = address_of(columns)
    for rows in range(first, first + 8 * len(columns), 8 * _SIDE):
        for others in range(first, rows, 8 * _SIDE):
            _add_tile(rows, others, sums)
            sums += _TILE_BYTES
        _add_diagonal_tile(rows, rows, sums)
        sums += _TILE_BYTES


@subroutine
def _add_blocks(
    tape: Tape, blocks: Blocks, work: FloatTable, scaling: Scaling, columns: Integers, sums: int, mend: bool
) -> None:
    slope, centre, level = scaling
    seed, centred, residual = register(tape, SEED), register(tape, CENTRED), register(tape, RESIDUAL)
    for index in range(len(blocks)):
        inputs, roots, target = block_addresses(blocks, index)
        if work.size:
            roots = address_of(work) + ROOTS * work.strides[0] + index * BLOCK_BYTES
        execute(tape.forward, inputs, tape.callback, -memory_of(tape, index))
        for i in range(0, BLOCK_BYTES, VECTOR_BYTES):
            root = load(roots + i)
            f = (load(tape.result + i) - centre) * root
            store(seed + i, root)
            store(centred + i, f)
            store(residual + i, multiply_add(f, -slope, (load(target + i) - level) * root))
        if work.size:
            copy_block(residual, address_of(work) + RESIDUALS * work.strides[0] + index * BLOCK_BYTES)
        execute(tape.backward, inputs, tape.callback, 0)
        for k in range(len(tape.directions) if mend else 0):
            for at in range(columns[k], columns[k] + BLOCK_BYTES, VECTOR_BYTES):
                store(at, if_less(absolute(load(at)), math.inf, load(at), 0.0))
        _add_block(columns, sums)


@subroutine
def _collect(sums: Floats, products: FloatTable) -> bool:
    """Adds up the lanes. Returns whether all products are finite."""
    trace = 0.0
    for i in range(len(products)):
        for j in range(i + 1):
            tile = (i // _SIDE) * (i // _SIDE + 1) // 2 + j // _SIDE
            first, product = ((tile * _SIDE + i % _SIDE) * _SIDE + j % _SIDE) * _LANES, 0.0
            for lane in range(_LANES):
                product += sums[np.uint64(first + lane)]
            products[i, j] = products[j, i] = product
        trace += products[i, i]
    return math.isfinite(trace)


@kernel
def direction_products(
    tape: Tape, blocks: Blocks, work: FloatTable, scaling: Scaling, scaled: bool
) -> FloatTable:
    """[D r]ᵀ[D r]. D has a column for each of the tape's directions and, if `scaled`, for slope and level.

    The rows' weights and residuals are the workspace's, or if that is empty those of squared error.
    Where the model is finite and its derivative is not, as for sqrt(w*x) at x = 0, that
    derivative counts as 0.
    """
    count = len(tape.directions)
    size = count + (3 if scaled else 1)
    tiles = -(-size // _SIDE)
    columns = np.empty(tiles * _SIDE, np.int64)
    for k in range(len(columns)):
        columns[k] = tape.directions[k] if k < count else register(tape, ZERO)
    if scaled:
        columns[count], columns[count + 1] = register(tape, CENTRED), register(tape, SEED)
    columns[size - 1] = register(tape, RESIDUAL)
    sums, products = aligned_empty(tiles * (tiles + 1) // 2 * _TILE_BYTES // 8), np.empty((size, size))
    compute_factors(tape.factor_steps, tape.factors)
    for attempt in range(2):
        for k in range(len(sums)):
            sums[k] = 0.0
        _add_blocks(tape, blocks, work, scaling, columns, address_of(sums), attempt > 0)
        if _collect(sums, products):
            break
    return products


@subroutine
def place_parameters(tape: Tape, slope: float, places: Integers, factors: Floats) -> None:
    """Column k of [J r] is `factors[k]` times column `places[k]` of [D r]."""
    for k in range(len(places)):
        if k < len(tape.free):
            factor = slope * tape.factors[tape.gradients[k, FACTOR]]
            places[k], factors[k] = tape.gradients[k, VECTOR], factor if math.isfinite(factor) else 0.0
        else:
            places[k], factors[k] = len(tape.directions) + k - len(tape.free), 1.0


@kernel
def gram_matrix(tape: Tape, blocks: Blocks, work: FloatTable, scaling: Scaling, scaled: bool) -> FloatTable:
    """[J r]ᵀ[J r]. J has a column for each free number and, if `scaled`, for slope and level."""
    products, size = (
        direction_products(tape, blocks, work, scaling, scaled),
        len(tape.free) + (3 if scaled else 1),
    )
    places, factors, gram = np.empty(size, np.int64), np.empty(size), np.empty((size, size))
    place_parameters(tape, scaling[0], places, factors)
    for i in range(size):
        for j in range(size):
            gram[i, j] = products[places[i], places[j]] * factors[i] * factors[j]
    return gram
