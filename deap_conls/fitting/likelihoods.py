"""How targets scatter around a formula.

The kernels in `engine.noise` compute each likelihood's error: the mean squared residual, or what
takes its place. A row's negative log-likelihood is half the logarithm of that error, plus `entropy`,
plus the logarithm of the row's `stretch`. So formulas compare in nats across likelihoods.
"""

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import ClassVar, TypeAlias

import numpy as np

from ..data.derived import Missing
from ..data.tables import Table
from ..engine import noise as kernels
from ..engine.blocks import padded
from ..runtime.checks import check_choice
from ..runtime.storage import Json
from .own_loss import LossFunction, OwnLoss

NORMAL_ENTROPY = 0.5 * math.log(2 * math.pi * math.e)
# The deviation of a normal distribution, in median absolute deviations.
DEVIATIONS_PER_MAD = 1.4826


_LARGEST_GAP_RATIO = 1e9


def gaps_of(table: Table) -> dict[str, np.ndarray]:
    """For each column of numbers with gaps, the rows that have one."""
    flags = ((name, table.X[:, i] > 0) for i, name in enumerate(table.names) if isinstance(name, Missing))
    return {name.column: rows for name, rows in flags if not name.known and rows.any()}


def _mean_of_measured(table: Table, values: np.ndarray) -> float:
    """A censored row has a probability, and no density."""
    is_measured = np.ones(len(values)) if table.censored is None else table.censored == 0
    return table.mean(values * is_measured) / table.mean(is_measured)


def cost_of_a_setting(table: Table) -> float:
    """In nats. What is said about the noise is one more thing to state, and costs what a fitted number does."""
    return 1 + 0.5 * math.log(table.count)


@dataclass(frozen=True)
class Likelihood:
    """Normal noise of one size, or of each row's `sigma`. The other likelihoods say how they differ."""

    name: ClassVar[str] = "squared_error"
    kind: ClassVar[int] = kernels.SQUARED
    entropy: ClassVar[float] = NORMAL_ENTROPY
    # The degree of the loss in the errors: the reported loss is the error to half this power.
    degree: ClassVar[float] = 2.0
    # Whether the noise may be larger than it is known to be.
    may_exceed: ClassVar[bool] = True
    # Whether it is normal on some scale, as correlated noise and censored rows need it to be.
    is_normal: ClassVar[bool] = True

    # By column: how many times larger the scatter is in a row whose value there had to be filled in.
    gap_ratios: tuple[tuple[str, float], ...] = field(default=(), kw_only=True)
    # With times: the gap after which the noise's correlation has fallen to 1/e.
    memory: float = field(default=0.0, kw_only=True)
    # With errors in the inputs and no sigma: the noise of the target itself.
    own_noise: float = field(default=0.0, kw_only=True)

    def to_json(self) -> Json:
        return {"loss": self.name, **{name: value for name, value in asdict(self).items() if value}}

    def widening(self, gaps: Mapping[str, np.ndarray]) -> np.ndarray | float:
        """Each row's scatter over that of a complete one, given which rows have a gap in each column."""
        return (
            1 + sum((ratio**2 - 1) * gaps[column] for column, ratio in self.gap_ratios if column in gaps)
        ) ** 0.5

    def deviations(self, table: Table) -> np.ndarray:
        """Each row's scatter, in the target's units if sigma gives them."""
        sigma = np.ones(len(table.y)) if table.sigma is None else table.sigma
        return sigma * self.widening(gaps_of(table)) if self.gap_ratios else sigma

    def precisions(self, table: Table) -> np.ndarray:
        """Proportional to one over the deviations, with a mean square of 1."""
        deviations = self.deviations(table)
        if table.sigma is None and not self.gap_ratios:
            return deviations
        inverse = deviations.min() / deviations
        return inverse / table.mean(inverse**2) ** 0.5

    def for_table(self, table: Table) -> "Likelihood":
        """The likelihood with any settings that depend on the targets. Refuses targets that it cannot have."""
        return self

    def calibrated(self, table: Table, predictions: np.ndarray) -> "Likelihood":
        """The likelihood with the shape that best suits these predictions."""
        gaps = gaps_of(table)
        if not gaps:
            return self
        residuals = self.residuals(table.y, predictions) / (1.0 if table.sigma is None else table.sigma)
        ratios: dict[str, float] = {}
        is_complete = ~np.any(list(gaps.values()), axis=0)

        def scale(rows: np.ndarray) -> float:
            return self.scale(residuals[rows], table.shares[rows] / table.shares[rows].sum())

        for column, has_gap in gaps.items() if np.isfinite(residuals).all() and table.sigma is None else ():
            # Rows with other gaps too say less about this one.
            alone = has_gap & (np.sum(list(gaps.values()), axis=0) == 1)
            rows, count = alone if alone.sum() > 2 else has_gap, table.frequencies[has_gap].sum()
            if is_complete.sum() >= 8 and rows.any() and scale(rows) > scale(is_complete):
                ratio, share = (
                    scale(rows) / max(scale(is_complete), scale(rows) / _LARGEST_GAP_RATIO),
                    count / table.count,
                )
                gain = 0.5 * table.count * math.log1p(share * (ratio**2 - 1)) - count * math.log(ratio)
                # Two digits, so that a formula's last refit does not change the noise again.
                ratios |= {column: float(f"{ratio:.2g}")} if gain > cost_of_a_setting(table) else {}
        return replace(self, gap_ratios=tuple(ratios.items()))

    def units(self, table: Table) -> tuple[float, float]:
        """The origin and the unit of the targets in the kernels."""
        return table.reweighted(table.shares * self.precisions(table) ** 2).target_moments()

    def pack(self, targets: np.ndarray, origin: float, unit: float) -> tuple[np.ndarray, float]:
        """The kernels' targets and floor."""
        return (targets - origin) / unit, 0.0

    def stretch(self, table: Table, unit: float) -> float:
        """The mean logarithm of the target's change that makes a residual of 1 in the kernels."""
        return math.log(unit) - _mean_of_measured(table, np.log(self.precisions(table)))

    def known_error(self, table: Table, unit: float) -> float:
        """The error that the true formula would have, or 0 if the size of the noise is unknown."""
        if table.sigma is None:
            return 0.0
        typical = float(self.deviations(table)[0] * self.precisions(table)[0])
        return (typical / unit * math.exp(NORMAL_ENTROPY - self.entropy)) ** 2

    def loss(self, error: float, unit: float) -> float:
        """The kernels' error as the figure that users know."""
        return float(np.float64(error**0.5 * unit) ** self.degree)

    def mean_of(self, predictions: np.ndarray) -> np.ndarray:
        """What the formula's values say of the target."""
        return predictions

    def shape(self, predictions: np.ndarray) -> np.ndarray:
        """How the size of the noise changes with the prediction."""
        return np.ones(len(predictions))

    def residuals(self, y: np.ndarray, predictions: np.ndarray) -> np.ndarray:
        """Observed less predicted, on the scale on which all rows scatter alike."""
        return y - predictions

    def row_weights(self, table: Table, predictions: np.ndarray | None) -> np.ndarray:
        """The weights with which least squares mimics this likelihood near the predictions."""
        return table.shares * self.precisions(table) ** 2

    def working_targets(self, y: np.ndarray, predictions: np.ndarray | None) -> np.ndarray:
        """What least squares should fit with those weights."""
        return y

    def scale(self, residuals: np.ndarray, shares: np.ndarray) -> float:
        """The likeliest scale of the noise's distribution."""
        size = float(np.abs(residuals).max())
        return size and size * float(shares @ (residuals / size) ** 2) ** 0.5

    def estimation_scale(self, residuals: np.ndarray, table: Table) -> float:
        """The deviation of the normal noise under which least squares would be as precise as this fit."""
        return self.scale(residuals, table.shares)

    def quantile(self, probability: float, freedom: float) -> float:
        """Of the noise, in units of its scale."""
        from scipy.special import stdtrit

        return float(stdtrit(freedom, probability))

    def displaced(self, predictions: np.ndarray, residuals: np.ndarray) -> np.ndarray:
        """The targets that have these residuals."""
        return predictions + residuals

    def band(
        self,
        centre: np.ndarray,
        errors: np.ndarray,
        noise: np.ndarray | float,
        level: float,
        freedom: tuple[float, float],
    ) -> tuple[np.ndarray, np.ndarray]:
        """Bounds around predictions with these standard errors, and noise of this scale. Each has its own `freedom`."""
        probability = (1 + level) / 2
        of_curve = Likelihood.quantile(self, probability, freedom[0]) * errors / self.shape(centre)
        width = np.hypot(of_curve, self.quantile(probability, freedom[1]) * noise)
        return self.displaced(centre, -width), self.displaced(centre, width)


Loss: TypeAlias = str | LossFunction | Likelihood


@dataclass(frozen=True)
class _HeavyTailed(Likelihood):
    is_normal = False

    def units(self, table: Table) -> tuple[float, float]:
        # An outlier may be so large that subtracting the mean would cost the others their digits.
        return float(table.quantile(table.y, 0.5)), table.target_moments()[1]

    def row_weights(self, table: Table, predictions: np.ndarray | None) -> np.ndarray:
        weights = super().row_weights(table, predictions)
        if predictions is None:
            return weights
        errors = np.abs(table.y - predictions) * self.precisions(table)
        scale = max(
            DEVIATIONS_PER_MAD * float(table.quantile(errors, 0.5)), 1e-12 * float(errors.max()), 1e-300
        )
        return weights / (kernels.DEGREES + (errors / scale) ** 2)


@dataclass(frozen=True)
class Absolute(_HeavyTailed):
    """Laplace's distribution, whose fit is the median."""

    name = "absolute_error"
    kind = kernels.ABSOLUTE
    entropy = math.log(2 * math.e)
    degree = 1.0

    def pack(self, targets: np.ndarray, origin: float, unit: float) -> tuple[np.ndarray, float]:
        return (targets - origin) / unit, 1e-9

    def scale(self, residuals: np.ndarray, shares: np.ndarray) -> float:
        return float(shares @ np.abs(residuals))

    def estimation_scale(self, residuals: np.ndarray, table: Table) -> float:
        # A median's precision is set by the density at it, whatever the tails. That is read off
        # quantiles which close in at the usual rate of the rows' cube root.
        reach, rows = min(0.3, 0.6 * table.count ** (-1 / 3)), residuals[table.measurements(100_000)]
        return float(np.ptp(np.quantile(rows, [0.5 - reach, 0.5 + reach]))) / (4 * reach)

    def quantile(self, probability: float, freedom: float) -> float:
        # With the scale itself estimated, the exponential tail becomes Lomax's.
        tail = -math.log(2 - 2 * probability) if probability < 1 else math.inf
        return freedom * math.expm1(tail / freedom) if freedom < math.inf else tail


@dataclass(frozen=True)
class Robust(_HeavyTailed):
    """Student's t, at each formula's likeliest scale. A far row costs only the logarithm of its distance."""

    name = "robust"
    kind = kernels.ROBUST
    entropy = (
        0.5 * math.log(kernels.DEGREES * math.pi)
        + math.lgamma(kernels.DEGREES / 2)
        - math.lgamma((kernels.DEGREES + 1) / 2)
    )

    def pack(self, targets: np.ndarray, origin: float, unit: float) -> tuple[np.ndarray, float]:
        packed = (targets - origin) / unit
        # Rows that agree to within rounding must not make the likelihood infinite.
        typical = float(np.median(np.abs(packed))) or 1.0
        return packed, max(1e-13 * typical + 1e-15 * abs(origin) / unit, 1e-60)

    def scale(self, residuals: np.ndarray, shares: np.ndarray) -> float:
        size = float(np.abs(residuals).max()) or 1.0
        width = kernels.robust_width(padded(residuals / size), padded(shares**0.5, 0.0), 1.0, 1e-200)
        return size * (width / kernels.DEGREES) ** 0.5

    def estimation_scale(self, residuals: np.ndarray, table: Table) -> float:
        return self.scale(residuals, table.shares) * ((kernels.DEGREES + 3) / (kernels.DEGREES + 1)) ** 0.5

    def quantile(self, probability: float, freedom: float) -> float:
        # Wider by what the doubt in its scale adds to normal noise.
        widening = super().quantile(probability, freedom) / super().quantile(probability, math.inf)
        return super().quantile(probability, kernels.DEGREES) * widening


@dataclass(frozen=True)
class Relative(Likelihood):
    """Normal noise on asinh(y / floor), so its size is proportional to hypot(y, floor).

    Far above the floor this is log-normal noise, over any number of decades. Near it the noise stops
    shrinking, so the targets may be zero or change their sign.
    """

    floor: float = 0.0
    name = "relative_error"
    kind = kernels.RELATIVE

    @staticmethod
    def _lowest_floor(y: np.ndarray) -> float:
        sizes = np.abs(y[y != 0]) if y.any() else np.ones(1)
        # Zeros have no size of their own, and the kernels square the ratio of any two sizes.
        return max(float(sizes.min()) * (1e-3 if y.all() else 1), 1e-140 * float(sizes.max()))

    def for_table(self, table: Table) -> Likelihood:
        table.refuse_sigma("loss='relative_error'", "that takes the size of the noise from the value")
        y = table.y
        # Where the targets cross zero, no formula can follow the smallest of them to a percent.
        first = 0.0 if y.min() > 0 or y.max() < 0 else float(np.quantile(np.abs(y), 0.1))
        return replace(self, floor=max(self.floor or first, self._lowest_floor(y)))

    def calibrated(self, table: Table, predictions: np.ndarray) -> Likelihood:
        # A filled-in or a censored row's residual says nothing of the floor.
        is_plain = ~np.any([*gaps_of(table).values(), np.zeros(len(table.y))], axis=0)
        is_plain &= True if table.censored is None else table.censored == 0
        rows = np.flatnonzero(is_plain) if is_plain.sum() >= 8 else np.arange(len(table.y))
        floor = self._best_floor(table.take(rows), predictions[rows], self._lowest_floor(table.y))
        return Likelihood.calibrated(replace(self, floor=floor), table, predictions)

    def _best_floor(self, table: Table, predictions: np.ndarray, lowest: float) -> float:
        y, shares, highest = table.y, table.shares, float(np.abs(table.y).max()) or 1.0

        def nats(floor: float) -> float:
            scale = self.scale(Relative(floor).residuals(y, predictions), shares)
            return table.count * (math.log(max(scale, 1e-13)) + shares @ np.log(np.hypot(y, floor)))

        floors = np.maximum(
            lowest, [*table.quantile(np.abs(y), np.linspace(0, 1, 9)), *np.geomspace(lowest, highest, 12)]
        )
        coarse = min(floors.tolist(), key=nats)
        best = min((max(lowest, coarse * factor) for factor in (1, 0.3, 0.55, 1.8)), key=nats)
        # A floor is one more fitted number, and has to earn its cost.
        return best if nats(best) + 0.5 * math.log(table.count) < nats(lowest) else lowest

    def units(self, table: Table) -> tuple[float, float]:
        return 0.0, self.floor**0.5 * max(float(np.abs(table.y).max()), self.floor) ** 0.5

    def pack(self, targets: np.ndarray, origin: float, unit: float) -> tuple[np.ndarray, float]:
        return np.arcsinh(targets / self.floor), self.floor / unit

    def stretch(self, table: Table, unit: float) -> float:
        return _mean_of_measured(table, np.log(self.shape(table.y) / self.precisions(table)))

    def loss(self, error: float, unit: float) -> float:
        return error

    def shape(self, predictions: np.ndarray) -> np.ndarray:
        return np.hypot(predictions, self.floor)

    def residuals(self, y: np.ndarray, predictions: np.ndarray) -> np.ndarray:
        return np.arcsinh(y / self.floor) - np.arcsinh(predictions / self.floor)

    def row_weights(self, table: Table, predictions: np.ndarray | None) -> np.ndarray:
        return table.shares * (self.precisions(table) * self.units(table)[1] / self.shape(table.y)) ** 2

    def displaced(self, predictions: np.ndarray, residuals: np.ndarray) -> np.ndarray:
        return self.floor * np.sinh(np.arcsinh(predictions / self.floor) + residuals)


@dataclass(frozen=True)
class Poisson(Likelihood):
    """Counts, whose mean is the formula. The error is the mean deviance."""

    name = "poisson"
    kind = kernels.POISSON
    is_normal = False

    def calibrated(self, table: Table, predictions: np.ndarray) -> Likelihood:
        return self

    def for_table(self, table: Table) -> Likelihood:
        table.refuse_sigma("loss='poisson'", "a count's deviation is the root of its mean")
        row = int(table.y.argmin())
        if table.y[row] < 0:
            raise ValueError(
                f"The target is {table.y[row]:g} in row {table.label(row)}, "
                "but loss='poisson' is for counts, which cannot be negative."
            )
        return self

    def units(self, table: Table) -> tuple[float, float]:
        return 0.0, table.mean(table.y) or 1.0

    def stretch(self, table: Table, unit: float) -> float:
        from scipy.special import gammaln, xlogy

        # With this, a mean deviance of 1 or less gives Poisson's own log-likelihood.
        saturated = table.mean(table.y - xlogy(table.y, table.y) + gammaln(table.y + 1))
        return 0.5 * math.log(unit) + saturated + 0.5 - self.entropy

    def known_error(self, table: Table, unit: float) -> float:
        return 1 / unit

    def loss(self, error: float, unit: float) -> float:
        return error * unit

    def shape(self, predictions: np.ndarray) -> np.ndarray:
        return np.sqrt(np.maximum(predictions, 1e-300))

    def residuals(self, y: np.ndarray, predictions: np.ndarray) -> np.ndarray:
        return (y - predictions) / self.shape(predictions)

    def row_weights(self, table: Table, predictions: np.ndarray | None) -> np.ndarray:
        means = np.zeros(len(table.y)) if predictions is None else predictions
        return table.shares / np.maximum(means / self.units(table)[1], 0.1)

    def displaced(self, predictions: np.ndarray, residuals: np.ndarray) -> np.ndarray:
        return np.maximum(predictions + residuals * self.shape(predictions), 0.0)

    def band(
        self,
        centre: np.ndarray,
        errors: np.ndarray,
        noise: np.ndarray | float,
        level: float,
        freedom: tuple[float, float],
    ) -> tuple[np.ndarray, np.ndarray]:
        from scipy.special import gammaincinv
        from scipy.stats import nbinom

        if not np.any(noise):
            # On the scale of the logarithm, as for a Poisson regression, a small mean's bounds stay positive.
            width = self.quantile((1 + level) / 2, freedom[0]) * errors / np.maximum(centre, 1e-100)
            return centre * np.exp(-width), centre * np.exp(np.minimum(width, 700))
        # Counts with an uncertain mean, or with more scatter than Poisson's, are negative binomial.
        mean = np.maximum(centre, 1e-100)
        excess = np.maximum(np.square(noise) - 1 + errors**2 / mean, 1e-9)
        # SciPy's search for a large count may never end, and there the gamma distribution is as good.
        is_small = mean + excess < 1e4
        counts = nbinom(np.where(is_small, mean / excess, 1.0), np.where(is_small, 1 / (1 + excess), 0.5))
        lower, upper = (
            np.where(is_small, counts.ppf(share), gammaincinv(mean / (1 + excess), share) * (1 + excess))
            for share in ((1 - level) / 2, (1 + level) / 2)
        )
        return lower, upper


def probability_of(log_odds: np.ndarray) -> np.ndarray:
    from scipy.special import expit

    return expit(log_odds)


@dataclass(frozen=True)
class Bernoulli(Likelihood):
    """Yes or no, with the formula as the log-odds of yes. The error is twice the log loss."""

    name = "log_loss"
    kind = kernels.BERNOULLI
    entropy = 0.5
    may_exceed = False
    is_normal = False

    def calibrated(self, table: Table, predictions: np.ndarray) -> Likelihood:
        return self

    def displaced(self, predictions: np.ndarray, residuals: np.ndarray) -> np.ndarray:
        return predictions + residuals * self.shape(predictions)

    def for_table(self, table: Table) -> Likelihood:
        table.refuse_sigma("loss='log_loss'", "a class has no deviation")
        if table.y.min() < 0 or table.y.max() > 1:
            raise ValueError(
                "loss='log_loss' needs targets from 0 to 1. SymbolicClassifier takes any classes."
            )
        return self

    def units(self, table: Table) -> tuple[float, float]:
        return 0.0, 1.0

    def known_error(self, table: Table, unit: float) -> float:
        return 1.0

    def loss(self, error: float, unit: float) -> float:
        return error / 2

    def mean_of(self, predictions: np.ndarray) -> np.ndarray:
        return probability_of(predictions)

    def _variances(self, predictions: np.ndarray) -> np.ndarray:
        # The floor keeps a row that is confidently wrong from deciding a fit by least squares.
        return np.maximum(probability_of(predictions) * probability_of(-predictions), 0.01)

    def shape(self, predictions: np.ndarray) -> np.ndarray:
        return np.maximum(probability_of(predictions) * probability_of(-predictions), 1e-300) ** -0.5

    def residuals(self, y: np.ndarray, predictions: np.ndarray) -> np.ndarray:
        return (y - probability_of(predictions)) * self.shape(predictions)

    def row_weights(self, table: Table, predictions: np.ndarray | None) -> np.ndarray:
        return table.shares * (0.25 if predictions is None else self._variances(predictions))

    def working_targets(self, y: np.ndarray, predictions: np.ndarray | None) -> np.ndarray:
        odds = np.zeros(len(y)) if predictions is None else np.clip(predictions, -6, 6)
        return odds + (y - probability_of(odds)) / self._variances(odds)


LIKELIHOODS: dict[str, Likelihood] = {
    likelihood.name: likelihood
    for likelihood in (Likelihood(), Absolute(), Relative(), Robust(), Poisson(), Bernoulli())
}


def likelihood_from_json(entry: Json) -> Likelihood:
    numbers = {name: float(value) for name, value in entry.items() if name not in ("loss", "gap_ratios")}
    ratios = tuple((str(column), float(ratio)) for column, ratio in entry.get("gap_ratios", ()))
    return type(LIKELIHOODS[entry["loss"]])(gap_ratios=ratios, **numbers)


def find_likelihood(loss: Loss, table: Table) -> tuple[Likelihood, OwnLoss | None]:
    """For a function, the likelihood that is most like it, and the function."""
    if isinstance(loss, str) or not (callable(loss) or isinstance(loss, Likelihood)):
        check_choice("loss", loss, LIKELIHOODS)
        loss = LIKELIHOODS[loss]
    named, is_normal = (
        ("a loss function", False) if callable(loss) else (f"loss={loss.name!r}", loss.is_normal)
    )
    if not is_normal and (table.times is not None or table.censored is not None):
        argument = "censored" if table.times is None else "time"
        raise ValueError(f"{argument} needs constant or relative noise, and cannot be combined with {named}.")
    if table.sigma_x and type(loss) is not Likelihood:
        raise ValueError(f"sigma_x needs loss='squared_error', and cannot be combined with {named}.")
    if callable(loss):
        own = loss if isinstance(loss, OwnLoss) else OwnLoss(loss)
        return Absolute() if own.measure(table)[1] < 1.25 else Likelihood(), own
    return loss.for_table(table), None
