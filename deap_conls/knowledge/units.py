"""Physical units, read by pint, and the units that they give a formula's constants.

A unit is a vector of exponents over the units that the user named, such as kilometre and hour, so
that a constant's unit comes out in the user's own terms.
"""

import math
import re
from collections.abc import Mapping, Sequence
from functools import cache
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ..data.derived import PerLevel, is_measured, source_of
from ..trees.conditions import is_comparison
from ..trees.nodes import Constant, Node, Variable, subtree_end
from ..trees.structural_numbers import is_per_level

if TYPE_CHECKING:
    import pint

_LONGEST_UNIT = 100
_LARGEST_EXPONENT = 24
_ROUNDING = 1e-6  # an exponent below this is 0
_SUPERSCRIPTS = str.maketrans("⁰¹²³⁴⁵⁶⁷⁸⁹⁻", "0123456789-")
_POWERS = {"square": 2.0, "cube": 3.0, "sqrt": 0.5, "cbrt": 1 / 3}
_KEEPING_UNITS = ("add", "sub", "neg", "abs", "min", "max", "if_else")
_MOST_OPTIONS = 3
Exponents = tuple[float, ...]


@cache
def _registry() -> "pint.UnitRegistry":
    import pint

    return pint.UnitRegistry(autoconvert_offset_to_baseunit=False)


def _powers(unit: "pint.Unit") -> dict[str, float]:
    return {atom.removeprefix("delta_"): float(str(power)) for atom, power in unit._units.items()}


def _as_scientists_mean(text: str, owner: str) -> str:
    """pint would read `deg C` as degrees times coulombs, `J/kg K` with kelvin on top, and `Nm` as a count of yarn."""
    text = re.sub(r"(?:°|º|\bdeg(?:rees?|\.)?)[ _]*(?:([CF])(?:elsius|ahrenheit)?)\b", r"deg\1", text)
    text = re.sub(r"(?:°|º|\bdeg)[ _]*K\b", "K", text)
    # A level on a logarithmic scale is a plain number.
    text = re.sub(r"\b(?:dB[A-Za-z]*|decibels?|Np|nepers?)\b", "dimensionless", text)
    text = re.sub(r"(?<=[⁰¹²³⁴⁵⁶⁷⁸⁹])(?=[^\W\d⁰¹²³⁴⁵⁶⁷⁸⁹])", " ", text)
    text = re.sub(r"(?<![A-Za-z])([kMm]?N)m\b", r"\1·m", text)
    if re.search(r"/\s*\(?mK\b", text) and text.lstrip().startswith(("W", "mW", "kW")):
        raise ValueError(
            f"The unit {text!r} of {owner} reads as per millikelvin. For per metre and kelvin, write W/(m K)."
        )
    factor = r"[^\s/*·⋅()]+"
    return re.sub(rf"/\s*({factor}(?:[\s·⋅]+{factor})+)", r"/(\1)", text).replace("·", "*").replace("⋅", "*")


def parse_unit(text: object, owner: str) -> "pint.Unit":
    """pint works out the arithmetic in a unit, so powers of powers are refused before it sees them."""
    if not isinstance(text, str) or len(text) > _LONGEST_UNIT:
        raise ValueError(
            f"The unit of {owner} must be text of at most {_LONGEST_UNIT} characters, such as 'km/h'."
        )
    plain = re.sub(
        "[⁰¹²³⁴⁵⁶⁷⁸⁹⁻]+",
        lambda match: f"**{match[0].translate(_SUPERSCRIPTS)}",
        _as_scientists_mean(text, owner),
    ).replace("^", "**")
    without_exponents = re.sub(
        r"\*\*\s*(?:[-+]?[0-9.]{1,4}|\([-+]?[0-9.]{1,4}(?:/[0-9]{1,2})?\))(?![0-9.]|\s*\*\*)", "", plain
    )
    try:
        if "**" in without_exponents or re.search(
            r"(?<![^\W\d])(?<!_)(?:[0-9]{2}|[02-9])", without_exponents
        ):
            raise ValueError("it has a number that is no plain exponent")
        unit = _registry().parse_units("" if plain.strip() in ("1", "-") else plain)
        if any(abs(power) > _LARGEST_EXPONENT for power in _powers(unit).values()):
            raise ValueError("an exponent is too large")
        if any(getattr(_registry()._units.get(atom), "is_logarithmic", False) for atom in _powers(unit)):
            raise ValueError("a logarithmic unit is a plain number, so write 1")
    except Exception as error:  # pint's parser fails in many ways
        raise ValueError(f"Unknown unit {text!r} for {owner}: {error}") from error
    return unit


def is_arbitrary(text: object) -> bool:
    return isinstance(text, str) and bool(
        re.fullmatch(r"(?i)\s*(a\.\s?u\.?|arb(\.|itrary)?\s*(u\.?|units?)?)\s*", text)
    )


class Assignment(NamedTuple):
    dimensional: int  # how many constants have a dimension
    units: tuple[tuple[int, Exponents], ...]  # by position in the tree


class Units:
    """Columns without a unit, and a target without one, agree with anything."""

    def __init__(self, units: Mapping[str, str], target_unit: str | None) -> None:
        parsed = {
            name: parse_unit(text, f"column {name!r}")
            for name, text in units.items()
            if not is_arbitrary(text)
        }
        target = (
            None
            if target_unit is None or is_arbitrary(target_unit)
            else parse_unit(target_unit, "the target")
        )
        every = [*parsed.values(), *([] if target is None else [target])]
        self._atoms = list(dict.fromkeys(atom for unit in every for atom in _powers(unit)))
        bases = [_registry().Quantity(1.0, _as_difference(atom)).to_base_units() for atom in self._atoms]
        kinds = sorted({kind for base in bases for kind in base.dimensionality})
        # A row for each dimension, and a last one for the logarithm of the size in SI units.
        self._in_si = np.array(
            [[*(base.dimensionality[kind] for kind in kinds), math.log(base.magnitude)] for base in bases]
        )
        self._in_si = self._in_si.reshape(len(bases), len(kinds) + 1).T
        self.columns = {name: self._exponents(unit) for name, unit in parsed.items()}
        self.target = None if target is None else self._exponents(target)
        self.zeros = {name: _absolute_zero(unit) for name, unit in parsed.items()}
        self.target_zero = 0.0 if target is None else _absolute_zero(target)

    def _exponents(self, unit: "pint.Unit") -> Exponents:
        return tuple(_powers(unit).get(atom, 0.0) for atom in self._atoms)

    def dimensions(self, unit: Exponents) -> np.ndarray:
        return self._in_si[:-1] @ unit

    def size(self, unit: Exponents) -> float:
        """In SI units."""
        return math.exp(self._in_si[-1] @ unit)

    def text(self, unit: Exponents) -> str:
        if np.abs(self._in_si @ unit).max(initial=0) < _ROUNDING:
            return "1"
        powers = {
            _as_difference(atom): round(power, 6)
            for atom, power in zip(self._atoms, unit, strict=True)
            if abs(power) > _ROUNDING
        }
        return f"{_registry().Unit(_registry().UnitsContainer(powers)):~C}"

    def assign(self, tree: Sequence[Node]) -> Assignment | None:
        """Units for the constants, as few of them dimensional as it finds. None if the units cannot agree."""
        solver = _Solver(self, tree)
        wanted = solver.options(0) if self.target is None else [self.target]
        return min(filter(None, (solver.solve(0, unit) for unit in wanted)), default=None)


def _as_difference(atom: str) -> str:
    return f"delta_{atom}" if f"delta_{atom}" in _registry() else atom


def _absolute_zero(unit: "pint.Unit") -> float:
    """What to add to a reading, as on the Celsius scale, to make it proportional to the quantity."""
    zero, one = (_registry().Quantity(reading, unit).to_base_units().magnitude for reading in (0.0, 1.0))
    return round(zero / (one - zero), 9)


def _combined(a: Exponents, b: Exponents, factor: float) -> Exponents:
    return tuple(round(x + factor * y, 9) + 0.0 for x, y in zip(a, b, strict=True))


class _Solver:
    """Passes the wanted unit down the tree. A product passes what one factor lacks on to the other."""

    def __init__(self, units: Units, tree: Sequence[Node]) -> None:
        self.units = units
        self.tree = tree
        self.none = (0.0,) * len(units._atoms)
        self.options = cache(self._options)
        self.solve = cache(self._solve)

    def _children(self, position: int) -> list[int]:
        children = [position + 1]
        while len(children) < self.tree[position].arity:
            children.append(subtree_end(self.tree, children[-1]))
        return children

    def _power(self, position: int) -> float | None:
        """The exponent, if the node is a power with a constant one other than 0."""
        node = self.tree[position]
        last = self.tree[self._children(position)[-1]]
        if node.name == "pow" and type(last) is Constant:
            return last.number or None
        return _POWERS.get(node.name)

    def _own_unit(self, node: Node) -> Exponents | None:
        if type(node) is Constant or isinstance(node.column.name, PerLevel):
            return None
        return (
            self.units.columns.get(source_of(node.column.name))
            if is_measured(node.column.name)
            else self.none
        )

    def _options(self, position: int) -> list[Exponents]:
        """The units that a subtree has if few of its constants have any."""
        node = self.tree[position]
        if not node.arity:
            return [self._own_unit(node) or self.none]
        below = [self.options(child) for child in self._children(position)]
        if node.name in _KEEPING_UNITS:
            found = [unit for options in below[-2:] for unit in options]  # a condition has none to keep
        elif node.name in ("mul", "div"):
            found = [_combined(a, b, 1 if node.name == "mul" else -1) for a in below[0] for b in below[1]]
        else:
            power = self._power(position)
            found = [_combined(self.none, unit, power) for unit in below[0]] if power else [self.none]
        return list(dict.fromkeys(found))[:_MOST_OPTIONS]

    def _solve(self, position: int, wanted: Exponents) -> Assignment | None:
        node = self.tree[position]
        units = self.units
        if not node.arity:
            if (own := self._own_unit(node)) is not None:
                agrees = np.abs(units._in_si @ _combined(own, wanted, -1)).max() < _ROUNDING
                return Assignment(0, ()) if agrees else None
            if not is_per_level(node) and (isinstance(node, Variable) or node.number == 0):
                return Assignment(0, ())  # 0 is the same in any unit
            has_dimension = np.abs(units.dimensions(wanted)).max(initial=0) > _ROUNDING
            return Assignment(1 if has_dimension else 0, ((position, wanted),))
        children = self._children(position)
        first, last = children[0], children[-1]
        if node.name in _KEEPING_UNITS:
            splits = [[self.none, wanted, wanted][-len(children) :]]  # a condition is a plain number
        elif node.name in ("mul", "div"):
            sign = 1 if node.name == "mul" else -1
            splits = [[_combined(wanted, b, -sign), b] for b in self.options(last)]
            splits += [[a, _combined(self.none, _combined(wanted, a, -1), sign)] for a in self.options(first)]
        elif power := self._power(position):
            splits = [[_combined(self.none, wanted, 1 / power), self.none][: len(children)]]
        elif np.abs(units._in_si @ wanted).max() < _ROUNDING:
            # A comparison is a plain number, and its sides may have any unit that they share.
            shared = self.options(first) + self.options(last) if is_comparison(node) else [self.none]
            splits = [[unit] * len(children) for unit in shared]
        else:
            return None
        results = []
        for split in splits:
            parts = list(filter(None, map(self.solve, children, split)))
            if len(parts) == len(children):
                results.append(
                    Assignment(sum(p.dimensional for p in parts), tuple(u for p in parts for u in p.units))
                )
        if node.name == "log" and not results and (inner := self.solve(first, self.options(first)[0])):
            # The logarithm of a quantity is that of its ratio to one of its own units, which is a hidden constant.
            return inner._replace(dimensional=inner.dimensional + 1)
        return min(results, default=None)
