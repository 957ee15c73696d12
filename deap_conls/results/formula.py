"""The frozen content of a `Model`: its tree, the schema of its inputs, and what its fit knew.

Fits, inverse prediction and storage need only this. `Model` adds the methods that build on those.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self, TypedDict, Unpack

import numpy as np
from numpy.typing import ArrayLike

from ..data.derived import Derived, Filled, Measured, PerLevel, source_of
from ..data.measurements import checked_sides
from ..data.schema import Ranges, Schema, ranges_of
from ..data.tables import Table, TableLike, pick_columns
from ..fitting.likelihoods import Likelihood, Loss
from ..fitting.likelihoods.piecewise import loss_argument
from ..fitting.task import Task
from ..inference.uncertainty import Uncertainty
from ..rewriting.simplification import Simplification
from ..runtime.storage import Json
from ..trees.building import variable_of
from ..trees.conditions import with_plain_roots
from ..trees.evaluation import evaluate
from ..trees.nodes import Column, Node, Nodes, Variable
from ..trees.text import Spans, as_written, format_tree, quote
from .accuracy import Accuracy
from .rounding import digits_needed

_LEAST_SQUARES = Likelihood()


@dataclass(frozen=True, eq=False)
class Training:
    """What the fit knew. A formula that was typed has the defaults."""

    likelihood: Likelihood = _LEAST_SQUARES
    knowledge: Json = field(default_factory=dict)  # what the user said of the formula, which `simplify` keeps
    # It takes a pass over the rows, so a search leaves a function that computes it on first use.
    estimate: Uncertainty | Callable[[], Uncertainty] | None = None
    simplification: Simplification | None = None
    # After a fit from a file: the name of the target's column, each variable's first cell, and what marks a gap.
    target: str | None = None
    cells: Mapping[str, str] = field(default_factory=dict)
    gap_markers: tuple[str, ...] = ()
    accuracy: Accuracy | None = None  # of an approximation

    @cached_property
    def uncertainty(self) -> Uncertainty:
        if self.accuracy is not None:
            raise ValueError(
                f"An approximation has no noise, and so no interval. Its {self.accuracy.name} is {self.accuracy.value:.3g}."
            )
        if self.estimate is None:
            raise ValueError(
                "This model has no interval: it was typed, changed, taken from a front or saved by an earlier release, "
                "and so holds no noise and no covariance. Use model.refit(X, y).model, or fit again."
            )
        return self.estimate() if callable(self.estimate) else self.estimate

    def __getstate__(self) -> dict[str, object]:
        # The function holds the training rows, which must not travel with a model.
        return self.__dict__ | {"estimate": self.estimate and self.uncertainty}


class TrainingFields(TypedDict, total=False):
    likelihood: Likelihood
    knowledge: Json
    estimate: Uncertainty | Callable[[], Uncertainty] | None
    simplification: Simplification | None
    target: str | None
    cells: Mapping[str, str]
    gap_markers: tuple[str, ...]
    accuracy: Accuracy | None


@dataclass(frozen=True, eq=False, repr=False)
class Formula:
    nodes: Nodes
    schema: Schema
    training: Training

    def __init__(
        self,
        nodes: Sequence[Node],
        columns: Sequence[str],
        ranges: Ranges | None = None,
        ordered: bool = True,
        likelihood: Likelihood = _LEAST_SQUARES,
        all_columns: Sequence[str] = (),
        group: str | None = None,
    ) -> None:
        """`columns` names the nodes' inputs by position. In the result, derived inputs follow the user's columns."""
        nodes = as_written(with_plain_roots(nodes))
        used = dict.fromkeys(columns[node.column.position] for node in nodes if isinstance(node, Variable))
        own_columns = tuple(all_columns or dict.fromkeys(map(source_of, columns)))
        names = (*own_columns, *(name for name in used if isinstance(name, Derived)))
        leaves = {name: Variable(Column(i, name, name)) for i, name in enumerate(names) if name in used}
        sources = set(map(source_of, used))
        schema = Schema(
            own_columns,
            {name: leaf.column.position for name, leaf in leaves.items()},
            {name: ranges[name] for name in own_columns if name in sources and ranges and name in ranges},
            ordered,
            group,
        )
        tree = tuple(leaves[columns[n.column.position]] if isinstance(n, Variable) else n for n in nodes)
        self.__dict__.update(nodes=tree, schema=schema, training=Training(likelihood))

    @property
    def columns(self) -> tuple[str, ...]:
        return self.schema.columns

    @property
    def variables(self) -> tuple[str, ...]:
        # An approximation stands in for a function, whose arguments must not depend on the tolerance.
        return self.columns if self.training.accuracy else self.schema.variables

    @property
    def ranges(self) -> dict[str, tuple[float, float]]:
        return dict(self.training.accuracy.domain if self.training.accuracy else self.schema.ranges)

    @property
    def _spans(self) -> Spans:
        return {self.schema.inputs[name]: span for name, span in self.schema.spans().items()}

    @property
    def length(self) -> int:
        return len(self.nodes)

    @property
    def loss(self) -> str | tuple[str, float]:
        return loss_argument(self.training.likelihood)

    def with_training(self, **changes: Unpack[TrainingFields]) -> Self:
        twin = copy(self)
        twin.__dict__.update(training=replace(self.training, **changes))
        return twin

    def with_tree(self, tree: Sequence[Node], task: Task | None = None) -> Self:
        """Another tree for the same columns, on this formula's inputs or on the task's. It keeps only the kind of noise."""
        schema = self.schema
        names, ranges, likelihood = schema.names, schema.ranges, self.training.likelihood
        if task is not None:
            task, (tree,) = task.hosting([tree])
            names, ranges, likelihood = task.table.names, ranges_of(task.table), task.likelihood
        return type(self)(tree, names, ranges, schema.is_ordered, likelihood, self.columns, schema.group)

    def tree_on(self, table: Table) -> list[Node]:
        """The same formula with the table's inputs, and with the table's rule for a column's gaps."""
        places = {name.column: i for i, name in enumerate(table.names) if isinstance(name, Measured)}
        places |= {name: i for i, name in enumerate(table.names)}
        keys = {n: n.column if isinstance(n, Filled) and n not in places else n for n in self.schema.inputs}
        # Constants by level are left for `Task.hosting`.
        keys = {name: key for name, key in keys.items() if key in places or not isinstance(name, PerLevel)}
        pick_columns(dict.fromkeys(places, ()), list(keys.values()))
        leaves = {name: variable_of(table.names, places[key]).tree[0] for name, key in keys.items()}
        return [
            leaves.get(node.column.name, node) if isinstance(node, Variable) else node for node in self.nodes
        ]

    def table_of(
        self,
        X: TableLike,
        y: ArrayLike | None,
        sample_weight: ArrayLike | None = None,
        sigma: ArrayLike | None = None,
        censored: ArrayLike | None = None,
    ) -> Table:
        """The rows as this formula and its noise read them."""
        flagged = [column for column, _ in self.training.likelihood.gap_ratios]
        table = self.schema.table(X, y, sample_weight, sigma, flagged)
        return table if censored is None else replace(table, censored=checked_sides(censored, table))

    def loss_for(self, loss: Loss | None, table: Table) -> Loss:
        """The formula's own noise, unless the caller names another or gives each row's."""
        if loss is not None:
            return loss
        if table.sigma is not None:
            return "squared_error"
        return replace(self.training.likelihood, memory=0.0, own_noise=0.0)

    def predict(self, X: TableLike) -> np.ndarray:
        """Compute the formula's value on each row.

        Parameters
        ----------
        X
            The inputs, as a DataFrame or a dict of columns, which are matched by name, or as an array with
            all `columns` in order. A level that the training rows lacked is an error, and so is a missing
            value for which the formula has no rule.

        Returns
        -------
        ndarray
            A value for each row, which is NaN outside the formula's domain and infinite at a pole.
        """
        inputs, rows = self.schema.read(X)
        return evaluate(self.nodes, {i: inputs[name] for name, i in self.schema.inputs.items()}, rows)

    def __str__(self) -> str:
        return format_tree(self.nodes, spell_pi="pi" not in self.columns)

    def __format__(self, specification: str) -> str:
        match = re.fullmatch(r"(?:\.([0-9]+)g?)?(short)?", specification)
        if match is None:
            return format(str(self), specification)
        digits, is_short = int(match[1] or 0), match[2]
        short: dict[str, str] = {}
        if is_short:
            short = {name: f"{k}[{quote(name.column)}]" for name, k in self.schema.constants_by_level.items()}
            digits = digits and max(digits, digits_needed(self.nodes, self._spans, min(digits, 3), 0.0))
        return format_tree(self.nodes, digits, "pi" not in self.columns, short, self._spans)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Formula) and self._identity() == other._identity()

    def __hash__(self) -> int:
        return hash(self._identity())

    def _identity(self) -> tuple[str | Node, ...]:
        return tuple(node.column.name if isinstance(node, Variable) else node for node in self.nodes)
