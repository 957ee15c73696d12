"""Passes over all rows that need only a tree's value, and the full Jacobian for final fits.

A scaling is (slope, centre, level): the model is slope * (tree - centre) + level, in the units of
the packed target. Centring keeps the sums free of cancellation.
"""

import math

import numpy as np

from .blocks import block_addresses
from .machine.instructions import BLOCK, BLOCK_BYTES
from .machine.interpreter import execute, fill
from .machine.simd import (
    VECTOR_BYTES,
    absolute,
    address_of,
    inlined,
    kernel,
    load,
    load_scalar,
    multiply_add,
    spread,
    store,
    total,
)
from .machine.tape import SEED, Tape, register

Scaling = tuple[float, float, float]

# A tree that varies by less than this share of its size shows only rounding errors.
SMALLEST_VARIATION = 1e-12


@inlined
def copy_block(target: int, source: int) -> None:
    for i in range(0, BLOCK_BYTES, VECTOR_BYTES):
        store(target + i, load(source + i))


@kernel
def predict(tape: Tape, blocks: np.ndarray) -> np.ndarray:
    """The tree's value on every row, padding included."""
    values = np.empty(len(blocks) * BLOCK)
    fill(tape.fills)
    for index in range(len(blocks)):
        execute(tape.forward, block_addresses(blocks, index)[0], tape.library.callback)
        copy_block(address_of(values) + index * BLOCK_BYTES, tape.result)
    return values


@kernel
def jacobian(tape: Tape, blocks: np.ndarray) -> np.ndarray:
    """A row for each free number: the tree's derivative, times the root weights."""
    result = np.empty((len(tape.free), len(blocks) * BLOCK))
    fill(tape.fills)
    for index in range(len(blocks)):
        inputs, roots, _ = block_addresses(blocks, index)
        copy_block(register(tape, SEED), roots)
        execute(tape.forward, inputs, tape.library.callback)
        execute(tape.backward, inputs, tape.library.callback)
        for k in range(len(tape.free)):
            copy_block(address_of(result) + k * result.strides[0] + index * BLOCK_BYTES, tape.gradients[k])
    return result


@kernel
def errors(tape: Tape, blocks: np.ndarray, scaling: Scaling, rescale: bool) -> tuple[float, float, Scaling]:
    """Mean squared error, mean absolute error and scaling; infinite errors if the tree is not finite.

    With `rescale`, the squared error and the scaling are those of the best scaling, for which
    the given one is only a first guess. A NaN centre stands for no guess.
    """
    slope, centre, level = scaling
    forward, result, callback = tape.forward, tape.result, tape.library.callback
    fill(tape.fills)
    for _ in range(3):
        sum_r = sum_rr = sum_abs = sum_f = sum_ff = sum_fr = spread(0.0)
        for index in range(len(blocks)):
            inputs, roots, target = block_addresses(blocks, index)
            execute(forward, inputs, callback)
            if math.isnan(centre):
                centre = load_scalar(result)
            for i in range(0, BLOCK_BYTES, VECTOR_BYTES):
                root = load(roots + i)
                f = (load(result + i) - centre) * root
                r = multiply_add(f, -slope, (load(target + i) - level) * root)
                sum_r, sum_rr = multiply_add(r, root, sum_r), multiply_add(r, r, sum_rr)
                sum_f, sum_ff = multiply_add(f, root, sum_f), multiply_add(f, f, sum_ff)
                sum_fr, sum_abs = multiply_add(f, r, sum_fr), multiply_add(absolute(r), root, sum_abs)
            if not math.isfinite(total(sum_ff + sum_rr)):
                return math.inf, math.inf, scaling
        squared = total(sum_rr)
        if not rescale:
            return squared, total(sum_abs), scaling
        mean_r, mean_f = total(sum_r), total(sum_f)
        variance, covariance = total(sum_ff) - mean_f * mean_f, total(sum_fr) - mean_f * mean_r
        centre += mean_f
        level += mean_r + slope * mean_f
        if variance < 1e-6 * mean_f * mean_f:
            best = math.inf
            continue
        if variance <= max((SMALLEST_VARIATION * centre) ** 2, 1e-290):
            # The packed target has a variance of 1, or is all zeros.
            constant_error = squared - mean_r * mean_r if slope == 0 else 1.0
            return constant_error, math.inf, (0.0, centre, level)
        slope += covariance / variance
        best = squared - mean_r * mean_r - covariance * (covariance / variance)
        # Otherwise the subtraction lost too many digits, and a pass from the new scaling follows.
        if best >= 1e-6 * squared:
            break
    return max(best, 0.0), math.inf, (slope, centre, level)
