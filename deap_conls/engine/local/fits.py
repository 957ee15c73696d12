"""Fits a formula of the local search, and gives up as soon as it cannot get under a threshold.

This is Levenberg-Marquardt with variable projection (Golub and Pereyra, in Kaufman's form): the scale
and the offset are solved for at every trial, and the derivatives are projected off them. Any other
likelihood than the normal one reweights the rows after each step.
"""

import math
from typing import NamedTuple

from .. import noise
from ..machine.compilation import inlined, subroutine
from ..machine.signatures import Draft, Floats, FloatTable
from ..machine.simd import VECTOR_BYTES, address_of, load, multiply_add, spread, store, total
from .programs import (
    CENTRED,
    DERIVATIVES,
    ONCE,
    PARAMETERS,
    RESIDUALS,
    ROOTS,
    STRIDE_BYTES,
    TARGETS,
    VALUES,
    Machine,
    compile_derivatives,
    compile_values,
    register,
    run,
)
from .structure import PARAMETER, VALUE

_LEAST_GAIN = 1e-6  # as a share of the misfit; a step that promises less is not taken
# A step that leaves more than this share of the misfit is the last.
_CONVERGED = 0.999
_EXACT = 1e-28
# In passes over a register: solving for the scale and the offset, weighing the rows, and finding a rough scale.
_WORK_TO_SCALE, _WORK_TO_WEIGH, _WORK_TO_RESCALE = 8, 30, 90
# The rows of `Solver.vectors`.
_GRADIENT, _STEP, _START, _PIVOTS = range(4)
# The entries of `Solver.state`. WORK counts passes over a register. HAS_OFFSET is 1, or 0 for a scale alone.
SLOPE, CENTRE, LEVEL, WORK, HAS_OFFSET = range(5)


class Patience(NamedTuple):
    """How hard a fit tries."""

    most_steps: int
    most_attempts: int  # at one step
    first_damping: float
    damping_after_a_failure: float  # at least
    # A fit is given up if the threshold is out of reach for this many steps as good as the next one promises
    # to be, or for twice as many as good as the last one was.
    hopeful_steps: int


class Solver(NamedTuple):
    patience: Patience
    observed: noise.Observations
    work: FloatTable  # the likelihood's workspace
    products: FloatTable
    lower: FloatTable
    vectors: FloatTable
    state: Floats


@inlined
def dot(a: int, b: int, size: int) -> float:
    even = odd = spread(0.0)
    for start in range(0, size, STRIDE_BYTES):
        for i in range(0, STRIDE_BYTES, 2 * VECTOR_BYTES):
            even = multiply_add(load(a + start + i), load(b + start + i), even)
            odd = multiply_add(load(a + start + i + VECTOR_BYTES), load(b + start + i + VECTOR_BYTES), odd)
    return total(even + odd)


@inlined
def combine(target: int, a: int, p: float, b: int, q: float, size: int) -> None:
    """target = a*p + b*q."""
    for start in range(0, size, STRIDE_BYTES):
        for i in range(0, STRIDE_BYTES, VECTOR_BYTES):
            store(target + start + i, multiply_add(load(a + start + i), p, load(b + start + i) * q))


@inlined
def multiply(target: int, a: int, b: int, size: int) -> None:
    for start in range(0, size, STRIDE_BYTES):
        for i in range(0, STRIDE_BYTES, VECTOR_BYTES):
            store(target + start + i, load(a + start + i) * load(b + start + i))


@subroutine
def _least_squares(values: int, registers: int, size: int, state: Floats) -> float:
    """The weighted squared error at the best scaling. Writes that, the centred values and the residuals."""
    roots, targets = registers + ROOTS * size, registers + TARGETS * size
    centred, residuals = registers + CENTRED * size, registers + RESIDUALS * size
    multiply(centred, values, roots, size)
    weight = dot(roots, roots, size)
    centre, level = dot(centred, roots, size) / weight, dot(targets, roots, size) / weight
    centre, level = centre * state[HAS_OFFSET], level * state[HAS_OFFSET]
    combine(centred, centred, 1.0, roots, -centre, size)
    combine(residuals, targets, 1.0, roots, -level, size)
    variation = dot(centred, centred, size)
    if not max(1e-20 * centre * centre * weight, 1e-250) < variation < 1e250:
        return math.inf
    slope = dot(centred, residuals, size) / variation
    combine(residuals, residuals, 1.0, centred, -slope, size)
    state[SLOPE], state[CENTRE], state[LEVEL] = slope, centre, level
    return dot(residuals, residuals, size)


@subroutine
def _reweighted(values: int, registers: int, size: int, solver: Solver, to_beat: float) -> float:
    """The likelihood's misfit. If it is under `to_beat`, the rows are linearized there."""
    work, state, observed = solver.work, solver.state, solver.observed
    scaling, copy = (state[SLOPE], state[CENTRE], state[LEVEL]), address_of(work[noise.VALUES])
    combine(copy, values, 1.0, values, 0.0, size)
    misfit = noise.weigh(work, scaling, observed)
    state[WORK] += _WORK_TO_WEIGH
    if to_beat == math.inf and (misfit > 1 or observed.kind in (noise.RELATIVE, noise.ROBUST_RELATIVE)):
        # Weights from another formula say little where the values span decades.
        other_misfit, other = noise.rough_scaling(work, observed)
        state[WORK] += _WORK_TO_RESCALE
        if other_misfit < misfit:
            misfit, scaling = other_misfit, other
        else:
            noise.weigh(work, scaling, observed)
    if misfit < to_beat:
        roots, targets = registers + ROOTS * size, registers + TARGETS * size
        for i in range(0, size, VECTOR_BYTES):
            root = load(address_of(work[noise.ROOTS]) + i)
            prediction = multiply_add(load(values + i) - scaling[1], scaling[0], scaling[2])
            store(roots + i, root)
            store(targets + i, multiply_add(root, prediction, load(address_of(work[noise.RESIDUALS]) + i)))
        if not _least_squares(values, registers, size, state) < math.inf:
            return math.inf
    return misfit


@inlined
def _misfit(machine: Machine, solver: Solver, to_beat: float) -> float:
    values = machine.layout[VALUE, 0]
    solver.state[WORK] += run(machine, VALUES) + _WORK_TO_SCALE
    misfit = _least_squares(values, machine.registers, machine.size, solver.state)
    if solver.observed.kind == noise.SQUARED or misfit == math.inf:
        return misfit
    return _reweighted(values, machine.registers, machine.size, solver, to_beat)


@subroutine
def _normal_equations(first: int, count: int, registers: int, size: int, solver: Solver) -> None:
    products, vectors = solver.products, solver.vectors
    roots, centred = registers + ROOTS * size, registers + CENTRED * size
    per_weight = solver.state[HAS_OFFSET] / dot(roots, roots, size)
    per_variation = 1 / dot(centred, centred, size)
    for k in range(count):
        column = first + k * size
        along_roots, along_values = dot(column, roots, size), dot(column, centred, size)
        combine(column, column, 1.0, roots, -along_roots * per_weight, size)
        combine(column, column, 1.0, centred, -along_values * per_variation, size)
    for k in range(count):
        column = first + k * size
        vectors[_GRADIENT, k] = dot(column, registers + RESIDUALS * size, size)
        for j in range(k + 1):
            products[k, j] = dot(column, first + j * size, size)


@subroutine
def _solve(count: int, damping: float, products: FloatTable, lower: FloatTable, vectors: FloatTable) -> float:
    """The damped step, by an LDLᵀ factorization. Returns the gain that it would make in a linear problem."""
    gain = 0.0
    for k in range(count):
        pivot, rest = products[k, k] * (1 + damping) + 1e-300, vectors[_GRADIENT, k]
        for j in range(k):
            entry = products[k, j]
            for i in range(j):
                entry -= lower[i, k] * lower[j, i]
            # Above the diagonal stands the same entry before its division by the pivot.
            lower[j, k], lower[k, j] = entry, entry * vectors[_PIVOTS, j]
            pivot, rest = pivot - entry * lower[k, j], rest - lower[k, j] * vectors[_STEP, j]
        vectors[_PIVOTS, k], vectors[_STEP, k] = 1 / pivot, rest
        gain += rest * rest * vectors[_PIVOTS, k]
    for k in range(count - 1, -1, -1):
        step = vectors[_STEP, k] * vectors[_PIVOTS, k]
        for j in range(k + 1, count):
            step -= lower[j, k] * vectors[_STEP, j]
        vectors[_STEP, k] = step
    return gain


@subroutine
def fit(machine: Machine, solver: Solver, tree: Draft, count: int, threshold: float) -> float:
    """Fits the marked factors in place, and returns the misfit. The layout has the tree's ends."""
    vectors, positions, patience = solver.vectors, machine.layout[PARAMETER], solver.patience
    first = compile_derivatives(machine, tree, count, compile_values(machine, tree, count), False)
    parameters, damping = machine.counts[PARAMETERS], patience.first_damping
    solver.state[WORK] += run(machine, ONCE)
    misfit = _misfit(machine, solver, math.inf)
    for step in range(patience.most_steps if parameters and misfit < math.inf else 0):
        solver.state[WORK] += run(machine, DERIVATIVES) + parameters * (parameters + 11) // 2
        _normal_equations(first, parameters, machine.registers, machine.size, solver)
        per_slope, trial = 1 / solver.state[SLOPE], math.inf
        for k in range(parameters):
            vectors[_START, k] = tree[positions[k]].number
        for attempt in range(patience.most_attempts):
            gain = _solve(parameters, damping, solver.products, solver.lower, vectors)
            hope = misfit * max(1 - gain / misfit, 0.0) ** patience.hopeful_steps
            if (attempt == 0 and hope > threshold) or not gain > _LEAST_GAIN * misfit:
                break
            for k in range(parameters):
                tree[positions[k]].number = vectors[_START, k] * (1 + vectors[_STEP, k] * per_slope)
            trial = _misfit(machine, solver, misfit)
            if trial < misfit:
                break
            damping = max(10 * damping, patience.damping_after_a_failure)
        if not trial < misfit:
            for k in range(parameters):
                tree[positions[k]].number = vectors[_START, k]
            break
        left, misfit, damping = trial / misfit, trial, max(damping / 20, 1e-14)
        hope = misfit * left ** (2 * patience.hopeful_steps)
        if misfit < _EXACT or left > _CONVERGED or (step and hope > threshold):
            break
    return misfit


@subroutine
def linearize(machine: Machine, solver: Solver, tree: Draft, count: int) -> tuple[float, int]:
    """Leaves every node's values and adjoints in the registers. Returns the misfit and the first derivative's register."""
    first = compile_derivatives(machine, tree, count, compile_values(machine, tree, count), True)
    run(machine, ONCE)
    misfit = _misfit(machine, solver, math.inf)
    run(machine, DERIVATIVES)
    return misfit, first


@inlined
def take_weights(machine: Machine, source: Machine) -> None:
    for number in (ROOTS, TARGETS):
        combine(
            register(machine, number),
            register(source, number),
            1.0,
            register(source, number),
            0.0,
            machine.size,
        )
