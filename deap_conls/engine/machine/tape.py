"""Compiles a tree to a tape: a flat program for its value and, by reverse mode, its gradient."""

from typing import NamedTuple

import numpy as np

from ...trees.encoding import CONSTANT, FIXED_CONSTANT, WEIGHTED_VARIABLE
from .compilation import inlined, kernel
from .instructions import BLOCK, BLOCK_BYTES, FILL, MULTIPLY_COLUMN, SCALE_COLUMN, aligned_empty
from .rules import BACKWARD, END, RESULT, START, Library
from .simd import address_of

# The first registers of every tape. SEED is the adjoint of the root.
SEED, ZERO, CENTRED, RESIDUAL = range(4)
_RESERVED = 4


class Tape(NamedTuple):
    fills: np.ndarray  # instructions that run once for each set of numbers
    forward: np.ndarray
    backward: np.ndarray
    numbers: np.ndarray  # one for each node; the instructions read them in place
    free: np.ndarray  # the positions of the nodes whose numbers are fitted
    gradients: np.ndarray  # for each of those, the address of the derivative
    result: int
    registers: np.ndarray
    library: Library


@inlined
def register(tape: Tape, number: int) -> int:
    return address_of(tape.registers) + number * BLOCK_BYTES


@inlined
def _put(program: np.ndarray, row: int, operation: int, target: int, a: int, b: int) -> int:
    program[row, 0], program[row, 1], program[row, 2], program[row, 3] = operation, target, a, b
    return row + 1


@kernel
def build_tape(nodes: np.ndarray, numbers: np.ndarray, library: Library) -> Tape:
    """`nodes` are records in prefix order, whose functions are all in `library`."""
    rules, steps = library.rules, library.steps
    count = len(nodes)
    # Each node has a frame, which holds the addresses of its rule's local registers.
    frame = np.empty(count + 1, np.int64)
    frame[0], open_slots = 0, 1
    for i in range(count):
        if open_slots == 0:
            raise ValueError("The tree has nodes left over after its last leaf.")
        code, arity = nodes[i].code, np.int64(nodes[i].arity)
        open_slots += int(arity) - 1
        frame[i + 1] = frame[i] + (2 if code < 0 else arity + 1 + rules[code, END] - rules[code, START])
    if open_slots:
        raise ValueError("The tree is incomplete: a function lacks an argument.")

    size = frame[count]
    own_numbers = numbers.copy()
    registers = aligned_empty((_RESERVED + size) * BLOCK)
    registers[ZERO * BLOCK : (ZERO + 1) * BLOCK] = 0.0
    unused = address_of(registers) + _RESERVED * BLOCK_BYTES
    local, stack = np.empty(size, np.int64), np.empty(count, np.int64)
    fills, program = np.empty((size, 4), np.int64), np.empty((size, 4), np.int64)
    free, gradients = np.empty(count, np.int64), np.empty(count, np.int64)
    n_fills = n_steps = n_forward = n_free = height = result = 0

    # The forward sweep meets children first and keeps values on the stack; the backward sweep
    # meets parents first and keeps adjoints there.
    for visit in range(2 * count):
        forward = visit < count
        if visit == count:
            result, n_forward = stack[0], n_steps
            stack[0] = address_of(registers) + SEED * BLOCK_BYTES
        i = count - 1 - visit if forward else visit - count
        code, arity, base = nodes[i].code, np.int64(nodes[i].arity), frame[i]
        if code >= 0:
            for k in range(0 if forward else arity, arity if forward else arity + 1):
                height -= 1
                local[base + k] = stack[height]
            first = rules[code, START if forward else BACKWARD]
            for s in range(first, rules[code, BACKWARD if forward else END]):
                local[base + arity + 1 + s - rules[code, START]] = unused
                if steps[s, 0] == FILL:
                    n_fills = _put(fills, n_fills, FILL, unused, address_of(library.literals) + 8 * s, 0)
                else:
                    a, b = local[base + steps[s, 1]], local[base + steps[s, 2]]
                    n_steps = _put(program, n_steps, steps[s, 0], unused, a, b)
                unused += BLOCK_BYTES
            for k in range(0 if forward else arity, -1 if forward else 0, -1):
                stack[height] = local[base + rules[code, RESULT + k]]
                height += 1
            continue
        column = nodes[i].column * BLOCK_BYTES
        if forward:
            number = address_of(own_numbers) + 8 * i
            if code in (CONSTANT, FIXED_CONSTANT):
                n_fills = _put(fills, n_fills, FILL, unused, number, 0)
            else:
                n_steps = _put(program, n_steps, SCALE_COLUMN, unused, column, number)
            stack[height] = unused
            height += 1
            unused += BLOCK_BYTES
            continue
        height -= 1
        if code in (CONSTANT, WEIGHTED_VARIABLE):
            free[n_free], gradients[n_free] = i, stack[height]
            if code == WEIGHTED_VARIABLE:
                n_steps = _put(program, n_steps, MULTIPLY_COLUMN, unused, column, stack[height])
                gradients[n_free] = unused
                unused += BLOCK_BYTES
            n_free += 1

    return Tape(
        fills[:n_fills],
        program[:n_forward],
        program[n_forward:n_steps],
        own_numbers,
        free[:n_free],
        gradients[:n_free],
        result,
        registers,
        library,
    )
