"""What one fit is to do: the estimator's checked arguments, and the pieces built from them."""

import math
import os
import time
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..data.tables import Table
from ..evolution.checkpoints import read_matching
from ..evolution.toolbox import make_toolbox
from ..results.model import Model
from ..rewriting.conversion import tree_for
from ..rewriting.folding import Nodes
from ..trees.functions import Function
from ..trees.individuals import Individual
from ..trees.limits import first_breach
from ..trees.nodes import Constant, Node, Tree, depth, subtree_end
from ..trees.primitive_sets import primitive_set

DEFAULT_EVALUATIONS = 150_000
MAX_DEPTH, POLE_PENALTY = 30, 3.0
_MUTATIONS = {
    "one_point_shaker": 1,
    "change_symbol": 2,
    "remove_branch": 1,
    "replace_branch": 0.5,
    "insert_node": 4,
    "delete_node": 2,
}
_FREQUENCIES = {
    "mul": 2.0,
    "div": 1.5,
    "sub": 0.5,
    "sin": 0.3,
    "cos": 0.3,
    "pow": 0.5,
    "sqrt": 0.4,
    "square": 0.6,
    "log": 0.5,
    "exp": 0.7,
}
_OBJECTIVES = {"squared_error": "log_nmse", "absolute_error": "log_mae"}


@dataclass
class Plan:
    settings: Any  # the estimator
    table: Table  # all rows, shuffled so that the first n are a fair sample
    functions: list[Function]
    started: float
    interrupted: bool = False
    fingerprint: str | None = None
    pset: Any = field(init=False)

    def __post_init__(self) -> None:
        settings, names = self.settings, {function.name for function in self.functions}
        sizes = np.abs(self.table.X[:2000]).mean(axis=0)
        # Columns of ordinary size keep their units, in which an angle or a ratio means something.
        scales = np.where(((sizes > 0.3) & (sizes < 10)) | (sizes < 1e-290), 1.0, sizes)
        if settings.checkpoint:
            self.fingerprint = self.table.fingerprint()
            if os.path.exists(settings.checkpoint):
                read_matching(settings.checkpoint, {"data": self.fingerprint})
        exponents = {"pow": (None, "constant")} if "pow" in names else {}
        self.pset = primitive_set(
            self.table.names,
            self.functions,
            frequencies={"variable": 3.0} | {name: f for name, f in _FREQUENCIES.items() if name in names},
            constant_range=(-3.0, 3.0),
            weight_distribution=(0.5, 1.0),
            scales=scales,
            nesting_limits=settings.nesting_limits,
            argument_limits=exponents | dict(settings.argument_limits or {}),
        )

    def sample(self, rows: int) -> Table:
        return self.table if rows >= len(self.table.y) else self.table.take(np.arange(rows))

    def time_at(self, share: float) -> float:
        """The clock's reading when this share of the time is spent."""
        return math.inf if self.settings.max_time is None else self.started + share * self.settings.max_time

    def limits(self, evaluations_share: float, until: float) -> dict[str, Any]:
        """A stage's budget: its share of the evaluations, and the time until the clock reads `until`."""
        total = self.settings.max_evaluations
        if total is None and self.settings.max_time is None:
            total = DEFAULT_EVALUATIONS
        return {
            "max_evaluations": None if total is None else max(1, int(evaluations_share * total)),
            "max_time": None if until == math.inf else max(1e-3, until - time.monotonic()),
        }

    def toolbox(self, table: Table, max_length: int) -> Any:
        settings = self.settings
        toolbox = make_toolbox(
            table,
            None,
            pset=self.pset,
            max_length=max_length,
            max_depth=MAX_DEPTH,
            complexity=settings.complexity if settings.algorithm == "nsga2" else None,
            decimals=3,
            n_jobs=settings.n_jobs or 1,
            objective=settings.loss if callable(settings.loss) else _OBJECTIVES[settings.loss],
            solver="compiled",
            iterations=8,
            tolerance=1e-3,
            damping="scaled",
            pole_penalty=POLE_PENALTY,
        )
        if callable(settings.loss) and settings.algorithm == "nsga2":
            toolbox.evaluate.func.decimals = None  # its scale is unknown
        toolbox.data_fingerprint = self.fingerprint
        toolbox.expr.keywords["max_length"] = min(15, max_length)
        toolbox.register("mutate", toolbox.mutate, frequencies=_MUTATIONS)
        return toolbox

    def tree_of(self, written: Nodes) -> list[Node] | None:
        """The formula as a tree of the search, without its scaling terms; None if it breaks a limit."""
        tree = _without_scaling(tree_for(written, self.pset))
        if any(node.name not in self.pset.mapping for node in tree if node.arity):
            return None
        return (
            None
            if len(tree) > self.settings.max_length or depth(tree) > MAX_DEPTH or first_breach(tree)
            else tree
        )

    def allows(self, written: Nodes) -> bool:
        """Whether a formula keeps the user's limits, both as a tree and as printed."""
        printed = [self.pset.mapping.get(node.name, node) if node.arity else node for node in written]
        nested_too_deep = self.settings.nesting_limits and (first_breach(printed) or (0, ""))[1] == "nesting"
        return self.tree_of(written) is not None and not nested_too_deep

    def individuals(self, models: list[Model], toolbox: Any) -> list[Tree]:
        trees = (self.tree_of(model.nodes) for model in models)
        return [Individual(tree, toolbox.evaluate.weights) for tree in trees if tree]


def _without_scaling(tree: list[Node]) -> list[Node]:
    while tree[0].arity and tree[0].name in ("add", "sub", "mul", "neg"):
        if tree[0].name == "neg":
            tree = tree[1:]
        elif type(tree[1]) is Constant:
            tree = tree[2:]
        elif type(tree[-1]) is Constant and subtree_end(tree, 1) == len(tree) - 1:
            tree = tree[1:-1]
        else:
            break
    return tree
