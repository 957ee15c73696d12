"""A *link* is a power of the function that may be simpler than the function, as 1/sqrt(f) is for a friction factor."""

import numpy as np

from ..trees.graphs import Graph, Step, power, power_of, step
from .goal import Goal, Points
from .savings import factored

LOGARITHM = 0.0
_LINKS = (1.0, -1.0, LOGARITHM, -0.5, 2.0, 0.5, -2.0)


def links_for(goal: Goal, y: np.ndarray) -> list[float]:
    if not (y.min() > 0 or y.max() < 0):
        return [1.0]
    return [link for link in _LINKS if goal.allows(unlinked(goal.domain.columns[0], link))]


def linked(points: Points, scales: np.ndarray, link: float) -> tuple[Points, np.ndarray]:
    """With the scales that turn differences in the link into errors in the function, to first order."""
    if link == 1:
        return points, scales
    sizes = np.abs(points.y)
    return Points(points.X, np.log(sizes) if link == LOGARITHM else sizes**link), scales * sizes ** (1 - link)


def unlinked(graph: Graph, link: float, sign: float = 1.0) -> Graph:
    """The function, from a formula for its link."""
    if link == 1:
        return graph
    size = step("exp", graph) if link == LOGARITHM else power(graph, 1 / link)
    return size if sign > 0 else step("neg", size)


def peeled(graph: Graph) -> tuple[Graph, float]:
    """A formula for a link of the graph, up to a factor, and that link. It is 1 if there is no other."""
    for _, rest in [(1.0, graph), *factored(graph)]:
        match rest.arguments[0] if isinstance(rest, Step) and rest.name == "neg" else rest:
            case Step(name="exp", arguments=(inner,)):
                return inner, LOGARITHM
            case Step(name="div", arguments=(float(), below)) if not power_of(below):
                return below, -1.0
            case outer if (raised := power_of(outer)) and raised[1] and 1 / raised[1] in _LINKS:
                return raised[0], 1 / raised[1]
    return graph, 1.0
