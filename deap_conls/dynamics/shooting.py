"""Fits a system's parameters, and each run's starting states, to the measured trajectories."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ..fitting.descent import levenberg_marquardt
from ..fitting.forms.joint import Joint
from .equations import Equations
from .series import Run, sizes_of

# In a state's size: the part of relative noise that does not shrink with the value.
_RELATIVE_FLOOR = 0.01
_GUESSES, _TRIED_GUESSES = 150, 5


@dataclass
class Shooting:
    """Its unknowns are the parameters, and then the starting states that are not `fixed`, run by run."""

    equations: Equations
    runs: Sequence[Run]
    fixed: np.ndarray  # by run and state, with NaN for a start that is fitted
    loss: str = "by_state"
    bounds: np.ndarray | None = None  # of the parameters
    tolerance: float = 1e-9  # of the integration

    @cached_property
    def sizes(self) -> np.ndarray:
        sizes, modelled = sizes_of(self.runs), len(self.equations.layout.modelled)
        # A velocity has the size of its state over a few steps of time.
        sizes[modelled:] = sizes[: len(sizes) - modelled] / (5 * np.median(np.diff(self.runs[0].times)))
        return sizes

    @cached_property
    def _observed(self) -> np.ndarray:
        """A starting state that is fixed is no measurement."""
        runs = [run.states.copy() for run in self.runs]
        for states, fixed in zip(runs, self.fixed, strict=True):
            states[0, states[0] == fixed] = np.nan
        return np.vstack(runs)

    @cached_property
    def _measured(self) -> tuple[np.ndarray, ...]:
        return np.nonzero(~np.isnan(self._observed))

    @property
    def measured_states(self) -> np.ndarray:
        return np.unique(self._measured[1])

    def _on_noise_scale(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The values, and how fast they change there."""
        if self.loss != "relative_error":
            return values, np.ones(len(values))
        floors = _RELATIVE_FLOOR * self.sizes[self._measured[1]]
        return np.arcsinh(values / floors), 1 / np.hypot(values, floors)

    @property
    def stretch(self) -> float:
        """The nats that make the joint's comparable between losses."""
        return -float(np.log(self._on_noise_scale(self._observed[self._measured])[1]).sum())

    def starts(self, unknowns: np.ndarray) -> np.ndarray:
        starts = self.fixed.copy()
        starts[np.isnan(starts)] = unknowns[len(self.equations.parameters) :]
        return starts

    def unknowns(self, values: np.ndarray, starts: np.ndarray) -> np.ndarray:
        return np.append(values, starts[np.isnan(self.fixed)])

    def trajectories(self, unknowns: np.ndarray, with_slopes: bool = False) -> list[np.ndarray]:
        values, found = unknowns[: len(self.equations.parameters)], list[np.ndarray]()
        for run, start in zip(self.runs, self.starts(unknowns), strict=True):
            if found and np.isnan(found[-1]).any():  # one failure decides
                found.append(np.full((len(run.times), *found[-1].shape[1:]), np.nan))
            else:
                found.append(
                    self.equations.along(run, start, values, self.sizes, self.tolerance, with_slopes)
                )
        return found

    def _residuals(self, states: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        predicted, slopes = self._on_noise_scale(states[self._measured])
        return self._on_noise_scale(self._observed[self._measured])[0] - predicted, slopes

    def _linearized(self, unknowns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        found, (_, n), p = self.trajectories(unknowns, True), self.fixed.shape, len(self.equations.parameters)
        residuals, slopes = self._residuals(np.vstack(found)[:, :, 0])
        own, gradients = np.vstack(found)[self._measured], np.zeros((len(residuals), p + self.fixed.size))
        runs = np.repeat(np.arange(len(found)), list(map(len, found)))[self._measured[0]]
        gradients[:, :p] = own[:, 1 + n :]
        np.put_along_axis(gradients, p + n * runs[:, None] + np.arange(n), own[:, 1 : 1 + n], axis=1)
        return residuals, gradients[:, np.append(np.ones(p, bool), np.isnan(self.fixed))] * slopes[:, None]

    @cached_property
    def joint(self) -> Joint:
        states, owners = np.unique(self._measured[1], return_inverse=True)
        # The integration's own error is no noise.
        floors = (
            30
            * self.tolerance
            * (np.ones(len(states)) if self.loss == "relative_error" else self.sizes[states])
        )
        if self.loss == "squared_error":
            owners, floors = 0 * owners, floors.max(keepdims=True)
        box = (
            None
            if self.bounds is None
            else np.vstack([self.bounds, np.tile([-np.inf, np.inf], (np.isnan(self.fixed).sum(), 1))])
        )
        return Joint(
            lambda unknowns: self._residuals(np.vstack(self.trajectories(unknowns))[:, :, 0])[0],
            self._linearized,
            owners,
            floors,
            box,
        )

    def first_states(self) -> np.ndarray:
        """Each run's first measurement of each state; for a velocity a slope, and otherwise NaN."""
        firsts = np.array(
            [[next(iter(column[~np.isnan(column)]), np.nan) for column in run.states.T] for run in self.runs]
        )
        modelled = len(self.equations.layout.modelled)
        for first, run in zip(firsts, self.runs, strict=True):
            slopes = np.nan_to_num((run.states[1] - run.states[0]) / (run.times[1] - run.times[0]))[
                : len(first) - modelled
            ]
            first[modelled:] = np.where(np.isnan(first[modelled:]), slopes, first[modelled:])
        return firsts

    def by_growing_horizons(self, unknowns: np.ndarray, iterations: int = 15) -> np.ndarray:
        """A wave that is out of step by the end has many local optima, so the start of each run is fitted first."""
        for share in (0.12, 0.25, 0.5):
            runs = [run.part(slice(max(4, round(share * len(run.times))))) for run in self.runs]
            if len((joint := replace(self, runs=runs, tolerance=1e-6).joint).owners) > 2 * len(unknowns):
                unknowns = joint.solve(unknowns, iterations, 1e-3)[0]
        return unknowns

    def best_fit(self, given: np.ndarray) -> tuple[np.ndarray, bool]:
        """`given` has NaN for the parameters without a starting value."""
        rough = replace(
            self, tolerance=1e-6, loss="by_state" if self.loss == "relative_error" else self.loss
        ).joint
        guesses = sorted(self._guesses(given), key=rough.nats)[:_TRIED_GUESSES]
        trials = [
            rough.solve(start, 25, 1e-5)[0]
            for start in (*guesses, *map(self.by_growing_horizons, guesses[:2]))
        ]
        return self.joint.solve(min(trials, key=rough.nats))

    def _guesses(self, given: np.ndarray) -> Iterator[np.ndarray]:
        rng, firsts = np.random.default_rng(0), self.first_states()
        rate = 1 / np.ptp(self.runs[0].times)

        def values(turn: int) -> np.ndarray:
            """Of any size, or of that of a rate."""
            drawn = (
                10 ** rng.uniform(-1.5, 1.5, len(given)) * np.where(rng.random(len(given)) < 0.5, rate, 1.0)
                if turn
                else 1.0
            )
            drawn = np.where(np.isnan(given), drawn, given)
            return drawn if self.bounds is None else np.clip(drawn, *self.bounds.T)

        def starts() -> np.ndarray:
            return np.where(np.isnan(firsts), self.sizes * 10 ** rng.uniform(-1, 1, len(self.sizes)), firsts)

        if not np.isnan(given).any():
            yield self.unknowns(given, starts())
        is_measured = not np.isnan(firsts).any()
        if is_measured:
            fitted = [IntegralForm(self).fit(values(turn)) for turn in range(12)]
            distinct = {
                round(np.log(misfit + 1e-300), 2): found for misfit, found in fitted if misfit < np.inf
            }
            yield from (self.unknowns(distinct[key], firsts) for key in sorted(distinct)[:2])
        if not (
            is_measured
            and distinct
            and self.joint.nats(self.unknowns(distinct[min(distinct)], firsts)) < np.inf
        ):
            yield from (self.unknowns(values(turn), starts()) for turn in range(_GUESSES))


class IntegralForm:
    """From one row to the next, a state changes by the integral of its rate. Taken along the data, that needs no simulation."""

    def __init__(self, shooting: Shooting) -> None:
        from scipy.interpolate import PchipInterpolator

        self.shooting, modelled = shooting, len(shooting.equations.layout.modelled)
        points, steps = [], []
        for run in shooting.runs:
            times = np.column_stack([run.times[:-1], (run.times[:-1] + run.times[1:]) / 2, run.times[1:]])
            curves: list[PchipInterpolator] = []
            for k, column in enumerate((*run.states.T, *run.inputs.T)):
                known = ~np.isnan(column)
                if known.sum() > 1:
                    curves.append(PchipInterpolator(run.times[known], column[known]))
                else:
                    is_velocity = k >= modelled
                    curves.append(
                        curves[k - modelled].derivative()
                        if is_velocity
                        else PchipInterpolator(run.times[:2], [column[known][0]] * 2)
                    )
            points.append(np.stack([*(curve(times) for curve in curves), times], axis=-1))
            steps.append(np.diff(run.times))
        self.points, self.steps = np.concatenate(points), np.concatenate(steps)

    def _linearized(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        n = len(self.shooting.sizes)
        slopes = self.shooting.equations.on_rows(self.points.reshape(-1, self.points.shape[-1]), values)
        by_simpson = (
            slopes.reshape(n, -1, len(self.steps), 3)
            @ np.array([1, 4, 1])
            * self.steps
            / 6
            / self.shooting.sizes[:, None, None]
        )
        changes = ((self.points[:, 2, :n] - self.points[:, 0, :n]) / self.shooting.sizes).T
        return (changes - by_simpson[:, 0]).ravel(), by_simpson[:, 1 + n :].transpose(0, 2, 1).reshape(
            changes.size, -1
        )

    def _misfit(self, values: np.ndarray) -> float:
        return float(np.nan_to_num(np.sum(self._linearized(values)[0] ** 2), nan=np.inf, posinf=np.inf))

    def fit(self, start: np.ndarray) -> tuple[float, np.ndarray]:
        values = levenberg_marquardt(self._misfit, self._linearized, start, 40, 1e-6, self.shooting.bounds)[0]
        return self._misfit(values), values
