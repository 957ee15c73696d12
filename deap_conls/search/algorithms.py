"""The algorithms that can run alone, each as a list of strands."""

from .evolution import LOOPS, Island
from .problem import Problem
from .schedule.strands import Strand

ALGORITHMS = ("auto", *LOOPS, "ffx", "pge")


def strands_of_algorithm(problem: Problem) -> list[Strand]:
    """For any algorithm but "auto". They only propose formulas, so a branch also needs a strand that judges."""
    return [Island(place=place) for place in range(problem.islands)]
