"""What a formula's code costs."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from ..rewriting.horner import with_products
from ..runtime.checks import check_choice, check_range
from ..trees.functions import by_function_name
from ..trees.graphs import Graph, steps_of

# In additions, for compiled code with the usual math library. `docs/benchmarks.md` has the measurement.
TYPICAL_TIMES = {
    **dict.fromkeys("add sub mul abs min max lt le gt ge if_else".split(), 1.0),
    "div": 4.0,
    "sqrt": 5.0,
    **dict.fromkeys("exp erf erfc".split(), 15.0),
    **dict.fromkeys("log log2 sin cos".split(), 18.0),
    **dict.fromkeys("tan atan asin acos cosh log10 log1p".split(), 25.0),
    **dict.fromkeys("pow tanh sinh asinh acosh atanh cbrt".split(), 45.0),
}
_WIDEST_RATIO = 1e6


@dataclass(frozen=True)
class Costs:
    """Signs and numbers are free, and a repeated part counts once."""

    by_name: Mapping[str, float]
    unit: str
    counts_as_printed: bool = (
        False  # so that a small power is one operation, and not the products of its code
    )

    @classmethod
    def of(cls, costs: str | Mapping[str, float]) -> "Costs":
        if isinstance(costs, str) or not isinstance(costs, Mapping):
            check_choice("costs", costs, ("time", "count"))
            if costs == "count":
                return cls(dict.fromkeys(TYPICAL_TIMES, 1.0), "operations", True)
            return cls(TYPICAL_TIMES, "additions' worth of time")
        own = by_function_name(costs)
        for name, cost in own.items():
            check_choice("operation in costs", name, TYPICAL_TIMES)
            check_range(f"The cost of {name}", cost, 1 / _WIDEST_RATIO, _WIDEST_RATIO)
        own = {name: float(cost) for name, cost in own.items()}
        return cls(TYPICAL_TIMES | ({"sub": own["add"]} if "add" in own else {}) | own, "by your costs")

    def of_function(self, name: str) -> float:
        if name in ("square", "cube") and not self.counts_as_printed:
            return self.by_name["mul"] * (1 if name == "square" else 2)
        return (
            0.0
            if name == "neg"
            else self.by_name.get("pow" if name in ("square", "cube") else name, math.inf)
        )

    def __call__(self, graph: Graph) -> float:
        steps = steps_of(graph if self.counts_as_printed else with_products(graph))
        return round(sum(self.of_function(own.name) for own in steps), 9)
