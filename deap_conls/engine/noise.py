"""The misfit of a tree's values under each kind of noise, and the weights that linearize it.

A misfit generalizes the NMSE. It is 1 for the best constant and 0 for a perfect fit, and half its
logarithm is a row's negative log-likelihood at the best scale of the noise, up to a constant.

Each row also gets a residual and a root weight. The residuals' squares add up to the misfit, and
residual times root weight is minus half the misfit's slope in that row's prediction. That is all
that Levenberg-Marquardt needs. For ABSOLUTE, HUBER and ROBUST these are the weights of iteratively
reweighted least squares, whose steps are never too long.
"""

import math
from typing import NamedTuple

import numpy as np

from .machine import elementary
from .machine.compilation import inlined, kernel, subroutine
from .machine.signatures import Floats, FloatTable
from .machine.simd import (
    VECTOR_BYTES,
    Vector,
    absolute,
    address_of,
    if_less,
    load,
    multiply_add,
    negate,
    spread,
    square_root,
    store,
    total,
)

# NORMAL is SQUARED for rows that need weighing one by one.
# ROBUST_RELATIVE has the residuals and the floor of RELATIVE, and weighs them as ROBUST does.
SQUARED, ABSOLUTE, ROBUST, RELATIVE, POISSON, BERNOULLI, NORMAL, HUBER, ROBUST_RELATIVE = range(9)
_LEAST_RELATIVE_SCALE = 1e-13
# Beyond this, a scale that is derived from it could overflow, and errors divided by that would vanish.
_LARGEST_MEAN_SQUARE = 1e300
# Of Student's t. Three is the fewest that leave a variance, and a quarter of the rows may be wrong.
DEGREES = 3.0
# Huber's loss turns from square to straight at this many deviations, which keeps 95% of the efficiency of
# least squares under normal noise. Of that noise, this share lies within the corner, and this is the mean
# square once it is clipped there.
CORNER = 1.345
WITHIN_CORNER = math.erf(CORNER / math.sqrt(2))
CLIPPED_VARIANCE = (
    WITHIN_CORNER
    - CORNER * math.sqrt(2 / math.pi) * math.exp(-(CORNER**2) / 2)
    + CORNER**2 * (1 - WITHIN_CORNER)
)
# The rows of a workspace, which has an entry for each row of the padded table.
VALUES, ROOTS, RESIDUALS = range(3)

# The model is slope * (tree - centre) + level, in the units of the packed target. Centring keeps
# the sums free of cancellation. A NaN centre stands for no guess.
Scaling = tuple[float, float, float]
# A tree that varies by less than this share of its size shows only rounding errors.
SMALLEST_VARIATION = 1e-12


class Observations(NamedTuple):
    """The targets as a likelihood sees them. The arrays are padded to whole blocks."""

    kind: int
    # For RELATIVE, the size at which noise stops shrinking. For ROBUST, the least scale. For ABSOLUTE
    # and HUBER, the share of the mean error below which a row's weight stops growing.
    # For POISSON, the negative binomial's size, or 0.
    floor: float
    targets: Floats  # for RELATIVE, asinh(target / floor)
    roots: Floats  # of the rows' weights; their squares add up to 1
    precisions: Floats  # proportional to 1 / sigma
    level: float  # the best constant
    null: float  # that constant's error, by which every error is divided
    sides: Floats  # -1 or 1 for a censored row; empty if there is none
    # For ABSOLUTE, an error e counts as |e| + tilt*e, so the fit is the quantile at (1 + tilt)/2.
    tilt: float = 0.0


@inlined
def _offsets(row: np.ndarray) -> range:
    return range(0, 8 * len(row), VECTOR_BYTES)


@inlined
def _relative_residual(target: Vector, prediction: Vector, floor: float) -> tuple[Vector, Vector]:
    size = square_root(multiply_add(prediction, prediction, floor * floor))
    stretched = elementary.log((absolute(prediction) + size) * (1 / floor))
    return target - if_less(prediction, 0.0, negate(stretched), stretched), 1.0 / size


@inlined
def _deviance_per_square(count: Vector, mean: Vector) -> Vector:
    """Poisson's deviance over the squared error."""
    t = (count - mean) / mean
    entropy = if_less(0.0, count, (1.0 + t) * elementary.log(count / mean), 0.0)
    series = 1.0 - t * (1 / 3 - t * (1 / 6 - t * 0.1))
    return if_less(absolute(t), 1e-3, series, 2.0 * (entropy - t) / t / t) / mean


@inlined
def _poisson_residual(count: Vector, mean: Vector, size: float) -> tuple[Vector, Vector]:
    """The deviance residual. With a `size` it is the negative binomial's, whose variance is mean + mean²/size."""
    # A mean of exactly 0 suits a count of 0, and a negative one becomes NaN under the root.
    mean = if_less(absolute(mean), 1e-100, 1e-100, mean)
    if size > 0:
        # As a sum of two of Poisson's deviances. The usual difference of two cancels to 0 at a huge mean.
        ratio, share = (count + size) / (mean + size), size / (mean + size)
        per_square = _deviance_per_square(count, ratio * mean) + _deviance_per_square(
            spread(size), ratio * size
        )
    else:
        per_square, share = _deviance_per_square(count, mean), spread(1.0)
    root = square_root(per_square)
    return (count - mean) * share * root, 1.0 / (mean * root)


@subroutine
def _weigh_classes(work: FloatTable, scaling: Scaling, observed: Observations) -> float:
    """The values are log-odds, and the misfit is twice the log loss. The weights are Newton's."""
    slope, centre, level = scaling
    values, roots, residuals = address_of(work[VALUES]), address_of(work[ROOTS]), address_of(work[RESIDUALS])
    losses = spread(0.0)
    for i in _offsets(observed.roots):
        target, share = load(address_of(observed.targets) + i), load(address_of(observed.roots) + i)
        odds = multiply_add(load(values + i) - centre, slope, level)
        small = elementary.exp(negate(absolute(odds)))
        likelier = 1.0 / (1.0 + small)
        error = target - if_less(odds, 0.0, small * likelier, likelier)
        loss = if_less(odds, 0.0, 0.0, odds) - target * odds - elementary.log(likelier)
        losses = multiply_add(share * share, loss, losses)
        # A row that is far on the wrong side has no curvature, and would ask for an endless step.
        steepness = square_root(small * likelier * likelier + 1e-3 * absolute(error) + 1e-30)
        store(residuals + i, error / steepness * share * observed.null**-0.5)
        store(roots + i, steepness * share * observed.null**-0.5)
    return 2 * total(losses) / observed.null if math.isfinite(total(losses)) else math.inf


@kernel
def robust_width(errors: Floats, roots: Floats, start: float, least: float) -> float:
    """DEGREES times the squared scale of the likeliest Student's t, and at least `least`.

    There, the mean of e² / (width + e²) is 1 / (DEGREES + 1). Newton's method runs on the logit of
    that mean, which is linear in log(width) when all errors are alike.
    """
    width, low, high = max(start, least), 0.0, math.inf
    for _ in range(60):
        sum_q = sum_slope = spread(0.0)
        for i in _offsets(errors):
            error, root = load(address_of(errors) + i), load(address_of(roots) + i)
            q = error * error / multiply_add(error, error, width)
            sum_q = multiply_add(root * root, q, sum_q)
            sum_slope = multiply_add(root * root, q - q * q, sum_slope)
        mean = total(sum_q)
        step = math.log(DEGREES * mean / (1 - mean)) * mean * (1 - mean) / total(sum_slope)
        if not abs(step) < 8:
            step = 8.0 if mean * (DEGREES + 1) > 1 else -8.0
        low, high = (width, high) if step > 0 else (low, width)
        width *= math.exp(step)
        if abs(step) < 1e-3 or high <= least:
            break
        width = max(width if low < width < high else math.sqrt(low) * math.sqrt(high), least)
    return max(width, least)


@kernel
def huber_scale(errors: Floats, roots: Floats, mean_square: float) -> float:
    """The deviation s at which the errors, clipped at CORNER*s, have the mean square of normal ones.

    This is Huber's "proposal 2". The equation is concave and piecewise linear in s², so Newton's method
    comes down to it from the unclipped `mean_square` in a few steps, the last of which is exact.
    """
    variance = mean_square / CLIPPED_VARIANCE
    for _ in range(100):
        inside = beyond = spread(0.0)
        for i in _offsets(errors):
            error, root = load(address_of(errors) + i), load(address_of(roots) + i)
            square, share = error * error, root * root
            inside = inside + if_less(square, CORNER**2 * variance, share * square, 0.0)
            beyond = beyond + if_less(square, CORNER**2 * variance, 0.0, share)
        room = CLIPPED_VARIANCE - CORNER**2 * total(beyond)
        if not (room > 0 and total(inside) / room < variance):
            break
        variance = total(inside) / room
    return math.sqrt(variance)


@inlined
def _normal_tail(z: float) -> tuple[float, float]:
    """The logarithm of the normal distribution function, and its slope."""
    if z < -30:
        slope = -z - 1 / z + 2 / z**3
        return -0.5 * z * z - math.log(slope * math.sqrt(2 * math.pi)), slope
    probability = 0.5 * math.erfc(-z / math.sqrt(2.0))
    return math.log(probability), math.exp(-0.5 * z * z) / math.sqrt(2 * math.pi) / probability


@subroutine
def _weigh_censored(work: FloatTable, observed: Observations, mean_square: float) -> float:
    """Tobin's likelihood at its best size of noise, for each measured row. The workspace has errors and steepnesses.

    It is concave in one over that size (Olsen), which Newton's method finds.
    """
    errors, sides, measured, squares = work[RESIDUALS], observed.sides, 0.0, 1e-40 * mean_square + 1e-280
    for row in range(len(sides)):
        share = observed.roots[row] ** 2
        measured += share * (sides[row] == 0)
        squares += share * errors[row] ** 2 * (sides[row] * errors[row] >= 0)
    inverse, nats = math.sqrt(measured / squares), 0.0
    for _ in range(20):
        nats, slope, curvature = -measured * math.log(inverse), -measured / inverse, measured / inverse**2
        for row in range(len(sides)):
            share, error = observed.roots[row] ** 2, errors[row]
            if sides[row]:
                z = -sides[row] * error * inverse
                log_probability, hazard = _normal_tail(z)
                nats, slope = nats - share * log_probability, slope - share * hazard * z / inverse
                curvature += share * hazard * (z + hazard) * error * error
            else:
                nats, slope = (
                    nats + 0.5 * share * (inverse * error) ** 2,
                    slope + share * inverse * error * error,
                )
                curvature += share * error * error
        if slope * slope < 1e-14 * curvature:
            break
        inverse = max(inverse - slope / curvature, 0.2 * inverse)
    misfit = math.exp(2 * nats / measured - 1) / observed.null
    for row in range(len(sides)):
        pull, weight = inverse * errors[row], 1.0
        if sides[row]:
            hazard = _normal_tail(-sides[row] * pull)[1]
            pull, weight = sides[row] * hazard, max(hazard * (hazard - sides[row] * pull), 1e-12)
        factor = observed.roots[row] * math.sqrt(misfit / measured)
        errors[row] = factor * pull / math.sqrt(weight)
        work[ROOTS, row] *= factor * inverse * math.sqrt(weight)
    return misfit if math.isfinite(misfit) else math.inf


@kernel
def weigh(work: FloatTable, scaling: Scaling, observed: Observations) -> float:
    """The misfit of the workspace's scaled values. Writes its root weights and residuals."""
    if observed.kind == BERNOULLI:
        return _weigh_classes(work, scaling, observed)
    slope, centre, level = scaling
    kind, shares = observed.kind, address_of(observed.roots)
    values, roots, residuals = address_of(work[VALUES]), address_of(work[ROOTS]), address_of(work[RESIDUALS])
    sum_squares = sum_sizes = spread(0.0)
    for i in _offsets(observed.roots):
        target = load(address_of(observed.targets) + i)
        prediction = multiply_add(load(values + i) - centre, slope, level)
        if kind in (RELATIVE, ROBUST_RELATIVE):
            error, steepness = _relative_residual(target, prediction, observed.floor)
        elif kind == POISSON:
            error, steepness = _poisson_residual(target, prediction, observed.floor)
        else:
            error, steepness = target - prediction, spread(1.0)
        precision = load(address_of(observed.precisions) + i)
        error, steepness = error * precision, steepness * precision
        store(residuals + i, error)
        store(roots + i, steepness)
        share = load(shares + i) * load(shares + i)
        sum_squares = multiply_add(share * error, error, sum_squares)
        sum_sizes = multiply_add(share, multiply_add(error, observed.tilt, absolute(error)), sum_sizes)
    misfit, size, width = total(sum_squares), total(sum_sizes), 0.0
    if not misfit < _LARGEST_MEAN_SQUARE:
        return math.inf

    if len(observed.sides):
        return _weigh_censored(work, observed, misfit)
    if kind == ABSOLUTE:
        misfit = size * size
    elif kind == HUBER:
        # Huber's objective at its best scale, as a size that is the deviation of normal noise.
        scale = huber_scale(work[RESIDUALS], observed.roots, misfit)
        width, sum_sizes = max(CORNER * scale, observed.floor * size) + 1e-300, spread(0.0)
        for i in _offsets(observed.roots):
            error, root = absolute(load(residuals + i)), load(shares + i)
            clipped = if_less(error, width, error * (1 / width), 1.0)
            sum_sizes = multiply_add(root * root, clipped * error, sum_sizes)
        size = total(sum_sizes) * (CORNER / WITHIN_CORNER)
        misfit = size * size
    elif kind in (ROBUST, ROBUST_RELATIVE):
        least = observed.floor if kind == ROBUST else _LEAST_RELATIVE_SCALE
        width = robust_width(work[RESIDUALS], observed.roots, size * size, DEGREES * least**2)
        sum_logs = spread(0.0)
        for i in _offsets(observed.roots):
            error, root = load(residuals + i), load(shares + i)
            sum_logs = multiply_add(root * root, elementary.log(error * error * (1 / width) + 1.0), sum_logs)
        misfit = width / DEGREES * math.exp((DEGREES + 1) * total(sum_logs))

    for i in _offsets(observed.roots):
        error, factor = load(residuals + i), load(shares + i) * observed.null**-0.5
        if kind == ABSOLUTE:
            # A row that the formula passes through must not hold it there.
            side = if_less(error, 0.0, 1 - observed.tilt, 1 + observed.tilt)
            factor = factor * square_root(side * size / (absolute(error) + (observed.floor * size + 1e-300)))
        elif kind == HUBER:
            distance = if_less(absolute(error), width, width, absolute(error))
            factor = factor * square_root(size * (CORNER / WITHIN_CORNER) / distance)
        elif kind in (ROBUST, ROBUST_RELATIVE):
            factor = factor * square_root((DEGREES + 1) * misfit / multiply_add(error, error, width))
        store(residuals + i, error * factor)
        store(roots + i, load(roots + i) * factor)
    return misfit / observed.null


@subroutine
def _scaling_step(work: FloatTable) -> tuple[float, float, float, float]:
    """The values' weighted mean, Gauss-Newton's changes to slope and level, and their predicted gain."""
    values, roots, residuals = address_of(work[VALUES]), address_of(work[ROOTS]), address_of(work[RESIDUALS])
    sum_w = sum_wf = sum_r = sum_ff = sum_fr = spread(0.0)
    for i in _offsets(work[VALUES]):
        root = load(roots + i)
        sum_w, sum_wf = multiply_add(root, root, sum_w), multiply_add(root * root, load(values + i), sum_wf)
        sum_r = multiply_add(root, load(residuals + i), sum_r)
    weight = total(sum_w)
    centre, rise = total(sum_wf) / weight, total(sum_r) / weight
    for i in _offsets(work[VALUES]):
        f = (load(values + i) - centre) * load(roots + i)
        sum_ff, sum_fr = multiply_add(f, f, sum_ff), multiply_add(f, load(residuals + i), sum_fr)
    varies = max((SMALLEST_VARIATION * centre) ** 2 * weight, 1e-290) < total(sum_ff) < math.inf
    tilt = total(sum_fr) / total(sum_ff) if varies else 0.0
    return centre, tilt, rise, rise * total(sum_r) + (tilt * total(sum_fr) if varies else 0.0)


@subroutine
def _descend(
    work: FloatTable, scaling: Scaling, observed: Observations, iterations: int
) -> tuple[float, Scaling]:
    misfit = weigh(work, scaling, observed)
    for _ in range(iterations if misfit < math.inf else 0):
        centre, tilt, rise, gain = _scaling_step(work)
        if not gain > 1e-5 * misfit + 1e-30:
            break
        slope, level = scaling[0], scaling[2] + scaling[0] * (centre - scaling[1])
        for length in (1.0, 0.5, 0.2, 0.05):
            trial = (slope + length * tilt, centre, level + length * rise)
            trial_misfit = weigh(work, trial, observed)
            if trial_misfit < misfit:
                break
        else:
            return weigh(work, scaling, observed), scaling
        misfit, scaling = trial_misfit, trial
    return misfit, scaling


@subroutine
def _first_guess(work: FloatTable, observed: Observations) -> Scaling:
    if observed.kind in (RELATIVE, ROBUST_RELATIVE):
        # From a constant, each step climbs a decade at most. The geometric mean ratio is there at once.
        log_ratios = agreement = count = spread(0.0)
        for i in _offsets(observed.roots):
            target, value = load(address_of(observed.targets) + i), load(address_of(work[VALUES]) + i)
            growth = elementary.exp(absolute(target))
            log_ratio = elementary.log((growth - 1.0 / growth) * (0.5 * observed.floor) / absolute(value))
            counts = if_less(0.0, load(address_of(observed.roots) + i), 1.0, 0.0)
            counts = if_less(absolute(log_ratio), math.inf, counts, 0.0)
            log_ratios, count = log_ratios + if_less(0.0, counts, log_ratio, 0.0), count + counts
            agreement = agreement + if_less(target * value, 0.0, negate(counts), counts)
        proportional = (math.copysign(math.exp(total(log_ratios) / total(count)), total(agreement)), 0.0, 0.0)
        if weigh(work, proportional, observed) < 1:
            return proportional
    if observed.kind == ABSOLUTE:
        # The best constant passes through a row, whose weight would hold every step back.
        rows, level = (observed.targets, observed.roots, observed.precisions), observed.level
        squared = Observations(SQUARED, observed.floor, *rows, level, observed.null, observed.sides, 0.0)
        weigh(work, (0.0, 0.0, level), squared)
        centre, tilt, rise, _ = _scaling_step(work)
        return tilt, centre, level + rise
    return 0.0, 0.0, observed.level


@subroutine
def rough_scaling(work: FloatTable, observed: Observations) -> tuple[float, Scaling]:
    """As `rescale` without a guess, but after a single step."""
    return _descend(work, _first_guess(work, observed), observed, 1)


@kernel
def rescale(work: FloatTable, guess: Scaling, observed: Observations) -> tuple[float, Scaling]:
    """The misfit at the best scaling of the workspace's values, and that scaling."""
    if math.isnan(guess[1]):
        return _descend(work, _first_guess(work, observed), observed, 30)
    return _descend(work, guess, observed, 2)
