"""PGE's expansion rules. Each makes one change to one sum of a form, at any depth.

A new part starts from fixed values: neutral ones where there are any, as in exp(0*x), so that the
child begins where its parent ended, and otherwise ones on the scale of its column.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import combinations_with_replacement

import numpy as np

from ...rewriting.algebra import BRACKET, CALL, VARIABLE, Atom, Monomial, Sum
from .forms import call, is_fitted, monomial_shape, times, variable

_MAX_NESTING = 2
_NEARLY_ZERO = 1e-6
_FREQUENCIES = np.arange(1, 65) * math.pi / 2  # in radians across a column's range
_COLUMNS_WITH_KEPT_WAVES = 32
_HANDLED = ("add", "sub", "mul", "div", "neg", "square", "cube", "sqrt", "pow", "exp", "log", "sin", "cos")
Factor = tuple[Atom, float]


def _power(position: int, exponent: float = 1.0) -> Factor:
    return variable(position), exponent


def _product(*factors: Factor) -> Sum:
    return ((factors, 1.0),)


def _line(position: int, slope: float, offset: float | None = None, power: float = 1.0) -> Sum:
    monomial: Monomial = (_power(position, power),)
    term = monomial, slope
    return (term,) if offset is None else (term, ((), offset))


def _called(name: str, *arguments: Sum) -> Factor:
    return call(name, *arguments), 1.0


def _bracket(inner: Sum, exponent: float) -> Factor:
    return (BRACKET, 0, (inner,)), exponent


class Rules:
    def __init__(self, X: np.ndarray, glanced: np.ndarray, arities: Mapping[str, int]) -> None:
        """`glanced` has the rows of X that residuals will be given for."""
        self.glanced, self.arities = glanced, arities
        self.low, self.high = X.min(axis=0), X.max(axis=0)
        self.size = np.abs(X).mean(axis=0)
        self.has = arities.__contains__
        self.wave = next((name for name in ("sin", "cos") if name in arities), None)
        self.columns: Sequence[int] = ()
        self.powers: list[tuple[Factor, float]] = []
        self.neutral: list[Factor] = []
        self.calls: list[Factor] = []
        self.waves = lru_cache(_COLUMNS_WITH_KEPT_WAVES)(self._waves)

    def _waves(self, column: int) -> np.ndarray:
        span = self.high[column] - self.low[column]
        return np.exp(-1j * np.outer(_FREQUENCIES / span, self.glanced[:, column]))

    def focus(self, columns: Sequence[int], residuals: np.ndarray) -> None:
        """Prepare the parts that these columns offer to a form with these residuals."""
        self.columns, self.powers, self.neutral, self.calls = columns, [], [], []
        for v in columns:
            size, low, span = float(self.size[v]), float(self.low[v]), float(self.high[v] - self.low[v])
            self.powers.append((_power(v), size))
            if self.has("div"):
                self.neutral.append(_bracket(_line(v, 0.0, 1.0), -1.0))
                self.calls.append(_bracket(_line(v, 1 / span, 0.5 - low / span), -1.0))
                if low * self.high[v] > 0:
                    self.powers.append((_power(v, -1.0), 1 / size))
                else:
                    self.calls.append(_bracket(_line(v, size**-2, 1.0, 2.0), -1.0))
            if self.has("exp"):
                self.neutral.append(_called("exp", _line(v, 0.0)))
                reach = max(span, size / 100)
                self.calls += [_called("exp", _line(v, slope / reach)) for slope in (-4.0, 2.0)]
            if self.has("log"):
                self.calls.append(_called("log", _line(v, 1.0, 0.0 if low > 0 else span / 2 - low)))
                self.calls.append(_called("log", _line(v, 1.0, 0.0 if low < 0 else size**2, 2.0)))
            if self.has("sqrt"):
                self.calls.append(_bracket(_line(v, 1.0, 0.0 if low > 0 else span / 10 - low), 0.5))
            if self.wave:
                waves = self.waves(v) @ residuals
                k = int(np.abs(waves).argmax())
                phase = float(np.angle(waves[k])) + (math.pi / 2 if self.wave == "sin" else 0)
                starts = [
                    (float(_FREQUENCIES[k]) / span, phase),
                    *([(1.0, 0.0), (1.0, math.pi / 2)] if 0.5 < span < 50 else []),
                ]
                self.calls += [_called(self.wave, _line(v, *start)) for start in starts]
            for name, arity in self.arities.items():
                if name not in _HANDLED and arity == 1:
                    self.calls += [
                        _called(name, _line(v, slope, 0.0)) for slope in (1.0, 0.5 / max(size, span))
                    ]
                elif name not in _HANDLED and arity == 2:
                    self.calls += [_called(name, _line(v, 1.0), _line(other, 1.0)) for other in columns]

    def expand(self, form: Sum, depth: int = 0) -> Iterator[Sum]:
        present = {monomial_shape(monomial) for monomial, _ in form}

        def is_new(monomial: Monomial) -> bool:
            return bool(
                any(a[2] or is_fitted(e) for a, e in monomial) or monomial_shape(monomial) not in present
            )

        for monomial in filter(is_new, self._new_terms(form, depth)):
            yield (*form, (monomial, 0.0 if any(m for m, _ in form) else 1.0))
        for i, (monomial, coefficient) in enumerate(form):
            before, after = form[:i], form[i + 1 :]
            if any(m for m, _ in before + after) and (monomial or depth):
                yield before + after
            if monomial or (depth and len(form) > 1):
                for changed, size in self._changes(monomial, depth):
                    if is_new(changed) and (changed or any(m for m, _ in before + after)):
                        yield (*before, (changed, coefficient / size), *after)
        if len(form) > 1 and self.has("mul"):
            for (atom, exponent), size in self.powers:
                yield tuple((times(m, atom, exponent), c / size) for m, c in form)
            if depth == 0 and any(m for m, _ in form):
                yield from (_product(_bracket(form, 1.0), factor) for factor in self.neutral)

    def _new_terms(self, form: Sum, depth: int) -> Iterator[Monomial]:
        if depth:
            yield ()
        yield from ((factor,) for factor, _ in self.powers)
        if depth < _MAX_NESTING:
            yield from ((factor,) for factor in self.calls if depth == 0 or factor[0][1] == "exp")
        if self.has("mul"):
            for a, b in combinations_with_replacement(self.columns, 2):
                if depth == 0 or a == b:
                    yield times((_power(a),), *_power(b))
            for monomial, _ in form:
                if monomial:
                    yield from (times(monomial, *factor) for factor, _ in self.powers)

    def _changes(self, monomial: Monomial, depth: int) -> Iterator[tuple[Monomial, float]]:
        """Each changed monomial, and roughly how many times larger it is."""
        if self.has("mul"):
            yield from ((times(monomial, *factor), size) for factor, size in self.powers)
            if depth < _MAX_NESTING:
                yield from (((*monomial, factor), 1.0) for factor in self.neutral)
            if depth == 0:
                yield from (((*monomial, f), 1.0) for f in self.calls if f[0][0] == CALL and f[0][1] != "exp")
            if self.has("pow"):
                used = {atom for atom, _ in monomial}
                for v in self.columns:
                    if self.low[v] > 0 and variable(v) not in used:
                        yield (*monomial, _power(v, _NEARLY_ZERO)), 1.0
        for j, (atom, exponent) in enumerate(monomial):
            for factors in self._factor_changes(atom, exponent, depth):
                yield (*monomial[:j], *factors, *monomial[j + 1 :]), 1.0

    def _factor_changes(self, atom: Atom, exponent: float, depth: int) -> Iterator[tuple[Factor, ...]]:
        kind, key, arguments = atom
        if is_fitted(exponent):
            nearest = round(2 * exponent) / 2
            yield ((atom, nearest),) if nearest else ()
        elif self.has("pow") and (kind == BRACKET or (kind == VARIABLE and self.low[key] > 0)):
            yield ((atom, exponent + _NEARLY_ZERO),)
        if kind == VARIABLE:
            if depth < _MAX_NESTING and not is_fitted(exponent):
                own = _line(key, 1.0)
                slopes = (0.0,) if self.low[key] > 0 else (1.0, -1.0)
                yield (_bracket((*own, ((), 0.0)), exponent),)
                for other in self.columns:
                    if other == key:
                        continue
                    for slope in slopes:
                        yield (_bracket(own + _line(other, slope), exponent),)
            return
        yield ()
        if key != "exp" and not is_fitted(exponent):
            for changed in (2 * exponent, exponent / 2):
                if abs(changed) in ((0.5, 1, 2) if self.has("sqrt") else (1, 2)):
                    yield ((atom, changed),)
        for k, argument in enumerate(arguments):
            for inner in self.expand(argument, depth + 1):
                if kind != BRACKET or len(inner) > 1:
                    expanded: Atom = kind, key, (*arguments[:k], inner, *arguments[k + 1 :])
                    yield ((expanded, exponent),)
