"""What is known about the scatter around a formula."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..fitting.likelihoods import DEVIATIONS_PER_MAD, Absolute, Poisson, Relative, Robust, shares_of
from ..fitting.task import Task
from ..trees.nodes import Node
from ..trees.structural_numbers import count_parameters

# The chance that a table with normal noise has any row named, or its sigma doubted.
_FALSE_ALARM = 0.01
_LISTED_ROWS = 12


@dataclass(frozen=True)
class Noise:
    """The noise around a formula. `str` says it in words.

    Attributes
    ----------
    loss
        The `loss` that describes it, or "function" for one of your own.
    scale
        Its size in the target's units. For relative noise it is a share of the value, and with
        `sigma` or for counts a multiple of the expected deviation. It is 0 for an exact fit.
    floor
        For relative noise, the size of the target below which the noise shrinks no further.
    outliers
        Under heavy tails, the rows too far off for normal noise: index labels, or else positions.
    has_sigma
        Whether each row's deviation was given.
    is_excessive
        Whether the scatter is clearly larger than `sigma`, or counting alone, explains.
    """

    loss: str
    scale: float
    floor: float = 0.0
    outliers: tuple[object, ...] = ()
    has_sigma: bool = False
    is_excessive: bool = False

    def __str__(self) -> str:
        size = f"{self.scale:.3g}" + " times sigma" * self.has_sigma
        text = {
            Relative.name: f"relative, {100 * self.scale:.3g}% of the value"
            + f" and at least {self.scale * self.floor:.3g}" * bool(self.floor),
            Robust.name: f"heavy-tailed (robust fit), with scale {size}",
            Absolute.name: f"Laplace (absolute error), with mean size {size}",
            Poisson.name: f"Poisson counts, scattering {size} times as much as expected",
            "function": f"as your loss function has it, with a root mean square of {size}",
        }.get(self.loss, f"{'known' if self.has_sigma else 'constant'}, with deviation {size}")
        if self.scale == 0:
            text = "none; the fit is exact to within rounding"
        if self.is_excessive:
            text += "; that is too much for chance, so the formula misses something or the noise is larger"
        if self.outliers:
            listed = ", ".join(map(str, self.outliers[:_LISTED_ROWS])) + ", ..." * (
                len(self.outliers) > _LISTED_ROWS
            )
            text += f"; {len(self.outliers)} row(s) treated as outliers: {listed}"
        return text


def measure_noise(tree: Sequence[Node], task: Task, parameters: int | None = None) -> Noise:
    from scipy.special import chdtri, ndtri

    table, likelihood, predictions = task.table, task.likelihood, task.predict(tree)
    if table.nmse(predictions) <= task.floor(tree) and task.data.misfit(predictions) <= task.floor(tree):
        return Noise("squared_error", 0.0)
    rows = len(table.y)
    freedom = max(rows - (count_parameters(tree) if parameters is None else parameters), 1)
    residuals = likelihood.residuals(table.y, predictions) / (1.0 if table.sigma is None else table.sigma)
    if task.data.own_loss:
        return Noise("function", table.mean(residuals**2) ** 0.5)
    scale = likelihood.scale(residuals, shares_of(table)) * math.sqrt(rows / freedom)
    outliers: tuple[object, ...] = ()
    if isinstance(likelihood, Robust | Absolute):
        rounding = task.floor(tree) ** 0.5 * float(np.median(np.abs(predictions)))
        scale *= scale > rounding
        core = max(DEVIATIONS_PER_MAD * float(np.median(np.abs(residuals))), scale, rounding)
        outliers = tuple(
            map(table.label, np.flatnonzero(np.abs(residuals) > -ndtri(_FALSE_ALARM / rows / 2) * core))
        )
    floor = getattr(likelihood, "floor", 0.0)
    is_excessive = bool(task.data.known_misfit and scale**2 * freedom > chdtri(freedom, _FALSE_ALARM))
    felt = floor > 0.1 * np.abs(table.y).min()
    return Noise(likelihood.name, scale, floor * bool(felt), outliers, table.sigma is not None, is_excessive)
