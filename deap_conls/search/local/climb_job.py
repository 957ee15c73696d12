"""One stretch of a climb, as a job: the rows and the terms that it gets, and what it brings back."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ...data.derived import is_measured
from ...fitting.forms.periodogram import strongest_waves
from ...fitting.task import Task
from ...runtime.work import charge
from ...trees.building import Expression, call, variable_of
from ...trees.nodes import Nodes, subtree_end
from ..problem import Problem, TaskKey
from ..schedule.storable import storable
from ..schedule.strands import Job
from .grammar import Language
from .local_search import HASTY, PATIENT, Formula, LocalSearch

# As many rows tell structures apart on exact data. With noise it takes more.
FEWEST_ROWS = 32
# The favourites are the best formulas of any size by the criterion, which need not be the most accurate of their size.
KEPT_FAVOURITES = 4
# Nominal seconds. A pass is one operation on 32 rows.
SECONDS_PER_JOB, _SECONDS_PER_PASS, _SECONDS_TO_START_A_PASS = 1e-3, 5e-9, 6e-9
_KNEE = 12  # the size up to which the fewest rows spend their work evenly
_GROWTH_OF_THE_KNEE = 0.45  # as a power of the rows
_LARGEST_IN_KNEES = 2.6
_SIZE_PER_NODE = 1.5  # at most, since a size counts fitted numbers twice
_SIZE_OF_MOST_WORK = 30  # a larger formula gets only a share of its edits, and so takes no longer
_NEW_RECORD = 0.999  # the most that a misfit may be of the old one
_MOST_COLUMNS_WITH_WAVES, _WAVES = 4, 3


def language_of(problem: Problem, task_key: TaskKey) -> Language:
    space = problem.task(task_key).space
    assert space is not None
    return problem.cached(
        (Language, task_key.target, task_key.subtask),
        lambda: Language(space.pset.primitives[object], space.pset.leaves.columns, space.max_length),
    )


def seconds_per_pass(rows: int) -> float:
    return _SECONDS_PER_PASS + _SECONDS_TO_START_A_PASS * FEWEST_ROWS / rows


def chances_by_size(rows: int, max_length: int) -> np.ndarray:
    """Of each size to be explored next.

    Sizes up to a knee get equal work, and larger ones ever less. More rows support larger formulas.
    The work of exploring a formula grows as the square of its size.
    """
    multiple = max(rows / FEWEST_ROWS, 0.25)
    knee = _KNEE * multiple**_GROWTH_OF_THE_KNEE
    sizes = np.arange(int(min(_LARGEST_IN_KNEES * knee, _SIZE_PER_NODE * max_length + 2)))
    work = 1 / (1 + np.maximum(sizes - knee, 0) / (1 + math.log2(max(multiple, 1.0))))
    return work / np.minimum(sizes + 2.0, _SIZE_OF_MOST_WORK) ** 2


def _waves(task: Task, leader: Nodes | None) -> list[Expression]:
    """No fit finds a frequency from afar, so the strongest in the target and the residuals are given as terms."""
    assert task.space is not None
    table, functions = task.table, task.space.pset.mapping
    wave = next((name for name in ("sin", "cos") if name in functions), None)
    columns = [variable_of(table.names, i) for i, name in enumerate(table.names) if is_measured(name)]
    if wave is None or len(columns) > _MOST_COLUMNS_WITH_WAVES:
        return []
    arguments = [*columns, columns[0] ** 2] if len(columns) == 1 else columns
    lag = math.pi / 2 if wave == "cos" else 0.0
    series = [task.data.weigh(task.predict(tree))[1] for tree in (task.constant(), leader) if tree]
    return [
        call(wave, frequency * argument + (phase - lag))
        for argument in arguments
        for residuals in series
        for frequency, phase in strongest_waves(task.predict(argument.tree), residuals, _WAVES)
    ]


@storable
@dataclass(frozen=True)
class Subsample:
    """The rows of one climb."""

    task_key: TaskKey
    rows: int
    seed: int
    leader: Nodes | None  # when the climb began
    borrowed: tuple[Nodes, ...] = ()  # the leaders of other targets then, whose parts are terms here

    def task(self, problem: Problem) -> Task:
        sample = problem.task(self.task_key).sample(max(self.rows, 4000))
        table, hard = sample.table, sample.hard_rows[: self.rows // 4]
        others = np.random.default_rng(self.seed).permutation(np.delete(np.arange(len(table.y)), hard))
        chosen = np.concatenate([others[: self.rows - len(hard)], hard])
        return Task(table.take(chosen), sample.likelihood, sample.space)

    def language(self, problem: Problem) -> Language:
        return language_of(problem, self.task_key)

    def terms(self, problem: Problem) -> list[bytes]:
        trees = [tuple(wave.tree) for wave in _waves(problem.sample(self.task_key), self.leader)]
        trees += [
            tree[i : subtree_end(tree, i)]
            for tree in self.borrowed
            for i, node in enumerate(tree)
            if node.arity
        ]
        return list(filter(None, map(self.language(problem).pack, dict.fromkeys(trees))))


class Climbed(NamedTuple):
    unexplored: list[Formula]
    best: list[Formula]  # that beat the record of their size
    trees: dict[int, Nodes]  # by size, with scale and offset
    favourites: list[tuple[float, Nodes]]
    tried: np.ndarray


@storable
@dataclass
class Climb(Job):
    subsample: Subsample
    parents: list[Formula]
    newcomers: list[Nodes]
    is_first: bool
    thresholds: np.ndarray
    records: np.ndarray  # the least misfit of each size
    tried: np.ndarray
    seconds: float
    seed: int
    is_patient: bool = False

    def __call__(self, problem: Problem) -> Climbed:
        subsample = self.subsample
        language = subsample.language(problem)
        task = problem.cached(subsample, lambda: subsample.task(problem))
        terms = problem.cached((subsample, "terms"), lambda: subsample.terms(problem))
        chances = chances_by_size(len(task.table.y), language.grammar.max_length)
        patience = PATIENT if self.is_patient else HASTY
        local = LocalSearch(
            language, task.data, self.thresholds, chances, self.tried, self.seed, terms, patience
        )
        local.enqueue(self.parents)
        local.expect(self.records)
        newcomers = local.leaves() if self.is_first else []
        newcomers += filter(None, map(language.pack, self.newcomers))
        local.climb(newcomers, self.seconds / seconds_per_pass(local.rows), task.floor.least)
        charge(SECONDS_PER_JOB + local.work * seconds_per_pass(local.rows))
        # Only a formula that beats all smaller ones is worth a fit on all rows.
        best = local.best()
        bounds = np.minimum.accumulate([math.inf, *local.queues.misfits[1:, 0]])
        leaders = [f for f in best if f.misfit < _NEW_RECORD * min(bounds[f.size - 1], self.records[f.size])]
        trees = {f.size: tuple(task.with_scaling(language.unpack(f.packed))) for f in leaders}
        favourites = [
            (f.misfit, tuple(task.with_scaling(language.unpack(f.packed))))
            for f in local.favourites()[:KEPT_FAVOURITES]
        ]
        return Climbed(local.unexplored(), best, trees, favourites, local.queues.tried)
