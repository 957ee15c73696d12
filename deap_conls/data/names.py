"""Column names as people type them: in another letter case, or without the unit that the header has."""

import re
import unicodedata
import warnings
from collections.abc import Collection, Iterable

# As in "v [km/h]", "k (bulk) [W/(m K)]" and "v (km/h)".
_UNIT_IN_HEADER = re.compile(r"(.*?)\s*(?:\[([^\[\]]*)\]|\(((?:[^()]|\([^()]*\))*)\))")
# The pattern takes quadratic time, so a longer header counts as having no unit.
_LONGEST_HEADER_WITH_UNIT = 300


def composed(text: str) -> str:
    """Some systems store an accent apart from its letter, which looks the same and compares as different."""
    return unicodedata.normalize("NFC", text)


def folded(name: str) -> str:
    """A name without its letter case and spacing."""
    return " ".join(composed(name).casefold().split())


def split_unit(header: str) -> tuple[str, str | None]:
    """The name, and the unit in the brackets at its end."""
    parts = _UNIT_IN_HEADER.fullmatch(header) if len(header) < _LONGEST_HEADER_WITH_UNIT else None
    return (parts[1], parts[2] or parts[3]) if parts else (header, None)


def name_of_a_lone_array(names: Collection[str]) -> str:
    """Formulas with these names call it x, unless they have x0, as they would for an array of several columns."""
    if "x" in names and "x0" in names:
        warnings.warn(
            'The array is taken as x0, and x as a constant to fit. If x is the data, pass it as {"x": values}.',
            stacklevel=4,
        )
    return "x0" if "x0" in names else "x"


def columns_meant(names: Iterable[str], columns: Collection[str]) -> dict[str, str]:
    """Those names of a formula that stand for a column with a unit. Warns of one that differs only in its case."""
    names = list(names)
    meant: dict[str, str] = {}
    unused = [column for column in columns if column not in names]
    for name in (name for name in names if name not in columns):
        if len(same := [column for column in unused if split_unit(column)[0] == name]) > 1:
            raise ValueError(
                f"{name} may be any of {', '.join(map(repr, same))}. Write the whole name in `backticks`."
            )
        if same:
            meant[name] = same[0]
    for name in (name for name in names if name not in columns and name not in meant):
        for column in unused:
            if column not in meant.values() and folded(split_unit(column)[0]) == folded(name):
                warnings.warn(
                    f"{name} is taken as a constant to fit. If you meant the column {column!r}, spell it so.",
                    stacklevel=4,
                )
    return meant
