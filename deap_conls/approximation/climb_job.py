"""One stretch of a local search in which a formula's size is its cost."""

import math
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from ..fitting.task import Task
from ..rewriting.horner import is_multiplied_out
from ..runtime.work import charge
from ..search.local.climb_job import SECONDS_PER_JOB, Climb, Climbed, Subsample, seconds_per_pass
from ..search.local.grammar import Language
from ..search.local.local_search import LocalSearch
from ..search.problem import Problem
from ..search.schedule.storable import storable
from ..trees.graphs import Graph, Step, graph_of, power, power_of, rebuilt, replaced, step, steps_of, tree_of
from ..trees.nodes import Column, Node, Nodes, operator_node
from .costs import Costs
from .programs import values_of
from .task import task_of, weighted_table

# The kernel keeps a queue for each size, and a formula may have as many nodes as there are sizes.
SIZES = 112
# A *price* is a cost in whole additions. Up to the knee each is a size, and beyond it a size spans 5% of the price.
_KNEE, _HIGHEST_PRICE = 20, 250
_SIZE_BY_PRICE = np.array(
    [
        max(price, 1) if price <= _KNEE else int(_KNEE * (1 + math.log(price / _KNEE)))
        for price in range(_HIGHEST_PRICE + 1)
    ]
)
_NEW_RECORD = 0.99
# A size gets work as this power of itself, since the answer is at the top. One formula takes work as the square.
_TILT = 3.0
_MOST_OVER_SMALLER = 2.0  # the factor by which a misfit may exceed that of a smaller formula


def _price(cost: float, costs: Costs) -> int:
    return round(
        min(max(cost, 0.0) / min(costs.of_function("add"), costs.of_function("mul")), _HIGHEST_PRICE)
    )


def largest_size(cost: float, costs: Costs) -> int:
    """That a formula of this cost may have in the kernel, whose price is too high where a factor happens to be 1."""
    return int(_SIZE_BY_PRICE[min(_price(cost, costs) + 1, _HIGHEST_PRICE)])


def _with_squares(graph: Graph, costs: Costs) -> Graph:
    """The kernel fits every exponent of `pow`, and prices it so. Small powers become squares and roots where those cost less."""

    def price(form: Graph) -> float:
        return sum(costs.of_function(own.name) for own in steps_of(form))

    def change(old: Step, arguments: list[Graph]) -> Graph:
        new = step(old.function, *arguments)
        raised = power_of(new)
        if not (raised and is_multiplied_out(raised[1])):
            return new
        base, exponent = raised[0], abs(raised[1])
        if exponent % 1:
            base, exponent = power(base, 0.5), 2 * exponent
        for factor in (3, 2):
            while exponent % factor == 0:
                base, exponent = power(base, factor), exponent / factor
        plain = step("div", 1.0, base) if raised[1] < 0 else base
        return min(new, plain, key=price) if exponent == 1 else new

    return rebuilt(graph, change)


@storable
@dataclass(frozen=True)
class PricedSubsample(Subsample):
    """The rows and the columns of one climb. Each of the `parts` is a further column, which is paid for once."""

    parts: tuple[Nodes, ...] = ()
    has_offset: bool = True
    hard_rows: tuple[int, ...] = ()

    def _columns(self, problem: Problem) -> list[Column]:
        names = [*task_of(problem).table.names, *(f"part {place}" for place in range(len(self.parts)))]
        return [Column(position, name, name) for position, name in enumerate(names)]

    def _parts(self, problem: Problem) -> dict[Graph, Graph]:
        """By their columns."""
        return dict(zip(self._columns(problem)[::-1], map(graph_of, self.parts[::-1]), strict=False))

    def task(self, problem: Problem) -> Task:
        """Each further row is the one farthest from those before it, by a measure that favours the edges."""
        task = task_of(problem)
        domain, X = task.goal.domain, task.table.X
        places = domain.to_arcs(X) if task.goal.norm == "max" else np.clip(domain.to_unit(X), 0, 1)
        chosen = list(self.hard_rows) or [self.seed % len(places)]
        distances = np.min([np.sum((places - places[row]) ** 2, axis=1) for row in chosen], axis=0)
        while len(chosen) < min(self.rows, len(places)):
            chosen.append(int(distances.argmax()))
            distances = np.minimum(distances, np.sum((places - places[chosen[-1]]) ** 2, axis=1))
        points = task.points.take(np.array(chosen))
        X = np.column_stack([points.X, *(values_of(graph_of(part), points.X) for part in self.parts)])
        names = [own.name for own in self._columns(problem)]
        return Task(weighted_table(names, points._replace(X=X), task.goal.scales(points.y)))

    def language(self, problem: Problem) -> Language:
        task, columns = task_of(problem), self._columns(problem)
        assert task.space is not None
        language = Language([operator_node(own, None) for own in task.space.functions], columns, SIZES)
        costs, parts = task.goal.costs, self._parts(problem)
        language.grammar = language.grammar._replace(
            has_offset=self.has_offset,
            prices=np.array(
                [max(_price(costs.of_function(own.name), costs), 1) for own in language.functions]
            ),
            column_prices=np.array([_price(costs(parts.get(column, column)), costs) for column in columns]),
            size_by_price=_SIZE_BY_PRICE,
        )
        return language

    def terms(self, problem: Problem) -> list[bytes]:
        """The parts of the best formulas, so that one can be used again with numbers of its own."""
        language = self.language(problem)
        parts = (
            own for tree in self.borrowed for own in steps_of(self._with_columns(problem, graph_of(tree)))
        )
        return list(filter(None, (language.pack(tree_of(own)) for own in dict.fromkeys(parts))))

    def _with_columns(self, problem: Problem, graph: Graph) -> Graph:
        columns = {part: column for column, part in self._parts(problem).items()}
        return _with_squares(replaced(graph, columns), task_of(problem).goal.costs)

    def entering(self, problem: Problem, tree: Nodes) -> Nodes:
        """A formula as the climb sees it."""
        return tree_of(self._with_columns(problem, graph_of(tree)))

    def leaving(self, problem: Problem, tree: list[Node], rows: Task) -> Nodes:
        """A formula of the climb's, with its scale, as one for the function."""
        if self.has_offset:
            graph = graph_of(rows.with_scaling(tree))
        else:
            values = rows.predict(tree)
            weighted = rows.table.shares * values / np.abs(values).max()
            graph = step("mul", float(weighted @ rows.table.y / (weighted @ values)), graph_of(tree))
        return tree_of(replaced(graph, self._parts(problem)))


@storable
@dataclass
class PricedClimb(Climb):
    subsample: PricedSubsample

    def __call__(self, problem: Problem) -> Climbed:
        subsample = self.subsample
        language = problem.cached((subsample, Language), lambda: subsample.language(problem))
        rows = problem.cached(subsample, lambda: subsample.task(problem))
        terms = problem.cached((subsample, "terms"), lambda: subsample.terms(problem))
        sizes = np.arange(SIZES)
        chances = (self.thresholds > 0) * sizes**_TILT / (np.minimum(sizes, _KNEE) + 2.0) ** 2
        # A costly function makes any formula large. Such formulas would take the work of those that have grown by gains.
        smaller = np.minimum.accumulate([math.inf, math.inf, *self.records[:-2]])
        thresholds = np.minimum(self.thresholds, _MOST_OVER_SMALLER * smaller)
        local = LocalSearch(language, rows.data, thresholds, chances, self.tried, self.seed, terms)
        local.enqueue([own for own in self.parents if own.misfit <= thresholds[own.size]])
        local.expect(self.records)
        entering = (subsample.entering(problem, tree) for tree in self.newcomers)
        newcomers = [*(local.leaves() if self.is_first else []), *filter(None, map(language.pack, entering))]
        local.climb(newcomers, self.seconds / seconds_per_pass(local.rows))
        charge(SECONDS_PER_JOB + local.work * seconds_per_pass(local.rows))
        best, trees = local.best(), {}
        # A price may be 1 too high, so a formula need not beat the size just below its own.
        bounds = np.minimum.accumulate([math.inf, math.inf, *local.queues.misfits[1:, 0]])
        for formula in best:
            if formula.misfit < _NEW_RECORD * min(bounds[formula.size - 1], self.records[formula.size]):
                with suppress(ValueError):  # a number has overflowed
                    trees[formula.size] = subsample.leaving(problem, language.unpack(formula.packed), rows)
        return Climbed(local.unexplored(), best, trees, [], local.queues.tried)
