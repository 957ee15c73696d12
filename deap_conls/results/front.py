"""The models that trade accuracy against complexity."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from operator import le
from typing import TYPE_CHECKING, NamedTuple, overload

import numpy as np
from numpy.typing import ArrayLike

from ..complexity.lookup import Complexity, find_measures
from ..data.derived import PerLevel
from ..data.encoding import read_inputs
from ..data.levels import level_codes
from ..data.tables import Category, TableLike, make_table, split_columns
from ..engine.dominance import pareto_ranks
from ..fitting.forms.parameters import count_free_parameters
from ..fitting.likelihoods import Loss, reading_weights
from ..fitting.multi_objective import Measure
from ..fitting.task import Candidate, Task
from ..inference.cross_validation import first_within_one_error, unmerged
from ..inference.score import with_final_scores
from ..rewriting.simplifier import Simplifier
from ..runtime.checks import check_choice, check_count
from ..runtime.storage import Json, PathLike, damaged, read_document, write_document
from ..trees.individuals import Individual
from ..trees.nodes import Node, Tree
from ..trees.stock import PrimitiveSets, Translator
from .model import Model, formula_of, model_of
from .storage.models import read_model, write_model

if TYPE_CHECKING:
    import pandas as pd

FORMAT, VERSION = "front", 4
CRITERIA = ("description_length", "aic", "bic", "train_nmse", "validation_nmse")
# Least squares gains a little on any fit under another noise, which would double the front for nothing.
CLEARLY_LESS = 0.95
_KEPT_ROWS, _KEPT_FOR_EACH_LEVEL = 5000, 25
_EXACT = 1e-20  # an NMSE below this is rounding


class Front(Sequence[Model]):
    """The formulas that trade error against complexity, as a sequence of models with the simplest first.

    This is a Pareto front: no model in it is both simpler and a better fit than another. A search gives you
    one, and `from_population`, `from_models` and `load` make others. An index gives a `Model`, and a slice
    gives a `Front`.
    """

    def __init__(
        self, models: Sequence[Model], scores: Sequence[dict[str, float]], rows: Task | None = None
    ) -> None:
        self._models, self._scores = tuple(models), tuple(scores)
        self._rows = rows  # a sample of the training rows, for cross-validation

    def __getstate__(self) -> dict[str, object]:
        # The training rows must not travel with a result.
        return self.__dict__ | {"_rows": None}

    @classmethod
    def from_population(
        cls,
        population: Iterable[Tree],
        pset: PrimitiveSets,
        X: TableLike,
        y: ArrayLike,
        *,
        complexity: Complexity = "length",
        sample_weight: ArrayLike | None = None,
        loss: Loss = "squared_error",
        sigma: ArrayLike | None = None,
        linear_scaling: bool | None = None,
    ) -> "Front":
        """Make the front of some individuals, such as a population or a hall of fame.

        Parameters
        ----------
        population
            The individuals.
        pset, linear_scaling
            As for `Model.from_individual`.
        X, y, complexity, sample_weight, loss, sigma
            As for `from_models`.
        """
        translator = Translator(pset)
        table = make_table(X, y, sample_weight, translator.names, not translator.ours, sigma)
        task = Task(reading_weights(loss, table), loss)
        trees = (formula_of(individual, translator, task, linear_scaling) for individual in population)
        return front_of_formulas(trees, task, complexity)

    @classmethod
    def from_models(
        cls,
        models: Iterable[Model],
        X: TableLike,
        y: ArrayLike,
        *,
        complexity: Complexity = "length",
        sample_weight: ArrayLike | None = None,
        loss: Loss = "squared_error",
        sigma: ArrayLike | None = None,
    ) -> "Front":
        """Make the front of some models, such as those of several searches.

        Parameters
        ----------
        models
            The models. Their constants are not refitted.
        X, y
            The rows on which they are scored.
        complexity
            The measure that is traded against the error, as for `SymbolicRegressor`.
        sample_weight, loss, sigma
            The noise under which the models are scored, as for `CoNLS`.
        """
        models, (raw, _) = list(models), split_columns(X)
        inputs = read_inputs(raw, dict.fromkeys(name for model in models for name in model.schema.inputs))
        rows = len(next(iter(raw.values()), ()))
        derived = {name: values for name, values in inputs.items() if name not in raw}
        columns = {name: inputs.get(name, np.zeros(rows)) for name in raw} | derived
        by_level = dict.fromkeys(name.column for name in inputs if isinstance(name, PerLevel))
        categories = tuple(
            Category(name, *level_codes(raw[name], f"Column {name!r}"), True) for name in by_level
        )
        table = replace(make_table(columns, y, sigma=sigma), categories=categories).weighted(sample_weight)
        task = Task(reading_weights(loss, table), loss)
        return front_of([task.scored(model.tree_on(task.table)) for model in models], task, complexity)

    def validate(self, X: TableLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> "Front":
        """Return the same front with a column `validation_nmse`, which has each model's error on other rows.

        Parameters
        ----------
        X, y, sample_weight
            As for `Model.nmse`.
        """
        errors = [model.nmse(X, y, sample_weight) for model in self]
        return Front(
            self._models,
            [row | {"validation_nmse": e} for row, e in zip(self._scores, errors, strict=True)],
            self._rows,
        )

    def mapped(self, change: Callable[[Model], Model]) -> "Front":
        """Return the same front with each model replaced.

        Parameters
        ----------
        change
            A function that takes a `Model` and returns one with the same values. The scores are not computed
            again.
        """
        return Front(list(map(change, self._models)), self._scores, self._rows)

    def pick(self, by: str | None = None) -> Model:
        """Choose one model.

        Parameters
        ----------
        by
            A numeric column of `to_frame`, such as `"description_length"`, `"aic"`, `"bic"`, `"loss"`,
            `"train_nmse"` or, after `validate`, `"validation_nmse"`. The default, also called `"auto"`, is
            the description length. For `approximate` it is `"excess"`, the amount by which the error exceeds
            the one asked for.

            `"simplest"` takes the shortest model whose cross-validated loss is within one standard error of the
            best, and never a longer one than the default. The standard error is that of at most 300 rows. It
            needs the training rows, which a front that was loaded or unpickled lacks.

        Returns
        -------
        Model
            The model with the least value in that column, or the simpler one in a tie.
        """
        if not self:
            raise ValueError("The front is empty: no model was finite on the training rows.")
        if by == "simplest":
            return self._simplest()
        if by in (None, "auto"):
            by = "excess" if "excess" in self._scores[0] else "description_length"
        if by == "validation_nmse" and by not in self._scores[0]:
            raise ValueError("There is no validation error yet: use front.validate(X, y).pick(...).")
        check_choice("criterion", by, [*self._scores[0], "simplest"])
        return self._models[int(np.argmin([row[by] for row in self._scores]))]

    def _simplest(self) -> Model:
        if self._rows is None:
            raise ValueError(
                '"simplest" needs the training rows, which a stored front lacks. '
                'Use Front.from_models(front, X, y).pick("simplest"), or search with pick="simplest".'
            )
        best, task = self.pick(), unmerged(self._rows)
        models = [
            *sorted((model for model in self if model.length < best.length), key=lambda m: m.length),
            best,
        ]
        with np.errstate(all="ignore"):
            return models[first_within_one_error([model.tree_on(task.table) for model in models], task)]

    def alternatives(self, model: Model | None = None, count: int = 3) -> "Front":
        """Choose a few models that show the range of the front beside a given one.

        Together with it, they follow the front's error against length as closely as so few can.

        Parameters
        ----------
        model
            The model beside which they stand. The default is that of `pick`.
        count
            The most models to choose. Only one of them may be longer than `model`, or a third if that is
            more.

        Returns
        -------
        Front
            The chosen models, without `model` itself.
        """
        check_count("count", count, 0)
        model = self.pick() if model is None else model
        # A number alone says nothing of the inputs.
        others = [i for i, other in enumerate(self) if other != model and other.variables]
        shown = [i for i, other in enumerate(self) if other == model]
        lengths = np.array([other.length for other in self])
        errors = np.log(
            np.clip([row.get("train_nmse", row.get("max_error")) for row in self._scores], _EXACT, 1.0)
        )
        limits = np.arange(1, lengths.max(initial=0) + 1)

        def area(steps: list[int]) -> float:
            """Under the least error within each length, on logarithmic axes."""
            least = np.where(lengths[steps, None] <= limits, errors[steps, None], 0.0).min(axis=0)
            return float(np.sum(least / limits))

        chosen: list[int] = []
        while others and len(chosen) < count:
            chosen.append(min(others, key=lambda i: area([*shown, *chosen, i])))
            others.remove(chosen[-1])
            # Beyond a good pick, what the error gains is mostly noise.
            if sum(lengths[chosen] > model.length) >= max(count // 3, 1):
                others = [i for i in others if lengths[i] <= model.length]
        chosen.sort()
        return Front([self[i] for i in chosen], [self._scores[i] for i in chosen], self._rows)

    def to_frame(self) -> "pd.DataFrame":
        """Tabulate the models, with every figure computed from the formula as it is printed.

        Returns
        -------
        DataFrame
            A row for each model, with its `length`, any other measure of complexity, its number of
            `parameters`, its `train_nmse` as in `Model.nmse`, its mean `loss`, the information criteria `aic`
            and `bic`, its `description_length` in nats, and its `formula`. With `sigma` there is also a
            `reduced_chi_squared`, and for counts a `reduced_deviance`, which are about 1 for the true
            formula.
        """
        import pandas as pd

        frame = pd.DataFrame(list(self._scores))
        first = [name for name in frame if name not in CRITERIA[:3]]
        return frame[first + [name for name in frame if name not in first]].assign(
            formula=[str(model) for model in self]
        )

    def save(self, path: PathLike) -> None:
        """Write the models and their scores to a JSON file, without the training rows.

        Parameters
        ----------
        path
            As for `Model.save`.
        """
        write_document(path, FORMAT, VERSION, {"models": self._to_json()}, indent=1)

    def _to_json(self) -> list[Json]:
        # JSON has no infinity.
        scores = [
            {name: value if math.isfinite(value) else None for name, value in row.items()}
            for row in self._scores
        ]
        return [write_model(model) | {"scores": row} for model, row in zip(self, scores, strict=True)]

    @classmethod
    def load(cls, path: PathLike) -> "Front":
        """Read a front that `save` has written.

        Parameters
        ----------
        path
            As for `Model.load`.
        """
        document = read_document(path, FORMAT, VERSION)
        with damaged(path):
            entries = document["models"]
            names = list(entries[0]["scores"]) if entries else []
            scores = [
                {n: math.inf if (v := entry["scores"][n]) is None else v + 0 for n in names}
                for entry in entries
            ]
            return cls([read_model(Model, entry) for entry in entries], scores)

    @overload
    def __getitem__(self, index: int) -> Model: ...
    @overload
    def __getitem__(self, index: slice) -> "Front": ...
    def __getitem__(self, index: int | slice) -> "Model | Front":
        return (
            Front(self._models[index], self._scores[index], self._rows)
            if isinstance(index, slice)
            else self._models[index]
        )

    def __iter__(self) -> Iterator[Model]:
        return iter(self._models)

    def __len__(self) -> int:
        return len(self._models)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Front) and (self._models, self._scores) == (other._models, other._scores)

    def __repr__(self) -> str:
        frame = self.to_frame()
        if frame.empty:
            return "Front([])"
        shown = frame.drop(columns=["formula", "aic", "bic"], errors="ignore")
        # Formulas differ by a few nats, however many they have in all.
        formats = {"description_length": "{:.1f}".format}
        figures = shown.to_string(float_format="{:.4g}".format, formatters=formats).splitlines()
        return "\n".join(
            f"{row}  {text}" for row, text in zip(figures, ["formula", *frame["formula"]], strict=True)
        )

    def _repr_html_(self) -> str:
        return self.to_frame().to_html(float_format="{:.4g}".format, classes="tex2jax_ignore mathjax_ignore")


def front_of_formulas(formulas: Iterable[Sequence[Node]], task: Task, complexity: Complexity) -> Front:
    """The front of a search's formulas, with their weights and scaling terms merged."""
    simplifier, candidates = Simplifier(task), []
    for formula in formulas:
        with suppress(ValueError):  # past a formula's limits
            candidates.append(simplifier.fold(formula, 0))
    return front_of([c for c in candidates if task.keeps_constraints(c.tree)], task, complexity)


class Dominance:
    """Tells whether one candidate is another's equal or better in misfit and in every measure of complexity."""

    def __init__(self, task: Task, complexity: Complexity) -> None:
        measures = find_measures(complexity, task.table)

        @cache
        def objectives(candidate: Candidate) -> list[float]:
            tree = Individual(candidate.tree)
            return [max(candidate.misfit, task.floor(tree)), *(measure(tree) for measure in measures)]

        self._objectives = objectives

    def __call__(self, one: Candidate, other: Candidate) -> bool:
        return one != other and all(map(le, self._objectives(one), self._objectives(other)))


class _Entry(NamedTuple):
    complexities: tuple[float, ...]
    misfit: float
    candidate: Candidate
    model: Model


def _entries(candidates: Iterable[Candidate], task: Task, measures: Iterable[Measure]) -> list[_Entry]:
    """Simplest first."""
    entries = []
    for candidate in candidates:
        if candidate.score < math.inf:
            model = model_of(candidate.tree, task)
            complexities = tuple(measure(Individual(model.nodes)) for measure in measures)
            entries.append(
                _Entry(complexities, max(candidate.misfit, task.floor(candidate.tree)), candidate, model)
            )
    return sorted(entries, key=_order)


def _order(entry: _Entry) -> tuple[tuple[float, ...], float, float]:
    return entry.complexities, entry.misfit, entry.candidate.score


def _undominated(entries: list[_Entry]) -> list[_Entry]:
    objectives = np.array([(*entry.complexities, entry.misfit) for entry in entries], dtype=float)
    ranks = pareto_ranks(-objectives, True) if entries else ()
    return [entry for entry, rank in zip(entries, ranks, strict=True) if rank == 0]


def front_of(candidates: Iterable[Candidate], task: Task, complexity: Complexity) -> Front:
    """Of candidates that were judged on this task, those that no other dominates, with their final scores."""
    entries = _undominated(_entries(candidates, task, find_measures(complexity, task.table)))
    with np.errstate(all="ignore"):
        return front_of_scored(
            with_final_scores([entry.candidate for entry in entries], task), task, complexity
        )


def front_of_scored(
    candidates: Iterable[Candidate],
    task: Task,
    complexity: Complexity,
    least_squares: Iterable[Candidate] = (),
) -> Front:
    """The same for candidates that have their final scores.

    Those that were fitted by `least_squares`, under another noise, join where they have clearly less squared error.
    """
    measures = find_measures(complexity, task.table)
    names = [getattr(measure, "__name__", f"complexity_{i}") for i, measure in enumerate(measures)]
    kept = [
        (entry, _figures(entry, names, task)) for entry in _undominated(_entries(candidates, task, measures))
    ]
    bars = [(entry.complexities, CLEARLY_LESS * row["train_nmse"]) for entry, row in kept]
    others = [(entry, _figures(entry, names, task)) for entry in _entries(least_squares, task, measures)]
    for entry, row in sorted(others, key=lambda pair: (pair[0].complexities, pair[1]["train_nmse"])):
        if all(row["train_nmse"] < bar for sizes, bar in bars if all(map(le, sizes, entry.complexities))):
            kept.append((entry, row))
            bars.append((entry.complexities, row["train_nmse"]))
    kept.sort(key=lambda pair: _order(pair[0]))
    return Front([entry.model for entry, _ in kept], [row for _, row in kept], kept_rows(task))


def kept_rows(task: Task) -> Task:
    """The sample that a result keeps, without its cached blocks."""
    for_levels = (_KEPT_FOR_EACH_LEVEL * len(category.levels) for category in task.table.categories)
    return replace(task.sample(max([_KEPT_ROWS, *for_levels])))


def _goodness_of_fit(entry: _Entry, predictions: np.ndarray, parameters: int, task: Task) -> dict[str, float]:
    """With known errors or counts, a figure for each degree of freedom, which is about 1 for the true formula."""
    data, sigma = task.data, task.table.sigma
    if not (data.known_misfit and task.likelihood.may_exceed):
        return {}
    mean = entry.misfit / data.known_misfit
    if sigma is not None and task.likelihood.name != "squared_error":  # whose misfit is no sum of squares
        mean = float(np.mean(((task.table.y - predictions) / sigma) ** 2))
    reduced = mean * data.count / (data.count - parameters) if data.count > parameters else math.inf
    return {"reduced_deviance" if sigma is None else "reduced_chi_squared": reduced}


def _figures(entry: _Entry, measures: Iterable[str], task: Task) -> dict[str, float]:
    tree = entry.candidate.tree
    predictions, parameters = task.predict(tree), count_free_parameters(tree, task.table)
    # The size of the noise is one more parameter, unless it is known.
    fitted = parameters + (not task.data.known_misfit)
    deviance = 2 * task.data.nats(entry.misfit, at_its_word=True)
    return {
        "length": entry.model.length,
        **dict(zip(measures, entry.complexities, strict=True)),
        "parameters": parameters,
        "train_nmse": task.table.nmse(task.likelihood.mean_of(predictions)),
        "loss": task.data.reported_loss(predictions),
        **_goodness_of_fit(entry, predictions, parameters, task),
        "aic": deviance + 2 * fitted,
        "bic": deviance + math.log(task.table.count) * fitted,
        "description_length": entry.candidate.score,
    }
