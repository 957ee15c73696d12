"""The order of one lane's jobs. It does not depend on the budget, which only cuts it off."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ...runtime.work import metered
from ..problem import Problem
from .storable import storable
from .strands import Branch, Job, ProposalContext, Strand

# What a job is expected to take, as a share of the work so far, and at most. Early jobs are short,
# so that an easy law returns at once.
_SLICE_SHARE = 0.03
_SHORTEST_SLICE = 0.005
_LONGEST_SLICE = 0.06
_LEAST_SECONDS = 5e-4  # of any job


def slice_of(branch: Branch) -> float:
    """The nominal seconds for a job that can take any amount of work."""
    return min(max(_SLICE_SHARE * branch.spent, _SHORTEST_SLICE), _LONGEST_SLICE)


@storable
@dataclass
class Turn:
    """A job, and the strand that proposed it."""

    job: Job
    strand: Strand
    path: tuple[Branch, ...]  # from the root down to the strand's own branch
    share: float


@storable
@dataclass
class Schedule:
    """The whole state of one lane."""

    roots: list[Branch]  # one for each target
    seed: int
    issued: int = 0
    now: float = 0.0  # the `due` of the strand that was served last
    unfinished: Turn | None = None  # a job that was abandoned, and so comes first when the search goes on

    @property
    def spent(self) -> float:
        return sum(root.spent for root in self.roots)

    def step(self, problem: Problem, is_abandoned: Callable[[], bool] = bool) -> Turn | None:
        """Runs the next job, if any strand has one. Raises Abandoned if that became true in the middle of it."""
        turn = self.unfinished = self.unfinished or self._next_turn(problem)
        if turn is None:
            return None
        with metered(is_abandoned) as meter, np.errstate(all="ignore"):
            result = turn.job(problem)
        self.absorb(turn, result, meter.seconds + _LEAST_SECONDS)
        return turn

    def _next_turn(self, problem: Problem) -> Turn | None:
        seed = int(np.random.SeedSequence([self.seed, self.issued]).generate_state(1, np.uint64)[0] >> 2)
        entries = [entry for root in self.roots for entry in root.walk()]
        for path, strand in sorted(entries, key=lambda entry: entry[1].due):
            branch = path[-1]
            share = strand.share(branch) * math.prod(above.weight for above in path)
            others = [root for root in self.roots if root is not branch] if len(path) == 1 else []
            if share and (job := strand.propose(ProposalContext(problem, branch, seed, others))):
                # A strand that has been idle starts from the present, and does not catch up.
                self.now = max(self.now, strand.due)
                self.issued += 1
                return Turn(job, strand, path, share)
        return None

    def absorb(self, turn: Turn, result: object, seconds: float) -> None:
        self.unfinished = None
        turn.strand.due = self.now + seconds / turn.share
        for branch in turn.path:
            branch.spent += seconds
        turn.strand.absorb(turn.path[-1], turn.job, result)
