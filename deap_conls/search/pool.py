"""The candidates that the stages have found, and the task as it is understood so far."""

import math
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from ..evolution.logbook import Logbook
from ..fitting.likelihoods import Likelihood
from ..fitting.task import Candidate, Task
from ..knowledge.template import Filling, Template
from ..results.model import Model
from ..rewriting.aliases import with_slowest_waves
from ..rewriting.simplifier import Simplifier
from ..trees.nodes import OPERATORS, Constant, Node, Nodes, Variable
from ..trees.structural_numbers import holding
from .noise_choice import likeliest_noise

# Most of a search needs no more rows than this. A table up to twice as large is not worth sampling.
SAMPLE_ROWS = 2000
# The rows of a large table that the leader fits worst, and that samples therefore keep.
_TELLING_ROWS = 50
_TELLING = 10.0  # times the median distance, which normal noise never reaches
# Kept beside those that no shorter one beats, since pruning may yet make one of them the best.
_RUNNERS_UP = 12
_KINDS = 12
_REFITTED_WORK = 2_000_000  # rows times nodes times place
_NEWS_PER_ROW = 0.02  # nats
# A formula that has no value on up to this share of the rows casts doubt on those rows, not on itself.
FEW_ROWS = 0.01


class Pool:
    """Holds folded, refitted formulas that the task allows, judged on `sample`.

    Attributes
    ----------
    task, sample
        All rows under the likeliest noise so far, and the rows that the searches see.
    partial
        Good formulas that have no value on a few rows.
    forms
        Formulas that may do well once their constants differ by level.
    population, logbook
        Where evolution stands. The logbook's `stop_reason` is that of the whole search.
    """

    def __init__(
        self, task: Task, rivals: Sequence[Likelihood] = (), template: Template | None = None
    ) -> None:
        """With `rivals`, the noise is the likeliest of those, and otherwise the task's."""
        self.task, self.rivals = task, rivals
        self._sample_rows = SAMPLE_ROWS if len(task.table.y) > 2 * SAMPLE_ROWS else 2 * SAMPLE_ROWS
        self._measured = task.table
        self.partial: list[Nodes] = []
        self.finalists: list[Nodes] = []  # best first, once the search is finished
        self.forms: list[Nodes] = []
        self.is_exact_by_group = False
        self.searched_parts: set[str] = set()  # keys of smaller tasks, which would give the same again
        self._reviewed_at = math.inf
        self.population: list[Sequence[Node]] = []
        self.logbook = Logbook()
        self._candidates: dict[Nodes, Candidate] = {}
        self._champions: list[Nodes] = []  # the best formula under each rival
        self.fillings: dict[Nodes, Filling] = {}  # of a template's formulas
        self.template = template
        self.template_parts: dict[
            Model, tuple[dict[str, float], dict[str, Model]]
        ] = {}  # constants and holes
        self.restart(task)

    def restart(self, task: Task) -> None:
        """Go on with this task, and with no candidates."""
        self.task, self.sample, self._candidates = task, task.sample(self._sample_rows), {}
        if self.template is None:
            self.add([self.sample.constant()])

    def keep_filled(self, candidate: Candidate, filling: Filling) -> None:
        self.keep([candidate])
        self.fillings[candidate.tree] = filling

    def tidy(self, count: int, deadline: float) -> None:
        """Prune and snap the leaders."""
        simplifier = Simplifier(self.sample)
        for candidate in self.ranked()[:count]:
            self.keep(step.candidate for step in simplifier.steps(candidate, deadline))

    def as_measured(self) -> Task:
        """The task with the user's own targets, which a stage may have evened out between groups."""
        return self.task if self.task.table is self._measured else replace(self.task, table=self._measured)

    @property
    def rows_for_levels(self) -> int:
        """Constants by level need some rows of every level."""
        return max([4 * SAMPLE_ROWS, *(50 * len(category.levels) for category in self._measured.categories)])

    def ranked(self) -> list[Candidate]:
        return sorted(self._candidates.values(), key=lambda candidate: (candidate.score, len(candidate.tree)))

    @property
    def leader(self) -> Candidate:
        """The best candidate. While constraints have left none, a constant stands in."""
        return next(iter(self.ranked()), None) or Candidate(tuple(self.sample.constant()), 1.0, math.inf)

    def keep(self, candidates: Iterable[Candidate]) -> None:
        """Take in candidates that were judged on `sample`."""
        self._candidates |= {c.tree: c for c in candidates if c.score < math.inf}

    def add(self, formulas: Iterable[Sequence[Node]], deadline: float = math.inf) -> None:
        """Take in a search's formulas. The best are folded first, and after the deadline no more are."""
        simplifier, judged = Simplifier(self.sample), []
        for formula in formulas:
            with suppress(ValueError):  # past a formula's limits
                candidate = self.sample.judge(with_slowest_waves(formula, self.sample.table))
                judged.append(candidate if candidate.score < math.inf else self._mended(candidate))
        for place, candidate in enumerate(sorted(judged, key=lambda candidate: candidate.score)):
            if candidate.score < math.inf and (place < 2 or time.monotonic() < deadline):
                candidate = simplifier.fold(candidate.tree, 10)
            elif self.task.constraints is not None:
                break  # a proof takes as long as folding
            if candidate.score < math.inf and self.task.allows(candidate.tree):
                self.keep([candidate])

    def _mended(self, candidate: Candidate) -> Candidate:
        """A formula that fails on a few rows, with the size of each variable that is negative there."""
        failing = ~np.isfinite(self.sample.predict(candidate.tree))
        if not 0 < failing.sum() <= max(1, FEW_ROWS * len(failing)):
            return candidate
        self.partial.append(candidate.tree)
        negative = (self.sample.table.X[failing] < 0).any(axis=0)
        has_abs = self.task.space is None or "abs" in self.task.space.pset.mapping
        size = [OPERATORS["abs"]] if has_abs else [OPERATORS["sqrt"], OPERATORS["square"]]
        return self.sample.judge(
            [
                part
                for node in candidate.tree
                for part in (
                    *size * bool(isinstance(node, Variable) and negative[node.column.position]),
                    node,
                )
            ]
        )

    def review(self, steering: bool = False) -> None:
        """Learn from the leaders what the noise is like, and which rows the sample must not miss."""
        if self.template or not self._candidates:
            return
        self._trim()
        # A leader that has gained little has nothing new to tell.
        if steering and self.leader.score > self._reviewed_at - _NEWS_PER_ROW * len(self.sample.table.y):
            return
        if self.sample is not self.task:
            self._look_at_all_rows()
        if self.rivals and list(self.rivals) != [Likelihood()]:
            ranked = self.ranked()
            most_accurate = min(ranked, key=lambda candidate: candidate.misfit)
            trees = [*(c.tree for c in (*ranked[:2], most_accurate)), *self._champions]
            noise, self._champions = likeliest_noise(
                self.sample.unconstrained(), self.rivals, list(dict.fromkeys(trees)), steering
            )
            self.use(self.task.under(noise))
        self._reviewed_at = self.leader.score

    def use(self, task: Task, sample_rows: int | None = None) -> None:
        """Go on with this task, or with a larger sample. Every candidate is fitted and judged anew."""
        self._sample_rows = max(self._sample_rows, sample_rows or 0)
        if task is self.task and len(self.sample.table.y) == min(self._sample_rows, len(task.table.y)):
            return
        self.task, self.sample = task, task.sample(self._sample_rows)
        self._trim()
        # On a large sample, long formulas that are far behind are not worth their refit.
        affordable = _REFITTED_WORK // len(self.sample.table.y)
        kept = [
            c.tree for place, c in enumerate(self.ranked()) if place < 4 or len(c.tree) * place < affordable
        ]
        trees = [self.sample.constant(), *map(holding, dict.fromkeys((*kept, *self._champions)))]
        judged = sorted(
            (self.sample.judge(tree) for tree, _ in self.sample.fit(trees, 5)), key=lambda c: c.score
        )
        judged[:_RUNNERS_UP] = map(self.sample.shrunk, judged[:_RUNNERS_UP])
        if task.constraints is not None:
            # A refit knows nothing of the constraints, so where it breaches them the old numbers stay.
            judged = [c for c in judged if c.score == math.inf or self.sample.keeps_constraints(c.tree)]
            judged += map(self.sample.judge, self._candidates)
        self._candidates = {}
        self.keep(judged)
        self.add(candidate.tree for candidate in judged if candidate.score == math.inf)

    def _look_at_all_rows(self) -> None:
        for _ in range(3):
            task, predictions = self.task, self.task.predict(self.leader.tree)
            distances = np.abs(task.likelihood.residuals(task.table.y, predictions))
            undefined = ~np.isfinite(distances)
            worst = np.argpartition(np.where(undefined, -np.inf, -distances), _TELLING_ROWS)[:_TELLING_ROWS]
            # Rows that told against an earlier leader stay, or the next would forget what they showed.
            rows = list(dict.fromkeys([*np.flatnonzero(undefined)[:10], *task.telling_rows, *worst]))
            if (
                not undefined.any()
                and np.isin(
                    worst[distances[worst] > _TELLING * np.median(distances)], task.telling_rows
                ).all()
            ):
                return
            self.use(task.with_telling_rows(np.array(rows)))
            if not undefined.any():
                return

    def _trim(self) -> None:
        kept, lowest = self.ranked()[:_RUNNERS_UP], math.inf
        # The best of each kind, so that later stages have more than variants of one formula to go on from.
        by_kind = {_kind(candidate.tree): candidate for candidate in reversed(self.ranked())}
        kept += sorted(by_kind.values(), key=lambda candidate: candidate.score)[:_KINDS]
        for candidate in sorted(self._candidates.values(), key=lambda c: (len(c.tree), c.misfit)):
            if candidate.misfit < lowest:
                lowest = candidate.misfit
                kept.append(candidate)
        self._candidates = {candidate.tree: candidate for candidate in kept}

    def is_solved(self) -> bool:
        """Whether the leader is exact on all rows, the small and the outlying ones too."""
        leader = self.leader
        if self.is_exact_by_group:
            return True
        if leader.score == math.inf or not self.sample.is_exact(leader.tree, leader.misfit):
            return False
        predictions = self.task.predict(leader.tree)
        return self.task.is_exact(
            leader.tree, max(self.task.table.nmse(predictions), self.task.data.misfit(predictions))
        )


def _kind(tree: Nodes) -> tuple[int, frozenset[str]]:
    """A formula's rough size, its variables and its functions."""
    symbols = (node.name if node.arity else node.column.name for node in tree if type(node) is not Constant)
    return len(tree).bit_length(), frozenset(symbols) - {"add", "sub", "mul"}
