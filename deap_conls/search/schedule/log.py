"""A search's logbook, and what its callbacks see after each record."""

import math
from collections.abc import Sequence

from deap import base

from ...evolution.logbook import Logbook
from ...evolution.run import Callback, Run
from ...results.model import Model, model_of
from ...rewriting.familiar import familiar
from ...runtime.storage import Json
from ...trees.nodes import Tree
from ..evolution import Island, Member, individuals, members_of, toolbox_for
from ..problem import SAMPLE_ROWS, Problem
from .strands import Branch

_LEAST_LOGGED_MISFIT = 1e-32  # an exact fit's may be 0, which has no logarithm


def leading_model(problem: Problem, root: Branch) -> Model | None:
    """A target's best formula so far, on the user's columns."""
    if root.leader is None:
        return None
    frame = problem.frame
    given = problem.given[root.task_key.target].sample(SAMPLE_ROWS)
    shifted = frame.shifted(given)
    leader = shifted.scored(frame.in_given_order(root.leader.tree, shifted))
    tree = frame.unshifted(familiar(leader, shifted).tree)
    return model_of(tree, given.under(problem.task(root.task_key).loss))


class _SearchRun(Run):
    """What a callback gets. Its best model is that of the whole search, on the user's columns."""

    leader: Model | None = None

    @property
    def best_model(self) -> Model | None:
        return self.leader


class SearchLog:
    """Appends to `records`, which a checkpoint stores, and runs the callbacks after each."""

    def __init__(
        self, problem: Problem, records: list[Json], callbacks: Sequence[Callback], started: float
    ) -> None:
        self.is_stopped = False  # by a callback
        self._problem = problem
        self._records = records
        self._callbacks = callbacks
        self._started = started
        self._notes: Json = {}
        self._logbook = Logbook()
        for record in records:
            self._logbook.record(**record)

    @property
    def evaluations(self) -> int:
        return self._records[-1]["evaluations"] if self._records else 0

    def add_generation(self, island: Island, root: Branch) -> None:
        """A callback may change the island's population."""
        assert island.task_key is not None
        self._add(island.record | {"island": island.place}, root)
        if self._callbacks:
            toolbox = toolbox_for(self._problem, self._problem.sample(island.task_key))
            population = individuals(island.population, toolbox)
            self._call_back(population, toolbox, root)
            island.population = members_of(population)

    def add_pool(self, root: Branch, evaluations: int) -> None:
        """The pool's formulas stand for the population, and those that a callback adds are offered to it."""
        candidates = root.state.candidates
        lengths = [len(candidate.tree) for candidate in candidates]
        misfit = min(candidate.misfit for candidate in candidates)
        record = {
            "nevals": max(evaluations - self.evaluations, 0),
            "best": math.log10(max(misfit, _LEAST_LOGGED_MISFIT)),
            "min_length": min(lengths),
            "mean_length": sum(lengths) / len(lengths),
            "max_length": max(lengths),
        }
        self._add(record, root)
        if not self._callbacks:
            return
        task = self._problem.sample(root.task_key)
        assert task.space is not None
        toolbox = toolbox_for(self._problem, task)
        trees = [task.space.tree_of(candidate.tree) or task.constant() for candidate in candidates]
        population = individuals([Member(tuple(tree)) for tree in trees], toolbox)
        for individual, fitness in zip(population, toolbox.map(toolbox.evaluate, population), strict=True):
            individual.fitness.values = fitness
        shown = set(map(tuple, population))
        self._call_back(population, toolbox, root)
        added = [individual for individual in population if tuple(individual) not in shown]
        if added and self._problem.template is not None:
            raise ValueError(
                "A callback cannot add individuals to a search with a template, whose form they lack."
            )
        root.offer(f"callback {len(self._records)}", list(map(task.with_scaling, added)))

    def finished(self, reason: str) -> Logbook:
        self._logbook.stop_reason = reason
        self._logbook.evaluations = self.evaluations
        self._logbook.header = ["gen", "nevals", *self._notes, "best", "mean_length"]
        return self._logbook

    def _add(self, record: Json, root: Branch) -> None:
        place = {
            "gen": len(self._records),
            "evaluations": self.evaluations + record["nevals"],
            "target": root.task_key.target,
        }
        self._records.append(record | self._notes | place)
        self._logbook.record(**self._records[-1])

    def _call_back(self, population: list[Tree], toolbox: base.Toolbox, root: Branch) -> None:
        run = _SearchRun(population, toolbox)
        run._continue_from(self._logbook, self._records, self._started)
        run.notes = self._notes
        run.leader = leading_model(self._problem, root) or self._unjudged_model(run, root)
        answers = [callback(run) for callback in self._callbacks]
        self.is_stopped = any(answers) or bool(run.finished)

    def _unjudged_model(self, run: Run, root: Branch) -> Model | None:
        """The first generation ends before anything has been scored."""
        if run.best is None:
            return None
        tree = self._problem.sample(root.task_key).with_scaling(run.best)
        return model_of(self._problem.leaving(tree), self._problem.given[root.task_key.target])
