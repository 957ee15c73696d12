"""Numbers that a reader takes in at a glance: small integers, fractions and multiples of pi."""

import math
from bisect import bisect_left
from functools import lru_cache
from typing import NamedTuple


class Simple(NamedTuple):
    value: float
    numerator: int
    denominator: int
    power_of_pi: int

    @property
    def cost(self) -> float:
        """Roughly how much it takes to name this number, in nats: minus the natural logarithm of its probability."""
        return math.log(self.numerator * self.denominator) + 2.0 * abs(self.power_of_pi)


_FORMS = [
    *((p, 1, 0) for p in range(1, 13)),
    *((p, q, 0) for q in (2, 3, 4) for p in range(1, 10)),
    *((1, q, 0) for q in (5, 6, 8, 10, 12)),
    *((p, q, 1) for p in (1, 2, 3, 4, 8) for q in (1, 2, 3, 4, 6)),
    *((p, q, -1) for p in (1, 2, 3, 4) for q in (1, 2, 4, 8)),
]
_TABLE = sorted(Simple(p * math.pi**k / q, p, q, k) for p, q, k in _FORMS if math.gcd(p, q) == 1)
_VALUES = [simple.value for simple in _TABLE]


def simple_near(number: float, tolerance: float) -> list[Simple]:
    """Those within a relative `tolerance` of the number's size, simplest first."""
    size = abs(number)
    found = _TABLE[
        bisect_left(_VALUES, size * (1 - tolerance)) : bisect_left(_VALUES, size * (1 + tolerance))
    ]
    return sorted(found, key=lambda simple: simple.cost)


@lru_cache(maxsize=4096)  # scoring a formula asks this of each number several times
def as_simple(number: float) -> Simple | None:
    place = bisect_left(_VALUES, abs(number) * (1 - 1e-15))
    return _TABLE[place] if place < len(_VALUES) and _VALUES[place] < abs(number) * (1 + 1e-15) else None
