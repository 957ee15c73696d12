"""Checks users' data, and turns it into float64 arrays."""

import hashlib
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from ..runtime.listing import first_few
from .columns import RawColumn, numeric_column
from .derived import Derived, PerLevel, source_of
from .levels import Level, spelling

if TYPE_CHECKING:
    import pandas as pd

_LARGEST_INPUT = 1e75
_LARGEST_TARGET = 1e150

# Rows as users have them: an array, a DataFrame, a Series, a pyarrow table, or columns by name.
TableLike: TypeAlias = "ArrayLike | pd.DataFrame | Mapping[str, ArrayLike] | Table"


def column_names(columns: int | Iterable[object]) -> tuple[str, ...]:
    if isinstance(columns, str):
        raise TypeError(f"Give the column names as a list, such as [{columns!r}].")
    if isinstance(columns, int):
        return tuple(f"x{i}" for i in range(columns))
    names = tuple(name if isinstance(name, Derived) else str(name) for name in columns)
    for name, count in Counter(names).items():
        if count > 1:
            raise ValueError(f"There are {count} columns named {name!r}; names must differ.")
    return names


def split_columns(X: Any) -> tuple[dict[str, RawColumn], bool]:
    """The raw columns by name, and whether the names are the user's own rather than x0, x1, ..."""
    if isinstance(X, Mapping):
        return dict(zip(column_names(X), X.values(), strict=True)), True
    if hasattr(X, "column_names"):  # pyarrow, whose `columns` are the data
        return dict(zip(column_names(X.column_names), X.columns, strict=True)), True
    if hasattr(X, "columns"):
        named = list(X.columns) != list(range(len(X.columns)))
        names = column_names(X.columns if named else len(X.columns))
        return {name: X[label] for name, label in zip(names, X.columns, strict=True)}, named
    if hasattr(X, "iloc") and X.name is not None:
        return {str(X.name): X}, True
    array = np.asanyarray(X, dtype=object if isinstance(X, list | tuple) else None)
    if array.ndim not in (1, 2):
        raise ValueError(f"X must be a table of rows and columns, but has shape {array.shape}.")
    columns = [array] if array.ndim == 1 else list(array.T)
    return dict(zip(column_names(len(columns)), columns, strict=True)), False


def pick_columns(raw: Mapping[str, RawColumn], names: Sequence[str]) -> list[np.ndarray]:
    for name in names:
        if name not in raw:
            listed = first_few(map(repr, raw), 20)
            raise ValueError(f"The data has no column {name!r}. Its columns are {listed}.")
    columns = [numeric_column(raw[name], f"Column {name!r}") for name in names]
    for name, column in zip(names, columns, strict=True):
        if len(column) != len(columns[0]):
            raise ValueError(
                f"Column {name!r} has {len(column)} rows but {names[0]!r} has {len(columns[0])}."
            )
    return columns


def by_position(raw: Mapping[str, RawColumn], names: Sequence[str]) -> dict[str, RawColumn]:
    if len(raw) != len(names):
        raise ValueError(
            f"X has {len(raw)} column(s), but {len(names)} are expected: {', '.join(names[:20])}."
        )
    return dict(zip(names, raw.values(), strict=True))


class Category(NamedTuple):
    """A column whose levels may each have constants of their own."""

    column: str
    codes: np.ndarray  # each row's place among the levels
    levels: list[Level]
    is_group: bool


@dataclass(frozen=True, eq=False)
class Table:
    """Finite training rows with positive weights. What rows and weights mean is settled here, and nowhere else.

    Every row is a measurement, also when it equals another. Weights are relative: a common factor changes
    nothing, and they never add evidence. Only for classes and counts do unequal whole numbers count rows.
    """

    names: tuple[str, ...]
    X: np.ndarray
    y: np.ndarray
    weights: np.ndarray | None = None
    sigma: np.ndarray | None = None  # each row's known deviation
    labels: np.ndarray | None = None  # what the user calls each row, if not its position
    repeats: float = 1.0  # how many measurements a row stands for, on average
    categories: tuple[Category, ...] = ()
    all_columns: tuple[str, ...] = ()  # the user's, if some gave no input
    counts_rows: bool = False  # whether the weights do
    times: np.ndarray | None = None  # in whose order the noise is correlated, within each group
    censored: np.ndarray | None = None  # -1 or 1 where the true value is below or above y
    sigma_x: Mapping[str, np.ndarray] = field(default_factory=dict)  # by input
    # Whether the weights say how precise the rows are, as the user's do, and not only how much they matter.
    are_precisions: bool = False
    # Without `times`: the input that puts the rows in an order, in which the noise may turn out to drift.
    order: np.ndarray | None = None

    @property
    def columns(self) -> tuple[str, ...]:
        """The user's columns, where `names` has the inputs that are read off them."""
        return self.all_columns or tuple(dict.fromkeys(map(source_of, self.names)))

    @property
    def count(self) -> float:
        """The number of measurements."""
        return self.repeats * len(self.y)

    @property
    def has_relative_weights(self) -> bool:
        return self.weights is not None and not self.counts_rows and bool(np.ptp(self.weights))

    @property
    def has_precisions(self) -> bool:
        """Whether the weights are all that tells the rows' variances apart."""
        return self.are_precisions and self.sigma is None and self.has_relative_weights

    @property
    def holds_counts(self) -> bool:
        """Whether the targets are whole numbers that start at 0, as counts and the codes of classes do."""
        return self.y.min() == 0 and not (self.y % 1).any()

    @property
    def shares(self) -> np.ndarray:
        """The weights, scaled to add up to 1."""
        weights = np.ones(len(self.y)) if self.weights is None else self.weights / self.weights.max()
        return weights / weights.sum()

    @property
    def frequencies(self) -> np.ndarray:
        """The weights, scaled to add up to the number of measurements."""
        return self.shares * self.count

    @property
    def typical_weight(self) -> float:
        """Of one measurement."""
        return 1.0 if self.weights is None or self.counts_rows else float(self.weights.mean())

    @property
    def evidence(self) -> float:
        """As many equal rows would say as much, where relative weights cannot be precisions (Kish)."""
        return self.repeats / float(np.sum(self.shares**2)) if self.has_relative_weights else self.count

    @property
    def series(self) -> np.ndarray:
        """Each row's group."""
        return next((c.codes for c in self.categories if c.is_group), np.zeros(len(self.y), int))

    def weights_in_words(self) -> str | None:
        if self.has_relative_weights:
            return f"relative{' precisions' * self.has_precisions}, so only their ratios matter"
        return f"counts, so the rows stand for {self.count:,.0f} measurements" if self.counts_rows else None

    def quantile(self, values: np.ndarray, probability: ArrayLike) -> np.ndarray:
        """One of the values, as if each were there as often as its row counts."""
        # In whole multiples, rounding cannot tip a tie.
        weights = (
            np.ones(len(values)) if self.weights is None else (self.weights / self.weights.min()).round(9)
        )
        return np.quantile(values, np.asarray(probability), weights=weights, method="inverted_cdf")

    @cached_property
    def box(self) -> np.ndarray:
        """The lowest and highest value of each column."""
        return np.column_stack([self.X.min(axis=0), self.X.max(axis=0)])

    def label(self, row: int | np.integer) -> object:
        if self.labels is None:
            return int(row)
        return (
            spelling(self.labels[row])
            if self.labels.dtype.kind in "Mm"
            else self.labels[row : row + 1].tolist()[0]
        )

    def take(self, rows: np.ndarray) -> "Table":
        optional = {name: getattr(self, name) for name in ("weights", "sigma", "times", "order", "censored")}
        taken = {name: None if column is None else column[rows] for name, column in optional.items()}
        counts = taken["weights"] if self.counts_rows and len(rows) else None
        return replace(
            self,
            X=self.X[rows],
            y=self.y[rows],
            labels=rows if self.labels is None else self.labels[rows],
            repeats=self.repeats if counts is None else float(counts.mean()),
            categories=tuple(category._replace(codes=category.codes[rows]) for category in self.categories),
            sigma_x={name: errors[rows] for name, errors in self.sigma_x.items()},
            **taken,  # type: ignore[arg-type]
        )

    def weighted(self, weights: ArrayLike | None) -> "Table":
        """With the user's weights, as relative precisions. A row without weight does not exist."""
        if weights is None:
            return self
        weights = checked_weights(weights, self)
        table = replace(self, weights=weights, counts_rows=False, repeats=1.0, are_precisions=True)
        return table.take(np.flatnonzero(weights))

    def as_counts(self) -> "Table":
        """With the user's weights read as they are for classes and counts, whose precision their means settle."""
        if self.weights is None or not self.are_precisions:
            return self
        if (self.weights % 1).any() or not np.ptp(self.weights):
            return replace(self, are_precisions=False)
        repeats = float(self.weights.mean())
        return replace(self, are_precisions=False, counts_rows=True, repeats=repeats, order=None)

    def reweighted(self, weights: np.ndarray) -> "Table":
        """With other weights for the same measurements."""
        return replace(self, weights=weights, counts_rows=False, are_precisions=False)

    def merged(self, firsts: np.ndarray, kinds: np.ndarray) -> "Table":
        """The first row of each kind, counting for all rows of that kind."""
        counts = np.bincount(kinds, self.weights if self.counts_rows else np.full(len(kinds), self.repeats))
        weights = counts if np.ptp(counts) else None
        return replace(
            self.take(firsts), weights=weights, counts_rows=weights is not None, repeats=float(counts.mean())
        )

    def measurements(self, most: int) -> np.ndarray:
        """The row of each measurement, or of every so many of them if there are more than `most`."""
        shares = self.shares if self.counts_rows else np.full(len(self.y), 1 / len(self.y))
        size = max(min(round(self.count), most), 1)
        return np.minimum(np.searchsorted(np.cumsum(shares), (np.arange(size) + 0.5) / size), len(shares) - 1)

    def unmerged(self, most: int) -> "Table":
        """With a row for each of those measurements."""
        if self.repeats == 1 or self.has_relative_weights:
            return self
        return replace(self.take(self.measurements(most)), weights=None, counts_rows=False, repeats=1.0)

    def with_columns(self, positions: Sequence[int]) -> "Table":
        names = tuple(self.names[position] for position in positions)
        return replace(self, names=names, X=self.X[:, list(positions)], all_columns=self.columns)

    def sharing(self, X: TableLike) -> "Table":
        """With the very array of `X` in place of a copy, if that holds these inputs."""
        is_plain = np.all(getattr(X, "dtypes", getattr(X, "dtype", None)) == np.float64)
        return replace(self, X=cells) if is_plain and np.array_equal(cells := np.asarray(X), self.X) else self

    def refuse_sigma(self, name: str, reason: str) -> None:
        if self.sigma is not None:
            raise ValueError(f"sigma contradicts {name}: {reason}. Leave out one of the two.")

    def with_inputs(self, constants: Sequence[PerLevel]) -> "Table":
        """With a further column for each of these sets of constants."""
        categories = {category.column: category for category in self.categories}
        added = [
            name.read(categories[name.column].levels)[categories[name.column].codes] for name in constants
        ]
        return replace(
            self,
            names=(*self.names, *constants),
            X=np.column_stack([self.X, *added]),
            all_columns=self.columns,
        )

    def mean(self, values: np.ndarray) -> float:
        return float(np.mean(values) if self.weights is None else self.shares @ values)

    def target_moments(self) -> tuple[float, float]:
        """Mean and standard deviation. A constant target's size stands in for its deviation."""
        size = float(np.abs(self.y).max())
        if self.y.min() == self.y.max():
            return float(self.y[0]), size or 1.0
        mean = self.mean(self.y)
        return mean, size * self.mean(((self.y - mean) / size) ** 2) ** 0.5 or size

    def nmse(self, predictions: np.ndarray) -> float:
        """Mean squared error over the target's variance; infinite if a prediction is not finite."""
        with np.errstate(all="ignore"):
            error = self.mean(((self.y - predictions) / self.target_moments()[1]) ** 2)
        return error if np.isfinite(error) else np.inf

    def fingerprint(self) -> str:
        digest = hashlib.sha256(ascii(self.names).encode())
        optional = (self.weights, self.sigma, self.times, self.censored, *self.sigma_x.values())
        for column in (*self.X.T, self.y, *(c for c in optional if c is not None)):
            digest.update(column.astype("<f8").tobytes())
        for category in self.categories:
            digest.update(category.codes.astype("<i8").tobytes())
        return digest.hexdigest()


def make_table(
    X: TableLike,
    y: ArrayLike | None,
    weights: ArrayLike | None = None,
    names: Sequence[str] | None = None,
    positional: bool = False,
    sigma: ArrayLike | None = None,
) -> Table:
    """Columns are matched to `names` by name if X has names, and otherwise by position.

    With `positional`, a table with other names is matched by position too, and keeps its names.
    """
    if isinstance(X, Table):
        if names is None or tuple(names) == X.names or positional:
            return X
        pick_columns(dict.fromkeys(X.names, ()), names)
        return X.with_columns(list(map(X.names.index, names)))
    raw, named = split_columns(X)
    if not raw:
        raise ValueError("The data is empty: X has no columns.")
    if names is None:
        names = tuple(raw)
    elif not named:
        raw = by_position(raw, names)
    elif positional and not raw.keys() >= set(names):
        by_position(raw, names)
        for argument, column in zip(names, raw, strict=True):
            if argument != column and argument in raw:
                raise ValueError(
                    f"The argument {argument!r} stands in the place of the column {column!r}, but another column has its name. "
                    "Name the arguments after the columns, or pass X as an array to match them by position."
                )
        names = tuple(raw)
    if y is None:
        raise ValueError("The target y is missing.")
    label = "The target" + (" y" if (name := getattr(y, "name", None)) is None else f" {name!r}")
    columns, target = pick_columns(raw, names), numeric_column(y, label)
    if columns and len(columns[0]) != len(target):
        raise ValueError(f"X has {len(columns[0])} rows but y has {len(target)}; the lengths must match.")
    if len(target) == 0:
        raise ValueError("The data is empty: it has no rows.")
    inputs = np.array(columns).reshape(len(columns), len(target)).T
    labels = next((np.asarray(part.index) for part in (X, *raw.values(), y) if hasattr(part, "iloc")), None)  # type: ignore[union-attr]
    table = Table(tuple(names), inputs, target.copy(), labels=labels)
    if sigma is not None:
        table = replace(table, sigma=checked_sigma(sigma, table))
    return table.weighted(weights)


def for_each_row(values: ArrayLike, name: str, table: Table) -> np.ndarray:
    column = numeric_column(values, name)
    if len(column) != len(table.y):
        raise ValueError(f"{name} has {len(column)} rows but y has {len(table.y)}.")
    return column


def checked_weights(weights: ArrayLike, table: Table) -> np.ndarray:
    column = for_each_row(weights, "sample_weight", table)
    if column.min() < 0:
        raise ValueError(f"sample_weight is negative in row {table.label(int(column.argmin()))}.")
    if column.max() == 0:
        raise ValueError("sample_weight is zero in every row.")
    return column


def checked_sigma(sigma: ArrayLike, table: Table) -> np.ndarray:
    """One number stands for every row."""
    column = for_each_row(np.full(len(table.y), sigma) if np.ndim(sigma) == 0 else sigma, "sigma", table)
    row = int(column.argmin())
    if column[row] <= 0:
        raise ValueError(
            f"sigma is {column[row]:g} in row {table.label(row)}, but a standard deviation must be positive."
        )
    return column


def check_sizes(table: Table) -> None:
    """A search squares products of columns, which must stay within the range of a float."""
    sizes = [
        (f"Column {name!r}", size, _LARGEST_INPUT)
        for name, size in zip(table.names, np.abs(table.box).max(axis=1), strict=True)
    ]
    for label, size, limit in (*sizes, ("The target", np.abs(table.y).max(), _LARGEST_TARGET)):
        if size and not 1 / limit <= size <= limit:
            raise ValueError(
                f"{label} has values up to {size:.3g}, but its largest must lie between {1 / limit:g} and "
                f"{limit:g}. Express it in other units."
            )
