"""Fitness predictors (after Schmidt and Lipson, whose Eureqa the thesis surveys)."""

from collections.abc import Sequence

import numpy as np

from ..fitting.conls import CoNLS
from ..fitting.dataset import Dataset
from ..runtime.checks import check_count
from ..trees.nodes import Tree
from .run import Run

_PREDICTORS = 8
_TRAINERS = 12
_GENERATIONS = 40
_LARGEST_ERROR = 1e100


class FitnessPredictor:
    """A callback that makes evaluation on a long table cheap, by judging the trees on a few rows.

    Some trees of the population are judged on all rows. Small sets of rows are then evolved to give those
    trees their true errors, and the evaluator uses the best set. The first population and the logbook's
    `front` are judged on all rows.

    Parameters
    ----------
    conls
        The toolbox's evaluator, a `CoNLS` or a `MultiObjective`. It is changed in place.
    rows
        The number of rows in a set, which is at least 2. On a table with no more rows, the callback does
        nothing.
    interval
        The number of generations after which the set is renewed and the population is evaluated again.
    seed
        The seed for the evolution of the sets.

    Attributes
    ----------
    chosen
        The positions of the rows in use.
    """

    def __init__(self, conls: CoNLS, rows: int = 64, interval: int = 5, seed: int = 0) -> None:
        check_count("rows", rows, 2)
        check_count("interval", interval, 1)
        self._conls = getattr(getattr(conls, "func", conls), "accuracy", getattr(conls, "func", conls))
        if not isinstance(self._conls, CoNLS):
            raise TypeError("A FitnessPredictor needs a CoNLS, or a MultiObjective of one.")
        self._interval = interval
        self._rng = np.random.default_rng(seed)
        self._whole = self._conls._data
        self._objective = self._conls._objective
        total = len(self._whole.table.y)
        self._predictors = np.array([self._rng.permutation(total)[:rows] for _ in range(_PREDICTORS)])
        self._errors = np.empty((0, total))
        self.chosen = np.arange(total)

    def __call__(self, run: Run) -> None:
        if run.generation % self._interval == 0 and self._predictors.shape[1] < len(self._whole.table.y):
            self._add_trainers(run.population)
            self._use(self._evolved())
            run.reassess()

    def _add_trainers(self, population: Sequence[Tree]) -> None:
        """The best tree, and those on which the predictors disagree most."""
        task = self._conls._task
        ranked = sorted(population, key=lambda tree: tree.fitness.wvalues, reverse=True)
        errors = [
            task.data.weigh(task.predict(self._conls._formula(tree)))
            for tree in ranked[:: len(ranked) // 24 + 1]
        ]
        squares = np.array([residuals**2 for misfit, residuals, _ in errors if 0 < misfit < _LARGEST_ERROR])
        if len(squares):
            disagreements = np.log(squares[:, self._predictors].mean(axis=2) + 1e-300).std(axis=1)
            disagreements[0] = np.inf
            self._errors = np.vstack(
                [squares[np.argsort(-disagreements, kind="stable")[: _TRAINERS // 2]], self._errors]
            )[:_TRAINERS]

    def _misjudgement(self, predictors: np.ndarray) -> np.ndarray:
        predicted = np.log(self._errors[:, predictors].mean(axis=2) + 1e-300)
        return np.abs(predicted - np.log(self._errors.mean(axis=1, keepdims=True))).sum(axis=0)

    def _evolved(self) -> np.ndarray:
        for _ in range(_GENERATIONS):
            parents = self._predictors
            shape = self._predictors.shape
            children = np.where(self._rng.random(shape) < 0.2, self._rng.permutation(parents), parents)
            children = np.where(
                self._rng.random(shape) < 0.05,
                self._rng.integers(self._errors.shape[1], size=shape),
                children,
            )
            everyone = np.vstack([parents, children])
            self._predictors = everyone[np.argsort(self._misjudgement(everyone), kind="stable")[:_PREDICTORS]]
        return self._predictors[0]

    def _use(self, rows: np.ndarray) -> None:
        self.chosen = rows
        conls = self._conls
        conls._data = Dataset(self._whole.table.take(rows), self._whole.scaled, self._whole.loss)
        conls._objective = self._objective.on(conls._data)
