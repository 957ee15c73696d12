"""Combines each state's finalists into systems, refits them by simulation, and chooses by the criterion on the trajectories."""

import math
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import zip_longest
from typing import NamedTuple

import numpy as np

from ..fitting.criterion import formula_cost
from ..fitting.forms.parameters import free_numbers
from ..fitting.likelihoods import Likelihood
from ..fitting.task import Task
from ..results.fit import Solution
from ..rewriting.folding import folded_forms
from ..runtime.interrupts import pressed
from ..runtime.listing import unused_names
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
    """The likeliest first. Windows overlap, so the rows count for less than they would to the search."""
    scored = {}
    for tree in trees:
        tree = next(iter(folded_forms(tree, ())), tuple(tree))
        candidate = task.scored(tree)
        if candidate.score < math.inf and task.allows(candidate.tree):
            nats = (
                0.5
                * independent_share
                * task.table.count
                * math.log(candidate.misfit + 0.3 * task.data.known_misfit + 1e-14)
            )
            cost = formula_cost(
                candidate.tree,
                len(task.table.names),
                [min(1 / (candidate.misfit + 1e-14), 1e6) * 30] * len(candidate.tree),
            )
            scored[skeleton(candidate.tree)] = nats + cost, candidate.tree
    ranked = [tree for _, tree in sorted(scored.values(), key=lambda entry: entry[0])]
    # Half go by their length, since a long formula may have fitted the windows' own errors.
    front = [
        tree
        for place, tree in enumerate(ranked)
        if all(len(tree) <= len(better) for better in ranked[:place])
    ]
    return [tree for tree in dict.fromkeys(t for pair in zip_longest(ranked, front) for t in pair) if tree][
        :_FINALISTS
    ]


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

    def _tried(self, trees: Trees, to_beat: float) -> Trial:
        key = tuple(map(skeleton, trees.values()))
        if key not in self.trials:
            self.trials[key] = self._fitted(trees, to_beat)
        return self.trials[key]

    def _fitted(self, trees: Trees, to_beat: float) -> Trial:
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

    def _neighbours(self, best: Trial, finalists: Mapping[str, list[Nodes]], most: int) -> Iterator[Trees]:
        """With one equation shorter, or else, until `most` were tried, with another finalist for it."""
        for state, tree in best.trees.items():
            yield from ({**best.trees, state: shorter} for shorter in _without_a_term(tree))
        for trees in zip_longest(*finalists.values()):
            for state, tree in zip(finalists, trees, strict=True):
                if (
                    tree
                    and len(self.trials) < most
                    and not (best.is_exact and len(tree) > len(best.trees[state]))
                ):
                    yield {**best.trees, state: tree}

    def choose(
        self, finalists: Mapping[str, list[Nodes]], firsts: Sequence[Trees], end: float, most: int
    ) -> None:
        """Goes to the first better neighbour, until there is none or the time is `end`."""
        best = min((self._tried(trees, math.inf) for trees in firsts), key=lambda trial: trial.score)
        has_gained = True
        while has_gained:
            has_gained = False
            for trees in self._neighbours(best, finalists, most):
                if time.monotonic() > end or pressed():
                    return
                if (trial := self._tried(trees, best.score)).score < best.score:
                    best, has_gained = trial, True
                    break

    def final_fit(self) -> DynamicsFit:
        """The best system that can be integrated over whole runs."""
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
            return DynamicsFit(
                shooting, Solution(shooting.regression, np.array(list(map(_rounded, best))), converged)
            )
        raise ValueError(
            "No system was found that can be integrated over the data's span. Try a larger budget, or other functions."
        )
