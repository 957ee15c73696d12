"""Which strands work on a task. `docs/benchmarks.md` has what each one adds."""

from collections.abc import Sequence

from ..fitting.likelihoods import Likelihood
from ..fitting.task import Task
from ..trees.nodes import Nodes
from .algorithms import strands_of_algorithm
from .evolution import Evolution
from .local.climbs import climbs_for
from .parts.strand import FEWEST_ROWS_FOR_PARTS, Parts
from .pool import PoolState
from .pool_updates import STARTS, PoolUpdates
from .power_sum_jobs import PowerSums
from .problem import Problem, TaskKey
from .schedule.strands import Branch, Strand
from .single_runs import SingleRun
from .structure.branches import Reducing, with_seeds
from .structure.holes import Holes
from .thresholds.kinks import KinkClimbs
from .thresholds.splitting import Splitting


def strands_for(problem: Problem, target: int, is_first_lane: bool = True) -> list[Strand]:
    return (problem.plan or usual_strands)(problem, target, is_first_lane)


def usual_strands(problem: Problem, target: int, is_first_lane: bool) -> list[Strand]:
    """The search that the problem's template and algorithm ask for. What needs no seed is left to the first lane."""
    if problem.template is not None:
        return [Holes(islands=problem.islands)]
    task = problem.tasks[target]
    if problem.algorithm == "auto":
        proposing = _default_strands(problem, task, is_repeat=not is_first_lane)
    else:
        proposing = strands_of_algorithm(problem)
    proposing = proposing if is_first_lane else with_seeds(proposing)
    return [*proposing, PoolUpdates(evens_out_at=0.25) if _has_groups(task) else PoolUpdates()]


def _has_groups(task: Task) -> bool:
    return any(category.is_group for category in task.table.categories)


def _default_strands(problem: Problem, task: Task, is_repeat: bool) -> list[Strand]:
    """Cheap ones first. The `after` of the others is in nominal seconds, within which most easy laws are found."""
    strands = [
        SingleRun(search="least_squares"),
        SingleRun(search="exact_ratios"),
        *climbs_for(len(task.table.y)),
        PowerSums(),
        SingleRun(search="multi_gene", after=0.25, follows_noise=True),
        *(Evolution(islands=problem.islands) for _ in range(problem.islands)),
    ]
    if len(task.table.names) > 1:
        if len(task.table.y) >= FEWEST_ROWS_FOR_PARTS:
            strands.append(Parts())
        strands.append(Reducing(find="symmetries", after=0.6, weight=0.7, is_repeat=is_repeat))
        strands.append(Reducing(find="symmetries_of_leader", after=2.5, growth=2.0, weight=0.5))
    has_thresholds = task.space is not None and task.space.has_thresholds
    if has_thresholds:
        strands += [KinkClimbs(), Splitting(after=0.3, may_scan=not is_repeat)]
    if task.constraints and "units" in task.constraints.statement:
        strands.insert(0, Reducing(find="dimensionless_groups", weight=3.0, is_repeat=is_repeat))
    if _has_groups(task):
        kinks: list[Strand] = [KinkClimbs(least_share=4.0)] if has_thresholds else []
        strands.append(Reducing(find="largest_group", weight=0.3, more_strands=kinks, is_repeat=is_repeat))
    return strands


def root_branch(
    target: int, strands: list[Strand], noises: Sequence[Likelihood] = (), starts: Sequence[Nodes] = ()
) -> Branch:
    branch = Branch(PoolState(TaskKey(target), tuple(noises)), strands)
    branch.offer(STARTS, starts)
    return branch
