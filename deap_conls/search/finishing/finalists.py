"""What each step of the finishing takes and returns."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from ...fitting.likelihoods import Loss
from ...fitting.task import Candidate, Task
from ...results.model import Model
from ...trees.nodes import Nodes
from ..pool import Pool, PoolState

# In seconds. The leader's last steps matter more than the deadline, and may pass it by this much.
GRACE = 0.1


class TemplateParts(NamedTuple):
    parameters: dict[str, float]
    holes: dict[str, Model]


class Finalist(NamedTuple):
    candidate: Candidate
    # Whether it was simplified for its own sake, so that it is not just the leader with a useless term.
    may_be_rival: bool = False
    # Whether it was fitted by least squares though the noise is of another kind. It is then only for the front.
    is_least_squares: bool = False
    # A template's constants and holes. Such a formula is never rewritten, so that it keeps the template's form.
    parts: TemplateParts | None = None

    @property
    def tree(self) -> Nodes:
        return self.candidate.tree

    @property
    def score(self) -> float:
        return self.candidate.score

    def becoming(self, candidate: Candidate) -> "Finalist":
        return self._replace(candidate=candidate)


@dataclass(frozen=True)
class Finalists:
    pool: Pool
    # The pool as the search left it, before the last review of the noise has refitted its formulas.
    searched: PoolState
    task: Task  # all rows, with a column for each set of constants by level
    noise: Loss
    searched_seconds: float = math.inf  # nominal
    members: list[Finalist] = field(default_factory=list)
    is_sampled: bool = False  # whether the members' scores are still those of other rows than the task's

    def with_members(self, members: Iterable[Finalist]) -> "Finalists":
        return replace(self, members=list(members))


# It gets a deadline on the work clock, and does its essential part however late it is.
Step = Callable[[Finalists, float], Finalists]
