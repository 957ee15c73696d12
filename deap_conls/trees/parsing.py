"""Reads infix text into a tree. The text is never run as code."""

import json
import math
import re
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import NamedTuple, NoReturn

from deap import gp

from ..data.dates import TIME_UNITS
from ..data.derived import NAME, Derived, Elapsed, Filled, Indicator, Missing, PerLevel
from ..data.levels import Level, level_key, spelling
from .conditions import COMPARISONS, IF_ELSE
from .functions import Function, find_function
from .nodes import OPERATORS, Column, Constant, Node, Variable, operator_node
from .text import MAX_NESTING, MAX_NODES, POWER, PRODUCT, SIGN, SUM

MAX_CHARACTERS = 1_000_000

_TOKEN = re.compile(
    r"(?P<space>\s+)"
    r"|(?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)"
    rf"|(?P<name>{NAME})"
    r"|(?P<quoted>`(?:[^`]|``)*+`)"
    r'|(?P<label>"(?:[^"\\]|\\.)*+")'
    r"|(?P<symbol>\*\*|[=!<>]=|[-+*/^(),{}:<>\u2212\u00d7\u00b7])"
)
_SPELLINGS = {"^": "**", "\u2212": "-", "\u00d7": "*", "\u00b7": "*"}
_BINARY = {
    "+": ("add", SUM),
    "-": ("sub", SUM),
    "*": ("mul", PRODUCT),
    "/": ("div", PRODUCT),
    "**": ("pow", POWER),
}
_ALIASES = {
    "ln": "log",
    "arctan": "atan",
    "arcsin": "asin",
    "arccos": "acos",
    "Abs": "abs",
    "Min": "min",
    "Max": "max",
}


Levels = Mapping[str, Sequence[Level]]


class Hole(gp.Primitive):
    """A call of a name that is no function: in a template, a part to be searched."""

    def __init__(self, name: str, arity: int) -> None:
        super().__init__(name, [object] * arity, object)


class _Token(NamedTuple):
    kind: str  # a group of _TOKEN, the symbol itself, or "end"
    text: str
    position: int


class _Parser:
    def __init__(
        self,
        text: str,
        names: Sequence[str],
        closed: bool,
        functions: Mapping[str, Function],
        levels: Levels,
        holes: bool,
        zones: Mapping[str, str],
    ) -> None:
        self.text = text
        self.closed = closed
        self.functions = functions
        self.levels = levels
        self.holes = holes
        self.zones = zones
        self.positions = {name: i for i, name in enumerate(names)}
        self.tokens: list[_Token] = []
        self.after_brackets: set[int] = set()  # how many tokens are left after "(name"
        self.allows_equality = False  # in a condition, where `==` compares numbers and names no level
        position = 0
        while position < len(text):
            match = _TOKEN.match(text, position)
            if match is None:
                found = text[position]
                self.fail(
                    "This backtick is never closed" if found == "`" else f"Unexpected {found!r}", position
                )
            if match.lastgroup != "space":
                kind = _SPELLINGS.get(match[0], match[0]) if match.lastgroup == "symbol" else match.lastgroup
                self.tokens.append(_Token(str(kind), match[0], position))
            if len(self.tokens) > 4 * MAX_NODES:
                self.fail(f"The formula exceeds the limit of {MAX_NODES:,} nodes", position)
            position = match.end()
        self.tokens = [_Token("end", "", len(text)), *reversed(self.tokens)]

    def fail(self, problem: str, position: int) -> NoReturn:
        start = max(0, position - 40)
        excerpt = re.sub(r"\s", " ", self.text[start : position + 40])
        raise ValueError(f"{problem} at position {position + 1}:\n  {excerpt}\n  {' ' * (position - start)}^")

    def take(self, kind: str) -> bool:
        return self.tokens[-1].kind == kind and bool(self.tokens.pop())

    def expect(self, kind: str, expected: str) -> None:
        if not self.take(kind):
            self.unexpected(self.tokens[-1], expected)

    def unexpected(self, token: _Token, expected: str) -> NoReturn:
        found = "the end" if token.kind == "end" else repr(token.text[:40])
        self.fail(f"Expected {expected} but found {found}", token.position)

    def conditional(self, depth: int) -> list[Node]:
        """`a if condition else b`, or anything that binds more tightly."""
        first = self.comparison(("<", "<=", ">", ">="), depth)
        if not self.take_words("if"):
            return first
        condition = self.comparison(tuple(COMPARISONS), depth)
        if not self.take_words("else"):
            self.unexpected(self.tokens[-1], "an operator or 'else'")
        return [IF_ELSE, *condition, *first, *self.conditional(depth + 1)]

    def comparison(self, symbols: Sequence[str], depth: int) -> list[Node]:
        outer, self.allows_equality = self.allows_equality, "==" in symbols
        tree = self.expression(SUM, depth)
        if self.tokens[-1].kind in symbols:
            tree = [COMPARISONS[self.tokens.pop().kind], *tree, *self.expression(SUM, depth)]
            if self.tokens[-1].kind in symbols:
                self.fail(
                    "Comparisons cannot be chained; multiply them, as in (0 < x)*(x < 2),",
                    self.tokens[-1].position,
                )
        self.allows_equality = outer
        return tree

    def expression(self, weakest: int, depth: int) -> list[Node]:
        # Each level of a printed tree opens at most two levels here.
        if depth > 2 * MAX_NESTING + 2:
            self.fail(f"The formula exceeds the limit on depth of {MAX_NESTING}", self.tokens[-1].position)
        operands = self.operand(depth)
        operators = []
        while self.tokens[-1].kind in _BINARY and _BINARY[self.tokens[-1].kind][1] >= weakest:
            name, level = _BINARY[self.tokens.pop().kind]
            operators.append(OPERATORS[name])
            operands += self.expression(SIGN if level == POWER else level + 1, depth + 1)
        return operators[::-1] + operands

    def operand(self, depth: int) -> list[Node]:
        token = self.tokens.pop()
        if token.kind in ("-", "+"):
            return ([OPERATORS["neg"]] if token.kind == "-" else []) + self.expression(SIGN, depth + 1)
        if token.kind == "(":
            self.after_brackets.add(len(self.tokens) - 1)
            inner = self.conditional(depth + 1)
            self.expect(")", "an operator or ')'")
            return inner
        if token.kind == "number":
            self.tokens.append(token)
            return [Constant(self.number())]
        if token.kind == "name" and self.take("("):
            return self.call(token, depth)
        if token.kind == "label" and re.match(r'"[0-9]{4}-[0-9]{2}-[0-9]{2}', token.text):
            self.fail(
                f"A date is no number; count from it, as in (day in days since {token.text[:40]}) >= 0,",
                token.position,
            )
        if token.kind not in ("name", "quoted"):
            self.unexpected(token, "a number, a name or '('")
        name = token.text[1:-1].replace("``", "`") if token.kind == "quoted" else token.text
        if token.text == "pi" and "pi" not in self.positions:
            return [Constant(math.pi)]
        if self.closed and name not in self.positions:
            self.fail(
                f"Unknown column {name!r} (a name that is no plain word goes in `backticks`)", token.position
            )
        self.positions.setdefault(name, len(self.positions))
        name = self.derived(name) or name
        return [Variable(Column(self.positions.setdefault(name, len(self.positions)), name, name))]

    def derived(self, column: str) -> Derived | None:
        """The rule that follows a column's name, if any. All but the braces stand in brackets of their own."""
        if self.take("{"):
            numbers: dict[Level, float] = {}
            while not numbers or self.take(","):
                level = self.level()
                self.expect(":", "':'")
                numbers[level] = self.number()
            closing = self.tokens[-1]
            self.expect("}", "',' or '}'")
            if len({level if isinstance(level, str) else level_key(level) for level in numbers}) < len(
                numbers
            ):
                self.fail("A level is listed twice", closing.position)
            return PerLevel(column, numbers)
        known = self.levels.get(column)
        start = len(self.tokens)
        derived: Derived
        if not self.allows_equality and self.take("=="):
            level = self.level()
            derived = Missing(column, known) if level is None else Indicator(column, level, known)
        elif self.take_words("is", "missing"):
            derived = Missing(column, known)
        elif unit := next((unit for unit in TIME_UNITS if self.take_words("in", unit)), None):
            origin = self.date() if self.take_words("since") else None
            derived = Elapsed(column, unit, origin, self.zones.get(column))
        elif self.take_words("if", "known", "else"):
            derived = Filled(column, self.number())
        else:
            return None
        if start not in self.after_brackets or self.tokens[-1].kind != ")":
            self.fail(f"This needs brackets of its own, as in {derived[:60]},", self.tokens[-1].position)
        return derived

    def take_words(self, *words: str) -> bool:
        if [token.text for token in self.tokens[: -len(words) - 1 : -1]] != list(words):
            return False
        del self.tokens[-len(words) :]
        return True

    def date(self) -> str:
        token = self.tokens[-1]
        self.expect("label", 'a date such as "2024-01-31"')
        spelled = spelling(token.text[1:-1])
        try:
            datetime.strptime(spelled, "%Y-%m-%d %H:%M:%S" if " " in spelled else "%Y-%m-%d")
        except ValueError:
            self.fail('Expected a date such as "2024-01-31" or "2024-01-31 08:00:00"', token.position)
        return spelled

    def level(self) -> Level:
        if self.take_words("missing"):
            return None
        if self.tokens[-1].kind != "label":
            return self.number('a level in "quotes", or a number')
        token = self.tokens.pop()
        try:
            return json.loads(token.text, strict=False) or None
        except ValueError:
            self.fail("A backslash in a level must be doubled", token.position)

    def number(self, expected: str = "a number") -> float:
        sign = -1.0 if self.take("-") else 1.0
        token = self.tokens[-1]
        self.expect("number", expected)
        if not math.isfinite(float(token.text)):
            self.fail("This number is too large", token.position)
        return sign * float(token.text) + 0.0

    def call(self, token: _Token, depth: int) -> list[Node]:
        function = None
        try:
            function = self.functions.get(token.text) or find_function(_ALIASES.get(token.text, token.text))
        except ValueError:
            if not self.holes:
                self.fail(f"Unknown function {token.text!r} (define_function adds one)", token.position)
        arguments = [self.conditional(depth + 1)]
        while self.take(","):
            arguments.append(self.conditional(depth + 1))
        self.expect(")", "an operator, ',' or ')'")
        if function and len(arguments) != function.arity:
            self.fail(
                f"{token.text} takes {function.arity} argument(s), not {len(arguments)},", token.position
            )
        return [
            operator_node(function, None) if function else Hole(token.text, len(arguments)),
            *(node for argument in arguments for node in argument),
        ]


def parse(
    text: str,
    names: Sequence[str] = (),
    closed: bool = False,
    functions: Mapping[str, Function] | None = None,
    levels: Levels | None = None,
    holes: bool = False,
    zones: Mapping[str, str] | None = None,
) -> tuple[list[Node], tuple[str, ...]]:
    """The tree, and `names` followed by the text's derived inputs and other names. If `closed`, those are errors.

    `levels` and `zones` say by column what the text does not: the known levels, and the time zone of dates.
    """
    if not isinstance(text, str):
        raise TypeError(f"A formula is text, not {type(text).__name__}.")
    if len(text) > MAX_CHARACTERS:
        raise ValueError(f"The formula has {len(text):,} characters; the limit is {MAX_CHARACTERS:,}.")
    parser = _Parser(text, names, closed, functions or {}, levels or {}, holes, zones or {})
    tree = parser.conditional(0)
    parser.expect("end", "an operator")
    return tree, tuple(parser.positions)
