"""A task, which is all that the user said about a problem, and a candidate for its solution."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np

from ..data.derived import PerLevel
from ..data.tables import Table
from ..engine.batches import MISFIT, sensitivities
from ..engine.intervals import bounded_trees
from ..engine.levenberg_marquardt import Steps
from ..engine.noise import SQUARED
from ..runtime.storage import Json
from ..runtime.work import charge
from ..trees.building import variable_of
from ..trees.evaluation import evaluate
from ..trees.nodes import OPERATORS, Constant, Node, Nodes, subtree_end
from ..trees.structural_numbers import count_parameters, is_per_level, offset_of, signs_of_terms, term_weights
from ..trees.text import as_written
from ..trees.thresholds import jumps_in, pieces_of
from .criterion import (
    POLE_COST_PER_ROW,
    RoundingFloor,
    SharedScale,
    few_rows_cost,
    formula_cost,
    rounded_in_turn,
    shared_scale,
)
from .dataset import Dataset, encode
from .forms.form import Form
from .likelihoods import Likelihood, Loss, Robust, find_likelihood
from .log_axes import as_line_on_log_axes
from .observations.observation import Observation
from .outliers import Outliers, stated_outliers
from .solvers import best_scaling, fit_numbers
from .space import Space

# Interval arithmetic may halve the ranges into this many boxes before it gives a formula up.
_BOXES = 400
# Above this shared variance, shrinking would move a weight by less than a fiftieth of its standard error.
_NEGLIGIBLE_SHRINKAGE = 2500.0
_ITERATIONS_FOR_OTHER_NOISE = 12


class Candidate(NamedTuple):
    """A formula as it is written, with fitted numbers, and how it does on a task."""

    tree: Nodes
    misfit: float  # the NMSE, or what the likelihood has in its place
    score: float  # the criterion
    shared: SharedScale = SharedScale()


class Screen(NamedTuple):
    """Points of the domain, and whether a formula's values there show a breach."""

    points: Dataset
    shows_breach: Callable[[np.ndarray], bool]


class Constraints(Protocol):
    """What the user knows of the formula. `knowledge` provides this."""

    statement: Json

    def price(self, tree: Nodes) -> float: ...
    def hold_for(self, task: "Task", tree: Sequence[Node]) -> bool: ...
    def mended(self, task: "Task", tree: Sequence[Node]) -> list[Node] | None: ...
    def imposed_on(self, task: "Task", form: Form, values: np.ndarray) -> np.ndarray | None: ...
    def screen(self, table: Table) -> Screen | None: ...


@dataclass(frozen=True, eq=False)
class Task:
    """The rows, how they scatter, and the formulas that are allowed. It fits and scores formulas."""

    table: Table
    loss: Loss = "squared_error"
    space: Space | None = None
    constraints: Constraints | None = None
    # Where a formula must have a value: the ranges of the whole table, also in a sample of it.
    box: np.ndarray | None = None
    charges_poles: bool = True
    choices: int = 0  # the inputs that a formula could have used, if not all of the table's
    tolerance: float = 0.0  # a misfit that counts as none
    # Rows that every sample keeps, because the other rows say nothing about them.
    hard_rows: np.ndarray = field(default_factory=lambda: np.empty(0, int))

    @cached_property
    def data(self) -> Dataset:
        return Dataset(self.table, False, self.loss)

    @cached_property
    def observation(self) -> Observation:
        return Observation(self.data)

    @cached_property
    def floor(self) -> RoundingFloor:
        return RoundingFloor(self.table, self.tolerance)

    @cached_property
    def likelihood(self) -> Likelihood:
        return find_likelihood(self.loss, self.table)[0]

    @property
    def ranges(self) -> np.ndarray:
        return self.table.box if self.box is None else self.box

    @cached_property
    def positive_columns(self) -> set[int]:
        return set(np.flatnonzero(self.ranges[:, 0] > 0).tolist())

    def size(self, tree: Nodes) -> float:
        """What a search's pool trades against the misfit."""
        return len(tree)

    def allows(self, tree: Sequence[Node]) -> bool:
        return (self.space is None or self.space.allows(tree)) and self.keeps_constraints(tree)

    def keeps_constraints(self, tree: Sequence[Node]) -> bool:
        return self.constraints is None or self.constraints.hold_for(self, tree)

    def unconstrained(self) -> "Task":
        return self if self.constraints is None else replace(self, constraints=None)

    def under(self, loss: Loss) -> "Task":
        return self if loss == self.loss else replace(self, loss=loss)

    def sample(self, size: int) -> "Task":
        """The task on at most `size` evenly spaced rows, which stand in for the others by their weights."""
        if len(self.table.y) <= size:
            return self
        if size not in self._samples:
            self._samples[size] = self._sample(size)
        return self._samples[size]

    @cached_property
    def _samples(self) -> dict[int, "Task"]:
        return {}

    def _sample(self, size: int) -> "Task":
        rows, kept = len(self.table.y), self.hard_rows[: size // 4]
        others = np.delete(np.arange(rows), kept)
        others = others[np.linspace(0, len(others) - 1, size - len(kept)).astype(int)]
        table = self.table.take(np.concatenate([kept, others]))
        # A user's loss function may not take weights.
        if len(kept) and not (callable(self.loss) and table.weights is None):
            stands_for = np.where(np.arange(size) < len(kept), 1.0, (rows - len(kept)) / len(others))
            table = table.reweighted(table.shares * stands_for)
        return replace(self, table=table, box=self.ranges, hard_rows=np.arange(len(kept)))

    def linearized(self, tree: Sequence[Node] | None) -> Table:
        """The rows, weighted so that least squares mimics the likelihood near this formula."""
        if self.data.observed.kind == SQUARED and self.likelihood.is_even(self.table):
            return self.table
        predictions = None if tree is None else self.predict(tree)
        weights = self.likelihood.row_weights(self.table, predictions)
        targets = self.likelihood.working_targets(self.table.y, predictions)
        if self.table.censored is not None and predictions is not None:
            # A prediction beyond its limit is no error.
            targets = np.where(self.table.censored * (predictions - targets) > 0, predictions, targets)
        rows = self.table.reweighted(np.maximum(weights / np.median(weights), 1e-290))
        return replace(rows, y=targets, sigma=None, censored=None)

    def predict(self, tree: Sequence[Node]) -> np.ndarray:
        return evaluate(tree, self.table.X.T, len(self.table.y))

    def constant(self) -> list[Node]:
        return [Constant(self.data.best_constant)]

    def with_scaling(self, tree: Sequence[Node]) -> list[Node]:
        """`scale * tree + offset` as CO-NLS scores it, on the rows where the tree is finite."""
        values = self.predict(tree)
        finite = np.flatnonzero(np.isfinite(values))
        if len(finite) == 0:
            return list(tree)
        if len(finite) < len(values):
            return Task(self.table.take(finite), self.loss).with_scaling(tree)
        data = self.data.with_scaling()
        scale, offset = best_scaling(values, data, data.score(data.encode([tree]), np.arange(1))[0])
        if scale == 0:
            return [Constant(offset)]
        scaled = list(tree) if scale == 1 else [OPERATORS["mul"], Constant(scale), *tree]
        return scaled if offset == 0 else [OPERATORS["add"], *scaled, Constant(offset)]

    def fit(
        self, trees: Sequence[Sequence[Node]], iterations: int, solver: str = "compiled"
    ) -> list[tuple[list[Node], float]]:
        """Each tree with its free numbers fitted as they stand, and its misfit."""
        if not trees:
            return []
        data, everyone = self.data, np.arange(len(trees))
        batch = data.encode(trees)
        charge(6e-5 + len(batch.nodes) * (2e-6 + 3e-10 * (1 + 4 * min(iterations, 12)) * data.cost_of_rows))
        fitted = list(map(list, trees))
        if iterations:
            start = batch.numbers.copy()
            fit_numbers(batch, everyone, data, data.score(batch, everyone), Steps(iterations, 1e-13), solver)
            if not (is_finite := np.isfinite(batch.numbers)).all():
                overflowed = ~np.logical_and.reduceat(is_finite, batch.starts[:-1])
                np.copyto(batch.numbers, start, where=np.repeat(overflowed, np.diff(batch.starts)))
            numbers = iter(batch.numbers.tolist())
            for tree in fitted:
                tree[:] = [
                    node if node.arity or node.fixed else node.with_number(n)
                    for node, n in zip(tree, numbers, strict=False)
                ]
        misfits = data.score(batch, everyone)[:, MISFIT].tolist()
        if data.own_loss:
            misfits = [data.misfit(self.predict(tree)) for tree in fitted]
        return list(zip(fitted, misfits, strict=True))

    def fit_from_least_squares(self, tree: Sequence[Node], iterations: int = 3) -> tuple[list[Node], float]:
        """Goes on from a solution of the linearized task, which another likelihood may have to move far."""
        is_linearized = self.data.loss != Likelihood()
        if is_linearized:
            iterations += _ITERATIONS_FOR_OTHER_NOISE
        ((fitted, misfit),) = self.fit([tree], iterations)
        if misfit == math.inf and is_linearized:  # as where the mean of counts is negative
            ((fitted, misfit),) = self.fit([self.with_scaling(tree)], iterations)
        return fitted, misfit

    def is_bounded(self, tree: Sequence[Node]) -> bool:
        """Whether interval arithmetic finds the formula finite throughout the ranges, each piece in its own."""
        pieces = pieces_of(as_written(tree), self.ranges)
        return all(bounded_trees(*encode([piece], len(box)), box, _BOXES)[0] for piece, box in pieces)

    def scored(self, tree: Sequence[Node]) -> Candidate:
        """The formula by the criterion. Raises ValueError if it is past the limits on a formula's size."""
        tree, data = as_written(tree), self.data
        charge(8e-5 + len(tree) * (8e-6 + 2e-9 * data.cost_of_rows))
        # A weight of 1 shows how much a level's constant matters.
        batch = data.encode([[node.with_number(1.0) if is_per_level(node) else node for node in tree]])
        rows = data.blocks, data.observed, data.first_scaling, False
        misfit, effects = sensitivities(batch.nodes, batch.numbers, batch.library, *rows)
        misfit = data.misfit(self.predict(tree)) if data.own_loss else misfit
        if not misfit < math.inf:
            return Candidate(tree, math.inf, math.inf)
        floored = max(misfit, self.floor(tree))
        nats, independent_share = self.nats(tree, misfit)
        if outliers := self.outliers(tree):
            with_outliers = self.nats(tree, outliers.misfit)[0] + outliers.cost
            # Raising a misfit to the floor of rounding has wiped out what its outliers cost.
            if with_outliers < nats or misfit < floored:
                nats, floored = with_outliers, max(outliers.misfit, self.floor(tree))
        information = independent_share * data.information(floored, count_parameters(tree))
        # An effect that overflows is at least as large as the target's own spread.
        effects = np.where(effects < math.inf, effects, 1.0) * information
        cost, shared = self._cost(tree, *np.minimum(effects, 1e300).tolist())
        score = nats + cost
        if not data.known_misfit:
            score += few_rows_cost(tree, len(shared.positions), data.count)
        score += self.constraints.price(tree) if self.constraints else 0.0
        score += self.space.surcharge(tree) if self.space else 0.0
        if self.charges_poles and not bounded_trees(*batch, self.ranges, _BOXES)[0]:
            is_in_a_case_not_taken = any(jumps_in(tree)) and self.is_bounded(tree)
            score += 0.0 if is_in_a_case_not_taken else POLE_COST_PER_ROW * self.table.count
        return Candidate(tree, misfit, score, shared)

    def _cost(self, tree: Nodes, alone: list[float], centred: list[float]) -> tuple[float, SharedScale]:
        """The length of the formula's shortest code, given its numbers' significances."""
        significances = rounded_in_turn(tree, alone, centred)
        shared = shared_scale(tree, self._choices, significances)
        cost = formula_cost(tree, self._choices, significances) - shared.saving
        # Log-odds are a logarithm already.
        if self.likelihood.may_exceed and (line := as_line_on_log_axes(tree)):
            predictions = self._charged_predictions(tree)
            sizes = predictions / (np.abs(predictions).max() or 1.0)
            weights = self.likelihood.row_weights(self.table, predictions) * sizes**2
            if 0 < weights.sum() < math.inf:
                cost = min(cost, line.cost(self.table.X, weights, alone[line.scale_position], self._choices))
        return cost, shared

    def outliers(self, tree: Sequence[Node]) -> Outliers | None:
        """Under Student's t, the rows that lie so far off that the criterion states them one by one."""
        if not isinstance(self.likelihood, Robust):
            return None
        return stated_outliers(self.data, self._charged_predictions(tree), self.floor(tree))

    def _charged_predictions(self, tree: Sequence[Node]) -> np.ndarray:
        charge(4e-5 + len(tree) * (1e-6 + 1e-9 * self.data.cost_of_rows))
        return self.predict(tree)

    def nats(self, tree: Sequence[Node], misfit: float) -> tuple[float, float]:
        """The rows' negative log-likelihood, and how many independent rows each is worth."""
        floor = self.floor(tree)
        if misfit < floor:
            return self.data.nats(floor), 1.0
        return self.observation.nats(lambda inputs: evaluate(tree, inputs.T, len(inputs)), misfit)

    @cached_property
    def _choices(self) -> int:
        return self.choices or sum(not isinstance(name, PerLevel) for name in self.table.names)

    def shrunk(self, candidate: Candidate) -> Candidate:
        """With the weights that share a scale moved towards 0, as far as the criterion gains by it."""
        for _ in range(2):
            shared, tree = candidate.shared, candidate.tree
            if shared.variance > _NEGLIGIBLE_SHRINKAGE or self.data.own_loss:
                break
            offset = offset_of(tree)
            starts = {position: start for start, position in term_weights(tree)} | (
                {} if offset is None else {offset: offset}
            )
            free, signs = list(starts), signs_of_terms(tree)
            _, residuals, roots = self.data.weigh(self.predict(tree))
            terms = (
                np.array([signs[i] * self.predict(tree[i : subtree_end(tree, i)]) for i in starts.values()])
                * roots
            )
            spreads = np.sum(terms**2, axis=1)
            if offset is not None:  # it takes up the terms' means
                spreads -= (terms @ roots) ** 2 / (roots @ roots)
            ridges = np.where(np.isin(free, shared.positions), spreads / shared.variance, 0.0)
            system = np.column_stack([terms, np.diag(np.sqrt(np.maximum(ridges, 0.0)))]).T
            if not np.isfinite(system).all():
                break
            changes = np.linalg.lstsq(
                system, np.append(residuals, -np.sqrt(np.maximum(ridges, 0.0))), rcond=1e-12
            )[0]
            factors = dict(zip(free, (1 + changes).tolist(), strict=True))
            trial = self.scored(
                [
                    Constant(float(f"{n.number * factors[i]:.8g}")) if i in factors else n
                    for i, n in enumerate(tree)
                ]
            )
            if not (trial.score < candidate.score - 0.01 and self.allows(trial.tree)):
                break
            candidate = trial
        return candidate

    def hosting(self, trees: Sequence[Sequence[Node]]) -> tuple["Task", list[list[Node]]]:
        """The task with a column for each set of constants by level in these trees, and the trees on it."""
        used = dict.fromkeys(node.column.name for tree in trees for node in tree if is_per_level(node))
        new = [name for name in used if name not in self.table.names]
        task = self
        if new:
            box = np.vstack([self.ranges, [name.span for name in new]])
            task = replace(self, table=self.table.with_inputs(new), box=box)
        leaves = {name: variable_of(task.table.names, task.table.names.index(name)).tree[0] for name in used}
        return task, [
            [leaves[node.column.name] if is_per_level(node) else node for node in tree] for tree in trees
        ]

    def rough_score(self, tree: Sequence[Node], misfit: float) -> float:
        """The criterion up to a constant, without a pass over the rows: every number matters as the formula does."""
        floored = max(misfit, self.floor(tree))
        significances = [self.table.count / max(floored, self.data.known_misfit)] * len(tree)
        surcharge = self.space.surcharge(tree) if self.space else 0.0
        return self.nats(tree, misfit)[0] + formula_cost(tree, self._choices, significances) + surcharge

    def is_exact(self, tree: Sequence[Node], misfit: float) -> bool:
        """Whether only rounding is left, and not because every row has a number of its own."""
        return misfit <= self.floor(tree) and count_parameters(tree) <= len(self.table.y) - 2
