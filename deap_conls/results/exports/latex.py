"""LaTeX for math mode, in which column names stay text."""

import re
import unicodedata
from collections.abc import Sequence
from typing import Any

import sympy
from sympy.printing.latex import LatexPrinter

from ...trees.nodes import Node
from ...rewriting.symbolic import to_sympy

_LOWER = "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau upsilon phi chi psi omega"
_GREEK = {*_LOWER.split(), *"Gamma Delta Theta Lambda Xi Pi Sigma Upsilon Phi Psi Omega".split()}
_ESCAPES = {c: "\\" + c for c in "%$#&_{} "} | {
    "\\": r"\backslash ",
    "^": r"\wedge ",
    "~": r"\sim ",
    "<": "{<}",
    ">": "{>}",
    "-": r"\text{-}",
    "\u00b0": r"{}^\circ ",
    "\u00b2": "{}^2",
    "\u00b3": "{}^3",
    "\u00b5": r"\mu ",
}


def _character(character: str) -> str:
    if character in _ESCAPES or not character.isprintable():
        return _ESCAPES.get(character, r"\ ")
    if character.isascii():
        return character
    words = unicodedata.name(character, "").replace("LAMDA", "LAMBDA").split()
    if (
        len(words) == 4
        and words[0] == "GREEK"
        and (letter := words[3].lower() if words[1] == "SMALL" else words[3].title()) in _GREEK
    ):
        return f"\\{letter} "
    return f"\\text{{{character}}}"


def _as_text(name: str) -> str:
    return r"\mathrm{" + "".join(map(_character, name)) + "}"


def _as_symbol(name: str) -> str:
    match = re.fullmatch(r"([A-Za-z]+)(?:_?([0-9]+)|_([A-Za-z0-9]+))?", name)
    # A column called pi or e must not look like the number.
    if match is None or name in ("pi", "e") or (len(match[1]) > 1 and match[1] not in _GREEK):
        return _as_text(name)
    subscript = match[2] or match[3]
    return ("\\" if match[1] in _GREEK else "") + match[1] + (f"_{{{subscript}}}" if subscript else "")


class _Printer(LatexPrinter):
    digits: int | None = None

    def _print_Float(self, number: Any) -> str:
        text = repr(float(number)) if self.digits is None else f"{float(number):.{self.digits}g}"
        mantissa, _, exponent = text.partition("e")
        return f"{mantissa} \\cdot 10^{{{int(exponent)}}}" if exponent else mantissa

    def _print_Pow(self, e: Any) -> str:
        # The root sign would suggest that a negative base is allowed.
        if e.exp.is_Rational and abs(e.exp.p) == 1 and e.exp.q > 2:
            return f"{self.parenthesize(e.base, 1000, strict=True)}^{{{e.exp}}}"
        return super()._print_Pow(e)


def to_latex(tree: Sequence[Node], variables: Sequence[str], digits: int | None) -> str:
    shown = [_as_symbol(name) for name in variables]
    symbols = {name: sympy.Symbol(f"v{i:05}") for i, name in enumerate(variables)}
    names = {
        symbols[name]: text if shown.count(text) == 1 else _as_text(name)
        for name, text in zip(variables, shown, strict=True)
    }
    wordy = any(text.startswith(r"\mathrm") for text in names.values())
    printer = _Printer(
        {
            "symbol_names": names,
            "ln_notation": True,
            "inv_trig_style": "full",
            "mul_symbol": "dot" if wordy else None,
        }
    )
    printer.digits = digits
    return printer.doprint(to_sympy(tree, symbols))
