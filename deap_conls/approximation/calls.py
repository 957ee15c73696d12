"""Calls the user's function: never twice at one point, and never more often than allowed."""

import inspect
import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import numpy as np
from numpy.typing import ArrayLike

from ..runtime.interrupts import pressed
from .domain import Domain
from .goal import Points

# Points for each call. The first batch is small, to learn soon how slow the function is. So are those of a slow one.
_SMALL_BATCH, _BATCH = 8, 4096
_MOST_CALLS_OF_A_SLOW_FUNCTION = 5000
_FEWEST_CALLS_UNDER_A_TIME_LIMIT = 100


class Calls:
    """The function with all values that it has given.

    Parameters
    ----------
    seconds
        Without `max_calls`, the time that all calls together should take.
    """

    def __init__(
        self, function: Callable[..., ArrayLike], domain: Domain, max_calls: int | None, seconds: float
    ) -> None:
        self.domain, self.max_calls = domain, max_calls
        self.on_new_values: Callable[[], None] = lambda: None
        self.seconds_used = 0.0
        self._function, self._seconds = function, seconds
        self._takes_names = _takes_names(function, domain.names)
        self._takes_arrays, self._timed_calls = True, 0
        self._values: dict[bytes, float] = {}

    @property
    def count(self) -> int:
        return len(self._values)

    @property
    def limit(self) -> float:
        if self.max_calls is not None or not self.seconds_used:
            return self.max_calls or math.inf
        return max(self._seconds * self._timed_calls / self.seconds_used, _FEWEST_CALLS_UNDER_A_TIME_LIMIT)

    @property
    def known(self) -> Points:
        """In the order of the calls."""
        X = np.frombuffer(b"".join(self._values)).reshape(-1, len(self.domain.names))
        return Points(X, np.fromiter(self._values.values(), float))

    def remember(self, points: Points) -> None:
        self._values.update(zip(keys_of(points.X), points.y.tolist(), strict=True))

    def __call__(self, X: np.ndarray) -> Points:
        """Without the points that are past the limit, or were not reached before Ctrl-C."""
        keys = keys_of(X)
        missing = [key for key in dict.fromkeys(keys) if key not in self._values]
        while missing and not (pressed() and self._values) and (left := self.limit - self.count) >= 1:
            is_slow = not self._timed_calls or self.limit <= _MOST_CALLS_OF_A_SLOW_FUNCTION
            size = int(min(_SMALL_BATCH if is_slow else _BATCH, left))
            batch, missing = missing[:size], missing[size:]
            points = np.frombuffer(b"".join(batch)).reshape(len(batch), -1)
            for key, value in zip(batch, self.at(points), strict=True):
                self._values[key] = value
                if not self._takes_arrays or key is batch[-1]:
                    self.on_new_values()
                    if pressed():
                        break
        rows = [row for row, key in enumerate(keys) if key in self._values]
        return Points(X[rows], np.array([self._values[keys[row]] for row in rows]))

    def at(self, X: np.ndarray) -> Iterator[float]:
        """The checked values, one by one, so that a failure loses none before it."""
        values = None
        if self._takes_arrays:
            with (
                suppress(Exception),
                self._timing(len(X)),
            ):  # after a failure, one point after another shows the cause
                values = self._numbers(self._apply([x.copy() for x in X.T]), len(X)).tolist()
        self._takes_arrays = values is not None
        for row, value in enumerate(values or map(self._at_one, X)):
            if value.imag or not math.isfinite(value.real):
                raise ValueError(
                    f"The function gives {value} at {self.domain.place(X[row])}. "
                    "It must have a finite, real value throughout the domain, with its edges."
                )
            yield value.real

    @contextmanager
    def _timing(self, calls: int) -> Iterator[None]:
        started = time.monotonic()
        yield
        self.seconds_used += time.monotonic() - started
        self._timed_calls += calls

    def _apply(self, arguments: list[np.ndarray] | list[float]) -> ArrayLike:
        if self._takes_names:
            return self._function(**dict(zip(self.domain.names, arguments, strict=True)))
        return self._function(*arguments)

    def _at_one(self, point: np.ndarray) -> complex:
        """A function that is not written for arrays gets plain numbers."""
        try:
            with self._timing(1):
                try:
                    result = self._apply(point.tolist())
                except (TypeError, AttributeError, IndexError):
                    result = self._apply(list(point[:, None].copy()))
            return self._numbers(result, 1).item()
        except Exception as error:
            raise ValueError(
                f"The function fails at {self.domain.place(point)}: {type(error).__name__}: {error}"
            ) from error

    @staticmethod
    def _numbers(result: ArrayLike, count: int) -> np.ndarray:
        values = np.ma.filled(result, np.nan) if np.ma.isMaskedArray(result) else np.asarray(result)
        if result is None or values.size != count:
            raise TypeError(f"it must return one number for each point, but returned {result!r:.60}")
        return values.astype(complex if np.iscomplexobj(values) else float).ravel()


def keys_of(X: np.ndarray) -> list[bytes]:
    rows = np.ascontiguousarray(X + 0.0)  # without the sign of a zero
    return rows.view(f"V{8 * X.shape[1]}").ravel().tolist()


def _takes_names(function: Callable[..., ArrayLike], names: tuple[str, ...]) -> bool:
    """Otherwise the inputs go by position, as to `scipy.special.erf`."""
    try:
        signature = inspect.signature(function)
    except (TypeError, ValueError):
        return False
    with suppress(TypeError):
        signature.bind(**dict.fromkeys(names))
        return True
    parameters = [name.lower() for name in signature.parameters]
    is_swapped = any(
        name.lower() in parameters and parameters.index(name.lower()) != k for k, name in enumerate(names)
    )
    with suppress(TypeError):
        signature.bind(*names)
        if not is_swapped:
            return False
    raise ValueError(
        f"The function takes {signature}, but the domain's inputs are {', '.join(names)}. Give them the same names."
    )
