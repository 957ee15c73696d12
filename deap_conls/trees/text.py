"""A tree as infix text, which the parser reads back to the same tree."""

import math
from collections import deque
from collections.abc import Mapping, Sequence

import numpy as np

from ..data.derived import Derived, number_text, quoted_name
from .conditions import GUARDED, IF_ELSE, RELATIONS, shortest_conditional
from .functions import BUILT_IN
from .nodes import OPERATORS, Constant, Node, Variable, fold
from .thresholds import jumps_in, side_of

MAX_NODES = 20_000
MAX_NESTING = 60
# Two pieces meet at a place if they cross within this share of the column's range, or else of the place.
NEARBY, _NEARBY_WITHOUT_RANGE = 1e-4, 1e-5

Spans = Mapping[int, tuple[float, float] | None]  # the range of each input, by its position

# How tightly each kind of expression binds. EQUALITY is for `==` and `!=`, which only a condition may have.
CONDITIONAL, EQUALITY, COMPARISON, SUM, PRODUCT, SIGN, POWER, ATOM = range(8)
INFIX = {"add": (" + ", SUM), "sub": (" - ", SUM), "mul": ("*", PRODUCT), "div": ("/", PRODUCT)}
_ADD, _SUB, _MUL, _NEG = (OPERATORS[name] for name in ("add", "sub", "mul", "neg"))


def quote(name: str, digits: int | None = None) -> str:
    """An input as it stands in a formula."""
    return name.shown(digits) if isinstance(name, Derived) else quoted_name(name, force=name in BUILT_IN)


def is_whole(number: float) -> bool:
    return number.is_integer() and abs(number) < 1e15


# Prefix order grows at both ends, and lists would make a long sum take quadratic time.
_Spelled = deque[Node]


def _first_factor(tree: _Spelled) -> int:
    return next(i for i, node in enumerate(tree) if not node.arity or node.name not in ("mul", "div"))


def _is_negative(tree: _Spelled) -> bool:
    node = tree[_first_factor(tree)]
    return node.name == "neg" if node.arity else type(node) is Constant and node.number < 0


def _negated(tree: _Spelled) -> _Spelled:
    i = _first_factor(tree)
    if isinstance(tree[i], Constant):
        tree[i] = Constant(0.0 - tree[i].number)
    elif tree[i].arity and tree[i].name == "neg":
        del tree[i]
    else:
        tree.insert(i, _NEG)
    return tree


def _spell_leaf(leaf: Node) -> _Spelled:
    if not math.isfinite(leaf.number):
        raise ValueError(f"A formula's numbers must be finite, and this one holds {leaf.number}.")
    if type(leaf) is Constant:
        return deque([Constant(leaf.number + 0.0) if leaf.fixed or not leaf.number else leaf])
    plain = leaf if leaf.fixed else Variable(leaf.column)
    return deque([plain] if leaf.weight == 1 else [_MUL, Constant(leaf.weight + 0.0), plain])


def _spell_branch(node: Node, first: _Spelled, *others: _Spelled) -> _Spelled:
    if node.name == "neg":
        return _negated(first)
    if node.name in ("add", "sub") and _is_negative(others[0]):
        node = _SUB if node.name == "add" else _ADD
        others = (_negated(others[0]),)
    elif node.name == "pow" and type(others[0][0]) is Constant and others[0][0].number in (2, 3):
        node = OPERATORS["square" if others[0][0].number == 2 else "cube"]
        others = ()
    first.appendleft(node)
    for other in others:
        first += other
    return deque(shortest_conditional(list(first))) if node.arity == 3 and node == IF_ELSE else first


class _Written(tuple[Node, ...]):
    """Marks a tree that needs no second look."""

    __slots__ = ()


def as_written(tree: Sequence[Node]) -> tuple[Node, ...]:
    """The tree as its text shows it: weights are products, and `a + -2*x` is `a - 2*x`."""
    if type(tree) is _Written:
        return tree
    if len(tree) <= MAX_NODES:
        tree = fold(tree, _spell_leaf, _spell_branch)
    if len(tree) > MAX_NODES:
        raise ValueError(f"The formula has {len(tree):,} nodes; the limit is {MAX_NODES:,}.")
    if len(tree) > MAX_NESTING and (nesting := fold(tree, lambda _: (0, ATOM), _nesting)[0]) > MAX_NESTING:
        raise ValueError(f"The formula is nested {nesting} deep; the limit on depth is {MAX_NESTING}.")
    return _Written(tree)


def _nesting(node: Node, *children: tuple[int, int]) -> tuple[int, int]:
    # A chain such as a + b - c is one level, however long it is.
    level = INFIX[node.name][1] if node.name in INFIX else ATOM
    depths = [depth + 1 for depth, _ in children]
    if level != ATOM and children[0][1] == level:
        depths[0] -= 1
    return max(depths), level


def digits_of_places(
    tree: Sequence[Node], digits: int | None, spans: Spans | None = None
) -> dict[float, int | None]:
    """A jump's place is never rounded, which would move rows to the other side.

    Where two pieces meet there is no jump, and the digits are those of the column's range: 1977 does not become 1980.
    """

    def values(piece: Sequence[Node], column: int, x: np.ndarray) -> np.ndarray:
        def leaf(node: Node) -> np.ndarray:
            if not isinstance(node, Variable):
                return np.full(2, node.number)
            # Any value will do for the other columns, if it is no special one.
            return x if node.column.position == column else np.full(2, math.log(node.column.position + 5))

        return fold(piece, leaf, lambda node, *arguments: node.function(*arguments))

    places: dict[float, int | None] = {}
    for jump in jumps_in(tree) if digits else ():
        place, span = tree[jump.number].number, (spans or {}).get(jump.column)
        width = span[1] - span[0] if span else 0.0
        x = place + np.array([0, NEARBY * width or _NEARBY_WITHOUT_RANGE * place])
        with np.errstate(all="ignore"):
            at_place, nearby = np.subtract(
                *(values(side_of(tree, jump, s), jump.column, x) for s in (True, False))
            )
            if not abs(at_place) <= abs(nearby - at_place):
                places[place] = None
            elif digits and place:
                # Without a range, it keeps its whole part.
                unit = math.floor(math.log10(width)) + 1 - digits if width else 0
                places.setdefault(place, min(max(digits, math.floor(math.log10(abs(place))) + 1 - unit), 17))
    return places


def without_factors_of_one(tree: Sequence[Node], digits: int) -> list[Node]:
    """Rounded to three digits, 1.0002*x is x."""
    plain = list(tree)
    for i in reversed(range(len(plain) - 2)):
        factor = plain[i + 1]
        if plain[i] == _MUL and type(factor) is Constant and number_text(abs(factor.number), digits) == "1":
            plain[i : i + 2] = [_NEG] if factor.number < 0 else []
    return plain


def format_tree(
    tree: Sequence[Node],
    digits: int | None = None,
    spell_pi: bool = True,
    aliases: Mapping[str, str] | None = None,
    spans: Spans | None = None,
) -> str:
    """The text of a tree that is `as_written`. With `digits`, its numbers are rounded."""
    places = digits_of_places(tree, digits, spans)
    tree = without_factors_of_one(tree, digits) if digits else tree

    def leaf(node: Node) -> tuple[str, int]:
        if isinstance(node, Variable):
            return (aliases or {}).get(node.column.name) or quote(node.column.name, digits), ATOM
        size = abs(node.number)
        text = "pi" if size == math.pi and spell_pi else number_text(size, places.get(node.number, digits))
        return ("-" + text, SIGN) if node.number < 0 else (text, ATOM)

    return _at_least(CONDITIONAL, fold(tree, leaf, _format_branch))


def _at_least(level: int, child: tuple[str, int]) -> str:
    # In brackets, `x == 2` would be read as a level of the category x.
    text, own = (f"1 if {child[0]} else 0", CONDITIONAL) if child[1] == EQUALITY else child
    return text if own >= level else f"({text})"


def _format_conditional(
    condition: tuple[str, int], first: tuple[str, int], second: tuple[str, int]
) -> tuple[str, int]:
    test = condition[0] if condition[1] in (EQUALITY, COMPARISON) else f"{_at_least(SUM, condition)} != 0"
    return f"{_at_least(SUM, first)} if {test} else {_at_least(CONDITIONAL, second)}", CONDITIONAL


def _format_branch(node: Node, *children: tuple[str, int]) -> tuple[str, int]:
    if node.name in INFIX:
        symbol, level = INFIX[node.name]
        right = _at_least(PRODUCT if level == SUM else POWER, children[1])
        return _at_least(level, children[0]) + symbol + right, level
    if node.name == "neg":
        return "-" + _at_least(POWER, children[0]), SIGN
    if node.name in ("square", "cube", "pow"):
        exponent = {"square": "2", "cube": "3"}.get(node.name) or _at_least(ATOM, children[1])
        return f"{_at_least(ATOM, children[0])}**{exponent}", POWER
    function = getattr(node, "function", None)  # a template's hole has none
    if function in RELATIONS:
        symbol = RELATIONS[function]
        text = f" {symbol} ".join(_at_least(SUM, child) for child in children)
        return text, EQUALITY if symbol in ("==", "!=") else COMPARISON
    if function is IF_ELSE.function:
        return _format_conditional(*children)
    if function in GUARDED:

        def leaf(part: Node) -> tuple[str, int]:
            return (
                children[part.column.position] if isinstance(part, Variable) else (f"{part.number:g}", ATOM)
            )

        return fold(GUARDED[function], leaf, _format_branch)
    return f"{node.name}({', '.join(_at_least(CONDITIONAL, child) for child in children)})", ATOM
