"""The flags that say what the user knows, as the estimator's arguments."""

import re
from argparse import Namespace
from collections.abc import Collection, Iterator, Sequence

from ..data.names import folded, split_unit
from ..data.table_files import TableFile
from ..fitting.likelihoods import Loss
from ..runtime.storage import Json
from ..trees.text import quote
from .columns import find_column, find_columns
from .selection import Selection

_DIRECTIONS = {"1": 1, "+1": 1, "up": 1, "-1": -1, "down": -1}
# A name that is not called. Texts in quotes and numbers are matched first, so that nothing within them is a name.
_NAME = re.compile(r'`[^`]*`|"[^"]*"|\d[\w.]*|([^\W\d]\w*)\b(?!\s*\()')


def _number(text: str, flag: str) -> float | None:
    try:
        return None if text.strip().lower() in ("", "none") else float(text)
    except ValueError:
        raise ValueError(f"{flag} takes numbers, and {text!r} is none.") from None


def _pairs(entries: Sequence[str], data: Selection, flag: str, example: str) -> Iterator[tuple[str, str]]:
    for entry in entries:
        name, equals, value = entry.rpartition("=")
        if not equals:
            raise ValueError(f"{flag} takes entries such as {example}, and not {entry!r}.")
        yield find_column(data.X.assign(**{str(data.y.name): 0}), name), value.strip()


def _span(text: str, flag: str) -> tuple[float | None, float | None]:
    low, colon, high = text.partition(":")
    if not colon:
        raise ValueError(f"{flag} takes a range such as 0:50, or 0: for no upper limit, and not {text!r}.")
    return _number(low, flag), _number(high, flag)


def _units(entries: Sequence[str], data: Selection, file: TableFile) -> dict[str, str]:
    """Those of the file, unless the flag names others."""
    # The brackets of a computed target, such as log(p), hold no unit.
    names, row_of_units = [name for name in (*data.X, str(data.y.name)) if name in file.frame], file.units
    units = {name: unit for name in names if (unit := split_unit(name)[1])}
    for name in (name for name in names if name in row_of_units):
        before, bracketed = split_unit(row_of_units[name])
        units[name] = bracketed if bracketed and not before else row_of_units[name]
    units |= dict(_pairs(entries, data, "--units", "v=km/h"))
    if not units:
        raise ValueError(
            "--units found none in the file. Write headers such as 'v [km/h]', add a row of units, or pass v=km/h."
        )
    return units


def with_column_names(formula: str, columns: Collection[str]) -> str:
    """The formula with each name that is a column in another letter case spelled as that column."""
    names = {match[1] or match[0].strip("`") for match in _NAME.finditer(formula)}
    bare = {column: split_unit(column)[0] for column in columns}
    unused = [column for column in columns if not names & {column, bare[column]}]

    def respelled(match: re.Match[str]) -> str:
        name = match[1] or ""
        same = [column for column in unused if name and folded(bare[column]) == folded(name)]
        if not same or name in bare.values():
            return match[0]
        # Beside columns that are spelled exactly, a letter may well be a constant, as K is beside a column k.
        if len(same) > 1 or (len(name) == 1 and len(unused) < len(columns)):
            raise ValueError(
                f"{name} in {formula!r} may be a constant or the column {same[0]!r}. "
                "Spell the column as the file does, or give the constant another name."
            )
        return quote(same[0])

    return _NAME.sub(respelled, formula)


def loss_of(options: Namespace) -> Loss | None:
    if options.quantile is None:
        return options.loss
    if options.loss not in (None, "quantile"):
        raise ValueError(f"--quantile cannot go with --loss {options.loss}.")
    return ("quantile", options.quantile)


def knowledge_of(options: Namespace, data: Selection, file: TableFile) -> Json:
    units = {} if options.units is None else _units(options.units, data, file)
    target_unit = units.pop(str(data.y.name), None)
    points = []
    for point in options.known_point:
        where, _, value = point.rpartition(":")
        pairs = _pairs(where.split(","), data, "--known-point", "t=0:1.5")
        points.append(
            ({name: _number(text, "--known-point") for name, text in pairs}, _number(value, "--known-point"))
        )
    arguments = {
        "group": options.group and find_column(data.X, options.group),
        "time": options.time and find_column(data.X, options.time),
        "template": options.template and with_column_names(options.template, list(data.X)),
        "units": units,
        "target_unit": options.target_unit or target_unit,
        "monotonic": {
            name: _DIRECTIONS.get(sign, sign)
            for name, sign in _pairs(options.monotonic, data, "--monotonic", "x=up")
        },
        "target_bounds": options.target_bounds and _span(options.target_bounds, "--target-bounds"),
        "domain": {
            name: _span(span, "--domain") for name, span in _pairs(options.domain, data, "--domain", "x=0:50")
        },
        "known_points": points,
        "required": find_columns(data.X, options.required),
    }
    return {name: value or None for name, value in arguments.items()}
