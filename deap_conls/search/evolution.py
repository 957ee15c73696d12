"""Evolution as a stage: one of the DEAP-style loops, seeded from the pool."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, cast

import numpy as np
from deap import base

from ..complexity.lookup import Complexity
from ..data.tables import Table
from ..evolution.checkpoints import Checkpoint
from ..evolution.elitist import eaElitist
from ..evolution.epochs import Algorithm
from ..evolution.islands import eaIslands
from ..evolution.logbook import Logbook
from ..evolution.nsga2 import eaNSGA2
from ..evolution.offspring_selection import eaOffspringSelection
from ..evolution.restarts import restart_when_stalled
from ..evolution.run import Callback, Run
from ..evolution.toolbox import make_toolbox
from ..fitting.conls import CoNLS
from ..fitting.likelihoods import likelihood_from_json
from ..fitting.multi_objective import find_conls
from ..fitting.objectives import ObjectiveFunction
from ..fitting.space import MAX_DEPTH, Space
from ..fitting.task import Task
from ..operators.selection import selGenderSpecific
from ..runtime.budget import Budget
from ..runtime.checkpoint_file import CheckpointFile, Section
from ..trees.functions import Function
from ..trees.individuals import Individual
from ..trees.limits import ArgumentLimits, NestingLimits
from ..trees.nodes import Tree
from ..trees.primitive_sets import primitive_set
from .pool import SAMPLE_ROWS, Pool
from .stages import LAW_LENGTH, looks_like_a_law

if TYPE_CHECKING:
    from distributed import Client

ALGORITHMS: dict[str, Algorithm] = {
    "nsga2": eaNSGA2,
    "standard": eaElitist,
    "offspring_selection": eaOffspringSelection,
}
# The second evolution, and the finishing, correct on this many rows what was fitted to a sample's noise.
LARGER_SAMPLE_ROWS = 10_000
_CROSSOVER = 0.6
_MUTATION = 0.6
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
# Roughly how often each function occurs in formulas, beside a sum.
_FREQUENCIES = {
    "mul": 2.0,
    "div": 1.5,
    "sub": 0.5,
    "sin": 0.3,
    "cos": 0.3,
    "pow": 0.5,
    "sqrt": 0.4,
    "square": 0.6,
    "log": 0.5,
    "exp": 0.7,
}


def search_space(
    table: Table,
    functions: Iterable[Function],
    max_length: int,
    nesting_limits: NestingLimits | None,
    argument_limits: ArgumentLimits | None,
) -> Space:
    functions = list(functions)
    names = {function.name for function in functions}
    sizes = np.abs(table.X[:SAMPLE_ROWS]).mean(axis=0)
    exponents = {"pow": (None, "constant")} if "pow" in names else {}
    pset = primitive_set(
        table.names,
        functions,
        frequencies={"variable": 3.0} | {name: f for name, f in _FREQUENCIES.items() if name in names},
        constant_range=(-3.0, 3.0),
        weight_distribution=(0.5, 1.0),
        # Columns of ordinary size keep their units, in which an angle or a ratio means something.
        scales=np.where(((sizes > 0.3) & (sizes < 10)) | (sizes < 1e-290), 1.0, sizes),
        nesting_limits=nesting_limits,
        argument_limits=exponents | dict(argument_limits or {}),
    )
    return Space(pset, max_length)


def objective_of(task: Task) -> str | ObjectiveFunction:
    if task.data.own_loss:
        return task.data.own_loss.value
    named = {"squared_error": "log_nmse", "absolute_error": "log_mae"} if task.table.sigma is None else {}
    return named.get(task.likelihood.name, "log_misfit")


@dataclass
class Evolution:
    """It comes up twice. The first time keeps to short formulas if the data looks like a law."""

    algorithm: str
    complexity: Complexity
    population_size: int
    islands: int
    n_jobs: int
    client: "Client | None"
    callbacks: Sequence[Callback]
    progress: bool
    checkpoint: CheckpointFile | None
    turn: int = 0

    def __call__(self, task: Task, pool: Pool, budget: Budget) -> None:
        assert task.space is not None
        longest, section = task.space.max_length, self._section(pool)
        pool.use(pool.task, LARGER_SAMPLE_ROWS if self.turn else None)
        task = pool.sample
        toolbox = self._toolbox(
            task, min(longest, LAW_LENGTH) if not self.turn and looks_like_a_law(pool) else longest
        )
        algorithm, callbacks = self._algorithm(task)
        # Evaluations on a larger sample cost more, so there are fewer.
        evaluations = budget.max_evaluations * min(1, 2 * SAMPLE_ROWS / len(task.table.y))
        pool.population, log = algorithm(
            self._first_population(pool, toolbox),
            toolbox,
            _CROSSOVER,
            _MUTATION,
            callbacks=callbacks,
            progress=self.progress,
            checkpoint=section,
            max_evaluations=None if evaluations == math.inf else max(1, int(evaluations)),
            max_time=None if budget.max_time == math.inf else max(1e-3, budget.max_time - budget.elapsed),
        )
        pool.add(map(task.with_scaling, log._archive), budget.deadline + 0.03 * budget.max_time)
        if log.stop_reason == "callback" and _is_exact(task, log):
            log.stop_reason = "exact"
        _append(pool.logbook, log)
        self.turn += 1

    def check_checkpoint(self, task: Task) -> None:
        """Reads the stored populations, so that a damaged file is refused before the search."""
        assert task.space is not None
        for position in range(len(self.checkpoint.sections) if self.checkpoint else 0):
            assert self.checkpoint is not None
            toolbox = self._toolbox(task, task.space.max_length)
            template = Individual((), toolbox.evaluate.weights)
            Checkpoint(Section(self.checkpoint, position, {}), "", toolbox, [template]).load()

    def _section(self, pool: Pool) -> Section | None:
        """A stored population goes on under the noise that gave it its fitness."""
        if self.checkpoint is None:
            return None
        stored = Section(self.checkpoint, self.turn, {}).load()
        if "noise" in stored and not pool.sample.data.own_loss:
            pool.use(pool.task.under(likelihood_from_json(stored["noise"])))
        return Section(self.checkpoint, self.turn, {"noise": pool.task.likelihood.to_json()})

    def _toolbox(self, task: Task, max_length: int) -> base.Toolbox:
        assert task.space is not None
        toolbox = make_toolbox(
            task.table,
            None,
            pset=task.space.pset,
            max_length=max_length,
            max_depth=MAX_DEPTH,
            complexity=self.complexity if self.algorithm == "nsga2" else None,
            # A loss of the user's has no known scale to round on.
            decimals=None if task.data.own_loss else 3,
            n_jobs=self.n_jobs,
            loss=task.likelihood,
            objective=objective_of(task),
            solver="compiled",
            iterations=8,
            tolerance=1e-3,
            damping="scaled",
            pole_penalty=_POLE_PENALTY,
        )
        cast(CoNLS, find_conls(toolbox.evaluate))._constrain(task, _POLE_PENALTY)
        toolbox.expr.keywords["max_length"] = min(15, max_length)
        toolbox.register("mutate", toolbox.mutate, frequencies=_MUTATIONS)
        if self.algorithm == "offspring_selection":
            toolbox.register("select", selGenderSpecific)
        return toolbox

    def _algorithm(self, task: Task) -> tuple[Algorithm, list[Callback]]:
        algorithm = ALGORITHMS[self.algorithm]
        callbacks: list[Callback] = [*self.callbacks, partial(_stop_when_exact, task)]
        if self.algorithm == "offspring_selection":
            algorithm = partial(algorithm, max_pressure=20)
        if self.islands > 1:
            return partial(
                eaIslands, algorithm=algorithm, islands=self.islands, client=self.client
            ), callbacks
        restart = restart_when_stalled(25, min_gain=0.0 if task.data.own_loss else 0.01)
        return algorithm, [*callbacks, restart.__call__]

    def _first_population(self, pool: Pool, toolbox: base.Toolbox) -> list[Tree]:
        assert pool.task.space is not None
        seeds = filter(None, (pool.task.space.tree_of(candidate.tree) for candidate in pool.ranked()))
        places, longest = self.population_size * self.islands, toolbox.mate.keywords["max_length"]
        trees = [tree for tree in (*seeds, *pool.population) if len(tree) <= longest][:places]
        return [Individual(tree, toolbox.evaluate.weights) for tree in trees] + toolbox.population(
            n=places - len(trees)
        )


def _is_exact(task: Task, log: Logbook) -> bool:
    """Says so a few generations late, which leaves time to shorten the formula."""
    return not task.data.own_loss and len(log) > 3 and log[-4]["best"] <= math.log10(task.floor.least)


def _stop_when_exact(task: Task, run: Run) -> bool:
    return _is_exact(task, run.logbook)


def _append(whole: Logbook, later: Logbook) -> None:
    generations = len(whole)
    for record in later:
        numbering = {
            "gen": record["gen"] + generations,
            "evaluations": record["evaluations"] + whole.evaluations,
        }
        whole.record(**record | numbering)
    whole.header, whole.stop_reason = later.header or whole.header, later.stop_reason
    whole.evaluations += later.evaluations
