"""Finds a system's constants without start values: from its integral form, and from guesses of the right sizes."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from itertools import chain, combinations, islice

import numpy as np

from ..fitting.covariance import covariance_of
from ..fitting.curves import Curve
from ..fitting.descent import levenberg_marquardt
from ..fitting.likelihoods import Robust
from ..fitting.regression import Regression
from ..results.fit import Solution
from .frequencies import frequencies_in, strongest_frequencies
from .series import Series
from .shooting import Shooting
from .sizes import Sizes, exponents_in

_ROUNDS = 3  # of guesses, as long as the residuals show a pattern
_GUESSES, _TRIED_GUESSES, _FINISHED_GUESSES = 60, 6, 2  # in each half of a round
_INTEGRAL_FITS, _WINDOWS = 12, 25
_STEPS_BETWEEN_ROWS, _STEPWISE_GUESSES, _STEPWISE_FITS = 16, 16, 2
_ROUGH = 1e-6  # the tolerance of the integration while starts are compared
# An optimum that is reached this often, to within these nats, is the best even if the system misses something.
_REPEATS, _SAME_OPTIMUM = 3, 0.3
_PILOT_RUNS, _MOST_SWAPS = 4, 21
_EARLY = 0.25  # of a run's rows
_LAST_STEPS = 80
_EXACT = 1e-7  # of the variance, which a rough integration may leave unexplained
_SHARE_IN_TUNE = (
    0.8  # of the guesses of a frequency. The others are for a forcing that is too slow to show as a peak.
)
_SMALL = 0.1  # of a state's size. The noise may hide the digits of a start below this, and even its sign.
# In nats. A solver that has stopped with more than this in sight is stuck, and one with less than that has arrived.
_STUCK, _ARRIVED = 5.0, 0.01
# Neighbouring residuals that correlate more than this show a misfit, and no noise.
_PATTERN = 0.5


def has_pattern(errors: np.ndarray) -> bool:
    """Whether these residuals, in the order of time, are clearly more alike than noise is."""
    return bool(errors[1:] @ errors[:-1] > max(_PATTERN, 2.5 / len(errors) ** 0.5) * (errors @ errors))


def _unexplained(regression: Regression[Curve], unknowns: np.ndarray) -> list[tuple[float, bool]]:
    """For each target: the share of its variance that is left, and whether that has a pattern."""
    pairs = [(target.observation.table, target.curve.predict(unknowns)) for target in regression.targets]
    return [(table.nmse(own), has_pattern(table.y - own)) for table, own in pairs]


def _is_good(regression: Regression[Curve], unknowns: np.ndarray, may_have_pattern: bool) -> bool:
    parts = _unexplained(regression, unknowns)
    explains_most = np.mean([left for left, _ in parts]) < 0.5
    return bool(explains_most) and (may_have_pattern or all(left < _EXACT or not own for left, own in parts))


def has_converged(
    regression: Regression[Curve], unknowns: np.ndarray, has_stopped: bool, near: float = _ARRIVED
) -> bool:
    """A solver also stops at the edge of a blow-up, or on a curve that is flat, far from the data.

    One that has not stopped has converged all the same, if a full step promises less than `near`, in nats.
    """
    if not regression.nats(unknowns) < math.inf:
        return False
    shares, patterns = zip(*_unexplained(regression, unknowns), strict=True)
    if max(shares) < 1e-10:
        return True
    if np.mean(shares) > 0.5 and any(patterns):
        return False
    residuals, jacobian = regression.in_deviations(unknowns)
    jacobian = jacobian * ~regression.is_at_bound(unknowns)
    gain = 0.5 * np.sum((residuals @ jacobian @ covariance_of(jacobian, _ROUGH).factor) ** 2)
    return bool(gain < (_STUCK if has_stopped else near))


def _by_factors(
    regression: Regression[Curve], unknowns: np.ndarray, iterations: int, is_free: np.ndarray | bool = True
) -> np.ndarray:
    """Descends in the logarithms. That crosses decades in a few steps, and keeps every sign."""

    def at(logs: np.ndarray) -> np.ndarray:
        return regression.within_bounds(unknowns * np.exp(np.clip(logs, -50, 50)))

    def linearized(logs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        residuals, jacobian = regression.linearized(at(logs))
        return residuals, jacobian * (at(logs) * is_free)

    logs, _ = levenberg_marquardt(
        lambda logs: regression.cost(at(logs)),
        linearized,
        np.zeros(len(unknowns)),
        iterations,
        1e-3,
        units=lambda norms: np.full(len(norms), norms.max()),
    )
    return at(logs)


def _beginning(shooting: Shooting, share: float, fewest: int) -> Regression[Curve]:
    runs = [run.part(slice(max(fewest, round(share * len(run.times))))) for run in shooting.runs]
    return replace(shooting, runs=runs, tolerance=_ROUGH).regression


def by_growing_horizons(
    shooting: Shooting,
    unknowns: np.ndarray,
    iterations: int = 15,
    shares: Sequence[float] = (0.12, 0.25, 0.5),
) -> np.ndarray:
    """A wave that is out of step by the end has many local optima, so the start of each run is fitted first."""
    for share in shares:
        regression = _beginning(shooting, share, 4)
        if regression.count > 2 * len(unknowns):
            unknowns = regression.descend(unknowns, iterations, 1e-3)[0]
    return unknowns


def _candidates(pilot: Shooting, given: np.ndarray) -> Iterator[list[np.ndarray]]:
    """Rough fits in batches, the cheap and likely ones first."""
    rough, guesser = pilot.regression, Guesser(pilot, given)

    def finished(guess: np.ndarray) -> np.ndarray:
        return rough.descend(_by_factors(rough, guess, 12), 20, 1e-4)[0]

    informed = [] if np.isnan(given).any() else [guesser.with_best_starts(given)]
    informed += map(guesser.with_best_starts, guesser.integral_fits())
    for guess in chain(informed, map(guesser.with_best_starts, guesser.stepwise_fits())):
        both = _by_factors(rough, guess, 3), by_growing_horizons(pilot, guess)
        yield from ([finished(own)] for own in sorted(both, key=rough.nats))
    # Over a whole run, a flat curve fits a wave better than one that is out of step.
    early = _beginning(pilot, _EARLY, 2 * int(pilot.places.max() + 1))
    judges = [rough, early if early.count else rough]
    for _ in range(_ROUNDS):
        # Where the integral form has failed, the rows are mostly too sparse for a wave.
        for judge in judges[::-1] if informed else judges:
            guesses = sorted(islice(guesser.draws(), _GUESSES), key=judge.nats)[:_TRIED_GUESSES]
            tried = sorted((_by_factors(judge, guess, 6) for guess in guesses), key=judge.nats)
            best = tried[:_FINISHED_GUESSES]
            if judge is early:
                best = [by_growing_horizons(pilot, _by_factors(early, own, 12), 8, (0.5,)) for own in best]
            yield list(map(finished, best))


def best_fit(shooting: Shooting, given: np.ndarray, has_rates: bool = True) -> Solution:
    """`given` has NaN for the parameters without a starting value. If it `has_rates`, two may be taken for each other."""
    # Far from the data, relative noise is flat and least squares is not.
    loss = "by_state" if shooting.loss == "relative_error" else shooting.loss
    whole = replace(shooting, tolerance=_ROUGH, loss=loss, censored={})
    # The guesses are tried on a few runs, with the same parameters in all of them.
    few = np.unique(np.linspace(0, len(shooting.runs) - 1, _PILOT_RUNS).round().astype(int))
    pilot = replace(whole, runs=[shooting.runs[k] for k in few], fixed=shooting.fixed[few], by_run=())
    rough, firsts = whole.regression, _first_states(whole)

    def on_all_runs(found: np.ndarray) -> np.ndarray:
        typical = np.median(pilot.starts(found), axis=0)
        is_unknown = np.isnan(firsts) | (np.abs(firsts) < _SMALL * whole.sizes[: len(typical)])
        starts = np.where(is_unknown, typical, firsts)
        starts[few] = pilot.starts(found)
        found = whole.unknowns(pilot.values(found)[0], starts)
        if shooting.by_run or len(few) < len(shooting.runs):
            return rough.descend(_by_factors(rough, found, 12), 20, 1e-4)[0]
        return found

    least, start, least_of_pilot, repeats = math.inf, None, math.inf, 0
    for batch in _candidates(pilot, given):
        found = min(batch, key=pilot.regression.nats)
        if (of_pilot := pilot.regression.nats(found)) < least_of_pilot - _SAME_OPTIMUM:
            least_of_pilot, repeats = of_pilot, 0
            # Optima that are equal while the runs share their parameters need not be so once they differ.
            swaps = with_swaps(pilot, found) if shooting.by_run else ()
            twins = (pilot.regression.descend(swap, 20, 1e-4)[0] for swap in swaps)
            for own in (found, *(twin for twin in twins if pilot.regression.nats(twin) < of_pilot + _STUCK)):
                if (nats := rough.nats(own := on_all_runs(own))) < least:
                    least, start = nats, own
        repeats += of_pilot < least_of_pilot + _SAME_OPTIMUM
        if start is not None and _is_good(rough, start, may_have_pattern=repeats >= _REPEATS):
            break
    if start is not None and has_rates and not shooting.by_run:
        start = _with_best_swap(whole, start)
    if start is None or shooting.regression.nats(start) == math.inf:
        raise ValueError(
            "No parameters were found with which the system can be integrated over these times. Give start values."
        )
    if shooting.loss != loss:
        # Least squares hardly sees the smallest values, so its curve would suggest too high a floor.
        start = _by_factors(shooting.regression, start, 20)
    regression = shooting.with_noise_around(shooting.simulated(start)[:, :, 0]).regression
    regression, best, has_stopped = regression.calibrated(*regression.solve(start, _LAST_STEPS))
    return Solution(regression, best, has_converged(regression, best, has_stopped))


def with_swaps(shooting: Shooting, unknowns: np.ndarray) -> Iterator[np.ndarray]:
    """With two parameters swapped, and the rest refitted. An unmeasured state may hide which rate is which."""
    n = shooting.fixed.shape[1]
    if set(range(n)) <= set(shooting.measured_states):
        return
    rough = replace(shooting, tolerance=_ROUGH).regression
    for one, other in islice(combinations(shooting.places[:, n:].T, 2), _MOST_SWAPS):
        swapped = unknowns.copy()
        swapped[one], swapped[other] = unknowns[other], unknowns[one]
        if np.array_equal(swapped, rough.within_bounds(swapped)):
            yield _by_factors(rough, swapped, 8, ~np.isin(np.arange(len(unknowns)), [one, other]))


def _with_best_swap(shooting: Shooting, unknowns: np.ndarray) -> np.ndarray:
    """Where two rates can nearly be swapped, the worse optimum leaves no pattern that would keep the search going."""
    regression = shooting.regression
    if all(left < _EXACT for left, _ in _unexplained(regression, unknowns)):
        return unknowns
    own = regression.nats(unknowns)
    near = (swap for swap in with_swaps(shooting, unknowns) if regression.nats(swap) < own + regression.count)
    best = min(
        (regression.descend(swap, 20, 1e-4)[0] for swap in near), key=regression.nats, default=unknowns
    )
    return best if regression.nats(best) < own - _SAME_OPTIMUM else unknowns


def _means(run: Series, column: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The times at which a column has values, and the mean of the replicates at each."""
    known = ~np.isnan(column)
    times, places, counts = np.unique(run.times[known], return_inverse=True, return_counts=True)
    return times, np.bincount(places, column[known], len(times)) / counts


def _first_states(shooting: Shooting) -> np.ndarray:
    """Each run's first measurement of each state; for a velocity a slope, and otherwise NaN."""
    firsts, modelled = np.full(shooting.fixed.shape, np.nan), len(shooting.equations.layout.modelled)
    for first, run in zip(firsts, shooting.runs, strict=True):
        for k in reversed(range(len(first))):
            times, values = _means(run, run.states[:, k])
            first[k] = next(iter(values), np.nan)
            if k + modelled < len(first) and np.isnan(first[k + modelled]) and len(times) > 1:
                first[k + modelled] = (values[1] - values[0]) / (times[1] - times[0])
    return firsts


class Guesser:
    """Draws parameters and starts around the sizes that the equations and the data suggest."""

    def __init__(self, shooting: Shooting, given: np.ndarray) -> None:
        self.shooting, self.given, self.firsts = shooting, given, _first_states(shooting)
        self.rng, self.exponents = np.random.default_rng(0), exponents_in(shooting.equations)
        self._sizes = cache(self._sizes_with)
        self.frequencies = frequencies_in(shooting.equations)
        self.peaks = strongest_frequencies(shooting.runs) if self.frequencies else []

    def _sizes_with(self, powers: tuple[float, ...]) -> Sizes:
        equations = self.shooting.equations
        values = dict(zip(self.exponents, powers, strict=True))
        values |= {
            name: v for name, v in zip(equations.parameters, self.given, strict=True) if not np.isnan(v)
        }
        return Sizes(equations, self.shooting.runs, self.shooting.fixed, values)

    def _draw(self, decades: float) -> tuple[np.ndarray, np.ndarray]:
        """The parameters and the sizes of the states, scattered by this many decades."""
        shooting, rng, names = self.shooting, self.rng, self.shooting.equations.parameters
        powers = tuple(rng.choice([0.5, 1.0, 2.0, 3.0], len(self.exponents)).tolist())
        sizes = self._sizes(powers)
        # The states change over anything from the whole span to a few rows.
        drawn = sizes.at(
            sizes.span / max(max(len(run.times) for run in shooting.runs) / 3, 10) ** rng.random()
        )
        drawn = drawn * 10 ** rng.normal(0, decades, len(drawn))
        values = drawn[len(drawn) - len(names) :]
        values[[names.index(name) for name in self.exponents]] = powers
        # A wave that is a little out of tune explains nothing, so no solver would find its frequency.
        for frequency in self.frequencies if self.peaks else ():
            if rng.random() < _SHARE_IN_TUNE:
                values[frequency.place] = frequency.value_for(rng.choice(self.peaks))
        values = np.where(np.isnan(self.given), values, self.given)
        if shooting.bounds is not None:
            low, high = shooting.bounds.T
            values = np.clip(np.where(high <= 0, -np.abs(values), values), low, high)
        return values, drawn[: shooting.fixed.shape[1]]

    def _starts(self, sizes: np.ndarray, shrinkage: np.ndarray | float) -> np.ndarray:
        """The first readings. In place of those that may be noise around 0, this share of the state's size."""
        typical = self.shooting.sizes[: len(sizes)]
        small = np.abs(self.firsts) < _SMALL * typical
        starts = np.where(small & (shrinkage < _SMALL), shrinkage * typical, self.firsts)
        return np.where(np.isnan(starts), sizes * shrinkage, starts)

    def draws(self) -> Iterator[np.ndarray]:
        while True:
            values, sizes = self._draw(0.5)
            shrinkage = np.where(
                self.rng.random(len(sizes)) < 0.3, 10 ** self.rng.uniform(-5, 0, len(sizes)), 1
            )
            yield self.shooting.unknowns(values, self._starts(sizes, shrinkage))

    def with_best_starts(self, values: np.ndarray) -> np.ndarray:
        """With the starts from which these parameters follow the whole curves best."""
        sizes = self.shooting.sizes[: self.firsts.shape[1]]
        shares = (1.0, *np.geomspace(0.03, 1e-9, 16), 3.0, 10.0)
        trials = np.unique([self.shooting.unknowns(values, self._starts(sizes, s)) for s in shares], axis=0)
        return min(
            [self.shooting.unknowns(values, self._starts(sizes, 1.0)), *trials],
            key=self.shooting.regression.nats,
        )

    def integral_fits(self) -> list[np.ndarray]:
        """The two best that differ, if all states are measured."""
        if np.isnan(self.firsts).any() or any(run.times[0] == run.times[-1] for run in self.shooting.runs):
            return []
        form, distinct = IntegralForm(self.shooting), dict[float, np.ndarray]()
        for turn in range(_INTEGRAL_FITS):
            misfit, values = form.fit(self._draw(0.7 * (turn > 0))[0])
            if misfit < math.inf:
                distinct.setdefault(round(math.log(misfit + 1e-300), 2), values)
        return [distinct[key] for key in sorted(distinct)[:2]]

    def stepwise_fits(self) -> Iterator[np.ndarray]:
        """Parameters that lead from one row to the next, in simulations that start at the readings (multiple shooting).

        Unlike the integral form, this holds where the rows miss a spike. Unlike a whole run, it cannot fall out of
        step. A step that meets a spike is far off at the least error, so the fit is a robust one.
        """
        shooting, n = self.shooting, self.firsts.shape[1]
        rows = [
            (run, k)
            for run in shooting.runs
            for k in np.flatnonzero(np.diff(run.times) > 0)
            if not (np.isnan(run.states[k, :n]).any() or np.isnan(run.states[k + 1]).all())
        ]
        if len(rows) <= len(self.given) or not np.isnan(self.given).any():
            return
        steps = []
        for place in np.unique(np.linspace(0, len(rows) - 1, _STEPS_BETWEEN_ROWS).round().astype(int)):
            run, k = rows[place]
            later_doses = tuple(dose for dose in run.doses if dose.time > run.times[k])
            steps.append(run.part(slice(k, k + 2))._replace(initial_time=None, doses=later_doses))
        plain = replace(
            shooting, runs=steps, fixed=np.array([step.states[0, :n] for step in steps])
        ).regression
        targets = [replace(own, observation=own.observation.under(Robust())) for own in plain.targets]
        robust = replace(plain, targets=targets)
        guesses = sorted((self._draw(1.0)[0] for _ in range(_STEPWISE_GUESSES)), key=plain.nats)
        yield min((_by_factors(robust, guess, 12) for guess in guesses[:_STEPWISE_FITS]), key=robust.nats)


class IntegralForm:
    """Over a window of rows, a state changes by the integral of its rate. Taken along the data, that needs no simulation."""

    def __init__(self, shooting: Shooting) -> None:
        from scipy.interpolate import PchipInterpolator

        self.shooting, layout = shooting, shooting.equations.layout
        n, modelled = len(layout.states), len(layout.modelled)
        points, steps, windows = [], [], list[np.ndarray]()
        for run in shooting.runs:
            knots = np.unique(run.times)
            times = np.column_stack([knots[:-1], (knots[:-1] + knots[1:]) / 2, knots[1:]])
            curves: list[PchipInterpolator] = []
            for k in range(n):
                known, values = _means(run, run.states[:, k])
                if len(known) > 1:
                    curves.append(PchipInterpolator(known, values))
                elif k >= modelled and not len(known):
                    curves.append(curves[k - modelled].derivative())
                else:
                    curves.append(PchipInterpolator(knots[:2], [values[0]] * 2))
            # Just inside each step, since a held input jumps at its end.
            inputs = (
                given.at(times + np.diff(knots)[:, None] * [1e-6, 0, -1e-6]) for given in run.drive.inputs
            )
            points.append(np.stack([*(curve(times) for curve in curves), *inputs, times], axis=-1))
            # The curves cannot follow a dose, so its step is left out.
            is_plain = ~np.isin(
                np.arange(len(times)), np.searchsorted(knots, [d.time for d in run.doses]) - 1
            )
            steps.append(np.diff(knots) * is_plain)
            width, firsts = max(len(times) // _WINDOWS, 1), np.arange(len(times))
            windows.append(
                sum(map(len, windows)) + np.column_stack([firsts, np.minimum(firsts + width, len(times))])
            )
        self.points, self.steps, self.windows = map(np.concatenate, (points, steps, windows))
        self.sizes = shooting.sizes[:n, None, None]
        self.changes = (self.points[:, 2, :n] - self.points[:, 0, :n]).T * (self.steps > 0)

    def _linearized(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        n = len(self.sizes)
        slopes = self.shooting.equations.on_rows(self.points.reshape(-1, self.points.shape[-1]), values)
        by_simpson = slopes.reshape(n, -1, len(self.steps), 3) @ np.array([1, 4, 1]) * self.steps / 6
        by_simpson[:, 0] = self.changes - by_simpson[:, 0]
        # Noise may take a few readings out of the formulas' domain.
        is_lost = ~np.isfinite(by_simpson)
        by_simpson[is_lost] = 0.0 if is_lost[:, 0].mean() < 0.3 else np.nan
        sums = np.pad(np.cumsum(by_simpson / self.sizes, axis=2), [(0, 0), (0, 0), (1, 0)])
        sums = sums[:, :, self.windows[:, 1]] - sums[:, :, self.windows[:, 0]]
        return sums[:, 0].ravel(), sums[:, 1 + n :].transpose(0, 2, 1).reshape(sums[:, 0].size, len(values))

    def _misfit(self, values: np.ndarray) -> float:
        return float(np.nan_to_num(np.sum(self._linearized(values)[0] ** 2), nan=np.inf, posinf=np.inf))

    def fit(self, start: np.ndarray) -> tuple[float, np.ndarray]:
        values = levenberg_marquardt(self._misfit, self._linearized, start, 40, 1e-6, self.shooting.bounds)[0]
        return self._misfit(values), values
