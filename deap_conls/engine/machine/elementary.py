"""exp, log, sin and cos on vectors, without branches and within a few ulp.

Each reduces its argument to a short interval, with a constant split into parts whose products
with a small integer are exact (Cody and Waite), and sums a polynomial there. That chain of operations is
too long for a processor to overlap with the next, so the interpreter runs the two halves in loops of their own.
"""

import math
from fractions import Fraction

import mpmath
import numpy as np
from numpy.polynomial import Chebyshev, Polynomial

from .compilation import inlined
from .simd import (
    Vector,
    absolute,
    exponent_plus_2_to_52,
    gather,
    if_equal,
    if_less,
    low_bits_as_exponent,
    mantissa,
    multiply_add,
    nearest_integer,
    negate_where_low_bit,
    product_error,
    spread,
)

# Beyond this, the multiples of pi's parts are no longer exact and `far_wave` takes over.
LARGEST_ANGLE = 1e8
# Up to this size, an exponential and its reciprocal are both normal numbers.
LARGEST_EXPONENT = 708.0


def _split(digits: str, parts: int) -> tuple[float, ...]:
    """Floats that add up to the number, all but the last with 26 significant bits."""
    rest, pieces = Fraction(digits), []
    for _ in range(parts - 1):
        fraction, exponent = math.frexp(rest)
        pieces.append(math.ldexp(round(fraction * 2**26), exponent - 26))
        rest -= Fraction(pieces[-1])
    return (*pieces, float(rest))


def _half_turns_table() -> np.ndarray:
    """For each exponent field, its last place divided by pi, modulo 2, as three floats."""
    with mpmath.workprec(1300):
        inverse_pi = int(mpmath.ldexp(1 / mpmath.pi, 1200))
    table = np.zeros((2048, 3))
    for field in range(1023, 2047):
        bits = (inverse_pi >> (1200 - 160 - (field - 1075))) % 2**161
        table[field] = (bits >> 109) / 2**51, (bits >> 56) % 2**53 / 2**104, bits % 2**56 / 2**160
    return table.ravel()


def _economized(taylor: list[float], terms: int, low: float, high: float) -> tuple[float, ...]:
    """As many coefficients, highest first, that stand in for the later ones too on this interval (Lanczos)."""
    tail = Polynomial([0.0] * terms + taylor[terms:]).convert([low, high], Chebyshev)
    corrections = tail.truncate(terms).convert(kind=Polynomial).coef
    return tuple(np.add(taylor[:terms], corrections)[::-1].tolist())


_HALF_TURNS = _half_turns_table()
_PI = _split("3.14159265358979323846264338327950288419716939937510582", 4)
_LN2 = _split("0.69314718055994530941723212145817656807550013436025525", 2)
# The first two terms stay as they are, so that exp(0) is 1.
_EXP_SERIES = (*_economized([1 / math.factorial(n) for n in range(2, 18)], 10, -0.347, 0.347), 1.0, 1.0)
# These two are in the square of the argument, and start at the cubic term.
_SIN_SERIES = _economized([(-1) ** (n // 2) / math.factorial(n) for n in range(3, 29, 2)], 8, 0, 1.571**2)
_ATANH_SERIES = _economized([2 / n for n in range(3, 29, 2)], 8, 0, 0.172**2)


@inlined
def _polynomial(x: Vector, coefficients: tuple[float, ...]) -> Vector:
    """An even number of coefficients, highest first. Odd and even powers are summed side by side.

    That halves the chain of operations that wait for each other. The last two terms, which decide
    the rounding, are added one by one.
    """
    square, odd, even = x * x, spread(coefficients[0]), spread(coefficients[1])
    for i in range(2, len(coefficients) - 2, 2):
        odd, even = (
            multiply_add(odd, square, coefficients[i]),
            multiply_add(even, square, coefficients[i + 1]),
        )
    return multiply_add(multiply_add(multiply_add(odd, x, even), x, coefficients[-2]), x, coefficients[-1])


@inlined
def _power_of_two(n: Vector) -> Vector:
    return low_bits_as_exponent(n + (2.0**52 + 1023))


@inlined
def _doublings(x: Vector) -> Vector:
    return nearest_integer(x * (1 / math.log(2.0)))


@inlined
def reduced_exponent(x: Vector) -> Vector:
    n = _doublings(x)
    return multiply_add(n, -_LN2[1], multiply_add(n, -_LN2[0], x))


@inlined
def near_exp(x: Vector, reduced: Vector) -> Vector:
    """Up to LARGEST_EXPONENT."""
    return _polynomial(reduced, _EXP_SERIES) * _power_of_two(_doublings(x))


@inlined
def exp(x: Vector) -> Vector:
    x = if_less(x, -746.0, -746.0, if_less(710.0, x, 710.0, x))
    n = _doublings(x)
    # Scaling in two steps reaches subnormal results and infinity.
    half = nearest_integer(n * 0.5)
    return _polynomial(reduced_exponent(x), _EXP_SERIES) * _power_of_two(half) * _power_of_two(n - half)


@inlined
def log(x: Vector) -> Vector:
    normal = if_less(x, 1e-300, x * 2.0**64, x)
    n = exponent_plus_2_to_52(normal) - if_less(x, 1e-300, 2.0**52 + 1023 + 64, 2.0**52 + 1023)
    m = mantissa(normal)
    n = if_less(m, math.sqrt(2.0), n, n + 1.0)
    f = if_less(m, math.sqrt(2.0), m, m * 0.5) - 1.0
    # log(1 + f) = 2 atanh(s), and 2s = f - sf keeps the leading term exact.
    s = f / (f + 2.0)
    near_one = f - s * (f - s * s * _polynomial(s * s, _ATANH_SERIES))
    result = multiply_add(n, _LN2[0], multiply_add(n, _LN2[1], near_one))
    result = if_less(x, math.inf, result, x)
    return if_less(0.0, x, result, if_equal(x, 0.0, -math.inf, math.nan))


@inlined
def _negated_where_odd(x: Vector, half_turns: Vector) -> Vector:
    return negate_where_low_bit(x, half_turns + 1.5 * 2.0**52)


@inlined
def reduced_angle(x: Vector, shift: float) -> Vector:
    """The angle between -pi/2 and pi/2 that has the sine of x + shift*pi. The shift is 0, or 0.5 for a cosine."""
    n = nearest_integer(multiply_add(x, 1 / math.pi, shift))
    for part in _PI:
        x = multiply_add(n - shift, -part, x)
    return _negated_where_odd(x, n)


@inlined
def near_sine(x: Vector) -> Vector:
    """Of a reduced angle."""
    return multiply_add(x * x * x, _polynomial(x * x, _SIN_SERIES), x)


@inlined
def far_wave(x: Vector, shift: float) -> Vector:
    """sin(x + shift*pi) for an angle of any size above 1 (Payne and Hanek's reduction).

    x is a 53-bit integer times a power of two, so x/pi modulo 2 is that integer times a tabled
    number, and the products are carried out exactly.
    """
    row = (exponent_plus_2_to_52(absolute(x)) - 2.0**52) * 3.0
    integer = mantissa(x) * if_less(x, 0.0, -(2.0**52), 2.0**52)
    high, middle = gather(_HALF_TURNS, row), gather(_HALF_TURNS, row + 1.0)
    first, second = integer * high, integer * middle
    leading = (first - nearest_integer(first * 0.5) * 2.0) + product_error(integer, high, first)
    trailing = multiply_add(integer, gather(_HALF_TURNS, row + 2.0), product_error(integer, middle, second))
    second = second - nearest_integer(second * 0.5) * 2.0
    n = nearest_integer(leading + second + shift)
    rest = (((leading - (n - shift)) + second) + trailing) * math.pi
    return near_sine(_negated_where_odd(rest, n)) + (x - x)
