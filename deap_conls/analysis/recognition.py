"""Tells which standard form a found formula is.

A form is fitted to the formula's own curve, without noise. Only one that meets it to rounding counts, so the
noise in the data cannot make a form pass for another that fits about as well.
"""

from collections import Counter
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from ..data.derived import is_measured
from ..data.tables import Table, make_table
from ..fitting.covariance import covariance_of
from ..fitting.forms.form import Form, FormCurve
from ..fitting.forms.projection import Projection
from ..fitting.forms.starts import Starts
from ..fitting.likelihoods import Likelihood
from ..results.fit import LONE, Fit, Solution
from ..results.model import Model
from ..results.rounding import with_error
from ..trees.building import renamed, variable_of
from ..trees.evaluation import evaluate
from ..trees.nodes import Column, Constant, Node, Variable, subtree_end
from ..trees.parsing import parse
from ..trees.text import as_written
from .standard_forms import CONVENTIONS, forms, on_the_input

_POINTS, _DRAWS, _TRIALS, _STEPS, _LAST_STEPS = 80, 20, 3, 24, 60
_EXACT = 1e-20  # as an NMSE: the curves agree to ten digits
_NATS_OF_AN_OFFSET = 2.0  # as much as moving it by two standard errors
_ALGEBRAIC = ("add", "sub", "mul", "div", "neg", "square", "cube", "sqrt", "cbrt", "pow", "aq")
_KINDS = {"cos": "sin", "tanh": "exp", "sinh": "exp", "cosh": "exp", "log2": "log", "log10": "log"}
# Each curve of the second form is also one of the first, with this parameter negative.
_OPPOSITES = {"hill": "n", "hill_inhibition": "n", "exponential_decay": "k", "exponential_growth": "r"}


class _Standard(NamedTuple):
    name: str
    nodes: Sequence[Node]
    parameters: list[str]

    def curve_on(self, table: Table, column: int) -> FormCurve:
        names = {i: node.column.name for i, node in enumerate(self.nodes) if isinstance(node, Variable)}
        slots = {i: self.parameters.index(name) for i, name in names.items() if name != "x"}
        (x,) = variable_of(table.names, column).tree
        tree = [Constant(1.0) if i in slots else x if i in names else n for i, n in enumerate(self.nodes)]
        return FormCurve(Form(tree, slots), table)


@cache
def _standards() -> list[_Standard]:
    """Those with the fewest parameters first."""
    parsed = {name: parse(text) for name, text in forms.items()}
    standards = [
        _Standard(name, as_written(nodes), [own for own in names if own != "x"])
        for name, (nodes, names) in parsed.items()
    ]
    return sorted(standards, key=lambda standard: len(standard.parameters))


def _kinds_of_functions(tree: Sequence[Node], x: str) -> Counter[str]:
    kinds = Counter(_KINDS.get(n.name, n.name) for n in tree if n.arity and n.name not in _ALGEBRAIC)
    for start in (subtree_end(tree, i + 1) for i, n in enumerate(tree) if n.arity and n.name == "pow"):
        exponent = tree[start : subtree_end(tree, start)]
        kinds["exp"] += any(isinstance(n, Variable) and n.column.name == x for n in exponent)
    return +kinds


def _exact_parameters(standard: _Standard, points: Table) -> np.ndarray | None:
    curve, ones = standard.curve_on(points, 0), np.ones(len(standard.parameters))
    projection, starts = Projection(curve, Likelihood()), Starts(curve.form, points, np.random.default_rng(0))
    drawn = [starts.draw(ones, projection.nonlinear) for _ in range(_DRAWS)]
    trials = [projection.solve(start, _STEPS) for start in sorted(drawn, key=projection.cost)[:_TRIALS]]
    values = projection.solve(min(trials, key=projection.cost), _LAST_STEPS)
    named = dict(zip(standard.parameters, values, strict=True))
    if (
        not points.nmse(curve.predict(values)) < _EXACT
        # A form only approaches the curves at which a parameter loses its effect.
        or covariance_of(curve.gradients(values), curve.accuracy).undetermined.any()
        or named.get(_OPPOSITES.get(standard.name, ""), 1) < 0
    ):
        return None
    convention = CONVENTIONS.get(forms[standard.name])
    return np.array(convention(*values)) if convention else values


def _without_small_offsets(tree: Sequence[Node], table: Table) -> list[Node]:
    """With 0 for each added number that moves the curve by less than the noise, as the one that keeps x**-n finite at 0."""
    tree, fitted = list(tree), evaluate(tree, table.X.T, len(table.y))
    for start in [i for i, node in enumerate(tree) if node.arity and node.name in ("add", "sub")]:
        for i in (i for i in (start + 1, subtree_end(tree, start + 1)) if type(tree[i]) is Constant):
            trial = [*tree[:i], Constant(0.0), *tree[i + 1 :]]
            change = evaluate(trial, table.X.T, len(table.y)) - fitted
            if np.linalg.norm(change) < np.linalg.norm(table.y - fitted):
                tree = trial
    return tree


def _smallest_form(
    tree: Sequence[Node], column: Column, x: np.ndarray, rank: int
) -> tuple[_Standard, np.ndarray] | None:
    y = evaluate(tree, {column.position: x}, len(x))
    if not np.isfinite(y).all() or not np.ptp(y):
        return None
    points, kinds = make_table({"x": x}, y), _kinds_of_functions(tree, column.name)
    for standard in _standards():
        # Most fits are spared: a form has about the parameters of the formula, and the same functions.
        if (
            -1 <= len(standard.parameters) - rank <= 2
            and kinds == _kinds_of_functions(standard.nodes, "x")
            and (values := _exact_parameters(standard, points)) is not None
        ):
            return standard, values
    return None


def standard_form_of(fit: Fit[Model]) -> tuple[str, Fit[Model]] | None:
    """The name of the smallest form that has the fitted curve, and its own fit to the same rows under the same noise."""
    model, observation = fit.model, fit._regression.observation
    table, data, inputs = observation.table, observation.data, list(model.schema.inputs)
    if len(inputs) != 1 or not is_measured(inputs[0]) or not observation.likelihood.may_exceed:
        return None
    tree = model.tree_on(table)
    column = next(node.column for node in tree if isinstance(node, Variable))
    x = np.quantile(np.unique(table.X[:, column.position]), np.linspace(0, 1, _POINTS))

    def nats(own: Fit[Model]) -> float:
        return data.nats(max(data.misfit(own._regression.curve.predict(own._values)), _EXACT))

    for trial in dict.fromkeys(map(tuple, [_without_small_offsets(tree, table), tree])):
        if found := _smallest_form(trial, column, x, fit._estimation.rank):
            standard, values = found
            regression = standard.curve_on(table, column.position).regression(data.loss)
            solution = Solution(*regression.calibrated(*regression.solve(values)))
            text = forms[standard.name]
            names = dict(zip(parse(text)[1], parse(on_the_input(text, model.variables))[1], strict=True))
            labels = [names[name] for name in standard.parameters]
            own = Fit[Model](solution, labels, {}, {LONE: renamed(standard.nodes, names)}, {LONE: None})
            if own.converged and not own.unidentifiable and nats(own) <= nats(fit) + _NATS_OF_AN_OFFSET:
                return standard.name, own
    return None


def standard_form_lines(fit: Fit[Model], target: str) -> list[str]:
    """For a summary. A polynomial needs no introduction."""
    with np.errstate(all="ignore"):
        found = standard_form_of(fit)
    if found is None or found[0] in ("linear", "quadratic"):
        return []
    name, own = found
    entries = [
        f"{label} = " + " +/- ".join(filter(None, with_error(value, own.standard_errors[label])))
        for label, value in own.parameters.items()
    ]
    return [
        f"Refitted, this is the standard form {name!r}: {target} = {own.formula}",
        "  " + ", ".join(entries),
    ]
