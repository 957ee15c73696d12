"""Where new measurements will fall, by the noise that was found and by the doubt about the formula."""

import math

import numpy as np
from numpy.typing import ArrayLike

from ..data.tables import TableLike
from ..fitting.likelihoods import Poisson
from ..fitting.task import Task
from .ensemble import Ensemble
from .model import Model

# With this many training rows beyond the bounds, their own quantile counts as much as the likelihood's.
_TRUSTED_TAIL_ROWS = 5


def prediction_band(
    model: Model, ensemble: Ensemble, task: Task, X: TableLike, level: float, sigma: ArrayLike | None
) -> tuple[np.ndarray, np.ndarray]:
    """`task` has the training rows."""
    fit, table, likelihood = model._refit_on(task.table, task.loss, move=False), task.table, task.likelihood
    centre, freedom, probability = model.predict(X), max(fit.degrees_of_freedom, 1), (1 + level) / 2
    # The ensemble shows other forms, and the standard errors other constants. They overlap, so the larger counts.
    doubt = np.fmax(ensemble.spread(X, centre), fit._curve_errors(X, len(centre)))
    residuals = likelihood.residuals(table.y, fit._regression.predict(fit._values)) / (
        1.0 if table.sigma is None else table.sigma
    )
    scale = fit.noise.scale
    if scale and not isinstance(likelihood, Poisson):
        # No likelihood has the tails quite right, and with enough rows the residuals show them.
        seen = float(np.quantile(np.abs(residuals), level)) * math.sqrt(len(residuals) / freedom)
        trust = 1 - _TRUSTED_TAIL_ROWS / (_TRUSTED_TAIL_ROWS + (1 - level) * len(residuals))
        scale = (1 - trust) * scale + trust * seen / likelihood.quantile(probability, freedom)
    return likelihood.band(centre, doubt, scale * fit._sigmas(sigma), level, freedom)
