"""Numbers that are read off a column with categories, gaps or dates.

To a search each is one more input. Its name is its text in a formula, so the rule is printed, stored
and exported with every model that uses it.
"""

import json
import keyword
import re
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Self

import numpy as np

from ..runtime.listing import first_few
from .columns import RawColumn, is_gap, numeric_column, row_label
from .dates import TIME_UNITS, as_times
from .levels import Level, level_codes, level_key, number_text

if TYPE_CHECKING:
    import pandas as pd

NAME = r"[^\W\d]\w*"
_LISTED_LEVELS = 12


def quoted_name(name: str, force: bool = False) -> str:
    """In backticks, unless it is a plain word."""
    if re.fullmatch(NAME, name) and name != "pi" and not keyword.iskeyword(name) and not force:
        return name
    return "`" + name.replace("`", "``") + "`"


def level_text(level: Level) -> str:
    if level is None:
        return "missing"
    return (
        json.dumps(level, ensure_ascii=not level.isprintable())
        if isinstance(level, str)
        else number_text(level)
    )


def level_label(level: Level) -> str:
    return level if isinstance(level, str) else level_text(level)


class Derived(str):
    """`known` has all levels of a column of categories, if they are known. Any other is an error."""

    column: str
    known: tuple[Level, ...] | None

    @classmethod
    def _named(cls, text: str, column: str, known: Sequence[Level] | None) -> Self:
        derived = str.__new__(cls, text)
        derived.column = column
        derived.known = None if known is None else tuple(known)
        return derived

    def __reduce__(self) -> tuple[object, ...]:
        return str.__new__, (type(self), str(self)), self.__dict__

    def read(self, values: RawColumn) -> np.ndarray:
        raise NotImplementedError

    def shown(self, digits: int | None) -> str:
        return str(self)

    @property
    def span(self) -> tuple[float, float] | None:
        return 0.0, 1.0

    @property
    def levels(self) -> tuple[Level, ...]:
        return self.known or ()

    def _look_up(self, values: RawColumn, numbers: Mapping[Level, float], otherwise: float) -> np.ndarray:
        codes, found = level_codes(values, f"Column {self.column!r}")
        allowed = None if self.known is None else set(map(level_key, self.known))
        for code, level in enumerate(found):
            if allowed is not None and level_key(level) not in allowed:
                listed = first_few(map(level_text, self.levels), _LISTED_LEVELS)
                raise ValueError(
                    f"Column {self.column!r} has {'a gap' if level is None else f'the level {level_text(level)}'} "
                    f"in row {row_label(values, int((codes == code).argmax()))}, which the model has not seen. "
                    f"It knows {listed}."
                )
        by_key = {level_key(level): number for level, number in numbers.items()}
        return np.array([by_key.get(level_key(level), otherwise) for level in found], float)[codes]


class Measured(Derived):
    """An input that varies freely."""

    @property
    def span(self) -> None:
        return None


class Elapsed(Measured):
    """`(date in days since "2020-01-01")`, or for a duration `(wait in hours)`.

    Dates with a time zone are counted in UTC. `zone` only says how to show them to the user again.
    """

    unit: str
    origin: str | None
    zone: str | None = None

    def __new__(cls, column: str, unit: str, origin: str | None, zone: str | None = None) -> Self:
        since = "" if origin is None else f" since {level_text(origin)}"
        elapsed = cls._named(f"({quoted_name(column)} in {unit}{since})", column, None)
        elapsed.unit = unit
        elapsed.origin = origin
        elapsed.zone = zone
        return elapsed

    @property
    def seconds(self) -> float:
        """The length of its unit."""
        return TIME_UNITS[self.unit]

    @property
    def start(self) -> np.datetime64 | np.timedelta64:
        return np.timedelta64(0, "us") if self.origin is None else np.datetime64(self.origin, "us")

    def read(self, values: RawColumn) -> np.ndarray:
        times = as_times(values, f"Column {self.column!r}", self.origin is not None)
        return (times - self.start) / np.timedelta64(1, "s") / self.seconds

    def read_durations(self, values: RawColumn, label: str) -> np.ndarray:
        """Lengths of time, such as the column's errors, in its unit. One value gives an array of one."""
        durations = as_times([values] if np.ndim(values) == 0 else values, label, is_date=False)
        return durations / np.timedelta64(1, "s") / self.seconds

    def zoned_times_of(self, numbers: np.ndarray) -> "np.ndarray | pd.DatetimeIndex":
        """As `times_of`, in the time zone that the column had in training."""
        import pandas as pd

        times = self.times_of(numbers)
        return times if self.zone is None else pd.DatetimeIndex(times, tz="UTC").tz_convert(self.zone)

    def in_words(self, numbers: np.ndarray, doubt: float) -> list[str]:
        """As dates, with the time of day unless they count days or years and are a day or more in doubt."""
        import pandas as pd

        is_coarse = self.seconds >= TIME_UNITS["days"] and doubt * self.seconds > 0.9 * TIME_UNITS["days"]
        times = pd.DatetimeIndex(self.zoned_times_of(numbers + 0.5 / self.seconds))
        texts = times.strftime("%Y-%m-%d" if is_coarse else "%Y-%m-%d %H:%M:%S")
        return [text if isinstance(text, str) else f"{n:g}" for text, n in zip(texts, numbers, strict=True)]

    def times_of(self, numbers: np.ndarray) -> np.ndarray:
        """The dates or durations that read as these numbers; NaT for those that no calendar has."""
        microseconds = np.where(
            np.abs(numbers * self.seconds) < 1e12, np.round(numbers * self.seconds * 1e6), np.nan
        )
        return self.start + microseconds.astype("timedelta64[us]")


class Filled(Measured):
    """`(age if known else 28)`."""

    number: float

    def __new__(cls, column: str, number: float) -> Self:
        filled = cls._named(f"({quoted_name(column)} if known else {number_text(number)})", column, None)
        filled.number = number
        return filled

    def read(self, values: RawColumn) -> np.ndarray:
        numbers = numeric_column(values, f"Column {self.column!r}", gaps=True)
        return np.where(np.isnan(numbers), self.number, numbers)

    def shown(self, digits: int | None) -> str:
        return f"({quoted_name(self.column)} if known else {number_text(self.number, digits)})"


class Missing(Derived):
    """`(age is missing)`: 1 at a gap, and otherwise 0."""

    def __new__(cls, column: str, known: Sequence[Level] | None = None) -> Self:
        return cls._named(f"({quoted_name(column)} is missing)", column, known)

    def read(self, values: RawColumn) -> np.ndarray:
        return self._look_up(values, {None: 1.0}, 0.0) if self.known else is_gap(values).astype(float)


class Indicator(Derived):
    """`(sex == "F")`: 1 at that level, and otherwise 0."""

    level: str | float

    def __new__(cls, column: str, level: str | float, known: Sequence[Level] | None = None) -> Self:
        level = level_key(level) or level if isinstance(level, str) else level
        indicator = cls._named(f"({quoted_name(column)} == {level_text(level)})", column, known)
        indicator.level = level
        return indicator

    def read(self, values: RawColumn) -> np.ndarray:
        return self._look_up(values, {self.level: 1.0}, 0.0)

    @property
    def levels(self) -> tuple[Level, ...]:
        return self.known or (self.level,)


class PerLevel(Derived):
    """`Subject{"S1": 2.7, "S2": 3.1}`: a constant for each level."""

    numbers: dict[Level, float]

    def __new__(cls, column: str, numbers: Mapping[Level, float]) -> Self:
        per_level = cls._named(_braces(column, numbers, None), column, list(numbers))
        per_level.numbers = dict(numbers)
        return per_level

    def read(self, values: RawColumn) -> np.ndarray:
        return self._look_up(values, self.numbers, np.nan)

    def shown(self, digits: int | None) -> str:
        return _braces(self.column, self.numbers, digits)

    @property
    def span(self) -> tuple[float, float]:
        return min(self.numbers.values()), max(self.numbers.values())


def _braces(column: str, numbers: Mapping[Level, float], digits: int | None) -> str:
    entries = (f"{level_text(level)}: {number_text(number, digits)}" for level, number in numbers.items())
    return f"{quoted_name(column)}{{{', '.join(entries)}}}"


def values_by_level(name: Derived) -> tuple[dict[Level, float], float]:
    """For an input that stands for levels: its value at each, and at any other.

    Where all levels of training are known, any other has no value, which is NaN.
    """
    if isinstance(name, PerLevel):
        return name.numbers, np.nan
    own = name.level if isinstance(name, Indicator) else None
    if not name.known:
        return {own: 1.0}, 0.0
    return {level: float(level_key(level) == level_key(own)) for level in name.known}, np.nan


def source_of(name: str) -> str:
    """The user's column that an input is, or is read off."""
    return name.column if isinstance(name, Derived) else name


def is_measured(name: str) -> bool:
    """Whether an input varies freely, unlike one that stands for levels."""
    return not isinstance(name, Derived) or isinstance(name, Measured)


def as_column(name: str, numbers: np.ndarray) -> np.ndarray:
    """The user's column for these values of a measured input."""
    return name.times_of(numbers) if isinstance(name, Elapsed) else numbers
