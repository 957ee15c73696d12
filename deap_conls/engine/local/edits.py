"""The parts that may replace a subtree in one step.

None spells out a law. A subtree is wrapped in one of the grammar's functions, loses or changes its
own, or is joined with a variable, a small term or another part of the same formula.
"""

import math
from typing import NamedTuple

from ...trees.encoding import CONSTANT
from ..machine.compilation import inlined, subroutine
from ..machine.hashing import below, uniform
from ..machine.signatures import Draft, Drafts, Floats, Integers, IntegerTable
from ..machine.simd import load_scalar
from .structure import (
    ALLOWED,
    ARITY,
    END,
    QUOTIENT,
    SQUARE,
    SUM,
    VALUE,
    Grammar,
    is_constant,
    paste,
    put,
)

# The columns of `Grammar.wraps`. The subtree u is argument SLOT of the function CODE, whose other
# arguments are constants that start at OTHER. It comes in as GAIN times the FORM, scaled to a size of 1.
CODE, SLOT, OTHER, FORM, GAIN = range(5)
# The forms, in order: u; u over its range; u + c, which stays off zero; u - c, which passes through zero;
# (u - c)**2; and u**2 + c.
PLAIN, SPANNING, RAISED, CENTRED, CENTRED_SQUARE, RAISED_SQUARE = range(6)
# The rows of `Edits.notes`. An edit that is not MATCHED is scaled to the subtree that it replaces.
LENGTH, MATCHED, VARIANT = range(3)
# A new term starts this small beside the old, so that the child starts near its parent.
_SMALL = 0.05
# The starts of a wrapped subtree scatter by up to e to this power, so that a second try differs from the first.
_NEAR_REACH = 0.3
_MOST_COLUMNS = 8
_LONGEST_BORROWED = 7


class Edits(NamedTuple):
    parts: Drafts
    notes: IntegerTable
    listed: Integers  # one entry, which counts them


class Spread(NamedTuple):
    """A subtree's values, times the sign of their mean."""

    sign: float
    low: float
    high: float
    mean: float
    size: float  # the root mean square


@subroutine
def spread_of(values: int, size: int) -> Spread:
    low, high, mean, squares, rows = math.inf, -math.inf, 0.0, 0.0, min(size // 8, 128)
    for row in range(rows):
        value = load_scalar(values + 8 * row)
        low, high, mean, squares = min(low, value), max(high, value), mean + value, squares + value * value
    typical = math.sqrt(squares / rows) + 1e-150
    if mean < 0:
        return Spread(-1.0, -high, -low, -mean / rows, typical)
    return Spread(1.0, low, high, mean / rows, typical)


@inlined
def note(edits: Edits, length: int, matched: bool, variant: int) -> None:
    """Completes the part that was written after the others."""
    at = edits.listed[0]
    edits.notes[LENGTH, at], edits.notes[MATCHED, at], edits.notes[VARIANT, at] = length, matched, variant
    edits.listed[0] += 1


@subroutine
def wrap(
    part: Draft,
    recipe: Floats,
    arity: int,
    tree: Draft,
    start: int,
    end: int,
    u: Spread,
    reach: float,
    random: Integers,
) -> int:
    """Writes the subtree inside a function, and returns the length. Starts scatter by up to e**reach."""
    form, width = recipe[FORM], u.high - u.low + 1e-150
    gain, shift = recipe[GAIN] * math.exp(reach * (1.5 * uniform(random) - 0.5)), 0.0
    offset = math.exp(reach * (0.5 - 1.5 * uniform(random)))
    if form == RAISED:
        # Values far from zero are measured from their own start.
        shift = offset * width - u.low if u.low > width else offset * u.size - min(u.low, 0.0)
    elif form == CENTRED or form == CENTRED_SQUARE:  # noqa: SIM109
        shift = -u.mean if reach < 1 else -u.low - uniform(random) * width
    elif form == RAISED_SQUARE:
        shift = 0.5 * offset * u.size * u.size
    unit = u.size if form == PLAIN else u.mean + shift if form == RAISED else width
    scale = u.size * u.size if form == RAISED_SQUARE else unit * unit if form == CENTRED_SQUARE else unit
    at = put(part, 0, int(recipe[CODE]), arity, 0, 1.0)
    for slot in range(arity):
        if slot != recipe[SLOT]:
            at = put(part, at, CONSTANT, 0, 0, recipe[OTHER] * offset)
            continue
        argument = at
        at = put(part, at, SQUARE, 1, 0, 1.0) if form == CENTRED_SQUARE else at
        at = put(part, at, SUM, 2, 0, 1.0) if form >= RAISED else at
        at = put(part, at, SQUARE, 1, 0, 1.0) if form == RAISED_SQUARE else at
        inner, at = at, paste(part, at, tree, start, end)
        at = put(part, at, CONSTANT, 0, 0, shift or 1e-9 * unit) if form >= RAISED else at
        part[inner].number *= u.sign
        part[argument].number *= gain / scale
    return at


@subroutine
def _wraps(
    edits: Edits, grammar: Grammar, tree: Draft, start: int, end: int, u: Spread, random: Integers
) -> None:
    for w in range(len(grammar.wraps)):
        recipe = grammar.wraps[w]
        arity = int(grammar.traits[int(recipe[CODE]), ARITY])
        note(
            edits,
            wrap(edits.parts[edits.listed[0]], recipe, arity, tree, start, end, u, _NEAR_REACH, random),
            False,
            int(recipe[GAIN]),
        )


@subroutine
def join(part: Draft, code: int, first: Draft, a: int, b: int, second: Draft, c: int, d: int) -> int:
    """Writes first[a:b] and second[c:d] under a sum, a product or a quotient. Returns the length."""
    return paste(part, paste(part, put(part, 0, code, 2, 0, 1.0), first, a, b), second, c, d)


@subroutine
def list_edits(
    edits: Edits,
    grammar: Grammar,
    tree: Draft,
    count: int,
    i: int,
    layout: IntegerTable,
    size: int,
    variables: Draft,
    random: Integers,
) -> None:
    """The edits of node i that need no screening. `variables` has each column's leaf, at a size of 1."""
    end, u, code = layout[END, i], spread_of(layout[VALUE, i], size), tree[i].code
    allowed, is_number = grammar.traits[:, ALLOWED], is_constant(code)
    for turn in range(min(len(variables), _MOST_COLUMNS)):
        v = turn if len(variables) <= _MOST_COLUMNS else below(random, len(variables))
        note(edits, paste(edits.parts[edits.listed[0]], 0, variables, v, v + 1), False, 0)
        for operation in range(0 if is_number else QUOTIENT + 1):
            if allowed[operation]:
                part = edits.parts[edits.listed[0]]
                length = join(part, operation, tree, i, end, variables, v, v + 1)
                part[length - 1].number *= _SMALL * u.size if operation == SUM else 1.0
                note(edits, length, operation == SUM, 0)
        if allowed[QUOTIENT] and not is_number:
            note(
                edits,
                join(edits.parts[edits.listed[0]], QUOTIENT, variables, v, v + 1, tree, i, end),
                False,
                0,
            )
    if is_number:
        return
    _wraps(edits, grammar, tree, i, end, u, random)
    if allowed[SUM]:
        part = edits.parts[edits.listed[0]]
        length = put(part, join(part, SUM, tree, i, end, tree, 0, 0), CONSTANT, 0, 0, _SMALL * u.size)
        note(edits, length, True, 0)
    if allowed[SUM] and allowed[QUOTIENT]:  # the same small shift of its reciprocal
        part = edits.parts[edits.listed[0]]
        at = put(part, put(part, put(part, 0, QUOTIENT, 2, 0, 1.0), CONSTANT, 0, 0, 1.0), SUM, 2, 0, 1.0)
        at = paste(part, put(part, put(part, at, QUOTIENT, 2, 0, 1.0), CONSTANT, 0, 0, 1.0), tree, i, end)
        note(edits, put(part, at, CONSTANT, 0, 0, _SMALL * u.sign / max(u.high, -u.low)), True, 0)

    child, varying, last = i + 1, 0, i
    for _ in range(tree[i].arity):
        if not is_constant(tree[child].code):
            note(edits, paste(edits.parts[edits.listed[0]], 0, tree, child, layout[END, child]), False, 0)
            varying, last = varying + 1, child
        child = layout[END, child]
    if varying == 1 and code != SUM:  # another function, which brings its own shift
        if tree[last].code == SUM and is_constant(tree[layout[END, last + 1]].code):
            last += 1
        _wraps(edits, grammar, tree, last, layout[END, last], spread_of(layout[VALUE, last], size), random)
    for operation in range(QUOTIENT + 1 if varying == 2 else 0):
        if allowed[operation] and operation != code and tree[i].arity == 2:
            part = edits.parts[edits.listed[0]]
            length = join(part, operation, tree, i + 1, last, tree, last, end)
            if operation == SUM:
                first, second = spread_of(layout[VALUE, i + 1], size), spread_of(layout[VALUE, last], size)
                part[last - i].number *= first.size / second.size
            note(edits, length, False, 0)

    for other in range(count):
        if 1 < layout[END, other] - other <= _LONGEST_BORROWED and not other <= i < layout[END, other]:
            operation = below(random, QUOTIENT + 1)
            if operation == SUM:
                note(edits, paste(edits.parts[edits.listed[0]], 0, tree, other, layout[END, other]), False, 0)
            elif allowed[operation]:
                note(
                    edits,
                    join(
                        edits.parts[edits.listed[0]], operation, tree, i, end, tree, other, layout[END, other]
                    ),
                    False,
                    0,
                )
