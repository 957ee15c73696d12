"""Local search as a strand: an archive by size on some rows, which starts anew with twice the work."""

import math
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from ...data.derived import is_measured
from ...engine.local.climb import FAVOURITES
from ...fitting.forms.periodogram import strongest_waves
from ...fitting.likelihoods import Likelihood, Robust
from ...fitting.task import Task
from ...runtime.work import charge
from ...trees.building import Expression, call, variable_of
from ...trees.nodes import Nodes, subtree_end
from ..problem import Problem, View
from ..schedule.sequence import slice_of
from ..schedule.storable import storable
from ..schedule.strands import Branch, Job, Strand, Turn
from .grammar import Language
from .workbench import Formula, Workbench, width_for

# As many rows tell structures apart on exact data. With noise it takes more.
FEWEST_ROWS, _MOST_ROWS = 32, 8192
_SECONDS_PER_JOB = 1e-3
# Unexplored formulas of each size that the archive keeps.
_FAVOURITES = 4
_DEALT_AGAIN = 0.25
_EXACT = 1e-22
_FIRST_DEPTH, _GREATEST_DEPTH = 1.5, 10.0
_KNEE = 12  # the size up to which the fewest rows spend their work evenly
_LEAST_SHARE, _SHARE_APART, _SHARE_OF_NEEDED_ROWS = 0.5, 6.0, 8.0
_SHARE_OF_PLAIN_NOISE = 4.0
_ROWS_PER_SECOND = 2000  # that are needed where no formula explains anything
_FITS_PER_SECOND, _BITS_PER_FIT = 300_000, 12
_MOST_COLUMNS_WITH_WAVES, _WAVES = 4, 3


def language_of(problem: Problem, view: View) -> Language:
    space = problem.task(view).space
    assert space is not None
    return problem.cached(
        (Language, view.target, view.part),
        lambda: Language(space.pset.primitives[object], space.pset.leaves.columns, space.max_length),
    )


def _least_misfit(branch: Branch) -> float:
    return min((candidate.misfit for candidate in branch.standing.candidates), default=1.0)


def rows_needed(branch: Branch) -> float:
    """To see a gain. They grow with the misfit that is left, and with time: a misfit that lasts is taken for noise."""
    return max(_ROWS_PER_SECOND * math.sqrt(_least_misfit(branch)) * branch.spent, FEWEST_ROWS)


def _chances(rows: int, max_length: int) -> np.ndarray:
    """Of each size to be explored next.

    Sizes up to a knee get equal work, and larger ones ever less. More rows support larger formulas.
    The work of exploring a formula grows as the square of its size.
    """
    multiple = max(rows / FEWEST_ROWS, 0.25)
    knee = _KNEE * multiple**0.45
    sizes = np.arange(int(min(2.6 * knee, 1.5 * max_length + 2)))
    work = 1 / (1 + np.maximum(sizes - knee, 0) / (1 + math.log2(max(multiple, 1.0))))
    return work / np.minimum(sizes + 2.0, 30) ** 2


def _waves(task: Task, leader: Nodes | None) -> list[Expression]:
    """No fit finds a frequency from afar, so the strongest in the target and the residuals are given as terms."""
    assert task.space is not None
    table, functions = task.table, task.space.pset.mapping
    wave = next((name for name in ("sin", "cos") if name in functions), None)
    columns = [variable_of(table.names, i) for i, name in enumerate(table.names) if is_measured(name)]
    if wave is None or len(columns) > _MOST_COLUMNS_WITH_WAVES:
        return []
    arguments = columns + [x**2 for x in columns if len(columns) == 1]
    series = [task.data.weigh(task.predict(tree))[1] for tree in (task.constant(), leader) if tree]
    return [
        call(wave, frequency * argument + (phase - math.pi / 2 * (wave == "cos")))
        for argument in arguments
        for residuals in series
        for frequency, phase in strongest_waves(task.predict(argument.tree), residuals, _WAVES)
    ]


@storable
@dataclass(frozen=True)
class Ground:
    """The rows of one climb."""

    view: View
    rows: int
    seed: int
    leader: Nodes | None  # when the climb began
    borrowed: tuple[Nodes, ...] = ()  # the leaders of other targets then, whose parts are terms here

    def task(self, problem: Problem) -> Task:
        sample = problem.task(self.view).sample(max(self.rows, 4000))
        table, telling = sample.table, sample.telling_rows[: self.rows // 4]
        others = np.random.default_rng(self.seed).permutation(np.delete(np.arange(len(table.y)), telling))
        chosen = np.concatenate([others[: self.rows - len(telling)], telling])
        return Task(table.take(chosen), sample.likelihood, sample.space)

    def terms(self, problem: Problem) -> list[bytes]:
        trees = [tuple(wave.tree) for wave in _waves(problem.sample(self.view), self.leader)]
        trees += [
            tree[i : subtree_end(tree, i)]
            for tree in self.borrowed
            for i, node in enumerate(tree)
            if node.arity
        ]
        return list(filter(None, map(language_of(problem, self.view).pack, dict.fromkeys(trees))))


class Climbed(NamedTuple):
    unexplored: list[Formula]
    best: list[Formula]  # that beat the record of their size
    trees: dict[int, Nodes]  # by size, with scale and offset
    favourites: list[tuple[float, Nodes]]
    tried: np.ndarray


@storable
@dataclass
class Climb(Job):
    ground: Ground
    parents: list[Formula]
    newcomers: list[Nodes]
    is_first: bool
    bars: np.ndarray
    records: np.ndarray  # the least misfit of each size
    tried: np.ndarray
    seconds: float
    seed: int

    def __call__(self, problem: Problem) -> Climbed:
        ground, language = self.ground, language_of(problem, self.ground.view)
        task = problem.cached(ground, lambda: ground.task(problem))
        terms = problem.cached((ground, "terms"), lambda: ground.terms(problem))
        chances = _chances(len(task.table.y), language.grammar.max_length)
        bench = Workbench(language, task.data, self.bars, chances, self.tried, self.seed, terms)
        bench.shelve(self.parents)
        bench.expect(self.records)
        newcomers = [
            *(bench.leaves() if self.is_first else ()),
            *filter(None, map(language.pack, self.newcomers)),
        ]
        seconds_per_pass = 5e-9 + 6e-9 * FEWEST_ROWS / bench.rows
        bench.climb(newcomers, self.seconds / seconds_per_pass, task.floor.least)
        charge(_SECONDS_PER_JOB + bench.work * seconds_per_pass)
        # Only a formula that beats all smaller ones is worth a fit on all rows.
        best, bounds = bench.best(), np.minimum.accumulate([math.inf, *bench.shelves.misfits[1:, 0]])
        leaders = [f for f in best if f.misfit < 0.999 * min(bounds[f.size - 1], self.records[f.size])]
        trees = {f.size: tuple(task.with_scaling(language.unpack(f.packed))) for f in leaders}
        favourites = [
            (f.misfit, tuple(task.with_scaling(language.unpack(f.packed))))
            for f in bench.favourites()[:_FAVOURITES]
        ]
        return Climbed(bench.unexplored(), best, trees, favourites, bench.shelves.tried)


@storable
@dataclass
class Archive:
    """What one climb knows: for each size the best formulas that are not yet explored, and what has been tried."""

    ground: Ground
    shelves: list[list[Formula]]
    bars: np.ndarray
    tried: np.ndarray
    seconds_left: float
    best: dict[int, Formula] = field(default_factory=dict)  # explored or not
    favourites: list[float] = field(default_factory=list)  # their priced misfits
    heard_of: list[float] = field(
        default_factory=list
    )  # the pool's candidates that it was given, by their scores

    @classmethod
    def empty(cls, ground: Ground, sizes: int, seconds: float) -> "Archive":
        bits = _BITS_PER_FIT * _FITS_PER_SECOND * seconds * FEWEST_ROWS / ground.rows
        tried = np.zeros(2 ** min(max(int(bits / 64).bit_length(), 10), 18), np.int64)
        return cls(ground, [[] for _ in range(sizes)], np.full(sizes, math.inf), tried, seconds)

    @property
    def records(self) -> np.ndarray:
        return np.array(
            [self.best[size].misfit if size in self.best else math.inf for size in range(len(self.bars))]
        )

    def deal(self, seed: int) -> list[Formula]:
        """Takes out the best of each size. Small formulas are quickly explored, so more of them go.

        Every job draws other terms, so the very best are dealt again now and then.
        """
        again = np.random.default_rng(seed).random(len(self.bars)) < _DEALT_AGAIN
        dealt = [formula for size, formula in self.best.items() if again[size] and self.bars[size]]
        for size, shelf in enumerate(self.shelves):
            count = max(width_for(self.ground.rows) // (8 if size <= 10 else 50), 1)
            dealt += shelf[:count]
            del shelf[:count]
        return dealt

    def merge(self, climbed: Climbed) -> list[Formula]:
        """Returns the new records."""
        # Jobs that are under way hold the old arrays.
        self.tried, self.bars = self.tried | climbed.tried, self.bars.copy()
        self.favourites = sorted([*self.favourites, *(priced for priced, _ in climbed.favourites)])[
            :_FAVOURITES
        ]
        if len(self.favourites) == _FAVOURITES:
            self.bars[FAVOURITES] = self.favourites[-1]
        width = width_for(self.ground.rows)
        for formula in climbed.unexplored:
            self.shelves[formula.size].append(formula)
        records = [formula for formula in climbed.best if formula <= self.best.get(formula.size, formula)]
        for formula in records:
            self.best[formula.size] = formula
            if formula.misfit <= _EXACT:
                self.bars[formula.size + 1 :] = 0.0
        for size, shelf in enumerate(self.shelves):
            shelf.sort()
            if len(shelf) > width or not self.bars[size]:
                del shelf[width if self.bars[size] else 0 :]
                self.bars[size] = min(self.bars[size], shelf[-1].misfit if shelf else 0.0)
        return records


@storable
@dataclass
class Climbs(Strand):
    """One climb after another on `rows` rows, each starting from the pool and so from the other strands' best.

    A strand that is `apart` hears nothing of the pool, which might only mislead it, until that is exact.
    """

    rows: int = FEWEST_ROWS
    is_apart: bool = False
    is_top: bool = False  # whether no strand has more rows
    archive: Archive | None = None
    climbs: int = 0
    depth: float = _FIRST_DEPTH / 2

    def share(self, branch: Branch) -> float:
        """Most goes to the rows that are needed. While there may be no noise at all, the fewest rows get most."""
        nearness = self._nearness(branch)
        if self.rows > FEWEST_ROWS or (self.is_top and nearness):
            return _LEAST_SHARE * (self.rows < _MOST_ROWS) + _SHARE_OF_NEEDED_ROWS * nearness
        misfit = _least_misfit(branch)
        hope = 1 / (1 + 300 * min(misfit, 0.01) * branch.spent) / (1 + 2 * branch.standing.leaves_only_noise)
        return _LEAST_SHARE + (_SHARE_APART if self.is_apart else _SHARE_APART / 2) * hope

    def _nearness(self, branch: Branch) -> float:
        """From 1 for the rows that are needed to 0 for those of the next strand."""
        distance = math.log(self.rows / rows_needed(branch), 4)
        return min(max(1 - (distance if self.is_top else abs(distance)), 0.0), 1.0)

    def propose(self, turn: Turn) -> Job | None:
        branch, archive = turn.branch, self.archive
        is_stale = archive is not None and _outlook(archive.ground.view) != _outlook(self._view(branch))
        is_exhausted = archive is not None and not any(archive.shelves)
        if is_exhausted and self.running and not is_stale:
            return None
        if is_first := archive is None or is_stale or is_exhausted or archive.seconds_left <= 0:
            self.archive = archive = self._restarted(turn, deeper=not is_stale)
        assert archive is not None
        newcomers, seconds = self._newcomers(turn, is_first), slice_of(branch)
        archive.seconds_left -= seconds
        known = archive.bars, archive.records, archive.tried
        return Climb(archive.ground, archive.deal(turn.seed), newcomers, is_first, *known, seconds, turn.seed)

    def _newcomers(self, turn: Turn, is_first: bool) -> list[Nodes]:
        assert self.archive is not None
        standing, heard_of = turn.branch.standing, self.archive.heard_of
        candidates = [] if self.is_apart and not standing.is_solved else list(standing.candidates)
        candidates += [other.leader for other in turn.others if other.leader and not self.is_apart]
        self.archive.heard_of = [candidate.score for candidate in candidates]
        return [candidate.tree for candidate in candidates if candidate.score not in heard_of]

    def _view(self, branch: Branch) -> View:
        """An imperfect formula's errors pass for heavy-tailed or relative noise, so the strand apart keeps to plain noise."""
        is_plain = self.is_apart and branch.standing.rivals and not branch.standing.leaves_only_noise
        return replace(branch.view, noise=None) if is_plain else branch.view

    def _restarted(self, turn: Turn, deeper: bool) -> Archive:
        branch, space = turn.branch, turn.problem.tasks[0].space
        assert space is not None
        if deeper:
            self.climbs, self.depth = self.climbs + 1, min(2 * self.depth, _GREATEST_DEPTH)
        rows = min(self.rows, len(turn.problem.task(branch.view).table.y))
        borrowed = tuple(other.leader.tree for other in turn.others[:8] if other.leader)
        ground = Ground(self._view(branch), rows, turn.seed, branch.leader and branch.leader.tree, borrowed)
        return Archive.empty(ground, len(_chances(rows, space.max_length)), self.depth)

    def absorb(self, branch: Branch, job: Climb, result: Climbed) -> None:
        assert self.archive is not None
        is_current = job.ground.seed == self.archive.ground.seed
        source = f"{type(self).__name__} {self.rows} {self.is_apart}"
        for misfit, size, _ in self.archive.merge(result) if is_current else result.best:
            if size in result.trees:
                branch.waiting[f"{source} {size}"] = result.trees[size]
                branch.is_promising |= misfit <= _EXACT
        for priced, tree in result.favourites:
            if is_current and priced in self.archive.favourites:
                branch.waiting[f"{source} favourite {priced}"] = tree


@storable
@dataclass
class RobustClimbs(Climbs):
    """Among few rows, one outlier decides which formulas least squares likes, and none of those would expose it.

    So this strand climbs under heavy tails, and keeps its favourites for the last choice of the noise.
    """

    is_apart: bool = True
    favourites: list[tuple[float, Nodes]] = field(default_factory=list)

    def share(self, branch: Branch) -> float:
        return (
            3 * _LEAST_SHARE
            if Robust() in branch.standing.rivals and not isinstance(branch.view.noise, Robust)
            else 0.0
        )

    def _view(self, branch: Branch) -> View:
        return replace(branch.view, noise=Robust())

    def absorb(self, branch: Branch, job: Climb, result: Climbed) -> None:
        assert self.archive is not None
        if job.ground.seed == self.archive.ground.seed:
            self.archive.merge(result)
        self.favourites = sorted([*self.favourites, *result.favourites], key=lambda entry: entry[0])[
            : 2 * _FAVOURITES
        ]

    def hand_in(self, problem: Problem, branch: Branch, deadline: float) -> None:
        champions = [*branch.standing.champions, *(tree for _, tree in self.favourites)]
        branch.standing = replace(branch.standing, champions=champions)


@storable
@dataclass
class PlainClimbs(Climbs):
    """Least squares beside another noise that was found. People compare fronts by their squared errors."""

    is_top: bool = True
    best: dict[int, Nodes] = field(default_factory=dict)  # by size

    def share(self, branch: Branch) -> float:
        is_other = len(branch.standing.rivals) > 1 and _outlook(branch.view) != _outlook(self._view(branch))
        return _SHARE_OF_PLAIN_NOISE * self._nearness(branch) if is_other else 0.0

    def _view(self, branch: Branch) -> View:
        return replace(branch.view, noise=None)

    def _newcomers(self, turn: Turn, is_first: bool) -> list[Nodes]:
        return [*(self.best.values() if is_first else ()), *super()._newcomers(turn, is_first)]

    def absorb(self, branch: Branch, job: Climb, result: Climbed) -> None:
        super().absorb(branch, job, result)
        assert self.archive is not None
        records = [formula for formula in result.best if formula == self.archive.best.get(formula.size)]
        self.best |= {size: result.trees[size] for _, size, _ in records if size in result.trees}

    def hand_in(self, problem: Problem, branch: Branch, deadline: float) -> None:
        branch.standing = replace(branch.standing, plain=list(self.best.values()))


def _outlook(view: View) -> tuple[type, object]:
    """What a climb must start anew for. A new floor of the same kind of noise is not worth that."""
    return type(view.noise or Likelihood()), view.evened


def climbs_for(rows: int) -> list[Climbs]:
    """Two strands on the fewest rows, and others on four times as many each, as far as the table goes."""
    counts = [FEWEST_ROWS]
    while counts[-1] < min(rows, _MOST_ROWS):
        counts.append(4 * counts[-1])
    climbs = [Climbs(is_apart=True), *(Climbs(rows=count, is_top=count == counts[-1]) for count in counts)]
    return [
        *climbs,
        RobustClimbs() if rows <= FEWEST_ROWS else PlainClimbs(rows=min(counts[-1], _MOST_ROWS // 4)),
    ]
