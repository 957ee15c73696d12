"""Trees, training rows and their likelihood in the form that the kernels take."""

import math
from collections.abc import Sequence
from copy import copy
from functools import cached_property
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from ..data.tables import Table
from ..engine import noise, passes
from ..engine.batches import CENTRE, LEVEL, MISFIT, SLOPE, score_trees
from ..engine.blocks import pack_blocks, padded
from ..engine.machine.rules import Library, library_for
from ..engine.machine.tape import Tape, build_tape
from ..runtime.work import charge
from ..trees.encoding import RECORD
from ..trees.nodes import Node
from .likelihoods import Loss, find_likelihood

_NO_GUESS = (0.0, math.nan, 0.0)


class Batch(NamedTuple):
    nodes: np.ndarray
    numbers: np.ndarray
    starts: np.ndarray
    library: Library

    def tape(self, index: int) -> Tape:
        span = slice(self.starts[index], self.starts[index + 1])
        return build_tape(self.nodes[span], self.numbers[span], self.library, True)


def encode(trees: Sequence[Sequence[Node]], columns: int) -> Batch:
    nodes = np.frombuffer(b"".join([node.packed for tree in trees for node in tree]), RECORD)
    # Most batches are one short tree, for which NumPy's reductions take several times as long as Python's.
    last_column = max(nodes["column"].tolist(), default=0)
    if last_column >= max(columns, 1):
        raise ValueError(f"A tree uses column {last_column}, but the data has only {columns}.")
    functions = [code for code in set(nodes["code"].tolist()) if code >= 0]
    starts = np.array([*accumulate(map(len, trees), initial=0)])
    return Batch(nodes, nodes["number"].copy(), starts, library_for(functions))


class Dataset:
    """A table in blocks. Its target is standardized, so that its units matter to no tolerance.

    If it is `scaled`, a tree is judged as `scale * tree + offset`, with the best scale and offset.
    """

    def __init__(self, table: Table, scaled: bool, loss: Loss = "squared_error") -> None:
        self.table, self.scaled = table, scaled
        self.likelihood, self.own_loss = find_likelihood(loss, table)
        self.origin, self.unit = self.likelihood.units(table)
        self.observed = self._observe()

    @cached_property
    def blocks(self) -> np.ndarray:
        """They are as large as the table, and only the kernels need them."""
        table = self.table
        is_even = self.likelihood.is_even(table)
        weights = table.weights if is_even else table.shares * self.likelihood.precisions(table) ** 2
        return pack_blocks(table.X, (table.y - self.origin) / self.unit, weights)

    def _observe(self) -> noise.Observations:
        table, likelihood = self.table, self.likelihood
        targets, floor = likelihood.pack(table.y, self.origin, self.unit)
        shares, factors = likelihood.shares_and_factors(table)
        columns = padded(targets), padded(shares**0.5, 0.0), padded(likelihood.precisions(table) * factors)
        level = likelihood.first_level(table, targets, floor)
        sides = np.empty(0) if table.censored is None else padded(table.censored, 0.0)
        kind = noise.NORMAL if len(sides) and likelihood.kind == noise.SQUARED else likelihood.kind
        observed = noise.Observations(kind, floor, *columns, level, 1.0, sides, likelihood.tilt)
        if kind == noise.SQUARED:
            return observed
        null, (_, _, best) = noise.rescale(np.zeros((3, len(observed.roots))), _NO_GUESS, observed)
        return observed._replace(level=best, null=null if np.ptp(table.y) and null > 0 else 1.0)

    def __reduce__(self) -> tuple[type, tuple[Table, bool, Loss]]:
        return Dataset, (self.table, self.scaled, self.loss)

    def __copy__(self) -> "Dataset":
        twin = object.__new__(Dataset)
        twin.__dict__.update(self.__dict__, blocks=self.blocks)
        return twin

    @property
    def loss(self) -> Loss:
        return self.own_loss or self.likelihood

    @property
    def cost_of_rows(self) -> float:
        """For the count of work. Any noise but the plain one weighs the rows in a pass of its own."""
        return (len(self.table.y) + 100) * (1.0 if self.observed.kind == noise.SQUARED else 1.5)

    @property
    def first_scaling(self) -> noise.Scaling:
        return _NO_GUESS if self.scaled else (1 / self.unit, self.origin, 0.0)

    def with_scaling(self) -> "Dataset":
        twin = copy(self)
        twin.scaled = True
        return twin

    def encode(self, trees: Sequence[Sequence[Node]]) -> Batch:
        return encode(trees, len(self.table.names))

    def workspace(self) -> np.ndarray:
        return np.empty((3, 0 if self.observed.kind == noise.SQUARED else len(self.observed.roots)))

    def score(self, batch: Batch, chosen: np.ndarray, absolute: bool = False) -> np.ndarray:
        """A row of the likelihood's scores for each chosen tree."""
        nodes, numbers, starts, library = batch
        data = self.blocks, self.observed, self.first_scaling, self.scaled
        return score_trees(nodes, numbers, starts, chosen, library, *data, absolute)

    def values(self, tape: Tape) -> np.ndarray:
        values = np.empty(len(self.observed.roots))
        passes.predict(tape, self.blocks, values)
        return values[: len(self.table.y)]

    def scaling_terms(self, score: Sequence[float] | np.ndarray) -> tuple[float, float]:
        """The scale and the offset in a row of scores, in the target's own units."""
        scale = float(score[SLOPE]) * self.unit
        offset = self.origin + self.unit * float(score[LEVEL]) - scale * float(score[CENTRE])
        return (scale, offset) if math.isfinite(score[MISFIT] + offset) else (0.0, self.best_constant)

    @property
    def best_constant(self) -> float:
        if not np.ptp(self.table.y) and self.likelihood.may_exceed:
            return float(self.table.y[0])
        return self.origin + self.unit * self.observed.level

    def weigh(self, predictions: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        """The likelihood's misfit, each row's residual, and how fast that falls as its prediction rises."""
        work, rows = np.empty((3, len(self.observed.roots))), len(predictions)
        work[noise.VALUES, :rows], work[noise.VALUES, rows:] = predictions, predictions[-1]
        misfit = noise.weigh(work, (1 / self.unit, self.origin, 0.0), self.observed)
        return misfit, work[noise.RESIDUALS, :rows], work[noise.ROOTS, :rows] / self.unit

    @cached_property
    def _own_scale(self) -> tuple[float, float, float]:
        assert self.own_loss is not None
        perfect, degree = self.own_loss.measure(self.table)
        mean = np.full(len(self.table.y), self.table.target_moments()[0])
        return perfect, self.own_loss(self.table, mean) - perfect or 1.0, degree

    def misfit(self, predictions: np.ndarray) -> float:
        """1 for a constant, 0 for a perfect fit, and infinite for predictions that cannot be."""
        if self.own_loss is None:
            return self.weigh(predictions)[0]
        if not np.isfinite(predictions).all():
            return math.inf
        charge(1.5e-5 + 1.5e-8 * len(predictions))
        perfect, null, degree = self._own_scale
        with np.errstate(all="ignore"):
            excess = np.maximum((self.own_loss(self.table, predictions) - perfect) / null, 0.0)
            return float(excess ** (2 / degree))

    def reported_loss(self, predictions: np.ndarray) -> float:
        """The user's function, or the mean squared error, the mean deviance and their like."""
        if self.own_loss is not None:
            return self.own_loss(self.table, predictions)
        with np.errstate(all="ignore"):
            return self.likelihood.loss(self.misfit(predictions) * self.observed.null, self.unit)

    @cached_property
    def known_misfit(self) -> float:
        """The misfit that the true formula would have, or 0 if the size of the noise is unknown."""
        return self.likelihood.known_error(self.table, self.unit) / self.observed.null

    @cached_property
    def count(self) -> float:
        """The measurements that the likelihood is of."""
        table = self.table
        if table.censored is not None:
            return table.count * table.mean(table.censored == 0)
        # Where the size of the noise is known, weights cannot be telling it, and say what matters.
        rows = table.evidence if self.known_misfit else table.count
        return rows * self.likelihood.evidence_per_row

    @cached_property
    def _nats_of_constant(self) -> float:
        stretch = self.likelihood.stretch(self.table, self.unit)
        return self.likelihood.entropy + stretch + 0.5 * math.log(self.observed.null)

    def information(self, misfit: float, parameters: int) -> float:
        """Turns a change of the misfit into one of twice the nats."""
        known = self.count / self.known_misfit if self.known_misfit else math.inf
        # Each fitted number has used up a row, so the noise is larger than the misfit shows.
        return min(max(self.count - parameters, 0.5) / misfit, known) if self.likelihood.may_exceed else known

    def nats(self, misfit: float, at_its_word: bool = False) -> float:
        """The negative log-likelihood of all rows.

        Unless it is taken `at_its_word`, a known size of the noise is a lower bound. Scatter beyond
        it is taken as more noise, not as so much structure that every further term would pay.
        """
        known = self.known_misfit
        exceeds = misfit > known and self.likelihood.may_exceed and not (at_its_word and known)
        twice = math.log(misfit) if exceeds else math.log(known) + misfit / known - 1
        return self.count * (self._nats_of_constant + 0.5 * twice)
