"""Grows formulas by small generic shapes: added, multiplied in, or wrapped around a part.

A move's worth is read off the residuals before any fit. Every start of a shape is projected, with
all of the formula's present constants, on the residuals, and only the best moves are fitted.
"""

import heapq
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import combinations

import numpy as np

from ...data.derived import is_measured
from ...fitting.forms.regression import Form, unit_columns
from ...fitting.likelihoods import Likelihood, Relative
from ...fitting.task import Candidate, Task
from ...rewriting.simplifier import Simplifier
from ...runtime.budget import Budget, Stop
from ...trees.building import Expression, call, fixed, variable_of
from ...trees.nodes import Constant, Node, Nodes, Variable, subtree_end
from ...trees.structural_numbers import holding, summands
from ..deterministic.enumeration import most_relevant_columns
from ..noise_choice import is_systematic
from ..pool import Pool
from .shapes import Shape, shapes_of, waves_of

_ROWS = 600
_MOST_COLUMNS, _MOST_COLUMNS_IN_PAIRS = 6, 3
_FITTED_MOVES = 20
_BEAM = 4
_FEW_ROWS = 12
_NEARLY_EXACT = 1e-20
_LONGEST_TREE = 56
_STEPS = 25
# In evaluations, by their time beside a fit in evolution.
_COST_OF_A_MOVE = 6
# From the formulas found so far, those to go on from.
_Start = Callable[[list[Candidate]], list[Candidate]]


class _ShapeSearch:
    def __init__(self, task: Task) -> None:
        assert task.space is not None
        self.task, self.functions = task, task.space.pset.mapping.keys()
        self.wave = next((name for name in ("sin", "cos") if name in self.functions), None)
        self.arguments = [
            (a, u) for a in self._arguments() if np.isfinite(u := task.predict(a.tree)).all() and np.ptp(u)
        ]
        shapes = [(a, shape) for a, u in self.arguments for shape in shapes_of(a, u, self.functions)]
        self.shapes, self.of_plain_columns = (
            [shape for _, shape in shapes],
            {id(s) for a, s in shapes if len(a.tree) == 1},
        )

    def _arguments(self) -> Iterator[Expression]:
        table = self.task.table
        columns = most_relevant_columns(table.X, table.y, _MOST_COLUMNS)
        columns = [c for c in columns if is_measured(table.names[c]) and len(np.unique(table.X[:, c])) > 3]
        plain = [variable_of(table.names, column) for column in columns]
        yield from plain
        for x, (low, high) in (
            zip(plain, table.box[columns], strict=True) if len(plain) <= _MOST_COLUMNS_IN_PAIRS else ()
        ):
            if "log" in self.functions and 0 < 20 * low < high:
                yield call("log", x)
            if "div" in self.functions and low > 0:
                yield x**-1
            if "square" in self.functions and abs(low) < 0.5 * abs(high):
                yield x**2
        for a, b in combinations(plain, 2) if len(plain) <= _MOST_COLUMNS_IN_PAIRS else ():
            yield from (a * b, a / b, b / a) if "div" in self.functions else (a * b,)

    def moves(self, tree: Nodes) -> list[list[Node]]:
        task, whole = self.task, Expression(tree)
        _, residuals, roots = task.data.weigh(task.predict(tree))
        numbers = [i for i, node in enumerate(holding(tree)) if type(node) is Constant and not node.fixed]
        slopes = Form(tree, {i: k for k, i in enumerate(numbers)}).jacobian(
            np.array([tree[i].number for i in numbers]), task.table.X
        )
        basis = np.linalg.qr(
            unit_columns(np.column_stack([slopes, np.ones(len(roots))]) * roots[:, None])[0]
        )[0]
        residuals = residuals - basis @ (basis.T @ residuals)
        ranked: list[tuple[float, int, Shape, int, float, slice | None]] = []
        for span in (None, *_terms(tree)):
            carrier = roots if span is None else roots * task.predict(tree[span])
            carrier = carrier / (size := float(np.abs(carrier).max()) or 1.0)
            waves = [
                wave
                for a, u in self.arguments
                if self.wave
                for wave in waves_of(a, u, residuals * carrier, self.wave)
            ]
            for shape in (*self.shapes, *waves):
                products = shape.values @ (np.column_stack([residuals, basis]) * carrier[:, None])
                norms = shape.values**2 @ carrier**2
                free = norms - np.sum(products[:, 1:] ** 2, axis=1)
                gains = np.nan_to_num(
                    np.where(free > 1e-12 * norms, products[:, 0] ** 2 / free, 0.0), posinf=0.0
                )
                if gains[best := int(gains.argmax())] > 0:
                    ranked.append(
                        (
                            gains[best],
                            len(ranked),
                            shape,
                            best,
                            float(products[best, 0] / free[best] / size),
                            span,
                        )
                    )
        moves = []
        # Adding a shape of a plain column is the cheapest move to state, so the best few are always fitted.
        plain = [entry for entry in ranked if entry[5] is None and id(entry[2]) in self.of_plain_columns]
        chosen = {
            entry[1]: entry for entry in (*heapq.nlargest(_FITTED_MOVES, ranked), *heapq.nlargest(6, plain))
        }
        for _, _, shape, start, weight, span in chosen.values():
            built = shape.build(start)
            if span is None:
                moves.append(self._with_linear_constants(whole + weight * built))
                continue
            typical = float(np.abs(shape.values[start]).mean())
            for factor in (weight * built + 1.0, (1 / typical) * built):
                moves.append(
                    [*tree[: span.start], *(Expression(tree[span]) * factor).tree, *tree[span.stop :]]
                )
        return [move for move in (*moves, *self._wraps(tree)) if len(move) <= _LONGEST_TREE]

    def _with_linear_constants(self, formula: Expression) -> list[Node]:
        return (
            formula.tree
            if any(type(formula.tree[i]) is Constant for i in summands(formula.tree))
            else (formula + 1e-300).tree
        )

    def _wraps(self, tree: Nodes) -> Iterator[list[Node]]:
        """A part goes into a shape that starts out nearly straight, so that the formula loses nothing."""
        parts = [i + 1 for i, node in enumerate(tree) if node.name in ("exp", "sin", "cos", "log", "sqrt")]
        parts += [i for i, node in enumerate(tree) if node.name == "exp"]
        parts += [subtree_end(tree, i + 1) for i, node in enumerate(tree) if node.name == "div"]
        parts += [i for i, node in enumerate(tree) if isinstance(node, Variable)] + [
            span.start for span in _terms(tree)
        ]
        for start in list(dict.fromkeys(parts))[:8]:
            end = subtree_end(tree, start)
            part, values = Expression(tree[start:end]), self.task.predict(tree[start:end])
            if not (0 < (size := float(np.abs(values).max())) < math.inf and np.ptp(values)):
                continue
            wrapped = [
                fixed(1.0) / (fixed(1.0) / part + 0.05 / size)
                if values.min() * values.max() > 0
                else part / (0.05 / size * part + fixed(1.0)),
                -2.5 * size * (call("exp", -0.4 / size * part) - 1.0),
            ]
            wrapped += [1.25 * size * call("sin", 0.8 / size * part)]
            if values.min() >= 0 or values.max() <= 0:
                sign = math.copysign(1.0, float(values.sum()))
                wrapped.append(
                    call("pow", part, 1.001) if sign > 0 else -1.0 * call("pow", -1.0 * part, 1.001)
                )
            for shape in wrapped:
                if all(
                    node.name in (*self.functions, "add", "sub", "mul") for node in shape.tree if node.arity
                ):
                    yield [*tree[:start], *shape.tree, *tree[end:]]


def _terms(tree: Sequence[Node]) -> list[slice]:
    spans = [slice(start, subtree_end(tree, start)) for start in summands(tree)]
    return [span for span in spans if any(isinstance(node, Variable) for node in tree[span])][:4]


def _next_beam(rows: Task, fitted: list[tuple[list[Node], float]], seen: set[str]) -> list[list[Node]]:
    """The best by the criterion, and those that would be if there were few rows.

    On precise data a contrived first step beats a plain one by many nats, and still leads nowhere.
    """
    beam: list[list[Node]] = []
    for share, places in ((min(1.0, _FEW_ROWS / rows.table.count), _BEAM - 1), (1.0, _BEAM)):

        def score(entry: tuple[list[Node], float], share: float = share) -> float:
            return rows.rough_score(entry[0], 1.0) + share * rows.data.nats(max(entry[1], rows.floor.least))

        for tree, misfit in sorted(fitted, key=score):
            if len(beam) < places and (key := f"{misfit:.3g}") not in seen:
                seen.add(key)
                beam.append(tree)
    return beam


def _terms_of_best(rows: Task, candidates: list[Candidate]) -> list[Candidate]:
    """A move on one of these swaps the other terms for a new shape."""
    best = min(candidates, key=lambda candidate: candidate.score).tree if candidates else ()
    spans = _terms(best) if best else []
    return [rows.judge(best[span]) for span in spans] if len(spans) > 1 else []


def _grow(rows: Task, starts: Sequence[tuple[_Start, int]], budget: Budget) -> list[Nodes]:
    """A beam search from each set of formulas in turn, to its depth."""
    search, simplifier, found, seen = _ShapeSearch(rows), Simplifier(rows), list[Candidate](), set[str]()
    with suppress(Stop):
        for start, depth in starts if search.arguments else ():
            beam = sorted(start(found), key=lambda candidate: candidate.score)[:_BEAM]
            for _ in range(depth):
                fitted = []
                for parent in (candidate for candidate in beam if candidate.score < math.inf):
                    budget.check()
                    moves = search.moves(parent.tree)
                    budget.evaluations += _COST_OF_A_MOVE * len(moves)
                    fitted += [entry for entry in rows.fit(moves, _STEPS) if entry[1] < parent.misfit]
                    if any(misfit < _NEARLY_EXACT for _, misfit in fitted):
                        break
                beam = [simplifier.fold(tree, 60) for tree in _next_beam(rows, fitted, seen)]
                found += beam
                if exact := [c for c in beam if rows.is_exact(c.tree, c.misfit)]:
                    found.append(simplifier.tidy(min(exact, key=lambda c: c.score), budget.deadline + 0.1))
                    raise Stop("exact")
    return [candidate.tree for candidate in found]


def _leaders(rows: Task, pool: Pool) -> list[Candidate]:
    known = [
        (list(candidate.tree), candidate.misfit) for candidate in pool.ranked() if len(candidate.tree) > 1
    ]
    return list(map(rows.judge, _next_beam(rows, known, set())))


def _from_a_constant(rows: Task) -> list[tuple[_Start, int]]:
    return [(lambda _: [rows.judge(rows.constant())], 3), (partial(_terms_of_best, rows), 1)]


def shape_moves(task: Task, pool: Pool, budget: Budget) -> None:
    """From a constant, and then from the pool's leaders."""
    rows = task.sample(_ROWS).unconstrained()
    starts: list[tuple[_Start, int]] = [
        *_from_a_constant(rows),
        (lambda _: _leaders(rows, pool), 2),
        (list, 2),
    ]
    pool.add(_grow(rows, starts, budget), budget.deadline)


def shapes_by_squares(task: Task, pool: Pool, budget: Budget) -> None:
    """Relative errors steer towards products. While they are the formula's fault and no noise, sums get a turn too."""
    rows = task.sample(_ROWS).unconstrained()
    budget.is_unused = not (
        pool.rivals and isinstance(task.likelihood, Relative) and is_systematic(rows, pool.leader.tree)
    )
    if not budget.is_unused:
        rows = rows.under(Likelihood())
        pool.add(_grow(rows, _from_a_constant(rows), budget), budget.deadline)


def regrow(task: Task, pool: Pool, budget: Budget) -> None:
    """A leader that still misses something is often the law's main term with patches. Start again from each term."""
    rows = task.sample(_ROWS).unconstrained()
    budget.is_unused = not is_systematic(rows, pool.leader.tree)
    if not budget.is_unused:
        leader = Simplifier(rows).tidy(rows.judge(pool.leader.tree), budget.rest(0.3).deadline)
        starts = [(lambda _: _terms_of_best(rows, [leader]), 1), (lambda _: _leaders(rows, pool), 2)]
        pool.add(_grow(rows, starts, budget), budget.deadline)
