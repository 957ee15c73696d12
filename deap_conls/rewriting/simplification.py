"""`Model.simplify`: the shortest of several forms that computes the same."""

import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import sympy

from ..data.tables import Table
from ..fitting.criterion import count_parameters
from ..fitting.refitting import holding
from ..runtime.deadline import finishes_within
from ..trees.evaluation import evaluate
from ..trees.functions import BUILT_IN
from ..trees.nodes import Constant, Node, Variable, fold
from ..trees.text import as_written, is_whole
from .folding import Nodes, folded_forms, reading_effort
from .pruning import Pruner
from .symbolic import from_sympy

# Past these lengths, sympy's searches seldom end in time or gain anything.
_SYMPY_STEPS: tuple[tuple[Callable[[Any], Any], int], ...] = (
    (lambda expression: expression, 400),
    (sympy.factor, 60),
    (sympy.simplify, 40),
)
_PROBES = 200


@dataclass(frozen=True)
class Simplification:
    """What `simplify` did. The errors are NMSEs on the given rows, and None without rows."""

    length_before: int
    length_after: int
    nmse_before: float | None
    nmse_after: float | None
    pruned: int
    snapped: tuple[tuple[float, float], ...]
    timed_out: bool
    warning: str | None

    def __str__(self) -> str:
        parts = [f"length {self.length_before} -> {self.length_after}"]
        if self.nmse_before is not None:
            parts.append(f"NMSE {self.nmse_before:.4g} -> {self.nmse_after:.4g}")
        parts += [f"pruned {self.pruned} time(s)"] * bool(self.pruned)
        parts += [f"snapped {old:.6g} to {new:.6g}" for old, new in self.snapped]
        return "; ".join(parts + [self.warning or ""] * bool(self.warning))


def _agreement_test(
    tree: Nodes, box: Mapping[int, tuple[float, float] | None], table: Table | None
) -> Callable[[Nodes], bool]:
    """Compares on the data, or else in the training ranges, or else near 0 and near the tree's numbers."""
    rng = np.random.default_rng(0)
    numbers = [sign * node.number for node in tree if type(node) is Constant for sign in (1, -1)] or [0.0]
    columns, rows = {}, 3 * _PROBES if table is None else min(len(table.y), 20_000)
    for position, span in box.items():
        if table is not None:
            columns[position] = table.X[:rows, position]
        elif span is not None:
            columns[position] = rng.uniform(*span, rows)
        else:
            centres = np.concatenate([np.zeros(_PROBES), np.full(_PROBES, 1.6), rng.choice(numbers, _PROBES)])
            columns[position] = centres + rng.uniform(-1.5, 1.5, rows)
    expected = evaluate(tree, columns, rows)
    finite, domain = np.isfinite(expected), slice(2 * _PROBES if table is None else None)
    with np.errstate(all="ignore"):
        # Where the last digits of the input move the value, those of the arithmetic may as well.
        nudged = evaluate(
            tree, {p: c * (1 + 1e-12 * rng.uniform(0.5, 1, rows)) for p, c in columns.items()}, rows
        )
        typical = np.median(np.abs(expected[finite])) if finite.any() else 0.0
        slack = np.nan_to_num(1e-11 * (np.abs(expected) + typical) + np.abs(nudged - expected))

    def agrees(candidate: Nodes) -> bool:
        values = evaluate(candidate, columns, rows)
        with np.errstate(all="ignore"):
            close = np.abs(values - expected) <= slack
        return bool(close[finite].all() and not np.isfinite(values[domain][np.isnan(expected[domain])]).any())

    return agrees


def _sympy_form(tree: Nodes, positive: set[int], step: Callable[[Any], Any]) -> list[Node]:
    # Fitted numbers become symbols, which keeps their digits and keeps sympy's arithmetic small.
    symbols: dict[Node, sympy.Expr] = {}
    opaque = {
        node.name: node.function
        for node in tree
        if node.arity and (node.name not in BUILT_IN or node.name in ("aq", "cbrt", "min", "max"))
    }

    def leaf(node: Node) -> sympy.Expr:
        if type(node) is Constant and is_whole(node.number) and abs(node.number) <= 64:
            return sympy.Integer(int(node.number))
        is_positive = node.column.position in positive if isinstance(node, Variable) else node.number > 0
        return symbols.setdefault(
            node, sympy.Symbol(f"s{len(symbols)}", real=True, positive=is_positive or None)
        )

    def branch(node: Node, *arguments: sympy.Expr) -> sympy.Expr:
        if node.name in opaque:
            return sympy.Function(node.name, real=True)(*arguments)
        return node.function.expression.xreplace(dict(zip(node.function.arguments, arguments, strict=True)))

    result = step(fold(tree, leaf, branch))
    return from_sympy(result, {symbol: node for node, symbol in symbols.items()}, opaque)


def simplify(
    tree: Nodes,
    ranges: Mapping[str, tuple[float, float]],
    table: Table | None,
    prune: bool,
    snap: bool,
    tolerance: float,
    timeout: float,
) -> tuple[Sequence[Node], Simplification]:
    deadline = time.monotonic() + timeout
    box = {node.column.position: ranges.get(node.column.name) for node in tree if isinstance(node, Variable)}
    positive = {position for position, span in box.items() if span and span[0] > 0}
    best, refused = [tree], []

    def shorten(start: Nodes, steps: Sequence[tuple[Callable[[Any], Any], int]]) -> None:
        agrees = _agreement_test(start, box, table)

        def offer(candidate: Sequence[Node]) -> None:
            for form in folded_forms(candidate, positive):
                if reading_effort(form)[0] < reading_effort(best[0])[0]:
                    if agrees(form):
                        best[0] = form
                    else:
                        refused.append(form)

        offer(start)
        for step, longest in steps:
            if 3 < len(best[0]) <= longest:
                # sympy gives up in many ways, and then the other forms stand.
                with suppress(Exception):
                    offer(_sympy_form(best[0], positive, step))

    tidied, timed_out = None, False
    if table is not None and np.isfinite(evaluate(tree, table.X.T, len(table.y))).all():
        pruner = Pruner(table, tolerance)
        folded = pruner.settle(tree, 0).tree
        refitted = pruner.settle(pruner.refitter.fit(holding(folded, lambda _: False), 50)[0])
        # Simple numbers move only if the rows call for it.
        tidied = pruner.tidy(
            min(pruner.settle(folded), refitted, key=lambda t: t.score), prune, snap, deadline
        )
        best[0], timed_out = pruner.polish(tidied.tree), tidied.timed_out
    elif table is not None:
        raise ValueError(
            "The model is not finite on every row, so it cannot be refitted; simplify it without data."
        )
    start = best[0]
    timed_out |= not finishes_within(deadline - time.monotonic(), lambda: shorten(start, _SYMPY_STEPS))
    result, warning = as_written(best[0]), None
    if timed_out:
        outcome = "the model is unchanged" if result == tree else "this is the shortest form found by then"
        warning = f"simplify ran out of time after {timeout:g} s; {outcome}"
    elif refused and result == tree:
        warning = "the shorter forms did not compute the same values; the model is unchanged"
    before, after = (
        None if table is None else table.nmse(evaluate(t, table.X.T, len(table.y))) for t in (tree, result)
    )
    pruned, snapped = (tidied.pruned, tidied.snapped) if tidied else (0, ())
    return result, Simplification(len(tree), len(result), before, after, pruned, snapped, timed_out, warning)


def factored(tree: Nodes, positive: set[int], timeout: float) -> Sequence[Node]:
    """sympy's factorization of a small tree whose numbers are simple; otherwise the tree."""
    results: list[Sequence[Node]] = [tree]

    def factor() -> None:
        with suppress(Exception):
            results.append(as_written(_sympy_form(tree, positive, sympy.factor)))

    if 12 < len(tree) <= 70 and count_parameters(tree) <= 1 and timeout > 0:
        finishes_within(timeout, factor)
    return results[-1]
