"""The right-hand sides of a system, compiled with sympy's derivatives, and their course through time."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import sympy

from ..rewriting.symbolic import to_sympy
from ..trees.nodes import Node
from .drives import Drive, changes_of, clock_within
from .integration import Integrator, Rates, Stopped

# What Python's arithmetic raises where NumPy's gives NaN or infinity. A complex root is a TypeError once it is used.
_NO_VALUE = (ArithmeticError, ValueError, TypeError)
_PROBES_OF_A_FIT, _PROBES = 2**12, 2**18  # of the formulas' parts that depend on the time alone
_CALLS_PER_RESTART = 200
Trees = Mapping[str, Sequence[Node]]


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

    def check_observed(self, names: Iterable[str]) -> None:
        for name in names:
            if name in self.columns:
                raise ValueError(
                    f"The observed quantity {name} has the name of a state, an input or the time."
                )


class Course(NamedTuple):
    """All that one simulation needs. The `start` holds at `start_time`, before any dose at that time."""

    start: np.ndarray
    start_time: float
    times: np.ndarray  # sorted
    drive: Drive  # aligned with the times
    values: np.ndarray  # of the parameters
    sizes: np.ndarray  # of the states


def check_order(order: int) -> None:
    if order not in (1, 2):
        raise ValueError(f"order must be 1 or 2, and not {order!r}.")


class real_sign(sympy.Function):
    """sympy's own sign and Abs have no plain derivative unless it can prove that the argument is real."""

    def fdiff(self, argindex: int = 1) -> sympy.Expr:
        return sympy.S.Zero


class real_abs(sympy.Function):
    def fdiff(self, argindex: int = 1) -> sympy.Expr:
        return real_sign(self.args[0])


class Compiled:
    """Expressions as functions of numbers, and of arrays."""

    def __init__(self, symbols: Sequence[sympy.Symbol], expressions: Sequence[sympy.Expr]) -> None:
        self._symbols, self._expressions = list(symbols), list(expressions)

    def _with(self, *modules: str) -> Callable[..., list[float]]:
        own = {"DiracDelta": lambda *_: 0.0, "real_abs": abs, "real_sign": np.sign}
        return sympy.lambdify(self._symbols, self._expressions, [own, *modules], docstring_limit=0)

    @cached_property
    def _of_numbers(self) -> Callable[..., list[float]]:
        return self._with("math", "scipy")

    @cached_property
    def _of_arrays(self) -> Callable[..., list[float]]:
        return self._with("scipy", "numpy")

    def __getstate__(self) -> dict[str, object]:
        return {"_symbols": self._symbols, "_expressions": self._expressions}

    def at(self, arguments: Sequence[float]) -> tuple[np.ndarray, bool]:
        """The values, and whether all are finite. Python's arithmetic is faster, but gives up at any overflow."""
        try:
            found = self._of_numbers(*arguments)
            return np.array(found, float), math.isfinite(sum(found))
        except _NO_VALUE:
            with np.errstate(all="ignore"):
                values = np.array(self._of_arrays(*np.array(arguments)), float)
            return values, bool(np.isfinite(values).all())

    def on_rows(self, columns: np.ndarray, values: np.ndarray) -> np.ndarray:
        return np.array(np.broadcast_arrays(columns[:, 0], *self._of_arrays(*columns.T, *values))[1:], float)


class Equations:
    """`observed` has formulas for measured quantities. With the states before them, those are the `quantities`."""

    def __init__(
        self, trees: Trees, layout: Layout, parameters: Sequence[str] = (), observed: Trees | None = None
    ) -> None:
        self.trees, self.layout, self.parameters = trees, layout, list(parameters)
        self.observed = observed or {}
        self.quantities = (*layout.states, *self.observed)
        # No name of the user's reaches the code that sympy writes.
        self.symbols = symbols = {
            name: sympy.Symbol(f"v{i}", real=True) for i, name in enumerate((*layout.columns, *parameters))
        }
        velocities = [symbols[name] for name in layout.states[len(layout.modelled) :]]
        self.rates = [*velocities, *(to_sympy(trees[name], symbols) for name in layout.modelled)]
        self.readings = [to_sympy(tree, symbols) for tree in self.observed.values()]
        self._rates, self._readings = self._compiled(self.rates), self._compiled(self.readings)

    def _compiled(self, expressions: Sequence[sympy.Expr]) -> Compiled:
        return Compiled(list(self.symbols.values()), expressions)

    def _with_slopes(self, expressions: Sequence[sympy.Expr]) -> Compiled:
        """Each is followed by its derivatives by the states and by the parameters."""
        unknowns = [self.symbols[name] for name in (*self.layout.states, *self.parameters)]
        parts = []
        for expression in expressions:
            real = expression.replace(sympy.Abs, real_abs).replace(sympy.sign, real_sign)
            parts += [expression, *(real.diff(unknown) for unknown in unknowns)]
        return self._compiled(parts)

    @cached_property
    def _rate_slopes(self) -> Compiled:
        return self._with_slopes(self.rates)

    @cached_property
    def _reading_slopes(self) -> Compiled:
        return self._with_slopes(self.readings)

    @cached_property
    def has_moving_switch(self) -> bool:
        """Whether a rate may jump at a time that depends on the unknowns. Its derivatives do not show that."""
        given = {self.symbols[name] for name in (*self.layout.inputs, self.layout.time)}
        switches = (s for rate in self.rates for s in rate.atoms(sympy.Rel, sympy.sign, sympy.floor))
        return any(switch.free_symbols - given for switch in switches)

    @cached_property
    def _uses_time(self) -> bool:
        return any(self.symbols[self.layout.time] in rate.free_symbols for rate in self.rates)

    @cached_property
    def _forcings(self) -> list[Compiled]:
        """The parts of the rates that depend on the time alone, and the conditions among them."""
        time = self.symbols[self.layout.time]
        allowed = {time, *(self.symbols[name] for name in self.parameters)}

        def parts(part: sympy.Basic, is_within: bool) -> Iterator[sympy.Expr]:
            if time not in part.free_symbols or part == time:
                return
            is_forcing = part.free_symbols <= allowed
            if is_forcing and isinstance(part, sympy.Rel):
                yield real_sign(part.lhs - part.rhs)
            elif is_forcing and isinstance(part, sympy.Expr) and not is_within:
                is_within = True
                yield part
            for argument in part.args:
                yield from parts(argument, is_within)

        found = dict.fromkeys(part for rate in self.rates for part in parts(rate, False))
        return [Compiled([time, *map(self.symbols.get, self.parameters)], [part]) for part in found]

    def on_rows(self, columns: np.ndarray, values: np.ndarray) -> np.ndarray:
        """By state: the rate and its derivatives, on rows that have all of the layout's columns."""
        return self._rate_slopes.on_rows(columns, values).reshape(len(self.rates), -1, len(columns))

    def rates_at(self, columns: Sequence[float]) -> np.ndarray:
        """Of a system without parameters, with NaN where a formula has no value."""
        return self._rates.at(columns)[0]

    def _rates_between(self, first: float, last: float, course: Course, width: int) -> Rates:
        """With a `width` above 1, each state is followed by its derivatives by the starts and the parameters."""
        signals = [given.between(first, last) for given in course.drive.inputs]
        signals.append(clock_within(first, last) if self._uses_time else float)
        function = (self._rate_slopes if width > 1 else self._rates).at
        values, n = course.values.tolist(), len(self.rates)
        direct = np.append(np.zeros(1 + n), np.ones(len(values)))

        def mended(t: float, states: np.ndarray, others: list[float]) -> np.ndarray:
            found = function([*states.tolist(), *others])[0].reshape(n, width)
            # A state may come to rest at 0, as a tank's level does. A trial step beyond gets the rates there.
            beyond, clipped = np.flatnonzero((states < 0) & (course.start >= 0)), states.copy()
            for k in beyond[np.argsort(-states[beyond] / course.sizes[beyond])]:
                if not np.isfinite(found[:, 0]).all():
                    clipped[k] = 0.0
                    found = function([*clipped.tolist(), *others])[0].reshape(n, width)
            if not (np.isfinite(found[:, 0]).all() and (found[clipped != states, 0] >= 0).all()):
                raise Stopped(t)
            # Such as that of u**n by n, at u = 0.
            return np.where(np.isfinite(found), found, 0.0).ravel()

        def rates(t: float, flat: np.ndarray) -> np.ndarray:
            others = [signal(t) for signal in signals] + values
            found, is_finite = function(flat[::width].tolist() + others)
            if not is_finite:
                found = mended(t, flat[::width], others)
            if width == 1:
                return found
            slopes = found.reshape(n, width)
            changes = slopes[:, 1 : 1 + n].dot(flat.reshape(n, width)) + slopes * direct
            changes[:, 0] = slopes[:, 0]
            return changes.ravel()

        return rates

    def _edges(self, course: Course) -> list[float]:
        """The start, the end, and the times between them at which something jumps."""
        first, last = course.start_time, float(course.times[-1])
        found = [np.array([first, last, *(dose.time for dose in course.drive.doses)])]
        found += [given.jumps(first, last) for given in course.drive.inputs]
        for forcing in self._forcings:
            found.append(
                changes_of(
                    lambda times: forcing.on_rows(times[:, None], course.values)[0],  # noqa: B023
                    first,
                    last,
                    _PROBES_OF_A_FIT if self.parameters else _PROBES,
                )
            )
        return np.unique(np.clip(np.concatenate(found), first, last)).tolist()

    def along(
        self, course: Course, integrator: Integrator, with_slopes: bool = False
    ) -> tuple[np.ndarray, Stopped | None]:
        """By time and quantity: the value, and if asked its derivatives by the starts and by the parameters.

        A row at the time of a dose comes after it. If the integration stops, the later rows are NaN.
        """
        times, n = course.times, len(self.rates)
        width = 1 + with_slopes * (n + len(self.parameters))
        state = np.column_stack([course.start, np.eye(n, width - 1)])
        # What grows from a small start needs the digits of that start. The states alone set the steps.
        errors = np.full((n, width), 1e100)
        scales = np.clip(np.abs(course.start), 1e-9 * course.sizes, course.sizes)
        errors[:, 0] = np.where(course.start == 0, course.sizes, scales) * integrator.tolerance / 100
        kinks = np.unique(np.concatenate([[], *(given.kinks() for given in course.drive.inputs)]))
        found, edges, stop = np.full((len(times), n, width), np.nan), self._edges(course), None
        for first, last in pairwise([*edges, edges[-1]]):
            for dose in course.drive.doses:
                if dose.time == first:
                    state[self.layout.states.index(dose.state), 0] += dose.amount
            low, high = np.searchsorted(times, first, "right"), np.searchsorted(times, last)
            found[np.searchsorted(times, first) : low] = state
            if first == last:
                break
            wanted, own = times[low:high] - first, kinks[(first < kinks) & (kinks < last)] - first
            stops = np.unique(np.concatenate([wanted, own, [last - first]]))
            places, rates = np.searchsorted(stops, wanted), self._rates_between(first, last, course, width)
            integrator.calls += _CALLS_PER_RESTART * (1 + len(own) // 4)
            try:
                values = integrator(rates, state.ravel(), stops, own, errors.ravel()).reshape(-1, n, width)
            except Stopped as stopped:
                stop = Stopped(first + stopped.time, stopped.cause)
                if stopped.states is not None:
                    places = places[places < len(stopped.states)]
                    found[low : low + len(places)] = stopped.states[places].reshape(-1, n, width)
                break
            found[low:high], state = values[places], values[-1].copy()
        return self._with_readings(found, course) if self.observed else found, stop

    def _with_readings(self, states: np.ndarray, course: Course) -> np.ndarray:
        rows, n, width = states.shape
        inputs = (given.at(course.times) for given in course.drive.inputs)
        columns = np.column_stack([states[:, :, 0], *inputs, course.times])
        function = self._reading_slopes if width > 1 else self._readings
        own = function.on_rows(columns, course.values).T.reshape(rows, -1, width)
        if width > 1:
            slopes = np.where(np.isfinite(own), own, 0.0)
            own[:, :, 1:] = slopes[:, :, 1 : 1 + n] @ states[:, :, 1:]
            own[:, :, 1 + n :] += slopes[:, :, 1 + n :]
        return np.concatenate([states, own], axis=1)

    def slopes_along(self, course: Course, integrator: Callable[[], Integrator]) -> np.ndarray:
        """`along` with slopes. Where the sensitivities do not exist, central differences take their place."""
        if not self.has_moving_switch:
            found, stop = self.along(course, integrator(), True)
            if stop is None:
                return found
        n, unknowns = len(course.start), np.append(course.start, course.values)

        def at(moved: np.ndarray) -> np.ndarray:
            return self.along(course._replace(start=moved[:n], values=moved[n:]), integrator())[0][:, :, 0]

        sizes = np.where(unknowns == 0, np.append(course.sizes, np.ones(len(course.values))), unknowns)
        steps, centre = np.diag(0.1 * integrator().tolerance ** (1 / 3) * sizes), at(unknowns)
        if np.isnan(centre).any():
            return np.dstack([centre, np.full((*centre.shape, len(unknowns)), np.nan)])
        slopes = []
        for step in steps:
            up, down = at(unknowns + step) - centre, centre - at(unknowns - step)
            slopes.append(
                np.where(np.isnan(up), down, np.where(np.isnan(down), up, (up + down) / 2)) / step.sum()
            )
        return np.dstack([centre, *slopes])
