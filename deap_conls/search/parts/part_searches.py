"""Each part of a fitted outline is a small task in one variable, whose formulas go back into the outline."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np

from ...data.tables import Table
from ...rewriting.simplifier import Simplifier
from ...runtime.work import charge, clock
from ...trees.building import substituted, variable_of
from ...trees.nodes import Node, Nodes, subtree_end
from ...trees.structural_numbers import holding
from ..local.archive import Archive
from ..local.climb_job import FEWEST_ROWS, Climb, Climbed, Subsample
from ..problem import Problem, Subtask, TaskKey
from ..schedule.storable import storable
from ..schedule.strands import Job
from .links import Link
from .outline_fits import Fitted
from .outline_search import PRICE, Rows

# For each place in an outline's tree: the column of its part, or None for a link, and its formula.
Filling = dict[int, tuple[int | None, Nodes]]
_NAMES = ("u0",)
_ROWS = 2 * FEWEST_ROWS
_SIZES = 17  # a larger formula in one variable imitates anything
_SLICE, _FIRST_DEPTH = 0.025, 0.6  # the nominal seconds of a job, and of a part's first climb
SHARE_ONCE_SOLVED = 0.1  # of the work, which goes to looking for a shorter formula
_EXACT_OUTLINE = 1e-17  # a misfit that outlines other than the law's seldom reach
_NATS_PER_DIGIT = 0.7  # of the misfit
_GROWTH_TO_PUT_BACK = 2.0  # of the work on the parts
_FILLINGS = 3
# A part's values are less certain than the outline's predictions, since the parts can make up for each other.
_UNCERTAINTY, _ROUNDING = 30, 1e-24
_LEVELS = 10.0 ** np.arange(-2, -26, -1)
_STEPS, _SECONDS_TO_PRUNE = 10, 0.02
_SECONDS_TO_OPEN = 2e-3  # for each part, which needs a grammar of its own


@storable
@dataclass
class PartSearch:
    """Climbs for one part, one after another. An error is what a formula adds to the misfit of the whole."""

    column: int | None  # None for a link
    task_key: TaskKey
    importance: float  # the error of a constant
    tolerance: float  # an error that the outline cannot tell from none
    starts: list[Nodes]
    best: dict[int, tuple[float, Nodes]] = field(default_factory=dict)  # errors and formulas, by size
    archive: Archive | None = None
    spent: float = 0.0

    @property
    def is_solved(self) -> bool:
        return any(error <= self.tolerance for error, _ in self.best.values())

    def climb(self, seed: int) -> Climb:
        archive = self.archive
        if is_first := archive is None or archive.seconds_left <= 0 or not any(archive.queues):
            subsample = Subsample(self.task_key, FEWEST_ROWS, seed, None)
            archive = self.archive = Archive.empty(subsample, _SIZES, max(self.spent, _FIRST_DEPTH))
        assert archive is not None
        archive.seconds_left -= _SLICE
        archive.close_above(
            min((size for size, (error, _) in self.best.items() if error <= self.tolerance), default=_SIZES)
        )
        # Only the first climb hears of the old formulas, which may be imitations that mislead.
        newcomers = [] if self.spent else self.starts
        self.spent += _SLICE
        known = archive.thresholds, archive.records, archive.tried
        return Climb(
            archive.subsample,
            archive.take_parents(seed),
            newcomers,
            is_first,
            *known,
            _SLICE,
            seed,
            is_patient=True,
        )

    def absorb(self, climbed: Climbed) -> bool:
        """Whether there is a new record."""
        assert self.archive is not None
        records = {
            size: (misfit * self.importance, climbed.trees[size])
            for misfit, size, _ in self.archive.merge(climbed)
            if size in climbed.trees
            and all(
                misfit * self.importance < error / 2
                for other, (error, _) in self.best.items()
                if other <= size
            )
        }
        self.best = self.best | records
        return bool(records)

    def shortest_within(self, level: float) -> Nodes:
        """Or else the most accurate."""
        level = max(level, self.tolerance, min(error for error, _ in self.best.values()))
        return self.best[min(size for size, (error, _) in self.best.items() if error <= level)][1]


@storable
@dataclass
class SplitOutline:
    """An outline with a search for each part and link."""

    tree: list[Node]
    misfit: float
    size: int
    searches: dict[int, PartSearch]  # by the place in the tree
    put_back_at: float = 0.0  # the work by then
    has_news: bool = False  # since then

    @property
    def spent(self) -> float:
        return sum(search.spent for search in self.searches.values())

    @property
    def cost(self) -> float:
        """In nats. An outline that only imitates the law may be small, but leaves more than rounding."""
        return PRICE * self.size + _NATS_PER_DIGIT * math.log10(self.misfit + _ROUNDING)

    @property
    def is_exact(self) -> bool:
        return self.misfit < _EXACT_OUTLINE

    @property
    def is_solved(self) -> bool:
        return all(search.is_solved for search in self.searches.values())

    def propose(self, task_key: TaskKey, seed: int) -> Job:
        searches = self.searches.values()
        is_due = self.is_solved or self.spent > _GROWTH_TO_PUT_BACK * self.put_back_at
        if self.has_news and is_due and all(search.best for search in searches):
            self.put_back_at, self.has_news = self.spent, False
            return PutBack(task_key, self.tree, self._fillings(), prunes=self.is_solved and self.is_exact)
        return min(searches, key=lambda s: s.spent / (SHARE_ONCE_SOLVED if s.is_solved else 1)).climb(seed)

    def _fillings(self) -> list[Filling]:
        """It is a waste to state one part more precisely than another, so each filling has one level of error."""
        fillings: list[Filling] = []
        for level in _LEVELS:
            filling = {
                i: (search.column, search.shortest_within(level)) for i, search in self.searches.items()
            }
            if filling not in fillings:
                fillings.append(filling)
        return fillings[-_FILLINGS:] if self.is_solved else fillings[-_FILLINGS::2]

    def absorb(self, job: Climb, climbed: Climbed) -> None:
        """Does nothing if the job was another outline's."""
        for search in self.searches.values():
            if search.archive and search.archive.subsample == job.subsample:
                self.has_news |= search.absorb(climbed)


@storable
@dataclass
class OpenParts(Job):
    """Fits an outline with finer polynomials, and gives each part and link a table of the values that it has then."""

    rows: Rows
    fitted: Fitted
    known: list[tuple[int | None, Nodes]]  # formulas that were found for other outlines, with their columns
    seed: int

    def __call__(self, problem: Problem) -> SplitOutline:
        fitter, rng = self.rows.fitter(problem, fineness=2), np.random.default_rng(self.seed)
        finer = fitter.fit(fitter.grouped(self.fitted.outline))
        outline, misfit = min(finer, self.fitted, key=lambda fitted: fitted.misfit)
        slopes, searches = fitter.slopes(outline), {}
        for i, node in enumerate(outline.tree):
            if part := outline.part_at(node):
                column, argument = part.column, fitter.table.X[:, part.column]
                starts = [tuple(substituted(part.formula, {part.column: variable_of(_NAMES, 0).tree}))]
            elif isinstance(node, Link):
                column, argument, starts = None, slopes.values[i + 1], []
            else:
                continue
            table, importance = _table_for(argument, slopes.values[i], slopes.adjoints[i], rng)
            task_key = TaskKey(self.rows.task_key.target, Subtask.of(table))
            starts += [tree for other, tree in self.known if other == column]
            searches[i] = PartSearch(column, task_key, importance, _UNCERTAINTY * misfit + _ROUNDING, starts)
        return SplitOutline(outline.tree, misfit, outline.size, searches, has_news=not searches)


def _table_for(
    argument: np.ndarray, values: np.ndarray, adjoints: np.ndarray, rng: np.random.Generator
) -> tuple[Table, float]:
    """Some rows for one part, and the misfit that a constant in its place would add.

    A row weighs as its adjoint squared. One of the two factors is its chance to be drawn, so that few rows are idle.
    """
    charge(_SECONDS_TO_OPEN)
    sizes = np.nan_to_num(np.abs(adjoints), posinf=0.0)
    weights = np.maximum(sizes / (sizes.max() or 1.0), 1e-100)
    drawn = rng.choice(len(sizes), _ROWS, replace=False, p=weights / weights.sum())
    deviations = sizes * (values - np.average(values, weights=weights**2))
    return Table(_NAMES, argument[drawn, None], values[drawn], weights[drawn]), float(deviations @ deviations)


@storable
@dataclass
class PutBack(Job):
    """Fills an outline in several ways, and fits and prunes the whole."""

    task_key: TaskKey
    tree: list[Node]
    fillings: list[Filling]
    prunes: bool

    def __call__(self, problem: Problem) -> list[Nodes]:
        # The pool checks the user's constraints, and mends what it can.
        task = problem.sample(self.task_key).unconstrained()
        simplifier, candidates = Simplifier(task), []
        for filling in self.fillings:
            with suppress(ValueError):  # past a formula's limits
                ((tree, misfit),) = task.fit(
                    [holding(self._filled(filling, task.table.names), lambda _: False)], _STEPS
                )
                if misfit < math.inf:
                    candidates.append(simplifier.fold(tree, _STEPS))
        if not candidates:
            return []
        best = min(candidates, key=lambda candidate: candidate.score)
        if self.prunes:
            candidates.append(simplifier.tidy(best, clock() + _SECONDS_TO_PRUNE, snap=False))
        return [candidate.tree for candidate in candidates]

    def _filled(self, filling: Filling, names: Sequence[str]) -> list[Node]:
        tree = list(self.tree)
        for i, (column, formula) in sorted(filling.items(), reverse=True):
            end = subtree_end(tree, i)
            argument = tree[i + 1 : end] if column is None else variable_of(names, column).tree
            tree[i:end] = substituted(formula, [argument])
        return tree
