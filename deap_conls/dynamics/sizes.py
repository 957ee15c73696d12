"""The sizes to expect of a system's unknowns, by dimensional analysis of its equations.

The terms of a sum are taken to be alike in size, a function's argument to be near 1, and a rate to be its state over
a scale of time. In logarithms those conditions are linear. Their solution follows any change of units exactly.
"""

import math
from collections.abc import Mapping, Sequence

import numpy as np
import sympy

from .equations import Equations
from .series import Series, sizes_of

_MEASURED, _HINT = 10.0, 0.01  # the weights of a known size and of a start, where a condition has 1


def exponents_in(equations: Equations) -> list[str]:
    """The parameters that are a power. The sizes of the others depend on their values."""
    powers = [power for part in (*equations.rates, *equations.readings) for power in part.atoms(sympy.Pow)]
    used = {symbol for power in powers for symbol in power.exp.free_symbols}
    return [name for name in equations.parameters if equations.symbols[name] in used]


class Sizes:
    """A size is a vector: the powers of all symbols and of the scale of time, and then the logarithm of a factor."""

    def __init__(
        self, equations: Equations, runs: Sequence[Series], fixed: np.ndarray, values: Mapping[str, float]
    ) -> None:
        """`values` has those of parameters that are known, or supposed."""
        self._places = {symbol: k for k, symbol in enumerate(equations.symbols.values())}
        self._values = {equations.symbols[name]: value for name, value in values.items()}
        self._units, self._conditions = np.eye(len(self._places) + 2), list[np.ndarray]()
        states, (time, factor) = equations.layout.states, self._units[-2:]
        self.span = max(run.times[-1] - run.start_time for run in runs) or 1.0
        for k, rate in enumerate(equations.rates):
            for term in sympy.Add.make_args(rate):
                self._alike(self._of(term), self._units[k] - time)
        others = np.vstack([np.column_stack([run.inputs, run.times]) for run in runs])
        known = [
            *zip(
                [*self._units[: len(states)], *map(self._of, equations.readings)], sizes_of(runs), strict=True
            ),
            *zip(self._units[len(states) :], np.sqrt(np.mean(others**2, axis=0)), strict=False),
            *((self._of(symbol), abs(value)) for symbol, value in self._values.items()),
        ]
        for size, value in known:
            if value:
                self._alike(size, math.log(value) * factor, _MEASURED)
        # A state is at least as large as its start and its doses, but it may grow far beyond them.
        least = np.nan_to_num(np.abs(fixed)).max(axis=0)
        for dose in (dose for run in runs for dose in run.doses):
            least[states.index(dose.state)] = max(least[states.index(dose.state)], abs(dose.amount))
        for weight in (_HINT, _MEASURED):
            for k in np.flatnonzero(
                least > (0 if weight == _HINT else self.at(self.span)[: len(states)])
            ).tolist():
                self._alike(self._units[k], math.log(least[k]) * factor, weight)
            conditions = np.array([*self._conditions, 0 * factor])
            self._solution = np.linalg.lstsq(conditions[:, :-2], -conditions[:, -2:], rcond=1e-9)[0]

    def at(self, time_scale: float) -> np.ndarray:
        """For the layout's columns and then the parameters, if the states change over this time."""
        return np.exp(np.clip(self._solution @ [math.log(time_scale), 1.0], -600, 600))

    def _alike(self, one: np.ndarray | None, other: np.ndarray | None, weight: float = 1.0) -> None:
        if one is not None and other is not None:
            self._conditions.append(weight * (one - other))

    def _common(self, parts: Sequence[sympy.Basic]) -> np.ndarray | None:
        if not (sizes := [size for size in map(self._of, parts) if size is not None]):
            return None
        for size in sizes:
            self._alike(size, np.mean(sizes, axis=0))
        return np.mean(sizes, axis=0)

    def _of(self, part: sympy.Basic) -> np.ndarray | None:
        """None for 0, which suits any size. It notes the conditions within the part."""
        one = 0 * self._units[-1]
        if part.is_Symbol:
            return self._units[self._places[part]]
        if part.is_number:
            return math.log(abs(part)) * self._units[-1] if part.is_finite and abs(part) > 0 else None
        if part.is_Mul:
            sizes = [size for size in map(self._of, part.args) if size is not None]
            return sum(sizes, one) if len(sizes) == len(part.args) else None
        if (
            part.is_Pow
            and (power := part.exp.xreplace(self._values)) is not None
            and sympy.S(power).is_number
        ):
            base = self._of(part.base)
            return None if base is None else float(power) * base
        if isinstance(part, sympy.Add | sympy.Abs | sympy.Min | sympy.Max):
            return self._common(part.args)
        if isinstance(part, sympy.Piecewise):
            for relation in sorted(part.atoms(sympy.Rel), key=str):
                self._common(relation.args)
            return self._common([piece for piece, _ in part.args])
        for argument in part.args:
            self._alike(self._of(argument), None if isinstance(part, sympy.sign) else one)
        return one
