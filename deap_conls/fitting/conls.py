"""Constants optimization by nonlinear least squares (Kommenda's Algorithm 2) as a DEAP evaluator."""

import warnings
import zlib
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from ..data.tables import TableLike, make_table, numeric_column
from ..engine.batches import MISFIT, hash_trees
from ..engine.intervals import bounded_trees
from ..engine.levenberg_marquardt import Steps
from ..engine.machine.rules import library_for
from ..engine.noise import ABSOLUTE
from ..runtime.checks import check_choice, check_count, check_range
from ..runtime.work import charge
from ..trees.individuals import Weights, stated_weights
from ..trees.nodes import Constant, Node, Tree, refitted_leaves
from ..trees.stock import PrimitiveSets, Translator, how_to_declare, sets_of, trees_of, with_number
from .counts import Counts
from .dataset import Batch, Dataset
from .likelihoods import Loss, reading_weights
from .objectives import NMSE_FLOOR, Objective, ObjectiveFunction
from .programs.program import Program
from .programs.runner import Fitness, Runner
from .programs.solver import fit_program, score_of
from .solvers import SOLVERS, fit_numbers
from .task import Screen, Task

_BOXES_PER_TREE = 64
# Absolute errors are fitted by reweighted squares, whose steps cover only a small part of the way.
_REWEIGHTINGS_PER_STEP = 10

_MOST_OBJECTIVES = 5  # a fitness with more weights, one for each row, is meant for lexicase selection


class CoNLS:
    """A DEAP evaluator that fits the constants of a tree before it computes the fitness.

    This is Kommenda's constants optimization by nonlinear least squares (CO-NLS). Register it as
    `toolbox.evaluate`. A call with an individual takes a few Levenberg-Marquardt steps, writes the new
    numbers into the tree if they are no worse, and returns the fitness as a tuple. A tree that is not finite
    on every row ranks last.

    The tuple has one value. For a fitness with several weights, such as error and size, wrap the evaluator in
    `MultiObjective`, or add the other values yourself.

    Parameters
    ----------
    pset
        A set from `primitive_set`, or a DEAP set of your own with any primitives, typed or not. For
        automatically defined functions (ADFs), give the list of sets that `gp.compileADF` takes.
    X
        The inputs, as a DataFrame, a dict of columns or an array, with finite numbers only. Columns are
        matched to the set's arguments by name if X has those names, and otherwise by position.
    y
        The target of each row.
    iterations
        The most accepted steps for a tree, where 0 turns the fit off. Under an absolute or a quantile loss,
        each stands for ten reweighted steps.
    probability
        The share of the trees that are fitted.
    rows
        The share of the rows that a fit sees, drawn anew for each tree. The fitness uses all rows.
    linear_scaling
        Whether a tree is judged as `scale * tree + offset`. These two numbers take part in the fit, but are
        not written into the tree. By default it is on for a set from `primitive_set`, and off for a set of
        your own.
    objective
        What the fitness measures. By default it is `"r2"` if the individual's fitness has a positive weight,
        and `"mse"` if it has a negative one. With a `loss` or `sigma`, the defaults are `"explained"` and
        `"loss"`. An objective that contradicts the weight is an error.

        - `"r2"` is maximized. With linear scaling it is the squared correlation.
        - `"mse"`, `"rmse"` and `"mae"` are minimized, as is `"nmse"`, the MSE over the target's variance.
        - `"log_nmse"` and `"log_mae"` are the decimal logarithms of the NMSE, and of the squared MAE over
          the target's variance.
        - `"explained"` is the share of a constant's loss that the tree removes, and is maximized.
          `"log_misfit"` is the decimal logarithm of the share that is left, and `"loss"` is the mean loss.
        - `"errors"` gives each row's absolute error, for lexicase selection.
        - A function `objective(y_true, y_pred)` also gets `sample_weight=` if there are weights.
    solver
        `"scipy"`, which is the reference, or the faster `"compiled"`. Trees with ADFs, or with a primitive
        that is neither recognized nor declared by `define_function`, always use SciPy.
    sample_weight
        The weight of each row in the fit and in the fitness. A row of weight 0 is left out.
    loss
        What the constants are fitted to minimize, which is one of the losses that `fit_formula` lists. The
        default is `"squared_error"`, and there is no `"auto"`.
    sigma
        As for `SymbolicRegressor.fit`.
    greater_is_better
        Whether an `objective` that is a function is maximized.
    tolerance
        A fit ends when a step gains less than this share of the squared error.
    damping
        `"uniform"` moves numbers with little effect only a little, which keeps subtrees useful in crossover.
        `"scaled"` ignores the numbers' units, and gets further in one fit when they differ by orders of
        magnitude. `"thesis"` needs the compiled solver. It is uniform, and also starts the scale and the
        offset at 1 and 0 rather than at their best values.
    pole_penalty
        The factor by which the error of a tree is multiplied if, by interval arithmetic, it may have a pole
        or leave its domain within the ranges of X. 1 turns the check off, and infinity rejects such trees.
    clip
        Whether to judge predictions as HeuristicLab does, in order to reproduce the thesis. NaN then becomes
        the target's mean, and other values stay within ten of the target's ranges of that mean.
    seed
        The seed for `probability` and `rows`. The draws depend on it and on the tree, and not on the worker
        that evaluates the tree.

    Attributes
    ----------
    counts
        Running totals, in the attributes `evaluations`, `fits`, `value_passes` and `jacobian_passes` over the
        rows, and `improvement`, which is the gain in the objective from fitting.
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
        pset: PrimitiveSets,
        X: TableLike,
        y: ArrayLike | None,
        *,
        iterations: int = 10,
        probability: float = 1.0,
        rows: float = 1.0,
        linear_scaling: bool | None = None,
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
        self._translate = translator = Translator(pset)
        if linear_scaling is None:
            linear_scaling = translator.ours
        table = make_table(X, y, sample_weight, self._translate.names, not self._translate.ours, sigma)
        self._data = Dataset(table, bool(linear_scaling), "squared_error" if loss is None else loss)
        has_loss = loss not in (None, "squared_error") or table.sigma is not None
        has_weight = None if sample_weight is None else numeric_column(sample_weight, "sample_weight") > 0
        self._follows_weights = objective is None
        if objective is None:
            objective = "explained" if has_loss else "r2"
        self._objective = Objective(objective, greater_is_better, clip, self._data, has_weight)
        # A fit under a loss of its own is kept even if the objective, which measures something else, falls.
        self._keeps_every_fit = has_loss and not self._objective.follows_loss
        self._steps = Steps(
            int(iterations) * (_REWEIGHTINGS_PER_STEP if self._data.observed.kind == ABSOLUTE else 1),
            float(tolerance),
            damping != "scaled",
            self._data.unit * (damping == "thesis"),
        )
        self._probability, self._rows, self._solver, self._seed = probability, rows, solver, int(seed) % 2**63
        self._pole_penalty = pole_penalty
        self._task = Task(reading_weights(self._data.loss, table), self._data.loss)
        self._screen: Screen | None = None
        self.counts = Counts()
        self.gives_errors = objective == "errors"
        self.weights = (1.0 if self._objective.maximized else -1.0,) * (
            len(self._objective.has_weight) if self.gives_errors else 1
        )
        if pole_penalty > 1:
            self._require_known_primitives("pole_penalty")
        # The kernels alone judge the trees of our own sets. Any others are judged by running them.
        is_plain = translator.ours and not (translator.unknown or translator.adfs)
        self._runner = None if is_plain else Runner(sets_of(pset), translator)
        if unknown := translator.unknown:
            warnings.warn(
                f"CoNLS calls {', '.join(map(repr, unknown))} as given, and takes numerical derivatives. For the "
                f"speed of the kernels, and for Model.from_individual, {how_to_declare(*next(iter(unknown.items())))}",
                stacklevel=2,
            )
        self._pset = sets_of(pset)[0]
        library_for(operator.function.code for operator in self._translate.operators.values())

    def __call__(self, individual: Tree) -> Fitness:
        return self.evaluate_batch([individual])[0]

    def evaluate_batch(self, individuals: Sequence[Tree]) -> list[Fitness]:
        """Return a list of fitnesses, as a call for each individual would, but in far less time.

        Parameters
        ----------
        individuals
            The trees, whose constants are changed in place.
        """
        if not individuals:
            return []
        return self._evaluate(individuals, self._objective_for(stated_weights(individuals[0])))

    def _evaluate(self, individuals: Sequence[Tree], objective: Objective) -> list[Fitness]:
        if self._runner is None:
            return self._evaluate_in_kernels(individuals, objective)
        with np.errstate(all="ignore"):
            return self._evaluate_as_programs(individuals, objective, self._runner)

    def _objective_for(self, weights: Weights) -> Objective:
        """Where the weights differ in sign, any one of them may be meant for this evaluator."""
        objective = self._objective
        if self.gives_errors and weights and len(weights) != len(self.weights):
            raise ValueError(
                f'objective="errors" gives a value for each row, so the fitness needs weights=(-1.0,)*'
                f"{len(self.weights)}, and it has {len(weights)} weight(s)."
            )
        if self._follows_weights and len(weights) == len(objective.has_weight) > _MOST_OBJECTIVES:
            raise ValueError(
                'The fitness has a weight for each row. For lexicase selection, pass objective="errors" to CoNLS.'
            )
        if not weights or any(weight * self.weights[0] > 0 for weight in weights):
            return objective
        if self._follows_weights:
            return objective.minimized_twin
        name = getattr(objective.objective, "__name__", objective.objective)
        raise ValueError(
            f"The objective {name!r} must be {'maximized' if objective.maximized else 'minimized'}, but the "
            f"fitness has weights {weights[:3]}. Change their sign, or leave out the objective."
        )

    def _require_known_primitives(self, ability: str) -> None:
        if unknown := self._translate.unknown:
            name, arity = next(iter(unknown.items()))
            raise ValueError(f"For {ability}, {how_to_declare(name, arity)}")

    def _evaluate_in_kernels(self, individuals: Sequence[Tree], objective: Objective) -> list[Fitness]:
        try:
            batch, rebuild = self._data.encode(individuals), None
        except AttributeError:
            batch, rebuild = self._data.encode([self._translate(tree) for tree in individuals]), with_number
        # With the breeding that precedes an evaluation.
        charge(4e-5 * len(individuals) + len(batch.nodes) * (3e-6 + 6e-9 * self._data.cost_of_rows))
        everyone = np.arange(len(individuals))
        scores, losses = self._judge(batch, everyone, objective)
        fitness = objective.fitness(losses)
        chosen = everyone[np.isfinite(scores[:, MISFIT])] if self._steps.iterations else everyone[:0]
        if self._probability < 1:
            hashes = hash_trees(batch.nodes, batch.starts, self._seed)
            chosen = chosen[(hashes[chosen] >> np.uint64(11)) < self._probability * 2**53]
        value_passes = jacobian_passes = 0
        gains = np.zeros(len(chosen))
        if len(chosen):
            fitted = batch._replace(numbers=batch.numbers.copy())
            value_passes, jacobian_passes = self._fit(fitted, chosen, scores[chosen])
            new_losses = self._judge(fitted, chosen, objective)[1]
            finite = np.logical_and.reduceat(np.isfinite(fitted.numbers), batch.starts[:-1])
            acceptable = new_losses < np.inf if self._keeps_every_fit else new_losses <= losses[chosen]
            no_worse = acceptable & finite[chosen]
            kept, new_fitness = chosen[no_worse], objective.fitness(new_losses[no_worse])
            gains[no_worse] = np.where(
                losses[kept] < np.inf, objective.sign * (new_fitness - fitness[kept]), 0.0
            )
            fitness[kept] = new_fitness
            _write_back(individuals, batch, fitted.numbers, kept, rebuild)
        value_passes += len(individuals) + len(chosen)
        self.counts.record(len(individuals), value_passes, jacobian_passes, gains.tolist())
        if not self.gives_errors:
            return list(zip(fitness.tolist(), strict=True))
        batch = self._data.encode([self._translate(tree) for tree in individuals])
        scores, losses = self._judge(batch, everyone, objective)
        values = (self._data.values(batch.tape(i)) if losses[i] < np.inf else None for i in everyone.tolist())
        return list(map(objective.errors, values, scores))

    def _evaluate_as_programs(
        self, individuals: Sequence[Tree], objective: Objective, runner: Runner
    ) -> list[Fitness]:
        """The user's own callables judge a tree before and after its fit, whichever solver fits it."""
        programs = [runner.program(individual, self._data.table.X) for individual in individuals]

        misfits = np.full(len(programs), np.inf)

        def judged(index: int, numbers: Sequence[float]) -> tuple[float, Fitness]:
            values = runner.values(programs[index], numbers)
            score, loss = np.empty(0), np.inf
            if values is not None:
                score = score_of(values, self._data)
                loss, misfits[index] = objective.loss_of(values, score), score[MISFIT]
                loss = self._with_penalties(loss, individuals[index], score) if loss < np.inf else np.inf
            if self.gives_errors:
                return loss, objective.errors(values if loss < np.inf else None, score)
            return loss, tuple(objective.fitness(np.array([loss])).tolist())

        before = [judged(index, program.numbers) for index, program in enumerate(programs)]
        fitnesses = [fitness for _, fitness in before]
        chosen = [
            index
            for index, (loss, _) in enumerate(before)
            if self._steps.iterations and loss < np.inf and programs[index].numbers
            if self._probability == 1 or self._draw(individuals[index]).random() < self._probability
        ]
        fitted, passes = self._fit_programs(
            [individuals[i] for i in chosen], [programs[i] for i in chosen], misfits[chosen]
        )
        gains = []
        for index, numbers in zip(chosen, fitted, strict=True):
            program, (loss, fitness) = programs[index], before[index]
            gains.append(0.0)
            if numbers == program.numbers or not np.isfinite(numbers).all():
                continue
            new_loss, new_fitness = judged(index, program.write(numbers))
            if new_loss < np.inf if self._keeps_every_fit else new_loss <= loss:
                fitnesses[index] = runner.fitness_to_return(new_fitness, fitness)
                gains[-1] = objective.sign * (sum(new_fitness) - sum(fitness)) / len(fitness)
            else:
                program.write(program.numbers)
        self.counts.record(len(programs), passes[0] + len(programs) + len(chosen), passes[1], gains)
        return fitnesses

    def _fit_programs(
        self, individuals: Sequence[Tree], programs: Sequence[Program], misfits: np.ndarray
    ) -> tuple[list[list[float]], list[int]]:
        """Each program's fitted numbers, and the counts of value and Jacobian passes.

        The kernels fit a tree if they can read it, and give it the misfit that the user's callables gave it.
        """
        held = [program.hold_isolated_numbers() for program in programs]
        known: dict[int, list[Node]] = {}
        # The numbers of an ADF stand in several places, which the kernels would fit apart.
        if not self._translate.adfs:
            for index, individual in enumerate(individuals):
                with suppress(ValueError):  # a primitive that the kernels lack
                    known[index] = tree = self._translate(individual)
                    for position in held[index]:
                        if isinstance(tree[position], Constant):
                            tree[position] = Constant(tree[position].number, fixed=True)
        fitted, passes = {}, np.zeros(2, int)
        if known:
            batch, indices = self._data.encode(list(known.values())), list(known)
            scores, expected = self._data.score(batch, np.arange(len(known))), misfits[indices]
            agreeing = np.flatnonzero(abs(scores[:, MISFIT] - expected) <= 1e-6 * expected + NMSE_FLOOR)
            passes += self._fit(batch, agreeing, scores[agreeing])
            for row in agreeing:
                fitted[indices[row]] = batch.numbers[batch.starts[row] + programs[indices[row]].positions]
        for index, program in enumerate(programs):
            if index not in fitted:
                data = self._data
                if self._rows < 1:
                    data = self._sample(self._draw(individuals[index], 1))
                    program = program.on(data.table.X)
                fitted[index], *counts = fit_program(program, data, self._steps)
                passes += counts
        return [fitted[index].tolist() for index in range(len(programs))], passes.tolist()

    def _draw(self, individual: Tree, purpose: int = 0) -> np.random.Generator:
        text = " ".join(map(str, trees_of(individual)))
        return np.random.default_rng([self._seed, purpose, zlib.crc32(text.encode())])

    def _with_penalties(self, loss: float, individual: Tree, score: np.ndarray) -> float:
        if self._pole_penalty == 1 and self._screen is None:
            return loss
        batch = self._data.encode([self._translate(individual)])
        return float(self._penalize(np.array([loss]), batch, np.arange(1), score[None])[0])

    def _constrain(self, task: Task, penalty: float) -> None:
        """From now on, a tree that is seen to breach the task's constraints has its error multiplied."""
        if task.constraints:
            self._require_known_primitives("constraints on the formula")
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

    def _judge(self, batch: Batch, chosen: np.ndarray, objective: Objective) -> tuple[np.ndarray, np.ndarray]:
        scores = self._data.score(batch, chosen, objective.absolute and not objective.is_own_mae)
        return scores, self._penalize(objective.losses(batch, chosen, scores), batch, chosen, scores)

    def _penalize(
        self, losses: np.ndarray, batch: Batch, chosen: np.ndarray, scores: np.ndarray
    ) -> np.ndarray:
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
        return losses

    def _fit(self, batch: Batch, chosen: np.ndarray, scores: np.ndarray) -> tuple[int, int]:
        if self._rows == 1:
            return fit_numbers(batch, chosen, self._data, scores, self._steps, self._solver)
        passes = np.zeros(2, int)
        hashes = hash_trees(batch.nodes, batch.starts, self._seed + 1 & 2**63 - 1)
        for one in chosen[:, None]:
            sample = self._sample(np.random.default_rng(hashes[one[0]]))
            passes += fit_numbers(batch, one, sample, sample.score(batch, one), self._steps, self._solver)
        return int(passes[0]), int(passes[1])

    def _sample(self, draw: np.random.Generator) -> Dataset:
        table = self._data.table
        rows = draw.choice(len(table.y), max(1, int(self._rows * len(table.y))), replace=False)
        return Dataset(table.take(rows), self._data.scaled, self._data.loss)

    def __getstate__(self) -> dict[str, object]:
        # A user's set may hold lambdas. Only mutLocalSearch needs it, and no worker evaluates with it.
        return self.__dict__ | ({"_pset": None} if self._runner else {})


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
