"""How one target's measurements scatter around a curve.

An `Observation` combines a family of noise (a `Likelihood`) with all that the table says of its rows: known
errors, weights, limits, errors in x and drift. Each acts on what the one before has made of the residuals.

1. The family and the known errors give each row's distance from the curve, in deviations.
2. Under errors in x, that is the distance to the nearest point of the curve.
3. A censored row's distance becomes a probability.
4. Drift correlates the rows. Plain residuals are whitened, which gives generalized least squares. After 2 or 3
   they cannot be, so the rows are fitted as if they were independent. The covariance is a sandwich, which
   is averaged over all drifts that the residuals leave possible, with and without a part that has no memory.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ...runtime.work import charge
from ..covariance import covariance_of
from ..curves import Curve
from ..dataset import Dataset
from ..descent import Matrix, scaled_rows
from ..likelihoods import Likelihood, NoiseSize, cost_of_a_setting
from ..likelihoods.gaps import predictions_if_missing
from .drift import Drifts, Residuals, Timeline
from .input_errors import ACCURACY, Misses, by_effective_variance, nearest_points
from .limits import row_terms

# Gives the predictions, with these values for the table's inputs.
Predict = Callable[[np.ndarray], np.ndarray]
_FEWEST_ROWS_PER_PARAMETER = 10  # for intervals that rest on large samples
# A fitted memory or size of noise has settled when a further round changes it by less than this share.
_SETTLED = 1e-3
_EXACT_MISFIT = 1e-24


class Weighed(NamedTuple):
    """What a solver needs. Residual times slope is minus half the misfit's slope in that row's prediction."""

    misfit: float
    residuals: np.ndarray
    slopes: np.ndarray  # each row's factor on the curve's gradients
    inputs: np.ndarray | None  # where those are taken, if not at the measured inputs


class Distances(NamedTuple):
    values: np.ndarray
    slopes: np.ndarray  # how fast each falls as its prediction rises
    own_noise: float  # the size of the target's noise that they are divided by, or 1
    inputs: np.ndarray | None
    input_effects: np.ndarray  # a row for each uncertain input: its part in each distance's deviation of 1


class Observation:
    def __init__(self, data: Dataset, resolution: float = 0.0) -> None:
        """`resolution` is the error of the predictions themselves, on the scale of the family's residuals."""
        self.data = data
        self.resolution = resolution
        self._latest: tuple[tuple[Curve, bytes], Distances] | None = None
        self._drifts: dict[tuple[Curve, bytes], Drifts] = {}
        self.table = table = data.table
        self.likelihood = data.likelihood
        self.has_limits = table.censored is not None
        # The user has named a time, or drift was found in the order of the rows.
        self.has_drift = table.times is not None or (table.order is not None and self.likelihood.memory > 0)
        # Whether each residual is simply a measurement less its prediction, on the family's scale.
        self.has_plain_residuals = not (self.has_limits or table.sigma_x)
        # Whether they are independent too, so that the search's kernels fit the rows exactly as they were measured.
        self.is_plain = self.has_plain_residuals and not self.has_drift
        self.is_sum_of_squares = self.likelihood.is_sum_of_squares and not self.has_limits
        self._fits_own_noise = not self.has_plain_residuals and table.sigma is None
        # The relative error that it adds to the residuals.
        self.accuracy = ACCURACY if table.sigma_x else 0.0
        # The kernels know no errors in x, and always fit the size of censored noise.
        self.is_beyond_kernels = bool(table.sigma_x) or (self.has_limits and table.sigma is not None)

    def under(self, likelihood: Likelihood) -> "Observation":
        data, largest = Dataset(self.table, False, likelihood), np.abs(self.table.y).max(keepdims=True)
        # The resolution is on the scale of the residuals.
        ratio = float(self.likelihood.shape(largest)[0] / data.likelihood.shape(largest)[0])
        return Observation(data, self.resolution * ratio)

    def without_drift(self) -> "Observation":
        return self.under(replace(self.likelihood, memory=0.0)) if self.likelihood.memory else self

    def as_shown(self, parameters: np.ndarray) -> tuple["Observation", np.ndarray]:
        """The observation that describes the scatter, and the curve around which it does. Mostly that is itself."""
        return self, parameters

    @property
    def likelihood_of_bands(self) -> Likelihood:
        return self.likelihood

    @cached_property
    def spread(self) -> float:
        """The size of the residuals around the best constant."""
        return self.likelihood.loss(self.data.observed.null, self.data.unit) ** (1 / self.likelihood.degree)

    @cached_property
    def least_misfit(self) -> float:
        """The misfit that the predictions' own error causes."""
        return (self.resolution / self.spread) ** 2 if self.resolution else 0.0

    def exact_misfit(self, curve: Curve) -> float:
        """Up to this, a misfit is only rounding or the predictions' own error."""
        return max(curve.rounding_floor(self.table), 3 * self.least_misfit)

    @cached_property
    def _timeline(self) -> Timeline:
        return Timeline(self.table)

    @property
    def correlation(self) -> float:
        """Of the noise in neighbouring rows."""
        return self._timeline.correlation(self.likelihood.memory) if self.has_drift else 0.0

    @cached_property
    def _whitener(self) -> Matrix | None:
        if self.correlation and self.has_plain_residuals:
            return self._timeline.whitener(self.likelihood.memory)
        return None

    def whitened(self, rows: Matrix) -> Matrix:
        return rows if self._whitener is None else self._whitener @ rows

    def unwhitened(self, columns: np.ndarray) -> np.ndarray:
        """Weights on the whitened residuals, as weights on the residuals themselves."""
        return columns if self._whitener is None else self._whitener.T @ columns

    # Residuals

    def _misses(self, predict: Predict) -> Misses:
        def misses(inputs: np.ndarray) -> np.ndarray:
            charge(1e-4 + 1e-7 * len(inputs))
            return self.likelihood.residuals(self.table.y, predict(inputs))

        return misses

    def distances(self, curve: Curve, parameters: np.ndarray) -> Distances:
        # Nearest points are costly, and one step of a solver asks for them several times.
        key, latest = (curve, parameters.tobytes()), self._latest
        if latest is None or latest[0] != key:
            latest = self._latest = key, self._distances(curve, parameters)
        return latest[1]

    def _distances(self, curve: Curve, parameters: np.ndarray) -> Distances:
        table, likelihood = self.table, self.likelihood
        deviations = likelihood.deviations(table)
        if table.sigma_x:
            size = (likelihood.own_noise or self.spread) if self._fits_own_noise else 1.0
            misses = self._misses(lambda inputs: curve.predict(parameters, inputs))
            nearest = nearest_points(misses, table, size * deviations)
            slopes = 1 / nearest.deviations / likelihood.shape(curve.predict(parameters, nearest.inputs))
            effects = nearest.effects / nearest.deviations
            return Distances(nearest.distances, slopes, size, nearest.inputs, effects)
        predictions = curve.predict(parameters)
        residuals = likelihood.residuals(table.y, predictions) / deviations
        size = self._own_noise(residuals, np.zeros(len(residuals)), 0) if self._fits_own_noise else 1.0
        slopes = 1 / deviations / size / likelihood.shape(predictions)
        return Distances(residuals / size, slopes, size, None, np.empty((0, len(residuals))))

    def weigh(self, curve: Curve, parameters: np.ndarray) -> Weighed:
        if self.is_beyond_kernels:
            distances = self.distances(curve, parameters)
            terms = row_terms(distances.values, self.table.censored)
            misfit = float(np.nan_to_num(self.table.mean(terms.deviances), nan=math.inf, posinf=math.inf))
            roots = np.sqrt(self.table.shares)
            slopes = distances.slopes * np.sqrt(terms.weights)
            return Weighed(misfit, terms.residuals * roots, slopes * roots, distances.inputs)
        misfit, residuals, slopes = self.data.weigh(curve.predict(parameters))
        if self._whitener is not None and misfit < math.inf:
            residuals = self.whitened(residuals)
            misfit = float(residuals @ residuals)
        return Weighed(misfit + self.least_misfit, residuals, np.nan_to_num(slopes), None)

    def deviance(self, misfit: float) -> tuple[float, float]:
        """Twice the nats of one of `weigh`'s misfits, up to a constant, and their slope in that misfit."""
        if self.is_beyond_kernels:
            return self.table.count * misfit, self.table.count
        count, known = self.data.count, self.data.known_misfit
        if known:
            return count * misfit / known, count / known
        misfit += _EXACT_MISFIT
        return count * math.log(misfit), count / misfit

    def standardized(self, curve: Curve, parameters: np.ndarray) -> tuple[np.ndarray, Matrix]:
        """Residuals and gradients on the scale on which the noise is even, for a row that counts once."""
        distances = self.distances(curve, parameters)
        terms = row_terms(distances.values, self.table.censored)
        gradients = curve.gradients(parameters, distances.inputs)
        return terms.residuals, scaled_rows(gradients, distances.slopes * np.sqrt(terms.weights))

    def information(self, curve: Curve, parameters: np.ndarray) -> tuple[np.ndarray, Matrix]:
        """The same with the rows' weights, and whitened. JᵀJ is Fisher's information at a `precision` of 1."""
        residuals, gradients = self.standardized(curve, parameters)
        roots = np.sqrt(self.table.frequencies)
        return self.whitened(residuals * roots), self.whitened(scaled_rows(gradients, roots))

    # The likelihood, for the criterion

    def nats(self, predict: Predict, misfit: float) -> tuple[float, float]:
        """The negative log-likelihood of a formula with this misfit in the kernels, and what a row is worth.

        The kernels take all rows as independent and all inputs as exact, which steers well enough. Under
        drift, a row is worth less than one independent row.
        """
        table, data, likelihood = self.table, self.data, self.likelihood
        if not (table.sigma_x or self.has_drift):
            return data.nats(misfit), 1.0
        measured = slice(None) if table.censored is None else table.censored == 0
        if table.sigma_x:
            charge(8e-4)
            nats, distances = by_effective_variance(
                self._misses(predict), table, likelihood.deviations(table)
            )
            nats += float(table.frequencies[measured] @ np.log(likelihood.shape(table.y[measured])))
            residuals = distances * np.sqrt(table.shares)
        else:
            nats, residuals = data.nats(misfit), data.weigh(predict(table.X))[1]
        if not self.has_drift or not 0 < np.linalg.norm(residuals[measured]) < math.inf:
            return nats, 1.0

        def whitened_nats(shrinkage: float) -> float:
            if table.sigma_x:
                return nats + 0.5 * data.count * math.log(shrinkage)
            return data.nats(misfit * shrinkage)

        charge(2e-4 + 1e-6 * len(residuals))
        found = self._measured_timeline.likeliest(residuals[measured], whitened_nats)
        with_drift = whitened_nats(found.shrinkage) + found.nats + cost_of_a_setting(table)
        if with_drift < nats:
            return with_drift, self._measured_timeline.independent_share(found.memory, found.share)
        return nats, 1.0

    @cached_property
    def _measured_timeline(self) -> Timeline:
        """Beyond a limit all residuals are near 0, which would pass for drift."""
        table = self.table
        return Timeline(table if table.censored is None else table.take(np.flatnonzero(table.censored == 0)))

    # What the family leaves open

    def calibrated(self, curve: Curve, parameters: np.ndarray) -> "Observation":
        """With the floor, the memory and the target's own noise that suit this curve; itself if they have settled."""
        if self.data.own_loss:
            return self
        before = self.likelihood
        if_missing = predictions_if_missing(self.table, lambda inputs: curve.predict(parameters, inputs))
        shaped = before.calibrated(self.table, curve.predict(parameters), if_missing)
        memory = self._likeliest_memory(curve, parameters) if self.has_drift else 0.0
        own_noise = 0.0
        if self._fits_own_noise and self.table.sigma_x:
            distances = self.distances(curve, parameters)
            own_shares = np.maximum(1 - np.sum(distances.input_effects**2, axis=0), 1e-15)
            variances = distances.own_noise**2 / own_shares
            residuals = distances.values * np.sqrt(variances)
            own_noise = self._own_noise(residuals, variances * (1 - own_shares), len(parameters))
        if shaped == before and np.allclose(
            [before.memory, before.own_noise], [memory, own_noise], _SETTLED, 0
        ):
            return self
        return self.under(replace(shaped, memory=memory, own_noise=own_noise))

    def _own_noise(self, residuals: np.ndarray, of_inputs: np.ndarray, fitted: int) -> float:
        """That with which chi-squared equals its degrees of freedom, when the inputs add these variances.

        A censored row adds its pull times its distance. With no `fitted` parameters, this is Tobin's estimate.
        """
        from scipy.optimize import brentq

        table = self.table
        expected = max(self.data.count - fitted, 1) / table.count

        def excess(log_noise: float) -> float:
            distances = residuals / np.sqrt(of_inputs + math.exp(2 * log_noise))
            return table.mean(row_terms(distances, table.censored).pulls * distances) - expected

        least = 1e-3 * math.sqrt(table.mean(of_inputs)) + 1e-14 * self.spread
        most = 3 * math.sqrt(table.mean(residuals**2)) / expected + least
        if not (most < math.inf and excess(math.log(least)) > 0):
            return least
        return math.exp(brentq(excess, math.log(least), math.log(most)))

    def _drifting_shares(self, distances: Distances) -> np.ndarray:
        """Of each residual's variance. Errors in x have no memory, and a limit hides some of the drift."""
        weights = row_terms(distances.values, self.table.censored).weights
        return np.clip(weights * (1 - np.sum(distances.input_effects**2, axis=0)), 1e-6, 1.0)

    def residuals_in_time(self, curve: Curve, parameters: np.ndarray) -> Residuals:
        roots = np.sqrt(self.table.frequencies)
        residuals, gradients = self.standardized(curve, parameters)
        gradients = scaled_rows(gradients, roots)
        directions = gradients @ covariance_of(gradients, curve.accuracy).factor
        distances = self.distances(curve, parameters)
        rows = float(row_terms(distances.values, self.table.censored).weights.sum())
        shares = self._drifting_shares(distances)
        is_known = bool(self.data.known_misfit)
        return Residuals(self._timeline, residuals * roots, directions, shares, rows, is_known)

    def _likeliest_memory(self, curve: Curve, parameters: np.ndarray) -> float:
        if not self.weigh(curve, parameters).misfit > _EXACT_MISFIT:
            return 0.0
        residuals = self.residuals_in_time(curve, parameters)
        return residuals.likeliest_memory() if residuals.can_show_drift else 0.0

    def _possible_drifts(self, curve: Curve, parameters: np.ndarray) -> Drifts:
        key = curve, parameters.tobytes()
        if key not in self._drifts:
            self._drifts = {key: self.residuals_in_time(curve, parameters).possible_drifts()}
        return self._drifts[key]

    def covariance_of_sums(self, curve: Curve, parameters: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Under drift: that of the sums of the standardized residuals with each column of weights.

        Its root has the mean size over the possible drifts. A few long memories would decide the mean of the variances.
        """
        drifts = self._possible_drifts(curve, parameters)
        by_row = self._drifting_shares(self.distances(curve, parameters))
        total, mean_size = np.zeros((weights.shape[1],) * 2), 0.0
        for memory, share, variance, chance in zip(*drifts[:4], strict=True):
            covariance = variance * self._timeline.covariance_along(weights, memory, share * by_row)
            if size := math.sqrt(np.trace(covariance)):
                total += chance * covariance / size
                mean_size += chance * size
        return total * mean_size

    # The covariance

    def noise_size(self, curve: Curve, parameters: np.ndarray, fitted: float) -> NoiseSize:
        """`fitted` is the number of this target's rows that the parameters have used up."""
        table, count = self.table, self.data.count
        distances = self.distances(curve, parameters)
        left = max(table.count - fitted, 0.0)
        if self._fits_own_noise and left:
            freedom = max(count - fitted, 1.0)
            # Under errors in x, `calibrated` has allowed for the fitted parameters already.
            correction = 1.0 if table.sigma_x else math.sqrt(count / freedom)
            size = NoiseSize(distances.own_noise * correction, 1.0, freedom)
        else:
            roots = np.sqrt(table.frequencies)
            size = self.likelihood.noise_size(self.whitened(distances.values * roots) / roots, table, left)
        if self.correlation and size.freedom < math.inf:
            # The fit has followed some of the drift, so the residuals show too little noise.
            drifts = self._possible_drifts(curve, parameters)
            size = size._replace(
                scale=float(drifts.chances @ np.sqrt(drifts.variances)) * distances.own_noise
            )
        return size

    def rows_behind_errors(self, curve: Curve, jacobian: Matrix, factor: np.ndarray) -> float:
        """A limit on the errors' degrees of freedom, where they rest on the noise in a part of the rows."""
        return math.inf

    @property
    def _has_idle_weights(self) -> bool:
        """Where the noise is known, relative weights only shift the say of the rows, which costs precision."""
        return bool(self.data.known_misfit) and self.table.has_relative_weights

    @property
    def needs_sandwich(self) -> bool:
        """Whether the inverse of the information is not yet the covariance."""
        return self._has_idle_weights or bool(self.correlation) or (self.has_limits and self._fits_own_noise)

    def score_covariance(
        self, curve: Curve, parameters: np.ndarray, directions: np.ndarray, precision: float
    ) -> np.ndarray:
        """The sandwich's middle: the covariance of the likelihood's slopes along these columns of the information.

        They have been divided by the `precision`.
        """
        table, count, distances = self.table, self.data.count, self.distances(curve, parameters)
        roots = np.sqrt(table.frequencies)
        scores = self.unwhitened(directions)
        scores = scores * roots[:, None] if self._has_idle_weights else scores
        middle = scores.T @ scores
        if self.correlation:
            middle = self.covariance_of_sums(curve, parameters, scores / precision)
        if self.has_limits and self._fits_own_noise:
            # The estimates depend on the noise's size, which is uncertain too. This is the Schur complement.
            sizes = distances.values * roots * np.sqrt(row_terms(distances.values, table.censored).weights)
            along = directions.T @ sizes
            middle += np.outer(along, along) / (sizes @ sizes + count - along @ along)
        return middle

    def has_rough_intervals(self, fitted: float) -> bool:
        """Whether simulation shows that intervals may miss their level (docs/benchmarks.md has the table)."""
        if self.likelihood.is_normal and not (self.data.own_loss or self.has_limits):
            return False
        return self.data.count < _FEWEST_ROWS_PER_PARAMETER * max(fitted, 1)
