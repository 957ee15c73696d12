"""All that an interval needs, and no training row: the parameters' covariance, the noise, and rival formulas."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from ..data.columns import RawColumn, is_gap, numeric_column
from ..data.derived import Derived, PerLevel, is_measured, source_of
from ..data.encoding import read_inputs, rows_of
from ..data.tables import Table
from ..fitting.descent import Matrix
from ..fitting.forms.form import Form
from ..fitting.likelihoods import Likelihood
from ..runtime.checks import check_range
from ..trees.evaluation import evaluate
from ..trees.nodes import Column, Constant, Node, Variable
from .populations import new_groups, typical_of
from .scatter import Scatter

Raw = Mapping[str, RawColumn]
Band = tuple[np.ndarray, np.ndarray]
_LARGEST_DENSE_COVARIANCE = 60
_DRAWS, _ROWS_AT_ONCE = 2048, 256
# Stated errors that are unrelated to the prediction are taken to follow it this seldom.
_FALSE_TREND = 0.01
_MOST_KNOTS = 33


class Rival(NamedTuple):
    tree: Sequence[Node]
    probability: float


class StatedNoise(NamedTuple):
    """The deviation that `sigma` and the weights give the rows at some predictions, over that of a typical row."""

    predictions: tuple[float, ...] = (0.0,)
    multiples: tuple[float, ...] = (1.0,)

    def at(self, predictions: np.ndarray) -> np.ndarray:
        return np.interp(predictions, self.predictions, self.multiples)


def stated_noise_of(table: Table, predictions: np.ndarray) -> StatedNoise:
    """An isotonic regression of the rows' variances, if they clearly rise or fall with the prediction."""
    from scipy.optimize import isotonic_regression

    variances = np.ones(len(predictions))
    if table.sigma is not None:
        variances = table.sigma**2 / table.mean(table.sigma**2)
    if table.weights is not None and table.has_relative_weights:
        variances = variances * table.typical_weight / table.weights
    if not (np.isfinite([variances, predictions]).all() and np.ptp(variances) and np.ptp(predictions)):
        return StatedNoise()
    from scipy.stats import spearmanr

    correlation, chance = spearmanr(predictions, variances)
    if not chance < _FALSE_TREND:
        return StatedNoise()
    levels, places, counts = np.unique(predictions, return_inverse=True, return_counts=True)
    means = np.bincount(places, variances) / counts
    fitted = isotonic_regression(means, weights=counts, increasing=correlation > 0).x
    knots = np.unique(np.linspace(0, len(levels) - 1, _MOST_KNOTS).round().astype(int))
    return StatedNoise(tuple(levels[knots].tolist()), tuple(np.sqrt(fitted[knots]).tolist()))


@cache
def even_draws(dimensions: int) -> np.ndarray:
    """Rows of independent uniform numbers, spread evenly (Sobol), so that a few thousand give two good digits."""
    from scipy.stats import qmc

    return qmc.Sobol(dimensions, scramble=False).random(_DRAWS).T + 0.5 / _DRAWS


def _inputs(tree: Sequence[Node]) -> dict[int, str]:
    return {node.column.position: node.column.name for node in tree if isinstance(node, Variable)}


def values_on(tree: Sequence[Node], raw: Raw, rows: int) -> np.ndarray:
    names = _inputs(tree)
    inputs = read_inputs(raw, names.values())
    return evaluate(tree, {position: inputs[name] for position, name in names.items()}, rows)


def values_where_known(tree: Sequence[Node], raw: Raw, rows: int) -> np.ndarray:
    """A rival's values. They are NaN where the rows lack one of its inputs, which the chosen formula may not need."""
    values, is_known = np.full(rows, np.nan), np.ones(rows, bool)
    names = _inputs(tree).values()
    if not all(source_of(name) in raw for name in names):
        return values
    for name in names:
        if not isinstance(name, Derived):
            is_known &= ~is_gap(raw[name])
    known = np.flatnonzero(is_known)
    with suppress(ValueError):  # as for a level that training lacked
        values[known] = values_on(tree, raw if is_known.all() else _rows(raw, known), len(known))
    return values


def _rows(raw: Raw, rows: np.ndarray) -> dict[str, RawColumn]:
    return {name: rows_of(column, rows) for name, column in raw.items()}


def covariance_from(factor: np.ndarray, slots: Sequence[float | PerLevel]) -> Matrix:
    """F Fᵀ. With many levels, it leaves out the pairs of levels that no row has together."""
    from scipy.sparse import csr_array

    if len(factor) <= _LARGEST_DENSE_COVARIANCE:
        return csr_array(factor @ factor.T)
    places = [(s.column, k) if isinstance(s, PerLevel) else ("", -1) for s in slots for k in range(_size(s))]
    columns, levels = (
        np.unique([c for c, _ in places], return_inverse=True)[1],
        np.array([k for _, k in places]),
    )
    return csr_array((factor @ factor.T) * ((columns[:, None] != columns) | (levels[:, None] == levels)))


def _size(slot: float | PerLevel) -> int:
    return len(slot.numbers) if isinstance(slot, PerLevel) else 1


@dataclass(frozen=True, eq=False)
class Uncertainty:
    form: Form
    slots: list[float | PerLevel]  # each one's value, or its values by level
    covariance: Matrix  # of all those values in turn
    freedom: float  # of that covariance; 0 if there is no telling
    likelihood: Likelihood
    scatter: Scatter
    rivals: Sequence[Rival] = ()
    stated_noise: StatedNoise = StatedNoise()
    # For a group that was not seen: by slot, its values in the groups that were. One entry for each column of groups.
    populations: Sequence[Mapping[int, Sequence[float]]] = ()

    def gradients(self, raw: Raw, rows: int) -> tuple[np.ndarray, np.ndarray]:
        """For each row and slot: the curve's slope in it, and where that row's value of it is in the covariance."""
        names = _inputs([node for i, node in enumerate(self.form.tree) if i not in self.form.slots])
        inputs, width = read_inputs(raw, names.values()), max(names, default=-1) + 1
        X, places, first = (
            np.zeros((rows, width + len(self.slots))),
            np.zeros((rows, len(self.slots)), int),
            0,
        )
        for position, name in names.items():
            X[:, position] = inputs[name]
        for k, slot in enumerate(self.slots):
            if isinstance(slot, PerLevel):
                numbering = PerLevel(slot.column, {level: float(i) for i, level in enumerate(slot.numbers)})
                places[:, k] = numbering.read(raw[slot.column])
            X[:, width + k] = (
                np.array(list(slot.numbers.values()))[places[:, k]] if isinstance(slot, PerLevel) else slot
            )
            places[:, k], first = places[:, k] + first, first + _size(slot)
        return self.form.by_row(width).jacobian(np.zeros(len(self.slots)), X), places

    def curve_errors(self, raw: Raw, centre: np.ndarray, level: float) -> np.ndarray:
        """From the uncertainty of the parameters, and from the rivals as far as the rows have their columns."""
        variances = np.zeros(len(centre))
        if self.slots and len(centre):
            slopes, places = self.gradients(raw, len(centre))
            for a, b in np.ndindex(len(self.slots), len(self.slots)):
                variances += slopes[:, a] * slopes[:, b] * self.covariance[places[:, a], places[:, b]]
        if self.rivals and len(centre):
            variances += self._variances_of_rivals(raw, centre, level)
        return np.sqrt(np.maximum(variances, 0.0))

    def _variances_of_rivals(self, raw: Raw, centre: np.ndarray, level: float) -> np.ndarray:
        """The farthest rivals count as nearer while they fit into a tail, or one wild formula would set the width."""
        curves = [centre, *(values_where_known(rival.tree, raw, len(centre)) for rival in self.rivals)]
        distances = np.nan_to_num(np.abs(np.array(curves) - centre), posinf=0.0)
        chances = np.array([0.0, *(rival.probability for rival in self.rivals)])
        chances[0] = max(1 - chances.sum(), 0.0)
        farthest = np.quantile(distances, (1 + level) / 2, axis=0, weights=chances, method="inverted_cdf")
        return chances @ np.minimum(distances, farthest) ** 2

    def band(self, raw: Raw, centre: np.ndarray, level: float, noise: np.ndarray | float) -> Band:
        """Around the model's predictions, with this multiple of a typical row's noise."""
        check_range("level", level, 0, 1, above_low=True)
        if not self.freedom or level == 1:
            return centre - np.inf, centre + np.inf
        with np.errstate(all="ignore"):
            gaps = {column: is_gap(raw[column]) for column, _ in self.likelihood.gap_ratios if column in raw}
            sizes = noise * self.likelihood.widening(gaps) * self.scatter.at(centre, level, self.likelihood)
            if np.any(noise):
                for name, error in self.scatter.input_errors.items():
                    effect = self._effect_of(name, error, raw, len(centre)) / self.likelihood.shape(centre)
                    sizes = np.hypot(sizes, noise * effect)
            errors = self.curve_errors(raw, centre, level)
            band = self.likelihood.band(centre, errors, sizes, level, (self.freedom, self.scatter.freedom))
        return self.mixed(band, centre, level, self._curves_of_new_groups(raw)) if self.populations else band

    def prediction_band(
        self,
        raw: Raw,
        centre: np.ndarray,
        level: float,
        sample_weight: ArrayLike | None = None,
        sigma: ArrayLike | None = None,
    ) -> Band:
        """For new measurements. Without their own weights or deviations, they are like the old ones near them."""
        if sample_weight is None and sigma is None:
            return self.band(raw, centre, level, self.stated_noise.at(centre))
        return self.band(raw, centre, level, self.multiples(len(centre), sample_weight, sigma))

    def mixed(
        self, band: Band, centre: np.ndarray, level: float, curves: Callable[[np.ndarray], np.ndarray]
    ) -> Band:
        """The band if the curve itself is drawn at random. It follows the formula, however far from linear.

        Given some rows, `curves` has the values of each, along `even_draws` other than the first.
        """
        from scipy.special import ndtri

        lower, upper = (bound.astype(float) for bound in band)
        steps = ndtri(even_draws(1)[0]) / ndtri((1 + level) / 2)
        usable = np.flatnonzero(np.isfinite(lower) & np.isfinite(upper))
        for first in range(0, len(usable), _ROWS_AT_ONCE):
            rows = usable[first : first + _ROWS_AT_ONCE]
            with np.errstate(all="ignore"):
                values, middle = curves(rows), centre[rows, None]
                values = np.where(np.isnan(values), middle, values)
                widths = np.where(steps > 0, upper[rows, None] - middle, middle - lower[rows, None])
                growth = self.likelihood.shape(values.ravel()).reshape(values.shape)
                growth = growth / self.likelihood.shape(centre[rows])[:, None]
                draws = values + np.nan_to_num(steps * widths * growth)
            shares = (1 - level) / 2, (1 + level) / 2
            lower[rows], upper[rows] = np.quantile(draws, shares, axis=1, method="inverted_cdf")
        return np.maximum(lower, 0.0) if self.likelihood.needs_positive_predictions else lower, upper

    def _curves_of_new_groups(self, raw: Raw) -> Callable[[np.ndarray], np.ndarray]:
        uniform = even_draws(1 + sum(len(population) + 1 for population in self.populations))[1:]
        drawn: dict[int, np.ndarray] = {}
        for population in self.populations:
            own, uniform = np.split(uniform, [len(population) + 1])
            drawn.update(zip(population, new_groups(list(population.values()), own), strict=True))
        tree = self._tree()
        for i, slot in self.form.slots.items():
            tree[i] = Variable(Column(-1 - slot, "", "")) if slot in drawn else tree[i]
        names = {position: name for position, name in _inputs(tree).items() if -1 - position not in drawn}
        inputs = read_inputs(raw, names.values())

        def curves(rows: np.ndarray) -> np.ndarray:
            columns = {position: inputs[name][rows].repeat(_DRAWS) for position, name in names.items()}
            columns |= {-1 - slot: np.tile(values, len(rows)) for slot, values in drawn.items()}
            return evaluate(tree, columns, len(rows) * _DRAWS).reshape(len(rows), _DRAWS)

        return curves

    def _effect_of(self, column: str, error: float, raw: Raw, rows: int) -> np.ndarray | float:
        """Of a typical error in one input."""
        tree = self._tree()
        names = _inputs(tree)
        inputs = read_inputs(raw, names.values())

        def moved(by: float) -> np.ndarray:
            is_moved = {name: source_of(name) == column and is_measured(name) for name in names.values()}
            return evaluate(tree, {i: inputs[name] + by * is_moved[name] for i, name in names.items()}, rows)

        return np.nan_to_num(moved(1e-3 * error) - moved(-1e-3 * error)) / 2e-3

    def _tree(self) -> list[Node]:
        """The formula with the values of its slots."""
        slots = self.form.slots
        return [self._leaf(slots[i]) if i in slots else node for i, node in enumerate(self.form.tree)]

    def _leaf(self, slot: int) -> Node:
        value = self.slots[slot]
        return Variable(Column(-1 - slot, value, value)) if isinstance(value, PerLevel) else Constant(value)

    def multiples(self, rows: int, sample_weight: ArrayLike | None, sigma: ArrayLike | None) -> np.ndarray:
        """The noise of new rows with these weights and deviations, over that of a typical row."""
        multiples = np.ones(rows)
        if sigma is not None and not self.scatter.typical_sigma:
            raise ValueError("This fit was made without sigma, so it cannot use that of new rows.")
        if sigma is not None:
            multiples = _positive(sigma, "sigma", rows) / self.scatter.typical_sigma
        if sample_weight is not None:
            multiples = multiples * np.sqrt(
                self.scatter.typical_weight / _positive(sample_weight, "sample_weight", rows)
            )
        return multiples

    def of_new_level(self, column: str) -> Self:
        """For a level of this column that has not been seen: its constants are a draw from those of the others."""
        from scipy.sparse import csr_array

        starts = np.cumsum([0, *map(_size, self.slots)])
        varying = {k: s for k, s in enumerate(self.slots) if isinstance(s, PerLevel) and s.column == column}
        if not varying:
            return self
        kept = np.concatenate(
            [
                np.arange(starts[k], starts[k] + 1 if k in varying else starts[k + 1])
                for k in range(len(self.slots))
            ]
        )
        covariance, own = self.covariance[kept][:, kept].toarray(), np.isin(kept, starts[list(varying)])
        covariance[own] = covariance[:, own] = 0.0
        slots = [typical_value(slot) if k in varying else slot for k, slot in enumerate(self.slots)]  # type: ignore[arg-type]
        population = {k: list(slot.numbers.values()) for k, slot in varying.items()}
        return replace(
            self,
            slots=slots,
            covariance=csr_array(covariance),
            freedom=self.freedom if min(map(len, population.values())) > 1 else 0.0,
            rivals=(),
            populations=[*self.populations, population],
        )


def typical_value(constants: PerLevel) -> float:
    return typical_of(list(constants.numbers.values()))


def _positive(values: ArrayLike, name: str, rows: int) -> np.ndarray:
    column = numeric_column(np.atleast_1d(values), name)
    if len(column) not in (1, rows):
        raise ValueError(
            f"{name} has {len(column)} rows but X has {rows}; give one number, or one for each row."
        )
    if column.min() <= 0:
        raise ValueError(f"{name} must be positive.")
    return column
