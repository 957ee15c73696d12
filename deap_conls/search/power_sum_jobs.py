"""The search for power sums as a strand: each job adds a term to the sums of one transform."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from ..fitting.task import Task
from ..trees.nodes import Nodes
from .deterministic.power_sums import Line, PowerSumSearch
from .deterministic.records import Records, usable_leader
from .deterministic.restarts import noise_name
from .pool import FEW_ROWS
from .problem import Problem, TaskKey
from .schedule.storable import storable
from .schedule.strands import Branch, Job, ProposalContext, Strand

storable(Line)
_FIRST_SHARE = 8


def _without_stray_rows(task: Task) -> Task:
    """A few rows at or below zero must not keep roots and ratios of a column out of sight."""
    below = task.table.X <= 0
    stray = below[:, below.sum(axis=0) <= max(1, FEW_ROWS * len(below))].any(axis=1)
    if not 0 < stray.sum() <= stray.size / 10:
        return task
    return replace(task, table=task.table.take(np.flatnonzero(~stray)), hard_rows=task.hard_rows[:0])


class Grown(NamedTuple):
    lines: list[Line]
    formulas: list[Nodes]
    is_exact: bool


@storable
@dataclass
class Grow(Job):
    task_key: TaskKey
    leader: Nodes | None
    line: Line | None  # None to find out which lines there are

    def __call__(self, problem: Problem) -> Grown:
        search = problem.cached((PowerSumSearch, self.task_key), lambda: self._search(problem))
        leader = usable_leader(search.task, self.leader)
        records = Records(search.task)
        line = self.line
        lines = search.first_lines(leader, records) if line is None else [search.grow(line, leader, records)]
        return Grown(lines, records.formulas(), records.has_exact_formula())

    def _search(self, problem: Problem) -> PowerSumSearch:
        task = _without_stray_rows(problem.sample(self.task_key))
        assert task.space is not None
        return PowerSumSearch(task, task.space.pset.mapping.keys())


@storable
@dataclass
class PowerSums(Strand):
    """It is deterministic, and so starts anew only under another kind of noise."""

    done_under: list[str] = field(default_factory=list)
    task_key: TaskKey | None = None
    lines: list[Line] = field(default_factory=list)  # waiting to grow, in turn
    plain: dict[float, Line] = field(default_factory=dict)  # the latest without calls, by power

    def share(self, branch: Branch) -> float:
        """Laws that it finds at all, it finds in its first steps."""
        return _FIRST_SHARE / (1 + branch.spent)

    def propose(self, context: ProposalContext) -> Job | None:
        branch = context.branch
        leader = branch.leader and branch.leader.tree
        if branch.state.is_solved:
            return None
        if noise_name(branch) not in self.done_under:
            self.done_under.append(noise_name(branch))
            self.task_key, self.lines, self.plain = branch.task_key, [], {}
            return Grow(self.task_key, leader, None)
        if not self.lines or self.task_key is None:
            return None
        line = self.lines.pop(0)
        return Grow(self.task_key, leader, line.following(self.plain.get(line.power)))

    def absorb(self, branch: Branch, job: Grow, result: Grown) -> None:
        branch.offer(f"power sums {job.line and job.line[:3]}", result.formulas)
        branch.is_promising |= result.is_exact
        self.lines += [line for line in result.lines if line.is_alive]
        self.plain = self.plain | {line.power: line for line in result.lines if not line.has_calls}
