"""Interval arithmetic on a tape: can a tree meet a pole, or leave its domain, inside a box?

Intervals overestimate when a variable occurs twice, so a box that fails is halved and tried
again, up to a budget. Rounding is not directed: this is a guard, not a proof.
"""

import math

import numpy as np

from .machine import instructions as op
from .machine.compilation import inlined, kernel
from .machine.instructions import BLOCK, BLOCK_BYTES
from .machine.interpreter import execute
from .machine.rules import Library
from .machine.simd import address_of, load_scalar, store_scalar
from .machine.tape import Tape, build_tape

Interval = tuple[float, float]
_UNBOUNDED = (math.nan, math.nan)


@inlined
def _hull(a: float, b: float, c: float, d: float) -> Interval:
    if math.isnan(a) or math.isnan(b) or math.isnan(c) or math.isnan(d):
        return _UNBOUNDED
    return min(a, b, c, d), max(a, b, c, d)


@inlined
def _reaches(low: float, high: float, phase: float, period: float) -> bool:
    return bool(np.ceil((low - phase) / period) * period + phase <= high)


@kernel
def _image(operation: int, a: float, b: float, c: float, d: float, same: bool) -> Interval:
    """The range of the operation on [a, b] and [c, d], which are one quantity if `same`."""
    if operation == op.ADD:
        return a + c, b + d
    if operation == op.SUBTRACT:
        return a - d, b - c
    if operation in (op.MULTIPLY, op.NEGATED_PRODUCT):
        low, high = _hull(a * c, a * d, b * c, b * d)
        if same:
            low = 0.0 if a <= 0 <= b else min(a * a, b * b)
        return (low, high) if operation == op.MULTIPLY else (-high, -low)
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
    if operation == op.NEGATE:
        return -b, -a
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


@inlined
def _sampled_image(tape: Tape, row: int, a: float, b: float, c: float, d: float) -> Interval:
    """Nothing is known of an external function, so its range is taken from a block of points."""
    points = np.empty((3, BLOCK))
    for i in range(BLOCK):
        points[1, i] = a + (b - a) * i / (BLOCK - 1)
        points[2, i] = c + (d - c) * (i * 37 % BLOCK) / (BLOCK - 1)
    call = tape.forward[row : row + 1].copy()
    for k in range(3):
        call[0, k + 1] = address_of(points) + k * BLOCK_BYTES
    execute(call, address_of(points), tape.library.callback)
    low = high = points[0, 0]
    for i in range(BLOCK):
        low, high = _hull(low, high, points[0, i], low)
    return low, high


@kernel
def _is_bounded(tape: Tape, box: np.ndarray) -> bool:
    # The first two entries of each register hold its interval.
    for row in range(len(tape.fills)):
        for end in (0, 8):
            store_scalar(tape.fills[row, 1] + end, load_scalar(tape.fills[row, 2]))
    program = tape.forward
    for row in range(len(program)):
        operation, target, x, y = program[row, 0], program[row, 1], program[row, 2], program[row, 3]
        if operation == op.SCALE_COLUMN:
            a, b = box[x // BLOCK_BYTES, 0] * load_scalar(y), box[x // BLOCK_BYTES, 1] * load_scalar(y)
            low, high = min(a, b), max(a, b)
        else:
            a, b, c, d = load_scalar(x), load_scalar(x + 8), load_scalar(y), load_scalar(y + 8)
            if operation >= op.EXTERNAL:
                low, high = _sampled_image(tape, row, a, b, c, d)
            else:
                low, high = _image(operation, a, b, c, d, x == y)
        if not (math.isfinite(low) and math.isfinite(high)):
            return False
        store_scalar(target, low)
        store_scalar(target + 8, high)
    return True


@kernel
def bounded_trees(
    nodes: np.ndarray, numbers: np.ndarray, starts: np.ndarray, library: Library, box: np.ndarray, budget: int
) -> np.ndarray:
    """Whether each tree is finite throughout `box` (a row of low, high for each column)."""
    bounded = np.zeros(len(starts) - 1, np.bool_)
    for t in range(len(bounded)):
        own = nodes[starts[t] : starts[t + 1]]
        tape = build_tape(own, numbers[starts[t] : starts[t + 1]], library)
        pending = [box]
        for _ in range(budget):
            part = pending.pop()
            if not _is_bounded(tape, part):
                widest, share = -1, 0.0
                for row in range(len(tape.forward)):
                    if tape.forward[row, 0] == op.SCALE_COLUMN:
                        k = tape.forward[row, 2] // BLOCK_BYTES
                        left = (part[k, 1] - part[k, 0]) / (box[k, 1] - box[k, 0])
                        if left > share:
                            widest, share = k, left
                if share < 1e-3:
                    break
                lower, upper = part.copy(), part.copy()
                lower[widest, 1] = upper[widest, 0] = (part[widest, 0] + part[widest, 1]) / 2
                pending.append(lower)
                pending.append(upper)
            if not pending:
                bounded[t] = True
                break
    return bounded
