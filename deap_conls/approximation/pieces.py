"""Classical approximations in pieces, for a function with a kink or a jump."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ..fitting.places import place_between
from ..search.thresholds.scan import likeliest_break
from ..trees.conditions import COMPARISONS, IF_ELSE
from ..trees.graphs import Graph, graph_of, step
from ..trees.nodes import Column
from .front import CostFront
from .goal import Goal, Points
from .programs import values_of
from .sources import Source
from .task import ApproximationTask

# In nats. Two cubics follow a break far better than one smooth curve does, and a smooth function hardly better.
_LEAST_EVIDENCE = 30.0
_MOST_SPLITS_IN_A_ROW = 2
# The scan's place may be off by this share of the points, which the first fits of the sides leave out.
_MARGIN = 0.02
_FEWEST_POINTS = 5
_MOST_HALVINGS = 64
_FINEST_ROUNDING = 1e-12


def add_pieces(
    front: CostFront, source: Source, deadline: float, splits: int = _MOST_SPLITS_IN_A_ROW
) -> None:
    task, goal = front.task, front.goal
    may_split = (
        splits and "if_else" in goal.functions and front.cost_of_interest > 4 * goal.costs.of_function("add")
    )
    found = likeliest_break(task.plain(), tuple(task.constant())) if may_split else None
    if found is None or not found.evidence > _LEAST_EVIDENCE:
        return
    position, x = found.column, task.points.X[:, found.column]
    share = np.mean(x < found.place)
    low, high = np.quantile(x, np.clip([share - _MARGIN, share + _MARGIN], 0, 1), method="nearest").tolist()
    if not (rough := _sides(front, source, position, (low, high), deadline, splits - 1)):
        return
    below, above = (graph_of(side.entries[-1][1].tree) for side in rough)
    low, high = _gap_between(below, above, position, (low, high), source, goal)
    if sides := _sides(front, source, position, (low, high), deadline, splits - 1):
        condition = _is_below(goal.domain.columns[position], low, high)
        for pair in _pairs(*sides):
            for graph in (step("min", *pair), step("max", *pair), step(IF_ELSE.function, condition, *pair)):
                front.add_as_it_is(graph)


def _is_below(column: Column, low: float, high: float) -> Graph:
    """True up to `low`, and false from `high`."""
    if high - low > _FINEST_ROUNDING * abs(high):
        return step(COMPARISONS["<"].function, column, place_between(low, high))
    # Of two neighbouring floats, the rounder is the one that the function's author wrote.
    symbol, place = min(("<", high), ("<=", low), key=lambda case: len(repr(case[1])))
    return step(COMPARISONS[symbol].function, column, place)


def _sides(
    whole: CostFront, source: Source, position: int, gap: tuple[float, float], deadline: float, splits: int
) -> list[CostFront]:
    """The fronts up to the gap and from it, or none if a side has too few points or no formula."""
    goal, points, fronts = whole.goal, whole.task.points, list[CostFront]()
    for end, is_within in ((1, points.X[:, position] <= gap[0]), (0, points.X[:, position] >= gap[1])):
        if is_within.sum() < _FEWEST_POINTS:
            return []
        box = goal.domain.box.copy()
        box[position, end] = gap[1 - end]
        own = replace(goal, domain=replace(goal.domain, box=box), max_cost=min(whole.highest_cost, 1e9))
        fronts.append(side := CostFront(ApproximationTask.of(own, points.take(is_within))))
        side.add_classical(deadline)
        add_pieces(side, source, deadline, splits)
    return fronts if all(side.entries for side in fronts) else []


def _gap_between(
    below: Graph, above: Graph, position: int, span: tuple[float, float], source: Source, goal: Goal
) -> tuple[float, float]:
    """The last point that the first formula follows better and the next one, brought together by halving."""

    def advantages(points: Points) -> np.ndarray:
        first, second = (
            np.nan_to_num(np.abs(values_of(own, points.X) - points.y), nan=1e300) for own in (below, above)
        )
        return (second - first) * goal.scales(points.y)

    seen = source.seen
    is_near = (seen.X[:, position] >= span[0]) & (seen.X[:, position] <= span[1])
    near = seen.take(is_near & goal.domain.holds(seen.X))
    near = near.take(np.argsort(near.X[:, position], kind="stable"))
    x = near.X[:, position]
    ends = np.flatnonzero(x[1:] > x[:-1])
    if not len(ends):
        return span
    last = ends[np.cumsum(advantages(near))[ends].argmax()]
    low, high, point = float(x[last]), float(x[last + 1]), near.X[last].copy()
    for _ in range(_MOST_HALVINGS):
        point[position] = middle = (low + high) / 2
        if middle in (low, high) or not len((asked := source.at(point[None].copy())).y):
            break
        # At a kink the two formulas meet, and the place need only be as good as they are.
        if (
            abs(advantage := advantages(asked)[0])
            < goal.errors(below, asked).clip(max=goal.errors(above, asked))[0]
        ):
            return middle, float(np.nextafter(middle, np.inf))
        low, high = (middle, high) if advantage > 0 else (low, middle)
    return low, high


def _pairs(below: CostFront, above: CostFront) -> Iterator[tuple[Graph, Graph]]:
    """For each error, the cheapest of either side that keeps it."""
    for error in sorted({own.misfit for side in (below, above) for _, own in side.entries}, reverse=True):
        first, second = (
            next((own for _, own in side.entries if own.misfit <= error), None) for side in (below, above)
        )
        if first and second:
            yield graph_of(first.tree), graph_of(second.tree)
