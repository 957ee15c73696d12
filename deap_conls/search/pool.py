"""The best formulas found so far for one task, and the noise under which they are scored."""

import math
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import islice

import numpy as np

from ..fitting.likelihoods import Likelihood, gaps_of
from ..fitting.task import Candidate, Task
from ..knowledge.template import Filling
from ..rewriting.aliases import with_slowest_waves
from ..rewriting.hidden_outliers import without_part_for_an_outlier
from ..rewriting.simplifier import Simplifier
from ..runtime.work import clock
from ..trees.nodes import OPERATORS, Node, Nodes, Variable
from ..trees.structural_numbers import holding
from .noise_choice import is_systematic, likeliest_noise
from .problem import LARGER_SAMPLE_ROWS, Problem, TaskKey
from .schedule.storable import storable

# The rows of a large table that the leader fits worst, and that samples therefore keep.
_HARD_ROWS = 50
_HARD_DISTANCE = 10.0  # times the median distance, which normal noise never reaches
# Kept beside those that no shorter one beats, since pruning may yet make one of them the best.
_RUNNERS_UP = 12
# Under a new noise these leaders are refitted, and any other formula whose rows times nodes times rank are fewer.
_ALWAYS_REFITTED, _REFITTED_WORK = 4, 2_000_000
_LEAST_LENGTH_AFTER_FOLDING = 0.75  # as a share of the nodes
_EQUAL_MISFITS = 1.0001  # as a ratio
_LEAST_ROWS_FOR_LEVELS, _ROWS_PER_LEVEL = 8000, 50
# A formula that has no value on up to this share of the rows suggests that those rows are mistakes.
FEW_ROWS = 0.01


@storable
@dataclass
class PoolState:
    """A pool's content, which travels to and from jobs."""

    task_key: TaskKey
    noises: tuple[Likelihood, ...] = ()  # the noises to choose from; without any, the task's own holds
    candidates: list[Candidate] = field(default_factory=list)  # best first
    best_by_noise: list[Nodes] = field(default_factory=list)  # the best formula under each of them
    partial: list[Nodes] = field(default_factory=list)  # good formulas without a value on a few rows
    forms: list[Nodes] = field(default_factory=list)  # may do well once their constants differ by level
    fillings: dict[Nodes, Filling] = field(default_factory=dict)  # of a template's formulas
    reviewed_at: float = math.inf  # the leader's score when the noise was last chosen
    leaves_only_noise: bool = False
    is_solved: bool = False
    is_exact_by_group: bool = False
    # The best by least squares, while another noise steers the search.
    least_squares_leaders: list[Nodes] = field(default_factory=list)
    has_more_rows: bool = False  # whether the sample of a large table is the larger one

    @property
    def has_found_other_noise(self) -> bool:
        """Whether the search itself has left least squares."""
        return len(self.noises) > 1 and type(self.task_key.noise or Likelihood()) is not Likelihood


class Pool:
    """Holds folded, refitted formulas that the task allows, scored on `sample`. It works on a copy of the state.

    Attributes
    ----------
    task, sample
        All rows under the likeliest noise so far, and the rows that the searches see.
    """

    def __init__(self, problem: Problem, state: PoolState) -> None:
        self.problem, self.state = problem, replace(state)
        self._find_rows()
        if not state.candidates and not self.has_template:
            self.add([self.sample.constant()])

    def _find_rows(self) -> None:
        task_key = self.state.task_key
        self.task = self.problem.task(task_key)
        self.sample = (
            self.task.sample(LARGER_SAMPLE_ROWS)
            if self.state.has_more_rows
            else self.problem.sample(task_key)
        )

    @property
    def has_template(self) -> bool:
        return self.problem.template is not None and self.state.task_key.subtask is None

    def as_measured(self) -> Task:
        """The task with the user's own targets, which may have been evened out between groups."""
        return self.problem.task(replace(self.state.task_key, evened=None))

    @property
    def rows_for_levels(self) -> int:
        """Constants by level need some rows of every level."""
        return max(
            [_LEAST_ROWS_FOR_LEVELS, *(_ROWS_PER_LEVEL * len(c.levels) for c in self.task.table.categories)]
        )

    def ranked(self) -> list[Candidate]:
        return self.state.candidates

    @property
    def leader(self) -> Candidate:
        """The best candidate. While constraints have left none, a constant stands in."""
        return next(iter(self.ranked()), None) or Candidate(tuple(self.sample.constant()), 1.0, math.inf)

    def keep(self, candidates: Iterable[Candidate]) -> None:
        """Take in candidates that were scored on `sample`."""
        new = [candidate for candidate in candidates if candidate.score < math.inf]
        # Hashing whole trees would take longer than all else here.
        distinct = {(c.score, len(c.tree)): c for c in (*new, *self.ranked())}
        self.state.candidates = [distinct[key] for key in sorted(distinct)]

    def tidy(self, count: int, deadline: float) -> None:
        """Prune and snap the leaders."""
        simplifier = Simplifier(self.sample)
        for candidate in self.ranked()[:count]:
            self.keep(step.candidate for step in simplifier.steps(candidate, deadline))

    def add(self, formulas: Iterable[Sequence[Node]], deadline: float = math.inf) -> None:
        """Take in a search's formulas, the best one first."""
        simplifier, scored = Simplifier(self.sample), []
        for formula in formulas:
            with suppress(ValueError):  # past a formula's limits
                candidate = self.sample.scored(with_slowest_waves(formula, self.sample.table))
                scored.append(candidate if candidate.score < math.inf else self._mended(candidate))
        scored = sorted((c for c in scored if c.score < math.inf), key=lambda candidate: candidate.score)
        # Short formulas fold quickly, and must not wait for ever behind long ones.
        scored[1:] = sorted(scored[1:], key=lambda candidate: len(candidate.tree))
        for place, candidate in enumerate(scored):
            if place and clock() >= deadline:
                return
            if self._may_stay(candidate):
                candidate = simplifier.fold(candidate.tree, 10)
                if candidate.score < math.inf and self.task.allows(candidate.tree):
                    self.keep([candidate])

    def _may_stay(self, candidate: Candidate) -> bool:
        """Whether folding could put it on the front or among the best."""
        ranked, length = self.ranked(), _LEAST_LENGTH_AFTER_FOLDING * len(candidate.tree)
        if len(ranked) < _RUNNERS_UP or candidate.score < ranked[_RUNNERS_UP - 1].score:
            return True
        return all(
            len(other.tree) > length or other.misfit > _EQUAL_MISFITS * candidate.misfit for other in ranked
        )

    def _mended(self, candidate: Candidate) -> Candidate:
        """A formula that fails on a few rows, with the size of each variable that is negative there."""
        failing = ~np.isfinite(self.sample.predict(candidate.tree))
        if not 0 < failing.sum() <= max(1, FEW_ROWS * len(failing)):
            return candidate
        self.state.partial = sorted([*self.state.partial, candidate.tree], key=len)[:_RUNNERS_UP]
        negative = (self.sample.table.X[failing] < 0).any(axis=0)
        has_abs = self.task.space is None or "abs" in self.task.space.pset.mapping
        size = [OPERATORS["abs"]] if has_abs else [OPERATORS["sqrt"], OPERATORS["square"]]
        mended: list[Node] = []
        for node in candidate.tree:
            mended += (
                [*size, node] if isinstance(node, Variable) and negative[node.column.position] else [node]
            )
        return self.sample.scored(mended)

    def review(self, steering: bool = False) -> None:
        """Learn from the leaders what the noise is like, and which rows the sample must not miss."""
        state = self.state
        if self.sample is not self.task:
            self._look_at_all_rows()
        if state.noises and (state.noises != (Likelihood(),) or gaps_of(self.sample.table)):
            most_accurate = min(self.ranked(), key=lambda candidate: candidate.misfit)
            trees = [*(c.tree for c in (*self.ranked()[:2], most_accurate)), *state.best_by_noise]
            for heavy_tailed in (noise for noise in state.noises if noise.has_heavy_tails and not steering):
                # A formula that hides an outlier would make the noise look normal.
                robust = self.sample.unconstrained().under(heavy_tailed)
                trees = [without_part_for_an_outlier(tree, robust) for tree in dict.fromkeys(trees)]
            noise, state.best_by_noise = likeliest_noise(
                self.sample.unconstrained(), state.noises, list(dict.fromkeys(trees)), steering
            )
            if noise != self.task.likelihood:
                self.use(replace(state.task_key, noise=noise))
        state.reviewed_at = self.leader.score
        state.leaves_only_noise = not is_systematic(self.sample, self.leader.tree)

    def use(self, task_key: TaskKey, more_rows: bool = False) -> None:
        """Go on with this task, or with the larger sample. Every candidate is fitted and scored anew."""
        more_rows = more_rows and not self.state.has_more_rows and self.sample is not self.task
        if task_key == self.state.task_key and not more_rows:
            return
        self.trim()
        before, self.state.task_key, self.state.candidates = self.ranked(), task_key, []
        self.state.has_more_rows |= more_rows
        self._find_rows()
        sample = self.sample
        if self.has_template:
            return
        # On a large sample, long formulas that are far behind are scored as they stand.
        affordable = _REFITTED_WORK // len(sample.table.y)
        is_refitted = [
            place < _ALWAYS_REFITTED or len(c.tree) * place < affordable for place, c in enumerate(before)
        ]
        refitted = [c.tree for c, chosen in zip(before, is_refitted, strict=True) if chosen]
        trees = [sample.constant(), *map(holding, (*refitted, *self.state.best_by_noise))]
        scored = sorted((sample.scored(tree) for tree, _ in sample.fit(trees, 5)), key=lambda c: c.score)
        scored[:_RUNNERS_UP] = map(sample.shrunk, scored[:_RUNNERS_UP])
        if sample.constraints is not None:
            # A refit knows nothing of the constraints, so where it breaches them the old numbers stay.
            scored = [c for c in scored if c.score == math.inf or sample.keeps_constraints(c.tree)]
            is_refitted = [False] * len(before)
        scored += [sample.scored(c.tree) for c, chosen in zip(before, is_refitted, strict=True) if not chosen]
        self.keep(scored)
        self.add(candidate.tree for candidate in scored if candidate.score == math.inf)

    def _look_at_all_rows(self) -> None:
        for _ in range(3):
            task, predictions = self.task, self.task.predict(self.leader.tree)
            distances = np.abs(task.likelihood.residuals(task.table.y, predictions))
            undefined = ~np.isfinite(distances)
            worst = np.argpartition(np.where(undefined, -np.inf, -distances), _HARD_ROWS)[:_HARD_ROWS]
            far = worst[distances[worst] > _HARD_DISTANCE * np.median(distances)]
            if not undefined.any() and np.isin(far, task.hard_rows).all():
                return
            # Rows that an earlier leader missed stay, or the next leader could miss them again.
            rows = np.concatenate([np.flatnonzero(undefined)[:10], task.hard_rows, worst]).tolist()
            kept = islice(dict.fromkeys(rows), len(self.sample.table.y) // 4)
            self.use(replace(self.state.task_key, hard_rows=tuple(kept)))
            if not undefined.any():
                return

    def trim(self) -> None:
        """Keeps the best few, and those that no shorter one beats in misfit or in the criterion."""
        kept, misfit, score = self.ranked()[:_RUNNERS_UP], math.inf, math.inf
        for candidate in sorted(self.ranked(), key=lambda c: (self.task.size(c.tree), c.misfit)):
            if candidate.misfit < misfit or candidate.score < score:
                misfit, score = min(misfit, candidate.misfit), min(score, candidate.score)
                kept.append(candidate)
        self.state.candidates = []
        self.keep(kept)

    def is_solved(self) -> bool:
        """Whether the leader is exact on all rows, the small and the outlying ones too."""
        leader = self.leader
        if self.state.is_exact_by_group:
            return True
        if leader.score == math.inf or not self.sample.is_exact(leader.tree, leader.misfit):
            return False
        predictions = self.task.predict(leader.tree)
        return self.task.is_exact(
            leader.tree, max(self.task.table.nmse(predictions), self.task.data.misfit(predictions))
        )
