"""Drives SciPy's integrators over one stretch of time, in which nothing jumps. Its time counts from 0.

LSODA is fast, and changes to a stiff method by itself. But `odeint` cannot be entered twice, it cannot retreat from
a step that leaves the formulas' domain, and older versions print their failures. So it runs under a lock, and is
stopped before it fails. Radau is written in Python and has none of these limits, so it decides what is a blow-up.
"""

import math
import threading
import warnings
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass

import numpy as np

Rates = Callable[[float, np.ndarray], np.ndarray]
_LOCK = threading.RLock()
_LEAST_STEP = 1e-14  # as a share of the time, below which a step is lost in rounding
_CALLS_PER_CHECK = 16
# In this thread. It shows whether a function of the user's runs a simulation of its own.
integrations_so_far = ContextVar("integrations_so_far", default=0)


class Stopped(Exception):
    """An integration has got no further than `time`. `states` has the rows up to there."""

    def __init__(self, time: float, cause: str = "", states: np.ndarray | None = None) -> None:
        self.time, self.states = time, states
        self.cause = cause or "it blows up, or leaves the formulas' domain"


@dataclass
class Integrator:
    """Serves one run, whose stretches share the `calls` of the rates that are left."""

    tolerance: float
    calls: float
    ceilings: np.ndarray | float = math.inf  # for the states of a fit, which is hopeless beyond them
    is_careful: bool = False

    def __call__(
        self, rates: Rates, first: np.ndarray, times: np.ndarray, kinks: np.ndarray, errors: np.ndarray
    ) -> np.ndarray:
        """The values at these rising times, which include the `kinks`. Up to `errors`, a value is as good as 0."""
        integrations_so_far.set(integrations_so_far.get() + 1)
        method = self._radau if self.is_careful else self._lsoda
        return method(rates, first, times, np.append(kinks, times[-1]), errors)

    def _lsoda(
        self, rates: Rates, first: np.ndarray, times: np.ndarray, stops: np.ndarray, errors: np.ndarray
    ) -> np.ndarray:
        from scipy.integrate import ODEintWarning, odeint

        latest = 0.0

        def watched(t: float, values: np.ndarray) -> np.ndarray:
            nonlocal latest
            self.calls -= 1
            if 0 < abs(t - latest) < _LEAST_STEP * t < times[-1] - t:
                raise Stopped(t)
            if not self.calls % _CALLS_PER_CHECK and not (
                self.calls > 0 and (np.abs(values) < self.ceilings).all()
            ):
                raise Stopped(t)
            latest = t
            return rates(t, values)

        with _LOCK, warnings.catch_warnings(action="ignore", category=ODEintWarning):
            found, report = odeint(
                watched,
                first,
                np.append(0.0, times),
                tfirst=True,
                rtol=self.tolerance,
                atol=errors,
                tcrit=stops,
                mxstep=2**30,
                full_output=True,
            )
        if report["message"] != "Integration successful." or not np.isfinite(found).all():
            raise Stopped(latest)
        return found[1:]

    def _radau(
        self, rates: Rates, first: np.ndarray, times: np.ndarray, stops: np.ndarray, errors: np.ndarray
    ) -> np.ndarray:
        from scipy.integrate import Radau

        def or_nan(t: float, values: np.ndarray) -> np.ndarray:
            self.calls -= 1
            try:
                return rates(t, values)
            except Stopped:
                return np.full(len(values), np.nan)

        found, done, reached = np.empty((len(times), len(first))), 0, 0.0
        for stop in stops:
            solver = Radau(or_nan, reached, first, stop, rtol=self.tolerance, atol=errors)
            while solver.status == "running" and self.calls > 0 and np.isfinite([solver.f, *solver.J]).all():
                solver.step()
                if solver.t == reached:
                    break
                reached, first = solver.t, solver.y
                if (passed := int(np.searchsorted(times, reached, "right"))) > done:
                    found[done:passed], done = solver.dense_output()(times[done:passed]).T, passed
            if reached < stop:
                raise Stopped(reached, "" if self.calls > 0 else "it needs too many steps", found[:done])
        return found
