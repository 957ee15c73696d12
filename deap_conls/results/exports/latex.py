"""LaTeX for math mode, in the order of the printed text. Column names stay text."""

import math
import re
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

import sympy

from ...data.derived import Derived, Elapsed, Filled, Indicator, PerLevel, number_text, source_of
from ...data.levels import Level
from ...trees.conditions import GUARDED, IF_ELSE, RELATIONS
from ...trees.functions import with_all_digits
from ...trees.nodes import Node, Variable, fold
from ...trees.text import ATOM, POWER, PRODUCT, SIGN, SUM, Spans, digits_of_places, without_factors_of_one
from .latex_names import as_text, symbols_for

_NAMED = {"log": r"\ln", "atan": r"\arctan", "asin": r"\arcsin"} | {
    name: "\\" + name for name in ("sin", "cos", "tan", "tanh", "min", "max")
}
_RELATIONS = {"<": "<", "<=": r"\le", ">": ">", ">=": r"\ge", "==": "=", "!=": r"\ne"}
_AFTER = {"<": r"\le", r"\le": "<"}  # x < a fails where a <= x
_ENCLOSED = {"sqrt": r"\sqrt{%s}", "cbrt": r"\sqrt[3]{%s}", "abs": r"\left|%s\right|"}


class _Part(NamedTuple):
    text: str
    level: int
    relation: tuple[str, ...] = ()  # of a comparison: its left side, its sign and its right side
    cases: tuple[tuple[str, tuple[str, ...]], ...] = ()  # of a conditional: each value, with its relation


def _bracketed(text: str) -> str:
    return rf"\left({text}\right)"


def _at_least(level: int, part: _Part) -> str:
    return part.text if part.level >= level else _bracketed(part.text)


def _by_cases(cases: tuple[tuple[str, tuple[str, ...]], ...]) -> _Part:
    """A chain of conditionals is one brace. Where they step along one quantity, each case has its interval."""
    rows = [rf"{cases[0][0]} & \text{{if }} {' '.join(cases[0][1])}"]
    for (_, before), (value, relation) in pairwise(cases[:-1]):
        if before[0] == relation[0] and before[1] in _AFTER and relation[1] in _AFTER:
            rows.append(rf"{value} & \text{{if }} {before[2]} {_AFTER[before[1]]} {' '.join(relation)}")
        else:
            rows.append(rf"{value} & \text{{else if }} {' '.join(relation)}")
    body = r" \\ ".join([*rows, rf"{cases[-1][0]} & \text{{otherwise}}"])
    return _Part(rf"\begin{{cases}} {body} \end{{cases}}", SUM, cases=cases)


def latex_number(number: float, digits: int | None) -> str:
    return _with_power_of_ten(number_text(number, digits))


def _with_power_of_ten(text: str) -> str:
    mantissa, _, exponent = text.partition("e")
    return f"{mantissa} \\cdot 10^{{{int(exponent)}}}" if exponent else mantissa


class _Writer:
    def __init__(
        self, variables: Sequence[str], digits: int | None, places: Mapping[float, int | None]
    ) -> None:
        self.symbols = symbols_for(variables)
        self.digits = digits
        self.places = places
        # Words side by side would read as one word.
        self.always_dot = any(text.startswith(r"\mathrm") for text in self.symbols.values())

    def leaf(self, node: Node) -> _Part:
        if isinstance(node, Variable):
            name = node.column.name
            return _Part(self._derived(name) if isinstance(name, Derived) else self.symbols[name], ATOM)
        digits = self.places.get(node.number, self.digits)
        text = r"\pi" if abs(node.number) == math.pi else latex_number(abs(node.number), digits)
        level = PRODUCT if r"\cdot" in text else ATOM
        return _Part("-" + text, min(level, SIGN)) if node.number < 0 else _Part(text, level)

    def _derived(self, name: Derived) -> str:
        """Iverson's brackets stand for 1 where what is in them is true, and otherwise for 0."""
        symbol = self.symbols[source_of(name)]
        if isinstance(name, Filled):
            return _bracketed(rf"{symbol} \text{{ if known, else }} {latex_number(name.number, self.digits)}")
        if isinstance(name, Elapsed):
            since = f" since {name.origin}" if name.origin else ""
            return _bracketed(rf"{symbol} \text{{ in {name.unit}{since}}}")
        if isinstance(name, PerLevel):
            cases = (
                f"{latex_number(number, self.digits)} & {self._condition(symbol, level)}"
                for level, number in name.numbers.items()
            )
            return _bracketed(r"\begin{array}{ll}" + r" \\ ".join(cases) + r"\end{array}")
        return rf"\left[{self._condition(symbol, name.level if isinstance(name, Indicator) else None)}\right]"

    def _condition(self, symbol: str, level: Level) -> str:
        if level is None:
            return rf"{symbol} \text{{ is missing}}"
        return f"{symbol} = {as_text(level) if isinstance(level, str) else latex_number(level, None)}"

    def branch(self, node: Node, *parts: _Part) -> _Part:
        name = node.name
        first, last = parts[0], parts[-1]
        if name in ("add", "sub"):
            right = _bracketed(last.text) if last.text[0] == "-" else _at_least(PRODUCT, last)
            return _Part(f"{first.text} {'+' if name == 'add' else '-'} {right}", SUM)
        if name == "mul":
            return self._product(first, last)
        if name == "div":
            sign = "-" if first.text[0] == "-" and first.level > SUM else ""
            return _Part(rf"{sign}\frac{{{first.text.removeprefix(sign)}}}{{{last.text}}}", PRODUCT)
        if name == "neg":
            return _Part(
                "-" + (_bracketed(first.text) if first.text[0] == "-" else _at_least(PRODUCT, first)), PRODUCT
            )
        if name in ("square", "cube", "pow"):
            exponent = {"square": "2", "cube": "3"}.get(name, last.text)
            return _Part(f"{_at_least(ATOM, first)}^{{{exponent}}}", POWER)
        if name == "exp":
            return _Part(f"e^{{{first.text}}}", POWER)
        if name in _ENCLOSED:
            return _Part(_ENCLOSED[name] % first.text, ATOM if name == "abs" else POWER)
        if name in _NAMED:
            return _Part(_NAMED[name] + _bracketed(", ".join(part.text for part in parts)), POWER)
        if node.function in RELATIONS:
            relation = first.text, _RELATIONS[RELATIONS[node.function]], last.text
            return _Part(rf"\left[{' '.join(relation)}\right]", ATOM, relation)
        if node == IF_ELSE:
            case = parts[1].text, first.relation or (first.text, r"\ne", "0")
            return _by_cases((case, *(last.cases or [(last.text, ())])))
        if node.function in GUARDED:

            def leaf(part: Node) -> _Part:
                return parts[part.column.position] if isinstance(part, Variable) else self.leaf(part)

            return fold(GUARDED[node.function], leaf, self.branch)
        return self._by_definition(node, parts)

    def _product(self, first: _Part, last: _Part) -> _Part:
        left = _at_least(PRODUCT, first)
        right = _bracketed(last.text) if last.text[0] == "-" else _at_least(PRODUCT, last)
        # Side by side, digits would merge, 2\frac{1}{3} is a mixed number, and x(a + b) is a call.
        is_call = right.startswith(r"\left") and not re.fullmatch(r"-?[0-9.]+", left[-30:])
        needs_dot = right[0].isdigit() or right.startswith(r"\frac") or is_call or self.always_dot
        return _Part(left + (r" \cdot " if needs_dot else " ") + right, PRODUCT)

    def _by_definition(self, node: Node, parts: Sequence[_Part]) -> _Part:
        function = node.function
        expression = with_all_digits(function.expression)
        # A call has brackets of its own.
        operands = {
            argument
            for term in sympy.preorder_traversal(sympy.Tuple(expression))
            if not term.is_Function or isinstance(term, sympy.Mod | sympy.factorial)
            for argument in term.args
        }
        names = {
            symbol: _at_least(ATOM, part) if symbol in operands else part.text
            for symbol, part in zip(function.arguments, parts, strict=True)
        }
        options = {"ln_notation": True, "inv_trig_style": "full", "mul_symbol": "dot"}
        is_sum = expression.is_Add or expression.has(sympy.Piecewise)
        return _Part(sympy.latex(expression, symbol_names=names, **options), SUM if is_sum else PRODUCT)


def to_latex(
    tree: Sequence[Node], variables: Sequence[str], digits: int | None, spans: Spans | None = None
) -> str:
    writer = _Writer(variables, digits, digits_of_places(tree, digits, spans))
    return fold(without_factors_of_one(tree, digits) if digits else tree, writer.leaf, writer.branch).text


def constants_table(constants: Mapping[str, tuple[str, str]]) -> str:
    """A tabular environment, from each name's rounded value and error."""

    def cell(text: str) -> str:
        return "$" + {"inf": r"\infty", "": "0"}.get(text, _with_power_of_ten(text)) + "$"

    symbols = symbols_for(list(constants))
    rows = [
        f"${symbols[name]}$ & {cell(value)} & {cell(error)} \\\\"
        for name, (value, error) in constants.items()
    ]
    head = [r"\begin{tabular}{lrr}", r"Constant & Value & Standard error \\", r"\hline"]
    return "\n".join([*head, *rows, r"\end{tabular}"])
