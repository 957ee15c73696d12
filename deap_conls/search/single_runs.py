"""Jobs that run once, or once for each kind of noise, and offer what they find."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from ..fitting.task import Task
from ..trees.nodes import Node, Nodes
from .deterministic.ffx import sparse_linear_models
from .deterministic.restarts import noise_name as noise_name
from .measured.multi_gene import multi_gene
from .problem import Problem, TaskKey
from .schedule.storable import storable
from .schedule.strands import Branch, Job, ProposalContext, Strand
from .structure.ratios import exact_ratios


def least_squares(task: Task, leader: Nodes) -> Sequence[Sequence[Node]]:
    """Sparse linear models, from FFX's path."""
    return sparse_linear_models(task)


SEARCHES = {search.__name__: search for search in (least_squares, exact_ratios, multi_gene)}


@storable
@dataclass
class RunSearch(Job):
    search: str
    task_key: TaskKey
    leader: Nodes | None

    def __call__(self, problem: Problem) -> Sequence[Sequence[Node]]:
        task = problem.sample(self.task_key)
        return SEARCHES[self.search](task, self.leader or tuple(task.constant()))


@storable
@dataclass
class SingleRun(Strand):
    search: str = ""
    after: float = 0.0  # the branch's work before it
    follows_noise: bool = False
    done_under: list[str] = field(default_factory=list)

    def propose(self, context: ProposalContext) -> Job | None:
        branch = context.branch
        noise = noise_name(branch) if self.follows_noise else ""
        if noise in self.done_under or branch.spent < self.after or branch.state.is_solved:
            return None
        self.done_under.append(noise)
        return RunSearch(self.search, branch.task_key, branch.leader and branch.leader.tree)

    def absorb(self, branch: Branch, job: RunSearch, result: Sequence[Sequence[Node]]) -> None:
        branch.offer(self.search, result)
