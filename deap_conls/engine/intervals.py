"""Interval arithmetic on a tape: can a tree meet a pole, or leave its domain, inside a box?

Intervals overestimate when a variable occurs twice, so a box that fails is halved and tried
again, up to a budget. Rounding is not directed: this is a guard, not a proof.
"""

import math

import numpy as np

from ..trees.encoding import WEIGHTED_VARIABLE
from .machine import instructions as op
from .machine.compilation import inlined, kernel, subroutine
from .machine.instructions import BLOCK, BLOCK_BYTES
from .machine.interpreter import compute_factors
from .machine.rules import Library
from .machine.signatures import Flags, Floats, FloatTable, Integers, Records
from .machine.simd import address_of, call_back, load_scalar, store_scalar
from .machine.tape import Tape, build_tape, register

Interval = tuple[float, float]
_UNBOUNDED = (math.nan, math.nan)


@subroutine
def _hull(a: float, b: float, c: float, d: float) -> Interval:
    if math.isnan(a) or math.isnan(b) or math.isnan(c) or math.isnan(d):
        return _UNBOUNDED
    return min(min(a, b), min(c, d)), max(max(a, b), max(c, d))


@inlined
def _reaches(low: float, high: float, phase: float, period: float) -> bool:
    return bool(np.ceil((low - phase) / period) * period + phase <= high)


@subroutine
def _image(operation: int, a: float, b: float, c: float, d: float, same: bool) -> Interval:
    """The range of the operation on [a, b] and [c, d], which are one quantity if `same`."""
    if operation == op.ADD:
        return a + c, b + d
    if operation == op.MULTIPLY:
        low, high = _hull(a * c, a * d, b * c, b * d)
        if same:
            low = 0.0 if a <= 0 <= b else min(a * a, b * b)
        return low, high
    if operation == op.DIVIDE:
        return _UNBOUNDED if c <= 0 <= d else _hull(a / c, a / d, b / c, b / d)
    if operation == op.POWER:
        if a < 0 and (c != d or c != np.floor(c)):
            return _UNBOUNDED
        low, high = _hull(math.pow(a, c), math.pow(a, d), math.pow(b, c), math.pow(b, d))
        return _hull(low, high, math.pow(0.0, c), low) if a < 0 < b else (low, high)
    if operation == op.MINIMUM:
        return min(a, c), min(b, d)
    if operation == op.MAXIMUM:
        return max(a, c), max(b, d)
    if operation == op.LESS:
        return (1.0 if b < c else 0.0), (1.0 if a < d else 0.0)
    if operation == op.EQUAL:
        return (1.0 if a == b == c == d else 0.0), (1.0 if a <= d and c <= b else 0.0)
    if operation == op.GATE:
        if a == b == 0:
            return 0.0, 0.0
        return (min(c, 0.0), max(d, 0.0)) if a <= 0 <= b else (c, d)
    if operation == op.ABS:
        return (0.0 if a <= 0 <= b else min(abs(a), abs(b))), max(abs(a), abs(b))
    if operation in (op.SIN, op.COS):
        if operation == op.COS:
            a, b = a + math.pi / 2, b + math.pi / 2
        low = -1.0 if _reaches(a, b, -math.pi / 2, 2 * math.pi) else min(math.sin(a), math.sin(b))
        return low, 1.0 if _reaches(a, b, math.pi / 2, 2 * math.pi) else max(math.sin(a), math.sin(b))
    if operation == op.TAN:
        return _UNBOUNDED if _reaches(a, b, math.pi / 2, math.pi) else (math.tan(a), math.tan(b))
    if operation == op.SQRT:
        return math.sqrt(a), math.sqrt(b)
    if operation == op.EXP:
        return math.exp(a), math.exp(b)
    if operation == op.LOG:
        return math.log(a), math.log(b)
    if operation == op.TANH:
        return math.tanh(a), math.tanh(b)
    if operation == op.ATAN:
        return math.atan(a), math.atan(b)
    if operation == op.ASIN:
        return math.asin(a), math.asin(b)
    return np.sign(a), np.sign(b)


@subroutine
def _sampled_image(tape: Tape, operation: int, a: float, b: float, c: float, d: float) -> Interval:
    """Nothing is known of an external function, so its range is taken from a block of points."""
    values, xs, ys = register(tape, op.SEED), register(tape, op.CENTRED), register(tape, op.RESIDUAL)
    for i in range(BLOCK):
        store_scalar(xs + 8 * i, a + (b - a) * i / (BLOCK - 1))
        store_scalar(ys + 8 * i, c + (d - c) * (i * 37 % BLOCK) / (BLOCK - 1))
    call_back(tape.callback, operation, values, xs, ys, BLOCK_BYTES)
    low = high = load_scalar(values)
    for i in range(BLOCK):
        low, high = _hull(low, high, load_scalar(values + 8 * i), low)
    return low, high


@inlined
def _interval_at(operand: int, factor: float, box: FloatTable) -> Interval:
    # The first two entries of a register hold its interval.
    at = operand if operand > 0 else address_of(box) + 16 * (-operand // BLOCK_BYTES)
    a, b = load_scalar(at) * factor, load_scalar(at + 8) * factor
    return (b, a) if factor < 0 else (a, b)


@subroutine
def _is_bounded(tape: Tape, box: FloatTable) -> bool:
    program = tape.forward
    for row in range(len(program)):
        operation, x, y = program[row, op.OPERATION], program[row, op.A], program[row, op.B]
        a, b = _interval_at(x, load_scalar(program[row, op.A_FACTOR]) if operation == op.ADD else 1.0, box)
        c, d = _interval_at(y, load_scalar(program[row, op.B_FACTOR]) if operation == op.ADD else 1.0, box)
        if operation >= op.EXTERNAL:
            low, high = _sampled_image(tape, operation, a, b, c, d)
        else:
            low, high = _image(operation, a, b, c, d, x == y)
        if not (math.isfinite(low) and math.isfinite(high)):
            return False
        store_scalar(program[row, op.TARGET], low)
        store_scalar(program[row, op.TARGET] + 8, high)
    return True


@subroutine
def _bounded_by_halving(
    tape: Tape, nodes: Records, box: FloatTable, budget: int, pending: FloatTable
) -> bool:
    """`pending` is room for a stack of boxes."""
    columns, top = len(box), 0
    for k in range(columns):
        pending[k, 0], pending[k, 1] = box[k, 0], box[k, 1]
    for _ in range(budget):
        if _is_bounded(tape, pending[top : top + columns]):
            if top == 0:
                return True
            top -= columns
            continue
        widest, share = -1, 0.0
        for i in range(len(nodes)):
            if nodes[i].code <= WEIGHTED_VARIABLE:
                k = nodes[i].column
                left = (pending[top + k, 1] - pending[top + k, 0]) / (box[k, 1] - box[k, 0])
                if left > share:
                    widest, share = k, left
        if share < 1e-3:
            break
        for k in range(top, top + columns):
            pending[k + columns, 0], pending[k + columns, 1] = pending[k, 0], pending[k, 1]
        middle = (pending[top + widest, 0] + pending[top + widest, 1]) / 2
        pending[top + widest, 1] = pending[top + columns + widest, 0] = middle
        top += columns
    return False


@kernel
def bounded_trees(
    nodes: Records, numbers: Floats, starts: Integers, library: Library, box: FloatTable, budget: int
) -> Flags:
    """Whether each tree is finite throughout `box` (a row of low, high for each column)."""
    bounded, pending = np.empty(len(starts) - 1, np.bool_), np.empty(((budget + 1) * len(box), 2))
    for t in range(len(bounded)):
        own = nodes[starts[t] : starts[t + 1]]
        tape = build_tape(own, numbers[starts[t] : starts[t + 1]], library, False)
        compute_factors(tape.factor_steps, tape.factors)
        bounded[t] = _bounded_by_halving(tape, own, box, budget, pending)
    return bounded
