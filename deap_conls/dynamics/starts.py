"""Finds a system's constants without start values: from guesses, from the integral form, and over growing horizons."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ..fitting.descent import levenberg_marquardt
from ..results.fit import Solution
from .shooting import Shooting

_GUESSES, _TRIED_GUESSES = 150, 5
_ROUGH = 1e-6  # the tolerance of the integration while starts are compared


def _first_states(shooting: Shooting) -> np.ndarray:
    """Each run's first measurement of each state; for a velocity a slope, and otherwise NaN."""
    firsts = np.array(
        [[next(iter(column[~np.isnan(column)]), np.nan) for column in run.states.T] for run in shooting.runs]
    )
    modelled = len(shooting.equations.layout.modelled)
    for first, run in zip(firsts, shooting.runs, strict=True):
        slopes = np.nan_to_num((run.states[1] - run.states[0]) / (run.times[1] - run.times[0]))[
            : len(first) - modelled
        ]
        first[modelled:] = np.where(np.isnan(first[modelled:]), slopes, first[modelled:])
    return firsts


def by_growing_horizons(shooting: Shooting, unknowns: np.ndarray, iterations: int = 15) -> np.ndarray:
    """A wave that is out of step by the end has many local optima, so the start of each run is fitted first."""
    for share in (0.12, 0.25, 0.5):
        runs = [run.part(slice(max(4, round(share * len(run.times))))) for run in shooting.runs]
        regression = replace(shooting, runs=runs, tolerance=_ROUGH).regression
        if regression.count > 2 * len(unknowns):
            unknowns = regression.descend(unknowns, iterations, 1e-3)[0]
    return unknowns


def best_fit(shooting: Shooting, given: np.ndarray) -> Solution:
    """`given` has NaN for the constants without a starting value."""
    # Far from the data, relative noise is flat and least squares is not.
    loss = "by_state" if shooting.loss == "relative_error" else shooting.loss
    pilot = replace(shooting, tolerance=_ROUGH, loss=loss)
    rough = pilot.regression
    guesses = sorted(_guesses(shooting, given), key=rough.nats)[:_TRIED_GUESSES]
    guesses += [by_growing_horizons(pilot, guess) for guess in guesses[:2]]
    start = min((rough.descend(guess, 25, 1e-5)[0] for guess in guesses), key=rough.nats)
    if shooting.regression.nats(start) == np.inf:
        raise ValueError(
            "No parameters were found with which the system can be integrated over these times. Give start values."
        )
    regression = shooting.with_noise_around(shooting.simulated(start)[:, :, 0]).regression
    return Solution(*regression.calibrated(*regression.solve(start)))


def _guesses(shooting: Shooting, given: np.ndarray) -> Iterator[np.ndarray]:
    rng, firsts = np.random.default_rng(0), _first_states(shooting)
    rate = 1 / np.ptp(shooting.runs[0].times)

    def values(turn: int) -> np.ndarray:
        """Of any size, or of that of a rate."""
        drawn = (
            10 ** rng.uniform(-1.5, 1.5, len(given)) * np.where(rng.random(len(given)) < 0.5, rate, 1.0)
            if turn
            else 1.0
        )
        drawn = np.where(np.isnan(given), drawn, given)
        return drawn if shooting.bounds is None else np.clip(drawn, *shooting.bounds.T)

    def starts() -> np.ndarray:
        return np.where(
            np.isnan(firsts), shooting.sizes * 10 ** rng.uniform(-1, 1, len(shooting.sizes)), firsts
        )

    if not np.isnan(given).any():
        yield shooting.unknowns(given, starts())
    is_measured = not np.isnan(firsts).any()
    if is_measured:
        fitted = [IntegralForm(shooting).fit(values(turn)) for turn in range(12)]
        distinct = {round(np.log(misfit + 1e-300), 2): found for misfit, found in fitted if misfit < np.inf}
        yield from (shooting.unknowns(distinct[key], firsts) for key in sorted(distinct)[:2])
    if not (
        is_measured
        and distinct
        and shooting.regression.nats(shooting.unknowns(distinct[min(distinct)], firsts)) < np.inf
    ):
        yield from (shooting.unknowns(values(turn), starts()) for turn in range(_GUESSES))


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
