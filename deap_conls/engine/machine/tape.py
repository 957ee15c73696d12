"""Compiles a tree to a tape: a flat program for its value and, by reverse mode, its gradient.

Steps whose results nothing needs are dropped, and a register is used again once its value is
dead, so that a block's registers stay in the first-level cache.
"""

from typing import NamedTuple

import numpy as np

from .compilation import inlined, kernel, subroutine
from .instructions import (
    A_FACTOR,
    B_FACTOR,
    BLOCK,
    BLOCK_BYTES,
    ONES,
    OPERATION,
    RESERVED,
    TARGET,
    ZERO,
    A,
    B,
    aligned_empty,
)
from .rules import END, START, Library
from .signatures import Floats, Integers, IntegerTable, Records
from .simd import address_of
from .tracing import (
    FACTOR,
    FACTOR_STEPS,
    FACTORS,
    FINGERPRINT,
    FIRST_NUMBER,
    FORWARD_STEPS,
    FREE,
    MINUS_ZERO,
    POSITION,
    STEPS,
    UNIT,
    VECTOR,
    Trace,
    trace_tree,
)

# The rows of the scratch table that registers are assigned with.
_LAST_USE, _SLOT, _SPARE = range(3)


class Tape(NamedTuple):
    factor_steps: IntegerTable  # run once for each set of numbers
    forward: IntegerTable
    backward: IntegerTable
    factors: Floats
    numbers: Floats  # one for each node: a part of `factors`
    free: Integers  # the positions of the nodes whose numbers are fitted
    # The derivative by free number k is factors[gradients[k, FACTOR]] * directions[gradients[k, VECTOR]].
    gradients: IntegerTable
    directions: Integers  # addresses
    result: int
    registers: Floats
    callback: int
    # Where a pass for the value leaves the functions' values for the next pass for the gradient:
    # an address and the bytes for each block. Both are 0 unless the solver provides the room.
    memory: Integers


@inlined
def register(tape: Tape, number: int) -> int:
    return address_of(tape.registers) + number * BLOCK_BYTES


@inlined
def memory_of(tape: Tape, block: int) -> int:
    return tape.memory[0] + block * tape.memory[1]


@subroutine
def _lay_out_frames(nodes: Records, rules: IntegerTable, frames: Integers) -> None:
    frames[0], open_slots = 0, 1
    for i in range(len(nodes)):
        if open_slots == 0:
            raise ValueError("The tree has nodes left over after its last leaf.")
        code, arity = nodes[i].code, np.int64(nodes[i].arity)
        open_slots += int(arity) - 1
        frames[i + 1] = frames[i] + (0 if code < 0 else arity + 1 + rules[code, END] - rules[code, START])
    if open_slots:
        raise ValueError("The tree is incomplete: a function lacks an argument.")


@subroutine
def _share_directions(trace: Trace, directions: Integers, free: Integers) -> int:
    """Gives derivatives with one fingerprint one vector. Returns the number of vectors."""
    steps, gradients, count = trace.steps, trace.gradients, 0
    for k in range(trace.counts[FREE]):
        vector, place = gradients[k, VECTOR], 0
        while place < count and steps[directions[place], FINGERPRINT] != steps[vector, FINGERPRINT]:
            place += 1
        if place == count:
            directions[place], count = vector, count + 1
        gradients[k, VECTOR], free[k] = place, gradients[k, POSITION]
    return count


@subroutine
def _assign_slots(steps: IntegerTable, result: int, directions: Integers, scratch: IntegerTable) -> int:
    """Finds each vector's last use, or 0, and gives those in use a slot. Returns the number of slots."""
    end = len(steps)
    for row in range(end):
        scratch[_LAST_USE, row], scratch[_SLOT, row] = end if row < RESERVED or row == result else 0, row
    for vector in directions:
        scratch[_LAST_USE, vector] = end
    for row in range(end - 1, RESERVED - 1, -1):
        for side in range(A, B + 1):
            if scratch[_LAST_USE, row] and steps[row, side] >= 0 and not scratch[_LAST_USE, steps[row, side]]:
                scratch[_LAST_USE, steps[row, side]] = row
    slots, spare = RESERVED, 0
    for row in range(RESERVED, end):
        if not scratch[_LAST_USE, row]:
            continue
        if spare:
            spare -= 1
            scratch[_SLOT, row] = scratch[_SPARE, spare]
        else:
            scratch[_SLOT, row], slots = slots, slots + 1
        # Only now, because some instructions read their operands again after writing.
        for side in range(A, A + 1 if steps[row, A] == steps[row, B] else B + 1):
            if steps[row, side] >= 0 and scratch[_LAST_USE, steps[row, side]] == row:
                scratch[_SPARE, spare], spare = scratch[_SLOT, steps[row, side]], spare + 1
    return slots


@subroutine
def _write_addresses(trace: Trace, scratch: IntegerTable, registers: int) -> tuple[int, int]:
    """Moves the steps in use to the front. Returns where the forward and the backward ones end."""
    steps, written, forward = trace.steps, 0, 0
    for row in range(RESERVED, trace.counts[STEPS]):
        if scratch[_LAST_USE, row]:
            steps[written, OPERATION] = steps[row, OPERATION]
            for side in range(TARGET, B + 1):
                vector = steps[row, side]
                steps[written, side] = (
                    (vector + 1) * BLOCK_BYTES
                    if vector < 0
                    else registers + scratch[_SLOT, vector] * BLOCK_BYTES
                )
            for side in range(A_FACTOR, B_FACTOR + 1):
                steps[written, side] = address_of(trace.factors) + 8 * steps[row, side]
            written += 1
            forward += row < trace.counts[FORWARD_STEPS]
    return forward, written


@kernel
def build_tape(nodes: Records, numbers: Floats, library: Library, with_gradient: bool) -> Tape:
    """`nodes` are in prefix order, and their functions are all in `library`."""
    count = len(nodes)
    frames = np.empty(count + 1, np.int64)
    _lay_out_frames(nodes, library.rules, frames)
    # A step of a rule makes one factor at most, and three vectors if it multiplies out its operands.
    size = frames[count] + count + 1
    factors, counts = np.empty(FIRST_NUMBER + size + count), np.empty(5, np.int64)
    factors[UNIT], factors[MINUS_ZERO] = 1.0, -0.0
    for i in range(count):
        factors[FIRST_NUMBER + i] = numbers[i]
    counts[STEPS], counts[FACTOR_STEPS], counts[FACTORS], counts[FREE] = RESERVED, 0, FIRST_NUMBER + count, 0
    steps, factor_steps = (
        np.empty((RESERVED + 3 * size, FINGERPRINT + 1), np.int64),
        np.empty((size, 4), np.int64),
    )
    trace = Trace(steps, factor_steps, factors, np.empty((count, FACTOR + 1), np.int64), counts)
    result = trace_tree(
        nodes, library, frames, np.empty((size, 2), np.int64), trace, 2 if with_gradient else 1
    )

    free, directions = np.empty(counts[FREE], np.int64), np.empty(counts[FREE], np.int64)
    directions = directions[: _share_directions(trace, directions, free)]
    scratch = np.empty((_SPARE + 1, counts[STEPS]), np.int64)
    registers = aligned_empty(_assign_slots(steps[: counts[STEPS]], result, directions, scratch) * BLOCK)
    for i in range(BLOCK):
        registers[ONES * BLOCK + i], registers[ZERO * BLOCK + i] = 1.0, 0.0
    first = address_of(registers)
    forward, end = _write_addresses(trace, scratch, first)
    for k in range(len(directions)):
        directions[k] = first + scratch[_SLOT, directions[k]] * BLOCK_BYTES
    memory = np.empty(2, np.int64)
    memory[0] = memory[1] = 0
    return Tape(
        factor_steps[: counts[FACTOR_STEPS]],
        steps[:forward],
        steps[forward:end],
        factors,
        factors[FIRST_NUMBER : FIRST_NUMBER + count],
        free,
        trace.gradients,
        directions,
        first + scratch[_SLOT, result] * BLOCK_BYTES,
        registers,
        library.callback,
        memory,
    )
