"""Maps for a toolbox, through which fitted constants reach the individuals."""

import operator
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, TypeVar, cast

from deap import base

from ..engine.machine.externals import EXTERNALS
from ..fitting.conls import CoNLS
from ..fitting.counts import Tally, collecting, deliver
from ..fitting.multi_objective import find_conls, unwrap
from ..runtime.interrupts import is_raising
from ..runtime.threads import count_threads
from ..trees.nodes import Node, Tree
from ..trees.stock import holds_number, number_of, trees_of, with_number

# A kernel cannot be interrupted, so one call gets at most this many trees times rows.
_WORK_PER_CALL = 1_000_000
T = TypeVar("T")
Fitness = tuple[float, ...]
Changes = dict[int, float] | list[Node]  # new numbers by position, or a whole new tree
_TREES_PER_CALL = 256


class thread_map:
    """A `toolbox.map` that evaluates on several threads, with the same result as on one.

    Threads help only with `solver="compiled"`, since SciPy's solver holds the global interpreter lock. No
    thread outlives a call.

    Parameters
    ----------
    n_jobs
        The number of threads. As in joblib, -1 means one for each core, and -2 one fewer.

    Examples
    --------
    >>> thread_map(2)(abs, [-1, -2])
    [1, 2]
    """

    def __init__(self, n_jobs: int = -1) -> None:
        self.n_jobs = count_threads(n_jobs)

    def __call__(self, function: Callable[..., T], *iterables: Iterable[object]) -> list[T]:
        conls = find_conls(function)
        if conls is None:
            return self._run(function, *iterables)
        largest = max(1, min(_TREES_PER_CALL, _WORK_PER_CALL // len(conls._data.table.y)))
        evaluator = cast(CoNLS, unwrap(function))  # or a MultiObjective, which batches alike
        chunks = self._run(evaluator.evaluate_batch, self._chunks(list(iterables[0]), largest))
        return cast(list[T], [fitness for chunk in chunks for fitness in chunk])

    def _chunks(self, items: list[Tree], largest: int) -> Iterator[list[Tree]]:
        start = 0
        while start < len(items):
            # Chunks shrink toward the end, so that the threads finish together.
            share = max(4, (len(items) - start) // (2 * self.n_jobs)) if self.n_jobs > 1 else largest
            yield items[start : start + min(share, largest)]
            start += min(share, largest)

    def _run(self, function: Callable[..., T], *iterables: Iterable[object]) -> list[T]:
        # On the main thread, Ctrl-C would be lost inside a kernel's call back to NumPy.
        if self.n_jobs == 1 and not (EXTERNALS and is_raising()):
            return list(map(function, *iterables))
        pool = ThreadPoolExecutor(self.n_jobs, "deap_conls")
        try:
            return list(pool.map(function, *iterables))
        finally:
            pool.shutdown(cancel_futures=True)


def _evaluate_and_report(
    evaluate: Callable[[Tree], Fitness], individual: Tree
) -> tuple[Fitness, list[Changes], list[Tally]]:
    before = [list(tree) for tree in trees_of(individual)]
    with collecting() as tallies:
        fitness = tuple(evaluate(individual))
    return fitness, list(map(_changes, before, trees_of(individual))), tallies


def _changes(before: list[Node], tree: Tree) -> Changes:
    changed = [i for i, same in enumerate(map(operator.is_, before, tree)) if not same]
    # Numbers travel where they can: a node of DEAP's would come back with a class of its own.
    if len(before) == len(tree) and all(_same_but_for_number(before[i], tree[i]) for i in changed):
        return {i: number_of(tree[i]) for i in changed}
    return list(tree)


def _apply(changes: Changes, tree: Tree) -> None:
    if isinstance(changes, dict):
        for position, number in changes.items():
            tree[position] = with_number(tree[position], number)
    else:
        tree[0 : len(tree)] = changes


def _same_but_for_number(old: Node, new: Node) -> bool:
    same_column = getattr(old, "column", None) == getattr(new, "column", None)
    return type(old) is type(new) and holds_number(old) and holds_number(new) and same_column


class keep_constants:
    """Wrap a map that works on copies of the trees, so that their fitted constants come back.

    DEAP's algorithms need this for a process pool, while this package's apply it themselves::

        toolbox.register("map", dc.keep_constants(pool.map))

    Parameters
    ----------
    map_function
        A function that is called like Python's `map` and keeps the order, such as that of a process pool.
    """

    def __init__(self, map_function: Callable[..., Iterable[Any]]) -> None:
        self._map = map_function

    def __call__(self, evaluate: Callable[[Tree], Fitness], individuals: Iterable[Tree]) -> list[Fitness]:
        individuals = list(individuals)
        fitnesses = []
        reports = self._map(partial(_evaluate_and_report, evaluate), individuals)
        for individual, (fitness, changes, tallies) in zip(individuals, reports, strict=True):
            for tree, own in zip(trees_of(individual), changes, strict=True):
                _apply(own, tree)
            deliver(tallies)
            fitnesses.append(fitness)
        return fitnesses


def evaluation_map(toolbox: base.Toolbox) -> Callable[..., list[Fitness]]:
    registered = unwrap(toolbox.map)
    if registered is map:
        return thread_map(1) if find_conls(toolbox.evaluate) else lambda *arguments: list(map(*arguments))
    return registered if isinstance(registered, thread_map | keep_constants) else keep_constants(toolbox.map)
