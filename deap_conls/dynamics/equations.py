"""The right-hand sides of a system, compiled with sympy's derivatives and integrated by SciPy's LSODA.

LSODA changes to a stiff method by itself where that is needed.
"""

import warnings
from bisect import bisect_right
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
import sympy

from ..rewriting.symbolic import to_sympy
from ..trees.nodes import Node
from .series import Series

# Between two rows. A trajectory that needs more has blown up, or as good as.
_MOST_STEPS = 400
# What Python's arithmetic raises where NumPy's gives NaN. A complex root is a TypeError once it is stored.
_NO_VALUE = (ArithmeticError, ValueError, TypeError)
Inputs = Callable[[float], Sequence[float]]


class Layout(NamedTuple):
    """What the names in a system's formulas stand for."""

    modelled: tuple[str, ...]
    time: str = "t"
    inputs: tuple[str, ...] = ()
    order: int = 1

    @property
    def states(self) -> tuple[str, ...]:
        """With their velocities after them, in a system of second order."""
        return (*self.modelled, *(f"{name}'" for name in self.modelled if self.order == 2))

    @property
    def columns(self) -> tuple[str, ...]:
        return (*self.states, *self.inputs, self.time)


def check_order(order: int) -> None:
    if order not in (1, 2):
        raise ValueError(f"order must be 1 or 2, and not {order!r}.")


def interpolated(times: np.ndarray, values: np.ndarray) -> Inputs:
    """Straight between the rows. It is called so often that NumPy would be slower."""
    knots, rows = times.tolist(), values.tolist()
    if not values.size or len(knots) < 2:
        return lambda _: rows[0]

    def at(t: float) -> list[float]:
        k = min(max(bisect_right(knots, t), 1), len(knots) - 1)
        share = (t - knots[k - 1]) / (knots[k] - knots[k - 1])
        return [a + share * (b - a) for a, b in zip(rows[k - 1], rows[k], strict=True)]

    return at


class Equations:
    def __init__(
        self, trees: Mapping[str, Sequence[Node]], layout: Layout, parameters: Sequence[str] = ()
    ) -> None:
        self.trees, self.layout, self.parameters = trees, layout, list(parameters)
        # No name of the user's reaches the code that sympy writes.
        symbols = {
            name: sympy.Symbol(f"v{i}", real=True) for i, name in enumerate((*layout.columns, *parameters))
        }
        self._symbols, self._unknowns = (
            list(symbols.values()),
            [symbols[name] for name in (*layout.states, *parameters)],
        )
        velocities = [symbols[name] for name in layout.states[len(layout.modelled) :]]
        self._rates = [*velocities, *(to_sympy(trees[name], symbols) for name in layout.modelled)]

    def _compiled(
        self, expressions: Sequence[sympy.Expr], modules: Sequence[str]
    ) -> Callable[..., list[float]]:
        return sympy.lambdify(
            self._symbols, list(expressions), [{"DiracDelta": lambda *_: 0.0}, *modules], docstring_limit=0
        )

    @cached_property
    def _with_slopes(self) -> list[sympy.Expr]:
        """For each state: its rate, and that rate's derivatives by the states and by the parameters."""
        return [
            part
            for rate in self._rates
            for part in (rate, *(rate.diff(unknown) for unknown in self._unknowns))
        ]

    @cached_property
    def _scalar_rates(self) -> Callable[..., list[float]]:
        return self._compiled(self._rates, ("math", "scipy"))

    @cached_property
    def _scalar_slopes(self) -> Callable[..., list[float]]:
        return self._compiled(self._with_slopes, ("math", "scipy"))

    @cached_property
    def _array_slopes(self) -> Callable[..., list[float]]:
        return self._compiled(self._with_slopes, ("scipy", "numpy"))

    def on_rows(self, columns: np.ndarray, values: np.ndarray) -> np.ndarray:
        """By state: the rate and its derivatives, on rows that have all of the layout's columns."""
        parts = np.broadcast_arrays(columns[:, 0], *self._array_slopes(*columns.T, *values))[1:]
        return np.array(parts, float).reshape(len(self._rates), -1, len(columns))

    def rates(
        self, inputs: Inputs, values: Sequence[float] = ()
    ) -> Callable[[float, np.ndarray], np.ndarray]:
        """As `solve_ivp` takes it, with NaN where a formula has no value."""
        function, nothing = self._scalar_rates, np.full(len(self._rates), np.nan)

        def rates(t: float, states: np.ndarray) -> np.ndarray:
            try:
                return np.array(function(*states.tolist(), *inputs(t), t, *values), float)
            except _NO_VALUE:
                return nothing

        return rates

    def _sensitivities(
        self, inputs: Inputs, values: Sequence[float]
    ) -> Callable[[float, np.ndarray], np.ndarray]:
        """Each state is followed by its derivatives by the starting states and by the parameters."""
        function, n, width = self._scalar_slopes, len(self._rates), 1 + len(self._unknowns)
        direct = np.append(np.zeros(1 + n), np.ones(len(values)))

        def rates(t: float, flat: np.ndarray) -> np.ndarray:
            try:
                slopes = np.array(function(*flat[::width].tolist(), *inputs(t), t, *values), float).reshape(
                    n, width
                )
            except _NO_VALUE:
                return np.full(len(flat), np.nan)
            changes = slopes[:, 1 : 1 + n] @ flat.reshape(n, width) + slopes * direct
            changes[:, 0] = slopes[:, 0]
            return changes.ravel()

        return rates

    def along(
        self,
        run: Series,
        start: np.ndarray,
        values: np.ndarray,
        sizes: np.ndarray,
        tolerance: float,
        with_slopes: bool = False,
    ) -> np.ndarray:
        """The states at the run's times, each with its derivatives if asked; all NaN if the integration fails."""
        from scipy.integrate import odeint

        first, limits = start[:, None], sizes[:, None] * tolerance / 100
        if with_slopes:
            first = np.column_stack([start, np.eye(len(start), len(self._unknowns))])
            # The states alone set the steps, which suit their derivatives too.
            limits = np.column_stack([limits, np.full((len(start), len(self._unknowns)), 1e100)])
        rates = (self._sensitivities if with_slopes else self.rates)(
            interpolated(run.times, run.inputs), values.tolist()
        )
        with warnings.catch_warnings(action="ignore"):
            found, report = odeint(
                rates,
                first.ravel(),
                run.times,
                tfirst=True,
                rtol=tolerance,
                atol=limits.ravel(),
                mxstep=_MOST_STEPS,
                hmax=float(np.diff(run.times).max()) if run.inputs.size else 0.0,
                full_output=True,
            )
        is_good = report["message"] == "Integration successful." and np.isfinite(found).all()
        return (found if is_good else np.full(found.shape, np.nan)).reshape(len(run.times), len(start), -1)
