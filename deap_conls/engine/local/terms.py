"""Small terms, and how much each would gain at a node, found by projection and without a fit.

The terms are drawn anew for every search: variables, their products and quotients, and those in one
or two of the grammar's wraps with widely scattered starts. Bumps, steps and kinks arise that way.
"""

import math
from typing import NamedTuple

from ...trees.encoding import CONSTANT
from ..machine.compilation import subroutine
from ..machine.hashing import below, uniform
from ..machine.signatures import Blocks, Draft, Drafts, Floats, Integers
from ..machine.simd import (
    LANES,
    VECTOR_BYTES,
    address_of,
    if_less,
    load,
    load_scalar,
    multiply_add,
    spread,
    store,
)
from .edits import CODE, Edits, join, note, spread_of, wrap
from .fits import combine, dot, multiply
from .programs import CENTRED, RESIDUALS, ROOTS, Machine, register, values_of
from .structure import (
    ALLOWED,
    ARITY,
    PRODUCT,
    QUOTIENT,
    SUM,
    Grammar,
    find_ends,
    measure,
    paste,
    put,
    structure_hash,
)

LONGEST_TERM = 16
# Starts scatter by up to e to this power, which reaches from a gentle bend to a narrow peak.
_REACH = 3.5
# The projections that one pass over a term's values adds up, in registers.
AT_ONCE = 4


class Terms(NamedTuple):
    trees: Drafts
    lengths: Integers  # 0 where there is no term
    sizes: Integers
    structures: Integers  # their hashes
    values: Blocks  # [group of terms, row, term of the group]
    gains: Floats
    weights: Floats


@subroutine
def _draw(
    tree: Draft, spare: Draft, machine: Machine, grammar: Grammar, variables: Draft, random: Integers
) -> int:
    a, b, operation = below(random, len(variables)), below(random, len(variables)), PRODUCT + below(random, 2)
    if a != b and uniform(random) < 0.5 and grammar.traits[operation, ALLOWED]:
        length, wraps = join(tree, operation, variables, a, a + 1, variables, b, b + 1), below(random, 2)
    else:
        length, wraps = paste(tree, 0, variables, a, a + 1), 1 + below(random, 2)
    for _ in range(wraps if len(grammar.wraps) else 0):
        recipe = grammar.wraps[below(random, len(grammar.wraps))]
        arity = int(grammar.traits[int(recipe[CODE]), ARITY])
        if length + arity + 3 <= LONGEST_TERM:
            find_ends(tree, length, machine.layout)
            u = spread_of(values_of(machine, tree, length), machine.size)
            length = wrap(tree, recipe, arity, spare, 0, paste(spare, 0, tree, 0, length), u, _REACH, random)
    return length


@subroutine
def draw_terms(
    terms: Terms, spare: Draft, machine: Machine, grammar: Grammar, variables: Draft, random: Integers
) -> None:
    """Fills the places that have no term yet, and evaluates all."""
    for t in range(len(terms.lengths)):
        tree = terms.trees[t]
        length = terms.lengths[t] or _draw(tree, spare, machine, grammar, variables, random)
        terms.sizes[t] = measure(tree, length, machine.layout, grammar)
        values = values_of(machine, tree, length)
        norm = math.sqrt(dot(values, values, machine.size))
        is_usable = terms.sizes[t] > 0 and 1e-100 < norm < 1e100
        terms.lengths[t] = length if is_usable else 0
        terms.structures[t] = structure_hash(tree, length, machine.layout, grammar.traits)
        tree[0].number /= norm
        for row in range(terms.values.shape[1]):
            terms.values[t // LANES, row, t % LANES] = (
                load_scalar(values + 8 * row) * (1 / norm) if is_usable else 0.0
            )


@subroutine
def tangent_basis(machine: Machine, derivatives: int, parameters: int, basis: int) -> int:
    """Writes the residuals that no change of the numbers can remove, and then an orthonormal basis of those changes.

    Returns the number of registers written.
    """
    size, count = machine.size, 1
    combine(basis, register(machine, RESIDUALS), 1.0, register(machine, RESIDUALS), 0.0, size)
    for k in range(-2, parameters):
        source = derivatives + k * size if k >= 0 else register(machine, ROOTS if k == -2 else CENTRED)
        column = basis + count * size
        combine(column, source, dot(source, source, size) ** -0.5, source, 0.0, size)
        for j in range(2 * count - 2):  # twice, which removes what rounding has left
            other = basis + (1 + j % (count - 1)) * size
            combine(column, column, 1.0, other, -dot(column, other, size), size)
        left = dot(column, column, size)
        if left > 1e-16:
            combine(column, column, left**-0.5, column, 0.0, size)
            combine(basis, basis, 1.0, column, -dot(basis, column, size), size)
            count += 1
    return count


@subroutine
def screen(terms: Terms, carrier: int, basis: int, count: int, scratch: int, size: int) -> None:
    """Each term's gain and weight, if it enters the residuals times the `carrier`."""
    padded = -(-(count + 1) // AT_ONCE) * AT_ONCE
    for k in range(padded):  # the carrier's square, then the residuals and the basis, then zeros
        multiply(scratch + k * size, carrier, basis + (k - 1) * size if 0 < k <= count else carrier, size)
        if k > count:
            combine(scratch + k * size, carrier, 0.0, carrier, 0.0, size)
    for group in range(len(terms.values)):
        values = address_of(terms.values) + group * terms.values.strides[0]
        norm = along = explained = spread(0.0)
        for first in range(scratch, scratch + padded * size, AT_ONCE * size):
            a = b = c = d = spread(0.0)
            for i in range(0, size, 8):
                term = load(values + i * LANES)
                a = multiply_add(term * term if first == scratch else term, load_scalar(first + i), a)
                b = multiply_add(term, load_scalar(first + size + i), b)
                c = multiply_add(term, load_scalar(first + 2 * size + i), c)
                d = multiply_add(term, load_scalar(first + 3 * size + i), d)
            if first == scratch:
                norm, along, explained = a, b, c * c + d * d
            else:
                explained = explained + a * a + b * b + c * c + d * d
        weight = if_less(norm * 1e-13, norm - explained, along / (norm - explained), 0.0)
        store(address_of(terms.weights) + group * VECTOR_BYTES, weight)
        store(address_of(terms.gains) + group * VECTOR_BYTES, weight * along)


@subroutine
def list_best_terms(
    edits: Edits,
    terms: Terms,
    grammar: Grammar,
    tree: Draft,
    start: int,
    end: int,
    as_factor: bool,
    misfit: float,
    slope: float,
    most: int,
) -> None:
    """Edits with the screened terms that gain most for their size, and that differ in structure."""
    gains, allowed = terms.gains, grammar.traits[:, ALLOWED]
    for t in range(len(gains)):
        # The odds of the gain stand in for its logarithm, which would take longer than the screening.
        odds = gains[t] / max(misfit - gains[t] / 2, 1e-300)
        gains[t] = odds * (1 + odds * odds * 0.25) / (terms.sizes[t] + 2) if terms.lengths[t] else 0.0
    for _ in range(most):
        best, gain = 0, 0.0
        for t in range(len(gains)):
            if gains[t] > gain:
                best, gain = t, gains[t]
        if not gain > 0:
            return
        term, length, weight = terms.trees[best], terms.lengths[best], terms.weights[best] / slope
        if allowed[SUM] and not as_factor:
            part = edits.parts[edits.listed[0]]
            note(edits, join(part, SUM, tree, start, end, term, 0, length), True, 0)
            part[1 + end - start].number *= weight
        elif allowed[SUM] and allowed[PRODUCT]:
            part = edits.parts[edits.listed[0]]
            at = put(part, join(part, PRODUCT, tree, start, end, term, 0, 0), SUM, 2, 0, 1.0)
            note(edits, put(part, paste(part, at, term, 0, length), CONSTANT, 0, 0, 1.0), True, 0)
            part[at].number *= weight
        for operation in range(PRODUCT, QUOTIENT + 1 if as_factor else PRODUCT):
            if allowed[operation]:
                note(
                    edits,
                    join(edits.parts[edits.listed[0]], operation, tree, start, end, term, 0, length),
                    False,
                    0,
                )
        for t in range(len(gains)):
            gains[t] = 0.0 if terms.structures[t] == terms.structures[best] else gains[t]
