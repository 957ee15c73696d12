"""Chooses the next measurements: those that tell rival formulas apart and, as far as one is sure, narrow its constants.

Two rivals differ at a point by more than their constants can make up for, relative to the noise. That
is their Bhattacharyya distance, from which Kolchinsky and Tracey bound the information on which is right.
The information on the constants is that of D-optimal design. Each chosen row updates both.
Among few rows the law may be none of the rivals, so a smooth curve of any shape is added to the leader, and
the information on that counts too. It spreads the rows out.
"""

from collections.abc import Sequence
from itertools import combinations

import numpy as np

from ..data.derived import is_measured, source_of
from ..data.encoding import read_inputs
from ..inference.uncertainty import Raw
from ..results.fit import Fit
from ..results.model import Model

MOST_RIVALS = 6
# That curve: its waves, its width as a share of the rows' order, and its size as a share of the predictions' spread.
_WAVES, _WIDTH, _SIZE = 128, 0.15, 0.1
_ROWS_FOR_A_SURE_FORM = 10  # for each input


class _Linear:
    """Bayesian linear regression of `targets` on `features`, with standard normal weights and noise."""

    def __init__(self, features: np.ndarray, targets: np.ndarray) -> None:
        self.features, self.targets = features, targets

    @property
    def variances(self) -> np.ndarray:
        """Of a new measurement at each row."""
        return 1 + np.sum(self.features**2, axis=1)

    def observe(self, row: int) -> None:
        own, variance = self.features[row], self.variances[row]
        along = self.features @ own
        self.targets = self.targets - along * self.targets[row] / variance
        self.features = self.features - np.outer(along, own) / (variance + np.sqrt(variance))


def _directions(fit: Fit[Model], raw: Raw, rows: int) -> np.ndarray:
    """How the curve moves with each independent error of the parameters."""
    if not fit._uncertainty.slots:
        return np.zeros((rows, 0))
    slopes, places = fit._uncertainty.gradients(raw, rows)
    return sum(slopes[:, [k]] * fit._estimation.factor[places[:, k]] for k in range(slopes.shape[1]))  # type: ignore[return-value]


def _unknown_form(fit: Fit[Model], raw: Raw, curve: np.ndarray, noise: np.ndarray) -> tuple[_Linear, float]:
    """A Gaussian process by random waves, given the rows so far; and the chance that it is needed."""
    from scipy.stats import rankdata

    table, rng = fit._table, np.random.default_rng(0)
    names = [name for name in table.names if is_measured(name) and source_of(name) in raw]
    seen = table.with_columns(list(map(table.names.index, names))).X[:1000]
    new = np.array(list(read_inputs(raw, names).values())).reshape(len(names), len(noise)).T
    places = rankdata(np.vstack([seen, new]), axis=0) / (len(seen) + len(new))
    angles = places @ rng.normal(size=(len(names), _WAVES)) / _WIDTH / max(len(names), 1) + rng.uniform(
        0, 2 * np.pi, _WAVES
    )
    size = np.nan_to_num(_SIZE * np.nanstd(curve) / np.nanmedian(noise))
    features = np.cos(angles) * min(size, 1e4) * (2 / _WAVES) ** 0.5
    given = np.linalg.cholesky(np.eye(_WAVES) + features[: len(seen)].T @ features[: len(seen)])
    chance = 1 / (1 + (table.count / (_ROWS_FOR_A_SURE_FORM * max(len(names), 1))) ** 2)
    return _Linear(np.linalg.solve(given, features[len(seen) :].T).T, np.zeros(len(noise))), chance


def best_rows(
    rivals: Sequence[tuple[Fit[Model], float]], raw: Raw, count: int, is_form_open: bool
) -> list[int]:
    """`rivals` has fits and their probabilities, the likeliest first."""
    fits, probabilities = zip(*rivals, strict=True)
    chances, leader = np.array(probabilities) / sum(probabilities), fits[0]._uncertainty
    curves = [fit.predict(raw) for fit in fits]
    scale = leader.scatter.scale if 0 < leader.scatter.scale < np.inf else 1e-9 * np.nanmax(np.abs(curves[0]))
    noise = scale * leader.scatter.trend.at(curves[0]) * leader.likelihood.shape(curves[0])
    noise = noise * leader.stated_noise.at(curves[0])
    directions = [
        np.nan_to_num(_directions(fit, raw, len(noise)) / noise[:, None], posinf=0, neginf=0) for fit in fits
    ]
    constants = [_Linear(own, np.zeros(len(noise))) for own in directions]
    pairs = {
        (j, k): _Linear(
            np.hstack([directions[j], directions[k]]) / 2**0.5,
            np.nan_to_num((curves[j] - curves[k]) / noise, posinf=0, neginf=0),
        )
        for j, k in combinations(range(len(fits)), 2)
    }
    distances, chosen = np.zeros((len(fits), len(fits), 1)), list[int]()
    unknown, chance = _unknown_form(fits[0], raw, curves[0], noise)
    for _ in range(count):
        after = distances + np.zeros(len(noise))
        for (j, k), pair in pairs.items():
            after[j, k] = after[k, j] = after[j, k] + pair.targets**2 / pair.variances / 8
        on_the_form = -chances @ np.log(np.einsum("k,jkr->jr", chances, np.exp(-after)))
        on_the_constants = 0.5 * chances @ np.log([model.variances for model in constants])
        on_the_form += 2 * is_form_open * chance * np.log(unknown.variances)
        # Constants are worth narrowing as far as their formula is the right one.
        worth = np.where(np.isfinite(curves[0]), on_the_form + chances.max() ** 4 * on_the_constants, -1.0)
        worth[chosen] = -np.inf
        chosen.append(row := int(worth.argmax()))
        distances = after[:, :, [row]]
        for model in (unknown, *constants, *pairs.values()):
            model.observe(row)
    return chosen
