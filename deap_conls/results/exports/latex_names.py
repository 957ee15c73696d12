"""Column names and levels in LaTeX's math mode, where they stay text."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence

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


def as_text(name: str) -> str:
    return r"\mathrm{" + "".join(map(_character, name)) + "}"


def _as_symbol(name: str) -> str:
    match = re.fullmatch(r"([A-Za-z]+)(?:_?([0-9]+)|_([A-Za-z0-9]+))?", name)
    # A column called pi or e must not look like the number.
    if match is None or name in ("pi", "e") or (len(match[1]) > 1 and match[1] not in _GREEK):
        return as_text(name)
    subscript = match[2] or match[3]
    return ("\\" if match[1] in _GREEK else "") + match[1] + (f"_{{{subscript}}}" if subscript else "")


def symbols_for(names: Sequence[str]) -> dict[str, str]:
    """Names that would look alike as symbols, such as x1 and x_1, stay text."""
    shown = {name: _as_symbol(name) for name in names}
    counts = Counter(shown.values())
    return {name: text if counts[text] == 1 else as_text(name) for name, text in shown.items()}
