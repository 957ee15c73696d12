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
from numpy.typing import ArrayLike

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
from ..fitting.likelihoods import Loss, reading_weights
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
    """A formula, which can predict, be simplified, be refitted and be exported.

    A search or a fit gives you one, and `parse`, `from_sympy`, `from_individual` and `load` make others. A
    model never changes, so its methods return new ones.

    `str(model)` is text with every digit, which `parse` reads back exactly. `f"{model:.3}"` rounds to three
    digits. `f"{model:.3short}"` takes more digits if three would give another curve, and abbreviates the
    constants that differ by group.

    Attributes
    ----------
    variables
        The names of the columns that the formula uses.
    columns
        The names of all columns that it was made for, in the order of an array's columns.
    ranges
        The lowest and the highest training value of each variable, where they are known.
    length
        The number of nodes in the formula as it is printed, so that `2*x` has three.
    loss
        The loss under which it was fitted, which `refit`, `simplify` and the plots follow.
    simplification
        On the result of `simplify`, the `Simplification` that reports what changed. Otherwise it is None.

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
        """Read a formula from text.

        Parameters
        ----------
        text
            The formula, such as `"2*x**1.5 + sin(t)"`. Powers are written `**` or `^`, and a name that is not
            a plain word stands in backticks. The text is never run as code.
        columns
            The names of the table's columns, in order. Any other name is then an error, and `predict` takes
            arrays with these columns. By default every name that is not a function or `pi` is a variable.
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
        """Make the model of a DEAP individual, with the values by which `CoNLS` judges it.

        Parameters
        ----------
        individual
            The tree. Automatically defined functions, and those that you declared for a set of your own, are
            written out.
        pset
            Its primitive set, as for `CoNLS`.
        X, y
            The training rows, from which the scale, the offset and the `ranges` come. Without them, the model
            is the tree as it stands.
        sample_weight, loss, sigma
            As for `CoNLS`.
        linear_scaling
            Whether the model is `scale * tree + offset`, given rows. By default it is for a set from
            `primitive_set`, and is not for a set of your own.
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
        """Make the model of a sympy expression.

        Parameters
        ----------
        expression
            The expression, whose symbols become the variables.
        columns
            As for `parse`.

        Examples
        --------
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
        """Return the formula as a DEAP individual, for example to put it into a first population.

        For a class of your own, pass the result on, as in `creator.Individual(model.to_individual(pset))`.

        Parameters
        ----------
        toolbox
            A toolbox from `make_toolbox`, whose weights the individual's fitness gets, or a primitive set.
        """
        weights = getattr(getattr(toolbox, "evaluate", None), "weights", None)
        pset, tree = getattr(toolbox, "pset", toolbox), list(self.nodes)
        if not (translator := Translator(pset)).ours:
            tree = abbreviated(tree, (operator.function for operator in translator.operators.values()))
        return Individual(tree_for(tree, pset, self.columns), weights)

    def predict_interval(
        self, X: TableLike, level: float = 0.9, *, sigma: ArrayLike | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Compute bounds between which new measurements will fall.

        This needs a model that was fitted, or was chosen by a search. For any other, `refit(X, y).model` is
        one.

        Parameters
        ----------
        X
            As for `predict`.
        level, sigma
            As for `SymbolicRegressor.predict_interval`.

        Returns
        -------
        lower, upper
            Two arrays with a value for each row.
        """
        uncertainty = self.training.uncertainty
        return uncertainty.prediction_band(self.schema.raw_columns(X), self.predict(X), level, sigma=sigma)

    def population(self) -> "Model":
        """Return the model of a typical group, with which to predict for a new group.

        Each constant that differs by group becomes its mean over the groups, or its median if it keeps its
        sign and varies by factors. The new model's intervals include the spread between the groups.

        Examples
        --------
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
        """Compute the normalized mean squared error (NMSE), which is 1 minus R².

        Parameters
        ----------
        X
            As for `predict`.
        y
            The true targets. Under `loss="log_loss"` they are compared with the predicted probabilities.
        sample_weight
            The weight of each row, in both the error and the variance.

        Returns
        -------
        float
            The mean squared error divided by the variance of y, or by its square if y is constant. It is
            infinite if a prediction is not finite.
        """
        predictions = self.training.likelihood.mean_of(self.predict(X))
        table = make_table(np.arange(len(predictions)), y, sample_weight)
        return table.nmse(predictions[table.X[:, 0].astype(int)])

    def constants_by_level(self) -> "pd.DataFrame":
        """Tabulate the constants that differ by group or category.

        Returns
        -------
        DataFrame
            A row for each level and a column for each constant, in the formula's order and named as in
            `f"{model:short}"`.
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
        """List the units of the formula's numbers, after a search with `units` or `target_unit`.

        Returns
        -------
        list
            Pairs of a number and its unit, from left to right and without the exponents.
        """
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
        """Find a shorter form of the formula.

        Without rows, the result has the same values, which is checked numerically. With rows, the numbers are
        also refitted, and the formula is pruned and snapped wherever that shortens its description length.
        Noisy rows allow more of this than exact ones. The constraints of the search that found it are kept.

        Parameters
        ----------
        X, y, sample_weight, loss, sigma, censored
            The rows and their noise, as for `refit`.
        prune
            Whether parts of the formula may be removed, given rows.
        snap
            Whether numbers may be moved to 0, small integers, fractions and multiples of pi, given rows.
        tolerance
            The NMSE below which a fit counts as exact, so that the shorter of two such forms wins.
        timeout
            The seconds after which it warns, and returns the best form so far.

        Returns
        -------
        Model
            The shortest form that was found. Its `simplification` reports what changed.

        Examples
        --------
        >>> str(Model.parse("2*(3*x + 1) - 2").simplify())
        '6*x'
        """
        check_range("tolerance", tolerance, 0)
        check_range("timeout", timeout, 0, above_low=True)
        task = None
        if X is not None:
            table = self.table_of(X, y, sample_weight, sigma, censored)
            loss = self.loss_for(loss, table)
            # The poles of a formula that the user brings are the user's business.
            task = Task(reading_weights(loss, table), loss, charges_poles=False, tolerance=tolerance)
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
        """Fit the formula's numbers again, and give their uncertainties as `fit_formula` does.

        Whole exponents and pi stay as they are, and so do whole numbers that the other numbers make
        redundant. The constraints of a search are not kept.

        Parameters
        ----------
        X
            The inputs, as for `predict`.
        y
            The target.
        sample_weight, sigma, censored
            As for `SymbolicRegressor.fit`. A model does not remember these, so give them again.
        loss
            One of the losses that `fit_formula` lists. The default is the model's own, or `"squared_error"`
            if you give `sigma`.
        restarts
            The number of further fits from other starting points than the present numbers. The best is kept.
        seed
            The seed from which those starting points are drawn.

        Returns
        -------
        Fit
            The fit, whose parameters are called `c0`, `c1` and so on.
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
        """Measure how much each variable matters, as the R² that is lost when it is replaced.

        Parameters
        ----------
        X, y, sample_weight
            As for `nmse`.
        replacement
            What takes the variable's place: its `"median"`, its `"mean"`, or a `"shuffle"` of its values,
            which is the same every time. A category has no median, so its levels count by their shares of the
            rows.

        Returns
        -------
        Series
            The impact of each variable, the largest first.
        """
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
        """Measure how much each part of the formula matters, as the R² that is lost when a number replaces it.

        Parameters
        ----------
        X, y, sample_weight
            As for `nmse`.

        Returns
        -------
        DataFrame
            A row for each node in prefix order, with the text of its `subtree`, its `impact`, and the
            `replacement`, which is the subtree's median or mean, whichever loses less.
        """
        import pandas as pd

        task = Task(self.table_of(X, y, sample_weight), self.training.likelihood)
        frame = pd.DataFrame(impacts.node_impacts(self.nodes, task), columns=["impact", "replacement"])
        frame.insert(
            0,
            "subtree",
            [format_tree(self.nodes[i : subtree_end(self.nodes, i)]) for i in range(self.length)],
        )
        return frame

    def derivative(self, variable: str) -> "Model":
        """Return a partial derivative as a new model.

        That of a conditional goes by cases, and leaves the jumps out.

        Parameters
        ----------
        variable
            The name of one of the `columns`, which must not be a category.

        Examples
        --------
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
        """Return the formula as an unevaluated sympy expression, with a plain `Symbol` for each variable."""
        return to_sympy(self.nodes, {name: input_as_sympy(name) for name in self.schema.inputs})

    def to_latex(self, digits: int | None = None) -> str:
        """Return the formula as LaTeX for math mode.

        Parameters
        ----------
        digits
            The number of significant digits to which the numbers are rounded, with a warning if that changes
            the curve. By default they keep every digit.
        """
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

    def to_numpy(self, name: str = "model") -> str:
        """Return the source of a Python function that takes `variables` in order and needs only NumPy.

        Parameters
        ----------
        name
            The function's name.
        """
        from .exports.python import to_python

        return to_python(self.nodes, self.variables, name)

    def to_c(self, name: str = "model", dtype: str | type | None = None) -> str:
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

    def to_fortran(self, name: str = "model", dtype: str | type | None = None) -> str:
        """The source of a pure Fortran 2008 function, in free form, that takes `variables` in order.

        Parameters
        ----------
        name, dtype
            As for `to_c`.
        """
        from .exports.fortran import to_fortran

        return to_fortran(self, name, dtype)

    def to_spreadsheet(self, cells: Mapping[str, str] | None = None) -> str:
        """Return the formula for a spreadsheet whose locale has a decimal point and commas between arguments.

        Parameters
        ----------
        cells
            The cell of each variable, as in `{"S": "B2"}`. By default the `columns` are in A2, B2 and so on.
        """
        from .exports.spreadsheet import to_spreadsheet

        return to_spreadsheet(self.nodes, self.columns, cells, self.training.gap_markers)

    def to_jax(self) -> tuple[Callable[..., "Array"], "Array"]:
        """Export the formula as a differentiable JAX function, which needs the extra `jax`.

        JAX computes in 32 bits unless you turn on its `jax_enable_x64`.

        Returns
        -------
        function, constants
            The call `function(constants, X)` predicts from an array of numbers with all `columns`.
        """
        from .exports.autodiff import to_jax

        return to_jax(self.nodes, self.columns)

    def to_torch(self) -> "Array":
        """Export the formula to PyTorch, which needs the extra `torch`.

        Returns
        -------
        torch.nn.Module
            A module in 64 bits with trainable `constants`, which predicts from a tensor with all `columns`.
        """
        from .exports.autodiff import to_torch

        return to_torch(self.nodes, self.columns)

    def save(self, path: PathLike) -> None:
        """Write the model to a JSON file, which later releases can still load.

        The file has the formula and what its intervals need, but not the training rows.

        Parameters
        ----------
        path
            The file to write. An existing one is replaced in one step, so that it is never left half written.
        """
        write_document(path, FORMAT, VERSION, write_model(self), indent=1)

    @classmethod
    def load(cls, path: PathLike) -> "Model":
        """Read a model that `save` has written.

        Parameters
        ----------
        path
            The file, from this release or an earlier one. Nothing in it is run as code.
        """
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
