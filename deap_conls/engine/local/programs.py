"""Compiles a formula of the local search, and runs it on a few rows.

A tape takes longer to build than such a fit takes in all. This writes the same rules of the same
library straight into instructions, with a register for every step and nothing allocated.
"""

from typing import NamedTuple

import numpy as np

from ...trees.encoding import RECORD_BYTES
from ..machine import instructions as op
from ..machine.compilation import inlined, subroutine
from ..machine.interpreter import apply_function
from ..machine.rules import BACKWARD, RESULT, START, Library
from ..machine.rules import END as RULE_END
from ..machine.signatures import Draft, Integers, IntegerTable
from ..machine.simd import VECTOR_BYTES, address_of, load, load_scalar, spread, store
from .structure import (
    ADJOINT,
    END,
    FRAME,
    PARAMETER,
    PRODUCT,
    QUOTIENT,
    SUM,
    VALUE,
    VARIES,
    is_constant,
    is_fitted,
)

# Rows come in multiples of this, so that every loop over them unrolls.
STRIDE = 32
STRIDE_BYTES = 8 * STRIDE
# The first registers: ones, minus ones, the root weights and the weighted targets. `fits` has the others.
ONES, MINUS_ONES, ROOTS, TARGETS, CENTRED, RESIDUALS = range(6)
RESERVED = 8
# A program has three sections: what no fitted number changes, what one does, and the derivatives.
ONCE, VALUES, DERIVATIVES = range(3)
# The entry of `Machine.counts` after those of the sections.
PARAMETERS = 3


class Machine(NamedTuple):
    library: Library  # with its rules in the grammar's order
    columns: int  # the address of the inputs, a register for each
    registers: int  # an address
    size: int  # of a register, in bytes
    program: IntegerTable  # a row for each section, of (operation, target, a, b, address of a factor)
    counts: Integers
    layout: IntegerTable


@inlined
def register(machine: Machine, number: int) -> int:
    return machine.registers + number * machine.size


@inlined
def _emit(machine: Machine, section: int, operation: int, target: int, a: int, b: int, factor: int) -> int:
    program, at = machine.program, np.uint64(machine.counts[section])
    for k, entry in enumerate((operation, target, a, b, factor)):
        program[section, at + np.uint64(k)] = entry
    machine.counts[section] += 5
    return target


@subroutine
def _emit_rule(machine: Machine, tree: Draft, i: int, section: int) -> None:
    """The forward or the backward steps of node i's rule. Its frame has the adjoint, and then each step."""
    library, code = machine.library, tree[i].code
    first, middle, last = (
        library.rules[code, START],
        library.rules[code, BACKWARD],
        library.rules[code, RULE_END],
    )
    for s in range(middle if section == DERIVATIVES else first, last if section == DERIVATIVES else middle):
        operation, ones = library.steps[s, 0], register(machine, ONES)
        target = machine.layout[FRAME, i] + (1 + s - first) * machine.size
        if operation == op.LITERAL:
            _emit(machine, ONCE, op.MULTIPLY, target, ones, ones, address_of(library.literals) + 8 * s)
        else:
            a, b = (
                _local(machine, tree, i, library.steps[s, 1]),
                _local(machine, tree, i, library.steps[s, 2]),
            )
            _emit(machine, section, operation, target, a, b, ones)


@inlined
def _local(machine: Machine, tree: Draft, i: int, number: int) -> int:
    """Where a local register of node i's rule is."""
    if number >= tree[i].arity:
        return machine.layout[FRAME, i] + (number - np.int64(tree[i].arity)) * machine.size
    child = i + 1
    for _ in range(number):
        child = machine.layout[END, child]
    return machine.layout[VALUE, child]


@subroutine
def compile_values(machine: Machine, tree: Draft, count: int) -> int:
    """The layout has the tree's ends. Returns the first register that is left."""
    layout, size, ones, rules = machine.layout, machine.size, register(machine, ONES), machine.library.rules
    free = register(machine, RESERVED)
    for k in range(len(machine.counts)):
        machine.counts[k] = 0
    for i in range(count - 1, -1, -1):
        code, factor = tree[i].code, address_of(tree) + i * RECORD_BYTES + 8
        varies, child = 0, i + 1
        for _ in range(tree[i].arity):
            varies, child = varies | layout[VARIES, child], layout[END, child]
        operation, b = op.MULTIPLY, ones
        if code < 0:
            a = ones if is_constant(code) else machine.columns + tree[i].column * size
        elif code <= QUOTIENT:
            operation = op.ADD if code == SUM else op.MULTIPLY if code == PRODUCT else op.DIVIDE
            a, b = layout[VALUE, i + 1], layout[VALUE, layout[END, i + 1]]
        else:
            layout[FRAME, i], free = free, free + (1 + rules[code, RULE_END] - rules[code, START]) * size
            _emit_rule(machine, tree, i, VALUES if varies else ONCE)
            a = _local(machine, tree, i, rules[code, RESULT])
        layout[VARIES, i] = varies = varies | is_fitted(tree, i)
        layout[VALUE, i] = _emit(machine, VALUES if varies else ONCE, operation, free, a, b, factor)
        free += size
    return free


@subroutine
def compile_derivatives(machine: Machine, tree: Draft, count: int, free: int, everywhere: bool) -> int:
    """Each node's weighted adjoint where a fitted number needs it, or `everywhere`.

    Returns the first of the registers that get the derivatives by the fitted numbers' logarithms.
    """
    layout, size, ones = machine.layout, machine.size, register(machine, ONES)
    layout[ADJOINT, 0], first, parameters = register(machine, ROOTS), free, 0
    for i in range(count):
        if is_fitted(tree, i):
            free += size
    for i in range(count):
        if not (everywhere or layout[VARIES, i]):
            continue
        code, adjoint, factor = tree[i].code, layout[ADJOINT, i], address_of(tree) + i * RECORD_BYTES + 8
        if is_fitted(tree, i):
            _emit(
                machine, DERIVATIVES, op.MULTIPLY, first + parameters * size, adjoint, layout[VALUE, i], ones
            )
            layout[PARAMETER, parameters], parameters = i, parameters + 1
        if code < 0:
            continue
        a = i + 1
        b = layout[END, a] if tree[i].arity > 1 else a
        needs_a, needs_b = everywhere or layout[VARIES, a] > 0, everywhere or layout[VARIES, b] > 0
        if code == SUM:
            _emit(machine, DERIVATIVES, op.MULTIPLY, free, adjoint, ones, factor)
            layout[ADJOINT, a] = layout[ADJOINT, b] = free
        elif code <= QUOTIENT:
            if needs_a:
                operation = op.MULTIPLY if code == PRODUCT else op.DIVIDE
                _emit(machine, DERIVATIVES, operation, free, adjoint, layout[VALUE, b], factor)
            if needs_b and code == PRODUCT:
                _emit(machine, DERIVATIVES, op.MULTIPLY, free + size, adjoint, layout[VALUE, a], factor)
            elif needs_b:
                minus = register(machine, MINUS_ONES)
                _emit(machine, DERIVATIVES, op.MULTIPLY, free + size, adjoint, layout[VALUE, i], minus)
                _emit(machine, DERIVATIVES, op.DIVIDE, free + size, free + size, layout[VALUE, b], ones)
            layout[ADJOINT, a], layout[ADJOINT, b] = free, free + size
        elif needs_a or needs_b or tree[i].arity > 2:
            _emit(machine, DERIVATIVES, op.MULTIPLY, layout[FRAME, i], adjoint, ones, factor)
            _emit_rule(machine, tree, i, DERIVATIVES)
            for k in range(tree[i].arity):
                layout[ADJOINT, a] = _local(machine, tree, i, machine.library.rules[code, RESULT + 1 + k])
                a = layout[END, a]
        free += 2 * size
    machine.counts[PARAMETERS] = parameters
    return first


@subroutine
def _execute(program: IntegerTable, section: int, end: int, size: int, callback: int) -> None:
    for step in range(0, end, 5):
        at = np.uint64(step)
        operation, target = program[section, at], program[section, at + np.uint64(1)]
        a, b = program[section, at + np.uint64(2)], program[section, at + np.uint64(3)]
        factor = spread(load_scalar(program[section, at + np.uint64(4)]))
        if operation == op.MULTIPLY:
            for start in range(0, size, STRIDE_BYTES):
                for i in range(0, STRIDE_BYTES, VECTOR_BYTES):
                    store(target + start + i, load(a + start + i) * load(b + start + i) * factor)
        elif operation == op.ADD:
            for start in range(0, size, STRIDE_BYTES):
                for i in range(0, STRIDE_BYTES, VECTOR_BYTES):
                    store(target + start + i, (load(a + start + i) + load(b + start + i)) * factor)
        elif operation == op.DIVIDE:
            for start in range(0, size, STRIDE_BYTES):
                for i in range(0, STRIDE_BYTES, VECTOR_BYTES):
                    store(target + start + i, load(a + start + i) / load(b + start + i) * factor)
        else:
            apply_function(operation, target, a, b, size, callback)


@inlined
def run(machine: Machine, section: int) -> int:
    """Returns the number of instructions."""
    _execute(machine.program, section, machine.counts[section], machine.size, machine.library.callback)
    return machine.counts[section] // 5


@subroutine
def values_of(machine: Machine, tree: Draft, count: int) -> int:
    """The register of the tree's values. The layout has its ends."""
    compile_values(machine, tree, count)
    run(machine, ONCE)
    run(machine, VALUES)
    return machine.layout[VALUE, 0]
