"""The families of noise. A new one is a subclass of `Likelihood` in `LIKELIHOODS`, and a rule in the kernels.

The kernels in `engine.noise` compute each likelihood's error: the mean squared residual, or what
takes its place. A row's negative log-likelihood is half the logarithm of that error, plus `entropy`,
plus the logarithm of the row's `stretch`. So formulas compare across likelihoods, in nats: units
of the natural logarithm of a probability (see `criterion`).
"""

from typing import TypeAlias

from ...data.tables import Table
from ...runtime.checks import check_choice
from ...runtime.storage import Json
from ..own_loss import LossFunction, OwnLoss
from .discrete import Bernoulli, Poisson, probability_of
from .gaps import gaps_of
from .heavy_tailed import Absolute, Robust
from .normal import DEVIATIONS_PER_MAD, NORMAL_ENTROPY, Likelihood, NoiseSize, cost_of_a_setting
from .piecewise import Huber, Quantile, quantile_loss
from .relative import Relative, RobustRelative

__all__ = [
    "DEVIATIONS_PER_MAD",
    "LIKELIHOODS",
    "NORMAL_ENTROPY",
    "Absolute",
    "Bernoulli",
    "Likelihood",
    "Loss",
    "NoiseSize",
    "Poisson",
    "Relative",
    "Robust",
    "RobustRelative",
    "cost_of_a_setting",
    "find_likelihood",
    "gaps_of",
    "likelihood_from_json",
    "probability_of",
    "reading_weights",
]

Loss: TypeAlias = str | tuple[str, float] | LossFunction | Likelihood
# A loss function whose degree in the errors is below this is nearer to the absolute error than to the squared one.
_LEAST_DEGREE_OF_SQUARES = 1.25

LIKELIHOODS: dict[str, Likelihood] = {
    likelihood.name: likelihood
    for likelihood in (
        Likelihood(),
        Absolute(),
        Relative(),
        Robust(),
        RobustRelative(),
        Huber(),
        Quantile(),
        Poisson(),
        Bernoulli(),
    )
}


def likelihood_from_json(entry: Json) -> Likelihood:
    numbers: Json = {
        name: float(value) for name, value in entry.items() if name not in ("loss", "gap_ratios")
    }
    ratios = tuple((str(column), float(ratio)) for column, ratio in entry.get("gap_ratios", ()))
    return type(LIKELIHOODS[entry["loss"]])(gap_ratios=ratios, **numbers)


def reading_weights(loss: Loss, table: Table) -> Table:
    """The table with the user's weights as this loss takes them. They count rows only for classes and counts."""
    return table.as_counts() if find_likelihood(loss, table)[0].is_discrete else table


def find_likelihood(loss: Loss, table: Table) -> tuple[Likelihood, OwnLoss | None]:
    """For a function, the likelihood that is most like it, and the function."""
    if isinstance(loss, tuple | list):
        loss = quantile_loss(loss)
    if isinstance(loss, str) or not (callable(loss) or isinstance(loss, Likelihood)):
        check_choice("loss", loss, LIKELIHOODS)
        loss = LIKELIHOODS[loss]
    if callable(loss) or not loss.is_normal:
        named = "a loss function" if callable(loss) else f"loss={loss.name!r}"
        for argument, given in (
            ("time", table.times),
            ("censored", table.censored),
            ("sigma_x", table.sigma_x or None),
        ):
            if given is not None:
                raise ValueError(
                    f"{argument} needs constant or relative noise, and cannot be combined with {named}."
                )
    if callable(loss):
        own = loss if isinstance(loss, OwnLoss) else OwnLoss(loss)
        return Absolute() if own.measure(table)[1] < _LEAST_DEGREE_OF_SQUARES else Likelihood(), own
    return loss.for_table(table), None
