"""Chooses the columns and rows of a file to fit on, and says what was left out."""

import re
from argparse import Namespace
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pandas as pd

from ..data.table_files import read_table

_IDENTIFIER = re.compile(
    r"(?i:(.*[ _.-])?(id|index|idx|key|no\.|nr\.?|#|serial|zip)|row|run|sample|"
    r"(row|sample|serial)[ _]?(no|number))|.*[a-z]I[dD]"
)
_SUMMARY = re.compile(r"(?i)((grand )?totals?|sum|mean|average):?")
_DATE = re.compile(r"(?i)(.*[ _.-])?date")


class Selection(NamedTuple):
    X: pd.DataFrame
    y: pd.Series
    weights: pd.Series | None
    sigma: pd.Series | None
    notes: list[str]


def read(options: Namespace) -> pd.DataFrame:
    return read_table(
        options.file,
        encoding=options.encoding,
        separator=options.separator,
        decimal=options.decimal,
        sheet=options.sheet,
    )


def find_column(frame: pd.DataFrame, name: str) -> str:
    """By its exact name, or else regardless of case and spacing if that leaves no doubt."""
    if name in frame:
        return name
    matches = [column for column in frame if column.casefold().split() == name.casefold().split()]
    if len(matches) != 1:
        raise ValueError(
            f"There is no column {name!r}. The columns are: {', '.join(map(repr, frame.columns[:40]))}."
        )
    return matches[0]


def _find_all(frame: pd.DataFrame, names: Iterable[str]) -> list[str]:
    parts = (part for name in names for part in ([name] if name in frame else name.split(",")))
    return list(dict.fromkeys(find_column(frame, part) for part in parts))


def _is_number(cell: object) -> bool:
    return isinstance(cell, int | float | np.number)


def numbers(frame: pd.DataFrame, name: str, advice: str = "") -> pd.Series:
    column = frame[name]
    if not pd.api.types.is_numeric_dtype(column):
        for line, cell in column.dropna().items():
            if not _is_number(cell):
                raise ValueError(
                    f"Column {name!r} holds {str(cell)[:60]!r} in row {line}, which is not a number.{advice}"
                )
    column = column.astype(float)
    if np.isinf(column).any():
        raise ValueError(f"Column {name!r} is infinite in row {np.isinf(column).idxmax()}.")
    return column


def _reason_to_skip(name: str, column: pd.Series) -> str | None:
    filled = column.dropna()
    if filled.empty:
        return "it is empty"
    if not pd.api.types.is_numeric_dtype(column):
        # A few words among numbers are a fault in a measurement, not a column of labels.
        return (
            f"it holds text or dates, such as {str(next(c for c in filled if not _is_number(c)))[:30]!r}"
            if np.mean([_is_number(c) for c in filled]) < 0.5
            else None
        )
    whole = bool((filled.astype(float) % 1 == 0).all())
    if whole and _DATE.fullmatch(name):
        return "it looks like dates (to use it, list it in --columns)"
    if (
        whole
        and (_IDENTIFIER.fullmatch(name) or re.match(r"(?i)unnamed", name))
        and (filled.is_unique or name.lower().endswith("id"))
    ):
        return "it looks like an identifier (to use it, list it in --columns)"
    return None


def select(frame: pd.DataFrame, options: Namespace) -> Selection:
    target, notes = find_column(frame, options.target), []
    while len(frame) and any(isinstance(cell, str) and _SUMMARY.fullmatch(cell) for cell in frame.iloc[-1]):
        notes.append(f"Left out row {frame.index[-1]}: it is a summary of the rows above.")
        frame = frame.iloc[:-1].infer_objects()
    weights, sigma = (name and find_column(frame, name) for name in (options.weights, options.sigma))
    taken = {target, weights, sigma, *_find_all(frame, options.exclude)}
    inputs = [
        name
        for name in (_find_all(frame, options.columns) if options.columns else frame)
        if name not in taken
    ]
    for name in [] if options.columns else list(inputs):
        if reason := _reason_to_skip(name, frame[name]):
            notes.append(f"Left out column {name!r}: {reason}.")
            inputs.remove(name)
    if not inputs:
        raise ValueError(" ".join(["No column of numbers is left as an input.", *notes]))
    advice = " Correct it, or leave the column out with --exclude."
    table = pd.DataFrame(
        {
            name: numbers(frame, name, advice * (name in inputs))
            for name in [*inputs, target, *filter(None, (weights, sigma))]
        }
    )
    missing = table.isna().any(axis=1)
    if missing.any():
        line = missing.idxmax()
        if not options.drop_missing:
            raise ValueError(
                f"Column {table.loc[line].isna().idxmax()!r} has a missing value in row {line} "
                f"({missing.sum()} row(s) have one). "
                "Pass --drop-missing to leave those rows out, or --exclude the column."
            )
        notes.append(
            f"Left out {missing.sum()} of {len(table)} rows for missing values, the first in row {line}."
        )
        table = table[~missing]
    if len(table) < 2:
        raise ValueError(f"The table has {len(table)} usable row(s); a fit needs at least 2.")
    return Selection(table[inputs], table[target], table.get(weights), table.get(sigma), notes)
