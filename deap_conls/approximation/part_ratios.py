"""Polynomials and ratios in the parts of good formulas.

A cheap formula has found the coordinates in which the function is smooth, such as `log(eD + 45/Re)` for a friction
factor. A ratio in those gains digits far faster than the same ratio in the inputs, or than single edits do.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

import numpy as np

from ..fitting.task import Candidate
from ..runtime.work import charge, clock
from ..search.pool_updates import install
from ..search.problem import Problem
from ..search.schedule.sequence import slice_of
from ..search.schedule.storable import storable
from ..search.schedule.strands import Branch, Job, ProposalContext, Strand
from ..trees.graphs import Graph, Step, graph_of, step, steps_of, tree_of
from ..trees.nodes import Column, Nodes
from .front import CostFront
from .programs import values_of
from .ratios import Basis, Ratio
from .task import task_of

_SHARE = 30.0
_LONGEST_SOURCE, _MOST_VARIABLES = 60, 3
# For one, two and three variables, the degrees at which bases are compared.
_TRIAL_DEGREES = (3, 2, 2)
_OPERATIONS = (None, None, "log", "sqrt", "div", "mul")
_CHANCE_OF_A_FACTOR, _CHANCE_OF_A_CHANGE = 0.25, 0.6
_KEPT = 3
_FEWEST_ADDITIONS = 10  # a lower cost has no room for a part and a ratio in it
_SECONDS_PER_DRAW = 2e-4


def _inputs_of(graph: Graph) -> set[Column]:
    parts = [graph, *(part for own in steps_of(graph) for part in own.arguments)]
    return {part for part in parts if isinstance(part, Column)}


def _is_own_coordinate(part: Step) -> bool:
    """A polynomial absorbs a sign, a factor or an offset for nothing."""
    has_number = any(isinstance(argument, float) for argument in part.arguments)
    return part.name != "neg" and not (has_number and part.name in ("add", "sub", "mul"))


def _coordinates_of(graphs: Iterable[Graph]) -> list[Graph]:
    found = list[Graph]()
    for graph in graphs:
        found += [*sorted(_inputs_of(graph)), *filter(_is_own_coordinate, steps_of(graph))]
    return list(dict.fromkeys(found))


def _drawn_variable(parts: list[Graph], rng: np.random.Generator) -> Graph:
    """A part, or its logarithm or root, or its quotient or product with another."""
    first, second = (parts[k] for k in rng.integers(len(parts), size=2))
    name = _OPERATIONS[rng.integers(len(_OPERATIONS))]
    if name is None or (name == "div" and first == second):
        return first
    return step(name, first, second) if name in ("div", "mul") else step(name, first)


def _drawn_basis(sources: list[Graph], best: list[Basis], rng: np.random.Generator) -> Basis | None:
    """From one formula's parts, or by changing one variable of a good basis. None if that loses an input."""
    source = sources[rng.integers(len(sources))]
    if best and rng.random() < _CHANCE_OF_A_CHANGE:
        old = best[rng.integers(len(best))]
        entries = [*old.variables, old.factor]
        needed, parts = _inputs_in(entries), _coordinates_of([*entries, *[source] * (rng.random() < 0.5)])
        place = rng.integers(len(old.variables) + (rng.random() < _CHANCE_OF_A_FACTOR))
        entries[place] = _drawn_variable(parts, rng)
    else:
        needed, parts = _inputs_of(source), _coordinates_of([source])
        entries = [_drawn_variable(parts, rng) for _ in range(min(len(needed), _MOST_VARIABLES))]
        entries.append(source if rng.random() < _CHANCE_OF_A_FACTOR else 1.0)
    is_whole = _inputs_in(entries) >= needed and len(set(entries[:-1])) == len(entries) - 1
    return Basis(tuple(entries[:-1]), entries[-1]) if is_whole else None


def _inputs_in(graphs: list[Graph]) -> set[Column]:
    return set().union(*map(_inputs_of, graphs))


def _hope(basis: Basis, front: CostFront) -> float:
    """The error of a ratio of low degree, over that of the front at its cost."""
    goal, points, entries = front.goal, front.few_points, (*basis.variables, basis.factor)
    is_usable = (
        basis.cost(goal.costs) < front.highest_cost
        and all(goal.allows(own) and len(steps_of(own)) <= _LONGEST_SOURCE / 2 for own in entries)
        and all(np.isfinite(values_of(own, points.X)).all() for own in entries)
    )
    if not is_usable:
        return math.inf
    degree = _TRIAL_DEGREES[len(basis.variables) - 1]
    ratio = Ratio(basis, (degree, degree) if "div" in goal.functions else (2 * degree, 0), goal, points)
    return ratio.rough_error() / (front.error_to_beat(min(ratio.least_cost(), front.highest_cost)) or 1e-300)


@storable
@dataclass
class FitPartRatios(Job):
    candidates: list[Candidate]
    others: list[Nodes]  # the formulas of the usual search
    bases: list[list[Nodes]]  # the best so far, each with its factor last
    seconds: float
    seed: int

    def __call__(self, problem: Problem) -> tuple[list[Candidate], list[list[Nodes]]]:
        """Compares bases at a low degree, and raises the degree of the best new one. Returns the front and the best bases."""
        front, rng = CostFront(task_of(problem), self.candidates), np.random.default_rng(self.seed)
        end = clock() + self.seconds
        trees = [*(own.tree for own in self.candidates), *self.others]
        graphs = [graph_of(tree) for tree in trees if len(tree) <= _LONGEST_SOURCE]
        sources = [own for own in graphs if _inputs_of(own) and front.goal.allows(own)]
        best = old = [Basis(tuple(map(graph_of, own[:-1])), graph_of(own[-1])) for own in self.bases]
        hopes = {basis: _hope(basis, front) for basis in old}
        while sources and clock() < end:
            charge(_SECONDS_PER_DRAW)
            if (basis := _drawn_basis(sources, best, rng)) and basis not in hopes:
                hopes[basis] = _hope(basis, front)
                best = sorted(
                    (own for own in [*best, basis] if hopes[own] < math.inf), key=hopes.__getitem__
                )[:_KEPT]
        front.add_ratios([basis for basis in best if basis not in old][:1], math.inf)
        return front.ranked(), [list(map(tree_of, (*basis.variables, basis.factor))) for basis in best]


@storable
@dataclass
class PartRatios(Strand):
    bases: list[list[Nodes]] = field(default_factory=list)

    def share(self, branch: Branch) -> float:
        return _SHARE

    def propose(self, context: ProposalContext) -> Job | None:
        branch, others = context.branch, [own.tree for own in context.others[0].state.candidates]
        front = CostFront(task_of(context.problem), branch.state.candidates)
        if front.cost_to_beat < _FEWEST_ADDITIONS * front.goal.costs.of_function("add"):
            return None
        return FitPartRatios(branch.state.candidates, others, self.bases, 2 * slice_of(branch), context.seed)

    def absorb(
        self, branch: Branch, job: FitPartRatios, result: tuple[list[Candidate], list[list[Nodes]]]
    ) -> None:
        candidates, self.bases = result
        # Refining also fits the numbers within the parts, and drops idle terms.
        branch.waiting |= {
            f"ratio {len(own.tree)}": own.tree for own in candidates if own not in job.candidates
        }
        install(branch, replace(branch.state, candidates=candidates))
