"""A formula: the result of a search, or one that you typed."""

import math
import re
import warnings
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import reduce
from itertools import islice
from typing import TYPE_CHECKING, TypeAlias

import numpy as np
import sympy
from deap import base
from numpy.typing import ArrayLike

from ..data.columns import RawColumn, is_gap
from ..data.derived import (
    Derived,
    Filled,
    Indicator,
    Measured,
    Missing,
    PerLevel,
    as_column,
    is_measured,
    source_of,
)
from ..data.encoding import read_inputs
from ..data.levels import level_codes, spelling
from ..data.tables import (
    Category,
    Table,
    TableLike,
    by_position,
    column_names,
    make_table,
    pick_columns,
    split_columns,
)
from ..fitting.forms.best_fit import best_fit
from ..fitting.forms.calibration import calibrated
from ..fitting.forms.parameters import free_numbers, regression_of
from ..fitting.likelihoods import Likelihood, Loss, likelihood_from_json
from ..fitting.task import Task
from ..knowledge.statement import Knowledge
from ..knowledge.units import Units
from ..rewriting.differentiation import differentiate
from ..rewriting.simplification import Simplification, simplify
from ..rewriting.symbolic import to_sympy
from ..rewriting.sympy_inputs import input_as_sympy, read_sympy
from ..runtime.checks import check_choice, check_range
from ..runtime.listing import unused_names
from ..runtime.storage import Json, PathLike, damaged, read_document, write_document
from ..trees.building import variable_of
from ..trees.conversion import tree_for
from ..trees.evaluation import evaluate
from ..trees.functions import BUILT_IN
from ..trees.individuals import Individual
from ..trees.nodes import Column, Constant, Node, PrimitiveSet, Tree, Variable, subtree_end
from ..trees.parsing import parse
from ..trees.stock import Translator
from ..trees.text import as_written, format_tree, quote
from . import impacts
from .fit import Fit
from .rounding import digits_needed
from .stored_functions import read_function, write_function
from .stored_uncertainty import read_uncertainty, write_uncertainty
from .uncertainty import Uncertainty, typical_value

if TYPE_CHECKING:
    import pandas as pd

    from .exports.autodiff import Array

FORMAT, VERSION = "model", 3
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
        all_columns: Sequence[str] = (),
    ) -> None:
        """`columns` names the nodes' inputs by position. Those that are derived follow the user's columns here."""
        nodes = as_written(nodes)
        used = dict.fromkeys(columns[node.column.position] for node in nodes if isinstance(node, Variable))
        self.columns = tuple(all_columns or dict.fromkeys(map(source_of, columns)))
        self._names = (*self.columns, *(name for name in used if isinstance(name, Derived)))
        leaves = {name: Variable(Column(i, name, name)) for i, name in enumerate(self._names) if name in used}
        self.nodes = tuple(
            leaves[columns[n.column.position]] if isinstance(n, Variable) else n for n in nodes
        )
        self._positions = {name: leaf.column.position for name, leaf in leaves.items()}
        sources = set(map(source_of, used))
        self.variables = tuple(name for name in self.columns if name in sources)
        self.ranges = {name: ranges[name] for name in self.variables if ranges and name in ranges}
        self.length = len(self.nodes)
        self.simplification: Simplification | None = None
        self.loss = likelihood.name
        self._ordered, self._likelihood = ordered, likelihood
        self._knowledge: Json = {}  # what the user said of it, which `simplify` keeps
        self._cells: dict[str, str] = {}  # where the variables were, if it was fitted from a file
        self._target: str | None = None  # the name of that file's column
        self._group: str | None = None
        # It takes a pass over the rows, so a search leaves a function that works it out.
        self._uncertainty: Uncertainty | Callable[[], Uncertainty] | None = None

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
        weights = getattr(getattr(toolbox, "evaluate", None), "weights", (1.0,))
        return Individual(tree_for(self.nodes, getattr(toolbox, "pset", toolbox), self.columns), weights)

    def _raw(self, X: TableLike) -> dict[str, RawColumn]:
        raw, named = split_columns(X)
        if not raw:
            raise ValueError("The data is empty: X has no columns.")
        if not named and (self._ordered or len(raw) == len(self.variables) == 1):
            return by_position(raw, self.columns)
        if not named and not all(re.fullmatch(r"x\d+", name) for name in self.variables):
            raise ValueError(
                "An array does not say which column is which: pass a DataFrame or dict, or give parse the columns."
            )
        return raw

    def _inputs(self, X: TableLike) -> tuple[dict[str, np.ndarray], int]:
        raw = self._raw(X)
        inputs = read_inputs(raw, self._positions)
        return inputs, len(next(iter((inputs or raw).values())))

    def _table(
        self,
        X: TableLike,
        y: ArrayLike | None,
        sample_weight: ArrayLike | None = None,
        sigma: ArrayLike | None = None,
    ) -> Table:
        """A table with all inputs, where those that the formula does not use are zeros."""
        raw, (inputs, rows) = self._raw(X), self._inputs(X)
        columns = {name: inputs.get(name, np.zeros(rows)) for name in self._names or ("",)}
        columns |= {
            Missing(name): is_gap(raw[name]) for name, _ in self._likelihood.gap_ratios if name in raw
        }
        by_level = dict.fromkeys(name.column for name in inputs if isinstance(name, PerLevel))
        categories = tuple(
            Category(name, *level_codes(raw[name], f"Column {name!r}"), True) for name in by_level
        )
        return replace(make_table(columns, y, sigma=sigma), categories=categories).weighted(sample_weight)

    def _loss_for(self, loss: Loss | None, table: Table) -> Loss:
        """The model's own noise, unless the caller names another or gives each row's."""
        if loss is not None:
            return loss
        return (
            replace(self._likelihood, memory=0.0, own_noise=0.0) if table.sigma is None else "squared_error"
        )

    def _with(self, nodes: Sequence[Node], task: Task | None = None) -> "Model":
        if task is None:
            return Model(nodes, self._names, self.ranges, self._ordered, self._likelihood, self.columns)
        task, (nodes,) = task.hosting([nodes])
        ranges = _ranges_of(task.table, task.table.names)
        return Model(nodes, task.table.names, ranges, self._ordered, task.likelihood, self.columns)

    def _tree_on(self, table: Table) -> list[Node]:
        """The same formula with the table's inputs, and with its rule for a column's gaps."""
        places = {name.column: i for i, name in enumerate(table.names) if isinstance(name, Measured)}
        places |= {name: i for i, name in enumerate(table.names)}
        keys = {n: n.column if isinstance(n, Filled) and n not in places else n for n in self._positions}
        # Constants by level are left for `Task.hosting`.
        keys = {name: key for name, key in keys.items() if key in places or not isinstance(name, PerLevel)}
        pick_columns(dict.fromkeys(places, ()), list(keys.values()))
        leaves = {name: variable_of(table.names, places[key]).tree[0] for name, key in keys.items()}
        return [
            leaves.get(node.column.name, node) if isinstance(node, Variable) else node for node in self.nodes
        ]

    def predict(self, X: TableLike) -> np.ndarray:
        """The formula's value on each row: NaN outside its domain, infinite at a pole."""
        inputs, rows = self._inputs(X)
        return evaluate(self.nodes, {i: inputs[name] for name, i in self._positions.items()}, rows)

    def _known_uncertainty(self) -> Uncertainty:
        if self._uncertainty is None:
            raise ValueError(
                "This model has no interval: it was typed, changed, taken from a front or saved by an earlier release, "
                "and so holds no noise and no covariance. Use model.refit(X, y).model, or fit again."
            )
        if not isinstance(self._uncertainty, Uncertainty):
            self._uncertainty = self._uncertainty()
        return self._uncertainty

    def predict_interval(
        self, X: TableLike, level: float = 0.9, *, sigma: ArrayLike | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Lower and upper bounds that hold this share of new measurements, for a model that was fitted or searched.

        After a fit with `sigma`, give the new rows' own; the default is the root mean square of the old.
        """
        uncertainty, centre = self._known_uncertainty(), self.predict(X)
        return uncertainty.band(self._raw(X), centre, level, uncertainty.multiples(len(centre), None, sigma))

    def _outside(self, X: TableLike) -> dict[str, np.ndarray]:
        """For each variable with a known range, the rows that lie beyond it."""
        inputs = {source_of(name): values for name, values in self._inputs(X)[0].items() if is_measured(name)}
        return {
            name: (inputs[name] < low) | (inputs[name] > high) for name, (low, high) in self.ranges.items()
        }

    def population(self) -> "Model":
        """The model of a typical group, with the mean of the groups' constants. Its intervals include their spread.

        >>> str(Model.parse('g{"a": 2, "b": 5}*x').population())
        '3.5*x'
        """
        by_level = {name.column for name in self._positions if isinstance(name, PerLevel)}
        if not (columns := by_level & {self._group} if self._group else by_level):
            return self
        typical: dict[str, Node] = {
            name: Constant(typical_value(name))
            for name in self._positions
            if isinstance(name, PerLevel) and name.column in columns
        }
        model = self._with(
            [typical.get(n.column.name, n) if isinstance(n, Variable) else n for n in self.nodes]
        )
        if self._uncertainty is not None:
            model._uncertainty = reduce(Uncertainty.of_new_level, columns, self._known_uncertainty())
        model._cells, model._target, model._knowledge = self._cells, self._target, self._knowledge
        return model

    def nmse(self, X: TableLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """Mean squared error over the variance of y; infinite if a prediction is not finite."""
        predictions = self._likelihood.mean_of(self.predict(X))
        table = make_table(np.arange(len(predictions)), y, sample_weight)
        return table.nmse(predictions[table.X[:, 0].astype(int)])

    def constants_by_level(self) -> "pd.DataFrame":
        """The constants that differ by group or category: a row for each level, and a column for each constant.

        The columns are in the formula's order, and are named as in `f"{model:short}"`.
        """
        import pandas as pd

        names = self._short_names()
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
        said = Knowledge.from_arguments(self._knowledge)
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

    def _known(self) -> Knowledge:
        """The knowledge about the variables that the formula uses; the others are no inputs of its tables."""
        measured = {source_of(name) for name in self._positions if is_measured(name)}
        said = Knowledge.from_arguments(self._knowledge)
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

    def _range_in_words(self, variable: str) -> list[str]:
        name = next(name for name in self._positions if source_of(name) == variable and is_measured(name))
        ends = as_column(name, np.array(self.ranges[variable]))
        return [
            f"{end:.4g}" if ends.dtype == float else spelling(end.astype(f"{end.dtype.kind}8[s]").item())
            for end in ends
        ]

    def _spans(self) -> dict[int, tuple[float, float] | None]:
        """Each input's range, by position."""
        return {
            i: getattr(name, "span", None) or self.ranges.get(source_of(name))
            for name, i in self._positions.items()
        }

    def _short_names(self) -> dict[PerLevel, str]:
        by_level = (name for name in self._positions if isinstance(name, PerLevel))
        return dict(zip(by_level, unused_names("k", self.columns), strict=False))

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
            task = self._known().applied_to(task, quietly=True)
        ranges = self.ranges if task is None else _ranges_of(task.table, self._positions)
        spans = {name: getattr(name, "span", None) or ranges.get(source_of(name)) for name in self._positions}
        nodes, report = simplify(self.nodes, spans, task, prune, snap, timeout)
        if report.warning:
            warnings.warn(report.warning, stacklevel=2)
        model = self._with(nodes, task)
        model.simplification = report
        model._knowledge, model._group = self._knowledge, self._group
        if task is not None and any(isinstance(name, PerLevel) for name in model._positions):
            refitted = model._refit_on(task.table, task.loss).model
            refitted.simplification, refitted._knowledge = report, self._knowledge
            host, (tree,) = task.hosting([refitted._tree_on(task.table)])
            return refitted if host.keeps_constraints(tree) else model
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
        return self._refit_on(table, self._loss_for(loss, table), restarts, seed)

    def _refit_on(
        self, table: Table, loss: Loss, restarts: int = 0, seed: int = 0, move: bool = True
    ) -> "Fit[Model]":
        """Without `move`, the numbers stay as they are, and only get their errors."""
        with np.errstate(all="ignore"):
            (regression, best), converged = regression_of(self._tree_on(table), table, loss), True
            by_level = list(self._short_names().values())
            shared = len(set(regression.form.slots.values())) - len(by_level)
            names = [*islice(unused_names("c", self.columns), shared), *by_level]
            if move and by_level:
                regression, best, converged = calibrated(regression, *regression.solve(best))
            elif move:
                regression, best, converged = best_fit(
                    regression, best, np.zeros(len(best), bool), restarts, seed
                )
            elif table.times is not None or table.sigma_x:
                regression = calibrated(regression, best, True)[0]
            fitted = self._with(regression.formula(best), Task(table, regression.data.loss))
            fitted._group = self._group
            return Fit(regression, names, best, {}, converged, fitted)

    def _with_named_numbers(self, X: TableLike) -> tuple[str, dict[str, float]]:
        """Text for `fit_formula`, and the numbers' values as starts."""
        table = self._table(X, np.zeros(self._inputs(X)[1]))
        numbers = free_numbers(self._tree_on(table), table)
        names = dict(zip(numbers, unused_names("c", self.columns), strict=False))
        tree = [
            Variable(Column(0, names[i], "")) if i in names else node for i, node in enumerate(self.nodes)
        ]
        return format_tree(tree, spell_pi="pi" not in self.columns), {
            names[i]: self.nodes[i].number for i in numbers
        }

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
        table = self._table(X, y, sample_weight)
        values = [
            impacts.variable_impact(self.nodes, Task(table, self._likelihood), name, replacement)
            for name in self.variables
        ]
        return pd.Series(values, list(self.variables), float, "impact").sort_values(ascending=False)

    def node_impacts(
        self, X: TableLike, y: ArrayLike, *, sample_weight: ArrayLike | None = None
    ) -> "pd.DataFrame":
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
        inputs = [name for name in self._positions if source_of(name) == variable]
        if inputs and not any(map(is_measured, inputs)):
            raise ValueError(f"Column {variable!r} is a category, and has no derivative.")
        return self._with(
            differentiate(self.nodes, {self._positions[name] for name in inputs if is_measured(name)})
        )

    def to_sympy(self) -> sympy.Expr:
        """The formula with a plain `Symbol` for each variable, and nothing rewritten by sympy."""
        return to_sympy(self.nodes, {name: input_as_sympy(name) for name in self._positions})

    def to_latex(self, digits: int | None = None) -> str:
        """LaTeX for math mode, with every digit unless `digits` rounds them. It warns if that changes the curve."""
        from .exports.latex import to_latex

        noise = (
            0.0
            if self._uncertainty is None or self.loss != "squared_error"
            else self._known_uncertainty().scatter.scale
        )
        if digits and (needed := digits_needed(self.nodes, self._spans(), digits, noise)) > digits:
            warnings.warn(
                f"Rounded to {digits} digits, this formula is another curve within its ranges; it needs {needed}.",
                stacklevel=2,
            )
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
        write_document(path, FORMAT, VERSION, self._to_json(), indent=1)

    @classmethod
    def load(cls, path: PathLike) -> "Model":
        document = read_document(path, FORMAT, VERSION)
        with damaged(path):
            return cls._from_json(document)

    def _to_json(self) -> Json:
        uncertainty = self._uncertainty and self._known_uncertainty()
        nodes = [
            *self.nodes,
            *(node for rival in (uncertainty.rivals if uncertainty else ()) for node in rival.tree),
        ]
        own = {
            node.name: write_function(node.function)
            for node in nodes
            if node.arity and node.name not in BUILT_IN
        }
        inputs = [node.column.name for node in nodes if isinstance(node, Variable)]
        return {
            "formula": str(self),
            "columns": self.columns,
            "ordered": self._ordered,
            "ranges": self.ranges,
            "functions": own,
            "noise": self._likelihood.to_json(),
            "levels": {
                name.column: name.known
                for name in inputs
                if isinstance(name, Indicator | Missing) and name.known
            },
            "cells": self._cells,
            "knowledge": self._knowledge,
            "target": self._target,
            "group": self._group,
            "uncertainty": uncertainty and write_uncertainty(uncertainty, "pi" not in self.columns),
        }

    @classmethod
    def _from_json(cls, entry: Json) -> "Model":
        columns = column_names(entry["columns"].copy())
        functions = {name: read_function(name, definition) for name, definition in entry["functions"].items()}
        ranges = {name: (float(low), float(high)) for name, (low, high) in entry["ranges"].items()}
        entry = {
            "noise": {"loss": "squared_error"},
            "levels": {},
            "cells": {},
            "knowledge": {},
        } | entry  # version 1 has none
        levels = {
            name: [level if level is None or isinstance(level, str) else float(level) for level in known]
            for name, known in entry["levels"].items()
        }
        nodes, names = parse(entry["formula"], columns, True, functions, levels)
        model = cls(nodes, names, ranges, bool(entry["ordered"]), likelihood_from_json(entry["noise"]))
        model._cells = {name: str(cell) for name, cell in entry["cells"].items()}
        model._knowledge = Knowledge.from_arguments(entry["knowledge"]).to_json()
        # Version 2 has none of these.
        model._target, model._group = (entry.get(name) and str(entry[name]) for name in ("target", "group"))
        if entry.get("uncertainty"):
            model._uncertainty = read_uncertainty(
                entry["uncertainty"],
                lambda text, slots: parse(text, (*columns, *slots), True, functions, levels)[0],
            )
        return model

    def __getstate__(self) -> dict[str, object]:
        # The function holds the training rows.
        return self.__dict__ | {"_uncertainty": self._uncertainty and self._known_uncertainty()}

    def __setstate__(self, state: dict[str, object]) -> None:
        self.__dict__ = {"_uncertainty": None, "_target": None, "_group": None} | state

    def __str__(self) -> str:
        return format_tree(self.nodes, spell_pi="pi" not in self.columns)

    def __format__(self, specification: str) -> str:
        if match := re.fullmatch(r"(?:\.([0-9]+)g?)?(short)?", specification):
            short: dict[str, str] = {
                name: f"{k}[{quote(name.column)}]" for name, k in self._short_names().items() if match[2]
            }
            return format_tree(self.nodes, int(match[1] or 0), "pi" not in self.columns, short)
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


def _ranges_of(table: Table, used: Collection[str]) -> dict[str, tuple[float, float]]:
    spans = zip(table.names, table.box.tolist(), strict=True)
    return {source_of(name): (low, high) for name, (low, high) in spans if is_measured(name) and name in used}


def model_of(tree: Sequence[Node], task: Task) -> Model:
    """The one way from a search's formula to a `Model`."""
    task, (tree,) = task.hosting([tree])
    table = task.table
    model = Model(
        tree, table.names, _ranges_of(table, set(table.names)), True, task.likelihood, table.columns
    )
    model._group = next((category.column for category in table.categories if category.is_group), None)
    if task.constraints is not None:
        # The default domain is that of the training rows, which a later simplification does not have.
        spans = zip(table.names, task.ranges.tolist(), strict=True)
        domain = {source_of(name): span for name, span in spans if is_measured(name) and span[0] < span[1]}
        model._knowledge = task.constraints.statement | {
            "domain": domain | task.constraints.statement.get("domain", {})
        }
    return model
