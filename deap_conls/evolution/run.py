"""What every loop shares: evaluation within a budget, the log, progress, Ctrl-C and checkpoints."""

import math
import statistics
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from types import TracebackType
from typing import TypedDict

from deap import base, tools

from ..complexity import symbol_frequencies, variable_frequencies
from ..fitting.conls import CoNLS
from ..fitting.multi_objective import Measure, find_conls, unwrap
from ..results.front import Front, front_of_formulas
from ..results.model import Model, formula_of, model_of
from ..runtime.budget import Budget, Stop
from ..runtime.checks import check_count
from ..runtime.garbage import rare_collections
from ..runtime.interrupts import watching
from ..runtime.progress import Progress
from ..runtime.storage import Json, PathLike
from ..trees.nodes import Node, Tree
from ..trees.randomness import generator
from .archive import Archive
from .checkpoints import Checkpoint, State
from .logbook import Logbook
from .maps import evaluation_map

Callback = Callable[["Run"], object]


class Controls(TypedDict, total=False):
    """The keywords that all algorithms take; `Run` describes them."""

    stats: tools.Statistics | None
    halloffame: tools.HallOfFame | None
    verbose: bool
    max_time: float | None
    max_evaluations: int | None
    progress: bool
    callbacks: Callback | Sequence[Callback] | None
    frequencies: bool
    checkpoint: PathLike | None
    checkpoint_interval: float


class Run:
    """The budgets, logbook, callbacks and checkpoints of an evolution, for a loop of your own.

    Use it as a context manager, which ends quietly when a budget is spent or Ctrl-C is pressed::

        with Run(population, toolbox, max_time=10) as run:
            for _ in run.generations():
                children = algorithms.varAnd(toolbox.select(population, len(population)), toolbox, 0.9, 0.2)
                run.evaluate(children)
                population[:] = children

    Parameters
    ----------
    population
        The first individuals. Your loop must change this list in place.
    toolbox
        A DEAP toolbox, whose `evaluate` and `map` give the individuals their fitness.
    ngen
        The number of generations, or None for no limit.
    name
        The name of the loop, which keeps it from resuming the checkpoint of another.
    stats
        A DEAP `Statistics`, whose results are added to each record of the logbook.
    halloffame
        A DEAP `HallOfFame`, which is offered every individual that is evaluated.
    verbose
        Whether to print each record of the logbook.
    max_time
        The budget in seconds, which is checked between batches of evaluations.
    max_evaluations
        The most individuals to evaluate.
    progress
        Whether to show a progress bar with the best formula so far.
    callbacks
        A function, or a list of them, that is called with the run after each generation. It stops the run by
        returning a true value.
    frequencies
        Whether to log how often each symbol and variable occurs, for `Logbook.frequencies`.
    checkpoint
        A file to which the run is saved. If it exists, the run resumes from it and ends as an unbroken one
        would, unless `max_time` ends it.
    checkpoint_interval
        The least number of seconds between two saves. A save happens at the end of a generation, and when the
        run ends.

    Attributes
    ----------
    generation
        The number of the last complete generation, where the first population is 0.
    evaluations
        The number of individuals evaluated so far.
    elapsed
        The seconds since the run began, including those before a checkpoint.
    logbook
        The `Logbook`. Its `front` is there once the run has ended.
    toolbox
        The toolbox.
    population
        The present individuals. A callback may put new ones into this list, which are evaluated before they
        breed.
    best
        The most accurate individual so far, or None before the first evaluation.
    best_model
        Its `Model`, with any linear scaling. It is None unless the evaluator is a `CoNLS` or a
        `MultiObjective`.
    archive
        The individuals so far that no other beats in both accuracy and complexity.
    notes
        A dict of values that are added to each record of the logbook.
    finished
        Set this to a text to end the run after the present generation, with that `stop_reason`.
    """

    def __init__(
        self,
        population: list[Tree],
        toolbox: base.Toolbox,
        ngen: int | None = None,
        *,
        name: str = "custom",
        stats: tools.Statistics | None = None,
        halloffame: tools.HallOfFame | None = None,
        verbose: bool = False,
        max_time: float | None = None,
        max_evaluations: int | None = None,
        progress: bool = False,
        callbacks: Callback | Sequence[Callback] | None = None,
        frequencies: bool = False,
        checkpoint: PathLike | None = None,
        checkpoint_interval: float = 5.0,
    ) -> None:
        if not population:
            raise ValueError("The population is empty.")
        if ngen is not None:
            check_count("ngen", ngen)
        self.population = population
        self.toolbox = toolbox
        self.logbook = Logbook()
        self._ngen = ngen
        self._stats = stats
        self._halloffame = halloffame
        self._verbose = verbose
        self._budget = Budget(max_time, max_evaluations)
        self._archive = Archive()
        self._callbacks = [callbacks] if callable(callbacks) else list(callbacks or ())
        self._frequencies = frequencies
        self._conls = find_conls(toolbox.evaluate)
        self._map = evaluation_map(toolbox)
        _check_weights(unwrap(toolbox.evaluate), population[0])
        self._records: list[Json] = []
        self.notes: Json = {}
        self.finished: str | None = None
        self._checkpoint = None if checkpoint is None else Checkpoint(checkpoint, name, toolbox, population)
        self._interval = checkpoint_interval
        self._saved_at = -float("inf")
        self._unsaved: State | None = None
        if self._checkpoint and (state := self._checkpoint.load()):
            self._restore(state)
        self._progress = Progress(progress, self._budget.bounded or ngen is not None)

    @property
    def generation(self) -> int:
        return len(self._records) - 1

    @property
    def evaluations(self) -> int:
        return self._budget.evaluations

    @property
    def elapsed(self) -> float:
        return self._budget.elapsed

    @property
    def archive(self) -> list[Tree]:
        return self._archive.members()

    @property
    def best(self) -> Tree | None:
        return next(iter(self._archive.members()), None)

    @property
    def best_model(self) -> Model | None:
        best = self.best
        return (
            None
            if best is None or self._conls is None
            else model_of(_formula(best, self._conls), self._conls._task)
        )

    def __enter__(self) -> "Run":
        self._contexts = ExitStack()
        self._contexts.enter_context(rare_collections())
        self._contexts.enter_context(watching(raising=True))
        return self

    def __exit__(
        self, kind: type | None, error: BaseException | None, traceback: TracebackType | None
    ) -> bool:
        self._contexts.close()
        if isinstance(error, Stop):
            self.logbook.stop_reason = error.reason
        elif isinstance(error, KeyboardInterrupt):
            self.logbook.stop_reason = "interrupted"
            warnings.warn("The search was interrupted; the best models so far are kept.", stacklevel=3)
        try:
            self._show_progress(now=True)
            self._save()
        finally:
            self._progress.close()
        self.logbook.evaluations = self.evaluations
        self.logbook._archive = self._archive.members()
        if self._conls is not None:
            measures = getattr(unwrap(self.toolbox.evaluate), "measures", ())
            self.logbook._front = partial(_front, self.logbook._archive, self._conls, measures)
        return isinstance(error, Stop | KeyboardInterrupt)

    def generations(self) -> Iterator[int]:
        """Evaluate the first population, and then yield the number of each generation that is to be made."""
        if not self._records:
            if self._conls is not None:
                self._conls.counts.take_improvements()
            self._offer([ind for ind in self.population if ind.fitness.valid])
            self.evaluate(self.population)
            if self._conls is not None and self._conls._runner is not None:
                self._conls._runner.refuse_if_all_failed()
            self._end_generation()
        while not self.finished and (self._ngen is None or self.generation < self._ngen):
            self.evaluate(self.population)
            yield self.generation + 1
            self._end_generation()
        raise Stop(self.finished or "ngen")

    def evaluate(self, individuals: Sequence[Tree]) -> None:
        """Give individuals their fitness, or end the run if the budget is spent.

        Parameters
        ----------
        individuals
            The individuals. Those that have a valid fitness are skipped.
        """
        self._budget.check()
        waiting = list({id(ind): ind for ind in individuals if not ind.fitness.wvalues}.values())
        while waiting:
            size = self._budget.next_batch()
            batch, waiting = waiting[:size], waiting[size:]
            started = time.monotonic()
            for individual, values in zip(batch, self._map(self.toolbox.evaluate, batch), strict=True):
                individual.fitness.values = values
            self._budget.spend(len(batch), time.monotonic() - started)
            self._offer(batch)
            self._show_progress()

    def reassess(self) -> None:
        """Evaluate the archive and the population again, after the evaluator has changed."""
        archived = self.archive
        self._archive = Archive()
        self.population[:] = map(self.toolbox.clone, self.population)
        for individual in (*archived, *self.population):
            individual.fitness.wvalues = ()
        try:
            self.evaluate([*archived, *self.population])
        except Stop:  # the budget ended first, and nothing may be lost for that
            for individual, values in zip(archived, self._map(self.toolbox.evaluate, archived), strict=True):
                individual.fitness.values = values
            self._offer(archived)
            raise

    def remaining(self) -> tuple[float, float]:
        """Return the seconds and the evaluations that are left, each infinite if it has no limit."""
        return self._budget.max_time - self.elapsed, self._budget.max_evaluations - self.evaluations

    def adopt(self, individuals: Sequence[Tree], evaluations: int) -> None:
        """Take note of individuals that were evaluated elsewhere, as on another machine.

        Parameters
        ----------
        individuals
            Individuals with a valid fitness. They are offered to the archive and the hall of fame, but do not
            join the population.
        evaluations
            The number of evaluations that were spent there, which count against the budget.
        """
        self._budget.evaluations += evaluations
        self._offer(individuals)

    def _continue_from(self, logbook: Logbook, records: list[Json], started: float) -> None:
        """Stand where a search stands that runs its generations elsewhere."""
        self.logbook = logbook
        self._records = records
        self._budget.started = started
        self.adopt([ind for ind in self.population if ind.fitness.valid], records[-1]["evaluations"])

    def _offer(self, individuals: Sequence[Tree]) -> None:
        self._archive.update(individuals)
        if self._halloffame is not None and individuals:
            self._halloffame.update([ind for ind in individuals if not math.isnan(ind.fitness.wvalues[0])])

    def _end_generation(self) -> None:
        population = self.population
        record = {
            "gen": len(self._records),
            "nevals": self.evaluations - (self._records[-1]["evaluations"] if self._records else 0),
            "evaluations": self.evaluations,
            "best": max(population, key=lambda ind: ind.fitness.wvalues).fitness.values[0],
            "min_length": min(map(len, population)),
            "mean_length": sum(map(len, population)) / len(population),
            "max_length": max(map(len, population)),
            **self.notes,
        }
        if self._conls is not None and (gains := self._conls.counts.take_improvements()):
            record |= {
                "mean_improvement": sum(gains) / len(gains),
                "median_improvement": statistics.median(gains),
                "max_improvement": gains[-1],
            }
        if self._frequencies:
            # Pairs, because a logbook would make a chapter of a dict and mix its keys with ours.
            record["symbol_frequencies"] = [list(pair) for pair in symbol_frequencies(population).items()]
            record["variable_frequencies"] = [list(pair) for pair in variable_frequencies(population).items()]
        if self._stats is not None:
            record |= self._stats.compile(population)
        self._log(record)
        if self._verbose:
            print(self.logbook.stream)
        stop = any([callback(self) for callback in self._callbacks])  # noqa: C419 (every callback runs)
        if self._checkpoint:
            self._unsaved = self._state()
            if time.monotonic() - self._saved_at >= self._interval:
                self._save()
        if stop:
            raise Stop("callback")

    def _log(self, record: Json) -> None:
        self._records.append(record)
        self.logbook.record(**record)
        own = ["best", "mean_length"] if self._stats is None else self._stats.fields
        self.logbook.header = ["gen", "nevals", *self.notes, *own]

    def _show_progress(self, now: bool = False) -> None:
        share = max(self._budget.share_used, self.generation / self._ngen if self._ngen else 0)
        self._progress.show(share, self._describe, now)

    def _describe(self) -> str:
        text = f"gen {max(self.generation, 0)}"
        if (best := self.best) is not None:
            text += f", best {best.fitness.values[0]:.4g}"
            with suppress(ValueError):  # a primitive that no formula can hold
                text += f": {model:.3}" if (model := self.best_model) else ""
        return text

    def _state(self) -> State:
        crowding = [
            (ind.fitness.rank, ind.fitness.crowding_dist) if hasattr(ind.fitness, "rank") else None
            for ind in self.population
        ]
        return State(
            # Newcomers from a callback are still to be fitted in place.
            [ind if ind.fitness.valid else self.toolbox.clone(ind) for ind in self.population],
            crowding,
            self._archive.members(),
            list(self._halloffame or ()),
            list(self._records),
            generator().getstate(),
            self.evaluations,
            self.elapsed,
            self.finished,
        )

    def _save(self) -> None:
        state = self._unsaved
        self._unsaved = None
        if self._checkpoint and state:
            self._checkpoint.save(state)
            self._saved_at = time.monotonic()

    def _restore(self, state: State) -> None:
        self.population[:] = state.population
        self._archive.update(state.archive)
        if self._halloffame is not None and state.hall_of_fame:
            self._halloffame.clear()
            self._halloffame.update(state.hall_of_fame[::-1])
        for record in state.records:
            self._log(record)
        generator().setstate(state.random_state)
        self._budget.evaluations = state.evaluations
        self.finished = state.finished
        self._budget.started -= state.elapsed


def _formula(individual: Tree, conls: CoNLS) -> list[Node]:
    return formula_of(individual, conls._translate, conls._task, conls._data.scaled)


def _front(trees: list[Tree], conls: CoNLS, measures: Sequence[Measure]) -> Front:
    return front_of_formulas((_formula(tree, conls) for tree in trees), conls._task, measures or "length")


def _check_weights(evaluator: Callable[..., object], individual: Tree) -> None:
    conls = find_conls(evaluator)
    if conls is None:
        return
    if conls.gives_errors:
        raise ValueError(
            'Our algorithms rank trees by one figure. objective="errors" is for lexicase selection in a loop '
            "of DEAP's, such as eaSimple."
        )
    given, suited = individual.fitness.weights, list(getattr(evaluator, "weights", ()))
    if len(given) != len(suited) or (given[0] * suited[0] < 0 and not conls._follows_weights):
        raise ValueError(
            f"The fitness has weights {given}, but this evaluator's objectives need {tuple(suited)}. "
            "Change the weights, or give a MultiObjective one measure for each further objective."
        )
