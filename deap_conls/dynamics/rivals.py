"""The distinct systems that the trajectories cannot rule out, and their probabilities."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import sympy

from ..fitting.criterion import probabilities_of
from ..search.finishing.rivals import GAIN_OF_A_SHOWN_TERM, TEMPERATURE
from .system import System

_LISTED = 3


class Rival(NamedTuple):
    system: System
    parameters: int
    nats: float  # of the trajectories
    score: float


def terms_in(system: System) -> set[tuple[str, sympy.Expr]]:
    """Without their numbers, and the same for any spelling."""
    number = sympy.Symbol("a number")
    terms = set()
    for state, model in system.items():
        for term in sympy.Add.make_args(sympy.expand_mul(model.to_sympy())):
            rest = term.as_coeff_Mul()[1]
            terms.add((state, rest.xreplace(dict.fromkeys(rest.atoms(sympy.Float), number))))
    return terms


def with_probabilities(candidates: Iterable[Rival]) -> list[tuple[Rival, float]]:
    """Of candidates that are best first, those that are not an earlier one with terms that the rows do not show."""
    kept: list[tuple[Rival, set[tuple[str, sympy.Expr]]]] = []
    for rival in candidates:
        own = terms_in(rival.system)
        if not any(
            terms == own or (terms < own and better.nats - rival.nats < GAIN_OF_A_SHOWN_TERM)
            for better, terms in kept
        ):
            kept.append((rival, own))
    probabilities = probabilities_of([rival.score / TEMPERATURE for rival, _ in kept])
    return [(rival, p) for (rival, _), p in zip(kept, probabilities.tolist(), strict=True)]


def in_one_line(system: System, specification: str = "") -> str:
    return format(system, specification).replace("\n", "; ")


def rival_lines(rivals: Sequence[tuple[Rival, float]]) -> list[str]:
    """Nothing if no other system is in the running."""
    lines = [f"  {p:4.0%}  {in_one_line(rival.system, '.3')}" for rival, p in rivals[:_LISTED] if p >= 0.01]
    return ["The likeliest systems, of those that were found:", *lines] if len(lines) > 1 else []
