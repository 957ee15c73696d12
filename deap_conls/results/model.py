"""A formula: the result of a search, or one that you typed."""

import math
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import reduce
from typing import TYPE_CHECKING

import numpy as np
import sympy
from deap import base
from numpy.typing import ArrayLike, DTypeLike

from ..data.derived import (
    is_measured,
    source_of,
)
from ..data.schema import ranges_of
from ..data.tables import (
    TableLike,
    column_names,
    make_table,
)
from ..fitting.likelihoods import Loss
from ..fitting.programs.runner import check_reading
from ..fitting.task import Task
from ..inference import impacts
from ..inference.uncertainty import Uncertainty, typical_value
from ..knowledge.statement import Knowledge
from ..knowledge.units import Units
from ..rewriting.definitions import abbreviated, written_out
from ..rewriting.differentiation import differentiate
from ..rewriting.simplification import Simplification, simplify
from ..rewriting.symbolic import to_sympy
from ..rewriting.sympy_inputs import input_as_sympy, read_sympy
from ..runtime.checks import check_choice, check_range
from ..runtime.storage import PathLike, damaged, read_document, write_document
from ..trees.conversion import tree_for
from ..trees.individuals import Individual
from ..trees.nodes import Constant, Node, PrimitiveSet, Tree, Variable, subtree_end
from ..trees.parsing import parse
from ..trees.stock import PrimitiveSets, Translator
from ..trees.text import format_tree
from .fit import Fit
from .formula import Formula
from .refit import refit_on
from .rounding import digits_needed
from .storage.models import read_model, write_model

if TYPE_CHECKING:
    import pandas as pd

    from .exports.autodiff import Array

FORMAT, VERSION = "model", 4


class Model(Formula):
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

    @property
    def simplification(self) -> Simplification | None:
        return self.training.simplification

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
        pset: PrimitiveSets,
        X: "TableLike | None" = None,
        y: ArrayLike | None = None,
        *,
        sample_weight: ArrayLike | None = None,
        loss: Loss = "squared_error",
        sigma: ArrayLike | None = None,
        linear_scaling: bool | None = None,
    ) -> "Model":
        """The model of a tree as `CoNLS` judges it. Given rows, that of our own sets is `scale * tree + offset`.

        On a set of your own, the functions that you declared are written out, and so are ADFs.
        """
        translator = Translator(pset)
        if X is None:
            return cls(formula_of(individual, translator), translator.names)
        task = Task(make_table(X, y, sample_weight, translator.names, not translator.ours, sigma), loss)
        formula = formula_of(individual, translator, task, linear_scaling)
        check_reading(individual, pset, translator, task.table.X)
        return model_of(formula, task)

    @classmethod
    def from_sympy(cls, expression: sympy.Expr, columns: Iterable[object] | None = None) -> "Model":
        """The model of a sympy expression, whose symbols are the variables. `columns` is as for `parse`.

        >>> x = sympy.Symbol("x")
        >>> str(Model.from_sympy(3 * sympy.exp(-x / 2) / (1 + x)))
        '3*exp(-x/2)/(1 + x)'
        """
        if not isinstance(expression, sympy.Expr):
            raise TypeError(
                f"Expected a sympy expression, not {type(expression).__name__}. For text, use Model.parse."
            )
        known = () if columns is None else column_names(columns)
        nodes, names = read_sympy(expression, known, closed=columns is not None)
        return cls(nodes, names, ordered=columns is not None)

    def _sympy_(self) -> sympy.Expr:
        return self.to_sympy()

    def to_individual(self, toolbox: "base.Toolbox | PrimitiveSet") -> Tree:
        """A DEAP individual for a toolbox from `make_toolbox`, or for a primitive set.

        For a class of your own, pass the result on: `creator.Individual(model.to_individual(pset))`.
        """
        weights = getattr(getattr(toolbox, "evaluate", None), "weights", None)
        pset, tree = getattr(toolbox, "pset", toolbox), list(self.nodes)
        if not (translator := Translator(pset)).ours:
            tree = abbreviated(tree, (operator.function for operator in translator.operators.values()))
        return Individual(tree_for(tree, pset, self.columns), weights)

    def predict_interval(
        self, X: TableLike, level: float = 0.9, *, sigma: ArrayLike | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Lower and upper bounds that hold this share of new measurements, for a model that was fitted or searched.

        After a fit with `sigma`, new rows without their own are like the old ones of a similar prediction.
        """
        uncertainty = self.training.uncertainty
        return uncertainty.prediction_band(self.schema.raw_columns(X), self.predict(X), level, sigma=sigma)

    def population(self) -> "Model":
        """The model of a typical group. Its intervals include the spread between the groups.

        Each constant is the groups' mean, or their median if it keeps its sign and varies by factors.

        >>> str(Model.parse('g{"a": 2, "b": 5}*x').population())
        '3.5*x'
        """
        by_level = {name.column for name in self.schema.constants_by_level}
        columns = by_level & {self.schema.group} if self.schema.group else by_level
        if not columns:
            return self
        typical: dict[str, Node] = {
            name: Constant(typical_value(name))
            for name in self.schema.constants_by_level
            if name.column in columns
        }
        tree = [typical.get(n.column.name, n) if isinstance(n, Variable) else n for n in self.nodes]
        training = self.training
        return self.with_tree(tree).with_training(
            estimate=training.estimate and reduce(Uncertainty.of_new_level, columns, training.uncertainty),
            knowledge=training.knowledge,
            target=training.target,
            cells=training.cells,
            gap_markers=training.gap_markers,
        )

    def nmse(self, X: TableLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """Mean squared error over the variance of y; infinite if a prediction is not finite."""
        predictions = self.training.likelihood.mean_of(self.predict(X))
        table = make_table(np.arange(len(predictions)), y, sample_weight)
        return table.nmse(predictions[table.X[:, 0].astype(int)])

    def constants_by_level(self) -> "pd.DataFrame":
        """The constants that differ by group or category: a row for each level, and a column for each constant.

        The columns are in the formula's order, and are named as in `f"{model:short}"`.
        """
        import pandas as pd

        names = self.schema.constants_by_level
        several = len({name.column for name in names}) > 1
        columns = {
            short: pd.Series(
                {(name.column, level) if several else level: n for level, n in name.numbers.items()}
            )
            for name, short in names.items()
        }
        return pd.DataFrame(columns).rename_axis(
            ["column", "level"] if several else next((n.column for n in names), None)
        )

    def constant_units(self) -> list[tuple[float, str]]:
        """Each number of the formula, from left to right, with its unit. It needs a search with `units`."""
        said = Knowledge.from_arguments(self.training.knowledge)
        if not (said.units or said.target_unit):
            raise ValueError("This model was made without units, so its constants have none.")
        units = Units(said.units, said.target_unit)
        found = sorted(assignment.units) if (assignment := units.assign(self.nodes)) else []
        exponents = {
            subtree_end(self.nodes, i + 1) for i, node in enumerate(self.nodes) if node.name == "pow"
        }
        return [
            (self.nodes[i].number if self.nodes[i].fixed is False else math.nan, units.text(unit))
            for i, unit in found
            if i not in exponents
        ]

    def _usable_knowledge(self) -> Knowledge:
        """The knowledge about the variables that the formula uses; the others are no inputs of its tables."""
        measured = self.schema.measured.keys()
        said = Knowledge.from_arguments(self.training.knowledge)
        return replace(
            said,
            monotonic={name: sign for name, sign in said.monotonic.items() if name in measured},
            domain={name: span for name, span in said.domain.items() if name in measured},
            known_points=[
                ({n: v for n, v in where.items() if n in measured}, value)
                for where, value in said.known_points
                if measured & where.keys()
            ],
        )

    def simplify(
        self,
        X: "TableLike | None" = None,
        y: ArrayLike | None = None,
        *,
        sample_weight: ArrayLike | None = None,
        loss: Loss | None = None,
        sigma: ArrayLike | None = None,
        censored: ArrayLike | None = None,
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
            table = self.table_of(X, y, sample_weight, sigma, censored)
            # The poles of a formula that the user brings are the user's business.
            task = Task(table, self.loss_for(loss, table), charges_poles=False, tolerance=tolerance)
            task = self._usable_knowledge().applied_to(task, quietly=True)
        schema = self.schema if task is None else replace(self.schema, ranges=ranges_of(task.table))
        nodes, report = simplify(self.nodes, schema.spans(), task, prune, snap, timeout)
        if report.warning:
            warnings.warn(report.warning, stacklevel=2)
        model = self.with_tree(nodes, task)
        if task is not None and model.schema.constants_by_level:
            refitted = refit_on(model, task.table, task.loss).model
            host, (tree,) = task.hosting([refitted.tree_on(task.table)])
            model = refitted if host.keeps_constraints(tree) else model
        training = self.training
        return model.with_training(
            simplification=report,
            knowledge=training.knowledge,
            target=training.target,
            cells=training.cells,
            gap_markers=training.gap_markers,
        )

    def refit(
        self,
        X: TableLike,
        y: ArrayLike,
        *,
        sample_weight: ArrayLike | None = None,
        loss: Loss | None = None,
        sigma: ArrayLike | None = None,
        censored: ArrayLike | None = None,
        restarts: int = 0,
        seed: int = 0,
    ) -> "Fit[Model]":
        """Fit the numbers, as c0, c1, ..., and give their uncertainties as `fit_formula` does.

        Whole exponents and pi stay, as do whole numbers that the other numbers make redundant.
        The default `loss` is the model's own. `sample_weight`, `sigma` and `censored` describe these rows,
        so give them again.
        """
        table = self.table_of(X, y, sample_weight, sigma, censored)
        return refit_on(self, table, self.loss_for(loss, table), restarts, seed)

    def variable_impacts(
        self,
        X: TableLike,
        y: ArrayLike,
        *,
        sample_weight: ArrayLike | None = None,
        replacement: str = "median",
    ) -> "pd.Series":
        """The loss in R² when a variable is replaced by its "median" or "mean", or by a "shuffle"."""
        import pandas as pd

        check_choice("replacement", replacement, ("median", "mean", "shuffle"))
        table = self.table_of(X, y, sample_weight)
        values = [
            impacts.variable_impact(self.nodes, Task(table, self.training.likelihood), name, replacement)
            for name in self.variables
        ]
        return pd.Series(values, list(self.variables), float, "impact").sort_values(ascending=False)

    def node_impacts(
        self, X: TableLike, y: ArrayLike, *, sample_weight: ArrayLike | None = None
    ) -> "pd.DataFrame":
        """For each node in prefix order, the loss in R² when its subtree is replaced by a number."""
        import pandas as pd

        frame = pd.DataFrame(
            impacts.node_impacts(self.nodes, self.table_of(X, y, sample_weight)),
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
        inputs = [name for name in self.schema.inputs if source_of(name) == variable]
        if inputs and not any(map(is_measured, inputs)):
            raise ValueError(f"Column {variable!r} is a category, and has no derivative.")
        return self.with_tree(
            differentiate(self.nodes, {self.schema.inputs[name] for name in inputs if is_measured(name)})
        )

    def to_sympy(self) -> sympy.Expr:
        """The formula with a plain `Symbol` for each variable, and nothing rewritten by sympy."""
        return to_sympy(self.nodes, {name: input_as_sympy(name) for name in self.schema.inputs})

    def to_latex(self, digits: int | None = None) -> str:
        """LaTeX for math mode, with every digit unless `digits` rounds them. It warns if that changes the curve."""
        from .exports.latex import to_latex

        noise = 0.0
        if self.training.estimate is not None and self.loss == "squared_error":
            noise = self.training.uncertainty.scatter.scale
        if digits and (needed := digits_needed(self.nodes, self._spans, digits, noise)) > digits:
            warnings.warn(
                f"Rounded to {digits} digits, this formula is another curve within its ranges; it needs {needed}.",
                stacklevel=2,
            )
        return to_latex(self.nodes, self.variables, digits, self._spans)

    def _in_brief(self) -> str:
        """For a list of formulas: with three digits, or with as many as keep its pieces joined."""
        return f"{self:.{digits_needed(self.nodes, self._spans, 3, math.inf)}short}"

    def to_numpy(self, name: str = "model") -> str:
        """The source of a Python function that takes `variables` in order and needs only NumPy."""
        from .exports.python import to_python

        return to_python(self.nodes, self.variables, name)

    def to_c(self, name: str = "model", dtype: DTypeLike | None = None) -> str:
        """The source of a C99 function that takes `variables` in order.

        A repeated part is computed once, polynomials are in Horner's form, and small powers are products.
        For a model from `approximate`, a comment states the domain and the error.

        Parameters
        ----------
        name
            The function's name.
        dtype
            "float64" for double precision, or "float32" for single. The default is the one in which the
            error of an approximation was measured, and otherwise "float64".
        """
        from .exports.c import to_c

        return to_c(self, name, dtype)

    def to_fortran(self, name: str = "model", dtype: DTypeLike | None = None) -> str:
        """The source of a pure Fortran 2008 function, in free form, that takes `variables` in order.

        Parameters
        ----------
        name, dtype
            As for `to_c`.
        """
        from .exports.fortran import to_fortran

        return to_fortran(self, name, dtype)

    def to_spreadsheet(self, cells: Mapping[str, str] | None = None) -> str:
        """A spreadsheet formula. `cells` maps names to cells; by default `columns` are A2, B2, ..."""
        from .exports.spreadsheet import to_spreadsheet

        return to_spreadsheet(self.nodes, self.columns, cells, self.training.gap_markers)

    def to_jax(self) -> tuple[Callable[..., "Array"], "Array"]:
        """`function, constants`, where `function(constants, X)` predicts from an array with all `columns`.

        JAX computes in 32 bits unless you turn on its `jax_enable_x64`.
        """
        from .exports.autodiff import to_jax

        return to_jax(self.nodes, self.columns)

    def to_torch(self) -> "Array":
        """A `torch.nn.Module` in 64 bits, with trainable `constants`, that predicts from all `columns`."""
        from .exports.autodiff import to_torch

        return to_torch(self.nodes, self.columns)

    def save(self, path: PathLike) -> None:
        """Write versioned JSON, atomically."""
        write_document(path, FORMAT, VERSION, write_model(self), indent=1)

    @classmethod
    def load(cls, path: PathLike) -> "Model":
        document = read_document(path, FORMAT, VERSION)
        with damaged(path):
            return read_model(cls, document)

    def __repr__(self) -> str:
        return f"Model({str(self)!r})"

    def _repr_latex_(self) -> str:
        return f"$\\displaystyle {self.to_latex()}$"


def formula_of(
    individual: Tree, translator: Translator, task: Task | None = None, linear_scaling: bool | None = None
) -> list[Node]:
    """An individual as a formula. By default only the trees of our own sets are scaled to the task's rows."""
    tree = translator(individual) if translator.ours else written_out(translator(individual))
    is_scaled = translator.ours if linear_scaling is None else linear_scaling
    return task.with_scaling(tree) if task and is_scaled else tree


def model_of(tree: Sequence[Node], task: Task) -> Model:
    """The one way from a search's formula to a `Model`."""
    task, (tree,) = task.hosting([tree])
    table = task.table
    group = next((category.column for category in table.categories if category.is_group), None)
    model = Model(tree, table.names, ranges_of(table), all_columns=table.columns, group=group)
    knowledge = {}
    if task.constraints is not None:
        # The default domain is that of the training rows, which a later simplification does not have.
        spans = zip(table.names, task.ranges.tolist(), strict=True)
        domain = {source_of(name): span for name, span in spans if is_measured(name) and span[0] < span[1]}
        statement = task.constraints.statement
        knowledge = statement | {"domain": domain | statement.get("domain", {})}
    return model.with_training(likelihood=task.likelihood, knowledge=knowledge)
