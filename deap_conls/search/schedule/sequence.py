"""The order of the jobs.

Job k is proposed when the results up to job k - WINDOW have been absorbed, in order. So the sequence
depends neither on the workers nor on the budget, which only cuts it off.
"""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..problem import Problem
from .storable import storable
from .strands import Branch, Job, ProposalContext, Strand

# The jobs that may run at once. With more, each would know less of what the others have found.
WINDOW = 8
# What a job is expected to take, as a share of the work so far, and at most. Early jobs are short,
# so that an easy law returns at once.
_SLICE_SHARE = 0.03
_SHORTEST_SLICE = 0.005
_LONGEST_SLICE = 0.06


def slice_of(branch: Branch) -> float:
    """The nominal seconds for a job that can take any amount of work."""
    return min(max(_SLICE_SHARE * branch.spent, _SHORTEST_SLICE), _LONGEST_SLICE)


@storable
@dataclass
class PendingJob:
    job: Job
    strand: Strand
    path: tuple[Branch, ...]  # from the root down to the strand's own branch
    share: float
    expected: float  # nominal seconds


@storable
@dataclass
class Schedule:
    """The whole state of a search."""

    roots: list[Branch]  # one for each target
    seed: int
    issued: int = 0
    now: float = 0.0  # the `due` of the strand that was served last
    pending: list[PendingJob] = field(default_factory=list)

    @property
    def spent(self) -> float:
        return sum(root.spent for root in self.roots)

    def fill(self, problem: Problem) -> None:
        """Proposes jobs until the window is full, or no strand has one."""
        while len(self.pending) < WINDOW and (entry := self._next_job(problem)):
            self.pending.append(entry)
            self.issued += 1

    def _next_job(self, problem: Problem) -> PendingJob | None:
        seed = int(np.random.SeedSequence([self.seed, self.issued]).generate_state(1, np.uint64)[0] >> 2)
        entries = [entry for root in self.roots for entry in root.walk()]
        for path, strand in sorted(entries, key=lambda entry: entry[1].due):
            branch = path[-1]
            share = strand.share(branch) * math.prod(above.weight for above in path)
            others = [root for root in self.roots if root is not branch] if len(path) == 1 else []
            if share and (job := strand.propose(ProposalContext(problem, branch, seed, others))):
                # A strand that has been idle starts from the present, and does not catch up.
                self.now = max(self.now, strand.due)
                expected = slice_of(branch)
                strand.due = self.now + expected / share
                strand.running += 1
                return PendingJob(job, strand, path, share, expected)
        return None

    def absorb(self, result: Any, seconds: float) -> None:
        """Takes in the result of the first pending job."""
        entry = self.pending.pop(0)
        entry.strand.due += (seconds - entry.expected) / entry.share
        entry.strand.running -= 1
        for branch in entry.path:
            branch.spent += seconds
        entry.strand.absorb(entry.path[-1], entry.job, result)
