"""Normal noise, and the questions that every family of noise answers."""

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import ClassVar, NamedTuple

import numpy as np

from ...data.tables import Table
from ...engine import noise as kernels
from ...runtime.storage import Json
from .gaps import UNKNOWN_IF_MISSING, IfMissing, gaps_of

NORMAL_ENTROPY = 0.5 * math.log(2 * math.pi * math.e)
# The deviation of a normal distribution, in median absolute deviations.
DEVIATIONS_PER_MAD = 1.4826
# With fewer rows that are complete and measured, the shape of the noise cannot be read off them.
FEWEST_PLAIN_ROWS = 8
_LARGEST_GAP_RATIO = 1e20  # a wild formula can give one whose square overflows
_ROUNDING = 2e-15  # as a share of a target


def mean_of_measured(table: Table, values: np.ndarray) -> float:
    """A censored row has a probability, and no density."""
    is_measured = np.ones(len(values)) if table.censored is None else table.censored == 0
    # A precise row has a narrow density, but it is still one row.
    shares = is_measured if table.has_precisions else is_measured * table.shares
    return float(shares @ values / shares.sum())


def size_in_words(scale: float, has_sigma: bool) -> str:
    return f"{scale:.3g} times sigma" if has_sigma else f"{scale:.3g}"


def cost_of_a_setting(table: Table) -> float:
    """In nats. What is said about the noise is one more thing to state, and costs what a fitted number does."""
    return 1 + 0.5 * math.log(table.count)


class NoiseSize(NamedTuple):
    scale: float  # of the noise's own distribution
    precision: (
        float  # the deviation of the normal noise under which least squares would be as precise as this fit
    )
    freedom: float  # the degrees of freedom of both; infinite if they are known
    warning: str = ""


@dataclass(frozen=True)
class Likelihood:
    """Normal noise of one size, or of each row's `sigma`. The other likelihoods say how they differ."""

    name: ClassVar[str] = "squared_error"
    residual_name: ClassVar[str] = "residual"
    kind: ClassVar[int] = kernels.SQUARED
    entropy: ClassVar[float] = NORMAL_ENTROPY
    # The degree of the loss in the errors: the reported loss is the error to half this power.
    degree: ClassVar[float] = 2.0
    # Whether the noise may be larger than it is known to be.
    may_exceed: ClassVar[bool] = True
    # Whether it is normal on some scale, as drift, limits and errors in x need it to be.
    is_normal: ClassVar[bool] = True
    # Whether it is even on the scale of the logarithm, so that small targets have as much say as large ones.
    is_logarithmic: ClassVar[bool] = False
    # Whether the targets are counts or classes, which have probabilities and no density.
    is_discrete: ClassVar[bool] = False
    # Whether it expects some rows to lie far off. Those are reported as outliers.
    has_heavy_tails: ClassVar[bool] = False
    # Whether the squares of the kernels' residuals add up to the misfit, as MINPACK needs.
    is_sum_of_squares: ClassVar[bool] = True
    needs_positive_predictions: ClassVar[bool] = False
    # Under normal noise, how many times less precise than least squares its fit is.
    inefficiency: ClassVar[float] = 1.0
    # For the kernels' absolute error: how much more a row above the curve counts, and one below it less.
    tilt: ClassVar[float] = 0.0
    # What a row is worth as evidence for a longer formula, in rows.
    evidence_per_row: ClassVar[float] = 1.0

    # By column: how many times larger the scatter is in a row whose value there had to be filled in.
    gap_ratios: tuple[tuple[str, float], ...] = field(default=(), kw_only=True)
    # With times: the gap after which the noise's correlation has fallen to 1/e.
    memory: float = field(default=0.0, kw_only=True)
    # With errors in the inputs and no sigma: the noise of the target itself.
    own_noise: float = field(default=0.0, kw_only=True)
    # Whether it describes the scatter around a fit of least squares, whose errors are alike up and down.
    is_around_mean: bool = field(default=False, kw_only=True)

    def to_json(self) -> Json:
        return {"loss": self.name, **{name: value for name, value in asdict(self).items() if value}}

    @property
    def settings(self) -> int:
        """How many numbers it has fitted whose cost a comparison with other noises must add."""
        return len(self.gap_ratios)

    def widening(self, gaps: Mapping[str, np.ndarray]) -> np.ndarray | float:
        """Each row's scatter over that of a complete one, given which rows have a gap in each column."""
        return (
            1 + sum((ratio**2 - 1) * gaps[column] for column, ratio in self.gap_ratios if column in gaps)
        ) ** 0.5

    def deviations(self, table: Table) -> np.ndarray:
        """Each row's scatter, in the target's units if sigma gives them."""
        sigma = np.ones(len(table.y)) if table.sigma is None else table.sigma
        return sigma * self.widening(gaps_of(table)) if self.gap_ratios else sigma

    def is_even(self, table: Table) -> bool:
        """Whether all `deviations` are 1."""
        return table.sigma is None and not self.gap_ratios

    def precisions(self, table: Table) -> np.ndarray:
        """Proportional to one over the deviations, with a mean square of 1."""
        deviations = self.deviations(table)
        if self.is_even(table):
            return deviations
        inverse = deviations.min() / deviations
        return inverse / table.mean(inverse**2) ** 0.5

    def shares_and_factors(self, table: Table) -> tuple[np.ndarray, np.ndarray]:
        """Each row's share of the likelihood, and the factor by which its weight multiplies its residual.

        For a sum of squares it is all the same which of the two has the weights.
        """
        return table.shares, np.ones(len(table.y))

    def for_table(self, table: Table) -> "Likelihood":
        """The likelihood with any settings that depend on the targets. Refuses targets that it cannot have."""
        return self

    def has_settings_for(self, table: Table) -> bool:
        """Whether `calibrated` has anything to fit."""
        return not self.is_discrete and bool(gaps_of(table))

    def calibrated(
        self, table: Table, predictions: np.ndarray, if_missing: IfMissing = UNKNOWN_IF_MISSING
    ) -> "Likelihood":
        """The likelihood with the shape that best suits these predictions.

        A few rows with a gap say little about how such rows scatter, and nothing if a formula has a term for each.
        The complete rows say it too, by their errors `if_missing`, which count as `FEWEST_PLAIN_ROWS` further rows.
        """
        gaps = gaps_of(table)
        if not gaps:
            return self
        residuals = self.residuals(table.y, predictions)
        gap_counts = np.sum(list(gaps.values()), axis=0)
        is_complete = gap_counts == 0
        if (
            table.sigma is not None
            or is_complete.sum() < FEWEST_PLAIN_ROWS
            or not np.isfinite(residuals).all()
        ):
            return replace(self, gap_ratios=())

        def scale(rows: np.ndarray, errors: np.ndarray = residuals) -> float:
            return self.scale(errors[rows], table.shares[rows] / table.shares[rows].sum())

        complete, ratios = max(scale(is_complete), self.scale_of_rounding(table)), []
        for column, has_gap in gaps.items():
            # Rows with other gaps too say less about this one.
            alone = has_gap & (gap_counts == 1)
            with_gap = scale(alone if alone.sum() > 2 else has_gap)
            count = table.frequencies[has_gap].sum()
            if column in if_missing:
                errors = self.residuals(table.y, if_missing[column])
                if np.isfinite(errors).all():
                    share = count / (count + FEWEST_PLAIN_ROWS)
                    with_gap = math.hypot(
                        share**0.5 * with_gap, (1 - share) ** 0.5 * scale(is_complete, errors)
                    )
            if with_gap > complete > 0:
                ratio = min(with_gap / complete, _LARGEST_GAP_RATIO)
                gain = 0.5 * table.count * math.log1p(
                    count / table.count * (ratio**2 - 1)
                ) - count * math.log(ratio)
                if gain > cost_of_a_setting(table):
                    # Two digits, so that a formula's last refit does not change the noise again.
                    ratios.append((column, float(f"{ratio:.2g}")))
        return replace(self, gap_ratios=tuple(ratios))

    def units(self, table: Table) -> tuple[float, float]:
        """The origin and the unit of the targets in the kernels."""
        return table.reweighted(table.shares * self.precisions(table) ** 2).target_moments()

    def pack(self, targets: np.ndarray, origin: float, unit: float) -> tuple[np.ndarray, float]:
        """The kernels' targets and floor."""
        return (targets - origin) / unit, 0.0

    def first_level(self, table: Table, targets: np.ndarray, floor: float) -> float:
        """Where the kernels start their search for the best constant, given what `pack` returns."""
        return 0.0

    def stretch(self, table: Table, unit: float) -> float:
        """The mean logarithm of the target's change that makes a residual of 1 in the kernels."""
        return math.log(unit) - mean_of_measured(table, np.log(self.precisions(table)))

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

    def scale_of_rounding(self, table: Table) -> float:
        """The least of which `gap_ratios` are multiples, since exact rows may have no scatter at all."""
        return self.scale(self.residuals(table.y, table.y * (1 + _ROUNDING)), table.shares)

    def scale_in(self, residuals: np.ndarray, table: Table) -> float:
        """That of a row of the mean weight."""
        shares, factors = self.shares_and_factors(table)
        scale = self.scale(residuals * factors, shares)
        return max(scale, self.scale_of_rounding(table)) if self.gap_ratios else scale

    def estimation_scale(self, residuals: np.ndarray, table: Table) -> float:
        """The likeliest `NoiseSize.precision`."""
        return self.scale_in(residuals, table)

    def noise_size(self, residuals: np.ndarray, table: Table, left: float) -> NoiseSize:
        """From a fit's residuals over their `deviations`, with this many degrees of freedom left."""
        if table.sigma is not None:
            return NoiseSize(math.exp(NORMAL_ENTROPY - self.entropy), self.inefficiency, math.inf)
        if not left:
            return NoiseSize(math.inf, math.inf, 0.0)
        correction = math.sqrt(table.count / left)
        scale = self.scale_in(residuals, table)
        return NoiseSize(scale * correction, self.estimation_scale(residuals, table) * correction, left)

    def as_reported(self) -> "Likelihood":
        """The noise by whose residuals its size is told to the user."""
        return self

    def in_words(self, scale: float, floor: float, has_sigma: bool) -> str:
        return f"{'known' if has_sigma else 'constant'}, with deviation {size_in_words(scale, has_sigma)}"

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
