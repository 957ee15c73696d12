"""A climb that also has `min` and `max`. The others do without them, since they would slow the search for smooth laws."""

from dataclasses import dataclass
from typing import ClassVar

from ...trees.thresholds import KINKS, has_threshold
from ..local.climb_job import Subsample
from ..local.climbs import Climbs
from ..local.grammar import Language
from ..problem import Problem
from ..schedule.storable import storable
from ..schedule.strands import Branch
from .hinges import hinges_for
from .splitting import Splitting

_SHARE_AT_A_BREAK, _SHARE_IF_LEADING = 4.0, 8.0


@storable
@dataclass(frozen=True)
class KinkedSubsample(Subsample):
    def language(self, problem: Problem) -> Language:
        space = problem.task(self.task_key).space
        assert space is not None
        own = space.pset.primitives[object]
        operators = [*own, *(kink for kink in KINKS if kink not in own)]
        return problem.cached(
            (KinkedSubsample, self.task_key.target, self.task_key.subtask),
            lambda: Language(operators, space.pset.leaves.columns, space.max_length),
        )

    def terms(self, problem: Problem) -> list[bytes]:
        hinges = hinges_for(problem.sample(self.task_key), self.leader)
        return list(filter(None, (self.language(problem).pack(hinge.tree) for hinge in hinges)))


@storable
@dataclass
class KinkClimbs(Climbs):
    subsample_type: ClassVar[type[Subsample]] = KinkedSubsample
    rows: int = 128
    least_share: float = 0.7

    def share(self, branch: Branch) -> float:
        if branch.leader and has_threshold(branch.leader.tree):
            return _SHARE_IF_LEADING
        has_break = any(isinstance(strand, Splitting) and strand.split for strand in branch.strands)
        return _SHARE_AT_A_BREAK if has_break else self.least_share
