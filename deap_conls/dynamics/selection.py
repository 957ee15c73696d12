"""Combines each hole's finalists into systems, refits them by simulation, and chooses by the criterion on the trajectories."""

import math
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from functools import cached_property
from itertools import cycle, islice, zip_longest
from typing import NamedTuple

import numpy as np

from ..fitting.covariance import covariance_of, unit_columns
from ..fitting.criterion import formula_cost, number_cost
from ..fitting.forms.parameters import free_numbers
from ..fitting.likelihoods import Likelihood
from ..fitting.shrinkage import weighted_sum
from ..fitting.task import Task
from ..inference.found_noise import with_found_noise
from ..inference.score import COSTS
from ..results.fit import Solution
from ..results.model import Model
from ..rewriting.folding import folded, folded_forms
from ..runtime.interrupts import pressed
from ..runtime.workers.calls import Workers
from ..search.finishing.rivals import IN_THE_RUNNING
from ..trees.building import Expression
from ..trees.nodes import Constant, Node, Nodes, Variable
from ..trees.structural_numbers import skeleton
from .equations import Equations
from .fitted import DynamicsFit, with_values
from .holes import Outline, Parts, parameter, with_numbers
from .rivals import Rival
from .series import Series
from .shooting import Shooting
from .starts import by_growing_horizons, has_converged
from .system import System
from .terms import monomials, sparse_fits, terms_of

# A long run is compared in pieces, each from a start of its own (multiple shooting). A system that is
# nearly right then scores well before it keeps in step throughout, and so does a chaotic one.
_PIECE_ROWS, MOST_ROWS = 30, 450
_FINALISTS = 14  # of each hole
# Those that apply. The errors of overlapping windows always show a pattern, and no rate is a ridge regression.
_COSTS = ("blow_up", "wave")
_POINTING_COST = 1.5  # in nats: to name a term that an earlier equation has
# The tolerance of the integration. While systems are compared, it may be a small share of the noise, up to a limit.
_ROUGH, _SHARE_OF_NOISE, _ROUGHEST = 1e-7, 1e-3, 1e-5
_BORROWED_TERMS = 14  # of other formulas, beside the monomials, from which a hole's formula is mended
# Of the sums that may mend a hole, so many of each length are scored, and so many in all are simulated.
_SCREENED, _MENDED = 25, 3
_HOPEFUL = 4.0  # nats by which a sum may promise to be worse, and still be simulated
_COST_OF_JOINING = 1.4  # a term's product with its weight, and its sum with the others
# A number that is further from 1 is not set to 1, however vague it is: most numbers have units.
_NEAR_ONE = 0.05
_MOST_REPEATS = 10.0  # a piece then still counts as three rows
# In nats. Constants that can gain less are within one standard error of their best values.
_NEAR_THE_BEST = 0.5
_TRIED_IN_ANY_CASE = 3  # systems, even when the time is over
_MOST_RIVALS = 24
_EXPLORED_RIVALS = 4  # whose neighbours are tried too, when the leader's are no better


class Trial(NamedTuple):
    score: float
    parts: Parts  # with their fitted numbers
    starts: np.ndarray
    nats: float = math.inf
    is_exact: bool = False
    simpler: Parts | None = None  # with 1 for each number that the rows cannot tell from 1
    repeats: float = 1.0  # how many of its residuals are worth one that is independent


def finalists_of(trees: Sequence[Sequence[Node]], task: Task, independent_share: float) -> list[Nodes]:
    """The best by the final score first. Windows overlap, so only a share of the rows count as measurements."""
    task = replace(task, table=replace(task.table, repeats=independent_share * task.table.repeats))
    scored = (task.scored(folded(tree)) for tree in trees)
    candidates = [c for c in scored if c.score < math.inf and task.allows(c.tree)]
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


def _key(parts: Parts) -> tuple[object, ...]:
    return tuple(skeleton(parts[name]) for name in sorted(parts))


def _rounded(value: float) -> float:
    """To 4 digits if the rest is within the integration's error, and otherwise to 8."""
    short = float(f"{value:.4g}")
    return short if abs(short - value) < 50 * _ROUGH * abs(value) else float(f"{value:.8g}")


def _symbols(term: Sequence[Node]) -> Nodes:
    return tuple(node for node in term if type(node) is not Constant and node.name not in ("mul", "neg"))


def _cost_of_symbols(tree: Sequence[Node], columns: int) -> float:
    return formula_cost(tree, columns, [0.0] * len(tree))


def _saved_by_sharing(term: Sequence[Node], seen: Collection[object], columns: int) -> float:
    symbols = _symbols(term)
    return max(_cost_of_symbols(symbols, columns) - _POINTING_COST, 0.0) if skeleton(symbols) in seen else 0.0


def _saved_by_factoring(tree: Nodes, columns: int) -> float:
    """x*(a - b*x) is the shortest spelling of a*x - b*x**2."""
    spellings = [
        (Expression([x]) * Expression(quotient)).tree
        for x in {n.column.name: n for n in tree if isinstance(n, Variable)}.values()
        for quotient in folded_forms((Expression(tree) / Expression([x])).tree, ())
    ]
    return _cost_of_symbols(tree, columns) - min(_cost_of_symbols(s, columns) for s in (tree, *spellings))


def _split(jacobian: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The first columns, less what the others can make up for, and a basis of those others."""
    from scipy.linalg import orth

    others = jacobian[:, count:]
    basis = orth(unit_columns(others)[0], 1e-7) if others.size else others
    return jacobian[:, :count] - basis @ (basis.T @ jacobian[:, :count]), basis


def _significances(effects: np.ndarray) -> np.ndarray:
    """Each number's squared size in standard errors, if it is rounded and the later ones then make up for that.

    Their costs add up to the logarithm of a determinant, so an offset pays only once for a far origin.
    """
    count = effects.shape[1]
    triangle = np.linalg.qr(np.vstack([effects[:, ::-1], math.sqrt(12) * np.eye(count)]), "r")
    return np.maximum(np.diag(triangle)[::-1] ** 2 - 12, 0.0)


def _repeats(residuals: np.ndarray) -> float:
    """(1 + r)/(1 - r) for the correlation r of neighbours, less what chance gives."""
    correlation = residuals[1:] @ residuals[:-1] / (residuals @ residuals + 1e-300) - 2 / math.sqrt(
        len(residuals)
    )
    return float(np.clip((1 + correlation) / (1 - correlation), 1.0, _MOST_REPEATS))


class Selection:
    """`smooth` has the runs' states without their noise, from which the starts are guessed.

    `fixed` is as for `Shooting`, and `noise` is that of the most precise state, relative to its size.
    """

    def __init__(
        self,
        outline: Outline,
        runs: Sequence[Series],
        smooth: np.ndarray,
        fixed: np.ndarray,
        tasks: Mapping[str, Task],
        finalists: Mapping[str, Sequence[Nodes]],
        loss: str,
        noise: float,
    ) -> None:
        self.tolerance = float(np.clip(_SHARE_OF_NOISE * noise, _ROUGH, _ROUGHEST))
        self.outline, self.fixed, self.tasks, self.finalists, self.loss = (
            outline,
            fixed,
            tasks,
            finalists,
            loss,
        )
        # A piece's start must be shown by its own rows.
        measured = ~np.isnan(np.vstack([run.states for run in runs])).all(axis=0)
        is_cut = len(measured) > 1 and measured[: len(outline.equations)].all()
        self.pieces, self.first_pieces, first_rows, offset = list[Series](), list[int](), list[int](), 0
        for run in runs:
            rows = np.arange(min(len(run.times), max(MOST_ROWS // len(runs), _PIECE_ROWS)))
            parts = np.array_split(rows, max(len(rows) // _PIECE_ROWS, 1) if is_cut else 1)
            self.first_pieces.append(len(self.pieces))
            self.pieces += map(run.part, parts)
            first_rows += [offset + part[0] for part in parts]
            offset += len(run.times)
        self.first_starts = smooth[first_rows]
        self.trials: dict[tuple[object, ...], Trial] = {}
        # All systems are compared under one noise, whose floor is fitted around the smoothed states.
        at_rest = Equations(dict.fromkeys(outline.equations, (Constant(0.0),)), outline.layout)
        self.noises: Mapping[int, Likelihood] = (
            Shooting(at_rest, runs, fixed, loss).with_noise_around(smooth).noises
        )

    @cached_property
    def _fixed_in_pieces(self) -> np.ndarray:
        fixed = np.full(self.first_starts.shape, np.nan)
        fixed[self.first_pieces] = self.fixed
        return fixed

    def _named(self, parts: Parts, names: Iterator[str]) -> tuple[dict[str, list[Node]], dict[str, float]]:
        """With a parameter for each number, and their values."""
        named, values = {part: list(tree) for part, tree in parts.items()}, dict[str, float]()
        for part, tree in parts.items():
            for i in free_numbers(tree, self.tasks[part].table) if part in self.tasks else [0]:
                name = next(names) if part in self.tasks else part
                named[part][i], values[name] = parameter(name), tree[i].number
        return named, values

    def _shooting(
        self, named: Mapping[str, Sequence[Node]], values: Mapping[str, float], starts: np.ndarray
    ) -> tuple[Shooting, np.ndarray]:
        """Over the pieces, and its unknowns."""
        equations = Equations(self.outline.filled(named), self.outline.layout, list(values))
        shooting = Shooting(
            equations, self.pieces, self._fixed_in_pieces, self.loss, None, self.tolerance, self.noises
        )
        return shooting, shooting.unknowns(np.array(list(values.values())), starts)

    def _trial(self, attempt: tuple[Parts, np.ndarray, float], _is_abandoned: Callable[[], bool]) -> Trial:
        """Fits a system from these starts or the smoothed ones. It gives up early if it will not beat the score given."""
        parts, starts, to_beat = attempt
        named, values = self._named(parts, self.outline.parameter_names())
        shooting, unknowns = self._shooting(named, values, starts)
        regression = shooting.regression
        if not np.array_equal(starts, self.first_starts):
            smoothed = shooting.unknowns(unknowns[: len(values)], self.first_starts)
            unknowns = min(smoothed, unknowns, key=regression.nats)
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
            return Trial(math.inf, parts, starts)
        residuals, jacobian = regression.in_deviations(unknowns)
        effects = _split(jacobian, len(values))[0] * unknowns[: len(values)]
        significances = dict(zip(values, _significances(effects).tolist(), strict=True))
        values = dict(zip(values, unknowns.tolist(), strict=False))
        fitted = {part: with_numbers(tree, values) for part, tree in named.items()}
        score, seen = nats, set[object]()
        for part, tree in fitted.items():
            columns, terms = len(self.outline.names.get(part, ())), terms_of(tree)
            own = [
                significances.get(n.column.name, 0.0) if isinstance(n, Variable) else 0.0 for n in named[part]
            ]
            shared = sum(_saved_by_sharing(term, seen, columns) for term in terms)
            score += formula_cost(tree, columns, own) - max(shared, _saved_by_factoring(tree, columns))
            seen |= {skeleton(_symbols(term)) for term in terms}
        misfits = zip(regression.targets, regression.misfits(unknowns), strict=True)
        is_exact = all(misfit < 4 * target.observation.least_misfit for target, misfit in misfits)
        repeats = 1.0 if is_exact else _repeats(residuals)
        errors = np.linalg.norm(covariance_of(jacobian, regression.accuracy).factor, axis=1)
        ones = {
            name: math.copysign(1.0, value)
            for (name, value), error in zip(values.items(), errors, strict=False)
            if name not in self.outline.constants and abs(abs(value) - 1) < min(2.5 * error, _NEAR_ONE)
        }
        simpler = (
            {part: folded(with_numbers(tree, values | ones)) for part, tree in named.items()}
            if ones
            else None
        )
        return Trial(score, fitted, shooting.starts(unknowns), nats, is_exact, simpler, repeats)

    def _terms_for(self, hole: str, others: Parts) -> list[Nodes]:
        """The monomials, and terms of the system's other formulas and of the hole's finalists."""
        names = self.tasks[hole].table.names
        plain = monomials(names)
        neighbours = [
            others[part] for part, task in self.tasks.items() if part != hole and task.table.names == names
        ]
        borrowed = {skeleton(_symbols(term)): term for term in plain}
        known = len(borrowed)
        for tree in (*neighbours, *self.finalists[hole]):
            for term in terms_of(tree):
                borrowed.setdefault(skeleton(_symbols(term)), term)
        return [*plain, *islice(borrowed.values(), known, known + _BORROWED_TERMS)]

    def _mended(self, trial: Trial, hole: str) -> list[Parts]:
        """The system with the most promising other sums of terms in this hole.

        One integration shows how the trajectories would move if any term were added with a small weight. To
        first order every sum is then a linear regression on the measured rows, with their own noise, in which
        the starts and all other numbers are free. So hundreds of sums are screened without a simulation each.
        """
        others = {part: tree for part, tree in trial.parts.items() if part != hole}
        own, names = terms_of(trial.parts[hole]), self.outline.parameter_names()
        terms = [*own, *self._terms_for(hole, others)]
        weights = {next(names): float(place < len(own)) for place in range(len(terms))}
        first, *rest = (
            Expression([parameter(w)]) * Expression(t) for w, t in zip(weights, terms, strict=True)
        )
        named, values = self._named(others, names)
        shooting, unknowns = self._shooting(
            named | {hole: sum(rest, first).tree}, weights | values, trial.starts
        )
        residuals, jacobian = shooting.regression.in_deviations(unknowns)
        if not (np.isfinite(residuals).all() and np.isfinite(jacobian).all()):
            return []
        effects, basis = _split(jacobian, len(terms))
        residuals -= basis @ (basis.T @ residuals)
        count, columns = len(residuals), len(self.outline.names[hole])
        seen = {skeleton(_symbols(term)) for tree in others.values() for term in terms_of(tree)}
        costs = np.array(
            [_cost_of_symbols(_symbols(t), columns) - _saved_by_sharing(t, seen, columns) for t in terms]
        )

        def promise(fit: tuple[list[int], np.ndarray, float]) -> float:
            subset, weights, error = fit
            numbers = sum(
                number_cost(s) + _COST_OF_JOINING for s in _significances(effects[:, subset] * weights)
            )
            growth = (error - residuals @ residuals) / count
            return count / 2 * math.log1p(max(growth, -0.999999)) + costs[subset].sum() + numbers

        target = residuals + effects[:, : len(own)].sum(axis=1)
        fits = [(promise(fit), *fit[:2]) for fits in sparse_fits(effects, target, _SCREENED) for fit in fits]
        now = promise((list(range(len(own))), np.ones(len(own)), residuals @ residuals))
        trees = (
            folded(weighted_sum([terms[i] for i in subset], weights, 0.0))
            for score, subset, weights in sorted(fits, key=lambda fit: fit[0])
            if score < now + _HOPEFUL
        )
        systems = ({**trial.parts, hole: tree} for tree in trees if self.tasks[hole].allows(tree))
        return list(islice(self._untried(systems), _MENDED))

    def _exchanged(self, trial: Trial) -> Iterator[Parts]:
        """With another finalist in one hole."""
        for trees in zip_longest(*self.finalists.values()):
            for hole, tree in zip(self.finalists, trees, strict=True):
                if tree and not (trial.is_exact and len(tree) > len(trial.parts[hole])):
                    yield {**trial.parts, hole: tree}

    def _untried(self, systems: Iterable[Parts]) -> Iterator[Parts]:
        seen = set(self.trials)
        for parts in systems:
            if (key := _key(parts)) not in seen:
                seen.add(key)
                yield parts

    def _ranked(self) -> list[Trial]:
        return sorted((t for t in self.trials.values() if t.score < math.inf), key=lambda trial: trial.score)

    def _recorded(self, parts: Parts, trial: Trial) -> Trial:
        """The trial, or that of its simpler form if it is better."""
        self.trials[_key(parts)] = trial
        least = min(each.score for each in self.trials.values())
        if trial.simpler and trial.score < least + IN_THE_RUNNING and _key(trial.simpler) not in self.trials:
            simpler = self.trials[_key(trial.simpler)] = self._trial(
                (trial.simpler, trial.starts, trial.score), bool
            )
            return simpler if simpler.score < trial.score else trial
        return trial

    def choose(self, firsts: Sequence[Parts], workers: "Workers[Selection]", end: float, most: int) -> None:
        """Goes to the first better neighbour, until `most` systems were tried or the time is `end`.

        Where no neighbour is better, it goes on from the nearest rivals. The workers try the next neighbours in
        advance. Those after the first better one are forgotten, so that the choice does not depend on how many
        were tried at once.
        """

        def is_over() -> bool:
            return time.monotonic() > end or pressed()

        def better(systems: Iterable[Parts], trial: Trial) -> Trial | None:
            untried = list(self._untried(systems))[: max(most - len(self.trials), 0)]
            attempts = [(parts, trial.starts, trial.score) for parts in untried]
            with closing(workers.map(Selection._trial, attempts, is_over)) as trials:
                for parts, found in zip(untried, trials, strict=False):
                    found = self._recorded(parts, found)
                    if found.score < trial.score:
                        return found
            return None

        def climbed(trial: Trial, exchanges: bool) -> Trial:
            holes, unchanged = cycle(self.finalists), 0
            while len(self.trials) < most and not is_over():
                if unchanged < len(self.finalists):
                    found = better(self._mended(trial, next(holes)), trial)
                elif not (exchanges and (found := better(self._exchanged(trial), trial))):
                    break
                trial, unchanged = (found, 0) if found else (trial, unchanged + 1)
            return trial

        for parts in self._untried(firsts):
            if len(self._ranked()) >= _TRIED_IN_ANY_CASE and is_over():
                break
            self._recorded(parts, self._trial((parts, self.first_starts, math.inf), bool))
        explored = set[tuple[object, ...]]()
        for _ in range(1 + _EXPLORED_RIVALS):
            ranked = self._ranked()
            trial = next((trial for trial in ranked if _key(trial.parts) not in explored), None)
            if trial is None or (explored and ranked[0].is_exact):
                break
            explored |= {_key(trial.parts), _key(climbed(trial, trial is ranked[0]).parts)}

    def _whole(self, trial: Trial, runs: Sequence[Series]) -> tuple[Shooting, np.ndarray]:
        """Over whole runs, and its unknowns."""
        named, values = self._named(trial.parts, self.outline.parameter_names())
        shooting = replace(
            self._shooting(named, values, trial.starts)[0], runs=runs, fixed=self.fixed, tolerance=_ROUGH
        )
        return shooting, shooting.unknowns(np.array(list(values.values())), trial.starts[self.first_pieces])

    def contenders(self, runs: Sequence[Series]) -> list[Trial]:
        """The best systems that can be integrated over these runs, best first.

        If even the best leaves a smooth pattern, its rows count for less, or small terms would be bought to trace that.
        """
        ranked, found = self._ranked(), list[Trial]()
        weighed = (
            trial._replace(score=trial.score - trial.nats * (1 - 1 / ranked[0].repeats)) for trial in ranked
        )
        for trial in sorted(weighed, key=lambda trial: trial.score):
            if len(found) == _MOST_RIVALS or (found and trial.score > found[0].score + IN_THE_RUNNING):
                break
            shooting, unknowns = self._whole(trial, runs)
            if len(self.pieces) == len(runs) and found or shooting.regression.nats(unknowns) < math.inf:
                found.append(trial)
        if not found:
            raise ValueError(
                "No system was found that can be integrated over the data's span. Try a larger budget, or other functions."
            )
        return found

    def as_rival(self, trial: Trial, chosen: System) -> Rival:
        layout = self.outline.layout
        ranges = {name: span for model in chosen.values() for name, span in model.ranges.items()}
        models = {
            state: Model(with_values(tree, {}, layout), layout.columns, ranges)
            for state, tree in self.outline.filled(trial.parts).items()
        }
        count = len(self._named(trial.parts, self.outline.parameter_names())[1])
        return Rival(chosen._with_models(models), count, trial.nats, trial.score)

    def final_fit(self, trial: Trial, runs: Sequence[Series], finds_noise: bool) -> DynamicsFit:
        """On all rows, if asked with errors that follow the scatter."""
        shooting, start = self._whole(trial, runs)
        is_long = sum(len(run.times) for run in runs) > MOST_ROWS
        best, has_stopped = start, False
        if shooting.regression.nats(start) < math.inf:
            shooting = shooting.with_noise_around(shooting.simulated(start)[:, :, 0])
            best, has_stopped = shooting.regression.descend(start, 3 if is_long else 15, 1e-6)
        # A chaotic system cannot keep in step for long, and a fit that tries to would only spoil its constants.
        pieces, in_pieces = self._shooting(
            *self._named(trial.parts, self.outline.parameter_names()), trial.starts
        )
        if (
            shooting.regression.nats(best) / shooting.regression.count
            > trial.nats / pieces.regression.count + 1
        ):
            labelled = [
                piece._replace(label=f"{piece.label} from {piece.times[0]:g}".strip())
                for piece in self.pieces
            ]
            shooting, best = replace(pieces, runs=labelled, tolerance=_ROUGH), in_pieces
        converged = trial.is_exact or has_converged(shooting.regression, best, has_stopped, _NEAR_THE_BEST)
        solution = Solution(shooting.regression, np.array(list(map(_rounded, best))), converged)
        if finds_noise:
            with np.errstate(all="ignore"):
                solution = Solution(*with_found_noise(*solution, refit=False))
        return DynamicsFit(shooting, solution)
