"""Evolution as a strand: each job is one generation of a DEAP-style loop, which recombines the pool's formulas."""

from dataclasses import dataclass, field
from functools import partial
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
from .problem import Problem, View
from .schedule.storable import storable
from .schedule.strands import Branch, Job, Strand, Turn

ALGORITHMS: dict[str, Algorithm] = {
    "nsga2": eaNSGA2,
    "standard": eaElitist,
    "offspring_selection": partial(eaOffspringSelection, max_pressure=5),
}
_CROSSOVER = 0.6
_MUTATION = 0.6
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


def objective_of(task: Task) -> str | ObjectiveFunction:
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
        complexity=problem.complexity if problem.algorithm == "nsga2" else None,
        # A loss of the user's has no known scale to round on.
        decimals=None if task.data.own_loss else 3,
        loss=task.likelihood,
        objective=objective_of(task),
        solver="compiled",
        iterations=8,
        tolerance=1e-3,
        damping="scaled",
        pole_penalty=_POLE_PENALTY,
    )
    cast(CoNLS, find_conls(toolbox.evaluate))._constrain(task, _POLE_PENALTY)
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


class Bred(NamedTuple):
    population: list[Member]
    formulas: dict[int, Nodes]  # the run's best new ones, by length
    record: Json


@storable
@dataclass
class Breed(Job):
    view: View
    population: list[Member]
    newcomers: list[Nodes]
    seed: int

    def __call__(self, problem: Problem) -> Bred:
        task, size = problem.sample(self.view), problem.population_size
        assert task.space is not None
        toolbox = toolbox_for(problem, task)
        seeds = [Member(tuple(tree)) for tree in map(task.space.tree_of, self.newcomers) if tree][
            : size // 2 + 1
        ]
        # The population is in the order of its survival, so the newcomers take the places of the worst.
        population = individuals([*self.population[: size - len(seeds)], *seeds], toolbox)
        with seeded(self.seed):
            population += toolbox.population(n=size - len(population))
            generations = int(any(member.fitness for member in self.population))
            population, log = ALGORITHMS[problem.algorithm](
                population, toolbox, _CROSSOVER, _MUTATION, generations
            )
        charge(0.0)  # after Ctrl-C, the run has ended early and must not count
        known = {member.fitness for member in self.population}
        formulas = {
            len(t): tuple(task.with_scaling(t)) for t in log._archive if t.fitness.wvalues not in known
        }
        return Bred(
            members_of(best_first(population) if problem.algorithm != "nsga2" else population),
            formulas,
            log[-1] | {"nevals": log.evaluations},
        )


@storable
@dataclass
class Evolution(Strand):
    """One island. Migrants come through the pool."""

    islands: int = 1
    view: View | None = None  # under which the population got its fitness
    population: list[Member] = field(default_factory=list)
    heard_of: list[float] = field(
        default_factory=list
    )  # the pool's candidates that it was given, by their scores
    record: Json | None = None  # of a generation that is yet to be logged

    def share(self, branch: Branch) -> float:
        return 1.0 / self.islands

    def propose(self, turn: Turn) -> Job | None:
        branch = turn.branch
        if self.running or branch.leader is None:
            return None
        if branch.view != self.view:
            self.view, self.population = branch.view, [Member(member.tree) for member in self.population]
        newcomers = [c.tree for c in branch.standing.candidates if c.score not in self.heard_of]
        self.heard_of = [candidate.score for candidate in branch.standing.candidates]
        return Breed(branch.view, self.population, newcomers, turn.seed)

    def absorb(self, branch: Branch, job: Breed, result: Bred) -> None:
        self.population, self.record = result.population, result.record
        branch.waiting |= {f"evolution {length}": tree for length, tree in result.formulas.items()}
