"""All that a worker needs to run jobs, and the tasks that jobs derive from it."""

import threading
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar, cast

import numpy as np

from ..complexity.lookup import Complexity
from ..data.tables import Table
from ..evolution.toolbox import check_max_length
from ..fitting.likelihoods import Likelihood
from ..fitting.space import search_space
from ..fitting.task import Task
from ..knowledge.template import Template
from ..runtime.work import metered
from ..trees.nodes import Node, Nodes
from .frame import Frame
from .schedule.storable import storable

T = TypeVar("T")
# Most of a search needs no more rows than this. A table up to twice as large is not worth sampling.
SAMPLE_ROWS = 2000
# It takes these to see weak terms in much noise, and to correct what was fitted to a sample's noise.
LARGER_SAMPLE_ROWS = 10_000
_MOST_CELLS_OF_A_SMALL_PROBLEM = 1_000_000
_MOST_KEPT = 48
_lock = threading.Lock()  # the threads of a Dask worker share one problem


@storable
@dataclass(frozen=True)
class Subtask:
    """A smaller task that a job has opened: a few rows with inputs and a target of their own."""

    fingerprint: str
    table: Table = field(compare=False)
    box: np.ndarray | None = field(compare=False)

    @classmethod
    def of(cls, rows: Table, box: np.ndarray | None = None) -> "Subtask":
        names = tuple(f"u{i}" for i in range(len(rows.names)))
        table = Table(
            names,
            rows.X,
            rows.y,
            rows.weights,
            rows.sigma,
            repeats=rows.repeats,
            counts_rows=rows.counts_rows,
        )
        return cls(table.fingerprint(), table, box)


@storable
@dataclass(frozen=True)
class TaskKey:
    """Names a task by how it derives from one of the user's, so that no job has to carry the rows."""

    target: int = 0
    subtask: Subtask | None = None
    noise: Likelihood | None = None  # if not the user's
    hard_rows: tuple[int, ...] = ()
    # A formula with constants by group, and its typical one. The targets are as if every group were typical.
    evened: tuple[Nodes, Nodes] | None = None


@dataclass
class Problem:
    """The user's tasks, one for each target, and the settings that jobs go by. `tasks` has them in the search's frame."""

    given: Sequence[Task]
    template: Template | None = None
    algorithm: str = "auto"
    complexity: Complexity = "length"
    population_size: int = 300
    islands: int = 1
    # In place of the usual strands: those for a target, given whether the lane is the first.
    plan: Callable[["Problem", int, bool], list[Any]] | None = None
    _kept: dict[Hashable, object] = field(default_factory=dict, init=False)

    def __post_init__(self) -> None:
        assert self.given[0].space is not None
        check_max_length(self.given[0].space.max_length)
        self.frame = (Frame.as_given if self.template or self.plan else Frame.suiting)(self.given[0])
        self.tasks = [self.frame.of(task) for task in self.given]

    @property
    def is_small(self) -> bool:
        """Whether a worker gets the `given` tasks too, and so can finish a search."""
        return sum(task.table.X.size for task in self.tasks) <= _MOST_CELLS_OF_A_SMALL_PROBLEM

    def entering(self, tree: Sequence[Node]) -> Nodes:
        return self.frame.entering(tree, self.given[0].table.names)

    def leaving(self, tree: Sequence[Node]) -> Nodes:
        return self.frame.as_given_inputs(tree, self.given[0].table.names)

    def cached(self, key: Hashable, make: Callable[[], T]) -> T:
        """What `make` returns, kept for later jobs. Its work is free, since only some jobs would pay."""
        with _lock:
            value = self._kept.pop(key, None)
        if value is None:
            with metered():
                value = make()
        with _lock:
            self._kept[key] = value
            if len(self._kept) > _MOST_KEPT:
                del self._kept[next(iter(self._kept))]
        return cast(T, value)

    def task(self, task_key: TaskKey) -> Task:
        """With all of its rows."""
        return self.cached(task_key, lambda: self._derive(task_key))

    def sample(self, task_key: TaskKey) -> Task:
        task = self.task(task_key)
        return task if len(task.table.y) <= 2 * SAMPLE_ROWS else task.sample(SAMPLE_ROWS)

    def _derive(self, task_key: TaskKey) -> Task:
        task = self.tasks[task_key.target]
        assert task.space is not None
        if task_key.subtask is not None:
            space = search_space(task_key.subtask.table, task.space.functions, task.space.max_length)
            space = replace(space, has_thresholds=task.space.has_thresholds)
            task = Task(task_key.subtask.table, space=space, box=task_key.subtask.box)
        if task_key.noise is not None and not callable(task.loss):
            task = task.under(task_key.noise)
        if task_key.evened is not None:
            task = replace(task, table=replace(task.table, y=evened_targets(task, *task_key.evened)))
        return replace(task, hard_rows=np.array(task_key.hard_rows)) if task_key.hard_rows else task

    def __getstate__(self) -> dict[str, object]:
        # Without what the tasks have cached, which may be several times the table.
        tasks, given = (
            [replace(task) for task in own] for own in (self.tasks, self.given if self.is_small else ())
        )
        return self.__dict__ | {"tasks": tasks, "given": given, "_kept": {}}


def evened_targets(task: Task, by_group: Nodes, typical: Nodes) -> np.ndarray:
    host, (tree,) = task.hosting([by_group])
    residuals = task.likelihood.residuals(task.table.y, host.predict(tree))
    return task.likelihood.displaced(task.predict(typical), residuals)
