"""All that an interval needs, and no training row: the parameters' covariance, the noise, and rival formulas."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from ..data.columns import RawColumn, is_gap, numeric_column
from ..data.derived import PerLevel, is_measured, source_of
from ..data.encoding import read_inputs
from ..fitting.descent import Matrix
from ..fitting.forms.form import Form
from ..fitting.likelihoods import Likelihood
from ..runtime.checks import check_range
from ..trees.evaluation import evaluate
from ..trees.nodes import Column, Constant, Node, Variable
from .scatter import Scatter

Raw = Mapping[str, RawColumn]
_LARGEST_DENSE_COVARIANCE = 60


class Rival(NamedTuple):
    tree: Sequence[Node]
    probability: float


def _inputs(tree: Sequence[Node]) -> dict[int, str]:
    return {node.column.position: node.column.name for node in tree if isinstance(node, Variable)}


def values_on(tree: Sequence[Node], raw: Raw, rows: int) -> np.ndarray:
    names = _inputs(tree)
    inputs = read_inputs(raw, names.values())
    return evaluate(tree, {position: inputs[name] for position, name in names.items()}, rows)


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

    def curve_errors(self, raw: Raw, centre: np.ndarray) -> np.ndarray:
        """From the uncertainty of the parameters, and from the rivals as far as the rows have their columns."""
        variances = np.zeros(len(centre))
        if self.slots and len(centre):
            slopes, places = self.gradients(raw, len(centre))
            for a, b in np.ndindex(len(self.slots), len(self.slots)):
                variances += slopes[:, a] * slopes[:, b] * self.covariance[places[:, a], places[:, b]]
        for tree, probability in self.rivals:
            if all(source_of(name) in raw for name in _inputs(tree).values()):
                distances = values_on(tree, raw, len(centre)) - centre
                variances += probability * np.where(np.isfinite(distances), distances, 0.0) ** 2
        return np.sqrt(np.maximum(variances, 0.0))

    def band(
        self, raw: Raw, centre: np.ndarray, level: float, noise: np.ndarray | float
    ) -> tuple[np.ndarray, np.ndarray]:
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
            errors = self.curve_errors(raw, centre)
            return self.likelihood.band(centre, errors, sizes, level, (self.freedom, self.scatter.freedom))

    def _effect_of(self, column: str, error: float, raw: Raw, rows: int) -> np.ndarray | float:
        """Of a typical error in one input."""
        tree = [
            self._leaf(self.form.slots[i]) if i in self.form.slots else n
            for i, n in enumerate(self.form.tree)
        ]
        names = _inputs(tree)
        inputs = read_inputs(raw, names.values())

        def moved(by: float) -> np.ndarray:
            is_moved = {name: source_of(name) == column and is_measured(name) for name in names.values()}
            return evaluate(tree, {i: inputs[name] + by * is_moved[name] for i, name in names.items()}, rows)

        return np.nan_to_num(moved(1e-3 * error) - moved(-1e-3 * error)) / 2e-3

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
        values = np.array([list(slot.numbers.values()) for slot in varying.values()])
        groups = values.shape[1]
        kept = np.concatenate(
            [
                np.arange(starts[k], starts[k] + 1 if k in varying else starts[k + 1])
                for k in range(len(self.slots))
            ]
        )
        covariance, own = self.covariance[kept][:, kept].toarray(), np.isin(kept, starts[list(varying)])
        covariance[own] = covariance[:, own] = 0.0
        covariance[np.ix_(own, own)] = np.cov(values) * (1 + 1 / groups)
        slots = [typical_value(slot) if k in varying else slot for k, slot in enumerate(self.slots)]  # type: ignore[arg-type]
        return replace(
            self,
            slots=slots,
            covariance=csr_array(covariance),
            freedom=min(self.freedom, groups - 1),
            rivals=(),
        )


def typical_value(constants: PerLevel) -> float:
    return float(np.mean(list(constants.numbers.values())))


def _positive(values: ArrayLike, name: str, rows: int) -> np.ndarray:
    column = numeric_column(np.atleast_1d(values), name)
    if len(column) not in (1, rows):
        raise ValueError(
            f"{name} has {len(column)} rows but X has {rows}; give one number, or one for each row."
        )
    if column.min() <= 0:
        raise ValueError(f"{name} must be positive.")
    return column
