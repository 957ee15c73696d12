"""exp, log, sin and cos on vectors, without branches and within a few ulp.

Each reduces its argument to a short interval, with a constant split into parts whose products
with a small integer are exact (Cody and Waite), and sums a Taylor series there.
"""

import math
from fractions import Fraction

import mpmath
import numpy as np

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


_HALF_TURNS = _half_turns_table()
_PI = _split("3.14159265358979323846264338327950288419716939937510582", 4)
_LN2 = _split("0.69314718055994530941723212145817656807550013436025525", 2)
_EXP_SERIES = tuple(1 / math.factorial(n) for n in range(13, -1, -1))
_SIN_SERIES = tuple((-1) ** (n // 2) / math.factorial(n) for n in range(21, 1, -2))
_ATANH_SERIES = tuple(2 / n for n in range(21, 1, -2))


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
def exp(x: Vector) -> Vector:
    x = if_less(x, -746.0, -746.0, if_less(710.0, x, 710.0, x))
    n = nearest_integer(x * (1 / math.log(2.0)))
    rest = multiply_add(n, -_LN2[1], multiply_add(n, -_LN2[0], x))
    # Scaling in two steps reaches subnormal results and infinity.
    half = nearest_integer(n * 0.5)
    return _polynomial(rest, _EXP_SERIES) * _power_of_two(half) * _power_of_two(n - half)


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
def _sine_from(x: Vector, multiple: Vector, half_turns: Vector) -> Vector:
    """sin(x - multiple*pi), negated where `half_turns` is odd."""
    for part in _PI:
        x = multiply_add(multiple, -part, x)
    return _signed_sine(x, half_turns)


@inlined
def _signed_sine(x: Vector, half_turns: Vector) -> Vector:
    x = negate_where_low_bit(x, half_turns + 1.5 * 2.0**52)
    return multiply_add(x * x * x, _polynomial(x * x, _SIN_SERIES), x)


@inlined
def sin(x: Vector) -> Vector:
    n = nearest_integer(x * (1 / math.pi))
    return _sine_from(x, n, n)


@inlined
def cos(x: Vector) -> Vector:
    n = nearest_integer(multiply_add(x, 1 / math.pi, 0.5))
    return _sine_from(x, n - 0.5, n)


@inlined
def far_wave(x: Vector, is_cosine: bool) -> Vector:
    """sin or cos of an angle of any size above 1 (Payne and Hanek's reduction).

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
    shift = 0.5 if is_cosine else 0.0
    n = nearest_integer(leading + second + shift)
    rest = (((leading - (n - shift)) + second) + trailing) * math.pi
    return _signed_sine(rest, n) + (x - x)
