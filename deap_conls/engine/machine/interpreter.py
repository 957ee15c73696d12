"""Runs a tape's instructions on one block of rows."""

import math

from . import elementary
from . import instructions as op
from .compilation import inlined, subroutine
from .instructions import BLOCK_BYTES
from .signatures import Floats, IntegerTable
from .simd import (
    VECTOR_BYTES,
    absolute,
    call_back,
    if_equal,
    if_less,
    load,
    load_scalar,
    multiply_add,
    spread,
    square_root,
    store,
    store_scalar,
    total,
)


@inlined
def _vectors(size: int) -> range:
    return range(0, size, VECTOR_BYTES)


@subroutine
def compute_factors(factor_steps: IntegerTable, factors: Floats) -> None:
    """Needed whenever the tape's numbers have changed. The factors are the same for every block."""
    for row in range(len(factor_steps)):
        operation, a, b = factor_steps[row, 0], factors[factor_steps[row, 2]], factors[factor_steps[row, 3]]
        factors[factor_steps[row, 1]] = (
            a * b if operation == op.MULTIPLY else a + b if operation == op.ADD else a / b
        )


@subroutine
def copy_block(target: int, source: int) -> None:
    for i in _vectors(BLOCK_BYTES):
        store(target + i, load(source + i))


@subroutine
def execute(program: IntegerTable, block: int, callback: int, memory: int) -> None:
    """`block` is the address of the block's columns.

    Unless `memory` is 0, the values of functions are also written there, one after another. If it
    is negative, they are read back from minus that address and not computed.
    """
    for row in range(len(program)):
        operation, target = program[row, op.OPERATION], program[row, op.TARGET]
        a, b = program[row, op.A], program[row, op.B]
        a, b = a if a > 0 else block - a, b if b > 0 else block - b
        if operation == op.MULTIPLY:
            for i in _vectors(BLOCK_BYTES):
                store(target + i, load(a + i) * load(b + i))
        elif operation == op.ADD:
            p, q = load_scalar(program[row, op.A_FACTOR]), load_scalar(program[row, op.B_FACTOR])
            for i in _vectors(BLOCK_BYTES):
                store(target + i, load(a + i) * p + load(b + i) * q)
        elif operation == op.DIVIDE:
            for i in _vectors(BLOCK_BYTES):
                store(target + i, load(a + i) / load(b + i))
        elif memory < 0:
            copy_block(target, -memory)
            memory -= BLOCK_BYTES
        else:
            apply_function(operation, target, a, b, BLOCK_BYTES, callback)
            if memory:
                copy_block(memory, target)
                memory += BLOCK_BYTES


@subroutine
def _exponentials(target: int, a: int, size: int) -> None:
    # Their sum bounds the largest argument, in fewer steps than comparing each.
    squares = spread(0.0)
    for i in _vectors(size):
        x = load(a + i)
        store(target + i, elementary.reduced_exponent(x))
        squares = multiply_add(x, x, squares)
    if not total(squares) < elementary.LARGEST_EXPONENT**2:
        for i in _vectors(size):
            store(target + i, elementary.exp(load(a + i)))
    else:
        for i in _vectors(size):
            store(target + i, elementary.near_exp(load(a + i), load(target + i)))


@subroutine
def _waves(target: int, a: int, size: int, shift: float) -> None:
    """sin(a + shift*pi)."""
    squares = spread(0.0)
    for i in _vectors(size):
        x = load(a + i)
        store(target + i, elementary.reduced_angle(x, shift))
        squares = multiply_add(x, x, squares)
    for i in _vectors(size):
        store(target + i, elementary.near_sine(load(target + i)))
    if not total(squares) < elementary.LARGEST_ANGLE**2:
        for i in _vectors(size):
            x = load(a + i)
            value = elementary.far_wave(x, shift)
            store(target + i, if_less(elementary.LARGEST_ANGLE, absolute(x), value, load(target + i)))


@subroutine
def apply_function(operation: int, target: int, a: int, b: int, size: int, callback: int) -> None:
    """Any instruction but arithmetic, on registers of `size` bytes. The target is no operand."""
    # Counts the rows that the vector forms do not cover.
    unusual = spread(0.0)
    if operation >= op.EXTERNAL:
        call_back(callback, operation, target, a, b, size)
    elif operation == op.SQRT:
        for i in _vectors(size):
            store(target + i, square_root(load(a + i)))
    elif operation == op.EXP:
        _exponentials(target, a, size)
    elif operation == op.LOG:
        for i in _vectors(size):
            store(target + i, elementary.log(load(a + i)))
    elif operation in (op.SIN, op.COS):
        _waves(target, a, size, 0.5 if operation == op.COS else 0.0)
    elif operation == op.TAN:
        _waves(target, a, size, 0.0)
        for i in _vectors(size):
            sine = load(target + i)
            _waves(target + i, a + i, VECTOR_BYTES, 0.5)
            store(target + i, sine / load(target + i))
    elif operation == op.POWER:
        for i in _vectors(size):
            exponent = load(b + i) * elementary.log(load(a + i))
            store(target + i, elementary.exp(exponent))
            unusual = unusual + if_less(absolute(exponent), math.inf, 0.0, 1.0)
    elif operation == op.ABS:
        for i in _vectors(size):
            store(target + i, absolute(load(a + i)))
    elif operation == op.SIGN:
        for i in _vectors(size):
            x = load(a + i)
            store(target + i, if_less(0.0, x, 1.0, if_less(x, 0.0, -1.0, x)))
    elif operation in (op.MINIMUM, op.MAXIMUM):
        for i in _vectors(size):
            x, y = load(a + i), load(b + i)
            chosen = if_less(x, y, x, y) if operation == op.MINIMUM else if_less(y, x, x, y)
            store(target + i, if_equal(x, x, chosen, x))
    elif operation == op.LESS:
        for i in _vectors(size):
            store(target + i, if_less(load(a + i), load(b + i), 1.0, 0.0))
    elif operation == op.EQUAL:
        for i in _vectors(size):
            store(target + i, if_equal(load(a + i), load(b + i), 1.0, 0.0))
    elif operation == op.GATE:
        for i in _vectors(size):
            store(target + i, if_equal(load(a + i), 0.0, 0.0, load(b + i)))
    else:
        unusual = spread(1.0)
    if total(unusual):
        for i in range(0, size, 8):
            value = _from_libm(operation, load_scalar(a + i), load_scalar(b + i), load_scalar(target + i))
            store_scalar(target + i, value)


@inlined
def _from_libm(operation: int, x: float, y: float, vector_result: float) -> float:
    if operation == op.TANH:
        return math.tanh(x)
    if operation == op.ATAN:
        return math.atan(x)
    if operation == op.ASIN:
        return math.asin(x)
    return vector_result if 0 < x < math.inf and math.isfinite(y) else math.pow(x, y)
