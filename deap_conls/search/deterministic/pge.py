"""Prioritized grammar enumeration (thesis 2.3.2, after Worm and Chiu).

A queue holds fitted forms. Each job takes one from the front of misfit and complexity, and fits those of
its expansions that no earlier job has seen.
"""

import heapq
import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
from deap.gp import PrimitiveTree

from ...complexity.lookup import find_measures
from ...engine.batches import MISFIT, SLOPE
from ...engine.levenberg_marquardt import Steps
from ...fitting.selection import most_relevant_columns
from ...fitting.solvers import fit_numbers
from ...fitting.task import Task
from ...rewriting.algebra import VARIABLE, Algebra, Sum
from ...runtime.work import charge
from ...trees.encoding import CONSTANT
from ...trees.nodes import Node, Nodes
from ...trees.text import as_written
from ..problem import Problem, TaskKey
from ..schedule.storable import storable
from ..schedule.strands import Branch, Job, ProposalContext, Strand
from .forms import digest, nodes_by_key, to_tree, with_numbers
from .pge_rules import Rules
from .records import is_exact
from .restarts import noise_name

FUNCTIONS = ("add", "sub", "mul", "div", "square", "sqrt", "pow", "exp", "log", "sin", "cos")
_POLYNOMIAL_FUNCTIONS = ("add", "sub", "mul")
_LONGEST_POLYNOMIAL = 32
_MOST_POLYNOMIALS = 8000
# Every weight is written as a product, so a form has more nodes than the formula that it folds into.
LONGEST_FORM = 50
_SHORTER_BY = 3  # nodes; what a form must save to be tried after an exact one
_MOST_COLUMNS = 10
_PER_COMPLEXITY = 60
_MOST_COMPLEXITIES = 200
# Enough rows to see which columns and frequencies a residual holds.
_GLANCED_ROWS = 300
_MOST_FORMS_AT_ONCE = 128
_MOST_ROWS_TIMES_FORMS = 300_000
_SECONDS_PER_FORM = 4e-5  # nominal; the work in Python, since a fit counts its own
_FURTHER_STEPS = Steps(100, 1e-5)
# A form's score is a rough description length, which counts no more rows than these.
_MOST_SCORED_ROWS = 100
_NATS_PER_NODE = 3
# Taken in turn, as shares of the way from the simplest form to the one with the best score.
_PLACES_ON_FRONT = (1, 1 / 3, 0, 2 / 3)


@storable
class FittedForm(NamedTuple):
    misfit: float
    serial: int  # breaks ties, so that forms are never compared
    score: float
    form: Sum
    numbers: list[float]
    scale: float
    offset: float

    def fitted(self) -> Sum:
        terms = with_numbers(self.form, iter(self.numbers))
        return (*((monomial, c * self.scale) for monomial, c in terms), ((), self.offset))


@storable
@dataclass
class ParetoQueue:
    """Unexpanded forms. It keeps the best few of each complexity, and so stays bounded."""

    heaps: dict[float, list[FittedForm]] = field(default_factory=dict)

    def push(self, complexity: float, entry: FittedForm) -> None:
        heap = self.heaps.setdefault(complexity, [])
        heapq.heappush(heap, entry)
        if len(heap) > 2 * _PER_COMPLEXITY:
            heap[:] = heapq.nsmallest(_PER_COMPLEXITY, heap)
        if len(self.heaps) > _MOST_COMPLEXITIES:
            del self.heaps[max(self.heaps, key=lambda c: self.heaps[c][0].score)]

    def pop(self, place: int) -> FittedForm | None:
        """From the first Pareto front, in turn: the shortest description, the simplest, and two between."""
        front, lowest = [], math.inf
        for complexity in sorted(self.heaps):
            if self.heaps[complexity][0].misfit < lowest:
                lowest = self.heaps[complexity][0].misfit
                front.append(complexity)
        if not front:
            return None
        best = min(range(len(front)), key=lambda i: self.heaps[front[i]][0].score)
        chosen = front[round(best * _PLACES_ON_FRONT[place % len(_PLACES_ON_FRONT)])]
        entry = heapq.heappop(self.heaps[chosen])
        if not self.heaps[chosen]:
            del self.heaps[chosen]
        return entry


def _used_columns(form: Sum) -> Iterator[int]:
    for monomial, _ in form:
        for (kind, key, arguments), _ in monomial:
            if kind == VARIABLE:
                yield key
            for argument in arguments:
                yield from _used_columns(argument)


class _Child(NamedTuple):
    key: int  # the same for all forms of one shape
    form: Sum
    tree: list[Node]


class Expanded(NamedTuple):
    seen: np.ndarray
    fitted: list[tuple[float, FittedForm]]  # with their complexities
    records: dict[float, tuple[float, Nodes]]  # the new ones, by complexity, with their misfits
    shortest_exact: int | None
    nodes: dict[str | int, Node]


@storable
@dataclass
class Expand(Job):
    task_key: TaskKey
    is_polynomial: bool
    max_length: int
    starts: list[Nodes]
    parent: Sum | None = None  # None for the starts and a constant
    seen: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))  # the keys of shapes, sorted
    records: dict[float, float] = field(default_factory=dict)  # the least misfit of each complexity
    start_nodes: dict[str | int, Node] = field(default_factory=dict)  # starts may call other functions

    def __call__(self, problem: Problem) -> Expanded:
        task = problem.sample(self.task_key)
        assert task.space is not None
        positive = np.flatnonzero(task.table.X.min(axis=0) > 0).tolist()
        algebra = Algebra(positive, expand=False, clear_fractions=False)
        forms = []
        for start in self.starts:
            with suppress(ArithmeticError):
                forms.append(algebra.read(start))
        start_nodes = self.start_nodes | algebra.nodes
        nodes = start_nodes | nodes_by_key(task.table.names, task.space.functions)

        rules = problem.cached((Rules, self.task_key, self.is_polynomial), lambda: self._rules(task))
        parent = self.parent or (((), task.data.best_constant),)
        forms += _expansions(parent, to_tree(parent, nodes), copy(rules), task.sample(_GLANCED_ROWS))
        children = self._new_children(forms, nodes)

        measure = find_measures(problem.complexity, task.table)[0]
        # A shape may come with several starts for its numbers, of which the best stays.
        best: dict[int, tuple[float, FittedForm]] = {}
        for child, fitted in _fit(children, task, len(self.seen)):
            if child.key not in best or fitted.misfit < best[child.key][1].misfit:
                best[child.key] = (measure(PrimitiveTree(child.tree)), fitted)

        records = self._new_records(best.values(), nodes)
        exact = [len(tree) for misfit, tree in records.values() if is_exact(task, tree, misfit)]
        keys = np.unique(np.array([child.key for child in children], np.int64))
        seen = np.insert(self.seen, np.searchsorted(self.seen, keys), keys)
        return Expanded(seen, list(best.values()), records, min(exact, default=None), start_nodes)

    def _rules(self, task: Task) -> Rules:
        assert task.space is not None
        arities = {
            function.name: function.arity
            for function in task.space.functions
            if function.name in _POLYNOMIAL_FUNCTIONS or not self.is_polynomial
        }
        return Rules(task.table.X, task.sample(_GLANCED_ROWS).table.X, arities)

    def _new_children(self, forms: Iterable[Sum], nodes: dict[str | int, Node]) -> list[_Child]:
        children = []
        for whole in forms:
            form = tuple(term for term in whole if term[0])  # linear scaling supplies the constant
            key = int.from_bytes(digest(form)[:8], "little", signed=True)
            place = self.seen.searchsorted(key)
            was_seen = place < len(self.seen) and self.seen[place] == key
            if form and not was_seen and len(tree := to_tree(form, nodes)) <= self.max_length:
                children.append(_Child(key, form, tree))
        return children

    def _new_records(
        self, fitted: Iterable[tuple[float, FittedForm]], nodes: dict[str | int, Node]
    ) -> dict[float, tuple[float, Nodes]]:
        records: dict[float, tuple[float, Nodes]] = {}
        for complexity, entry in sorted(fitted):
            if complexity not in records and entry.misfit < self.records.get(complexity, math.inf):
                with suppress(ValueError):  # past a formula's limits
                    records[complexity] = (entry.misfit, as_written(to_tree(entry.fitted(), nodes)))
        return records


def _expansions(form: Sum, tree: list[Node], rules: Rules, glance: Task) -> Iterator[Sum]:
    """With the columns that the form uses, and those that its residuals depend on most."""
    residuals = np.nan_to_num(glance.data.weigh(glance.predict(tree))[1])
    used = sorted(set(_used_columns(form)))
    relevant = most_relevant_columns(glance.table.X, residuals, _MOST_COLUMNS)
    rules.focus(sorted({*used[-_MOST_COLUMNS:], *relevant}), residuals - residuals.mean())
    return rules.expand(form)


def _fit(children: Sequence[_Child], task: Task, serial: int) -> Iterator[tuple[_Child, FittedForm]]:
    """Leaves out those that explain nothing, and those with too many numbers for the rows."""
    data = task.under(task.likelihood).data.with_scaling()
    rows = len(task.table.y)
    # On few rows, steps cost little beside the work in Python.
    first_steps = Steps(12 + 1000 // max(rows, 20), 1e-3)
    leader_count = 3 + 200 // max(rows, 20)
    size = max(1, min(_MOST_FORMS_AT_ONCE, _MOST_ROWS_TIMES_FORMS // rows))
    serials = {key: serial + place for place, key in enumerate(dict.fromkeys(c.key for c in children))}
    for first in range(0, len(children), size):
        chunk = children[first : first + size]
        charge(_SECONDS_PER_FORM * len(chunk))
        everyone = np.arange(len(chunk))
        batch = data.encode([child.tree for child in chunk])
        fit_numbers(batch, everyone, data, data.score(batch, everyone), first_steps)
        scores = data.score(batch, everyone)
        # The few that lead are worth the steps to convergence, which tells exact from nearly so.
        leaders = np.argsort(scores[:, MISFIT], kind="stable")[:leader_count]
        fit_numbers(batch, leaders, data, scores[leaders], _FURTHER_STEPS)
        scores[leaders] = data.score(batch, leaders)

        is_free = batch.nodes["code"] == CONSTANT
        for i, (child, score) in enumerate(zip(chunk, scores.tolist(), strict=True)):
            span = slice(batch.starts[i], batch.starts[i + 1])
            numbers = batch.numbers[span][is_free[span]].tolist()
            if score[MISFIT] < 1 and score[SLOPE] and len(numbers) <= max(2, rows // 2):
                log_misfit = float(np.log(score[MISFIT] + task.floor.least))
                nats = 0.5 * min(rows, _MOST_SCORED_ROWS) * log_misfit + _NATS_PER_NODE * len(child.tree)
                scaling = data.scaling_terms(score)
                yield (
                    child,
                    FittedForm(score[MISFIT], serials[child.key], nats, child.form, numbers, *scaling),
                )


@storable
@dataclass
class PGE(Strand):
    """Starts from the pool's formulas, and anew under each kind of noise.

    Waves and exponentials imitate a polynomial well enough to hide it, so a second strand looks at
    polynomials alone for a while.
    """

    is_polynomial: bool = False
    max_length: int = LONGEST_FORM
    done_under: list[str] = field(default_factory=list)
    queue: ParetoQueue = field(default_factory=ParetoQueue)
    expansions: int = 0
    next_job: Expand | None = None  # but for its parent, which the queue supplies

    def propose(self, context: ProposalContext) -> Job | None:
        if noise_name(context.branch) not in self.done_under:
            return self._first_job(context)
        assert self.next_job is not None
        if self.is_polynomial and len(self.next_job.seen) > _MOST_POLYNOMIALS:
            return None
        parent = self.queue.pop(self.expansions)
        if parent is None:
            return None
        self.expansions += 1
        return replace(self.next_job, parent=parent.fitted())

    def _first_job(self, context: ProposalContext) -> Expand:
        branch = context.branch
        space = context.problem.task(branch.task_key).space
        assert space is not None
        self.done_under.append(noise_name(branch))
        self.queue = ParetoQueue()
        self.expansions = 0
        max_length = min(space.max_length, self.max_length)
        if self.is_polynomial:
            return Expand(branch.task_key, True, min(max_length, _LONGEST_POLYNOMIAL), [])
        starts = [*(candidate.tree for candidate in branch.state.candidates), *branch.waiting.values()]
        return Expand(branch.task_key, False, max_length, starts)

    def absorb(self, branch: Branch, job: Expand, result: Expanded) -> None:
        for complexity, fitted in result.fitted:
            self.queue.push(complexity, fitted)
        records = dict(job.records)
        for complexity, (misfit, tree) in result.records.items():
            records[complexity] = misfit
            branch.waiting[f"PGE {self.is_polynomial} {complexity}"] = tree
        max_length = job.max_length
        if result.shortest_exact is not None:
            branch.is_promising = True
            # Enough constants can imitate any smooth law exactly, so the search goes on among shorter forms.
            max_length = min(max_length, result.shortest_exact - _SHORTER_BY)
        self.next_job = replace(
            job, max_length=max_length, starts=[], seen=result.seen, records=records, start_nodes=result.nodes
        )


def pge_strands(max_length: int = LONGEST_FORM) -> list[Strand]:
    return [PGE(is_polynomial=True, max_length=max_length), PGE(max_length=max_length)]
