"""Finds the noise around a known form, for one target or several, and for any curve.

Under `loss="auto"` the form is then fitted under that noise. By default it stays the fit of least squares, as
other programs give it, and only its errors and intervals follow the noise.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..fitting.covariance import covariance_of
from ..fitting.curves import Curve
from ..fitting.dataset import Dataset
from ..fitting.descent import Matrix, scaled_rows
from ..fitting.likelihoods import Likelihood, NoiseSize, Robust, cost_of_a_setting
from ..fitting.observations.missed_curves import is_drift
from ..fitting.observations.observation import Observation
from ..fitting.outliers import stated_outliers
from ..fitting.regression import C, Regression, Target
from .noise_candidates import Comparison, automatic_noises
from .scatter import Trend, even_residuals, trend_in

_FEWEST_SPARE_ROWS = 5
# A fit under heavy tails could pass through most rows, and call the others outliers.
_LEAST_ROWS_PER_PARAMETER = 3
_ADVICE = (
    'The errors follow this noise, but the fit is that of least squares. loss="{}" would be more precise.'
)
_STEPS, _TOLERANCE = 25, 1e-4


class Shown(NamedTuple):
    """The noise that the residuals show, and the parameters that suit it best."""

    observation: Observation
    parameters: np.ndarray


class FollowingScatter(Observation):
    """It fits as one observation does, while the rows scatter as another says. The errors are a sandwich."""

    def __init__(self, fitted: Observation, shown: Shown, trend: Trend, gives_advice: bool = True) -> None:
        super().__init__(fitted.data, fitted.resolution)
        self._shown, self._trend, self._gives_advice = shown, trend, gives_advice

    def as_shown(self, parameters: np.ndarray) -> tuple[Observation, np.ndarray]:
        return self._shown

    @property
    def likelihood_of_bands(self) -> Likelihood:
        if self._shown.observation.likelihood.name == self.likelihood.name:
            return self.likelihood
        return replace(self._shown.observation.likelihood, is_around_mean=True)

    @property
    def needs_sandwich(self) -> bool:
        return True

    def noise_size(self, curve: Curve, parameters: np.ndarray, fitted: float) -> NoiseSize:
        own = super().noise_size(curve, parameters, fitted)
        shown, best = self._shown
        size = shown.noise_size(curve, best, fitted)
        advice = ""
        if shown.has_drift and not self.has_drift:
            if self._gives_advice and is_drift(self.table, shown.data.weigh(curve.predict(best))[1]):
                advice = _ADVICE.format("auto")
        elif shown.likelihood.name != self.likelihood.name:
            advice = _ADVICE.format(shown.likelihood.name)
        # On average over the rows, z² of `rows_behind_errors` is 1.
        is_uneven = (
            size.freedom < math.inf and not shown.correlation and np.ptp(self._sizes(curve.predict(best)))
        )
        return own._replace(scale=size.scale, freedom=own.freedom / (2 if is_uneven else 1), warning=advice)

    def _sizes(self, predictions: np.ndarray) -> np.ndarray:
        """Of each row's noise, up to a common factor."""
        noise = self._shown.observation.likelihood
        return noise.shape(predictions) * noise.deviations(self.table) * self._trend.at(predictions)

    def rows_behind_errors(self, curve: Curve, jacobian: Matrix, factor: np.ndarray) -> float:
        """The noisiest rows decide a fit by least squares, and their noise is an extrapolation from the others'.

        As at the end of a fitted line, its variance is 1 + z² times that in the middle, z deviations from there.
        """
        shown, best = self._shown
        sizes = self._sizes(curve.predict(best)) / self.likelihood.deviations(self.table)
        logs, parts = np.log(sizes), np.sum((jacobian @ factor) ** 2, axis=1) * (sizes / sizes.max()) ** 2
        if shown.correlation or not (np.ptp(logs) > 0 and parts.any()):
            return math.inf
        distance = (np.average(logs, weights=parts) - logs.mean()) / logs.std()
        return float(self.table.count / (1 + distance**2))

    def score_covariance(
        self, curve: Curve, parameters: np.ndarray, directions: Matrix, precision: float
    ) -> np.ndarray:
        table, (shown, best) = self.table, self._shown
        predictions = curve.predict(best)
        sizes = self._sizes(predictions)
        scores = scaled_rows(
            self.unwhitened(directions), sizes / self.likelihood.deviations(table) / precision
        )
        if shown.correlation:
            return shown.covariance_of_sums(curve, best, scores)
        # Least squares feels the variance of any noise, also that of its outliers.
        squares = min(
            table.frequencies @ ((table.y - p) / sizes) ** 2 for p in (predictions, curve.predict(parameters))
        )
        return scores.T @ scores * squares / (table.count - np.sum(directions**2))


def _can_show_noise(target: Target[Curve], parameters: np.ndarray) -> bool:
    curve, observation, own = target.curve, target.observation, parameters[target.places]
    if not observation.exact_misfit(curve) < observation.weigh(curve, own).misfit < math.inf:
        return False
    rank = covariance_of(curve.gradients(own), curve.accuracy).factor.shape[1]
    return observation.data.count >= rank + _FEWEST_SPARE_ROWS


def _candidates(target: Target[Curve], parameters: np.ndarray) -> list[Likelihood]:
    table = target.observation.table
    has_few_rows = table.count < _LEAST_ROWS_PER_PARAMETER * len(parameters[target.places])
    return [noise for noise in automatic_noises(table) if not (noise.has_heavy_tails and has_few_rows)]


def _with_noises(regression: Regression[C], noises: Sequence[Likelihood]) -> Regression[C]:
    pairs = zip(regression.targets, noises, strict=True)
    targets = [replace(target, observation=target.observation.under(noise)) for target, noise in pairs]
    return replace(regression, targets=targets)


def _nats(target: Target[Curve], parameters: np.ndarray, comparison: Comparison, basis: np.ndarray) -> float:
    """With the parameters integrated out along the `basis` (Laplace), or a noise could win by fitting a few rows exactly."""
    curve, observation, own = target.curve, target.observation, parameters[target.places]
    data = Dataset(comparison.table_for(observation.likelihood), False, observation.likelihood)
    predictions = curve.predict(own)[comparison.rows]
    misfit = data.misfit(predictions)
    if not misfit < math.inf:
        return math.inf
    precision = observation.noise_size(curve, own, 0.0).precision
    information = observation.information(curve, own)[1] @ basis / precision
    # A direction that this fit no longer determines earns it nothing.
    singular = np.maximum(np.linalg.svd(np.nan_to_num(information), compute_uv=False), 0.1)
    nats = data.nats(misfit)
    # As in a search. Otherwise one wild row would choose the scale on which it lies least far off.
    exact = observation.exact_misfit(curve)
    if isinstance(data.likelihood, Robust) and (outliers := stated_outliers(data, predictions, exact)):
        nats = min(nats, data.nats(max(outliers.misfit, exact)) + outliers.cost)
    nats += comparison.cost(data, misfit) + float(np.log(singular).sum())
    return nats if math.isfinite(nats) else math.inf


def _likeliest_families(regression: Regression[C], parameters: np.ndarray) -> list[Likelihood]:
    """For each target. All targets try a family in one fit, since a trajectory's cost the same as one."""
    targets = [replace(t, observation=t.observation.without_drift()) for t in regression.targets]
    regression = replace(regression, targets=targets)
    candidates = [_candidates(t, parameters) if _can_show_noise(t, parameters) else [] for t in targets]
    comparisons = [Comparison(t.observation.table, own) for t, own in zip(targets, candidates, strict=True)]
    best = [(math.inf, target.observation.likelihood) for target in targets]
    bases = [_basis(target, parameters) for target in targets]
    for family in dict.fromkeys(noise for own in candidates if len(own) > 1 for noise in own):
        trial, values = regression, parameters
        for _ in range(0 if family == Likelihood() else 2):
            noises = [
                comparison.calibrated(family, t.curve.predict(values[t.places]))
                if family in own
                else t.observation.likelihood
                for t, own, comparison in zip(targets, candidates, comparisons, strict=True)
            ]
            if noises != [t.observation.likelihood for t in trial.targets]:
                trial = _with_noises(regression, noises)
                values = trial.descend(_feasible(trial, values), _STEPS, _TOLERANCE)[0]
        for place, target in enumerate(trial.targets):
            if family in candidates[place]:
                nats = _nats(target, values, comparisons[place], bases[place])
                best[place] = min(
                    best[place], (nats, target.observation.likelihood), key=lambda pair: pair[0]
                )
    return [noise for _, noise in best]


def _basis(target: Target[Curve], parameters: np.ndarray) -> np.ndarray:
    """Directions of the parameters, each a standard error of the present fit long."""
    curve, observation, own = target.curve, target.observation, parameters[target.places]
    factor = covariance_of(observation.information(curve, own)[1], curve.accuracy).factor
    return factor * observation.noise_size(curve, own, 0.0).precision


def _feasible(regression: Regression[Curve], parameters: np.ndarray) -> np.ndarray:
    """Least squares may take the mean of counts below 0. Fitting the counts with a part of their mean added lifts it."""
    if regression.cost(parameters) < math.inf:
        return parameters
    for share in (0.1, 0.3, 1.0):
        targets = []
        for target in regression.targets:
            table = target.observation.table
            lift = share * table.mean(table.y) * target.observation.likelihood.needs_positive_predictions
            lifted = Dataset(replace(table, y=table.y + lift), False)
            targets.append(replace(target, observation=Observation(lifted)))
        trial = replace(regression, targets=targets).descend(parameters, _STEPS, _TOLERANCE)[0]
        if regression.cost(trial) < math.inf:
            return trial
    return parameters


def _with_drift(target: Target[Curve], parameters: np.ndarray) -> Observation:
    """The target's observation, with a memory if its rows have an order in which the residuals clearly drift."""
    curve, observation, own = target.curve, target.observation, parameters[target.places]
    table, likelihood = observation.table, observation.likelihood
    if table.order is None or not observation.is_plain or not _can_show_noise(target, parameters):
        return observation
    # Counts and heavy tails have no drift of their own, so normal noise stands in for them.
    normal = observation if likelihood.is_normal else observation.under(Likelihood())
    residuals = normal.residuals_in_time(curve, own)
    if not (residuals.can_show_drift and residuals.have_alike_neighbours):
        return observation
    bar = cost_of_a_setting(table)
    if normal is not observation:
        plain, other = (each.data.nats(each.weigh(curve, own).misfit) for each in (normal, observation))
        bar = max(bar, plain - other)
    if residuals.possible_drifts().gain < bar:
        return observation
    return normal.under(replace(normal.likelihood, memory=residuals.likeliest_memory()))


def under_noises(
    regression: Regression[C], noises: Sequence[Likelihood], parameters: np.ndarray
) -> tuple[Regression[C], np.ndarray, bool]:
    """The fit with one of these for each target, going on from that of least squares."""
    regression = _with_noises(regression, noises)
    return regression.calibrated(*regression.solve(_feasible(regression, parameters)))


def with_found_noise(
    regression: Regression[C], parameters: np.ndarray, converged: bool, refit: bool
) -> tuple[Regression[C], np.ndarray, bool]:
    """From a fit of least squares: the fit under the likeliest noise, or without `refit` the same with its errors."""
    # Known errors are taken at their word. Under limits or errors in x, another noise would need other constants.
    observations = [target.observation for target in regression.targets]
    if not refit and any(own.data.known_misfit or not own.has_plain_residuals for own in observations):
        return regression, parameters, converged

    noises = _likeliest_families(regression, parameters)
    likeliest, best, is_converged = regression, parameters, converged
    if [noise.name for noise in noises] != [t.observation.likelihood.name for t in regression.targets]:
        likeliest, best, is_converged = under_noises(regression, noises, parameters)
    shown = [_with_drift(target, best) for target in likeliest.targets]
    if refit:
        noises = [
            new.likelihood if _is_drift(target, new, best) else target.observation.likelihood
            for target, new in zip(likeliest.targets, shown, strict=True)
        ]
        if noises != [target.observation.likelihood for target in likeliest.targets]:
            likeliest, best, is_converged = under_noises(likeliest, noises, best)
        regression, parameters, converged = likeliest, best, is_converged
        # What is left is drift that may be a missed curve. Only the errors allow for that.
        shown = [
            new if new.has_drift and not target.observation.has_drift else target.observation
            for target, new in zip(regression.targets, shown, strict=True)
        ]
    targets = [
        _following(target, Shown(observation, best[target.places]), parameters)
        for target, observation in zip(regression.targets, shown, strict=True)
    ]
    return replace(regression, targets=targets), parameters, converged


def allowing_for_drift(regression: Regression[C], parameters: np.ndarray) -> Regression[C]:
    """For a formula that a search has chosen without drift. Its errors allow for any that its residuals still show."""
    (target,) = regression.targets
    if target.observation.likelihood.name != Likelihood.name:
        return regression
    shown = Shown(_with_drift(target, parameters), parameters)
    if shown.observation is target.observation or not shown.observation.correlation:
        return regression
    following = FollowingScatter(target.observation, shown, Trend(), gives_advice=False)
    return replace(regression, targets=[replace(target, observation=following)])


def _is_drift(target: Target[Curve], drifting: Observation, parameters: np.ndarray) -> bool:
    """A fit under drift would follow a missed curve's slopes and not its values, so there the constants stay."""
    if drifting is target.observation or not drifting.has_drift:
        return False
    residuals = drifting.data.weigh(target.curve.predict(parameters[target.places]))[1]
    return is_drift(drifting.table, residuals)


def _following(target: Target[C], shown: Shown, parameters: np.ndarray) -> Target[C]:
    observation, trend = target.observation, Trend()
    is_least_squares = observation.likelihood.name == Likelihood.name and not observation.data.known_misfit
    if not (is_least_squares and observation.has_plain_residuals and _can_show_noise(target, parameters)):
        return target
    if not shown.observation.correlation:
        trend = trend_in(*even_residuals(target.curve, *shown))
    if shown.observation.likelihood == observation.likelihood and trend == Trend():
        return target
    return replace(target, observation=FollowingScatter(observation, shown, trend))
