"""Follows a tree's rules, forward and then in reverse, and writes down the steps.

Every value is a term: a vector times a factor that is the same on all rows. Products and quotients
combine the factors once, and not on each row, so a weight or a constant costs no step of its own.

Many numbers of a tree have the same derivative but for a factor, as the two weights in
(a*x)*(b*y) do. To find those, each vector has a fingerprint: a product's is the sum of its
operands', a quotient's is their difference, and any other's is random.
"""

from typing import NamedTuple

import numpy as np

from ...trees.encoding import CONSTANT, FIXED_CONSTANT, WEIGHTED_VARIABLE
from .compilation import inlined, subroutine
from .hashing import scrambled
from .instructions import ADD, DIVIDE, LITERAL, MULTIPLY, ONES, SEED
from .rules import BACKWARD, END, RESULT, START, Library
from .signatures import Floats, Integers, IntegerTable, Records

# A vector is a row of `Trace.steps`, or -1 - column. A factor is a place in `Trace.factors`.
Term = tuple[int, int]
# The first factors, which the nodes' numbers follow. Adding -0.0 changes no number, not even a zero.
UNIT, MINUS_ZERO, FIRST_NUMBER = range(3)
# The entries of `Trace.counts`.
STEPS, FACTOR_STEPS, FACTORS, FORWARD_STEPS, FREE = range(5)
# The last column of `Trace.steps`, and the columns of `Trace.gradients`.
FINGERPRINT = 6
POSITION, VECTOR, FACTOR = range(3)


class Trace(NamedTuple):
    steps: IntegerTable  # instructions on vectors, each with its fingerprint
    factor_steps: IntegerTable  # (operation, target, a, b)
    factors: Floats
    gradients: IntegerTable  # a row for each number that is fitted
    counts: Integers


@subroutine
def _vector_step(steps: IntegerTable, counts: Integers, operation: int, a: Term, b: Term) -> int:
    row = counts[STEPS]
    counts[STEPS] += 1
    first = scrambled(a[0]) if a[0] < 0 else steps[a[0], FINGERPRINT]
    second = scrambled(b[0]) if b[0] < 0 else steps[b[0], FINGERPRINT]
    mark = (
        first + second if operation == MULTIPLY else first - second if operation == DIVIDE else scrambled(row)
    )
    for column, entry in enumerate((operation, row, a[0], b[0], a[1], b[1], mark)):
        steps[row, column] = entry
    return row


@subroutine
def _factor_step(factor_steps: IntegerTable, counts: Integers, operation: int, a: int, b: int) -> int:
    if operation != ADD and b == UNIT:
        return a
    if operation == MULTIPLY and a == UNIT:
        return b
    for column, entry in enumerate((operation, counts[FACTORS], a, b)):
        factor_steps[counts[FACTOR_STEPS], column] = entry
    counts[FACTOR_STEPS] += 1
    counts[FACTORS] += 1
    return counts[FACTORS] - 1


@subroutine
def _multiplied_out(steps: IntegerTable, counts: Integers, term: Term) -> Term:
    """The same value in a register of its own, without a factor."""
    if term[1] == UNIT and term[0] >= 0:
        return term
    return _vector_step(steps, counts, ADD, term, (ONES, MINUS_ZERO)), UNIT


@inlined
def _apply(
    steps: IntegerTable, factor_steps: IntegerTable, counts: Integers, operation: int, a: Term, b: Term
) -> Term:
    if operation <= DIVIDE and (operation != ADD or (a[0] == b[0] and (a[0] == ONES or a[0] < 0))):
        factor = _factor_step(factor_steps, counts, operation, a[1], b[1])
        if operation == ADD or b[0] == ONES:
            return a[0], factor
        if operation == MULTIPLY and a[0] == ONES:
            return b[0], factor
        return _vector_step(steps, counts, operation, a, b), factor
    if operation != ADD:
        same = a[0] == b[0] and a[1] == b[1]
        a = _multiplied_out(steps, counts, a)
        b = a if same else _multiplied_out(steps, counts, b)
    return _vector_step(steps, counts, operation, a, b), UNIT


@subroutine
def trace_tree(
    nodes: Records, library: Library, frames: Integers, terms: IntegerTable, trace: Trace, sweeps: int
) -> int:
    """Returns the vector of the tree's value. With two `sweeps`, the gradients are traced too.

    The rows of `terms` from `frames[i]` on are the local registers of node i's rule, and those
    after the last frame are a stack. The forward sweep meets children first and keeps values
    there; the backward sweep meets parents first and keeps adjoints there.
    """
    rules, rule_steps, count = library.rules, library.steps, len(nodes)
    steps, factor_steps, factors = trace.steps, trace.factor_steps, trace.factors
    gradients, counts = trace.gradients, trace.counts
    steps[SEED, FINGERPRINT], steps[ONES, FINGERPRINT] = scrambled(count + len(steps)), 0
    top, result = frames[count], 0
    for visit in range(sweeps * count):
        forward = visit < count
        i = count - 1 - visit if forward else visit - count
        code, arity, base = nodes[i].code, np.int64(nodes[i].arity), frames[i]
        if code >= 0:
            for k in range(0 if forward else arity, arity if forward else arity + 1):
                top -= 1
                terms[base + k, 0], terms[base + k, 1] = terms[top, 0], terms[top, 1]
            for s in range(
                rules[code, START if forward else BACKWARD], rules[code, BACKWARD if forward else END]
            ):
                if rule_steps[s, 0] == LITERAL:
                    factors[counts[FACTORS]], term = library.literals[s], (ONES, counts[FACTORS])
                    counts[FACTORS] += 1
                else:
                    j, k = base + rule_steps[s, 1], base + rule_steps[s, 2]
                    a, b = (terms[j, 0], terms[j, 1]), (terms[k, 0], terms[k, 1])
                    term = _apply(steps, factor_steps, counts, rule_steps[s, 0], a, b)
                k = base + arity + 1 + s - rules[code, START]
                terms[k, 0], terms[k, 1] = term
            for k in range(0 if forward else arity, -1 if forward else 0, -1):
                j = base + rules[code, RESULT + k]
                terms[top, 0], terms[top, 1] = terms[j, 0], terms[j, 1]
                top += 1
        else:
            vector = ONES if code in (CONSTANT, FIXED_CONSTANT) else -1 - nodes[i].column
            if forward:
                terms[top, 0], terms[top, 1] = vector, FIRST_NUMBER + i
                top += 1
            else:
                top -= 1
                if code in (CONSTANT, WEIGHTED_VARIABLE):
                    adjoint, row = (terms[top, 0], terms[top, 1]), counts[FREE]
                    gradients[row, POSITION], gradients[row, FACTOR] = i, adjoint[1]
                    gradients[row, VECTOR] = (
                        adjoint[0]
                        if vector == ONES
                        else _vector_step(steps, counts, MULTIPLY, adjoint, (vector, UNIT))
                    )
                    counts[FREE] += 1
        if visit == count - 1:
            result = _multiplied_out(steps, counts, (terms[top - 1, 0], terms[top - 1, 1]))[0]
            counts[FORWARD_STEPS], terms[top - 1, 0], terms[top - 1, 1] = counts[STEPS], SEED, UNIT
    return result
