"""Intervals from the profile likelihood, for parameters and for quantities that are computed from them.

A quantity's interval has the values at which some choice of the other parameters still fits nearly as well as the
best (Bates and Watts, Nonlinear Regression Analysis, chapter 6). The cut-off is set so that a linear model would
get the interval of its standard error, which carries sandwich errors and found noise over to the profile.
"""

import math
from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ..fitting.covariance import covariance_of
from ..fitting.curves import Curve
from ..fitting.dataset import Dataset
from ..fitting.descent import Matrix, levenberg_marquardt
from ..fitting.forms.form import Form
from ..fitting.likelihoods.piecewise import Quantile
from ..fitting.observations.observation import Observation
from ..fitting.regression import Regression, Target
from ..fitting.scans import HAIR, Place, Point, Scan, box_of, moved, point_at
from ..trees.evaluation import evaluate
from ..trees.nodes import Constant
from .estimation import Estimation

# A linear interval stands if the profile would move neither end by more than this share of its half-width.
_NEARLY_LINEAR = 0.1
# An end that lies beyond this many linear half-widths counts as infinite.
_FARTHEST = 1e3
# A kink's profile has a corner at every row, and so more chances of a false valley. For weak kinks and for cusps,
# simulation puts the cut-off up to 1.1² times that of a smooth parameter.
_WIDER_AT_A_KINK = 1.1
_ROWS_BESIDE_A_JUMP = 5
_LEVEL_OF_ERRORS, _ERRORS_IN_INTERVAL = 0.95, 2 * 1.96


class Interval(NamedTuple):
    lower: float
    upper: float
    is_profiled: bool = False


class Quantity(NamedTuple):
    """A function of the parameters."""

    form: Form

    @classmethod
    def of_parameter(cls, parameter: int) -> "Quantity":
        return cls(Form([Constant(0.0)], {0: parameter}))

    @property
    def parameters(self) -> list[int]:
        return sorted(set(self.form.slots.values()))

    def at(self, values: np.ndarray) -> float:
        return float(evaluate(self.form.with_values(values), {}, 1)[0])

    def gradient(self, values: np.ndarray) -> np.ndarray:
        if len(self.form.tree) == 1:
            return np.isin(np.arange(len(values)), self.parameters).astype(float)
        return self.form.jacobian(values, np.zeros((1, 1)))[0]


class Excess:
    """Twice the nats by which parameters fit worse than the `centre`, with each noise at its size there."""

    def __init__(self, regression: Regression[Curve], centre: np.ndarray) -> None:
        self.regression, self.centre, self._misfits = regression, centre, regression.misfits(centre)
        pairs = zip(regression.targets, self._misfits, strict=True)
        self._weights = np.array([target.observation.deviance(misfit)[1] for target, misfit in pairs])

    def __call__(self, values: np.ndarray) -> float:
        return float(self._weights @ np.subtract(self.regression.misfits(values), self._misfits))

    def linearized(self, values: np.ndarray) -> tuple[np.ndarray, Matrix]:
        parts = [target.linearized(values) for target in self.regression.targets]
        pairs = list(zip(parts, np.sqrt(self._weights), strict=True))
        jacobian = self.regression.stacked([part[2] * root for part, root in pairs], len(values))
        return np.concatenate([part[1] * root for part, root in pairs]), jacobian

    def pulled(
        self, quantity: Quantity, goal: float, slack: float, starts: Sequence[np.ndarray]
    ) -> np.ndarray:
        """The best fit if missing the goal by the `slack` costs 1. However far it gets, it lies on the profile."""
        from scipy.sparse import csr_array, vstack

        def cost(values: np.ndarray) -> float:
            # The solver's tolerance is a share of the cost, which the 1 keeps positive.
            total = 1 + self(values) + np.square((goal - quantity.at(values)) / slack)
            return float(total) if total < math.inf else math.inf

        def linearized(values: np.ndarray) -> tuple[np.ndarray, Matrix]:
            (residuals, jacobian), row = self.linearized(values), quantity.gradient(values)[None] / slack
            is_dense = isinstance(jacobian, np.ndarray)
            jacobian = np.vstack([jacobian, row]) if is_dense else vstack([jacobian, csr_array(row)], "csr")
            return np.append(residuals, (goal - quantity.at(values)) / slack), jacobian

        start = min(map(self.regression.within_bounds, starts), key=cost)
        return levenberg_marquardt(cost, linearized, start, 40, 1e-4, self.regression.box)[0]


def _is_rough(observation: Observation) -> bool:
    """Whether the misfit's curvature is not that of the solver's steps, as for a loss with a corner."""
    likelihood = observation.likelihood
    return bool(observation.data.own_loss) or likelihood.has_heavy_tails or isinstance(likelihood, Quantile)


def _smooth_twin(target: Target[Curve], values: np.ndarray, precision: float) -> Target[Curve]:
    """For a rough misfit, least squares around the fitted curve. Its profile still shows the curve's own bends."""
    if not _is_rough(target.observation):
        return target
    own, table = values[target.places], target.observation.table
    sigma = precision / np.abs(target.observation.distances(target.curve, own).slopes)
    table = replace(table, y=target.curve.predict(own), sigma=sigma, censored=None, sigma_x={}, times=None)
    return replace(target, observation=Observation(Dataset(table, False)))


class Profiles:
    """Nothing is computed until it is asked for."""

    def __init__(
        self,
        regression: Regression[Curve],
        values: np.ndarray,
        estimation: Estimation,
        places: Sequence[Place],
    ) -> None:
        self._regression, self._values, self._estimation, self.places = regression, values, estimation, places
        self._jumps = [place for place in places if place.is_jump]
        self._plausible: dict[tuple[Place, float], list[tuple[float, np.ndarray]]] = {}
        self._scans: dict[Place, Scan] = {}

    def _quantile(self, probability: float) -> float:
        from scipy.special import stdtrit

        freedom = self._estimation.freedom
        return float(stdtrit(freedom, probability)) if freedom else math.inf

    # With the jumps where they are

    @cached_property
    def _excess(self) -> Excess:
        regression, values = self._regression, self._values
        box = box_of(regression, len(values))
        for place in self._jumps:
            box[place.parameter] = values[place.parameter]
        pairs = zip(regression.targets, self._estimation.sizes, strict=True)
        smooth = Regression([_smooth_twin(target, values, size.precision) for target, size in pairs], box)
        # A search's numbers are rounded or shrunken, and so not quite the best.
        return Excess(smooth, smooth.descend(values, 10, 1e-3 / regression.count)[0])

    @cached_property
    def _jacobian(self) -> Matrix:
        is_free = ~np.isin(np.arange(len(self._values)), [place.parameter for place in self._jumps])
        return self._excess.linearized(self._excess.centre)[1] * is_free

    @cached_property
    def _factor(self) -> np.ndarray:
        """Of the covariance that the excess's curvature implies."""
        return covariance_of(self._jacobian, self._regression.accuracy).factor

    def _smooth_error(self, quantity: Quantity) -> float:
        estimation, gradient = self._estimation, quantity.gradient(self._values)
        gradient[[place.parameter for place in self._jumps]] = 0.0
        if (estimation.undetermined & (gradient != 0)).any():
            # A product may be known where its factors are not. Then its gradient is a combination of the rows'.
            seen = self._jacobian.T @ (self._jacobian @ (self._factor @ (self._factor.T @ gradient)))
            is_open = estimation.undetermined
            if not np.allclose(
                seen[is_open], gradient[is_open], 1e-4, 1e-6 * np.abs(gradient[is_open]).max()
            ):
                return math.inf
        used = gradient != 0
        error = np.hypot.reduce(gradient[used] @ estimation.factor[used], initial=0)
        return float(error) if estimation.freedom or not quantity.parameters else math.inf

    def _parabola(self, quantity: Quantity, width: float) -> tuple[np.ndarray, float]:
        """In a linear model: the step along the profile that adds this width to the quantity, and its excess."""
        along = quantity.gradient(self._excess.centre) @ self._factor
        return self._factor @ along * width / (along @ along), float(width**2 / (along @ along))

    def _end(self, quantity: Quantity, width: float) -> float:
        """On the side of the sign of `width`. The excess's root is nearly linear in the quantity, so secants find it."""
        excess, (step, cutoff) = self._excess, self._parabola(quantity, width)
        centre, reach = quantity.at(excess.centre), 1.0
        # In linear half-widths: how far the quantity was pulled, and the root of the excess over the cut-off.
        inner, inner_root, inside, outer, outer_root = 0.0, 0.0, excess.centre, math.inf, math.inf
        for _ in range(40):
            # A long step could leap over a pole into another valley, and most poles lie where a quantity is 0.
            reach = -centre / width if inner < -centre / width < reach else reach
            slack = 0.1 * max(abs(width), abs(quantity.at(inside) - centre)) / math.sqrt(cutoff)
            starts = inside, inside + step * (reach - inner)
            values = excess.pulled(quantity, centre + reach * width, slack, starts)
            root = math.sqrt(max(excess(values), 0.0) / cutoff)
            if abs(root - 1) < 0.003:
                return quantity.at(values)
            if root < 1:
                if reach > _FARTHEST:
                    follows = (quantity.at(values) - centre) / width > reach / 10
                    return math.copysign(math.inf, width) if follows else quantity.at(values)
                slope, step = (root - inner_root) / (reach - inner), (values - inside) / (reach - inner)
                inner, inner_root, inside = reach, root, values
            else:
                outer, outer_root = reach, root
            if outer == math.inf:
                reach += min((1 - root) / max(slope, 1e-9), 2 * max(reach, 1.0))
            elif outer - inner > 1e-3 * outer:
                reach = inner + (outer - inner) * min(
                    max((1 - inner_root) / (outer_root - inner_root), 0.1), 0.98
                )
            else:
                break
        return quantity.at(inside)

    def _moves_with(self, quantity: Quantity, place: Place, error: float) -> bool:
        """Whether the two estimates correlate by more than a half."""
        factor = np.nan_to_num(self._estimation.factor)
        covariance = quantity.gradient(self._values) @ factor @ factor[place.parameter]
        return bool(abs(covariance) > error * np.linalg.norm(factor[place.parameter]) / 2)

    def _smooth_interval(self, quantity: Quantity, level: float) -> Interval:
        value, error = quantity.at(self._values), self._smooth_error(quantity)
        width = error and self._quantile((1 + level) / 2) * error
        linear = Interval(value - width, value + width)
        if not (1e3 * self._regression.accuracy * abs(value) < width < math.inf and self._has_noise):
            return linear
        is_place = any(place.parameter in quantity.parameters for place in self.places)
        if any(not place.is_jump and self._moves_with(quantity, place, error) for place in self.places):
            width *= _WIDER_AT_A_KINK
        excess, (step, cutoff) = self._excess, self._parabola(quantity, width)
        if not 0 < cutoff < math.inf:
            return linear
        centre = quantity.at(excess.centre)

        def is_linear_towards(sign: int) -> bool:
            """It takes one prediction, and spares most fits the profile."""
            values = excess.regression.within_bounds(excess.centre + sign * step)
            shares = np.sqrt(excess(values) / cutoff), sign * (quantity.at(values) - centre) / width
            return all(abs(share - 1) < _NEARLY_LINEAR / 2 for share in shares)

        if not is_place and is_linear_towards(-1) and is_linear_towards(1):
            return linear
        lower, upper = self._end(quantity, -width), self._end(quantity, width)
        if (
            not is_place
            and max(abs(centre - width - lower), abs(centre + width - upper)) < _NEARLY_LINEAR * width
        ):
            return linear
        return Interval(min(lower, value), max(upper, value), True)

    @cached_property
    def _has_noise(self) -> bool:
        pairs = zip(self._regression.targets, self._regression.misfits(self._values), strict=True)
        return all(
            t.observation.data.known_misfit or m > t.observation.exact_misfit(t.curve) for t, m in pairs
        )

    # Thresholds

    def _dispersion(self, changed: Sequence[np.ndarray] = ()) -> float:
        """How much more the excess varies than its likelihood says; with `changed` parameters, in the rows that they move."""
        found = []
        for target, size in zip(self._regression.targets, self._estimation.sizes, strict=True):
            curve, observation, own = target.curve, target.observation, self._values[target.places]
            if not 0 < size.precision < math.inf:
                continue
            distances = observation.distances(curve, own)
            if _is_rough(observation):
                # For normal noise, this is the loss of efficiency. The median of its size is 0.6745 deviations.
                typical = np.median(np.abs(distances.values - np.median(distances.values))) / 0.6745
                found.append(max((size.precision / typical) ** 2, 1.0) if typical else 1.0)
                continue
            misfit, _, slopes, _ = observation.weigh(curve, own)
            information = observation.table.frequencies @ distances.slopes**2
            found.append(
                size.precision**2 * observation.deviance(misfit)[1] * (slopes @ slopes) / information
            )
            even = found[-1]
            for values in changed if observation.needs_sandwich else ():
                change = (curve.predict(values[target.places]) - curve.predict(own)) * slopes
                direction = observation.whitened(np.nan_to_num(change)[:, None])
                if length := np.linalg.norm(direction):
                    middle = observation.score_covariance(curve, own, direction / length, size.precision)
                    found.append(even * middle.item())
        return max(found, default=1.0)

    def _as_deviance(self, excess: float) -> float:
        """Where the size of the noise is unknown, the deviance has the logarithm of the misfit."""
        count, targets = self._regression.count, self._regression.targets
        if any(target.observation.data.known_misfit for target in targets):
            return excess
        # Exact fits differ by rounding alone, which may well double a misfit.
        return count * math.log1p(excess / count) if self._has_noise else count

    def margin(self, level: float) -> float:
        """The deviance by which a fit may be worse, and yet lie within the interval of a typical parameter."""
        return self._as_deviance(self._quantile((1 + level) / 2) ** 2 * self._dispersion())

    def _is_open(self, place: Place) -> bool:
        """Whether no slope determines this kink, as when it lies beyond the rows. The scan may still bound it."""
        return not place.is_jump and bool(self._estimation.undetermined[place.parameter])

    def _cutoff(self, scan: Scan, level: float) -> float:
        from scipy.special import ndtr

        k = scan.place.parameter
        if not scan.place.is_jump:
            quantity = Quantity.of_parameter(k)
            errors = _WIDER_AT_A_KINK * self._quantile((1 + level) / 2)
            if self._is_open(scan.place):
                return errors**2 * self._dispersion()
            return self._parabola(quantity, errors * self._smooth_error(quantity))[1]
        # The likelihood ratio of a small jump's place has P(LR < x) = (1 - exp(-x/2))² (Siegmund 1988; Hansen 2000),
        # and that of a large one is less. Student's t allows for the doubt about the size of the noise.
        root = math.sqrt(-2 * np.log(1 - math.sqrt(level)))
        present, last = np.searchsorted(scan.edges, self._values[k]), len(scan.edges) - 1
        sides = np.clip([present - _ROWS_BESIDE_A_JUMP - 1, present + _ROWS_BESIDE_A_JUMP], 0, last)
        changed = [moved(self._values, k, edge) for edge in scan.edges[sides]] if last >= 0 else []
        return self._quantile(ndtr(root)) ** 2 * self._dispersion(changed)

    def _fits_along(self, place: Place, level: float) -> list[tuple[float, np.ndarray]]:
        """The plausible fits in the order of this place, each with the share of the cut-off that it leaves."""
        if (place, level) in self._plausible:
            return self._plausible[place, level]
        if place not in self._scans:
            self._scans[place] = Scan(self._regression, self._values, place)
            self._scans[place].refine()
        # No level may depend on the gaps that another has visited.
        scan, k, own = copy(self._scans[place]), place.parameter, point_at(self._regression, self._values)
        scan.points = dict(scan.points)
        cutoff = self._as_deviance(self._cutoff(scan, level))
        ceiling = min(point.deviance for point in (own, *scan.points.values())) + cutoff
        scan.refine(ceiling)
        points = [own, *(point for point in scan.points.values() if point.deviance <= ceiling)]
        points.sort(key=lambda point: point.values[k])
        if place.is_jump or self._is_open(place):
            points = [_last(scan, points[0], -1, ceiling), *points, _last(scan, points[-1], 1, ceiling)]
        shares = [float(np.clip(np.nan_to_num((ceiling - p.deviance) / cutoff, nan=1), 0, 1)) for p in points]
        self._plausible[place, level] = [(share, p.values) for share, p in zip(shares, points, strict=True)]
        return self._plausible[place, level]

    def interval(self, quantity: Quantity, level: float) -> Interval:
        with np.errstate(all="ignore"):
            lower, upper, is_profiled = smooth = self._smooth_interval(quantity, level)
            value = quantity.at(self._values)
            if any(self._is_open(p) and quantity.parameters == [p.parameter] for p in self.places):
                lower = upper = value
            for place in self.places if upper - lower < math.inf else ():
                shares, fits = zip(*self._fits_along(place, level), strict=True)
                centres = np.array([quantity.at(values) for values in fits])
                if place.is_jump:
                    # At each place, the other parameters may use up the rest of the cut-off.
                    lower += np.nanmin(
                        [*(centres + np.sqrt(shares) * (smooth.lower - value) - smooth.lower), 0]
                    )
                    upper += np.nanmax(
                        [*(centres + np.sqrt(shares) * (smooth.upper - value) - smooth.upper), 0]
                    )
                else:  # a kink's profile may have further valleys
                    lower, upper = np.nanmin([lower, *centres]), np.nanmax([upper, *centres])
                is_profiled |= place.parameter in quantity.parameters
        if upper - lower > (1 + _NEARLY_LINEAR) * (smooth.upper - smooth.lower) or is_profiled:
            return Interval(float(lower), float(upper), True)
        return smooth

    def effects_of_jumps(self, quantity: Quantity) -> np.ndarray:
        """What a standard error of each jump's place adds. Its 95% interval counts as that of a normal estimate."""
        with np.errstate(all="ignore"):
            paths = [self._fits_along(place, _LEVEL_OF_ERRORS) for place in self._jumps]
            spans = np.array([quantity.at(path[-1][1]) - quantity.at(path[0][1]) for path in paths])
        return np.where(np.isnan(spans), math.inf, spans) / _ERRORS_IN_INTERVAL

    def error(self, quantity: Quantity) -> float:
        with np.errstate(all="ignore"):
            return math.hypot(self._smooth_error(quantity), *self.effects_of_jumps(quantity))


def _last(scan: Scan, inside: Point, side: int, ceiling: float) -> Point:
    """The last plausible place of a jump on one side. Without a slope, that is the edge of its gap."""
    k = scan.place.parameter
    gap = int(np.searchsorted(scan.edges, inside.values[k]))
    low, high = scan.span(gap)
    edge = high if side > 0 else low
    if 0 <= gap + side <= len(scan.edges) and scan.place.has_slope:
        hair = side * HAIR * np.diff(scan.edges).min(initial=abs(edge) or 1.0)
        outside = scan.points[gap + side].values[k] if gap + side in scan.points else edge
        for value in (edge - hair, edge + hair, *[None] * 10):
            value = (inside.values[k] + outside) / 2 if value is None else value
            if side * (inside.values[k] + hair) < side * value < side * (outside - hair):
                point = scan.held_at(value, inside.values)
                inside, outside = (point, outside) if point.deviance <= ceiling else (inside, value)
        if abs(inside.values[k] - edge) > 2 * abs(hair):
            return inside
    return Point(inside.deviance, moved(inside.values, k, edge))
