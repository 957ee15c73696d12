"""The local search: take a good formula of some size, fit all its new edits, and queue the good ones.

A formula competes only with those of its own size, so a long imitation cannot crowd out a short step
towards the law. Nothing here allocates; `search.local.local_search` provides the memory.
"""

import math
from typing import NamedTuple

from .. import noise
from ..machine.compilation import inlined, kernel, subroutine
from ..machine.hashing import scrambled, uniform
from ..machine.signatures import Draft, Drafts, Floats, FloatTable, Integers, IntegerTable
from ..machine.simd import load_scalar
from .edits import LENGTH, MATCHED, VARIANT, Edits, list_edits, spread_of
from .fits import SLOPE, WORK, Solver, dot, fit, linearize, multiply, take_weights
from .programs import PARAMETERS, RESIDUALS, STRIDE_BYTES, Machine, register, values_of
from .structure import (
    ADJOINT,
    COST,
    END,
    PRODUCT,
    QUOTIENT,
    SUM,
    VALUE,
    Grammar,
    find_ends,
    is_constant,
    is_fitted,
    measure,
    paste,
    structure_hash,
)
from .terms import Terms, draw_terms, list_best_terms, screen, tangent_basis

# Two formulas count as one if their misfits agree to one part in this many, and their first residuals in sign.
_RESOLUTION, _COMPARED_SIGNS = 3000, 4
# Once a formula is queued, its other spellings are skipped if they are larger by up to this size.
_EQUAL_SIZES = 6
# A formula under this share of its size's least misfit is queued even if its hash was seen, which may be by chance.
_CLEAR_RECORD = 0.99
_NEAR_THE_BEST = 1.001  # a factor on the least misfit of a size
# Beside the passes over the rows, making and compiling an edit costs about this many passes over 32.
_WORK_PER_EDIT, _WORK_PER_FIT = 10, 60
_WORK_PER_TERM = 30
_FITS_PER_NODE = 60  # about as many of a node's edits are new
# The screened terms that are fitted at each node.
_TERMS, TERMS_FOR_THE_BEST = 3, 20
# Where the work allows only a share of the edits, added terms are screened at this many times that share of the nodes.
_SCREENED_NODES = 4
# The chance that a formula is explored a second time, with its extreme factors reset.
_SECOND_STARTS = 0.4
# A factor is extreme if it is this many times too large or too small. Its new logarithm scatters by the second number.
_EXTREME, _RESET_SCATTER = 3, 0.7
# No formula has size 0. That queue has the best of any size by a rough form of the criterion, which
# may prefer a formula that is not the most accurate of its size. They are not explored from there.
FAVOURITES = 0
_ROUNDING = 1e-24
# What a fitted number costs before any of its digits: the criterion's 2 nats, and about 1.5 for the product
# and the sum that bring it in.
_NATS_PER_NUMBER = 3.5
_LARGEST_LOGARITHM = 600.0  # of a factor that must not overflow


class Queues(NamedTuple):
    """For each size, the best formula in place 0, and the best unexplored ones in the others."""

    trees: Drafts  # a row for each place of each size
    lengths: IntegerTable
    misfits: FloatTable  # infinite for an empty place
    thresholds: Floats  # what a formula must beat to be queued
    chances: Floats  # of each size to be explored next
    tried: Integers  # a bit for each hash; the length is a power of two


class Workspace(NamedTuple):
    """The grammar, the rows and the scratch memory of one local search."""

    grammar: Grammar
    parent: Machine
    child: Machine
    solver: Solver
    edits: Edits
    terms: Terms
    variables: Draft
    drafts: Drafts  # room for a parent and a child
    basis: int  # the addresses of registers for screening
    scratch: int
    random: Integers
    fits: Integers  # one entry, which counts them
    measurements: float  # that the rows stand for


@inlined
def _is_new(tried: Integers, key: int) -> bool:
    """Whether the key's bit was clear. It is set from now on."""
    bits = scrambled(key)
    word, bit = (bits >> 6) & (len(tried) - 1), 1 << (bits & 63)
    was_clear = tried[word] & bit == 0
    tried[word] |= bit
    return was_clear


@subroutine
def _enqueue(queues: Queues, tree: Draft, length: int, size: int, misfit: float) -> None:
    misfits, worst, threshold = queues.misfits[size], 1, 0.0
    for place in range(2, len(misfits)):
        if misfits[place] > misfits[worst]:
            worst = place
    for place in (worst, 0):
        if misfit < misfits[place]:
            misfits[place], queues.lengths[size, place] = misfit, length
            paste(queues.trees[size * len(misfits) + place], 0, tree, 0, length)
    for place in range(1, len(misfits)):
        threshold = max(threshold, misfits[place])
    queues.thresholds[size] = min(queues.thresholds[size], threshold)


@inlined
def _priced_misfit(workspace: Workspace, tree: Draft, length: int, misfit: float) -> float:
    """The misfit times a factor for the formula's cost, which ranks formulas roughly as the criterion does."""
    rows = workspace.measurements
    # A number is stated to the precision that the rows give it.
    cost_of_a_number = _NATS_PER_NUMBER + 0.5 * math.log1p(rows / 12 / (misfit + _ROUNDING))
    nats = 0.0
    parameters = 2 + length / 4  # the scale and the offset, and a share of one for the choice of each node
    for i in range(length):
        code = tree[i].code
        if code >= 0:
            nats += workspace.grammar.traits[code, COST]
        elif not is_constant(code):
            nats += math.log(len(workspace.variables) + 1)
        if is_fitted(tree, i):
            nats += cost_of_a_number
            parameters += 1
    nats += parameters * (parameters + 1) / max(rows - parameters - 1, 1.0)  # as in the corrected AIC
    return (misfit + _ROUNDING) * math.exp(min(2 * nats / rows, _LARGEST_LOGARITHM))


@subroutine
def _offer(workspace: Workspace, queues: Queues, tree: Draft, length: int, size: int, misfit: float) -> None:
    """Queues the formula unless one that is no larger has left the same residuals."""
    machine, signs = workspace.child, 0
    for row in range(_COMPARED_SIGNS):
        residual = load_scalar(register(machine, RESIDUALS) + 8 * row)
        signs = (signs << 1) | (1 if residual > 0 else 0)
    key = scrambled((int(math.log(misfit + 1e-300) * _RESOLUTION) << _COMPARED_SIGNS) + signs)
    if _is_new(queues.tried, key + size) or misfit < _CLEAR_RECORD * queues.misfits[size, 0] < math.inf:
        for larger in range(size + 1, size + _EQUAL_SIZES + 1):
            _is_new(queues.tried, key + larger)
        _enqueue(queues, tree, length, size, misfit)
        priced = _priced_misfit(workspace, tree, length, misfit)
        if priced < queues.thresholds[FAVOURITES]:
            _enqueue(queues, tree, length, FAVOURITES, priced)


@subroutine
def _matching_factor(
    machine: Machine, part: Draft, length: int, adjoint: int, old: int, scratch: int
) -> float:
    """What makes the part as large as the old subtree, on the rows where that matters."""
    size = machine.size
    find_ends(part, length, machine.layout)
    multiply(scratch, values_of(machine, part, length), adjoint, size)
    multiply(scratch + size, old, adjoint, size)
    ratio = dot(scratch + size, scratch + size, size) / dot(scratch, scratch, size)
    return math.copysign(math.sqrt(ratio), dot(scratch, scratch + size, size))


@subroutine
def _try_edits(workspace: Workspace, queues: Queues, count: int, i: int, share: float, start: int) -> None:
    """Fits that share of node i's listed edits, as far as they are new."""
    parent, tree, machine, notes = (
        workspace.drafts[0],
        workspace.drafts[1],
        workspace.child,
        workspace.edits.notes,
    )
    around, solver, strides = workspace.parent.layout, workspace.solver, machine.size / STRIDE_BYTES
    for e in range(workspace.edits.listed[0]):
        part, end = workspace.edits.parts[e], around[END, i]
        if count - (end - i) + notes[LENGTH, e] > len(tree) or (
            share < 1 and uniform(workspace.random) > share
        ):
            continue
        solver.state[WORK] += _WORK_PER_EDIT / strides
        length = paste(
            tree, paste(tree, paste(tree, 0, parent, 0, i), part, 0, notes[LENGTH, e]), parent, end, count
        )
        size = measure(tree, length, machine.layout, workspace.grammar)
        if not (0 < size < len(queues.thresholds) and queues.thresholds[size] > 0):
            continue
        # The size, the edit's variant and the start have bits of their own, so that each is tried once.
        key = scrambled(structure_hash(tree, length, machine.layout, workspace.grammar.traits)) + 64 * size
        if not _is_new(queues.tried, key + 4096 * notes[VARIANT, e] + start):
            continue
        if i and not notes[MATCHED, e]:
            factor = _matching_factor(
                machine, part, notes[LENGTH, e], around[ADJOINT, i], around[VALUE, i], workspace.scratch
            )
            if not 0 < abs(factor) < math.inf:
                continue
            tree[i].number *= factor
            find_ends(tree, length, machine.layout)
        if solver.observed.kind != noise.SQUARED:
            take_weights(machine, workspace.parent)
        solver.state[WORK] += _WORK_PER_FIT / strides
        workspace.fits[0] += 1
        misfit = fit(machine, solver, tree, length, queues.thresholds[size])
        if misfit < queues.thresholds[size]:
            _offer(workspace, queues, tree, length, size, misfit)
    workspace.edits.listed[0] = 0


@inlined
def _code_above(tree: Draft, layout: IntegerTable, i: int) -> int:
    above = i - 1
    while above >= 0 and layout[END, above] <= i:
        above -= 1
    return tree[above].code if above >= 0 else -1


@subroutine
def _expand(workspace: Workspace, queues: Queues, count: int, work: float, start: int) -> None:
    """Tries the edits of the first draft. Where they would take more than `work`, it tries a random share."""
    tree, machine, solver, terms = workspace.drafts[0], workspace.parent, workspace.solver, workspace.terms
    layout, size, product = machine.layout, machine.size, workspace.basis - machine.size
    own_size = measure(tree, count, layout, workspace.grammar)
    misfit, derivatives = linearize(machine, solver, tree, count)
    if not misfit < math.inf:
        return
    slope, parameters = solver.state[SLOPE], machine.counts[PARAMETERS]
    directions = tangent_basis(machine, derivatives, parameters, workspace.basis)
    left = dot(workspace.basis, workspace.basis, size)
    work_per_fit = 3 * (4 * count + parameters * (parameters + 11) / 2)
    share = work / (count * _FITS_PER_NODE * work_per_fit)
    is_best = misfit < _NEAR_THE_BEST * queues.misfits[own_size, 0]
    tried_terms = max(1, int(min(share, 1.0) * (TERMS_FOR_THE_BEST if is_best else _TERMS)))
    for i in range(count):
        above = _code_above(tree, layout, i)
        for as_factor in (False, True):
            # A term is added to a whole sum, and a factor goes with a whole product.
            is_part = (above == PRODUCT or above == QUOTIENT) if as_factor else above == SUM  # noqa: SIM109
            if (
                is_part
                or is_constant(tree[i].code)
                or (i and not as_factor and uniform(workspace.random) > _SCREENED_NODES * share)
            ):
                continue
            multiply(product, layout[ADJOINT, i], layout[VALUE, i], size)
            screen(
                terms,
                product if as_factor else layout[ADJOINT, i],
                workspace.basis,
                directions,
                workspace.scratch,
                size,
            )
            solver.state[WORK] += len(terms.lengths) * (directions + 3) / 6
            most = tried_terms if i else max(tried_terms, _TERMS)
            list_best_terms(
                workspace.edits,
                terms,
                workspace.grammar,
                tree,
                i,
                layout[END, i],
                as_factor,
                left,
                slope,
                most,
            )
            _try_edits(workspace, queues, count, i, 1.0, start)
        list_edits(
            workspace.edits,
            workspace.grammar,
            tree,
            count,
            i,
            layout,
            size,
            workspace.variables,
            workspace.random,
        )
        _try_edits(workspace, queues, count, i, share, start)


@subroutine
def _reset_extreme_factors(tree: Draft, count: int, machine: Machine, random: Integers) -> bool:
    """Gives extreme factors an ordinary size: a summand about that of its sibling, and a function's argument about 1.

    A fit of the wrong structure often ends in a limit, such as a vast shift, from which no edit gets
    back. Returns whether any factor has changed.
    """
    layout, has_changed = machine.layout, False
    for i in range(count - 1, -1, -1):
        child = i + 1
        for _ in range(tree[i].arity):
            if is_fitted(tree, child) and (tree[i].code == SUM or not is_constant(tree[child].code)):
                values_of(machine, tree, count)
                ordinary = spread_of(layout[VALUE, i + 1], machine.size).size if tree[i].code == SUM else 1.0
                ratio = ordinary / spread_of(layout[VALUE, child], machine.size).size
                if not 1 / _EXTREME < ratio < _EXTREME:
                    tree[child].number *= ratio * math.exp(
                        2 * _RESET_SCATTER * uniform(random) - _RESET_SCATTER
                    )
                    has_changed = True
            child = layout[END, child]
    return has_changed


@subroutine
def _take_next(queues: Queues, tree: Draft, random: Integers) -> int:
    """Moves the best unexplored formula of a random size into `tree`. Returns its length, or 0 if there is none."""
    chosen, chosen_place, total = -1, 0, 0.0
    for size in range(1, len(queues.thresholds)):
        best = 1
        for place in range(2, queues.misfits.shape[1]):
            if queues.misfits[size, place] < queues.misfits[size, best]:
                best = place
        if queues.misfits[size, best] < math.inf and queues.chances[size] > 0:
            total += queues.chances[size]
            if uniform(random) * total < queues.chances[size]:
                chosen, chosen_place = size, best
    if chosen < 0:
        return 0
    queues.misfits[chosen, chosen_place] = math.inf
    source = queues.trees[chosen * queues.misfits.shape[1] + chosen_place]
    return paste(tree, 0, source, 0, queues.lengths[chosen, chosen_place])


@subroutine
def _enter(workspace: Workspace, queues: Queues, trees: Drafts, lengths: Integers) -> None:
    tree, machine = workspace.drafts[1], workspace.child
    for t in range(len(lengths)):
        size = measure(tree, paste(tree, 0, trees[t], 0, lengths[t]), machine.layout, workspace.grammar)
        if 0 < size < len(queues.thresholds):
            take_weights(machine, workspace.parent)
            misfit = fit(machine, workspace.solver, tree, lengths[t], math.inf)
            if misfit < queues.thresholds[size]:
                _offer(workspace, queues, tree, lengths[t], size, misfit)


@kernel
def climb(
    workspace: Workspace,
    queues: Queues,
    newcomers: Drafts,
    lengths: Integers,
    work: float,
    work_for_one: float,
    most_parents: int,
    exact: float,
) -> None:
    """Fits and queues the newcomers, and explores until `work` passes over the rows are spent.

    The sizes above that of an `exact` fit are closed.
    """
    _enter(workspace, queues, newcomers, lengths)
    if most_parents:
        draw_terms(
            workspace.terms,
            workspace.drafts[1],
            workspace.child,
            workspace.grammar,
            workspace.variables,
            workspace.random,
        )
        workspace.solver.state[WORK] += _WORK_PER_TERM * len(workspace.terms.lengths)
    for _ in range(most_parents):
        for size in range(1, len(queues.thresholds)):
            if queues.misfits[size, 0] <= exact:
                for larger in range(size + 1, len(queues.thresholds)):
                    queues.thresholds[larger] = queues.chances[larger] = 0.0
                break
        count = _take_next(queues, workspace.drafts[0], workspace.random)
        if count == 0:
            return
        _expand(workspace, queues, count, work_for_one, 0)
        if uniform(workspace.random) < _SECOND_STARTS and _reset_extreme_factors(
            workspace.drafts[0], count, workspace.parent, workspace.random
        ):
            _expand(workspace, queues, count, work_for_one, 1)
        if workspace.solver.state[WORK] >= work:
            return
