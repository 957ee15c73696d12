"""Numbers for people to read: as many digits as their errors support."""

import math
from collections.abc import Sequence
from html import escape

import numpy as np

from ..trees.evaluation import evaluate
from ..trees.nodes import Constant, Node
from ..trees.text import Spans, digits_of_places
from ..trees.thresholds import jumps_in, side_of

# Past this many digits, the error is that of the arithmetic.
_MOST_DIGITS = 12
_VISIBLE_JUMP = 0.01  # as a share of a curve's size, which is what three digits resolve


class Text(str):
    """Text that shows as it is, in a terminal and in a notebook."""

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        return f'<pre class="tex2jax_ignore mathjax_ignore">{escape(self)}</pre>'


def with_error(value: float, error: float) -> tuple[str, str]:
    """The error to two digits, and the value to the same place. An error below rounding is left empty.

    >>> with_error(6.12345, 0.0234), with_error(1234567.0, 8912.0)
    (('6.123', '0.023'), ('1.2346e+06', '8.9e+03'))
    """
    if not math.isfinite(error):
        return f"{value:.4g}", "inf"
    if error <= abs(value) * 10.0**-_MOST_DIGITS:
        return f"{value:.{_MOST_DIGITS}g}", ""
    place = math.floor(math.log10(float(f"{error:.1e}"))) - 1
    if -7 <= place <= 1 and abs(value) < 1e7:
        return f"{round(value, -place):.{max(-place, 0)}f}", f"{round(error, -place):.{max(-place, 0)}f}"
    digits = max(math.floor(math.log10(abs(value) or error)) - place, 0)
    return f"{value:.{digits}e}", f"{error:.1e}"


def rounded_to(tree: Sequence[Node], digits: int, spans: Spans | None = None) -> list[Node]:
    places = digits_of_places(tree, digits, spans)
    return [
        Constant(float(f"{node.number:.{places.get(node.number, digits) or 17}g}"))
        if type(node) is Constant and abs(node.number) != math.pi
        else node
        for node in tree
    ]


def digits_needed(tree: Sequence[Node], spans: Spans, least: int, noise: float) -> int:
    """The fewest at which rounding moves the curve by no more than the noise, or than a reader expects of `least` digits.

    No noise excuses a visible jump between pieces that met.
    """
    if not all(spans.values()):
        return least
    rng = np.random.default_rng(0)
    columns = {position: rng.uniform(*span, 200) for position, span in spans.items() if span}
    exact = evaluate(tree, columns, 200)
    if not (is_finite := np.isfinite(exact)).any():
        return least
    size = 2 * exact[is_finite].std() or np.abs(exact[is_finite]).max()
    expected = 10.0 ** (1 - least) * size

    kinks = digits_of_places(tree, least, spans)
    joins = [jump for jump in jumps_in(tree) if kinks.get(tree[jump.number].number, least)]

    def is_enough(digits: int) -> bool:
        rounded = rounded_to(tree, digits, spans)
        for jump in joins:
            at_place = columns | {jump.column: np.full(200, rounded[jump.number].number)}
            below, above = (evaluate(side_of(rounded, jump, side), at_place, 200) for side in (True, False))
            if np.mean(np.abs(below - above)) > max(expected, _VISIBLE_JUMP * size):
                return False
        changes = (evaluate(rounded, columns, 200) - exact)[is_finite]
        return bool(np.sqrt(np.mean(changes**2)) <= max(expected, noise))

    return next((digits for digits in range(least, 17) if is_enough(digits)), 17)
