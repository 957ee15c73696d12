"""The strand that takes turns at looking for outlines, and at searching the parts of the best ones."""

import math
from dataclasses import dataclass, field

from ...trees.nodes import Nodes
from ..local.climb_job import Climb, Climbed
from ..local.climbs import least_misfit
from ..schedule.storable import storable
from ..schedule.strands import Branch, Job, ProposalContext, Strand
from .outline_fits import Fitted
from .outline_search import RESOLUTION, FitOutlines, Found, OutlineArchive, Rows, score
from .part_searches import SHARE_ONCE_SOLVED, OpenParts, PutBack, SplitOutline

FEWEST_ROWS_FOR_PARTS = 100
_AFTER = 0.6  # nominal seconds, within which most easy laws are found
_SHARE, _SHARE_WITH_AN_EXACT_OUTLINE = 8.0, 20.0
# Outlines pay only where the noise is far below the leader's misfit, so the share has halved at the first of these
# misfits, and is none beyond the second.
_LARGE_MISFIT, _HOPELESS_MISFIT = 3e-3, 0.03
# Below this misfit, residuals without a pattern may still be those of an imitation.
_SMALL_MISFIT = 1e-6
# An outline's parts are searched if it leaves less than this share of the pool's least misfit.
_PROMISING = 0.01
# The work on an outline's parts, for each second of looking for outlines.
_WORK_IF_EXACT, _WORK_OTHERWISE = 2.5, 0.15
# Exact outlines differ in how they share the law out among their parts, and so in how short those are.
_MOST_SPLITS, _MOST_NATS_BEHIND = 3, 1.0
_FIRST_DEPTH = 0.6  # in nominal seconds; the k-th search for outlines has k times as many


@storable
@dataclass
class Parts(Strand):
    """Many formulas that miss a long law have its outline and imitate its parts, which no single edit mends.

    To *split* an outline is to give each of its parts a search of its own.
    """

    archive: OutlineArchive | None = None
    restarts: int = 0
    seconds: float = 0.0  # of looking for outlines
    restart_at: float = 0.0
    proposed_at: float = 0.0  # the branch's work then
    heard_of: list[float] = field(default_factory=list)  # the scores of the formulas that the archive got
    best_score: float = math.inf  # of any outline that was split
    split_before: list[str] = field(default_factory=list)  # their signatures
    to_split: Fitted | None = None
    splits: list[SplitOutline] = field(default_factory=list)

    def share(self, branch: Branch) -> float:
        misfit = least_misfit(branch)
        if self.to_split is not None or any(split.is_exact and not split.is_solved for split in self.splits):
            return _SHARE_WITH_AN_EXACT_OUTLINE
        hopeless = _SMALL_MISFIT if branch.state.leaves_only_noise else _HOPELESS_MISFIT
        if branch.spent < _AFTER or misfit > hopeless:
            return 0.0
        return _SHARE * _LARGE_MISFIT / (misfit + _LARGE_MISFIT)

    def propose(self, context: ProposalContext) -> Job | None:
        branch = context.branch
        if branch.leader is None:
            return None
        if self.to_split is not None and self.archive is not None:
            searches = [search for split in self.splits for search in split.searches.values() if search.best]
            known = [(search.column, search.shortest_within(0.0)) for search in searches]
            return OpenParts(self.archive.rows, self.to_split, known, context.seed)
        if split := self._split_in_turn():
            return split.propose(branch.task_key, context.seed)
        if self.archive is None or not self.archive.unexplored or self.seconds >= self.restart_at:
            self.restarts += 1
            self.restart_at = self.seconds + _FIRST_DEPTH * self.restarts
            self.archive, self.heard_of = OutlineArchive(Rows(branch.task_key, branch.leader.tree)), []
        self.proposed_at = branch.spent
        newcomers = [c.tree for c in branch.state.candidates if c.score not in self.heard_of]
        self.heard_of = [candidate.score for candidate in branch.state.candidates]
        return FitOutlines(self.archive, newcomers, self.archive.take_parent(context.seed), context.seed)

    def _split_in_turn(self) -> SplitOutline | None:
        """The one that is furthest behind its due work, if any is. Smaller outlines are due more."""
        odds = [math.exp(-split.cost) for split in self.splits]

        def progress(split: SplitOutline, own_odds: float) -> float:
            if not split.searches:  # an outline without parts is a formula already
                return 0.0 if split.has_news else math.inf
            work = _WORK_IF_EXACT if split.is_exact else _WORK_OTHERWISE
            if split.is_solved and not split.has_news:
                work *= SHARE_ONCE_SOLVED
            return split.spent / (work * own_odds / sum(odds) * self.seconds)

        progresses = list(map(progress, self.splits, odds))
        return self.splits[progresses.index(min(progresses))] if min(progresses, default=1) < 1 else None

    def absorb(
        self,
        branch: Branch,
        job: FitOutlines | OpenParts | Climb | PutBack,
        result: Found | SplitOutline | Climbed | list[Nodes],
    ) -> None:
        if isinstance(result, SplitOutline):
            self._keep(result)
        elif isinstance(result, Climbed):
            assert isinstance(job, Climb)
            for split in self.splits:
                split.absorb(job, result)
        elif isinstance(result, list):
            branch.offer("parts", result)
            branch.is_promising |= any(split.is_exact and split.is_solved for split in self.splits)
        else:
            assert self.archive is not None
            self.seconds += branch.spent - self.proposed_at
            self.archive.merge(result)
            self._choose(result.outlines, max(_PROMISING * least_misfit(branch), RESOLUTION))

    def _choose(self, outlines: list[Fitted], enough: float) -> None:
        """The one to split next must be clearly the best so far, or else exact and nearly as small."""
        for fitted in sorted(outlines, key=score):
            behind = _MOST_NATS_BEHIND if fitted.misfit < RESOLUTION else -_MOST_NATS_BEHIND
            is_good = fitted.misfit < enough and score(fitted) < self.best_score + behind
            if is_good and fitted.outline.signature not in self.split_before:
                self.to_split, self.best_score = fitted, min(self.best_score, score(fitted))
                self.split_before = [*self.split_before, fitted.outline.signature]
                if fitted.misfit < RESOLUTION:  # it must not wait out the small share that found it
                    self.due = 0.0
                return

    def _keep(self, split: SplitOutline) -> None:
        """The best exact outlines, or else the latest."""
        self.to_split = None
        exact = sorted((s for s in (*self.splits, split) if s.is_exact), key=lambda s: s.cost)
        self.splits = exact[:_MOST_SPLITS] or [split]
