"""A formula: the result of a search, or one that you typed."""

import re
import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING, TypeAlias

import numpy as np
import sympy
from deap import base
from numpy.typing import ArrayLike

from ..data.tables import Table, TableLike, by_position, column_names, make_table, pick_columns, split_columns
from ..fitting.known_forms import best_fit, free_numbers
from ..fitting.likelihoods import Likelihood, Loss, likelihood_from_json
from ..fitting.regression import Form, Regression
from ..fitting.task import Task
from ..rewriting.differentiation import differentiate
from ..rewriting.simplification import Simplification, simplify
from ..rewriting.symbolic import to_sympy
from ..runtime.checks import check_choice, check_range
from ..runtime.storage import Json, PathLike, damaged, read_document, write_document
from ..trees.conversion import tree_for
from ..trees.evaluation import evaluate
from ..trees.functions import BUILT_IN
from ..trees.individuals import Individual
from ..trees.nodes import Column, Node, PrimitiveSet, Tree, Variable, subtree_end
from ..trees.parsing import parse
from ..trees.stock import Translator
from ..trees.text import as_written, format_tree
from . import impacts
from .fit import Fit
from .stored_functions import read_function, write_function

if TYPE_CHECKING:
    import pandas as pd

FORMAT, VERSION = "model", 2
Ranges: TypeAlias = Mapping[str, tuple[float, float]]
_LEAST_SQUARES = Likelihood()


class Model:
    """An immutable formula. Make one with `parse`, `from_individual` or `load`.

    `str(model)` is text that `parse` reads back exactly; `f"{model:.3}"` rounds for display.

    Attributes
    ----------
    variables
        The columns that the formula uses.
    columns
        All columns that it was made for, in the order of an array's columns.
    ranges
        The (lowest, highest) training value of each variable, where known.
    length
        The number of nodes as printed: `2*x` has three.
    loss
        The noise that it was fitted under, which `refit`, `simplify` and the plots follow.
    simplification
        On the result of `simplify`, a report of what changed and what that cost.

    Examples
    --------
    >>> model = Model.parse("2*`flow rate`^2 + 1")
    >>> model.predict({"flow rate": [3]})
    array([19.])
    """

    def __init__(
        self,
        nodes: Sequence[Node],
        columns: Sequence[str],
        ranges: Ranges | None = None,
        ordered: bool = True,
        likelihood: Likelihood = _LEAST_SQUARES,
    ) -> None:
        self.columns = tuple(columns)
        self.nodes = tuple(
            Variable(Column(i := node.column.position, self.columns[i], self.columns[i]))
            if isinstance(node, Variable)
            else node
            for node in as_written(nodes)
        )
        self._positions = sorted({node.column.position for node in self.nodes if isinstance(node, Variable)})
        self.variables = tuple(self.columns[i] for i in self._positions)
        self.ranges = {name: ranges[name] for name in self.variables if ranges and name in ranges}
        self.length = len(self.nodes)
        self.simplification: Simplification | None = None
        self.loss = likelihood.name
        self._ordered, self._likelihood = ordered, likelihood

    @classmethod
    def parse(cls, text: str, columns: Iterable[object] | None = None) -> "Model":
        """Read infix text. Powers are `**` or `^`, and any name can stand in `backticks`.

        With `columns`, other names are errors, and `predict` takes arrays in that order.
        """
        known = () if columns is None else column_names(columns)
        nodes, names = parse(text, known, closed=columns is not None)
        return cls(nodes, names, ordered=columns is not None)

    @classmethod
    def from_individual(
        cls,
        individual: Tree,
        pset: PrimitiveSet,
        X: "TableLike | None" = None,
        y: ArrayLike | None = None,
        *,
        sample_weight: ArrayLike | None = None,
        loss: Loss = "squared_error",
        sigma: ArrayLike | None = None,
        linear_scaling: bool = True,
    ) -> "Model":
        """The model of a tree: given rows, `scale * tree + offset` as `CoNLS` judges it."""
        translator = Translator(pset)
        if X is None:
            return cls(translator(individual), translator.names)
        task = Task(make_table(X, y, sample_weight, translator.names, not translator.ours, sigma), loss)
        tree = translator(individual)
        return model_of(task.with_scaling(tree) if linear_scaling else tree, task)

    def to_individual(self, toolbox: "base.Toolbox | PrimitiveSet") -> Tree:
        """A DEAP individual for a toolbox from `make_toolbox`, or for a primitive set.

        For a class of your own, pass the result on: `creator.Individual(model.to_individual(pset))`.
        """
        weights = getattr(getattr(toolbox, "evaluate", None), "weights", (1.0,))
        return Individual(tree_for(self.nodes, getattr(toolbox, "pset", toolbox), self.columns), weights)

    def _inputs(self, X: TableLike) -> tuple[dict[str, np.ndarray], int]:
        raw, named = split_columns(X)
        if not raw:
            raise ValueError("The data is empty: X has no columns.")
        if not named and (self._ordered or len(raw) == len(self.variables) == 1):
            raw = by_position(raw, self.columns)
        elif not named and not all(re.fullmatch(r"x\d+", name) for name in self.variables):
            raise ValueError(
                "An array does not say which column is which: pass a DataFrame or dict, or give parse the columns."
            )
        columns = pick_columns(raw, self.variables)
        return dict(zip(self.variables, columns, strict=True)), len(
            columns[0] if columns else next(iter(raw.values()))
        )

    def _table(
        self, X: TableLike, y: ArrayLike | None, sample_weight: ArrayLike | None = None, sigma: ArrayLike | None = None
    ) -> Table:
        """A table with all of `columns`, where those that the formula does not use are zeros."""
        inputs, rows = self._inputs(X)
        columns = {name: inputs.get(name, np.zeros(rows)) for name in self.columns or ("",)}
        return make_table(columns, y, sample_weight, sigma=sigma)

    def _loss_for(self, loss: Loss | None, table: Table) -> Loss:
        """The model's own noise, unless the caller names another or gives each row's."""
        if loss is not None:
            return loss
        return self._likelihood if table.sigma is None else "squared_error"

    def _with(self, nodes: Sequence[Node], task: Task | None = None) -> "Model":
        ranges, likelihood = (_ranges_of(task.table), task.likelihood) if task else (self.ranges, self._likelihood)
        return Model(nodes, self.columns, ranges, self._ordered, likelihood)

    def _tree_on(self, table: Table) -> list[Node]:
        """The same formula, with the table's columns."""
        pick_columns(dict.fromkeys(table.names, ()), self.variables)
        columns = {name: Variable(Column(table.names.index(name), name, name)) for name in self.variables}
        return [columns[node.column.name] if isinstance(node, Variable) else node for node in self.nodes]

    def predict(self, X: TableLike) -> np.ndarray:
        """The formula's value on each row: NaN outside its domain, infinite at a pole."""
        inputs, rows = self._inputs(X)
        return evaluate(self.nodes, dict(zip(self._positions, inputs.values(), strict=True)), rows)

    def nmse(self, X: TableLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """Mean squared error over the variance of y; infinite if a prediction is not finite."""
        inputs, rows = self._inputs(X)
        table = make_table(inputs or np.zeros(rows), y, sample_weight)
        return table.nmse(
            evaluate(self.nodes, dict(zip(self._positions, table.X.T, strict=False)), len(table.y))
        )

    def simplify(
        self,
        X: "TableLike | None" = None,
        y: ArrayLike | None = None,
        *,
        sample_weight: ArrayLike | None = None,
        loss: Loss | None = None,
        sigma: ArrayLike | None = None,
        prune: bool = True,
        snap: bool = True,
        tolerance: float = 1e-12,
        timeout: float = 10.0,
    ) -> "Model":
        """The shortest form found that computes the same values.

        Given rows, the numbers are refitted too. Subtrees are then pruned, and numbers snapped to
        0, small integers, fractions and multiples of pi, where the gain in simplicity outweighs
        the loss in fit by description length. An NMSE below `tolerance` counts as no loss, and
        the default `loss` is the model's own.
        After `timeout` seconds it warns, and returns the best form so far.

        >>> str(Model.parse("2*(3*x + 1) - 2").simplify())
        '6*x'
        """
        check_range("tolerance", tolerance, 0)
        check_range("timeout", timeout, 0, above_low=True)
        task = None
        if X is not None:
            table = self._table(X, y, sample_weight, sigma)
            # The poles of a formula that the user brings are the user's business.
            task = Task(table, self._loss_for(loss, table), charges_poles=False, tolerance=tolerance)
        ranges = self.ranges if task is None else _ranges_of(task.table)
        nodes, report = simplify(self.nodes, ranges, task, prune, snap, timeout)
        if report.warning:
            warnings.warn(report.warning, stacklevel=2)
        model = self._with(nodes, task)
        model.simplification = report
        return model

    def refit(
        self,
        X: TableLike,
        y: ArrayLike,
        *,
        sample_weight: ArrayLike | None = None,
        loss: Loss | None = None,
        sigma: ArrayLike | None = None,
        restarts: int = 0,
        seed: int = 0,
    ) -> "Fit[Model]":
        """Fit the numbers, as c0, c1, ..., and give their uncertainties as `fit_formula` does.

        Whole exponents and pi stay, as do whole numbers that the other numbers make redundant.
        The default `loss` is the model's own.
        """
        table = self._table(X, y, sample_weight, sigma)
        prefix = "c"
        while any(name.startswith(prefix) and name[len(prefix) :].isdigit() for name in self.columns):
            prefix += "c"
        with np.errstate(all="ignore"):
            slots = {position: k for k, position in enumerate(free_numbers(self.nodes, table))}
            regression = Regression(Form(self.nodes, slots), table, self._loss_for(loss, table))
            start = np.array([self.nodes[position].number for position in slots])
            regression, best, converged = best_fit(regression, start, np.zeros(len(slots), bool), restarts, seed)
            names = [f"{prefix}{k}" for k in slots.values()]
            shown = [Variable(Column(0, names[slots[i]], "")) if i in slots else n for i, n in enumerate(self.nodes)]
            fitted = self._with(regression.form.with_values(best), Task(table, regression.data.loss))
            return Fit(regression, names, best, {}, converged, fitted, format_tree(shown))

    def variable_impacts(
        self, X: TableLike, y: ArrayLike, *, sample_weight: ArrayLike | None = None, replacement: str = "median"
    ) -> "pd.Series":
        """The loss in R² when a variable is replaced by its "median" or "mean", or by a "shuffle"."""
        import pandas as pd

        check_choice("replacement", replacement, ("median", "mean", "shuffle"))
        table = self._table(X, y, sample_weight)
        values = [impacts.variable_impact(self.nodes, table, i, replacement) for i in self._positions]
        return pd.Series(values, list(self.variables), float, "impact").sort_values(ascending=False)

    def node_impacts(self, X: TableLike, y: ArrayLike, *, sample_weight: ArrayLike | None = None) -> "pd.DataFrame":
        """For each node in prefix order, the loss in R² when its subtree is replaced by a number."""
        import pandas as pd

        frame = pd.DataFrame(
            impacts.node_impacts(self.nodes, self._table(X, y, sample_weight)),
            columns=["impact", "replacement"],
        )
        frame.insert(
            0,
            "subtree",
            [format_tree(self.nodes[i : subtree_end(self.nodes, i)]) for i in range(self.length)],
        )
        return frame

    def derivative(self, variable: str) -> "Model":
        """The partial derivative, as a model.

        >>> str(Model.parse("x**3*y").derivative("x"))
        '3*x**2*y'
        """
        check_choice("column", variable, self.columns)
        return self._with(differentiate(self.nodes, self.columns.index(variable)))

    def to_sympy(self) -> sympy.Expr:
        """The formula with a plain `Symbol` for each variable, and nothing rewritten by sympy."""
        return to_sympy(self.nodes, {name: sympy.Symbol(name) for name in self.variables})

    def to_latex(self, digits: int | None = None) -> str:
        """LaTeX for math mode, with every digit unless `digits` rounds them."""
        from .exports.latex import to_latex

        return to_latex(self.nodes, self.variables, digits)

    def to_numpy(self, name: str = "model") -> str:
        """The source of a Python function that takes `variables` in order and needs only NumPy."""
        from .exports.python import to_python

        return to_python(self.nodes, self.variables, name)

    def to_c(self, name: str = "model") -> str:
        """The source of a C99 function that takes `variables` in order."""
        from .exports.c import to_c

        return to_c(self.nodes, self.variables, name)

    def to_spreadsheet(self, cells: Mapping[str, str] | None = None) -> str:
        """A spreadsheet formula. `cells` maps names to cells; by default `columns` are A2, B2, ..."""
        from .exports.spreadsheet import to_spreadsheet

        return to_spreadsheet(self.nodes, self.columns, cells)

    def save(self, path: PathLike) -> None:
        """Write versioned JSON, atomically."""
        write_document(path, FORMAT, VERSION, self._to_json(), indent=1)

    @classmethod
    def load(cls, path: PathLike) -> "Model":
        document = read_document(path, FORMAT, VERSION)
        with damaged(path):
            return cls._from_json(document)

    def _to_json(self) -> Json:
        own = {
            node.name: write_function(node.function)
            for node in self.nodes
            if node.arity and node.name not in BUILT_IN
        }
        return {
            "formula": str(self),
            "columns": self.columns,
            "ordered": self._ordered,
            "ranges": self.ranges,
            "functions": own,
            "noise": self._likelihood.to_json(),
        }

    @classmethod
    def _from_json(cls, entry: Json) -> "Model":
        columns = column_names(entry["columns"].copy())
        functions = {name: read_function(name, definition) for name, definition in entry["functions"].items()}
        ranges = {name: (float(low), float(high)) for name, (low, high) in entry["ranges"].items()}
        nodes = parse(entry["formula"], columns, True, functions)[0]
        likelihood = likelihood_from_json(entry.get("noise", {"loss": "squared_error"}))  # version 1 has none
        return cls(nodes, columns, ranges, bool(entry["ordered"]), likelihood)

    def __str__(self) -> str:
        return format_tree(self.nodes, spell_pi="pi" not in self.columns)

    def __format__(self, specification: str) -> str:
        if match := re.fullmatch(r"\.([0-9]+)g?", specification):
            return format_tree(self.nodes, int(match[1]), "pi" not in self.columns)
        return format(str(self), specification)

    def __repr__(self) -> str:
        return f"Model({str(self)!r})"

    def _repr_latex_(self) -> str:
        return f"$\\displaystyle {self.to_latex()}$"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Model) and self._identity() == other._identity()

    def __hash__(self) -> int:
        return hash(self._identity())

    def _identity(self) -> tuple[str | Node, ...]:
        return tuple(node.column.name if isinstance(node, Variable) else node for node in self.nodes)


def _ranges_of(table: Table) -> dict[str, tuple[float, float]]:
    return {name: (low, high) for name, (low, high) in zip(table.names, table.box.tolist(), strict=True)}


def model_of(tree: Sequence[Node], task: Task) -> Model:
    """The one way from a search's formula to a `Model`."""
    return Model(tree, task.table.names, _ranges_of(task.table), likelihood=task.likelihood)
