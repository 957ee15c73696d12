"""Jobs, the strands that propose them, and the branches that strands work for."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ...fitting.task import Candidate
from ...trees.nodes import Node, Nodes, Variable
from ...trees.structural_numbers import count_parameters
from ..pool import PoolState
from ..problem import Problem, TaskKey
from .storable import storable

# A law seldom has more fitted numbers than these, beside one for each of its columns.
_SPARE_NUMBERS = 2
# In nominal seconds. After an exact formula, the wait for a shorter one is this, doubled for each spare number.
_PATIENCE = 0.25
# The law itself misses by a few last places. An imitation seldom gets that far beyond what counts as exact.
_LAST_PLACES = 1e-29


class Job:
    """A pure function of the problem and its own fields. It never reads the time."""

    def __call__(self, problem: Problem) -> Any:
        """What the strand that proposed it will absorb."""
        raise NotImplementedError


class ProposalContext(NamedTuple):
    """What a strand is told when it may propose a job."""

    problem: Problem
    branch: "Branch"
    seed: int
    others: Sequence["Branch"] = ()  # the roots of the other targets


@dataclass
class Strand:
    """A line of work. The schedule serves the strand whose work so far is least for its share."""

    due: float = 0.0  # its work over its share

    def share(self, branch: "Branch") -> float:
        return 1.0

    def propose(self, context: ProposalContext) -> Job | None:
        raise NotImplementedError

    def absorb(self, branch: "Branch", job: Any, result: Any) -> None:
        raise NotImplementedError

    def flush(self, problem: Problem, branch: "Branch", deadline: float) -> None:
        """At the end of a search, gives a copy of the branch what the strand has kept to itself so far."""

    def branches(self) -> Sequence["Branch"]:
        """The smaller tasks that it has open."""
        return ()


@storable
@dataclass
class Branch:
    """One task in the search: what is known of it, and the strands that work on it."""

    state: PoolState
    strands: list[Strand] = field(default_factory=list)
    # Formulas that are yet to be scored. A strand's later one takes the place of its earlier with the same key.
    waiting: dict[str, Nodes] = field(default_factory=dict)
    forms: list[Nodes] = field(default_factory=list)  # of one group alone
    is_promising: bool = False  # whether one of them seems to be exact
    weight: float = 1.0  # of its strands' shares
    spent: float = 0.0  # nominal seconds, with those of the branches that it opened
    improved_at: float = 0.0  # what was spent when the leader last gained
    spent_elsewhere: float = 0.0  # by the other lanes, as far as this one has heard

    @property
    def age(self) -> float:
        """The work that has gone into its pool."""
        return self.spent + self.spent_elsewhere

    @property
    def task_key(self) -> TaskKey:
        return self.state.task_key

    @property
    def leader(self) -> Candidate | None:
        return next(iter(self.state.candidates), None)

    def offer(self, source: str, formulas: Sequence[Sequence[Node]]) -> None:
        self.waiting |= {f"{source} {place}": tuple(tree) for place, tree in enumerate(formulas)}

    @property
    def is_done(self) -> bool:
        """An exact formula ends the work. One with numbers to spare may only imitate the law, as a series does.

        The wait for a shorter one then grows with every such number.
        """
        if self.leader is None or not self.state.is_solved:
            return False
        spare = 0 if self.state.is_exact_by_group else spare_numbers(self.leader.tree)
        patience = _PATIENCE if self.leader.misfit > _LAST_PLACES else _PATIENCE / 8
        return spare <= 0 or self.spent > self.improved_at + patience * 2 ** min(spare, 30)

    def walk(self, above: tuple["Branch", ...] = ()) -> Iterator[tuple[tuple["Branch", ...], Strand]]:
        """Each strand that still has work, with the branches from the root down to its own."""
        if self.is_done:
            return
        for strand in self.strands:
            yield (*above, self), strand
            for branch in strand.branches():
                yield from branch.walk((*above, self))


def spare_numbers(tree: Nodes) -> int:
    columns = {node.column.position for node in tree if isinstance(node, Variable)}
    return count_parameters(tree) - len(columns) - _SPARE_NUMBERS
