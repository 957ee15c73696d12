"""The algorithms that can run alone, each as a list of strands."""

from .deterministic.ffx import FFX
from .deterministic.pge import pge_strands
from .evolution import LOOPS, Island
from .problem import Problem
from .schedule.strands import Strand
from .single_runs import SingleRun

ALGORITHMS = ("auto", *LOOPS, "ffx", "pge")


def strands_of_algorithm(problem: Problem) -> list[Strand]:
    """For any algorithm but "auto". They only propose formulas, so a branch also needs a strand that scores."""
    if problem.algorithm == "ffx":
        return [FFX()]
    if problem.algorithm == "pge":
        # The linear models give the first idea of the noise.
        return [SingleRun(search="least_squares"), *pge_strands()]
    return [Island(place=place) for place in range(problem.islands)]
