"""Local search as a strand: an archive by size on some rows, which starts anew with twice the work."""

import math
from dataclasses import dataclass, field, replace
from typing import ClassVar

from ...fitting.likelihoods import Likelihood, Relative, Robust
from ...rewriting.familiar import fitted_other_forms
from ...rewriting.simplifier import Simplifier
from ...runtime.work import after
from ...trees.nodes import Nodes
from ..problem import Problem, TaskKey
from ..schedule.sequence import slice_of
from ..schedule.storable import storable
from ..schedule.strands import Branch, Job, ProposalContext, Strand
from .archive import EXACT, Archive
from .climb_job import FEWEST_ROWS, KEPT_FAVOURITES, Climb, Climbed, Subsample, chances_by_size

_MOST_ROWS = 8192
_ROWS_STEP = 4  # each strand has this many times the rows of the one before
_MOST_BORROWED = 8  # leaders of other targets
_FIRST_DEPTH, _GREATEST_DEPTH = 1.5, 10.0  # the nominal seconds of one climb
_LEAST_SHARE, _SHARE_APART, _SHARE_OF_NEEDED_ROWS = 0.5, 6.0, 8.0
_SHARE_OF_PLAIN_NOISE = 4.0
_SHARE_OF_OTHER_NOISE = 1.5
_SHARE_FOR_FAVOURITES = 0.6  # of the time that is left when a search ends
_ROWS_PER_SECOND = 2000  # that are needed where no formula explains anything
# Climbs on the fewest rows get an extra share, which pays only if the data has no noise. A misfit that lasts is
# probably noise, so that share falls with time. It has halved after these nominal seconds if the misfit is
# at least `_LARGE_MISFIT`, and later in proportion if it is smaller.
_HALVING_SECONDS = 1 / 3
_LARGE_MISFIT = 0.01
_ODDS_OF_NOISE = 3  # the extra share is divided by this where the residuals show no pattern


def least_misfit(branch: Branch) -> float:
    return min((candidate.misfit for candidate in branch.state.candidates), default=1.0)


def rows_needed(branch: Branch) -> float:
    """The rows that it takes to see a gain. A misfit that lasts is taken for noise, so they grow with it and with time."""
    return max(_ROWS_PER_SECOND * math.sqrt(least_misfit(branch)) * branch.age, FEWEST_ROWS)


@storable
@dataclass
class Climbs(Strand):
    """One climb after another on `rows` rows, each starting from the pool and so from the other strands' best.

    A strand that is `apart` hears nothing of the pool, which might only mislead it, until that is exact.
    """

    subsample_type: ClassVar[type[Subsample]] = Subsample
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
            least = _LEAST_SHARE if self.rows < _MOST_ROWS else 0.0
            return least + _SHARE_OF_NEEDED_ROWS * nearness
        lateness = min(least_misfit(branch) / _LARGE_MISFIT, 1.0) * branch.age / _HALVING_SECONDS
        chance_of_no_noise = 1 / (1 + lateness)
        if branch.state.leaves_only_noise:
            chance_of_no_noise /= _ODDS_OF_NOISE
        return _LEAST_SHARE + (_SHARE_APART if self.is_apart else _SHARE_APART / 2) * chance_of_no_noise

    def _nearness(self, branch: Branch) -> float:
        """From 1 for the rows that are needed to 0 for those of the next strand."""
        distance = math.log(self.rows / rows_needed(branch), _ROWS_STEP)
        return min(max(1 - (distance if self.is_top else abs(distance)), 0.0), 1.0)

    def propose(self, context: ProposalContext) -> Job | None:
        branch, archive = context.branch, self.archive
        is_stale = archive is not None and _restart_key(archive.subsample.task_key) != _restart_key(
            self._task_key(branch)
        )
        is_exhausted = archive is not None and not any(archive.queues)
        if is_first := archive is None or is_stale or is_exhausted or archive.seconds_left <= 0:
            self.archive = archive = self._restarted(context, deeper=not is_stale)
        assert archive is not None
        newcomers, seconds = self._newcomers(context, is_first), slice_of(branch)
        archive.seconds_left -= seconds
        known = archive.thresholds, archive.records, archive.tried
        return Climb(
            archive.subsample,
            archive.take_parents(context.seed),
            newcomers,
            is_first,
            *known,
            seconds,
            context.seed,
        )

    def _newcomers(self, context: ProposalContext, is_first: bool) -> list[Nodes]:
        assert self.archive is not None
        state, heard_of = context.branch.state, self.archive.heard_of
        candidates = [] if self.is_apart and not state.is_solved else list(state.candidates)
        candidates += [other.leader for other in context.others if other.leader and not self.is_apart]
        self.archive.heard_of = [candidate.score for candidate in candidates]
        return [candidate.tree for candidate in candidates if candidate.score not in heard_of]

    def _task_key(self, branch: Branch) -> TaskKey:
        """An imperfect formula's errors pass for heavy-tailed or relative noise, so the strand apart keeps to plain noise."""
        is_plain = self.is_apart and branch.state.noises and not branch.state.leaves_only_noise
        return replace(branch.task_key, noise=None) if is_plain else branch.task_key

    def _restarted(self, context: ProposalContext, deeper: bool) -> Archive:
        branch, space = context.branch, context.problem.tasks[0].space
        assert space is not None
        if deeper:
            self.climbs += 1
            self.depth = min(2 * self.depth, _GREATEST_DEPTH)
        rows = min(self.rows, len(context.problem.task(branch.task_key).table.y))
        borrowed = tuple(other.leader.tree for other in context.others[:_MOST_BORROWED] if other.leader)
        subsample = self.subsample_type(
            self._task_key(branch), rows, context.seed, branch.leader and branch.leader.tree, borrowed
        )
        return Archive.empty(subsample, len(chances_by_size(rows, space.max_length)), self.depth)

    def absorb(self, branch: Branch, job: Climb, result: Climbed) -> None:
        assert self.archive is not None
        source = f"{type(self).__name__} {self.rows} {self.is_apart}"
        for misfit, size, _ in self.archive.merge(result):
            if size in result.trees:
                branch.waiting[f"{source} {size}"] = result.trees[size]
                branch.is_promising |= misfit <= EXACT
        for priced, tree in result.favourites:
            if priced in self.archive.favourites:
                branch.waiting[f"{source} favourite {priced}"] = tree


@dataclass
class _ClimbsUnderOtherNoise(Climbs):
    """Among few rows, least squares likes formulas that follow one outlier, or the scatter of the largest targets.

    None of those would show what the noise is like. So this strand climbs under another noise, and keeps its
    favourites for the last choice of the noise.
    """

    noise: ClassVar[Likelihood]
    is_apart: bool = True
    favourites: list[tuple[float, Nodes]] = field(default_factory=list)

    def share(self, branch: Branch) -> float:
        is_in_use = isinstance(branch.task_key.noise, type(self.noise))
        return _SHARE_OF_OTHER_NOISE if self.noise in branch.state.noises and not is_in_use else 0.0

    def _task_key(self, branch: Branch) -> TaskKey:
        return replace(branch.task_key, noise=self.noise)

    def absorb(self, branch: Branch, job: Climb, result: Climbed) -> None:
        assert self.archive is not None
        self.archive.merge(result)
        self.favourites = sorted([*self.favourites, *result.favourites], key=lambda entry: entry[0])[
            : 2 * KEPT_FAVOURITES
        ]

    def flush(self, problem: Problem, branch: Branch, deadline: float) -> None:
        """Among so few rows one number too many decides, and a climb gives every formula an offset."""
        if not self.favourites:
            return
        task, best_by_noise = problem.sample(self._task_key(branch)), list(branch.state.best_by_noise)
        simplifier = Simplifier(task)
        deadline = after(_SHARE_FOR_FAVOURITES, deadline)
        # Two spellings of one formula have the same score.
        folded = {round(c.score, 2): c for c in (simplifier.fold(tree) for _, tree in self.favourites)}
        for score in sorted(folded):
            forms = fitted_other_forms(folded[score].tree, task, math.inf, deadline)
            best_by_noise.append(
                min([simplifier.tidy(folded[score], deadline), *forms], key=lambda c: c.score).tree
            )
        branch.state = replace(branch.state, best_by_noise=best_by_noise)


@storable
@dataclass
class RobustClimbs(_ClimbsUnderOtherNoise):
    noise = Robust()


@storable
@dataclass
class RelativeClimbs(_ClimbsUnderOtherNoise):
    noise = Relative()


@storable
@dataclass
class LeastSquaresClimbs(Climbs):
    """Least squares beside another noise that was found. People compare fronts by their squared errors."""

    is_top: bool = True
    best: dict[int, Nodes] = field(default_factory=dict)  # by size

    def share(self, branch: Branch) -> float:
        return _SHARE_OF_PLAIN_NOISE * self._nearness(branch) if branch.state.has_found_other_noise else 0.0

    def _task_key(self, branch: Branch) -> TaskKey:
        return replace(branch.task_key, noise=None)

    def _newcomers(self, context: ProposalContext, is_first: bool) -> list[Nodes]:
        own = list(self.best.values()) if is_first else []
        # Those of the other lanes, which are handed in once.
        heard = context.branch.state.least_squares_leaders
        if heard:
            context.branch.state = replace(context.branch.state, least_squares_leaders=[])
        return own + heard + super()._newcomers(context, is_first)

    def absorb(self, branch: Branch, job: Climb, result: Climbed) -> None:
        super().absorb(branch, job, result)
        assert self.archive is not None
        records = [formula for formula in result.best if formula == self.archive.best.get(formula.size)]
        self.best |= {size: result.trees[size] for _, size, _ in records if size in result.trees}

    def flush(self, problem: Problem, branch: Branch, deadline: float) -> None:
        branch.state = replace(branch.state, least_squares_leaders=list(self.best.values()))


def _restart_key(task_key: TaskKey) -> tuple[type, object]:
    """What a climb must start anew for. A new floor of the same kind of noise is not worth that."""
    return type(task_key.noise or Likelihood()), task_key.evened


def climbs_for(rows: int) -> list[Climbs]:
    """Two strands on the fewest rows, and others on ever more, as far as the table goes."""
    counts = [FEWEST_ROWS]
    while counts[-1] < min(rows, _MOST_ROWS):
        counts.append(_ROWS_STEP * counts[-1])
    climbs = [Climbs(is_apart=True), *(Climbs(rows=count, is_top=count == counts[-1]) for count in counts)]
    if rows <= FEWEST_ROWS:
        return [*climbs, RobustClimbs(), RelativeClimbs()]
    return [*climbs, LeastSquaresClimbs(rows=min(counts[-1], _MOST_ROWS // _ROWS_STEP))]
