"""A second code for a row that lies very far off: it is named, and its distance is stated like a fitted number.

Student's t charges a row at z deviations about 4*log(z) nats, and a number of that significance costs about
log(z). So without this code, a term such as 1e-90*exp(x**3), which is nothing but a number for the last row,
would be cheaper than calling that row an outlier.
"""

import math
from typing import NamedTuple

import numpy as np

from ..engine.noise import DEGREES
from .criterion import number_cost
from .dataset import Dataset
from .likelihoods import DEVIATIONS_PER_MAD

# Were there no limit, a formula that passes exactly through half of the rows could leave the others.
_MOST_OUTLIERS = 0.1  # as a share of the rows


class Outliers(NamedTuple):
    rows: list[int]
    cost: float  # of naming them and stating their distances, in nats
    misfit: float  # that is left once they are met exactly


def stated_outliers(data: Dataset, predictions: np.ndarray, floor: float) -> Outliers | None:
    """The rows that are cheaper to state than to leave to Student's t. A misfit under `floor` is rounding."""
    table, likelihood = data.table, data.likelihood
    distances = np.abs(likelihood.residuals(table.y, predictions)) * likelihood.precisions(table)

    def deviation_of(misfit: float) -> float:
        return math.sqrt(likelihood.loss(misfit * data.observed.null, data.unit))

    def significances(deviation: float) -> np.ndarray:
        return np.minimum(distances / max(deviation, deviation_of(floor)), 1e100) ** 2

    def cost_if_stated(significance: float) -> float:
        return math.log(table.count) + number_cost(significance)

    rough = significances(DEVIATIONS_PER_MAD * float(np.median(distances)))
    rows = []
    for row in np.argsort(-rough, kind="stable")[: math.ceil(_MOST_OUTLIERS * len(rough))].tolist():
        if cost_if_stated(rough[row]) >= (DEGREES + 1) / 2 * math.log1p(rough[row] / DEGREES):
            break
        rows.append(row)
    if not rows:
        return None
    met = predictions.copy()
    met[rows] = table.y[rows]
    misfit = data.misfit(met)
    stated = significances(deviation_of(misfit))[rows]
    return Outliers(rows, float(table.frequencies[rows] @ list(map(cost_if_stated, stated))), misfit)
