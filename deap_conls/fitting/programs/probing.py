"""Finds out what a primitive of the user's does with whole columns, by comparison with a call for each row."""

from collections.abc import Callable, Sequence
from numbers import Real
from typing import NamedTuple

import numpy as np

from ...trees.recognition import ORDINARY_NUMBERS, agree, number_from, sample_of_probes

_SMALL, _LARGE = (0.37, 0.6, 0.81), (1.3, 2.9, 4.2)
_WITH_ZEROS = (0.0, 0.0, 1.3, -0.6)
_EXTREME = (0.0, -0.6, 1e3, -1e3, 1e200, -1e200, np.inf, -np.inf)
Probes = Sequence[tuple[float, ...]]


class FloatErrors(set[str]):
    """The kinds of error that NumPy meets while `watching`. Only at these can Python's floats behave otherwise."""

    def watching(self) -> np.errstate:
        return np.errstate(all="call", under="ignore", call=lambda kind, _: self.add(kind))


class Behaviour(NamedTuple):
    never_works: bool = False
    # Whether a column gives the values of a call for each row, unless NumPy meets an error that is not harmless.
    takes_columns: bool = False
    harmless_errors: frozenset[str] = frozenset()
    # A mean or a running sum has no meaning for one row.
    needs_columns: bool = False
    # Its protection works on columns only, as with `np.where(b == 0, 1, a/b)`.
    prefers_columns: bool = False
    # It refuses columns, or its protection works on single numbers only.
    prefers_rows: bool = True


def behaviour_of(implementation: Callable[..., object], types: Sequence[type]) -> Behaviour:
    def one_by_one(probes: Probes) -> np.ndarray:
        return np.array([number_from(implementation, arguments) for arguments in probes])

    def at_once(probes: Probes, columns: int = len(types)) -> np.ndarray:
        """NaN if the call fails. Only the first `columns` arguments are columns."""
        arguments = [*map(np.array, zip(*probes, strict=True))][:columns]
        try:
            values = np.asarray(implementation(*arguments, *probes[0][columns:]))
            return np.broadcast_to(values.astype(float, casting="same_kind"), len(probes))
        except Exception:  # it is the user's code, and may fail in any way
            return np.full(len(probes), np.nan)

    def always_returns_a_number(probes: Probes) -> bool:
        """NaN is one, but an error or a complex number would change what the rest of a tree does."""
        try:
            return all(np.isrealobj(np.asarray(implementation(*arguments))) for arguments in probes)
        except Exception:
            return False

    def mixes_rows(some: Probes, others: Probes) -> bool:
        return not agree(at_once([*some, *others]), np.append(at_once(some), at_once(others)))

    small, large, ordinary, zeros, extreme = (
        sample_of_probes(types, numbers)
        for numbers in (_SMALL, _LARGE, ORDINARY_NUMBERS, _WITH_ZEROS, _EXTREME)
    )
    with np.errstate(all="ignore"):
        singles, column = one_by_one([*ordinary, *large]), at_once([*ordinary, *large])
        # `np.mean([a, b])` is meant for single numbers, which shows where a column meets a constant.
        if not (np.isfinite(column).any() and np.isfinite(at_once([*ordinary, *large], 1)).any()):
            return Behaviour(never_works=not np.isfinite([singles, column]).any())
        is_for_numbers = all(kind is object or issubclass(kind, Real | np.ndarray) for kind in types)
        if mixes_rows(small, large):
            return Behaviour(needs_columns=is_for_numbers)
        both = np.isfinite(singles + column)
        if not agree(column[both], singles[both]):  # it may have swallowed the error that a column causes
            return Behaviour()
        by_row, by_column = np.isfinite(one_by_one(zeros)), np.isfinite(at_once(zeros))
        guards_whole_columns = mixes_rows(large, zeros)
        with (errors := FloatErrors()).watching():
            at_errors = at_once(extreme)
        is_alike = agree(at_errors, one_by_one(extreme)) and always_returns_a_number(extreme)
        return Behaviour(
            takes_columns=bool(both.any()) and not guards_whole_columns,
            harmless_errors=frozenset(errors if is_alike else ()),
            prefers_columns=is_for_numbers and (guards_whole_columns or bool((by_column & ~by_row).any())),
            prefers_rows=bool((by_row & ~by_column).any()),
        )


def is_for_columns(behaviours: Sequence[Behaviour]) -> bool:
    """Whether a script with these primitives calls its compiled trees on whole columns, and not on each row."""
    return any(one.needs_columns for one in behaviours) or (
        any(one.prefers_columns for one in behaviours) and not any(one.prefers_rows for one in behaviours)
    )
