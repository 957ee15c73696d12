"""Constants optimization by nonlinear least squares (Kommenda's Algorithm 2) as a DEAP evaluator."""

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import cast

import numpy as np
from numpy.typing import ArrayLike

from ..data.tables import TableLike, make_table
from ..engine.batches import MISFIT, hash_trees
from ..engine.intervals import bounded_trees
from ..engine.levenberg_marquardt import Steps
from ..engine.machine.rules import library_for
from ..runtime.checks import check_choice, check_count, check_range
from ..runtime.work import charge
from ..trees.nodes import Node, PrimitiveSet, Tree, refitted_leaves
from ..trees.stock import Translator, with_number
from .counts import Counts
from .dataset import Batch, Dataset
from .likelihoods import Loss
from .objectives import Objective, ObjectiveFunction
from .solvers import SOLVERS, fit_numbers
from .task import Screen, Task

_BOXES_PER_TREE = 64


class CoNLS:
    """Fit a tree's constants, write them into the tree, and return its fitness as a 1-tuple.

    Parameters
    ----------
    pset
        From `primitive_set`, or an untyped DEAP set of your own.
    X, y
        The training rows. Columns are matched by name where X has names, else by position.
    iterations
        The most accepted Levenberg-Marquardt steps for a tree. 0 is plain evaluation.
    probability
        The share of trees that are fitted.
    rows
        The share of rows that a fit sees, drawn anew for each tree. Fitness uses all rows.
    linear_scaling
        Whether a tree is judged as `scale * tree + offset`. These two take part in the fit, and
        are not written into the tree.
    loss
        What the constants are fitted to minimize: "squared_error" (the default), "absolute_error",
        "relative_error", "robust", "poisson", "log_loss" for targets of 0 and 1, or `loss(y_true, y_pred)`, which is far slower.
    sigma
        Each row's known standard deviation.
    objective
        The fitness. "r2" is maximized; "mse", "nmse", "rmse", "mae", "log_nmse" and "log_mae" are
        minimized; `objective(y_true, y_pred)` also gets `sample_weight=` if there are weights.
        Two follow the loss, through the misfit, which is the NMSE under squared error: "explained"
        is 1 less the misfit and is maximized, and "log_misfit" is minimized. The default is "r2",
        or "explained" with a `loss` or `sigma`.
    solver
        "scipy" or "compiled".
    sample_weight
        A weight for each row.
    greater_is_better
        The direction of a callable objective.
    tolerance
        A fit ends when a step gains less than this share of the squared error.
    damping
        "uniform" moves numbers with little effect only a little, which keeps
        subtrees fit for crossover. "scaled" ignores the numbers' units, and gets further in one
        fit when they differ by many orders of magnitude. "thesis", for the compiled solver, is
        uniform and also starts the scaling terms at 1 and 0 rather than at their best values.
    pole_penalty
        Multiplies the error of a tree that, by interval arithmetic, may have a pole or leave its
        domain within the ranges of X.
        1 turns the check off, and infinity rejects such trees.
    clip
        Judge by HeuristicLab's clipped predictions, to reproduce the thesis. By default a tree
        that is not finite on every row ranks last.
    seed
        The draws for `probability` and `rows` depend on this and on the tree, and not on the
        worker that evaluates it.

    Attributes
    ----------
    counts
        Evaluations, fits, passes over the rows, and improvement so far.
    weights
        The weights for a DEAP fitness that suit the objective.

    Examples
    --------
    >>> import deap_conls as dc
    >>> pset = dc.primitive_set(["x"], ("mul", "exp"))
    >>> x = np.linspace(0, 2, 20)
    >>> tree = dc.Model.parse("exp(0.3*x)").to_individual(pset)
    >>> r2, = CoNLS(pset, x, 5 * np.exp(-1.5 * x))(tree)
    >>> round(r2, 9), round(tree[1].weight, 6)
    (1.0, -1.5)
    """

    def __init__(
        self,
        pset: PrimitiveSet,
        X: TableLike,
        y: ArrayLike | None,
        *,
        iterations: int = 10,
        probability: float = 1.0,
        rows: float = 1.0,
        linear_scaling: bool = True,
        objective: str | ObjectiveFunction | None = None,
        solver: str = "scipy",
        sample_weight: ArrayLike | None = None,
        loss: Loss | None = None,
        sigma: ArrayLike | None = None,
        greater_is_better: bool = False,
        tolerance: float = 1e-8,
        damping: str = "uniform",
        pole_penalty: float = 1.0,
        clip: bool = False,
        seed: int = 0,
    ) -> None:
        check_count("iterations", iterations)
        check_range("probability", probability, 0, 1)
        check_range("rows", rows, 0, 1, above_low=True)
        check_choice("solver", solver, SOLVERS)
        check_range("tolerance", tolerance, 0, 1)
        check_choice("damping", damping, ("uniform", "scaled", "thesis")[: 3 if solver == "compiled" else 2])
        check_range("pole_penalty", pole_penalty, 1)
        check_count("seed", seed)
        self._pset, self._translate = pset, Translator(pset)
        table = make_table(X, y, sample_weight, self._translate.names, not self._translate.ours, sigma)
        self._data = Dataset(table, bool(linear_scaling), "squared_error" if loss is None else loss)
        has_loss = loss not in (None, "squared_error") or table.sigma is not None
        if objective is None:
            objective = "explained" if has_loss else "r2"
        self._objective = Objective(objective, greater_is_better, clip, self._data)
        # A fit under a loss of its own is kept even if the objective, which measures something else, falls.
        self._keeps_every_fit = has_loss and not self._objective.follows_loss
        self._steps = Steps(
            int(iterations),
            float(tolerance),
            damping != "scaled",
            self._data.unit * (damping == "thesis"),
        )
        self._probability, self._rows, self._solver, self._seed = probability, rows, solver, int(seed) % 2**63
        self._pole_penalty = pole_penalty
        self._task, self._screen = Task(table, self._data.loss), cast(Screen | None, None)
        self.counts = Counts()
        self.weights: tuple[float, ...] = (1.0 if self._objective.maximized else -1.0,)
        library_for(operator.function.code for operator in self._translate.operators.values())

    def __call__(self, individual: Tree) -> tuple[float, ...]:
        return self.evaluate_batch([individual])[0]

    def evaluate_batch(self, individuals: Sequence[Tree]) -> list[tuple[float, ...]]:
        """The same as a call for each individual, with far less time spent in Python."""
        if not individuals:
            return []
        try:
            batch, rebuild = self._data.encode(individuals), None
        except AttributeError:
            batch, rebuild = self._data.encode([self._translate(tree) for tree in individuals]), with_number
        # With the breeding that precedes an evaluation.
        charge(4e-5 * len(individuals) + len(batch.nodes) * (3e-6 + 6e-9 * self._data.cost_of_rows))
        everyone = np.arange(len(individuals))
        scores, losses = self._judge(batch, everyone)
        fitness = self._objective.fitness(losses)
        chosen = everyone[np.isfinite(scores[:, MISFIT])] if self._steps.iterations else everyone[:0]
        if self._probability < 1:
            hashes = hash_trees(batch.nodes, batch.starts, self._seed)
            chosen = chosen[(hashes[chosen] >> np.uint64(11)) < self._probability * 2**53]
        value_passes = jacobian_passes = 0
        gains = np.zeros(len(chosen))
        if len(chosen):
            fitted = batch._replace(numbers=batch.numbers.copy())
            value_passes, jacobian_passes = self._fit(fitted, chosen, scores[chosen])
            new_losses = self._judge(fitted, chosen)[1]
            finite = np.logical_and.reduceat(np.isfinite(fitted.numbers), batch.starts[:-1])
            acceptable = new_losses < np.inf if self._keeps_every_fit else new_losses <= losses[chosen]
            no_worse = acceptable & finite[chosen]
            kept, new_fitness = chosen[no_worse], self._objective.fitness(new_losses[no_worse])
            gains[no_worse] = np.where(
                losses[kept] < np.inf, self.weights[0] * (new_fitness - fitness[kept]), 0.0
            )
            fitness[kept] = new_fitness
            _write_back(individuals, batch, fitted.numbers, kept, rebuild)
        value_passes += len(individuals) + len(chosen)
        self.counts.record(len(individuals), value_passes, jacobian_passes, gains.tolist())
        return list(zip(fitness.tolist(), strict=True))

    def _constrain(self, task: Task, penalty: float) -> None:
        """From now on, a tree that is seen to breach the task's constraints has its error multiplied."""
        self._task, self._breach_penalty = (
            replace(self._task, constraints=task.constraints, box=task.box),
            penalty,
        )
        self._screen = task.constraints.screen(self._data.table) if task.constraints else None

    def _breaches(self, batch: Batch, index: int, score: np.ndarray) -> bool:
        assert self._screen is not None
        scale, offset = self._data.scaling_terms(score) if self._data.scaled else (1.0, 0.0)
        with np.errstate(all="ignore"):
            return self._screen.shows_breach(scale * self._screen.points.values(batch.tape(index)) + offset)

    def _formula(self, individual: Tree) -> list[Node]:
        """The tree as it is judged, with its scaling terms."""
        tree = self._translate(individual)
        return self._task.with_scaling(tree) if self._data.scaled else tree

    def _judge(self, batch: Batch, chosen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        scores = self._data.score(batch, chosen, self._objective.absolute and not self._objective.is_own_mae)
        losses = self._objective.losses(batch, chosen, scores)
        if self._pole_penalty > 1:
            unbounded = ~bounded_trees(*batch, self._task.ranges, _BOXES_PER_TREE)[chosen]
            losses[unbounded] = _penalized(losses[unbounded], self._pole_penalty)
        if self._screen is not None:
            breaching = [
                row
                for row, index in enumerate(chosen)
                if losses[row] < np.inf and self._breaches(batch, index, scores[row])
            ]
            losses[breaching] = _penalized(losses[breaching], self._breach_penalty)
        return scores, losses

    def _fit(self, batch: Batch, chosen: np.ndarray, scores: np.ndarray) -> tuple[int, int]:
        if self._rows == 1:
            return fit_numbers(batch, chosen, self._data, scores, self._steps, self._solver)
        table, passes = self._data.table, np.zeros(2, int)
        hashes = hash_trees(batch.nodes, batch.starts, self._seed + 1 & 2**63 - 1)
        for one in chosen[:, None]:
            draw = np.random.default_rng(hashes[one[0]])
            rows = draw.choice(len(table.y), max(1, int(self._rows * len(table.y))), replace=False)
            sample = Dataset(table.take(rows), self._data.scaled, self._data.loss)
            passes += fit_numbers(batch, one, sample, sample.score(batch, one), self._steps, self._solver)
        return int(passes[0]), int(passes[1])


def _penalized(losses: np.ndarray, penalty: float) -> np.ndarray:
    return (
        np.where(losses > 0, losses * penalty, losses / penalty)
        if penalty < np.inf
        else np.full(len(losses), np.inf)
    )


def _write_back(
    individuals: Sequence[Tree],
    batch: Batch,
    numbers: np.ndarray,
    kept: np.ndarray,
    rebuild: Callable[[Node, float], Node] | None,
) -> None:
    is_kept = np.zeros(len(individuals), bool)
    is_kept[kept] = True
    owners = np.repeat(np.arange(len(individuals)), np.diff(batch.starts))
    changed = np.flatnonzero((numbers != batch.numbers) & is_kept[owners])
    owners = owners[changed]
    positions = changed - batch.starts[owners]
    trees, places = list(map(individuals.__getitem__, owners.tolist())), positions.tolist()
    old = list(map(list.__getitem__, trees, places))
    if rebuild:
        new = list(map(rebuild, old, numbers[changed].tolist()))
    else:
        new = refitted_leaves(old, batch.nodes[changed], numbers[changed])
    # PrimitiveTree's own setter would spend more time on checks than this does in all.
    deque(map(list.__setitem__, trees, places, new), 0)
