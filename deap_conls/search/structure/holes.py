"""Fills a template's holes: each gets a table and a branch, whose formulas are fitted again in the whole."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from ...data.tables import Table
from ...fitting.forms.best_fit import best_fit
from ...fitting.forms.form import FormCurve
from ...fitting.task import Task
from ...knowledge.template import Filling, Template
from ...runtime.work import clock, metered
from ...trees.building import variable_of
from ...trees.nodes import Constant, Node, Nodes
from ...trees.structural_numbers import first_factor, summands
from ..algorithms import strands_of_algorithm
from ..evolution import Evolution
from ..noise_choice import likeliest_noise
from ..pool import Pool, PoolState
from ..pool_updates import PoolUpdates, install
from ..problem import Problem, Subtask, TaskKey
from ..schedule.storable import storable
from ..schedule.strands import Branch, Job, ProposalContext, Strand
from .branches import leading_trees, open_branch
from .fillings import keep_fillings, simplify_leader
from .flexible import PolynomialHoles

_SHARE = 4.0
# Not 1, which would pass for a simple number, and so not be fitted.
_FIRST_NUMBER = 1.1
_FIRST_WORK_PER_HOLE = 0.4
_SECONDS_TO_FILL = 0.15
# While a hole is searched, the others are polynomials, or straight lines, or the best formulas so far.
# Holes can trade whole functions, as f and g can in f(x)**g(x), and a straight line for one settles the other.
_OTHERS = ("flexible", "straight", "settled")


def _variants(tree: Sequence[Node]) -> Iterator[list[Node]]:
    """A hole's formula, and the same without an offset or a scale, which the template may supply."""
    yield list(tree)
    offset = next((i for i in summands(tree) if type(tree[i]) is Constant), None)
    if offset == len(tree) - 1 > 0:
        yield (tree := list(tree[1:-1]))
    first = first_factor(tree)
    if first and tree[first - 1].name == "mul" and type(tree[first]) is Constant:
        yield [*tree[: first - 1], *tree[first + 1 :]]


def _uniform_filling(template: Template, is_straight: bool) -> Filling:
    """Every hole as a constant, or as a multiple of its first argument."""
    tree = (_FIRST_NUMBER * variable_of(["u0"], 0)).tree if is_straight else [Constant(_FIRST_NUMBER)]
    return Filling(dict.fromkeys(template.holes, tree), dict.fromkeys(template.constants, 1.0))


def _with_best_numbers(template: Template, task: Task, filling: Filling) -> Filling:
    form, values = template.filled(filling)
    with suppress(ValueError):
        regression = FormCurve(form, task.table).regression(task.loss)
        guessed = np.ones(len(values), bool)
        values = best_fit(regression, np.array(values), guessed, 6 if template.holes else None, 0)[1].tolist()
    return template.with_values(filling, values)


def start_from(problem: Problem, root: Branch, fillings: Sequence[Filling]) -> None:
    """Puts an earlier search's fillings into a new one's pool. Their work was counted when it was first done."""
    with metered():
        pool = Pool(problem, root.state)
        keep_fillings(pool, fillings, math.inf)
        pool.state.is_solved = pool.is_solved()
    root.state = pool.state


def _reviewed(pool: Pool, deadline: float) -> PoolState:
    state = pool.state
    pool.trim()
    if state.noises and pool.ranked() and pool.leader.score < state.reviewed_at - 1:
        noise = likeliest_noise(pool.sample.unconstrained(), state.noises, [pool.leader.tree])[0]
        if noise != pool.task.likelihood:
            fillings = [state.fillings[candidate.tree] for candidate in pool.ranked()]
            pool.use(replace(state.task_key, noise=noise))
            keep_fillings(pool, fillings, deadline + _SECONDS_TO_FILL)
        state.reviewed_at = pool.leader.score
    state.fillings = {candidate.tree: state.fillings[candidate.tree] for candidate in pool.ranked()}
    state.is_solved = pool.is_solved()
    return state


class Opened(NamedTuple):
    state: PoolState
    origin: Filling  # the constants and the other holes that the tables go with
    branches: dict[str, Branch]  # by hole


@storable
@dataclass
class Open(Job):
    """Starts a round: fits the template, and makes a table and a branch for each of `holes`."""

    state: PoolState
    holes: list[str]
    others: str
    islands: int

    def __call__(self, problem: Problem) -> Opened:
        pool = Pool(problem, self.state)
        template = problem.template
        assert template is not None
        flat, straight = (_uniform_filling(template, is_straight) for is_straight in (False, True))
        if self.others == "settled" and pool.ranked():
            starts = [self.state.fillings[pool.leader.tree]]
        else:
            starts = [
                _with_best_numbers(template, pool.sample, straight if self.others == "straight" else flat)
            ]
            # A constant hole may break a constraint that any other would keep.
            if keep_fillings(pool, starts, math.inf) is None:
                keep_fillings(pool, [_with_best_numbers(template, pool.sample, straight)], math.inf)
            if self.others == "flexible":  # constant holes can lead the template's constants astray
                starts.insert(0, flat)
        if not self.holes:
            return Opened(_reviewed(pool, clock()), starts[0], {})
        settled = [hole for hole in template.holes if hole not in self.holes]
        trials = [(PolynomialHoles(template, pool.sample, start, settled), start) for start in starts]
        flexible, start = min(trials, key=lambda trial: max(trial[0].fit(), pool.sample.floor.least))
        tables = {hole: flexible.table_of(hole) for hole in self.holes}
        branches = {hole: self._branch(problem, table) for hole, table in tables.items() if len(table.y)}
        return Opened(_reviewed(pool, clock()), Filling(start.holes, flexible.constants()), branches)

    def _branch(self, problem: Problem, table: Table) -> Branch:
        task_key = TaskKey(self.state.task_key.target, Subtask.of(table))
        if problem.algorithm != "auto":
            return Branch(PoolState(task_key), [*strands_of_algorithm(problem), PoolUpdates()])
        branch = open_branch(task_key)
        branch.strands += [Evolution(islands=self.islands) for _ in range(self.islands)]
        return branch


@storable
@dataclass
class Fill(Job):
    """Tries each hole's formulas in the whole template, one hole after another."""

    state: PoolState
    origin: Filling
    options: Mapping[str, list[Nodes]]  # best first
    seconds: float = _SECONDS_TO_FILL  # for each hole, and for pruning

    def __call__(self, problem: Problem) -> PoolState:
        pool = Pool(problem, self.state)
        leaders = {hole: trees[0] for hole, trees in self.options.items()}
        best = self.origin._replace(holes={**self.origin.holes, **leaders})
        for hole, trees in self.options.items():
            trials = [best._replace(holes={**best.holes, hole: v}) for tree in trees for v in _variants(tree)]
            best = keep_fillings(pool, trials, clock() + self.seconds) or best
        simplify_leader(pool, clock() + self.seconds)
        return _reviewed(pool, clock())


@storable
@dataclass
class Holes(Strand):
    """Works in rounds of growing length. In each, some holes are searched while the others stay as they are."""

    islands: int = 0  # of evolution in each hole
    rounds: int = 0
    origin: Filling | None = None
    inner: dict[str, Branch] = field(default_factory=dict)
    work_per_hole: float = 0.0  # in this round, in nominal seconds
    filled: list[float] = field(default_factory=list)  # the scores of the holes' leaders when last tried

    def share(self, branch: Branch) -> float:
        return _SHARE

    def branches(self) -> Sequence[Branch]:
        return [branch for branch in self.inner.values() if branch.spent < self.work_per_hole]

    def propose(self, context: ProposalContext) -> Job | None:
        template = context.problem.template
        assert template is not None
        if self._has_news():
            self.filled = self._scores()
            return self._filling(context.branch)
        if any(not branch.is_done for branch in self.branches()) or (self.rounds and not template.holes):
            return None
        plan = [(list(template.holes), _OTHERS[0])]
        plan += [([hole], others) for others in _OTHERS[1:] for hole in template.holes]
        cycle, place = divmod(self.rounds, len(plan))
        self.rounds = self.rounds + 1
        self.work_per_hole = _FIRST_WORK_PER_HOLE * 2 ** min(cycle, 20)
        self.inner = {}
        return Open(context.branch.state, *plan[place], self.islands)

    def _scores(self) -> list[float]:
        return [branch.leader.score for branch in self.inner.values() if branch.leader]

    def _has_news(self) -> bool:
        return (
            self._scores() != self.filled
            and all(branch.leader for branch in self.inner.values())
            and bool(self.inner)
        )

    def _filling(self, branch: Branch) -> Fill | None:
        """The job that tries the holes' present formulas in the whole."""
        options = {hole: leading_trees(inner) for hole, inner in self.inner.items() if inner.leader}
        return Fill(branch.state, self.origin, options) if options and self.origin else None

    def absorb(self, branch: Branch, job: Open | Fill, result: Opened | PoolState) -> None:
        install(branch, result.state if isinstance(result, Opened) else result)
        if isinstance(result, Opened):
            self.origin = result.origin
            self.filled = []
            self.inner = result.branches

    def flush(self, problem: Problem, branch: Branch, deadline: float) -> None:
        if job := self._filling(branch):
            branch.state = replace(job, seconds=max(deadline - clock(), 0.0))(problem)
