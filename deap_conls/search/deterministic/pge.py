"""Prioritized grammar enumeration (thesis 2.3.2, after Worm and Chiu)."""

import heapq
import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ...complexity.lookup import Complexity, find_measures
from ...data.tables import TableLike, make_table
from ...engine.batches import MISFIT, SLOPE
from ...engine.levenberg_marquardt import Steps
from ...fitting.likelihoods import Loss
from ...fitting.multi_objective import Measure
from ...fitting.solvers import fit_numbers
from ...fitting.task import Task
from ...results.front import Front
from ...results.model import Model
from ...rewriting.algebra import VARIABLE, Algebra, Sum
from ...runtime.budget import Budget
from ...runtime.checks import check_count
from ...trees.encoding import CONSTANT
from ...trees.functions import Function, find_function
from ...trees.nodes import Node
from .enumeration import Enumeration, most_relevant_columns
from .forms import digest, nodes_by_key, to_tree, with_numbers
from .pge_rules import Rules

FUNCTIONS = ("add", "sub", "mul", "div", "square", "sqrt", "pow", "exp", "log", "sin", "cos")
DEFAULT_EVALUATIONS = 100_000
_MOST_COLUMNS = 10
_CONVINCING_LENGTH = 32
_PER_COMPLEXITY = 60
_MOST_COMPLEXITIES = 200
# Enough rows to see which columns and frequencies a residual holds.
_GLANCED_ROWS = 300
_FURTHER_STEPS = Steps(100, 1e-5)


class _Entry(NamedTuple):
    misfit: float
    serial: int
    score: float
    form: Sum
    numbers: list[float]
    scale: float
    offset: float

    def fitted(self) -> Sum:
        terms = with_numbers(self.form, iter(self.numbers))
        return (*((monomial, c * self.scale) for monomial, c in terms), ((), self.offset))


class ParetoQueue:
    """Unexpanded forms. It keeps the best few of each complexity, and so stays bounded."""

    def __init__(self) -> None:
        self.heaps: dict[float, list[_Entry]] = {}

    def push(self, complexity: float, entry: _Entry) -> None:
        heap = self.heaps.setdefault(complexity, [])
        heapq.heappush(heap, entry)
        if len(heap) > 2 * _PER_COMPLEXITY:
            heap[:] = heapq.nsmallest(_PER_COMPLEXITY, heap)
        if len(self.heaps) > _MOST_COMPLEXITIES:
            del self.heaps[max(self.heaps, key=lambda c: self.heaps[c][0].score)]

    def pop(self, turn: int) -> _Entry | None:
        """From the first Pareto front, in turn: the shortest description, the simplest, and two between."""
        front, lowest = [], math.inf
        for complexity in sorted(self.heaps):
            if self.heaps[complexity][0].misfit < lowest:
                lowest = self.heaps[complexity][0].misfit
                front.append(complexity)
        if not front:
            return None
        best = min(range(len(front)), key=lambda i: self.heaps[front[i]][0].score)
        chosen = front[round(best * (1, 1 / 3, 0, 2 / 3)[turn % 4])]
        entry = heapq.heappop(self.heaps[chosen])
        if not self.heaps[chosen]:
            del self.heaps[chosen]
        return entry


def _used_columns(form: Sum) -> Iterator[int]:
    for monomial, _ in form:
        for (kind, key, arguments), _ in monomial:
            yield from (
                [key] if kind == VARIABLE else (v for argument in arguments for v in _used_columns(argument))
            )


class _Search:
    def __init__(
        self, run: Enumeration, functions: Sequence[Function], measure: Measure, max_length: int
    ) -> None:
        self.run, self.table, self.measure, self.max_length = run, run.table, measure, max_length
        self.data, self.queue = run.task.under(run.task.likelihood).data.with_scaling(), ParetoQueue()
        self.glance = run.task.sample(_GLANCED_ROWS)
        self.rules = Rules(
            run.table.X, self.glance.table.X, {function.name: function.arity for function in functions}
        )
        self.nodes = nodes_by_key(run.table.names, functions)
        self.seen: set[bytes] = set()
        self.serial = 0

    def expand(self, form: Sum) -> None:
        X = self.glance.table.X
        residuals = np.nan_to_num(self.glance.data.weigh(self.glance.predict(to_tree(form, self.nodes)))[1])
        used = sorted(set(_used_columns(form)))
        others = most_relevant_columns(X, residuals, _MOST_COLUMNS)
        self.rules.focus(sorted({*used[-_MOST_COLUMNS:], *others}), residuals - residuals.mean())
        self.fit(self.rules.expand(form))

    def fit(self, forms: Iterable[Sum]) -> None:
        """Fit the structures that are new, each from all the starts that it comes with."""
        candidates = []
        for whole in forms:
            form = tuple(term for term in whole if term[0])  # linear scaling supplies the constant
            key = digest(form)
            if form and key not in self.seen and len(tree := to_tree(form, self.nodes)) <= self.max_length:
                candidates.append((key, form, tree))
        self.seen.update(key for key, _, _ in candidates)
        size = max(1, min(128, 300_000 // len(self.table.y)))
        best: dict[bytes, tuple[float, _Entry]] = {}
        for first in range(0, len(candidates), size):
            chunk = candidates[
                first : first + int(min(size, self.run.budget.max_evaluations - self.run.budget.evaluations))
            ]
            for key, complexity, entry in self._fit_chunk(chunk):
                if key not in best or entry.misfit < best[key][1].misfit:
                    best[key] = (complexity, entry)
                    if self.run.improves(complexity, entry.misfit):
                        self.run.offer(complexity, entry.misfit, to_tree(entry.fitted(), self.nodes))
            self.run.spend(len(chunk))
        for complexity, entry in best.values():
            self.queue.push(complexity, entry)

    def _fit_chunk(self, chunk: list[tuple[bytes, Sum, list[Node]]]) -> Iterator[tuple[bytes, float, _Entry]]:
        data, everyone = self.data, np.arange(len(chunk))
        batch = data.encode([tree for _, _, tree in chunk])
        # On few rows, steps cost little beside the work in Python.
        rows = len(self.table.y)
        fit_numbers(
            batch, everyone, data, data.score(batch, everyone), Steps(12 + 1000 // max(rows, 20), 1e-3)
        )
        scores = data.score(batch, everyone)
        # The few that lead are worth the steps to convergence, which tells exact from nearly so.
        leaders = np.argsort(scores[:, MISFIT], kind="stable")[: 3 + 200 // max(rows, 20)]
        fit_numbers(batch, leaders, data, scores[leaders], _FURTHER_STEPS)
        scores[leaders] = data.score(batch, leaders)
        misfits = (0.5 * min(rows, 100) * np.log(scores[:, MISFIT] + self.run.task.floor.least)).tolist()
        free = batch.nodes["code"] == CONSTANT
        for i, ((key, form, tree), score) in enumerate(zip(chunk, scores.tolist(), strict=True)):
            if score[MISFIT] < 1 and score[SLOPE]:
                span = slice(batch.starts[i], batch.starts[i + 1])
                scale, offset = data.scaling_terms(score)
                self.serial += 1
                numbers = batch.numbers[span][free[span]].tolist()
                if len(numbers) > max(2, rows // 2):
                    continue
                yield (
                    key,
                    self.measure(tree),
                    _Entry(
                        score[MISFIT], self.serial, misfits[i] + 3 * len(tree), form, numbers, scale, offset
                    ),
                )


def enumerate_grammar(
    run: Enumeration,
    functions: Sequence[Function],
    measure: Measure,
    max_length: int,
    start: Iterable[Sequence[Node]] = (),
    share: float = math.inf,
) -> None:
    """Ends at a short exact fit, or when this `share` of the run's budget is used."""
    search = _Search(run, functions, measure, max_length)
    algebra = Algebra(
        np.flatnonzero(run.table.X.min(axis=0) > 0).tolist(), expand=False, clear_fractions=False
    )
    forms = []
    for tree in start:
        with suppress(ArithmeticError):
            forms.append(algebra.read(tree))
    search.nodes = algebra.nodes | search.nodes
    search.fit(forms)
    search.expand((((), search.data.best_constant),))
    turn = 0
    while entry := search.queue.pop(turn):
        if exact := run.exact_trees():
            # Enough constants can imitate any smooth law exactly, so a long fit is not the end.
            shortest = min(map(len, exact))
            if shortest <= _CONVINCING_LENGTH:
                break
            search.max_length = min(search.max_length, shortest - 3)
        search.expand(entry.fitted())
        run.spend(1)
        turn += 1
        if run.budget.share_used > share:
            break


def searchPGE(
    X: TableLike,
    y: ArrayLike,
    functions: Iterable[str | Function] = FUNCTIONS,
    *,
    complexity: Complexity = "length",
    max_length: int = 50,
    start: Iterable[Model] = (),
    sample_weight: ArrayLike | None = None,
    loss: Loss = "squared_error",
    sigma: ArrayLike | None = None,
    max_evaluations: int | None = None,
    max_time: float | None = None,
    progress: bool = False,
) -> Front:
    """Grow formulas step by step, always from the front of error and complexity, fitting each once.

    The result is the same every time, unless `max_time` cuts the search short. It ends early when
    a short formula fits exactly.

    Parameters
    ----------
    functions
        Sums and weights are always used, and these besides. Exponents are constants.
    complexity
        A function of a tree, or the name of one in `deap_conls.complexity`.
    start
        Models to expand first.
    loss, sigma
        As for `CoNLS`.
    max_evaluations, max_time
        With neither, 100,000 fits: about 10 s on 500 rows.

    Examples
    --------
    >>> a = np.linspace(0.4, 30, 20)
    >>> str(searchPGE({"a": a}, 365.25 * a**1.5).pick())
    '365.25*a**1.5'
    """
    check_count("max_length", max_length, 3)
    table = make_table(X, y, sample_weight, sigma=sigma)
    if max_evaluations is None and max_time is None:
        max_evaluations = DEFAULT_EVALUATIONS
    chosen, measure = [find_function(f) for f in functions], find_measures(complexity, table)[0]
    starts = [model.tree_on(table) for model in start]
    with Enumeration(Task(table, loss), Budget(max_time, max_evaluations), progress) as run:
        # Waves and exponentials imitate a polynomial well enough to hide it, so polynomials go first.
        polynomial = [function for function in chosen if function.name in ("add", "sub", "mul")]
        if len(polynomial) < len(chosen) and not starts:
            enumerate_grammar(run, polynomial, measure, min(max_length, _CONVINCING_LENGTH), share=0.08)
        # Even after an exact polynomial, since that may in turn imitate a single call.
        enumerate_grammar(run, chosen, measure, max_length, starts)
    return run.front(complexity)
