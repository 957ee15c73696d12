"""Passes over all rows that need only a tree's value, and the full Jacobian for final fits."""

import math

import numpy as np

from .blocks import block_addresses
from .machine.compilation import inlined, kernel, subroutine
from .machine.instructions import BLOCK, BLOCK_BYTES, SEED
from .machine.interpreter import compute_factors, copy_block, execute
from .machine.signatures import Blocks, Floats, FloatTable
from .machine.simd import (
    VECTOR_BYTES,
    absolute,
    address_of,
    if_less,
    load,
    load_scalar,
    multiply_add,
    spread,
    store,
    total,
)
from .machine.tape import Tape, memory_of, register
from .machine.tracing import FACTOR, VECTOR
from .noise import ROOTS, SMALLEST_VARIATION, SQUARED, VALUES, Observations, Scaling, rescale, weigh


@kernel
def predict(tape: Tape, blocks: Blocks, values: Floats) -> None:
    """Write the tree's value on every row, padding included."""
    compute_factors(tape.factor_steps, tape.factors)
    for index in range(len(blocks)):
        execute(tape.forward, block_addresses(blocks, index)[0], tape.callback, memory_of(tape, index))
        copy_block(address_of(values) + index * BLOCK_BYTES, tape.result)


@inlined
def _derivative(tape: Tape, k: int) -> tuple[int, float]:
    return tape.directions[tape.gradients[k, VECTOR]], tape.factors[tape.gradients[k, FACTOR]]


@kernel
def jacobian(tape: Tape, blocks: Blocks) -> FloatTable:
    """A row for each free number: the tree's derivative, times the root weights."""
    result = np.empty((len(tape.free), len(blocks) * BLOCK))
    compute_factors(tape.factor_steps, tape.factors)
    for index in range(len(blocks)):
        inputs, roots, _ = block_addresses(blocks, index)
        copy_block(register(tape, SEED), roots)
        execute(tape.forward, inputs, tape.callback, 0)
        execute(tape.backward, inputs, tape.callback, 0)
        for k in range(len(tape.free)):
            row = address_of(result) + k * result.strides[0] + index * BLOCK_BYTES
            direction, factor = _derivative(tape, k)
            for i in range(0, BLOCK_BYTES, VECTOR_BYTES):
                store(row + i, load(direction + i) * factor)
    return result


@subroutine
def gradient_moments(tape: Tape, blocks: Blocks, work: FloatTable, slope: float, moments: FloatTable) -> None:
    """Adds, for each number times its weighted derivative, the squared norm and the part along a constant."""
    weight = 0.0
    compute_factors(tape.factor_steps, tape.factors)
    for index in range(len(blocks)):
        inputs, roots, _ = block_addresses(blocks, index)
        if work.size:
            roots = address_of(work[ROOTS]) + index * BLOCK_BYTES
        for i in range(0, BLOCK_BYTES, VECTOR_BYTES):
            store(register(tape, SEED) + i, load(roots + i) * slope)
            weight += total(load(roots + i) * load(roots + i))
        execute(tape.forward, inputs, tape.callback, 0)
        execute(tape.backward, inputs, tape.callback, 0)
        for k, position in enumerate(tape.free):
            squares = products = spread(0.0)
            direction, factor = _derivative(tape, k)
            for i in range(0, BLOCK_BYTES, VECTOR_BYTES):
                effect = load(direction + i) * (factor * tape.numbers[position])
                effect = if_less(absolute(effect), math.inf, effect, 0.0)
                squares, products = (
                    multiply_add(effect, effect, squares),
                    multiply_add(effect, load(roots + i), products),
                )
            moments[0, position] += total(squares)
            moments[1, position] += total(products)
    for position in tape.free:
        moments[1, position] /= math.sqrt(weight)


@subroutine
def errors(tape: Tape, blocks: Blocks, scaling: Scaling, scaled: bool) -> tuple[float, float, Scaling]:
    """Mean squared error, mean absolute error and scaling; infinite errors if the tree is not finite.

    If `scaled`, the squared error and the scaling are those of the best scaling, for which
    the given one is only a first guess.
    """
    slope, centre, level = scaling
    forward, result, callback = tape.forward, tape.result, tape.callback
    compute_factors(tape.factor_steps, tape.factors)
    for _ in range(3):
        sum_r = sum_rr = sum_abs = sum_f = sum_ff = sum_fr = spread(0.0)
        for index in range(len(blocks)):
            inputs, roots, target = block_addresses(blocks, index)
            execute(forward, inputs, callback, memory_of(tape, index))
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
        if not scaled:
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


@inlined
def workspace(observed: Observations) -> np.ndarray:
    """Squared error is added up block by block, and needs none."""
    return np.empty((3, 0 if observed.kind == SQUARED else len(observed.roots)))


@kernel
def misfit_of(
    tape: Tape, blocks: Blocks, observed: Observations, work: FloatTable, scaling: Scaling, scaled: bool
) -> tuple[float, Scaling]:
    """The tree's misfit at this scaling or, if `scaled`, at its best one. Fills the workspace."""
    if observed.kind == SQUARED:
        misfit, _, scaling = errors(tape, blocks, scaling, scaled)
        return misfit, scaling
    predict(tape, blocks, work[VALUES])
    return rescale(work, scaling, observed) if scaled else (weigh(work, scaling, observed), scaling)
