"""The models that trade accuracy against complexity."""

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, overload

import numpy as np

from ..complexity.lookup import Complexity, find_measures
from ..engine.dominance import pareto_ranks
from ..runtime.checks import check_choice
from ..fitting.conls import CoNLS
from ..data.tables import Table, make_table
from ..trees.evaluation import evaluate
from ..trees.nodes import Constant, Tree
from ..trees.stock import Translator
from ..fitting.criterion import count_parameters, description_length, error_cost, rounding_floor
from ..rewriting.folding import folded_forms
from .model import Model, model_of_tree, scaled_model
from ..runtime.storage import PathLike, damaged, read_document, write_document

if TYPE_CHECKING:
    import pandas as pd

FORMAT, VERSION = "front", 1
CRITERIA = ("description_length", "aic", "bic", "train_nmse", "validation_nmse")


class Front(Sequence[Model]):
    """A sequence of models, simplest first, none of which another beats on both counts.

    Every figure in its table is computed from the model as printed. Algorithms return one as
    `logbook.front`; `from_population`, `from_models` and `load` make others.
    """

    def __init__(self, models: Sequence[Model], scores: Sequence[dict[str, float]]) -> None:
        self._models, self._scores = tuple(models), tuple(scores)

    @classmethod
    def from_population(
        cls,
        population: Iterable[Tree],
        pset: Any,
        X: Any,
        y: Any,
        *,
        complexity: Complexity = "length",
        sample_weight: Any = None,
        linear_scaling: bool = True,
    ) -> "Front":
        """The front of any trees, such as a population or a hall of fame."""
        translator = Translator(pset)
        table = make_table(X, y, sample_weight, translator.names, positional=not translator.ours)
        models = []
        for tree in map(translator, population):
            with suppress(ValueError):  # past a formula's limits
                models.append(folded(scaled_model(tree, table, linear_scaling), table))
        return front_of_models(models, table, complexity)

    @classmethod
    def from_models(
        cls,
        models: Iterable[Model],
        X: Any,
        y: Any,
        *,
        complexity: Complexity = "length",
        sample_weight: Any = None,
    ) -> "Front":
        """The front of any models, such as those of several runs."""
        table = make_table(X, y, sample_weight)
        return front_of_models([model._on(table) for model in models], table, complexity)

    def validate(self, X: Any, y: Any, sample_weight: Any = None) -> "Front":
        """The same front with a `validation_nmse` on these rows."""
        errors = [model.nmse(X, y, sample_weight) for model in self]
        return Front(
            self._models, [row | {"validation_nmse": e} for row, e in zip(self._scores, errors, strict=True)]
        )

    def pick(self, by: str | None = None) -> Model:
        """The model with the least of a column of the table; the simpler one on a tie.

        The default is "description_length". For FFX it is "bic": its bases come from a fixed
        list, so a model's cost is its coefficients and not its text.
        """
        if not self:
            raise ValueError("The front is empty: no model was finite on the training rows.")
        by = by or ("bic" if "bases" in self._scores[0] else "description_length")
        if by == "validation_nmse" and by not in self._scores[0]:
            raise ValueError("There is no validation error yet: use front.validate(X, y).pick(...).")
        check_choice("criterion", by, self._scores[0])
        return self._models[int(np.argmin([row[by] for row in self._scores]))]

    def to_frame(self) -> "pd.DataFrame":
        import pandas as pd

        frame = pd.DataFrame(list(self._scores))
        first = [name for name in frame if name not in CRITERIA[:3]]
        return frame[first + [name for name in frame if name not in first]].assign(
            formula=[str(model) for model in self]
        )

    def save(self, path: PathLike) -> None:
        """Write versioned JSON, atomically."""
        write_document(path, FORMAT, VERSION, {"models": self._to_json()}, indent=1)

    def _to_json(self) -> list[dict[str, Any]]:
        # JSON has no infinity.
        scores = [
            {name: value if math.isfinite(value) else None for name, value in row.items()}
            for row in self._scores
        ]
        return [model._to_json() | {"scores": row} for model, row in zip(self, scores, strict=True)]

    @classmethod
    def load(cls, path: PathLike) -> "Front":
        document = read_document(path, FORMAT, VERSION)
        with damaged(path):
            entries = document["models"]
            names = list(entries[0]["scores"]) if entries else []
            scores = [
                {n: math.inf if (v := entry["scores"][n]) is None else v + 0 for n in names}
                for entry in entries
            ]
            return cls([Model._from_json(entry) for entry in entries], scores)

    @overload
    def __getitem__(self, index: int) -> Model: ...
    @overload
    def __getitem__(self, index: slice) -> "Front": ...
    def __getitem__(self, index: int | slice) -> "Model | Front":
        return (
            Front(self._models[index], self._scores[index])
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
        figures = (
            frame.drop(columns=["formula", "aic", "bic"]).to_string(float_format="{:.4g}".format).splitlines()
        )
        return "\n".join(
            f"{row}  {text}" for row, text in zip(figures, ["formula", *frame["formula"]], strict=True)
        )

    def _repr_html_(self) -> str:
        return self.to_frame().to_html(float_format="{:.4g}".format, classes="tex2jax_ignore mathjax_ignore")


def folded(model: Model, table: Table) -> Model:
    """The model with its weights and scaling terms merged, where that loses nothing."""
    sample = table.take(np.arange(0, len(table.y), len(table.y) // 5000 + 1))
    values = evaluate(model.nodes, sample.X.T, len(sample.y))
    for form in folded_forms(model.nodes, ())[:2]:
        with np.errstate(all="ignore"):
            change = (
                np.abs(evaluate(form, sample.X.T, len(sample.y)) - values).max() / sample.target_moments()[1]
            )
        if len(form) < model.length and change < 1e-13 + 1e-9 * sample.nmse(values) ** 0.5:
            return model._with(form)
    return model


def front_of_trees(trees: Iterable[Tree], conls: CoNLS, complexity: Complexity) -> Front:
    models, table = [], conls._data.table
    for tree in trees:
        with suppress(ValueError):  # past a formula's limits
            models.append(folded(model_of_tree(tree, conls), table))
    return front_of_models(models, table, complexity)


def mean_model(table: Table) -> Model:
    return Model([Constant(table.target_moments()[0])], table.names)


def front_of_models(models: Sequence[Model], table: Table, complexity: Complexity) -> Front:
    """`models` have the table's columns."""
    measures = {
        getattr(m, "__name__", f"complexity_{i}"): m for i, m in enumerate(find_measures(complexity, table))
    }
    rows, floor = len(table.y), rounding_floor(table)
    # With the log of the target's deviation, the criteria are the usual Gaussian ones.
    base = rows * (math.log(table.target_moments()[1]) + 0.5 * math.log(2 * math.pi * math.e))
    entries = []
    for model in models:
        nmse, parameters = table.nmse(evaluate(model.nodes, table.X.T, rows)), count_parameters(model.nodes)
        if nmse < math.inf:
            misfit = base + float(error_cost(nmse, rows, floor))
            scores = {
                "length": model.length,
                **{name: measure(model) for name, measure in measures.items()},
                "parameters": parameters,
                "train_nmse": nmse,
                "aic": 2 * misfit + 2 * (parameters + 1),
                "bic": 2 * misfit + math.log(rows) * (parameters + 1),
                "description_length": base
                + description_length(model.nodes, nmse, rows, len(table.names), floor),
            }
            entries.append(([*(scores[name] for name in measures), max(nmse, floor)], model, scores))
    entries.sort(key=lambda entry: (entry[0], entry[2]["description_length"]))
    ranks: Any = (
        pareto_ranks(-np.array([point for point, _, _ in entries], dtype=float), True) if entries else []
    )
    kept = [entry for entry, rank in zip(entries, ranks, strict=True) if rank == 0]
    return Front([model for _, model, _ in kept], [scores for _, _, scores in kept])
