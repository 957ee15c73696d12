"""Evolution as a strand: each job is one generation of a DEAP-style loop."""

from dataclasses import dataclass, field
from typing import NamedTuple, cast

from deap import base

from ..evolution.elitist import eaElitist
from ..evolution.epochs import Algorithm
from ..evolution.nsga2 import eaNSGA2
from ..evolution.offspring_selection import eaOffspringSelection
from ..evolution.toolbox import make_toolbox
from ..evolution.variation import best_first
from ..fitting.conls import CoNLS
from ..fitting.multi_objective import find_conls
from ..fitting.objectives import ObjectiveFunction
from ..fitting.space import MAX_DEPTH
from ..fitting.task import Task
from ..operators.selection import selGenderSpecific
from ..runtime.storage import Json
from ..runtime.work import charge
from ..trees.individuals import Individual
from ..trees.nodes import Nodes, Tree
from ..trees.randomness import seeded
from ..trees.text import as_written
from .problem import Problem, TaskKey
from .schedule.storable import storable
from .schedule.strands import Branch, Job, ProposalContext, Strand


class Loop(NamedTuple):
    algorithm: Algorithm
    cxpb: float = 1.0  # these are the thesis's
    mutpb: float = 0.25


LOOPS = {
    "nsga2": Loop(eaNSGA2),
    "standard": Loop(eaElitist),
    "offspring_selection": Loop(eaOffspringSelection),
}
_RECOMBINING = Loop(eaNSGA2, 0.6, 0.6)
# As in `eaIslands`.
_MIGRATION_INTERVAL = 5
_MIGRANTS = 5
_LONGEST_RANDOM_TREE = 15  # the long ones come from the pool
# Trees that may have a pole, or breach a constraint, stay in the population, at this multiple of their error, as stepping stones.
_POLE_PENALTY = 3.0
# Seeds are good already, so most mutations are small changes of their structure.
_MUTATIONS = {
    "one_point_shaker": 1,
    "change_symbol": 2,
    "remove_branch": 1,
    "replace_branch": 0.5,
    "insert_node": 4,
    "delete_node": 2,
}


@storable
class Member(NamedTuple):
    tree: Nodes
    fitness: tuple[float, ...] = ()  # weighted, and empty if it has none yet


def _loop_of(problem: Problem) -> Loop:
    return LOOPS.get(problem.algorithm, _RECOMBINING)


def _objective_of(task: Task) -> str | ObjectiveFunction:
    if task.data.own_loss:
        return task.data.own_loss.value
    named = {"squared_error": "log_nmse", "absolute_error": "log_mae"} if task.table.sigma is None else {}
    return named.get(task.likelihood.name, "log_misfit")


def toolbox_for(problem: Problem, task: Task) -> base.Toolbox:
    assert task.space is not None
    toolbox = make_toolbox(
        task.table,
        None,
        pset=task.space.pset,
        max_length=task.space.max_length,
        max_depth=MAX_DEPTH,
        complexity=problem.complexity if _loop_of(problem).algorithm is eaNSGA2 else None,
        # A loss of the user's has no known scale to round on.
        decimals=None if task.data.own_loss else 3,
        loss=task.likelihood,
        objective=_objective_of(task),
        solver="compiled",
        iterations=8,
        tolerance=1e-3,
        damping="scaled",
        pole_penalty=_POLE_PENALTY,
    )
    cast(CoNLS, find_conls(toolbox.evaluate))._constrain(task, _POLE_PENALTY)
    if problem.algorithm == "auto":
        toolbox.expr.keywords["max_length"] = min(_LONGEST_RANDOM_TREE, task.space.max_length)
        toolbox.register("mutate", toolbox.mutate, frequencies=_MUTATIONS)
    if problem.algorithm == "offspring_selection":
        toolbox.register("select", selGenderSpecific)
    return toolbox


def individuals(members: list[Member], toolbox: base.Toolbox) -> list[Tree]:
    population = [Individual(member.tree, toolbox.evaluate.weights) for member in members]
    for individual, member in zip(population, members, strict=True):
        individual.fitness.wvalues = member.fitness
    return population


def members_of(population: list[Tree]) -> list[Member]:
    return [Member(tuple(individual), individual.fitness.wvalues) for individual in population]


class Generation(NamedTuple):
    population: list[Member]
    formulas: dict[int, Nodes]  # the best new ones, by length
    record: Json
    has_converged: bool  # offspring selection then finds no better children


@storable
@dataclass
class Evolve(Job):
    task_key: TaskKey
    population: list[Member]
    newcomers: list[Nodes]
    seed: int

    def __call__(self, problem: Problem) -> Generation:
        task = problem.sample(self.task_key)
        assert task.space is not None
        size = problem.population_size
        loop = _loop_of(problem)
        toolbox = toolbox_for(problem, task)
        trees = filter(None, map(task.space.tree_of, self.newcomers))
        seeds = [Member(tuple(tree)) for tree in trees][: size // 2 + 1]
        # The population is in the order of its survival, so the newcomers take the places of the worst.
        population = individuals([*self.population[: size - len(seeds)], *seeds], toolbox)
        # A population that has no fitness yet is only evaluated, as in a run's generation 0.
        generations = 1 if any(member.fitness for member in self.population) else 0
        with seeded(self.seed):
            population += toolbox.population(n=size - len(population))
            population, log = loop.algorithm(population, toolbox, loop.cxpb, loop.mutpb, generations)
        charge(0.0)  # after Ctrl-C, the run has ended early and must not count
        known = {member.fitness for member in self.population}
        formulas = {
            len(t): tuple(task.with_scaling(t)) for t in log._archive if t.fitness.wvalues not in known
        }
        return Generation(
            members_of(population if loop.algorithm is eaNSGA2 else best_first(population)),
            formulas,
            log[-1] | {"nevals": log.evaluations},
            log.stop_reason == "max_pressure",
        )


@storable
@dataclass
class Island(Strand):
    """A population of an algorithm that runs alone. Islands form a ring, and take nothing from the pool but their start."""

    place: int = 0  # in the ring
    task_key: TaskKey | None = None  # under which the population got its fitness
    population: list[Member] = field(default_factory=list)
    generations: int = 0
    record: Json = field(default_factory=dict)  # of the latest generation
    has_converged: bool = False

    def propose(self, context: ProposalContext) -> Job | None:
        branch = context.branch
        if self.has_converged and branch.task_key == self.task_key:
            return None
        if branch.task_key != self.task_key:
            self.task_key = branch.task_key
            self.population = [Member(member.tree) for member in self.population]
        return Evolve(branch.task_key, self.population, self._newcomers(branch), context.seed)

    def _newcomers(self, branch: Branch) -> list[Nodes]:
        if not self.population:
            return [*(candidate.tree for candidate in branch.state.candidates), *branch.waiting.values()]
        ring = [strand for strand in branch.strands if isinstance(strand, Island)]
        if len(ring) == 1 or self.generations % _MIGRATION_INTERVAL:
            return []
        neighbours = sorted(ring[self.place - 1].population, key=lambda member: member.fitness, reverse=True)
        return [as_written(member.tree) for member in neighbours[:_MIGRANTS]]

    def absorb(self, branch: Branch, job: Evolve, result: Generation) -> None:
        self.population = result.population
        self.record = result.record
        self.has_converged = result.has_converged
        self.generations += 1
        source = f"evolution {self.place}"
        branch.waiting |= {f"{source} {length}": tree for length, tree in result.formulas.items()}


@storable
@dataclass
class Evolution(Island):
    """Recombines the pool's formulas in the whole search. Migrants come through the pool."""

    islands: int = 1
    received: list[float] = field(
        default_factory=list
    )  # the scores of the pool's candidates that it was given

    def share(self, branch: Branch) -> float:
        return 1.0 / self.islands

    def propose(self, context: ProposalContext) -> Job | None:
        return None if context.branch.leader is None else super().propose(context)

    def _newcomers(self, branch: Branch) -> list[Nodes]:
        candidates = branch.state.candidates
        newcomers = [candidate.tree for candidate in candidates if candidate.score not in self.received]
        self.received = [candidate.score for candidate in candidates]
        return newcomers
