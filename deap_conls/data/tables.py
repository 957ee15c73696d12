"""Checks users' data, and turns it into float64 arrays."""

import hashlib
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from .columns import Level, RawColumn, numeric_column
from .derived import Derived, PerLevel, source_of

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
            listed = ", ".join(map(repr, list(raw)[:20])) + ", ..." * (len(raw) > 20)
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
    """Finite training rows with positive weights."""

    names: tuple[str, ...]
    X: np.ndarray
    y: np.ndarray
    weights: np.ndarray | None = None
    sigma: np.ndarray | None = None  # each row's known deviation
    labels: np.ndarray | None = None  # what the user calls each row, if not its position
    repeats: float = 1.0  # how many measurements a row stands for, on average
    categories: tuple[Category, ...] = ()
    all_columns: tuple[str, ...] = ()  # the user's, if some gave no input

    @property
    def columns(self) -> tuple[str, ...]:
        """The user's columns, where `names` has the inputs that are read off them."""
        return self.all_columns or tuple(dict.fromkeys(map(source_of, self.names)))

    @property
    def count(self) -> float:
        """The number of measurements."""
        return self.repeats * len(self.y)

    @cached_property
    def box(self) -> np.ndarray:
        """The lowest and highest value of each column."""
        return np.column_stack([self.X.min(axis=0), self.X.max(axis=0)])

    def label(self, row: int | np.integer) -> object:
        return int(row) if self.labels is None else self.labels[row : row + 1].tolist()[0]

    def take(self, rows: np.ndarray) -> "Table":
        weights, sigma = (None if column is None else column[rows] for column in (self.weights, self.sigma))
        labels = rows if self.labels is None else self.labels[rows]
        categories = tuple(category._replace(codes=category.codes[rows]) for category in self.categories)
        return replace(
            self,
            X=self.X[rows],
            y=self.y[rows],
            weights=weights,
            sigma=sigma,
            labels=labels,
            categories=categories,
        )

    def weighted(self, weights: ArrayLike | None) -> "Table":
        """With the user's weights, and without the rows that have none."""
        if weights is None:
            return self
        weights = _for_each_row(weights, "sample_weight", self)
        if weights.min() < 0:
            raise ValueError(f"sample_weight is negative in row {self.label(int(weights.argmin()))}.")
        if weights.max() == 0:
            raise ValueError("sample_weight is zero in every row.")
        return replace(self, weights=weights).take(np.flatnonzero(weights))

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
        return float(np.average(values, weights=self.weights))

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
        for column in (*self.X.T, self.y, *(c for c in (self.weights, self.sigma) if c is not None)):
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
        return make_table(dict(zip(X.names, X.X.T, strict=True)), X.y, X.weights, names, sigma=X.sigma)
    raw, named = split_columns(X)
    if not raw:
        raise ValueError("The data is empty: X has no columns.")
    if names is None:
        names = tuple(raw)
    elif not named:
        raw = by_position(raw, names)
    elif positional and not raw.keys() >= set(names):
        by_position(raw, names)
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


def _for_each_row(values: ArrayLike, name: str, table: Table) -> np.ndarray:
    column = numeric_column(values, name)
    if len(column) != len(table.y):
        raise ValueError(f"{name} has {len(column)} rows but y has {len(table.y)}.")
    return column


def checked_sigma(sigma: ArrayLike, table: Table) -> np.ndarray:
    """One number stands for every row."""
    column = _for_each_row(np.full(len(table.y), sigma) if np.ndim(sigma) == 0 else sigma, "sigma", table)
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
