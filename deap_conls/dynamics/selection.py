"""Combines each state's finalists into systems, refits them by simulation, and chooses by the criterion on the trajectories."""

import math
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from itertools import zip_longest
from typing import NamedTuple

import numpy as np

from ..fitting.criterion import formula_cost
from ..fitting.forms.parameters import free_numbers
from ..fitting.likelihoods import Likelihood
from ..fitting.task import Task
from ..inference.found_noise import with_found_noise
from ..inference.score import COSTS
from ..results.fit import Solution
from ..rewriting.folding import folded_forms
from ..runtime.interrupts import pressed
from ..runtime.listing import unused_names
from ..runtime.workers.calls import Workers
from ..trees.nodes import OPERATORS, Column, Constant, Node, Nodes, Variable, subtree_end
from ..trees.structural_numbers import signs_of_terms, skeleton, summands
from .equations import Equations, Layout
from .known_systems import DynamicsFit, with_values
from .series import Series
from .shooting import Shooting
from .starts import by_growing_horizons

Trees = Mapping[str, Nodes]
# A long run is compared in pieces, each from a start of its own (multiple shooting). A system that is
# nearly right then scores well before it keeps in step throughout, and so does a chaotic one.
_PIECE_ROWS, _MOST_ROWS = 30, 450
_FINALISTS = 14  # of each state
# Those that apply. The errors of overlapping windows always show a pattern, and no rate is a ridge regression.
_COSTS = ("blow_up", "wave")
_POINTING_COST = 1.5  # in nats: to name a term that an earlier equation has
_ROUGH = 1e-7  # the tolerance of the integration while systems are compared
# In nats. Constants that can gain less are within one standard error of their best values.
_NEAR_THE_BEST = 0.5


class Trial(NamedTuple):
    score: float
    trees: Trees  # with their fitted numbers
    starts: np.ndarray
    is_exact: bool = False


def finalists_of(trees: Sequence[Sequence[Node]], task: Task, independent_share: float) -> list[Nodes]:
    """The best by the final score first. Windows overlap, so only a share of the rows count as measurements."""
    task = replace(task, table=replace(task.table, repeats=independent_share * task.table.repeats))
    folded = (task.scored(next(iter(folded_forms(tree, ())), tuple(tree))) for tree in trees)
    candidates = [c for c in folded if c.score < math.inf and task.allows(c.tree)]
    costs = [COSTS[name](candidates, task) for name in _COSTS if candidates]
    scores = [candidate.score + sum(own) for candidate, *own in zip(candidates, *costs, strict=True)]
    by_skeleton = dict[object, Nodes]()
    for place in np.argsort(scores, kind="stable"):
        by_skeleton.setdefault(skeleton(candidates[place].tree), candidates[place].tree)
    ranked = list(by_skeleton.values())
    # Half go by their length, since a long formula may have fitted the windows' own errors.
    front = [
        tree
        for place, tree in enumerate(ranked)
        if all(len(tree) <= len(better) for better in ranked[:place])
    ]
    return [tree for tree in dict.fromkeys(t for pair in zip_longest(ranked, front) for t in pair) if tree][
        :_FINALISTS
    ]


def _key(trees: Trees) -> tuple[object, ...]:
    return tuple(map(skeleton, trees.values()))


def _rounded(value: float) -> float:
    """To 4 digits if the rest is within the integration's error, and otherwise to 8."""
    short = float(f"{value:.4g}")
    return short if abs(short - value) < 50 * _ROUGH * abs(value) else float(f"{value:.8g}")


def _without_a_term(tree: Nodes) -> Iterator[Nodes]:
    terms = [(sign, tree[start : subtree_end(tree, start)]) for start, sign in signs_of_terms(tree).items()]
    for dropped in range(len(terms) if len(terms) > 1 else 0):
        rest = [
            [OPERATORS["neg"], *term] if sign < 0 else term
            for place, (sign, term) in enumerate(terms)
            if place != dropped
        ]
        total = [*[OPERATORS["add"]] * (len(rest) - 1), *(node for term in rest for node in term)]
        yield next(iter(folded_forms(total, ())), tuple(total))


def _saved_by_sharing(trees: Trees, columns: int) -> float:
    seen, saving = set[tuple[object, ...]](), 0.0
    for tree in trees.values():
        terms = {}
        for start in summands(tree):
            term = tree[start : subtree_end(tree, start)]
            symbols = [
                node for node in term if type(node) is not Constant and node.name not in ("mul", "neg")
            ]
            terms[skeleton(symbols)] = formula_cost(symbols, columns, [0.0] * len(symbols))
        saving += sum(max(cost - _POINTING_COST, 0.0) for key, cost in terms.items() if key in seen)
        seen |= terms.keys()
    return saving


class Selection:
    """`smooth` has the runs with the windows' states, from which the starts are guessed."""

    def __init__(
        self,
        layout: Layout,
        runs: Sequence[Series],
        smooth: Sequence[Series],
        tasks: Mapping[str, Task],
        loss: str,
    ) -> None:
        self.layout, self.runs, self.tasks, self.loss = layout, runs, tasks, loss
        pieces = []
        for run, even in zip(runs, smooth, strict=True):
            rows = np.arange(min(len(run.times), max(_MOST_ROWS // len(runs), _PIECE_ROWS)))
            parts = np.array_split(rows, max(len(rows) // _PIECE_ROWS, 1) if len(layout.states) > 1 else 1)
            pieces += [(run.part(part), even.states[part[0]]) for part in parts]
        self.pieces, self.first_starts = (
            [piece for piece, _ in pieces],
            np.array([start for _, start in pieces]),
        )
        self.trials: dict[tuple[object, ...], Trial] = {}
        # All systems are compared under one noise, whose floor is fitted around the smoothed states.
        self.noises: Mapping[int, Likelihood] = {}
        at_rest = self._shooting(dict.fromkeys(layout.modelled, (Constant(0.0),)), runs)[0]
        self.noises = at_rest.with_noise_around(np.vstack([run.states for run in smooth])).noises

    def _shooting(self, trees: Trees, runs: Sequence[Series]) -> tuple[Shooting, np.ndarray]:
        """With a parameter for each number, and their values."""
        named, values, names = {}, dict[str, float](), unused_names("c", self.layout.columns)
        for state, tree in trees.items():
            named[state] = list(tree)
            for i in free_numbers(tree, self.tasks[state].table):
                named[state][i] = Variable(Column(0, name := next(names), name))
                values[name] = tree[i].number
        fixed = np.full((len(runs), len(self.layout.states)), np.nan)
        equations = Equations(named, self.layout, list(values))
        return Shooting(equations, runs, fixed, self.loss, None, _ROUGH, self.noises), np.array(
            list(values.values())
        )

    def _trial(self, attempt: tuple[Trees, float], _is_abandoned: Callable[[], bool]) -> Trial:
        """Fits a system, but gives up early on one that will not beat the score beside it."""
        trees, to_beat = attempt
        shooting, values = self._shooting(trees, self.pieces)
        regression, unknowns = shooting.regression, shooting.unknowns(values, self.first_starts)
        if regression.nats(unknowns) == math.inf:
            unknowns = by_growing_horizons(shooting, unknowns, 3)
        nats = regression.nats(unknowns)
        for _ in range(8):
            unknowns = regression.descend(unknowns, 2, 1e-11)[0]
            before, nats = nats, regression.nats(unknowns)
            # At this pace it will not get there.
            if nats == math.inf or before - nats < 0.3 or nats - 4 * (before - nats) > to_beat:
                break
        if nats == math.inf:
            return Trial(math.inf, trees, self.first_starts)
        names, columns = shooting.equations.parameters, len(self.layout.columns) - 1
        significances = dict(
            zip(
                names,
                np.sum((regression.in_deviations(unknowns)[1] * unknowns) ** 2, axis=0).tolist(),
                strict=False,
            )
        )
        fitted = {
            s: tuple(with_values(tree, dict(zip(names, unknowns.tolist(), strict=False)), self.layout))
            for s, tree in shooting.equations.trees.items()
        }
        score = nats - _saved_by_sharing(fitted, columns)
        for tree, named in zip(fitted.values(), shooting.equations.trees.values(), strict=True):
            score += formula_cost(
                tree,
                columns,
                [significances.get(n.column.name, 0.0) if isinstance(n, Variable) else 0.0 for n in named],
            )
        misfits = zip(regression.targets, regression.misfits(unknowns), strict=True)
        is_exact = all(misfit < 4 * target.observation.least_misfit for target, misfit in misfits)
        return Trial(score, fitted, shooting.starts(unknowns), is_exact)

    def _untried(self, systems: Iterable[Trees]) -> list[Trees]:
        new = dict[tuple[object, ...], Trees]()
        for trees in systems:
            new.setdefault(_key(trees), trees)
        return [trees for key, trees in new.items() if key not in self.trials]

    def _neighbours(self, best: Trial, finalists: Mapping[str, list[Nodes]], most: int) -> list[Trees]:
        """With one equation shorter, or else, until `most` were tried, with another finalist for it."""
        shorter = self._untried(
            {**best.trees, state: rest}
            for state, tree in best.trees.items()
            for rest in _without_a_term(tree)
        )
        exchanged = (
            {**best.trees, state: tree}
            for trees in zip_longest(*finalists.values())
            for state, tree in zip(finalists, trees, strict=True)
            if tree and not (best.is_exact and len(tree) > len(best.trees[state]))
        )
        return self._untried([*shorter, *exchanged])[: max(most - len(self.trials), len(shorter))]

    def choose(
        self,
        finalists: Mapping[str, list[Nodes]],
        firsts: Sequence[Trees],
        workers: "Workers[Selection]",
        end: float,
        most: int,
    ) -> None:
        """Goes to the first better neighbour, until there is none or the time is `end`.

        The workers try the next neighbours in advance. Those after the first better one are forgotten, so
        that the choice does not depend on how many were tried at once.
        """

        def is_over() -> bool:
            return time.monotonic() > end or pressed()

        def first_better(best: Trial) -> Trial | None:
            systems = self._neighbours(best, finalists, most)
            attempts = [(trees, best.score) for trees in systems]
            with closing(workers.map(Selection._trial, attempts, is_over)) as trials:
                for trees, trial in zip(systems, trials, strict=False):
                    self.trials[_key(trees)] = trial
                    if trial.score < best.score:
                        return trial
            return None

        for trees in self._untried(firsts):
            self.trials[_key(trees)] = self._trial((trees, math.inf), bool)
        best: Trial | None = min(self.trials.values(), key=lambda trial: trial.score)
        while best is not None:
            best = first_better(best)

    def final_fit(self, finds_noise: bool) -> DynamicsFit:
        """The best system that can be integrated over whole runs, if asked with errors that follow the scatter."""
        for trial in sorted(
            (trial for trial in self.trials.values() if trial.score < math.inf), key=lambda trial: trial.score
        ):
            shooting, values = self._shooting(trial.trees, self.runs)
            firsts = [
                next(i for i, piece in enumerate(self.pieces) if piece.label == run.label)
                for run in self.runs
            ]
            start = shooting.unknowns(values, trial.starts[firsts])
            if shooting.regression.nats(start) == math.inf:
                continue
            is_long = sum(len(run.times) for run in self.runs) > _MOST_ROWS
            shooting = shooting.with_noise_around(shooting.simulated(start)[:, :, 0])
            best = shooting.regression.descend(start, 3 if is_long else 15, 1e-6)[0]
            # A chaotic system cannot keep in step for long, and a fit that tries to would only spoil its constants.
            pieces, _ = self._shooting(trial.trees, self.pieces)
            in_pieces = (
                pieces.regression.nats(pieces.unknowns(values, trial.starts)) / pieces.regression.count
            )
            if shooting.regression.nats(best) / shooting.regression.count > in_pieces + 1:
                labelled = [
                    piece._replace(label=f"{piece.label} from {piece.times[0]:g}".strip())
                    for piece in self.pieces
                ]
                shooting, best = replace(pieces, runs=labelled), pieces.unknowns(values, trial.starts)
            converged = trial.is_exact or shooting.regression.nats_to_gain(best) < _NEAR_THE_BEST
            solution = Solution(shooting.regression, np.array(list(map(_rounded, best))), converged)
            if finds_noise:
                with np.errstate(all="ignore"):
                    solution = Solution(*with_found_noise(*solution, refit=False))
            return DynamicsFit(shooting, solution)
        raise ValueError(
            "No system was found that can be integrated over the data's span. Try a larger budget, or other functions."
        )
