"""The front of cost against error, and how a formula gets onto it."""

import math
from collections.abc import Iterable

import numpy as np

from ..fitting.task import Candidate
from ..runtime.interrupts import pressed
from ..runtime.work import clock
from ..trees.graphs import Graph, tree_of
from ..trees.nodes import Column
from .goal import Goal, root_mean_square
from .minimax import least_squares, minimax, promised_error
from .programs import values_of
from .ratios import MOST_DEGREES, Basis, Ratio, bases_for, splits
from .rescaling import is_in_range, rescaled
from .savings import cheapest_form, neighbours
from .task import ApproximationTask

_MOST_WRITTEN_NODES = 2000  # a repeated part is written out each time
_POINTS_TO_SCREEN, _POINTS_TO_COMPARE = 200, 24
# The least largest error is rarely under this many times the least root mean square.
_LARGEST_OVER_TYPICAL = 1.2
_NEW_RECORD = 0.999
_GAIN_OF_A_FIT = 1.5  # the most that is expected of a formula that was fitted on other points
_FITTED_NEIGHBOURS = 3
_DELAY = 100.0  # a factor on the hope
_SECONDS_AFTER_INTERRUPT = 0.2
# Another basis than the plain one is given up after these degrees in which it never came within this factor of the front.
_DEGREES_WITHOUT_HOPE, _HOPEFUL = 4, 3.0
_EVALUATIONS, _ITERATIONS = 40, 25
# The front goes on a little beyond the cheapest formula that meets the goal, in case that fails its last check.
_RESERVE_SHARE, _RESERVE_ADDITIONS = 0.1, 2


def _least_cost(cost: float, goal: Goal) -> float:
    """That a searched formula may have, once its factors are absorbed and it has lost one."""
    return cost - max(3 * goal.costs.of_function("mul"), 0.25 * cost)


class CostFront:
    """Takes in formulas, makes them as cheap and as accurate as they can be, and keeps those that none beats."""

    def __init__(self, task: ApproximationTask, candidates: Iterable[Candidate] = ()) -> None:
        self.task, self.goal = task, task.goal
        self.entries: list[tuple[float, Candidate]] = []  # with their costs, the cheapest first
        self.few_points = task.points if self.goal.norm == "rms" else task.points.thinned(_POINTS_TO_SCREEN)
        self._seen = set[tuple[float, str]]()
        for candidate in candidates:
            self._keep(candidate)

    def ranked(self) -> list[Candidate]:
        return sorted((candidate for _, candidate in self.entries), key=lambda candidate: candidate.score)

    def _least_cost_within_max_error(self) -> float | None:
        goal = self.goal
        return next(
            (cost for cost, own in self.entries if goal.max_error and goal.is_met(cost, own.misfit)), None
        )

    @property
    def cost_of_interest(self) -> float:
        """The most that the answer can cost."""
        least = self._least_cost_within_max_error()
        return (self.goal.max_cost or math.inf) if least is None else least

    @property
    def cost_to_beat(self) -> float:
        """The most that a better answer can cost."""
        least = self._least_cost_within_max_error()
        return self.cost_of_interest if least is None else least - self.goal.costs.of_function("add")

    @property
    def highest_cost(self) -> float:
        """That a formula on the front may have."""
        reserve = (
            1 + _RESERVE_SHARE
        ) * self.cost_of_interest + _RESERVE_ADDITIONS * self.goal.costs.of_function("add")
        return min(reserve, self.goal.max_cost or math.inf)

    def error_to_beat(self, cost: float) -> float:
        if cost > self.highest_cost:
            return 0.0
        return _NEW_RECORD * min(
            (own.misfit for price, own in self.entries if price <= cost), default=math.inf
        )

    def is_promising(self, cost: float, typical_error: float) -> bool:
        return typical_error * (
            _LARGEST_OVER_TYPICAL if self.goal.norm == "max" else 1.0
        ) < self.error_to_beat(cost)

    def _keep(self, candidate: Candidate) -> None:
        cost = self.task.size(candidate.tree)
        if candidate.misfit < math.inf and all(
            c > cost or own.misfit > candidate.misfit for c, own in self.entries
        ):
            others = [(c, own) for c, own in self.entries if c < cost or own.misfit < candidate.misfit]
            self.entries = sorted([*others, (cost, candidate)], key=lambda entry: entry[0])

    def add(self, graph: Graph, iterations: int = _ITERATIONS, or_as_it_is: bool = False) -> None:
        """For the goal's own norm, it fits the numbers from where they are. The fit may bring a pole, or more rounding."""
        if self.goal.norm == "max":
            self.add_as_it_is(minimax(graph, self.goal, self.task.points, iterations))
        else:
            self.add_as_it_is(least_squares(graph, self.goal, self.task.points, iterations)[0])
        if or_as_it_is:
            self.add_as_it_is(graph)

    def add_as_it_is(self, graph: Graph) -> None:
        try:
            graph = graph if self._is_in_range(graph) else self._cheapest(graph)
            tree = tree_of(graph)
        except ValueError:  # a number has overflowed, or it is past the limits on a formula's size
            return
        if len(tree) <= _MOST_WRITTEN_NODES:
            self._keep(self.task.scored(tree, self.error_to_beat(self.goal.costs(graph))))

    def hope(self, graph: Graph) -> float:
        """Its error over what a slightly cheaper form would have to beat, or infinity if that is out of reach."""
        errors = (values_of(graph, self.few_points.X) - self.few_points.y) * self.goal.scales(
            self.few_points.y
        )
        typical, cost = root_mean_square(errors), self.goal.costs(graph)
        least_cost = _least_cost(cost, self.goal)
        if not (typical < _GAIN_OF_A_FIT * self.error_to_beat(least_cost) and self.goal.allows(graph)):
            return math.inf
        # An error below the one that was asked for is no further gain, and a formula too costly to be the answer can wait.
        cheaper = cost - self.goal.costs.of_function("add")
        hope = max(typical, (self.goal.max_error or 0.0) / 2) / (
            self.error_to_beat(min(cheaper, self.cost_to_beat)) or 1e-300
        )
        return hope * (_DELAY if cheaper > self.cost_of_interest else 1.0)

    def refine(self, graph: Graph, deadline: float = math.inf) -> None:
        """Tries the graph, and then its cheaper neighbours, for as long as those could get onto the front."""
        goal, addition = self.goal, self.goal.costs.of_function("add")
        waiting = [graph]
        while waiting:
            graph = self._cheapest(waiting.pop())
            cost = goal.costs(graph)
            graph, typical = least_squares(graph, goal, self.few_points, _EVALUATIONS)
            if (cost, f"{typical:.3e}") in self._seen or not goal.allows(graph):
                continue
            self._seen.add((cost, f"{typical:.3e}"))
            if self.is_promising(cost, typical):
                self.add(graph)
            # A neighbour is hardly more accurate, and saves an operation or a few.
            if self.is_promising(cost - max(addition, 0.1 * cost), typical) and clock() < deadline:
                waiting += self._promising_neighbours(graph, cost)

    def _is_in_range(self, graph: Graph) -> bool:
        """In double precision a formula seldom leaves the range, and the proof then rejects it."""
        return self.goal.dtype == "float64" or is_in_range(graph, self.few_points.X, self.goal.dtype)

    def _cheapest(self, graph: Graph) -> Graph:
        graph = graph if self._is_in_range(graph) else rescaled(graph, self.few_points.X)
        return cheapest_form(
            graph, self.goal, self.few_points.thinned(_POINTS_TO_COMPARE).X, self._is_in_range
        )

    def _promising_neighbours(self, graph: Graph, cost: float) -> list[Graph]:
        """The best last."""
        found = []
        for other in neighbours(graph, self.goal, self.few_points):
            # One that reuses a part has a new factor, which may yet be absorbed.
            own_cost = min(self.goal.costs(other), cost)
            if to_beat := self.error_to_beat(own_cost):
                typical = promised_error(other, self.goal, self.few_points)
                if self.is_promising(own_cost, typical):
                    found.append((typical / to_beat, other))
        found.sort(key=lambda entry: entry[0])
        return [other for _, other in reversed(found[:_FITTED_NEIGHBOURS])]

    def add_classical(self, deadline: float, least_cost: float = 0.0, is_thorough: bool = False) -> None:
        """A constant, and polynomials and ratios in the inputs."""
        self.add(float(np.median(self.task.points.y)), or_as_it_is=True)
        self.add_ratios(bases_for(self.goal), deadline, least_cost, is_thorough)

    def add_ratios(
        self, bases: list[Basis], deadline: float, least_cost: float = 0.0, is_thorough: bool = False
    ) -> None:
        """Of rising degree, until they cost too much or only rounding is left.

        Unless it `is_thorough`, their errors may be a few percent above the least.
        """
        goal = self.goal
        points = self.task.points if is_thorough else self.task.points.thinned(2 * _POINTS_TO_SCREEN)
        last_hopes = dict.fromkeys(bases, 0)
        for degrees in range(1, MOST_DEGREES + 1):
            deadline = min(deadline, clock() + _SECONDS_AFTER_INTERRUPT) if pressed() else deadline
            if clock() > deadline:
                return
            for basis in bases:
                is_plain = basis.factor == 1.0 and all(isinstance(own, Column) for own in basis.variables)
                if not is_plain and degrees > last_hopes[basis] + _DEGREES_WITHOUT_HOPE:
                    continue
                for split in splits(degrees, is_plain, goal):
                    ratio = Ratio(basis, split, goal, points)
                    if not (ratio.is_affordable and self.task.has_points_for(ratio.coefficients)):
                        continue
                    if (cost := ratio.least_cost()) < least_cost:
                        last_hopes[basis] = degrees
                    elif to_beat := self.error_to_beat(cost):
                        forms, error = ratio.fitted(to_beat)
                        if error < _HOPEFUL * to_beat:
                            last_hopes[basis] = degrees
                        for form in forms:
                            if error < (1.3 if is_thorough else 1.0) * self.error_to_beat(goal.costs(form)):
                                self.add(form, or_as_it_is=True) if is_thorough else self.add_as_it_is(form)
