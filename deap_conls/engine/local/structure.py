"""The formulas of the local search, their size, their limits and their hash.

A formula is a tree of packed records in which every node's number is a factor on its value. A
constant is that factor alone. Most factors can be moved out to the root, where the scale and the
offset are solved for, and only the others are fitted. `is_fitted` tells which those are.
Codes count the grammar's own functions, and so mean the same in every process.
"""

from typing import NamedTuple

import numpy as np

from ...trees.encoding import CONSTANT, FIXED_CONSTANT, WEIGHTED_VARIABLE
from ..machine.compilation import inlined, subroutine
from ..machine.hashing import scrambled
from ..machine.signatures import Draft, FloatTable, Integers, IntegerTable

# The first functions of every grammar.
SUM, PRODUCT, QUOTIENT, SQUARE = range(4)
# The columns of `Grammar.traits`. FITTED has a bit for each argument whose factor cannot be moved out.
# f(k*u) is a multiple of f(u)**DEGREE where that is not 0, and differs from f(u) by an offset if LOGARITHMIC.
# COST is in nats.
ALLOWED, ARITY, SIZE, FITTED, DEGREE, LOGARITHMIC, COST = range(7)
# The rows of a layout, which has a column for each node. The later ones are those of `programs`.
END, IS_TERM, TERMS_HASH, FACTORS_HASH, ABSORBS, VARIES, VALUE, ADJOINT, FRAME, PARAMETER = range(10)
NO_LIMIT, ONLY_A_CONSTANT = 10**6, 0
# A product's hash is the sum of its factors' hashes times their degrees, which stays whole under six roots.
_HASH_MASK = (2**44 - 1) << 6


class Grammar(NamedTuple):
    traits: FloatTable  # a row for each function
    wraps: FloatTable  # see `edits`
    nesting: IntegerTable  # how deep the column's function may be nested beneath the row's
    arguments: IntegerTable  # the most nodes in each argument
    has_limits: bool  # whether `nesting` has any
    max_length: int
    has_offset: bool = True  # whether one is solved for beside the scale
    # With these, a formula's size follows the cost of its code: that of each function, of each column that it
    # uses, and the size for each total.
    prices: Integers = np.empty(0, np.int64)
    column_prices: Integers = np.empty(0, np.int64)
    size_by_price: Integers = np.empty(0, np.int64)


@inlined
def put(tree: Draft, at: int, code: int, arity: int, column: int, number: float) -> int:
    """Writes one node, and returns the next position."""
    node = tree[at]
    node.code, node.arity, node.flag, node.column, node.number = code, arity, 0, column, number
    return at + 1


@inlined
def paste(tree: Draft, at: int, source: Draft, start: int, end: int) -> int:
    for i in range(start, end):
        tree[np.uint64(at + i - start)] = source[np.uint64(i)]
    return at + end - start


@inlined
def is_fitted(tree: Draft, i: int) -> int:
    """1 if node i's factor is fitted, and else 0."""
    return tree[i].flag


@inlined
def is_constant(code: int) -> bool:
    return code == CONSTANT or code == FIXED_CONSTANT  # noqa: SIM109


@inlined
def find_ends(tree: Draft, count: int, layout: IntegerTable) -> None:
    for i in range(count - 1, -1, -1):
        end = i + 1
        for _ in range(tree[i].arity):
            end = layout[END, end]
        layout[END, i] = end


@subroutine
def measure(tree: Draft, count: int, layout: IntegerTable, grammar: Grammar) -> int:
    """Marks the fitted factors. Returns the size, or -1 if the tree breaks a limit or repeats the root's offset.

    Without prices, the size counts functions and variables, and every fitted number once more.
    """
    traits, size, length = grammar.traits, 0, count
    find_ends(tree, count, layout)
    tree[0].flag, layout[IS_TERM, 0] = 0, 1 if grammar.has_offset else 0
    for i in range(count):
        code, is_term = tree[i].code, layout[IS_TERM, i]
        if code < 0:
            if is_term and is_constant(code):
                return -1
            size += is_fitted(tree, i)
            if code == WEIGHTED_VARIABLE:
                size += 1
            continue
        size += is_fitted(tree, i) + int(traits[code, SIZE])
        if is_fitted(tree, i) and code != SUM:
            # A factor costs two nodes, unless a leaf's weight can take it.
            first = i
            while tree[first].code == PRODUCT or tree[first].code == QUOTIENT:
                first += 1
            if tree[first].code >= 0:
                length += 2
        fitted = 0 if is_term and traits[code, LOGARITHMIC] else int(traits[code, FITTED])
        child = i + 1
        for k in range(tree[i].arity):
            tree[child].flag = 0 if tree[child].code == FIXED_CONSTANT else (fitted >> k) & 1
            layout[IS_TERM, child] = is_term if code == SUM else 0
            if layout[END, child] - child > grammar.arguments[code, k] and not is_constant(tree[child].code):
                return -1
            child = layout[END, child]
    if length > grammar.max_length or (
        grammar.has_limits and _is_nested_too_deep(tree, count, layout, grammar)
    ):
        return -1
    return _size_by_price(tree, count, layout, grammar) if len(grammar.prices) else size


@subroutine
def _size_by_price(tree: Draft, count: int, layout: IntegerTable, grammar: Grammar) -> int:
    """A factor costs a product, unless a number that is there anyway can absorb it, as that of c/x does."""
    prices, columns = grammar.prices, 0
    total = prices[SUM] if grammar.has_offset else 0
    for i in range(count - 1, -1, -1):
        code, column = tree[i].code, tree[i].column
        if code < 0:
            layout[ABSORBS, i] = 1 if is_constant(code) else 0
            if not (is_constant(code) or (columns >> column) & 1):
                total, columns = total + grammar.column_prices[column], columns | (1 << column)
            continue
        total += prices[code]
        first = layout[ABSORBS, i + 1]
        second = layout[ABSORBS, layout[END, i + 1]] if tree[i].arity > 1 else 0
        if code <= QUOTIENT:
            layout[ABSORBS, i] = first & second if code == SUM else first | second
            total += prices[PRODUCT] if code == SUM and not first | second else 0
            continue
        # A factor moves into the base of a power, if its exponent is a number.
        is_power = not int(grammar.traits[code, FITTED]) & 1
        has_fixed_degree = tree[i].arity == 1 or is_constant(tree[layout[END, i + 1]].code)
        layout[ABSORBS, i] = first if is_power and has_fixed_degree else 0
        child = i + 1
        for _ in range(tree[i].arity):
            # A number as the base absorbs the factor of its exponent.
            if is_fitted(tree, child) and not (layout[ABSORBS, child] or is_constant(tree[i + 1].code)):
                total += prices[PRODUCT]
            child = layout[END, child]
    total += 0 if layout[ABSORBS, 0] else prices[PRODUCT]
    return grammar.size_by_price[total] if total < len(grammar.size_by_price) else -1


@subroutine
def _is_nested_too_deep(tree: Draft, count: int, layout: IntegerTable, grammar: Grammar) -> bool:
    for outer in range(count):
        for inner in range(outer + 1, layout[END, outer]):
            if tree[inner].code >= 0:
                depth = 0
                for between in range(outer + 1, inner + 1):
                    depth += tree[between].code == tree[inner].code and layout[END, between] > inner
                if depth > grammar.nesting[tree[outer].code, tree[inner].code]:
                    return True
    return False


@subroutine
def structure_hash(tree: Draft, count: int, layout: IntegerTable, traits: FloatTable) -> int:
    """The same for all numbers, and for every order and nesting of sums and products."""
    for i in range(count - 1, -1, -1):
        code = tree[i].code
        if code == SUM:
            terms = layout[TERMS_HASH, i + 1] + layout[TERMS_HASH, layout[END, i + 1]]
            layout[TERMS_HASH, i], layout[FACTORS_HASH, i] = terms, scrambled(terms) & _HASH_MASK
            continue
        if code < 0:
            factors = 0 if is_constant(code) else scrambled(tree[i].column + 1) & _HASH_MASK
        elif code == PRODUCT or code == QUOTIENT:  # noqa: SIM109
            second = layout[FACTORS_HASH, layout[END, i + 1]]
            factors = layout[FACTORS_HASH, i + 1] + (second if code == PRODUCT else -second)
        elif traits[code, DEGREE]:
            factors = int(layout[FACTORS_HASH, i + 1] * traits[code, DEGREE])
        else:
            factors, child = -1 - code, i + 1
            for _ in range(tree[i].arity):
                factors, child = scrambled(factors) + layout[FACTORS_HASH, child], layout[END, child]
            factors = scrambled(factors) & _HASH_MASK
        layout[TERMS_HASH, i], layout[FACTORS_HASH, i] = scrambled(factors + 1), factors
    return layout[FACTORS_HASH, 0]
