"""Shortens a formula's numbers to the digits that its error needs."""

import numpy as np

from ..trees.graphs import Graph
from .goal import Goal, Points
from .intervals import is_finite_throughout
from .programs import Program

_ALLOWED_LOSS = 1.0003  # as a factor on the error


def with_few_digits(graph: Graph, goal: Goal, points: Points) -> Graph:
    program, error = Program(graph), goal.overall(goal.errors(graph, points))
    bound = _ALLOWED_LOSS * error
    if goal.max_error and error <= goal.max_error:
        # Half of the margin is left for the last check.
        bound = min(bound, (error + goal.max_error) / 2)
    for digits in range(1, 17):
        short = program.with_numbers(np.array([float(f"{number:.{digits}g}") for number in program.numbers]))
        if goal.overall(goal.errors(short, points)) <= bound and is_finite_throughout(
            short, goal.domain, goal.dtype
        ):
            return short
    return graph
